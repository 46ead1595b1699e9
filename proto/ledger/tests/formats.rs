//! Checkpoints, receipts and frames, as someone else's bytes.

use ca2ad_ledger::{
    checkpoint::{Checkpoint, CheckpointError},
    commits::{Commit, Leaf},
    entry::{Entry, leaf_hash},
    event::{Event, Uninstall},
    receipt::{self, Endorsement, Receipt, ReceiptError},
    segment::{Body, Frame, Header, MacKey, SegmentError},
    stub::Stub,
};
use ca2ad_profile::{
    crypto::{Digest, PublicKey, SecretKey, SigningKey},
    extension::identity::{LogId, Run},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

const LOG: LogId = LogId([0xab; 16]);
const NEIGHBOUR: Digest = Digest([5; 32]);

fn key(seed: u8) -> SigningKey {
    SigningKey::from_seed(&SecretKey::from_slice(&[seed; 32]).unwrap())
}

fn run() -> Run {
    Run { log_id: LOG, log_key: key(1).public(), boot_entry: NEIGHBOUR }
}

fn entry() -> Entry {
    Entry::new(7, Some("ann".to_owned()), Event::Uninstall(Uninstall { chain_digest: NEIGHBOUR }))
}

/// For the second of two leaves.
fn receipt_for(bytes: &[u8]) -> Value {
    let root = Digest::of(&[[1].as_slice(), &NEIGHBOUR.0, &leaf_hash(bytes).0].concat());
    let checkpoint = Checkpoint::sign(LOG, 2, root, &key(1));
    Receipt::new(bytes, 1, vec![NEIGHBOUR], &checkpoint, &Endorsement::sign(&key(2), run())).to_value()
}

#[test]
fn a_checkpoint_verifies_only_for_its_log_its_key_and_its_text() {
    let checkpoint = Checkpoint::sign(LOG, 12, Digest([0; 32]), &key(1));
    let (note, origin) = (checkpoint.note(), LOG.uri());
    assert!(note.starts_with(&format!("{origin}\n12\n{}=\n\n\u{2014} {origin} ", "A".repeat(43))));
    assert_eq!(Checkpoint::verify(note, LOG, key(1).public()), Ok(checkpoint.clone()));
    assert_eq!(Checkpoint::verify(note, LogId([0; 16]), key(1).public()), Err(CheckpointError::Origin));
    assert_eq!(Checkpoint::verify(note, LOG, key(2).public()), Err(CheckpointError::Signature));
    let verify = |note: String| Checkpoint::verify(&note, LOG, key(1).public()).map(|checkpoint| checkpoint.size());
    assert_eq!(verify(note.replace("\n12\n", "\n13\n")), Err(CheckpointError::Signature));
    assert_eq!(verify(note.replace("\n12\n", "\n012\n")), Err(CheckpointError::Malformed));
    assert_eq!(verify(note.repeat(1000)), Err(CheckpointError::TooLarge));
    assert_eq!(verify(format!("{note}\u{2014} witness.example AAAAAAAAAAAA\n")), Ok(12));
}

#[test]
fn nobody_can_sign_a_checkpoint_under_a_small_order_key() {
    let mut identity_point = [0; 32];
    identity_point[0] = 1;
    let id = signed_note::key_id(&LOG.uri(), &[[1].as_slice(), &identity_point].concat());
    let forged = signed_note::Signature::new(LOG.uri(), id, [identity_point, [0; 32]].concat()).unwrap();
    let text = format!("{}\n1\n{}=\n", LOG.uri(), "A".repeat(43));
    let note = String::from_utf8(signed_note::Note::new(text.as_bytes(), &[forged]).unwrap().to_bytes()).unwrap();
    assert_eq!(Checkpoint::verify(&note, LOG, PublicKey(identity_point)), Err(CheckpointError::Signature));
}

#[test]
fn a_receipt_proves_its_entry_and_ignores_members_that_it_does_not_know() {
    let entry = entry();
    let mut value = receipt_for(&entry.to_bytes().unwrap());
    (value["later"], value["endorsement"]["later"]) = (json!([1]), json!("x"));
    let verified = Receipt::verify(&value).unwrap();
    assert_eq!((verified.entry(), verified.index(), verified.checkpoint().size()), (&entry, 1, 2));
    assert_eq!((verified.identity(), verified.run()), (key(2).public(), run()));
}

#[test]
fn the_endorsement_signs_the_documented_bytes() {
    let (identity, log_key) = (key(2).public(), key(1).public());
    let signed = format!(
        "ca2ad/log-key/v1\0{{\"boot_entry\":\"{NEIGHBOUR}\",\"identity\":\"{identity}\",\"log_id\":\"{LOG}\",\"log_key\":\"{log_key}\"}}"
    );
    let signature = key(2).sign(signed.as_bytes());
    assert_eq!(
        receipt_for(b"{}")["endorsement"],
        json!({"identity": identity, "log_id": LOG, "log_key": log_key, "boot_entry": NEIGHBOUR, "signature": signature})
    );
}

#[test]
fn a_receipt_with_any_part_changed_is_refused() {
    let good = receipt_for(&entry().to_bytes().unwrap());
    let by_another = Checkpoint::sign(LOG, 2, Receipt::verify(&good).unwrap().checkpoint().root(), &key(3));
    for (pointer, changed, expected) in [
        ("/version", json!(2), ReceiptError::Version(2)),
        ("/entry", json!(good["entry"].as_str().unwrap().replace("ann", "eve")), ReceiptError::Inclusion),
        ("/entry", json!("x".repeat(receipt::MAX_BYTES)), ReceiptError::TooLarge),
        ("/index", json!(0), ReceiptError::Inclusion),
        ("/index", json!(u64::MAX), ReceiptError::Inclusion),
        ("/proof", json!([]), ReceiptError::Inclusion),
        ("/proof", json!([NEIGHBOUR, NEIGHBOUR]), ReceiptError::Inclusion),
        ("/checkpoint", json!(by_another.note()), CheckpointError::Signature.into()),
        ("/endorsement/identity", json!(key(3).public()), ReceiptError::Endorsement),
        ("/endorsement/log_id", json!(LogId([0; 16])), ReceiptError::Endorsement),
        ("/endorsement/log_key", json!(key(3).public()), ReceiptError::Endorsement),
        ("/endorsement/boot_entry", json!(Digest([0; 32])), ReceiptError::Endorsement),
    ] {
        let mut value = good.clone();
        *value.pointer_mut(pointer).unwrap() = changed;
        assert_eq!(Receipt::verify(&value), Err(expected), "{pointer}");
    }
}

#[test]
fn a_malformed_receipt_or_entry_gets_a_short_error_that_is_safe_to_print() {
    let hostile = "\u{1b}[2J".repeat(10_000);
    let mut bad_index = receipt_for(b"{}");
    bad_index["index"] = json!(hostile);
    let unknown_kind = json!({"v": 1, "salt": "", "time_ms": 0, "kind": hostile, "body": {}}).to_string();
    let twice = String::from_utf8(entry().to_bytes().unwrap()).unwrap().replacen('{', r#"{"x":1,"x":2,"#, 1);
    let entries = [unknown_kind, twice].map(|entry| receipt_for(entry.as_bytes()));
    for value in [json!(null), json!([1]), json!({"version": 1}), bad_index].into_iter().chain(entries) {
        let error = Receipt::verify(&value).unwrap_err();
        assert!(matches!(error, ReceiptError::Malformed(_) | ReceiptError::Entry(_)));
        assert!(error.to_string().len() < 600 && !error.to_string().contains(char::is_control), "{error}");
    }
}

#[test]
fn a_segment_of_a_later_version_is_told_from_a_damaged_one() {
    let mut bytes = Header { log_id: LOG, first: 9 }.encode();
    assert_eq!(Header::decode(&bytes), Ok(Header { log_id: LOG, first: 9 }));
    bytes[11] = 2;
    assert_eq!(Header::decode(&bytes), Err(SegmentError::Checksum));
    let checksum = crc32fast::hash(&bytes[..36]);
    bytes[36..].copy_from_slice(&checksum.to_be_bytes());
    assert_eq!(Header::decode(&bytes), Err(SegmentError::Version(2)));
}

fn any_size() -> impl Strategy<Value = u64> {
    prop_oneof![0..9u64, any::<u64>(), Just(u64::MAX), Just(1 << 63)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn made_up_proofs_fail_without_a_panic(size in any_size(), at in any_size(), length in 0..70usize) {
        let checkpoint = Checkpoint::sign(LOG, size, Digest([1; 32]), &key(1));
        prop_assert!(!checkpoint.includes(at, NEIGHBOUR, &vec![NEIGHBOUR; length]));
        prop_assert!(!checkpoint.extends(at, NEIGHBOUR, &vec![NEIGHBOUR; length]));
    }

    #[test]
    fn a_frame_reads_back_and_no_cut_or_flip_of_it_does(
        durable: u64, kind in 0..4usize, payload in vec(b' '..b'~', 0..200), at: prop::sample::Index, bit in 0..8u8,
    ) {
        let note = str::from_utf8(&payload).unwrap();
        let tag = Some(MacKey::new(SecretKey::from_slice(&[1; 32]).unwrap()).tag(None, note));
        let bodies = [Body::Entry(&payload), Body::Seal { note, tag }, Body::Seal { note, tag: None }, Body::Synced];
        let (frame, mut bytes) = (Frame { durable, body: bodies[kind] }, Vec::new());
        frame.encode(LOG, &mut bytes);
        prop_assert_eq!(Frame::decode(LOG, &bytes), Ok((frame, [].as_slice())));
        prop_assert_eq!(Frame::decode(LogId([0; 16]), &bytes), Err(SegmentError::Checksum));
        let at = at.index(bytes.len());
        prop_assert_eq!(Frame::decode(LOG, &bytes[..at]), Err(SegmentError::Short));
        bytes[at] ^= 1 << bit;
        prop_assert_eq!(Frame::decode(LOG, &bytes), Err(SegmentError::Checksum));
    }
}

fn stub_of(entries: &[(Vec<u8>, bool)]) -> Stub {
    let leaf = |(entry, is_kept): &(Vec<u8>, bool)| Leaf {
        hash: leaf_hash(entry),
        offset: entry.len() as u64,
        entry: is_kept.then(|| entry.clone()),
    };
    let commit = Commit { leaves: entries.iter().map(leaf).collect(), note: "note".into(), tag: None, offset: 0 };
    Stub { segment: Header { log_id: LOG, first: 7 }, segment_bytes: 999, commit }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn a_stub_reads_back_and_no_changed_or_cut_one_passes_for_it(
        entries in vec((vec(any::<u8>(), 0..20), any::<bool>()), 1..8),
        at: prop::sample::Index,
        flip in 1..=u8::MAX,
    ) {
        let stub = stub_of(&entries);
        let mut bytes = stub.encode();
        let read = Stub::decode(&bytes).unwrap();
        prop_assert_eq!((&read.commit.leaves, read.segment, read.segment_bytes), (&stub.commit.leaves, stub.segment, 999));
        let at = at.index(bytes.len());
        prop_assert!(Stub::decode(&bytes[..at]).is_err());
        bytes[at] ^= flip;
        prop_assert_ne!(Stub::decode(&bytes), Ok(read));
    }
}
