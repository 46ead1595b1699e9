//! Chains and revocations through a daemon.

use ca2ad_tests::now;
use serde_json::json;

use crate::{OTHER, Shell, assert_has, from_windows, text};

#[tokio::test]
async fn a_chain_is_installed_listed_and_uninstalled() {
    let (shell, _node) = Shell::with_node().await;
    assert_has(&shell.ok("chains"), "no chains");
    let identity = shell.ok("identity");
    let chain = shell.ok(&format!("root issue --key root.key --to {identity} --scope read,write --lifetime 30d"));
    shell.write("chain.json", from_windows(&chain));
    let installed = shell.json("install chain.json");
    assert_eq!(shell.json("chains")["chains"], json!([installed]));

    let (digest, listed) = (text(&installed["digest"]), shell.run("chains"));
    for part in [digest, "read, write", "(in 30 days)"] {
        assert_has(&listed.stdout, part);
    }
    assert_eq!(listed.stderr, "");

    shell.ok(&format!("uninstall {}", digest.trim_start_matches("sha256:").to_uppercase()));
    assert_eq!(shell.json("chains")["chains"], json!([]));
    shell.fails(&format!("uninstall {digest}"), "NO_CHAIN");
}

#[tokio::test]
async fn a_chain_that_is_about_to_expire_earns_a_warning_everywhere() {
    let (shell, _node) = Shell::with_node().await;
    assert_has(&shell.install("--scope read --lifetime 3h").stderr, "(in 3 hours)");
    assert_has(&shell.run("chains").stderr, "warning: the chain");
    assert_eq!(shell.json("chains")["chains"][0]["expires_soon"], true);
    assert_has(&shell.run("delegate --to helper --scope read").stderr, "warning: the agent's own chain expires");
    assert_has(&shell.ok("status"), "warning: ");
}

#[tokio::test]
async fn a_chain_that_cannot_be_installed_is_refused_with_its_file() {
    let (shell, _node) = Shell::with_node().await;
    shell.ok(&format!("root issue --key root.key --to {OTHER} --scope read --lifetime 1d --out theirs.json"));
    shell.write("deep.json", "[".repeat(10_000));
    shell.write("empty.json", "");
    for file in ["theirs.json", "deep.json", "root.key"] {
        assert_has(&shell.fails(&format!("install {file}"), "INVALID_CREDENTIAL"), file);
    }
    shell.fails("install /dev/zero", "FILE_TOO_LARGE");
    assert_has(&shell.fails("install empty.json", "FILE_ERROR"), "is empty");
    shell.fails("install absent.json", "FILE_ERROR");
    assert_has(&shell.install("--scope read --lifetime 1d --not-before 2020-01-01").stderr, "CREDENTIAL_EXPIRED");
}

#[tokio::test]
async fn a_delegation_goes_to_a_key_or_a_peer_and_verifies() {
    let (shell, _node) = Shell::with_node().await;
    shell.fails("delegate --to helper --scope read", "NO_CHAIN");
    shell.install("--scope read,write --lifetime 30d");
    let root = shell.ok("root public root.key");
    for to in ["helper", &OTHER.to_uppercase()] {
        let before = now();
        let ran = shell.run(&format!("delegate --to {to} --scope read --lifetime 15m"));
        assert!(!ran.stderr.contains("warning"), "{ran:?}");
        shell.write("child.json", ran.stdout);
        let leaf = &shell.document("child.json")[1];
        assert_eq!(leaf["subject"], OTHER);
        assert!((before..=now() + 1).contains(&(leaf["not_after"].as_u64().unwrap() - 900)));
        let verified = shell.json(&format!("verify-chain --chain child.json --trusted-root-issuer {root}"));
        assert_eq!(verified["leaf_scope"], json!(["read"]));
    }
}

#[tokio::test]
async fn a_refused_delegation_leaves_no_file_and_a_bad_path_signs_nothing() {
    let (shell, _node) = Shell::with_node().await;
    shell.install("--scope read --lifetime 30d");
    let narrow = text(&shell.json("chains")["chains"][0]["digest"]).to_owned();
    shell.install("--scope read,write --lifetime 30d");
    shell.fails(&format!("delegate --to helper --scope write --from {narrow} --out c.json"), "SCOPE_ESCALATION");
    shell.fails("delegate --to helper --scope read --lifetime 8d --out c.json", "DELEGATION_NOT_PERMITTED");
    shell.fails("delegate --to stranger --scope read --out c.json", "UNKNOWN_PEER");
    assert!(!shell.path("c.json").exists());
    shell.fails("delegate --to helper --scope read --out absent/c.json", "FILE_ERROR");
    assert_eq!(shell.ok("ledger list --kind delegation"), "");
}

#[tokio::test]
async fn an_agent_revokes_by_chain_or_by_digest() {
    let (shell, _node) = Shell::with_node().await;
    shell.install("--scope read --lifetime 30d");
    let [first, second] = ["first.json", "second.json"]
        .map(|file| shell.json(&format!("delegate --to helper --scope read --out {file}"))["credentials"][1].clone());
    assert_eq!(shell.json("revoke --chain first.json")["revoked_digest"], first["digest"]);
    shell.ok(&format!("revoke --credential {} --out statement.json", text(&second["digest"])));
    assert_eq!(shell.document("statement.json")["revoked_digest"], second["digest"]);
    shell.fails(&format!("revoke --credential {OTHER}"), "NOT_FOUND");
}

#[tokio::test]
async fn an_imported_revocation_ends_an_installed_chain() {
    let (shell, _node) = Shell::with_node().await;
    let identity = shell.ok("identity");
    shell.ok(&format!("root issue --key root.key --to {identity} --scope read --lifetime 30d --out chain.json"));
    shell.ok("install chain.json");
    let statement = shell.ok("root revoke --key root.key --chain chain.json");
    shell.write("forged.json", statement.replace("\"issued_at\": 1", "\"issued_at\": 2"));
    assert_has(&shell.fails("import-revocations forged.json", "INVALID_REVOCATION"), "forged.json");

    assert_has(&shell.feed("import-revocations -", from_windows(&statement).as_bytes()).stdout, "1 new revocation.");
    shell.feed("gather-revocations - --out snapshot.json", statement.as_bytes());
    assert_eq!(shell.json("import-revocations snapshot.json"), json!({"added": 0}));
    shell.fails("install chain.json", "CREDENTIAL_REVOKED");
    shell.fails("delegate --to helper --scope read", "NO_CHAIN");
}
