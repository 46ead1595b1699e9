//! From one ledger to the stream.

use std::fs;

use ca2ad_admin::document::{Body, Target};
use ca2ad_api::v1::ApplyDocumentRequest;
use ca2ad_fleet::history::Head;
use ca2ad_profile::{
    crypto::Digest,
    json::{to_bytes, to_value},
    revocation::Statement,
};
use ca2ad_tests::{Administrator, Auditor, Brokers, Node, Pair, Process, Root, Signal, call, now, task, uid, wait_for};
use serde_json::json;

use crate::{support::Follower, witness::copy};

#[tokio::test]
async fn a_stopped_service_resumes_where_it_was_across_runs_of_the_daemon() {
    let (brokers, mut pair) = tokio::join!(Brokers::start(1), Pair::start());
    let mut sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    let mut follower = Follower::new(&brokers).await;
    follower.has_all_of(&pair.callee).await;

    call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    sync.signal(Signal::TERM);
    assert_eq!(sync.exit().await.code, Some(0));
    follower.has_all_of(&pair.callee).await;

    for _ in 0..2 {
        pair.callee.restart().await;
        call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    }
    let _sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    follower.has_all_of(&pair.callee).await;
    let history = follower.reader.logs.values().next().unwrap();
    assert_eq!((history.branches.len(), history.heads()), (3, vec![Head { branch: 2, is_vouched: true }]));
    assert_eq!(follower.reader.counts.duplicate, 0);
}

#[tokio::test]
async fn an_entry_that_is_larger_than_a_message_goes_in_parts_under_the_services_own_grant() {
    let (administrator, root, mut node) = (Administrator::generate(), Root::generate(), Node::new(json!({"one": {}})));
    administrator.pin(&mut node);
    node.config["grants"] = json!([{"uid": uid(), "verbs": ["read-ledger", "relay"]}]);
    let (brokers, ()) = tokio::join!(Brokers::start(1), node.start());
    let limit = brokers.connect("operator").await.client.max_payload();
    assert_eq!(limit, 1 << 20);
    // An entry holds a document whole.
    let statement = to_value(&Statement::sign(&root.key, Digest::of(b"a credential"), now()));
    let revocations = vec![statement.clone(); limit / to_bytes(&statement).len()];
    let body = Body { revocations, ..Body::new(Target::Group("fleet".into()), 1, now(), now() + 3600) };
    let document = to_bytes(&body.sign(&administrator.key));
    node.client("").apply_document(ApplyDocumentRequest { document }).await.unwrap();

    let _sync = Process::spawn(&mut brokers.sync("node-1", &node));
    Follower::new(&brokers).await.has_all_of(&node).await;
    let auditor = Auditor::new(root.public());
    auditor.export(&node, "own", &[]);
    let exported = brokers.ctl_ok("auditor", &format!("export --out {}", auditor.path("out").display())).await;
    let bundle = fs::read(exported["bundles"][0]["file"].as_str().unwrap()).unwrap();
    assert!(bundle == fs::read(auditor.path("own")).unwrap());
    assert!(bundle.split(|byte| *byte == b'\n').any(|line| line.len() > limit), "no entry is over the limit");
}

/// nats-server 2.9 acknowledges a message before it syncs it, so a power cut can take the tail.
#[tokio::test]
async fn what_the_broker_acknowledged_and_then_lost_is_sent_again() {
    let (mut brokers, pair) = tokio::join!(Brokers::start(1), Pair::start());
    let sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    let mut follower = Follower::new(&brokers).await;
    let (store, earlier) = (brokers.home(0).join("store"), brokers.home(0).join("earlier"));
    for (from, to) in [(&store, &earlier), (&earlier, &store)] {
        call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
        follower.has_all_of(&pair.callee).await;
        brokers.stop_server(0, Signal::INT).await;
        copy(from, to).await;
        brokers.start_server(0).await;
    }
    // The node writes nothing more, and must notice all the same.
    Follower::new(&brokers).await.has_all_of(&pair.callee).await;
    assert!(sync.stderr().contains("so they are sent again"), "{}", sync.stderr());

    // A reader that had read the lost tail goes on too.
    call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    follower.has_all_of(&pair.callee).await;
}

#[tokio::test]
async fn a_full_stream_holds_up_no_call_and_gets_the_rest_once_it_has_room() {
    let (brokers, pair) = tokio::join!(Brokers::start(1), Pair::start());
    let operator = brokers.connect("operator").await;
    operator.set_up(1, Some(4096)).await.unwrap();
    let sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    for _ in 0..3 {
        call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    }
    wait_for("the cause in the log", async || sync.stderr().contains("maximum bytes exceeded").then_some(())).await;
    call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    brokers.ctl_ok("operator", "setup --replicas 1 --max-gib 1").await;
    Follower::new(&brokers).await.has_all_of(&pair.callee).await;
}
