//! Reducing a sealed segment to a stub, and reading stubs.

use std::{
    fs::{self, File, TryLockError},
    io::Read,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use ca2ad_ledger::{
    checkpoint,
    commits::{Commit, Commits},
    entry::{Entry, leaf_hash},
    event::Archive,
    segment::{Header, SegmentError},
    stub::{self, ROW_BYTES, Row, Stub},
};
use ca2ad_profile::crypto::Digest;

use super::{
    Committed, Store, StoreError, folder,
    frames::{self, Frames},
    log::{Block, Log},
    tree::BLOCK,
};

impl Store {
    /// Replaces a sealed segment with its stub, if `copy` is its digest. `record` must put the entry in this log.
    /// Until that is on disk the segment stays, and a start prefers it to the stub.
    pub fn archive<E: From<StoreError>>(
        &self,
        first: u64,
        copy: Digest,
        record: impl FnOnce(Archive) -> Result<Committed, E>,
    ) -> Result<Committed, E> {
        let log = &self.shared.log;
        let _no_readers = exclude_readers(&log.folder.log())?;
        let stub = reduce(log, first, copy).inspect_err(|error| log.notice(error))?;
        let bytes = stub.encode();
        folder::write_whole(&log.folder.stub(first), &bytes)?;
        let entries = stub.commit.leaves.len() as u64;
        let recorded = record(Archive { first, entries, segment_digest: copy, stub_digest: Digest::of(&bytes) })?;
        log.state.write().sealed_at(first).into_iter().for_each(|sealed| sealed.is_archived = true);
        folder::remove(&log.folder.segment(first))?;
        Ok(recorded)
    }
}

/// Whoever reads the files themselves holds a shared lock on their folder.
fn exclude_readers(dir: &Path) -> Result<folder::Lock, StoreError> {
    folder::Lock::take(dir).map_err(|refusal| match refusal {
        TryLockError::WouldBlock => StoreError::Unavailable(format!(
            "{} is being backed up, verified or archived; retry when that has ended",
            dir.display()
        )),
        TryLockError::Error(cause) => StoreError::io("lock", dir, cause),
    })
}

fn reduce(log: &Log, first: u64, copy: Digest) -> Result<Stub, StoreError> {
    let (path, invalid) = (log.folder.segment(first), StoreError::Invalid);
    let sealed = log.state.write().sealed_at(first).copied();
    let sealed = sealed.ok_or_else(|| invalid(format!("no sealed segment starts at entry {first}")))?;
    if sealed.is_archived && !path.exists() {
        return Err(invalid(format!("the segment that starts at entry {first} is archived already")));
    }
    let bytes = read_at_most(&path, sealed.bytes + 1)?;
    if Digest::of(&bytes) != copy {
        return Err(invalid(format!("the copy differs from {}, which stays", path.display())));
    }
    let segment = Header { log_id: log.id, first };
    let whole = bytes.strip_prefix(segment.encode().as_slice()).filter(|_| bytes.len() as u64 == sealed.bytes);
    let whole = whole.ok_or_else(|| StoreError::damaged(&path, "its header or its length has changed"))?;

    let (mut commits, mut leaves, mut last) = (Commits::new(segment, whole, false), Vec::new(), None);
    while let Some(mut commit) = commits.read().map_err(|fault| StoreError::of_fault(&path, fault))? {
        leaves.append(&mut commit.leaves);
        last = Some(commit);
    }
    let end = log.state.read().end_of(first);
    let mut hashes = Vec::new();
    for start in (first / BLOCK * BLOCK..end).step_by(BLOCK as usize) {
        hashes.extend(log.block(start)?.hashes);
    }
    let expected = &hashes[(first % BLOCK) as usize..][..(end - first) as usize];
    let claim = log.root_at(end)?.map(|root| (end, root));
    let last = last.filter(|last| {
        leaves.iter().map(|leaf| &leaf.hash).eq(expected)
            && checkpoint::read_unverified(&last.note, log.id).ok() == claim
    });
    let last = last.ok_or_else(|| StoreError::damaged(&path, "it does not match the Merkle tree"))?;
    for leaf in &mut leaves {
        leaf.entry.take_if(|bytes| Entry::from_bytes(bytes).is_ok_and(|entry| entry.event.is_per_call()));
    }
    Ok(Stub { segment, segment_bytes: sealed.bytes as u32, commit: Commit { leaves, ..last } })
}

/// A whole stub, and its digest.
pub(super) fn read_stub(log: &Log, first: u64) -> Result<(Stub, Digest), StoreError> {
    let path = log.folder.stub(first);
    let bytes = read_at_most(&path, stub::MAX_BYTES)?;
    match Stub::decode(&bytes) {
        Ok(stub) if stub.segment == (Header { log_id: log.id, first }) => Ok((stub, Digest::of(&bytes))),
        Ok(_) => Err(StoreError::damaged(&path, "this is the stub of another segment")),
        Err((_, fault @ SegmentError::Version(_))) => Err(StoreError::newer(&path, fault)),
        Err((offset, fault)) => Err(StoreError::damaged(&path, format_args!("at byte {offset}: {fault}"))),
    }
}

pub(super) fn stub_digest(log: &Log, first: u64) -> Result<Digest, StoreError> {
    Ok(Digest::of(&read_at_most(&log.folder.stub(first), stub::MAX_BYTES)?))
}

/// Adds entries of the stub that starts at `first` to a block, which is then checked against the tree.
pub(super) fn read_rows(log: &Log, first: u64, indexes: Range<u64>, block: &mut Block) -> Result<(), StoreError> {
    let path = log.folder.stub(first);
    let offset = stub::HEADER_BYTES as u64 + (indexes.start - first) * ROW_BYTES as u64;
    let mut rows = vec![0; (indexes.end - indexes.start) as usize * ROW_BYTES];
    let read = File::open(&path).and_then(|file| file.read_exact_at(&mut rows, offset));
    read.map_err(|cause| frames::unreadable(&path, cause))?;
    for (index, row) in indexes.zip(rows.as_chunks().0.iter().map(Row::decode)) {
        let kept = || Frames::open(log.id, path.clone(), row.kept_at.into())?.entry(index);
        let entry = (row.kept_at != 0).then(kept).transpose()?;
        block.hashes.push(entry.as_deref().map_or(row.hash, leaf_hash));
        block.entries.push(entry);
    }
    Ok(())
}

/// Drops the stubs of segments that are in the log in full, which a start has verified. An index that was built from
/// a stub lacks the terms of its entries, so that goes first.
pub(super) fn retire_stubs(log: &Log, segments: &[u64]) -> Result<(), StoreError> {
    for &first in segments.iter().filter(|&&first| log.folder.is_put_back(first)) {
        let index = log.folder.index();
        if index.exists() {
            let removed = fs::remove_dir_all(&index).and_then(|()| folder::sync_parent(&index));
            removed.map_err(|cause| StoreError::io("remove", &index, cause))?;
        }
        folder::remove(&log.folder.stub(first))?;
    }
    Ok(())
}

pub(super) fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>, StoreError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| frames::unreadable(path, cause))
}
