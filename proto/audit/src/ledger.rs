//! What is known of a bundle's ledger as a whole, and of who stands behind it.

use std::collections::{BTreeSet, HashMap, HashSet};

use ca2ad_ledger::checkpoint::Checkpoint;
use ca2ad_profile::{
    crypto::{Digest, PublicKey},
    extension::identity::LogId,
    offer::Assurance,
    text::quoted,
};

use crate::{Audit, Code, finding::Finding, payments::Books, scan::evidence::Judged, sighting::Key};

/// A bundle whose entries hash to a checkpoint that its last run signed.
pub struct Ledger {
    pub log_id: LogId,
    pub checkpoint: Checkpoint,
    /// How many entries the bundle shows.
    pub shown: u64,
    pub first_ms: u64,
    pub last_ms: u64,
    /// At least one.
    pub runs: Vec<Run>,
    pub revocations: Revocations,
    pub books: Books,
    /// Each identity that a rotation ended, in order, with the entry and the new one.
    pub rotations: Vec<(u64, PublicKey, PublicKey)>,
    pub retired: HashSet<Key>,
}

/// For each credential and revoker, the first entry that holds the statement, and its time of issue.
pub type Revocations = HashMap<(Digest, PublicKey), (u64, u64)>;

pub struct Run {
    /// Of its boot entry.
    pub index: u64,
    pub time_ms: u64,
    pub version: String,
    pub log_key: PublicKey,
    /// Its own log key signed the log as it was at the run's end. Anyone can copy a boot entry, so nothing else counts.
    pub is_signed: bool,
    pub claimed: Assurance,
    pub judged: Judged,
    /// It says that a state key vouched for the log that it found.
    pub inherits_authenticated: Option<bool>,
    /// Every identity that it lists, with the agent's name and the first entry that does.
    pub agents: HashMap<PublicKey, (String, u64)>,
}

/// The identities that have signed that a log key speaks for them. Each signature proves itself, wherever it was found.
#[derive(Default)]
pub struct Endorsements(HashMap<(LogId, PublicKey), HashSet<PublicKey>>);

impl Endorsements {
    pub fn add(&mut self, log_id: LogId, log_key: PublicKey, identity: PublicKey) {
        self.0.entry((log_id, log_key)).or_default().insert(identity);
    }

    /// Each as the log, its key and the identity.
    pub fn all(&self) -> impl Iterator<Item = (LogId, PublicKey, PublicKey)> {
        self.0.iter().flat_map(|(&(log_id, log_key), identities)| {
            identities.iter().map(move |identity| (log_id, log_key, *identity))
        })
    }

    fn has(&self, log_id: LogId, log_key: PublicKey, identity: PublicKey) -> bool {
        self.0.get(&(log_id, log_key)).is_some_and(|identities| identities.contains(&identity))
    }
}

impl Ledger {
    pub fn is_complete(&self) -> bool {
        self.shown == self.checkpoint.size()
    }

    pub fn last_run(&self) -> &Run {
        &self.runs[self.runs.len() - 1]
    }

    pub fn run_of(&self, index: u64) -> &Run {
        &self.runs[self.runs.partition_point(|run| run.index <= index).saturating_sub(1)]
    }
}

impl Audit<'_> {
    /// Whether the run's entries are this identity's word.
    fn vouches(&self, ledger: &Ledger, run: &Run, identity: PublicKey) -> bool {
        run.is_signed && self.endorsements.has(ledger.log_id, run.log_key, identity)
    }

    /// The identities that a run lists and that vouch for it.
    pub(crate) fn vouchers(&self, ledger: &Ledger, run: &Run) -> BTreeSet<PublicKey> {
        run.agents.keys().copied().filter(|identity| self.vouches(ledger, run, *identity)).collect()
    }

    /// The policy's names, passed on to new keys by rotations that both keys vouch for.
    pub(crate) fn names(&self) -> HashMap<PublicKey, String> {
        let mut names = self.policy.names.clone();
        for (_, ledger) in self.readable() {
            for &(index, old, new) in &ledger.rotations {
                let endorses = |key| self.vouches(ledger, ledger.run_of(index), key);
                if let Some(name) = names.get(&old).filter(|_| endorses(old) && endorses(new)).cloned() {
                    names.entry(new).or_insert(name);
                }
            }
        }
        names
    }

    /// Holds each ledger to the policy's identities and assurance.
    pub(crate) fn check_operators(&mut self) {
        let (names, mut found) = (self.names(), Vec::new());
        for (bundle, ledger) in self.readable() {
            let mut report = |code, entry, message: String| found.push(Finding::new(code, bundle, entry, message));
            let (size, last) = (ledger.checkpoint.size(), ledger.last_run());
            if !ledger.is_complete() {
                report(Code::PartialBundle, None, format!("it shows {} of {size} entries", ledger.shown));
            }
            if !self.vouchers(ledger, last).iter().any(|identity| names.contains_key(identity)) {
                let message = format!("its last run has the log key {}, which no listed identity signed", last.log_key);
                report(Code::UnknownOperator, Some(last.index), message);
            }
            for run in ledger.runs.iter().filter(|run| run.judged.proven < self.policy.assurance) {
                report(Code::LowAssurance, Some(run.index), format!("this run: {}", run.judged.shortfall()));
            }
        }
        found.into_iter().for_each(|finding| self.findings.add(finding));
        self.mark_vouched();
    }

    fn mark_vouched(&mut self) {
        let mut unproven = HashMap::new();
        for (bundle, ledger) in self.readable() {
            for run in &ledger.runs {
                let agents = run.agents.iter().filter(|(key, _)| !self.vouches(ledger, run, **key));
                for (key, (name, _)) in agents {
                    let message =
                        format!("nothing signed by {key}, which it calls {}, vouches for this run", quoted(name));
                    unproven.insert((bundle, run.index, self.keys.of(key.0)), Some(message));
                }
            }
        }
        for at in 0..self.sightings.len() {
            let sighting = self.sightings[at];
            let (bundle, index) = (sighting.place.bundle, sighting.place.index);
            let own = if sighting.is_decision() { sighting.callee } else { sighting.caller };
            let Some(message) = unproven.get_mut(&(bundle, self.ledger(bundle).run_of(index).index, own)) else {
                self.sightings[at].vouched = true;
                continue;
            };
            self.sightings[at].codes.add(Code::UnprovenAgent);
            if let Some(message) = message.take() {
                self.findings.add(Finding::new(Code::UnprovenAgent, bundle, Some(index), message));
            }
        }
    }
}
