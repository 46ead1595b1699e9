//! The index as sled holds it.
//!
//! A sled key for each term would cost more CPU and memory than all the rest of a call. So the log is cut
//! into spans of 256 entries, and each span's terms are written once, sorted, in a few buckets. Sixteen spans
//! make a node of the next level, which says only which terms occur somewhere beneath it. A search skips
//! each node that lacks its terms, so it reads a number of buckets that grows with the logarithm of the log.

use std::{
    ops::{Range, RangeInclusive},
    panic::{self, AssertUnwindSafe},
    path::Path,
};

use ca2ad_profile::crypto::Digest;
use serde::{Deserialize, Serialize};

use super::terms::{Key, Query, Summary};
use crate::store::error::is_out_of_room;

pub const SPAN: u64 = 256;
const FAN_OUT: u64 = 16;
/// Its nodes cover about a million entries. A higher one would take too long to write.
const TOP_LEVEL: u8 = 3;
const CACHE_BYTES: u64 = 2 << 20;
/// A change to the layout, or to what `Event::terms` gives, needs a new version here.
const PROGRESS_KEY: &[u8] = b"progress/v1";

#[derive(Clone)]
pub struct Table(sled::Db);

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

#[derive(Clone, Copy)]
struct Node {
    level: u8,
    number: u64,
}

struct Bucket {
    /// Of all the node's entries.
    times: RangeInclusive<u64>,
    /// Sorted keys. In a span, the low byte of each says which entry has it.
    postings: Vec<u64>,
}

impl Table {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        // Without a timed flush, sled runs no thread while the daemon is idle.
        guarded(|| Ok(Self(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)))
    }

    /// `None` if the table is new.
    pub fn progress(&self) -> Result<Option<Progress>, Fault> {
        guarded(|| match self.0.get(PROGRESS_KEY)? {
            Some(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|cause| Fault::Broken(cause.to_string())),
            None if self.0.first()?.is_some() => Err(Fault::Broken("it does not say what it covers".to_owned())),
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
                node = Node { level: node.level + 1, number: node.number / FAN_OUT };
                self.merge(node)?;
            }
            self.0.insert(PROGRESS_KEY, ca2ad_profile::json::to_bytes(progress))?;
            Ok(())
        })
    }

    /// Some entries around `at`, and those of them that may match. The table covers `size` entries.
    pub fn search(&self, query: &Query, at: u64, size: u64) -> Result<(Range<u64>, Vec<u64>), Fault> {
        guarded(|| {
            for node in (1..=TOP_LEVEL).rev().map(|level| Node::holding(level, at)) {
                if node.entries().end <= size && self.matches(node, query)?.is_empty() {
                    return Ok((node.entries(), Vec::new()));
                }
            }
            let span = Node::holding(0, at);
            Ok((span.entries(), self.matches(span, query)?))
        })
    }

    pub fn flush(&self) -> Result<(), Fault> {
        guarded(|| Ok(self.0.flush().map(drop)?))
    }

    /// Above a span, the first entry stands for them all.
    fn matches(&self, node: Node, query: &Query) -> Result<Vec<u64>, Fault> {
        if query.groups.is_empty() {
            let overlaps = query.overlaps(&self.get(node, 0)?.times);
            return Ok(node.entries().take(if overlaps { SPAN as usize } else { 0 }).collect());
        }
        let mut matches: Option<Vec<u64>> = None;
        for group in &query.groups {
            let mut found = Vec::new();
            for &key in group {
                let Bucket { times, postings } = self.get(node, node.bucket_of(key))?;
                let with_key = postings.iter().filter(|&posting| posting & !0xff == key && query.overlaps(&times));
                found.extend(with_key.map(|posting| node.entries().start + (posting & 0xff)));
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
        for source in 0..FAN_OUT.pow(node.level.into()) {
            let child = |n| self.get(Node { level: node.level - 1, number: node.number * FAN_OUT + n }, source);
            let children = (0..FAN_OUT).map(child).collect::<Result<Vec<_>, _>>()?;
            let times = hull(children.iter().flat_map(|child| [*child.times.start(), *child.times.end()]));
            let keys = children.iter().flat_map(|child| &child.postings).map(|posting| posting & !0xff);
            self.put(node, source * FAN_OUT, times, keys.collect())?;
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
            self.0.insert(node.key(bucket), words.flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn get(&self, node: Node, bucket: u64) -> Result<Bucket, Fault> {
        let bytes = self.0.get(node.key(bucket))?.unwrap_or_default();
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

    fn width(level: u8) -> u64 {
        SPAN * FAN_OUT.pow(level.into())
    }

    fn entries(self) -> Range<u64> {
        self.number * Self::width(self.level)..(self.number + 1) * Self::width(self.level)
    }

    /// One bucket for every 16 entries, at any level.
    fn bucket_of(self, key: Key) -> u64 {
        key >> (Key::BITS - FAN_OUT.ilog2() * (u32::from(self.level) + 1))
    }

    /// Puts the same bucket of sibling nodes side by side, since searches and merges read them together.
    fn key(self, bucket: u64) -> Vec<u8> {
        let (parent, child) = (self.number / FAN_OUT, (self.number % FAN_OUT) as u8);
        [[self.level].as_slice(), &parent.to_be_bytes(), &(bucket as u16).to_be_bytes(), &[child]].concat()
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
