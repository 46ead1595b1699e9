//! What a caller believes of a verdict.

use ca2ad_ledger::receipt::{Endorsement, Receipt};

use crate::{
    pins::{appraise_stripped, demand},
    support::*,
};

fn altered(verdict: Option<Verdict>, edit: impl FnOnce(&mut Value)) -> Option<Verdict> {
    verdict.map(|verdict| Verdict { body: edited(&verdict.body, edit), ..verdict })
}

/// The call fails, its outcome is recorded as unknown, and it is over.
async fn assert_unknown_outcome(caller: &Client, prepared: &PrepareCallResponse, verdict: Option<Verdict>) {
    assert_eq!(code(caller.finish(prepared, verdict.clone()).await), "RESPONSE_AUTHENTICATION_FAILED");
    let outcome = bodies(caller, "outcome").await.pop().unwrap();
    assert_eq!(outcome, json!({"call_id": prepared.call_id, "result": "unknown", "authenticated": false}));
    assert_eq!(code(caller.finish(prepared, verdict).await), "UNKNOWN_HANDLE");
}

#[tokio::test]
async fn a_receipt_alone_authenticates_an_acceptance_and_a_call_finishes_once() {
    let pair = Pair::start().await;
    let Exchange { prepared, admitted, finished, .. } = call(&pair.planner, &pair.researcher, search(), None).await;
    assert!(finished.authenticated);
    assert_eq!(parse(&finished.receipt), parse(&admitted.verdict.as_ref().unwrap().body)[EXTENSION]["receipt"]);
    assert_eq!(code(pair.planner.finish(&prepared, admitted.verdict).await), "UNKNOWN_HANDLE");
}

#[tokio::test]
async fn a_missing_or_garbled_verdict_is_an_unknown_outcome() {
    let pair = Pair::start().await;
    let page = |http_status| Some(Verdict { http_status, body: b"<html>".into() });
    for verdict in [None, page(200), page(502), page(0)] {
        assert_unknown_outcome(&pair.planner, &admitted_search(&pair).await.0, verdict).await;
    }
    let (prepared, admitted) = admitted_search(&pair).await;
    let wraps_to_200 = admitted.verdict.map(|verdict| Verdict { http_status: 65_536 + 200, ..verdict });
    assert_unknown_outcome(&pair.planner, &prepared, wraps_to_200).await;
}

#[tokio::test]
async fn another_calls_verdict_or_receipt_is_refused() {
    let pair = Pair::start().await;
    // With one record id the link records are equal, and only the receipt tells the calls apart.
    let request = PrepareCallRequest { record_id: "same".into(), ..search() };
    let earlier = call(&pair.planner, &pair.researcher, request.clone(), None).await.admitted.verdict;
    for request in [request, search()] {
        let prepared = pair.planner.prepare(&pair.researcher, request).await.unwrap();
        assert_unknown_outcome(&pair.planner, &prepared, earlier.clone()).await;
    }
}

#[tokio::test]
async fn a_sealed_reply_does_not_stand_in_for_a_promised_receipt() {
    let pair = Pair::start().await;
    let (prepared, admitted) = admitted_search(&pair).await;
    let reply = ReplyRequest { admission: admitted.admission, plaintext: b"found".into(), ..default() };
    let verdict = pair.researcher.reply(reply).await.unwrap().verdict;
    let stripped = altered(verdict, |body| drop(remove(&mut body[EXTENSION], "receipt")));
    assert_unknown_outcome(&pair.planner, &prepared, stripped).await;
}

#[tokio::test]
async fn members_added_to_a_receipt_on_the_way_are_not_kept() {
    let pair = Pair::start().await;
    let (prepared, admitted) = admitted_search(&pair).await;
    let sent = parse(&admitted.verdict.as_ref().unwrap().body)[EXTENSION]["receipt"].take();
    let padded = altered(admitted.verdict, |body| body[EXTENSION]["receipt"]["note"] = json!("planted"));
    assert_eq!(parse(&pair.planner.finish(&prepared, padded).await.unwrap().receipt), sent);
    assert_eq!(bodies(&pair.planner, "outcome").await.pop().unwrap()["receipt"], sent);
}

