//! The log as batches for a fleet's stream: bytes that are checked against the tree, and never parsed.

use ca2ad_ledger::{
    checkpoint,
    segment::{Body, HEADER_BYTES},
    stream::{Batch, Leaf, Message},
    stub::{self, Stub},
};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};

use super::{
    Anchor, Store, StoreError, archive,
    frames::Frames,
    log::{Block, Log},
    tree::BLOCK,
};

/// A batch ends with the commit in which it passes this size, so most fit a broker's message of 1 MiB.
const TARGET_BYTES: usize = 384 << 10;

pub struct Excerpt {
    pub log_id: LogId,
    pub size: u64,
    /// `None` beyond the log's end.
    pub start_root: Option<Digest>,
    /// With the place where it ends. `None` from the log's end on.
    pub batch: Option<(Vec<u8>, Anchor)>,
}

impl Store {
    pub fn excerpt(&self, start: u64) -> Result<Excerpt, StoreError> {
        let log = &self.shared.log;
        let Some(latest) = self.latest().filter(|latest| start < latest.size()) else {
            return Ok(Excerpt { log_id: log.id, size: log.size(), start_root: log.root_at(start)?, batch: None });
        };
        let (mut blocks, mut bytes) = (Vec::<Block>::new(), 0);
        let (mut next, mut end, mut note) = (start, latest.size(), None);
        while next < end {
            let block = log.block(next)?;
            bytes += leaves(&block).skip((next - block.first) as usize).map(Leaf::encoded_bytes).sum::<usize>();
            next = block.first + block.hashes.len() as u64;
            blocks.push(block);
            if note.is_none() && bytes >= TARGET_BYTES && next < end {
                // A second attempt goes to the stub if the segment was archived under the first.
                let seal = log.seal_after(next - 1).or_else(|_| log.seal_after(next - 1))?;
                (end, note) = (seal.0, Some(seal.1));
            }
        }
        let note = note.as_deref().unwrap_or(latest.note());

        let state = log.state.read();
        let view = |block: &'_ Block, size| state.tree.with(block.first, &block.hashes).frontier(size);
        let (before, after) = (view(&blocks[0], start), view(&blocks[blocks.len() - 1], end));
        drop(state);
        let root = after.map(|after| after.root());
        let is_sealed = |root: &Digest| checkpoint::read_unverified(note, log.id) == Ok((end, *root));
        let Some((before, root)) = before.zip(root.filter(is_sealed)) else {
            let what = format_args!("the seal after entry {} does not match the Merkle tree", end - 1);
            let damage = StoreError::damaged(&log.folder.log(), what);
            log.notice(&damage);
            return Err(damage);
        };
        let start_root = Some(before.root());
        let all = blocks.iter().flat_map(leaves).skip((start % BLOCK) as usize);
        let batch = Batch { log_id: log.id, before, leaves: all.take((end - start) as usize).collect(), note };
        let batch = Some((Message::Batch(batch).encode(), Anchor { size: end, root }));
        Ok(Excerpt { log_id: log.id, size: latest.size(), start_root, batch })
    }
}

impl Log {
    /// The end of the commit that holds `index`, or of its segment if that is archived, and the note there.
    fn seal_after(&self, index: u64) -> Result<(u64, String), StoreError> {
        let state = self.state.read();
        let ((segment, is_archived), end) = (state.segment_of(index), state.end_of(index));
        let first = index - index % BLOCK;
        let (mut size, offset) = if first < segment {
            (segment, HEADER_BYTES as u64)
        } else {
            (first, state.offsets[(index / BLOCK) as usize])
        };
        drop(state);
        if is_archived {
            let path = self.folder.stub(segment);
            let stub = Stub::decode(&archive::read_at_most(&path, stub::MAX_BYTES)?);
            return Ok((end, stub.map_err(|(_, fault)| StoreError::damaged(&path, fault))?.commit.note));
        }
        Frames::open(self.id, self.folder.segment(segment), offset)?.find(index, |body| match body {
            Body::Entry(_) => {
                size += 1;
                None
            }
            Body::Seal { note, .. } if size > index => Some((size.min(end), note.to_owned())),
            Body::Seal { .. } | Body::Synced => None,
        })
    }
}

fn leaves(block: &Block) -> impl Iterator<Item = Leaf<'_>> {
    let pairs = block.entries.iter().zip(&block.hashes);
    pairs.map(|(entry, hash)| entry.as_deref().map_or(Leaf::Archived(*hash), Leaf::Entry))
}
