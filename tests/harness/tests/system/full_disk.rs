//! A state folder on a file system that is really full.

use std::{
    fs,
    io::{self, ErrorKind},
    process::Command,
};

use ca2ad_profile::revocation::Statement;
use tempfile::TempDir;

use crate::support::*;

/// A small tmpfs, unmounted when dropped.
struct Disk(TempDir);

impl Disk {
    fn mount() -> Self {
        let folder = temp_dir();
        let mounted =
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m", "ca2ad-test"]).arg(folder.path()).status();
        assert!(mounted.unwrap().success(), "cannot mount a tmpfs");
        Self(folder)
    }

    fn hold_state_of(&self, node: &mut Node) {
        node.config["state_dir"] = json!(self.0.path().join("state"));
        // So that it is the writer that meets the full disk.
        node.config["limits"] = json!({"disk_reserve_bytes": 0});
    }

    /// Takes every free block, and then has the agent's daemon use up the last one of its log.
    async fn fill(&self, agent: &Client) {
        let mut filler = fs::File::create(self.0.path().join("filler")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut filler).unwrap_err().kind(), ErrorKind::StorageFull);
        // The smallest entry that can be asked for again and again.
        let fault = wait_for("the log to be full", async || agent.reset_clock(default()).await.err()).await;
        assert_eq!((fault.code.as_str(), fault.grpc), ("LEDGER_UNAVAILABLE", tonic::Code::Unavailable));
        assert_mentions(&fault.message, "space");
    }

    fn free(&self) {
        fs::remove_file(self.0.path().join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let unmounted = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
        assert!(unmounted.is_ok_and(|status| status.success()) || std::thread::panicking(), "cannot unmount");
    }
}

async fn warnings(node: &Node) -> String {
    node.status().await.warnings.join("\n")
}

#[tokio::test]
async fn a_callee_with_a_full_disk_hands_out_nothing_and_recovers_without_a_restart() {
    let disk = Disk::mount();
    let mut pair = Pair::start_with(|_, callee| disk.hold_state_of(callee)).await;
    let (prepared, earlier) = admitted_search(&pair).await;
    disk.fill(&pair.researcher).await;
    let (entries, history) = export(&pair.callee, 0).await;

    let holder = Holder::under(&pair.root);
    let lost = pair.planner.prepare(&pair.researcher, search()).await.unwrap().message;
    let over_scope = pair.planner.prepare(&pair.researcher, task("write", b"change")).await.unwrap().message;
    for message in [&lost, &over_scope, &holder.request(&pair.researcher, b"question").await] {
        assert_eq!(code(pair.researcher.decide(Binding::Reference, message).await), "LEDGER_UNAVAILABLE");
    }
    assert_mentions(&warnings(&pair.callee).await, "space");
    assert_eq!(checkpoint(&pair.callee).await, history);
    let verdict = reply(&pair.researcher, &earlier.admission, b"answer").await.unwrap();
    pair.planner.finish(&prepared, Some(verdict)).await.expect("what records nothing still works");

    disk.free();
    assert_eq!(refused(&pair.researcher, &lost).await.code, "HOLDER_PROOF_INVALID");
    admitted(&pair.researcher, &holder.request(&pair.researcher, b"question").await).await;
    assert_eq!(warnings(&pair.callee).await, "");
    pair.callee.kill().await;
    pair.callee.start().await;
    let (after, _) = export(&pair.callee, 0).await;
    assert!(after.starts_with(&entries));
    let added: Vec<_> = after[entries.len()..].iter().map(|entry| &entry.kind).collect();
    assert_eq!(added, ["document", "admission", "boot"]);
    assert_extends(&pair.callee, &history).await;
}

#[tokio::test]
async fn a_caller_with_a_full_disk_hands_out_nothing_and_can_retry_each_step() {
    let disk = Disk::mount();
    let pair = Pair::start_with(|caller, _| {
        disk.hold_state_of(caller);
        caller.config["agents"]["planner"]["delegation"] = free_delegation();
    })
    .await;
    let planner = &pair.planner;
    let (prepared, admission) = admitted_search(&pair).await;
    let verdict = reply(&pair.researcher, &admission.admission, b"answer").await.ok();
    let prepare = PrepareCallRequest { peer: planner.appraise(&pair.researcher).await.unwrap().peer, ..search() };
    let append = AppendTraceRequest { call_id: prepared.call_id.clone(), trace: Some(facts()), ..default() };
    let (before, another_chain) = (planner.description().await, pair.root.issue(planner.key().await, &["search"]));

    disk.fill(planner).await;
    for failure in [
        code(planner.finish(&prepared, verdict.clone()).await),
        code(planner.prepare_call(prepare.clone()).await),
        code(planner.appraise(&pair.researcher).await),
        code(planner.delegate(delegation(pair.root.public(), &["search"])).await),
        code(planner.append_trace(append).await),
        code(planner.install(&another_chain).await),
    ] {
        assert_eq!(failure, "LEDGER_UNAVAILABLE");
    }
    assert_eq!(planner.description().await, before);

    disk.free();
    let outcome = planner.finish(&prepared, verdict).await.unwrap().outcome;
    assert_eq!(outcome, Some(Outcome::Accepted(CallAccepted { reply: Some(b"answer".into()) })));
    admitted(&pair.researcher, &planner.prepare_call(prepare).await.unwrap().message).await;
    assert_eq!(bodies(planner, "outcome").await.len(), 1);
}

