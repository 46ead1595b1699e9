//! Copies of a state folder's files that are private, checked and on disk.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use ca2ad_ledger::stub;

use super::disk::{self, Disk};
use crate::{
    failure::{Failure, Result},
    files::{self, PRIVATE},
};

/// Above any segment, stub or key file.
pub const MAX_FILE_BYTES: usize = stub::MAX_BYTES as usize;

/// The key files by name.
pub type Keys = BTreeMap<String, Vec<u8>>;

/// A log and its key files as they were at one instant, even while a daemon changes both.
pub fn moment(dir: &Path) -> Result<(Disk, Keys)> {
    const ATTEMPTS: usize = 100;
    let dir = &disk::state_folder(dir)?;
    for _ in 0..ATTEMPTS {
        let (keys, disk) = (keys(dir)?, Disk::open(dir)?);
        if keys == self::keys(dir)? {
            return Ok((disk, keys));
        }
    }
    Err(Failure::new("FILE_ERROR", format_args!("the keys in {} keep changing; try again", files::name(dir))))
}

/// `keys.json`, and those before and after it that a daemon keeps beside it.
pub fn keys(dir: &Path) -> Result<Keys> {
    let mut keys = Keys::new();
    for name in names(dir)?.into_iter().filter(|name| name.starts_with("keys.json")) {
        let path = dir.join(&name);
        match read(&path, MAX_FILE_BYTES as u64) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            bytes => drop(keys.insert(name, bytes.map_err(files::fault("read", &path))?)),
        }
    }
    Ok(keys)
}

/// Copies the first `length` bytes of a file.
pub fn file(from: &Path, length: u64, to: &Path) -> Result<()> {
    write(to, &read(from, length).map_err(files::fault("read", from))?)
}

/// After a power cut, `path` is as it was or holds all of `bytes`.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(&draft)?;
        file.write_all(bytes).and_then(|()| file.sync_all())?;
        if fs::read(&draft)? != bytes {
            return Err(io::Error::other("it does not read back as it was written"));
        }
        rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(files::fault("write", path))
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to).and_then(|()| sync_parent(to))
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Makes a private folder unless it exists. Its parent must exist, so that a disk that is not mounted is noticed.
pub fn make_dir(dir: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(dir) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| sync_parent(dir)).map_err(files::fault("make the folder", dir)),
    }
}

/// Makes and locks the folder that a copy of `source` goes to. Each name in it must be one that `belongs`.
pub fn claim(dir: &Path, source: &Path, what: &str, belongs: impl Fn(&str) -> bool) -> Result<File> {
    let real = |path: &Path| fs::canonicalize(path).map_err(files::fault("find", path));
    let existing = std::path::absolute(dir).map_err(files::fault("find", dir))?;
    let existing: PathBuf = existing.ancestors().find(|path| path.exists()).unwrap_or(dir).into();
    if real(&existing)?.starts_with(real(source)?) {
        let (dir, source) = (files::name(dir), files::name(source));
        return Err(Failure::usage(format_args!("{dir} is within {source}; name a folder outside it")));
    }
    make_dir(dir)?;
    let lock = File::open(dir).map_err(files::fault("open", dir))?;
    lock.try_lock().map_err(|refusal| match refusal {
        TryLockError::Error(cause) => files::fault("lock", dir)(cause),
        TryLockError::WouldBlock => {
            Failure::new("FOLDER_IN_USE", format_args!("a daemon or another ca2actl is using {}", files::name(dir)))
        }
    })?;
    match names(dir)?.into_iter().find(|name| name != "lost+found" && !belongs(name)) {
        None => Ok(lock),
        Some(name) => {
            let (dir, name) = (files::name(dir), files::name(name.as_ref()));
            Err(Failure::new(
                "FILE_EXISTS",
                format_args!("{dir} holds {name}, so it is not {what}; name another folder"),
            ))
        }
    }
}

/// Waits until nobody reads a log's files, and keeps readers out while the result lives.
pub fn without_readers(log: &Path) -> Result<File> {
    File::open(log).and_then(|lock| lock.lock().map(|()| lock)).map_err(files::fault("lock", log))
}

/// In order.
pub fn names(dir: &Path) -> Result<Vec<String>> {
    let name = |file: io::Result<fs::DirEntry>| Ok(file?.file_name().to_string_lossy().into_owned());
    let names = fs::read_dir(dir).and_then(|files| files.map(name).collect());
    let mut names: Vec<_> = names.map_err(files::fault("list", dir))?;
    names.sort();
    Ok(names)
}

fn read(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(length).read_to_end(&mut bytes).map(|_| bytes)
}
