//! The bundle format: a log's Merkle tree as lines of text, with any part of it pruned to its hash.

mod read;
mod write;

use std::io::{self, BufRead, BufReader, Read};

use ca2ad_ledger::entry::{self, Entry};
pub use read::{Line, Reader, Record};
pub use write::Writer;

const MAGIC: &str = "ca2ad-bundle ";
pub const VERSION: u64 = 1;
const MAX_LINE_BYTES: u64 = entry::MAX_BYTES as u64 + 64;

pub type Result<T> = std::result::Result<T, Damage>;

/// Why a bundle cannot be read, with the place. Safe to print.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

/// Bytes that can be read from any place, by several threads.
pub trait Bytes: Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl Bytes for Vec<u8> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.get(offset as usize..).unwrap_or_default().read(buffer)
    }
}

pub struct Bundle<'a> {
    /// What messages call it.
    pub name: String,
    pub bytes: &'a dyn Bytes,
}

struct Cursor<'a>(&'a dyn Bytes, u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|read| self.1 += *read as u64)
    }
}

impl Bundle<'_> {
    pub fn reader(&self) -> Result<Reader<impl BufRead>> {
        Reader::new(BufReader::with_capacity(256 << 10, Cursor(self.bytes, 0)))
    }

    /// The bytes of an entry that a [`Reader`] found at this offset.
    pub(crate) fn bytes_at(&self, offset: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = BufReader::new(Cursor(self.bytes, offset)).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes);
        read.ok().and_then(|_| bytes.pop()).ok_or_else(|| self.changed())?;
        Ok(bytes)
    }

    pub(crate) fn entry_at(&self, offset: u64) -> Result<Entry> {
        Entry::from_bytes(&self.bytes_at(offset)?).map_err(|_| self.changed())
    }

    pub(crate) fn changed(&self) -> Damage {
        Damage(format!("{} changed, or became unreadable, during the audit", self.name.escape_debug()))
    }
}
