//! `ca2actl`, for operators and auditors.

mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
#[allow(clippy::enum_variant_names)]
enum Verb {
    VerifyChain(verify::ChainArgs),
    VerifyDag(verify::DagArgs),
    VerifyLineage(verify::LineageArgs),
}

fn main() -> ExitCode {
    match Cli::parse().verb {
        Verb::VerifyChain(args) => args.run(),
        Verb::VerifyDag(args) => args.run(),
        Verb::VerifyLineage(args) => args.run(),
    }
}
