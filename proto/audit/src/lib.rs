//! Bundles and their offline audit. `docs/audit.md` states the formats and what each finding means.
//!
//! [`scan`] reads each bundle once and keeps a small [`sighting::Sighting`] of each hop. [`witness`] holds every
//! signed checkpoint to its log, [`graph`] joins the sightings, and [`view`] reads back what a report shows.
//!
//! [`cosigned`] adds the word of a fleet's witnesses.
//!
//! Anyone can prune a bundle or write one, so a party is accused only by its own signature: on the ledger that holds
//! the fault, or on the request. All else that does not fit is a gap.
//!
//! This crate is internal to ca2ad and has no stable interface.

#![doc(hidden)]

pub mod bundle;
mod cosigned;
mod finding;
mod graph;
mod ledger;
mod payments;
mod policy;
pub mod proof;
mod scan;
pub mod select;
mod sighting;
pub mod view;
mod witness;

use std::collections::BTreeMap;

use ca2ad_ledger::cosignature::Cosigned;
use ca2ad_profile::crypto::random;

use crate::{
    bundle::Bundle,
    finding::Findings,
    graph::Graph,
    ledger::{Endorsements, Ledger},
    scan::{chains::Chains, evidence::Evidence},
    sighting::{Keys, Sighting},
    view::Proved,
    witness::{Claim, Conflict},
};
pub use crate::{
    finding::{Class, Code},
    policy::Policy,
};

/// A finished audit. It reads its bundles again for whatever is asked of it.
pub struct Audit<'a> {
    bundles: &'a [Bundle<'a>],
    policy: &'a Policy,
    keys: Keys,
    chains: Chains,
    evidence: Evidence<'a>,
    /// One for each bundle, unless that is unreadable.
    ledgers: Vec<Option<Ledger>>,
    endorsements: Endorsements,
    sightings: Vec<Sighting>,
    claims: Vec<Claim>,
    conflicts: BTreeMap<(Code, u32), Conflict>,
    /// By bundle, if the policy has witnesses.
    witnessed: BTreeMap<u32, view::Witnessed>,
    graph: Graph,
    findings: Findings,
    proved: Proved,
}

impl<'a> Audit<'a> {
    /// `progress` is told of the bytes that have been checked. It fails only if a bundle changes meanwhile.
    pub fn run(bundles: &'a [Bundle<'a>], policy: &'a Policy, progress: &dyn Fn(u64)) -> bundle::Result<Self> {
        Self::run_with(bundles, policy, &[], progress)
    }

    /// `cosigned` are from [`Policy::read_cosigned`].
    pub fn run_with(
        bundles: &'a [Bundle<'a>],
        policy: &'a Policy,
        cosigned: &[Cosigned],
        progress: &dyn Fn(u64),
    ) -> bundle::Result<Self> {
        let mut audit = Self::read(bundles, policy, progress);
        audit.check_claims()?;
        audit.check_cosigned(cosigned)?;
        audit.check_operators();
        audit.join()?;
        audit.check_payments();
        Ok(audit)
    }

    fn read(bundles: &'a [Bundle<'a>], policy: &'a Policy, progress: &dyn Fn(u64)) -> Self {
        let mut audit = Self {
            bundles,
            policy,
            keys: Keys::new(random()),
            chains: Chains::default(),
            evidence: Evidence::new(&policy.evidence),
            ledgers: Vec::new(),
            endorsements: Endorsements::default(),
            sightings: Vec::new(),
            claims: Vec::new(),
            conflicts: BTreeMap::new(),
            witnessed: BTreeMap::new(),
            graph: Graph::default(),
            findings: Findings::default(),
            proved: Proved::default(),
        };
        (0..bundles.len() as u32).for_each(|bundle| audit.scan(bundle, progress));
        audit
    }

    /// The ledgers that could be read, with their bundles' numbers.
    fn readable(&self) -> impl Iterator<Item = (u32, &Ledger)> {
        (0..).zip(&self.ledgers).filter_map(|(bundle, ledger)| Some((bundle, ledger.as_ref()?)))
    }

    fn ledger(&self, bundle: u32) -> &Ledger {
        self.ledgers[bundle as usize].as_ref().expect("nothing is kept of an unreadable bundle")
    }
}
