//! A start: checks the log against its checkpoints, its MACs and the anchor, and rebuilds what memory holds.

use std::{fs, path::Path, sync::OnceLock};

use ca2ad_ledger::{
    checkpoint,
    entry::{Entry, EntryError, leaf_hash},
    segment::{self, Body, HEADER_BYTES, Header, MacKey, SegmentError, Tag},
};
use ca2ad_profile::{
    crypto::{Digest, Mac, random_id},
    extension::identity::LogId,
};
use parking_lot::RwLock;

use super::{
    Anchor, Folder, Recovered, StoreError,
    appender::Appender,
    folder,
    frames::{self, Frames, Next},
    log::{Log, State},
    snapshot::Snapshot,
};
use crate::standing::Standing;

/// What the writer carries from one commit to the next.
#[derive(Default)]
pub struct Head {
    pub standing: Standing,
    /// Of the last commit.
    pub mac: Option<Mac>,
    /// The size after the last commit that had no good MAC.
    pub unproven: u64,
}

pub fn recover(
    folder: Folder,
    log_id: LogId,
    keys: &[MacKey],
    anchor: Option<Anchor>,
) -> Result<(Log, Appender, Head, Recovered), StoreError> {
    let log = Log { id: log_id, folder, state: RwLock::default(), damage: OnceLock::new() };
    let snapshot = Snapshot::read(&log, keys);
    let seen = snapshot.as_ref().map(|snapshot| snapshot.seen);
    let segments = find_segments(&log, anchor, seen)?;

    let mut replay = Replay { log: &log, keys, anchor, head: Head::default(), folded: 0, end: End::default() };
    let skipped = snapshot.and_then(|snapshot| replay.resume(snapshot, &segments)).unwrap_or(0);
    for (number, &first) in segments.iter().enumerate().skip(skipped) {
        if number > skipped {
            log.state.write().roll(replay.end.length, replay.head.mac);
        }
        replay.segment(first, number + 1 == segments.len())?;
    }
    let Replay { head, end, .. } = replay;
    check_history(&log, anchor, seen)?;
    if keys.is_empty() && head.mac.is_some() {
        return Err(StoreError::Mismatch(format!(
            "the ledger in {} was written under a state key, and keys.json is missing; restore that file and \
             its state key, or choose another state_dir",
            log.folder.path().display()
        )));
    }

    // Nothing above changed the log, so a start that is refused leaves the evidence as it was.
    let path = log.folder.segment(log.state.read().active.first);
    let set_aside_bytes = end.torn.map(|torn| set_aside(&path, end.length, &torn)).transpose()?;
    let mut appender = Appender::open(log_id, path, end.length)?;
    if let Some(offset) = end.unmarked {
        appender.adopt(offset, log.size())?;
    }
    let authenticated = !keys.is_empty() && (anchor.is_some() || head.unproven == 0);
    let recovered = Recovered { standing: head.standing.clone(), checkpoint: end.note, authenticated, set_aside_bytes };
    Ok((log, appender, head, recovered))
}

/// Starts a log if there is none and nothing says that there was one.
fn find_segments(log: &Log, anchor: Option<Anchor>, seen: Option<Anchor>) -> Result<Vec<u64>, StoreError> {
    match log.folder.log_id()? {
        Some(found) if found == log.id => log.folder.segments(),
        Some(found) => Err(StoreError::Mismatch(format!(
            "{} holds the log {found}, and keys.json is for the log {}; restore the two from the same backup",
            log.folder.log().display(),
            log.id
        ))),
        None if anchor.or(seen).is_some() => {
            Err(StoreError::damaged(&log.folder.log(), "the log that keys.json belongs to is missing"))
        }
        None => {
            let dir = log.folder.log();
            folder::make_dir(&dir).map_err(|cause| StoreError::io("make", &dir, cause))?;
            Appender::create(&log.folder, Header { log_id: log.id, first: 0 })?;
            Ok(vec![0])
        }
    }
}

/// The anchor and a snapshot are both authentic, so the log must still hold what each of them saw.
fn check_history(log: &Log, anchor: Option<Anchor>, seen: Option<Anchor>) -> Result<(), StoreError> {
    for (witness, saw) in [("keys.json", anchor), ("the snapshot", seen)] {
        let Some(Anchor { size, root }) = saw else { continue };
        let what = match log.root_at(size)? {
            Some(found) if found == root => continue,
            Some(_) => format!("it was rewritten: its first {size} entries are not those that {witness} records"),
            None => format!("it was cut: it has {} entries, and {witness} records {size}", log.size()),
        };
        return Err(StoreError::damaged(&log.folder.log(), what));
    }
    Ok(())
}

fn set_aside(segment: &Path, offset: u64, torn: &[u8]) -> Result<u64, StoreError> {
    let path = segment.with_extension(format!("{offset}.{}.torn", &random_id()[..8]));
    folder::write_whole(&path, torn)?;
    tracing::warn!("moved {} bytes of an unfinished write from the ledger's end to {}", torn.len(), path.display());
    Ok(torn.len() as u64)
}

struct Replay<'a> {
    log: &'a Log,
    keys: &'a [MacKey],
    anchor: Option<Anchor>,
    head: Head,
    /// How many entries the standing of a snapshot covers already.
    folded: u64,
    end: End,
}

/// How the log ends, as far as it was read.
#[derive(Default)]
struct End {
    /// Of the good part of the last segment.
    length: u64,
    note: Option<String>,
    /// Where the last commit starts, if no synced frame follows it.
    unmarked: Option<u64>,
    torn: Option<Vec<u8>>,
}

