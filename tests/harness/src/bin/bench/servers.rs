//! Starts the servers. Each callee has the same roots and policy in the daemon and in the reference.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs,
    net::{SocketAddr, TcpListener},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use ca2ad_profile::crypto::PublicKey;
use ca2ad_tests::{Node, Process, ca2a_gateway, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    backend::Backend,
    caller::SCOPE,
    connection::{Address, Http},
    rows::{Case, Row, Server},
};

const CHALLENGE_SECONDS: u64 = 600;
pub const SHIPPED_BACKLOG: u16 = 5;
const START_REFERENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../python/start_reference.py");
const CEDAR: &str = r#"
permit (principal, action == Action::"search", resource);
permit (principal, action == Action::"summarise", resource);
permit (principal, action == Action::"db.read", resource);
forbid (principal, action == Action::"db.write", resource);
"#;

pub struct Servers {
    gateway: Listening,
    backend: Backend,
    /// By listen queue and callee.
    references: HashMap<(u16, &'static str), Listening>,
    backlog: u16,
    pub daemon: Daemon,
}

/// Has an agent for each callee, a state key, and its ledger on the disk under test.
pub struct Daemon {
    pub node: Node,
    _state: TempDir,
}

pub struct Listening {
    pub process: Process,
    pub address: SocketAddr,
}

/// Where a row's calls go.
pub struct Target<'a> {
    pub address: Address,
    /// Every process whose CPU counts. A gateway comes after its daemon.
    pub pids: Vec<u32>,
    /// Whose ledger must grow.
    pub node: Option<&'a Node>,
    pub backend: Option<&'a Backend>,
}

impl Servers {
    /// Starts the usual reference, and any other that `rows` need.
    pub async fn start(disk: &Path, root: PublicKey, backlog: u16, rows: &[Row]) -> Result<Self> {
        let mut daemon = Daemon::new(disk, root)?;
        daemon.node.start().await;
        let backend = Backend::start(&daemon.node.path("agent.sock"))?;
        let gateway = start_gateway(&daemon.node).await?;
        let mut servers = Self { gateway, backend, references: HashMap::new(), backlog, daemon };
        let usual = Row { server: Server::Reference, case: Case::Usual, clients: 1 };
        for &row in rows.iter().chain([&usual]).filter(|row| !row.server.is_ours()) {
            let (backlog, callee) = servers.reference_of(row);
            if let Entry::Vacant(place) = servers.references.entry((backlog, callee)) {
                place.insert(start_reference(&servers.daemon.node, root, backlog, callee).await?);
            }
        }
        Ok(servers)
    }

    pub fn target(&mut self, row: Row) -> Target<'_> {
        if !row.server.is_ours() {
            let (backlog, callee) = self.reference_of(row);
            let Listening { process, address } = &self.references[&(backlog, callee)];
            let address = Address::Http(Http { address: *address, overflows: row.clients > backlog.into() });
            return Target { address, pids: vec![process.id()], node: None, backend: None };
        }
        let mut target = self.daemon.target(row.case);
        if row.server == Server::Gateway {
            let gateway = Http { address: self.gateway.address, overflows: false };
            (target.address, target.backend) = (Address::Http(gateway), Some(&self.backend));
            target.pids.push(self.gateway.process.id());
        }
        target
    }

    fn reference_of(&self, row: Row) -> (u16, &'static str) {
        (if row.server == Server::ShippedReference { SHIPPED_BACKLOG } else { self.backlog }, row.case.callee())
    }
}

impl Daemon {
    /// It has not started.
    pub fn new(disk: &Path, root: PublicKey) -> Result<Self> {
        let state = tempfile::Builder::new().prefix("bench-").tempdir_in(disk)?;
        let mut node = Node::new(json!({
            "usual": {"trusted_roots": [root], "allow": SCOPE},
            "cedar": {"trusted_roots": [root], "cedar": "policy.cedar"},
            "mutual": {"trusted_roots": [root], "allow": SCOPE, "require_caller_attestation": "any"},
        }));
        fs::write(node.path("policy.cedar"), CEDAR)?;
        node.config["state_dir"] = json!(state.path().join("state"));
        node.config["limits"] = json!({"challenge_lifetime": format!("{CHALLENGE_SECONDS}s")});
        Ok(Self { node, _state: state })
    }

    pub fn target(&mut self, case: Case) -> Target<'_> {
        let address = Address::Daemon { socket: self.node.socket(), agent: case.callee() };
        Target { address, pids: vec![self.node.process().id()], node: Some(&self.node), backend: None }
    }
}

impl Target<'_> {
    pub async fn ledger_size(&self) -> Result<u64> {
        let Some(node) = self.node else { return Ok(0) };
        Ok(node.status().await.checkpoint.context("Status has no checkpoint")?.size)
    }
}

/// What starts a reference with its files in `node`'s folder, and where that will listen.
pub fn reference_command(node: &Node, root: PublicKey, backlog: u16, callee: &str) -> Result<(Command, SocketAddr)> {
    let address = free_address()?;
    let mut config = json!({
        "listen_addr": address.to_string(),
        "trusted_root_issuers": [root],
        "attestation": {"provider": "software-only", "challenge_ttl_seconds": CHALLENGE_SECONDS},
    });
    let ours = &node.config["agents"][callee];
    match ours["cedar"].as_str() {
        Some(file) => config["policy_bundle_path"] = json!(node.path(file)),
        None => config["local_policy"] = ours["allow"].clone(),
    }
    if let Some(required) = ours.get("require_caller_attestation") {
        config["attestation"]["require_caller_attestation"] = required.clone();
    }
    fs::write(node.path("ca2a.yaml"), config.to_string())?;
    let mut command = Command::new("python");
    command.arg(START_REFERENCE).arg(backlog.to_string()).arg(node.path("ca2a.yaml"));
    Ok((command, address))
}

async fn start_reference(node: &Node, root: PublicKey, backlog: u16, callee: &str) -> Result<Listening> {
    let (mut command, address) = reference_command(node, root, backlog, callee)?;
    listening(&mut command, address).await.context("the reference did not start")
}

async fn start_gateway(node: &Node) -> Result<Listening> {
    let address = free_address()?;
    let config: Value = json!({
        "listen": address.to_string(),
        "backend": format!("unix:{}", node.path("agent.sock").display()),
        "socket": node.socket(),
        "agent": Case::Usual.callee(),
        "plain": "refuse",
        "routes": [{"jsonrpc": "/", "capabilities": SCOPE}],
    });
    fs::write(node.path("gateway.toml"), toml::to_string(&config)?)?;
    let mut command = Command::new(ca2a_gateway());
    command.arg("--config").arg(node.path("gateway.toml")).env_remove("CA2AD_LOG");
    listening(&mut command, address).await.context("the gateway did not start")
}

async fn listening(command: &mut Command, address: SocketAddr) -> Result<Listening> {
    let mut process = Process::spawn(command);
    wait_for("a server to listen", async || {
        ((process.stdout() + &process.stderr()).contains("listening") || !process.is_running()).then_some(())
    })
    .await;
    ensure!(process.is_running(), "{}", process.stderr());
    Ok(Listening { process, address })
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
