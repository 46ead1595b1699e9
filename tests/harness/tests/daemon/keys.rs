//! The state key, the key file, re-keying and rotation.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

/// A node that has run once and stopped, and its agent's identity.
async fn stopped_node() -> (Node, PublicKey) {
    let mut node = Node::serving(json!({"one": {}})).await;
    let key = node.client("one").key().await;
    node.stop().await;
    (node, key)
}

/// The start fails, names the cause, and leaves the state folder as it was.
async fn assert_start_refused(node: &mut Node, cause: &str) {
    let state = |node: &Node| files_under(&node.path("state")).into_iter().map(|path| (fs::read(&path).unwrap(), path));
    let before: Vec<_> = state(node).collect();
    assert_mentions(&failed_start(node).await, cause);
    assert!(state(node).eq(before), "a refused start changed the state folder");
}

async fn assert_starts_as(node: &mut Node, key: PublicKey) {
    node.start().await;
    assert_eq!(node.client("one").key().await, key);
}

#[tokio::test]
async fn a_wrong_missing_malformed_or_public_state_key_stops_the_start() {
    let (mut node, key) = stopped_node().await;
    let (path, aside) = (node.path("state.key"), node.path("right.key"));
    fs::rename(&path, &aside).unwrap();
    assert_start_refused(&mut node, "state.key").await;
    write_state_key(&path);
    assert_start_refused(&mut node, "wrong key").await;
    fs::write(&path, "secret-password").unwrap();
    assert_start_refused(&mut node, "64 hex digits").await;
    assert!(!node.log().contains("secret-password"));

    fs::rename(&aside, &path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    assert_start_refused(&mut node, "every user").await;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let file = std::mem::replace(&mut node.config["state_key"], json!({"source": "none"}));
    assert_start_refused(&mut node, "state key").await;
    node.config["state_key"] = file;
    assert_starts_as(&mut node, key).await;
}

#[tokio::test]
async fn a_deleted_or_damaged_key_file_is_never_a_reason_to_make_new_keys() {
    let (mut node, key) = stopped_node().await;
    let path = node.path("state/keys.json");
    let good = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert_start_refused(&mut node, "keys.json").await;
    for (damaged, cause) in [
        (vec![], "keys.json"),
        (good[..good.len() / 2].to_vec(), "keys.json"),
        (edited(&good, |file| file["log_id"] = json!("00".repeat(16))), "keys.json"),
        (edited(&good, |file| file["version"] = json!(999)), "newer release"),
    ] {
        fs::write(&path, damaged).unwrap();
        assert_start_refused(&mut node, cause).await;
    }
    fs::write(&path, good).unwrap();
    assert_starts_as(&mut node, key).await;
}

#[tokio::test]
async fn keys_cannot_be_carried_to_an_empty_log_or_to_another() {
    let (node, _) = stopped_node().await;
    let mut other = Node::new(json!({"one": {}}));
    fs::copy(node.path("state.key"), other.path("state.key")).unwrap();
    fs::create_dir(other.path("state")).unwrap();
    fs::copy(node.path("state/keys.json"), other.path("state/keys.json")).unwrap();
    assert_start_refused(&mut other, "missing").await;

    fs::remove_file(other.path("state/keys.json")).unwrap();
    other.start().await;
    other.stop().await;
    fs::copy(node.path("state/keys.json"), other.path("state/keys.json")).unwrap();
    assert_start_refused(&mut other, "keys.json").await;
}

#[tokio::test]
async fn without_a_state_key_each_run_has_new_keys_and_takes_the_ledger_on_trust() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["state_key"] = json!({"source": "none"});
    node.start().await;
    let agent = node.client("one");
    agent.install(&Root::generate().issue(agent.key().await, &["search"])).await.unwrap();
    let (first, history) = (agent.description().await, checkpoint(&node).await);
    assert_eq!((first.identity_custody(), node.status().await.state_key.as_str()), (KeyCustody::Memory, "none"));
    assert!(!node.path("state/keys.json").exists());

    node.restart().await;
    let second = agent.description().await;
    assert_ne!(second.identity_key, first.identity_key);
    assert_eq!(second.chains, []);
    assert_eq!(bodies(&node.client(""), "boot").await[1]["inherited"]["authenticated"], false);
    assert_extends(&node, &history).await;
}

#[tokio::test]
async fn the_state_key_can_be_a_systemd_credential() {
    let (mut node, key) = stopped_node().await;
    node.config["state_key"] = json!({"source": "credential", "name": "state.key"});
    assert_start_refused(&mut node, "CREDENTIALS_DIRECTORY").await;
    node.env.insert("CREDENTIALS_DIRECTORY", node.path("").display().to_string());
    node.config["state_key"]["name"] = json!(node.path("state.key"));
    assert_start_refused(&mut node, "name").await;
    node.config["state_key"]["name"] = json!("state.key");
    assert_starts_as(&mut node, key).await;
    assert_eq!(node.status().await.state_key, "credential");
}

async fn rekey_to(node: &mut Node, state_key: Value) -> Rpc<RekeyResponse> {
    node.config["state_key"] = state_key;
    node.write_config();
    node.client("").rekey(default()).await
}

fn file(path: &str) -> Value {
    json!({"source": "file", "path": path})
}

