//! The end of the last segment: appends that are on disk or undone.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
};

use ca2ad_ledger::segment::{Body, Frame, HEADER_BYTES, Header};
use ca2ad_profile::extension::identity::LogId;

use super::{Folder, StoreError, folder, frames};

pub struct Appender {
    log_id: LogId,
    path: PathBuf,
    file: File,
    inode: u64,
    /// The bytes that a sync has covered.
    synced: u64,
    /// Those, and the synced frame after them if there is one.
    length: u64,
    /// The size that the last synced frame gave.
    marked: u64,
    /// A write failed, and what lies past `synced` is unknown.
    dirty: bool,
    declared_full: bool,
}

impl Appender {
    pub fn create(folder: &Folder, header: Header) -> Result<Self, StoreError> {
        let path = folder.segment(header.first);
        folder::write_whole(&path, &header.encode())?;
        Self::open(header.log_id, path, HEADER_BYTES as u64)
    }

    /// Cuts the file to `length` and syncs it.
    pub fn open(log_id: LogId, path: PathBuf, length: u64) -> Result<Self, StoreError> {
        let open = || {
            let file = File::options().read(true).write(true).open(&path)?;
            file.set_len(length)?;
            file.sync_data()?;
            folder::sync_parent(&path)?;
            Ok((file.metadata()?.ino(), file))
        };
        let (inode, file) = open().map_err(|cause| StoreError::io("write", &path, cause))?;
        Ok(Self { log_id, path, file, inode, synced: length, length, marked: 0, dirty: false, declared_full: false })
    }

    /// Adopts a last commit, from `offset` on, that no synced frame follows. It is written again, because the run
    /// that left it may have died just after a failed sync, with the commit in the page cache only.
    pub fn adopt(&mut self, offset: u64, size: u64) -> Result<(), StoreError> {
        let mut bytes = vec![0; (self.length - offset) as usize];
        let rewritten = (self.file.read_exact_at(&mut bytes, offset))
            .and_then(|()| self.file.write_all_at(&bytes, offset))
            .and_then(|()| self.file.sync_data());
        rewritten.map_err(|cause| StoreError::io("write", &self.path, cause))?;
        self.mark_synced(size);
        Ok(())
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Once true it stays so, since the next segment may exist even if making it failed.
    pub fn is_full(&self, segment_bytes: u64) -> bool {
        self.declared_full || (self.synced >= segment_bytes && self.synced > HEADER_BYTES as u64)
    }

    /// Unless it is empty.
    pub fn declare_full(&mut self) {
        self.declared_full = self.synced > HEADER_BYTES as u64;
    }

    /// Makes sure that the next append starts at [`Self::length`] of the file that a restart will read.
    pub fn prepare(&mut self, size: u64) -> Result<(), StoreError> {
        let found = fs::metadata(&self.path).map_err(|cause| frames::unreadable(&self.path, cause))?;
        if found.ino() != self.inode || found.len() < self.length || (found.len() > self.length && !self.dirty) {
            let what = "something else replaced the segment or changed its length";
            return Err(StoreError::damaged_at(&self.path, self.length, size, what));
        }
        self.undo().map_err(|cause| StoreError::io("write", &self.path, cause))
    }

    /// Returns once `bytes` are on disk.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        if let Err(cause) = self.file.write_all_at(bytes, self.length).and_then(|()| self.file.sync_data()) {
            let was_marked = self.length > self.synced;
            self.abandon();
            if was_marked && !self.dirty {
                self.mark_synced(self.marked);
            }
            return Err(StoreError::io("write", &self.path, cause));
        }
        self.length += bytes.len() as u64;
        self.synced = self.length;
        Ok(())
    }

    /// Records that `size` entries are on disk. They are, whether or not this reaches it.
    pub fn mark_synced(&mut self, size: u64) {
        let mut bytes = Vec::new();
        Frame { durable: size, body: Body::Synced }.encode(self.log_id, &mut bytes);
        match self.file.write_all_at(&bytes, self.length) {
            Ok(()) => (self.length, self.marked) = (self.length + bytes.len() as u64, size),
            Err(_) => self.abandon(),
        }
    }

    /// Gives up what no sync has covered. After a failed sync the kernel may call those pages clean, so a
    /// second sync would prove nothing about them. If the cut fails, `prepare` tries it again.
    fn abandon(&mut self) {
        self.length = self.synced;
        self.dirty = true;
        let _ = self.undo();
    }

    fn undo(&mut self) -> io::Result<()> {
        if self.dirty {
            self.file.set_len(self.synced)?;
            self.file.sync_data()?;
            self.dirty = false;
        }
        Ok(())
    }
}
