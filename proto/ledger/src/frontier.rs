//! The root of an RFC 6962 tree that is read once, leaf by leaf.

use ca2ad_profile::crypto::Digest;
use tlog_tiles::{Hash, node_hash};

/// Holds one hash for each set bit of its size.
#[derive(Debug, Clone, Default)]
pub struct Frontier {
    size: u64,
    /// The roots of the full subtrees, largest first.
    peaks: Vec<Hash>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, leaf: Digest) {
        let joined = self.peaks.len() - self.size.trailing_ones() as usize;
        let peak = self.peaks.drain(joined..).rfold(Hash(leaf.0), |right, left| node_hash(left, right));
        self.peaks.push(peak);
        self.size += 1;
    }

    pub fn root(&self) -> Digest {
        let root = self.peaks.iter().copied().rev().reduce(|right, left| node_hash(left, right));
        root.map_or_else(|| Digest::of(&[]), |root| Digest(root.0))
    }
}
