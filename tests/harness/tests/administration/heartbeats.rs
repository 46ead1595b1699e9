//! A node whose config asks for heartbeats. The test is the relay, and holds the heartbeat key.

use std::time::Duration;

use ca2ad_admin::{
    document::{Document, Last},
    heartbeat::Request,
};
use ca2ad_profile::crypto::SigningKey;
use ca2ad_tests::{Pair, call, task, wait_for};

use super::*;

const STALE: &str = "REVOCATION_STATUS_UNKNOWN";

fn demand_heartbeats(node: &mut Node, key: &SigningKey, max_staleness: &str) {
    node.config["administrator"]["heartbeat"] = json!({"key": key.public(), "max_staleness": max_staleness});
}

async fn world(max_staleness: &str) -> (World, SigningKey) {
    let key = SigningKey::generate();
    (World::start_with(|node| demand_heartbeats(node, &key, max_staleness)).await, key)
}

async fn held(node: &Node) -> DescribeDocumentsResponse {
    node.client("").describe_documents(DescribeDocumentsRequest {}).await.unwrap()
}

/// `latest` is the group's.
fn answer(request: &[u8], latest: Option<Last>, key: &SigningKey) -> Vec<u8> {
    Request::from_bytes(request).unwrap().answer(|target| latest.filter(|_| matches!(target, Target::Group(_))), key)
}

async fn submit(node: &Node, heartbeat: &[u8]) -> Result<SubmitHeartbeatResponse, Fault> {
    node.client("").submit_heartbeat(SubmitHeartbeatRequest { heartbeat: heartbeat.to_vec() }).await
}

async fn beat(node: &Node, latest: Option<Last>, key: &SigningKey) -> Result<SubmitHeartbeatResponse, Fault> {
    submit(node, &answer(&held(node).await.heartbeat_request, latest, key)).await
}

#[tokio::test]
async fn a_node_makes_and_admits_no_call_until_it_has_a_heartbeat_which_it_does_not_record() {
    let (administrator, key) = (Administrator::generate(), SigningKey::generate());
    let pair = Pair::start_with(|caller, callee| {
        for node in [caller, callee] {
            administrator.pin(node);
            demand_heartbeats(node, &key, "1h");
        }
    })
    .await;
    let Pair { planner, researcher, caller, callee, .. } = &pair;
    refused(planner.prepare(researcher, task("search", b"")).await, STALE, "no fresh heartbeat");
    beat(caller, None, &key).await.unwrap();

    let prepared = planner.prepare(researcher, task("search", b"")).await.unwrap();
    let decision = format!("{:?}", researcher.decide(Binding::Reference, &prepared.message).await.unwrap());
    assert!(decision.starts_with("Refused") && decision.contains(STALE), "{decision}");
    let before = callee.status().await;
    assert!(before.warnings.join("").contains("until it gets a fresh heartbeat"));
    let metrics = async || researcher.get_metrics(Default::default()).await.unwrap().text;
    assert!(metrics().await.contains("\nca2ad_cut_off 1"));

    beat(callee, None, &key).await.unwrap();
    assert!(metrics().await.contains("\nca2ad_cut_off 0"));
    let (after, held) = (callee.status().await, held(callee).await);
    assert_eq!((after.checkpoint, after.warnings), (before.checkpoint, vec![]));
    assert_eq!((held.stale, held.heartbeat_request), (false, vec![]));
    call(planner, researcher, task("search", b""), None).await;
}

#[tokio::test]
async fn a_heartbeat_counts_only_with_the_very_documents_that_it_names() {
    let (world, key) = world("1h").await;
    let signed = |body: Body| body.sign(&world.administrator.key);
    let last = |signed: &Value| Some(Document::verify(signed, world.administrator.key.public()).unwrap().as_last());
    let (first, rival, second) = (signed(body(1)), signed(trusting(1, some_key())), signed(body(2)));

    refused(beat(&world.node, last(&first), &key).await, "DOCUMENT_SKIPS", "serial 1 is published for group:fleet");
    world.deliver(&first).await.unwrap();
    refused(beat(&world.node, last(&rival), &key).await, "DOCUMENT_SUPERSEDED", "is not published");
    world.deliver(&second).await.unwrap();
    refused(beat(&world.node, last(&first), &key).await, "DOCUMENT_SUPERSEDED", "serial 2, is not published");

    // Whoever carries the request could leave the group out of it.
    let mut request = parse(&held(&world.node).await.heartbeat_request);
    request["targets"].as_array_mut().unwrap().retain(|target| target != "group:fleet");
    let narrowed = answer(request.to_string().as_bytes(), None, &key);
    refused(submit(&world.node, &narrowed).await, "WRONG_TARGET", "says nothing of group:fleet");
    assert!(held(&world.node).await.stale);

    beat(&world.node, last(&second), &key).await.unwrap();
    let held = held(&world.node).await;
    assert_eq!((held.stale, held.serials["group:fleet"], held.serials.len()), (false, 2, 2));
}