#[tokio::test]
async fn an_operators_change_that_cannot_be_recorded_does_not_happen() {
    let (disk, mut node) = (Disk::mount(), Node::new(json!({"one": {}})));
    disk.hold_state_of(&mut node);
    node.start().await;
    let (agent, good) = (node.client("one"), node.config.clone());
    let before = agent.description().await;
    disk.fill(&agent).await;

    assert_eq!(code(agent.rotate_identity(default()).await), "LEDGER_UNAVAILABLE");
    node.config["agents"]["one"]["allow"] = json!(["search"]);
    assert_eq!(code(node.reload().await), "LEDGER_UNAVAILABLE");
    write_state_key(&node.path("new.key"));
    node.config["state_key"]["path"] = json!("new.key");
    node.write_config();
    assert_eq!(code(agent.rekey(default()).await), "LEDGER_UNAVAILABLE");
    assert_eq!(agent.description().await, before);

    node.config = good;
    node.stop().await;
    assert_mentions(&failed_start(&mut node).await, "space");
    disk.free();
    node.start().await;
    assert_eq!(agent.description().await.identity_key, before.identity_key);
}

#[tokio::test]
async fn a_revocation_made_while_the_disk_is_full_is_enforced_and_recorded_later() {
    let disk = Disk::mount();
    let mut pair = Pair::start_with(|_, callee| disk.hold_state_of(callee)).await;
    let revocation = Statement::sign(&pair.root.key, pair.chain.leaf().digest(), now());
    disk.fill(&pair.researcher).await;
    for _retry in 0..2 {
        let fault = import(&pair.researcher, &revocation).await.unwrap_err();
        assert_eq!(fault.code, "LEDGER_UNAVAILABLE");
        assert_mentions(&fault.message, "restart");
    }
    assert_eq!(code(verify(&pair.researcher, &pair.chain).await), "CREDENTIAL_REVOKED");
    assert_mentions(&warnings(&pair.callee).await, "revocations");

    disk.free();
    let entry = wait_for("the revocation's entry", async || bodies(&pair.researcher, "revocation").await.pop()).await;
    assert_eq!(entry["statements"], json!([revocation]));
    wait_for("the warning to go", async || warnings(&pair.callee).await.is_empty().then_some(())).await;
    pair.callee.kill().await;
    pair.callee.start().await;
    assert_eq!(code(verify(&pair.researcher, &pair.chain).await), "CREDENTIAL_REVOKED");
}

#[tokio::test]
async fn a_stop_records_a_waiting_revocation_or_says_that_it_is_lost() {
    let disk = Disk::mount();
    let mut pair = Pair::start_with(|_, callee| disk.hold_state_of(callee)).await;
    let revocation = Statement::sign(&pair.root.key, pair.chain.leaf().digest(), now());
    disk.fill(&pair.researcher).await;
    import(&pair.researcher, &revocation).await.unwrap_err();
    pair.callee.stop().await;
    assert_mentions(&pair.callee.log(), "revocations are lost");

    disk.free();
    pair.callee.start().await;
    disk.fill(&pair.researcher).await;
    import(&pair.researcher, &revocation).await.unwrap_err();
    disk.free();
    pair.callee.restart().await;
    assert_eq!(code(verify(&pair.researcher, &pair.chain).await), "CREDENTIAL_REVOKED");
}

#[tokio::test]
async fn an_agent_takes_at_most_half_of_the_free_space_and_another_goes_on() {
    let (disk, root) = (Disk::mount(), Root::generate());
    let mut node = Node::new(json!({"greedy": {}, "modest": {}}));
    disk.hold_state_of(&mut node);
    node.config["limits"] = json!({"disk_reserve_bytes": 12 << 20});
    node.start().await;
    let (greedy, modest) = (node.client("greedy"), node.client("modest"));
    let names: Vec<_> = (0..50).map(|number| format!("{number:01000}")).collect();
    let scope: Vec<_> = names.iter().map(String::as_str).collect();
    let key = greedy.key().await;
    let fault =
        wait_for("the agent's share to end", async || greedy.install(&root.issue(key, &scope)).await.err()).await;
    assert_eq!(fault.code, "OVERLOADED");
    assert_mentions(&fault.message, "half of the ledger's free space");
    modest.install(&root.issue(modest.key().await, &scope)).await.unwrap();
}
