//! `secret`: what the administrator delivered for an agent.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Args;
use zeroize::Zeroizing;

use crate::{
    daemon::Daemon,
    failure::Result,
    files::{Destination, PRIVATE},
    output::Output,
    payload, show, values,
};

const PAUSE: Duration = Duration::from_millis(200);

/// Read a secret that the administrator delivered for the agent
#[derive(Args)]
pub struct Secret {
    #[arg(value_parser = values::name)]
    name: String,
    /// Wait this long for the daemon and for the secret, as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    wait: Option<Duration>,
    /// A new file for it, with mode 0600 [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Secret {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        // A bad path shows at once, and a wait that is killed leaves no empty file.
        drop(Destination::new(self.out.as_deref(), PRIVATE)?);
        let (start, patience) = (Instant::now(), self.wait.unwrap_or_default());
        let agent = loop {
            match daemon.agent().await {
                Err(failure) if failure.code == "DAEMON_UNREACHABLE" && start.elapsed() < patience => {
                    tokio::time::sleep(PAUSE).await;
                }
                connected => break connected?,
            }
        };
        let value = Zeroizing::new(agent.wait_for_secret(&self.name, patience.saturating_sub(start.elapsed())).await?);
        if payload::reaches_terminal(self.out.as_deref(), out) {
            return out.say(show::clean_lines(&String::from_utf8_lossy(&value)));
        }
        payload::deliver("value", &value, Destination::new(self.out.as_deref(), PRIVATE)?, out)
    }
}
