//! What a callee refuses, and which refusals earn an entry.

use std::{collections::HashMap, fs};

use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn refusals_before_the_proof_are_counted_and_not_recorded() {
    let pair = Pair::start_with(|_, callee| callee.config["agents"]["researcher"]["max_depth"] = json!(0)).await;
    let (root, callee) = (&pair.root, &pair.researcher);
    let middle = SigningKey::generate();
    let within = |not_before, not_after| {
        Holder::of(|key| root.issue_on(Terms { not_before, not_after, ..terms(key, &["search"]) }))
    };
    let deep = |key| root.issue(middle.public(), &["search"]).delegate(&middle, terms(key, &["search"])).unwrap();
    let mut cases = Vec::new();
    for (holder, expected) in [
        (Holder::under(&Root::generate()), "UNTRUSTED_DELEGATION_ROOT"),
        (within(None, Some(now() - 10)), "CREDENTIAL_EXPIRED"),
        (within(Some(now() + 3600), None), "CREDENTIAL_NOT_YET_VALID"),
        (Holder::of(deep), "DELEGATION_DEPTH_EXCEEDED"),
        (Holder::of(|_| pair.chain.clone()), "HOLDER_PROOF_INVALID"),
    ] {
        cases.push((holder.request(callee, b"question").await, expected));
    }
    let honest = pair.planner.prepare(callee, search()).await.unwrap().message;
    let mut widened = json!(pair.chain);
    widened[0]["scope"] = json!(["delete", "search", "write"]);
    cases.extend([
        (with_key(&honest, "delegation_chain", widened), "INVALID_CREDENTIAL"),
        (with_key(&honest, "holder_proof", Value::Null), "HOLDER_PROOF_INVALID"),
        (with_key(&honest, "requested_capability", json!("write")), "HOLDER_PROOF_INVALID"),
        (with_key(&honest, "sealed_payload", json!("AAAA")), "HOLDER_PROOF_INVALID"),
        (with_key(&honest, "parent_record_hash", json!("free text")), "TRANSPORT_ERROR"),
    ]);

    let before = checkpoint(&pair.callee).await.size;
    let mut counts = HashMap::new();
    for (message, expected) in cases {
        let refused = refused(callee, &message).await;
        assert_eq!((refused.code.as_str(), refused.recorded), (expected, None));
        let verdict = refused.verdict.unwrap();
        let body = parse(&verdict.body);
        assert_eq!(
            (&body["error"]["code"], &body["error"]["http_status"]),
            (&json!(expected), &json!(verdict.http_status))
        );
        assert_eq!((body.get("record"), body.get(EXTENSION)), (None, None));
        *counts.entry(refused.code).or_default() += 1;
    }
    assert_eq!(checkpoint(&pair.callee).await.size, before);
    // None of the altered copies used up the honest request's challenge.
    admitted(callee, &honest).await;
    assert_eq!(callee.description().await.unrecorded_refusals, counts);
}

/// The request is refused with an entry that says the same, and that entry's body is returned.
pub async fn recorded_refusal(callee: &Client, message: &[u8], expected: &str) -> Value {
    let refused = refused(callee, message).await;
    assert_eq!(refused.code, expected, "{}", refused.message);
    let recorded = refused.recorded.expect("the refusal is recorded");
    let (entry, record) = (body_at(callee, recorded.entry_index, "refusal").await, recorded.record.unwrap());
    assert_eq!((&entry["code"], &entry["call_id"]), (&json!(expected), &json!(recorded.call_id)));
    assert_eq!((&entry["link"]["hash"], &entry["link"]["record"]["decision"]), (&json!(record.hash), &json!("deny")));
    assert_eq!(parse(&refused.verdict.unwrap().body)["record"], parse(&record.json));
    entry
}

#[tokio::test]
async fn refusals_after_the_proof_are_recorded_and_not_counted() {
    let pair = Pair::start().await;
    let callee = &pair.researcher;
    for capability in ["write", "delete"] {
        let holder = Holder { capability: capability.into(), ..Holder::under(&pair.root) };
        let entry = recorded_refusal(callee, &holder.request(callee, b"question").await, "SCOPE_NOT_PERMITTED").await;
        assert_eq!(entry["link"]["record"]["requested_capability"], capability);
        assert_eq!(entry["effective_scope"], json!(["search"]));
    }
    let holder = Holder::under(&pair.root);
    let bad_box = holder.carrying(&Holder::fetch_offer(callee).await, Some(vec![1; 80]), None);
    recorded_refusal(callee, &bad_box, "SEALED_CHANNEL_ERROR").await;
    let bad_trace = holder.carrying(&Holder::fetch_offer(callee).await, None, Some(json!({"iat": 1})));
    recorded_refusal(callee, &bad_trace, "TRACE_RECORD_INVALID").await;

    assert_eq!(callee.description().await.unrecorded_refusals, default());
    assert_eq!(bodies(callee, "admission").await, [Value::Null; 0]);
    assert_eq!(bodies(callee, "document").await.len(), 3);
}

#[tokio::test]
async fn the_caller_records_an_authenticated_refusal() {
    let pair = Pair::start().await;
    let prepared = pair.planner.prepare(&pair.researcher, task("write", b"change")).await.unwrap();
    let refused = refused(&pair.researcher, &prepared.message).await;
    assert_eq!(refused.verdict.as_ref().unwrap().http_status, 403);
    let finished = pair.planner.finish(&prepared, refused.verdict).await.unwrap();
    assert_eq!(finished.outcome, Some(Outcome::Refused(CallRefused { code: refused.code, message: refused.message })));
    assert!(finished.authenticated && !finished.receipt.is_empty());
    assert_eq!(finished.record, refused.recorded.unwrap().record);
    let outcome = body_at(&pair.planner, finished.entry_index, "outcome").await;
    assert_eq!((&outcome["result"], &outcome["code"]), (&json!("refused"), &json!("SCOPE_NOT_PERMITTED")));
}

