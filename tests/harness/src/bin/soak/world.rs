//! The servers, and what the clients share.

use std::{
    collections::{BTreeMap, HashSet},
    env, fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
    sync::{Mutex, MutexGuard},
};

use anyhow::{Context, Result, anyhow};
use ca2ad_a2a::routes::{CHANNEL_PATH, TASK_PATH};
use ca2ad_profile::crypto::random;
use ca2ad_tests::{Client, DEADLINE, Fault, Node, Process, Root, ca2a_gateway, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream, UnixListener, UnixStream},
    time::timeout,
};

use crate::holder::SCOPE;

/// The agent behind the gateway, and one whose own process misbehaves.
pub const FRONT: &str = "front";
pub const ROGUE: &str = "rogue";
pub const CALLER: &str = "caller";

pub struct Servers {
    pub gateway: Process,
    pub callee: Node,
    /// The honest clients' daemon.
    pub callers: Node,
    _state: [TempDir; 2],
}

pub struct World {
    pub root: Root,
    pub caller: Client,
    pub socket: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Absent while the gateway is down, when its port may be anyone's.
    pub address: Option<SocketAddr>,
    /// Odd from before a kill until a call has passed again.
    pub epoch: u64,
    /// The ids of the link records that the callee's verdicts held.
    pub decided: HashSet<String>,
    /// The ids of the calls that the callers' daemon has finished.
    pub finished: HashSet<String>,
    pub counts: BTreeMap<String, u64>,
    pub failures: Vec<String>,
}

pub async fn start() -> Result<(Servers, World)> {
    let root = Root::generate();
    let serving = json!({"trusted_roots": [root.public()], "allow": ["search"]});
    let (mut callee, mut callers) =
        (Node::new(json!({FRONT: serving, ROGUE: serving})), Node::new(json!({CALLER: {}})));
    // Low enough for a paced run to reach them, and for leaked handles to shut the honest out.
    callee.config["limits"] = json!({"handles": 64, "streams": 4, "refusal_bytes_per_hour": 100_000});
    let state = [state_on_disk(&mut callee)?, state_on_disk(&mut callers)?];
    tokio::join!(callee.start(), callers.start());
    callers.pin(CALLER, &callee.client(FRONT)).await;
    let caller = callers.client(CALLER);
    caller.install(&root.issue(caller.key().await, &SCOPE)).await.map_err(failed)?;

    let listener = UnixListener::bind(callee.path("agent.sock"))?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer_as_agent(stream));
        }
    });
    let [a, b] = random();
    let config = json!({
        "listen": format!("127.64.{a}.{}:0", b | 1),
        "backend": "unix:agent.sock",
        "socket": "ca2ad.sock",
        "agent": FRONT,
        "plain": "pass",
        "routes": [{"jsonrpc": "/", "capabilities": SCOPE}],
        "limits": {"connections": 200, "requests": 50, "client_time": "5s", "source_percent": 50},
    });
    fs::write(callee.path("gateway.toml"), toml::to_string(&config)?)?;
    let (gateway, address) = start_gateway(&callee).await?;
    let shared = State { address: Some(address), ..State::default() };
    let world = World { root, caller, socket: callee.socket(), state: shared.into() };
    Ok((Servers { gateway, callee, callers, _state: state }, world))
}

pub async fn start_gateway(callee: &Node) -> Result<(Process, SocketAddr)> {
    let mut command = Command::new(ca2a_gateway());
    let mut process = Process::spawn(command.arg("--config").arg(callee.path("gateway.toml")).env_remove("CA2AD_LOG"));
    let address = wait_for("the gateway to listen", async || {
        assert!(process.is_running(), "the gateway ended");
        process.stderr().split_once("listening on http://")?.1.split(['\n', '"']).next()?.parse().ok()
    });
    let address = address.await;
    Ok((process, address))
}

/// Beside this program, since `/tmp` may be memory.
pub fn state_on_disk(node: &mut Node) -> Result<TempDir> {
    let program = env::current_exe()?;
    let folder =
        tempfile::Builder::new().prefix("soak-").tempdir_in(program.parent().context("it is in no folder")?)?;
    node.config["state_dir"] = json!(folder.path().join("state"));
    Ok(folder)
}

/// Answers one request with a message in its context.
async fn answer_as_agent(stream: UnixStream) -> Result<()> {
    let (mut stream, mut line, mut length) = (BufReader::new(stream), String::new(), 0);
    while stream.read_line(&mut line).await? > 2 {
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse()?;
        }
        line.clear();
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    let call: Value = serde_json::from_slice(&body)?;
    let sent = &call["params"]["message"];
    // A plain caller can ask for more than it will read.
    let text = "a".repeat(if sent["parts"][0]["text"] == "much" { 200_000 } else { 100 });
    let context = sent["contextId"].as_str().unwrap_or("plain");
    let message = json!({"messageId": "m", "contextId": context, "role": "ROLE_AGENT", "parts": [{"text": text}]});
    let body = json!({"jsonrpc": "2.0", "id": call["id"], "result": {"message": message}}).to_string();
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
    Ok(stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?)
}

impl World {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn count(&self, what: impl Into<String>) {
        *self.state().counts.entry(what.into()).or_default() += 1;
    }

    /// From 127.`source`.
    pub async fn connect(&self, source: [u8; 3]) -> Result<TcpStream> {
        let (address, socket) = (self.state().address.context("the gateway is down")?, TcpSocket::new_v4()?);
        socket.bind((Ipv4Addr::new(127, source[0], source[1], source[2]), 0).into())?;
        Ok(timeout(DEADLINE, socket.connect(address)).await??)
    }

    pub async fn send(&self, source: [u8; 3], line: &str, body: &[u8]) -> Result<TcpStream> {
        let mut stream = self.connect(source).await?;
        stream.write_all(&[head(line, body.len()).as_bytes(), body].concat()).await?;
        Ok(stream)
    }

    pub async fn offer(&self, source: [u8; 3], nonce: &str) -> Result<Vec<u8>> {
        match response(self.send(source, &format!("GET {CHANNEL_PATH}?nonce={nonce}"), b"").await?).await? {
            (200, offer) => Ok(offer),
            (status, body) => Err(anyhow!("the handshake got {status}: {}", String::from_utf8_lossy(&body))),
        }
    }

    pub async fn task(&self, source: [u8; 3], request: &[u8]) -> Result<(u16, Vec<u8>)> {
        response(self.send(source, &format!("POST {TASK_PATH}"), request).await?).await
    }
}

pub fn head(line: &str, length: usize) -> String {
    let headers = "Host: soak\r\nConnection: close\r\nContent-Type: application/json\r\nA2A-Version: 1.0";
    format!("{line} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n")
}

pub async fn response(mut stream: TcpStream) -> Result<(u16, Vec<u8>)> {
    let mut text = String::new();
    timeout(DEADLINE, stream.read_to_string(&mut text)).await??;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
    Ok((head.split(' ').nth(1).context("the response has no status")?.parse()?, body.into()))
}

pub fn failed(fault: Fault) -> anyhow::Error {
    anyhow!("{} ({:?}): {}", fault.code, fault.grpc, fault.message)
}
