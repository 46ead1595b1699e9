//! Signed offers, the TRACE record on each hop, onward credentials and data boxes.

use ca2ad_profile::{
    Code,
    credential::{Credential, Terms},
    crypto::{ChannelSecret, Digest, SigningKey},
    extension::{self, data},
    link::LinkPath,
    message::Request,
    offer::Offer,
    outbound::Lineage,
    trace::{TracePath, TraceRecord},
};
use serde_json::{Value, json};

use crate::fixture::*;

type Change<'a> = &'a dyn Fn(&mut Request);

const MUTUAL: Plan<'static> = Plan { mutual: true, ..EXTENDED };

fn onward(world: &World, terms: Terms) -> Credential {
    Credential::issue(&world.caller.key, Some(world.chain.leaf()), terms).unwrap()
}

fn resign_trace(request: &mut Request, key: &SigningKey, change: impl FnOnce(&mut Value)) {
    let record = &mut request.attachment.as_mut().unwrap().trace_record;
    record.as_object_mut().unwrap().remove("signature");
    record["cnf"]["jwk"]["x"] = ca2ad_profile::text::to_b64u(&key.public().0).into();
    change(record);
    *record = TraceRecord::sign(record.take(), key).unwrap().value().clone();
}

#[test]
fn an_identity_signature_covers_the_whole_offer() {
    let world = World::new();
    let good = world.callee.sign_offer(world.callee.unsigned_offer());
    assert_eq!(appraise(&good.to_value()).unwrap().identity().unwrap().identity, world.callee.key.public());

    let (key, digest) = (world.planner.key.public(), Digest::of(b"other"));
    let claims = json!({"identity": key, "log_key": key, "log_id": "0".repeat(32), "boot_entry": digest, "config_digest": digest, "receipts": false});
    for (name, claim) in claims.as_object().unwrap() {
        let mut offer = good.to_value();
        offer[extension::URI][name] = claim.clone();
        assert_refused(appraise(&offer), Code::AttestationFailed, "identity signature");
    }
    let unsigned = world.callee.unsigned_offer();
    let signed_as = |other: Offer| Offer { signature: world.callee.sign_offer(other).signature, ..unsigned.clone() };
    for other in [
        Offer { channel_key: world.planner.channel.public(), ..unsigned.clone() },
        Offer { platform: "tdx".to_owned(), ..unsigned.clone() },
        Offer { measurement: "other".to_owned(), ..unsigned.clone() },
        Offer { nonce: "other".to_owned(), ..unsigned.clone() },
        Offer { role: "caller".parse().unwrap(), ..unsigned.clone() },
        Offer { challenge: None, ..unsigned.clone() },
    ] {
        assert_refused(appraise(&signed_as(other).to_value()), Code::AttestationFailed, "identity signature");
    }
}

#[test]
fn a_callee_refuses_a_call_made_on_anothers_signature_over_its_offer() {
    let world = World::new();
    let adopted = world.planner.sign_offer(world.callee.unsigned_offer());
    world.callee.denies(&EXTENDED.answer(&world.caller, &world.chain, adopted).unwrap().bytes, Code::TraceInvalid);
}

#[test]
fn the_extension_is_used_only_with_a_peer_that_signed_its_offer() {
    let world = World::new();
    assert!(!String::from_utf8(world.call(BASIC).bytes).unwrap().contains(extension::URI));
    let [basic, extended] = [BASIC, EXTENDED].map(|plan| world.callee.admits(&world.call(plan).bytes));
    assert!(!basic.hop.uses_extension && basic.hop.trace.is_none() && basic.reply.is_none());
    assert!(extended.hop.uses_extension && extended.hop.trace.is_some() && extended.reply.is_some());
}

#[test]
fn a_callee_can_require_the_extension() {
    let mut world = World::new();
    world.callee.require_extension = true;
    world.callee.denies(&world.call(BASIC).bytes, Code::ExtensionRequired);
    world.callee.admits(&world.call(EXTENDED).bytes);
}

