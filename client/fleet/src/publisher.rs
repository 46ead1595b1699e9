//! Publishes one log's batches in order, and knows how far the broker has them.
//!
//! Nothing that the stream says moves us forward, since others may write to our subject. We keep our own marks, and
//! each message is stored only after its predecessor is shown to be there still. A broker loses only a tail, so the
//! presence of one mark's message vouches for all before it. No message has a `Nats-Msg-Id`, which anyone could use first
//! to have it dropped. Readers drop duplicates.

use std::time::{Duration, Instant};

use async_nats::{
    HeaderMap,
    header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
    jetstream::{
        ErrorCode,
        consumer::{AckPolicy, DeliverPolicy, push},
        publish::PublishAck,
        response::Response,
        stream::ConsumerError,
    },
};
use bytes::Bytes;
use ca2ad_ledger::stream::{self, Message};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    broker::{self, Broker, PATIENCE, STREAM},
    trail::Trail,
};

pub const POSITION_VERSION: u64 = 1;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Enough for the list of the largest batch's parts.
const MIN_MESSAGE_BYTES: usize = 64 << 10;
/// The broker counts headers against its limit.
const HEADER_ROOM: usize = 256;
/// How often an idle log's last message is looked for.
const IDLE_CHECK: Duration = Duration::from_secs(10);
/// How often a consumer that another node holds is asked for.
const TURN: Duration = Duration::from_millis(100);

/// What to keep from one run of the service to the next. An older one, or none, costs only duplicates.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Position {
    pub version: u64,
    pub log_id: LogId,
    marks: Trail<Mark>,
}

/// A size of the log, and its root there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    pub size: u64,
    pub root: Digest,
}

/// A message that the broker acknowledged.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Mark {
    sequence: u64,
    digest: Digest,
    /// Of the last whole batch up to here.
    reach: Option<Reach>,
}

pub struct Publisher {
    broker: Broker,
    subject: String,
    position: Position,
    /// The last sequence on our subject, and when that was so with the last mark's message present.
    confirmed: Option<(u64, Instant)>,
}

impl Position {
    pub fn start(log_id: LogId) -> Self {
        Self { version: POSITION_VERSION, log_id, marks: Trail::default() }
    }
}

