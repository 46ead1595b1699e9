//! What memory holds of the durable log, and reads of the disk that are checked against it.

use std::sync::{Arc, OnceLock};

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    segment::{Body, Frame, HEADER_BYTES},
};
use ca2ad_profile::{
    crypto::{Digest, Mac},
    extension::identity::LogId,
};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{
    Folder, StoreError, Stored,
    frames::{Frames, Next},
    tree::{self, BLOCK, Tree, View},
};

pub struct Log {
    pub id: LogId,
    pub folder: Folder,
    pub state: RwLock<State>,
    /// The first damage that a read found.
    pub damage: OnceLock<String>,
}

#[derive(Default)]
pub struct State {
    pub tree: Tree,
    /// Where each block's first entry is in its segment.
    pub offsets: Vec<u64>,
    /// Every segment but the last.
    pub sealed: Vec<Sealed>,
    pub active: Active,
    /// Under this run's key.
    pub checkpoint: Option<Arc<Checkpoint>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sealed {
    pub first: u64,
    pub bytes: u64,
}

/// The log as it was when the last segment began, which is where a start resumes checking.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Active {
    pub first: u64,
    pub tail: Vec<Digest>,
    pub mac: Option<Mac>,
}

/// Up to 16 neighbouring entries that match the tree.
pub struct Block {
    pub first: u64,
    pub hashes: Vec<Digest>,
    pub entries: Vec<Vec<u8>>,
}

pub type Proof = (Vec<Digest>, Arc<Checkpoint>);

impl State {
    pub fn push(&mut self, leaf: Digest, offset: u64) {
        if self.tree.size().is_multiple_of(BLOCK) {
            self.offsets.push(offset);
        }
        self.tree.push(leaf);
    }

    /// Ends the last segment, which is `bytes` long and whose last commit has this MAC.
    pub fn roll(&mut self, bytes: u64, mac: Option<Mac>) {
        self.sealed.push(Sealed { first: self.active.first, bytes });
        self.active = Active { first: self.tree.size(), tail: self.tree.tail().to_vec(), mac };
    }

    /// The first index of the segment that holds `index`.
    fn segment_of(&self, index: u64) -> u64 {
        if index >= self.active.first {
            return self.active.first;
        }
        self.sealed[self.sealed.partition_point(|segment| segment.first <= index) - 1].first
    }
}

impl Log {
    pub fn size(&self) -> u64 {
        self.state.read().tree.size()
    }

    /// The block of `index`, which is below the size.
    pub fn block(&self, index: u64) -> Result<Block, StoreError> {
        self.read_block(index / BLOCK).inspect_err(|error| self.notice(error))
    }

    pub fn parse(&self, block: &Block, index: u64) -> Result<Stored, StoreError> {
        let at = (index - block.first) as usize;
        let entry = Entry::from_bytes(&block.entries[at])
            .map_err(|cause| StoreError::newer(&self.folder.log(), format_args!("entry {index}: {cause}")))?;
        Ok(Stored { index, hash: block.hashes[at], bytes: block.entries[at].clone(), entry })
    }

    /// The root over the first `size` entries, if the log has that many.
    pub fn root_at(&self, size: u64) -> Result<Option<Digest>, StoreError> {
        let state = self.state.read();
        match state.tree.with(0, &[]).root(size.min(state.tree.size())) {
            _ if size > state.tree.size() => Ok(None),
            Some(root) => Ok(Some(root)),
            None => {
                drop(state);
                let block = self.block(size - 1)?;
                Ok(self.state.read().tree.with(block.first, &block.hashes).root(size))
            }
        }
    }

    /// A proof whose path runs through the block of `index`.
    pub fn prove(&self, index: u64, prove: impl Fn(View) -> Option<Vec<Digest>>) -> Result<Option<Proof>, StoreError> {
        if index >= self.size() {
            return Ok(None);
        }
        let attempt = || {
            let block = self.block(index)?;
            let state = self.state.read();
            Ok(prove(state.tree.with(block.first, &block.hashes)).zip(state.checkpoint.clone()))
        };
        // The first attempt lacks leaves if the block filled up meanwhile, which happens only once.
        attempt()?.map_or_else(attempt, |proof| Ok(Some(proof)))
    }

    pub fn notice(&self, error: &StoreError) {
        if matches!(error, StoreError::Damaged(_)) && self.damage.set(error.to_string()).is_ok() {
            tracing::error!("{error}");
        }
    }

    fn read_block(&self, number: u64) -> Result<Block, StoreError> {
        let first = number * BLOCK;
        let state = self.state.read();
        let end = state.tree.size().min(first + BLOCK);
        let segments: Vec<_> = (first..end).map(|index| state.segment_of(index)).collect();
        let start = state.offsets[number as usize];
        let (root, tail) = (state.tree.blocks().get(number as usize).copied(), state.tree.tail().to_vec());
        drop(state);

        let mut frames = Frames::open(self.id, self.folder.segment(segments[0]), start)?;
        let mut entries = Vec::new();
        for (index, &segment) in (first..).zip(&segments) {
            if index == segment && index > first {
                frames = Frames::open(self.id, self.folder.segment(segment), HEADER_BYTES as u64)?;
            }
            entries.push(next_entry(&mut frames, index)?);
        }
        let hashes: Vec<_> = entries.iter().map(|bytes| leaf_hash(bytes)).collect();
        if !root.map_or_else(|| hashes == tail, |root| tree::block_root(&hashes) == root) {
            let what = format_args!("the entries from here to {} do not match the Merkle tree", end - 1);
            return Err(StoreError::damaged_at(&self.folder.segment(segments[0]), start, first, what));
        }
        Ok(Block { first, hashes, entries })
    }
}

impl Block {
    pub fn holds(&self, index: u64) -> bool {
        (self.first..self.first + self.entries.len() as u64).contains(&index)
    }
}

fn next_entry(frames: &mut Frames, index: u64) -> Result<Vec<u8>, StoreError> {
    loop {
        let offset = frames.offset();
        match frames.next()? {
            Next::Frame(Frame { body: Body::Entry(bytes), .. }) => return Ok(bytes.to_vec()),
            Next::Frame(_) => {}
            Next::Unreadable(fault) => return Err(frames.damaged(offset, index, fault)),
            Next::End => return Err(frames.damaged(offset, index, "the segment ends early")),
        }
    }
}
