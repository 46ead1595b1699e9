//! What a caller believes of a verdict.

use ca2ad_profile::{
    Code,
    crypto::{ChannelSecret, Digest},
    extension,
    inbound::Decision,
    json,
    link::LinkRecord,
    message::Binding,
    outbound::Prepared,
    verdict::{Responder, Verdict},
};
use serde_json::{Value, json};

use crate::fixture::*;

const AUTHENTICATED: Plan<'static> = Plan { binding: Binding::ReferenceAuthenticated, ..BASIC };

fn verdict(decision: &Decision) -> Verdict {
    match decision {
        Decision::Admitted(admitted) => Verdict::accepted(&admitted.hop),
        Decision::Denied(denial) => Verdict::refused(&denial.error, Some(&denial.hop.record)),
        Decision::Rejected(error) => Verdict::refused(error, None),
        Decision::Plain => panic!("the message is plain A2A"),
    }
}

fn serve(world: &World, bytes: &[u8], binding: Binding) -> (u16, Value) {
    let (decision, responder) = world.callee.decide(bytes, binding);
    let verdict = verdict(&decision);
    (verdict.http_status(), serde_json::from_slice(&responder.write(&verdict)).unwrap())
}

fn exchange(world: &World, plan: Plan<'_>) -> (Prepared, u16, Value) {
    let binding = plan.binding;
    let call = world.call(plan);
    let (status, body) = serve(world, &call.bytes, binding);
    (call, status, body)
}

#[track_caller]
fn assert_unknown(call: &Prepared, status: u16, body: &Value, cause: &str) {
    assert_refused(call.pending.read_answer(status, &json::to_bytes(body)), Code::ResponseAuthentication, cause);
}

#[test]
fn a_caller_reads_acceptances_and_refusals_in_every_binding() {
    let world = World::new();
    for binding in [Binding::A2a, Binding::Reference, Binding::ReferenceAuthenticated] {
        for (extension, mutual) in [(false, false), (false, true), (true, false), (true, true)] {
            for (capability, code) in [("read", None), ("write", Some("SCOPE_NOT_PERMITTED"))] {
                let (call, status, body) = exchange(&world, Plan { binding, extension, mutual, capability, ..BASIC });
                let answer = call.pending.read_answer(status, &json::to_bytes(&body)).unwrap();
                assert_eq!(answer.refusal.as_ref().map(|(code, _)| code.as_str()), code);
                assert_eq!(answer.record.unwrap().is_denial(), code.is_some());
                assert_eq!(answer.authenticated, binding == Binding::ReferenceAuthenticated);
                assert_eq!(answer.chunks.is_some(), extension && code.is_none());
            }
        }
    }
}

#[test]
fn a_verdict_must_agree_with_its_status() {
    let (call, _, accepted) = exchange(&World::new(), BASIC);
    assert_unknown(&call, 200, &with(accepted.clone(), json!({"accepted": false})), "does not accept");
    assert_unknown(&call, 200, &json!({"accepted": true}), "no link record");
    assert_unknown(&call, 403, &accepted, "no error");
    assert_unknown(&call, 302, &accepted, "not a verdict");
}

#[test]
fn a_verdicts_record_must_be_for_this_call() {
    let world = World::new();
    let rewritten = |body: &Value, changes| {
        let mut record = with(body["record"].clone(), changes);
        record.as_object_mut().unwrap().remove("record_hash");
        with(body.clone(), json!({"record": LinkRecord::from_value(&record).unwrap().to_wire()}))
    };
    let (call, status, body) = exchange(&world, Plan { mutual: true, ..BASIC });
    for changes in [
        json!({"record_id": "other"}),
        json!({"scope": ["admin"]}),
        json!({"parent_record_hash": Digest::of(b"").bare()}),
        json!({"decision": "deny"}),
        json!({"caller_attestation": "hardware"}),
        json!({"caller_attestation": "failed"}),
    ] {
        assert_unknown(&call, status, &rewritten(&body, changes), "not for this call");
    }
    let (call, status, body) = exchange(&world, Plan { capability: "write", ..BASIC });
    for changes in [
        json!({"decision": "allow"}),
        json!({"requested_capability": "read"}),
        json!({"effective_scope": ["admin"]}),
        json!({"caller_attestation": "software-only"}),
    ] {
        assert_unknown(&call, status, &rewritten(&body, changes), "not for this call");
    }
    assert_unknown(&call, status, &rewritten(&body, json!({"denial_reason": "x".repeat(9000)})), "over the limit");
    let failed = rewritten(&body, json!({"caller_attestation": "failed"}));
    assert!(call.pending.read_answer(status, &json::to_bytes(&failed)).is_ok());
}

#[test]
fn a_receipt_is_taken_only_from_a_peer_that_signed_its_offer() {
    let world = World::new();
    for (plan, taken) in [(BASIC, None), (EXTENDED, Some(json!({"index": 7})))] {
        let call = world.call(plan);
        let verdict =
            Verdict::accepted(&world.callee.admits(&call.bytes).hop).with_receipt(Some(json!({"index": 7.0})));
        let bytes = Responder::default().write(&verdict);
        assert!(serde_json::from_slice::<Value>(&bytes).unwrap()[extension::URI]["receipt"].is_object());
        assert_eq!(call.pending.read_answer(200, &bytes).unwrap().receipt, taken);
    }
}

#[test]
fn an_authenticated_verdict_cannot_be_changed_replaced_or_stripped() {
    let world = World::new();
    let (call, status, reply) = exchange(&world, AUTHENTICATED);
    let body = with(reply["body"].clone(), json!({"granted_capability": "admin"}));
    for (changes, cause) in [
        (json!({"body": body}), "MAC"),
        (json!({"status": 403}), "HTTP status"),
        (json!({"kind": "denial"}), "profile or kind"),
        (json!({"profile": "other"}), "profile or kind"),
        (json!({"note": 1}), "unknown member"),
    ] {
        assert_unknown(&call, status, &with(reply.clone(), changes), cause);
    }
    assert_unknown(&call, status, &reply["body"], "unknown member");
    assert_unknown(&call, status, &exchange(&world, AUTHENTICATED).2, "another request");
}

#[test]
fn a_refusal_inside_a_good_envelope_has_a_mac() {
    let mut world = World::new();
    world.callee.roots.clear();
    let (call, status, reply) = exchange(&world, AUTHENTICATED);
    let answer = call.pending.read_answer(status, &json::to_bytes(&reply)).unwrap();
    assert_eq!((status, answer.refusal.unwrap().0.as_str()), (403, "UNTRUSTED_DELEGATION_ROOT"));
    assert!(answer.authenticated && answer.record.is_none());
}

#[test]
fn a_bad_envelope_gets_a_plain_400_and_its_request_is_not_run() {
    let world = World::new();
    let bytes = world.call(AUTHENTICATED).bytes;
    let good: Value = serde_json::from_slice(&bytes).unwrap();
    for changes in [
        json!({"peer": ChannelSecret::generate().public()}),
        json!({"profile": "other"}),
        json!({"recipient": "00".repeat(32)}),
        json!({"session": "00"}),
        json!({"note": 1}),
        json!({"request": with(good["request"].clone(), json!({"n": 1.5}))}),
    ] {
        let (status, body) = serve(&world, &json::to_bytes(&with(good.clone(), changes)), AUTHENTICATED.binding);
        assert_eq!((status, &body["error"]["code"]), (400, &json!("RESPONSE_AUTHENTICATION_FAILED")));
    }
    assert_eq!(serve(&world, &bytes, AUTHENTICATED.binding).0, 200);
}