impl Publisher {
    pub fn new(broker: Broker, position: Position) -> Self {
        Self { subject: broker::subject(&broker.user, position.log_id), broker, position, confirmed: None }
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    /// Where the next batch must start, or `None` for the log's start. It goes back if the broker has lost messages.
    pub async fn resume(&mut self) -> Result<Option<Reach>> {
        let confirmed = self.confirmed.take();
        if confirmed.is_some_and(|(_, at)| at.elapsed() < IDLE_CHECK) {
            self.confirmed = confirmed;
        } else if self.position.marks.last().is_some() {
            let last = self.last_sequence().await?;
            if confirmed.is_none_or(|(sequence, _)| sequence != last) {
                self.drop_lost_marks(last).await?;
            }
            self.confirmed = Some((last, Instant::now()));
        }
        Ok(self.reach())
    }

    /// For a log that no longer has what [`Self::resume`] gave, as after a restore.
    pub fn step_back(&mut self) {
        self.position.marks.pop();
    }

    /// Publishes the batch that starts where [`Self::resume`] said.
    pub async fn publish(&mut self, batch: Bytes, end: Reach) -> Result<()> {
        let limit = self.broker.client.max_payload().min(MAX_MESSAGE_BYTES);
        if limit < MIN_MESSAGE_BYTES {
            return Err(Error::Broker(format!("the broker's max_payload is {limit}, below {MIN_MESSAGE_BYTES}")));
        }
        if batch.len() <= limit - HEADER_ROOM {
            return self.append(batch, Some(end)).await.map(drop);
        }
        let (mut digests, mut rest) = (Vec::new(), &batch[..]);
        while !rest.is_empty() {
            // Each is shorter than the last, since readers refuse a list that repeats a part.
            let part;
            (part, rest) = rest.split_at(rest.len().min(limit - HEADER_ROOM - stream::HEADER_BYTES - digests.len()));
            digests.push(self.append(Message::Part(part).encode().into(), self.reach()).await?);
        }
        self.append(Message::Parts(digests).encode().into(), Some(end)).await.map(drop)
    }

    fn reach(&self) -> Option<Reach> {
        self.position.marks.last()?.reach
    }

    async fn append(&mut self, message: Bytes, reach: Option<Reach>) -> Result<Digest> {
        let stored = match self.confirmed.take() {
            Some((last @ 1.., _)) => self.send(message.clone(), Some(last)).await?.ok(),
            _ => None,
        };
        // Somebody else wrote to the subject, or its tail is gone. A flood could defeat every conditional write.
        let sequence = match stored {
            Some(sequence) => sequence,
            None => {
                let stored = self.send(message.clone(), None).await?;
                let sequence = stored.map_err(|_| Error::Broker("the broker refused a message out of turn".into()))?;
                if let Some(&previous) = self.position.marks.last()
                    && !(previous.sequence < sequence && self.is_stored(previous).await?)
                {
                    return Err(Error::Broker("the broker has lost messages that it acknowledged".into()));
                }
                sequence
            }
        };
        let digest = Digest::of(&message);
        self.position.marks.push(Mark { sequence, digest, reach });
        self.confirmed = Some((sequence, Instant::now()));
        Ok(digest)
    }

    async fn drop_lost_marks(&mut self, last: u64) -> Result<()> {
        let had = self.reach();
        while let Some(&mark) = self.position.marks.last()
            && !(mark.sequence <= last && self.is_stored(mark).await?)
        {
            self.position.marks.pop();
        }
        if self.reach() != had {
            let from = self.reach().map_or(0, |reach| reach.size);
            tracing::warn!(from, "the broker lacks entries that it acknowledged, so they are sent again");
        }
        Ok(())
    }

    /// Asked with a write that must fail, as a node may not read the stream at large.
    async fn last_sequence(&self) -> Result<u64> {
        let refused = self.send(Bytes::new(), Some(i64::MAX as u64)).await?.err();
        refused.ok_or_else(|| Error::Broker("the broker ignores the expected sequence of a message".into()))
    }

    /// The message's sequence, or else the subject's last if that is not `after`.
    async fn send(&self, message: Bytes, after: Option<u64>) -> Result<std::result::Result<u64, u64>> {
        let mut headers = HeaderMap::new();
        if let Some(after) = after {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
        }
        let action = "publish to the stream";
        let answer = self.broker.client.request_with_headers(self.subject.clone(), headers, message).await;
        let answer = answer.map_err(Error::of_broker(action))?;
        match serde_json::from_slice(&answer.payload).map_err(Error::of_broker(action))? {
            Response::Ok(PublishAck { sequence, .. }) => Ok(Ok(sequence)),
            Response::Err { error } => {
                let text = error.to_string();
                let last = text.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
                let last = last.filter(|_| error.error_code() == ErrorCode::STREAM_WRONG_LAST_SEQUENCE);
                last.map(Err).ok_or_else(|| Error::of_broker(action)(text))
            }
        }
    }

    /// Reads one message back. A consumer is the only way to read that the broker can confine to one subject.
    async fn is_stored(&self, mark: Mark) -> Result<bool> {
        let (client, action) = (&self.broker.client, "read back from the stream");
        let inbox = client.new_inbox();
        let mut delivered = client.subscribe(inbox.clone()).await.map_err(Error::of_broker(action))?;
        let config = push::Config {
            name: Some(self.broker.user.clone()),
            deliver_subject: inbox,
            filter_subject: self.subject.clone(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: mark.sequence },
            // We never acknowledge, so we get one message.
            ack_policy: AckPolicy::Explicit,
            max_ack_pending: 1,
            inactive_threshold: PATIENCE,
            memory_storage: true,
            ..Default::default()
        };
        let created = self.create_consumer(&config).await;
        // A stranger's message in that place may be one that the client cannot even parse, so silence means no.
        let message = match created {
            Ok(()) => Ok(tokio::time::timeout(PATIENCE, delivered.next()).await.ok().flatten()),
            Err(cause) => Err(Error::of_broker(action)(cause)),
        };
        // Ours, or one that has been in the way for too long. If this fails, ours expires.
        self.broker.jetstream.delete_consumer_from_stream(&self.broker.user, STREAM).await.ok();
        let message = message?;
        let is_in_place = |reply: &str| reply.split('.').nth(5).and_then(|at| at.parse().ok()) == Some(mark.sequence);
        Ok(message.is_some_and(|message| {
            message.reply.is_some_and(|reply| is_in_place(&reply)) && Digest::of(&message.payload) == mark.digest
        }))
    }

    /// The broker lets a user have one consumer, under the user's name, so nodes that share a user take turns.
    async fn create_consumer(&self, config: &push::Config) -> std::result::Result<(), ConsumerError> {
        let start = Instant::now();
        loop {
            match self.broker.jetstream.create_consumer_on_stream(config.clone(), STREAM).await {
                Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(TURN).await,
                created => return created.map(drop),
            }
        }
    }
}
