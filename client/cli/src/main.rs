//! `ca2actl`, for operators and auditors.

mod admin;
mod administration;
mod appraise;
mod audit;
mod call;
mod card;
mod chains;
mod collateral;
mod daemon;
mod demo;
mod doctor;
mod export;
mod failure;
mod files;
mod fleet;
mod inspect;
mod ledger;
mod metrics;
mod output;
mod payload;
mod payments;
mod revocations;
mod root;
mod secret;
mod show;
mod status;
mod tls;
mod top;
mod user;
mod values;
mod verify;

use std::{env, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand, builder::NonEmptyStringValueParser};
use serde_json::json;

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::Output,
};

/// Operate a ca2ad daemon, issue from a root key, and verify what agents did
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 on success, 1 on failure, 2 on bad usage.")]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON, errors included
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// The daemon's socket [default: $CA2AD_SOCKET, or /run/ca2ad/ca2ad.sock]
    #[arg(long, global = true, value_name = "PATH", help_heading = "Global options")]
    socket: Option<PathBuf>,
    /// The agent to act as, if you are granted more than one
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    agent: Option<String>,
}

#[derive(Subcommand)]
enum Verb {
    /// Show the daemon's assurance, keys, chains, ledger and warnings
    Status,
    Top(top::Top),
    Metrics(metrics::Metrics),
    /// Print the agent's identity key
    Identity,
    Card(card::Card),
    /// Make a root key, and issue and revoke with it, offline
    #[command(subcommand)]
    Root(root::Verb),
    Call(Box<call::Call>),
    Install(chains::Install),
    Uninstall(chains::Uninstall),
    /// List the agent's installed chains
    Chains,
    Delegate(chains::Delegate),
    Revoke(revocations::Revoke),
    ImportRevocations(revocations::Import),
    GatherRevocations(revocations::Gather),
    VerifyChain(verify::ChainArgs),
    VerifyDag(verify::DagArgs),
    VerifyLineage(verify::LineageArgs),
    Export(export::Export),
    Audit(audit::AuditArgs),
    VerifyProof(audit::VerifyProof),
    Appraise(appraise::Appraise),
    Inspect(inspect::Inspect),
    Seal(payload::Seal),
    Open(payload::Open),
    Secret(secret::Secret),
    Append(ledger::Append),
    /// Show an agent's payment key and budgets, and decode AP2 mandates
    #[command(subcommand)]
    Payments(payments::Verb),
    /// Make a user's key, and sign AP2 mandates with it, offline
    #[command(subcommand)]
    User(user::Verb),
    /// Read, verify, back up and archive the ledger
    #[command(subcommand)]
    Ledger(ledger::Verb),
    /// Fetch, add and list the certificates, CRLs and TCB documents that vouch for evidence
    #[command(subcommand)]
    Collateral(collateral::Verb),
    Evidence(collateral::SaveEvidence),
    Doctor(doctor::Doctor),
    /// Have the daemon read its config again
    Reload,
    /// Wrap the stored keys under the state key that the config names now
    Rekey,
    Rotate(admin::Rotate),
    /// Trust the wall clock again, after it was once wrongly ahead
    ResetClock,
    /// Administer a guest that has no shell, with the key that its config pins
    #[command(subcommand)]
    Admin(Box<administration::Verb>),
    /// Collect many nodes' ledgers on a NATS broker, and read them there
    #[command(subcommand)]
    Fleet(Box<fleet::Verb>),
    Demo(demo::Demo),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write a man page for each verb, for packaging
    #[command(hide = true)]
    ManPages {
        dir: PathBuf,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && env::args_os().any(|arg| arg == "--json") => {
            return Failure::from(error).report(Output { json: true });
        }
        Err(error) => error.exit(),
    };
    let out = Output { json: cli.json };
    let daemon = &Daemon::new(cli.socket, cli.agent);
    let result = match cli.verb {
        Verb::Status => status::status(daemon, out).await,
        Verb::Top(args) => args.run(daemon, out).await,
        Verb::Metrics(args) => args.run(daemon, out).await,
        Verb::Identity => status::identity(daemon, out).await,
        Verb::Card(args) => args.run(daemon, out).await,
        Verb::Root(verb) => verb.run(out),
        Verb::Call(args) => args.run(daemon, out).await,
        Verb::Install(args) => args.run(daemon, out).await,
        Verb::Uninstall(args) => args.run(daemon, out).await,
        Verb::Chains => chains::list(daemon, out).await,
        Verb::Delegate(args) => args.run(daemon, out).await,
        Verb::Revoke(args) => args.run(daemon, out).await,
        Verb::ImportRevocations(args) => args.run(daemon, out).await,
        Verb::GatherRevocations(args) => args.run(out),
        Verb::VerifyChain(args) => return args.run(),
        Verb::VerifyDag(args) => return args.run(),
        Verb::VerifyLineage(args) => return args.run(),
        Verb::Export(args) => args.run(daemon, out).await,
        Verb::Audit(args) => return args.run(out).unwrap_or_else(|failure| failure.report(out)),
        Verb::VerifyProof(args) => args.run(out),
        Verb::Appraise(args) => return args.run(),
        Verb::Inspect(args) => args.run(out),
        Verb::Seal(args) => args.run(daemon, out).await,
        Verb::Open(args) => args.run(daemon, out).await,
        Verb::Secret(args) => args.run(daemon, out).await,
        Verb::Append(args) => args.run(daemon, out).await,
        Verb::Payments(verb) => verb.run(daemon, out).await,
        Verb::User(verb) => verb.run(out),
        Verb::Ledger(verb) => verb.run(daemon, out).await,
        Verb::Collateral(verb) => verb.run(daemon, out).await,
        Verb::Evidence(args) => args.run(daemon, out).await,
        Verb::Doctor(args) => return args.run(daemon, out).await.unwrap_or_else(|failure| failure.report(out)),
        Verb::Reload => admin::reload(daemon, out).await,
        Verb::Rekey => admin::rekey(daemon, out).await,
        Verb::Rotate(args) => args.run(daemon, out).await,
        Verb::ResetClock => admin::reset_clock(daemon, out).await,
        Verb::Admin(verb) => verb.run(&daemon.agent_name, out).await,
        Verb::Fleet(verb) => verb.run(daemon, out).await,
        Verb::Demo(args) => args.run(out).await,
        Verb::Completions { shell } => completions(shell, out),
        Verb::ManPages { dir } => {
            clap_mangen::generate_to(Cli::command(), &dir).map_err(files::fault("write to", &dir))
        }
    };
    result.map_or_else(|failure| failure.report(out), |()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell, out: Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ca2actl", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.print(script.trim_end(), &json!({"shell": shell.to_string(), "script": script}))
}
