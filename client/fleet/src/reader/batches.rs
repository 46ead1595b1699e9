//! The stream's batches, put together from their parts. Nothing here checks what a batch says.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::{Duration, Instant, SystemTime},
};

use ca2ad_ledger::stream::{Batch, MAX_BATCH_BYTES, Message, StreamError};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};
use futures_util::future::join_all;

use super::fetch::Stored;
use crate::{
    Result,
    broker::{self, Broker},
    trail::Trail,
};

/// How many messages are asked for at once.
const WINDOW: u64 = 8;
/// Of every part but a list's last, so that a list costs few requests for its size.
const MIN_PART_BYTES: usize = 60 << 10;
/// A broker that loses its tail is silent for longer than this.
const TAIL_CHECK: Duration = Duration::from_secs(1);

pub struct Batches {
    pub(super) broker: Broker,
    filter: String,
    is_filtered: bool,
    /// Of the messages that we have read.
    trail: Trail<Place>,
    tail_checked: Option<Instant>,
    fetched: VecDeque<Stored>,
    /// Whether the last fetch found all that it asked for.
    is_behind: bool,
    /// The sequence and size of each part. The broker holds its bytes until a list asks for them.
    parts: HashMap<PartId, (u64, usize)>,
    /// The sequences of lists, by a part that they lack.
    wanted: HashMap<PartId, Vec<u64>>,
    /// The lists for which that part has come.
    completed: Vec<u64>,
}

/// The log on whose subject a part is, and its digest. A reader of one log must find what a reader of all does.
type PartId = (Option<LogId>, Digest);

/// A message's sequence and digest.
pub type Place = (u64, Digest);

pub enum Step {
    /// There is no further message yet.
    End,
    /// A part, or a list that waits for one.
    Piece,
    Whole(Whole),
}

/// The broker could have made up all but what the batch's checkpoint signs.
pub struct Whole {
    pub sequence: u64,
    pub stored_at: Option<SystemTime>,
    subject: String,
    bytes: Vec<u8>,
}

impl Whole {
    /// The batch, and the name of the node on whose subject it is.
    pub fn decode(&self) -> std::result::Result<(Batch<'_>, &str), StreamError> {
        match (Message::decode(&self.bytes)?, broker::parse_subject(&self.subject)) {
            (Message::Batch(batch), Some((node, log_id))) if log_id == batch.log_id => Ok((batch, node)),
            _ => Err(StreamError::Malformed),
        }
    }
}

impl Batches {
    /// Of one log or of all, from the stream's start or after an earlier [`Self::place`].
    pub fn new(broker: Broker, only: Option<LogId>, after: Option<Place>) -> Self {
        let mut trail = Trail::default();
        after.into_iter().for_each(|place| trail.push(place));
        Self {
            broker,
            filter: broker::subject("*", only.map_or_else(|| "*".to_owned(), |log_id| log_id.to_string())),
            is_filtered: only.is_some(),
            trail,
            tail_checked: None,
            fetched: VecDeque::new(),
            is_behind: false,
            parts: HashMap::new(),
            wanted: HashMap::new(),
            completed: Vec::new(),
        }
    }

    /// Reads one message. After an error, call it again: nothing is lost.
    pub async fn step(&mut self) -> Result<Step> {
        let step = self.try_step().await;
        if step.is_err() {
            self.tail_checked = None;
            self.fetched.clear();
        }
        step
    }

    /// The last message that was read.
    pub fn place(&self) -> Option<Place> {
        self.trail.last().copied()
    }

    /// Whether it has given all that it can of the messages up to this one.
    pub fn has_passed(&self, sequence: u64) -> bool {
        self.completed.is_empty() && self.place().map_or(0, |(last, _)| last) >= sequence
    }

    /// How many lists lack a part.
    pub fn waiting(&self) -> usize {
        self.wanted.values().map(Vec::len).sum()
    }

    /// Reads a batch again, if the stream still has it.
    pub async fn at(&self, sequence: u64) -> Result<Option<Whole>> {
        let Some(stored) = self.fetch_exactly(sequence).await? else { return Ok(None) };
        Ok(self.join(stored).await?.ok())
    }

