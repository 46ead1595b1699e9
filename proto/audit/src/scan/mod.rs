//! One pass over a bundle. Each batch of lines is parsed on every core, followed in order, then checked on every core.

pub mod chains;
mod check;
pub mod evidence;
mod history;
mod hop;

use std::{collections::HashMap, io::BufRead};

use ca2ad_ledger::{
    entry::{self, Entry, leaf_hash},
    event::Event,
};
use ca2ad_profile::{crypto::Digest, json, revocation::Statement};
use rayon::prelude::*;

use self::{check::Checker, history::History};
use crate::{
    Audit, Code,
    bundle::{Damage, Line, Reader, Record},
    finding::Finding,
    ledger::Ledger,
    sighting::{Key, Place},
};

const BATCH_BYTES: u64 = 2 << 20;

/// Where the documents and appraisals are that later entries name.
type Referents = HashMap<Key, u64>;

enum Parsed {
    Entry(Box<Leaf>),
    Gap(u64, Digest),
    Checkpoint(String),
}

struct Leaf {
    place: Place,
    hash: Digest,
    entry: Entry,
    /// Those of a revocation entry.
    statements: ca2ad_profile::Result<Vec<Statement>>,
}

/// Why nothing in a bundle counts.
struct Unreadable(Code, String);

impl From<Damage> for Unreadable {
    fn from(damage: Damage) -> Self {
        Self(Code::BundleDamaged, damage.0)
    }
}

impl Audit<'_> {
    pub(crate) fn scan(&mut self, bundle: u32, progress: &dyn Fn(u64)) {
        let before = (self.sightings.len(), self.claims.len(), self.proved);
        let ledger = self.read_ledger(bundle, progress).map_err(|Unreadable(code, message)| {
            // The checkpoint comes last. What it does not sign could be anyone's, so it accuses nobody.
            self.sightings.truncate(before.0);
            self.claims.truncate(before.1);
            self.proved = before.2;
            self.findings.forget(bundle);
            self.findings.add(Finding { accused: None, ..Finding::new(code, bundle, None, message) });
        });
        self.ledgers.push(ledger.ok());
    }

    fn read_ledger(&mut self, bundle: u32, progress: &dyn Fn(u64)) -> Result<Ledger, Unreadable> {
        let bundles = self.bundles;
        let mut reader = bundles[bundle as usize].reader()?;
        let mut history = History::new(bundle, reader.log_id());
        let mut referents = Referents::new();
        let mut reported = 0;
        loop {
            let batch: Vec<_> = next_batch(&mut reader)?.into_par_iter().map(|line| parse(bundle, line)).collect();
            let (mut jobs, mut note) = (Vec::with_capacity(batch.len()), None);
            for parsed in batch {
                match parsed? {
                    Parsed::Entry(leaf) => {
                        if let Some(name) = name_of(&leaf) {
                            referents.entry(self.keys.of(name.0)).or_insert(leaf.place.offset);
                        }
                        jobs.push((history.follow(&leaf, self)?, leaf));
                    }
                    Parsed::Gap(leaves, hash) => history.skip(leaves, hash),
                    Parsed::Checkpoint(text) => note = Some(text),
                }
            }
            let checker = Checker { audit: self, referents: &referents, revocations: history.revocations() };
            let checked: Vec<_> = jobs.into_par_iter().map(|(setting, leaf)| checker.check(&leaf, &setting)).collect();
            checked.into_iter().try_for_each(|checked| checked.map(|checked| checked.add_to(self)))?;
            progress(reader.position() - std::mem::replace(&mut reported, reader.position()));
            if let Some(note) = note {
                return history.finish(&note, self);
            }
        }
    }
}

fn next_batch(reader: &mut Reader<impl BufRead>) -> Result<Vec<Line>, Damage> {
    let (end, mut lines) = (reader.position() + BATCH_BYTES, Vec::<Line>::new());
    while reader.position() < end && !lines.last().is_some_and(|line| matches!(line.record, Record::Checkpoint(_))) {
        lines.push(reader.next_line()?);
    }
    Ok(lines)
}

fn parse(bundle: u32, Line { index, record }: Line) -> Result<Parsed, Damage> {
    let (offset, bytes) = match record {
        Record::Entry { offset, bytes } => (offset, bytes),
        Record::Gap { leaves, hash } => return Ok(Parsed::Gap(leaves, hash)),
        Record::Checkpoint(note) => return Ok(Parsed::Checkpoint(note)),
    };
    let entry = read_entry(&bytes).map_err(|cause| Damage(format!("entry {index} (byte {offset}): {cause}")))?;
    let statements = match &entry.event {
        Event::Revocation(revocation) => revocation.statements.par_iter().map(Statement::from_value).collect(),
        _ => Ok(Vec::new()),
    };
    Ok(Parsed::Entry(Box::new(Leaf {
        place: Place { bundle, index, offset },
        hash: leaf_hash(&bytes),
        entry,
        statements,
    })))
}

fn read_entry(bytes: &[u8]) -> Result<Entry, String> {
    let newer = |cause| format!("{:.400}; if a newer release wrote it, audit with that release", format!("{cause}"));
    let entry = Entry::from_bytes(bytes).map_err(newer)?;
    // A duplicate key would let one leaf say different things to different readers.
    if entry.to_bytes().is_ok_and(|written| written == bytes) {
        return Ok(entry);
    }
    json::parse(bytes, entry::MAX_BYTES).map(|_| entry).map_err(|cause| cause.to_string())
}

/// The digest by which later entries name this one.
fn name_of(leaf: &Leaf) -> Option<Digest> {
    match &leaf.entry.event {
        Event::Document(document) => Some(document.digest),
        Event::Appraisal(_) => Some(leaf.hash),
        _ => None,
    }
}
