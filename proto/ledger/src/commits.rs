//! Reads a segment one commit at a time, and tells a torn tail from damage.

use std::io::{self, Read};

use ca2ad_profile::{crypto::Digest, extension::identity::LogId};

use crate::{
    entry::leaf_hash,
    segment::{self, Body, FRAME_HEADER_BYTES, Frame, HEADER_BYTES, Header, MAX_COMMIT_BYTES, SegmentError, Tag},
};

/// Whole frames in the right order. Whether the note fits the leaves is for the reader to check.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Commit {
    /// At least one.
    pub leaves: Vec<Leaf>,
    pub note: String,
    pub tag: Option<Tag>,
    /// Where the seal is in its file.
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leaf {
    pub hash: Digest,
    /// Where the entry is in its segment.
    pub offset: u64,
    /// `None` if a stub has only its hash.
    pub entry: Option<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("at byte {offset}, entry {entry}: {what}")]
    Damaged { offset: u64, entry: u64, what: String },
}

/// How a segment ends, as far as it was read.
#[derive(Debug, Default)]
pub struct End {
    /// Of the good part.
    pub length: u64,
    /// Where the last commit starts, if no synced frame follows it.
    pub unmarked: Option<u64>,
    /// What a crash left after the good part.
    pub torn: Option<Vec<u8>>,
}

pub struct Commits<R> {
    log_id: LogId,
    source: R,
    is_last: bool,
    /// Of the log, up to the last commit that was read.
    size: u64,
    /// What was read after the good part.
    buffer: Vec<u8>,
    pub end: End,
}

impl<R: Read> Commits<R> {
    /// `source` is the segment after its header. Only a log's last segment may be torn.
    pub fn new(header: Header, source: R, is_last: bool) -> Self {
        let end = End { length: HEADER_BYTES as u64, ..End::default() };
        Self { log_id: header.log_id, source, is_last, size: header.first, buffer: Vec::new(), end }
    }

    /// `None` at the end of the good part.
    pub fn read(&mut self) -> Result<Option<Commit>, Fault> {
        let mut leaves = Vec::new();
        self.buffer.clear();
        loop {
            let start = self.buffer.len();
            let (offset, entry) = (self.end.length + start as u64, self.size + leaves.len() as u64);
            read_frame(self.log_id, &mut self.source, &mut self.buffer)?;
            if self.buffer.is_empty() {
                return Ok(None);
            }
            let frame = match Frame::decode(self.log_id, &self.buffer[start..]) {
                Ok((frame, _)) => frame,
                Err(fault) => {
                    let damaged = Fault::Damaged { offset, entry, what: fault.to_string() };
                    return if self.is_torn(fault)? { Ok(None) } else { Err(damaged) };
                }
            };
            let in_order = frame.durable == self.size && start <= MAX_COMMIT_BYTES;
            match frame.body {
                Body::Entry(bytes) if in_order => {
                    leaves.push(Leaf { hash: leaf_hash(bytes), offset, entry: Some(bytes.to_vec()) });
                }
                Body::Seal { note, tag } if in_order && !leaves.is_empty() => {
                    (self.size, self.end.unmarked) = (entry, Some(self.end.length));
                    self.end.length += self.buffer.len() as u64;
                    return Ok(Some(Commit { leaves, note: note.to_owned(), tag, offset }));
                }
                Body::Synced if in_order && leaves.is_empty() => {
                    (self.end.length, self.end.unmarked) = (offset + self.buffer.len() as u64, None);
                    self.buffer.clear();
                }
                _ => return Err(Fault::Damaged { offset, entry, what: "a frame is out of order".to_owned() }),
            }
        }
    }

    fn is_torn(&mut self, fault: SegmentError) -> io::Result<bool> {
        let room = (MAX_COMMIT_BYTES + 1).saturating_sub(self.buffer.len());
        self.source.by_ref().take(room as u64).read_to_end(&mut self.buffer)?;
        if self.is_last
            && fault != SegmentError::Malformed
            && segment::could_be_torn(self.log_id, self.size, &self.buffer)
        {
            self.end.torn = Some(std::mem::take(&mut self.buffer));
        }
        Ok(self.end.torn.is_some())
    }
}

/// Adds to `buffer` as much of the next frame as there is, or only its header if that is bad.
pub fn read_frame(log_id: LogId, source: &mut impl Read, buffer: &mut Vec<u8>) -> io::Result<()> {
    let start = buffer.len();
    source.take(FRAME_HEADER_BYTES as u64).read_to_end(buffer)?;
    if let Ok(length) = Frame::length(log_id, &buffer[start..]) {
        source.take((length - FRAME_HEADER_BYTES) as u64).read_to_end(buffer)?;
    }
    Ok(())
}
