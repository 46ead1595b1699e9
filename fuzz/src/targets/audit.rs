//! Bundles, the audit of whatever their signer wrote in them, and proofs of conflict.

use std::sync::LazyLock;

use ca2ad_audit::{
    Audit, Policy,
    bundle::{Bundle, Reader, Record, Writer},
    proof,
    select::Selection,
};
use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    frontier::Frontier,
};
use ca2ad_profile::{crypto::Digest, json};
use serde_json::{Value, json};

use super::fleet::WITNESS;
use crate::{
    Case, NOW, Printable, byte_seeds, committed, items, json_seeds, parse,
    signer::{KEYS, LOG},
};

pub const CASES: &[Case] = &[
    Case { letter: b'b', read: |bytes| lines(&repaired(bytes)), seeds: line_seeds },
    Case { letter: b'a', read: ledgers, seeds: ledger_seeds },
    Case { letter: b'p', read: conflict, seeds: || byte_seeds(&[PROOF]) },
];

const PROOF: &[u8] = committed!("tests/harness/fixtures/audit-v1/proof.json");
const BUNDLES: [&[u8]; 3] = [
    committed!("tests/harness/fixtures/audit-v1/planner.bundle"),
    committed!("tests/harness/fixtures/audit-v1/researcher.bundle"),
    committed!("tests/harness/fixtures/audit-v1/database.bundle"),
];

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let witnesses = format!("[witnesses]\nkeys = ['{}']\nmax_tail = 9", *WITNESS);
    let policy = [committed!("tests/harness/fixtures/audit-v1/policy.toml"), witnesses.as_bytes()].concat();
    let guest = |_: &str| Ok(committed!("tests/harness/fixtures/audit-v1/planner-guest.toml").to_vec());
    Policy::from_file(&policy, guest).unwrap()
});

/// With a good checksum on each line that has room for one.
fn repaired(bundle: &[u8]) -> Vec<u8> {
    let (mut bundle, mut checksum) = (bundle.to_vec(), crc32fast::Hasher::new());
    for line in bundle.split_inclusive_mut(|byte| *byte == b'\n').skip(1).filter(|line| line.len() > 9) {
        checksum.update(&line[9..]);
        line[..8].copy_from_slice(format!("{:08x}", checksum.clone().finalize()).as_bytes());
    }
    bundle
}

/// A bundle has one spelling.
fn lines(bytes: &[u8]) -> Option<()> {
    let mut reader = Reader::new(bytes).or_printable()?;
    let mut writer = Writer::new(Vec::new(), reader.log_id()).unwrap();
    loop {
        match reader.next_line().or_printable()?.record {
            Record::Entry { offset, bytes: entry } => {
                assert!(bytes[offset as usize..].starts_with(&entry));
                writer.entry(&entry).unwrap();
            }
            Record::Gap { leaves, hash } => {
                writer.prune(leaves, hash);
                writer.cut().unwrap();
            }
            Record::Checkpoint(note) => {
                assert_eq!(writer.finish(&note).unwrap(), bytes);
                return Some(());
            }
        }
    }
}

fn line_seeds() -> Vec<Vec<u8>> {
    vec![bundle_of(&[json!({}), json!(0), json!(1), json!({})]).unwrap()]
}

/// A number stands for a gap of up to two to that power.
fn bundle_of(entries: &[Value]) -> Option<Vec<u8>> {
    let log_id = entries.first()?["body"]["log_id"].as_str().map_or(Ok(LOG), str::parse).ok()?;
    let (mut writer, mut tree) = (Writer::new(Vec::new(), log_id).unwrap(), Frontier::default());
    for entry in entries {
        if let Some(power) = entry.as_u64() {
            let leaves = 1 << power.min(tree.size().trailing_zeros().into()).min(52);
            writer.prune(leaves, Digest([0; 32]));
            tree.push_subtree(leaves, Digest([0; 32]));
        } else {
            let bytes = json::canonical_of(entry);
            writer.entry(&bytes).unwrap();
            tree.push(leaf_hash(&bytes));
        }
    }
    writer.finish(Checkpoint::sign(log_id, tree.size(), tree.root(), &KEYS[0]).note()).ok()
}

