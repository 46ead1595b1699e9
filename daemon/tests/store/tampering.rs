//! Edits by someone who can recompute checksums but has no state key.

use std::fs;

use ca2ad::store::{Filter, StoreError};
use ca2ad_ledger::{checkpoint::Checkpoint, segment::MacKey};
use ca2ad_profile::{crypto::SecretKey, extension::identity::LogId};

use crate::support::*;

/// Two commits up to the anchor and three after it. Commit n is parts 3n to 3n + 2.
fn anchored() -> Ledger {
    let mut ledger = Ledger::new();
    ledger.anchor = Some(ledger.run(0..2));
    ledger.killed_run(2..5);
    ledger
}

/// Makes every checkpoint fit the entries again, and leaves the tags.
fn reseal(log_id: LogId, parts: &mut [Part]) {
    let (mut entries, key) = (Vec::new(), log_key());
    for part in parts {
        match part {
            Part::Entry(bytes) => entries.push(bytes.clone()),
            Part::Seal(note, _) => {
                *note = Checkpoint::sign(log_id, entries.len() as u64, tree_hash(&entries), &key).note().to_owned()
            }
            Part::Synced => {}
        }
    }
}

fn strip_macs(parts: &mut [Part]) {
    parts.iter_mut().filter(|part| matches!(part, Part::Seal(..))).for_each(|seal| *seal.tag() = None);
}

#[track_caller]
fn mismatch(ledger: &Ledger) -> String {
    match ledger.try_open().map(|(_, recovered)| recovered) {
        Err(StoreError::Mismatch(message)) => message,
        other => panic!("expected a mismatch: {other:?}"),
    }
}

#[test]
fn an_edited_entry_with_good_checksums_fails_its_checkpoint() {
    let ledger = anchored();
    ledger.rewrite(0, |parts| parts[12].forge());
    assert_says(&ledger.damage(), &["entry 4", "do not match its checkpoint"]);
}

#[test]
fn an_edited_last_commit_with_a_fitting_checkpoint_fails_its_mac_and_is_not_taken_for_torn() {
    let ledger = anchored();
    ledger.rewrite(0, |parts| {
        parts.pop();
        parts[12].forge();
        reseal(ledger.log_id, parts);
    });
    assert_says(&ledger.damage(), &["entry 4", "MAC is wrong"]);
}

#[test]
fn a_mac_after_the_anchor_cannot_be_stripped_or_made_with_another_key() {
    for foreign in [None, Some(MacKey::new(SecretKey::generate()).tag(None, ""))] {
        let ledger = anchored();
        ledger.rewrite(0, |parts| *parts[13].tag() = foreign);
        assert_says(&ledger.damage(), &["entry 4", "no MAC under this state key"]);
    }
}

#[test]
fn each_mac_depends_on_the_one_before() {
    let ledger = anchored();
    ledger.rewrite(0, |parts| *parts[4].tag() = None);
    assert_says(&ledger.damage(), &["entry 2", "MAC is wrong"]);
}

#[test]
fn a_log_cut_below_the_anchor_or_rewritten_below_it_is_refused() {
    let ledger = anchored();
    ledger.rewrite(0, |parts| {
        parts.truncate(6);
        parts[0].forge();
        reseal(ledger.log_id, parts);
        strip_macs(parts);
    });
    assert_says(&ledger.damage(), &["rewritten", "first 2 entries", "keys.json"]);
    ledger.rewrite(0, |parts| parts.truncate(3));
    assert_says(&ledger.damage(), &["cut", "has 1 entries, and keys.json records 2"]);
    fs::remove_file(ledger.segment(0)).unwrap();
    assert_says(&ledger.damage(), &["missing"]);
}

#[test]
fn a_rollback_to_after_the_anchor_is_not_noticed_which_is_the_documented_limit() {
    let ledger = anchored();
    ledger.rewrite(0, |parts| parts.truncate(9));
    let (store, recovered) = ledger.try_open().unwrap();
    assert_eq!((size(&store), recovered.authenticated), (3, true));
}

#[test]
fn a_log_from_before_the_state_key_is_unauthenticated_until_it_is_anchored() {
    let mut ledger = Ledger::new();
    let keys = std::mem::take(&mut ledger.mac_keys);
    ledger.run(0..20);
    assert!(!ledger.recovered().authenticated);
    assert!(!ledger.path("snapshot").exists());

    ledger.mac_keys = keys;
    let anchor = ledger.run(20..21);
    ledger.run(21..40);
    assert!(!ledger.recovered().authenticated);
    ledger.anchor = Some(anchor);
    assert!(ledger.recovered().authenticated);
    ledger.remove("snapshot");
    assert!(ledger.recovered().authenticated);
}

