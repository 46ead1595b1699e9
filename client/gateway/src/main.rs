//! `ca2a-gateway`: a reverse proxy that enforces cA2A in front of an A2A agent.
//!
//! A request goes from [`server`] to [`front`], which decodes it. [`sealed`] and [`reference`] have a cA2A call admitted,
//! and [`plain`] takes the rest. All three then run an [`exchange::Exchange`], which is the only way to the agent.

mod administration;
mod attached;
mod backend;
mod config;
mod exchange;
mod fields;
mod front;
mod gateway;
mod headers;
mod lists;
mod owner;
mod payments;
mod plain;
mod reference;
mod request;
mod respond;
mod sealed;
mod server;
mod skills;
mod tls;

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use ca2ad_service::{activation, credentials, notify};
use clap::{Parser, Subcommand};
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::config::Config;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Reverse proxy that enforces cA2A in front of an A2A agent.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Arguments {
    /// Serve with this config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Check a config and its certificates without starting anything
    CheckConfig { file: PathBuf },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.command {
        Some(Command::CheckConfig { file }) => Config::load(&file).and_then(check),
        None => Config::load(&arguments.config.unwrap_or_default()).and_then(serve).inspect_err(notify::failed),
    };
    result.map_or_else(
        |cause| {
            writeln!(io::stderr(), "ca2a-gateway: {cause:#}").ok();
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn check(config: Config) -> anyhow::Result<()> {
    match &config.tls {
        Some(tls) if tls.has_credential() && credentials::folder().is_none() => {
            writeln!(io::stderr(), "warning: [tls] is not checked, since only the service can read its credentials")?;
        }
        Some(tls) => drop(tls::acceptor(tls)?),
        None => {}
    }
    let capabilities: Vec<_> = config.routes.iter().flat_map(|route| route.served_capabilities()).collect();
    Ok(writeln!(io::stdout(), "ok: serves {capabilities:?} on {}", config.listen)?)
}

fn serve(config: Config) -> anyhow::Result<()> {
    // Plaintext is in our memory, so there is no core dump, and no ptrace by other processes of the same uid.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let level = EnvFilter::builder().with_env_var("CA2AD_LOG").with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(level.from_env_lossy())
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
    let inherited = activation::tcp_listener(config.listen)?;
    tokio::runtime::Runtime::new()?.block_on(server::serve(config, inherited))
}
