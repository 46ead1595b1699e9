//! A batch on its way to the writer: encoded on the caller's thread, so that its size is known.

use std::sync::Arc;

use ca2ad_ledger::{
    entry::{Entry, EntryError, leaf_hash},
    event::Event,
    segment::FRAME_HEADER_BYTES,
};
use ca2ad_profile::{crypto::Digest, json};

use super::{Batch, Document, StoreError};
use crate::shares::{Hold, Usage};

/// Of a batch, and of a group of them. With its seal, that stays under the format's limit for a commit.
pub const MAX_BYTES: usize = 16 << 20;
/// More than a document's frame and envelope add to its content, the agent's name aside.
const DOCUMENT_OVERHEAD: usize = 512;

pub struct Encoded {
    pub time_ms: u64,
    pub agent: Option<String>,
    pub documents: Vec<Document>,
    pub leaves: Vec<Leaf>,
    /// The most that it adds to the log.
    pub bytes: usize,
    /// Whose share it counts against, and its part of the queue.
    payer: Option<(Arc<Usage>, Hold)>,
}

pub struct Leaf {
    pub entry: Entry,
    pub bytes: Vec<u8>,
    pub hash: Digest,
}

impl Encoded {
    pub fn new(Batch { time_ms, agent, documents, events }: Batch) -> Result<Self, StoreError> {
        let events = events.into_iter().map(|event| (agent.clone(), event)).collect();
        Self::of_events(time_ms, agent, documents, events)
    }

    /// `agent` is that of the documents. Each event comes with its own.
    pub fn of_events(
        time_ms: u64,
        agent: Option<String>,
        documents: Vec<Document>,
        events: Vec<(Option<String>, Event)>,
    ) -> Result<Self, StoreError> {
        if events.is_empty() || time_ms > json::MAX_INT {
            return Err(StoreError::Invalid("a batch needs an event, and a time of at most 2^53-1".to_owned()));
        }
        let overhead = DOCUMENT_OVERHEAD + json::to_bytes(&agent).len();
        let mut bytes = documents.iter().map(|document| document.bytes() + overhead).sum();
        let mut leaves = Vec::with_capacity(events.len());
        for (agent, event) in events {
            let leaf = Leaf::new(Entry::new(time_ms, agent, event))?;
            bytes += FRAME_HEADER_BYTES + leaf.bytes.len();
            if bytes > MAX_BYTES {
                return Err(StoreError::TooLarge(format!(
                    "the entries are over the limit of {MAX_BYTES} bytes in all"
                )));
            }
            leaves.push(leaf);
        }
        Ok(Self { time_ms, agent, documents, leaves, bytes, payer: None })
    }

    pub(crate) fn paid_by(self, usage: &Arc<Usage>) -> Self {
        usage.add(self.leaves.iter().map(|leaf| FRAME_HEADER_BYTES + leaf.bytes.len()).sum());
        Self { payer: Some((usage.clone(), usage.queued.hold(self.bytes))), ..self }
    }

    pub fn document(&self, document: &Document) -> Result<Leaf, StoreError> {
        // Only now is it known that the log lacks it.
        self.payer.iter().for_each(|(usage, _)| usage.add(document.bytes() + DOCUMENT_OVERHEAD));
        // A chain or a string always reads back.
        Leaf::unchecked(Entry::new(self.time_ms, self.agent.clone(), Event::Document(document.to_event())))
    }
}

impl Leaf {
    fn new(entry: Entry) -> Result<Self, StoreError> {
        let leaf = Self::unchecked(entry)?;
        // An entry that does not read back would stop every later start. The kinds on the path of a call are
        // spared the check: they hold no numbers of their own, and only values whose depth a parser bounded.
        match leaf.entry.event {
            Event::Admission(_) | Event::Refusal(_) | Event::Call(_) => Ok(leaf),
            _ => Ok(Self { entry: Entry::from_bytes(&leaf.bytes).map_err(refused)?, ..leaf }),
        }
    }

    fn unchecked(entry: Entry) -> Result<Self, StoreError> {
        let bytes = entry.to_bytes().map_err(refused)?;
        Ok(Self { entry, hash: leaf_hash(&bytes), bytes })
    }
}

fn refused(cause: EntryError) -> StoreError {
    match cause {
        EntryError::TooLarge(_) => StoreError::TooLarge(cause.to_string()),
        _ => StoreError::Invalid(format!("the entry would not read back: {cause}")),
    }
}
