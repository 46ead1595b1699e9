//! The soak, and one agent's latency beside another's flood. `docs/limits.md` has the method.

mod fairness;
mod holder;
mod hostile;
mod memory;
mod run;
mod world;

use std::{process::ExitCode, time::Duration};

use clap::Parser;

/// Exits 1 unless memory is flat, every acknowledged entry is there, the audit passes and the p99 at most triples.
#[derive(Parser)]
struct Arguments {
    /// How long the soak lasts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    /// Measure only the p99, which needs a quiet machine
    #[arg(long, conflicts_with = "only_soak")]
    only_p99: bool,
    /// Leave the p99 out
    #[arg(long)]
    only_soak: bool,
    /// Of the p99's measurement. Each has 200 calls alone and 200 beside the flood
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    let mut failures = Vec::new();
    if !arguments.only_p99 {
        failures.extend(run::soak(Duration::from_secs(60) * arguments.minutes).await?);
    }
    if !arguments.only_soak {
        failures.extend(fairness::measure(arguments.rounds).await?);
    }
    failures.iter().for_each(|failure| println!("FAILED: {failure}"));
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
