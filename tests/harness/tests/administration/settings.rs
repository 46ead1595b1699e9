//! What a setting changes, and what it cannot.

use ca2ad_tests::{Firmware, call, sample_card, task};

use super::*;

async fn with_peer(peer: Value) -> World {
    World::start_with(|node| {
        node.config["agents"]["one"]["peers"]["two"] = peer;
        node.config["agents"]["one"]["delegation"] = json!({"to": ["two"], "scope": ["search"], "max_lifetime": "1h"});
    })
    .await
}

#[tokio::test]
async fn a_peers_identity_and_configs_are_enforced_and_delegation_follows() {
    let world = with_peer(json!({"assurance": "software"})).await;
    world.one.install(&world.root.issue(world.one.key().await, &["search"])).await.unwrap();
    let (two, config) = (world.two.key().await, world.node.status().await.config_digest);
    let delegate = async |key: PublicKey| {
        let subject = Some(delegate_request::Subject::SubjectKey(key.to_string()));
        world.one.delegate(DelegateRequest { subject, scope: vec!["search".into()], ..Default::default() }).await
    };
    assert_eq!(code(delegate(two).await), "DELEGATION_NOT_PERMITTED");
    let kept = world.one.appraise(&world.two).await.unwrap().peer;

    let other = some_key();
    world.relay.send(&format!("--group fleet --peer-identity one/two={other}")).await.unwrap();
    assert_eq!(code(world.one.appraise(&world.two).await), "ATTESTATION_FAILED");
    assert_eq!(
        code(world.one.prepare_call(PrepareCallRequest { peer: kept, ..task("search", b"") }).await),
        "UNKNOWN_HANDLE"
    );
    delegate(other).await.unwrap();

    let flags = format!("--group fleet --peer-identity one/two={two} --peer-configs one/two={}", "1".repeat(64));
    world.relay.send(&flags).await.unwrap();
    refused(world.one.appraise(&world.two).await, "ATTESTATION_FAILED", "config_digests");
    assert_eq!(code(delegate(other).await), "DELEGATION_NOT_PERMITTED");

    world.relay.send(&format!("--group fleet --peer-configs one/two={},{config}", "1".repeat(64))).await.unwrap();
    call(&world.one, &world.two, task("search", b"tides"), None).await;
    delegate(two).await.unwrap();
    assert_eq!(world.node.status().await.config_digest, config);
}

#[tokio::test]
async fn a_peers_replicas_are_enforced_and_delegation_follows() {
    let world = with_peer(json!({"assurance": "software"})).await;
    world.one.install(&world.root.issue(world.one.key().await, &["search"])).await.unwrap();
    let (two, other) = (world.two.key().await, some_key());
    let delegate = async |subject| {
        let request = DelegateRequest { subject: Some(subject), scope: vec!["search".into()], ..Default::default() };
        world.one.delegate(request).await
    };
    world.relay.send(&format!("--group fleet --peer-replicas one/two={other}")).await.unwrap();
    refused(world.one.appraise(&world.two).await, "ATTESTATION_FAILED", "pins other replicas");
    assert_eq!(
        code(delegate(delegate_request::Subject::SubjectKey(two.to_string())).await),
        "DELEGATION_NOT_PERMITTED"
    );

    world.relay.send(&format!("--group fleet --peer-replicas one/two={other},{two}")).await.unwrap();
    call(&world.one, &world.two, task("search", b"tides"), None).await;
    delegate(delegate_request::Subject::SubjectKey(two.to_string())).await.unwrap();
    refused(delegate(delegate_request::Subject::PeerName("two".into())).await, "UNKNOWN_PEER", "or several");
    refused(world.relay.send("--group fleet --peer-replicas one/two=").await, "INVALID_DOCUMENT", "1 to 256 keys");
}

