//! What a fleet costs a node, the brokers and a witness, and how fast a revocation spreads.

mod delay;
mod messages;
mod syncing;

use std::{fmt, path::Path};

use anyhow::{Context, Result};
use ca2ad_tests::Brokers;
use serde::Serialize;

use self::{
    delay::Delay,
    messages::Messages,
    syncing::{Backlog, Load},
};
use crate::{
    figures::{Spread, table},
    targets::{Bound, Targets},
};

const SERVERS: usize = 3;

#[derive(Serialize)]
pub struct Fleet {
    loads: Vec<Load>,
    messages: Messages,
    backlog: Backlog,
    revocation: Delay,
}

pub async fn measure(disk: &Path, rounds: u16, calls: usize) -> Result<Fleet> {
    eprintln!("the fleet");
    let brokers = Brokers::start(SERVERS).await;
    let (loads, messages, backlog) = syncing::measure(&brokers, disk, rounds, calls).await.context("syncing")?;
    Ok(Fleet {
        loads,
        messages,
        backlog,
        revocation: delay::measure(&brokers, disk, calls / 10).await.context("revoking")?,
    })
}

impl Fleet {
    pub fn judge(&self, targets: &mut Targets) {
        for load in &self.loads {
            let name = format_args!("Percent that syncing adds to a call's CPU, {}", load.name);
            targets.add(name, Bound::AtMost(15.0), load.added_percent);
        }
        let name = format_args!("A revocation's p99 on {} nodes, ms", self.revocation.nodes);
        targets.add(name, Bound::AtMost(1000.0), Spread::of([self.revocation.p99_ms]));
    }
}

impl fmt::Display for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |load: &Load, figures: &[Spread]| {
            [load.name.to_owned()].into_iter().chain(figures.iter().map(|figure| figure.text(0))).collect()
        };
        writeln!(f, "Syncing, in µs of CPU for each call, which is one entry.\n")?;
        let head = ["Load", "Daemon alone", "Daemon with syncing", "Sync service", "Percent added"];
        let node = |it: &Load| row(it, &[it.alone_us, it.daemon_us, it.service_us, it.added_percent]);
        table(f, &head, self.loads.iter().map(node))?;
        let head = ["Load", "Three brokers", "Witness", "Bytes in the stream", "Entries in a message"];
        let rest = |it: &Load| row(it, &[it.brokers_us, it.witness_us, it.bytes, it.entries_per_message]);
        table(f, &head, self.loads.iter().map(rest))?;
        let Messages { logs, brokers_us, witness_us } = self.messages;
        writeln!(
            f,
            "A message of one entry, to each of {logs} logs, takes {brokers_us:.0} µs in the brokers and {witness_us:.0} µs in the witness.\n"
        )?;
        let Backlog { entries, daemon_us, service_us } = self.backlog;
        writeln!(
            f,
            "Sending a backlog of {entries} entries takes {daemon_us:.1} µs each in the daemon and {service_us:.1} µs in the service.\n"
        )?;
        let Delay { nodes, revocations, median_ms, p99_ms, max_ms } = self.revocation;
        writeln!(
            f,
            "From starting `fleet revoke` until all {nodes} nodes refuse, over {revocations} revocations: median {median_ms:.0} ms, p99 {p99_ms:.0} ms, at most {max_ms:.0} ms.\n"
        )
    }
}
