//! What entries change for those after them: runs, keys, collateral and revocations.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use ca2ad_admin::document::{Document, Last, Target};
use ca2ad_evidence::Collateral;
use ca2ad_ledger::{
    checkpoint::{self, Checkpoint},
    event::{AgentKeys, Boot, Event, boot_report_data},
    frontier::Frontier,
};
use ca2ad_profile::{
    crypto::{Digest, PublicKey},
    extension::identity::LogId,
    json,
    text::{from_b64u, quoted},
};

use super::{
    Leaf, Unreadable,
    evidence::{Doubt, Held, Judged, Presented},
};
use crate::{
    Audit, Code,
    finding::Finding,
    ledger::{Ledger, Revocations, Run},
    payments::Books,
    view,
    witness::Claim,
};

/// The origin, the size, the root, a blank line and one signature.
const NOTE_LINES: usize = 5;

pub struct History {
    bundle: u32,
    log_id: LogId,
    tree: Frontier,
    shown: u64,
    times: Option<(u64, u64)>,
    runs: Vec<Run>,
    /// The present run's, which later collateral may still prove.
    evidence: Option<Presented>,
    agents: BTreeMap<String, AgentKeys>,
    collateral: Arc<Held>,
    revocations: Revocations,
    books: Books,
    administrator: Option<PublicKey>,
    /// For each administrator and target.
    last_documents: BTreeMap<(PublicKey, Target), Last>,
    rotations: Vec<(u64, PublicKey, PublicKey)>,
    /// The sizes of the last inherited checkpoint that fitted the tree, and of the first that did not.
    fitted: (u64, Option<u64>),
}

/// How things stood when an entry was written, as far as the bundle shows.
pub struct Setting {
    /// Those of the entry's agent.
    pub keys: Option<AgentKeys>,
    pub on_hardware: bool,
    pub collateral: Arc<Held>,
    /// The bundle leaves out something earlier, which may have changed all this.
    pub pruned: bool,
}

impl Setting {
    /// For a fault that entries which were left out could explain.
    pub fn unless_pruned(&self, code: Code) -> Code {
        if self.pruned { Code::MissingContext } else { code }
    }
}

impl History {
    pub fn new(bundle: u32, log_id: LogId) -> Self {
        let (tree, runs, agents, collateral, revocations, rotations) = Default::default();
        let fitted = (0, None);
        Self {
            bundle,
            log_id,
            tree,
            shown: 0,
            times: None,
            runs,
            evidence: None,
            agents,
            collateral,
            revocations,
            rotations,
            books: Books::default(),
            administrator: None,
            last_documents: BTreeMap::new(),
            fitted,
        }
    }

    pub fn revocations(&self) -> &Revocations {
        &self.revocations
    }

    pub fn skip(&mut self, leaves: u64, hash: Digest) {
        self.tree.push_subtree(leaves, hash);
    }

    pub(super) fn follow(&mut self, leaf: &Leaf, audit: &mut Audit<'_>) -> Result<Setting, Unreadable> {
        let (entry, index) = (&leaf.entry, leaf.place.index);
        match &entry.event {
            Event::Boot(boot) => self.boot(boot, leaf, audit)?,
            _ if self.runs.is_empty() => {
                return Err(Unreadable(Code::BundleDamaged, format!("entry {index}: no boot entry comes before it")));
            }
            Event::Config(config) => {
                self.administrator = config.administrator;
                self.list_all(&config.agents, audit);
            }
            Event::Administration(applied) => match self.check_document(&applied.document, entry.time_ms / 1000) {
                Ok(()) => audit.proved.administration_documents += 1,
                Err(cause) => {
                    let message = format_args!("the administrator's document: {cause}");
                    self.report(self.unless_pruned(Code::BadEntry), message, audit);
                }
            },
            Event::Secret(_) if self.administrator.is_none() => {
                self.report(self.unless_pruned(Code::BadEntry), "it has a secret from no administrator", audit);
            }
            Event::Rekey(rekey) => self.list_all(&rekey.agents, audit),
            Event::Rotation(rotation) => {
                self.rotations.push((index, rotation.previous_identity, rotation.keys.identity));
                self.list(entry.agent.as_deref().unwrap_or_default(), &rotation.keys, audit);
            }
            Event::Collateral(collateral) => self.hold(&json::to_bytes(&collateral.content), entry.time_ms, audit),
            Event::Payment(payment) => {
                let shown = view::Payment::of(leaf.place, entry, payment);
                if let Err(message) = self.books.enter(&audit.keys, leaf.place, shown, payment) {
                    self.report(self.unless_pruned(Code::BudgetExceeded), message, audit);
                }
            }
            Event::Revocation(_) => self.revoke(leaf, audit),
            _ => {}
        }
        let setting = Setting {
            keys: entry.agent.as_ref().and_then(|name| self.agents.get(name)).cloned(),
            on_hardware: self.runs.last().is_some_and(|run| run.judged.is_closed_hardware),
            collateral: self.collateral.clone(),
            pruned: self.is_pruned(),
        };
        self.tree.push(leaf.hash);
        self.shown += 1;
        self.times = Some((self.times.map_or(entry.time_ms, |(first, _)| first), entry.time_ms));
        Ok(setting)
    }

