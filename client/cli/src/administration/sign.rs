//! `admin sign`: a document from flags and files, offline.

use std::{
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use ca2ad_admin::{
    document::{self, Body, Document, Target},
    setting::{Change, Setting},
};
use ca2ad_evidence::limits::POLICY_BYTES;
use ca2ad_profile::{
    chain::Chain,
    extension::identity::LogId,
    json::{self, MAX_INT},
    text::without_bom,
};
use clap::{Args, value_parser};
use serde_json::json;

use crate::{
    collateral,
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    output::{self, Output},
    revocations, root,
    show::{self, Block},
    values,
};

type Parsed<T> = std::result::Result<T, String>;

/// Sign a document that changes what a node trusts, offline
#[derive(Args)]
pub struct Sign {
    /// The administrator's key, or - for standard input
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// For the node with this log id
    #[arg(long, value_name = "LOG_ID", value_parser = values::log_id, required_unless_present = "group")]
    node: Option<LogId>,
    /// For every node whose config lists this group
    #[arg(long, value_name = "NAME", value_parser = values::name, conflicts_with = "node")]
    group: Option<String>,
    /// It must be above the target's last [default: the time in milliseconds]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_INT))]
    serial: Option<u64>,
    /// Have it refused unless this is the target's last serial, or 0 for none
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..MAX_INT))]
    after: Option<u64>,
    /// How long it can be delivered
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::duration)]
    lifetime: Duration,
    /// A new file for the document [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Changes, each of which may be repeated")]
    changes: Changes,
}

#[derive(Args)]
struct Changes {
    /// Set an agent's trusted_roots; with no key, it trusts none
    #[arg(long, value_name = "AGENT=KEY,KEY", value_parser = roots)]
    roots: Vec<Setting>,
    /// Set an agent's caller_evidence_policy
    #[arg(long, value_name = "AGENT=FILE", value_parser = of_agent)]
    caller_policy: Vec<Assignment>,
    /// Set a peer's evidence_policy
    #[arg(long, value_name = "AGENT/PEER=FILE", value_parser = of_peer)]
    peer_policy: Vec<Assignment>,
    /// Set a peer's identity
    #[arg(long, value_name = "AGENT/PEER=KEY", value_parser = peer_identity)]
    peer_identity: Vec<Setting>,
    /// Set a peer's replicas
    #[arg(long, value_name = "AGENT/PEER=KEY,KEY", value_parser = peer_replicas)]
    peer_replicas: Vec<Setting>,
    /// Set a peer's config_digests
    #[arg(long, value_name = "AGENT/PEER=DIGEST,DIGEST", value_parser = peer_configs)]
    peer_configs: Vec<Setting>,
    /// Enforce a revocation statement, or a snapshot
    #[arg(long, value_name = "FILE")]
    revocations: Vec<PathBuf>,
    /// Add collateral, in any form that `collateral add` takes
    #[arg(long, value_name = "FILE")]
    collateral: Vec<PathBuf>,
    /// Install a chain for the agent that is its last subject
    #[arg(long, value_name = "FILE")]
    chain: Vec<PathBuf>,
    /// Trust the wall clock again, after it was once wrongly ahead
    #[arg(long)]
    reset_clock: bool,
}

/// `AGENT=VALUE` or `AGENT/PEER=VALUE`.
#[derive(Clone)]
struct Assignment {
    agent: String,
    peer: Option<String>,
    value: String,
}

impl Sign {
    pub fn run(self, out: Output) -> Result<()> {
        let key = root::read_key(&self.key)?;
        let target = self.node.map_or_else(|| Target::Group(self.group.unwrap_or_default()), Target::Node);
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (serial, now) = (self.serial.unwrap_or(now_ms), now_ms / 1000);
        if self.after.is_some_and(|after| after >= serial) {
            return Err(Failure::usage(format_args!("--after must be below the serial, {serial}")));
        }
        let mut body = Body { after: self.after, ..Body::new(target, serial, now, now + self.lifetime.as_secs()) };
        self.changes.add_to(&mut body)?;

        let signed = body.sign(&key);
        // As a node will read the file, so that nothing is handed over that every node must refuse.
        let read = document::parse(output::pretty(&signed).as_bytes());
        read.and_then(|read| Document::verify(&read, key.public()))
            .map_err(|cause| Failure::from(cause).context("the document"))?;

        let mut block = Block::new("Signed a document");
        block.row("target", &body.target).row("serial", serial).row("expires", show::when(body.expires_at, now));
        block.rows("changes", describe(&body));
        let json = json!({"target": body.target, "serial": serial, "expires_at": body.expires_at});
        out.document(Destination::new(self.out.as_deref(), PUBLIC)?, &signed, block, &json)
    }
}

