//! One false member at a time, in entries that real daemons wrote.

use std::fs;

use ca2ad_api::v1::{AppendTraceRequest, Onward, PrepareCallRequest};
use ca2ad_audit::bundle::{Bundle, Record};
use ca2ad_ledger::entry::Entry;
use ca2ad_profile::{crypto::Digest, json};
use ca2ad_tests::{Auditor, Pair, Scribe, call, facts, task};
use serde_json::{Value, json};

use crate::{World, fixture, live::auditor_of};

/// The kind of entry, a JSON pointer into the first of that kind, its new value, and what the audit then says.
type Lie<'a> = (&'a str, &'a str, Value, &'a str);

fn entries(bytes: &Vec<u8>) -> Vec<Value> {
    let bundle = Bundle { name: String::new(), bytes };
    let mut reader = bundle.reader().unwrap();
    let next = || match reader.next_line().unwrap().record {
        Record::Entry { bytes, .. } => Some(serde_json::from_slice(&bytes).unwrap()),
        _ => None,
    };
    std::iter::from_fn(next).collect()
}

/// The messages of all contradictions, once an operator has signed these entries in a run of their own.
fn contradictions(auditor: &Auditor, entries: &[Value]) -> String {
    let mut scribe = Scribe::new("forger", &[]);
    scribe.log_id = entries[0]["body"]["log_id"].as_str().unwrap().parse().unwrap();
    scribe
        .rewrite(|all| *all = entries.iter().map(|entry| Entry::from_bytes(&json::to_bytes(entry)).unwrap()).collect());
    scribe.boot(|_| {});
    let findings = auditor.audit_scribes(&[&scribe]).0["findings"].take();
    let found = findings.as_array().unwrap().iter().filter(|group| group["class"] == "contradicted");
    found.map(|group| group["instances"].to_string()).collect()
}

fn assert_caught(auditor: &Auditor, honest: &[Value], lies: &[Lie]) {
    let before = contradictions(auditor, honest);
    for (kind, pointer, value, message) in lies {
        let mut entries = honest.to_vec();
        let entry = entries.iter_mut().find(|entry| entry["kind"] == *kind && entry.pointer(pointer).is_some());
        *entry.unwrap_or_else(|| panic!("no {kind} has {pointer}")).pointer_mut(pointer).unwrap() = value.clone();
        let after = contradictions(auditor, &entries);
        assert!(!before.contains(message) && after.contains(message), "{kind} {pointer}: {after}");
    }
}

fn member(entries: &[Value], kind: &str, pointer: &str) -> Value {
    entries.iter().filter(|entry| entry["kind"] == kind).rev().find_map(|entry| entry.pointer(pointer)).unwrap().clone()
}

#[test]
fn in_an_attested_ledger() {
    let [planner, researcher] =
        ["planner.bundle", "researcher.bundle"].map(|name| entries(&fs::read(fixture::path(name)).unwrap()));
    let (digest, key) = (json!(Digest::of(b"")), member(&planner, "boot", "/body/log_key"));
    let of = |kind, pointer| member(&researcher, kind, pointer);
    let crowd = (0..9).map(|name| (name.to_string(), of("admission", "/body/caller/evidence/members/raw_evidence")));
    let lies = [
        ("appraisal", "/body/evidence/members", crowd.collect(), "its evidence has too many members"),
        ("collateral", "/body/content", json!({}), "collateral_format"),
        ("document", "/body/content", json!("AAAA"), "its evidence is not what its digest names"),
        ("appraisal", "/body/offer/challenge", json!("another"), "the identity signature on the offer does not verify"),
        ("appraisal", "/body/evidence/nonce", json!("another"), "the evidence was made for other keys"),
        ("appraisal", "/body/assurance", json!("hardware"), "neither AMD's nor Intel's"),
        ("admission", "/body/caller", of("appraisal", "/body"), "the other role"),
        ("admission", "/body/caller/evidence/members/raw_evidence", digest.clone(), "no earlier entry is its evidence"),
        ("admission", "/agent", json!("nobody"), "no agent is named"),
        ("admission", "/body/call_id", digest.clone(), "or it has another call id"),
        ("admission", "/body/proof/signature", of("call", "/body/proof/signature"), "the subject did not sign"),
        ("admission", "/body/trace", Value::Null, "no TRACE record covers the onward credential"),
        ("admission", "/body/trace/hash", digest.clone(), "the TRACE record has another hash"),
        ("admission", "/body/link/hash", key.clone(), "its link record has another hash"),
        ("admission", "/body/link", of("outcome", "/body/link"), "its link record has the other decision"),
        ("call", "/body/proof", of("admission", "/body/proof"), "the holder proof is not the agent's own"),
        ("call", "/body/appraisal", of("admission", "/body/chain"), "what it names as its appraisal is none"),
        ("call", "/body/trace", Value::Null, "the call has no TRACE record"),
        ("outcome", "/body/call_id", digest.clone(), "no earlier entry is a good call"),
    ];
    assert_caught(&fixture::auditor(), &researcher, &lies);

    let lies = [
        ("delegation", "/body/credential_digest", digest, "its credential has another digest"),
        (
            "delegation",
            "/body/credential/signature",
            of("call", "/body/proof/signature"),
            "the signature does not verify",
        ),
        ("document", "/body/content/0/not_after", json!(1u64 << 40), "its chain is not what its digest names"),
        ("revocation", "/body/statements/0/issued_at", json!(1), "the signature on the revocation"),
        ("boot", "/body/agents/planner/identity", key, "the agent is not the credential's issuer"),
    ];
    assert_caught(&fixture::auditor(), &planner, &lies);
}

