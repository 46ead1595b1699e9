//! What the node's administrator delivered for the agent.

use std::time::{Duration, Instant};

use ca2ad_api::v1::agent_service_client::AgentServiceClient as AgentClient;

use crate::{Agent, Result, agent::rpc};

const PAUSE: Duration = Duration::from_millis(200);

impl Agent {
    /// The secret of this name. It is `NOT_FOUND` until it has been delivered in this run of the daemon.
    pub async fn secret(&self, name: &str) -> Result<Vec<u8>> {
        Ok(rpc!(self, AgentClient::get_secret, GetSecretRequest { name: name.to_owned() }).await?.value)
    }

    /// Asks again while the secret or the daemon is absent. After `patience` it gives the last error.
    pub async fn wait_for_secret(&self, name: &str, patience: Duration) -> Result<Vec<u8>> {
        let start = Instant::now();
        loop {
            let answer = self.secret(name).await;
            let code = answer.as_ref().err().map(|error| error.code());
            if !matches!(code, Some("NOT_FOUND" | "DAEMON_UNREACHABLE" | "SHUTTING_DOWN"))
                || start.elapsed() >= patience
            {
                return answer;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
