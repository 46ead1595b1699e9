//! Input at ten times each limit, with the daemon under a memory cap. `--nocapture` shows how long each refusal took.

use std::{convert::Infallible, fs, future::poll_fn, sync::Arc, time::Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::{sync::Barrier, task::JoinSet};
use tonic::{body::Body, client::GrpcService};

use crate::{shares::counted, support::*};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const REQUEST_BYTES: usize = 48 * MIB;
const ANNOUNCED: usize = 6 * MIB;
/// Ten times what a uid may have in progress.
const UPLOADS: usize = 10 * 2 * REQUEST_BYTES / ANNOUNCED;

async fn capped_pair(limits: Value) -> Pair {
    Pair::start_with(|caller, callee| {
        callee.config["agents"]["researcher"]["payments"] = json!({"id": "shop", "roles": ["merchant"]});
        for node in [caller, callee] {
            (node.is_capped, node.config["limits"]) = (true, limits.clone());
        }
    })
    .await
}

/// Announces a message and never sends it. So any answer is one that did not wait for the rest.
async fn announce(client: Client, bytes: usize) -> Option<Fault> {
    let prefix = Bytes::from([&[0][..], &(bytes as u32).to_be_bytes()].concat());
    let body = StreamBody::new(stream::iter([Ok::<_, Infallible>(Frame::data(prefix))]).chain(stream::pending()));
    fault_of(&post(client, "CalleeService/Admit", Body::new(body)).await?)
}

/// The response's body is left unread.
async fn post(client: Client, rpc: &str, body: Body) -> Option<hyper::Response<Body>> {
    let request = hyper::Request::post(format!("/ca2ad.v1.{rpc}")).header("content-type", "application/grpc");
    let mut channel = client.channel();
    poll_fn(|cx| channel.poll_ready(cx)).await.ok()?;
    channel.call(request.body(body).unwrap()).await.ok()
}

fn fault_of(response: &hyper::Response<Body>) -> Option<Fault> {
    tonic::Status::from_header_map(response.headers()).map(Fault::from)
}

async fn is_refused<T: std::fmt::Debug>(what: &str, cause: &str, request: impl Future<Output = Rpc<T>>) {
    let start = Instant::now();
    let Err(fault) = request.await else { panic!("{what} passed") };
    println!("{what}: {} after {:?}", fault.code, start.elapsed());
    assert!(!fault.code.is_empty() && fault.message.contains(cause), "{what}: {fault:?}");
}

/// With a refusal as an error.
async fn admit(callee: &Client, request: AdmitRequest) -> Rpc<()> {
    match callee.admit(request).await?.decision {
        Some(Decision::Refused(Refused { code, message, .. })) => Err(Fault { code, message, grpc: tonic::Code::Ok }),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn every_size_is_refused_at_ten_times_its_limit() {
    let mut pair = capped_pair(json!({})).await;
    let (caller, callee) = (&pair.planner, &pair.researcher);
    let text = |bytes: usize| "a".repeat(10 * bytes);
    // The limits of these are above a tenth of gRPC's own.
    for (what, limit) in [("gRPC message", 8 * MIB), ("A2A message", 6 * MIB), ("payload", 4 * MIB), ("card", MIB)] {
        is_refused::<()>(what, "limit", async { Err(announce(callee.clone(), 10 * limit).await.unwrap()) }).await;
    }

    let good = Holder::under(&pair.root).request(callee, b"").await;
    let credential = json!(pair.chain.leaf());
    let scoped = |names: usize| {
        let mut credential = credential.clone();
        credential["scope"] = (0..names).map(|number| format!("{number:01000}")).collect();
        credential
    };
    let chain = |credentials: Vec<Value>| with_key(&good, "delegation_chain", credentials.into());
    let messages = [
        ("JSON's depth", "deep", "[".repeat(640).into_bytes()),
        ("JSON's values", "values", format!("[{}0]", "0,".repeat(2_500_000)).into_bytes()),
        ("chain's length", "64 credentials", chain(vec![credential.clone(); 640])),
        ("credential", "65536 bytes", chain(vec![scoped(655)])),
        ("capability", "1024 bytes", with_key(&good, "requested_capability", text(KIB).into())),
        ("record id", "1024 bytes", with_key(&good, "record_id", text(KIB).into())),
    ];
    let request = AdmitRequest { binding: Binding::Reference.into(), message: good.clone(), ..default() };
    for (what, cause, message) in messages {
        is_refused(what, cause, admit(callee, AdmitRequest { message, ..request.clone() })).await;
    }
    let large_chain = VerifyChainRequest { chain: bytes(&json!({"chain": vec![scoped(82); 64]})), ..default() };
    is_refused("chain's size", "limit", callee.verify_chain(large_chain)).await;
    let capabilities = vec!["a".to_owned(); 10_000];
    is_refused("capabilities", "1000", admit(callee, AdmitRequest { capabilities, ..request.clone() })).await;
    let headers = [("A2A-Version", "1.0".into()), ("A2A-Extensions", text(64 * KIB))];
    let headers = headers.map(|(name, value)| Header { name: name.into(), value }).into();
    let message = bytes(&json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "a"}]}}));
    let a2a = Some(A2aContext { headers, ..default() });
    let with_headers = AdmitRequest { binding: Binding::A2a.into(), a2a, message, ..request };
    is_refused("A2A's headers", "65536", admit(callee, with_headers)).await;
    is_refused("nonce", "256", callee.offer(OfferRequest { nonce: text(256), ..default() })).await;
    is_refused("context", "limit", callee.seal(SealRequest { context: text(64 * KIB).into(), ..default() })).await;
    let cart = SignCartRequest { contents: text(512 * KIB).into(), ..default() };
    is_refused("mandate", "limit", callee.sign_cart(cart)).await;

    let start = StartHandshakeRequest { peer_name: "researcher".into(), ..default() };
    let handshake = caller.start_handshake(start).await.unwrap().handshake;
    let offer = AppraiseOfferRequest { handshake, offer: text(512 * KIB).into(), ..default() };
    is_refused("offer", "limit", caller.appraise_offer(offer)).await;
    let trace = Some(TraceFacts { model_version: text(64 * KIB), ..facts() });
    is_refused("TRACE record", "", caller.prepare(callee, PrepareCallRequest { trace, ..search() })).await;

    fs::write(pair.callee.config_file(), format!("#{}", text(MIB))).unwrap();
    is_refused("config", "limit", callee.reload(default())).await;
    fs::write(pair.callee.path("huge.cedar"), format!("//{}", text(MIB))).unwrap();
    pair.callee.config["agents"]["researcher"] = json!({"cedar": "huge.cedar"});
    is_refused("Cedar policy", "limit", pair.callee.reload()).await;

    admitted(callee, &good).await;
    admitted_search(&pair).await;
}

