//! Runs the vectors and the evidence under `$CA2AD_TEST_DATA` through the code that the daemon runs.
//! `tests/conformance` builds and starts it.

mod a2a;
mod ap2;
mod ca2a;
mod case;
mod evidence;
mod suite;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(name = "tests/conformance", bin_name = "tests/conformance", about = "Runs the conformance vectors")]
struct Arguments {
    /// Every group, if none is named.
    groups: Vec<Group>,
    /// The folder that holds `vectors` and `evidence`.
    #[arg(long, env = "CA2AD_TEST_DATA")]
    data: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    Ca2a,
    A2a,
    Ap2,
    Evidence,
}

fn main() -> ExitCode {
    let Arguments { groups, data } = Arguments::parse();
    let groups = if groups.is_empty() { Group::value_variants() } else { &groups };
    let mut failures = 0;
    for group in groups {
        failures += match group {
            Group::Ca2a => ca2a::SUITE.run(&data.join("vectors")),
            Group::A2a => a2a::run(&data.join("vectors")),
            Group::Ap2 => ap2::run(&data.join("vectors")),
            Group::Evidence => evidence::run(&data.join("evidence")),
        };
    }
    ExitCode::from(u8::from(failures > 0))
}
