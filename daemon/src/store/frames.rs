//! Reads a segment file one frame at a time.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use ca2ad_ledger::segment::{FRAME_HEADER_BYTES, Frame, HEADER_BYTES, Header, MAX_COMMIT_BYTES, SegmentError};
use ca2ad_profile::extension::identity::LogId;

use super::StoreError;

pub struct Frames {
    log_id: LogId,
    path: PathBuf,
    file: BufReader<File>,
    /// Of the next frame.
    offset: u64,
    buffer: Vec<u8>,
}

pub enum Next<'a> {
    Frame(Frame<'a>),
    Unreadable(SegmentError),
    End,
}

pub fn read_header(path: &Path) -> Result<Header, StoreError> {
    let mut bytes = Vec::new();
    open(path)?.take(HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(|cause| unreadable(path, cause))?;
    Header::decode(&bytes).map_err(|fault| match fault {
        SegmentError::Version(_) => StoreError::newer(path, fault),
        _ => StoreError::damaged(path, format_args!("at byte 0, in the header: {fault}")),
    })
}

impl Frames {
    pub fn open(log_id: LogId, path: PathBuf, offset: u64) -> Result<Self, StoreError> {
        let mut file = open(&path)?;
        file.seek(SeekFrom::Start(offset)).map_err(|cause| unreadable(&path, cause))?;
        Ok(Self { log_id, path, file: BufReader::with_capacity(32 << 10, file), offset, buffer: Vec::new() })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next(&mut self) -> Result<Next<'_>, StoreError> {
        self.buffer.clear();
        if self.fill(FRAME_HEADER_BYTES)? == 0 {
            return Ok(Next::End);
        }
        if let Ok(length) = Frame::length(self.log_id, &self.buffer) {
            self.fill(length - FRAME_HEADER_BYTES)?;
        }
        self.offset += self.buffer.len() as u64;
        Ok(Frame::decode(self.log_id, &self.buffer).map_or_else(Next::Unreadable, |(frame, _)| Next::Frame(frame)))
    }

    /// The file from `offset` on, cut off a byte past the most that can be torn.
    pub fn tail(&mut self, offset: u64) -> Result<Vec<u8>, StoreError> {
        self.file.seek(SeekFrom::Start(offset)).map_err(|cause| unreadable(&self.path, cause))?;
        self.buffer.clear();
        self.fill(MAX_COMMIT_BYTES + 1)?;
        Ok(std::mem::take(&mut self.buffer))
    }

    pub fn damaged(&self, offset: u64, entry: u64, what: impl Display) -> StoreError {
        StoreError::damaged_at(&self.path, offset, entry, what)
    }

    fn fill(&mut self, bytes: usize) -> Result<usize, StoreError> {
        self.file
            .by_ref()
            .take(bytes as u64)
            .read_to_end(&mut self.buffer)
            .map_err(|cause| unreadable(&self.path, cause))
    }
}

fn open(path: &Path) -> Result<File, StoreError> {
    File::open(path).map_err(|cause| unreadable(path, cause))
}

pub fn unreadable(path: &Path, cause: io::Error) -> StoreError {
    match cause.kind() {
        io::ErrorKind::NotFound => StoreError::damaged(path, "the segment is missing"),
        _ => StoreError::io("read", path, cause),
    }
}