#[tokio::test]
async fn every_number_is_refused_at_ten_times_its_limit() {
    let mut pair = capped_pair(json!({"handles": 20, "challenge_lifetime": "1h"})).await;
    let (mut handles, mut streams) = (Vec::new(), Vec::new());
    for _ in 0..200 {
        let start = StartHandshakeRequest { peer_name: "researcher".into(), ..default() };
        handles.push(pair.planner.start_handshake(start).await.map(drop).map_err(|fault| fault.code));
    }
    assert_eq!(handles, [vec![Ok(()); 20], vec![Err("OVERLOADED".to_owned()); 180]].concat());
    assert_eq!(counted(&pair.planner, "handles").await, 180);
    for _ in 0..640 {
        match pair.researcher.follow_entries(default()).await {
            Ok(stream) => streams.push(stream),
            Err(fault) => assert_eq!(fault.code, "OVERLOADED"),
        }
    }
    assert_eq!(streams.len(), 64);

    pair.callee.config["limits"] = json!({"connections": 20});
    pair.callee.reload().await.unwrap();
    let mut connections = Vec::new();
    for _ in 0..200 {
        let client = Client::new(&pair.callee.socket());
        connections.extend(client.status(default()).await.ok().map(|_| client));
    }
    assert_eq!(connections.len(), 19);
    admitted(&pair.researcher, &Holder::under(&pair.root).request(&pair.researcher, b"").await).await;
}

