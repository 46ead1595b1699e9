//! A witness's judgement and its files, with no broker. `tests/fleet` has real daemons.

use std::{fs, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use ca2ad_audit::{Code, proof};
use ca2ad_fleet::witness::{Verdict, Witness};
use ca2ad_ledger::{
    checkpoint::{Checkpoint, log_key_id},
    cosignature::Cosigned,
    event::{Event, Rotation, Uninstall},
    stream::{Batch, Leaf, Message},
};
use ca2ad_profile::crypto::{Digest, PublicKey, SigningKey};
use ca2ad_tests::{Scribe, temp_dir};

const NAME: &str = "witness.example/one";

fn open(folder: &Path) -> Witness {
    Witness::open(folder, NAME, Vec::new()).unwrap()
}

fn take(witness: &mut Witness, message: &[u8]) -> Verdict {
    let Ok(Message::Batch(batch)) = Message::decode(message) else { panic!("not a batch") };
    witness.take(&batch).unwrap()
}

fn grow(scribe: &mut Scribe, entries: u64) {
    for _ in 0..entries {
        scribe.append(Event::Uninstall(Uninstall { chain_digest: Digest::of(b"") }));
    }
}

fn cosigned_size(witness: &mut Witness, folder: &Path, scribe: &Scribe) -> u64 {
    witness.cosign(|| 1).unwrap();
    let note = fs::read_to_string(folder.join(format!("cosigned/{}.note", scribe.log_id))).unwrap();
    Cosigned::from_note(&note, std::slice::from_ref(&witness.key)).unwrap()[0].size
}

#[track_caller]
fn proved(folder: &Path, scribe: &Scribe) -> (Code, Vec<PublicKey>) {
    let shown = proof::verify(&fs::read(folder.join(format!("alarms/{}.json", scribe.log_id))).unwrap()).unwrap();
    (shown.code, Vec::from_iter(shown.identities))
}

#[test]
fn every_fork_and_rollback_gets_a_proof_whichever_side_is_longer_or_has_restarted() {
    let folder = temp_dir();
    let mut witness = open(folder.path());
    for (shared, ours, theirs) in [(0, 1, 1), (2, 1, 6), (6, 9, 2), (7, 4, 4)] {
        for (we_restart, they_restart) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut scribe = Scribe::new("one", &[]);
            grow(&mut scribe, shared);
            let (mut rival, parted) = (scribe.clone(), scribe.size());
            for (side, restarts, entries) in [(&mut scribe, we_restart, ours), (&mut rival, they_restart, theirs)] {
                restarts.then(|| side.boot(|_| {}));
                grow(side, entries);
            }
            assert_eq!(take(&mut witness, &scribe.batch(0)), Verdict::Taken);
            assert_eq!(take(&mut witness, &rival.batch(parted)), Verdict::Conflict);
            let code = if we_restart == they_restart { Code::LogForked } else { Code::LogRolledBack };
            assert_eq!(
                proved(folder.path(), &scribe),
                (code, vec![scribe.key()]),
                "{shared} {we_restart} {they_restart}"
            );

            let size = scribe.size();
            grow(&mut scribe, 1);
            take(&mut witness, &scribe.batch(size));
            assert_eq!(cosigned_size(&mut witness, folder.path(), &scribe), size);
        }
    }
}

#[test]
fn a_fork_is_caught_though_the_broker_hides_where_it_began() {
    let folder = temp_dir();
    let mut witness = open(folder.path());
    for (shared, evidence) in [(16, "json"), (1, "note")] {
        let mut scribe = Scribe::new("one", &[]);
        grow(&mut scribe, shared);
        let mut rival = scribe.clone();
        grow(&mut scribe, 8);
        grow(&mut rival, 8);
        take(&mut witness, &scribe.batch(0));
        assert_eq!(take(&mut witness, &rival.batch(shared + 7)), Verdict::Conflict);
        assert!(folder.path().join(format!("alarms/{}.{evidence}", scribe.log_id)).exists());
    }
}

