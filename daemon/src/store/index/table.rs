//! The index as sled holds it.
//!
//! A sled key for each term would cost more CPU and memory than all the rest of a call. So the log is cut
//! into spans of 256 entries, and each span's terms are written once, sorted, in a few buckets. Sixteen spans
//! make a node of the next level, which says in which of its 256 parts each term occurs. A search asks only
//! the nodes that have no parent yet, and memory holds a sieve for each of those below the top level. So it reads
//! one bucket for each million entries, and two more where it finds something.

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::Arc,
};

use ca2ad_profile::crypto::Digest;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{
    sieve::Sieve,
    terms::{Key, Query, Summary},
};
use crate::store::error::is_out_of_room;

pub const SPAN: u64 = 256;
const FAN_OUT: u64 = 16;
/// Of any node. A posting's low byte names one, which in a span is an entry.
const PARTS: u64 = SPAN;
/// Its nodes cover about a million entries. A higher one would take too long to write.
const TOP_LEVEL: u8 = 3;
const CACHE_BYTES: u64 = 2 << 20;
/// A change to the layout, or to what `Event::terms` gives, needs a new version here.
const PROGRESS_KEY: &[u8] = b"progress/v2";

#[derive(Clone)]
pub struct Table {
    db: sled::Db,
    /// A word for each entry, so at most 8 MiB. A node without one is read.
    sieves: Arc<RwLock<BTreeMap<Node, Sieve>>>,
}

/// How much of which log the table covers.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub salt: [u8; 16],
    pub size: u64,
    pub root: Digest,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// What the table holds is still good, but sled must be opened again.
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Broken(String),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    level: u8,
    number: u64,
}

struct Bucket {
    /// Of all the node's entries.
    times: RangeInclusive<u64>,
    /// Sorted keys. The low byte of each says which part of the node has it.
    postings: Vec<u64>,
}

