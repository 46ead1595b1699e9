//! `ca2a-gateway`: a reverse proxy that enforces cA2A in front of an A2A agent.
//!
//! A request goes from [`server`] to [`front`], which decodes it. [`sealed`] and [`reference`] have a cA2A call admitted,
//! and [`plain`] takes the rest. All three then run an [`exchange::Exchange`], which is the only way to the agent.

mod administration;
mod attached;
mod backend;
mod calls;
mod config;
mod exchange;
mod fields;
mod front;
mod gateway;
mod headers;
mod lists;
mod metrics;
mod owner;
mod payments;
mod plain;
mod proxies;
mod query;
mod reference;
mod request;
mod respond;
mod sealed;
mod server;
mod skills;
mod sources;
mod tls;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use ca2ad_service::{activation, credentials, log, notify, process};
use clap::{Parser, Subcommand};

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
    process::protect()?;
    log::start()?;
    let inherited = activation::tcp_listener(config.listen)?;
    let runtime = tokio::runtime::Runtime::new()?;
    // On a worker, or each connection would wake this thread and then another.
    runtime.block_on(runtime.spawn(server::serve(config, inherited)))?
}