#[tokio::test]
async fn ten_times_the_bytes_in_progress_are_refused_and_without_that_limit_the_cap_kills() {
    let mut node = Node::new(json!({"one": {}}));
    (node.is_capped, node.config["limits"]) = (true, json!({"request_bytes": REQUEST_BYTES}));
    node.start().await;
    let upload = |node: &Node| (0..UPLOADS).map(|_| announce(node.client("one"), ANNOUNCED)).collect::<JoinSet<_>>();
    let mut uploads = upload(&node);
    for _ in 0..UPLOADS - UPLOADS / 10 {
        assert_eq!(uploads.join_next().await.unwrap().unwrap().expect("the daemon answers").code, "OVERLOADED");
    }
    uploads.shutdown().await;
    let served = async || Client::new(&node.socket()).decide(Binding::A2a, b"{}").await.ok();
    wait_for("the daemon to serve again", served).await;

    node.config["limits"] = json!({"request_bytes": 1u64 << 40});
    node.restart().await;
    let _uploads = upload(&node);
    assert_mentions(&node.exit().await.stderr, "memory allocation of");
}

#[tokio::test]
async fn a_reader_that_asks_for_ten_times_its_bytes_and_reads_none_is_refused() {
    let (root, mut node) = (Root::generate(), Node::new(json!({"one": {}})));
    node.config["limits"] = json!({"request_bytes": 5 * MIB});
    node.start().await;
    let (one, whole) = (node.client("one"), node.client(""));
    let names: Vec<_> = (0..50).map(|number| format!("{number:01000}")).collect();
    for _ in 0..8 {
        one.install(&root.issue(one.key().await, &names.iter().map(String::as_str).collect::<Vec<_>>())).await.unwrap();
    }
    let page: usize = whole.entries(default()).await.iter().map(|entry| entry.json.len()).sum();
    assert!(250 * page > 100_000_000, "{page}");

    // Every request is in before any ends, and so before the first reply is made.
    let barrier = Arc::new(Barrier::new(251));
    let list = |_| {
        let barrier = barrier.clone();
        let end = stream::once(async move { (barrier.wait().await, barrier.wait().await) }).filter_map(async |_| None);
        let body = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(vec![0; 5])))]).chain(end);
        post(whole.clone(), "LedgerService/ListEntries", Body::new(StreamBody::new(body)))
    };
    let lists: JoinSet<_> = (0..250).map(list).collect();
    barrier.wait().await;
    node.status().await;
    barrier.wait().await;
    let unread = lists.join_all().await;
    let faults: Vec<_> = unread.iter().filter_map(|response| fault_of(response.as_ref().unwrap())).collect();
    // The limit, the connection's window, and a reply for each of the reader's threads.
    assert!(faults.len() > 150, "{} replies were made", 250 - faults.len());
    assert!(faults.iter().all(|fault| fault.code == "OVERLOADED" && fault.message.contains("unread replies")));
    drop(unread);
    wait_for("room", async || whole.list_entries(default()).await.ok()).await;
}

#[tokio::test]
async fn an_agent_whose_requests_are_waiting_gets_no_more_in_and_another_does() {
    // A second handshake waits while the first one is out for evidence.
    let agent = json!({"peers": {"peer": {"evidence_policy": "policy.toml"}}});
    let mut node = Node::new(json!({"one": agent, "two": {}}));
    let policy = format!("[sev-snp]\nmeasurements = [\"{}\"]\n", "ab".repeat(48));
    fs::write(node.path("policy.toml"), policy).unwrap();
    (node.is_capped, node.config["limits"]) = (true, json!({"request_bytes": 100 * KIB}));
    node.start().await;
    let start = |client: Client| async move {
        client.start_handshake(StartHandshakeRequest { peer_name: "peer".into(), ..default() }).await
    };
    let mut waiting: JoinSet<_> = (0..8).map(|_| start(node.client("one"))).collect();
    let fault = wait_for("a refusal", async || waiting.join_next().await.expect("one is refused").unwrap().err()).await;
    assert_eq!(fault.code, "OVERLOADED");
    assert_mentions(&fault.message, "the agent's requests in progress");
    node.client("two").description().await;
}
