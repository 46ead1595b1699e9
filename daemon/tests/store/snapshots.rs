//! A snapshot saves time, and never changes what a start finds.

use std::fs;

use ca2ad::{standing::Standing, store::StoreError};

use crate::support::*;

/// Forty installs in segments of three.
fn installs() -> Ledger {
    let mut ledger = Ledger::with_segments_of(1_500);
    ledger.anchor = Some(ledger.run(0..1));
    let store = ledger.open();
    (1..=40).for_each(|n| drop(commit(&store, batch(n, vec![install(n, 0)]))));
    ledger
}

/// Checks the start's standing against a fold of every entry.
fn assert_starts_whole(ledger: &Ledger, entries: usize) {
    let (store, recovered) = ledger.try_open().unwrap();
    let (all, mut standing) = (everything(&store), Standing::default());
    all.iter().for_each(|stored| standing.apply(&stored.entry));
    assert_eq!((all.len(), recovered.standing, recovered.authenticated), (entries, standing, true));
}

#[test]
fn a_start_from_a_snapshot_leaves_older_segments_to_be_checked_as_they_are_read() {
    let ledger = installs();
    assert_starts_whole(&ledger, 41);
    ledger.rewrite(7, |parts| parts[0].forge());
    let store = ledger.open();
    assert!(matches!(store.get(21), Err(StoreError::Damaged(_))));
    assert!(store.get(40).unwrap().is_some());
    drop(store);
    ledger.remove("snapshot");
    ledger.damage();
}

#[test]
fn a_start_from_a_snapshot_checks_all_of_the_last_segment() {
    let ledger = Ledger::new();
    ledger.run(0..20);
    ledger.rewrite(0, |parts| parts[3].forge());
    assert_says(&ledger.damage(), &["entry 1"]);
}

#[test]
fn a_missing_stale_foreign_or_mangled_snapshot_changes_nothing() {
    let (ledger, mut other) = (installs(), Ledger::new());
    other.mac_keys = ledger.mac_keys.clone();
    other.run(0..3);
    let stale = fs::read(ledger.path("snapshot")).unwrap();
    ledger.run(1..9);
    let good = fs::read(ledger.path("snapshot")).unwrap();
    let foreign = fs::read(other.path("snapshot")).unwrap();
    let mut snapshots = vec![stale, foreign, Vec::new(), good[..good.len() - 1].to_vec()];
    let mut dice = Dice(3);
    snapshots.extend((0..20).map(|_| {
        let mut flipped = good.clone();
        flipped[dice.below(good.len())] ^= 1 << dice.below(8);
        flipped
    }));
    for snapshot in snapshots {
        fs::write(ledger.path("snapshot"), snapshot).unwrap();
        assert_starts_whole(&ledger, 49);
    }
    ledger.remove("snapshot");
    assert_starts_whole(&ledger, 49);
}

#[test]
fn a_standing_that_was_edited_in_the_snapshot_is_not_believed() {
    let ledger = installs();
    edit(&ledger.path("snapshot"), |bytes| {
        let at = bytes.windows(12).position(|window| window == b"\"mark_ms\":40").unwrap();
        bytes[at + 10] = b'9';
    });
    assert_starts_whole(&ledger, 41);
}

#[test]
fn a_snapshot_is_taken_while_running_too() {
    let (ledger, copy) = (Ledger::with_segments_of(1_000), Ledger::new());
    let store = ledger.open();
    (0..9).for_each(|n| drop(commit(&store, batch(n, vec![install(n, 0)]))));
    fs::copy(ledger.path("snapshot"), copy.path("snapshot")).unwrap();
    drop(store);
    fs::copy(copy.path("snapshot"), ledger.path("snapshot")).unwrap();
    assert_starts_whole(&ledger, 9);
}

#[test]
fn a_log_that_is_shorter_than_its_snapshot_stops_the_start_until_the_snapshot_is_removed() {
    let ledger = installs();
    fs::remove_file(ledger.log_files("seg").last().unwrap()).unwrap();
    assert_says(&ledger.damage(), &["cut", "the snapshot records 41"]);
    ledger.remove("snapshot");
    assert_starts_whole(&ledger, 39);
}

#[test]
fn a_snapshot_cannot_vouch_for_commits_that_its_run_took_on_trust() {
    let mut ledger = Ledger::with_segments_of(1);
    let anchor = ledger.run(0..1);
    ledger.killed_run(1..2);
    ledger.rewrite(1, |parts| *parts[1].tag() = None);
    ledger.run(2..4);
    ledger.anchor = Some(anchor);
    assert_says(&ledger.damage(), &["entry 1", "no MAC"]);
}
