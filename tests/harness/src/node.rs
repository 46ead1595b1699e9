//! One daemon in a temporary folder.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use ca2ad_api::v1::{ReloadRequest, ReloadResponse, StatusRequest, StatusResponse};
use ca2ad_profile::crypto::random;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Client, Exit, Process, Rpc, Signal, ca2actl, ca2ad, capped, wait_for};

/// Every verb that a grant can give for an agent.
pub const AGENT_VERBS: [&str; 13] = [
    "verify",
    "install",
    "delegate",
    "revoke",
    "offer",
    "admit",
    "call",
    "seal",
    "open",
    "append",
    "read",
    "check-mandates",
    "sign-mandates",
];

pub struct Node {
    /// The config, as JSON. Every start and reload writes it out as TOML.
    pub config: Value,
    /// Added to the daemon's environment at every start.
    pub env: BTreeMap<&'static str, String>,
    /// What to run in place of `ca2ad`.
    pub program: Option<PathBuf>,
    /// Whether it runs [`capped`].
    pub is_capped: bool,
    process: Option<Process>,
    earlier_logs: String,
    client: Client,
    dir: TempDir,
}

impl Node {
    /// A running node: see [`Self::new`].
    pub async fn serving(agents: Value) -> Self {
        let mut node = Self::new(agents);
        node.start().await;
        node
    }

    /// A node that has not started. `agents` is the config's table of that name. The state key is a
    /// file, and this uid has every verb: grant 0 is for the node, and one for each agent follows, by name.
    pub fn new(agents: Value) -> Self {
        let dir = temp_dir();
        write_state_key(&dir.path().join("state.key"));
        let names = agents.as_object().expect("the agents are a table").keys();
        let mut grants = vec![json!({"uid": uid(), "verbs": ["admin", "read-ledger"]})];
        grants.extend(names.map(|name| json!({"uid": uid(), "agent": name, "verbs": AGENT_VERBS})));
        let config = json!({
            "socket": "ca2ad.sock",
            "state_dir": "state",
            "state_key": {"source": "file", "path": "state.key"},
            "attestation": {"provider": "software"},
            "agents": agents,
            "grants": grants,
        });
        let client = Client::new(&dir.path().join("ca2ad.sock"));
        Self {
            config,
            env: BTreeMap::new(),
            program: None,
            is_capped: false,
            process: None,
            earlier_logs: String::new(),
            client,
            dir,
        }
    }

    /// A client that acts as an agent, or names none if `agent` is empty. It follows the node across restarts.
    pub fn client(&self, agent: &str) -> Client {
        self.client.named(agent)
    }

    pub async fn status(&self) -> StatusResponse {
        self.client.status(StatusRequest {}).await.expect("Status answers")
    }

    /// A file in the node's folder, where the config's relative paths start.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("ca2ad.sock")
    }

    pub fn config_file(&self) -> PathBuf {
        self.path("ca2ad.toml")
    }

    pub fn write_config(&self) {
        let text = toml::to_string(&self.config).expect("the config has no null, which TOML lacks");
        fs::write(self.config_file(), text).expect("the config is written");
    }

    /// Writes the config and has the daemon read it.
    pub async fn reload(&self) -> Rpc<ReloadResponse> {
        self.write_config();
        self.client.reload(ReloadRequest {}).await
    }

    /// Lets `agent` call `peer`, which it knows by that agent's name and pins to its identity key.
    pub async fn pin(&mut self, agent: &str, peer: &Client) {
        self.config["agents"][agent]["peers"][&peer.agent] =
            json!({"identity": peer.key().await, "assurance": "software"});
        self.reload().await.expect("a config with a pinned peer loads");
    }

    pub async fn start(&mut self) {
        self.try_start().await.unwrap_or_else(|exit| panic!("the daemon did not start:\n{}", exit.stderr));
    }

    pub async fn try_start(&mut self) -> Result<(), Exit> {
        assert!(self.process.is_none(), "the daemon is running already");
        self.write_config();
        let mut process = Process::spawn(&mut self.command());
        process.listening(&self.socket()).await.inspect_err(|exit| self.earlier_logs.push_str(&exit.stderr))?;
        self.process = Some(process);
        self.client.reconnect();
        Ok(())
    }

    /// What a start runs.
    pub fn command(&self) -> Command {
        let program = self.program.clone().unwrap_or_else(ca2ad);
        let mut command = if self.is_capped { capped(&program) } else { Command::new(program) };
        command.arg("--config").arg(self.config_file()).env_remove("CA2AD_LOG").envs(&self.env);
        command
    }

    /// `ca2actl --json` on this node's socket and in its folder. `line` is split at single spaces.
    pub fn ctl(&self, line: &str) -> Command {
        let mut command = Command::new(ca2actl());
        command.args(line.split(' ')).arg("--json").current_dir(&self.dir).env("CA2AD_SOCKET", self.socket());
        command
    }

    /// What a line that must succeed prints.
    pub async fn ctl_ok(&self, line: &str) -> Value {
        let exit = Process::run(&mut self.ctl(line)).await;
        assert_eq!(exit.code, Some(0), "{line}: {exit:?}");
        serde_json::from_str(&exit.stdout).expect("the result is JSON")
    }

    /// SIGTERM, which must end in exit status 0.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        let exit = self.exit().await;
        assert_eq!(exit.code, Some(0), "{}", exit.stderr);
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit().await;
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start().await;
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process().signal(signal);
    }

    /// Waits for the daemon to end.
    pub async fn exit(&mut self) -> Exit {
        let exit = self.process().exit().await;
        self.process = None;
        self.earlier_logs.push_str(&exit.stderr);
        exit
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the daemon was started")
    }

    /// The standard error of every run so far.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    pub async fn wait_for_log(&self, text: &str) {
        wait_for(&format!("{text:?} in the log"), async || self.log().contains(text).then_some(())).await;
    }
}

/// Under `/tmp` whatever `TMPDIR` says, because a socket's path is limited to 107 bytes.
pub fn temp_dir() -> TempDir {
    tempfile::Builder::new().prefix("ca2ad-test-").tempdir_in("/tmp").expect("a folder in /tmp")
}

/// Writes a new random state key that only its owner can read.
pub fn write_state_key(path: &Path) {
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| writeln!(file, "{}", hex::encode(random::<32>()))).expect("the state key is written");
}

/// The uid that a daemon sees on this process's connections.
pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}