    async fn try_step(&mut self) -> Result<Step> {
        if let Some(&list) = self.completed.last() {
            let step = match self.fetch_exactly(list).await? {
                Some(stored) => self.join_or_wait(stored).await?,
                None => Step::Piece,
            };
            self.completed.pop();
            return Ok(step);
        }
        if self.fetched.is_empty() {
            self.fetch_more().await?;
        }
        let Some(stored) = self.fetched.pop_front() else { return Ok(Step::End) };
        let (sequence, digest) = (stored.sequence, Digest::of(&stored.bytes));
        let step = if let Ok(Message::Part(bytes)) = Message::decode(&stored.bytes) {
            let id = (log_of(&stored.subject), digest);
            self.parts.insert(id, (sequence, bytes.len()));
            self.completed.extend(self.wanted.remove(&id).unwrap_or_default());
            Step::Piece
        } else {
            self.join_or_wait(stored).await?
        };
        self.trail.push((sequence, digest));
        Ok(step)
    }

    async fn fetch_exactly(&self, sequence: u64) -> Result<Option<Stored>> {
        Ok(self.broker.fetch(&self.filter, sequence).await?.filter(|stored| stored.sequence == sequence))
    }

    async fn fetch_more(&mut self) -> Result<()> {
        // A broker that has lost its tail gives those sequences to other messages.
        if self.tail_checked.is_none_or(|at| at.elapsed() > TAIL_CHECK) {
            while let Some((sequence, digest)) = self.place()
                && self.fetch_exactly(sequence).await?.is_none_or(|stored| Digest::of(&stored.bytes) != digest)
            {
                self.trail.pop();
            }
            self.tail_checked = Some(Instant::now());
        }
        let mut next = self.place().map_or(1, |(last, _)| last + 1);
        let window = if self.is_behind && !self.is_filtered { WINDOW } else { 1 };
        self.is_behind = true;
        for fetched in join_all((next..next + window).map(|sequence| self.broker.fetch(&self.filter, sequence))).await {
            match fetched? {
                Some(stored) if stored.sequence < next => {}
                Some(stored) => {
                    next = stored.sequence + 1;
                    self.fetched.push_back(stored);
                }
                None => {
                    self.is_behind = false;
                    break;
                }
            }
        }
        Ok(())
    }

    async fn join_or_wait(&mut self, stored: Stored) -> Result<Step> {
        let sequence = stored.sequence;
        Ok(match self.join(stored).await? {
            Ok(whole) => Step::Whole(whole),
            Err(missing) => {
                self.wanted.entry(missing).or_default().push(sequence);
                Step::Piece
            }
        })
    }

    /// The message itself, or if it is a list the batch that it names, or else a part that the stream lacks.
    /// A list that breaks a limit stays as it is, and so does not decode.
    async fn join(&self, stored: Stored) -> Result<std::result::Result<Whole, PartId>> {
        let mut whole =
            Whole { sequence: stored.sequence, stored_at: stored.time, subject: stored.subject, bytes: stored.bytes };
        let Ok(Message::Parts(digests)) = Message::decode(&whole.bytes) else { return Ok(Ok(whole)) };
        let log = log_of(&whole.subject);
        if let Some(missing) = digests.iter().find(|digest| !self.parts.contains_key(&(log, **digest))) {
            return Ok(Err((log, *missing)));
        }
        let (sequences, sizes): (Vec<_>, Vec<_>) = digests.iter().map(|digest| self.parts[&(log, *digest)]).unzip();
        if digests.iter().collect::<HashSet<_>>().len() < digests.len()
            || sizes.iter().rev().skip(1).any(|size| *size < MIN_PART_BYTES)
            || sizes.iter().sum::<usize>() > MAX_BATCH_BYTES
        {
            return Ok(Ok(whole));
        }
        whole.bytes.clear();
        for (digest, sequence) in digests.into_iter().zip(sequences) {
            let part = self.fetch_exactly(sequence).await?.filter(|part| Digest::of(&part.bytes) == digest);
            match part.as_ref().map(|part| Message::decode(&part.bytes)) {
                Some(Ok(Message::Part(bytes))) => whole.bytes.extend_from_slice(bytes),
                _ => return Ok(Err((log, digest))),
            }
        }
        Ok(Ok(whole))
    }
}

fn log_of(subject: &str) -> Option<LogId> {
    broker::parse_subject(subject).map(|(_, log_id)| log_id)
}
