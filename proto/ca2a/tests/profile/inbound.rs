//! The callee's checks and their order: P-4a, P-5, P-7 and P-8.

use std::thread;

use ca2ad_profile::{
    Code,
    challenge::Challenges,
    crypto::{ChannelSecret, Digest, SecretKey},
    inbound::Requirement,
    link::LinkPath,
    message::Request,
    revocation::Statement,
    sealed,
    text::to_b64u,
};
use serde_json::json;

use crate::fixture::*;

#[test]
fn an_admission_gives_the_payload_the_effective_scope_and_a_link_record() {
    let world = World::new();
    for plan in [BASIC, EXTENDED] {
        let call = world.call(plan);
        let admitted = world.callee.admits(&call.bytes);
        assert_eq!(admitted.payload.as_deref(), Some(PAYLOAD));
        assert_eq!(admitted.hop.effective_scope, scope(&["read"]));
        assert_eq!((admitted.hop.call_id, &admitted.hop.proof), (call.pending.call_id(), &call.proof));
        let path = LinkPath::verify(&[admitted.hop.record.to_wire()]).unwrap();
        assert_eq!(path.leaf().credential_id, world.chain.leaf().body().credential_id);
        assert!(!path.leaf().is_denial());
    }
}

#[test]
fn no_payload_and_an_empty_payload_stay_apart() {
    let world = World::new();
    for plan in [BASIC, EXTENDED] {
        for payload in [None, Some(&[][..])] {
            let call = world.call(Plan { payload, ..plan.clone() });
            assert_eq!(world.callee.admits(&call.bytes).payload.as_deref(), payload);
        }
    }
}

#[test]
fn a_capability_that_policy_does_not_allow_is_denied_with_a_record() {
    let world = World::new();
    let call = world.call(Plan { capability: "write", ..BASIC });
    let record = world.callee.denies(&call.bytes, Code::ScopeNotPermitted).hop.record;
    assert_eq!(record.requested_capability.as_deref(), Some("write"));
    assert_eq!(record.effective_scope, Some(scope(&["read"])));
    assert_eq!(record.denial_reason.as_deref(), Some("capability 'write' is not in the effective scope"));
}

#[test]
fn a_capability_that_was_not_delegated_is_denied_with_a_record() {
    let world = World::new();
    world.callee.denies(&world.call(Plan { capability: "audit", ..BASIC }).bytes, Code::ScopeNotPermitted);
}

#[test]
fn a_bad_chain_is_refused_before_anything_else_and_earns_no_record() {
    let mut world = World::new();
    let bytes = world.tampered(Plan { capability: "write", ..BASIC }, |request| request.holder_proof = None);
    let statement = Statement::sign(&world.root, world.chain.leaf().digest(), NOW);
    world.callee.revoked.insert(statement.revoked_digest(), statement.revoker(), NOW);
    world.callee.rejects(&bytes, Code::Revoked);
    world.callee.roots.clear();
    world.callee.rejects(&bytes, Code::UntrustedRoot);
}

#[test]
fn a_chain_without_a_holder_proof_is_refused() {
    let world = World::new();
    world.callee.rejects(&world.tampered(BASIC, |request| request.holder_proof = None), Code::HolderProofInvalid);
}

#[test]
fn a_stolen_chain_is_useless_without_its_leaf_key() {
    let world = World::new();
    let bytes = world.tampered(BASIC, |request| prove(request, &world.planner, &world.callee));
    world.callee.rejects(&bytes, Code::HolderProofInvalid);
    assert_refused(BASIC.call(&world.planner, &world.chain, &world.callee), Code::InvalidCredential, "another key");
}

#[test]
fn attestation_does_not_stand_in_for_the_leaf_key() {
    let world = World::new();
    let own = Plan { mutual: true, ..BASIC }.call(&world.planner, &world.grant, &world.callee).unwrap();
    let mut request = parse_request(&own.bytes);
    request.chain = world.chain.clone();
    prove(&mut request, &world.planner, &world.callee);
    world.callee.rejects(&to_bytes(&request), Code::HolderProofInvalid);
    assert!(world.callee.admits(&own.bytes).hop.caller.is_some());
}

