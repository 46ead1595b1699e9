//! Certificates and CRLs, parsed once and kept with the bytes that were signed.

use std::{collections::BTreeSet, fmt};

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use x509_cert::{
    AlgorithmIdentifier,
    crl::CertificateList,
    der::{
        self, Decode, Reader, SliceReader,
        asn1::{AnyRef, BitString},
        oid::{
            AssociatedOid, ObjectIdentifier,
            db::{rfc4519::COMMON_NAME, rfc5912},
        },
    },
    ext::pkix::{BasicConstraints, KeyUsage},
    name::Name,
    time::Time,
};

use crate::{
    Check, Digest, Refusal, limits,
    refusal::{ensure, printable},
    values::date,
};

pub(crate) struct Certificate {
    pub der: Vec<u8>,
    pub digest: Digest,
    /// The subject's common name, safe to print.
    pub name: String,
    pub is_ca: bool,
    pub period: Period,
    pub signed: Signed,
    parsed: x509_cert::Certificate,
}

pub(crate) struct Crl {
    pub der: Vec<u8>,
    pub period: Period,
    pub serials: BTreeSet<Vec<u8>>,
    pub signed: Signed,
}

/// What a certificate and a CRL have in common: bytes that an issuer signed.
pub(crate) struct Signed {
    pub issuer: Name,
    /// The issuer's common name, safe to print.
    pub issuer_name: String,
    pub algorithm: ObjectIdentifier,
    message: Vec<u8>,
    signature: Vec<u8>,
}

/// From when to when something holds, both included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Period {
    pub from: u64,
    pub until: u64,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, Refusal> {
        within_limit(der, limits::CERTIFICATE_BYTES, "a certificate")?;
        Self::decode(der).map_err(|cause| Check::CollateralFormat.refusal("an X.509 certificate", cause))
    }

    fn decode(der: &[u8]) -> der::Result<Self> {
        let parsed = x509_cert::Certificate::from_der(der)?;
        let body = parsed.tbs_certificate();
        let may_sign = body.get_extension::<KeyUsage>()?.is_none_or(|(_, usage)| usage.key_cert_sign());
        Ok(Self {
            der: der.to_vec(),
            digest: Digest::of(der),
            name: common_name(body.subject()),
            is_ca: may_sign && body.get_extension::<BasicConstraints>()?.is_some_and(|(_, limits)| limits.ca),
            period: Period { from: seconds(body.validity().not_before), until: seconds(body.validity().not_after) },
            signed: Signed::new(
                der,
                body.issuer(),
                [body.signature(), parsed.signature_algorithm()],
                parsed.signature(),
            )?,
            parsed,
        })
    }

    pub fn subject(&self) -> &Name {
        self.parsed.tbs_certificate().subject()
    }

    pub fn serial(&self) -> &[u8] {
        self.parsed.tbs_certificate().serial_number().as_bytes()
    }

    pub fn key(&self) -> &[u8] {
        self.parsed.tbs_certificate().subject_public_key_info().subject_public_key.raw_bytes()
    }

    pub fn curve(&self) -> Option<ObjectIdentifier> {
        self.parsed.tbs_certificate().subject_public_key_info().algorithm.parameters.as_ref()?.decode_as().ok()
    }

    pub fn extension(&self, oid: ObjectIdentifier) -> Option<&[u8]> {
        let extensions = self.parsed.tbs_certificate().extensions()?;
        extensions.iter().find(|extension| extension.extn_id == oid).map(|extension| extension.extn_value.as_bytes())
    }

    /// Whether the subjects differ in their common names at most.
    pub fn shares_organisation_with(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|of| of.subject().iter().filter(|part| part.oid != COMMON_NAME));
        ours.eq(theirs)
    }

    /// Whether this is a CA of the right name whose key made the signature.
    pub fn issued(&self, signed: &Signed) -> bool {
        // The two algorithms that AMD and Intel use. aws-lc-rs holds PSS to MGF1 and a salt of the digest's length.
        let algorithm: &dyn VerificationAlgorithm = match signed.algorithm {
            rfc5912::ID_RSASSA_PSS => &signature::RSA_PSS_2048_8192_SHA384,
            rfc5912::ECDSA_WITH_SHA_256 => &signature::ECDSA_P256_SHA256_ASN1,
            _ => return false,
        };
        self.is_ca && *self.subject() == signed.issuer && self.verifies(algorithm, &signed.message, &signed.signature)
    }

    pub fn verifies(&self, algorithm: &'static dyn VerificationAlgorithm, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(algorithm, self.key()).verify(message, signature).is_ok()
    }

    /// RFC 5280 forbids relying on a certificate with a critical extension that is not understood.
    pub fn is_understood(&self) -> bool {
        let mut extensions = self.parsed.tbs_certificate().extensions().into_iter().flatten();
        extensions.all(|one| !one.critical || [BasicConstraints::OID, KeyUsage::OID].contains(&one.extn_id))
    }

    pub fn check_dates(&self, at: u64, skew: u64) -> Result<(), Refusal> {
        self.period.check(Check::CertificateValidity, format_args!("the certificate {}", self.name), at, skew)
    }
}

