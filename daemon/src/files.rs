//! Reading and writing the daemon's small files.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// The whole file, unless it is longer than `limit`. The buffer never moves, so it can be zeroized.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit as u64) as usize + 1);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is over the limit of {limit} bytes")));
    }
    Ok(bytes)
}

/// Text as an editor may have saved it.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    let bytes = read(path, limit)?;
    let text = str::from_utf8(ca2ad_profile::text::without_bom(&bytes));
    text.map(str::to_owned).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}

/// Writes and syncs a file that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    sync_folder_of(path)
}

/// Renames within one folder, durably.
pub fn replace(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_folder_of(to)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.with_file_name("."))?.sync_all()
}