    pub(super) fn finish(self, note: &str, audit: &mut Audit<'_>) -> Result<Ledger, Unreadable> {
        let altered = |message| Unreadable(Code::BundleAltered, message);
        let (Some(run), Some((first_ms, last_ms))) = (self.runs.last(), self.times) else {
            return Err(altered("it shows no boot entry, and so no key for its checkpoint".to_owned()));
        };
        let checkpoint = Checkpoint::verify(note, self.log_id, run.log_key)
            .map_err(|cause| altered(format!("the last line: {cause} (the last boot entry is entry {})", run.index)))?;
        // A note may have other signatures, and so room for bytes that nothing checks.
        if note.lines().count() != NOTE_LINES {
            return Err(altered("the last line: the checkpoint has more than the log key's signature".to_owned()));
        }
        let size = self.tree.size();
        if checkpoint.size() != size {
            return Err(altered(format!("it has {size} entries, and its checkpoint signs {}", checkpoint.size())));
        }
        if checkpoint.root() != self.tree.root() {
            let (from, to) = (self.fitted.0, self.fitted.1.unwrap_or(size) - 1);
            return Err(altered(format!(
                "the entries do not hash to the checkpoint: one from {from} to {to} was changed"
            )));
        }
        audit.claims.push(Claim::of_checkpoint(&audit.keys, self.bundle, self.log_id, run.log_key, &checkpoint));
        audit.proved.entries += self.shown;
        audit.proved.checkpoints += 1;
        let Self { log_id, shown, runs, revocations, books, rotations, .. } = self;
        let retired = rotations.iter().map(|(_, old, _)| audit.keys.of(old.0)).collect();
        Ok(Ledger { log_id, checkpoint, shown, first_ms, last_ms, runs, revocations, books, rotations, retired })
    }

    fn boot(&mut self, boot: &Boot, leaf: &Leaf, audit: &mut Audit<'_>) -> Result<(), Unreadable> {
        if let Err(message) = self.check_continuity(boot, audit) {
            self.report(self.unless_pruned(Code::BrokenContinuity), message, audit);
            if let Some(last) = self.runs.last_mut() {
                (last.is_signed, last.judged) = (false, Judged::default());
            }
        }
        // From the bytes, since the report also covers members that a later release adds.
        let bytes = audit.bundles[self.bundle as usize].bytes_at(leaf.place.offset)?;
        let mut entry = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default();
        let report_data = boot_report_data(entry.get_mut("body").map(serde_json::Value::take).unwrap_or_default());
        self.evidence = boot.evidence.as_ref().map(|evidence| Presented {
            platform: evidence.platform.clone(),
            members: evidence
                .members
                .iter()
                .filter_map(|(name, text)| Some((name.clone(), from_b64u(text)?)))
                .collect(),
            report_data,
        });
        let judged = self.judge(leaf.entry.time_ms, audit);
        match judged.doubt(boot.assurance) {
            Some((Doubt::Unbound, why)) => self.report(Code::BootKeySwapped, why, audit),
            Some((Doubt::False | Doubt::Unchained, why)) => self.report(Code::FalseAssurance, why, audit),
            None => {}
        }
        self.runs.push(Run {
            index: self.tree.size(),
            time_ms: leaf.entry.time_ms,
            version: boot.version.clone(),
            log_key: boot.log_key,
            // Unless the next boot entry shows otherwise. The last run signs the bundle.
            is_signed: true,
            claimed: boot.assurance,
            judged,
            inherits_authenticated: boot.inherited.as_ref().map(|inherited| inherited.authenticated),
            agents: Default::default(),
        });
        self.administrator = boot.administrator;
        self.list_all(&boot.agents, audit);
        Ok(())
    }

