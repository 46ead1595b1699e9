//! A running caller as a witness of its peer's log.

use ca2ad_api::v1::{admit_response::Decision, *};
use ca2ad_tests::{Pair, call, task};
use serde_json::Value;

use crate::live::{auditor_of, copy_disk, search};

const URI: &str = "urn:ca2ad:a2a:v1";

async fn alarm(pair: &Pair) -> String {
    call(&pair.planner, &pair.researcher, task("search", b"x"), None).await.finished.alarm
}

async fn warnings(pair: &Pair) -> String {
    pair.caller.status().await.warnings.join("\n")
}

/// A call whose verdict's extension member is changed on the way.
async fn alarm_after(pair: &Pair, change: impl FnOnce(&mut Value)) -> String {
    let prepared = pair.planner.prepare(&pair.researcher, task("search", b"x")).await.unwrap();
    let Decision::Admitted(admitted) = pair.researcher.decide(Binding::Reference, &prepared.message).await.unwrap()
    else {
        panic!()
    };
    let mut verdict = admitted.verdict.unwrap();
    let mut body: Value = serde_json::from_slice(&verdict.body).unwrap();
    change(&mut body[URI]["consistency"]);
    verdict.body = body.to_string().into_bytes();
    pair.planner.finish(&prepared, Some(verdict)).await.unwrap().alarm
}

#[tokio::test]
async fn an_honest_peer_raises_no_alarm_through_restarts_and_calls_that_end_out_of_order() {
    let mut pair = Pair::start().await;
    for round in 0..3 {
        let mut open = Vec::new();
        for _ in 0..7 {
            let prepared = pair.planner.prepare(&pair.researcher, task("search", b"x")).await.unwrap();
            let decision = pair.researcher.decide(Binding::Reference, &prepared.message).await.unwrap();
            let Decision::Admitted(admitted) = decision else { panic!("{decision:?}") };
            open.push((prepared, admitted.verdict));
        }
        for (prepared, verdict) in open.into_iter().rev() {
            assert_eq!(pair.planner.finish(&prepared, verdict).await.unwrap().alarm, "");
            assert_eq!(warnings(&pair).await, "");
        }
        if round == 0 { pair.caller.restart().await } else { pair.callee.restart().await }
    }
    assert_eq!(alarm(&pair).await + &warnings(&pair).await, "");
}

#[tokio::test]
async fn a_rollback_raises_one_alarm_that_outlasts_the_callers_restart() {
    let mut pair = Pair::start().await;
    copy_disk(&mut pair, "state", "old").await;
    for _ in 0..3 {
        search(&pair).await;
    }
    pair.caller.kill().await;
    pair.caller.start().await;
    copy_disk(&mut pair, "old", "state").await;
    assert!(
        alarm(&pair).await.contains("of the peer researcher was rolled back to before its checkpoint of 6 entries")
    );
    assert_eq!(alarm(&pair).await, "");
    pair.caller.wait_for_log("was rolled back").await;
    pair.caller.restart().await;
    assert!(warnings(&pair).await.contains("ALARM"));
    assert_eq!(pair.planner.entries(EntryFilter { kinds: vec!["alarm".into()], ..Default::default() }).await.len(), 1);
}

#[tokio::test]
async fn a_fork_that_has_outgrown_the_held_checkpoint_raises_the_alarm() {
    let mut pair = Pair::start().await;
    copy_disk(&mut pair, "state", "old").await;
    search(&pair).await;
    copy_disk(&mut pair, "old", "state").await;
    for _ in 0..3 {
        pair.callee.restart().await;
    }
    // Keeping the proof back only puts the alarm off.
    assert_eq!(alarm_after(&pair, |proof| *proof = Value::Null).await, "");
    assert!(alarm(&pair).await.contains("has forked from its checkpoint of 4 entries"));

    let auditor = auditor_of(&pair).await;
    auditor.export(&pair.caller, "planner", &[]);
    auditor.export(&pair.callee, "researcher", &[]);
    auditor.audit(&["planner", "researcher"]).assert_finds(&["LOG_FORKED by researcher"], &[]);
}

#[tokio::test]
async fn someone_on_the_path_cannot_raise_it() {
    let pair = Pair::start().await;
    search(&pair).await;
    assert_eq!(alarm_after(&pair, |proof| proof["root"] = proof["proof"][0].clone()).await, "");
    assert!(warnings(&pair).await.contains("has not shown that its log extends"));
    assert_eq!(alarm(&pair).await + &warnings(&pair).await, "");
}
