//! A ledger of format version 1, which every release must open. Never make it anew.

use std::{collections::BTreeSet, path::Path};

use ca2ad::store::{Anchor, Held};
use ca2ad_ledger::{checkpoint::Checkpoint, event::Event, receipt::Receipt};
use ca2ad_profile::{crypto::SecretKey, extension::identity::LogId, json};

use crate::support::*;

const ANCHOR: &str = "sha256:15c4adb0614468071a4ad19d788e03cac98a12c8330cc4e081819ec3c5444982";
const ROOT: &str = "sha256:600c2381d3b8aaad11e78f9453b773e0a92159e00829ed8d58f718316e30bf6f";

/// Three segments and a snapshot, with all 16 kinds. The first commit has no MAC.
fn version_1() -> Ledger {
    let ledger = Ledger {
        log_id: LogId([0xab; 16]),
        mac_keys: vec![SecretKey::from_slice(&[1; 32]).unwrap()],
        anchor: Some(Anchor { size: 3, root: ANCHOR.parse().unwrap() }),
        ..Ledger::new()
    };
    copy_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/ledger-v1"), ledger.dir.path());
    ledger
}

#[test]
fn a_version_1_ledger_opens_whole_and_takes_more_entries() {
    for remove in ["nothing", "snapshot"] {
        let ledger = version_1();
        ledger.remove(remove);
        let (store, recovered) = ledger.try_open().unwrap();
        assert_eq!((recovered.authenticated, recovered.set_aside_bytes), (true, None));
        let last = Checkpoint::verify(&recovered.checkpoint.unwrap(), ledger.log_id, log_key().public()).unwrap();
        assert_eq!((last.size(), last.root()), (17, ROOT.parse().unwrap()));
        let standing = recovered.standing;
        let chains = standing.agents.values().map(|agent| agent.chains.len()).sum();
        assert_eq!((standing.revoked.len(), standing.retired.len(), chains), (1, 1, 1));

        let entries = everything(&store);
        assert_eq!(BTreeSet::from_iter(entries.iter().map(|stored| stored.entry.event.kind())).len(), 16);
        assert!(entries.iter().all(|stored| json::canonical_of(&stored.entry) == stored.bytes), "a member was lost");
        assert_eq!(commit(&store, batch(0, vec![small(0)])).index, 17);
    }
}

#[test]
fn a_version_1_receipt_verifies() {
    let ledger = version_1();
    let Event::Outcome(outcome) = ledger.open().get(13).unwrap().unwrap().entry.event else { panic!("not an outcome") };
    let receipt = Receipt::verify(&outcome.receipt.unwrap()).unwrap();
    assert!(matches!(&receipt.entry().event, Event::Admission(admission) if admission.hop.call_id == outcome.call_id));
}

#[test]
fn a_version_1_stub_stands_in_for_its_segment() {
    for remove in ["nothing", "snapshot"] {
        let ledger = archived_version_1();
        ledger.remove(remove);
        let (store, recovered) = ledger.try_open().unwrap();
        assert_eq!((recovered.authenticated, recovered.standing.revoked.len()), (true, 1));
        let held = store.read(0..17).unwrap();
        let whole = everything(&version_1().open());
        assert!(held.iter().any(|held| matches!(held, Held::Archived { .. })));
        for (held, stored) in held.into_iter().zip(whole) {
            let archived = Held::Archived { index: stored.index, hash: stored.hash };
            assert!(held == archived || held == Held::Whole(stored.into()));
        }
    }
}

/// The same ledger after its first two segments were archived.
fn archived_version_1() -> Ledger {
    let ledger = version_1();
    for name in ["log", "snapshot"] {
        ledger.remove(name);
    }
    copy_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/archived-v1"), ledger.dir.path());
    ledger
}