#[tokio::test]
async fn a_forged_altered_or_early_heartbeat_is_refused() {
    let (world, key) = world("1h").await;
    let request = held(&world.node).await.heartbeat_request;
    refused(beat(&world.node, None, &world.administrator.key).await, "WRONG_KEY", "not the heartbeat key");

    let behind = Last { serial: 7, digest: ca2ad_profile::crypto::Digest::of(b"") };
    let mut altered = parse(&answer(&request, Some(behind), &key));
    altered["latest"]["group:fleet"] = Value::Null;
    refused(submit(&world.node, altered.to_string().as_bytes()).await, "WRONG_KEY", "does not verify");

    let mut early = parse(&request);
    early["challenge"] = format!("9{}", early["challenge"].as_str().unwrap()).into();
    let early = answer(early.to_string().as_bytes(), None, &key);
    refused(submit(&world.node, &early).await, "REQUEST_REPLAYED", "no challenge of this run");
    for junk in [&b""[..], b"[]", &[b' '; 9000]] {
        assert_eq!(code(submit(&world.node, junk).await), "INVALID_DOCUMENT");
    }
    assert!(held(&world.node).await.stale);
    // The heartbeat key signs nothing else.
    refused(world.deliver(&body(1).sign(&key)).await, "WRONG_KEY", "its signer is");
}

#[tokio::test]
async fn replaying_a_heartbeat_keeps_no_node_fresh() {
    let (world, key) = world("2s").await;
    let (chain, node) = (world.root.issue(some_key(), &["search"]), &world.node);
    let heartbeat = wait_for("a heartbeat in time", async || {
        let heartbeat = answer(&held(node).await.heartbeat_request, None, &key);
        (submit(node, &heartbeat).await.is_ok() && verify(&world.one, &chain).await.is_ok()).then_some(heartbeat)
    })
    .await;
    let fault = wait_for("the replay to fail", async || submit(node, &heartbeat).await.err()).await;
    refused(Err::<(), _>(fault), "REQUEST_REPLAYED", "older than max_staleness");
    refused(verify(&world.one, &chain).await, STALE, "no fresh heartbeat");

    // Nor does holding one back: its age counts from the question.
    let request = held(node).await.heartbeat_request;
    tokio::time::sleep(Duration::from_millis(2100)).await;
    refused(submit(node, &answer(&request, None, &key)).await, "REQUEST_REPLAYED", "older than max_staleness");
}

#[tokio::test]
async fn a_restart_or_a_new_group_ends_a_heartbeat_and_another_reload_does_not() {
    let (mut world, key) = world("1h").await;
    let heartbeat = answer(&held(&world.node).await.heartbeat_request, None, &key);
    submit(&world.node, &heartbeat).await.unwrap();
    world.node.config["agents"]["two"]["allow"] = json!(["write"]);
    world.node.reload().await.unwrap();
    assert!(!held(&world.node).await.stale);

    world.node.config["administrator"]["groups"] = json!(["fleet", "europe"]);
    world.node.reload().await.unwrap();
    assert!(held(&world.node).await.stale);
    beat(&world.node, None, &key).await.unwrap();

    world.node.config["administrator"]["groups"] = json!(["fleet"]);
    world.node.restart().await;
    refused(submit(&world.node, &heartbeat).await, "REQUEST_REPLAYED", "no challenge of this run");
    assert!(held(&world.node).await.stale);
}

#[tokio::test]
async fn a_node_whose_config_asks_for_none_is_never_stale() {
    let mut world = World::start().await;
    let held = held(&world.node).await;
    assert_eq!((held.stale, held.heartbeat_request), (false, vec![]));
    refused(submit(&world.node, b"{}").await, "NO_ADMINISTRATOR", "[administrator.heartbeat]");

    demand_heartbeats(&mut world.node, &SigningKey::generate(), "1s");
    refused(world.node.reload().await, "CONFIG_ERROR", "at least 2s");
}
