//! What memory holds of the durable log, and reads of the disk that are checked against it.

use std::sync::{Arc, OnceLock};

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    event::Event,
    segment::HEADER_BYTES,
};
use ca2ad_profile::{
    crypto::{Digest, Mac},
    extension::identity::LogId,
};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{
    Folder, StoreError, Stored, archive,
    frames::Frames,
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
    /// The digest of the stub that an entry lets stand in for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stub: Option<Digest>,
    /// Reads go to that stub.
    #[serde(skip)]
    pub is_archived: bool,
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
    /// `None` for an archived one.
    pub entries: Vec<Option<Vec<u8>>>,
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
        self.sealed.push(Sealed { first: self.active.first, bytes, stub: None, is_archived: false });
        self.active = Active { first: self.tree.size(), tail: self.tree.tail().to_vec(), mac };
    }

    /// Learns of a stub, if the event vouches for one.
    pub fn note_stub(&mut self, event: &Event) {
        if let Event::Archive(archive) = event
            && let Some(sealed) = self.sealed_at(archive.first)
        {
            sealed.stub = Some(archive.stub_digest);
        }
    }

    pub fn sealed_at(&mut self, first: u64) -> Option<&mut Sealed> {
        let at = self.sealed.binary_search_by_key(&first, |sealed| sealed.first).ok()?;
        Some(&mut self.sealed[at])
    }

    /// The index after the last entry of the segment that holds `index`.
    pub fn end_of(&self, index: u64) -> u64 {
        match self.sealed.get(self.sealed.partition_point(|segment| segment.first <= index)) {
            Some(next) => next.first,
            None if index < self.active.first => self.active.first,
            None => self.tree.size(),
        }
    }

    /// The first index of the segment that holds `index`, and whether that is archived.
    pub fn segment_of(&self, index: u64) -> (u64, bool) {
        if index >= self.active.first {
            return (self.active.first, false);
        }
        let sealed = &self.sealed[self.sealed.partition_point(|segment| segment.first <= index) - 1];
        (sealed.first, sealed.is_archived)
    }
}

impl Log {
    pub fn size(&self) -> u64 {
        self.state.read().tree.size()
    }

    /// The block of `index`, which is below the size.
    pub fn block(&self, index: u64) -> Result<Block, StoreError> {
        // A second attempt goes to the stub if the segment was archived under the first.
        let read = || self.read_block(index / BLOCK);
        read().or_else(|_| read()).inspect_err(|error| self.notice(error))
    }

    pub fn parse(&self, block: &Block, index: u64) -> Result<Stored, StoreError> {
        let at = (index - block.first) as usize;
        let bytes = block.entries[at].clone().ok_or(StoreError::Archived(index))?;
        let entry = Entry::from_bytes(&bytes)
            .map_err(|cause| StoreError::newer(&self.folder.log(), format_args!("entry {index}: {cause}")))?;
        Ok(Stored { index, hash: block.hashes[at], bytes, entry })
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

        let mut block = Block { first, hashes: Vec::new(), entries: Vec::new() };
        for run in segments.chunk_by(PartialEq::eq) {
            let ((segment, is_archived), from) = (run[0], first + block.hashes.len() as u64);
            let indexes = from..from + run.len() as u64;
            if is_archived {
                archive::read_rows(self, segment, indexes, &mut block)?;
                continue;
            }
            let offset = if from == first { start } else { HEADER_BYTES as u64 };
            let mut frames = Frames::open(self.id, self.folder.segment(segment), offset)?;
            for index in indexes {
                let entry = frames.entry(index)?;
                block.hashes.push(leaf_hash(&entry));
                block.entries.push(Some(entry));
            }
        }
        if root.map_or_else(|| block.hashes == tail, |root| tree::block_root(&block.hashes) == root) {
            return Ok(block);
        }
        let what = format_args!("the entries from here to {} do not match the Merkle tree", end - 1);
        Err(match segments[0] {
            (segment, true) => StoreError::damaged(&self.folder.stub(segment), format_args!("entry {first}: {what}")),
            (segment, false) => StoreError::damaged_at(&self.folder.segment(segment), start, first, what),
        })
    }
}

impl Block {
    pub fn holds(&self, index: u64) -> bool {
        (self.first..self.first + self.entries.len() as u64).contains(&index)
    }

    pub fn hash(&self, index: u64) -> Digest {
        self.hashes[(index - self.first) as usize]
    }

    pub fn is_archived(&self, index: u64) -> bool {
        self.entries[(index - self.first) as usize].is_none()
    }
}
