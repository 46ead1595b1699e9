//! `fleet`: many nodes' ledgers on a NATS broker.

mod downlink;
mod export;
mod heartbeat;
mod nodes;
mod publish;
mod reading;
mod service;
mod sync;
mod trace;
mod witness;

use std::path::PathBuf;

use async_nats::ServerAddr;
use ca2ad_fleet::broker::{BUCKET, Broker, STREAM};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::Output,
    show,
};

#[derive(Subcommand)]
pub enum Verb {
    Setup(Setup),
    Sync(sync::Sync),
    Nodes(nodes::Nodes),
    Trace(trace::Trace),
    Export(export::Export),
    Revoke(publish::Revoke),
    Publish(publish::Publish),
    Heartbeat(heartbeat::Heartbeat),
    Witness(witness::WitnessArgs),
}

#[derive(Args)]
#[command(next_help_heading = "The broker")]
pub struct BrokerArgs {
    /// The NATS servers, as HOST:PORT with commas between them
    #[arg(long, env = "CA2AD_BROKER", value_name = "SERVERS", required = true, value_delimiter = ',')]
    #[arg(value_parser = server)]
    broker: Vec<ServerAddr>,
    /// The folder with the broker's CA in ca.pem, and your cert.pem and key.pem
    #[arg(long, env = "CA2AD_BROKER_CREDENTIALS", value_name = "DIR")]
    credentials: PathBuf,
}

/// Make the stream and the bucket on the broker, or change their settings
#[derive(Args)]
pub struct Setup {
    /// How many servers keep a copy
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: u8,
    /// Refuse further entries once the stream holds this many GiB [default: the server's limit]
    #[arg(long, value_name = "GIB", value_parser = clap::value_parser!(u32).range(1..))]
    max_gib: Option<u32>,
    #[command(flatten)]
    broker: BrokerArgs,
}

impl Verb {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        match self {
            Self::Setup(args) => args.run(out).await,
            Self::Sync(args) => args.run(daemon).await,
            Self::Nodes(args) => args.run(out).await,
            Self::Trace(args) => args.run(out).await,
            Self::Export(args) => args.run(out).await,
            Self::Revoke(args) => args.run(out).await,
            Self::Publish(args) => args.run(out).await,
            Self::Heartbeat(args) => args.run().await,
            Self::Witness(args) => args.run().await,
        }
    }
}

impl BrokerArgs {
    /// Fails if no server answers.
    pub async fn connect(&self) -> Result<Broker> {
        Ok(Broker::connect(&self.broker, &self.credentials, false).await?)
    }

    /// Starts the log, and keeps trying in the background.
    pub async fn connect_as_service(&self) -> Result<Broker> {
        ca2ad_service::log::start().map_err(crate::failure::Failure::usage)?;
        Ok(Broker::connect(&self.broker, &self.credentials, true).await?)
    }
}

impl Setup {
    async fn run(self, out: Output) -> Result<()> {
        let max_bytes = self.max_gib.map(|gib| i64::from(gib) << 30);
        self.broker.connect().await?.set_up(self.replicas.into(), max_bytes).await?;
        let text =
            format!("The stream {STREAM} and the bucket {BUCKET} have {}.", show::count(self.replicas, "replica"));
        out.print(text, &json!({"stream": STREAM, "bucket": BUCKET, "replicas": self.replicas, "max_bytes": max_bytes}))
    }
}

fn server(text: &str) -> std::result::Result<ServerAddr, String> {
    let address: ServerAddr = text.trim().parse().map_err(|cause| format!("expected HOST:PORT: {cause}"))?;
    if address.has_user_pass() || address.is_websocket() || address.host().is_empty() {
        return Err("expected HOST:PORT, with no user or password".to_owned());
    }
    Ok(address)
}

impl From<ca2ad_fleet::Error> for Failure {
    fn from(error: ca2ad_fleet::Error) -> Self {
        match error {
            ca2ad_fleet::Error::Credentials(message) => Self::new("FILE_ERROR", message),
            ca2ad_fleet::Error::Broker(message) => Self::new("BROKER_ERROR", message),
        }
    }
}
