//! P-8: paths of link records.

use ca2ad_profile::{
    Code, Result,
    chain::Chain,
    link::{LinkPath, LinkRecord},
};
use serde_json::{Value, json};

use crate::fixture::*;

/// A record for the chain's leaf, with a right hash whatever the changes.
fn record(chain: &Chain, parent: Option<&Value>, changes: Value) -> Value {
    let leaf = chain.leaf().body();
    let record = json!({
        "record_id": format!("hop {}", leaf.depth), "credential_id": leaf.credential_id, "subject": leaf.subject,
        "scope": leaf.scope, "parent_record_hash": parent.map(|parent| &parent["record_hash"]),
    });
    LinkRecord::from_value(&with(record, changes)).unwrap().to_wire()
}

fn path(world: &World, leaf_changes: Value) -> Vec<Value> {
    let root = record(&world.grant, None, json!({}));
    let leaf = record(&world.chain, Some(&root), leaf_changes);
    vec![root, leaf]
}

fn cross_check(records: &[Value], chain: &Chain) -> Result<()> {
    LinkPath::verify(records)?.cross_check(&verify(chain)?)
}

fn denial() -> Value {
    json!({"record_id": "denial", "decision": "deny", "requested_capability": "admin", "effective_scope": []})
}

#[test]
fn linked_records_verify_against_their_chain() {
    let world = World::new();
    assert_eq!(cross_check(&path(&world, json!({})), &world.chain), Ok(()));
}

#[test]
fn an_altered_or_reparented_record_breaks_the_path() {
    let world = World::new();
    let mut altered = path(&world, json!({}));
    altered[0]["caller_attestation"] = json!("hardware");
    assert_refused(LinkPath::verify(&altered), Code::ProvenanceBroken, "record_hash");
    altered[0].as_object_mut().unwrap().remove("record_hash");
    assert_refused(LinkPath::verify(&altered), Code::ProvenanceBroken, "record 1 does not name");
    let reparented = path(&world, json!({"parent_record_hash": "0".repeat(64)}));
    assert_refused(LinkPath::verify(&reparented), Code::ProvenanceBroken, "record 1 does not name");
    assert_refused(LinkPath::verify(&path(&world, json!({"record_id": "hop 0"}))), Code::ProvenanceBroken, "repeats");
}

#[test]
fn a_path_without_its_root_or_a_hop_is_refused() {
    let world = World::new();
    let records = path(&world, json!({}));
    assert_refused(LinkPath::verify(&records[1..]), Code::ProvenanceBroken, "record 0 does not name");
    assert_refused(LinkPath::verify(&[]), Code::ProvenanceBroken, "no records");
    assert_refused(cross_check(&records[..1], &world.chain), Code::ProvenanceBroken, "2 credentials");
}

#[test]
fn each_record_has_its_credentials_id_subject_and_scope() {
    let world = World::new();
    for changes in
        [json!({"credential_id": "other"}), json!({"subject": world.root.public()}), json!({"scope": ["admin"]})]
    {
        assert_refused(
            cross_check(&path(&world, changes), &world.chain),
            Code::ProvenanceBroken,
            "record 1 does not match",
        );
    }
}

#[test]
fn a_refusal_is_sound_provenance_and_nothing_follows_it() {
    let world = World::new();
    let mut records = path(&world, json!({}));
    let foreign = record(&world.chain, records.last(), with(denial(), json!({"credential_id": "other"})));
    assert_refused(cross_check(&[&records[..], &[foreign]].concat(), &world.chain), Code::ProvenanceBroken, "record 2");
    records.push(record(&world.chain, records.last(), denial()));
    assert_eq!(cross_check(&records, &world.chain), Ok(()));
    records.push(record(&world.chain, records.last(), json!({"record_id": "after"})));
    assert_refused(LinkPath::verify(&records), Code::ProvenanceBroken, "follows a refusal");
}

#[test]
fn an_unknown_decision_or_attestation_is_refused() {
    let good = record(&World::new().grant, None, json!({}));
    for (changes, cause) in
        [(json!({"decision": "DENY"}), "decision"), (json!({"caller_attestation": "gold"}), "caller_attestation")]
    {
        assert_refused(LinkRecord::from_value(&with(good.clone(), changes)), Code::ProvenanceBroken, cause);
    }
}
