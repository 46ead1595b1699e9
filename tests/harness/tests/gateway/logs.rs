//! One call can be followed by its id through every log, and into both ledgers.

use ca2ad_api::v1::EntryFilter;
use ca2ad_tests::{Node, Process, ca2a_gateway, wait_for};
use serde_json::{Value, json};

use crate::{
    SECRET, assert_has, send, stream,
    world::{DIALECTS, World},
};

const JSON_LOG: [(&str, &str); 2] = [("CA2AD_LOG_FORMAT", "json"), ("CA2AD_LOG", "info,ca2ad::calls=debug")];

async fn logging_in_json() -> World {
    let mut world =
        World::start_with(|setup| setup.callee.env.extend(JSON_LOG.map(|(name, value)| (name, value.into())))).await;
    world.callers.env = world.callee.env.clone();
    world.callers.restart().await;
    let mut command = std::process::Command::new(ca2a_gateway());
    world.gateway = Process::spawn(command.arg("--config").arg(world.callee.path("gateway.toml")).envs(JSON_LOG));
    let address =
        async || Some(lines(&world.gateway.stderr()).first()?["message"].as_str()?.split_once("://")?.1.to_owned());
    world.address = wait_for("the gateway to listen", address).await;
    world
}

fn lines(log: &str) -> Vec<Value> {
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

/// The lines of the call that a log names last.
fn last_call(log: &str) -> (Value, Vec<Value>) {
    let lines = lines(log);
    let id = lines.iter().rev().find_map(|line| line.get("call")).unwrap().clone();
    (id.clone(), lines.into_iter().filter(|line| line["call"] == id).collect())
}

/// What a daemon logged of the call, with the kind of the entry that each line names.
async fn steps(node: &mut Node, id: &Value) -> Vec<String> {
    let filter = EntryFilter { call_id: id.as_str().unwrap().into(), ..Default::default() };
    let entries = node.client("").entries(filter).await;
    let (last, lines) = last_call(&node.process().stderr());
    assert_eq!(last, *id);
    let kind = |line: &Value| &entries.iter().find(|entry| line["entry"] == entry.index).unwrap().kind;
    lines.iter().map(|line| format!("{}: {}", line["message"].as_str().unwrap(), kind(line))).collect()
}

#[tokio::test]
async fn every_line_of_a_call_carries_the_id_that_its_entries_have() {
    let mut world = logging_in_json().await;
    let (passed, ended) = ("passing a call on", "a call ended");
    for (capability, inner, said, failed) in [
        ("search", send(SECRET, json!({})), &[passed, ended][..], false),
        ("search", stream(SECRET), &[passed, ended], false),
        ("search", send("redirect", json!({})), &[passed, "the agent's reply cannot be passed on", ended], true),
        ("search", stream("redirect"), &[passed, "the agent's reply cannot be passed on", ended], true),
        ("admin", send(SECRET, json!({})), &["the daemon refused a call"], false),
    ] {
        let is_admitted = world.call(&world.alice, capability, DIALECTS[0], inner).await.outcome.is_ok();
        let (id, lines) = last_call(&world.gateway.stderr());
        let messages = lines.iter().map(|line| line["message"].as_str().unwrap().split(':').next().unwrap());
        assert_eq!(messages.collect::<Vec<_>>(), said);
        assert_eq!(lines.last().unwrap()["error"].is_i64(), failed, "{lines:?}");
        let decided = if is_admitted { "admitted a call: admission" } else { "refused a call: refusal" };
        assert_eq!(steps(&mut world.callee, &id).await, [decided]);
        assert_eq!(steps(&mut world.callers, &id).await, ["prepared a call: call", "finished a call: outcome"]);
    }
    assert!(!(world.gateway.stderr() + &world.callee.log() + &world.callers.log()).contains("06:12"));
}

#[tokio::test]
async fn a_peers_text_cannot_make_a_line_or_act_on_a_terminal() {
    const HOSTILE: &str = "x\"}\n{\"message\":\"forged\"}\u{1b}[2J\u{9b}\u{2028}\u{202e}";
    for format in ["json", "text"] {
        let mut node = Node::new(json!({"one": {}}));
        node.env.extend([("CA2AD_LOG_FORMAT", format.into()), ("CA2AD_LOG", "ca2ad=debug".into())]);
        node.start().await;
        let repeated = format!("{{{0}:1,{0}:2}}", json!(HOSTILE));
        node.client("one").decide(ca2ad_api::v1::Binding::Reference, repeated.as_bytes()).await.unwrap();
        node.client(HOSTILE).describe(Default::default()).await.unwrap_err();
        let log = node.log();
        assert_eq!(log.lines().filter(|line| line.contains("forged")).count(), 2, "{log}");
        assert!(log.chars().all(|character| matches!(character, '\n' | ' '..='~')), "{log:?}");
        assert!(format == "text" || lines(&log).iter().all(|line| line["message"] != "forged"));
    }
}

#[tokio::test]
async fn an_unknown_format_stops_the_start() {
    let mut node = Node::new(json!({}));
    node.env.insert("CA2AD_LOG_FORMAT", "jsno".into());
    assert_has(&node.try_start().await.unwrap_err().stderr, "CA2AD_LOG_FORMAT is \"jsno\"; give text or json");
}
