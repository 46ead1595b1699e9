//! Intel TDX.
//!
//! dcap-qvl judges the quoting enclave, the module and the TCB level. It takes one item of each kind and reports
//! faults as text, so the items are chosen here, and the signatures are checked first for the sake of named refusals.

mod documents;
mod event_log;
mod quote;
mod rules;
mod verdict;

use std::sync::Arc;

pub use dcap_qvl::TcbStatus;
pub(crate) use documents::{Document, Signers, Subject};
pub use quote::{PckCa, TdxClaims};
pub(crate) use quote::{Quote, has_quote_header};
pub use verdict::TcbVerdict;

use crate::{
    Appraisal, Collateral, Digest, Evidence, Refusal,
    pki::{Revocations, Trust},
    policy::TdxPolicy,
    refusal::ensure,
};

pub(crate) fn appraise(
    evidence: &Evidence<'_>,
    collateral: &Collateral,
    policy: &TdxPolicy,
    trust: Trust<'_>,
    at: u64,
) -> Result<Appraisal, Refusal> {
    let quote = Quote::parse(evidence.raw)?;
    quote.authenticate(trust, at)?;
    let (verdict, valid_until) = verdict::judge(&quote, collateral, at)?;
    rules::check(&quote.claims, &verdict, policy)?;
    match evidence.event_log {
        Some(log) => event_log::check(log, &quote.claims.rtmr)?,
        None => ensure!(!policy.require_event_log, EventLog, "an event log", "none"),
    }
    quote.check_padding()?;
    let claims = TdxClaims { tcb: Some(verdict), ..quote.claims };
    Ok(Appraisal::new(claims.into(), quote.root.digest, valid_until))
}

pub(crate) fn authenticate(evidence: &Evidence<'_>, at: u64) -> Result<Digest, Refusal> {
    let quote = Quote::parse(evidence.raw)?;
    quote.authenticate(Trust::AnyRoot, at)?;
    Ok(quote.root.digest)
}

/// What the collateral says of a node's own quote, with no policy applied.
pub(crate) fn own_verdict(evidence: &Evidence<'_>, collateral: &Collateral, at: u64) -> Result<TcbVerdict, Refusal> {
    let quote = Quote::parse(evidence.raw)?;
    quote.authenticate(Trust::AnyRoot, at)?;
    Ok(verdict::judge(&quote, collateral, at)?.0)
}

/// The two CRLs and the two documents with their signer. The PCK chain is in the quote.
pub(crate) fn needed(evidence: &Evidence<'_>, collateral: &Collateral) -> Option<Collateral> {
    let quote = Quote::parse(evidence.raw).ok()?;
    let mut needed = Collateral::default();
    for issuer in [&*quote.root, &quote.ca] {
        Revocations::of(issuer, collateral).newest().into_iter().for_each(|crl| needed.add_crl(Arc::clone(crl)));
    }
    let signers = Signers::under(&quote.root, collateral);
    let revocations = Revocations::of(&quote.root, collateral);
    for subject in [Subject::TcbInfo(quote.claims.fmspc.0), Subject::QeIdentity] {
        if let Ok((document, signer)) = signers.choose(subject, collateral, &revocations, None) {
            needed.add_document(Arc::clone(document));
            needed.add_certificate(Arc::clone(signer));
        }
    }
    // With its root, the set passes `Collateral::check` on its own.
    if !needed.is_empty() {
        needed.add_certificate(Arc::clone(&quote.root));
        needed.add_certificate(quote.ca.into());
    }
    Some(needed)
}
