//! The two servers, and one client's way to each.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ca2ad_api::v1::{AdmitRequest, Binding, OfferRequest, ReleaseRequest, admit_response::Decision};
use ca2ad_profile::crypto::PublicKey;
use ca2ad_tests::{Client, Fault, Node, Process, wait_for};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::caller::{SCOPE, Subject};

const CHALLENGE_SECONDS: u64 = 600;
const START_REFERENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../python/start_reference.py");

pub struct Servers {
    daemon: u32,
    reference: Process,
    node: Node,
    address: SocketAddr,
    _state: TempDir,
}

/// One client. ca2ad keeps its connection, and the reference closes one after each answer.
pub enum Connection {
    Daemon(Box<Client>),
    Reference(SocketAddr),
}

/// What came of a task.
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
    /// The reference's server keeps this to itself.
    pub payload: Option<Vec<u8>>,
}

impl Servers {
    pub async fn start(disk: &Path, root: PublicKey, backlog: u16) -> Result<Self> {
        let state = tempfile::Builder::new().prefix("bench-").tempdir_in(disk)?;
        let mut node = Node::new(json!({"callee": {"trusted_roots": [root], "allow": SCOPE}}));
        node.config["state_dir"] = json!(state.path().join("state"));
        node.config["limits"] = json!({"challenge_lifetime": format!("{CHALLENGE_SECONDS}s")});
        node.start().await;
        let daemon = node.process().id();

        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let config = json!({
            "listen_addr": address.to_string(),
            "trusted_root_issuers": [root],
            "local_policy": SCOPE,
            "attestation": {"provider": "software-only", "challenge_ttl_seconds": CHALLENGE_SECONDS},
        });
        fs::write(node.path("ca2a.yaml"), config.to_string())?;
        let mut command = Command::new("python");
        command.arg(START_REFERENCE).arg(backlog.to_string()).arg(node.path("ca2a.yaml"));
        let mut reference = Process::spawn(&mut command);
        wait_for("the reference to listen", async || {
            (reference.stdout().contains("listening") || !reference.is_running()).then_some(())
        })
        .await;
        ensure!(reference.is_running(), "the reference did not start:\n{}", reference.stderr());
        Ok(Self { daemon, reference, node, address, _state: state })
    }

    pub fn pid(&self, subject: Subject) -> u32 {
        if subject == Subject::Reference { self.reference.id() } else { self.daemon }
    }

    pub fn connect(&self, subject: Subject) -> Connection {
        match subject {
            Subject::Reference => Connection::Reference(self.address),
            _ => Connection::Daemon(Client::new(&self.node.socket()).into()),
        }
    }

    pub async fn ledger_size(&self) -> Result<u64> {
        Ok(self.node.status().await.checkpoint.context("Status has no checkpoint")?.size)
    }
}

impl Connection {
    pub async fn offer(&self, nonce: &str) -> Result<Vec<u8>> {
        match self {
            Self::Daemon(client) => {
                let request = OfferRequest { nonce: nonce.to_owned(), ..Default::default() };
                Ok(client.offer(request).await.map_err(failed)?.offer)
            }
            Self::Reference(address) => {
                let request = format!("GET /.well-known/ca2a/channel?nonce={nonce} HTTP/1.0\r\n\r\n");
                Ok(http(*address, request.as_bytes()).await?.body)
            }
        }
    }

    pub async fn task(&self, message: Vec<u8>) -> Result<Answer> {
        match self {
            Self::Daemon(client) => {
                let request = AdmitRequest { binding: Binding::Reference.into(), message, ..Default::default() };
                let admitted = match client.admit(request).await.map_err(failed)?.decision {
                    Some(Decision::Admitted(admitted)) => admitted,
                    Some(Decision::Refused(refused)) => bail!("refused with {}: {}", refused.code, refused.message),
                    other => bail!("not admitted: {other:?}"),
                };
                let release = ReleaseRequest { handles: vec![admitted.admission], ..Default::default() };
                client.release(release).await.map_err(failed)?;
                let verdict = admitted.verdict.context("the admission has no verdict")?;
                Ok(Answer { status: verdict.http_status.try_into()?, body: verdict.body, payload: admitted.payload })
            }
            Self::Reference(address) => {
                let head = format!("POST /ca2a/task HTTP/1.0\r\nContent-Length: {}\r\n\r\n", message.len());
                http(*address, &[head.as_bytes(), &message].concat()).await
            }
        }
    }
}

/// The reference speaks HTTP/1.0, where a response ends with its connection.
async fn http(address: SocketAddr, request: &[u8]) -> Result<Answer> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    stream.write_all(request).await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("the response was cut short")?;
    let status = head.split(' ').nth(1).context("the response has no status")?.parse()?;
    Ok(Answer { status, body: body.into(), payload: None })
}

fn failed(fault: Fault) -> anyhow::Error {
    anyhow!("{} ({:?}): {}", fault.code, fault.grpc, fault.message)
}
