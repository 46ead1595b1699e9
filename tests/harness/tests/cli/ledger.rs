//! `ledger list`, `show` and `follow`.

use ca2ad_api::v1::{Authority, Binding, PrepareCallRequest, authority::Source};
use ca2ad_ledger::receipt::Receipt;
use ca2ad_tests::{Pair, Process, call, task, wait_for};
use serde_json::{Value, json};

use crate::{Shell, assert_has, text};

fn listed(shell: &Shell, filter: &str, pointer: &str) -> Vec<Value> {
    let lines = shell.ok(format!("ledger list --json {filter}").trim());
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap().pointer(pointer).unwrap().clone()).collect()
}

#[tokio::test]
async fn each_filter_finds_its_entries_and_no_others() {
    let pair = Pair::start().await;
    let named = PrepareCallRequest { record_id: "job-1".into(), ..task("search", b"x") };
    let first = call(&pair.planner, &pair.researcher, named, None).await.admitted;
    let second = call(&pair.planner, &pair.researcher, task("search", b"y"), None).await.admitted;
    let shell = Shell::at(&pair.callee);
    let indexes = |filter: &str| listed(&shell, filter, "/index");
    let (hash, leaf) = (first.record.unwrap().hash, pair.chain.leaf());

    let both = [first.entry_index, second.entry_index];
    assert_eq!(indexes("--kind admission,refusal"), both);
    assert_eq!(indexes(&format!("--kind admission --credential {}", leaf.digest().to_string().to_uppercase())), both);
    assert_eq!(indexes(&format!("--kind admission --credential {}", leaf.body().credential_id)), both);
    assert_eq!(indexes("--kind admission --since 1h --until 2999-01-01 --agent researcher"), both);
    assert_eq!(indexes("--kind admission --newest-first --limit 1"), [second.entry_index]);
    for filter in [format!("--call-id {}", first.call_id), format!("--record-hash {hash}"), "--record-id job-1".into()]
    {
        assert_eq!(indexes(&filter), [first.entry_index], "{filter}");
    }
    assert_eq!(listed(&shell, &format!("--document {}", pair.chain.digest()), "/entry/kind"), ["document"]);
    for filter in [&format!("--parent-record-hash {hash}"), "--since 2999-01-01", "--until 1h", "--credential other"] {
        assert_eq!(indexes(filter), [0; 0], "{filter}");
    }
}

#[tokio::test]
async fn a_list_runs_through_every_page() {
    let pair = Pair::start().await;
    for _ in 0..120 {
        pair.planner.appraise(&pair.researcher).await.unwrap();
    }
    let shell = Shell::at(&pair.caller);
    let size = shell.json("status")["checkpoint"]["size"].as_u64().unwrap();
    assert!(size > 120);
    assert_eq!(listed(&shell, "", "/index"), (0..size).collect::<Vec<_>>());
    assert_eq!(listed(&shell, "--newest-first", "/index"), (0..size).rev().collect::<Vec<_>>());
    assert_eq!(shell.ok("ledger list").lines().count() as u64, size + 1);
}

#[tokio::test]
async fn an_entry_is_shown_by_index_or_hash_with_a_receipt_that_verifies() {
    let pair = Pair::start().await;
    let admitted = call(&pair.planner, &pair.researcher, task("search", b"x"), None).await.admitted;
    let shell = Shell::at(&pair.callee);
    let entry = shell.json(&format!("ledger show {}", admitted.entry_index));
    assert_eq!(entry["entry"]["body"]["call_id"], admitted.call_id);
    assert_eq!(shell.json(&format!("ledger show {}", text(&entry["hash"]))), entry);

    let line = format!("ledger show {} --receipt", admitted.entry_index);
    let receipt = Receipt::verify(&shell.json(&line)["receipt"]).unwrap();
    assert_eq!((receipt.index(), receipt.identity()), (admitted.entry_index, pair.researcher.key().await));
    assert_has(&shell.ok(&line), &receipt.checkpoint().root().to_string());
    assert_eq!(shell.json("ledger show 0 --receipt")["receipt"], json!(null));
    shell.fails("ledger show 999", "NOT_FOUND");
}

#[tokio::test]
async fn a_peers_text_stays_text() {
    const HOSTILE: &str = "\u{1b}[2J\u{9b}\u{202e}\n    9  forged";
    let pair = Pair::start().await;
    let authority = Some(Authority { source: Some(Source::InstalledChain(pair.chain.digest().to_string())) });
    let request = PrepareCallRequest { authority, record_id: HOSTILE.into(), ..task(HOSTILE, b"x") };
    let prepared = pair.planner.prepare(&pair.researcher, request).await.unwrap();
    pair.researcher.decide(Binding::Reference, &prepared.message).await.unwrap();

    let shell = Shell::at(&pair.callee);
    let show = format!("ledger show {}", listed(&shell, "--kind refusal", "/index")[0]);
    for line in ["ledger list", "ledger list --json", &show] {
        let output = shell.ok(line);
        assert!(output.chars().all(|c| matches!(c, '\n' | ' '..='~')), "{output:?}");
        assert!(output.contains("[2J") && !output.contains("\n    9  forged"), "{output}");
    }
    assert_eq!(listed(&shell, "--kind refusal", "/entry/body/proof/body/record_id"), [HOSTILE]);
}

#[tokio::test]
async fn follow_prints_entries_as_they_come_and_fails_when_the_daemon_stops() {
    let mut pair = Pair::start().await;
    let shell = Shell::at(&pair.callee);
    let mut everything = Process::spawn(&mut shell.command("ledger follow --from 0 --json"));
    let fresh = Process::spawn(&mut shell.command("ledger follow --kind boot,admission"));
    let ready = async || (fresh.stderr().contains("Following") && everything.stdout().contains("boot")).then_some(());
    wait_for("both to follow", ready).await;

    let call_id = call(&pair.planner, &pair.researcher, task("search", b"x"), None).await.admitted.call_id;
    let seen =
        async || (fresh.stdout().contains("search from") && everything.stdout().contains(&call_id)).then_some(());
    wait_for("the admission", seen).await;
    assert_eq!(fresh.stdout().lines().count(), 2);

    pair.callee.stop().await;
    let exit = everything.exit().await;
    assert_eq!(exit.code, Some(1));
    assert_has(exit.stdout.lines().last().unwrap(), "SHUTTING_DOWN");
}
