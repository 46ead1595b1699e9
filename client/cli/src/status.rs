//! What the daemon says of itself.

use ca2ad_api::v1::{Administration, AgentDescription, Assurance, Guest, KeyCustody, StatusRequest, StatusResponse};
use serde_json::{Value, json};

use crate::{
    chains::ChainView,
    collateral,
    daemon::Daemon,
    failure::{Failure, Result},
    output::Output,
    show::{self, Block, GREEN, YELLOW, clean, paint},
};

pub async fn identity(daemon: &Daemon, out: Output) -> Result<()> {
    let agent = daemon.agent().await?.describe().await?;
    out.print(&agent.identity_key, &json!({"agent": agent.name, "identity_key": agent.identity_key}))
}

pub async fn status(daemon: &Daemon, out: Output) -> Result<()> {
    print(fetch(daemon).await?, &daemon.socket.to_string_lossy(), &daemon.agent_name, out)
}

/// `place` is where the daemon answered. An empty `agent` shows them all.
pub fn print(mut status: StatusResponse, place: &str, agent: &str, out: Output) -> Result<()> {
    if !agent.is_empty() {
        status.agents = vec![find_agent(&status, agent)?.clone()];
    }
    let mut blocks = vec![node_block(place, &status).to_string()];
    blocks.extend(status.guest.iter().map(|guest| guest_block(guest).to_string()));
    blocks.extend(status.administration.iter().map(|held| administration_block(held).to_string()));
    blocks.extend((!status.collateral.is_empty()).then(|| collateral::listing(&status.collateral, status.now)));
    blocks.extend(status.agents.iter().map(|agent| agent_block(agent, status.now).to_string()));
    let warnings: Vec<_> =
        status.warnings.iter().map(|text| format!("{} {}", paint(YELLOW, "warning:"), clean(text))).collect();
    blocks.extend((!warnings.is_empty()).then(|| warnings.join("\n")));
    out.print(blocks.join("\n\n"), &node_json(&status))
}

pub async fn fetch(daemon: &Daemon) -> Result<StatusResponse> {
    Ok(daemon.node().await?.status(StatusRequest {}).await.map_err(daemon.failure())?.into_inner())
}

pub fn find_agent<'a>(status: &'a StatusResponse, name: &str) -> Result<&'a AgentDescription> {
    status.agents.iter().find(|agent| agent.name == name).ok_or_else(|| {
        let known = show::list(status.agents.iter().map(|agent| &agent.name));
        Failure::new("NOT_FOUND", format_args!("this user can see no agent named {name:?}; it can see: {known}"))
    })
}

/// The word for it, and what that means.
pub fn assurance(assurance: Assurance) -> (&'static str, &'static str) {
    match assurance {
        Assurance::Unspecified => ("unknown", "this ca2actl does not know the daemon's kind of attestation"),
        Assurance::Software => ("software", "no hardware protects the keys, so whoever runs this host can read them"),
        Assurance::Simulated => {
            ("simulated", "the evidence is not AMD's or Intel's, and proves nothing about hardware")
        }
        Assurance::Hardware => ("hardware", "the evidence is under AMD's or Intel's root"),
    }
}

fn custody(custody: KeyCustody) -> (&'static str, &'static str) {
    match custody {
        KeyCustody::Unspecified => ("unknown", "unknown"),
        KeyCustody::Memory => ("memory", "in memory only: a restart makes a new identity"),
        KeyCustody::Private => ("private", "stored under a key that only this image on this chip can derive"),
        KeyCustody::OperatorVisible => ("operator_visible", "stored under a state key that the operator can read"),
    }
}

fn node_block(place: &str, status: &StatusResponse) -> Block {
    let mut block = Block::new(clean(&format!("ca2ad {} at {place}", status.version)));
    let (word, meaning) = assurance(status.assurance());
    let colour = if status.assurance() == Assurance::Hardware { GREEN } else { YELLOW };
    block.row("assurance", format_args!("{}: {meaning}", paint(colour, word)));
    block.row("started", show::when(status.started_at, status.now));
    block.row("config", clean(&status.config_digest)).row("state key", clean(&status.state_key));
    match &status.checkpoint {
        Some(checkpoint) => {
            block.row("ledger", format_args!("{}, {}", clean(&status.log_id), show::count(checkpoint.size, "entry")));
            block.row("tree root", clean(&checkpoint.root))
        }
        None => block.row("ledger", clean(&status.log_id)),
    };
    block.row("log key", clean(&status.log_key));
    block
}