/// Lists of entries, each of which becomes a signed bundle.
fn ledgers(bytes: &[u8]) -> Option<()> {
    let input = parse(bytes)?;
    let files = items(&input).iter().map(|entries| bundle_of(items(entries))).collect::<Option<Vec<_>>>()?;
    let bundles: Vec<_> = files.iter().map(|bytes| Bundle { name: "bundle".to_owned(), bytes }).collect();
    // A witness has seen the first half of each.
    let cosigned = |entries: &Value| {
        let half = bundle_of(&items(entries)[..items(entries).len() / 2])?;
        let mut reader = Reader::new(half.as_slice()).ok()?;
        loop {
            if let Record::Checkpoint(note) = reader.next_line().ok()?.record {
                let checkpoint = Checkpoint::verify(&note, reader.log_id(), KEYS[0].public()).ok()?;
                return POLICY.read_cosigned(WITNESS.cosign(&KEYS[3], &checkpoint, NOW).as_bytes()).unwrap().pop();
            }
        }
    };
    let cosigned: Vec<_> = items(&input).iter().filter_map(cosigned).collect();

    let audit = Audit::run_with(&bundles, &POLICY, &cosigned, &|_| {}).unwrap();
    let report = audit.report();
    assert_eq!(audit.hops().map(Result::unwrap).count() as u64, report.hops);
    audit.proofs().unwrap();
    let is_readable = report.bundles.iter().all(|bundle| bundle.ledger.is_some());
    assert!(is_readable || !report.verified, "an unreadable bundle verified");

    let mut selection = Selection::of_times(0..u64::MAX);
    for bytes in items(&input).iter().flat_map(items).map(json::to_bytes) {
        Entry::from_bytes(&bytes).map(|entry| selection.survey(leaf_hash(&bytes), &entry)).ok();
    }
    is_readable.then_some(())
}

/// The committed ledgers under our log key, without the evidence that makes them large and slow.
fn ledger_seeds() -> Vec<Vec<u8>> {
    let ours = |entries: Vec<Vec<u8>>| -> Value {
        let mut entries: Vec<_> = entries.iter().map(|bytes| parse(bytes).unwrap()).collect();
        entries.retain(|entry| entry["kind"] != "collateral" && entry["body"]["type"] != "evidence");
        for boot in entries.iter_mut().filter(|entry| entry["kind"] == "boot").map(|entry| &mut entry["body"]) {
            (boot["log_key"], boot["evidence"]) = (json!(KEYS[0].public()), Value::Null);
            boot["agents"].as_object_mut().unwrap().values_mut().for_each(|keys| keys["signature"] = Value::Null);
        }
        entries.into()
    };
    let [planner, researcher, database] = BUNDLES.map(|bundle| {
        let lines = bundle.split(|byte| *byte == b'\n');
        ours(lines.filter_map(|line| Some(line[line.iter().position(|byte| *byte == b'{')?..].to_vec())).collect())
    });
    let [reserved, released, accepted] = payments();
    json_seeds([
        json!([[planner[0], 0, 1, reserved, released, accepted]]),
        json!([ours(super::ledger::entries())]),
        json!([planner, researcher]),
        json!([database]),
        json!([planner]),
    ])
}

pub fn payments() -> [Value; 3] {
    let money = json!({"minor_units": 5, "currency": "USD"});
    let payment = |action| {
        let charge = json!({"open": Digest([1; 32]), "budget": money, "max_uses": 2});
        let body = json!({"action": action, "mandate": Digest([2; 32]), "amount": money, "charges": [charge]});
        json!({"v": 1, "salt": "", "time_ms": 1, "agent": "planner", "kind": "payment", "body": body})
    };
    ["reserved", "released", "accepted"].map(payment)
}

fn conflict(bytes: &[u8]) -> Option<()> {
    let mut file = parse(bytes)?;
    for (_, bundle) in file.as_object_mut()?.iter_mut().filter(|(name, _)| name.ends_with("bundle")) {
        *bundle = String::from_utf8_lossy(&repaired(bundle.as_str()?.as_bytes())).into();
    }
    proof::verify(&json::to_bytes(&file)).or_printable().map(drop)
}
