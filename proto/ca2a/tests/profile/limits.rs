//! Each limit admits what is within it and refuses what is beyond.

use ca2ad_profile::{
    Code,
    chain::{Chain, Trust},
    credential::Terms,
    crypto::{ChannelSecret, SigningKey, random},
    inbound::Decision,
    json, limits,
    message::Binding,
    offer::Offer,
    sealed,
    verdict::Verdict,
};
use serde_json::{Value, json};

use crate::fixture::*;

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(0), |inner, _| json!({"a": inner}))
}

#[test]
fn json_is_limited_in_size_depth_and_number_of_values() {
    let parse = |value: Value| json::parse(&json::to_bytes(&value), limits::MESSAGE_BYTES);
    assert!(parse(nested(limits::JSON_DEPTH)).is_ok());
    assert_refused(parse(nested(limits::JSON_DEPTH + 1)), Code::BadRequest, "nested deeper");
    assert_refused(json::parse(&[b'['; 1 << 20], limits::MESSAGE_BYTES), Code::BadRequest, "nested deeper");
    assert!(parse(json!(vec![(); limits::JSON_VALUES - 1])).is_ok());
    assert_refused(parse(json!(vec![(); limits::JSON_VALUES])), Code::BadRequest, "values");
    assert!(json::parse(b"[1]", 3).is_ok());
    assert_refused(json::parse(b"[1] ", 3), Code::BadRequest, "over the limit");
    assert_refused(json::parse_file(&vec![0; limits::MESSAGE_BYTES + 1]), Code::BadRequest, "over the limit");
}

#[test]
fn the_largest_payload_is_admitted_and_a_larger_one_refused_at_both_ends() {
    let world = World::new();
    let too_large = vec![7; limits::PAYLOAD_BYTES + 1];
    for plan in [BASIC, EXTENDED] {
        let largest = world.call(Plan { payload: Some(&too_large[1..]), ..plan }).bytes;
        assert_eq!(world.callee.admits(&largest).payload.unwrap().len(), limits::PAYLOAD_BYTES);
    }
    let call = Plan { payload: Some(&too_large), ..BASIC }.call(&world.caller, &world.chain, &world.callee);
    assert_refused(call, Code::BadRequest, "payload");
    let sealed = sealed::seal(&world.callee.channel.public(), &ChannelSecret::generate(), random(), b"", &too_large);
    world.callee.rejects(&world.dishonest(BASIC, |request| request.sealed_payload = sealed.ok()), Code::Transport);
}

#[test]
fn a_caller_prepares_nothing_that_its_binding_cannot_carry() {
    let world = World::new();
    let padded = |bytes| json!({"padding": "x".repeat(bytes)});
    for (binding, message, cause) in [
        (Binding::A2a, padded(limits::MESSAGE_BYTES), "binding's limit"),
        (Binding::ReferenceAuthenticated, padded(limits::REFERENCE_BODY_BYTES), "limited to"),
        (Binding::ReferenceAuthenticated, nested(limits::JSON_DEPTH), "nested deeper"),
    ] {
        let call = Plan { binding, message: Some(message), ..BASIC }.call(&world.caller, &world.chain, &world.callee);
        assert_refused(call, Code::BadRequest, cause);
    }
}

#[test]
fn a_reply_that_fills_its_room_fits_the_authenticated_binding() {
    let world = World::new();
    let call = world.call(Plan { binding: Binding::ReferenceAuthenticated, ..EXTENDED });
    let (Decision::Admitted(admitted), responder) = world.callee.decide(&call.bytes, Binding::ReferenceAuthenticated)
    else {
        panic!("the call was not admitted")
    };
    let verdict = Verdict::accepted(&admitted.hop);
    let reply = vec![7; responder.room_for_reply(&verdict)];
    let sealed = admitted.reply.unwrap().into_sealer(admitted.hop.record.hash(), random()).seal_whole(&reply).unwrap();
    let answer = call.pending.read_answer(200, &responder.write(&verdict.with_reply(&sealed))).unwrap();
    assert!(reply.len() > 750 << 10 && answer.reply == Some(reply));
}

#[test]
fn names_are_limited_at_both_ends() {
    let world = World::new();
    let too_long = "x".repeat(limits::NAME_BYTES + 1);
    world.callee.admits(&world.call(Plan { record_id: &too_long[1..], ..EXTENDED }).bytes);
    let call = Plan { record_id: &too_long, ..BASIC }.call(&world.caller, &world.chain, &world.callee);
    assert_refused(call, Code::BadRequest, "record_id");
    world.callee.rejects(&world.dishonest(BASIC, |request| request.record_id = too_long), Code::Transport);
}

#[test]
fn a_chain_is_limited_in_length_and_size() {
    let key = SigningKey::generate();
    let grant = |capabilities: usize| {
        let scope = (0..capabilities).map(|at| format!("{at:01000}")).collect();
        Terms { scope, ..terms(&key, &[]) }
    };
    let grow = |hops, capabilities| {
        (1..hops)
            .try_fold(Chain::issue(&key, grant(capabilities))?, |chain, _| chain.delegate(&key, grant(capabilities)))
    };
    let longest = grow(limits::CHAIN_CREDENTIALS, 1).unwrap();
    assert!(longest.verify(&Trust { max_depth: u64::MAX, ..trust(&[key.public()]) }).is_ok());
    assert_refused(longest.delegate(&key, grant(1)), Code::DepthExceeded, "64 credentials");
    assert_refused(grow(1, 66), Code::InvalidCredential, "credential is over the limit");
    assert_refused(grow(9, 60), Code::InvalidCredential, "chain is over the limit");
}

#[test]
fn an_offers_evidence_is_limited() {
    let mut offer = World::new().callee.unsigned_offer();
    offer.evidence.insert("raw_evidence", vec![1; limits::OFFER_BYTES + 1]);
    assert_refused(Offer::from_value(&offer.to_value()), Code::Transport, "evidence is over the limit");
}
