//! Both ends of a call.

use std::{error::Error, time::Duration};

use ca2ad_client::{Assurance, Authority, Binding, Decision, Delegation, Filter, Verdict};
use ca2ad_tests::Node;
use serde_json::{Value, json};

use crate::*;

#[tokio::test]
async fn one_method_makes_a_sealed_call_in_every_binding() {
    let (_pair, planner, researcher) = pair().await;
    for binding in [Binding::A2a, Binding::Reference, Binding::ReferenceAuthenticated] {
        let (planner, researcher) = (planner.clone(), researcher.clone());
        // Spawned, since servers need the future to be `Send`.
        let call = async move {
            planner.call("researcher", task("search").binding(binding), &shouting(&researcher, binding)).await
        };
        let accepted = tokio::spawn(call).await.unwrap().unwrap().accepted().unwrap();
        assert_eq!(accepted.reply.unwrap(), b"A SECRET QUESTION");
        assert!(accepted.evidence.authenticated && accepted.evidence.receipt.is_some() && accepted.stream.is_none());
    }
    assert_eq!(outcomes(&planner).await, ["accepted"; 3]);
}

#[tokio::test]
async fn a_refusal_is_a_result_with_the_peers_code_and_record() {
    let (_pair, planner, researcher) = pair().await;
    let outcome = planner.call("researcher", task("write"), &shouting(&researcher, Binding::A2a)).await.unwrap();
    let refusal = outcome.accepted().unwrap_err();
    assert_eq!(refusal.code, "SCOPE_NOT_PERMITTED");
    let recorded = all(&researcher, Filter::default().record_hash(refusal.evidence.record.unwrap().hash)).await;
    assert_eq!(recorded[0].kind, "refusal");
}

#[tokio::test]
async fn a_refusal_that_anyone_could_have_written_is_marked_and_prints_safely() {
    let (_pair, planner, researcher) = pair().await;
    let body = json!({"error": {"code": "NO\u{1b}[2J", "message": "a\nb"}}).to_string();
    let wire = Wire(&researcher, |_| async { Ok(Verdict::new(403, body.clone())) });
    let refusal = planner.call("researcher", task("search"), &wire).await.unwrap().accepted().unwrap_err();
    assert!(!refusal.evidence.authenticated);
    assert!(!refusal.to_string().contains(char::is_control), "{refusal}");
}

#[tokio::test]
async fn a_lost_or_garbled_verdict_is_an_unknown_outcome() {
    let (_pair, planner, researcher) = pair().await;
    let lost = Wire(&researcher, |_| async { Err("connection reset".into()) });
    let error = planner.call("researcher", task("search"), &lost).await.unwrap_err();
    assert_eq!((error.code(), error.source().unwrap().to_string().as_str()), ("PEER_UNREACHABLE", "connection reset"));
    let about_it = all(&planner, Filter::default().call_id(error.unknown_call().unwrap())).await;
    assert_eq!(about_it.iter().map(|entry| &entry.kind).collect::<Vec<_>>(), ["call", "outcome"]);

    for (size, code) in [(9, "RESPONSE_AUTHENTICATION_FAILED"), (9 << 20, "INVALID_ARGUMENT")] {
        let garbled = Wire(&researcher, |_| async move { Ok(Verdict::new(200, vec![b'x'; size])) });
        let error = planner.call("researcher", task("search"), &garbled).await.unwrap_err();
        assert_eq!((error.code(), error.unknown_call().is_some()), (code, true));
    }
    assert_eq!(outcomes(&planner).await, ["unknown"; 3]);
}

#[tokio::test]
async fn a_call_that_fails_before_it_is_sent_is_not_unknown() {
    let (mut pair, planner, researcher) = pair().await;
    let attempt = async |peer, capability, callee| {
        let error = planner.call(peer, task(capability), &shouting(callee, Binding::A2a)).await.unwrap_err();
        assert_eq!(error.unknown_call(), None);
        error.code().to_owned()
    };
    assert_eq!(attempt("nobody", "search", &researcher).await, "UNKNOWN_PEER");
    assert_eq!(attempt("researcher", "fly", &researcher).await, "NO_CHAIN");
    assert_eq!(attempt("researcher", "search", &planner).await, "ATTESTATION_FAILED");
    pair.callee.stop().await;
    assert_eq!(attempt("researcher", "search", &researcher).await, "PEER_UNREACHABLE");
    assert_eq!(all(&planner, Filter::default().kind("call")).await, []);
}

