//! AMD SEV-SNP.

mod chain;
mod leaf;
mod report;
mod rules;

use std::sync::Arc;

pub(crate) use leaf::{leaf_name, product_of};
pub use report::{Cpuid, KeyKind, Product, SnpClaims, Tcb};
pub(crate) use report::{REPORT_BYTES, Report};

use crate::{
    Appraisal, Collateral, Digest, Evidence, Refusal,
    pki::{Certificate, Revocations, Trust},
    policy::SnpPolicy,
    refusal::ensure,
};

pub(crate) fn appraise(
    evidence: &Evidence<'_>,
    collateral: &Collateral,
    policy: &SnpPolicy,
    trust: Trust<'_>,
    at: u64,
) -> Result<Appraisal, Refusal> {
    let report = Report::parse(evidence.raw)?;
    report.check_reserved()?;
    ensure!(evidence.event_log.is_none(), EventLog, "no event log, since SEV-SNP has no RTMRs", "one");
    let (chain, valid_until) = chain::find(&report, collateral, trust, |chain| {
        Ok(chain.check_dates(at)?.min(chain.check_revocation(collateral, policy.require_crl, at)?))
    })?;
    let claims = SnpClaims { product: Some(chain.product), ..report.claims };
    rules::check(&claims, chain.product, policy)?;
    Ok(Appraisal::new(claims.into(), chain.root.digest, valid_until))
}

pub(crate) fn authenticate(evidence: &Evidence<'_>, collateral: &Collateral, at: u64) -> Result<Digest, Refusal> {
    let report = Report::parse(evidence.raw)?;
    report.check_reserved()?;
    let find = |trust| chain::find(&report, collateral, trust, |chain| chain.check_dates(at));
    // Anyone can certify a real chip's key under a root of their own, which must not hide AMD's chain.
    Ok(find(Trust::Pinned(&[])).or_else(|_| find(Trust::AnyRoot))?.0.root.digest)
}

/// The chain that a node shows for its own report, leaf first.
pub(crate) fn own_chain(evidence: &Evidence<'_>, collateral: &Collateral) -> Option<[Arc<Certificate>; 3]> {
    let report = Report::parse(evidence.raw).ok()?;
    let unrevoked = |chain: &chain::Chain<'_>| Revocations::of(chain.root, collateral).check(chain.intermediate);
    let (chain, ()) = chain::find(&report, collateral, Trust::AnyRoot, unrevoked).ok()?;
    Some(chain.certificates().map(Arc::clone))
}

pub(crate) fn needed(evidence: &Evidence<'_>, collateral: &Collateral) -> Option<Collateral> {
    let mut needed = Collateral::default();
    if let Some(chain) = own_chain(evidence, collateral) {
        let [.., root] = &chain;
        Revocations::of(root, collateral).newest().into_iter().for_each(|crl| needed.add_crl(Arc::clone(crl)));
        chain.into_iter().for_each(|certificate| needed.add_certificate(certificate));
    } else {
        // A host may give a VLEK with no ASVK, which the peer may well hold.
        let report = Report::parse(evidence.raw).ok()?;
        let leaves = collateral.certificates().filter_map(leaf::Leaf::of);
        let signers = leaves.filter(|leaf| leaf.fits(&report.claims) && report.is_signed_by(leaf.certificate));
        needed.add_certificate(Arc::clone(signers.max_by_key(|leaf| leaf.certificate.period.until)?.certificate));
    }
    Some(needed)
}
