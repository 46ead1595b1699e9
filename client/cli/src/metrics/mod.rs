//! `ca2actl metrics`: the daemon's metrics, once or for Prometheus.

pub mod samples;
mod server;

use std::{net::SocketAddr, time::Duration};

use ca2ad_api::v1::GetMetricsRequest;
use serde_json::json;

use self::samples::Samples;
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::{self, Output},
};

/// Half of the time that Prometheus gives a scrape by default.
const PATIENCE: Duration = Duration::from_secs(5);

/// Print the daemon's Prometheus metrics, or serve them over HTTP
#[derive(clap::Args)]
pub struct Metrics {
    /// Serve /metrics here, as in 127.0.0.1:9743, to anyone who can connect
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

impl Metrics {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        if let Some(address) = self.listen {
            return server::serve(address, daemon, out).await;
        }
        let text = fetch(daemon).await?;
        if out.json {
            out.print("", &json!({"samples": Samples::parse(&text)?}))
        } else {
            output::bytes(text.as_bytes())
        }
    }
}

/// On a new connection, so that it follows the daemon across restarts.
pub async fn fetch(daemon: &Daemon) -> Result<String> {
    let ask = async {
        let answer = daemon.node().await?.get_metrics(GetMetricsRequest {}).await;
        Ok::<_, Failure>(answer.map_err(daemon.failure())?.into_inner().text)
    };
    let late = |_| Err(daemon.unreachable(&format!("none within {PATIENCE:?}")));
    tokio::time::timeout(PATIENCE, ask).await.unwrap_or_else(late)
}
