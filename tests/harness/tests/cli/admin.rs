//! `status`, `identity`, and the verbs of an administrator.

use std::fs;

use ca2ad_tests::{Node, now, uid, write_state_key};
use serde_json::json;

use crate::{Shell, assert_has, text};

#[tokio::test]
async fn status_says_plainly_that_assurance_is_software() {
    let (shell, node) = Shell::with_node().await;
    let (shown, status) = (shell.ok("status"), node.status().await);
    let identity = &status.agents[0].identity_key;
    for part in ["software: no hardware", "operator can read", identity, &status.config_digest, &status.log_id] {
        assert_has(&shown, part);
    }
    assert!(!shown.contains('\u{1b}'), "a pipe gets no colour");
    assert_eq!(shell.ok("identity"), format!("{identity}\n"));
    let json = shell.json("status");
    assert_eq!([&json["assurance"], &json["agents"][0]["identity_key"]], ["software", identity]);
}

#[tokio::test]
async fn flags_choose_the_socket_and_the_agent() {
    let node = Node::serving(json!({"a": {}, "b": {}})).await;
    let (shell, socket) = (Shell::offline(), format!("--socket {}", node.socket().display()));
    assert_eq!(shell.ok(&format!("{socket} identity --agent b")).trim(), node.client("b").key().await.to_string());
    shell.fails(&format!("{socket} identity"), "INVALID_ARGUMENT");
    shell.fails(&format!("{socket} identity --agent c"), "NOT_GRANTED");
    assert_has(&shell.fails(&format!("{socket} status --agent c"), "NOT_FOUND"), "a, b");
}

#[tokio::test]
async fn a_user_without_the_verb_is_refused() {
    let mut node = Node::new(json!({"a": {}}));
    node.config["grants"] = json!([{"uid": uid(), "agent": "a", "verbs": ["verify"]}]);
    node.start().await;
    let shell = Shell::at(&node);
    assert_eq!(shell.json("status")["checkpoint"], json!(null));
    for line in ["reload", "rekey", "reset-clock", "rotate a --yes", "ledger list", "seal"] {
        shell.fails(line, "NOT_GRANTED");
    }
}

#[tokio::test]
async fn reload_says_whether_anything_changed_and_names_a_fault() {
    let (shell, mut node) = Shell::with_node().await;
    assert_has(&shell.ok("reload"), "Nothing changed");
    node.config["agents"]["worker"]["allow"] = json!(["write"]);
    node.write_config();
    assert_eq!(shell.json("reload"), json!({"changed": true, "config_digest": node.status().await.config_digest}));
    node.config["agents"]["worker"]["alow"] = json!([]);
    node.write_config();
    assert_has(&shell.fails("reload", "CONFIG_ERROR"), "alow");
}

#[tokio::test]
async fn after_rekey_the_identity_opens_under_the_new_state_key() {
    let (shell, mut node) = Shell::with_node().await;
    let identity = shell.ok("identity");
    assert_has(&shell.fails("rekey", "STATE_KEY_UNCHANGED"), "keep that key");
    write_state_key(&node.path("new.key"));
    node.config["state_key"]["path"] = json!("new.key");
    node.write_config();
    let rekeyed = shell.json("rekey");
    assert_eq!(rekeyed["rotated_agents"], json!([]));
    let entry = &rekeyed["entry_index"];
    fs::remove_file(node.path("state.key")).unwrap();
    node.restart().await;
    assert_eq!(shell.ok("identity"), identity);
    assert_has(&shell.ok(&format!("ledger show {entry}")), "state key: file");
}

#[tokio::test]
async fn rotate_says_what_it_ends_and_needs_consent() {
    let (shell, _node) = Shell::with_node().await;
    shell.install("--scope read --lifetime 30d");
    let before = shell.ok("identity");
    assert_has(&shell.fails("rotate worker", "USAGE"), "1 installed chain");
    assert_eq!(shell.feed("rotate worker", b"worker\n").code, Some(2), "a pipe is not a person");
    shell.fails("rotate nobody --yes", "NOT_FOUND");
    assert_eq!(shell.ok("identity"), before);

    let rotated = shell.json("rotate worker --yes");
    assert_eq!(rotated["previous_identity_key"], before.trim());
    assert_eq!(text(&rotated["identity_key"]), shell.ok("identity").trim());
    assert_ne!(shell.ok("identity"), before);
    assert_eq!(shell.json("chains")["chains"], json!([]));
}

#[tokio::test]
async fn reset_clock_is_recorded() {
    let (shell, _node) = Shell::with_node().await;
    let (before, reset) = (now(), shell.json("reset-clock"));
    assert!((before..=now()).contains(&reset["now"].as_u64().unwrap()));
    assert_has(&shell.ok(&format!("ledger show {}", reset["entry_index"])), "reset from");
}
