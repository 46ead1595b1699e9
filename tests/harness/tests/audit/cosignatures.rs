//! A policy that requires witnesses' cosignatures.

use std::fs;

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    cosignature::WitnessKey,
    event::{Event, Uninstall},
};
use ca2ad_profile::crypto::{Digest, SigningKey};
use ca2ad_tests::{Audited, Auditor, Root, Scribe};
use serde_json::{Value, json};

struct Witness(WitnessKey, SigningKey);

impl Witness {
    fn new(name: &str) -> Self {
        let secret = SigningKey::generate();
        Self(WitnessKey::new(name, secret.public()).unwrap(), secret)
    }

    fn cosign(&self, scribe: &Scribe, time: u64) -> String {
        self.0.cosign(&self.1, &scribe.checkpoint(), time)
    }
}

/// A ledger of one entry, and an auditor who requires all of these witnesses.
fn world<const N: usize>() -> (Scribe, Auditor, [Witness; N]) {
    let (scribe, mut auditor) = (Scribe::new("node", &[]), Auditor::new(Root::generate().public()));
    let witnesses = std::array::from_fn(|number| Witness::new(&format!("witness.example/{number}")));
    auditor.know("node", scribe.key());
    auditor.policy["witnesses"]["keys"] = witnesses.iter().map(|witness| witness.0.to_string()).collect();
    (scribe, auditor, witnesses)
}

fn grow(scribe: &mut Scribe, entries: usize) {
    for _ in 0..entries {
        scribe.append(Event::Uninstall(Uninstall { chain_digest: Digest::of(b"") }));
    }
}

#[track_caller]
fn audit(auditor: &Auditor, bundle: Vec<u8>, notes: &[&str]) -> Audited {
    fs::write(auditor.path("node"), bundle).unwrap();
    fs::write(auditor.path("notes"), notes.concat()).unwrap();
    auditor.audit(&["node", "--cosignatures", "notes"])
}

fn witnessed(audited: &Audited) -> &Value {
    &audited.0["bundles"][0]["ledger"]["witnessed"]
}

#[test]
fn the_audit_says_which_tail_is_unwitnessed() {
    let (mut scribe, mut auditor, [witness]) = world();
    grow(&mut scribe, 4);
    let note = witness.cosign(&scribe, 1_790_000_000);
    audit(&auditor, scribe.bundle(), &[&note]).assert_finds(&[], &[]);
    audit(&auditor, scribe.bundle(), &[]).assert_finds(&[], &["UNWITNESSED"]);
    let stranger = Witness::new("witness.example/0").cosign(&scribe, 1);
    audit(&auditor, scribe.bundle(), &[&stranger]).assert_finds(&[], &["UNWITNESSED"]);

    grow(&mut scribe, 3);
    auditor.policy["witnesses"]["max_tail"] = json!(2);
    let audited = audit(&auditor, scribe.bundle(), &[&note]);
    audited.assert_finds(&[], &["UNWITNESSED"]);
    assert!(!audited.is_verified());
    assert_eq!(audited.instance("UNWITNESSED")["entry"], 5);
    assert_eq!(witnessed(&audited), &json!({"size": 5, "time": 1_790_000_000}));

    auditor.policy["witnesses"]["max_tail"] = json!(3);
    let typed = format!("\u{feff}\r\n{}\r\n", note.replace('\n', "\r\n"));
    audit(&auditor, scribe.bundle(), &[&typed]).assert_finds(&[], &[]);
    let text = auditor.run(&["audit", "node", "--policy", "policy.toml", "--cosignatures", "notes"]).stdout;
    assert!(text.contains("but for the last 3 entries"), "{text}");

    // This bundle hides the root at the cosigned size.
    let pruned = scribe.pruned(|index, _| index == 0);
    audit(&auditor, pruned, &[&note]).assert_finds(&[], &["PARTIAL_BUNDLE", "UNWITNESSED"]);
}

