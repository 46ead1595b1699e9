//! The processes that the demo started, and no others.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use ca2ad_client::Agent;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::{failed, folder::Folder};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files::{self, fault},
};

/// The first simulator makes two RSA keys, which can take many seconds.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Processes {
    daemon: PathBuf,
    simulator: Option<PathBuf>,
    /// In the order of their starts.
    children: Vec<Started>,
}

struct Started {
    what: String,
    log: PathBuf,
    child: Child,
}

impl Processes {
    pub fn new(simulate: bool) -> Result<Self> {
        let simulator = simulate.then(|| find("ca2ad-sim", "SIMULATOR_NOT_FOUND"));
        Ok(Self { daemon: find("ca2ad", "DAEMON_NOT_FOUND")?, simulator: simulator.transpose()?, children: Vec::new() })
    }

    pub fn simulates(&self) -> bool {
        self.simulator.is_some()
    }

    pub async fn daemon(&mut self, folder: &Folder, name: &str, daemon: &Daemon) -> Result<Agent> {
        let mut command = Command::new(&self.daemon);
        command.arg("--config").arg(folder.path(&format!("{name}/ca2ad.toml"))).kill_on_drop(true);
        let log = folder.path(&format!("{name}/ca2ad.log"));
        self.start(command, format!("the {name}'s daemon"), &log, async || daemon.agent().await.ok()).await
    }

    /// It is not killed on a drop, which would leave its mount behind: it ends by itself when we do.
    pub async fn simulator(&mut self, folder: &Folder, name: &str, arguments: &[&OsStr]) -> Result<()> {
        let mut command = Command::new(self.simulator.as_ref().ok_or_else(|| failed("there is no simulator"))?);
        command.args(arguments);
        let log = folder.path(&format!("{name}/ca2ad-sim.log"));
        let is_ready = async || said(&log).lines().any(|line| line.starts_with("ready")).then_some(());
        self.start(command, format!("the {name}'s simulator"), &log, is_ready).await
    }

    async fn start<T>(
        &mut self,
        mut command: Command,
        what: String,
        log: &Path,
        ready: impl AsyncFn() -> Option<T>,
    ) -> Result<T> {
        let file = File::create(log).map_err(fault("write", log))?;
        command.stdin(Stdio::null()).stdout(file.try_clone().map_err(fault("write", log))?).stderr(file);
        let child = command.spawn().map_err(fault("run", command.as_std().get_program().as_ref()))?;
        let started = self.children.push_mut(Started { what, log: log.to_owned(), child });
        let waiting = async {
            loop {
                if let Some(answer) = ready().await {
                    return answer;
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        let answer = tokio::select! {
            answer = timeout(PATIENCE, waiting) => answer.ok(),
            _ = started.child.wait() => None,
        };
        answer.ok_or_else(|| failed(format_args!("{} did not start: {}", started.what, said(log).trim())))
    }

    /// Ends them all, and fails if one does not end cleanly. A simulator outlasts the daemon that uses it.
    pub async fn stop(self) -> Result<()> {
        let mut result = Ok(());
        for Started { what, log, mut child } in self.children.into_iter().rev() {
            // A child that was waited for has no id, so this never signals a stranger.
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                let _ = kill_process(pid, Signal::TERM);
            }
            if !matches!(timeout(PATIENCE, child.wait()).await, Ok(Ok(status)) if status.success()) {
                let _ = child.kill().await;
                result = Err(failed(format_args!("{what} did not stop cleanly; see {}", files::name(&log))));
            }
        }
        result
    }
}

fn find(name: &str, code: &str) -> Result<PathBuf> {
    let beside = env::current_exe().ok().map(|own| own.with_file_name(name));
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(name));
    beside.into_iter().chain(on_path).find(|program| program.is_file()).ok_or_else(|| {
        let advice = "build it with `cargo build --workspace` in the repository, adding --release if you did here";
        Failure::new(code, format_args!("there is no {name} beside ca2actl or on PATH; {advice}"))
    })
}

fn said(log: &Path) -> String {
    fs::read_to_string(log).unwrap_or_default()
}
