//! Measures ca2ad beside the Python reference. `tests/bench` runs it, and docs/benchmark.md has the method.

mod attested;
mod audit;
mod caller;
mod load;
mod mandates;
mod report;
mod servers;
mod usage;

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};

use crate::{
    caller::{Caller, Subject},
    report::{Memory, Report},
    servers::Servers,
};

const CLIENTS: [usize; 2] = [1, 64];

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
    /// Calls in each measurement. All must be made within a challenge's lifetime of ten minutes.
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
    /// Measures only the audit.
    #[arg(long)]
    only_audit: bool,
    /// Measures only the AP2 chain, which needs no server and no disk.
    #[arg(long)]
    only_mandates: bool,
    /// The reference's listen queue. It ships with 5, which leaves most of 64 clients waiting for TCP's retries.
    #[arg(long, default_value_t = 128)]
    reference_backlog: u16,
}

// One thread leaves the other cores to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let mandates = mandates::measure(options.rounds, options.calls.into()).context("the AP2 chain")?;
    if options.only_mandates {
        print!("{mandates}");
        if options.json {
            println!("{}", serde_json::json!({"mandates": mandates}));
        }
        return Ok(());
    }
    let built = env::current_exe()?.parent().context("this program is in no folder")?.to_owned();
    let disk = options.disk.as_ref().unwrap_or(&built);
    ensure!(
        options.quick || !usage::is_in_memory(disk)?,
        "{} is in memory, where a sync costs nothing: name a real disk with --disk",
        disk.display()
    );

    let audit = || audit::measure(disk, options.audit_entries.max(160), if options.quick { 0.1 } else { 3.0 });
    let audit = (options.audit_entries > 0).then(audit).transpose().context("the audit")?;
    if options.only_audit {
        audit.iter().for_each(|audit| print!("{audit}"));
        if options.json {
            println!("{}", serde_json::json!({"audit": audit}));
        }
        return Ok(());
    }

    let caller = Caller::new()?;
    let servers = Servers::start(disk, caller.root(), options.reference_backlog).await?;
    let at_start = resident(&servers).await?;
    // Lets both load their code and size their pools, and ca2ad store the chain.
    for subject in Subject::ALL {
        load::warm_up(&servers, &caller, subject).await.with_context(|| format!("warming up {subject}"))?;
    }

    let mut samples = Vec::new();
    let mut order = Subject::ALL;
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for clients in CLIENTS {
            for subject in order {
                let sample = load::measure(&servers, &caller, subject, clients, options.calls.into()).await;
                samples.push(sample.with_context(|| format!("{subject}, with {clients} clients"))?);
            }
        }
        order.rotate_left(1);
    }

    let report = Report { calls: options.calls, samples, at_start, after_load: resident(&servers).await? };
    drop(servers);
    let attested = match options.no_attestation {
        true => None,
        false => Some(attested::measure(disk, options.rounds, options.calls.into()).await.context("attested calls")?),
    };
    if options.quick {
        println!("A quick run on debug binaries: these figures mean nothing.\n");
    }
    print!("{report}");
    attested.iter().for_each(|attested| print!("{attested}"));
    audit.iter().for_each(|audit| print!("{audit}"));
    print!("{mandates}");
    if options.json {
        let mut json = report.to_json();
        json["audit"] = serde_json::to_value(audit)?;
        json["mandates"] = serde_json::to_value(mandates)?;
        json["attested"] = serde_json::to_value(attested)?;
        println!("{json}");
    }
    Ok(())
}

async fn resident(servers: &Servers) -> Result<Memory> {
    let [ca2ad, reference] = [Subject::SameFormat, Subject::Reference].map(|subject| servers.pid(subject));
    usage::settled_cpu(ca2ad).await?;
    Ok(Memory { ca2ad: usage::resident_mib(ca2ad)?, reference: usage::resident_mib(reference)? })
}
