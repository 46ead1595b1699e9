//! One measurement. The caller's cryptography happens before and after it, so that it is in no figure.

use std::{
    collections::HashSet,
    path::Path,
    process::{self, Command},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ca2ad_profile::{
    crypto::{Digest, random_id},
    offer::Offer,
};
use ca2ad_tests::{DEADLINE, Process, Signal};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    caller::{Caller, Expectation, appraise},
    connection::{Answer, Connection},
    rows::Row,
    servers::Target,
    usage::{self, microseconds_each},
};

/// One `Release` frees the handles of this many admissions.
const CALLS_PER_RELEASE: usize = 1000;

pub struct Sample {
    pub row: Row,
    /// Of the server, for each call.
    pub cpu_us: f64,
    /// The gateway's part of that.
    pub gateway_cpu_us: f64,
    /// Of this program, for each call.
    pub generator_cpu_us: f64,
    pub calls_per_second: f64,
    pub p99_ms: f64,
}

/// Requests made ahead from handshakes of their own, and the clients that will send them.
pub struct Batch {
    /// How long a client rests after each call.
    pub pause: Duration,
    connections: Vec<Connection>,
    requests: Vec<Request>,
}

struct Request {
    nonce: String,
    message: Vec<u8>,
    expected: Expectation,
    then_releases: bool,
}

pub struct Done {
    started: Instant,
    ended: Instant,
    nonce: String,
    offer: Vec<u8>,
    answer: Answer,
    expected: Expectation,
}

/// Lets a server load its code and size its pools, and the daemon store the chain.
pub async fn warm_up(target: &Target<'_>, caller: &Caller, row: Row, calls: usize) -> Result<()> {
    check(target, &Batch::prepare(target, caller, Row { clients: 4, ..row }, calls).await?.run().await?)
}

/// `perf` is a file for a profile of the server during the calls.
pub async fn measure(
    target: &Target<'_>,
    caller: &Caller,
    row: Row,
    calls: usize,
    perf: Option<&Path>,
) -> Result<Sample> {
    let batch = Batch::prepare(target, caller, row, calls).await?;
    let ledger_before = target.ledger_size().await?;
    let profiler = match perf {
        Some(file) => Some(start_perf(&target.pids, file).await?),
        None => None,
    };

    let (before, own_before) = (usage::settled_cpu(&target.pids).await?, usage::cpu(process::id())?);
    let start = Instant::now();
    let done = batch.run().await?;
    let own_cpu = usage::cpu(process::id())? - own_before;
    let after = usage::settled_cpu(&target.pids).await?;
    if let Some(mut profiler) = profiler {
        profiler.signal(Signal::INT);
        profiler.exit().await;
    }

    check(target, &done)?;
    let growth = target.ledger_size().await? - ledger_before;
    ensure!(
        done.len() == calls && growth == calls as u64 * row.entries_per_call(),
        "{} of {calls} calls were answered, and the ledger grew by {growth}",
        done.len()
    );

    let mut latencies: Vec<_> = done.iter().map(|call| call.ended - call.started).collect();
    latencies.sort();
    let cpu_us: Vec<_> =
        before.iter().zip(after).map(|(before, after)| microseconds_each(after - *before, calls)).collect();
    Ok(Sample {
        row,
        cpu_us: cpu_us.iter().sum(),
        gateway_cpu_us: cpu_us.get(1).copied().unwrap_or(0.0),
        generator_cpu_us: microseconds_each(own_cpu, calls),
        calls_per_second: rate(&done, start, row.clients).context("no call was made")?,
        p99_ms: latencies[(calls * 99).div_ceil(100) - 1].as_secs_f64() * 1e3,
    })
}

/// After the last call starts the load falls off, and a straggler would count as idle time. So the count stops there,
/// unless the calls are too few for that.
fn rate(done: &[Done], start: Instant, clients: usize) -> Option<f64> {
    let until = done.iter().map(|call| if done.len() < 4 * clients { call.ended } else { call.started }).max()?;
    Some(done.iter().filter(|call| call.ended <= until).count() as f64 / (until - start).as_secs_f64())
}

pub fn check(target: &Target<'_>, done: &[Done]) -> Result<()> {
    for call in done {
        appraise(Offer::from_bytes(&call.offer)?, &call.nonce)?;
        call.expected.check(&call.answer)?;
    }
    let opened = match (target.backend, target.node) {
        (Some(backend), _) => backend.take_payloads()?,
        (None, Some(_)) => done.iter().filter_map(|call| call.answer.payload.as_deref().map(Digest::of)).collect(),
        // The reference's server keeps them to itself.
        (None, None) => return Ok(()),
    };
    let sent: HashSet<_> = done.iter().map(|call| call.expected.payload).collect();
    ensure!(
        opened.len() == done.len() && HashSet::from_iter(opened) == sent,
        "the payloads did not each arrive once, as they were sent"
    );
    Ok(())
}

async fn start_perf(pids: &[u32], file: &Path) -> Result<Process> {
    let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
    let mut perf = Process::spawn(Command::new("perf").args(["record", "-g", "-p", &pids.join(","), "-o"]).arg(file));
    // It gives no sign of having attached.
    sleep(Duration::from_secs(1)).await;
    ensure!(perf.is_running(), "perf failed:\n{}", perf.stderr());
    Ok(perf)
}

impl Batch {
    pub async fn prepare(target: &Target<'_>, caller: &Caller, row: Row, calls: usize) -> Result<Self> {
        let connections: Vec<_> = (0..row.clients).map(|_| target.address.connect()).collect();
        let mut requests = Vec::new();
        for (number, connection) in connections.iter().cycle().take(calls).enumerate() {
            let nonce = random_id();
            let offer = Offer::from_bytes(&connection.offer(&nonce).await?)?;
            let (message, expected) = caller.prepare(row.case, offer, &nonce)?;
            let then_releases = (number + 1) % CALLS_PER_RELEASE == 0;
            requests.push(Request { nonce: random_id(), message: connection.frame(message), expected, then_releases });
        }
        Ok(Self { pause: Duration::ZERO, connections, requests })
    }

    /// Each client starts a call as soon as its last one has ended.
    pub async fn run(self) -> Result<Vec<Done>> {
        let queue = Arc::new(Mutex::new(self.requests.into_iter()));
        let mut clients = JoinSet::new();
        for connection in self.connections {
            let queue = Arc::clone(&queue);
            let next = move || queue.lock().expect("no holder panics").next();
            clients.spawn(async move {
                let mut done = Vec::new();
                while let Some(request) = next() {
                    done.push(timeout(DEADLINE, request.send(&connection)).await.context("a call got no answer")??);
                    if !self.pause.is_zero() {
                        sleep(self.pause).await;
                    }
                }
                anyhow::Ok((connection, done))
            });
        }
        let (connections, done): (Vec<_>, Vec<_>) = clients.join_all().await.into_iter().collect::<Result<_>>()?;
        connections[0].release_all().await?;
        Ok(done.into_iter().flatten().collect())
    }
}

impl Request {
    /// No server keeps anything of a handshake, so its work is the same as if the task answered this one.
    async fn send(self, connection: &Connection) -> Result<Done> {
        let Self { nonce, message, expected, then_releases } = self;
        let started = Instant::now();
        let offer = connection.offer(&nonce).await?;
        let answer = connection.task(message).await?;
        let ended = Instant::now();
        if then_releases {
            connection.release_all().await?;
        }
        Ok(Done { started, ended, nonce, offer, answer, expected })
    }
}