/// An entry whose commit has not ended yet.
struct Pending {
    hash: Digest,
    offset: u64,
    /// `None` if a snapshot covers it.
    entry: Option<Result<Entry, EntryError>>,
}

impl Replay<'_> {
    /// Takes the snapshot's word for the segments before its last, and says how many those are.
    fn resume(&mut self, snapshot: Snapshot, segments: &[u64]) -> Option<usize> {
        let Snapshot { seen, state, standing, unproven, note } = snapshot;
        let named = state.sealed.iter().map(|sealed| sealed.first).chain([state.active.first]);
        let skipped = state.sealed.len();
        let usable = self.anchor.is_none_or(|anchor| unproven <= anchor.size)
            && named.eq(segments.iter().copied().take(skipped + 1))
            && state.sealed.iter().all(|sealed| {
                let path = self.log.folder.segment(sealed.first);
                self.check_header(&path, sealed.first).is_ok()
                    && fs::metadata(&path).is_ok_and(|found| found.len() == sealed.bytes)
            });
        usable.then(|| {
            self.head = Head { standing, mac: state.active.mac, unproven };
            self.folded = seen.size;
            self.end.note = Some(note);
            *self.log.state.write() = state;
            skipped
        })
    }

    fn segment(&mut self, first: u64, is_last: bool) -> Result<(), StoreError> {
        let path = self.log.folder.segment(first);
        let mut state = self.log.state.write();
        if first != state.tree.size() {
            let what = format_args!("the segment before it should end at entry {first}, not at {}", state.tree.size());
            return Err(StoreError::damaged(&path, format_args!("a segment is missing or was cut: {what}")));
        }
        self.check_header(&path, first)?;
        let mut frames = Frames::open(self.log.id, path.clone(), HEADER_BYTES as u64)?;
        (self.end.length, self.end.unmarked) = (frames.offset(), None);
        let mut pending = Vec::new();
        let (offset, fault) = loop {
            let (offset, size) = (frames.offset(), state.tree.size());
            let index = size + pending.len() as u64;
            let frame = match frames.next()? {
                Next::Frame(frame) => frame,
                Next::End if pending.is_empty() => return Ok(()),
                Next::End => break (offset, SegmentError::Short),
                Next::Unreadable(fault) => break (offset, fault),
            };
            let in_order = frame.durable == size && offset - self.end.length <= segment::MAX_COMMIT_BYTES as u64;
            match frame.body {
                Body::Entry(bytes) if in_order => {
                    let entry = (index >= self.folded).then(|| Entry::from_bytes(bytes));
                    pending.push(Pending { hash: leaf_hash(bytes), offset, entry });
                    continue;
                }
                Body::Seal { note, tag } if in_order && !pending.is_empty() => {
                    let damaged = |what| StoreError::damaged_at(&path, offset, index - 1, what);
                    self.check_seal(&state, &pending, note, tag).map_err(damaged)?;
                    pending.drain(..).try_for_each(|pending| self.accept(&mut state, &path, pending))?;
                    (self.end.note, self.end.unmarked) = (Some(note.to_owned()), Some(self.end.length));
                }
                Body::Synced if in_order && pending.is_empty() => self.end.unmarked = None,
                _ => return Err(frames.damaged(offset, index, "a frame is out of order")),
            }
            self.end.length = frames.offset();
        };
        let tail = frames.tail(self.end.length)?;
        let size = state.tree.size();
        if !is_last || fault == SegmentError::Malformed || !segment::could_be_torn(self.log.id, size, &tail) {
            return Err(frames.damaged(offset, size + pending.len() as u64, fault));
        }
        self.end.torn = Some(tail);
        Ok(())
    }

    fn check_header(&self, path: &Path, first: u64) -> Result<(), StoreError> {
        let found = frames::read_header(path)?;
        if found == (Header { log_id: self.log.id, first }) {
            return Ok(());
        }
        let Header { log_id, first } = found;
        Err(StoreError::damaged(path, format_args!("this is the segment of log {log_id} that starts at entry {first}")))
    }

    fn check_seal(
        &mut self,
        state: &State,
        pending: &[Pending],
        note: &str,
        tag: Option<Tag>,
    ) -> Result<(), &'static str> {
        let leaves: Vec<_> = pending.iter().map(|pending| pending.hash).collect();
        let size = state.tree.size() + leaves.len() as u64;
        if checkpoint::read_unverified(note, self.log.id) != Ok((size, state.tree.root_after(&leaves))) {
            return Err("the commit's entries do not match its checkpoint");
        }
        let keyed = tag.and_then(|tag| Some((self.keys.iter().find(|key| key.id() == tag.key_id)?, tag.mac)));
        match keyed {
            Some((key, mac)) if key.verifies(self.head.mac, note, &mac) => {}
            Some(_) => return Err("the commit's MAC is wrong"),
            None if self.anchor.is_some_and(|anchor| size > anchor.size) => {
                return Err("the commit has no MAC under this state key");
            }
            None => self.head.unproven = self.head.unproven.max(size),
        }
        self.head.mac = tag.map(|tag| tag.mac);
        Ok(())
    }

    fn accept(&mut self, state: &mut State, path: &Path, pending: Pending) -> Result<(), StoreError> {
        if let Some(entry) = pending.entry {
            // It matches its checkpoint, so it is as it was written.
            let (offset, index) = (pending.offset, state.tree.size());
            let newer = |cause| StoreError::newer(path, format_args!("at byte {offset}, entry {index}: {cause}"));
            self.head.standing.apply(&entry.map_err(newer)?);
        }
        state.push(pending.hash, pending.offset);
        Ok(())
    }
}
