//! The administrator's documents in the broker's bucket. Nothing there is trusted: each node's daemon verifies what it is given.
//!
//! A node finds each document by the serial that it has, so no order of arrival matters and it keeps no place.

mod outbox;

use async_nats::jetstream::{ErrorCode, response::Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use ca2ad_admin::document::{MAX_BYTES, Target};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::outbox::{Outbox, Published};
use crate::{
    Error, Result,
    broker::{BUCKET, Broker},
};

/// Where nodes ask for heartbeats. Nothing stores it.
pub const HEARTBEAT_SUBJECT: &str = "ca2ad.heartbeat";

const VERSION: u64 = 1;
/// Within the least `max_payload` that a sync service accepts. A shorter part is a document's last.
const PART_BYTES: usize = 60 << 10;
const MAX_INDEX_BYTES: usize = 1 << 10;

/// What the bucket claims to have for a target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    version: u64,
    /// The serial of the document that needs none before it, or 0.
    base: u64,
    pub last: u64,
}

#[derive(Deserialize)]
struct Answer {
    message: Stored,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(default)]
    data: String,
}

impl Index {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let index: Self = serde_json::from_slice(bytes.get(..bytes.len().min(MAX_INDEX_BYTES))?).ok()?;
        (index.version == VERSION).then_some(index)
    }

    /// What to pass to [`Broker::document`] for a node with this serial.
    pub fn next_after(&self, serial: u64) -> u64 {
        if serial < self.base { 0 } else { serial }
    }
}

/// Whoever subscribes to it hears each new index as it is put.
pub fn index_subject(target: &Target) -> String {
    subject(target, "index")
}

fn part_subject(target: &Target, after: u64, part: usize) -> String {
    subject(target, &format!("{after}.{part}"))
}

fn subject(target: &Target, rest: &str) -> String {
    // A dot in a group's name would split the key.
    format!("$KV.{BUCKET}.{}.{rest}", target.to_string().replace('.', "=").replace(':', "."))
}

impl Broker {
    pub async fn index(&self, target: &Target) -> Result<Option<Vec<u8>>> {
        self.get(&index_subject(target)).await
    }

    /// What the bucket has for the document that follows this serial.
    pub async fn document(&self, target: &Target, after: u64) -> Result<Option<Vec<u8>>> {
        let mut document = Vec::new();
        for number in 0..=MAX_BYTES / PART_BYTES {
            let Some(part) = self.get(&part_subject(target, after, number)).await? else { return Ok(None) };
            document.extend(&part);
            if part.len() != PART_BYTES {
                break;
            }
        }
        Ok(Some(document))
    }

    /// Puts what the bucket lacks of these documents or has otherwise, and returns how many values that was. The index
    /// goes last, since it wakes the nodes.
    pub async fn put_documents(&self, series: &[Published], documents: &[Published]) -> Result<usize> {
        let (Some(first), Some(last)) = (series.first(), series.last()) else { return Ok(0) };
        let (target, mut changed) = (&last.body().target, 0);
        for document in documents {
            let bytes = &document.bytes;
            for number in 0..=bytes.len() / PART_BYTES {
                let part = &bytes[number * PART_BYTES..bytes.len().min((number + 1) * PART_BYTES)];
                let subject = part_subject(target, document.body().after.unwrap_or_default(), number);
                if self.get(&subject).await?.as_deref() != Some(part) {
                    self.put(subject, part).await?;
                    changed += 1;
                }
            }
        }
        let base = if first.body().after.is_none() { first.body().serial } else { 0 };
        let index = json!(Index { version: VERSION, base, last: last.body().serial }).to_string();
        if changed > 0 || self.index(target).await?.as_deref() != Some(index.as_bytes()) {
            self.put(index_subject(target), index.as_bytes()).await?;
            changed += 1;
        }
        Ok(changed)
    }

    /// Not through a watch, which a stored value with a malformed header would break for good.
    async fn get(&self, subject: &str) -> Result<Option<Vec<u8>>> {
        let (action, request) = ("read the bucket", json!({"last_by_subj": subject}));
        let answer = self.jetstream.request(format!("STREAM.MSG.GET.KV_{BUCKET}"), &request).await;
        match answer.map_err(Error::of_broker(action))? {
            Response::Ok(Answer { message }) => {
                BASE64_STANDARD.decode(message.data).map(Some).map_err(Error::of_broker(action))
            }
            Response::Err { error } if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => Ok(None),
            Response::Err { error } => Err(Error::of_broker(action)(error)),
        }
    }

    async fn put(&self, subject: String, value: &[u8]) -> Result<()> {
        let action = "write to the bucket";
        let sent = self.jetstream.publish(subject, value.to_vec().into()).await.map_err(Error::of_broker(action))?;
        sent.await.map(drop).map_err(Error::of_broker(action))
    }
}
