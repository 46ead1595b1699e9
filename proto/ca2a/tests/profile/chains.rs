//! P-4.

use ca2ad_profile::{
    Code,
    chain::{Chain, Moment, SignatureCache, Trust},
    credential::{Credential, Terms},
    crypto::{PublicKey, Signature, SigningKey},
    json,
};
use serde_json::{Value, json};

use crate::fixture::*;

/// The neutral point. With it as `R` and a zero `S`, a signature fits every message.
const SMALL_ORDER: &str = "0100000000000000000000000000000000000000000000000000000000000000";

fn with_leaf(world: &World, changes: Value) -> Chain {
    world.grant.extended(reissue(world.chain.leaf(), &world.planner.key, changes)).unwrap()
}

fn windowed(world: &World) -> Chain {
    let parent = Terms { not_after: Some(NOW + 10), ..terms(&world.planner.key, &["read", "write"]) };
    let child = Terms { not_before: Some(NOW - 10), ..terms(&world.caller.key, &["read"]) };
    Chain::issue(&world.root, parent).unwrap().delegate(&world.planner.key, child).unwrap()
}

fn verify_at(chain: &Chain, time: u64) -> ca2ad_profile::Result<()> {
    chain.verify(&Trust { at: Moment::Audit(time), ..trust(&[chain.root_key()]) }).map(drop)
}

#[test]
fn a_narrowing_chain_verifies() {
    let world = World::new();
    let chain = world.chain.delegate(&world.caller.key, terms(&world.callee.key, &["read"])).unwrap();
    assert_eq!(chain.to_bytes(), ca2ad_profile::json::canonical_of(&chain));
    let read_back = Chain::from_file(chain.to_bytes()).unwrap();
    assert_eq!(verify(&read_back).unwrap().leaf().body().scope, scope(&["read"]));
}

#[test]
fn a_chain_is_valid_from_its_first_second_to_its_last() {
    let chain = windowed(&World::new());
    assert_eq!((chain.starts_at(), chain.expires_at()), (Some(NOW - 10), Some(NOW + 10)));
    assert_eq!([NOW - 10, NOW + 10].map(|time| verify_at(&chain, time)), [Ok(()), Ok(())]);
}

#[test]
fn an_expired_hop_ends_the_chain() {
    assert_refused(verify_at(&windowed(&World::new()), NOW + 11), Code::Expired, "hop 0");
}

#[test]
fn a_hop_that_is_not_yet_valid_is_refused() {
    assert_refused(verify_at(&windowed(&World::new()), NOW - 11), Code::NotYetValid, "hop 1");
}

#[test]
fn only_the_first_issuer_counts_as_a_root() {
    let world = World::new();
    assert_refused(world.chain.verify(&trust(&[])), Code::UntrustedRoot, "not trusted");
    assert_refused(world.chain.verify(&trust(&[world.planner.key.public()])), Code::UntrustedRoot, "not trusted");
}

#[test]
fn an_altered_or_unsigned_credential_is_refused() {
    let world = World::new();
    let mut leaf = with(json::to_value(world.chain.leaf()), json!({"scope": ["admin"]}));
    let altered = world.grant.extended(Credential::from_value(&leaf).unwrap()).unwrap();
    assert_refused(verify(&altered), Code::InvalidCredential, "signature does not verify");
    leaf.as_object_mut().unwrap().remove("signature");
    assert_refused(Credential::from_value(&leaf), Code::InvalidCredential, "signature is missing");
}

#[test]
fn no_hop_can_widen_its_scope() {
    let world = World::new();
    let widened = with_leaf(&world, json!({"scope": ["launch", "read"]}));
    assert_refused(verify(&widened), Code::ScopeEscalation, "'launch'");
    let narrowed_again = widened.delegate(&world.caller.key, terms(&world.callee.key, &["read"])).unwrap();
    assert_refused(verify(&narrowed_again), Code::ScopeEscalation, "hop 1");
}

#[test]
fn a_hop_must_follow_its_parent() {
    let world = World::new();
    assert_refused(verify(&with_leaf(&world, json!({"parent_id": "other"}))), Code::BrokenLink, "parent_id");
    assert_refused(verify(&with_leaf(&world, json!({"depth": 2}))), Code::BrokenLink, "depth 2");
    let by_stranger = reissue(world.chain.leaf(), &SigningKey::generate(), json!({}));
    assert_refused(verify(&world.grant.extended(by_stranger).unwrap()), Code::BrokenLink, "previous subject");
    for changes in [json!({"depth": 1}), json!({"parent_id": "other"})] {
        let root = reissue(world.grant.leaf(), &world.root, changes);
        assert_refused(verify(&chain_of(&[&root])), Code::BrokenLink, "a root");
    }
    assert_refused(Chain::from_values(&[]), Code::BrokenLink, "empty");
}

