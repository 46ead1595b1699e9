//! A host that sets the wall clock. libfaketime deceives one daemon; the machine's clock is not touched.

use std::{env, fs, time::Duration};

use crate::support::*;

const DAY: i64 = 86_400;

/// A node whose agent trusts `root`, and whose wall clock [`set_clock`] moves.
fn deceived_node(root: &Root) -> Node {
    let mut node = Node::new(json!({"one": {"trusted_roots": [root.public()], "allow": ["search"]}}));
    let library = env::var("LIBFAKETIME").expect("tests/system sets LIBFAKETIME");
    node.env.extend([("LD_PRELOAD", library), ("FAKETIME_TIMESTAMP_FILE", node.path("offset").display().to_string())]);
    for flag in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_DISABLE_SHM", "NO_FAKE_STAT"] {
        node.env.insert(flag, "1".into());
    }
    set_clock(&node, 0);
    node
}

/// Sets the wall clock this many seconds from the true time.
fn set_clock(node: &Node, offset: i64) {
    fs::write(node.path("offset.new"), format!("{offset:+}\n")).unwrap();
    fs::rename(node.path("offset.new"), node.path("offset")).unwrap();
}

/// Whole days from the true time to the time by which the node judges expiry.
async fn days_ahead(node: &Node) -> i64 {
    (node.status().await.now as i64 - now() as i64 + DAY / 2).div_euclid(DAY)
}

async fn recorded_steps(node: &Node) -> Vec<i64> {
    let days = |step: &Value| {
        (step["mark_ms"].as_i64().unwrap() - step["wall_ms"].as_i64().unwrap() + DAY * 500) / (DAY * 1000)
    };
    bodies(&node.client(""), "clock").await.iter().filter(|entry| entry["change"] == "step_back").map(days).collect()
}

#[tokio::test]
async fn an_expired_chain_stays_expired_when_the_clock_steps_back_and_after_a_restart() {
    let root = Root::generate();
    let mut node = deceived_node(&root);
    node.start().await;
    let agent = node.client("one");
    let holder = Holder::of(|key| root.issue_on(Terms { not_after: Some(now() - 3600), ..terms(key, &["search"]) }));
    let assert_expired = async || {
        assert_eq!(code(verify(&agent, &holder.chain).await), "CREDENTIAL_EXPIRED");
        assert_eq!(refused(&agent, &holder.request(&agent, b"question").await).await.code, "CREDENTIAL_EXPIRED");
    };

    set_clock(&node, -2 * DAY);
    assert_expired().await;
    wait_for("the step's entry", async || recorded_steps(&node).await.pop()).await;
    assert_mentions(&node.status().await.warnings.concat(), "wall clock");
    let stepped_at = node.status().await.now;
    wait_for("time to go on", async || (node.status().await.now > stepped_at + 2).then_some(())).await;
    assert_eq!(recorded_steps(&node).await, [2]);

    node.kill().await;
    node.start().await;
    assert_eq!((days_ahead(&node).await, recorded_steps(&node).await), (0, vec![2, 2]));
    assert_expired().await;
    let times: Vec<_> = node.client("").entries(default()).await.iter().map(|entry| entry.time_ms).collect();
    assert!(times.is_sorted(), "{times:?}");
}

#[tokio::test]
async fn a_jump_ahead_holds_until_an_administrator_resets_the_clock() {
    let root = Root::generate();
    let mut node = deceived_node(&root);
    node.start().await;
    let (agent, chain) = (node.client("one"), root.issue(root.public(), &["search"]));
    verify(&agent, &chain).await.unwrap();

    set_clock(&node, 30 * DAY);
    assert_eq!(code(verify(&agent, &chain).await), "CREDENTIAL_EXPIRED");
    set_clock(&node, 0);
    assert_eq!(wait_for("the step's entry", async || recorded_steps(&node).await.pop()).await, 30);
    node.restart().await;
    assert_eq!(code(verify(&agent, &chain).await), "CREDENTIAL_EXPIRED");

    let reset = agent.reset_clock(default()).await.unwrap();
    assert_eq!(((reset.previous_now - reset.now) as i64 + DAY / 2) / DAY, 30);
    assert_eq!(body_at(&node.client(""), reset.entry_index, "clock").await["change"], "reset");
    for _run in 0..2 {
        assert_eq!((days_ahead(&node).await, node.status().await.warnings), (0, vec![]));
        admitted(&agent, &Holder::under(&root).request(&agent, b"question").await).await;
        node.kill().await;
        node.start().await;
    }
}

