//! What a crash leaves is set aside, and what it cannot leave is damage.

use std::fs;

use ca2ad_ledger::segment::{FRAME_HEADER_BYTES, MAX_COMMIT_BYTES};

use crate::support::*;

/// A log of two entries and then a commit of two more, its bytes, and where that commit starts.
fn two_and_two() -> (Ledger, Vec<u8>, usize) {
    let mut ledger = Ledger::new();
    ledger.anchor = Some(ledger.run(0..2));
    let start = length(&ledger.segment(0));
    commit(&ledger.open(), batch(2, vec![small(2), small(3)]));
    let bytes = fs::read(ledger.segment(0)).unwrap();
    (ledger, bytes, start)
}

/// Starts on these bytes, and checks that none of them was lost. Returns the size and the bytes set aside.
fn restart_on(ledger: &Ledger, bytes: &[u8]) -> (u64, usize) {
    fs::write(ledger.segment(0), bytes).unwrap();
    ledger.remove("snapshot");
    let (store, recovered) = ledger.try_open().unwrap();
    let mut torn = Vec::new();
    for path in ledger.log_files("torn") {
        torn.extend(fs::read(&path).unwrap());
        fs::remove_file(path).unwrap();
    }
    assert_eq!(recovered.set_aside_bytes, (!torn.is_empty()).then_some(torn.len() as u64));
    let kept = bytes.strip_suffix(torn.as_slice()).unwrap();
    assert!(fs::read(ledger.segment(0)).unwrap().starts_with(kept));
    (size(&store), torn.len())
}

#[test]
fn a_commit_cut_at_any_byte_is_kept_whole_or_set_aside_whole() {
    let (ledger, bytes, start) = two_and_two();
    let sealed = bytes.len() - FRAME_HEADER_BYTES;
    for cut in start..bytes.len() {
        let expected = if cut < sealed { (2, cut - start) } else { (4, cut - sealed) };
        assert_eq!(restart_on(&ledger, &bytes[..cut]), expected, "cut at {cut}");
    }
}

#[test]
fn zeros_or_garbage_anywhere_in_the_unsynced_bytes_are_set_aside() {
    let (ledger, bytes, start) = two_and_two();
    // The synced frame before the commit was not synced itself, and the one after it was never written.
    let (unsynced, end) = (start - FRAME_HEADER_BYTES, bytes.len() - FRAME_HEADER_BYTES);
    let mut dice = Dice(1);
    for round in 0..80 {
        let mut torn = bytes[..end].to_vec();
        let from = unsynced + if round < 4 { 0 } else { dice.below(end - unsynced) };
        for byte in torn[from..].iter_mut().take(24 + dice.below(300)) {
            *byte = if round % 2 == 0 && *byte != 0 { 0 } else { *byte ^ (1 + dice.below(255) as u8) };
        }
        assert_eq!(restart_on(&ledger, &torn), (2, end - if from < start { unsynced } else { start }));
    }
}

#[test]
fn the_log_goes_on_after_a_torn_tail() {
    let (ledger, bytes, start) = two_and_two();
    restart_on(&ledger, &bytes[..start + 300]);
    ledger.killed_run(7..9);
    let (store, recovered) = ledger.try_open().unwrap();
    assert_eq!((recovered.set_aside_bytes, recovered.authenticated), (None, true));
    assert_eq!(Vec::from_iter(everything(&store).iter().map(|stored| stored.entry.time_ms)), [0, 1, 7, 8]);
}

#[test]
fn a_flipped_bit_in_any_acknowledged_byte_stops_the_start() {
    let (mut ledger, bytes, _) = two_and_two();
    ledger.remove("snapshot");
    ledger.anchor = None;
    let mut dice = Dice(2);
    for at in 0..bytes.len() - FRAME_HEADER_BYTES {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << dice.below(8);
        fs::write(ledger.segment(0), flipped).unwrap();
        assert_says(&ledger.damage(), &["00000000000000000000.seg", "at byte ", "backup"]);
    }
}

#[test]
fn damage_is_named_by_the_byte_and_entry_of_its_frame() {
    let (ledger, _, start) = two_and_two();
    edit(&ledger.segment(0), |bytes| bytes[start + 50] ^= 1);
    assert_says(&ledger.damage(), &[&format!("at byte {start}, entry 2: a checksum does not match")]);
}

#[test]
fn a_commit_that_a_start_adopted_is_no_longer_taken_for_torn() {
    let (ledger, bytes, start) = two_and_two();
    assert_eq!(restart_on(&ledger, &bytes[..bytes.len() - FRAME_HEADER_BYTES]), (4, 0));
    ledger.remove("snapshot");
    edit(&ledger.segment(0), |bytes| bytes[start + 50] ^= 1);
    ledger.damage();
}

#[test]
fn bytes_lost_from_the_middle_or_more_junk_than_a_commit_are_damage() {
    let (ledger, bytes, start) = two_and_two();
    ledger.remove("snapshot");
    for damaged in
        [[&bytes[..start + 9], &bytes[start + 10..]].concat(), [bytes, vec![0; MAX_COMMIT_BYTES + 1]].concat()]
    {
        fs::write(ledger.segment(0), damaged).unwrap();
        ledger.damage();
    }
}

#[test]
fn another_logs_stale_blocks_at_the_end_are_only_a_torn_tail() {
    let ((ledger, bytes, _), other) = (two_and_two(), Ledger::new());
    other.run(0..9);
    let stale = fs::read(other.segment(0)).unwrap();
    assert_eq!(restart_on(&ledger, &[bytes, stale.clone()].concat()), (4, stale.len()));
}

#[test]
fn only_the_last_segment_may_be_torn() {
    let ledger = Ledger::with_segments_of(1_000);
    ledger.run(0..6);
    edit(&ledger.segment(0), |bytes| bytes.truncate(bytes.len() - 5));
    assert_says(&ledger.damage(), &["00000000000000000000.seg", "ends early"]);
}

#[test]
fn a_crash_during_a_rollover_loses_nothing() {
    let ledger = Ledger::with_segments_of(1);
    ledger.killed_run(0..3);
    // Just after the new segment was named, and then just before.
    ledger.rewrite(2, Vec::clear);
    assert!(ledger.recovered().checkpoint.unwrap().contains("\n2\n"));
    assert!(ledger.recovered().checkpoint.unwrap().contains("\n2\n"), "the same from a snapshot");
    assert_eq!(ledger.killed_run(2..3).size, 3);
    fs::write(ledger.path("log/00000000000000000003.seg.new"), "ca2").unwrap();
    ledger.run(3..5);
    assert_eq!((everything(&ledger.open()).len(), ledger.files("log").len()), (5, 5));
}
