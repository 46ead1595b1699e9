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
