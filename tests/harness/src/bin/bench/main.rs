//! Measures ca2ad beside the Python reference. `tests/bench` runs it, and docs/benchmark.md has the method.

mod attested;
mod audit;
mod backend;
mod caller;
mod calls;
mod connection;
mod figures;
mod filler;
mod fleet;
mod load;
mod mandates;
mod plot;
mod primitives;
mod rows;
mod scale;
mod servers;
mod targets;
mod usage;

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use serde_json::{Map, Value, json};

use crate::{
    rows::{BUSY, Case, Row, Server},
    targets::Targets,
};

/// Measures ca2ad beside the Python reference.
#[derive(Parser)]
#[command(name = "tests/bench", bin_name = "tests/bench")]
struct Options {
    /// Ends with one line of JSON.
    #[arg(long)]
    json: bool,
    /// One short round on debug binaries, which shows only that the benchmark works.
    #[arg(long)]
    quick: bool,
    /// How often each row is measured.
    #[arg(long, default_value_t = 5, default_value_if("quick", "true", "1"), value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// Calls in each measurement of the usual call; other rows make fewer. All must be made within a challenge's lifetime of ten minutes.
    #[arg(long, default_value_t = 2000, default_value_if("quick", "true", "100"), value_parser = value_parser!(u16).range(100..))]
    calls: u16,
    /// A folder on the disk that the ledger should sync to [default: the build's folder].
    #[arg(long)]
    disk: Option<PathBuf>,
    /// Leaves out the attested calls, whose simulators need FUSE.
    #[arg(long)]
    no_attestation: bool,
    /// Entries in the larger audit. Each takes about 2 KiB of the disk. 0 leaves the audit out.
    #[arg(long, default_value_t = 1_000_000, default_value_if("quick", "true", "800"))]
    audit_entries: u64,
    /// Entries in the larger of two ledgers. Each takes about 2 KiB of the disk. 0 leaves them out.
    #[arg(long, default_value_t = 1_000_000, default_value_if("quick", "true", "1000"))]
    scale_entries: u64,
    /// Measures only those ledgers.
    #[arg(long)]
    only_scale: bool,
    /// Measures only the audit.
    #[arg(long)]
    only_audit: bool,
    /// Measures only the AP2 chain, which needs no server and no disk.
    #[arg(long)]
    only_mandates: bool,
    /// Measures only what syncing costs, and how long a revocation takes to reach ten nodes.
    #[arg(long)]
    only_fleet: bool,
    /// Leaves that out, and so needs no nats-server.
    #[arg(long, conflicts_with = "only_fleet")]
    no_fleet: bool,
    /// Measures only the calls of these servers.
    #[arg(long, value_delimiter = ',')]
    server: Vec<Server>,
    /// Measures only these calls.
    #[arg(long, value_delimiter = ',')]
    case: Vec<Case>,
    /// Measures only the calls, with these numbers of clients [default: 1,64].
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u16).range(1..=200))]
    clients: Vec<u16>,
    /// Draws the calls' CPU in this SVG file [default: benchmark.svg in the build's folder].
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Has `perf record` write the last measurement's server to this file.
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
    /// The reference's listen queue. It ships with 5, which leaves most of 64 clients waiting for TCP's retries.
    #[arg(long, default_value_t = 128)]
    reference_backlog: u16,
}

// One thread leaves the other cores to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let only_calls = !(options.server.is_empty() && options.case.is_empty() && options.clients.is_empty());
    let is_whole =
        !(only_calls || options.only_scale || options.only_audit || options.only_mandates || options.only_fleet);
    let rows = options.rows();
    ensure!(!rows.is_empty(), "no row has that server, case and number of clients");
    let built = env::current_exe()?.parent().context("this program is in no folder")?.to_owned();
    let disk = options.disk.as_ref().unwrap_or(&built);
    ensure!(
        options.quick || options.only_mandates || !usage::is_in_memory(disk)?,
        "{} is in memory, where a sync costs nothing: name a real disk with --disk",
        disk.display()
    );

    let (mut targets, mut figures, mut json) = (Targets::default(), String::new(), Map::new());
    if is_whole || only_calls {
        let calls = calls::measure(&options, disk, rows).await?;
        targets.add_calls(&calls);
        figures += &calls.to_string();
        json = calls.to_json();
        let file = options.plot.clone().unwrap_or(built.join("benchmark.svg"));
        fs::write(&file, plot::svg(&calls)?).with_context(|| format!("cannot write {}", file.display()))?;
    }
    let mut add = |name: &str, part: Option<(String, Value)>| {
        let (text, value) = part.unwrap_or_default();
        figures += &text;
        json.insert(name.to_owned(), value);
    };
    let (rounds, calls) = (options.rounds, options.calls);
    if (is_whole || options.only_scale) && options.scale_entries > 0 {
        let scale = scale::measure(disk, options.scale_entries.max(1000), rounds, calls.into()).await;
        let scale = scale.context("the large ledger")?;
        scale.judge(&mut targets);
        add("scale", Some(printed(scale)));
    }
    if (is_whole && !options.no_fleet) || options.only_fleet {
        let fleet = fleet::measure(disk, rounds, calls.into()).await.context("the fleet")?;
        fleet.judge(&mut targets);
        add("fleet", Some(printed(fleet)));
    }
    let attested = match is_whole && !options.no_attestation {
        true => Some(attested::measure(disk, rounds, calls.into()).await.context("attested calls")?),
        false => None,
    };
    add("attested", attested.map(printed));
    let audit = || audit::measure(disk, options.audit_entries.max(160), if options.quick { 0.1 } else { 3.0 });
    let audit = ((is_whole || options.only_audit) && options.audit_entries > 0).then(audit);
    add("audit", audit.transpose().context("the audit")?.map(printed));
    let mandates = (is_whole || options.only_mandates).then(|| mandates::measure(rounds, calls.into()));
    add("mandates", mandates.transpose().context("the AP2 chain")?.map(printed));

    if options.quick {
        println!("A quick run on debug binaries: these figures mean nothing.\n");
    }
    print!("{targets}{figures}");
    if options.json {
        println!("{}", Value::from(json));
    }
    Ok(())
}

fn printed(part: impl ToString + serde::Serialize) -> (String, Value) {
    (part.to_string(), json!(part))
}

impl Options {
    fn rows(&self) -> Vec<Row> {
        fn allows<T: PartialEq>(chosen: &[T], value: T) -> bool {
            chosen.is_empty() || chosen.contains(&value)
        }
        let mut clients: Vec<_> = self.clients.iter().copied().map(usize::from).collect();
        clients.sort_unstable();
        clients.dedup();
        let mut rows = Row::all(if clients.is_empty() { &[1, BUSY] } else { &clients });
        let chosen: Vec<_> = rows.iter().copied().filter(|row| allows(&self.case, row.case)).collect();
        rows.retain(|&row| {
            allows(&self.server, row.server) && chosen.iter().any(|&it| row == it || row == it.baseline())
        });
        rows
    }
}
