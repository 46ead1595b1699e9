//! What stays of an archived segment: a header, a row for each entry, the entries that it keeps, and the last seal.

use ca2ad_profile::{crypto::Digest, extension::identity::LogId};

use crate::{
    commits::{Commit, Leaf},
    entry::leaf_hash,
    segment::{self, Body, Frame, SegmentError, take},
};

pub const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 48;
pub const ROW_BYTES: usize = 40;
/// More than the largest segment makes.
pub const MAX_BYTES: u64 = 128 << 20;

const MAGIC: &[u8; 8] = b"ca2adstb";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stub {
    pub segment: segment::Header,
    /// The segment's length.
    pub segment_bytes: u32,
    /// All of the segment's leaves, under its last seal.
    pub commit: Commit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub hash: Digest,
    /// Where the entry is in the segment, so that a segment which is put back can be read at once.
    pub offset: u32,
    /// Where its frame is in the stub, or 0.
    pub kept_at: u32,
}

pub fn file_name(first: u64) -> String {
    format!("{first:020}.stub")
}

/// The index of the first entry of the segment or stub with this file name.
pub fn first_of_either(name: &str) -> Option<u64> {
    name.strip_suffix(".stub").map_or_else(|| segment::first_of(name), |stem| segment::first_of(&format!("{stem}.seg")))
}

impl Stub {
    pub fn encode(&self) -> Vec<u8> {
        let (segment::Header { log_id, first }, Commit { leaves, note, tag, .. }) = (self.segment, &self.commit);
        let mut bytes = [MAGIC.as_slice(), &VERSION.to_be_bytes(), &log_id.0, &first.to_be_bytes()].concat();
        bytes.extend([leaves.len() as u32, self.segment_bytes].into_iter().flat_map(u32::to_be_bytes));
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        let (mut frames, frames_at) = (Vec::new(), HEADER_BYTES + leaves.len() * ROW_BYTES);
        for leaf in leaves {
            let kept_at = if leaf.entry.is_some() { frames_at + frames.len() } else { 0 };
            bytes.extend(leaf.hash.0);
            bytes.extend([leaf.offset as u32, kept_at as u32].into_iter().flat_map(u32::to_be_bytes));
            if let Some(entry) = &leaf.entry {
                Frame { durable: first, body: Body::Entry(entry) }.encode(log_id, &mut frames);
            }
        }
        Frame { durable: first, body: Body::Seal { note, tag: *tag } }.encode(log_id, &mut frames);
        [bytes, frames].concat()
    }

    /// A fault comes with the byte at which it was found.
    pub fn decode(bytes: &[u8]) -> Result<Self, (u64, SegmentError)> {
        let (segment, count, segment_bytes) = decode_header(bytes).map_err(|fault| (0, fault))?;
        let (rows, mut rest) = (bytes[HEADER_BYTES..].split_at_checked(count as usize * ROW_BYTES))
            .ok_or((bytes.len() as u64, SegmentError::Short))?;
        let mut next_frame = || {
            let at = (bytes.len() - rest.len()) as u64;
            let frame;
            (frame, rest) = Frame::decode(segment.log_id, rest).map_err(|fault| (at, fault))?;
            Ok((at, frame.body))
        };
        let mut leaves = Vec::new();
        for Row { hash, offset, kept_at } in rows.as_chunks().0.iter().map(Row::decode) {
            let entry = match (kept_at != 0).then(&mut next_frame).transpose()? {
                None => None,
                Some((at, Body::Entry(entry))) if at == u64::from(kept_at) && leaf_hash(entry) == hash => {
                    Some(entry.to_vec())
                }
                Some((at, _)) => return Err((at, SegmentError::Malformed)),
            };
            leaves.push(Leaf { hash, offset: offset.into(), entry });
        }
        match next_frame()? {
            (offset, Body::Seal { note, tag }) if rest.is_empty() && count > 0 => {
                Ok(Self { segment, segment_bytes, commit: Commit { leaves, note: note.to_owned(), tag, offset } })
            }
            (offset, _) => Err((offset, SegmentError::Malformed)),
        }
    }
}

impl Row {
    pub fn decode(bytes: &[u8; ROW_BYTES]) -> Self {
        let number = |at: usize| u32::from_be_bytes(std::array::from_fn(|i| bytes[at + i]));
        Self { hash: Digest(std::array::from_fn(|i| bytes[i])), offset: number(32), kept_at: number(36) }
    }
}

/// The segment, its number of entries and its length.
pub fn decode_header(bytes: &[u8]) -> Result<(segment::Header, u32, u32), SegmentError> {
    let mut rest = bytes.strip_prefix(MAGIC).ok_or(SegmentError::NotASegment)?;
    let version = u32::from_be_bytes(take(&mut rest)?);
    let segment = segment::Header { log_id: LogId(take(&mut rest)?), first: u64::from_be_bytes(take(&mut rest)?) };
    let (count, segment_bytes) = (u32::from_be_bytes(take(&mut rest)?), u32::from_be_bytes(take(&mut rest)?));
    if u32::from_be_bytes(take(&mut rest)?) != crc32fast::hash(&bytes[..HEADER_BYTES - 4]) {
        return Err(SegmentError::Checksum);
    }
    if version == VERSION { Ok((segment, count, segment_bytes)) } else { Err(SegmentError::Version(version)) }
}
