//! Every hash of one log's Merkle tree, in a file, so that no check or proof needs the broker's copy.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use ca2ad_ledger::frontier::Frontier;
use ca2ad_profile::crypto::Digest;
use tlog_tiles::{Hash, node_hash, stored_hash_count, stored_hash_index};

const HASH_BYTES: u64 = 32;

/// Each subtree's hash follows its last leaf's. Whatever lies past the log's size is left from a crash.
pub struct Tree(File);

impl Tree {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    /// `leaves` is a power of two that divides `first`.
    pub fn subtree(&self, first: u64, leaves: u64) -> io::Result<Digest> {
        let (mut hash, index) = ([0; 32], stored_hash_index(leaves.ilog2() as u8, first / leaves));
        self.0.read_exact_at(&mut hash, index * HASH_BYTES).map(|()| Digest(hash))
    }

    pub fn root(&self, size: u64) -> io::Result<Digest> {
        Ok(self.frontier(size)?.root())
    }

    pub fn append(&self, size: u64, leaves: &[Digest]) -> io::Result<()> {
        let mut edge: Vec<_> = self.frontier(size)?.into_subtrees().into_iter().map(|(_, hash)| Hash(hash.0)).collect();
        let mut bytes = Vec::new();
        for (index, leaf) in (size..).zip(leaves) {
            let mut hash = Hash(leaf.0);
            bytes.extend(hash.0);
            for left in edge.drain(edge.len() - index.trailing_ones() as usize..).rev() {
                hash = node_hash(left, hash);
                bytes.extend(hash.0);
            }
            edge.push(hash);
        }
        self.0.write_all_at(&bytes, stored_hash_count(size) * HASH_BYTES)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn frontier(&self, size: u64) -> io::Result<Frontier> {
        let mut frontier = Frontier::default();
        for leaves in Frontier::subtree_sizes(size) {
            frontier.push_subtree(leaves, self.subtree(frontier.size(), leaves)?);
        }
        Ok(frontier)
    }
}