#[tokio::test]
async fn stripped_of_its_receipt_an_acceptance_is_refused_and_a_refusal_is_unauthenticated() {
    let pair = Pair::start().await;
    let (prepared, admitted) = admitted_search(&pair).await;
    let stripped = altered(admitted.verdict, |body| drop(remove(body, EXTENSION)));
    assert_unknown_outcome(&pair.planner, &prepared, stripped).await;

    let prepared = pair.planner.prepare(&pair.researcher, task("write", b"change")).await.unwrap();
    let stripped =
        altered(refused(&pair.researcher, &prepared.message).await.verdict, |body| drop(remove(body, EXTENSION)));
    assert!(!pair.planner.finish(&prepared, stripped).await.unwrap().authenticated);
}

#[tokio::test]
async fn a_receipt_with_any_member_altered_is_refused() {
    let pair = Pair::start().await;
    let sample = parse(&call(&pair.planner, &pair.researcher, search(), None).await.finished.receipt);
    for member in sample.as_object().unwrap().keys() {
        let (prepared, admitted) = admitted_search(&pair).await;
        let forged = altered(admitted.verdict, |body| corrupt(&mut body[EXTENSION]["receipt"][member]));
        assert_unknown_outcome(&pair.planner, &prepared, forged).await;
    }
}

/// The smallest change that leaves a value its shape.
fn corrupt(value: &mut Value) {
    match value {
        Value::Number(number) => *value = json!(number.as_u64().unwrap() + 1),
        Value::Array(items) => corrupt(&mut items[0]),
        Value::Object(members) => corrupt(members.values_mut().next().unwrap()),
        Value::String(text) => {
            let at = text.len() / 2;
            text.replace_range(at..=at, if &text[at..=at] == "0" { "1" } else { "0" });
        }
        Value::Null | Value::Bool(_) => *value = json!(*value != true),
    }
}

#[tokio::test]
async fn a_receipt_for_a_refusal_does_not_vouch_for_an_acceptance_or_another_refusal() {
    let pair = Pair::start().await;
    let prepared = pair.planner.prepare(&pair.researcher, task("write", b"change")).await.unwrap();
    let turned = altered(refused(&pair.researcher, &prepared.message).await.verdict, |body| {
        remove(body, "error");
        body["accepted"] = json!(true);
        for member in ["decision", "requested_capability", "effective_scope", "denial_reason", "record_hash"] {
            remove(&mut body["record"], member);
        }
    });
    assert_unknown_outcome(&pair.planner, &prepared, turned.map(|verdict| Verdict { http_status: 200, ..verdict }))
        .await;

    let prepared = pair.planner.prepare(&pair.researcher, task("write", b"change")).await.unwrap();
    let verdict = refused(&pair.researcher, &prepared.message).await.verdict;
    let recoded = altered(verdict, |body| body["error"]["code"] = json!("CREDENTIAL_REVOKED"));
    assert_unknown_outcome(&pair.planner, &prepared, recoded).await;

    let prepared = pair.planner.prepare(&pair.researcher, task("write", b"change")).await.unwrap();
    let reworded = altered(refused(&pair.researcher, &prepared.message).await.verdict, |body| {
        remove(&mut body["record"], "record_hash");
        body["record"]["denial_reason"] = json!("another reason");
    });
    assert_unknown_outcome(&pair.planner, &prepared, reworded).await;
}

#[tokio::test]
async fn a_receipt_for_an_admission_does_not_vouch_for_a_refusal_or_another_record() {
    let pair = Pair::start().await;
    let (prepared, admitted) = admitted_search(&pair).await;
    let turned = altered(admitted.verdict, |body| {
        *body = json!({"error": {"code": "SCOPE_NOT_PERMITTED"}, EXTENSION: body[EXTENSION]});
    });
    assert_unknown_outcome(&pair.planner, &prepared, turned.map(|verdict| Verdict { http_status: 403, ..verdict }))
        .await;

    let (prepared, admitted) = admitted_search(&pair).await;
    let upgraded = altered(admitted.verdict, |body| {
        remove(&mut body["record"], "record_hash");
        body["record"]["caller_attestation"] = json!("hardware");
    });
    assert_unknown_outcome(&pair.planner, &prepared, upgraded).await;
}

