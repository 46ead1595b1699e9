//! Holds each ledger to every checkpoint of its log that another bundle holds: in a receipt, or as its own.

use std::collections::HashMap;

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    event::Event,
    frontier::Frontier,
    receipt::VerifiedReceipt,
};
use ca2ad_profile::{crypto::PublicKey, extension::identity::LogId};

use crate::{
    Audit, Class, Code,
    bundle::{Record, Result},
    finding::Finding,
    ledger::Ledger,
    sighting::{Key, Keys, Place},
};

/// What a log key has signed of a log.
#[derive(Debug, Clone, Copy)]
pub struct Claim {
    /// The bundle that holds it.
    pub source: u32,
    pub log_id: LogId,
    pub log_key: PublicKey,
    pub size: u64,
    root: Key,
    pub receipt: Option<Receipted>,
}

#[derive(Debug, Clone, Copy)]
pub struct Receipted {
    /// Of the outcome that holds the receipt.
    pub place: Place,
    pub index: u64,
    call: Key,
    root_before: Key,
    leaf: Key,
}

/// The first contradiction of its kind in a bundle.
pub struct Conflict {
    pub finding: Finding,
    pub claim: Claim,
}

/// Where a ledger agrees with a claim. `None` is for what the bundle does not show.
#[derive(Clone, Copy, Default)]
struct Comparison {
    root: Option<bool>,
    root_before: Option<bool>,
    leaf: Option<bool>,
    /// The ledger has another decision on the same call at that place.
    is_edited: bool,
}

/// The keys by which a claim can be laid at a ledger's door.
struct Signers {
    /// For each log key, where the next run starts.
    ends: HashMap<PublicKey, Option<u64>>,
    /// An entry that lists each identity.
    identities: HashMap<PublicKey, u64>,
}

impl Claim {
    pub fn of_checkpoint(keys: &Keys, source: u32, log_id: LogId, log_key: PublicKey, checkpoint: &Checkpoint) -> Self {
        Self { source, log_id, log_key, size: checkpoint.size(), root: keys.of(checkpoint.root().0), receipt: None }
    }

    pub fn of_receipt(keys: &Keys, place: Place, receipt: &VerifiedReceipt) -> Self {
        let receipted = Receipted {
            place,
            index: receipt.index(),
            call: decided_call(keys, receipt.entry()),
            root_before: keys.of(receipt.root_before().0),
            leaf: keys.of(receipt.hash().0),
        };
        let (run, checkpoint) = (receipt.run(), receipt.checkpoint());
        Self {
            receipt: Some(receipted),
            ..Self::of_checkpoint(keys, place.bundle, run.log_id, run.log_key, checkpoint)
        }
    }
}

