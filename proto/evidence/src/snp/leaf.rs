//! What a VCEK or VLEK certificate says of the key, in AMD's extensions.

use std::sync::Arc;

use x509_cert::der::{Decode, asn1::ObjectIdentifier};

use super::{KeyKind, Product, SnpClaims, Tcb};
use crate::{Hex, Refusal, pki::Certificate, refusal::ensure};

const BOOT_LOADER: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.1");
const TEE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.2");
const SNP: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.3");
const MICROCODE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.8");
const FMC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.9");
const HARDWARE_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.4");

pub(super) struct Leaf<'a> {
    pub certificate: &'a Arc<Certificate>,
    pub kind: KeyKind,
}

impl<'a> Leaf<'a> {
    pub fn of(certificate: &'a Arc<Certificate>) -> Option<Self> {
        Some(Self { certificate, kind: kind(certificate)? })
    }

    /// Whether it is for the kind of key, the chip and the TCB that the report names.
    pub fn fits(&self, report: &SnpClaims) -> bool {
        self.kind == report.signing_key
            && self.is_for_chip(report)
            && tcb(self.certificate) == Some(report.reported_tcb)
    }

    pub fn check_fit(&self, report: &SnpClaims) -> Result<(), Refusal> {
        let (named, kind) = (report.signing_key.acronym(), self.kind.acronym());
        ensure!(named == kind, SigningKey, format!("the {named} that the report names"), format!("a {kind}"));
        // Without this, a key taken from old firmware could claim any TCB.
        let certified = tcb(self.certificate);
        ensure!(
            certified == Some(report.reported_tcb),
            CertificateTcb,
            format!("a {kind} for the reported TCB {}", report.reported_tcb),
            certified.map_or_else(|| "one that names no TCB".to_owned(), |tcb| format!("one for {tcb}")),
        );
        ensure!(
            self.is_for_chip(report),
            CertificateChip,
            format!("a VCEK for the chip {}", hex::encode(report.hardware_id())),
            format!("one for {}", hardware_id(self.certificate).map_or_else(|| "no chip".to_owned(), hex::encode)),
        );
        Ok(())
    }

    fn is_for_chip(&self, report: &SnpClaims) -> bool {
        let Hex(chip) = &report.chip_id;
        let is_same = |id| chip.strip_prefix(id).is_some_and(|rest: &[u8]| rest.iter().all(|byte| *byte == 0));
        self.kind == KeyKind::Vlek || report.chip_id.is_zero() || hardware_id(self.certificate).is_some_and(is_same)
    }
}

/// For a list of collateral.
pub(crate) fn leaf_name(certificate: &Certificate) -> Option<String> {
    let name = format!("AMD {} {}", product_of(certificate)?, kind(certificate)?.acronym());
    let chip = hardware_id(certificate).map(|id| format!(" for chip {}", hex::encode(&id[..8])));
    Some(format!("{name}{} at TCB {}", chip.unwrap_or_default(), tcb(certificate)?))
}

fn kind(certificate: &Certificate) -> Option<KeyKind> {
    match &*certificate.name {
        "SEV-VCEK" => Some(KeyKind::Vcek),
        "SEV-VLEK" => Some(KeyKind::Vlek),
        _ => None,
    }
}

/// By the issuer's name: AMD has issued VCEKs whose own product extension is wrong.
pub(crate) fn product_of(certificate: &Certificate) -> Option<Product> {
    let (_, name) = certificate.signed.issuer_name.rsplit_once('-')?;
    [Product::Milan, Product::Genoa, Product::Turin].into_iter().find(|product| product.to_string() == name)
}

fn tcb(certificate: &Certificate) -> Option<Tcb> {
    let number = |oid| u8::from_der(certificate.extension(oid)?).ok();
    Some(Tcb {
        fmc: if product_of(certificate) == Some(Product::Turin) { number(FMC)? } else { 0 },
        boot_loader: number(BOOT_LOADER)?,
        tee: number(TEE)?,
        snp: number(SNP)?,
        microcode: number(MICROCODE)?,
    })
}

/// 64 bytes, or 8 on Turin. They are bare, or inside an OCTET STRING.
fn hardware_id(certificate: &Certificate) -> Option<&[u8]> {
    match certificate.extension(HARDWARE_ID)? {
        id if matches!(id.len(), 8 | 64) => Some(id),
        [0x04, length @ (8 | 64), id @ ..] if id.len() == usize::from(*length) => Some(id),
        _ => None,
    }
}