impl Changes {
    fn add_to(self, body: &mut Body) -> Result<()> {
        body.settings = [self.roots, self.peer_identity, self.peer_replicas, self.peer_configs].concat();
        for named in self.caller_policy {
            body.settings.push(named.to(Change::CallerEvidencePolicy(read_policy(named.value.as_ref())?)));
        }
        for named in self.peer_policy {
            body.settings.push(named.to(Change::EvidencePolicy(read_policy(named.value.as_ref())?)));
        }
        for file in &self.revocations {
            let (statements, as_of) = revocations::read(&files::read_document(file)?).map_err(files::blame(file))?;
            body.revocations.extend(statements.iter().map(json::to_value));
            // Together they are complete only as of the earliest.
            body.revocations_as_of = body.revocations_as_of.into_iter().chain(as_of).min();
        }
        if !self.collateral.is_empty() {
            body.collateral = Some(json::parse_file(&collateral::read(&self.collateral)?.to_bytes())?);
        }
        for file in &self.chain {
            body.chains
                .push(json::to_value(&Chain::from_file(&files::read_document(file)?).map_err(files::blame(file))?));
        }
        body.reset_clock = self.reset_clock;
        Ok(())
    }
}

impl Assignment {
    fn to(&self, change: Change) -> Setting {
        Setting { agent: self.agent.clone(), peer: self.peer.clone(), change }
    }

    fn items<T>(&self, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.value.split_terminator(',').map(parse).collect()
    }
}

/// What a document changes, a part to an item.
pub fn describe(body: &Body) -> Vec<String> {
    let mut parts: Vec<_> = body.settings.iter().map(|setting| setting.slot().to_string()).collect();
    let counted = [(body.revocations.len(), "revocation"), (body.chains.len(), "chain")];
    parts.extend(counted.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| show::count(number, noun)));
    parts.extend(body.revocations_as_of.map(|time| format!("revocations are complete as of {}", show::time(time))));
    parts.extend(body.collateral.as_ref().map(|_| "collateral".to_owned()));
    parts.extend(body.reset_clock.then(|| "a reset of the clock".to_owned()));
    parts
}

/// Returns its text.
fn read_policy(path: &Path) -> Result<String> {
    let bytes = files::read(path, POLICY_BYTES)?;
    let policy = ca2ad_evidence::Policy::from_file(&bytes);
    for warning in policy.map_err(|fault| Failure::usage(fault).context(files::name(path)))?.warnings() {
        output::warn(format_args!("{}: {warning}", files::name(path)));
    }
    Ok(String::from_utf8_lossy(without_bom(&bytes)).into_owned())
}

fn of_agent(text: &str) -> Parsed<Assignment> {
    let (agent, value) = values::trimmed(text).split_once('=').ok_or("expected AGENT= and a value")?;
    Ok(Assignment { agent: values::name(agent)?, peer: None, value: value.to_owned() })
}

fn of_peer(text: &str) -> Parsed<Assignment> {
    let halves = values::trimmed(text).split_once('=').and_then(|(names, value)| Some((names.split_once('/')?, value)));
    let ((agent, peer), value) = halves.ok_or("expected AGENT/PEER= and a value")?;
    Ok(Assignment { agent: values::name(agent)?, peer: Some(values::name(peer)?), value: value.to_owned() })
}

fn roots(text: &str) -> Parsed<Setting> {
    let named = of_agent(text)?;
    Ok(named.to(Change::TrustedRoots(named.items(values::key)?)))
}

fn peer_identity(text: &str) -> Parsed<Setting> {
    let named = of_peer(text)?;
    Ok(named.to(Change::Identity(values::key(&named.value)?)))
}

fn peer_replicas(text: &str) -> Parsed<Setting> {
    let named = of_peer(text)?;
    Ok(named.to(Change::Replicas(named.items(values::key)?)))
}

fn peer_configs(text: &str) -> Parsed<Setting> {
    let named = of_peer(text)?;
    Ok(named.to(Change::ConfigDigests(named.items(values::digest)?)))
}
