use std::{
    io::{self, Write},
    path::{self, PathBuf},
    process::ExitCode,
};

use ca2ad::{attestation::derived_key, config::Config, dev, server};
use ca2ad_service::{activation, log, notify, process};
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, setrlimit};

// A call makes many small JSON values, on which glibc's allocator spent a sixth of the daemon's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Trust daemon for AI agents: keys, delegation, sealed calls and provenance over gRPC.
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
    /// Check a config and its policies without starting anything
    CheckConfig { file: PathBuf },
    /// Serve one agent with a generated config, and say what to try next
    Dev {
        /// Holds the config, the keys, the ledger and ca2ad.sock
        #[arg(long, default_value = ".ca2ad-dev")]
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            writeln!(io::stderr(), "ca2ad: {cause:#}").ok();
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    process::protect()?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    match (arguments.command, arguments.config) {
        (Some(Command::CheckConfig { file }), _) => check(&Config::load(&file)?),
        (Some(Command::Dev { dir }), _) => {
            let config = dev::prepare(&dir)?;
            let greeting = dev::greeting(&dir, &path::absolute(&config.socket)?);
            serve(config, || drop(writeln!(io::stdout(), "{greeting}")))
        }
        (None, path) => {
            let config = Config::load(&path.unwrap_or_default()).map_err(Into::into);
            config.and_then(|config| serve(config, || ())).inspect_err(notify::failed)
        }
    }
}

fn check(config: &Config) -> anyhow::Result<()> {
    // The key is often out of reach of whoever checks a config, such as an image build.
    for warning in config.state_key.check_file().err().map(|cause| cause.message).into_iter().chain(config.warnings()) {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let agents = config.agents.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    Ok(writeln!(
        io::stdout(),
        "ok: config {}, agents: {}",
        config.digest,
        if agents.is_empty() { "none" } else { &agents }
    )?)
}

fn serve(config: Config, ready: impl FnOnce()) -> anyhow::Result<()> {
    log::start()?;
    let inherited = activation::unix_listener(&config.socket)?;
    tokio::runtime::Runtime::new()?.block_on(server::serve(config, inherited, derived_key::from_device, ready))
}
