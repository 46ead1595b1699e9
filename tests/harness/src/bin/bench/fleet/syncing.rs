//! Two like daemons take the same calls in turn, and one of them has a sync service.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use ca2ad_fleet::broker::{Broker, STREAM};
use ca2ad_ledger::stream::Message;
use ca2ad_tests::{Administrator, Brokers, Process, Signal, wait_for};
use serde::Serialize;
use tokio::time::sleep;

use super::messages::{self, Messages};
use crate::{
    caller::Caller,
    figures::Spread,
    load::{self, Batch},
    rows::{BUSY, Case, Row, Server},
    servers::Daemon,
    usage::{self, microseconds_each},
};

/// A name, the clients, each one's pause between calls, and what divides the usual number of calls.
const LOADS: [(&str, usize, Duration, usize); 3] = [
    ("64 clients", BUSY, Duration::ZERO, 1),
    ("1 client", 1, Duration::ZERO, 1),
    ("10 calls a second", 1, Duration::from_millis(100), 40),
];

/// The service takes a second to send the last entries. Both daemons get that long for whatever they have put off.
const TAIL: Duration = Duration::from_millis(1100);

/// For each call, over the rounds.
#[derive(Serialize)]
pub struct Load {
    pub name: &'static str,
    pub alone_us: Spread,
    pub daemon_us: Spread,
    pub service_us: Spread,
    /// Both of those, over `alone_us` in the same round.
    pub added_percent: Spread,
    /// With what they use when idle, and for the witness's reads.
    pub brokers_us: Spread,
    pub witness_us: Spread,
    pub bytes: Spread,
    pub entries_per_message: Spread,
}

/// Sending a whole ledger from an idle daemon, for each entry. No difference of two noisy figures is in it.
#[derive(Clone, Copy, Serialize)]
pub struct Backlog {
    pub entries: u64,
    pub daemon_us: f64,
    pub service_us: f64,
}

#[derive(Default)]
struct Sample {
    alone_us: f64,
    daemon_us: f64,
    service_us: f64,
    brokers_us: f64,
    witness_us: f64,
    bytes: f64,
    entries_per_message: f64,
}

struct Bench<'a> {
    brokers: &'a Brokers,
    operator: Broker,
    caller: Caller,
    alone: Daemon,
    synced: Daemon,
    service: Process,
    witness: Process,
    /// The witness's note on the synced log.
    cosigned: PathBuf,
}

pub async fn measure(
    brokers: &Brokers,
    disk: &Path,
    rounds: u16,
    calls: usize,
) -> Result<(Vec<Load>, Messages, Backlog)> {
    let (caller, administrator) = (Caller::new()?, Administrator::generate());
    let start = async || {
        let mut daemon = Daemon::new(disk, caller.root())?;
        // So that the service watches for documents too.
        administrator.pin(&mut daemon.node);
        daemon.node.start().await;
        load::warm_up(&daemon.target(Case::Usual), &caller, row(1), calls.div_ceil(10)).await.map(|()| daemon)
    };
    let (alone, synced) = (start().await?, start().await?);
    let service = Process::spawn(&mut brokers.sync("node-11", &synced.node));
    let folder = tempfile::Builder::new().prefix("bench-").tempdir_in(disk)?;
    let mut witness = brokers.ctl("witness", "witness --name witness.example/bench");
    let witness = Process::spawn(witness.env("STATE_DIRECTORY", folder.path()));
    let log_id = synced.node.status().await.log_id;
    let cosigned = folder.path().join(format!("cosigned/{}.note", log_id.rsplit(':').next().unwrap_or_default()));
    let operator = brokers.connect("operator").await;
    let mut bench = Bench { brokers, operator, caller, alone, synced, service, witness, cosigned };
    bench.witnessed().await?;

    let mut samples: [Vec<Sample>; LOADS.len()] = Default::default();
    for round in 0..rounds {
        for ((_, clients, pause, share), samples) in LOADS.into_iter().zip(&mut samples) {
            let (mut sample, calls) = (Sample::default(), calls / share);
            // So that a drift in the machine's speed favours neither.
            for is_synced in [round % 2 == 0, round % 2 == 1] {
                match is_synced {
                    true => bench.with_service(&mut sample, clients, pause, calls).await?,
                    false => sample.alone_us = bench.without(clients, pause, calls).await?,
                }
            }
            samples.push(sample);
        }
    }
    let loads = LOADS.iter().zip(&samples).map(|((name, ..), samples)| Load::of(name, samples)).collect();
    let messages = messages::measure(brokers, &bench.witness, folder.path(), calls / 2).await?;
    Ok((loads, messages, bench.backlog().await?))
}

fn row(clients: usize) -> Row {
    Row { server: Server::Daemon, case: Case::Usual, clients }
}