#[tokio::test]
async fn the_single_steps_reuse_one_appraisal() {
    let (pair, planner, researcher) = pair().await;
    let handshake = planner.start_handshake("researcher").await.unwrap();
    let offer = researcher.offer(&handshake.nonce).await.unwrap();
    let peer = handshake.appraise(offer).await.unwrap();
    assert_eq!((peer.assurance, peer.identity.as_ref().unwrap().pinned), (Assurance::Software, true));

    let message = json!({"parts": [{"text": "in the clear"}]}).to_string();
    let first =
        task("search").message(message).record_id("job-1").under(Authority::Chain(pair.chain.to_bytes().into()));
    assert!(!format!("{first:?}").contains("115, 101, 99"), "a payload stays out of logs");
    let mut call = peer.prepare(first).await.unwrap();
    let admission = admitted(&researcher, &call.request).await;
    assert_eq!((&admission.call_id, &admission.caller), (&call.call_id, &pair.planner.key().await.to_string()));
    assert!(admission.has_unauthenticated_parts && !format!("{admission:?}").contains("115, 101, 99"));
    assert_eq!(call.finish(admission.verdict.clone()).await.unwrap().accepted().unwrap().reply, None);
    assert_eq!(all(&researcher, Filter::default().record_id("job-1")).await[0].index, admission.entry_index);

    let Decision::Refused(replay) = researcher.admit(Binding::A2a, call.request).await.unwrap() else { panic!() };
    assert_eq!((replay.code.as_str(), replay.verdict.status, replay.entry_index), ("HOLDER_PROOF_INVALID", 401, None));
    assert!(matches!(researcher.admit(Binding::A2a, "{}").await.unwrap(), Decision::Plain));

    assert_eq!(peer.prepare(task("search")).await.unwrap_err().code(), "CHALLENGE_USED");
    let second = peer.prepare_with_challenge(task("search"), &researcher.issue_challenge().await.unwrap()).await;
    second.unwrap().send(&shouting(&researcher, Binding::A2a)).await.unwrap().accepted().unwrap();
    assert_eq!(researcher.open(peer.seal("note", "memo").await.unwrap(), "memo").await.unwrap(), b"note");
}

#[tokio::test]
async fn a_streamed_reply_opens_in_order_and_is_whole_only_after_its_last_chunk() {
    let (_pair, planner, researcher) = pair().await;
    let start = async || {
        let peer = planner.appraise("researcher", &shouting(&researcher, Binding::A2a)).await.unwrap();
        let mut call = peer.prepare(task("search").streamed()).await.unwrap();
        let admission = admitted(&researcher, &call.request).await;
        let chunks = [admission.seal_chunk("one").await.unwrap(), admission.seal_last_chunk("two").await.unwrap()];
        (call.finish(admission.verdict).await.unwrap().accepted().unwrap().stream.unwrap(), chunks)
    };
    let (mut stream, [one, two]) = start().await;
    assert_eq!(stream.open(&*two).await.unwrap_err().code(), "SEALED_CHANNEL_ERROR");
    assert_eq!([stream.open(one).await.unwrap(), stream.open(two).await.unwrap()], [b"one", b"two"]);
    stream.end().unwrap();

    let (mut cut_short, [one, _]) = start().await;
    cut_short.open(one).await.unwrap();
    assert_eq!(cut_short.end().unwrap_err().code(), "REPLY_TRUNCATED");

    let whole = planner.call("researcher", task("search").streamed(), &shouting(&researcher, Binding::A2a)).await;
    let whole = whole.unwrap().accepted().unwrap();
    assert!(whole.reply.is_some() && whole.stream.is_none());
}

#[tokio::test]
async fn an_onward_call_runs_under_the_authority_that_was_passed_on() {
    let delegation = json!({"to": ["*"], "scope": ["search"], "max_lifetime": "1h"});
    let (mut pair, planner, researcher) = pair_with(|caller, callee| {
        caller.config["agents"]["planner"]["delegation"] = delegation.clone();
        callee.config["agents"]["researcher"]["delegation"] = delegation.clone();
    })
    .await;
    let third = Node::serving(json!({"index": {"trusted_roots": [pair.root.public()], "allow": ["search"]}})).await;
    pair.callee.pin("researcher", &third.client("index")).await;
    let index = Agent::connect_to(third.socket()).await.unwrap();

    let peer = planner.appraise("researcher", &shouting(&researcher, Binding::A2a)).await.unwrap();
    let instant = peer.prepare(task("search").onward(["search"], Some(Duration::from_millis(900)))).await;
    assert_eq!(instant.unwrap_err().code(), "INVALID_ARGUMENT");
    let call = peer.prepare(task("search").onward(["search"], None)).await.unwrap();
    let admission = admitted(&researcher, &call.request).await;
    assert_eq!(admission.onward_chain, call.onward_chain);
    let grant = Delegation::to_peer("index", ["search"]).continuing(&admission);
    assert_eq!(researcher.delegate(grant).await.unwrap().credentials.len(), 3);

    let (parent, onward) = (admission.record.hash.clone(), task("search").continuing(&admission));
    drop(admission);
    let accepted = researcher.call("index", onward, &shouting(&index, Binding::A2a)).await.unwrap().accepted().unwrap();
    let record: Value = serde_json::from_slice(&accepted.evidence.record.unwrap().json).unwrap();
    assert_eq!([&record["parent_record_hash"], &record["scope"]], [&json!(parent), &json!(["search"])]);
    assert_eq!(all(&index, Filter::default().parent_record_hash(parent)).await.len(), 1);
}
