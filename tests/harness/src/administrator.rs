//! An administrator whose key the test holds, and a gateway through which to reach a node.

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_profile::crypto::{SecretKey, SigningKey};
use serde_json::{Value, json};

use crate::{Fault, Node, Process, ca2a_gateway, ca2actl, uid, wait_for};

pub struct Administrator {
    pub key: SigningKey,
    pem: String,
}

/// A gateway that serves only the administrator.
pub struct Relay {
    pub url: String,
    pub process: Process,
    folder: PathBuf,
}

impl Administrator {
    pub fn generate() -> Self {
        let seed = SecretKey::generate();
        let der = [&hex::decode("302e020100300506032b657004220420").expect("it is hex")[..], seed.expose()].concat();
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", STANDARD.encode(der));
        Self { key: SigningKey::from_seed(&seed), pem }
    }

    /// Pins the key in the node's config with the group `fleet`, lets this uid relay, and writes `admin.key` beside it.
    pub fn pin(&self, node: &mut Node) {
        node.config["administrator"] = json!({"key": self.key.public(), "groups": ["fleet"]});
        let grants = node.config["grants"].as_array_mut().expect("the grants are a list");
        grants.push(json!({"uid": uid(), "verbs": ["relay"]}));
        let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(node.path("admin.key"));
        file.and_then(|mut file| file.write_all(self.pem.as_bytes())).expect("the key is written");
    }
}

impl Relay {
    pub async fn start(node: &Node) -> Self {
        Self::start_with(node, "[administration]\nrequests_per_second = 10000").await
    }

    /// `config` follows the address and the socket.
    pub async fn start_with(node: &Node, config: &str) -> Self {
        let file = node.path("relay.toml");
        fs::write(&file, format!("listen = \"127.0.0.1:0\"\nsocket = \"ca2ad.sock\"\n{config}"))
            .expect("it is written");
        let mut process =
            Process::spawn(Command::new(ca2a_gateway()).arg("--config").arg(file).env_remove("CA2AD_LOG"));
        let url = wait_for("the gateway to listen", async || {
            assert!(process.is_running(), "the gateway ended");
            Some(process.stderr().split_once("listening on ")?.1.split_once('\n')?.0.to_owned())
        });
        Self { url: url.await, process, folder: node.path("") }
    }

    /// Runs `ca2actl admin` in the node's folder, with no socket in reach. `line` is split at single spaces, and in it
    /// `GUEST` stands for the gateway's URL and the key.
    pub async fn admin(&self, line: &str) -> Result<Value, Fault> {
        let line = line.replace("GUEST", &format!("{} --key admin.key", self.url));
        let mut command = Command::new(ca2actl());
        command.args(["--json", "admin"]).args(line.split(' ')).current_dir(&self.folder);
        let exit = Process::run(command.env("CA2AD_SOCKET", "no.sock").env("NO_PROXY", "127.0.0.1")).await;
        let printed: Value = serde_json::from_str(&exit.stdout).unwrap_or_else(|_| panic!("{line}: {exit:?}"));
        if exit.code == Some(0) {
            return Ok(printed);
        }
        let text = |name| printed["error"][name].as_str().expect("a failure has a code and a message").to_owned();
        Err(Fault { code: text("code"), grpc: tonic::Code::Unknown, message: text("message") })
    }

    /// Signs a document with these flags as `document.json`, and delivers it with no key.
    pub async fn send(&self, flags: &str) -> Result<Value, Fault> {
        let _ = fs::remove_file(self.folder.join("document.json"));
        self.admin(&format!("sign --key admin.key --out document.json {flags}")).await?;
        self.admin(&format!("apply {} document.json", self.url)).await
    }
}