#[tokio::test]
async fn a_policy_is_refused_where_an_offer_without_evidence_would_get_round_it() {
    let world = with_peer(json!({"assurance": "software"})).await;
    world.write("policy.toml", Firmware::tdx().policy());
    let sent = world.relay.send("--group fleet --peer-policy one/two=policy.toml").await;
    refused(sent, "INVALID_DOCUMENT", "evidence_policy of one/two: the peer's assurance");
    refused(
        world.relay.send("--group fleet --peer-policy one/ten=policy.toml").await,
        "INVALID_DOCUMENT",
        "no such peer",
    );
    let sent = world.relay.send("--group fleet --caller-policy one=policy.toml").await;
    refused(sent, "INVALID_DOCUMENT", "require_caller_attestation");
    let setting = Setting { agent: "one".into(), peer: None, change: Change::CallerEvidencePolicy("tdx = 1".into()) };
    refused(world.apply(Body { settings: vec![setting], ..body(1) }).await, "INVALID_DOCUMENT", "line 1");
}

#[tokio::test]
async fn card_keys_follow_the_identity_and_a_pinned_card_holds_it() {
    let mut world = World::start_with(|node| {
        fs::write(node.path("card.json"), sample_card().to_string()).unwrap();
        node.config["agents"]["two"]["card"] = json!("card.json");
        node.config["agents"]["one"]["peers"]["two"] = json!({"assurance": "software", "identity": some_key()});
    })
    .await;
    let (two, card) = (world.two.key().await, world.two.get_card(GetCardRequest::default()).await.unwrap().card);
    let request = VerifyCardRequest { peer_name: "two".into(), card: card.clone(), ..Default::default() };
    assert_eq!(code(world.one.verify_card(request.clone()).await), "INVALID_CARD");
    world.relay.send(&format!("--group fleet --peer-identity one/two={two}")).await.unwrap();
    world.one.verify_card(request).await.unwrap();

    world.write("signed.json", card);
    world.node.config["agents"]["one"]["peers"]["two"] =
        json!({"assurance": "software", "identity": two, "card": "signed.json"});
    world.node.reload().await.unwrap();
    assert!(world.warnings().await.contains("the stored setting identity of one/two does not count"));
    let sent = world.relay.send(&format!("--group fleet --peer-identity one/two={}", some_key())).await;
    refused(sent, "INVALID_DOCUMENT", "pins the peer's card");
}

#[tokio::test]
async fn between_targets_the_setting_that_was_signed_last_counts() {
    let mut world = World::start().await;
    let (target, [first, second]) = (Target::Node(world.log_id().await), [some_key(), some_key()]);
    world.apply(Body { issued_at: now() - 100, ..trusting(900, first) }).await.unwrap();
    let earlier = Body { target: target.clone(), issued_at: now() - 200, ..trusting(1000, some_key()) };
    refused(
        world.apply(earlier).await,
        "DOCUMENT_SUPERSEDED",
        "serial 900 for group:fleet set trusted_roots of one later",
    );
    world.apply(Body { target, ..trusting(1, second) }).await.unwrap();
    world.apply(body(901)).await.unwrap();
    world.node.restart().await;
    assert_eq!(world.roots_of_one().await, [second]);
}

#[tokio::test]
async fn a_bad_administrator_table_stops_the_start() {
    let key = some_key();
    let cases = [
        (json!({}), "missing field `key`"),
        (json!({"key": "00".repeat(32)}), "not a usable"),
        (json!({"key": key, "groups": ["a b"]}), "administrator.groups: 'a b'"),
        (json!({"key": key, "groups": vec!["a"; 17]}), "more than 16"),
        (json!({"key": key, "serial": 1}), "unknown field"),
    ];
    for (table, cause) in cases {
        let mut node = Node::new(json!({}));
        node.config["administrator"] = table;
        let exit = node.try_start().await.unwrap_err();
        assert!(exit.stderr.contains(cause), "{cause}: {exit:?}");
    }
}
