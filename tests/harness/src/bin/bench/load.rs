//! One measurement. The caller's cryptography happens before and after it, so that it is in no figure.

use std::{
    process,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ca2ad_profile::{crypto::random_id, offer::Offer};
use ca2ad_tests::DEADLINE;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    caller::{Caller, Expectation, Subject, appraise},
    servers::{Answer, Connection, Servers},
    usage,
};

pub struct Sample {
    pub subject: Subject,
    pub clients: usize,
    /// Of the server, for each call.
    pub cpu_us: f64,
    /// Of this program, for each call.
    pub generator_cpu_us: f64,
    pub calls_per_second: f64,
    pub p99_ms: f64,
}

/// Requests made ahead from handshakes of their own, and the clients that will send them.
struct Batch {
    connections: Vec<Connection>,
    requests: Vec<Request>,
}

struct Request {
    nonce: String,
    message: Vec<u8>,
    expected: Expectation,
}

struct Done {
    started: Instant,
    ended: Instant,
    nonce: String,
    offer: Vec<u8>,
    answer: Answer,
    expected: Expectation,
}

pub async fn warm_up(servers: &Servers, caller: &Caller, subject: Subject) -> Result<()> {
    Batch::prepare(servers, caller, subject, 4, 100).await?.run().await?.iter().try_for_each(Done::check)
}

pub async fn measure(
    servers: &Servers,
    caller: &Caller,
    subject: Subject,
    clients: usize,
    calls: usize,
) -> Result<Sample> {
    let batch = Batch::prepare(servers, caller, subject, clients, calls).await?;
    let (server, ledger_before) = (servers.pid(subject), servers.ledger_size().await?);

    let (server_before, own_before) = (usage::settled_cpu(server).await?, usage::cpu(process::id())?);
    let start = Instant::now();
    let done = batch.run().await?;
    let own_cpu = usage::cpu(process::id())? - own_before;
    let server_cpu = usage::settled_cpu(server).await? - server_before;

    done.iter().try_for_each(Done::check)?;
    let growth = servers.ledger_size().await? - ledger_before;
    ensure!(
        done.len() == calls && growth == calls as u64 * subject.entries_per_call(),
        "{} of {calls} calls were answered, and the ledger grew by {growth}",
        done.len()
    );

    // After the last call starts the load falls off, and a straggler would count as idle time.
    let full_load_until = done.iter().map(|call| call.started).max().context("no call was made")?;
    let ended_by_then = done.iter().filter(|call| call.ended <= full_load_until).count();
    let mut latencies: Vec<_> = done.iter().map(|call| call.ended - call.started).collect();
    latencies.sort();
    let per_call_us = |cpu: Duration| cpu.as_secs_f64() * 1e6 / calls as f64;
    Ok(Sample {
        subject,
        clients,
        cpu_us: per_call_us(server_cpu),
        generator_cpu_us: per_call_us(own_cpu),
        calls_per_second: ended_by_then as f64 / (full_load_until - start).as_secs_f64(),
        p99_ms: latencies[(calls * 99).div_ceil(100) - 1].as_secs_f64() * 1e3,
    })
}

impl Batch {
    async fn prepare(
        servers: &Servers,
        caller: &Caller,
        subject: Subject,
        clients: usize,
        calls: usize,
    ) -> Result<Self> {
        let connections: Vec<_> = (0..clients).map(|_| servers.connect(subject)).collect();
        let mut requests = Vec::new();
        for connection in connections.iter().cycle().take(calls) {
            let nonce = random_id();
            let offer = Offer::from_bytes(&connection.offer(&nonce).await?)?;
            let (message, expected) = caller.prepare(subject, offer, &nonce)?;
            requests.push(Request { nonce: random_id(), message, expected });
        }
        Ok(Self { connections, requests })
    }

    /// Each client starts a call as soon as its last one has ended.
    async fn run(self) -> Result<Vec<Done>> {
        let queue = Arc::new(Mutex::new(self.requests));
        let mut clients = JoinSet::new();
        for connection in self.connections {
            let queue = Arc::clone(&queue);
            let next = move || queue.lock().expect("no holder panics").pop();
            clients.spawn(async move {
                let mut done = Vec::new();
                while let Some(request) = next() {
                    done.push(timeout(DEADLINE, request.send(&connection)).await.context("a call got no answer")??);
                }
                anyhow::Ok(done)
            });
        }
        let by_client: Result<Vec<_>> = clients.join_all().await.into_iter().collect();
        Ok(by_client?.into_iter().flatten().collect())
    }
}

impl Request {
    /// Neither server keeps anything of a handshake, so its work is the same as if the task answered this one.
    async fn send(self, connection: &Connection) -> Result<Done> {
        let Self { nonce, message, expected } = self;
        let started = Instant::now();
        let offer = connection.offer(&nonce).await?;
        let answer = connection.task(message).await?;
        Ok(Done { started, ended: Instant::now(), nonce, offer, answer, expected })
    }
}

impl Done {
    fn check(&self) -> Result<()> {
        appraise(Offer::from_bytes(&self.offer)?, &self.nonce)?;
        self.expected.check(&self.answer)
    }
}
