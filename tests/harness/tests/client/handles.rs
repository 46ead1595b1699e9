//! What a dropped value leaves in the daemon: nothing.

use std::{future, thread};

use ca2ad_tests::wait_for;
use serde_json::json;
use tokio::sync::Notify;

use crate::*;

async fn pair_with_one_handle_of_each_kind() -> (Pair, Agent, Agent) {
    pair_with(|caller, callee| {
        [caller, callee].into_iter().for_each(|node| node.config["limits"] = json!({"handles": 1}))
    })
    .await
}

#[tokio::test]
async fn a_dropped_handle_is_released_even_off_the_runtime() {
    let (_pair, planner, researcher) = pair_with_one_handle_of_each_kind().await;
    let held = planner.start_handshake("researcher").await.unwrap();
    assert_eq!(planner.start_handshake("researcher").await.unwrap_err().code(), "OVERLOADED");
    thread::spawn(|| drop(held)).join().unwrap();

    // Each round needs the handshake, the peer, the admission and the unread stream of the round before to be gone.
    let wire = shouting(&researcher, Binding::A2a);
    let round = async || {
        let mut call =
            planner.appraise("researcher", &wire).await.ok()?.prepare(task("search").streamed()).await.ok()?;
        let Decision::Admitted(admission) = researcher.admit(Binding::A2a, &*call.request).await.ok()? else {
            return None;
        };
        call.finish(admission.verdict).await.unwrap().accepted().unwrap().stream
    };
    for _ in 0..3 {
        wait_for("the handles to be released", &round).await;
    }
}

#[tokio::test]
async fn a_call_that_is_cancelled_in_flight_is_recorded_as_unknown() {
    let (_pair, planner, researcher) = pair().await;
    let sent = Notify::new();
    let silent = Wire(&researcher, |_| {
        sent.notify_one();
        future::pending()
    });
    tokio::select! {
        result = planner.call("researcher", task("search"), &silent) => panic!("{result:?}"),
        () = sent.notified() => {}
    }
    wait_for("the outcome", async || (outcomes(&planner).await == ["unknown"]).then_some(())).await;
}