#[test]
fn a_stranger_can_neither_carry_a_log_on_nor_raise_an_alarm() {
    let folder = temp_dir();
    let (mut witness, mut scribe) = (open(folder.path()), Scribe::new("one", &[]));
    grow(&mut scribe, 2);
    take(&mut witness, &scribe.batch(0));

    let mut stranger = scribe.clone();
    stranger.identity = SigningKey::generate().into();
    let (mut copier, mut forger, mut squatter) = (stranger.clone(), stranger.clone(), stranger.clone());
    stranger.boot(|_| {});
    copier.boot(|boot| boot.agents = [("one".to_owned(), scribe.signed_keys())].into());
    forger.log_key = SigningKey::generate().into();
    grow(&mut forger, 1);
    squatter.rewrite(Vec::clear);
    squatter.boot(|_| {});
    // First at the log's end, and then behind it.
    for _ in 0..2 {
        assert_eq!(take(&mut witness, &stranger.batch(3)), Verdict::Unvouched);
        assert_eq!(take(&mut witness, &copier.batch(3)), Verdict::Unvouched);
        assert_eq!(take(&mut witness, &forger.batch(3)), Verdict::Forged);
        assert_eq!(take(&mut witness, &squatter.batch(0)), Verdict::Unvouched);
        grow(&mut scribe, 1);
        assert_eq!(take(&mut witness, &scribe.batch(1)), Verdict::Taken);
    }
    assert_eq!((witness.alarms().count(), cosigned_size(&mut witness, folder.path(), &scribe)), (0, 5));
}

#[test]
fn a_new_identity_counts_after_a_rotation_or_on_the_operators_word() {
    let folder = temp_dir();
    let (mut witness, mut scribe) = (open(folder.path()), Scribe::new("one", &[]));
    let old = std::mem::replace(&mut scribe.identity, SigningKey::generate().into());
    scribe.append(Event::Rotation(Rotation { previous_identity: old.public(), keys: scribe.signed_keys() }));
    // Anyone can prune the rotation from a batch, which must not hide it for good.
    let whole = scribe.batch(0);
    let Ok(Message::Batch(mut pruned)) = Message::decode(&whole) else { panic!("not a batch") };
    pruned.leaves[1] = Leaf::Archived(pruned.leaves[1].hash());
    assert_eq!(witness.take(&pruned).unwrap(), Verdict::Taken);
    assert_eq!([take(&mut witness, &whole), take(&mut witness, &whole)], [Verdict::Taken, Verdict::Known]);

    let mut thief = scribe.clone();
    thief.identity = old;
    thief.boot(|_| {});
    assert_eq!(take(&mut witness, &thief.batch(2)), Verdict::Unvouched);
    scribe.boot(|_| {});
    assert_eq!(take(&mut witness, &scribe.batch(2)), Verdict::Taken);

    scribe.identity = SigningKey::generate().into();
    scribe.boot(|_| {});
    assert_eq!(take(&mut witness, &scribe.batch(3)), Verdict::Unvouched);
    witness.cosign(|| 1).unwrap();
    drop(witness);
    let mut witness = Witness::open(folder.path(), NAME, vec![scribe.key()]).unwrap();
    assert_eq!(take(&mut witness, &scribe.batch(3)), Verdict::Taken);
}