#[tokio::test]
async fn a_snapshot_dated_by_a_wrong_clock_does_not_block_later_ones_after_a_reset() {
    let root = Root::generate();
    let mut node = deceived_node(&root);
    node.config["agents"]["one"]["max_revocation_staleness"] = json!("1h");
    node.start().await;
    let (agent, chain) = (node.client("one"), root.issue(root.public(), &["search"]));
    set_clock(&node, 30 * DAY);
    import(&agent, &json!({"as_of": node.status().await.now, "revocations": []})).await.unwrap();
    set_clock(&node, 0);
    agent.reset_clock(default()).await.unwrap();
    assert_eq!(code(verify(&agent, &chain).await), "REVOCATION_STATUS_UNKNOWN");

    import(&agent, &json!({"as_of": now(), "revocations": []})).await.unwrap();
    verify(&agent, &chain).await.unwrap();
    node.restart().await;
    verify(&agent, &chain).await.unwrap();
}

#[tokio::test]
async fn the_wall_clock_neither_shortens_nor_stretches_a_challenge() {
    let root = Root::generate();
    let mut node = deceived_node(&root);
    node.start().await;
    let (agent, holder) = (node.client("one"), Holder::under(&root));
    let request = holder.request(&agent, b"question").await;
    set_clock(&node, DAY);
    assert_eq!(days_ahead(&node).await, 1);
    admitted(&agent, &request).await;

    node.config["limits"] = json!({"challenge_lifetime": "1s"});
    node.reload().await.unwrap();
    let unsent = holder.request(&agent, b"question").await;
    set_clock(&node, -DAY);
    agent.reset_clock(default()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(2100)).await;
    assert_mentions(&refused(&agent, &unsent).await.message, "expired");
    assert_mentions(&refused(&agent, &request).await.message, "replay");
}

#[tokio::test]
async fn a_signed_document_resets_a_clock_by_which_every_other_looks_expired() {
    let root = Root::generate();
    let mut node = deceived_node(&root);
    ca2ad_tests::Administrator::generate().pin(&mut node);
    node.config["agents"]["one"]["max_revocation_staleness"] = json!("1h");
    node.start().await;
    let (relay, agent) = (ca2ad_tests::Relay::start(&node).await, node.client("one"));
    let chain = root.issue(agent.key().await, &["search"]);
    fs::write(node.path("chain.json"), chain.to_bytes()).unwrap();
    fs::write(node.path("snapshot.json"), json!({"as_of": now(), "revocations": []}).to_string()).unwrap();
    let parts = "--group fleet --chain chain.json --revocations snapshot.json";

    set_clock(&node, 30 * DAY);
    assert_eq!(code(relay.send(&format!("{parts} --reset-clock")).await), "DOCUMENT_EXPIRED");
    set_clock(&node, 0);
    assert_eq!(code(relay.send(parts).await), "DOCUMENT_EXPIRED");
    relay.admin("status GUEST --unattested").await.unwrap();
    assert_eq!(days_ahead(&node).await, 30);

    relay.send(&format!("{parts} --reset-clock")).await.unwrap();
    for _ in 0..2 {
        assert_eq!((days_ahead(&node).await, agent.description().await.chains.len()), (0, 1));
        verify(&agent, &chain).await.unwrap();
        node.kill().await;
        node.start().await;
    }
}
