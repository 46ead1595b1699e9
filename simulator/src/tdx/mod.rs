//! A TDX guest, and a PKI shaped like Intel's.

mod collateral;
mod event_log;
mod pck;
mod quote;

use std::sync::LazyLock;

pub use collateral::{Collateral, Level, Module, ModuleIdentity, PlatformLevel, QeIdentity, TcbInfo};
pub use event_log::{Event, EventLog};
pub use pck::SgxExtension;
pub use quote::{ATTRIBUTE_DEBUG, Body, QeReport, Quote};

use crate::{
    Algorithm, DAY, Key, YEAR,
    x509::{Attribute, Certificate, Crl, DIGITAL_SIGNATURE, NON_REPUDIATION, Name},
};

/// Every status that a quote can have. [`Guest::set_status`] takes each.
pub const STATUSES: [&str; 9] = [
    "UpToDate",
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
    "TDRelaunchAdvised",
    "TDRelaunchAdvisedConfigurationNeeded",
    "Revoked",
];

#[derive(Debug, Clone)]
pub struct Keys {
    pub root: Key,
    pub pck_ca: Key,
    pub pck: Key,
    pub tcb_signer: Key,
    pub attestation: Key,
}

#[derive(Debug, Clone)]
pub struct Guest {
    pub quote: Quote,
    pub root: Certificate,
    pub pck_ca: Certificate,
    /// `sgx` is added to its extensions.
    pub pck: Certificate,
    pub sgx: SgxExtension,
    pub tcb_signer: Certificate,
    pub root_crl: Crl,
    pub pck_crl: Crl,
    pub tcb_info: TcbInfo,
    pub qe_identity: QeIdentity,
    /// The RTMRs start as its replay, and do not follow a change to it.
    pub event_log: EventLog,
}

#[derive(Debug, Clone)]
pub struct Evidence {
    pub quote: Vec<u8>,
    /// DER.
    pub root: Vec<u8>,
    pub collateral: Collateral,
    pub event_log: Vec<u8>,
}

impl Keys {
    pub fn generate() -> Self {
        let [root, pck_ca, pck, tcb_signer, attestation] = [(); 5].map(|()| Key::p256());
        Self { root, pck_ca, pck, tcb_signer, attestation }
    }

    /// Made once for the process.
    pub fn shared() -> &'static Self {
        static KEYS: LazyLock<Keys> = LazyLock::new(Keys::generate);
        &KEYS
    }
}

impl Guest {
    /// A sound, up-to-date guest at the time `now`, with quotes of version 4, under [`Keys::shared`].
    pub fn new(now: u64) -> Self {
        Self::with_keys(Keys::shared(), now)
    }

    pub fn with_keys(keys: &Keys, now: u64) -> Self {
        let root = Certificate {
            path_length: Some(1),
            crl_address: Some("https://certificates.trustedservices.intel.com/IntelSGXRootCA.der".into()),
            ..Certificate::root(1, name("Intel SGX Root CA"), &keys.root, Algorithm::EcdsaSha256)
        };
        let pck_ca =
            Certificate { path_length: Some(0), ..root.child(2, name("Intel SGX PCK Platform CA"), &keys.pck_ca) };
        let leaf = |certificate| Certificate {
            not_before: now - DAY,
            not_after: now + 7 * YEAR,
            ca: Some(false),
            key_usage: Some(DIGITAL_SIGNATURE | NON_REPUDIATION),
            ..certificate
        };
        let pck_crl_address =
            "https://api.trustedservices.intel.com/sgx/certification/v4/pckcrl?ca=platform&encoding=der";
        let pck = Certificate {
            crl_address: Some(pck_crl_address.into()),
            ..leaf(pck_ca.child(3, name("Intel SGX PCK Certificate"), &keys.pck))
        };
        let event_log = EventLog::default();
        Self {
            quote: Quote::new(keys, event_log.replay()),
            sgx: SgxExtension::default(),
            tcb_signer: leaf(root.child(4, name("Intel SGX TCB Signing"), &keys.tcb_signer)),
            root_crl: root.crl(now),
            pck_crl: pck_ca.crl(now),
            tcb_info: TcbInfo::new(&keys.tcb_signer, now),
            qe_identity: QeIdentity::new(&keys.tcb_signer, now),
            root,
            pck_ca,
            pck,
            event_log,
        }
    }

    /// Puts the platform at the older level of the usual TCB info, which is `OutOfDate`.
    pub fn set_old_tcb(&mut self) {
        self.sgx.components = self.tcb_info.levels[1].sgx_components;
    }

    /// Gives the quote one of [`STATUSES`]. A relaunch is advised only of version 5, so those two select it.
    pub fn set_status(&mut self, status: &str) {
        let mut platform = status;
        if let Some(rest) = status.strip_prefix("TDRelaunchAdvised") {
            // The TD was launched under an older module than the one that now runs.
            self.quote.version = 5;
            self.quote.body.tee_tcb_svn[0] = self.tcb_info.module_identities[0].levels[1].svn as u8;
            platform = if rest.is_empty() { "UpToDate" } else { rest };
        }
        self.tcb_info.levels[0].status = platform.into();
    }

    pub fn sign(&self) -> Evidence {
        let (quote, collateral) = (self.sign_quote(), self.collateral());
        Evidence { quote, root: self.root.der(), collateral, event_log: self.event_log.encode() }
    }

    pub fn sign_quote(&self) -> Vec<u8> {
        self.quote.sign(&self.pck_chain())
    }

    /// PEM, leaf first.
    pub fn pck_chain(&self) -> String {
        let extensions = [vec![self.sgx.extension()], self.pck.extensions.clone()].concat();
        Certificate { extensions, ..self.pck.clone() }.pem() + &self.pck_ca.pem() + &self.root.pem()
    }

    pub fn collateral(&self) -> Collateral {
        let signer_chain = self.tcb_signer.pem() + &self.root.pem();
        let (tcb_info, qe_identity) = (self.tcb_info.json(), self.qe_identity.json());
        Collateral {
            pck_crl_issuer_chain: self.pck_ca.pem() + &self.root.pem(),
            root_ca_crl: hex::encode(self.root_crl.der()),
            pck_crl: hex::encode(self.pck_crl.der()),
            tcb_info_issuer_chain: signer_chain.clone(),
            tcb_info_signature: hex::encode(self.tcb_info.signer.sign_raw(tcb_info.as_bytes())),
            tcb_info,
            qe_identity_issuer_chain: signer_chain,
            qe_identity_signature: hex::encode(self.qe_identity.signer.sign_raw(qe_identity.as_bytes())),
            qe_identity,
        }
    }
}

/// A name as Intel spells its own, since appraisers compare those.
pub fn name(common_name: &str) -> Name {
    Name::new(&[
        (Attribute::CommonName, common_name),
        (Attribute::Organization, "Intel Corporation"),
        (Attribute::Locality, "Santa Clara"),
        (Attribute::State, "CA"),
        (Attribute::Country, "US"),
    ])
}