#[tokio::test]
async fn after_a_rekey_only_the_new_state_key_opens_the_same_keys_and_ledger() {
    let mut node = Node::serving(json!({"one": {}})).await;
    let key = node.client("one").key().await;
    write_state_key(&node.path("new.key"));
    for changed in [true, false] {
        let rekeyed = rekey_to(&mut node, file("new.key")).await.unwrap();
        assert_eq!((rekeyed.state_key.as_str(), rekeyed.changed), ("file", changed));
        assert_eq!(
            body_at(&node.client(""), rekeyed.entry_index, "rekey").await["agents"]["one"]["identity"],
            json!(key)
        );
    }
    node.reload().await.unwrap();
    let history = checkpoint(&node).await;
    node.kill().await;

    node.config["state_key"] = file("state.key");
    assert_start_refused(&mut node, "wrong key").await;
    node.config["state_key"] = file("new.key");
    assert_starts_as(&mut node, key).await;
    assert_extends(&node, &history).await;
    assert_eq!(bodies(&node.client(""), "boot").await[1]["inherited"]["authenticated"], true);
}

#[tokio::test]
async fn the_old_state_key_and_key_file_cannot_write_the_ledger_after_a_rekey() {
    let mut node = Node::serving(json!({"one": {}})).await;
    let old_file = fs::read(node.path("state/keys.json")).unwrap();
    write_state_key(&node.path("new.key"));
    rekey_to(&mut node, file("new.key")).await.unwrap();
    node.stop().await;
    fs::write(node.path("state/keys.json"), old_file).unwrap();
    node.config["state_key"] = file("state.key");
    assert_start_refused(&mut node, "MAC").await;
}

#[tokio::test]
async fn a_failed_rekey_leaves_the_old_state_key_in_force() {
    let mut node = Node::serving(json!({"one": {}})).await;
    let key = node.client("one").key().await;
    for unusable in [file("absent.key"), json!({"source": "none"})] {
        assert_eq!(code(rekey_to(&mut node, unusable).await), "CONFIG_ERROR");
    }
    node.stop().await;
    node.config["state_key"] = file("state.key");
    assert_starts_as(&mut node, key).await;
}

#[tokio::test]
async fn a_rekey_stores_keys_that_were_in_memory_and_marks_them_operator_visible() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["state_key"] = json!({"source": "none"});
    node.start().await;
    let agent = node.client("one");
    let key = agent.key().await;
    rekey_to(&mut node, file("state.key")).await.unwrap();
    assert_eq!(agent.description().await.identity_custody(), KeyCustody::OperatorVisible);
    assert_eq!(node.status().await.state_key, "file");
    node.kill().await;
    assert_starts_as(&mut node, key).await;
    assert_eq!(agent.description().await.identity_custody(), KeyCustody::OperatorVisible);
}

#[tokio::test]
async fn rotation_ends_the_old_keys_chains_and_peers_for_good() {
    let mut pair = Pair::start().await;
    let (planner, old) = (&pair.planner, pair.planner.key().await);
    let peer = planner.appraise(&pair.researcher).await.unwrap().peer;
    let rotated = planner.rotate_identity(default()).await.unwrap();
    let new = planner.key().await;
    assert_ne!(new, old);
    assert_eq!((rotated.previous_identity_key, rotated.identity_key), (old.to_string(), new.to_string()));
    let entry = body_at(planner, rotated.entry_index, "rotation").await;
    assert_eq!((&entry["previous_identity"], &entry["keys"]["identity"]), (&json!(old), &json!(new)));
    assert_eq!(code(seal_to_peer(planner, &peer, b"data").await), "UNKNOWN_HANDLE");

    for _run in 0..2 {
        assert_eq!((planner.key().await, planner.description().await.chains), (new, vec![]));
        let under_old = PrepareCallRequest { authority: under(&pair.chain), ..search() };
        assert_eq!(code(planner.prepare(&pair.researcher, under_old).await), "INVALID_CREDENTIAL");
        pair.caller.kill().await;
        pair.caller.start().await;
    }
    planner.install(&pair.root.issue(new, &["search"])).await.unwrap();
    assert_eq!(admitted_search(&pair).await.1.caller, new.to_string());
}

#[tokio::test]
async fn a_rotated_callee_must_be_pinned_again() {
    let mut pair = Pair::start().await;
    assert_eq!(code(pair.callee.client("").rotate_identity(default()).await), "INVALID_ARGUMENT");
    assert_eq!(code(pair.callee.client("stranger").rotate_identity(default()).await), "NOT_FOUND");
    pair.researcher.rotate_identity(default()).await.unwrap();
    assert_eq!(code(pair.planner.appraise(&pair.researcher).await), "ATTESTATION_FAILED");
    pair.caller.pin("planner", &pair.researcher).await;
    assert!(call(&pair.planner, &pair.researcher, search(), None).await.finished.authenticated);
}

#[tokio::test]
async fn an_older_key_file_does_not_bring_a_rotated_key_back() {
    let mut node = Node::serving(json!({"one": {}})).await;
    let path = node.path("state/keys.json");
    let older = fs::read(&path).unwrap();
    let new = node.client("one").rotate_identity(default()).await.unwrap().identity_key;
    node.stop().await;
    let newer = fs::read(&path).unwrap();
    fs::write(&path, older).unwrap();
    assert_mentions(&failed_start(&mut node).await, "rotated");
    // As a crash between the rotation's entry and the renaming leaves it.
    fs::write(node.path("state/keys.json.next"), newer).unwrap();
    assert_starts_as(&mut node, new.parse().unwrap()).await;
}

#[tokio::test]
async fn resetting_a_clock_that_is_right_is_recorded_and_changes_nothing() {
    let node = Node::serving(json!({})).await;
    let reset = node.client("").reset_clock(default()).await.unwrap();
    assert!(reset.previous_now.abs_diff(reset.now) <= 1);
    assert_eq!(body_at(&node.client(""), reset.entry_index, "clock").await["change"], "reset");
}
