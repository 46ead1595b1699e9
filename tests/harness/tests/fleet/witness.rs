//! A witness, with real daemons whose disks are restored and copied.

use std::{fs, path::Path, process::Command};

use ca2ad_ledger::cosignature::{Cosigned, WitnessKey};
use ca2ad_tests::{Auditor, Brokers, Node, Pair, Process, Signal, call, task, wait_for};
use serde_json::{Value, json};

use crate::support::log_id;

/// Its state is in the auditor's folder.
pub struct Watcher {
    process: Process,
    pub key: WitnessKey,
}

impl Watcher {
    pub async fn start(brokers: &Brokers, auditor: &Auditor) -> Self {
        let mut command = brokers.ctl("witness", "witness --name witness.example/one");
        let process = Process::spawn(command.env("STATE_DIRECTORY", auditor.path("witness")));
        wait_for("the witness", async || process.stderr().contains("witnessing").then_some(())).await;
        Self { process, key: fs::read_to_string(auditor.path("witness/verifier-key")).unwrap().trim().parse().unwrap() }
    }

    async fn stop(mut self) {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.exit().await.code, Some(0));
    }

    async fn cosigned(&self, auditor: &Auditor, node: &Node) -> Option<Cosigned> {
        let note = fs::read_to_string(auditor.path(&format!("witness/cosigned/{}.note", log_id(node).await))).ok()?;
        Cosigned::from_note(&note, std::slice::from_ref(&self.key)).unwrap().pop()
    }

    pub async fn cosigns_all_of(&self, auditor: &Auditor, node: &Node) -> Cosigned {
        let root = node.status().await.checkpoint.unwrap().root;
        let has_all = async || self.cosigned(auditor, node).await.filter(|cosigned| cosigned.root.to_string() == root);
        wait_for("a cosignature", has_all).await
    }

    /// What its proof shows to someone who has nothing else.
    async fn alarm(&self, auditor: &Auditor, node: &Node) -> Value {
        wait_for("an alarm", async || self.process.stderr().contains("alarm: a log has").then_some(())).await;
        let outsider = Auditor::new(self.key.public());
        fs::copy(auditor.path(&format!("witness/alarms/{}.json", log_id(node).await)), outsider.path("proof")).unwrap();
        let exit = outsider.run(&["verify-proof", "proof", "--json"]);
        assert_eq!(exit.code, Some(0), "{exit:?}");
        serde_json::from_str(&exit.stdout).unwrap()
    }
}

/// In place of whatever is there.
pub async fn copy(from: &Path, to: &Path) {
    fs::remove_dir_all(to).ok();
    assert_eq!(Process::run(Command::new("cp").arg("-a").args([from, to])).await.code, Some(0));
}

async fn calls(pair: &Pair, count: usize) {
    for _ in 0..count {
        call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    }
}

#[tokio::test]
async fn a_node_that_is_restored_from_an_old_disk_is_caught_though_the_broker_forgets() {
    let (brokers, mut pair) = tokio::join!(Brokers::start(1), Pair::start());
    let (mut auditor, identity) = (Auditor::new(pair.root.public()), pair.researcher.key().await);
    let watcher = Watcher::start(&brokers, &auditor).await;
    let sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    calls(&pair, 2).await;
    pair.callee.stop().await;
    copy(&pair.callee.path("state"), &pair.callee.path("backup")).await;
    pair.callee.start().await;
    calls(&pair, 3).await;
    let cosigned = watcher.cosigns_all_of(&auditor, &pair.callee).await;

    auditor.know("researcher", identity);
    auditor.policy["allowed_gaps"] = json!(["MISSING_BUNDLE"]);
    auditor.policy["witnesses"] = json!({"keys": [watcher.key.to_string()]});
    auditor.export(&pair.callee, "researcher", &[]);
    let audit = || auditor.audit(&["researcher", "--cosignatures", "witness/cosigned"]);
    audit().assert_finds(&[], &["MISSING_BUNDLE"]);

    // The host and the broker act together, while the witness is down.
    let key = watcher.key.clone();
    watcher.stop().await;
    drop(sync);
    pair.callee.stop().await;
    copy(&pair.callee.path("backup"), &pair.callee.path("state")).await;
    fs::remove_dir_all(pair.callee.path("sync")).unwrap();
    pair.callee.start().await;
    let forgetful = Brokers::start(1).await;
    let _sync = Process::spawn(&mut forgetful.sync("node-1", &pair.callee));

    let watcher = Watcher::start(&forgetful, &auditor).await;
    let shown = watcher.alarm(&auditor, &pair.callee).await;
    assert_eq!((&shown["code"], &shown["identities"]), (&json!("LOG_FORKED"), &json!([identity])), "{shown}");
    assert_eq!((watcher.cosigned(&auditor, &pair.callee).await, &watcher.key), (Some(cosigned), &key));
    auditor.export(&pair.callee, "researcher", &[]);
    let audited = audit();
    assert!(!audited.is_verified() && audited.gaps().contains(&"UNWITNESSED".to_owned()), "{audited:?}");
}