impl Audit<'_> {
    pub(crate) fn check_claims(&mut self) -> Result<()> {
        let mut claims = std::mem::take(&mut self.claims);
        claims.sort_unstable_by_key(|claim| {
            (claim.log_id, claim.size, claim.receipt.map(|receipt| receipt.index), claim.source)
        });
        for claims in claims.chunk_by(|a, b| a.log_id == b.log_id) {
            let of_this_log = self.readable().filter(|(_, ledger)| ledger.log_id == claims[0].log_id);
            let bundles: Vec<_> = of_this_log.map(|(bundle, ledger)| (ledger.checkpoint.size(), bundle)).collect();
            let longest = bundles.iter().map(|(size, _)| *size).max();
            let mut matched = vec![false; claims.len()];
            for (size, bundle) in bundles {
                if claims.iter().any(|claim| claim.receipt.is_some() || claim.source != bundle) {
                    self.hold_to(bundle, claims, Some(size) == longest, &mut matched)?;
                }
            }
            self.proved.receipts += matched.into_iter().filter(|matched| *matched).count() as u64;
        }
        Ok(())
    }

    /// `claims` are in order of size.
    fn hold_to(&mut self, bundle: u32, claims: &[Claim], is_longest: bool, matched: &mut [bool]) -> Result<()> {
        let (comparisons, signers) = (self.compare(bundle, claims)?, Signers::of(self.ledger(bundle)));
        let mut found = Vec::new();
        for (at, (claim, comparison)) in claims.iter().zip(comparisons).enumerate() {
            match self.judge(self.ledger(bundle), &signers, claim, comparison) {
                Some((Code::BundleEndsEarly, _)) if !is_longest || claim.receipt.is_none() => {}
                Some((code, entry)) => found.push((code, entry, claim)),
                None => matched[at] |= comparison.leaf == Some(true),
            }
        }
        // Once an entry is gone or changed, every later root differs too.
        let explains = |code: &Code| code.class() == Class::Contradicted && *code != Code::LogForked;
        let first_fault = found.iter().filter(|(code, ..)| explains(code)).map(|(_, entry, _)| *entry).min();
        for (code, entry, claim) in found {
            if code != Code::LogForked || first_fault.is_none_or(|first| claim.size <= first) {
                self.report_claim(Finding::new(code, bundle, Some(entry), self.describe(code, claim)), claim);
            }
        }
        Ok(())
    }

    /// Reads the tree again, which costs less than keeping it.
    fn compare(&self, bundle: u32, claims: &[Claim]) -> Result<Vec<Comparison>> {
        let source = &self.bundles[bundle as usize];
        let mut receipts: Vec<_> =
            claims.iter().enumerate().filter_map(|(at, claim)| Some((claim.receipt?.index, at))).collect();
        receipts.sort_unstable();
        let (mut sizes, mut receipts) = (claims.iter().enumerate().peekable(), receipts.into_iter().peekable());
        let (mut reader, mut tree) = (source.reader()?, Frontier::default());
        let mut comparisons = vec![Comparison::default(); claims.len()];
        loop {
            let (line, size) = (reader.next_line()?, tree.size());
            let root = std::cell::LazyCell::new(|| self.keys.of(tree.root().0));
            while let Some((at, claim)) = sizes.next_if(|(_, claim)| claim.size <= size) {
                comparisons[at].root = (claim.size == size).then(|| claim.root == *root);
            }
            let (leaves, hash, bytes) = match &line.record {
                Record::Entry { bytes, .. } => (1, leaf_hash(bytes), bytes.as_slice()),
                Record::Gap { leaves, hash } => (*leaves, *hash, [].as_slice()),
                Record::Checkpoint(_) if tree.root() == self.ledger(bundle).checkpoint.root() => {
                    return Ok(comparisons);
                }
                Record::Checkpoint(_) => return Err(source.changed()),
            };
            while let Some((index, at)) = receipts.next_if(|(index, _)| *index <= size) {
                let Some(receipt) = claims[at].receipt.filter(|_| index == size) else { continue };
                let comparison = &mut comparisons[at];
                comparison.root_before = Some(receipt.root_before == *root);
                comparison.leaf = (leaves == 1).then(|| receipt.leaf == self.keys.of(hash.0));
                comparison.is_edited = comparison.leaf == Some(false)
                    && receipt.call != Key::NONE
                    && Entry::from_bytes(bytes).is_ok_and(|entry| decided_call(&self.keys, &entry) == receipt.call);
            }
            tree.push_subtree(leaves, hash);
        }
    }

    /// The code, and the entry of the ledger that it is about.
    fn judge(&self, ledger: &Ledger, signers: &Signers, claim: &Claim, comparison: Comparison) -> Option<(Code, u64)> {
        let Comparison { root, root_before, leaf, is_edited } = comparison;
        if root == Some(true) {
            return None;
        }
        let run_end = signers.ends.get(&claim.log_key);
        if let Some(end) = run_end.copied().flatten().filter(|end| *end < claim.size) {
            return Some((Code::LogRolledBack, end));
        }
        // Anyone can sign a checkpoint with another's log id.
        let is_own = run_end.is_some() || self.listing_endorser(signers, claim).is_some();
        let entry = claim.receipt.map_or(claim.size.saturating_sub(1), |receipt| receipt.index);
        let code = match () {
            () if ![root, root_before, leaf].contains(&Some(false)) => {
                return (is_own && claim.size > ledger.checkpoint.size()).then_some((Code::BundleEndsEarly, entry));
            }
            () if !is_own => Code::Disputed,
            () if is_edited && run_end.is_some() => Code::EntryEdited,
            () if run_end.is_some() && (root_before, leaf) == (Some(true), Some(false)) => Code::DecisionDropped,
            () => Code::LogForked,
        };
        Some((code, entry))
    }

    /// An entry that lists an identity which endorsed the claim's key.
    fn listing_endorser(&self, signers: &Signers, claim: &Claim) -> Option<u64> {
        let endorsers = self.endorsements.of(claim.log_id, claim.log_key);
        endorsers.filter_map(|identity| signers.identities.get(&identity)).min().copied()
    }

    /// The entries from which anyone can see that the ledger is bound by the claim's key.
    pub(crate) fn binding_entries(&self, ledger: &Ledger, claim: &Claim) -> Vec<u64> {
        let signers = Signers::of(ledger);
        let run = ledger.runs.iter().rfind(|run| run.log_key == claim.log_key).map(|run| run.index);
        let next = signers.ends.get(&claim.log_key).copied().flatten();
        [run, next, self.listing_endorser(&signers, claim)].into_iter().flatten().collect()
    }

    fn describe(&self, code: Code, claim: &Claim) -> String {
        let (holder, size) = (self.bundles[claim.source as usize].name.escape_debug(), claim.size);
        let held = match claim.receipt {
            Some(Receipted { place: Place { index: at, .. }, index, .. }) => {
                format!("entry {at} of {holder} holds a receipt for entry {index}, in a log of {size}")
            }
            None => format!("{holder} holds a checkpoint of {size} entries"),
        };
        let but = match code {
            Code::EntryEdited => "this entry decides the same call, and is not the same",
            Code::DecisionDropped => "the two histories agree up to here, and this one has something else",
            Code::LogRolledBack => "the next run starts here, from fewer",
            Code::LogForked => "this ledger has other entries up to there",
            Code::BundleEndsEarly => "this bundle ends before that",
            _ => "it gives this log's id another history, under a key that this bundle never names",
        };
        format!("{held}; {but}")
    }

    fn report_claim(&mut self, finding: Finding, claim: &Claim) {
        // The sightings are still in the order of their places.
        let holder = claim
            .receipt
            .and_then(|receipt| self.sightings.binary_search_by_key(&receipt.place, |sighting| sighting.place).ok());
        holder.into_iter().for_each(|at| self.sightings[at].codes.add(finding.code));
        if finding.accused.is_some() && !self.findings.0.contains_key(&(finding.code, finding.bundle)) {
            self.conflicts.push(Conflict { finding: finding.clone(), claim: *claim });
        }
        self.findings.add(finding);
    }
}

impl Signers {
    fn of(ledger: &Ledger) -> Self {
        let ends = ledger.runs.iter().skip(1).map(|next| Some(next.index)).chain([None]);
        let listed = ledger.runs.iter().flat_map(|run| &run.agents);
        Self {
            ends: ledger.runs.iter().map(|run| run.log_key).zip(ends).collect(),
            identities: listed.map(|(identity, (_, index))| (*identity, *index)).collect(),
        }
    }
}

fn decided_call(keys: &Keys, entry: &Entry) -> Key {
    match &entry.event {
        Event::Admission(decision) | Event::Refusal(decision) => keys.of(decision.hop.call_id.0),
        _ => Key::NONE,
    }
}
