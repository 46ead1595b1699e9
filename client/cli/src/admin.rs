//! The verbs that need the grant `admin`.

use std::io::{self, BufRead, IsTerminal, Read};

use ca2ad_api::v1::{
    RekeyRequest, ReloadRequest, ResetClockRequest, RotateIdentityRequest, RotateIdentityResponse, StatusResponse,
};
use clap::Args;
use serde_json::json;

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::{self, Output},
    show::{self, Block},
    status,
};

/// Replace an agent's identity key for good, which ends its chains
#[derive(Args)]
pub struct Rotate {
    /// The agent's name in the config
    #[arg(value_name = "AGENT")]
    name: String,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

pub async fn reload(daemon: &Daemon, out: Output) -> Result<()> {
    let answer = daemon.node().await?.reload(ReloadRequest {}).await.map_err(daemon.failure())?.into_inner();
    let text = if answer.changed { "Reloaded. The config is now" } else { "Nothing changed. The config is still" };
    let json = json!({"changed": answer.changed, "config_digest": answer.config_digest});
    out.print(format_args!("{text} {}.", answer.config_digest), &json)
}

pub async fn rekey(daemon: &Daemon, out: Output) -> Result<()> {
    let answer = daemon.node().await?.rekey(RekeyRequest {}).await.map_err(daemon.failure())?.into_inner();
    if !answer.changed {
        let message = "the config gives the state key that is already in use, so keep that key. To change it, point \
                       [state_key] at a new one; systemd loads a credential only when the service starts";
        return Err(crate::failure::Failure::new("STATE_KEY_UNCHANGED", message));
    }
    let mut block = Block::new("Re-keyed");
    block.row("state key", format_args!("{}: the next start needs the one that the config names", answer.state_key));
    block.row("rotated", show::list(&answer.rotated_agents));
    if !answer.rotated_agents.is_empty() {
        block.row("next", "issue chains to their new keys, and give those to every peer that pinned the old ones");
    }
    let json = json!({
        "state_key": answer.state_key,
        "rotated_agents": answer.rotated_agents,
        "entry_index": answer.entry_index,
    });
    out.print(block.row("entry", answer.entry_index), &json)
}

pub async fn reset_clock(daemon: &Daemon, out: Output) -> Result<()> {
    let answer = daemon.node().await?.reset_clock(ResetClockRequest {}).await.map_err(daemon.failure())?.into_inner();
    let mut block = Block::new("Reset the daemon's time to the wall clock");
    block.row("was", show::time(answer.previous_now)).row("now", show::time(answer.now));
    let json = json!({"previous_now": answer.previous_now, "now": answer.now, "entry_index": answer.entry_index});
    out.print(block.row("entry", answer.entry_index), &json)
}

impl Rotate {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let rotate = async |request| {
            Ok(daemon.node().await?.rotate_identity(request).await.map_err(daemon.failure())?.into_inner())
        };
        self.run_with(&status::fetch(daemon).await?, rotate, out).await
    }

    pub async fn run_with(
        self,
        status: &StatusResponse,
        rotate: impl AsyncFnOnce(RotateIdentityRequest) -> Result<RotateIdentityResponse>,
        out: Output,
    ) -> Result<()> {
        let agent = status::find_agent(status, &self.name)?;
        let chains = show::count(agent.chains.len(), "installed chain");
        if !self.yes {
            self.confirm(&format!(
                "rotating destroys the identity key {} of {}. It ends the agent's {chains} and its appraised peers, \
                 and the agent can no longer revoke what it issued. Whoever pinned the key must be given the new one",
                show::short(&agent.identity_key),
                agent.name,
            ))?;
        }
        let answer = rotate(RotateIdentityRequest { agent: self.name }).await?;
        let mut block = Block::new(format_args!("Rotated the identity of {}", show::clean(&agent.name)));
        block.row("was", show::clean(&answer.previous_identity_key)).row("now", show::clean(&answer.identity_key));
        block.row("ended", format_args!("{chains}, and every appraised peer")).row("entry", answer.entry_index);
        block.row("next", "issue chains to the new key, and give it to every peer that pinned the old one");
        let json = json!({
            "agent": agent.name,
            "previous_identity_key": answer.previous_identity_key,
            "identity_key": answer.identity_key,
            "entry_index": answer.entry_index,
        });
        out.print(block, &json)
    }

    fn confirm(&self, consequences: &str) -> Result<()> {
        if !io::stdin().is_terminal() {
            return Err(Failure::usage(format_args!("{consequences}. Pass --yes to go ahead")));
        }
        output::warn(format_args!("{}.\nType the agent's name to go ahead:", show::clean(consequences)));
        let mut typed = String::new();
        match io::stdin().lock().take(1024).read_line(&mut typed) {
            Ok(_) if typed.trim() == self.name => Ok(()),
            _ => Err(Failure::new("CANCELLED", "nothing was rotated")),
        }
    }
}
