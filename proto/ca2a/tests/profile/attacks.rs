//! The four attacks that the profile alone lets through. Each test shows the attack work against
//! the profile alone, and then fail against our ids or our extension.

use ca2ad_profile::{Code, chain::Chain, credential::Credential, message::Request};
use serde_json::json;

use crate::fixture::*;

/// The credential under an id such as the reference would issue.
fn unbound(world: &World) -> Credential {
    reissue(world.chain.leaf(), &world.planner.key, json!({"credential_id": "child"}))
}

/// The planner, who may call too, sends the caller's box in a request of its own.
fn lift(world: &World, victim: &Request, plan: Plan<'_>) -> Vec<u8> {
    let mut own = parse_request(&plan.call(&world.planner, &world.grant, &world.callee).unwrap().bytes);
    own.sealed_payload.clone_from(&victim.sealed_payload);
    prove(&mut own, &world.planner, &world.callee);
    to_bytes(&own)
}

#[test]
fn a_lifted_task_box_does_not_open() {
    let world = World::new();
    assert_eq!(world.callee.admits(&lift(&world, &world.request(BASIC), BASIC)).payload.as_deref(), Some(PAYLOAD));

    let victim = world.request(EXTENDED);
    for plan in [BASIC, EXTENDED] {
        world.callee.denies(&lift(&world, &victim, plan), Code::SealedChannel);
    }
    // Nor does it help to take the challenge and the TRACE record along.
    let mut whole = Request { chain: world.grant.clone(), ..victim };
    prove(&mut whole, &world.planner, &world.callee);
    world.callee.denies(&to_bytes(&whole), Code::TraceInvalid);
}

#[test]
fn a_reference_box_opens_only_once() {
    let world = World::new();
    let victim = world.request(BASIC);
    world.callee.admits(&to_bytes(&victim));
    assert!(world.callee.denies(&lift(&world, &victim, BASIC), Code::SealedChannel).error.message.contains("already"));
}

#[test]
fn a_child_with_our_id_cannot_move_under_another_root() {
    let world = World::new();
    let other_root = Agent::trusting(&world.root).key;
    let same_id_and_subject = reissue(world.grant.leaf(), &other_root, json!({}));
    assert!(verify(&chain_of(&[&same_id_and_subject, &unbound(&world)])).is_ok());
    assert_refused(
        verify(&chain_of(&[&same_id_and_subject, world.chain.leaf()])),
        Code::BrokenLink,
        "different parent",
    );
}

#[test]
fn a_reissued_parent_does_not_revive_a_child_with_our_id() {
    let mut world = World::new();
    let holder = Agent::trusting(&world.root);
    let ours = world.chain.delegate(&world.caller.key, terms(&holder.key, &["read"])).unwrap();
    let theirs = reissue(ours.leaf(), &world.caller.key, json!({"credential_id": "grandchild"}));
    world.callee.revoked.insert(world.chain.leaf().digest(), world.root.public(), NOW);
    let reissued = reissue(world.chain.leaf(), &world.planner.key, json!({"not_before": 1}));
    let present = |middle: &Credential, leaf: &Credential| {
        let mut request = parse_request(&BASIC.call(&holder, &ours, &world.callee).unwrap().bytes);
        request.chain = chain_of(&[world.grant.leaf(), middle, leaf]);
        prove(&mut request, &holder, &world.callee);
        to_bytes(&request)
    };
    world.callee.rejects(&present(world.chain.leaf(), ours.leaf()), Code::Revoked);
    world.callee.admits(&present(&reissued, &theirs));
    world.callee.rejects(&present(&reissued, ours.leaf()), Code::BrokenLink);
}

#[test]
fn a_request_with_the_extension_fits_no_other_grant() {
    let world = World::new();
    let wider = reissue(world.chain.leaf(), &world.planner.key, json!({"scope": ["admin", "read", "write"]}));
    let swap = |request: &mut Request| request.chain = world.grant.extended(wider.clone()).unwrap();
    assert!(world.callee.admits(&world.tampered(BASIC, swap)).hop.record.scope.contains("admin"));

    world.callee.denies(&world.tampered(EXTENDED, swap), Code::TraceInvalid);
    let stripped = world.tampered(EXTENDED, |request| {
        swap(request);
        request.attachment = None;
    });
    world.callee.denies(&stripped, Code::SealedChannel);
}

#[test]
fn an_id_with_our_prefix_must_have_our_form() {
    let world = World::new();
    let (parent, random) = (world.grant.leaf().digest().bare(), "0".repeat(32));
    let under = |id: String| -> Chain {
        world.grant.extended(reissue(world.chain.leaf(), &world.planner.key, json!({"credential_id": id}))).unwrap()
    };
    assert!(verify(&under(format!("ca2ad1.{parent}.{random}"))).is_ok());
    for id in [format!("ca2ad1.root.{random}"), format!("ca2ad1.{parent}"), format!("ca2ad1.{parent}.{random}0")] {
        assert_refused(verify(&under(id)), Code::BrokenLink, "binds it");
    }
}