impl Table {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        // Without a timed flush, sled runs no thread while the daemon is idle.
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        guarded(|| Ok(Self { db: config.open()?, sieves: Arc::default() }))
    }

    /// `None` if the table is new.
    pub fn progress(&self) -> Result<Option<Progress>, Fault> {
        guarded(|| match self.db.get(PROGRESS_KEY)? {
            Some(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|cause| Fault::Broken(cause.to_string())),
            None if self.db.first()?.is_some() => Err(Fault::Broken("it does not say what it covers".to_owned())),
            None => Ok(None),
        })
    }

    /// Adds the span that ends at `progress.size`. sled recovers a prefix of its writes, so the progress goes last.
    pub fn add(&self, span: &[Summary], progress: &Progress) -> Result<(), Fault> {
        guarded(|| {
            let mut node = Node { level: 0, number: progress.size / SPAN - 1 };
            let postings = span.iter().zip(0..).flat_map(|(summary, at)| summary.keys.iter().map(move |key| key | at));
            self.put(node, 0, hull(span.iter().map(|summary| summary.time_ms)), postings.collect())?;
            while node.level < TOP_LEVEL && node.number % FAN_OUT == FAN_OUT - 1 {
                node = node.parent();
                self.merge(node)?;
            }
            self.db.insert(PROGRESS_KEY, ca2ad_profile::json::to_bytes(progress))?;
            self.make_sieves(progress.size)
        })
    }

    /// Brings the sieves in line with a table that covers `size` entries.
    pub fn make_sieves(&self, size: u64) -> Result<(), Fault> {
        self.sieves.write().retain(|node, _| !node.parent().is_within(size));
        let mut end = size;
        while let Some(node) = end.checked_sub(1).map(|last| Node::highest(last, size))
            && node.level < TOP_LEVEL
            && !self.sieves.read().contains_key(&node)
        {
            let mut sieve = Sieve::new(Node::width(node.level));
            for bucket in 0..node.buckets() {
                guarded(|| self.get(node, bucket))?.postings.into_iter().for_each(|posting| sieve.add(posting));
            }
            self.sieves.write().insert(node, sieve);
            end = node.entries().start;
        }
        Ok(())
    }

    /// Some entries around `at`, and those of them that may match. The table covers `size` entries.
    pub fn search(&self, query: &Query, at: u64, size: u64) -> Result<(Range<u64>, Vec<u64>), Fault> {
        guarded(|| {
            let mut node = Node::highest(at, size);
            loop {
                let (starts, entries) = (self.matches(node, query)?, node.entries());
                if node.level == 0 {
                    return Ok((entries, starts));
                }
                let (before, after) = starts.split_at(starts.partition_point(|&start| start <= at));
                let from = before.last().map_or(entries.start, |start| start + node.part_width());
                if from <= at {
                    return Ok((from..after.first().copied().unwrap_or(entries.end), Vec::new()));
                }
                // A part is as wide as a node two levels down, so the level between adds only its times.
                node = Node::holding(node.level.saturating_sub(if query.bounds_time() { 1 } else { 2 }), at);
            }
        })
    }

    pub fn flush(&self) -> Result<(), Fault> {
        guarded(|| Ok(self.db.flush().map(drop)?))
    }

    /// The first entry of each part that may match, in order.
    fn matches(&self, node: Node, query: &Query) -> Result<Vec<u64>, Fault> {
        if query.groups.is_empty() {
            let overlaps = query.overlaps(&self.get(node, 0)?.times);
            return Ok((0..if overlaps { PARTS } else { 0 }).map(|part| node.start_of(part)).collect());
        }
        let lacks_a_group =
            |sieve: &Sieve| query.groups.iter().any(|keys| !keys.iter().any(|&key| sieve.may_hold(key)));
        if self.sieves.read().get(&node).is_some_and(lacks_a_group) {
            return Ok(Vec::new());
        }
        let mut matches: Option<Vec<u64>> = None;
        for group in &query.groups {
            let mut found = Vec::new();
            for &key in group {
                let Bucket { times, postings } = self.get(node, node.bucket_of(key))?;
                let with_key = postings.iter().filter(|&posting| posting & !0xff == key && query.overlaps(&times));
                found.extend(with_key.map(|posting| node.start_of(posting & 0xff)));
            }
            found.sort_unstable();
            found.dedup();
            found.retain(|index| matches.as_ref().is_none_or(|so_far| so_far.binary_search(index).is_ok()));
            if matches.insert(found).is_empty() {
                break;
            }
        }
        Ok(matches.unwrap_or_default())
    }

    fn merge(&self, node: Node) -> Result<(), Fault> {
        for source in 0..node.buckets() / FAN_OUT {
            let child = |n| self.get(Node { level: node.level - 1, number: node.number * FAN_OUT + n }, source);
            let children = (0..FAN_OUT).map(child).collect::<Result<Vec<_>, _>>()?;
            let times = hull(children.iter().flat_map(|child| [*child.times.start(), *child.times.end()]));
            let postings = children.iter().zip(0..).flat_map(|(child, n)| {
                child.postings.iter().map(move |posting| (posting & !0xff) | ((n * PARTS + (posting & 0xff)) / FAN_OUT))
            });
            self.put(node, source * FAN_OUT, times, postings.collect())?;
        }
        Ok(())
    }

    /// Writes 16 buckets from `first` on, even empty ones, so that a missing bucket is always a fault.
    fn put(&self, node: Node, first: u64, times: RangeInclusive<u64>, mut postings: Vec<u64>) -> Result<(), Fault> {
        postings.sort_unstable();
        postings.dedup();
        let mut rest = postings.as_slice();
        for bucket in first..first + FAN_OUT {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|&posting| node.bucket_of(posting) <= bucket));
            let words = [times.start(), times.end()].into_iter().chain(own);
            self.db.insert(node.key(bucket), words.flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn get(&self, node: Node, bucket: u64) -> Result<Bucket, Fault> {
        let bytes = self.db.get(node.key(bucket))?.unwrap_or_default();
        let ([earliest, latest, postings @ ..], []) = bytes.as_chunks() else {
            return Err(Fault::Broken(format!("it lacks a part of entries {:?}", node.entries())));
        };
        Ok(Bucket {
            times: u64::from_be_bytes(*earliest)..=u64::from_be_bytes(*latest),
            postings: postings.iter().copied().map(u64::from_be_bytes).collect(),
        })
    }
}

impl Node {
    fn holding(level: u8, index: u64) -> Self {
        Self { level, number: index / Self::width(level) }
    }

    /// The one that holds `index` and has no parent in a table of `size` entries.
    fn highest(index: u64, size: u64) -> Self {
        let mut node = Self::holding(0, index);
        while node.level < TOP_LEVEL && node.parent().is_within(size) {
            node = node.parent();
        }
        node
    }

    fn parent(self) -> Self {
        Self { level: self.level + 1, number: self.number / FAN_OUT }
    }

    fn is_within(self, size: u64) -> bool {
        self.entries().end <= size
    }

    fn part_width(self) -> u64 {
        Self::width(self.level) / PARTS
    }

    fn start_of(self, part: u64) -> u64 {
        self.entries().start + part * self.part_width()
    }

    fn width(level: u8) -> u64 {
        SPAN * FAN_OUT.pow(level.into())
    }

    fn entries(self) -> Range<u64> {
        self.number * Self::width(self.level)..(self.number + 1) * Self::width(self.level)
    }

