//! The gateway's paths, and the grant that it needs.

use ca2ad_admin::{CHALLENGE_PATH, PATHS, REQUEST_PATH, document, request};
use ca2ad_tests::uid;

use super::*;

const AGENT: &str = "backend = \"unix:agent.sock\"\nplain = \"refuse\"\nagent = \"one\"\n\
                     [[routes]]\njsonrpc = \"/\"\ncapabilities = [\"search\"]\n";
const OFFER: &str = "/.well-known/ca2a/channel?nonce=n";

#[tokio::test]
async fn the_paths_are_off_unless_the_config_turns_them_on() {
    let world = World::start().await;
    let off = Relay::start_with(&world.node, AGENT).await;
    for path in PATHS {
        assert_eq!(post(&off, path, body(1).sign(&world.administrator.key).to_string()).await.0, 404);
    }
    let both = Relay::start_with(&world.node, &format!("{AGENT}[administration]")).await;
    both.send("--group fleet").await.unwrap();
    assert_eq!(http(&both, "GET", OFFER, "").await.0, 200);
    assert_eq!(http(&world.relay, "GET", OFFER, "").await.0, 404);
    assert_eq!(http(&world.relay, "GET", CHALLENGE_PATH, "").await.0, 405);
}

#[tokio::test]
async fn bodies_have_limits() {
    let world = World::start().await;
    for (path, limit) in [(DOCUMENT_PATH, document::MAX_BYTES), (REQUEST_PATH, request::MAX_BYTES)] {
        assert_eq!(post(&world.relay, path, vec![b' '; limit]).await.0, 400);
        assert_eq!(post(&world.relay, path, vec![b' '; limit + 1]).await.0, 413);
    }
    let mut document = body(1).sign(&world.administrator.key).to_string().into_bytes();
    document.resize(document::MAX_BYTES + 1, b' ');
    refused(world.one.apply_document(ApplyDocumentRequest { document }).await, "INVALID_DOCUMENT", "over the limit");
}

#[tokio::test]
async fn strangers_meet_a_rate_that_the_administrator_waits_out() {
    let world = World::start().await;
    let slow = Relay::start_with(&world.node, "[administration]\nrequests_per_second = 1").await;
    ca2ad_tests::wait_for("a refusal", async || (post(&slow, CHALLENGE_PATH, "").await.0 == 429).then_some(())).await;
    slow.admin("status GUEST --unattested").await.unwrap();
}

#[tokio::test]
async fn only_the_verb_relay_relays() {
    let world = World::start_with(|node| drop(node.config["grants"].as_array_mut().unwrap().pop())).await;
    for path in PATHS {
        let body =
            if path == DOCUMENT_PATH { body(1).sign(&world.administrator.key).to_string() } else { String::new() };
        let (status, answer) = post(&world.relay, path, body).await;
        assert_eq!((status, fault(&answer).code.as_str()), (503, "NOT_GRANTED"));
    }
}

#[tokio::test]
async fn the_verb_relay_does_nothing_else() {
    let world = World::start_with(|node| node.config["grants"] = json!([{"uid": uid(), "verbs": ["relay"]}])).await;
    world.relay.send("--group fleet").await.unwrap();
    let status = world.node.status().await;
    assert!(status.administration.is_none() && status.agents.is_empty() && status.checkpoint.is_none());
    assert_eq!(code(world.one.rotate_identity(RotateIdentityRequest::default()).await), "NOT_GRANTED");
    assert_eq!(code(world.one.export(ExportRequest::default()).await), "NOT_GRANTED");
}

#[tokio::test]
async fn a_stopped_daemon_is_503_and_no_local_path_leaves_the_guest() {
    let mut world = World::start().await;
    world.node.stop().await;
    let (status, answer) = post(&world.relay, CHALLENGE_PATH, "").await;
    assert_eq!((status, fault(&answer).code.as_str()), (503, "DAEMON_UNREACHABLE"));
    assert!(!fault(&answer).message.contains('/'));
    world.node.start().await;
    world.relay.send("--group fleet").await.unwrap();
}

#[tokio::test]
async fn large_documents_that_arrive_together_are_not_all_kept_waiting() {
    let world = World::start().await;
    let document = Bytes::from(format!("[{}0]", "0,".repeat(700_000)));
    let sent = (0..24).map(|_| post(&world.relay, DOCUMENT_PATH, document.clone()));
    let answers = futures_util::future::join_all(sent).await;
    assert!(answers.iter().all(|(status, _)| [400, 429].contains(status)));
    assert!(answers.iter().any(|(_, answer)| fault(answer).message.contains("the daemon is busy")));
    world.apply(body(1)).await.unwrap();
}
