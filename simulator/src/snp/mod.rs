//! An SEV-SNP guest, and a PKI shaped like AMD's.

mod report;
mod table;

use std::{sync::LazyLock, thread};

pub use report::{Firmware, POLICY_DEBUG, Report, Tcb};
pub use table::{ARK_GUID, ASK_GUID, Guid, VCEK_GUID, VLEK_GUID, certificate_table};

use crate::{
    Algorithm, DAY, Key, YEAR,
    x509::{Attribute, CERTIFICATE_SIGN, Certificate, Crl, Extension, Name, integer},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    Milan,
    Genoa,
    Turin,
}

/// The kind of key that signs reports: a chip's own, or one that a cloud provider loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Endorser {
    Vcek,
    Vlek,
}

#[derive(Debug, Clone)]
pub struct Keys {
    pub ark: Key,
    /// The ASK's or ASVK's.
    pub ask: Key,
    /// The VCEK's or VLEK's.
    pub vek: Key,
}

#[derive(Debug, Clone)]
pub struct Guest {
    /// Decides the layout of each TCB.
    pub product: Product,
    /// Decides the GUID in the certificate table.
    pub endorser: Endorser,
    pub report: Report,
    pub report_signer: Key,
    pub ark: Certificate,
    /// The ASK or ASVK.
    pub ask: Certificate,
    /// The VCEK or VLEK. `endorsement` is added to its extensions.
    pub vek: Certificate,
    pub endorsement: Endorsement,
    /// The ARK's.
    pub crl: Crl,
}

/// AMD's extensions of a VCEK or VLEK. `None` leaves one out.
#[derive(Debug, Clone)]
pub struct Endorsement {
    pub product_name: Option<String>,
    pub tcb: Option<Tcb>,
    /// The extension's bytes as they are.
    pub hardware_id: Option<Vec<u8>>,
    pub cloud_provider: Option<String>,
}

/// Certificates and the CRL are DER.
#[derive(Debug, Clone)]
pub struct Evidence {
    pub report: Vec<u8>,
    pub ark: Vec<u8>,
    pub ask: Vec<u8>,
    pub vek: Vec<u8>,
    pub crl: Vec<u8>,
    /// An `auxblob` with the three certificates.
    pub certificate_table: Vec<u8>,
}

impl Product {
    pub const ALL: [Self; 3] = [Self::Milan, Self::Genoa, Self::Turin];

    pub fn name(self) -> &'static str {
        ["Milan", "Genoa", "Turin"][self as usize]
    }
}

impl Keys {
    /// Takes a second or more.
    pub fn generate() -> Self {
        let ask = thread::spawn(Key::rsa4096);
        Self { ark: Key::rsa4096(), ask: ask.join().expect("a key can be made"), vek: Key::p384() }
    }

    /// Made once for the process.
    pub fn shared() -> &'static Self {
        static KEYS: LazyLock<Keys> = LazyLock::new(Keys::generate);
        &KEYS
    }
}

impl Guest {
    /// A sound guest at the time `now`, under [`Keys::shared`]. Guests of one product have the same ARK.
    pub fn new(product: Product, endorser: Endorser, now: u64) -> Self {
        Self::with_keys(Keys::shared(), product, endorser, now)
    }