#[tokio::test]
async fn a_callee_can_demand_attestation_and_software_is_not_hardware() {
    let mut pair = Pair::start().await;
    for (required, mutual, passes) in [("any", false, false), ("any", true, true), ("hardware", true, false)] {
        pair.callee.config["agents"]["researcher"]["require_caller_attestation"] = json!(required);
        pair.callee.reload().await.unwrap();
        pair.caller.config["agents"]["planner"]["peers"]["researcher"]["mutual"] = json!(mutual);
        pair.caller.reload().await.unwrap();
        let message = pair.planner.prepare(&pair.researcher, search()).await.unwrap().message;
        if passes {
            admitted(&pair.researcher, &message).await;
        } else {
            recorded_refusal(&pair.researcher, &message, "ATTESTATION_FAILED").await;
        }
    }
}

#[tokio::test]
async fn a_callee_can_demand_the_extension() {
    let pair =
        Pair::start_with(|_, callee| callee.config["agents"]["researcher"]["require_extension"] = json!(true)).await;
    let message = Holder::under(&pair.root).request(&pair.researcher, b"question").await;
    recorded_refusal(&pair.researcher, &message, "EXTENSION_REQUIRED").await;
    admitted_search(&pair).await;
}

#[tokio::test]
async fn cedar_sees_the_caller() {
    let mut pair = Pair::start().await;
    let (planner, root) = (pair.planner.key().await, pair.root.public());
    let policy = format!(
        r#"permit (principal, action == Action::"search", resource) when {{
               context.caller.subject == "{planner}" && context.caller.issuer == "{root}" &&
               context.caller.root == "{root}" && context.caller.depth == 0 && context.caller.scope.contains("write")
           }};
           permit (principal, action == Action::"write", resource) when {{ context.caller.assurance == "software" }};"#
    );
    fs::write(pair.callee.path("policy.cedar"), &policy).unwrap();
    pair.callee.config["agents"]["researcher"] = json!({"trusted_roots": [root], "cedar": "policy.cedar"});
    pair.callee.reload().await.unwrap();
    assert_eq!(pair.researcher.description().await.policy_digest, Digest::of(policy.as_bytes()).to_string());

    assert_eq!(admitted_search(&pair).await.1.effective_scope, ["search"]);
    let another_subject = Holder::under(&pair.root).request(&pair.researcher, b"question").await;
    recorded_refusal(&pair.researcher, &another_subject, "SCOPE_NOT_PERMITTED").await;
    pair.caller.config["agents"]["planner"]["peers"]["researcher"]["mutual"] = json!(true);
    pair.caller.reload().await.unwrap();
    assert_eq!(admitted_search(&pair).await.1.effective_scope, ["search", "write"]);
}

#[tokio::test]
async fn a_request_sent_64_times_at_once_is_admitted_once_and_never_after_a_restart() {
    let mut pair = Pair::start().await;
    let message = pair.planner.prepare(&pair.researcher, search()).await.unwrap().message;
    let unsent = pair.planner.prepare(&pair.researcher, search()).await.unwrap().message;
    let mut copies = JoinSet::new();
    for _ in 0..64 {
        let (callee, message) = (Client::new(&pair.callee.socket()).named("researcher"), message.clone());
        copies.spawn(async move { callee.decide(Binding::Reference, &message).await.unwrap() });
    }
    let decisions = copies.join_all().await;
    let is_replay =
        |decision: &&Decision| matches!(decision, Decision::Refused(no) if no.code == "HOLDER_PROOF_INVALID");
    assert_eq!(decisions.iter().filter(|decision| matches!(decision, Decision::Admitted(_))).count(), 1);
    assert_eq!(decisions.iter().filter(is_replay).count(), 63);

    pair.callee.config["agents"]["researcher"]["max_depth"] = json!(7);
    assert!(pair.callee.reload().await.unwrap().changed);
    assert_eq!(refused(&pair.researcher, &message).await.code, "HOLDER_PROOF_INVALID");
    pair.callee.kill().await;
    pair.callee.start().await;
    for message in [message, unsent] {
        assert_eq!(refused(&pair.researcher, &message).await.code, "HOLDER_PROOF_INVALID");
    }
    assert_eq!(bodies(&pair.researcher, "admission").await.len(), 1);
}

#[tokio::test]
async fn a_request_is_not_admitted_again_after_its_callee_left_the_config_or_rotated() {
    let mut pair = Pair::start().await;
    let (prepared, _) = admitted_search(&pair).await;
    let whole = pair.callee.config.clone();
    pair.callee.config["agents"] = json!({});
    pair.callee.config["grants"] = json!([whole["grants"][0]]);
    pair.callee.reload().await.unwrap();
    pair.callee.config = whole;
    pair.callee.reload().await.unwrap();
    assert_eq!(refused(&pair.researcher, &prepared.message).await.code, "HOLDER_PROOF_INVALID");

    let (prepared, _) = admitted_search(&pair).await;
    pair.researcher.rotate_identity(default()).await.unwrap();
    assert_eq!(refused(&pair.researcher, &prepared.message).await.code, "HOLDER_PROOF_INVALID");
}
