//! TRACE records and their lineage.

use ca2ad_profile::{
    Code, Result,
    crypto::{Digest, SigningKey},
    limits,
    trace::{self, Draft, Facts, Reference, Runtime, TracePath, TraceRecord},
};
use serde_json::{Value, json};

use crate::fixture::*;

fn reference(rel: &str) -> Reference {
    Reference { rel: rel.to_owned(), id: "id".to_owned(), resolver: LOG.uri(), digest: None }
}

fn draft(key: &SigningKey, facts: &Facts) -> Result<TraceRecord> {
    let (subject, runtime) = (trace::did_of(key.public()), Runtime::software("test"));
    let draft = Draft { issued_at: NOW, subject: &subject, runtime: &runtime, policy: Digest::of(b""), facts };
    draft.sign(key, None, &reference("ca2ad-call"))
}

fn unsigned(key: &SigningKey) -> Value {
    let mut record = draft(key, &facts()).unwrap().value().clone();
    record.as_object_mut().unwrap().remove("signature");
    record
}

fn signed(key: &SigningKey, changes: Value) -> Result<TraceRecord> {
    TraceRecord::sign(with(unsigned(key), changes), key)
}

fn link(world: &World, parent: impl ToString) -> Value {
    json!({"delegation": {"parent_record_hash": parent.to_string(), "credential_id": world.chain.leaf().body().credential_id}})
}

fn two_hops(world: &World, root_changes: Value, leaf_changes: Value) -> [Value; 2] {
    let root = signed(&world.planner.key, root_changes).unwrap();
    let leaf = signed(&world.caller.key, with(link(world, root.hash()), leaf_changes)).unwrap();
    [root, leaf].map(|record| record.value().clone())
}

fn check(world: &World, records: &[Value]) -> Result<()> {
    let subjects = [world.planner.key.public(), world.caller.key.public()];
    TracePath::verify(records, &subjects, NOW, Some(1000))?.cross_check(&verify(&world.chain)?)
}

#[test]
fn a_signed_lineage_verifies_against_its_chain() {
    let world = World::new();
    let records = two_hops(&world, json!({"iat": NOW - 1000}), json!({"iat": NOW + limits::CLOCK_SKEW}));
    assert_eq!(check(&world, &records), Ok(()));
}

#[test]
fn an_altered_unsigned_or_untrusted_record_is_refused() {
    let world = World::new();
    let [root, _] = two_hops(&world, json!({}), json!({}));
    assert_refused(
        check(&world, &[with(root, json!({"data_class": "public"}))]),
        Code::TraceInvalid,
        "does not verify",
    );
    assert_refused(check(&world, &[unsigned(&world.planner.key)]), Code::TraceInvalid, "no well-formed signature");
    let by_stranger = signed(&world.callee.key, json!({})).unwrap().value().clone();
    assert_refused(check(&world, &[by_stranger]), Code::TraceInvalid, "not trusted");
    assert_refused(TraceRecord::sign(unsigned(&world.root), &world.caller.key), Code::TraceInvalid, "another key");
}

#[test]
fn a_record_must_be_dated_plausibly() {
    let world = World::new();
    for (time, code, cause) in [
        (NOW + limits::CLOCK_SKEW + 1, Code::TraceInvalid, "future"),
        (NOW - 1001, Code::TraceInvalid, "1001 s old"),
        (NOW - limits::CLOCK_SKEW - 1, Code::ProvenanceBroken, "before its parent"),
    ] {
        assert_refused(check(&world, &two_hops(&world, json!({}), json!({"iat": time}))), code, cause);
    }
}

#[test]
fn each_trace_record_names_the_one_before_it() {
    let world = World::new();
    let [root, leaf] = two_hops(&world, json!({}), json!({}));
    let orphan = signed(&world.caller.key, json!({})).unwrap().value().clone();
    for (records, cause) in [
        (vec![], "no records"),
        (vec![leaf], "a root record"),
        (vec![root.clone(), root.clone()], "repeats"),
        (vec![root, orphan], "no delegation member"),
        (two_hops(&world, json!({}), link(&world, Digest::of(b""))).to_vec(), "does not name"),
    ] {
        assert_refused(check(&world, &records), Code::ProvenanceBroken, cause);
    }
    let by_sha384 = two_hops(&world, json!({}), link(&world, format!("sha384:{}", "0".repeat(96))));
    assert_refused(check(&world, &by_sha384), Code::TraceDigestUnsupported, "sha256");
}

#[test]
fn nothing_follows_a_contraindicated_record() {
    let world = World::new();
    let refusal = json!({"appraisal": {"status": "contraindicated", "verifier": "urn:x"}});
    assert_refused(check(&world, &two_hops(&world, refusal, json!({}))), Code::ProvenanceBroken, "contraindicated");
}

#[test]
fn each_credential_has_one_trace_record_by_its_subject() {
    let world = World::new();
    let root = signed(&world.planner.key, json!({})).unwrap();
    let mut other_credential = link(&world, root.hash());
    other_credential["delegation"]["credential_id"] = json!("other");
    for (leaf, cause) in [
        (signed(&world.planner.key, link(&world, root.hash())), "credential's subject"),
        (signed(&world.caller.key, other_credential), "another credential"),
    ] {
        let records = [root.value().clone(), leaf.unwrap().value().clone()];
        assert_refused(check(&world, &records), Code::ProvenanceBroken, cause);
    }
    assert_refused(check(&world, &[root.value().clone()]), Code::ProvenanceBroken, "1 records for 2");
}

#[test]
fn a_record_outside_the_schema_is_refused_with_the_members_path() {
    let key = SigningKey::generate();
    let jwk = |changes| json!({"cnf": {"jwk": with(unsigned(&key)["cnf"]["jwk"].clone(), changes)}});
    let imported_hardware = json!({
        "origin": {"kind": "log-import", "producer": "p"},
        "runtime": {"platform": "intel-tdx", "measurement": Digest::of(b"")},
    });
    for (changes, cause) in [
        (json!({"decision": "deny"}), "unknown member 'decision'"),
        (json!({"model": {"provider": "p"}}), ".model.model_id is missing"),
        (json!({"iat": 1}), ".iat must be"),
        (json!({"subject": "agent"}), ".subject must be"),
        (json!({"transparency": ""}), ".transparency must be"),
        (json!({"references": [{"rel": "r", "id": "i", "resolver": "x", "retention": "P1W1D"}]}), "[0].retention"),
        (json!({"appraisal": {"status": "none", "verifier": "urn:x", "method": "re-execution"}}), "both method"),
        (imported_hardware, "must be software-only"),
        (jwk(json!({"d": "secret"})), "public JWK"),
        (jwk(json!({"crv": "X25519"})), "not an Ed25519 key"),
        (json!({"data_class": "x".repeat(limits::TRACE_RECORD_BYTES)}), "over the limit"),
    ] {
        assert_refused(signed(&key, changes), Code::TraceInvalid, cause);
    }
}

#[test]
fn an_agent_cannot_write_the_daemons_references_or_leave_out_its_facts() {
    let key = SigningKey::generate();
    let citing = |rel| draft(&key, &Facts { references: vec![reference(rel)], ..facts() });
    assert_eq!(citing("behavior-trace").unwrap().value()["references"][1]["rel"], "behavior-trace");
    assert_refused(citing("ca2ad-request"), Code::TraceInvalid, "daemon's own");
    assert_refused(draft(&key, &Facts { model_id: String::new(), ..facts() }), Code::TraceInvalid, "model_id");
}