impl Crl {
    pub fn parse(der: &[u8]) -> Result<Self, Refusal> {
        within_limit(der, limits::CRL_BYTES, "a CRL")?;
        let malformed = |cause| Check::CollateralFormat.refusal("a CRL", cause);
        let list: CertificateList = CertificateList::from_der(der).map_err(malformed)?;
        let body = &list.tbs_cert_list;
        let until = body.next_update.ok_or_else(|| Check::CollateralFormat.refusal("a CRL that expires", "no date"))?;
        Ok(Self {
            der: der.to_vec(),
            period: Period { from: seconds(body.this_update), until: seconds(until) },
            serials: body
                .revoked_certificates
                .iter()
                .flatten()
                .map(|one| one.serial_number.as_bytes().into())
                .collect(),
            signed: Signed::new(der, &body.issuer, [&body.signature, &list.signature_algorithm], &list.signature)
                .map_err(malformed)?,
        })
    }
}

impl Signed {
    fn new(
        der: &[u8],
        issuer: &Name,
        algorithms: [&AlgorithmIdentifier; 2],
        signature: &BitString,
    ) -> der::Result<Self> {
        // The outer copy of the algorithm is not signed, so it may not differ from the inner one.
        if algorithms[0] != algorithms[1] {
            return Err(der::Tag::ObjectIdentifier.value_error().into());
        }
        Ok(Self {
            issuer: issuer.clone(),
            issuer_name: common_name(issuer),
            algorithm: algorithms[0].oid,
            message: SliceReader::new(AnyRef::from_der(der)?.value())?.tlv_bytes()?.to_vec(),
            signature: signature.as_bytes().ok_or(der::Tag::BitString.value_error())?.to_vec(),
        })
    }
}

impl Period {
    /// `skew` allows for an issuer whose clock runs ahead of ours. It never extends the end.
    pub fn has_begun(self, at: u64, skew: u64) -> bool {
        self.from <= at.saturating_add(skew)
    }

    pub fn check(self, check: Check, what: impl fmt::Display, at: u64, skew: u64) -> Result<(), Refusal> {
        let found = if at > self.until {
            format!("that it expired at {}", date(self.until))
        } else if !self.has_begun(at, skew) {
            format!("that it is not valid before {}", date(self.from))
        } else {
            return Ok(());
        };
        Err(check.refusal(format_args!("{what} to be valid at {}", date(at)), found))
    }
}

/// With Unix line ends, as the vendors write it.
pub(crate) fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.into_iter().map(|one| pem::encode_config(&pem::Pem::new("CERTIFICATE", &*one.der), config)).collect()
}

pub(crate) fn within_limit(bytes: &[u8], limit: usize, what: &str) -> Result<(), Refusal> {
    let length = bytes.len();
    ensure!(length <= limit, CollateralFormat, format!("{what} of at most {limit} bytes"), format!("{length} bytes"));
    Ok(())
}

fn common_name(name: &Name) -> String {
    let part = name.iter().find(|part| part.oid == COMMON_NAME);
    part.map_or_else(|| "(no name)".to_owned(), |part| printable(String::from_utf8_lossy(part.value.value())))
}

fn seconds(time: Time) -> u64 {
    time.to_unix_duration().as_secs()
}
