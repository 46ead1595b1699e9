//! The three daemons.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use ca2ad_api::v1::StatusResponse;
use ca2ad_client::Agent;
use ca2ad_profile::crypto::{PublicKey, random};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::{failed, folder::Folder};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files::{self, fault},
    status,
};

pub const NAMES: [&str; 3] = ["planner", "researcher", "database"];
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Fleet {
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
        let mut start = async |name, rules| Node::start(processes, folder, name, &config(name, root, rules)).await;
        // Each caller pins its callee's identity, so the callee starts first. The database's own policy allows
        // db.write: only the delegation stands in the way of it.
        let database = start("database", r#"allow = ["db.read", "db.write"]"#.to_owned()).await?;
        let researcher =
            start("researcher", format!("allow = [\"research\"]\n{}", pin("researcher", &database))).await?;
        let delegation = "[agents.planner.delegation]\n\
                          to = [\"researcher\"]\nscope = [\"db.read\", \"web.search\"]\nmax_lifetime = \"1d\"";
        let planner = start("planner", format!("\n{delegation}\n{}", pin("planner", &researcher))).await?;
        Ok(Self { planner, researcher, database })
    }

    /// In the order of the calls.
    pub fn nodes(&self) -> [&Node; 3] {
        [&self.planner, &self.researcher, &self.database]
    }
}

impl Node {
    async fn start(processes: &mut Processes, folder: &Folder, name: &'static str, config: &str) -> Result<Self> {
        let daemon = Daemon { socket: folder.socket(name), agent_name: name.to_owned() };
        if daemon.agent().await.is_ok() {
            return Err(failed(format_args!("a daemon already serves {}; stop it first", files::name(&daemon.socket))));
        }
        // An earlier run's identity and ledger open only under its state key.
        if !folder.path(&format!("{name}/state.key")).exists() {
            folder.write(&format!("{name}/state.key"), &hex::encode(random::<32>()))?;
        }
        folder.write(&format!("{name}/ca2ad.toml"), config)?;
        let agent = processes.spawn(folder, name, &daemon).await?;
        let description = agent.describe().await?;
        for earlier in &description.chains {
            agent.uninstall_chain(&earlier.chain.digest).await?;
        }
        let identity = description.identity_key.parse().map_err(failed)?;
        Ok(Self { name, status: status::fetch(&daemon).await?, daemon, agent, identity })
    }
}

fn config(name: &str, root: PublicKey, rules: String) -> String {
    let uid = geteuid().as_raw();
    format!(
        r#"# Written by every run of `ca2actl demo`.
socket = "ca2ad.sock"
state_dir = "state"
state_key = {{ source = "file", path = "state.key" }}
attestation = {{ provider = "software" }}

[agents.{name}]
trusted_roots = ["{root}"]
{rules}

[[grants]]
uid = {uid}
agent = "{name}"
verbs = ["verify", "install", "delegate", "revoke", "offer", "admit", "call", "read"]

[[grants]]
uid = {uid}
verbs = ["read-ledger"]
"#
    )
}

fn pin(caller: &str, peer: &Node) -> String {
    format!("\n[agents.{caller}.peers.{}]\nidentity = \"{}\"\nassurance = \"software\"", peer.name, peer.identity)
}

/// The processes that the demo started, and no others.
pub struct Processes {
    program: PathBuf,
    children: Vec<(&'static str, Child)>,
}

impl Processes {
    pub fn new() -> Result<Self> {
        let beside = env::current_exe().ok().map(|own| own.with_file_name("ca2ad"));
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join("ca2ad"));
        let program = beside.into_iter().chain(on_path).find(|program| program.is_file()).ok_or_else(|| {
            let advice = "build it with `cargo build --workspace` in the repository, adding --release if you did here";
            Failure::new("DAEMON_NOT_FOUND", format_args!("there is no ca2ad beside ca2actl or on PATH; {advice}"))
        })?;
        Ok(Self { program, children: Vec::new() })
    }

    async fn spawn(&mut self, folder: &Folder, name: &'static str, daemon: &Daemon) -> Result<Agent> {
        let log = folder.path(&format!("{name}/ca2ad.log"));
        let child = Command::new(&self.program)
            .arg("--config")
            .arg(folder.path(&format!("{name}/ca2ad.toml")))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).map_err(fault("write", &log))?)
            .kill_on_drop(true)
            .spawn()
            .map_err(fault("run", &self.program))?;
        let (_, child) = self.children.push_mut((name, child));
        let listening = async {
            loop {
                if let Ok(agent) = daemon.agent().await {
                    return agent;
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        let agent = tokio::select! {
            agent = timeout(PATIENCE, listening) => agent.ok(),
            _ = child.wait() => None,
        };
        agent.ok_or_else(|| {
            let said = fs::read_to_string(&log).unwrap_or_default();
            failed(format_args!("the {name}'s daemon did not start: {}", said.trim()))
        })
    }

    /// Ends them all, and fails if one does not end cleanly.
    pub async fn stop(mut self) -> Result<()> {
        // A child that was waited for has no id, so this never signals a stranger.
        for pid in self.children.iter().filter_map(|(_, child)| Pid::from_raw(child.id()?.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        let mut result = Ok(());
        for (name, child) in &mut self.children {
            if !matches!(timeout(PATIENCE, child.wait()).await, Ok(Ok(status)) if status.success()) {
                let _ = child.kill().await;
                result = Err(failed(format_args!("the {name}'s daemon did not stop cleanly; see {name}/ca2ad.log")));
            }
        }
        result
    }
}
