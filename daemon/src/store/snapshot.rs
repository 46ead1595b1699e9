//! What a start would learn from the older segments, under a MAC, so that it need not read them.

use std::{borrow::Cow, fs::File, io::Read};

use ca2ad_ledger::segment::MacKey;
use ca2ad_profile::{
    crypto::{Digest, Mac},
    extension::identity::LogId,
    json,
};
use serde::{Deserialize, Serialize};

use super::{
    Anchor, StoreError, folder,
    log::{Active, Log, Sealed, State},
    recover::Head,
    tree::{BLOCK, Tree},
};
use crate::standing::Standing;

/// Starts the file, and so is the MAC's domain too. A change to `Standing` or to what it folds needs a new version.
const MAGIC: &[u8] = b"ca2ad/snapshot/v2\0";
/// Whoever wrote this version knew no administrator's documents, so it rightly holds none.
const MAGIC_V1: &[u8] = b"ca2ad/snapshot/v1\0";
/// Enough for 400 million entries.
const MAX_BYTES: u64 = 1 << 30;

pub struct Snapshot {
    /// The log when the snapshot was taken.
    pub seen: Anchor,
    pub note: String,
    pub standing: Standing,
    pub unproven: u64,
    /// The log when its last segment began.
    pub state: State,
}

#[derive(Serialize, Deserialize)]
struct Description<'a> {
    log_id: LogId,
    seen: Anchor,
    note: Cow<'a, str>,
    standing: Cow<'a, Standing>,
    unproven: u64,
    sealed: Cow<'a, [Sealed]>,
    active: Cow<'a, Active>,
}

impl Snapshot {
    /// `None` unless there is one of this log and a known version, under one of the keys.
    pub fn read(log: &Log, keys: &[MacKey]) -> Option<Self> {
        let path = log.folder.snapshot();
        let file = File::open(&path).ok().filter(|_| !keys.is_empty())?;
        let mut bytes = Vec::new();
        let snapshot =
            file.take(MAX_BYTES).read_to_end(&mut bytes).ok().and_then(|_| Self::decode(&bytes, log.id, keys));
        if snapshot.is_none() {
            tracing::warn!("{} cannot be used, so this start reads the whole ledger", path.display());
        }
        snapshot
    }

    /// Returns its length. `note` is that of the last commit.
    pub fn write(log: &Log, head: &Head, note: &str, key: &MacKey) -> Result<u64, StoreError> {
        let state = log.state.read();
        let description = json::to_bytes(&Description {
            log_id: log.id,
            seen: Anchor { size: state.tree.size(), root: state.tree.root() },
            note: note.into(),
            standing: Cow::Borrowed(&head.standing),
            unproven: head.unproven,
            sealed: Cow::Borrowed(&state.sealed),
            active: Cow::Borrowed(&state.active),
        });
        let mut bytes = [MAGIC, &(description.len() as u64).to_be_bytes(), &description].concat();
        let (blocks, offsets) = counts(state.active.first);
        bytes.extend(state.tree.blocks()[..blocks].iter().flat_map(|block| block.0));
        bytes.extend(state.offsets[..offsets].iter().flat_map(|offset| offset.to_be_bytes()));
        drop(state);
        bytes.extend(key.secret().mac(&bytes).0);
        folder::write_whole(&log.folder.snapshot(), &bytes)?;
        Ok(bytes.len() as u64)
    }

    fn decode(bytes: &[u8], log_id: LogId, keys: &[MacKey]) -> Option<Self> {
        let (covered, mac) = bytes.split_last_chunk()?;
        keys.iter().find(|key| key.secret().verifies(covered, &Mac(*mac)))?;
        let (length, rest) =
            covered.strip_prefix(MAGIC).or_else(|| covered.strip_prefix(MAGIC_V1))?.split_first_chunk()?;
        let (description, rest) = rest.split_at_checked(u64::from_be_bytes(*length) as usize)?;
        let description = serde_json::from_slice::<Description>(description).ok().filter(|d| d.log_id == log_id)?;
        let active = description.active.into_owned();
        let (blocks, offsets) = rest.split_at_checked(counts(active.first).0 * size_of::<Digest>())?;
        let state = State {
            tree: Tree::restore(blocks.as_chunks().0.iter().copied().map(Digest), active.tail.clone()),
            offsets: offsets.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect(),
            sealed: description.sealed.into_owned(),
            active,
            checkpoint: None,
        };
        Some(Self {
            seen: description.seen,
            note: description.note.into_owned(),
            standing: description.standing.into_owned(),
            unproven: description.unproven,
            state,
        })
    }
}

/// How many blocks are full, and how many are begun, in a log of this size.
fn counts(size: u64) -> (usize, usize) {
    ((size / BLOCK) as usize, size.div_ceil(BLOCK) as usize)
}