impl Bench<'_> {
    async fn without(&mut self, clients: usize, pause: Duration, calls: usize) -> Result<f64> {
        let target = self.alone.target(Case::Usual);
        let mut batch = Batch::prepare(&target, &self.caller, row(clients), calls).await?;
        batch.pause = pause;
        let before = usage::settled_cpu(&target.pids).await?[0];
        let done = batch.run().await?;
        sleep(TAIL).await;
        let after = usage::settled_cpu(&target.pids).await?[0];
        load::check(&target, &done).map(|()| microseconds_each(after - before, calls))
    }

    /// The count goes on until the stream has the last entry.
    async fn with_service(&mut self, sample: &mut Sample, clients: usize, pause: Duration, calls: usize) -> Result<()> {
        let target = self.synced.target(Case::Usual);
        let mut batch = Batch::prepare(&target, &self.caller, row(clients), calls).await?;
        batch.pause = pause;
        let (size, node) = (target.ledger_size().await? + calls as u64, [target.pids[0], self.service.id()]);
        let (brokers, witness) = (self.brokers.pids(), self.witness.id());
        let others = || anyhow::Ok([brokers.iter().copied().map(usage::cpu).sum::<Result<_>>()?, usage::cpu(witness)?]);
        // It belongs on another machine, so it takes no core from a busy daemon, and catches up afterwards.
        if pause.is_zero() {
            self.witness.signal(Signal::STOP);
        }
        let (stored, others_before, before) =
            (stored(&self.operator).await?, others()?, usage::settled_cpu(&node).await?);
        let done = batch.run().await?;
        sleep(TAIL).await;
        wait_for("the stream", async || (published(&self.operator).await? >= size).then_some(())).await;
        let after = usage::settled_cpu(&node).await?;
        self.witness.signal(Signal::CONT);
        load::check(&target, &done)?;
        self.witnessed().await?;
        let (others_after, now_stored) = (others()?, self::stored(&self.operator).await?);

        [sample.daemon_us, sample.service_us] = [0, 1].map(|at| microseconds_each(after[at] - before[at], calls));
        [sample.brokers_us, sample.witness_us] =
            [0, 1].map(|at| microseconds_each(others_after[at] - others_before[at], calls));
        sample.bytes = (now_stored.0 - stored.0) as f64 / calls as f64;
        sample.entries_per_message = calls as f64 / (now_stored.1 - stored.1) as f64;
        Ok(())
    }

    async fn backlog(&mut self) -> Result<Backlog> {
        self.witness.signal(Signal::STOP);
        let target = self.alone.target(Case::Usual);
        let (entries, before) = (target.ledger_size().await?, usage::settled_cpu(&target.pids).await?[0]);
        let (pid, messages) = (target.pids[0], stored(&self.operator).await?.1);
        let service = Process::spawn(&mut self.brokers.sync("node-12", &self.alone.node));
        // The other log may be as long.
        wait_for("the stream", async || {
            let has_grown = stored(&self.operator).await.ok()?.1 > messages;
            (published(&self.operator).await? == entries && has_grown).then_some(())
        })
        .await;
        let [daemon_us, service_us] =
            [usage::cpu(pid)? - before, usage::cpu(service.id())?].map(|cpu| microseconds_each(cpu, entries as usize));
        Ok(Backlog { entries, daemon_us, service_us })
    }

    async fn witnessed(&mut self) -> Result<()> {
        let size = self.synced.target(Case::Usual).ledger_size().await?.to_string();
        let has_all = |note: &String| note.lines().nth(1) == Some(&size);
        wait_for("the witness", async || fs::read_to_string(&self.cosigned).ok().filter(has_all)).await;
        Ok(())
    }
}

/// The stream's bytes and messages.
async fn stored(operator: &Broker) -> Result<(u64, u64)> {
    let stream = operator.jetstream.get_stream(STREAM).await.context("the stream does not answer")?;
    Ok((stream.cached_info().state.bytes, stream.cached_info().state.messages))
}

/// Where the stream's last batch ends.
async fn published(operator: &Broker) -> Option<u64> {
    // Each look costs the brokers, whose CPU is counted.
    sleep(Duration::from_millis(100)).await;
    let stream = operator.jetstream.get_stream(STREAM).await.ok()?;
    let last = stream.get_raw_message(stream.cached_info().state.last_sequence).await.ok()?;
    let Ok(Message::Batch(batch)) = Message::decode(&last.payload) else { return None };
    Some(batch.before.size() + batch.leaves.len() as u64)
}

impl Load {
    fn of(name: &'static str, samples: &[Sample]) -> Self {
        let of = |figure: fn(&Sample) -> f64| Spread::of(samples.iter().map(figure));
        Self {
            name,
            alone_us: of(|it| it.alone_us),
            daemon_us: of(|it| it.daemon_us),
            service_us: of(|it| it.service_us),
            added_percent: of(|it| 100.0 * ((it.daemon_us + it.service_us) / it.alone_us - 1.0)),
            brokers_us: of(|it| it.brokers_us),
            witness_us: of(|it| it.witness_us),
            bytes: of(|it| it.bytes),
            entries_per_message: of(|it| it.entries_per_message),
        }
    }
}
