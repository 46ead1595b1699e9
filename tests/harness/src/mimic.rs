//! An attested peer whose keys and firmware the test holds, so that it can say what no daemon would.

use ca2ad_evidence::{Collateral, Evidence, Platform, Policy};
use ca2ad_profile::{
    chain::{Chain, DEFAULT_MAX_DEPTH, Moment, Trust},
    crypto::{ChannelSecret, Digest, SigningKey},
    extension::identity::{LogId, NodeIdentity, Run},
    message::Binding,
    offer::{self, Assurance, Expected, NoVerifier, Offer, Role},
    outbound::Call,
    revocation::RevocationCheck,
    trace::{self, Draft, Facts, Runtime},
};
use ca2ad_sim::{snp, tdx};

use crate::now;

pub struct Mimic {
    pub key: SigningKey,
    pub channel: ChannelSecret,
    pub config_digest: Digest,
    pub firmware: Firmware,
}

#[derive(Clone)]
pub enum Firmware {
    Snp(Box<snp::Guest>),
    Tdx(Box<tdx::Guest>),
}

impl Mimic {
    pub const PAYLOAD: &[u8] = b"the quarterly figures";

    pub fn new(firmware: Firmware) -> Self {
        let (key, channel) = (SigningKey::generate(), ChannelSecret::generate());
        Self { key, channel, config_digest: Digest::of(b"config"), firmware }
    }

    /// An unsigned offer without evidence.
    pub fn claim(&self, nonce: &str, role: Role) -> Offer {
        let (platform, measurement) = match &self.firmware {
            Firmware::Snp(guest) => ("sev-snp", guest.report.measurement),
            Firmware::Tdx(guest) => ("tdx", guest.quote.body.mrtd),
        };
        let measurement = format!("sha384:{}", hex::encode(measurement));
        let challenge = (role == Role::Callee).then(|| "a challenge".to_owned());
        Offer { challenge, ..Offer::claiming(platform.into(), measurement, self.channel.public(), nonce, role) }
    }

    /// What an honest daemon would send.
    pub fn offer(&self, nonce: &str, role: Role) -> Offer {
        let mut offer = self.claim(nonce, role);
        let raw = self.firmware.sign(offer.report_data(Some(&self.node())).expect("the platform binds keys"));
        offer.evidence = [(offer::RAW_EVIDENCE, raw), (offer::COLLATERAL, self.firmware.collateral())].into();
        self.sign(offer)
    }

    pub fn sign(&self, offer: Offer) -> Offer {
        self.node().sign(offer, &self.key)
    }

    /// A request for "search" in the reference's binding, to a software callee that made the offer `theirs`.
    pub fn request(&self, chain: &Chain, theirs: Offer, own: Offer) -> Vec<u8> {
        let (nonce, challenge) = (theirs.nonce.clone(), theirs.challenge.clone().expect("a callee gives a challenge"));
        let expected =
            Expected { role: Role::Callee, nonce: &nonce, at_least: Assurance::Software, verifier: &NoVerifier };
        let trust = Trust {
            roots: &[chain.root_key()],
            max_depth: DEFAULT_MAX_DEPTH,
            at: Moment::Live(now()),
            revocations: RevocationCheck::default(),
            cache: None,
        };
        let [model_provider, model_id, data_class] = ["example", "example-1", "confidential"].map(String::from);
        let call = Call {
            peer: &theirs.appraise(&expected).expect("the callee's offer appraises"),
            challenge: &challenge,
            binding: Binding::Reference,
            message: serde_json::json!({}),
            holder: &self.key,
            chain: &chain.verify(&trust).expect("the chain verifies"),
            capability: "search",
            record_id: "record",
            payload: Some(Self::PAYLOAD),
            parent: None,
            onward: None,
            held_size: None,
            own_offer: Some((own, &self.channel)),
            trace: Draft {
                issued_at: now(),
                subject: &trace::did_of(self.key.public()),
                runtime: &Runtime::software("mimic"),
                policy: Digest::of(b"policy"),
                facts: &Facts { model_provider, model_id, data_class, ..Facts::default() },
            },
            log_id: self.node().run.log_id,
        };
        call.prepare().expect("the call is well formed").bytes
    }

    fn node(&self) -> NodeIdentity {
        let run = Run { log_id: LogId([7; 16]), log_key: self.key.public(), boot_entry: Digest::of(b"boot") };
        NodeIdentity { identity: self.key.public(), run, config_digest: self.config_digest, receipts: false }
    }
}

impl Firmware {
    pub fn snp() -> Self {
        Self::Snp(snp::Guest::new(snp::Product::Genoa, snp::Endorser::Vcek, now()).into())
    }

    pub fn tdx() -> Self {
        Self::Tdx(tdx::Guest::new(now()).into())
    }

    /// A policy file that admits this guest as it is now.
    pub fn policy(&self) -> String {
        let platform = if matches!(self, Self::Snp(_)) { Platform::SevSnp } else { Platform::Tdx };
        let evidence = Evidence { platform, raw: &self.sign([0; 64]), event_log: None };
        let collateral = Collateral::from_bytes(&self.collateral()).expect("the collateral reads");
        Policy::pin(&evidence, &collateral, now()).expect("the evidence decodes").toml
    }

    /// All that its vendor would serve, in ca2ad's format.
    pub fn collateral(&self) -> Vec<u8> {
        let files = match self {
            Self::Snp(guest) => {
                let snp::Evidence { ark, ask, vek, crl, .. } = guest.sign();
                vec![ark, ask, vek, crl]
            }
            Self::Tdx(guest) => vec![guest.collateral().json().into_bytes()],
        };
        let mut all = Collateral::default();
        files.iter().for_each(|file| all.merge(Collateral::from_file(file).expect("the simulator's files read")));
        all.to_bytes()
    }

    pub fn sign(&self, report_data: [u8; 64]) -> Vec<u8> {
        match self.clone() {
            Self::Snp(mut guest) => {
                guest.report.report_data = report_data;
                guest.sign_report()
            }
            Self::Tdx(mut guest) => {
                guest.quote.body.report_data = report_data;
                guest.sign_quote()
            }
        }
    }
}