#[tokio::test]
async fn an_altered_sealed_reply_is_refused() {
    let pair = Pair::start().await;
    let (prepared, admitted) = admitted_search(&pair).await;
    let verdict = reply(&pair.researcher, &admitted.admission, b"answer").await.ok();
    assert_unknown_outcome(&pair.planner, &prepared, altered(verdict, |body| corrupt(&mut body[EXTENSION]["reply"])))
        .await;
}

#[tokio::test]
async fn a_refusal_that_anyone_could_have_written_is_marked_so() {
    let pair = Pair::start().await;
    let (prepared, _) = admitted_search(&pair).await;
    let forged = Verdict { http_status: 401, body: bytes(&json!({"error": {"code": "HOLDER_PROOF_INVALID"}})) };
    let finished = pair.planner.finish(&prepared, Some(forged)).await.unwrap();
    assert!(matches!(finished.outcome, Some(Outcome::Refused(_))) && !finished.authenticated);
    assert_eq!(body_at(&pair.planner, finished.entry_index, "outcome").await["authenticated"], false);
}

#[tokio::test]
async fn without_receipts_only_a_sealed_reply_or_a_mac_authenticates() {
    let pair = Pair::start_with(|_, callee| callee.config["agents"]["researcher"]["receipts"] = json!(false)).await;
    for (binding, reply, authenticated) in [
        (Binding::Reference, None, false),
        (Binding::Reference, Some(&b"answer"[..]), true),
        (Binding::ReferenceAuthenticated, None, true),
    ] {
        let request = PrepareCallRequest { binding: binding.into(), ..search() };
        let exchange = call(&pair.planner, &pair.researcher, request, reply).await;
        assert_eq!((exchange.finished.authenticated, exchange.finished.receipt), (authenticated, vec![]));
        assert_eq!(find(&exchange.admitted.verdict.unwrap().body, b"receipt"), None);
    }
}

#[tokio::test]
async fn the_authenticated_binding_takes_only_a_verdict_with_its_mac() {
    let mut pair = Pair::start().await;
    demand(&mut pair, json!({"assurance": "software"})).await;
    let binding = Binding::ReferenceAuthenticated;
    let refused_write = async || {
        let peer = appraise_stripped(&pair).await.unwrap().peer;
        let request = PrepareCallRequest { peer, binding: binding.into(), ..task("write", b"change") };
        let prepared = pair.planner.prepare_call(request).await.unwrap();
        (refused_under(binding, &pair.researcher, &prepared.message).await.verdict, prepared)
    };
    let (verdict, prepared) = refused_write().await;
    assert!(pair.planner.finish(&prepared, verdict).await.unwrap().authenticated);
    let (verdict, prepared) = refused_write().await;
    assert_unknown_outcome(&pair.planner, &prepared, altered(verdict, |reply| corrupt(&mut reply["mac"]))).await;
    let (verdict, prepared) = refused_write().await;
    assert_unknown_outcome(&pair.planner, &prepared, altered(verdict, |reply| *reply = reply["body"].take())).await;
}

#[tokio::test]
async fn a_sound_receipt_from_another_identity_or_run_is_refused() {
    let mut pair = Pair::start().await;
    let callee = pair.researcher.clone();
    let prove = async |index| callee.prove_inclusion(ProveInclusionRequest { index, ..default() }).await.unwrap();
    let with_receipt = |admitted: Admitted, receipt: Value| {
        Receipt::verify(&receipt).unwrap();
        altered(admitted.verdict, |body| body[EXTENSION]["receipt"] = receipt)
    };

    let (prepared, admitted) = admitted_search(&pair).await;
    let proven = prove(admitted.entry_index).await;
    let genuine = Receipt::verify(&parse(&proven.receipt)).unwrap();
    let proof = tree_proof(&proven.proof).into_iter().map(|hash| Digest(hash.0)).collect();
    let strangers = Endorsement::sign(&SigningKey::generate(), genuine.run());
    let receipt = Receipt::new(&proven.entry.unwrap().json, genuine.index(), proof, genuine.checkpoint(), &strangers);
    assert_unknown_outcome(&pair.planner, &prepared, with_receipt(admitted, receipt.to_value())).await;

    let (prepared, admitted) = admitted_search(&pair).await;
    pair.callee.restart().await;
    let receipt = parse(&prove(admitted.entry_index).await.receipt);
    assert_unknown_outcome(&pair.planner, &prepared, with_receipt(admitted, receipt)).await;
}
