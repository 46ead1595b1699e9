//! Commits, proofs and limits on a healthy disk.

use std::{fs, os::unix::fs::PermissionsExt, thread};

use ca2ad::store::{Batch, Filter, Folder, StoreError};
use ca2ad_ledger::{
    checkpoint::Checkpoint,
    event::{Event, Install, Revocation},
};
use ca2ad_profile::crypto::Digest;
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;

use crate::support::*;

#[test]
fn one_daemon_at_a_time_holds_a_private_folder() {
    let ledger = Ledger::new();
    let dir = ledger.path("a/b");
    let folder = Folder::lock(&dir).unwrap();
    assert_eq!(fs::metadata(&dir).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(folder.log_id(), Ok(None));
    assert!(matches!(Folder::lock(&dir), Err(StoreError::Locked(message)) if message.contains("a/b")));
    drop(folder);
    Folder::lock(&dir).unwrap();

    let store = ledger.open();
    assert!(matches!(Folder::lock(ledger.dir.path()), Err(StoreError::Locked(_))));
    drop(store);
    assert_eq!(Folder::lock(ledger.dir.path()).unwrap().log_id(), Ok(Some(ledger.log_id)));
}

#[test]
fn a_restart_finds_the_entries_the_standing_and_the_last_checkpoint() {
    let ledger = Ledger::new();
    let (store, recovered) = ledger.try_open().unwrap();
    assert_eq!((recovered.checkpoint, store.latest(), store.get(0)), (None, None, Ok(None)));
    let last = commit(&store, batch(50, vec![install(1, 0), install(2, 0), small(1)]));
    assert_eq!((last.index, size(&store)), (2, 3));
    assert_eq!(store.get(2).unwrap().map(|stored| (stored.hash, stored.bytes)), Some((last.hash, last.bytes)));
    let written = everything(&store);
    drop(store);

    let (store, recovered) = ledger.try_open().unwrap();
    assert_eq!(everything(&store), written);
    assert_eq!(recovered.checkpoint.as_deref(), Some(last.checkpoint.note()));
    assert_eq!((recovered.authenticated, recovered.set_aside_bytes, recovered.standing.mark_ms), (true, None, 50));
    assert_eq!(Vec::from_iter(recovered.standing.agents["ann"].chains.keys()), [&digest(2)]);
}

#[test]
fn concurrent_batches_stay_whole_and_in_order() {
    let ledger = Ledger::with_segments_of(20_000);
    let store = ledger.open();
    let submit_all = |thread: u64| {
        let submit = |n| store.submit(batch(n, vec![small(n), small(n)])).unwrap();
        let commits: Vec<_> = (thread * 100..thread * 100 + 100).map(submit).collect();
        commits.into_iter().map(|commit| commit.wait().unwrap()).collect::<Vec<_>>()
    };
    let threads =
        thread::scope(|scope| [0, 1, 2].map(|n| scope.spawn(move || submit_all(n))).map(|t| t.join().unwrap()));
    let entries = everything(&store);
    assert_eq!(entries.len(), 600);
    assert!(entries.chunks(2).all(|pair| pair[0].entry.time_ms == pair[1].entry.time_ms));
    for committed in &threads {
        assert!(committed.is_sorted_by_key(|committed| committed.index));
        for one in committed {
            assert_eq!(entries[one.index as usize].bytes, one.bytes);
            let checkpoint = Checkpoint::verify(one.checkpoint.note(), ledger.log_id, log_key().public()).unwrap();
            assert!(checkpoint.includes(one.index, one.hash, &store.prover().inclusion(one)));
        }
    }
}

#[test]
fn while_the_disk_stalls_the_queue_is_bounded_reads_go_on_and_waiting_batches_share_a_commit() {
    let (ledger, chain) = (Ledger::with_segments_of(1), chain());
    let store = ledger.open();
    let first = commit(&store, batch(0, vec![small(0)]));
    // The writer blocks when it opens this to make the next segment.
    let pipe = ledger.path("log/00000000000000000001.seg.new");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();

    let heavy = Batch { documents: vec![(&chain).into(); 3_000], ..batch(1, vec![small(1)]) };
    let waiting: Vec<_> = (0..100).map_while(|_| store.submit(heavy.clone()).ok()).collect();
    assert_eq!(store.submit(heavy.clone()).unwrap_err(), StoreError::Overloaded);
    assert_eq!((size(&store), store.find(first.hash).unwrap().unwrap().index), (1, 0));

    // A pipe cannot be synced, so the first group fails.
    fs::read(&pipe).unwrap();
    let results: Vec<_> = waiting.into_iter().map(|commit| commit.wait().map(|done| done.checkpoint.size())).collect();
    assert!(matches!(results[0], Err(StoreError::Unavailable(_))));
    assert!(results.windows(2).any(|pair| pair[0].is_ok() && pair[0] == pair[1]), "{results:?}");
    commit(&store, heavy);
}

#[test]
fn closing_finishes_what_was_submitted_even_if_nobody_waits() {
    let ledger = Ledger::new();
    let store = ledger.open();
    (0..40).for_each(|n| drop(store.submit(batch(n, vec![small(n)])).unwrap()));
    store.close();
    assert_eq!(store.submit(batch(0, vec![small(0)])).unwrap_err(), StoreError::Closed);
    drop(store);
    assert_eq!(size(&ledger.open()), 40);
}

#[tokio::test]
async fn a_subscriber_is_woken_only_for_entries_that_it_can_read() {
    let ledger = Ledger::new();
    let store = ledger.open();
    let mut size = store.subscribe();
    let commit = store.submit(batch(1, vec![small(1), small(2)])).unwrap();
    size.changed().await.unwrap();
    assert_eq!(*size.borrow(), 2);
    assert_eq!(store.get(1).unwrap().unwrap().hash, commit.durable().await.unwrap().hash);
}

/// PATH of RFC 6962 section 2.1.1.
fn path(m: usize, entries: &[Vec<u8>]) -> Vec<Digest> {
    let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
    match entries.len() {
        1 => Vec::new(),
        _ if m < left.len() => [path(m, left), vec![tree_hash(right)]].concat(),
        _ => [path(m - left.len(), right), vec![tree_hash(left)]].concat(),
    }
}

/// SUBPROOF of section 2.1.2.
fn subproof(m: usize, entries: &[Vec<u8>], whole: bool) -> Vec<Digest> {
    let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
    match entries.len() {
        n if n == m => Vec::from_iter((!whole).then(|| tree_hash(entries))),
        _ if m <= left.len() => [subproof(m, left, whole), vec![tree_hash(right)]].concat(),
        _ => [subproof(m - left.len(), right, false), vec![tree_hash(left)]].concat(),
    }
}

#[test]
fn roots_and_proofs_are_those_of_rfc_6962_across_segments_and_restarts() {
    let ledger = Ledger::with_segments_of(2_000);
    for count in [1, 1, 1, 4, 8, 1, 1, 14, 1, 1, 37, 58, 3] {
        let store = ledger.open();
        let last = commit(&store, batch(0, (0..count).map(small).collect()));
        let entries: Vec<_> = everything(&store).into_iter().map(|stored| stored.bytes).collect();
        assert_eq!(last.checkpoint.root(), tree_hash(&entries));
        assert_eq!(store.prover().inclusion(&last), path(entries.len() - 1, &entries));
        for m in 0..entries.len() {
            assert_eq!(store.prove_inclusion(m as u64), Ok(Some((path(m, &entries), last.checkpoint.clone()))));
            let (proof, checkpoint) = store.prove_consistency(m as u64 + 1).unwrap().unwrap();
            assert_eq!(proof, subproof(m + 1, &entries, true));
            assert!(checkpoint.extends(m as u64 + 1, tree_hash(&entries[..=m]), &proof));
        }
        for beyond in [entries.len() as u64, u64::MAX] {
            assert_eq!((store.get(beyond), store.prove_inclusion(beyond)), (Ok(None), Ok(None)));
            assert_eq!(store.prove_consistency(beyond.saturating_add(1)), Ok(None));
        }
        assert_eq!(store.prove_consistency(0), Ok(None));
    }
    assert!(ledger.log_files("seg").len() > 4);
}

#[test]
fn a_chain_is_stored_once_for_each_agent_even_across_restarts() {
    let (ledger, chain) = (Ledger::new(), chain());
    let call = |agent: &str| Batch {
        agent: Some(agent.to_owned()),
        documents: vec![(&chain).into(), (&chain).into()],
        ..batch(1, vec![small(0)])
    };
    // Memory answers for the second run, and sled for the third.
    for filler in [1, 600, 1] {
        let store = ledger.open();
        commit(&store, batch(0, vec![install_of(&chain)]));
        let commits = ["ann", "bob", "ann"].map(|agent| store.submit(call(agent)).unwrap());
        commits.into_iter().for_each(|commit| drop(commit.wait().unwrap()));
        commit(&store, batch(2, (0..filler).map(small).collect()));

        let documents = listed(&store, &Filter { kinds: vec!["document".to_owned()], ..Filter::default() }, false, 9);
        let found = documents.iter().map(|stored| (stored.index, stored.entry.agent.as_deref().unwrap()));
        assert_eq!(Vec::from_iter(found), [(1, "ann"), (3, "bob")]);
        let Event::Document(document) = &documents[0].entry.event else { panic!("not a document") };
        assert_eq!(document.digest, Digest::of(&ca2ad_profile::json::canonical_of(&document.content)));
    }
}

#[test]
fn a_batch_that_is_too_large_or_would_not_read_back_is_refused_whole() {
    let ledger = Ledger::new();
    let store = ledger.open();
    let refusal = |time_ms, events| store.submit(batch(time_ms, events)).unwrap_err();
    assert!(matches!(refusal(0, vec![small(0), install(0, 2 << 20)]), StoreError::TooLarge(_)));
    assert!(matches!(refusal(0, vec![install(0, 2_000_000); 9]), StoreError::TooLarge(_)));
    let deep = Event::Install(Install { chain_digest: digest(0), chain: (0..200).fold(json!(0), |v, _| json!([v])) });
    let far = Event::Revocation(Revocation { statements: Vec::new(), as_of: Some(u64::MAX) });
    for (time_ms, events) in [(0, vec![]), (0, vec![deep]), (0, vec![far]), (u64::MAX, vec![small(0)])] {
        assert!(matches!(refusal(time_ms, events), StoreError::Invalid(_)));
    }
    assert_eq!((commit(&store, batch(0, vec![small(0)])).index, store.trouble()), (0, None));
}