#[test]
fn a_crash_loses_only_what_was_not_cosigned_and_damage_stops_the_start() {
    let folder = temp_dir();
    let (mut witness, mut scribe) = (open(folder.path()), Scribe::new("one", &[]));
    grow(&mut scribe, 4);
    take(&mut witness, &scribe.batch(0));
    witness.cosign(|| 1).unwrap();
    witness.save_place((7, Digest::of(b""))).unwrap();
    let mut unsaved = scribe.clone();
    unsaved.boot(|_| {});
    take(&mut witness, &unsaved.batch(5));
    let refusal = || Witness::open(folder.path(), NAME, Vec::new()).err().unwrap().to_string();
    assert!(refusal().contains("another witness"));
    drop(witness);

    let mut witness = open(folder.path());
    grow(&mut scribe, 3);
    assert_eq!(
        [take(&mut witness, &scribe.batch(6)), take(&mut witness, &scribe.batch(5))],
        [Verdict::Early, Verdict::Taken]
    );
    assert_eq!((cosigned_size(&mut witness, folder.path(), &scribe), witness.place), (8, Some((7, Digest::of(b"")))));
    drop(witness);

    let log = format!("logs/{}", scribe.log_id);
    for (file, content, cause) in [
        (format!("{log}/tree"), Some(&[0; 1024][..]), "does not fit"),
        (format!("{log}/state.json"), None, "is gone"),
        ("witness.json".to_owned(), Some(br#"{"version":2}"#), "it has version 2"),
        ("witness.json".to_owned(), None, "witness.json is gone"),
        ("secret-key".to_owned(), Some(b"short"), "32 bytes"),
    ] {
        let path = folder.path().join(file);
        let kept = fs::read(&path).unwrap();
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        assert!(refusal().contains(cause), "{cause}: {}", refusal());
        fs::write(path, kept).unwrap();
    }
}

#[test]
fn a_folder_of_version_1_opens_and_still_catches_a_rollback() {
    let (fixture, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/witness-v1"), temp_dir());
    if std::env::var_os("MAKE_FIXTURE").is_some() {
        let (mut witness, mut scribe) = (open(&fixture.join("state")), Scribe::new("one", &[]));
        grow(&mut scribe, 2);
        let mut restored = scribe.clone();
        restored.boot(|_| {});
        grow(&mut scribe, 2);
        take(&mut witness, &scribe.batch(0));
        witness.cosign(|| 1_790_000_000).unwrap();
        witness.save_place((1, Digest::of(&scribe.batch(0)))).unwrap();
        fs::write(fixture.join("restored.batch"), restored.batch(0)).unwrap();
    }
    assert!(Command::new("cp").arg("-r").arg(fixture.join("state")).arg(folder.path()).status().unwrap().success());
    let state = folder.path().join("state");
    fs::create_dir_all(state.join("alarms")).unwrap();
    let mut witness = open(&state);
    assert_eq!(format!("{}\n", witness.key), fs::read_to_string(fixture.join("state/verifier-key")).unwrap());
    assert_eq!(take(&mut witness, &fs::read(fixture.join("restored.batch")).unwrap()), Verdict::Conflict);
    let proof = fs::read(state.join(format!("alarms/{}.json", witness.alarms().next().unwrap()))).unwrap();
    assert_eq!(proof::verify(&proof).unwrap().code, Code::LogRolledBack);
}

#[test]
fn a_boot_entry_that_comes_late_brings_no_log_key_and_the_folder_opens_again() {
    for later in [0, 1] {
        let folder = temp_dir();
        let (mut witness, mut scribe) = (open(folder.path()), Scribe::new("one", &[]));
        let first_key = scribe.log_key.clone();
        scribe.boot(|_| {});
        scribe.log_key = first_key;
        let whole = scribe.batch(0);
        let Ok(Message::Batch(mut pruned)) = Message::decode(&whole) else { panic!("not a batch") };
        pruned.leaves[1] = Leaf::Archived(pruned.leaves[1].hash());
        assert_eq!(witness.take(&pruned).unwrap(), Verdict::Taken);
        grow(&mut scribe, later);
        take(&mut witness, &scribe.batch(1));
        assert_eq!(cosigned_size(&mut witness, folder.path(), &scribe), 2 + later);
        drop(witness);
        assert_eq!(open(folder.path()).size(scribe.log_id), 2 + later);
    }
}

#[test]
fn only_a_note_with_three_lines_and_one_signature_is_cosigned() {
    let folder = temp_dir();
    let (mut witness, scribe) = (open(folder.path()), Scribe::new("one", &[]));
    let (whole, checkpoint) = (scribe.batch(0), scribe.checkpoint());
    let Ok(Message::Batch(batch)) = Message::decode(&whole) else { panic!("not a batch") };
    let text = format!("{}\nextension\n", batch.note.split_once("\n\n").unwrap().0);
    let id = log_key_id(scribe.log_id, scribe.log_key.public()).to_be_bytes();
    let signature = BASE64_STANDARD.encode([&id[..], &scribe.log_key.sign(text.as_bytes()).0].concat());
    let extended = format!("{text}\n— {} {signature}\n", scribe.log_id.uri());
    let under_our_name = witness.key.cosign(&SigningKey::generate(), &checkpoint, 1);
    let verdicts = [extended, under_our_name].map(|note| {
        Checkpoint::verify(&note, scribe.log_id, scribe.log_key.public()).unwrap();
        witness.take(&Batch { note: &note, ..batch.clone() }).unwrap()
    });
    assert_eq!(verdicts, [Verdict::Forged; 2]);
    assert_eq!(take(&mut witness, &whole), Verdict::Taken);
    assert_eq!(cosigned_size(&mut witness, folder.path(), &scribe), 1);
}

#[test]
fn a_second_start_from_entry_0_under_the_logs_own_identity_is_a_conflict() {
    let folder = temp_dir();
    let (mut witness, mut scribe) = (open(folder.path()), Scribe::new("one", &[]));
    take(&mut witness, &scribe.batch(0));
    scribe.rewrite(Vec::clear);
    scribe.boot(|_| {});
    assert_eq!(take(&mut witness, &scribe.batch(0)), Verdict::Conflict);
}
