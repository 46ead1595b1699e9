//! Appraisal of SEV-SNP reports and TDX quotes: values in, decisions out.
//!
//! Nothing here does I/O or reads a clock. Signatures are checked over the bytes as received, and a root counts
//! only by the SHA-256 of its DER, wherever the certificate came from.
//!
//! This crate is internal to ca2ad and has no stable interface.

#![doc(hidden)]

mod claims;
mod collateral;
pub mod limits;
mod pki;
pub mod policy;
mod refusal;
mod snp;
mod tdx;
mod values;

pub use ca2ad_profile::{crypto::Digest, offer::Assurance};

pub use crate::{
    claims::{Claims, Platform},
    collateral::{Collateral, Item},
    policy::Policy,
    refusal::{Check, Refusal},
    snp::{Cpuid, KeyKind, Product, SnpClaims, Tcb},
    tdx::{PckCa, TcbStatus, TcbVerdict, TdxClaims},
    values::{Bits, Hex, Version},
};
use crate::{pki::Trust, refusal::ensure};

#[derive(Debug, Clone, Copy)]
pub struct Evidence<'a> {
    pub platform: Platform,
    /// The report or the quote, as the guest received it.
    pub raw: &'a [u8],
    /// TDX only: the contents of the CCEL area.
    pub event_log: Option<&'a [u8]>,
}

/// Evidence that passed [`appraise`].
#[derive(Debug, Clone)]
pub struct Appraisal {
    assurance: Assurance,
    root: Digest,
    valid_until: u64,
    claims: Claims,
}

/// Holds evidence to a policy at the time `at`, in seconds since 1970. `collateral` may hold a peer's items.
pub fn appraise(
    evidence: &Evidence<'_>,
    collateral: &Collateral,
    policy: &Policy,
    report_data: &[u8; 64],
    at: u64,
) -> Result<Appraisal, Refusal> {
    let trust = Trust::Pinned(policy.test_roots());
    let not_covered = || Check::Platform.refusal("a platform that has a table in the policy", evidence.platform);
    let appraisal = match evidence.platform {
        Platform::SevSnp => snp::appraise(evidence, collateral, policy.snp().ok_or_else(not_covered)?, trust, at)?,
        Platform::Tdx => tdx::appraise(evidence, collateral, policy.tdx().ok_or_else(not_covered)?, trust, at)?,
    };
    let found = appraisal.claims.report_data();
    ensure!(found == *report_data, ReportData, Hex(*report_data), Hex(found));
    Ok(appraisal)
}

/// What the evidence says of itself. Nothing in the result is verified.
pub fn decode(evidence: &Evidence<'_>) -> Result<Claims, Refusal> {
    Ok(match evidence.platform {
        Platform::SevSnp => snp::Report::parse(evidence.raw)?.claims.into(),
        Platform::Tdx => tdx::Quote::parse(evidence.raw)?.claims.into(),
    })
}

/// For a node's view of itself: the root that the signatures lead to, and whether it is a vendor's.
/// Any self-signed root gives `Simulated`, so this must never decide about a peer.
pub fn authenticate(evidence: &Evidence<'_>, collateral: &Collateral, at: u64) -> Result<(Digest, Assurance), Refusal> {
    let root = match evidence.platform {
        Platform::SevSnp => snp::authenticate(evidence, collateral, at)?,
        Platform::Tdx => tdx::authenticate(evidence, at)?,
    };
    Ok((root, pki::assurance(evidence.platform, root)))
}

impl Appraisal {
    /// `Hardware` only under AMD's or Intel's root.
    pub fn assurance(&self) -> Assurance {
        self.assurance
    }

    /// The SHA-256 of the root certificate.
    pub fn root(&self) -> Digest {
        self.root
    }

    /// The earliest expiry of anything that the appraisal relied on.
    pub fn valid_until(&self) -> u64 {
        self.valid_until
    }

    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    fn new(claims: Claims, root: Digest, valid_until: u64) -> Self {
        Self { assurance: pki::assurance(claims.platform(), root), root, valid_until, claims }
    }
}
