//! What the verbs share that read the stream to its end.

use std::array;

use ca2ad_fleet::{
    broker::Broker,
    history::Event,
    reader::{Counts, Origin, Reader},
};
use ca2ad_ledger::stream::Leaf;
use ca2ad_profile::extension::identity::LogId;
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    output,
};

/// One long cell must not widen every line.
const MAX_PADDED: usize = 64;

/// Reads one log or all of them, as far as the stream reaches now.
pub async fn read(broker: &Broker, only: Option<LogId>, mut each: impl FnMut(Origin, Event)) -> Result<Reader> {
    let mut reader = Reader::new(broker.clone(), only);
    reader.read_all(&mut each).await?;
    // A forged batch leaves a history with nothing in it.
    reader.logs.retain(|_, history| !history.branches.is_empty());
    match only {
        Some(log) if reader.logs.is_empty() => {
            Err(Failure::new("NOT_FOUND", format_args!("the stream has no start of the log {log}")))
        }
        _ => Ok(reader),
    }
}

/// The entries that an event brings, each with its index.
pub fn entries<'a>(event: &Event<'a>) -> impl Iterator<Item = (u64, &'a [u8])> + use<'a> {
    let (first, leaves, filled) = match *event {
        Event::Entries { first, leaves, .. } => (first, leaves, None),
        Event::Filled { index, entry, .. } => (index, &[][..], Some((index, entry))),
        Event::Stray { .. } => (0, &[][..], None),
    };
    let whole =
        |(index, leaf): (u64, &Leaf<'a>)| if let Leaf::Entry(bytes) = leaf { Some((index, *bytes)) } else { None };
    (first..).zip(leaves).filter_map(whole).chain(filled)
}

/// Warns of what was skipped, and returns the counts as JSON.
pub fn skipped(reader: &Reader) -> Value {
    let (Counts { duplicate, forged, malformed, newer, early, .. }, waiting) = (reader.counts, reader.waiting());
    if forged + malformed > 0 {
        output::warn(format_args!("messages were skipped: {forged} forged and {malformed} malformed"));
    }
    if newer > 0 {
        output::warn(format_args!("messages of a later release were skipped: {newer}; use a newer ca2actl"));
    }
    if waiting > 0 {
        output::warn(format_args!("batches follow something that the stream lacks, or are forged: {waiting}"));
    }
    json!({"forged": forged, "malformed": malformed, "newer": newer, "duplicate": duplicate, "early": early,
        "waiting": waiting})
}

/// The cells must be safe to print.
pub fn columns<const N: usize>(head: [&str; N], body: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(body).collect();
    let widths: [usize; N] = array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).fold(0, usize::max));
    let line = |row: &[String; N]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}", width.min(MAX_PADDED))).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
