//! `ca2actl` as a user runs it.

mod admin;
mod authority;
mod card;
mod collateral;
mod data;
mod doctor;
mod evidence;
mod ledger;
mod metrics;
mod offline;
mod payments;
mod usage;
mod vendor;

use std::{
    fs,
    io::{Seek, Write},
    path::PathBuf,
    process::Command,
};

use ca2ad_tests::{Node, ca2actl, temp_dir};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A working folder, and a socket in `CA2AD_SOCKET`.
struct Shell {
    dir: TempDir,
    socket: PathBuf,
}

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    bytes: Vec<u8>,
    stdout: String,
    stderr: String,
}

impl Shell {
    /// Nothing listens on its socket.
    fn offline() -> Self {
        let dir = temp_dir();
        Self { socket: dir.path().join("absent.sock"), dir }
    }

    fn at(node: &Node) -> Self {
        Self { dir: temp_dir(), socket: node.socket() }
    }

    /// A node whose one agent trusts `root.key` in the shell's folder, and has pinned the peer `helper` to [`OTHER`].
    async fn with_node() -> (Self, Node) {
        let shell = Self::offline();
        let node = Node::serving(json!({"worker": {
            "trusted_roots": [shell.ok("root new root.key").trim()],
            "allow": ["read"],
            "delegation": {"to": ["*"], "scope": ["read", "write"], "max_lifetime": "7d"},
            "peers": {"helper": {"identity": OTHER, "assurance": "software"}},
        }}))
        .await;
        (Self { socket: node.socket(), ..shell }, node)
    }

    /// Issues from `root.key` to the agent and installs that. Returns what `install` did.
    fn install(&self, terms: &str) -> Ran {
        let chain = self.ok(&format!("root issue --key root.key --to {} {terms}", self.ok("identity").trim()));
        self.feed("install -", chain.as_bytes())
    }

    /// `line` is split at single spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(ca2actl());
        command.args(line.split(' ')).current_dir(&self.dir);
        command.env("CA2AD_SOCKET", &self.socket).env_remove("CLICOLOR_FORCE").env("NO_PROXY", "127.0.0.1");
        command
    }

    fn feed(&self, line: &str, input: &[u8]) -> Ran {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
        let output = self.command(line).stdin(stdin).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            bytes: output.stdout,
        }
    }

    fn run(&self, line: &str) -> Ran {
        self.feed(line, b"")
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        ran.stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Runs a line that must fail in the same way as text and as JSON. Returns the message.
    #[track_caller]
    fn fails(&self, line: &str, code: &str) -> String {
        let (text, json) = (self.run(line), self.run(&format!("{line} --json")));
        let status = Some(if code == "USAGE" { 2 } else { 1 });
        assert_eq!((text.code, json.code, text.stdout.as_str()), (status, status, ""), "{line}: {text:?}");
        assert!(text.stderr.starts_with("error: "), "{text:?}");
        let error = &serde_json::from_str::<Value>(&json.stdout).unwrap()["error"];
        assert_eq!(error["code"], code, "{line}: {error}");
        error["message"].as_str().unwrap().to_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn document(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }
}

/// The public key of RFC 8032's first test vector.
const OTHER: &str = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";

/// As Notepad saves it.
fn from_windows(text: &str) -> String {
    format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
