//! Entries and filters in the index's own terms: short salted hashes.

use std::ops::RangeInclusive;

use ca2ad_ledger::{
    entry::Entry,
    event::Event,
    term::{Field, Term},
};
use ca2ad_profile::crypto::Digest;

use crate::store::Filter;

/// Keeps a peer from choosing record ids that all fall in one bucket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Salt(pub [u8; 16]);

/// A hash in the top 56 bits. The low 8 are zero, so that a posting can name an entry there.
pub type Key = u64;

/// All that an entry can be found by.
#[derive(Clone)]
pub struct Summary {
    pub time_ms: u64,
    pub keys: Vec<Key>,
}

pub struct Query {
    /// An entry needs one key of each group. The groups that are likely to be rare come first.
    pub groups: Vec<Vec<Key>>,
    pub since_ms: u64,
    pub until_ms: u64,
}

impl Salt {
    pub fn summary(&self, hash: Digest, entry: &Entry) -> Summary {
        let mut keys = vec![self.leaf(hash), self.kind(entry.event.kind())];
        keys.extend(entry.agent.iter().map(|agent| self.agent(agent)));
        keys.extend(entry.event.terms().iter().map(|term| self.term(term)));
        Summary { time_ms: entry.time_ms, keys }
    }

    /// It can be found by its hash alone.
    pub fn summary_of_archived(&self, hash: Digest) -> Summary {
        Summary { time_ms: 0, keys: vec![self.leaf(hash)] }
    }

    /// `None` if the filter lets everything through.
    pub fn query(&self, filter: &Filter) -> Option<Query> {
        let mut groups: Vec<_> = filter.terms.iter().map(|term| vec![self.term(term)]).collect();
        if !filter.kinds.is_empty() {
            let kinds = Event::KINDS.iter().filter(|kind| filter.kinds.iter().any(|wanted| wanted == *kind));
            groups.push(kinds.map(|kind| self.kind(kind)).collect());
        }
        groups.extend(filter.agent.iter().map(|agent| vec![self.agent(agent)]));
        (!groups.is_empty() || filter.since_ms.is_some() || filter.until_ms.is_some()).then(|| Query {
            groups,
            since_ms: filter.since_ms.unwrap_or(0),
            until_ms: filter.until_ms.unwrap_or(u64::MAX),
        })
    }

    pub fn leaf_query(&self, hash: Digest) -> Query {
        Query { groups: vec![vec![self.leaf(hash)]], since_ms: 0, until_ms: u64::MAX }
    }

    fn leaf(&self, hash: Digest) -> Key {
        self.key(b'l', &hash.0)
    }

    fn kind(&self, kind: &str) -> Key {
        self.key(b'k', kind.as_bytes())
    }

    fn agent(&self, agent: &str) -> Key {
        self.key(b'a', agent.as_bytes())
    }

    fn term(&self, (field, value): &Term) -> Key {
        let tag = match field {
            Field::CallId => b'c',
            Field::RecordId => b'i',
            Field::RecordHash => b'h',
            Field::ParentRecordHash => b'p',
            Field::Credential => b'r',
            Field::Document => b'd',
        };
        self.key(tag, value.as_bytes())
    }

    fn key(&self, tag: u8, value: &[u8]) -> Key {
        let [a, b, c, d, e, f, g, ..] = Digest::of(&[&self.0, [tag].as_slice(), value].concat()).0;
        Key::from_be_bytes([a, b, c, d, e, f, g, 0])
    }
}

impl Query {
    pub fn matches(&self, summary: &Summary) -> bool {
        self.overlaps(&(summary.time_ms..=summary.time_ms))
            && self.groups.iter().all(|group| group.iter().any(|key| summary.keys.contains(key)))
    }

    pub fn bounds_time(&self) -> bool {
        (self.since_ms, self.until_ms) != (0, u64::MAX)
    }

    pub fn overlaps(&self, times: &RangeInclusive<u64>) -> bool {
        *times.end() >= self.since_ms && *times.start() < self.until_ms
    }
}
