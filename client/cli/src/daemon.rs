//! The way to the daemon: `ca2ad-client` for what an agent does, and generated clients for the rest.

use std::{env, error::Error, path::PathBuf, time::Duration};

use ca2ad_api::{
    DEFAULT_SOCKET, ERROR_DOMAIN, MAX_MESSAGE_BYTES,
    v1::{ledger_service_client::LedgerServiceClient, node_service_client::NodeServiceClient},
};
use ca2ad_client::Agent;
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};
use tonic_types::StatusExt;

use crate::failure::{Failure, Result};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Daemon {
    pub socket: PathBuf,
    /// Empty leaves the choice to the daemon.
    pub agent_name: String,
}

impl Daemon {
    pub fn new(socket: Option<PathBuf>, agent: Option<String>) -> Self {
        let named = env::var_os("CA2AD_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from);
        let socket = socket.or(named).unwrap_or_else(|| DEFAULT_SOCKET.into());
        Self { socket, agent_name: agent.unwrap_or_default() }
    }

    pub async fn agent(&self) -> Result<Agent> {
        Ok(Agent::connect_to(&self.socket).await?.named(&self.agent_name))
    }

    pub async fn node(&self) -> Result<NodeServiceClient<Channel>> {
        Ok(NodeServiceClient::new(self.channel().await?).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    pub async fn ledger(&self) -> Result<LedgerServiceClient<Channel>> {
        Ok(LedgerServiceClient::new(self.channel().await?).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// For `map_err` on a generated client's result.
    pub fn failure(&self) -> impl Fn(Status) -> Failure {
        |status| match status.get_details_error_info() {
            Some(info) if info.domain == ERROR_DOMAIN => Failure::new(&info.reason, status.message()),
            _ if status.source().is_some() => self.unreachable(status.message()),
            _ => Failure::new(
                "UNEXPECTED_ANSWER",
                format_args!("{} answered {:?}: {}", self.socket.display(), status.code(), status.message()),
            ),
        }
    }

    pub async fn channel(&self) -> Result<Channel> {
        let address = format!("unix://{}", self.socket.display());
        match async { Endpoint::from_shared(address)?.timeout(PATIENCE).connect().await }.await {
            Ok(channel) => Ok(channel),
            // The client knows how to name the likely cause.
            Err(cause) => Err(self.agent().await.err().unwrap_or_else(|| self.unreachable(&cause.to_string()))),
        }
    }

    pub fn unreachable(&self, cause: &str) -> Failure {
        let likely = "it may have stopped, be stuck, or be at its connection limit";
        let message = format_args!("no answer from ca2ad at {} ({cause}); {likely}", self.socket.display());
        Failure::new("DAEMON_UNREACHABLE", message)
    }
}
