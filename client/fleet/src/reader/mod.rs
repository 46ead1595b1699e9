//! Reads the stream, and gives each branch's entries once and in order. No message can stop it.

pub mod batches;
mod fetch;
mod replay;

use std::{collections::BTreeMap, ops::RangeInclusive, time::SystemTime};

use ca2ad_ledger::stream::StreamError;
use ca2ad_profile::extension::identity::LogId;
use serde::Serialize;

use self::batches::{Batches, Step, Whole};
use crate::{
    Result,
    broker::Broker,
    history::{BranchId, Event, History, Outcome},
};

pub struct Reader {
    batches: Batches,
    pub logs: BTreeMap<LogId, History>,
    pub counts: Counts,
    /// The sequences of batches that came early and whose turn has come, the next one last.
    again: Vec<u64>,
    fills: BTreeMap<(LogId, BranchId), Vec<Fill>>,
}

/// A batch that had entries of which a branch had only hashes.
struct Fill {
    indexes: RangeInclusive<u64>,
    sequence: u64,
}

/// Where an event came from. The broker could have made up the node's name and the time.
pub struct Origin<'a> {
    pub history: &'a History,
    pub node: &'a str,
    pub stored_at: Option<SystemTime>,
}

/// What became of the batches and other messages that were read.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub taken: u64,
    pub duplicate: u64,
    pub forged: u64,
    pub malformed: u64,
    /// Of a format that this release does not know.
    pub newer: u64,
    /// It came before its turn, and is counted again then.
    pub early: u64,
}

impl Reader {
    /// Of one log, or of all.
    pub fn new(broker: Broker, only: Option<LogId>) -> Self {
        let (batches, counts) = (Batches::new(broker, only, None), Counts::default());
        Self { batches, logs: BTreeMap::new(), counts, again: Vec::new(), fills: BTreeMap::new() }
    }

    /// Reads one message, and returns `false` if there is none yet. After an error, call it again: nothing is lost.
    pub async fn step(&mut self, each: &mut impl FnMut(Origin, Event)) -> Result<bool> {
        let whole = match self.again.last() {
            Some(&sequence) => {
                let whole = self.batches.at(sequence).await?;
                self.again.pop();
                whole
            }
            None => match self.batches.step().await? {
                Step::End => return Ok(false),
                Step::Piece => None,
                Step::Whole(whole) => Some(whole),
            },
        };
        if let Some(whole) = whole {
            self.take(&whole, each);
        }
        Ok(true)
    }

    /// Reads as far as the stream reaches now. It waits out a change of the broker's leader.
    pub async fn read_all(&mut self, each: &mut impl FnMut(Origin, Event)) -> Result<()> {
        let end = self.batches.broker.last_sequence().await?;
        while !(self.again.is_empty() && self.batches.has_passed(end)) && self.step_patiently(each).await? {}
        Ok(())
    }

    /// How many batches still wait for their turn: forgeries, or a sign that the stream lacks something.
    pub fn waiting(&self) -> usize {
        self.batches.waiting() + self.logs.values().map(History::waiting).sum::<usize>()
    }

    async fn step_patiently(&mut self, each: &mut impl FnMut(Origin, Event)) -> Result<bool> {
        fetch::patiently(async || self.step(each).await).await
    }

    fn take(&mut self, whole: &Whole, each: &mut impl FnMut(Origin, Event)) {
        let (batch, node) = match whole.decode() {
            Ok(decoded) => decoded,
            Err(StreamError::Version(_)) => return self.counts.newer += 1,
            Err(StreamError::Malformed) => return self.counts.malformed += 1,
        };
        let history = self.logs.entry(batch.log_id).or_insert_with(|| History::new(batch.log_id));
        let outcome = history.offer(&batch, whole.sequence, &mut |history, event| {
            if let Event::Filled { branch, index, .. } = event {
                let fills = self.fills.entry((history.log_id, branch)).or_default();
                let earlier = fills.pop_if(|fill| fill.sequence == whole.sequence);
                let first = earlier.map_or(index, |fill| *fill.indexes.start());
                fills.push(Fill { indexes: first..=index, sequence: whole.sequence });
            }
            each(Origin { history, node, stored_at: whole.stored_at }, event);
        });
        self.again.extend(history.take_ready().into_iter().rev());
        match outcome {
            Outcome::Taken => self.counts.taken += 1,
            Outcome::Duplicate => self.counts.duplicate += 1,
            Outcome::Early => self.counts.early += 1,
            Outcome::Forged => self.counts.forged += 1,
        }
    }
}
