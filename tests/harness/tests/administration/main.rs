//! Signed administration, through a real gateway and daemon. `live` has the tests that need a simulated guest.

mod documents;
mod gateway;
mod heartbeats;
mod impostors;
mod requests;
mod restarts;
mod secrets;
mod settings;

use std::fs;

use bytes::Bytes;
use ca2ad_admin::{
    DOCUMENT_PATH,
    document::{Body, Target},
    setting::{Change, Setting},
};
use ca2ad_api::v1::*;
use ca2ad_profile::{chain::Chain, crypto::PublicKey, extension::identity::LogId, json::to_value};
use ca2ad_tests::{Administrator, Client, Fault, Node, Relay, Root, code, now};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

/// A node with the agents `one` and `two`, which trust `root`.
struct World {
    administrator: Administrator,
    root: Root,
    one: Client,
    two: Client,
    relay: Relay,
    node: Node,
}

impl World {
    async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    async fn start_with(adjust: impl FnOnce(&mut Node)) -> Self {
        let (administrator, root) = (Administrator::generate(), Root::generate());
        let agent = json!({"trusted_roots": [root.public()], "allow": ["search"]});
        let mut node = Node::new(json!({"one": agent, "two": agent}));
        administrator.pin(&mut node);
        adjust(&mut node);
        node.start().await;
        let relay = Relay::start(&node).await;
        Self { administrator, root, one: node.client("one"), two: node.client("two"), relay, node }
    }

    async fn log_id(&self) -> LogId {
        self.node.status().await.log_id.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// Posts a document as it is. A refusal must leave the ledger and the status as they were.
    async fn deliver(&self, document: &Value) -> Result<u64, Fault> {
        let before = self.state().await;
        let (status, answer) = post(&self.relay, DOCUMENT_PATH, document.to_string()).await;
        if status == 200 {
            return Ok(parse(&answer)["entry_index"].as_u64().unwrap());
        }
        assert_eq!((status, self.state().await), (400, before));
        Err(fault(&answer))
    }

    async fn apply(&self, body: Body) -> Result<u64, Fault> {
        self.deliver(&body.sign(&self.administrator.key)).await
    }

    async fn state(&self) -> StatusResponse {
        StatusResponse { now: 0, ..self.node.status().await }
    }

    async fn roots_of_one(&self) -> Vec<PublicKey> {
        self.one.description().await.trusted_roots.iter().map(|key| key.parse().unwrap()).collect()
    }

    async fn warnings(&self) -> String {
        self.node.status().await.warnings.join("\n")
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.node.path(name), content).unwrap();
    }
}

/// For the group `fleet`, and good for an hour. It changes nothing.
fn body(serial: u64) -> Body {
    Body::new(Target::Group("fleet".into()), serial, now(), now() + 3600)
}

/// The same, giving `one` this root alone.
fn trusting(serial: u64, root: PublicKey) -> Body {
    let setting = Setting { agent: "one".into(), peer: None, change: Change::TrustedRoots(vec![root]) };
    Body { settings: vec![setting], ..body(serial) }
}

/// Without it, `one` takes no caller policy.
fn demand_evidence(node: &mut Node) {
    node.config["agents"]["one"]["require_caller_attestation"] = json!("simulated");
}

fn some_key() -> PublicKey {
    Root::generate().public()
}

async fn verify(agent: &Client, chain: &Chain) -> Result<VerifyChainResponse, Fault> {
    agent.verify_chain(VerifyChainRequest { chain: chain.to_bytes().to_vec(), ..Default::default() }).await
}

async fn post(relay: &Relay, path: &str, body: impl Into<Bytes>) -> (u16, Vec<u8>) {
    http(relay, "POST", path, body).await
}

async fn http(relay: &Relay, method: &str, path: &str, body: impl Into<Bytes>) -> (u16, Vec<u8>) {
    let request = hyper::Request::builder().method(method).uri(format!("{}{path}", relay.url));
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    let response = client.request(request.body(Full::new(body.into())).unwrap()).await.unwrap();
    (response.status().as_u16(), response.collect().await.unwrap().to_bytes().into())
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

fn fault(answer: &[u8]) -> Fault {
    let text = |name| parse(answer)["error"][name].as_str().unwrap().to_owned();
    Fault { code: text("code"), grpc: tonic::Code::Unknown, message: text("message") }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, Fault>, code: &str, cause: &str) {
    let fault = result.expect_err(code);
    assert!(fault.code == code && fault.message.contains(cause), "expected {code} and {cause:?}, found {fault:?}");
}