#[test]
fn a_chain_deeper_than_the_maximum_is_refused() {
    let chain = World::new().chain;
    let at_most = |max_depth| chain.verify(&Trust { max_depth, ..trust(&[chain.root_key()]) });
    assert!(at_most(1).is_ok());
    assert_refused(at_most(0), Code::DepthExceeded, "maximum of 0");
}

#[test]
fn an_id_cannot_repeat_within_a_chain() {
    let world = World::new();
    let chain = with_leaf(&world, json!({"credential_id": world.grant.leaf().body().credential_id}));
    assert_refused(verify(&chain), Code::CredentialReplay, "used twice");
}

#[test]
fn a_key_under_which_anyone_can_sign_is_refused() {
    let world = World::new();
    let weak: PublicKey = SMALL_ORDER.parse().unwrap();
    let universal: Signature = format!("{SMALL_ORDER}{}", "00".repeat(32)).parse().unwrap();
    assert!(!weak.verifies(b"anything", &universal));
    assert_refused(verify(&with_leaf(&world, json!({"subject": weak}))), Code::InvalidCredential, "usable");
    let to_weak = Terms { subject: weak, ..terms(&world.root, &["read"]) };
    assert_refused(Chain::issue(&world.root, to_weak), Code::InvalidCredential, "usable");
}

#[test]
fn an_integer_that_canonical_json_would_round_is_refused() {
    let world = World::new();
    assert!(verify(&with_leaf(&world, json!({"not_after": json::MAX_INT}))).is_ok());
    let beyond = json::MAX_INT + 1;
    assert_refused(verify(&with_leaf(&world, json!({"not_after": beyond}))), Code::InvalidCredential, "2^53");
    let endless = Terms { not_after: Some(beyond), ..terms(&world.root, &["read"]) };
    assert_refused(Chain::issue(&world.root, endless), Code::InvalidCredential, "2^53");
}

#[test]
fn a_credential_has_one_spelling() {
    let good = json::to_value(World::new().chain.leaf());
    for (changes, cause) in [
        (json!({"note": 1}), "unknown member 'note'"),
        (json!({"scope": []}), "scope is empty"),
        (json!({"scope": [""]}), "a capability"),
        (json!({"scope": ["read", "read"]}), "repeats"),
        (json!({"depth": 1.0}), "depth"),
        (json!({"credential_id": ""}), "credential_id"),
        (json!({"not_after": null}), "not_after"),
        (json!({"not_before": 2, "not_after": 1}), "is after"),
        (json!({"signature": good["signature"].as_str().unwrap().to_uppercase()}), "lower-case"),
    ] {
        assert_refused(Credential::from_value(&with(good.clone(), changes)), Code::InvalidCredential, cause);
    }
}

#[test]
fn nothing_is_issued_that_would_not_verify() {
    let world = World::new();
    let wider = world.chain.delegate(&world.caller.key, terms(&world.callee.key, &["admin"]));
    assert_refused(wider, Code::ScopeEscalation, "'admin'");
    let not_the_holder = world.chain.delegate(&world.planner.key, terms(&world.callee.key, &["read"]));
    assert_refused(not_the_holder, Code::BrokenLink, "previous subject");
}

#[test]
fn a_remembered_chain_is_spared_only_its_signatures() {
    let world = World::new();
    let (chain, cache, roots) = (windowed(&world), SignatureCache::default(), [world.root.public()]);
    let cached = Trust { cache: Some(&cache), ..trust(&roots) };
    chain.verify(&cached).unwrap();
    assert_refused(chain.verify(&Trust { at: Moment::Live(NOW + 11), ..cached }), Code::Expired, "expired");
    assert_refused(chain.verify(&Trust { roots: &[], ..cached }), Code::UntrustedRoot, "not trusted");
    let mut forged = json::to_value(&chain);
    forged[1]["signature"] = forged[0]["signature"].clone();
    let forged = Chain::from_values(forged.as_array().unwrap()).unwrap();
    for _ in 0..2 {
        assert_refused(forged.verify(&cached), Code::InvalidCredential, "signature");
    }
}
