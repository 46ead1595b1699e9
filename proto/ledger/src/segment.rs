//! The bytes of a segment file: a header, then frames. Integers are big-endian.
//!
//! A commit is one or more entry frames and a seal frame, written and synced together. A synced frame
//! follows once the sync has returned.

use ca2ad_profile::{
    crypto::{Mac, SecretKey},
    extension::identity::LogId,
};

use crate::entry;

pub const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 40;
pub const FRAME_HEADER_BYTES: usize = 24;
/// All the frames of one commit, and so the most that a crash can tear.
pub const MAX_COMMIT_BYTES: usize = 17 << 20;

const MAGIC: &[u8; 8] = b"ca2adlog";
/// 0xff is never in UTF-8, so no entry can hold what looks like a frame.
const FRAME_MAGIC: &[u8; 3] = b"\xffca";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SegmentError {
    #[error("the file does not start with a segment header")]
    NotASegment,
    #[error("the segment has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("the data ends early")]
    Short,
    #[error("a checksum does not match")]
    Checksum,
    /// The checksums match, so no crash did this.
    #[error("a frame is malformed")]
    Malformed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub log_id: LogId,
    /// The index of the segment's first entry.
    pub first: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    /// How many entries were known to be on disk when the frame was written.
    pub durable: u64,
    pub body: Body<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body<'a> {
    Entry(&'a [u8]),
    /// Ends a commit.
    Seal {
        note: &'a str,
        tag: Option<Tag>,
    },
    /// Shows that the commit before it was whole on disk, so that later harm to it is not taken for a crash.
    Synced,
}

/// A commit's MAC, and which key made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tag {
    pub key_id: [u8; 8],
    pub mac: Mac,
}

#[derive(Debug, Clone)]
pub struct MacKey {
    id: [u8; 8],
    key: SecretKey,
}

pub fn file_name(first: u64) -> String {
    format!("{first:020}.seg")
}

