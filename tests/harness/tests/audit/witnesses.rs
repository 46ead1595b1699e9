//! Ledgers that contradict what they signed for others, and the proofs of it.

use std::fs;

use ca2ad_ledger::event::Event;
use ca2ad_profile::crypto::PublicKey;
use ca2ad_tests::{Audited, Auditor};
use serde_json::{Value, json};

use crate::World;

/// Checks the audit's first proof in a folder that has nothing else, and returns it.
#[track_caller]
pub fn assert_proves(auditor: &Auditor, audited: &Audited, code: &str, culprit: PublicKey) -> Value {
    let bytes = fs::read(auditor.path(audited.0["proofs"][0].as_str().unwrap())).unwrap();
    assert!(bytes.len() < 12_000, "{} bytes", bytes.len());
    let outsider = Auditor::new(culprit);
    fs::write(outsider.path("proof.json"), &bytes).unwrap();
    let exit = outsider.run(&["verify-proof", "proof.json", "--json"]);
    assert_eq!(exit.code, Some(0), "{exit:?}");
    let shown: Value = serde_json::from_str(&exit.stdout).unwrap();
    assert_eq!((&shown["code"], &shown["identities"]), (&json!(code), &json!([culprit])));
    serde_json::from_slice(&bytes).unwrap()
}

fn is_refusal(entry: &ca2ad_ledger::entry::Entry) -> bool {
    matches!(entry.event, Event::Refusal(_))
}

#[test]
fn an_edited_entry_is_caught_and_proved() {
    let mut world = World::after_a_task();
    world.database.rewrite(|entries| entries.iter_mut().find(|entry| is_refusal(entry)).unwrap().time_ms -= 60_000);
    let audited = world.audit();
    audited.assert_finds(&["ENTRY_EDITED by database"], &[]);
    assert_eq!(audited.instance("ENTRY_EDITED")["entry"], 3);
    assert_eq!(audited.hops()[2]["findings"], json!(["ENTRY_EDITED"]));
    assert_proves(&world.auditor, &audited, "ENTRY_EDITED", world.database.key());
}

#[test]
fn a_dropped_refusal_is_caught_and_proved() {
    let mut world = World::after_a_task();
    world.database.rewrite(|entries| entries.retain(|entry| !is_refusal(entry)));
    world.query(world.ask("read"));
    let audited = world.audit();
    audited.assert_finds(&["DECISION_DROPPED by database"], &[]);
    let dropped = &audited.hops()[2];
    assert_eq!(
        [&dropped["result"], &dropped["basis"], &dropped["code"]],
        ["refused", "receipt", "SCOPE_NOT_PERMITTED"]
    );
    let proof = assert_proves(&world.auditor, &audited, "DECISION_DROPPED", world.database.key());
    assert!(!proof["bundle"].as_str().unwrap().contains("admission"), "it shows another's call");
}

#[test]
fn a_refusal_dropped_from_the_end_or_without_a_receipt_is_a_gap() {
    let mut world = World::new();
    world.query(world.ask("write"));
    world.database.rewrite(|entries| entries.retain(|entry| !is_refusal(entry)));
    world.audit().assert_finds(&[], &["BUNDLE_ENDS_EARLY"]);

    let mut world = World::new();
    world.database.gives_receipts = false;
    world.query(world.ask("write"));
    world.query(world.ask("read"));
    world.audit().assert_finds(&[], &[]);
    world.database.rewrite(|entries| entries.retain(|entry| !is_refusal(entry)));
    let audited = world.audit();
    audited.assert_finds(&[], &["MISSING_DECISION"]);
    assert!(!audited.is_verified());
}

#[test]
fn a_change_to_an_entry_that_no_receipt_is_for_is_a_fork() {
    let mut world = World::after_a_task();
    world.database.rewrite(|entries| entries[1].time_ms += 1);
    let audited = world.audit();
    audited.assert_finds(&["LOG_FORKED by database"], &[]);
    assert_proves(&world.auditor, &audited, "LOG_FORKED", world.database.key());
}

#[test]
fn a_ledger_written_anew_under_another_log_id_is_caught_and_proved() {
    let mut world = World::new();
    let admitted = world.query(world.ask("read"));
    world.query(world.ask("write"));
    let old = world.database.clone();
    world.database.rewrite(Vec::clear);
    world.database.log_id.0[0] ^= 1;
    world.database.boot(|_| {});
    world.database.record(&world.onward, admitted.entry);
    world.database.boot(|_| {});
    let audited = world.audit();
    audited.assert_finds(&["LOG_REPLACED by database"], &[]);
    assert!(audited.hops().iter().all(|hop| hop["class"] == "contradicted"));
    assert_proves(&world.auditor, &audited, "LOG_REPLACED", world.database.key());
    assert_eq!(world.audit_with(&old).contradictions(), ["LOG_REPLACED by database"]);
}

#[test]
fn a_refusal_that_a_callee_must_record_is_a_gap_if_it_does_not() {
    for (code, gaps) in [("SCOPE_NOT_PERMITTED", ["MISSING_DECISION"].as_slice()), ("CREDENTIAL_EXPIRED", &[])] {
        let mut world = World::new();
        let call_id = world.researcher.prepare(&world.database, world.ask("write")).hop.call_id;
        let outcome = json!({"call_id": call_id, "result": "refused", "authenticated": false, "code": code});
        world.researcher.append(Event::Outcome(serde_json::from_value(outcome).unwrap()));
        world.audit().assert_finds(&[], gaps);
    }
}

#[test]
fn two_bundles_of_one_log_are_held_to_each_other() {
    let mut world = World::after_a_task();
    let mut other = world.database.clone();
    world.query(world.ask("read"));
    let audited = world.audit_with(&other);
    audited.assert_finds(&[], &[]);
    assert_eq!([&audited.0["hops"], &audited.0["proved"]["receipts"]], [5, 5]);

    other.boot(|_| {});
    world.database.boot(|_| {});
    let audited = world.auditor.audit_bytes(&[("one", world.database.bundle()), ("other", other.bundle())]);
    assert_eq!(audited.contradictions(), ["LOG_FORKED by database", "LOG_ROLLED_BACK by database"]);
    assert_eq!(audited.0["proofs"].as_array().unwrap().len(), 2);
    let proof = assert_proves(&world.auditor, &audited, "LOG_ROLLED_BACK", world.database.key());
    assert!(proof["other_bundle"].is_string());
}

#[test]
fn a_proof_of_nothing_or_a_changed_one_does_not_hold() {
    let mut world = World::after_a_task();
    let honest = String::from_utf8(world.database.bundle()).unwrap();
    world.database.rewrite(|entries| entries[3].time_ms += 1);
    let proof = assert_proves(&world.auditor, &world.audit(), "ENTRY_EDITED", world.database.key());
    let with = |member: &str, value: Value| {
        let mut changed = proof.clone();
        changed[member] = value;
        changed
    };
    let mut receipt = proof["receipt"].clone();
    receipt["index"] = json!(2);
    for (changed, cause) in [
        (with("bundle", json!(honest)), "no contradiction"),
        (with("bundle", json!(honest.replace("refusal", "Refusal"))), "checksum"),
        (with("receipt", receipt), "does not lead"),
        (with("version", json!(2)), "version 2"),
        (json!({"version": 1}), "not a proof"),
    ] {
        fs::write(world.auditor.path("changed.json"), changed.to_string()).unwrap();
        let exit = world.auditor.run(&["verify-proof", "changed.json"]);
        assert!(exit.code == Some(1) && exit.stderr.contains(cause), "{cause}: {exit:?}");
    }
}
