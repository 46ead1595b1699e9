//! Intel's TCB info and QE identity, and the choice among several of them.

use std::{fmt, sync::Arc, time::UNIX_EPOCH};

use aws_lc_rs::signature::ECDSA_P256_SHA256_FIXED;
use serde::Deserialize;

use crate::{
    Check, Collateral, Hex, Refusal, limits,
    pki::{Authorities, Authority, Certificate, Period, Revocations, within_limit},
};

pub(crate) struct Document {
    /// The JSON object exactly as it was signed.
    pub body: String,
    pub signature: [u8; 64],
    pub subject: Subject,
    pub period: Period,
    /// `tcbEvaluationDataNumber`, which rises each time that Intel judges the TCB levels anew.
    pub evaluation: u32,
    pub pce_id: Option<Hex<2>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    /// For one FMSPC.
    TcbInfo([u8; 6]),
    QeIdentity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    id: String,
    version: u32,
    issue_date: String,
    next_update: String,
    tcb_evaluation_data_number: u32,
    fmspc: Option<Hex<6>>,
    pce_id: Option<Hex<2>>,
}

/// The certificates that a root issued for signing documents.
pub(crate) struct Signers<'a>(Vec<Authority<'a>>);

impl Document {
    pub fn parse(body: String, signature: [u8; 64]) -> Result<Self, Refusal> {
        within_limit(body.as_bytes(), limits::DOCUMENT_BYTES, "a TCB info or QE identity")?;
        let heading: Heading = serde_json::from_str(&body)
            .map_err(|cause| Check::CollateralFormat.refusal("Intel's TCB info or QE identity", cause))?;
        let subject = match (&*heading.id, heading.version, heading.fmspc) {
            ("TDX", 3, Some(fmspc)) => Subject::TcbInfo(fmspc.0),
            ("TD_QE", 2 | 3, _) => Subject::QeIdentity,
            (id, version, _) => {
                let expected = "the TCB info TDX of version 3, or the QE identity TD_QE of version 2 or 3";
                return Err(Check::CollateralFormat.refusal(expected, format_args!("{id} of version {version}")));
            }
        };
        let period = Period { from: seconds(&heading.issue_date)?, until: seconds(&heading.next_update)? };
        let Heading { tcb_evaluation_data_number: evaluation, pce_id, .. } = heading;
        Ok(Self { body, signature, subject, period, evaluation, pce_id })
    }
}

fn seconds(date: &str) -> Result<u64, Refusal> {
    let elapsed = humantime::parse_rfc3339(date).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(elapsed.ok_or_else(|| Check::CollateralFormat.refusal("a date in UTC", date))?.as_secs())
}

impl<'a> Signers<'a> {
    pub fn new(authorities: &Authorities<'a>) -> Self {
        Self(authorities.below_roots(is_signer))
    }

    /// Only those under one root, so that a test root has no say about real hardware.
    pub fn under(root: &'a Arc<Certificate>, collateral: &'a Collateral) -> Self {
        let issued = collateral.certificates().filter(|one| is_signer(one) && root.issued(&one.signed));
        Self(issued.map(|certificate| Authority { certificate, root }).collect())
    }

    /// Intel has certified one key more than once.
    pub fn of(&self, document: &Document) -> Vec<Authority<'a>> {
        let signed = |signer: &Authority<'_>| {
            signer.certificate.verifies(&ECDSA_P256_SHA256_FIXED, document.body.as_bytes(), &document.signature)
        };
        self.0.iter().copied().filter(signed).collect()
    }

    /// The document to go by, with its signer. The highest evaluation number wins even when it has expired, so
    /// that an older, kinder document never does. Within it, one that has been issued by `at` comes first.
    pub fn choose(
        &self,
        subject: Subject,
        collateral: &'a Collateral,
        revocations: &Revocations<'_>,
        at: Option<u64>,
    ) -> Result<(&'a Arc<Document>, &'a Arc<Certificate>), Refusal> {
        let mut refusal = Check::CollateralMissing.refusal(format_args!("the {subject}"), "none");
        let mut signed = Vec::new();
        for document in collateral.documents().filter(|document| document.subject == subject) {
            if refusal.check == Check::CollateralMissing {
                let expected = format!("the {subject} to be signed under the quote's root");
                refusal = Check::CollateralSignature.refusal(expected, "no certificate that verifies it");
            }
            for Authority { certificate, .. } in self.of(document) {
                match revocations.check(certificate) {
                    Ok(()) => signed.push((document, certificate)),
                    Err(revoked) => refusal = revoked,
                }
            }
        }
        let recency = |period: Period| (at.is_none_or(|at| period.has_begun(at, 0)), period);
        let best = signed.into_iter().max_by_key(|(one, by)| (one.evaluation, recency(one.period), recency(by.period)));
        best.ok_or(refusal)
    }
}

fn is_signer(certificate: &Certificate) -> bool {
    !certificate.is_ca && certificate.name.ends_with("TCB Signing")
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TcbInfo(fmspc) => write!(f, "Intel TCB info for FMSPC {}", Hex(*fmspc)),
            Self::QeIdentity => f.write_str("Intel QE identity"),
        }
    }
}
