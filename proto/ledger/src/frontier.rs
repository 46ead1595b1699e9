//! An RFC 6962 root, from a stream of leaves and whole subtrees.

use ca2ad_profile::crypto::Digest;
use tlog_tiles::Hash;

/// A run of leaves as its largest whole subtrees, each with its number of leaves.
#[derive(Debug, Clone, Default)]
pub struct Frontier {
    end: u64,
    subtrees: Vec<(u64, Digest)>,
}

impl Frontier {
    /// For a run that starts later than the log, and so has no root.
    pub fn starting_at(end: u64) -> Self {
        Self { end, subtrees: Vec::new() }
    }

    /// The number of leaves in each of the largest whole subtrees of a log, from the left.
    pub fn subtree_sizes(size: u64) -> impl Iterator<Item = u64> {
        (0..u64::BITS).rev().map(|level| 1 << level).filter(move |leaves| size & leaves != 0)
    }

    pub fn size(&self) -> u64 {
        self.end
    }

    pub fn push(&mut self, leaf: Digest) {
        self.push_subtree(1, leaf);
    }

    /// `leaves` is a power of two that divides the size.
    pub fn push_subtree(&mut self, mut leaves: u64, mut hash: Digest) {
        self.end += leaves;
        while let Some((_, left)) =
            self.subtrees.pop_if(|(beside, _)| *beside == leaves && self.end.is_multiple_of(2 * leaves))
        {
            (leaves, hash) = (2 * leaves, node(left, hash));
        }
        self.subtrees.push((leaves, hash));
    }

    pub fn root(&self) -> Digest {
        let hashes = self.subtrees.iter().rev().map(|(_, hash)| *hash);
        hashes.reduce(|right, left| node(left, right)).unwrap_or(Digest(tlog_tiles::EMPTY_HASH.0))
    }

    pub fn into_subtrees(self) -> Vec<(u64, Digest)> {
        self.subtrees
    }
}

fn node(left: Digest, right: Digest) -> Digest {
    Digest(tlog_tiles::node_hash(Hash(left.0), Hash(right.0)).0)
}
