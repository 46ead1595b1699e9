//! Look-ups. The index only proposes entries; the log and the filter decide.

use std::ops::Range;

use ca2ad_ledger::{entry::Entry, event::Event, term::Field};
use ca2ad_profile::crypto::Digest;

use super::{
    Filter, Held, Page, Shared, StoreError, Stored,
    index::{Found, Query},
    log::Block,
};

/// A page ends once its entries reach this size.
const PAGE_BYTES: usize = 4 << 20;
/// The work of a page, and of a search by hash, in bytes read from the log.
const PAGE_WORK: usize = 32 << 20;
const FIND_WORK: usize = 256 << 20;
/// What one question to the index counts as.
const STEP_WORK: usize = 4 << 10;
/// What an archived entry counts as.
const ARCHIVED_WORK: usize = 128;

impl Shared {
    pub(super) fn list(
        &self,
        filter: &Filter,
        from: Option<u64>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let size = self.log.size();
        let range = match newest_first {
            true => 0..from.map_or(size, |from| from.saturating_add(1).min(size)),
            false => from.unwrap_or(0).min(size)..size,
        };
        let mut walk = Walk::new(self, self.index.query(filter), range, newest_first, PAGE_WORK);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while entries.len() < limit.max(1) {
            let Some((index, block)) = walk.next()? else { break };
            if block.is_archived(index) {
                continue;
            }
            let stored = self.log.parse(block, index)?;
            if filter.matches(&stored.entry) {
                bytes += stored.bytes.len();
                if bytes > PAGE_BYTES {
                    return Ok(Page { entries, next: Some(index) });
                }
                entries.push(stored);
            }
        }
        Ok(Page { entries, next: walk.position() })
    }

    pub(super) fn read(&self, range: Range<u64>) -> Result<Vec<Held>, StoreError> {
        let range = range.start..range.end.min(self.log.size());
        let (mut walk, mut entries) = (Walk::new(self, None, range, false, PAGE_BYTES), Vec::new());
        while let Some((index, block)) = walk.next()? {
            entries.push(match self.log.parse(block, index) {
                Err(StoreError::Archived(index)) => Held::Archived { index, hash: block.hash(index) },
                parsed => Held::Whole(Box::new(parsed?)),
            });
        }
        Ok(entries)
    }

    pub(super) fn find(&self, hash: Digest) -> Result<Option<Stored>, StoreError> {
        let mut walk = Walk::new(self, Some(self.index.leaf_query(hash)), 0..self.log.size(), true, FIND_WORK);
        while let Some((index, block)) = walk.next()? {
            if block.hash(index) == hash {
                return self.log.parse(block, index).map(Some);
            }
        }
        match walk.position() {
            Some(_) => Err(StoreError::Unavailable("the ledger's index is being rebuilt; retry later".to_owned())),
            None => Ok(None),
        }
    }

    /// False when in doubt, since a second copy does no harm. The writer waits for this, so it never scans.
    pub(super) fn holds_document(&self, agent: Option<&str>, digest: Digest) -> bool {
        let filter = Filter {
            agent: agent.map(str::to_owned),
            kinds: vec!["document".to_owned()],
            terms: vec![(Field::Document, digest.to_string())],
            ..Filter::default()
        };
        let mut walk = Walk::new(self, self.index.query(&filter), 0..self.log.size(), true, PAGE_WORK);
        walk.scan_unindexed = false;
        while let Ok(Some((index, block))) = walk.next() {
            if let Ok(Stored { entry, .. }) = self.log.parse(block, index)
                && entry.agent.as_deref() == agent
                && matches!(entry.event, Event::Document(document) if document.digest == digest)
            {
                return true;
            }
        }
        false
    }
}

impl Filter {
    pub fn matches(&self, entry: &Entry) -> bool {
        let has_terms = || {
            let terms = entry.event.terms();
            self.terms.iter().all(|term| terms.contains(term))
        };
        (self.agent.is_none() || self.agent == entry.agent)
            && (self.kinds.is_empty() || self.kinds.iter().any(|kind| kind == entry.event.kind()))
            && self.since_ms.is_none_or(|since| entry.time_ms >= since)
            && self.until_ms.is_none_or(|until| entry.time_ms < until)
            && (self.terms.is_empty() || has_terms())
    }
}

/// Goes through the entries of a range that may match, until its work is spent.
struct Walk<'a> {
    shared: &'a Shared,
    /// `None` for every entry, without the index.
    query: Option<Query>,
    newest_first: bool,
    scan_unindexed: bool,
    work: usize,
    /// What the index was not asked about yet.
    rest: Range<u64>,
    /// The next is last.
    proposed: Vec<u64>,
    block: Option<Block>,
}

impl<'a> Walk<'a> {
    fn new(shared: &'a Shared, query: Option<Query>, rest: Range<u64>, newest_first: bool, work: usize) -> Self {
        Self { shared, query, newest_first, scan_unindexed: true, work, rest, proposed: Vec::new(), block: None }
    }

    fn next(&mut self) -> Result<Option<(u64, &Block)>, StoreError> {
        while self.proposed.is_empty() && self.work > 0 && !self.rest.is_empty() {
            self.step();
        }
        let Some(index) = self.proposed.pop_if(|_| self.work > 0) else { return Ok(None) };
        if !self.block.as_ref().is_some_and(|block| block.holds(index)) {
            let block = self.shared.log.block(index)?;
            let bytes = block.entries.iter().map(|entry| entry.as_ref().map_or(ARCHIVED_WORK, Vec::len));
            self.work = self.work.saturating_sub(bytes.sum());
            self.block = Some(block);
        }
        Ok(self.block.as_ref().map(|block| (index, block)))
    }

    /// Where to go on from. `None` at the end of the range.
    fn position(&self) -> Option<u64> {
        self.proposed.last().copied().or_else(|| self.front())
    }

    fn front(&self) -> Option<u64> {
        if self.newest_first { self.rest.clone().next_back() } else { self.rest.clone().next() }
    }

    fn step(&mut self) {
        const SCANNED_AT_ONCE: u64 = 256;
        let Some(at) = self.front() else { return };
        self.work = self.work.saturating_sub(STEP_WORK);
        let found = self.query.as_ref().map(|query| self.shared.index.search(&self.shared.log, query, at));
        let (covered, proposed) = match found {
            Some(Found::Known { covered, matches }) => (covered, matches),
            Some(Found::Unknown(covered)) if !self.scan_unindexed => (covered, Vec::new()),
            _ => {
                let first = at / SCANNED_AT_ONCE * SCANNED_AT_ONCE;
                (first..first + SCANNED_AT_ONCE, (first..first + SCANNED_AT_ONCE).collect())
            }
        };
        self.proposed = proposed;
        self.proposed.retain(|index| self.rest.contains(index));
        if self.newest_first {
            self.rest.end = covered.start.max(self.rest.start);
        } else {
            self.rest.start = covered.end.min(self.rest.end);
            self.proposed.reverse();
        }
    }
}
