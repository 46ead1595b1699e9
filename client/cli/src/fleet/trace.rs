//! `fleet trace`: one task's entries, from every ledger on the stream.

use std::collections::{BTreeMap, BTreeSet};

use ca2ad_audit::select::Selection;
use ca2ad_fleet::{broker::Broker, reader::Reader};
use ca2ad_ledger::{
    entry::{Entry, leaf_hash},
    event::Event as Kind,
};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};
use clap::{Args, builder::NonEmptyStringValueParser};
use serde::Serialize;
use serde_json::json;

use super::{BrokerArgs, reading};
use crate::{
    export::MAX_PASSES,
    failure::{Failure, Result},
    ledger::summary,
    output::{self, Output},
    show, values,
};

const MAX_STEPS: usize = 10_000;

/// Follow one task through every ledger on the broker
#[derive(Args)]
pub struct Trace {
    /// The call that starts it, by its call id, record id or a record's hash
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    task: String,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// A task as the stream has it.
pub struct Found {
    pub reader: Reader,
    pub selection: Selection,
    /// Those with an entry of it.
    pub logs: BTreeSet<LogId>,
    /// The first [`MAX_STEPS`], by the times that the nodes claim.
    steps: BTreeMap<(u64, LogId, u64, Digest), Step>,
}

#[derive(Serialize)]
struct Step {
    time_ms: u64,
    user: String,
    log_id: LogId,
    index: u64,
    hash: Digest,
    agent: Option<String>,
    kind: &'static str,
    summary: String,
}

impl Trace {
    pub async fn run(self, out: Output) -> Result<()> {
        let Found { reader, logs, steps, .. } = find(&self.broker.connect().await?, &[self.task]).await?;
        if steps.len() == MAX_STEPS {
            output::warn(format_args!("only the first {MAX_STEPS} entries are shown; `fleet export --task` has all"));
        }
        let steps: Vec<_> = steps.into_values().collect();
        let cells = |step: &Step| {
            let time = format!("{}.{:03}Z", show::time(step.time_ms / 1000).trim_end_matches('Z'), step.time_ms % 1000);
            let (user, agent) = (show::clean(&step.user), show::clean(step.agent.as_deref().unwrap_or_default()));
            let (log, index) = (show::short(step.log_id), step.index.to_string());
            [time, user, log, index, agent, step.kind.to_owned(), step.summary.clone()]
        };
        let text = reading::columns(["TIME", "USER", "LOG", "ENTRY", "AGENT", "KIND", ""], steps.iter().map(cells));
        out.print(text, &json!({"entries": steps, "logs": logs, "skipped": reading::skipped(&reader)}))
    }
}

/// Reads the stream again for as long as a pass finds a hop that an earlier entry may belong to.
pub async fn find(broker: &Broker, tasks: &[String]) -> Result<Found> {
    let mut selection = Selection::of_tasks(tasks.iter().map(|name| values::trimmed(name).to_owned()).collect());
    let (mut logs, mut steps, mut passes) = (BTreeSet::new(), BTreeMap::new(), 0);
    let reader = loop {
        let reader = reading::read(broker, None, |origin, event| {
            for (index, bytes) in reading::entries(&event) {
                let (Ok(entry), hash, log_id) = (Entry::from_bytes(bytes), leaf_hash(bytes), origin.history.log_id)
                else {
                    continue;
                };
                // A chain's document is in every ledger that the chain was ever used with.
                if !selection.survey(hash, &entry) || matches!(entry.event, Kind::Document(_)) {
                    continue;
                }
                let (user, kind, summary) =
                    (origin.node.to_owned(), entry.event.kind(), summary::of_event(&entry.event));
                let Entry { time_ms, agent, .. } = entry;
                logs.insert(log_id);
                let step = Step { time_ms, user, log_id, index, hash, agent, kind, summary };
                steps.insert((time_ms, log_id, index, hash), step);
                if steps.len() > MAX_STEPS {
                    steps.pop_last();
                }
            }
        });
        let reader = reader.await?;
        passes += 1;
        if selection.is_settled() {
            break reader;
        }
        if passes == MAX_PASSES {
            output::warn(format_args!("the task had not ended after {MAX_PASSES} passes, so hops may be left out"));
            break reader;
        }
    };
    if logs.is_empty() {
        return Err(Failure::new("NOT_FOUND", "no entry on the stream is of that task"));
    }
    Ok(Found { reader, selection, logs, steps })
}
