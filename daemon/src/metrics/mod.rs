//! Prometheus metrics. `docs/monitoring.md` lists them, and says what they give away.
//!
//! Events are counted for the whole process, as they are logged. State is read when someone asks.
//! A label is a word of ours or a name from the config, and never a client's or a peer's text.

mod exposition;
mod rpcs;

use std::{sync::LazyLock, time::Duration};

use ca2ad_ledger::event::CallResult;
use ca2ad_profile::inbound::Decision;
use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
};

pub use self::{exposition::Exposition, rpcs::Measured};

static EVENTS: LazyLock<Events> = LazyLock::new(|| Events {
    decisions: Family::default(),
    calls: Family::default(),
    rpc_seconds: Family::new_with_constructor(seconds),
    rpc_failures: Family::default(),
    limit_refusals: Family::default(),
    sync_seconds: seconds(),
    group_entries: Histogram::new(exponential_buckets(1.0, 2.0, 11)),
});

struct Events {
    decisions: Family<Decided, Counter>,
    calls: Family<Called, Counter>,
    rpc_seconds: Family<[(&'static str, &'static str); 1], Histogram>,
    rpc_failures: Family<Failed, Counter>,
    limit_refusals: Family<Limited, Counter>,
    sync_seconds: Histogram,
    group_entries: Histogram,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Decided {
    agent: String,
    outcome: &'static str,
    code: &'static str,
}

/// Without the code of a refusal, which is the peer's text.
#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Called {
    agent: String,
    outcome: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Failed {
    rpc: &'static str,
    code: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Limited {
    agent: String,
    limit: &'static str,
}

/// Call it once the decision's entry, if it has one, is on disk.
pub fn decided(agent: &str, decision: &Decision) {
    let (outcome, code) = match decision {
        Decision::Admitted(_) => ("admitted", ""),
        Decision::Denied(denial) => ("refused", denial.error.code.name()),
        Decision::Rejected(error) => ("unproven", error.code.name()),
        Decision::Plain => ("plain", ""),
    };
    EVENTS.decisions.get_or_create(&Decided { agent: agent.to_owned(), outcome, code }).inc();
}

/// The outcome of one of the agent's own calls is on disk. Returns its name.
pub fn called(agent: &str, result: CallResult) -> &'static str {
    let outcome = match result {
        CallResult::Accepted => "accepted",
        CallResult::Refused => "refused",
        CallResult::Unknown => "unknown",
    };
    EVENTS.calls.get_or_create(&Called { agent: agent.to_owned(), outcome }).inc();
    outcome
}

/// `limit` is the key under `[limits]`, if there is one. `agent` is empty for a limit of a uid or of the node.
pub fn over_limit(agent: &str, limit: &'static str) {
    EVENTS.limit_refusals.get_or_create(&Limited { agent: agent.to_owned(), limit }).inc();
}

/// One write and its sync put this many entries on disk.
pub fn synced(entries: usize, took: Duration) {
    EVENTS.sync_seconds.observe(took.as_secs_f64());
    EVENTS.group_entries.observe(entries as f64);
}

fn seconds() -> Histogram {
    Histogram::new([5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0])
}

/// Adds what has been counted. Each of `agents` has its admissions from the start, so that a rate sees the first.
pub fn expose_events<'a>(to: &mut Exposition, agents: impl Iterator<Item = &'a String>) {
    for agent in agents {
        drop(EVENTS.decisions.get_or_create(&Decided { agent: agent.clone(), outcome: "admitted", code: "" }));
    }
    drop(EVENTS.limit_refusals.get_or_create(&Limited { agent: String::new(), limit: "connections" }));
    to.add("ca2ad_decisions", "Incoming calls, by how they were decided", EVENTS.decisions.clone());
    to.add("ca2ad_calls", "Outgoing calls, by how they ended", EVENTS.calls.clone());
    to.add("ca2ad_rpc_duration_seconds", "Time from a request to the start of its answer", EVENTS.rpc_seconds.clone());
    to.add("ca2ad_rpc_failures", "RPCs that ended in an error", EVENTS.rpc_failures.clone());
    to.add("ca2ad_limit_refusals", "Requests and connections refused for load", EVENTS.limit_refusals.clone());
    to.add("ca2ad_ledger_sync_duration_seconds", "Time to write and sync one group", EVENTS.sync_seconds.clone());
    to.add("ca2ad_ledger_group_entries", "Entries that shared one sync", EVENTS.group_entries.clone());
}
