//! The state folder: its lock, and where the store's files are in it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use ca2ad_ledger::{segment, stub};
use ca2ad_profile::extension::identity::LogId;

use super::{StoreError, frames};

/// Holds the folder against other daemons until it is dropped.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: Lock,
}

/// An exclusive `flock` on a folder.
#[derive(Debug)]
pub(super) struct Lock(File);

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self, StoreError> {
        make_dir(dir).map_err(|cause| StoreError::io("make the state folder", dir, cause))?;
        match Lock::take(dir) {
            Ok(lock) => Ok(Self { path: dir.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(format!(
                "another ca2ad is using the state folder {}; stop it, or choose another state_dir",
                dir.display()
            ))),
            Err(TryLockError::Error(cause)) => Err(StoreError::io("lock the state folder", dir, cause)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if there is no log here yet.
    pub fn log_id(&self) -> Result<Option<LogId>, StoreError> {
        let Some(&first) = self.segments()?.first() else { return Ok(None) };
        let path = if self.is_archived(first) { self.stub(first) } else { self.segment(first) };
        Ok(Some(frames::read_header(&path)?.log_id))
    }

    pub(super) fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    pub(super) fn segment(&self, first: u64) -> PathBuf {
        self.log().join(segment::file_name(first))
    }

    pub(super) fn stub(&self, first: u64) -> PathBuf {
        self.log().join(stub::file_name(first))
    }

    pub(super) fn is_archived(&self, first: u64) -> bool {
        !self.segment(first).exists() && self.stub(first).exists()
    }

    pub(super) fn is_put_back(&self, first: u64) -> bool {
        self.segment(first).exists() && self.stub(first).exists()
    }

    pub(super) fn snapshot(&self) -> PathBuf {
        self.path.join("snapshot")
    }

    pub(super) fn index(&self) -> PathBuf {
        self.path.join("index")
    }

    /// The first index of each segment or stub, in order.
    pub(super) fn segments(&self) -> Result<Vec<u64>, StoreError> {
        let log = self.log();
        let files = match fs::read_dir(&log).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|cause| StoreError::io("list", &log, cause))?,
        };
        let mut firsts: Vec<_> =
            files.iter().filter_map(|file| stub::first_of_either(file.file_name().to_str()?)).collect();
        firsts.sort_unstable();
        firsts.dedup();
        Ok(firsts)
    }
}

impl Lock {
    pub fn take(dir: &Path) -> Result<Self, TryLockError> {
        let file = File::open(dir).map_err(TryLockError::Error)?;
        file.try_lock().map(|()| Self(file))
    }
}

impl Drop for Lock {
    /// A child between its fork and its exec shares the descriptor, so closing ours might not be enough.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Makes a private folder, and any missing parents, so that they outlast a power cut.
pub(super) fn make_dir(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing: Vec<_> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// After a power cut, `path` is as it was or holds all of `bytes`.
pub(super) fn write_whole(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    write().map_err(|cause| {
        let _ = fs::remove_file(&draft);
        StoreError::io("write", path, cause)
    })
}

pub(super) fn remove(path: &Path) -> Result<(), StoreError> {
    fs::remove_file(path).and_then(|()| sync_parent(path)).map_err(|cause| StoreError::io("remove", path, cause))
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
