//! Says which entries may match a query: sled for the older ones, and memory for the newest.
//!
//! Between the two there can be a gap, while sled is rebuilt or cannot be written. Searches then read that
//! part of the log, so the index is never needed for a right answer.

mod sieve;
mod table;
mod terms;

use std::{collections::VecDeque, fs, io, ops::Range, time::Duration};

use ca2ad_ledger::entry::Entry;
use ca2ad_profile::crypto::{Digest, random};
use parking_lot::{Condvar, Mutex};
use table::{Fault, Progress, SPAN, Table};
pub use terms::Query;
use terms::{Salt, Summary};

use super::{Filter, StoreError, log::Log, tree::BLOCK};

/// The most summaries that wait for sled. Beyond it the oldest are dropped, to be read from the log later.
const MAX_RECENT: usize = 64 * SPAN as usize;
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Index {
    salt: Salt,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    table: Option<Table>,
    /// How many entries the table covers.
    indexed: u64,
    /// The table is wrong, and must be made anew.
    broken: bool,
    /// The log's last entries, from `recent_first` on.
    recent: VecDeque<Summary>,
    recent_first: u64,
    stopping: bool,
}

pub enum Found {
    /// Of the entries in `covered`, only `matches` can match. They are in order.
    Known {
        covered: Range<u64>,
        matches: Vec<u64>,
    },
    Unknown(Range<u64>),
}

impl Index {
    pub fn open(log: &Log) -> Self {
        let mut state = State::default();
        let mut salt = Salt(random());
        match open_table(log, false) {
            Ok((table, progress)) => {
                state.table = Some(table);
                if let Some(progress) = progress {
                    (salt, state.indexed) = (Salt(progress.salt), progress.size);
                }
            }
            Err(fault) => state.fail(log, &fault),
        }
        let size = log.size();
        state.recent = summarise(log, salt, size / SPAN * SPAN..size).unwrap_or_default().into();
        state.recent_first = size - state.recent.len() as u64;
        Self { salt, state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn query(&self, filter: &Filter) -> Option<Query> {
        self.salt.query(filter)
    }

    pub fn leaf_query(&self, hash: Digest) -> Query {
        self.salt.leaf_query(hash)
    }

    /// Takes the entries of a commit, in the order of commits.
    pub fn add<'a>(&self, entries: impl Iterator<Item = (Digest, &'a Entry)>) {
        let summaries: Vec<_> = entries.map(|(hash, entry)| self.salt.summary(hash, entry)).collect();
        let mut state = self.state.lock();
        let spans = state.size() / SPAN;
        state.recent.extend(summaries);
        let oldest = state.size().saturating_sub(MAX_RECENT as u64);
        state.forget_before(oldest);
        if state.size() / SPAN > spans {
            self.changed.notify_one();
        }
    }

    /// Answers for some entries around `at`.
    pub fn search(&self, log: &Log, query: &Query, at: u64) -> Found {
        let state = self.state.lock();
        if (state.recent_first..state.size()).contains(&at) {
            let span = at / SPAN * SPAN;
            let covered = span.max(state.recent_first)..(span + SPAN).min(state.size());
            let matches = |index: &u64| query.matches(&state.recent[(index - state.recent_first) as usize]);
            return Found::Known { matches: covered.clone().filter(matches).collect(), covered };
        }
        let indexed = state.indexed;
        let Some(table) = state.table.clone().filter(|_| at < indexed) else {
            return Found::Unknown(if at < state.recent_first { indexed..state.recent_first } else { at..at + 1 });
        };
        drop(state);
        match table.search(query, at, indexed) {
            Ok((covered, matches)) => Found::Known { covered, matches },
            Err(fault) => {
                self.state.lock().fail(log, &fault);
                self.changed.notify_one();
                Found::Unknown(at..at + 1)
            }
        }
    }

