use std::fs;

use tempfile::TempDir;

use super::*;

/// Written from docs/keys.md by another implementation. Every later release must open it.
const VERSION_1: &str = include_str!("../../tests/fixtures/keys-v1.json");
const PLANNER: &str = "a09aa5f47a6759802ff955f8dc2d2a14a5c99d23be97f864127ff9383455a4f0";

fn folder_with(key_file: &[u8]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(FILE), key_file).unwrap();
    folder
}

fn open(folder: &TempDir) -> Result<Keyring> {
    let source = StateKeySource::File { path: "state.key".into() };
    Keyring::open(folder.path(), &source, SecretKey::from_slice(&[0x11; 32]), LogId([0; 16]))
}

#[test]
fn a_key_file_of_version_1_opens_whole() {
    let mut ring = open(&folder_with(VERSION_1.as_bytes())).unwrap();
    let (identity, custody) = ring.identity("planner");
    assert_eq!((identity.public().to_string().as_str(), custody), (PLANNER, Custody::OperatorVisible));
    assert_eq!(ring.log_id(), LogId([0xab; 16]));
    assert_eq!(ring.mac_keys().iter().map(|key| *key.expose()).collect::<Vec<_>>(), [[0x33; 32], [0x44; 32]]);
    assert_eq!(ring.anchor(), Some(Anchor { size: 7, root: ca2ad_profile::crypto::Digest([0x55; 32]) }));
}

#[test]
fn a_key_file_with_any_byte_changed_does_not_open() {
    let original = VERSION_1.trim_end().as_bytes();
    let folder = folder_with(original);
    for at in 0..original.len() {
        let mut changed = original.to_vec();
        changed[at] ^= 1;
        fs::write(folder.path().join(FILE), changed).unwrap();
        assert_eq!(open(&folder).err().map(|failure| failure.reason), Some(Reason::Config), "byte {at}");
    }
}

#[test]
fn a_key_file_of_a_later_version_is_named_as_such() {
    let folder = folder_with(VERSION_1.replace("\"version\": 1", "\"version\": 2").as_bytes());
    assert!(open(&folder).err().unwrap().message.contains("a newer release"));
}

#[test]
fn a_staged_rotation_counts_exactly_if_the_ledger_recorded_it() {
    let folder = folder_with(VERSION_1.as_bytes());
    let mut next = open(&folder).unwrap();
    next.forget_identity("planner");
    let (old, new) = (PLANNER.parse().unwrap(), next.identity("planner").0.public());
    next.stage().unwrap();

    let start = |retired: &[PublicKey]| {
        let ring = open(&folder)?.without_retired(&retired.iter().copied().collect());
        ring.map(|mut ring| ring.identity("planner").0.public())
    };
    assert_eq!(start(&[]), Ok(old));
    assert_eq!(start(&[old]), Ok(new));
    assert_eq!(start(&[]), Ok(new), "the staged file has taken the old one's place");

    fs::write(folder.path().join(FILE), VERSION_1).unwrap();
    assert!(start(&[old]).unwrap_err().message.contains("older than the ledger"));
}

fn sources() -> [StateKeySource; 3] {
    let (file, derived) =
        (StateKeySource::File { path: "k".into() }, StateKeySource::SevSnp { on_change: OnChange::Stop });
    [StateKeySource::None {}, file, derived]
}

fn new_ring(folder: &TempDir, source: &StateKeySource, closed: bool) -> Keyring {
    let state_key = (*source != StateKeySource::None {}).then(|| SecretKey::from_slice(&[1; 32]).unwrap());
    let mut ring = Keyring::open(folder.path(), source, state_key, LogId([0; 16])).unwrap();
    ring.set_guest_closed(closed);
    ring
}

#[test]
fn a_key_is_private_only_under_the_derived_key_of_a_closed_guest() {
    let folder = TempDir::new().unwrap();
    let custodies = |closed| sources().map(|source| new_ring(&folder, &source, closed).identity("a").1);
    assert_eq!(custodies(false), [Custody::Memory, Custody::OperatorVisible, Custody::OperatorVisible]);
    assert_eq!(custodies(true), [Custody::Memory, Custody::OperatorVisible, Custody::Private]);
}

#[test]
fn a_rekey_neither_shows_an_unseen_key_nor_hides_a_seen_one() {
    use Custody::{OperatorVisible, Private};
    let [none, file, derived] = &sources();
    let cases = [
        (derived, true, file, false, OperatorVisible),
        (none, true, file, false, OperatorVisible),
        (derived, true, derived, true, Private),
        (none, true, derived, true, Private),
        (file, true, derived, true, OperatorVisible),
        (none, false, derived, true, OperatorVisible),
        (derived, false, file, true, OperatorVisible),
    ];
    for (from, closed, to, is_kept, custody) in cases {
        let mut ring = new_ring(&TempDir::new().unwrap(), from, closed);
        let before = ring.identity("a").0.public();
        ring.change_state_key(to, Some(SecretKey::generate())).unwrap();
        let (after, found) = ring.identity("a");
        assert_eq!((after.public() == before, found), (is_kept, custody), "{from:?} to {to:?}, closed: {closed}");
    }
}

#[test]
fn a_private_key_that_was_once_exposed_stays_so() {
    let (folder, [.., derived]) = (TempDir::new().unwrap(), sources());
    let mut ring = new_ring(&folder, &derived, true);
    assert_eq!(ring.identity("a").1, Custody::Private);
    ring.expose_private_keys();
    ring.save().unwrap();
    assert_eq!(new_ring(&folder, &derived, true).identity("a").1, Custody::OperatorVisible);
}

#[test]
fn a_key_file_of_version_1_gains_a_payment_key_and_keeps_its_identity() {
    let folder = folder_with(VERSION_1.as_bytes());
    let mut ring = open(&folder).unwrap();
    let (made, _) = ring.payment("planner").unwrap();
    ring.save().unwrap();
    let mut ring = open(&folder).unwrap();
    let (kept, custody) = ring.payment("planner").unwrap();
    assert_eq!((kept.public(), custody), (made.public(), Custody::OperatorVisible));
    assert_eq!(ring.identity("planner").0.public().to_string(), PLANNER);
}

#[test]
fn a_payment_key_has_a_custody_of_its_own() {
    let (folder, [_, file, derived]) = (TempDir::new().unwrap(), sources());
    let mut ring = new_ring(&folder, &derived, false);
    let identity = ring.identity("a").0.public();
    ring.set_guest_closed(true);
    let (private, custody) = ring.payment("a").unwrap();
    assert_eq!(custody, Custody::Private);

    let mut exposed = ring.clone();
    exposed.expose_private_keys();
    assert_eq!(exposed.payment("a").unwrap().1, Custody::OperatorVisible);
    ring.change_state_key(&file, Some(SecretKey::generate())).unwrap();
    assert_eq!(ring.identity("a").0.public(), identity);
    assert_ne!(ring.payment("a").unwrap().0.public(), private.public());
}