#[tokio::test]
async fn a_disk_from_the_middle_of_a_run_is_a_rollback_to_the_witness_and_to_the_audit() {
    let (brokers, mut pair) = tokio::join!(Brokers::start(1), Pair::start());
    let mut auditor = Auditor::new(pair.root.public());
    let watcher = Watcher::start(&brokers, &auditor).await;
    let _sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    calls(&pair, 1).await;
    pair.callee.ctl_ok("ledger backup --state-dir state --to backup").await;
    calls(&pair, 2).await;
    watcher.cosigns_all_of(&auditor, &pair.callee).await;

    pair.callee.stop().await;
    fs::remove_dir_all(pair.callee.path("state")).unwrap();
    pair.callee.ctl_ok("ledger restore --from backup --state-dir state").await;
    pair.callee.start().await;
    assert_eq!(watcher.alarm(&auditor, &pair.callee).await["code"], "LOG_ROLLED_BACK");

    auditor.know("researcher", pair.researcher.key().await);
    auditor.policy["witnesses"] = json!({"keys": [watcher.key.to_string()]});
    auditor.export(&pair.callee, "researcher", &[]);
    let audited = auditor.audit(&["researcher", "--cosignatures", "witness/cosigned"]);
    audited.assert_finds(&["LOG_ROLLED_BACK by researcher"], &["MISSING_BUNDLE", "UNWITNESSED"]);
}

#[tokio::test]
async fn two_clones_of_one_disk_are_caught() {
    let agents = json!({"one": {}});
    let (brokers, mut node) = tokio::join!(Brokers::start(1), Node::serving(agents.clone()));
    let identity = node.client("one").key().await;
    let (auditor, mut clone) = (Auditor::new(identity), Node::new(agents));
    node.stop().await;
    copy(&node.path("state"), &clone.path("state")).await;
    fs::copy(node.path("state.key"), clone.path("state.key")).unwrap();
    tokio::join!(node.start(), clone.start());

    let watcher = Watcher::start(&brokers, &auditor).await;
    let _syncs =
        [("node-1", &node), ("node-2", &clone)].map(|(user, node)| Process::spawn(&mut brokers.sync(user, node)));
    let shown = watcher.alarm(&auditor, &node).await;
    assert_eq!((&shown["code"], &shown["identities"]), (&json!("LOG_FORKED"), &json!([identity])));

    watcher.stop().await;
    let watcher = Watcher::start(&brokers, &auditor).await;
    wait_for("the alarm again", async || watcher.process.stderr().contains("1 log, 1 alarm").then_some(())).await;
}

#[tokio::test]
async fn junk_and_batches_out_of_order_are_counted_and_raise_no_alarm() {
    let brokers = Brokers::start(1).await;
    let (mut scribe, intruder) = (ca2ad_tests::Scribe::new("one", &[]), brokers.connect("intruder").await);
    let auditor = Auditor::new(scribe.key());
    let mut messages = vec![b"junk".to_vec(), scribe.batch(0)];
    let mut stranger = scribe.clone();
    stranger.identity = ca2ad_profile::crypto::SigningKey::generate().into();
    stranger.boot(|_| {});
    for first in 1..4 {
        scribe.boot(|_| {});
        messages.insert(1, scribe.batch(first));
    }
    let mut altered = scribe.batch(0);
    *altered.last_mut().unwrap() ^= 1;
    messages.extend([stranger.batch(1), altered]);
    for message in messages {
        let sent = intruder.jetstream.publish(ca2ad_fleet::broker::subject("node-1", scribe.log_id), message.into());
        sent.await.unwrap().await.unwrap();
    }

    let watcher = Watcher::start(&brokers, &auditor).await;
    let status = "1 log, 0 alarms; skipped 1 malformed, 1 forged, 1 unvouched, 0 early";
    wait_for(status, async || watcher.process.stderr().contains(status).then_some(())).await;
    let note = fs::read_to_string(auditor.path(&format!("witness/cosigned/{}.note", scribe.log_id))).unwrap();
    assert!(note.starts_with(scribe.checkpoint().note()));
}