#[test]
fn a_quorum_reaches_as_far_as_its_slowest_witness_and_none_counts_twice() {
    let (mut scribe, mut auditor, [one, two, _]) = world();
    auditor.policy["witnesses"]["quorum"] = json!(2);
    let (early, slow) = (one.cosign(&scribe, 10), two.cosign(&scribe, 20));
    grow(&mut scribe, 2);
    let late = one.cosign(&scribe, 30);
    assert_eq!(witnessed(&audit(&auditor, scribe.bundle(), &[&early, &late, &late]))["size"], 0);
    assert_eq!(witnessed(&audit(&auditor, scribe.bundle(), &[&late, &slow])), &json!({"size": 1, "time": 20}));

    let both = format!("{late}{}\n", two.cosign(&scribe, 40).lines().last().unwrap());
    audit(&auditor, scribe.bundle(), &[&both]).assert_finds(&[], &[]);
    auditor.policy["witnesses"].as_object_mut().unwrap().remove("quorum");
    audit(&auditor, scribe.bundle(), &[&both]).assert_finds(&[], &["UNWITNESSED"]);
}

#[test]
fn a_ledger_is_held_to_what_was_cosigned_and_only_its_own_key_accuses_it() {
    let (mut scribe, auditor, [witness]) = world();
    let old_disk = scribe.clone();
    grow(&mut scribe, 3);
    let note = witness.cosign(&scribe, 1);
    audit(&auditor, old_disk.bundle(), &[&note]).assert_finds(&[], &["BUNDLE_ENDS_EARLY", "UNWITNESSED"]);

    let mut restored = old_disk.clone();
    restored.boot(|_| {});
    audit(&auditor, restored.bundle(), &[&note]).assert_finds(&["LOG_ROLLED_BACK by node"], &["UNWITNESSED"]);
    let mut forked = old_disk;
    grow(&mut forked, 5);
    audit(&auditor, forked.bundle(), &[&note]).assert_finds(&["LOG_FORKED by node"], &["UNWITNESSED"]);

    let invented = Checkpoint::sign(scribe.log_id, 2, Digest::of(b""), &witness.1);
    let lie = witness.0.cosign(&witness.1, &invented, 1);
    audit(&auditor, scribe.bundle(), &[&note, &lie]).assert_finds(&[], &["DISPUTED"]);
}

#[test]
fn a_bad_cosignature_or_witness_table_is_bad_usage() {
    let (scribe, mut auditor, [witness]) = world();
    let (note, key) = (witness.cosign(&scribe, 1), witness.0.to_string());
    fs::write(auditor.path("node"), scribe.bundle()).unwrap();
    let mut refuses = |table: Value, notes: &str, cause: &str| {
        auditor.policy["witnesses"] = table;
        auditor.policy.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        fs::write(auditor.path("notes"), notes).unwrap();
        let exit = auditor.run(&["audit", "node", "--policy", "policy.toml", "--cosignatures", "notes"]);
        assert!(exit.code == Some(2) && exit.stderr.contains(cause), "{cause}: {exit:?}");
    };
    refuses(json!({"keys": [key]}), &note.replace("\n1\n", "\n2\n"), "does not verify");
    refuses(json!({"keys": [key]}), &format!("{note}junk\n"), "the note at line 7");
    refuses(Value::Null, &note, "needs a policy with [witnesses]");
    refuses(json!({"keys": []}), &note, "is empty");
    refuses(json!({"keys": [key], "quorum": 0}), &note, "from 1 to 1");
    refuses(json!({"keys": [key], "quorum": 2}), &note, "from 1 to 1");
    refuses(json!({"keys": [key.replace("example/0", "example/1")]}), &note, "its id is not");
    let renamed = WitnessKey::new("other", witness.0.public()).unwrap().to_string();
    refuses(json!({"keys": [key, renamed]}), &note, "the same key");
}

#[test]
fn a_bad_note_of_a_log_that_is_not_audited_is_skipped() {
    let (scribe, auditor, [witness]) = world();
    let (ours, other) = (witness.cosign(&scribe, 1), witness.cosign(&Scribe::new("other", &[]), 1));
    let (extended, false_one) = (other.replace("\n\n", "\nextension\n\n"), other.replace("\n1\n", "\n2\n"));
    audit(&auditor, scribe.bundle(), &["\u{feff}", &extended, &ours, &false_one]).assert_finds(&[], &[]);
}