    /// Keeps sled up with the log until [`Self::stop`]. Runs on a thread of its own.
    pub fn run(&self, log: &Log) {
        self.make_sieves(log);
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| !state.stopping && !state.has_work());
            // What memory holds is quickly written, but a rebuild can go on at the next start.
            if state.stopping && !(state.table.is_some() && state.has_work() && state.indexed >= state.recent_first) {
                break;
            }
            drop(state);
            if !self.advance(log) {
                self.changed.wait_while_for(&mut self.state.lock(), |state| !state.stopping, RETRY_AFTER);
            }
        }
        let table = self.state.lock().take_table();
        if let Some(Err(fault)) = table.map(|table| table.flush()) {
            tracing::warn!("the ledger's index will catch up at the next start: {fault}");
        }
    }

    pub fn stop(&self) {
        self.state.lock().stopping = true;
        self.changed.notify_one();
    }

    /// Not part of the start, because searches are only slower without them.
    fn make_sieves(&self, log: &Log) {
        let state = self.state.lock();
        let (table, size) = (state.table.clone(), state.indexed);
        drop(state);
        if let Some(Err(fault)) = table.map(|table| table.make_sieves(size)) {
            self.state.lock().fail(log, &fault);
        }
    }

    /// Opens the table or adds a span to it. False if that failed.
    fn advance(&self, log: &Log) -> bool {
        let state = self.state.lock();
        let (table, first, broken) = (state.table.clone(), state.indexed, state.broken);
        let Some(table) = table else {
            drop(state);
            return self.reopen(log, broken).map_err(|fault| self.state.lock().fail(log, &fault)).is_ok();
        };
        let remembered = first.checked_sub(state.recent_first);
        let span = remembered.map(|at| state.recent.range(at as usize..).take(SPAN as usize).cloned().collect());
        drop(state);
        let size = first + SPAN;
        // The log reports its own damage.
        let Ok(span) = span.map_or_else(|| summarise(log, self.salt, first..size), Ok) else { return false };
        let Ok(Some(root)) = log.root_at(size) else { return false };
        let added = table.add(&span, &Progress { salt: self.salt.0, size, root });
        let mut state = self.state.lock();
        match &added {
            Ok(()) if state.table.is_some() => {
                state.indexed = size;
                state.forget_before(size);
            }
            Ok(()) => {}
            Err(fault) => state.fail(log, fault),
        }
        added.is_ok()
    }

    fn reopen(&self, log: &Log, anew: bool) -> Result<(), Fault> {
        let (table, progress) = open_table(log, anew)?;
        if progress.as_ref().is_some_and(|progress| Salt(progress.salt) != self.salt) {
            return Err(Fault::Broken("it was made with another salt".to_owned()));
        }
        let mut state = self.state.lock();
        (state.table, state.broken) = (Some(table), false);
        state.indexed = progress.map_or(0, |progress| progress.size);
        Ok(())
    }
}

impl State {
    fn size(&self) -> u64 {
        self.recent_first + self.recent.len() as u64
    }

    fn has_work(&self) -> bool {
        self.table.is_none() || self.indexed + SPAN <= self.size()
    }

    fn forget_before(&mut self, index: u64) {
        let count = index.saturating_sub(self.recent_first);
        self.recent.drain(..count as usize);
        self.recent_first += count;
    }

    fn take_table(&mut self) -> Option<Table> {
        self.indexed = 0;
        self.table.take()
    }

    fn fail(&mut self, log: &Log, fault: &Fault) {
        self.broken |= matches!(fault, Fault::Broken(_));
        let remedy = if self.broken { "rebuilt" } else { "opened again" };
        tracing::warn!("the index {} will be {remedy}: {fault}", log.folder.index().display());
        self.take_table();
    }
}

/// Refuses a table that is ahead of the log, or of another log.
fn open_table(log: &Log, anew: bool) -> Result<(Table, Option<Progress>), Fault> {
    let path = log.folder.index();
    if anew
        && let Err(cause) = fs::remove_dir_all(&path)
        && cause.kind() != io::ErrorKind::NotFound
    {
        return Err(Fault::Broken(format!("it cannot be removed: {cause}")));
    }
    let table = Table::open(&path)?;
    match table.progress()? {
        Some(Progress { size, root, .. }) if !size.is_multiple_of(SPAN) || log.root_at(size) != Ok(Some(root)) => {
            Err(Fault::Broken("it does not match the log".to_owned()))
        }
        progress => Ok((table, progress)),
    }
}

/// `range` starts at a block.
fn summarise(log: &Log, salt: Salt, range: Range<u64>) -> Result<Vec<Summary>, StoreError> {
    let mut summaries = Vec::new();
    for first in range.clone().step_by(BLOCK as usize) {
        let block = log.block(first)?;
        for index in first..range.end.min(first + BLOCK) {
            summaries.push(match log.parse(&block, index) {
                Err(StoreError::Archived(_)) => salt.summary_of_archived(block.hash(index)),
                parsed => salt.summary(block.hash(index), &parsed?.entry),
            });
        }
    }
    Ok(summaries)
}