#[test]
fn a_proof_must_answer_a_challenge_of_this_callee() {
    let world = World::new();
    let foreign = world.planner.challenges.issue(NOW + 60);
    let bytes = world.dishonest(BASIC, |request| request.holder_proof.as_mut().unwrap().challenge = foreign);
    assert!(world.callee.rejects(&bytes, Code::HolderProofInvalid).message.contains("not issued"));
}

#[test]
fn a_proof_for_another_audience_is_refused() {
    let world = World::new();
    let bytes = world.tampered(BASIC, |request| prove(request, &world.caller, &world.planner));
    world.callee.rejects(&bytes, Code::HolderProofInvalid);
}

#[test]
fn a_proof_commits_to_every_field_of_its_request() {
    let world = World::new();
    let sibling = world.grant.delegate(&world.planner.key, terms(&world.caller.key, &["read"])).unwrap();
    let changes: [&dyn Fn(&mut Request); 8] = [
        &|request| request.requested_capability = "write".to_owned(),
        &|request| request.record_id.push('x'),
        &|request| request.parent_record_hash = Some(Digest::of(b"").bare().to_string()),
        &|request| request.sealed_payload = None,
        &|request| request.sealed_payload.as_mut().unwrap().push(0),
        &|request| (request.caller_offer, request.caller_possession) = (None, None),
        &|request| request.holder_proof.as_mut().unwrap().challenge = world.callee.challenges.issue(NOW + 60),
        &|request| request.chain = sibling.clone(),
    ];
    for change in changes {
        world.callee.rejects(&world.tampered(Plan { mutual: true, ..BASIC }, change), Code::HolderProofInvalid);
    }
}

#[test]
fn a_request_is_decided_once() {
    let world = World::new();
    let [admitted, denied] = ["read", "write"].map(|capability| world.call(Plan { capability, ..EXTENDED }).bytes);
    world.callee.admits(&admitted);
    world.callee.denies(&denied, Code::ScopeNotPermitted);
    for bytes in [admitted, denied] {
        assert!(world.callee.rejects(&bytes, Code::HolderProofInvalid).message.contains("replay"));
    }
}

#[test]
fn a_bad_proof_does_not_use_up_the_challenge() {
    let world = World::new();
    let honest = world.request(BASIC);
    let forged = Request { record_id: "other".to_owned(), ..honest.clone() };
    world.callee.rejects(&to_bytes(&forged), Code::HolderProofInvalid);
    world.callee.admits(&to_bytes(&honest));
}

#[test]
fn a_challenge_lasts_until_its_expiry_and_cannot_be_extended() {
    let challenges = Challenges::new(SecretKey::generate());
    let challenge = challenges.issue(100);
    assert!(challenges.check(&challenge, 99).is_ok());
    assert_refused(challenges.check(&challenge, 100), Code::AttestationFailed, "expired");
    for expiry in ["v1.900.", "v1.0100.", "v1.+100."] {
        assert_refused(
            challenges.check(&challenge.replace("v1.100.", expiry), 99),
            Code::AttestationFailed,
            "not issued",
        );
    }
}

#[test]
fn a_forgotten_challenge_stays_spent_for_a_request_that_read_the_clock_earlier() {
    let challenges = Challenges::new(SecretKey::generate());
    let spend = |challenge: &str, now| challenges.spend(challenges.check(challenge, now)?, now);
    let early = challenges.issue(100);
    spend(&early, 99).unwrap();
    spend(&challenges.issue(200), 100).unwrap();
    assert_refused(spend(&early, 99), Code::HolderProofInvalid, "expired");
}

#[test]
fn of_many_threads_one_spends_a_challenge() {
    let challenges = Challenges::new(SecretKey::generate());
    let challenge = challenges.issue(100);
    let spend = || challenges.spend(challenges.check(&challenge, 1).unwrap(), 1).is_ok();
    let spent = thread::scope(|threads| [(); 16].map(|()| threads.spawn(spend)).map(|thread| thread.join().unwrap()));
    assert_eq!(spent.into_iter().filter(|&first| first).count(), 1);
}