#[tokio::test]
async fn in_a_ledger_with_appended_records_and_caller_offers() {
    let mut pair = Pair::start_with(|caller, _| {
        caller.config["agents"]["planner"]["delegation"] =
            json!({"to": ["*"], "scope": ["search"], "max_lifetime": "1d"});
    })
    .await;
    pair.caller.config["agents"]["planner"]["peers"]["researcher"]["mutual"] = json!(true);
    pair.caller.reload().await.unwrap();
    for _ in 0..2 {
        let onward = Some(Onward { scope: vec!["search".into()], lifetime_seconds: 0 });
        let exchange =
            call(&pair.planner, &pair.researcher, PrepareCallRequest { onward, ..task("search", b"x") }, None).await;
        let append =
            AppendTraceRequest { call_id: exchange.prepared.call_id, trace: Some(facts()), ..Default::default() };
        pair.researcher.append_trace(append).await.unwrap();
    }
    let auditor = auditor_of(&pair).await;
    auditor.export(&pair.callee, "researcher", &[]);
    let honest = entries(&fs::read(auditor.path("researcher")).unwrap());
    let of = |kind, pointer| member(&honest, kind, pointer);
    let mut foreign = of("admission", "/body/trace");
    foreign["call_id"] = of("admission", "/body/call_id");
    let lies = [
        ("trace", "/body/call_id", of("trace", "/body/call_id"), "about another call"),
        ("trace", "/body", foreign, "the agent did not sign the TRACE record"),
        (
            "admission",
            "/body/caller",
            of("admission", "/body/caller"),
            "the offer that it gives for the caller is another's",
        ),
    ];
    assert_caught(&auditor, &honest, &lies);
}

#[test]
fn in_what_a_caller_keeps() {
    let mut world = World::new();
    let (mut mallory, _) = world.stranger();
    world.researcher.prepare(&mallory, world.ask("read"));
    let sent = world.researcher.prepare(&world.database, world.ask("read"));
    let mut decided = world.database.decide(&sent, |_| {});
    world.researcher.finish(&decided);
    let honest = entries(&world.researcher.bundle());

    mallory.record(&world.onward, decided.entry.clone());
    decided.entry.link.record.parent_record_hash = Some("0".repeat(64));
    let mut moved = member(&honest, "outcome", "/body");
    (moved["link"], moved["receipt"]) =
        (json!(ca2ad_ledger::event::Link::from(decided.entry.link.record)), Value::Null);
    let lies = [
        ("outcome", "/body/receipt", mallory.receipt(), "the receipt is not from the agent that was called"),
        ("outcome", "/body", moved, "its link record has another parent than its call"),
        ("call", "/body/proof", member(&honest, "call", "/body/proof"), "the proof is not for the appraised peer"),
    ];
    assert_caught(&world.auditor, &honest, &lies);

    world.database.boot(|boot| boot.log_id = mallory.log_id);
    assert_eq!(world.auditor.audit_scribes(&[&world.database]).contradictions(), ["BROKEN_CONTINUITY by database"]);
}
