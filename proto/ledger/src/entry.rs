//! The envelope of every leaf.

use ca2ad_profile::{
    crypto::{Digest, random_id},
    json,
};
use serde::{Deserialize, Serialize};

use crate::event::Event;

pub const VERSION: u64 = 1;
pub const MAX_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    v: u64,
    /// Keeps a proof's hashes from telling anything about neighbouring entries.
    salt: String,
    /// The node's claim.
    pub time_ms: u64,
    /// Absent from an entry about the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("the entry is {0} bytes, over the limit of {MAX_BYTES}")]
    TooLarge(usize),
    #[error("the entry has format version {0}, and this release reads version {VERSION}")]
    Version(u64),
    #[error("the entry is malformed: {}", .0.escape_debug())]
    Malformed(String),
}

impl Entry {
    pub fn new(time_ms: u64, agent: Option<String>, event: Event) -> Self {
        Self { v: VERSION, salt: random_id(), time_ms, agent, event }
    }

    /// The leaf's bytes: canonical JSON.
    pub fn to_bytes(&self) -> Result<Vec<u8>, EntryError> {
        let bytes = json::canonical_of(self);
        if bytes.len() > MAX_BYTES { Err(EntryError::TooLarge(bytes.len())) } else { Ok(bytes) }
    }

    /// Ignores members that a later release added, and refuses a kind that it does not know.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, EntryError> {
        if bytes.len() > MAX_BYTES {
            return Err(EntryError::TooLarge(bytes.len()));
        }
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let entry = serde_json::from_slice::<Self>(bytes);
        let version =
            entry.as_ref().map(|entry| entry.v).or_else(|_| serde_json::from_slice(bytes).map(|Versioned { v }| v));
        match version {
            Ok(version) if version != VERSION => Err(EntryError::Version(version)),
            _ => entry.map_err(|cause| EntryError::Malformed(cause.to_string())),
        }
    }
}

/// The RFC 6962 hash of a leaf, by which entries name one another.
pub fn leaf_hash(bytes: &[u8]) -> Digest {
    Digest(tlog_tiles::record_hash(bytes).0)
}
