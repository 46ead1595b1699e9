//! From one ledger to the stream.

use ca2ad_tests::{Brokers, Pair, Process, Signal, call, task};

use crate::support::Follower;

#[tokio::test]
async fn a_stopped_service_resumes_where_it_was_across_runs_of_the_daemon() {
    let (brokers, mut pair) = tokio::join!(Brokers::start(1), Pair::start());
    let mut sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    let mut follower = Follower::new(&brokers).await;
    follower.has_all_of(&pair.callee).await;

    call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    sync.signal(Signal::TERM);
    assert_eq!(sync.exit().await.code, Some(0));
    follower.has_all_of(&pair.callee).await;

    for _ in 0..2 {
        pair.callee.restart().await;
        call(&pair.planner, &pair.researcher, task("search", b"tides"), None).await;
    }
    let _sync = Process::spawn(&mut brokers.sync("node-1", &pair.callee));
    follower.has_all_of(&pair.callee).await;
    let history = follower.reader.logs.values().next().unwrap();
    assert_eq!((history.branches.len(), history.heads()), (3, vec![2]));
    assert_eq!(follower.reader.counts.duplicate, 0);
}
