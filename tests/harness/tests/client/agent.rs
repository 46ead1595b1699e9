//! The connection, authority, boxes and the ledger.

use std::{process::Command, time::Duration};

use ca2ad_client::{Assurance, Custody, Delegation};
use ca2ad_tests::{Process, ca2ad, temp_dir, wait_for};
use serde_json::json;

use crate::*;

#[tokio::test]
async fn a_connection_error_names_the_socket_and_the_connection_outlives_a_restart() {
    let mut node = Node::new(json!({"a": {}, "b": {}}));
    let absent = Agent::connect_to(node.socket()).await.unwrap_err();
    assert_eq!(absent.code(), "DAEMON_UNREACHABLE");
    assert!(absent.to_string().contains(&format!("{}: there is no such socket", node.socket().display())), "{absent}");

    node.start().await;
    let agent = Agent::connect_to(node.socket()).await.unwrap().named("b");
    let before = agent.describe().await.unwrap();
    assert_eq!(
        (&*before.name, before.assurance, before.identity_custody),
        ("b", Assurance::Software, Custody::OperatorVisible)
    );
    node.kill().await;
    for _ in 0..2 {
        assert_eq!(agent.describe().await.unwrap_err().code(), "DAEMON_UNREACHABLE");
    }
    node.start().await;
    let after = wait_for("a new connection", async || agent.describe().await.ok()).await;
    assert!(after.identity_key == before.identity_key && after.channel_key != before.channel_key);
}

#[tokio::test]
async fn authority_is_installed_passed_on_and_taken_back() {
    let (pair, planner, researcher) = pair_with(|caller, _| {
        caller.config["agents"]["planner"]["delegation"] =
            json!({"to": ["*"], "scope": ["search"], "max_lifetime": "1h"});
    })
    .await;
    let grant = Delegation::to_key(researcher.describe().await.unwrap().identity_key, ["search"]);
    let instant = planner.delegate(grant.clone().lifetime(Duration::ZERO)).await;
    assert_eq!(instant.unwrap_err().code(), "INVALID_ARGUMENT");
    let [first, second] = [planner.delegate(grant.clone()).await.unwrap(), planner.delegate(grant).await.unwrap()];
    assert_eq!(researcher.verify_chain(&*first.json).await.unwrap(), first);
    assert_eq!(researcher.install_chain(&*first.json).await.unwrap(), first);
    assert_eq!(researcher.describe().await.unwrap().chains[0].chain.digest, first.digest);

    let by_chain = planner.revoke_leaf(&*first.json).await.unwrap();
    let by_digest = planner.revoke_credential(&second.credentials[1].digest).await.unwrap();
    for (revocation, chain) in [(by_chain, first), (by_digest, second)] {
        assert_eq!(researcher.import_revocations(revocation.statement).await.unwrap(), 1);
        assert_eq!(researcher.verify_chain(chain.json).await.unwrap_err().code(), "CREDENTIAL_REVOKED");
    }
    planner.uninstall_chain(&pair.chain.digest().to_string()).await.unwrap();
    assert!(planner.describe().await.unwrap().chains.is_empty());
}

#[tokio::test]
async fn the_largest_payload_goes_both_ways_and_a_larger_one_gets_a_code() {
    let (_pair, planner, researcher) = pair().await;
    let wire = shouting(&researcher, Binding::A2a);
    let largest = planner.call("researcher", task("search").payload(vec![b'a'; 4 << 20]), &wire).await;
    assert!(largest.unwrap().accepted().unwrap().reply.unwrap() == vec![b'A'; 4 << 20]);
    for size in [(4 << 20) + 1, 9 << 20] {
        assert_eq!(planner.seal(vec![0; size], "").await.unwrap_err().code(), "INVALID_ARGUMENT");
    }
    assert_eq!(planner.open(planner.seal("still serving", "").await.unwrap(), "").await.unwrap(), b"still serving");
}

#[tokio::test]
async fn an_appended_record_is_followed_and_fetched() {
    let (mut pair, planner, researcher) = pair().await;
    let mut follow = planner.follow(Filter::default().kind("trace"), None).await.unwrap();
    let outcome = planner.call("researcher", task("search"), &shouting(&researcher, Binding::A2a)).await.unwrap();
    let call_id = outcome.accepted().unwrap().evidence.call_id;
    let appended = planner.append_trace(&call_id, TraceFacts::new("example", "example-1", "public")).await.unwrap();

    let entry = follow.next().await.unwrap();
    assert_eq!((entry.index, entry.agent.as_deref()), (appended.entry_index, Some("planner")));
    assert_eq!(planner.entry(entry.index).await.unwrap(), entry);
    assert_eq!(planner.entry_by_hash(&entry.hash).await.unwrap(), entry);
    assert_eq!(planner.entries(Filter::default()).newest_first().next().await.unwrap(), Some(entry));
    assert_eq!(planner.entry(u64::MAX).await.unwrap_err().code(), "NOT_FOUND");
    pair.caller.stop().await;
    assert_eq!(follow.next().await.unwrap_err().code(), "SHUTTING_DOWN");
}

#[tokio::test]
async fn the_example_runs_against_a_dev_daemon_as_the_docs_say() {
    let dir = temp_dir();
    let mut daemon = Process::spawn(Command::new(ca2ad()).args(["dev", "--dir"]).arg(dir.path()));
    let socket = dir.path().join("ca2ad.sock");
    daemon.listening(&socket).await.unwrap();
    let script = r#""$0/ca2actl" root issue --key root.key --to "$("$0/ca2actl" identity)" --scope echo --lifetime 30d |
        "$0/ca2actl" install - && "$0/examples/echo""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(ca2ad().parent().unwrap()).current_dir(&dir).env("CA2AD_SOCKET", socket);
    let exit = Process::run(&mut shell).await;
    assert!(exit.code == Some(0) && exit.stdout.contains(r#"the reply is "HELLO""#), "{exit:?}");
}
