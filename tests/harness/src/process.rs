//! A child process that never outlives its test.

use std::{
    fs,
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::wait_for;

/// Killed when dropped. A failing test prints what it wrote.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// How a process ended.
#[derive(Debug)]
pub struct Exit {
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stdin(command, Stdio::null())
    }

    pub fn spawn_with_stdin(command: &mut Command, stdin: Stdio) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a file for the output"));
        let writer = |file: &NamedTempFile| file.reopen().expect("the file for the output opens");
        let child = command.stdin(stdin).stdout(writer(&stdout)).stderr(writer(&stderr)).spawn();
        Self { child: child.unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}")), stdout, stderr }
    }

    /// Runs a command to its end.
    pub async fn run(command: &mut Command) -> Exit {
        Self::spawn(command).exit().await
    }

    /// Waits until the socket accepts connections, or the process ends.
    pub async fn listening(&mut self, socket: &Path) -> Result<(), Exit> {
        wait_for("the daemon to listen", async || match self.status() {
            Some(status) => Some(Err(self.ended(status))),
            None => UnixStream::connect(socket).ok().map(|_| Ok(())),
        })
        .await
    }

    pub async fn exit(&mut self) -> Exit {
        let status = wait_for("the process to end", async || self.status()).await;
        self.ended(status)
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        assert!(self.is_running(), "the process has already ended");
        kill_process(Pid::from_child(&self.child), signal).expect("our own child takes a signal");
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has written so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// What it has written so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("our own child can be waited for")
    }

    fn ended(&self, status: ExitStatus) -> Exit {
        Exit { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        const SHOWN_LINES: usize = 40;
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = self.stderr();
        if thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- process {} wrote:\n{}",
                self.id(),
                lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
            );
        } else {
            // A server survives a panic in a handler, so a test could miss one.
            assert!(!log.contains("panicked at"), "the process panicked:\n{log}");
        }
    }
}

/// Runs a server that can map at most 512 MiB of writable memory, whether or not it touches that.
pub fn capped(program: &Path) -> Command {
    let mut command = Command::new("prlimit");
    // Each worker's stack and heap count, so their number must not be the machine's.
    command.args([&format!("--data={}", 512 << 20), "--core=0"]).arg(program).env("TOKIO_WORKER_THREADS", "2");
    command
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("the file for the output reads")).into()
}