    pub fn with_keys(keys: &Keys, product: Product, endorser: Endorser, now: u64) -> Self {
        let (line, serial) = (product.name(), (product as u64 + 1) << 16);
        let (kind, ask_name, ask_serial, life) = match endorser {
            Endorser::Vcek => ("VCEK", format!("SEV-{line}"), serial + 1, 7 * YEAR),
            Endorser::Vlek => ("VLEK", format!("SEV-VLEK-{line}"), serial + 0x101, YEAR),
        };
        let crl_address = |kind: &str| Some(format!("https://kdsintf.amd.com/{}/v1/{line}/crl", kind.to_lowercase()));
        let ark = Certificate {
            crl_address: crl_address("VCEK"),
            ..Certificate::root(serial, name(&format!("ARK-{line}")), &keys.ark, Algorithm::RsaPssSha384)
        };
        let ask = Certificate {
            path_length: Some(0),
            key_usage: Some(CERTIFICATE_SIGN),
            crl_address: crl_address(kind),
            ..ark.child(ask_serial, name(&ask_name), &keys.ask)
        };
        let vek = Certificate {
            not_before: now - DAY,
            not_after: now - DAY + life,
            ca: None,
            key_usage: None,
            crl_address: None,
            ..ask.child(0, name(&format!("SEV-{kind}")), &keys.vek)
        };
        let report = Report::new(product, endorser);
        let is_vcek = endorser == Endorser::Vcek;
        let endorsement = Endorsement {
            product_name: Some(if is_vcek && product == Product::Milan { "Milan-B0" } else { line }.into()),
            tcb: Some(report.reported_tcb),
            hardware_id: is_vcek.then(|| report.chip_id[..if product == Product::Turin { 8 } else { 64 }].to_vec()),
            cloud_provider: (!is_vcek).then(|| "CN=cloud.example".into()),
        };
        Self {
            product,
            endorser,
            report,
            report_signer: keys.vek.clone(),
            crl: ark.crl(now),
            ark,
            ask,
            vek,
            endorsement,
        }
    }

    /// Sets all four TCBs of the report, and the certificate's.
    pub fn set_tcb(&mut self, tcb: Tcb) {
        let Report { current_tcb, reported_tcb, committed_tcb, launch_tcb, .. } = &mut self.report;
        (*current_tcb, *reported_tcb, *committed_tcb, *launch_tcb) = (tcb, tcb, tcb, tcb);
        self.endorsement.tcb = Some(tcb);
    }

    pub fn sign(&self) -> Evidence {
        let extensions = [self.endorsement.extensions(self.product), self.vek.extensions.clone()].concat();
        let (ark, ask, vek) = (self.ark.der(), self.ask.der(), Certificate { extensions, ..self.vek.clone() }.der());
        let guid = if self.endorser == Endorser::Vcek { VCEK_GUID } else { VLEK_GUID };
        let certificate_table = certificate_table(&[(guid, &vek), (ASK_GUID, &ask), (ARK_GUID, &ark)]);
        Evidence { report: self.sign_report(), ark, ask, vek, crl: self.crl.der(), certificate_table }
    }

    pub fn sign_report(&self) -> Vec<u8> {
        let mut report = self.report.signed_part(self.product);
        let signature = self.report_signer.sign_raw(&report);
        for half in signature.chunks(signature.len() / 2) {
            let end = report.len() + 72;
            report.extend(half.iter().rev());
            report.resize(end, 0);
        }
        report.resize(1184, 0);
        report
    }
}

impl Endorsement {
    fn extensions(&self, product: Product) -> Vec<Extension> {
        let amd = |last: &[u64], value| Extension {
            oid: [&[1, 3, 6, 1, 4, 1, 3704, 1], last].concat(),
            critical: false,
            value,
        };
        let text = |text: &String| yasna::construct_der(|der| der.write_ia5_string(text));
        let is_turin = product == Product::Turin;
        let mut all = vec![amd(&[1], integer(is_turin.into()))];
        all.extend(self.product_name.iter().map(|name| amd(&[2], text(name))));
        if let Some(Tcb { fmc, boot_loader, tee, snp, microcode }) = self.tcb {
            let first = if is_turin { (9, fmc) } else { (4, 0) };
            let levels = [first, (1, boot_loader), (2, tee), (3, snp), (5, 0), (6, 0), (7, 0), (8, microcode)];
            all.extend(levels.map(|(last, level)| amd(&[3, last], integer(level.into()))));
        }
        all.extend(self.hardware_id.iter().map(|id| amd(&[4], id.clone())));
        all.extend(self.cloud_provider.iter().map(|id| amd(&[5], text(id))));
        all
    }
}

/// A name as AMD spells its own, since appraisers compare those.
pub fn name(common_name: &str) -> Name {
    Name::new(&[
        (Attribute::Unit, "Engineering"),
        (Attribute::Country, "US"),
        (Attribute::Locality, "Santa Clara"),
        (Attribute::State, "CA"),
        (Attribute::Organization, "Advanced Micro Devices"),
        (Attribute::CommonName, common_name),
    ])
}
