//! The three daemons.

use ca2ad_api::v1::StatusResponse;
use ca2ad_client::Agent;
use ca2ad_profile::crypto::{PublicKey, random};
use rustix::process::geteuid;

use super::{failed, folder::Folder, guests::Guests, processes::Processes};
use crate::{daemon::Daemon, failure::Result, files, status};

pub const NAMES: [&str; 3] = ["planner", "researcher", "database"];

pub struct Fleet {
    pub guests: Guests,
    pub planner: Node,
    pub researcher: Node,
    pub database: Node,
}

pub struct Node {
    pub name: &'static str,
    pub daemon: Daemon,
    pub agent: Agent,
    pub identity: PublicKey,
    pub status: StatusResponse,
}

impl Fleet {
    pub async fn start(processes: &mut Processes, folder: &Folder, root: PublicKey) -> Result<Self> {
        let guests = Guests::start(processes, folder).await?;
        let mut start = async |name, rules: String| {
            Node::start(processes, folder, guests, name, &config(name, root, &guests.provider(name), &rules)).await
        };
        let pin = |caller: &str, Node { name, identity, .. }: &Node| {
            format!("\n[agents.{caller}.peers.{name}]\nidentity = \"{identity}\"\n{}", guests.demand_of_callee(name))
        };
        let serve = |caller, allow| format!("allow = {allow}\n{}", guests.demand_of_caller(caller));
        // Each caller pins its callee's identity, so the callee starts first. The database's own policy allows
        // db.write: only the delegation stands in the way of it.
        let database = start("database", serve("researcher", r#"["db.read", "db.write"]"#)).await?;
        let researcher =
            start("researcher", serve("planner", r#"["research"]"#) + &pin("researcher", &database)).await?;
        let delegation = "[agents.planner.delegation]\n\
                          to = [\"researcher\"]\nscope = [\"db.read\", \"web.search\"]\nmax_lifetime = \"1d\"";
        let planner = start("planner", format!("\n{delegation}\n{}", pin("planner", &researcher))).await?;
        Ok(Self { guests, planner, researcher, database })
    }

    /// In the order of the calls.
    pub fn nodes(&self) -> [&Node; 3] {
        [&self.planner, &self.researcher, &self.database]
    }
}

impl Node {
    async fn start(
        processes: &mut Processes,
        folder: &Folder,
        guests: Guests,
        name: &'static str,
        config: &str,
    ) -> Result<Self> {
        let daemon = Daemon { socket: folder.socket(name), agent_name: name.to_owned() };
        if daemon.agent().await.is_ok() {
            return Err(failed(format_args!("a daemon already serves {}; stop it first", files::name(&daemon.socket))));
        }
        // An earlier run's identity and ledger open only under its state key.
        if !folder.path(&format!("{name}/state.key")).exists() {
            folder.write(&format!("{name}/state.key"), &hex::encode(random::<32>()))?;
        }
        folder.write(&format!("{name}/ca2ad.toml"), config)?;
        let agent = processes.daemon(folder, name, &daemon).await?;
        guests.provision(folder, name, &daemon).await?;
        let description = agent.describe().await?;
        for earlier in &description.chains {
            agent.uninstall_chain(&earlier.chain.digest).await?;
        }
        let identity = description.identity_key.parse().map_err(failed)?;
        Ok(Self { name, status: status::fetch(&daemon).await?, daemon, agent, identity })
    }
}

fn config(name: &str, root: PublicKey, provider: &str, rules: &str) -> String {
    let uid = geteuid().as_raw();
    format!(
        r#"# Written by every run of `ca2actl demo`.
socket = "ca2ad.sock"
state_dir = "state"
state_key = {{ source = "file", path = "state.key" }}
attestation = {{ {provider} }}

[agents.{name}]
trusted_roots = ["{root}"]
{rules}

[[grants]]
uid = {uid}
agent = "{name}"
verbs = ["verify", "install", "delegate", "revoke", "offer", "admit", "call", "read"]

[[grants]]
uid = {uid}
verbs = ["read-ledger", "collateral"]
"#
    )
}
