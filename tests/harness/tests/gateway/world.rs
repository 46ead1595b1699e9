//! Two callers in one daemon, and a gateway with its own daemon and agent.

use std::{fs, path::PathBuf, process::Command};

use ca2ad_a2a::{
    Version,
    routes::{Binding, CHANNEL_PATH, Dialect, Operation, Resource},
    sealed,
};
use ca2ad_client::{Agent, Call, Outcome, Refusal, Task, TraceFacts, Verdict};
use ca2ad_tests::{Node, Process, Root, ca2a_gateway, capped, wait_for};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{
    agent::MockAgent,
    http::{self, Answer, JSON, V1},
};

pub const DIALECTS: [Dialect; 4] = [
    Dialect { version: Version::V1, binding: Binding::JsonRpc },
    Dialect { version: Version::V1, binding: Binding::HttpJson },
    Dialect { version: Version::V03, binding: Binding::JsonRpc },
    Dialect { version: Version::V03, binding: Binding::HttpJson },
];
pub const AGENTS_EXTENSION: &str = "https://example.org/tides/v1";

pub struct World {
    pub alice: Agent,
    pub bob: Agent,
    pub agent: MockAgent,
    pub address: String,
    pub gateway: Process,
    pub callers: Node,
    pub callee: Node,
}

/// What a test may change before anything starts.
pub struct Setup<'a> {
    pub config: &'a mut Value,
    pub card: &'a mut Value,
    pub callee: &'a mut Node,
}

/// An outer response, and what came of it.
pub struct Called {
    pub outer: Answer,
    pub outcome: Result<Vec<Value>, Refusal>,
}