fn guest_block(guest: &Guest) -> Block {
    let Guest { platform, measurement, measured, reports_made, reports_refused, reports_failed, .. } = guest;
    let covers = if *measured { "the image and the config, as the config says" } else { "perhaps the firmware alone" };
    let mut block = Block::new("Guest");
    block.row("platform", clean(platform)).row("measurement", clean(measurement)).row("covers", covers);
    block.row("reports", format_args!("{reports_made} made, {reports_refused} refused, {reports_failed} failed"));
    block
}

fn administration_block(held: &Administration) -> Block {
    let mut serials: Vec<_> =
        held.serials.iter().map(|(target, serial)| clean(&format!("{serial} for {target}"))).collect();
    serials.sort();
    let settings = held.settings.iter().map(|setting| {
        let whose = format!("{}/{}", setting.agent, setting.peer);
        let value = show::list(setting.value.split_terminator(',').map(show::short));
        clean(&format!("{} of {}: {value} (serial {})", setting.key, whose.trim_end_matches('/'), setting.serial))
    });
    let mut block = Block::new("Administration");
    block.row("key", clean(&held.key)).row("groups", show::list(&held.groups)).row("min serial", held.min_serial);
    block.rows("serials", serials).rows("settings", settings);
    block.row("secrets", show::list(held.secrets.iter().map(|secret| format!("{}/{}", secret.agent, secret.name))));
    block
}

fn administration_json(held: &Administration) -> Value {
    let settings = held.settings.iter().map(|setting| {
        json!({
            "agent": setting.agent,
            "peer": Some(&setting.peer).filter(|peer| !peer.is_empty()),
            "key": setting.key,
            "value": setting.value,
            "target": setting.target,
            "serial": setting.serial,
        })
    });
    json!({
        "key": held.key,
        "groups": held.groups,
        "min_serial": held.min_serial,
        "serials": held.serials,
        "settings": settings.collect::<Value>(),
        "secrets": held.secrets.iter().map(|secret| json!({"agent": secret.agent, "name": secret.name})).collect::<Value>(),
    })
}

fn agent_block(agent: &AgentDescription, now: u64) -> Block {
    let mut block = Block::new(format_args!("Agent {}", clean(&agent.name)));
    block.row("identity", clean(&agent.identity_key)).row("custody", custody(agent.identity_custody()).1);
    block
        .row("channel key", clean(&agent.channel_key))
        .rows("trusts", agent.trusted_roots.iter().map(|key| clean(key)));
    block.row("peers", show::list(&agent.peers)).rows("chains", chains(agent).map(|chain| chain.line(now)));
    block.row("your verbs", show::list(&agent.verbs));
    let mut refusals: Vec<_> = agent.unrecorded_refusals.iter().map(|(code, n)| format!("{code} ({n})")).collect();
    refusals.sort();
    if !refusals.is_empty() {
        block.row("turned away", show::list(refusals));
    }
    block
}

fn chains(agent: &AgentDescription) -> impl Iterator<Item = ChainView> {
    agent.chains.iter().filter_map(|installed| {
        let mut view = ChainView::from(installed.chain.clone()?);
        view.problem = Some(installed.problem.clone()).filter(|code| !code.is_empty());
        Some(view)
    })
}

fn node_json(status: &StatusResponse) -> Value {
    let agent = |agent: &AgentDescription| {
        json!({
            "name": agent.name,
            "identity_key": agent.identity_key,
            "identity_custody": custody(agent.identity_custody()).0,
            "channel_key": agent.channel_key,
            "trusted_roots": agent.trusted_roots,
            "policy_digest": agent.policy_digest,
            "peers": agent.peers,
            "chains": chains(agent).map(|chain| chain.to_json(status.now)).collect::<Value>(),
            "card_extensions": serde_json::from_slice::<Value>(&agent.card_extensions).ok(),
            "verbs": agent.verbs,
            "unrecorded_refusals": agent.unrecorded_refusals,
        })
    };
    json!({
        "version": status.version,
        "assurance": assurance(status.assurance()).0,
        "state_key": status.state_key,
        "config_digest": status.config_digest,
        "log_id": status.log_id,
        "log_key": status.log_key,
        "checkpoint": status.checkpoint.as_ref().map(crate::ledger::checkpoint_json),
        "now": status.now,
        "started_at": status.started_at,
        "guest": status.guest.as_ref().map(|guest| json!({
            "platform": guest.platform,
            "measurement": guest.measurement,
            "measured": guest.measured,
            "reports_made": guest.reports_made,
            "reports_refused": guest.reports_refused,
            "reports_failed": guest.reports_failed,
        })),
        "administration": status.administration.as_ref().map(administration_json),
        "collateral": collateral::to_json(&status.collateral),
        "agents": status.agents.iter().map(agent).collect::<Value>(),
        "warnings": status.warnings,
    })
}