#[test]
fn a_new_mac_key_holds_from_the_next_batch_and_the_old_one_can_be_retired_at_an_anchor() {
    let mut ledger = anchored();
    let (store, new) = (ledger.open(), SecretKey::generate());
    let before = [5, 6].map(|n| store.submit(batch(n, vec![small(n)])).unwrap());
    store.use_mac_key(new.clone());
    let rekey = commit(&store, batch(7, vec![small(7)]));
    assert!(before.into_iter().all(|commit| commit.wait().unwrap().checkpoint.size() <= 7));
    commit(&store, batch(8, vec![small(8)]));
    drop(store);

    assert_says(&ledger.damage(), &["entry 7", "no MAC"]);
    ledger.mac_keys.insert(0, new);
    assert!(ledger.recovered().authenticated);
    ledger.mac_keys.pop();
    assert_says(&ledger.damage(), &["entry 2", "no MAC"]);
    ledger.anchor = Some(ca2ad::store::Anchor { size: 8, root: rekey.checkpoint.root() });
    assert!(ledger.recovered().authenticated);
}

#[test]
fn a_start_without_the_state_key_or_with_another_logs_keys_is_refused() {
    let mut ledger = Ledger::new();
    ledger.run(0..2);
    let keys = std::mem::take(&mut ledger.mac_keys);
    assert_says(&mismatch(&ledger), &["written under a state key"]);
    let ours = ledger.log_id.to_string();
    (ledger.mac_keys, ledger.log_id) = (keys, LogId([1; 16]));
    assert_says(&mismatch(&ledger), &[&ours, "01010101"]);
}

#[test]
fn what_a_newer_release_wrote_stops_the_start_and_says_so() {
    for (ours, theirs) in [("\"v\":1", "\"v\":2"), ("uninstall", "payment")] {
        let mut ledger = Ledger::new();
        ledger.mac_keys.clear();
        ledger.run(0..2);
        ledger.rewrite(0, |parts| {
            let Part::Entry(bytes) = &mut parts[3] else { panic!("not an entry") };
            *bytes = String::from_utf8_lossy(bytes).replace(ours, theirs).into_bytes();
            reseal(ledger.log_id, parts);
        });
        assert_says(&mismatch(&ledger), &["entry 1", "newer release"]);
    }
}

#[test]
fn a_missing_swapped_or_foreign_segment_stops_the_start_with_or_without_a_snapshot() {
    let other = Ledger::with_segments_of(1);
    other.run(0..4);
    type Edit<'a> = &'a dyn Fn(&Ledger);
    let edits: [(Edit, &str); 5] = [
        (&|ledger| fs::remove_file(ledger.segment(0)).unwrap(), "missing"),
        (&|ledger| fs::remove_file(ledger.segment(2)).unwrap(), "missing"),
        (&|ledger| drop(fs::copy(ledger.segment(2), ledger.segment(1))), "starts at entry 2"),
        (&|ledger| drop(fs::copy(other.segment(1), ledger.segment(1))), &other.log_id.to_string()),
        (&|ledger| ledger.rewrite(1, Vec::clear), "was cut"),
    ];
    for (edit, expected) in edits {
        let ledger = Ledger::with_segments_of(1);
        ledger.run(0..4);
        edit(&ledger);
        assert_says(&ledger.damage(), &[expected]);
        ledger.remove("snapshot");
        assert_says(&ledger.damage(), &[expected]);
    }
}

#[test]
fn an_edit_while_running_fails_the_reads_that_meet_it_and_no_others() {
    // Memory holds a root for entries 0 to 15, and the leaves themselves from 32 on.
    for forged in [3, 34] {
        let ledger = Ledger::new();
        let store = ledger.open();
        commit(&store, batch(0, (0..36).map(small).collect()));
        let hash = store.get(forged).unwrap().unwrap().hash;
        ledger.rewrite(0, |parts| parts[forged as usize].forge());

        assert!(store.get(20).unwrap().is_some() && store.trouble().is_none());
        let failures = [
            store.get(forged).map(drop),
            store.find(hash).map(drop),
            store.prove_inclusion(forged).map(drop),
            store.list(&Filter::default(), None, false, 100).map(drop),
        ];
        assert!(failures.iter().all(|read| matches!(read, Err(StoreError::Damaged(_)))), "{failures:?}");
        assert_says(&store.trouble().unwrap(), &["00000000000000000000.seg", "do not match the Merkle tree"]);
    }
}

#[test]
fn nothing_is_acknowledged_into_a_segment_that_was_removed_replaced_cut_or_extended() {
    let edits: [&dyn Fn(&std::path::Path); 4] = [
        &|path| fs::remove_file(path).unwrap(),
        &|path| {
            fs::copy(path, path.with_extension("copy"))
                .and_then(|_| fs::rename(path.with_extension("copy"), path))
                .unwrap()
        },
        &|path| edit(path, |bytes| bytes.truncate(100)),
        &|path| edit(path, |bytes| bytes.push(0)),
    ];
    for edit in edits {
        let ledger = Ledger::new();
        let store = ledger.open();
        commit(&store, batch(0, vec![small(0)]));
        edit(&ledger.segment(0));
        assert!(matches!(store.submit(batch(1, vec![small(1)])).unwrap().wait(), Err(StoreError::Damaged(_))));
        assert_eq!((size(&store), store.trouble().is_some()), (1, true));
    }
}
