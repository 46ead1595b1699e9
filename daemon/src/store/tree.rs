//! The RFC 6962 tree. Memory holds it from blocks of 16 leaves up; a full block's leaves come from the log.

use ca2ad_ledger::frontier::Frontier;
use ca2ad_profile::crypto::Digest;
use tlog_tiles::{Hash, HashReader};

const BLOCK_LEVEL: u8 = 4;
pub const BLOCK: u64 = 1 << BLOCK_LEVEL;
/// At least this many of the latest leaves stay in memory, so that proofs for busy callers need no read.
const RECENT: usize = 2048;

#[derive(Default)]
pub struct Tree {
    /// The roots of full blocks, then of full pairs of those, and so on.
    levels: Vec<Vec<Digest>>,
    /// The leaves after the last full block.
    tail: Vec<Digest>,
    /// The latest leaves, those of the tail among them.
    recent: Vec<Digest>,
}

/// The tree, and a run of leaves that it no longer holds or does not hold yet.
pub struct View<'a> {
    tree: &'a Tree,
    first: u64,
    leaves: &'a [Digest],
}

impl Tree {
    pub fn restore(blocks: impl Iterator<Item = Digest>, tail: Vec<Digest>) -> Self {
        let mut tree = Self { levels: Vec::new(), recent: tail.clone(), tail };
        blocks.for_each(|block| tree.push_block(block));
        tree
    }

    pub fn size(&self) -> u64 {
        self.blocks().len() as u64 * BLOCK + self.tail.len() as u64
    }

    pub fn blocks(&self) -> &[Digest] {
        self.levels.first().map_or(&[], Vec::as_slice)
    }

    pub fn tail(&self) -> &[Digest] {
        &self.tail
    }

    pub fn push(&mut self, leaf: Digest) {
        if self.recent.len() == 2 * RECENT {
            self.recent.drain(..RECENT);
        }
        self.recent.push(leaf);
        self.tail.push(leaf);
        if self.tail.len() as u64 == BLOCK {
            self.push_block(block_root(&self.tail));
            self.tail.clear();
        }
    }

    pub fn root(&self) -> Digest {
        self.root_after(&[])
    }

    /// The root that the tree would have with these leaves added.
    pub fn root_after(&self, leaves: &[Digest]) -> Digest {
        self.with(self.size(), leaves).root(self.size() + leaves.len() as u64).expect("every leaf is at hand")
    }

    pub fn with<'a>(&'a self, first: u64, leaves: &'a [Digest]) -> View<'a> {
        View { tree: self, first, leaves }
    }

    fn push_block(&mut self, mut hash: Digest) {
        for level in &mut self.levels {
            level.push(hash);
            match level[..] {
                [.., left, right] if level.len().is_multiple_of(2) => hash = node(left, right),
                _ => return,
            }
        }
        self.levels.push(vec![hash]);
    }
}

/// Each answer is `None` if it is out of range, or needs a leaf that is not at hand.
impl View<'_> {
    pub fn root(&self, size: u64) -> Option<Digest> {
        tlog_tiles::tree_hash(size, self).ok().map(|hash| Digest(hash.0))
    }

    pub fn frontier(&self, size: u64) -> Option<Frontier> {
        let mut frontier = Frontier::default();
        for leaves in Frontier::subtree_sizes(size) {
            frontier.push_subtree(leaves, self.subtree(leaves.ilog2() as u8, frontier.size() / leaves)?);
        }
        Some(frontier)
    }

    pub fn inclusion(&self, index: u64) -> Option<Vec<Digest>> {
        self.inclusion_at(index, self.tree.size())
    }

    pub fn inclusion_at(&self, index: u64, size: u64) -> Option<Vec<Digest>> {
        tlog_tiles::prove_record(size, index, self).ok().map(digests)
    }

    pub fn consistency(&self, old_size: u64) -> Option<Vec<Digest>> {
        self.consistency_at(old_size, self.tree.size())
    }

    pub fn consistency_at(&self, old_size: u64, size: u64) -> Option<Vec<Digest>> {
        tlog_tiles::prove_tree(size, old_size, self).ok().map(digests)
    }

    fn subtree(&self, level: u8, n: u64) -> Option<Digest> {
        if level == 0 {
            let among = |leaves: &[Digest], first| leaves.get(n.checked_sub(first)? as usize).copied();
            let recent = &self.tree.recent;
            return among(self.leaves, self.first).or_else(|| among(recent, self.tree.size() - recent.len() as u64));
        }
        let kept = level.checked_sub(BLOCK_LEVEL).and_then(|up| self.tree.levels.get(usize::from(up))?.get(n as usize));
        kept.copied().or_else(|| Some(node(self.subtree(level - 1, 2 * n)?, self.subtree(level - 1, 2 * n + 1)?)))
    }
}

impl HashReader for View<'_> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let read = |&index| {
            let (level, n) = tlog_tiles::split_stored_hash_index(index);
            self.subtree(level, n).map(|digest| Hash(digest.0)).ok_or(tlog_tiles::Error::IndexesNotInTree)
        };
        indexes.iter().map(read).collect()
    }
}

/// The root over a full block's leaves.
pub fn block_root(leaves: &[Digest]) -> Digest {
    match leaves {
        [leaf] => *leaf,
        _ => {
            let (left, right) = leaves.split_at(leaves.len() / 2);
            node(block_root(left), block_root(right))
        }
    }
}

fn node(left: Digest, right: Digest) -> Digest {
    Digest(tlog_tiles::node_hash(Hash(left.0), Hash(right.0)).0)
}

fn digests(hashes: Vec<Hash>) -> Vec<Digest> {
    hashes.into_iter().map(|hash| Digest(hash.0)).collect()
}