/// The index of the first entry of the segment with this file name.
pub fn first_of(name: &str) -> Option<u64> {
    name.strip_suffix(".seg")?.parse().ok().filter(|first| file_name(*first) == name)
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [MAGIC.as_slice(), &VERSION.to_be_bytes(), &self.log_id.0, &self.first.to_be_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, SegmentError> {
        let mut rest = bytes.strip_prefix(MAGIC).ok_or(SegmentError::NotASegment)?;
        let version = u32::from_be_bytes(take(&mut rest)?);
        let header = Self { log_id: LogId(take(&mut rest)?), first: u64::from_be_bytes(take(&mut rest)?) };
        if u32::from_be_bytes(take(&mut rest)?) != crc32fast::hash(&bytes[..HEADER_BYTES - 4]) {
            return Err(SegmentError::Checksum);
        }
        if version == VERSION { Ok(header) } else { Err(SegmentError::Version(version)) }
    }
}

impl<'a> Frame<'a> {
    pub fn encode(&self, log_id: LogId, out: &mut Vec<u8>) {
        let seal;
        let (kind, payload) = match self.body {
            Body::Entry(bytes) => (b'E', bytes),
            Body::Seal { note, tag: None } => (b'C', note.as_bytes()),
            Body::Seal { note, tag: Some(tag) } => {
                seal = [tag.key_id.as_slice(), &tag.mac.0, note.as_bytes()].concat();
                (b'M', seal.as_slice())
            }
            Body::Synced => (b'S', [].as_slice()),
        };
        let start = out.len();
        out.extend(FRAME_MAGIC);
        out.push(kind);
        out.extend((payload.len() as u32).to_be_bytes());
        out.extend(self.durable.to_be_bytes());
        out.extend(crc32fast::hash(payload).to_be_bytes());
        out.extend(header_checksum(log_id, &out[start..]).to_be_bytes());
        out.extend(payload);
    }

    /// The length of the whole frame whose header starts `bytes`.
    pub fn length(log_id: LogId, bytes: &[u8]) -> Result<usize, SegmentError> {
        Ok(FRAME_HEADER_BYTES + FrameHeader::decode(log_id, bytes)?.length)
    }

    /// The frame that starts `bytes`, and what follows it.
    pub fn decode(log_id: LogId, bytes: &'a [u8]) -> Result<(Self, &'a [u8]), SegmentError> {
        let header = FrameHeader::decode(log_id, bytes)?;
        let (mut payload, rest) =
            bytes[FRAME_HEADER_BYTES..].split_at_checked(header.length).ok_or(SegmentError::Short)?;
        if crc32fast::hash(payload) != header.checksum {
            return Err(SegmentError::Checksum);
        }
        let text = |bytes| str::from_utf8(bytes).map_err(|_| SegmentError::Malformed);
        let body = match header.kind {
            b'E' => Body::Entry(payload),
            b'C' => Body::Seal { note: text(payload)?, tag: None },
            b'M' if payload.len() >= 40 => {
                let tag = Tag { key_id: take(&mut payload)?, mac: Mac(take(&mut payload)?) };
                Body::Seal { note: text(payload)?, tag: Some(tag) }
            }
            b'S' if payload.is_empty() => Body::Synced,
            _ => return Err(SegmentError::Malformed),
        };
        Ok((Self { durable: header.durable, body }, rest))
    }
}

/// Whether a crash can explain `tail`, the unreadable bytes after a log's first `size` entries. It cannot
/// if they are longer than a commit, or if any frame among them was written after more entries were synced.
pub fn could_be_torn(log_id: LogId, size: u64, tail: &[u8]) -> bool {
    let shows_more = |bytes: &[u8]| {
        bytes.starts_with(FRAME_MAGIC) && FrameHeader::decode(log_id, bytes).is_ok_and(|header| header.durable > size)
    };
    tail.len() <= MAX_COMMIT_BYTES && !tail.windows(FRAME_HEADER_BYTES).any(shows_more)
}

/// Each entry whose own checksum holds, with the offset of its frame, whatever happened to the bytes around it.
pub fn loose_entries(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let entry_at = |at: usize| {
        let mut rest = bytes[at..].strip_prefix(FRAME_MAGIC)?.strip_prefix(b"E")?;
        let length = u32::from_be_bytes(take(&mut rest).ok()?) as usize;
        let (_durable, checksum) = (take::<8>(&mut rest).ok()?, u32::from_be_bytes(take(&mut rest).ok()?));
        // Stopping at the next frame's first byte keeps the whole search linear.
        let entry = rest.get(4..)?.get(..length).filter(|entry| length > 0 && !entry.contains(&FRAME_MAGIC[0]))?;
        (crc32fast::hash(entry) == checksum).then_some((at, entry))
    };
    (0..bytes.len()).filter_map(entry_at)
}

impl MacKey {
    pub fn new(key: SecretKey) -> Self {
        let mut id = [0; 8];
        id.copy_from_slice(&key.mac(b"ca2ad/mac-key-id/v1").0[..8]);
        Self { id, key }
    }

    pub fn id(&self) -> [u8; 8] {
        self.id
    }

    pub fn secret(&self) -> &SecretKey {
        &self.key
    }

    /// `previous` is the MAC of the commit before, if it has one. The note's root covers every entry.
    pub fn tag(&self, previous: Option<Mac>, note: &str) -> Tag {
        Tag { key_id: self.id, mac: self.key.mac(&chained(previous, note)) }
    }

    #[must_use]
    pub fn verifies(&self, previous: Option<Mac>, note: &str, mac: &Mac) -> bool {
        self.key.verifies(&chained(previous, note), mac)
    }
}

fn chained(previous: Option<Mac>, note: &str) -> Vec<u8> {
    [b"ca2ad/commit/v1\0".as_slice(), &previous.map_or([0; 32], |mac| mac.0), note.as_bytes()].concat()
}

struct FrameHeader {
    kind: u8,
    length: usize,
    durable: u64,
    checksum: u32,
}

impl FrameHeader {
    fn decode(log_id: LogId, bytes: &[u8]) -> Result<Self, SegmentError> {
        let mut rest = bytes;
        let [magic @ .., kind] = take::<4>(&mut rest)?;
        let header = Self {
            kind,
            length: u32::from_be_bytes(take(&mut rest)?) as usize,
            durable: u64::from_be_bytes(take(&mut rest)?),
            checksum: u32::from_be_bytes(take(&mut rest)?),
        };
        let checksum = u32::from_be_bytes(take(&mut rest)?);
        if &magic != FRAME_MAGIC || checksum != header_checksum(log_id, &bytes[..FRAME_HEADER_BYTES - 4]) {
            return Err(SegmentError::Checksum);
        }
        if header.length <= entry::MAX_BYTES { Ok(header) } else { Err(SegmentError::Malformed) }
    }
}

/// Covers the log's id, so that another log's stale disk blocks never read as frames.
fn header_checksum(log_id: LogId, header: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&log_id.0);
    crc.update(header);
    crc.finalize()
}

pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], SegmentError> {
    let (taken, rest) = bytes.split_first_chunk().ok_or(SegmentError::Short)?;
    *bytes = rest;
    Ok(*taken)
}