impl World {
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    pub async fn start_with(adjust: impl FnOnce(Setup)) -> Self {
        let (root, scope) = (Root::generate(), ["search", "write", "admin", "docs"]);
        let trusting = json!({"trusted_roots": [root.public()]});
        let mut callers = Node::new(json!({"alice": trusting, "bob": trusting}));
        let mut callee =
            Node::new(json!({"researcher": {"trusted_roots": [root.public()], "allow": scope, "card": "card.json"}}));
        let (agent, backend) = MockAgent::start(&callee.path("agent.sock")).await;
        let mut config = json!({
            "listen": "127.0.0.1:0",
            "backend": backend,
            "socket": "ca2ad.sock",
            "plain": "pass",
            "routes": [{"jsonrpc": "/", "http_json": "/rest", "capabilities": ["search", "write"]}],
        });
        let mut card = json!({
            "name": "Tides",
            "description": "Knows the tides",
            "version": "1",
            "supportedInterfaces": [{"url": "https://tides.example/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "capabilities": {"streaming": true, "pushNotifications": true, "extensions": [{"uri": AGENTS_EXTENSION}]},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "tides", "name": "Tides", "description": "Tide tables", "tags": ["sea"]}],
        });
        adjust(Setup { config: &mut config, card: &mut card, callee: &mut callee });
        fs::write(callee.path("card.json"), card.to_string()).unwrap();
        fs::write(callee.path("gateway.toml"), toml::to_string(&config).unwrap()).unwrap();

        tokio::join!(callers.start(), callee.start());
        for name in ["alice", "bob"] {
            callers.pin(name, &callee.client("researcher")).await;
            let caller = callers.client(name);
            caller.install(&root.issue(caller.key().await, &scope)).await.unwrap();
        }
        let connected = Agent::connect_to(callers.socket()).await.unwrap();
        let (gateway, address) = start_gateway(Command::new(ca2a_gateway()), callee.path("gateway.toml")).await;
        Self { alice: connected.named("alice"), bob: connected.named("bob"), agent, address, gateway, callers, callee }
    }

    pub async fn restart_gateway(&mut self) {
        (self.gateway, self.address) =
            start_gateway(Command::new(ca2a_gateway()), self.callee.path("gateway.toml")).await;
    }

    pub async fn restart_gateway_capped(&mut self) {
        (self.gateway, self.address) = start_gateway(capped(&ca2a_gateway()), self.callee.path("gateway.toml")).await;
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.address).await.unwrap()
    }

    pub async fn http(&self, line: &str, headers: &[(&str, &str)], body: impl ToString) -> Answer {
        http::exchange(self.connect().await, false, http::request(line, headers, body)).await.unwrap()
    }

    /// Plain JSON-RPC, of the version that its method is.
    pub async fn plain(&self, request: &Value) -> Value {
        let is_old = request["method"].as_str().unwrap().contains('/');
        self.http("POST /", if is_old { &[JSON] } else { &[JSON, V1] }, request).await.json()
    }

    pub async fn prepare(&self, caller: &Agent, task: Task) -> Call {
        let handshake = caller.start_handshake("researcher").await.unwrap();
        let offer = self.http(&format!("GET {CHANNEL_PATH}?nonce={}", handshake.nonce), &[], "").await;
        handshake.appraise(offer.text).await.unwrap().prepare(task).await.unwrap()
    }

    /// The inner response to a call that must be admitted.
    pub async fn sealed(&self, caller: &Agent, capability: &str, inner: Value) -> Value {
        self.sealed_all(caller, capability, inner).await.remove(0)
    }

    pub async fn sealed_all(&self, caller: &Agent, capability: &str, inner: Value) -> Vec<Value> {
        self.call(caller, capability, DIALECTS[0], inner).await.outcome.unwrap()
    }

    pub async fn call(&self, caller: &Agent, capability: &str, dialect: Dialect, inner: Value) -> Called {
        let streams = inner["method"].as_str().and_then(Operation::of_method).is_some_and(|found| found.0.streams());
        let call = self.prepare(caller, outer(capability, dialect, streams).payload(sealed::wrap(inner))).await;
        self.carry(call, dialect, &send_line(dialect, streams), &[]).await
    }

    pub async fn carry(&self, mut call: Call, dialect: Dialect, line: &str, more: &[(&str, &str)]) -> Called {
        let headers = call.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let headers: Vec<_> = headers.chain([JSON]).chain(more.iter().copied()).collect();
        let outer = self.http(line, &headers, str::from_utf8(&call.request).unwrap()).await;
        let results = results(&outer, dialect);
        let (status, verdict) = sealed::verdict_of(&results[0]).unwrap_or_else(|| panic!("no verdict: {outer:?}"));
        let accepted = match call.finish(Verdict::new(status, verdict)).await.map(Outcome::accepted).unwrap() {
            Ok(accepted) => accepted,
            Err(refusal) => return Called { outer, outcome: Err(refusal) },
        };
        let mut replies = Vec::from_iter(accepted.reply);
        if let Some(mut stream) = accepted.stream {
            for result in &results[1..] {
                replies.push(stream.open(sealed::chunk_of(result).unwrap()).await.unwrap());
            }
            stream.end().unwrap();
        }
        let replies = replies.iter().filter(|reply| !reply.is_empty());
        Called { outer, outcome: Ok(replies.map(|reply| serde_json::from_slice(reply).unwrap()).collect()) }
    }
}

pub fn task(capability: &str) -> Task {
    Task::new(capability, TraceFacts::new("example", "example-1", "confidential"))
}

/// A task with its outer request, and no payload yet.
pub fn outer(capability: &str, dialect: Dialect, streams: bool) -> Task {
    let request =
        dialect.request(sending(streams), &"outer".into(), json!({"message": sealed::outer_message(dialect)}));
    let task = task(capability).message(request.to_string());
    if streams { task.streamed() } else { task }
}

pub fn send_line(dialect: Dialect, streams: bool) -> String {
    let resource = Resource { operation: sending(streams), version: dialect.version, task: None, push_config: None };
    match dialect.binding {
        Binding::JsonRpc => "POST /".to_owned(),
        Binding::HttpJson => format!("POST /rest{}", resource.write().unwrap().1),
    }
}

pub fn results(answer: &Answer, dialect: Dialect) -> Vec<Value> {
    let result = |mut item: Value| if dialect.binding == Binding::JsonRpc { item["result"].take() } else { item };
    answer.items().into_iter().map(result).collect()
}

fn sending(streams: bool) -> Operation {
    if streams { Operation::Stream } else { Operation::Send }
}

async fn start_gateway(mut command: Command, config: PathBuf) -> (Process, String) {
    let mut process = Process::spawn(command.arg("--config").arg(config).env("CA2AD_LOG", "info,ca2a_gateway=trace"));
    let address = wait_for("the gateway to listen", async || {
        assert!(process.is_running(), "the gateway ended");
        let log = process.stderr();
        Some(log.split_once("listening on ")?.1.split_once("://")?.1.split_once('\n')?.0.to_owned())
    });
    let address = address.await;
    (process, address)
}