    fn check_continuity(&mut self, boot: &Boot, audit: &mut Audit<'_>) -> Result<(), String> {
        let size = self.tree.size();
        if boot.log_id != self.log_id {
            return Err(format!("the boot entry is of the log {}", boot.log_id));
        }
        let note = match &boot.inherited {
            None if size == 0 => return Ok(()),
            Some(inherited) if size > 0 => &inherited.checkpoint,
            _ => return Err("every boot entry but the first must name the checkpoint that it found".to_owned()),
        };
        if checkpoint::read_unverified(note, self.log_id) != Ok((size, self.tree.root())) {
            self.fitted.1.get_or_insert(size);
            return Err("the entries before it do not hash to the checkpoint that it says it found".to_owned());
        }
        if self.fitted.1.is_none() {
            self.fitted.0 = size;
        }
        let log_key = self.runs.last().ok_or("no earlier boot entry is shown")?.log_key;
        let checkpoint = Checkpoint::verify(note, self.log_id, log_key)
            .map_err(|_| "the run before it did not sign the checkpoint that it says it found")?;
        audit.claims.push(Claim::of_checkpoint(&audit.keys, self.bundle, self.log_id, log_key, &checkpoint));
        audit.proved.checkpoints += 1;
        Ok(())
    }

    /// As the daemon must have checked it, but for the config's groups and least serial, which no entry shows.
    fn check_document(&mut self, signed: &serde_json::Value, time: u64) -> ca2ad_admin::Result<()> {
        let none = || ca2ad_admin::Cause::NoAdministrator.because("the run pins no administrator");
        let administrator = self.administrator.ok_or_else(none)?;
        let document = Document::verify(signed, administrator)?;
        let target = &document.body().target;
        if matches!(target, Target::Node(_)) {
            document.check_target(self.log_id, &[])?;
        }
        document.check_time(time)?;
        let series = (administrator, target.clone());
        document.check_rises(self.last_documents.get(&series).copied())?;
        self.last_documents.insert(series, document.as_last());
        Ok(())
    }

    fn list_all(&mut self, agents: &BTreeMap<String, AgentKeys>, audit: &mut Audit<'_>) {
        self.agents.clear();
        agents.iter().for_each(|(name, keys)| self.list(name, keys, audit));
    }

    fn list(&mut self, name: &str, keys: &AgentKeys, audit: &mut Audit<'_>) {
        let Some(run) = self.runs.last_mut() else { return };
        run.agents.entry(keys.identity).or_insert_with(|| (name.to_owned(), self.tree.size()));
        let (log_key, boot) = (run.log_key, run.index);
        self.agents.insert(name.to_owned(), keys.clone());
        match keys.signature {
            Some(signature) if keys.identity.verifies(&keys.statement(self.log_id, log_key), &signature) => {
                audit.endorsements.add(self.log_id, log_key, keys.identity);
            }
            Some(_) => {
                let is_boot = boot == self.tree.size();
                let code = if is_boot { Code::BootKeySwapped } else { self.unless_pruned(Code::BootKeySwapped) };
                self.report(code, format_args!("the agent {} did not sign the log key {log_key}", quoted(name)), audit);
            }
            None => {}
        }
    }

    fn hold(&mut self, bytes: &[u8], time_ms: u64, audit: &mut Audit<'_>) {
        match Collateral::from_bytes(bytes) {
            Ok(collateral) => self.collateral = Arc::new(Held { digest: Some(Digest::of(bytes)), collateral }),
            Err(cause) => return self.report(Code::BadEntry, cause, audit),
        }
        let again = self.judge(time_ms, audit);
        if let Some(run) = self.runs.last_mut() {
            run.judged.improve(again);
        }
    }

    fn revoke(&mut self, leaf: &Leaf, audit: &mut Audit<'_>) {
        match &leaf.statements {
            Ok(statements) => {
                for statement in statements {
                    let revoked = (statement.revoked_digest(), statement.revoker());
                    self.revocations.entry(revoked).or_insert((leaf.place.index, statement.issued_at()));
                }
                audit.proved.revocations += statements.len() as u64;
            }
            Err(cause) => self.report(Code::BadEntry, cause, audit),
        }
    }

    fn judge(&self, time_ms: u64, audit: &Audit<'_>) -> Judged {
        let judge = |presented| audit.evidence.judge(presented, &self.collateral, time_ms / 1000);
        self.evidence.as_ref().map(judge).unwrap_or_default()
    }

    fn is_pruned(&self) -> bool {
        self.shown < self.tree.size()
    }

    fn unless_pruned(&self, code: Code) -> Code {
        if self.is_pruned() { Code::MissingContext } else { code }
    }

    fn report(&self, code: Code, message: impl Display, audit: &mut Audit<'_>) {
        audit.findings.add(Finding::new(code, self.bundle, Some(self.tree.size()), message));
    }
}