#[test]
fn a_request_stripped_of_the_extension_or_of_its_box_is_denied() {
    let world = World::new();
    let empty = Plan { payload: None, ..EXTENDED };
    world.callee.denies(&world.tampered(empty.clone(), |request| request.attachment = None), Code::SealedChannel);
    world.callee.denies(&world.dishonest(empty, |request| request.sealed_payload = None), Code::SealedChannel);
}

#[test]
fn a_caller_offer_is_signed_by_the_leaf_subject() {
    let world = World::new();
    let caller = world.callee.admits(&world.call(MUTUAL).bytes).hop.caller.unwrap();
    assert_eq!(caller.identity().unwrap().identity, world.caller.key.public());
    let stripped = world.tampered(MUTUAL, |request| request.caller_offer.as_mut().unwrap().signature = None);
    world.callee.denies(&stripped, Code::AttestationFailed);
    for extension in [false, true] {
        let adopted = world.tampered(Plan { extension, ..MUTUAL }, |request| {
            request.caller_offer = request.caller_offer.take().map(|offer| world.planner.sign_offer(offer));
        });
        world.callee.denies(&adopted, Code::AttestationFailed);
    }
}

#[test]
fn the_trace_record_must_be_the_leaf_subjects_and_for_this_request() {
    let world = World::new();
    let (caller, earlier) = (&world.caller.key, world.request(EXTENDED).attachment);
    let other_credential = json!({"parent_record_hash": Digest::of(b""), "credential_id": "other"});
    let twice = |record: &mut Value| record["references"] = json!([record["references"][0], record["references"][0]]);
    let changes: [(Change<'_>, &str); 6] = [
        (&|request| request.attachment.as_mut().unwrap().trace_record["iat"] = json!(NOW + 1), "signature"),
        (&|request| resign_trace(request, &world.planner.key, |_| ()), "leaf subject"),
        (&|request| request.attachment.clone_from(&earlier), "another request"),
        (&|request| resign_trace(request, caller, |record| record["references"] = json!([])), "another request"),
        (&|request| resign_trace(request, caller, twice), "another request"),
        (
            &|request| resign_trace(request, caller, |record| record["delegation"] = other_credential.clone()),
            "another credential",
        ),
    ];
    for (change, cause) in changes {
        let denial = world.callee.denies(&world.tampered(EXTENDED, change), Code::TraceInvalid);
        assert!(denial.error.message.contains(cause), "{}", denial.error);
        assert!(denial.hop.trace.is_none());
    }
}

#[test]
fn a_task_box_opens_only_beside_its_own_trace_record() {
    let world = World::new();
    let relabel = |record: &mut Value| record["data_class"] = json!("public");
    let bytes = world.tampered(EXTENDED, |request| resign_trace(request, &world.caller.key, relabel));
    world.callee.denies(&bytes, Code::SealedChannel);
}

#[test]
fn a_refusal_keeps_the_callers_trace_record() {
    let world = World::new();
    let call = world.call(Plan { capability: "write", ..EXTENDED });
    assert_eq!(world.callee.denies(&call.bytes, Code::ScopeNotPermitted).hop.trace, Some(call.trace));
}

#[test]
fn three_hops_with_onward_credentials_leave_both_lineages_whole() {
    let World { root, planner, caller, callee, grant, .. } = World::new();
    let agents = [planner, caller, callee, Agent::trusting(&root)];
    let (mut chain, mut parent, mut links, mut traces) = (grant, None, vec![], vec![]);
    for (hop, pair) in agents.windows(2).enumerate() {
        let onward = Credential::issue(&pair[0].key, Some(chain.leaf()), terms(&pair[1].key, &["read"])).unwrap();
        let plan = Plan { record_id: &format!("hop {hop}"), onward: (hop < 2).then_some(&onward), parent, ..MUTUAL };
        let admitted = pair[1].admits(&plan.call(&pair[0], &chain, &pair[1]).unwrap().bytes);
        let trace = admitted.hop.trace.unwrap();
        parent = Some(Lineage { link: admitted.hop.record.hash(), trace: Some(trace.hash()) });
        links.push(admitted.hop.record.to_wire());
        traces.push(trace.value().clone());
        chain = admitted.onward.map_or(chain, |onward| (*onward).clone());
    }
    let chain = verify(&chain).unwrap();
    assert_eq!(chain.credentials().len(), 3);
    LinkPath::verify(&links).unwrap().cross_check(&chain).unwrap();
    TracePath::verify(&traces, &agents.map(|agent| agent.key.public()), NOW, None)
        .unwrap()
        .cross_check(&chain)
        .unwrap();
}

#[test]
fn an_onward_credential_must_extend_the_chain_to_the_callee() {
    let world = World::new();
    let good = onward(&world, terms(&world.callee.key, &["read"]));
    for (credential, code) in [
        (onward(&world, terms(&world.planner.key, &["read"])), Code::InvalidCredential),
        (onward(&world, Terms { not_after: Some(NOW - 1), ..terms(&world.callee.key, &["read"]) }), Code::Expired),
        (reissue(&good, &world.caller.key, json!({"scope": ["admin"]})), Code::ScopeEscalation),
        (reissue(&good, &world.planner.key, json!({})), Code::BrokenLink),
    ] {
        world.callee.denies(&world.call(Plan { onward: Some(&credential), ..EXTENDED }).bytes, code);
    }
}

#[test]
fn an_onward_credential_may_be_deeper_than_the_callee_admits() {
    let mut world = World::new();
    world.callee.max_depth = 1;
    let credential = onward(&world, terms(&world.callee.key, &["read"]));
    let admitted = world.callee.admits(&world.call(Plan { onward: Some(&credential), ..EXTENDED }).bytes);
    assert_eq!(admitted.onward.unwrap().leaf(), &credential);
}

#[test]
fn an_onward_credential_cannot_be_added_swapped_or_removed() {
    let world = World::new();
    let [first, second] = [(); 2].map(|()| onward(&world, terms(&world.callee.key, &["read"])));
    for (sent, received) in [(None, Some(&first)), (Some(&first), Some(&second)), (Some(&first), None)] {
        let bytes = world.tampered(Plan { onward: sent, ..EXTENDED }, |request| {
            request.attachment.as_mut().unwrap().onward_credential = received.cloned();
        });
        world.callee.denies(&bytes, Code::TraceInvalid);
    }
    let to_reference = Plan { onward: Some(&first), ..BASIC }.call(&world.caller, &world.chain, &world.callee);
    assert_refused(to_reference, Code::ExtensionRequired, "onward");
}

#[test]
fn a_data_box_opens_only_with_its_key_and_context() {
    let recipient = ChannelSecret::generate();
    let sealed = data::seal(&recipient.public(), b"context", PAYLOAD).unwrap();
    assert_eq!(data::open(&recipient, b"context", &sealed).unwrap(), PAYLOAD);
    assert_refused(data::open(&recipient, b"other", &sealed), Code::SealedChannel, "context");
    assert_refused(data::open(&ChannelSecret::generate(), b"context", &sealed), Code::SealedChannel, "another key");
}

#[test]
fn a_task_box_never_opens_as_a_data_box() {
    let world = World::new();
    let call = world.call(EXTENDED);
    let request = call.trace.referenced(extension::task::REQUEST_REL).next().flatten().unwrap();
    let associated = [request.0, call.trace.hash().0].concat();
    let mut sealed = parse_request(&call.bytes).sealed_payload.unwrap();
    assert_refused(data::open(&world.callee.channel, &associated, &sealed), Code::SealedChannel, "not a data box");
    sealed[0] = 0xCB;
    assert_refused(data::open(&world.callee.channel, &associated, &sealed), Code::SealedChannel, "altered");
}
