//! A start: checks the log against its checkpoints, its MACs and the anchor, and rebuilds what memory holds.

use std::{fs, path::Path, sync::OnceLock};

use ca2ad_ledger::{
    checkpoint,
    commits::{Commit, Commits, End},
    entry::Entry,
    segment::{HEADER_BYTES, Header, MacKey},
};
use ca2ad_profile::{
    crypto::{Digest, Mac, random_id},
    extension::identity::LogId,
};
use parking_lot::RwLock;

use super::{
    Anchor, Folder, Recovered, StoreError,
    appender::Appender,
    archive, folder, frames,
    log::{Log, Sealed, State},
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

    let (head, end) = (Head::default(), End::default());
    let mut replay = Replay { log: &log, keys, anchor, head, folded: 0, end, note: None, stubs: Vec::new() };
    let skipped = snapshot.and_then(|snapshot| replay.resume(snapshot, &segments)).unwrap_or(0);
    for (number, &first) in segments.iter().enumerate().skip(skipped) {
        if number > skipped {
            log.state.write().roll(replay.end.length, replay.head.mac);
        }
        replay.segment(first, number + 1 == segments.len())?;
    }
    let Replay { head, end, note, stubs, .. } = replay;
    accept_stubs(&log, &stubs)?;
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
    archive::retire_stubs(&log, &segments)?;
    let authenticated = !keys.is_empty() && (anchor.is_some() || head.unproven == 0);
    let recovered = Recovered { standing: head.standing.clone(), checkpoint: note, authenticated, set_aside_bytes };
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

/// A stub that the host made could leave out a revocation, so each needs an entry that vouches for it.
fn accept_stubs(log: &Log, stubs: &[(u64, Digest)]) -> Result<(), StoreError> {
    let mut state = log.state.write();
    for &(first, digest) in stubs {
        let unknown = || StoreError::damaged(&log.folder.stub(first), "no archive entry vouches for this stub");
        state.sealed_at(first).filter(|sealed| sealed.stub == Some(digest)).ok_or_else(unknown)?.is_archived = true;
    }
    Ok(())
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
    /// Of the last segment that was read.
    end: End,
    /// Of the last commit.
    note: Option<String>,
    /// Each archived segment's first index, and the digest of the stub in its place.
    stubs: Vec<(u64, Digest)>,
}

impl Replay<'_> {
    /// Takes the snapshot's word for the segments before its last, and says how many those are.
    fn resume(&mut self, snapshot: Snapshot, segments: &[u64]) -> Option<usize> {
        let Snapshot { seen, state, standing, unproven, note } = snapshot;
        let named = state.sealed.iter().map(|sealed| sealed.first).chain([state.active.first]);
        let skipped = state.sealed.len();
        let (folder, mut stubs) = (&self.log.folder, Vec::new());
        let usable = self.anchor.is_none_or(|anchor| unproven <= anchor.size)
            && named.eq(segments.iter().copied().take(skipped + 1))
            && state.sealed.iter().all(|&Sealed { first, bytes, .. }| {
                if folder.is_archived(first) {
                    return archive::stub_digest(self.log, first).map(|digest| stubs.push((first, digest))).is_ok();
                }
                let path = folder.segment(first);
                !folder.is_put_back(first)
                    && self.check_header(&path, first).is_ok()
                    && fs::metadata(&path).is_ok_and(|found| found.len() == bytes)
            });
        usable.then(|| {
            self.head = Head { standing, mac: state.active.mac, unproven };
            self.folded = seen.size;
            (self.note, self.stubs) = (Some(note), stubs);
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
        if self.log.folder.is_archived(first) {
            let (stub, digest) = archive::read_stub(self.log, first)?;
            self.stubs.push((first, digest));
            self.end = End { length: stub.segment_bytes.into(), ..End::default() };
            return self.accept(&mut state, &self.log.folder.stub(first), stub.commit, true);
        }
        self.check_header(&path, first)?;
        let file = frames::open(&path, HEADER_BYTES as u64)?;
        let mut commits = Commits::new(Header { log_id: self.log.id, first }, file, is_last);
        while let Some(commit) = commits.read().map_err(|fault| StoreError::of_fault(&path, fault))? {
            self.accept(&mut state, &path, commit, false)?;
        }
        self.end = commits.end;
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

    fn accept(&mut self, state: &mut State, path: &Path, commit: Commit, is_stub: bool) -> Result<(), StoreError> {
        let last = state.tree.size() + commit.leaves.len() as u64 - 1;
        self.check_seal(state, &commit, is_stub)
            .map_err(|what| StoreError::damaged_at(path, commit.offset, last, what))?;
        for leaf in commit.leaves {
            let (offset, index) = (leaf.offset, state.tree.size());
            if let Some(bytes) = leaf.entry.filter(|_| index >= self.folded) {
                // It matches its checkpoint, so it is as it was written.
                let newer = |cause| StoreError::newer(path, format_args!("at byte {offset}, entry {index}: {cause}"));
                let entry = Entry::from_bytes(&bytes).map_err(newer)?;
                self.head.standing.apply(&entry);
                state.note_stub(&entry.event);
            }
            state.push(leaf.hash, offset);
        }
        self.note = Some(commit.note);
        Ok(())
    }

    fn check_seal(&mut self, state: &State, commit: &Commit, is_stub: bool) -> Result<(), &'static str> {
        let Commit { leaves, note, tag, .. } = commit;
        let leaves: Vec<_> = leaves.iter().map(|leaf| leaf.hash).collect();
        let size = state.tree.size() + leaves.len() as u64;
        if checkpoint::read_unverified(note, self.log.id) != Ok((size, state.tree.root_after(&leaves))) {
            return Err("the commit's entries do not match its checkpoint");
        }
        let is_after_anchor = self.anchor.is_some_and(|anchor| size > anchor.size);
        let keyed = tag.and_then(|tag| Some((self.keys.iter().find(|key| key.id() == tag.key_id)?, tag.mac)));
        // A stub lacks the MAC before its own. The later commit that vouches for it has the MAC that counts.
        match keyed.filter(|_| !is_stub) {
            Some((key, mac)) if key.verifies(self.head.mac, note, &mac) => {}
            Some(_) => return Err("the commit's MAC is wrong"),
            None if is_after_anchor && is_stub => {}
            None if is_after_anchor => return Err("the commit has no MAC under this state key"),
            None => self.head.unproven = self.head.unproven.max(size),
        }
        self.head.mac = tag.map(|tag| tag.mac);
        Ok(())
    }
}