    /// One bucket for every 16 entries, at any level.
    fn buckets(self) -> u64 {
        Self::width(self.level) / FAN_OUT
    }

    fn bucket_of(self, key: Key) -> u64 {
        key >> (Key::BITS - self.buckets().ilog2())
    }

    /// In the order of their writing, since sled rewrites a page into which a key is put.
    fn key(self, bucket: u64) -> Vec<u8> {
        [[self.level].as_slice(), &self.number.to_be_bytes(), &(bucket as u16).to_be_bytes()].concat()
    }
}

impl From<sled::Error> for Fault {
    fn from(error: sled::Error) -> Self {
        match &error {
            sled::Error::Io(cause) if is_out_of_room(cause) => Self::Full(error.to_string()),
            _ => Self::Broken(error.to_string()),
        }
    }
}

/// sled panics on some damaged files.
fn guarded<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Fault::Broken("sled panicked".to_owned())))
}

fn hull(times: impl Iterator<Item = u64>) -> RangeInclusive<u64> {
    let (earliest, latest) =
        times.fold((u64::MAX, 0), |(earliest, latest), time| (time.min(earliest), time.max(latest)));
    earliest..=latest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node of each level below the top.
    const SIZE: u64 = 65_536 + 4096 + 256;

    fn key(name: u64) -> Key {
        Key::from_be_bytes(Digest::of(&name.to_be_bytes()).0.as_chunks().0[0]) & !0xff
    }

    /// Its own, one that recurs now and then, and one that it shares with its neighbours.
    fn names(index: u64) -> [u64; 3] {
        [index, SIZE + index % 9001, 2 * SIZE + index / 700]
    }

    fn found(table: &Table, query: &Query, newest_first: bool) -> Vec<u64> {
        let (mut rest, mut found) = (0..SIZE, Vec::new());
        while !rest.is_empty() {
            let at = if newest_first { rest.end - 1 } else { rest.start };
            let (covered, matches) = table.search(query, at, SIZE).unwrap();
            assert!(covered.contains(&at));
            found.extend(matches.into_iter().filter(|index| rest.contains(index)));
            rest = if newest_first { rest.start..covered.start } else { covered.end..rest.end };
        }
        found.sort_unstable();
        found
    }

    #[test]
    fn a_search_finds_exactly_the_entries_with_its_keys_with_sieves_and_without() {
        let folder = tempfile::tempdir().unwrap();
        let table = Table::open(folder.path()).unwrap();
        for size in (SPAN..=SIZE).step_by(SPAN as usize) {
            let summary = |index| Summary { time_ms: index, keys: names(index).map(key).into() };
            let span: Vec<_> = (size - SPAN..size).map(summary).collect();
            table.add(&span, &Progress { salt: [0; 16], size, root: Digest([0; 32]) }).unwrap();
        }
        assert!(table.sieves.read().keys().map(|node| (node.level, node.number)).eq([(0, 272), (1, 16), (2, 0)]));
        let unsieved = Table { db: table.db.clone(), sieves: Arc::default() };

        for index in [0, 15, 16, 255, 256, 4095, 4096, 31_337, 65_535, 65_536, 69_631, 69_632, SIZE - 1] {
            let [own, recurring, shared] = names(index);
            for wanted in [&[own][..], &[recurring], &[shared], &[recurring, shared], &[own, own + 1], &[3 * SIZE]] {
                // The index knows times only by spans.
                for since_ms in [0, 40 * SPAN] {
                    let groups = wanted.iter().map(|&name| vec![key(name)]).collect();
                    let query = Query { groups, since_ms, until_ms: u64::MAX };
                    let has_all = |index: &u64| wanted.iter().all(|name| names(*index).contains(name));
                    let expected: Vec<_> = (since_ms..SIZE).filter(has_all).collect();
                    assert_eq!(found(&table, &query, index % 2 == 0), expected, "{wanted:?}");
                    assert_eq!(found(&unsieved, &query, index % 2 == 1), expected, "{wanted:?}");
                }
            }
        }
        let times = Query { groups: Vec::new(), since_ms: 17 * SPAN, until_ms: 258 * SPAN };
        assert!(found(&table, &times, true).into_iter().eq(times.since_ms..times.until_ms));

        // Without its buckets a node can still be passed by its sieve, and only so.
        table.db.clear().unwrap();
        let absent = Query { groups: vec![vec![key(3 * SIZE)]], since_ms: 0, until_ms: u64::MAX };
        assert_eq!(found(&table, &absent, false), [0; 0]);
        assert!(unsieved.search(&absent, 0, SIZE).is_err());
    }
}
