//! Reads entries from a known place in a file.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use ca2ad_ledger::{
    commits,
    segment::{Body, Frame, Header, SegmentError},
    stub,
};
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

pub fn read_header(path: &Path) -> Result<Header, StoreError> {
    let mut bytes = Vec::new();
    let read = open(path, 0)?.take(stub::HEADER_BYTES as u64).read_to_end(&mut bytes);
    read.map_err(|cause| unreadable(path, cause))?;
    let is_stub = path.extension().is_some_and(|extension| extension == "stub");
    let header = if is_stub { stub::decode_header(&bytes).map(|(header, ..)| header) } else { Header::decode(&bytes) };
    header.map_err(|fault| match fault {
        SegmentError::Version(_) => StoreError::newer(path, fault),
        _ => StoreError::damaged(path, format_args!("at byte 0, in the header: {fault}")),
    })
}

impl Frames {
    pub fn open(log_id: LogId, path: PathBuf, offset: u64) -> Result<Self, StoreError> {
        Ok(Self { log_id, file: open(&path, offset)?, path, offset, buffer: Vec::new() })
    }

    /// The next entry, which should be that of `index`.
    pub fn entry(&mut self, index: u64) -> Result<Vec<u8>, StoreError> {
        self.find(index, |body| if let Body::Entry(bytes) = body { Some(bytes.to_vec()) } else { None })
    }

    /// Reads frames until one gives a result. `index` names the place of any damage.
    pub fn find<T>(&mut self, index: u64, mut take: impl FnMut(Body) -> Option<T>) -> Result<T, StoreError> {
        loop {
            self.buffer.clear();
            let read = commits::read_frame(self.log_id, &mut self.file, &mut self.buffer);
            read.map_err(|cause| unreadable(&self.path, cause))?;
            let (frame, _) = Frame::decode(self.log_id, &self.buffer)
                .map_err(|fault| StoreError::damaged_at(&self.path, self.offset, index, fault))?;
            self.offset += self.buffer.len() as u64;
            if let Some(found) = take(frame.body) {
                return Ok(found);
            }
        }
    }
}

pub fn open(path: &Path, offset: u64) -> Result<BufReader<File>, StoreError> {
    let mut file = File::open(path).map_err(|cause| unreadable(path, cause))?;
    file.seek(SeekFrom::Start(offset)).map_err(|cause| unreadable(path, cause))?;
    Ok(BufReader::with_capacity(32 << 10, file))
}

pub fn unreadable(path: &Path, cause: io::Error) -> StoreError {
    match cause.kind() {
        io::ErrorKind::NotFound => StoreError::damaged(path, "the segment is missing"),
        io::ErrorKind::UnexpectedEof => StoreError::damaged(path, SegmentError::Short),
        _ => StoreError::io("read", path, cause),
    }
}
