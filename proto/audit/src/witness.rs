//! Holds each ledger to every checkpoint of its log that another bundle holds: in a receipt, or as its own.

use std::collections::{BTreeMap, HashMap};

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
    finding::{Accused, Finding},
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
    /// For each log key that one of its identities endorsed, the first entry that lists such an identity.
    endorsed: HashMap<PublicKey, u64>,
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
        self.find_replaced_logs(&claims);
        Ok(())
    }

    /// Wrapped keys name their log. Otherwise an operator could leave every receipt behind by taking a new log id.
    fn find_replaced_logs(&mut self, claims: &[Claim]) {
        let mut homes = HashMap::new();
        for (bundle, ledger) in self.readable() {
            for run in &ledger.runs {
                for identity in self.vouchers(ledger, run) {
                    homes.entry(identity).or_insert((bundle, ledger.log_id, run.agents[&identity].1));
                }
            }
        }
        let mut strays = BTreeMap::new();
        for (log_id, log_key, identity) in self.endorsements.all() {
            let Some(&(bundle, _, entry)) = homes.get(&identity).filter(|(_, home, _)| *home != log_id) else {
                continue;
            };
            let message = format!("the agent that this entry lists has also signed for the log {log_id}");
            let finding = Finding {
                accused: Some(Accused::Agent(identity)),
                ..Finding::new(Code::LogReplaced, bundle, Some(entry), message)
            };
            strays.entry((log_id, log_key)).or_insert_with(BTreeMap::new).insert(identity, finding);
        }
        for claim in claims {
            let Some(findings) = strays.get(&(claim.log_id, claim.log_key)) else { continue };
            findings.values().take(1).for_each(|finding| self.note_conflict(finding, claim));
        }
        strays.into_values().flat_map(BTreeMap::into_values).for_each(|finding| self.findings.add(finding));
    }

    /// `claims` are in order of size.
    fn hold_to(&mut self, bundle: u32, claims: &[Claim], is_longest: bool, matched: &mut [bool]) -> Result<()> {
        let (comparisons, signers) = (self.compare(bundle, claims)?, self.signers(self.ledger(bundle)));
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
                let finding = Finding::new(code, bundle, Some(entry), self.describe(code, claim));
                self.note_conflict(&finding, claim);
                self.findings.add(finding);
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
        let is_own = run_end.is_some() || signers.endorsed.contains_key(&claim.log_key);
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

    fn signers(&self, ledger: &Ledger) -> Signers {
        let listed = ledger.runs.iter().rev().flat_map(|run| &run.agents);
        let listed: HashMap<_, _> = listed.map(|(identity, (_, index))| (*identity, *index)).collect();
        let mut endorsed = HashMap::<_, u64>::new();
        for (_, log_key, identity) in self.endorsements.all().filter(|(log_id, ..)| *log_id == ledger.log_id) {
            if let Some(&index) = listed.get(&identity) {
                endorsed.entry(log_key).and_modify(|first| *first = index.min(*first)).or_insert(index);
            }
        }
        let ends = ledger.runs.iter().skip(1).map(|next| Some(next.index)).chain([None]);
        Signers { ends: ledger.runs.iter().map(|run| run.log_key).zip(ends).collect(), endorsed }
    }

    /// The entries from which anyone can see that the ledger is bound by the claim's key.
    pub(crate) fn binding_entries(&self, ledger: &Ledger, claim: &Claim) -> Vec<u64> {
        let signers = self.signers(ledger);
        let run = ledger.runs.iter().rfind(|run| run.log_key == claim.log_key).map(|run| run.index);
        let next = signers.ends.get(&claim.log_key).copied().flatten();
        [run, next, signers.endorsed.get(&claim.log_key).copied()].into_iter().flatten().collect()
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

    /// Marks the hop whose receipt it is, and keeps what a proof needs.
    fn note_conflict(&mut self, finding: &Finding, claim: &Claim) {
        // The sightings are still in the order of their places.
        let holder = claim
            .receipt
            .and_then(|receipt| self.sightings.binary_search_by_key(&receipt.place, |sighting| sighting.place).ok());
        holder.into_iter().for_each(|at| self.sightings[at].codes.add(finding.code));
        if finding.accused.is_some() {
            let conflict = || Conflict { finding: finding.clone(), claim: *claim };
            self.conflicts.entry((finding.code, finding.bundle)).or_insert_with(conflict);
        }
    }
}

fn decided_call(keys: &Keys, entry: &Entry) -> Key {
    match &entry.event {
        Event::Admission(decision) | Event::Refusal(decision) => keys.of(decision.hop.call_id.0),
        _ => Key::NONE,
    }
}