#[test]
fn attestation_is_judged_before_scope_and_scope_before_the_box() {
    let mut world = World::new();
    let bad_box = |request: &mut Request| request.sealed_payload = Some(vec![1; 80]);
    let over_scope = Plan { capability: "write", ..BASIC };
    world.callee.denies(&world.dishonest(over_scope.clone(), bad_box), Code::ScopeNotPermitted);
    world.callee.require_attestation = Requirement::Any;
    world.callee.denies(&world.dishonest(over_scope, bad_box), Code::AttestationFailed);
}

#[test]
fn a_box_opens_only_with_the_key_that_it_was_sealed_to() {
    let (recipient, other) = (ChannelSecret::generate(), ChannelSecret::generate());
    let sealed = sealed::seal(&recipient.public(), &ChannelSecret::generate(), [0; 12], b"", PAYLOAD).unwrap();
    assert_eq!(sealed::open(&recipient, b"", &sealed).unwrap().1, PAYLOAD);
    assert_refused(sealed::open(&other, b"", &sealed), Code::SealedChannel, "another key");
}

#[test]
fn the_wire_carries_no_plaintext() {
    let world = World::new();
    for plan in [BASIC, EXTENDED] {
        let bytes = world.call(plan).bytes;
        let sealed = parse_request(&bytes).sealed_payload.unwrap();
        for secret in [PAYLOAD, to_b64u(PAYLOAD).as_bytes()] {
            assert!(![&bytes, &sealed].iter().any(|sent| sent.windows(secret.len()).any(|part| part == secret)));
        }
    }
}

#[test]
fn a_box_that_does_not_open_is_denied_with_a_record_and_status_500() {
    let world = World::new();
    for plan in [BASIC, EXTENDED] {
        for at in [0, 1, 40, 60] {
            let bytes = world.dishonest(plan.clone(), |request| request.sealed_payload.as_mut().unwrap()[at] ^= 1);
            assert_eq!(world.callee.denies(&bytes, Code::SealedChannel).error.code.http_status(), 500);
        }
    }
}

#[test]
fn nothing_is_sealed_to_a_key_of_low_order() {
    let mut world = World::new();
    for extension in [false, true] {
        let mut offer = world.callee.unsigned_offer();
        offer.channel_key.0 = [0; 32];
        offer.attested_key = offer.channel_key.to_string();
        let offer = if extension { world.callee.sign_offer(offer) } else { offer };
        let call = Plan { extension, ..BASIC }.answer(&world.caller, &world.chain, offer);
        assert_refused(call, Code::SealedChannel, "low order");
    }
    world.callee.require_attestation = Requirement::Any;
    let bytes = world.dishonest(Plan { mutual: true, ..BASIC }, |request| {
        let offer = request.caller_offer.as_mut().unwrap();
        offer.channel_key.0 = [0; 32];
        offer.attested_key = offer.channel_key.to_string();
    });
    assert!(world.callee.denies(&bytes, Code::AttestationFailed).error.message.contains("low order"));
}

#[test]
fn clear_parts_are_reported_as_unauthenticated() {
    let world = World::new();
    for (message, has_parts) in [
        (json!({"parts": []}), false),
        (json!({"parts": [{"text": "hello"}]}), true),
        (json!({"parts": "hello"}), true),
        (json!({"message": {"content": [{"text": "hello"}]}}), true),
        (json!({"params": {"message": {"parts": [{"text": "hello"}]}}}), true),
    ] {
        let call = world.call(Plan { message: Some(message), ..EXTENDED });
        assert_eq!(world.callee.admits(&call.bytes).has_unauthenticated_parts, has_parts);
    }
}

#[test]
fn a_callers_text_is_escaped_in_a_refusal() {
    let world = World::new();
    let call = world.call(Plan { capability: "a\n\u{1b}[2J\u{202e}", ..BASIC });
    let message = world.callee.denies(&call.bytes, Code::ScopeNotPermitted).error.message;
    assert_eq!(message, r"capability 'a\n\u{1b}[2J\u{202e}' is not in the effective scope");
}
