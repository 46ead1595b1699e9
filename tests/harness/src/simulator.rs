//! A running `ca2ad-sim`. It needs FUSE, so only the targets of `tests/attestation` may start one.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde::Deserialize;
use tempfile::TempDir;

use crate::{DEADLINE, Exit, Process, Signal, ca2ad_sim, temp_dir, wait_for};

const NAME: &str = "guest";

/// Unmounted and ended when dropped.
pub struct Simulator {
    process: Process,
    arguments: String,
    dir: TempDir,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct SimulatorCounts {
    /// Counted as they arrive, before any delay, and whatever becomes of them.
    pub requests: u64,
    pub reports: u64,
    pub throttled: u64,
    pub key_lost: bool,
}

impl Simulator {
    /// Takes the verb and flags, as in `"tdx --debug --delay 1s"`. All that start this way have the same test roots,
    /// which are kept beside the binaries because RSA keys are slow to make.
    pub async fn start(arguments: &str) -> Self {
        let (dir, roots) = (temp_dir(), ca2ad_sim().with_file_name("simulator-roots"));
        fs::create_dir_all(&roots).and_then(|()| symlink(roots, dir.path().join("roots-v1"))).expect("a link to roots");
        Self::start_in(dir, arguments).await
    }

    /// With the roots in `dir`, or new ones if it has none.
    pub async fn start_in(dir: TempDir, arguments: &str) -> Self {
        let mut simulator = Self { process: spawn(dir.path(), arguments), arguments: arguments.into(), dir };
        simulator.ready().await;
        simulator
    }

    /// Starts it again in the same folder, as after a reboot with these arguments.
    pub async fn restart(&mut self, arguments: &str) {
        if self.process.is_running() {
            self.stop(Signal::TERM).await;
        }
        (self.process, self.arguments) = (spawn(self.dir.path(), arguments), arguments.into());
        self.ready().await;
    }

    pub async fn stop(&mut self, signal: Signal) -> Exit {
        self.process.signal(signal);
        self.process.exit().await
    }

    /// `sev-snp` or `tdx`.
    pub fn platform(&self) -> &str {
        self.arguments.split_whitespace().next().unwrap_or_default()
    }

    /// The mounted report folder.
    pub fn folder(&self) -> PathBuf {
        self.file("report")
    }

    /// A file that it wrote, such as `policy.toml`, `root.pem` or `event-log.bin`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(NAME).join(name)
    }

    /// What a vendor would serve: the certificates and the CRL, or Intel's collateral.
    pub fn collateral(&self) -> Vec<PathBuf> {
        let files = ["certificates.pem", "crl.der", "collateral.json"].map(|name| self.file(name));
        files.into_iter().filter(|file| file.exists()).collect()
    }

    /// Replaces all faults, as in `"--fail EBUSY:2 --delay 1s"` or `""`, and gives back a lost message key.
    pub fn set_faults(&self, flags: &str) {
        let mut command = Command::new(ca2ad_sim());
        let output = command.arg("faults").arg(self.file("")).args(flags.split_whitespace()).output().expect("it runs");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn counts(&self) -> SimulatorCounts {
        serde_json::from_slice(&fs::read(self.file("counts.json")).expect("it has counts")).expect("they are JSON")
    }

    /// The names in the report folder, sorted. Waits for a report that is being made.
    pub fn entries(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder()).expect("the report folder lists").map(|entry| entry.expect("a name"));
        let mut names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    async fn ready(&mut self) {
        wait_for("the simulator to be ready", async || {
            assert!(self.process.is_running(), "the simulator did not start: {}", self.process.stderr());
            self.process.stdout().starts_with("ready").then_some(())
        })
        .await;
    }
}

impl Drop for Simulator {
    /// A [`Process`] would be killed, which leaves the mount behind.
    fn drop(&mut self) {
        let start = Instant::now();
        if self.process.is_running() {
            self.process.signal(Signal::TERM);
        }
        while self.process.is_running() && start.elapsed() < DEADLINE {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn spawn(dir: &Path, arguments: &str) -> Process {
    Process::spawn(
        Command::new(ca2ad_sim()).args(arguments.split_whitespace()).args(["--name", NAME, "--dir"]).arg(dir),
    )
}
