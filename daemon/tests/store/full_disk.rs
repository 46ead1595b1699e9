//! Writes that fail. A limit on file size stands in for a full disk, since it needs no privilege.

use std::{env, fs, process::Command};

use ca2ad::store::{Batch, StoreError};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

/// The limit holds for a whole process, so the test runs again in one of its own, where SIGXFSZ is ignored.
fn in_own_process(test: impl FnOnce()) {
    if env::var_os("CA2AD_TEST_ALONE").is_some() {
        return test();
    }
    let output = Command::new("sh")
        .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("CA2AD_TEST_ALONE", "1")
        .output()
        .unwrap();
    assert_says(&String::from_utf8_lossy(&output.stdout), &["1 passed"]);
}

fn limit_files_to(bytes: Option<usize>) {
    let maximum = getrlimit(Resource::Fsize).maximum;
    setrlimit(Resource::Fsize, Rlimit { current: bytes.map(|bytes| bytes as u64).or(maximum), maximum }).unwrap();
}

#[test]
fn a_failed_write_changes_nothing_and_the_next_succeeds_once_there_is_room() {
    in_own_process(|| {
        let (ledger, chain) = (Ledger::new(), chain());
        let store = ledger.open();
        let first = commit(&store, batch(1, vec![small(0)]));
        let before = fs::read(ledger.segment(0)).unwrap();
        let call = |n| Batch { documents: vec![(&chain).into()], ..batch(n, vec![install(n, 0)]) };
        for room in [0, 1, 30, 700] {
            limit_files_to(Some(before.len() + room));
            let Err(StoreError::Unavailable(message)) = store.submit(call(9)).unwrap().wait() else {
                panic!("written")
            };
            assert_says(&message, &["00000000000000000000.seg", "free some space"]);
            assert_eq!((store.trouble(), store.latest()), (Some(message), Some(first.checkpoint.clone())));
            assert_eq!(fs::read(ledger.segment(0)).unwrap(), before);
            assert_eq!(store.find(first.hash).unwrap().unwrap().index, 0);
        }
        limit_files_to(None);
        assert_eq!(commit(&store, call(2)).index, 2, "the chain's document comes first");
        assert_eq!(store.trouble(), None);
        drop(store);
        for _ in ["from the snapshot", "from the log"] {
            let recovered = ledger.recovered();
            assert_eq!((recovered.standing.mark_ms, recovered.set_aside_bytes), (2, None));
            ledger.remove("snapshot");
        }
    });
}

#[test]
fn a_commit_that_fits_without_its_synced_frame_is_acknowledged_and_kept() {
    in_own_process(|| {
        let ledger = Ledger::new();
        let store = ledger.open();
        let lengths = [0, 1].map(|n| (commit(&store, batch(n, vec![small(n)])), length(&ledger.segment(0))).1);
        limit_files_to(Some(2 * lengths[1] - lengths[0] - 10));
        commit(&store, batch(2, vec![small(2)]));
        limit_files_to(None);
        commit(&store, batch(3, vec![small(3)]));
        drop(store);
        let (store, recovered) = ledger.try_open().unwrap();
        assert_eq!((everything(&store).len(), recovered.set_aside_bytes), (4, None));
    });
}

#[test]
fn a_start_or_a_rollover_on_a_full_disk_fails_clearly_and_works_later() {
    in_own_process(|| {
        let ledger = Ledger::with_segments_of(1);
        limit_files_to(Some(10));
        let Err(StoreError::Unavailable(message)) = ledger.try_open() else { panic!("started") };
        assert_says(&message, &["cannot write", "free some space"]);
        limit_files_to(None);
        let store = ledger.open();
        commit(&store, batch(0, vec![small(0)]));
        limit_files_to(Some(10));
        assert!(matches!(store.submit(batch(1, vec![small(1)])).unwrap().wait(), Err(StoreError::Unavailable(_))));
        limit_files_to(None);
        commit(&store, batch(2, vec![small(2)]));
        drop(store);
        assert_eq!((everything(&ledger.open()).len(), ledger.files("log").len()), (2, 2));
    });
}

#[test]
fn calls_and_lookups_go_on_while_only_sled_cannot_write() {
    in_own_process(|| {
        let ledger = Ledger::with_segments_of(20_000);
        limit_files_to(Some(60_000));
        let store = ledger.open();
        let lasts: Vec<_> = (0..40).map(|n| commit(&store, batch(n, (0..100).map(small).collect()))).collect();
        assert!(lasts.iter().all(|last| store.find(last.hash).unwrap().unwrap().index == last.index));
        drop(store);
        assert!(length(&ledger.path("index/db")) <= 60_000);
        limit_files_to(None);
        let store = ledger.open();
        assert!(lasts.iter().step_by(9).all(|last| store.find(last.hash).unwrap().unwrap().index == last.index));
    });
}
