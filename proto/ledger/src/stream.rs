//! The messages that carry a ledger through a broker. Integers are big-endian. `docs/fleet.md` states the format.

use ca2ad_profile::{crypto::Digest, extension::identity::LogId};

use crate::{checkpoint::MAX_NOTE_BYTES, entry, frontier::Frontier};

pub const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 13;
/// Room for the largest segment, since a stub has a checkpoint only at its end.
pub const MAX_BATCH_BYTES: usize = 64 << 20;
pub const MAX_PARTS: usize = 2048;

const MAGIC: &[u8; 8] = b"ca2adstr";
/// So that no size overflows.
const MAX_INDEX: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    #[error("the message has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("the message is malformed")]
    Malformed,
}

#[derive(Debug, Clone)]
pub enum Message<'a> {
    Batch(Batch<'a>),
    /// Some bytes of a batch's message that was too large.
    Part(&'a [u8]),
    /// The digests of the parts' messages, in order. A forged part has none of them, so it cannot take a real one's place.
    Parts(Vec<Digest>),
}

/// Entries up to the end of a commit, with all that it takes to check them against that commit's checkpoint.
#[derive(Debug, Clone)]
pub struct Batch<'a> {
    pub log_id: LogId,
    /// The log before the first leaf.
    pub before: Frontier,
    /// At least one.
    pub leaves: Vec<Leaf<'a>>,
    pub note: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leaf<'a> {
    Entry(&'a [u8]),
    /// Only its leaf hash is at hand.
    Archived(Digest),
}

impl Leaf<'_> {
    pub fn hash(self) -> Digest {
        match self {
            Self::Entry(bytes) => entry::leaf_hash(bytes),
            Self::Archived(hash) => hash,
        }
    }

    pub fn encoded_bytes(self) -> usize {
        4 + if let Self::Entry(bytes) = self { bytes.len() } else { 32 }
    }
}

impl<'a> Message<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let start = |kind: u8| [MAGIC.as_slice(), &VERSION.to_be_bytes(), &[kind]].concat();
        let sized = |to: &mut Vec<u8>, bytes: &[u8]| {
            to.extend((bytes.len() as u32).to_be_bytes());
            to.extend_from_slice(bytes);
        };
        match self {
            Self::Part(bytes) => [&start(b'P'), *bytes].concat(),
            Self::Parts(digests) => start(b'L').into_iter().chain(digests.iter().flat_map(|digest| digest.0)).collect(),
            Self::Batch(Batch { log_id, before, leaves, note }) => {
                let mut to = start(b'B');
                to.extend(log_id.0);
                to.extend(before.size().to_be_bytes());
                to.extend(before.clone().into_subtrees().into_iter().flat_map(|(_, hash)| hash.0));
                sized(&mut to, note.as_bytes());
                to.reserve_exact(leaves.iter().map(|leaf| leaf.encoded_bytes()).sum());
                for leaf in leaves {
                    match leaf {
                        Leaf::Entry(bytes) => sized(&mut to, bytes),
                        Leaf::Archived(hash) => to.extend([0; 4].into_iter().chain(hash.0)),
                    }
                }
                to
            }
        }
    }

    /// Authenticates nothing.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, StreamError> {
        let mut rest = Rest(bytes);
        if rest.array() != Some(*MAGIC) || bytes.len() > MAX_BATCH_BYTES {
            return Err(StreamError::Malformed);
        }
        match rest.array().map(u32::from_be_bytes) {
            Some(VERSION) => Self::decode_body(rest).ok_or(StreamError::Malformed),
            Some(version) => Err(StreamError::Version(version)),
            None => Err(StreamError::Malformed),
        }
    }

    fn decode_body(mut rest: Rest<'a>) -> Option<Self> {
        match &rest.array()? {
            b"B" => Batch::decode(rest).map(Self::Batch),
            b"P" => Some(Self::Part(rest.0)),
            b"L" => match rest.0.as_chunks() {
                (digests, []) if (1..=MAX_PARTS).contains(&digests.len()) => {
                    Some(Self::Parts(digests.iter().copied().map(Digest).collect()))
                }
                _ => None,
            },
            _ => None,
        }
    }
}

impl<'a> Batch<'a> {
    fn decode(mut rest: Rest<'a>) -> Option<Self> {
        let log_id = LogId(rest.array()?);
        let first = rest.array().map(u64::from_be_bytes).filter(|first| *first <= MAX_INDEX)?;
        let mut before = Frontier::default();
        for leaves in Frontier::subtree_sizes(first) {
            before.push_subtree(leaves, Digest(rest.array()?));
        }
        let note = str::from_utf8(rest.sized(MAX_NOTE_BYTES)?).ok()?;
        let mut leaves = Vec::new();
        while !rest.0.is_empty() {
            leaves.push(match rest.sized(entry::MAX_BYTES)? {
                [] => Leaf::Archived(Digest(rest.array()?)),
                // A salt alone is this long, and a smaller leaf would take more memory than message.
                bytes if bytes.len() < 32 => return None,
                bytes => Leaf::Entry(bytes),
            });
        }
        (!leaves.is_empty()).then_some(Self { log_id, before, leaves, note })
    }
}

struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn sized(&mut self, limit: usize) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?) as usize;
        self.0.split_off(..length).filter(|_| length <= limit)
    }
}
