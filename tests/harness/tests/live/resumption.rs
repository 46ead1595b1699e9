//! What calls cost in reports.

use std::{sync::Arc, time::Duration};

use ca2ad_profile::{
    crypto::SigningKey,
    extension::resumption::{EVIDENCE_GRACE, Greeting},
    json,
    offer::{Offer, Role},
    revocation::Statement,
};
use ca2ad_tests::{Firmware, Mimic, code, now, wait_for};
use tokio::{task::JoinSet, time::sleep};

use super::*;

#[tokio::test]
async fn many_calls_cost_one_report_for_each_guest() {
    for (a, b, cost) in [("sev-snp", "tdx", [1, 1]), ("tdx", SOFTWARE, [1, 0]), (SOFTWARE, "sev-snp", [0, 1])] {
        let world = World::start(a, b).await;
        let calls = async {
            for index in 0..20 {
                let Exchange { appraised, prepared, admitted, .. } = world.call().await;
                assert_eq!(appraised.resumed, b != SOFTWARE && index > 0);
                assert_eq!(has_evidence(&prepared), a != SOFTWARE && index == 0);
                assert_eq!(admitted.caller_assurance() == Assurance::Simulated, a != SOFTWARE);
            }
        };
        assert_eq!(world.cost(calls).await, cost);
    }
}

#[tokio::test]
async fn calls_that_start_together_share_one_report_a_side() {
    let world = Arc::new(World::start("tdx --delay 100ms", "tdx --delay 100ms").await);
    let call = |world: Arc<World>| async move { world.call().await };
    let calls = async { JoinSet::from_iter((0..64).map(|_| call(world.clone()))).join_all().await };
    assert_eq!(world.cost(calls).await, [1, 1]);
    // The caller's chain, and five members of its evidence.
    assert_eq!(world.b.bodies("document").await.len(), 6);
}

#[tokio::test]
async fn a_handshake_that_fails_passes_its_turn_to_just_one_other() {
    let world = World::start(SOFTWARE, "tdx").await;
    let StartHandshakeResponse { handshake, .. } = handshake(&world).await;
    let appraise = |a: Client, b: Client| async move { a.appraise(&b).await.unwrap() };
    let waiting = JoinSet::from_iter((0..8).map(|_| appraise(world.a.agent.clone(), world.b.agent.clone())));
    let fail = async {
        sleep(Duration::from_millis(200)).await;
        let request = AppraiseOfferRequest { handshake, offer: b"{}".into(), ..Default::default() };
        assert_eq!(code(world.a.agent.appraise_offer(request).await), "TRANSPORT_ERROR");
        waiting.join_all().await
    };
    assert_eq!(world.cost(fail).await, [0, 1]);
}

#[tokio::test]
async fn calls_on_one_handle_cost_one_report_a_side() {
    let world = World::start("tdx", "sev-snp").await;
    let calls = async {
        let peer = world.a.agent.appraise(&world.b.agent).await.unwrap().peer;
        for index in 0..20 {
            let (prepared, decision) = world.send(&peer).await;
            assert_eq!(has_evidence(&prepared), index == 0);
            world.a.agent.finish(&prepared, admitted(decision).verdict).await.unwrap();
        }
    };
    assert_eq!(world.cost(calls).await, [1, 1]);
}

#[tokio::test]
async fn a_report_for_a_stale_challenge_spoils_no_other_call() {
    let world = World::start("tdx", SOFTWARE).await;
    let peer = world.a.agent.appraise(&world.b.agent).await.unwrap().peer;
    let stale = format!("v1.{}.{}.{}", now() - 600, "0".repeat(32), "0".repeat(64));
    refused(world.send_with(&peer, stale).await.1, "HOLDER_PROOF_INVALID", "challenge");
    admitted(world.send(&peer).await.1);
}

#[tokio::test]
async fn after_whatever_ends_an_appraisal_the_next_call_brings_evidence() {
    let mut world = World::start("tdx", "tdx").await;
    let vendor = Simulator::start("sev-snp").await;
    for guest in [&mut world.a, &mut world.b] {
        guest.settings()["peers"]["c"] = json!({"evidence_policy": vendor.file("policy.toml")});
        guest.reload().await;
    }
    world.call().await;
    for event in ["a reloads", "b reloads", "a restarts", "b restarts", "a fetches", "b fetches", "b revokes"] {
        match event {
            "a reloads" => world.a.reload().await,
            "b reloads" => world.b.reload().await,
            "a restarts" => world.a.node.restart().await,
            "b restarts" => world.b.node.restart().await,
            "a fetches" => world.a.fetch_for(&vendor).await,
            "b fetches" => world.b.fetch_for(&vendor).await,
            _ => {
                let revocations =
                    json::to_bytes(&Statement::sign_for_leaf(&world.root.key, &world.chain, now()).unwrap());
                for guest in [&world.a, &world.b] {
                    let request = ImportRevocationsRequest { revocations: revocations.clone(), ..Default::default() };
                    guest.agent.import_revocations(request).await.unwrap();
                }
                world
                    .a
                    .agent
                    .install(&world.root.issue(world.a.agent.key().await, &["search", "write"]))
                    .await
                    .unwrap();
            }
        }
        // These two end only what `b` has kept, and the caller may send a recent report again.
        let is_one_sided = matches!(event, "b fetches" | "b revokes");
        let calls = async {
            let next = world.call().await;
            assert_eq!((next.appraised.resumed, has_evidence(&next.prepared)), (is_one_sided, true), "{event}");
            let later = world.call().await;
            assert_eq!((later.appraised.resumed, has_evidence(&later.prepared)), (true, false), "{event}");
        };
        let cost = world.cost(calls).await;
        assert!(if is_one_sided { matches!(cost, [0 | 1, 0]) } else { cost == [1, 1] }, "{event}: {cost:?}");
    }
}

#[tokio::test]
async fn each_side_ends_its_appraisals_after_its_own_lifetime() {
    let brief = || json!({"resumption_lifetime": "5s"});
    for (side, cost) in [(0, [1, 1]), (1, [1, 0])] {
        let world = World::start_with("tdx", "tdx", |a, b| [a, b][side].node.config["limits"] = brief()).await;
        world.call().await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!(world.cost(world.call()).await, cost);
    }
}

#[tokio::test]
async fn one_handshake_renews_early_while_others_resume() {
    let world = World::start_with("tdx", "tdx", |a, _| a.node.config["limits"] = json!({"resumption_lifetime": "30s"}));
    let world = world.await;
    world.call().await;
    let (renewing, greeting) = wait_for("a handshake that asks for evidence", async || {
        let started = handshake(&world).await;
        let greeting = Greeting::read(&started.nonce).unwrap().greeting;
        (greeting.renews || greeting.resumes.is_none()).then_some((started, greeting))
    })
    .await;
    assert!(greeting.resumes.is_some(), "it came only after the appraisal had ended");
    assert_eq!(world.cost(world.call()).await, [0, 0]);

    let renew = async {
        let offer = json::to_bytes(&world.b.offer(&renewing.nonce).await.unwrap());
        let request = AppraiseOfferRequest { handshake: renewing.handshake, offer, ..Default::default() };
        assert!(!world.a.agent.appraise_offer(request).await.unwrap().resumed);
        assert!(world.call().await.appraised.resumed);
    };
    assert_eq!(world.cost(renew).await, [1, 1]);
}

#[tokio::test]
async fn a_renewal_that_gets_no_report_still_resumes() {
    let world = World::start(SOFTWARE, "tdx").await;
    world.call().await;
    let (key, kept) = (SigningKey::generate(), Greeting::read(&handshake(&world).await.nonce).unwrap().greeting);
    let renewal = Greeting { renews: true, caller: key.public(), ..kept }.to_nonce(&key, None);
    assert!(world.b.offer(&renewal).await.unwrap()["attestation"]["raw_evidence"].is_string());
    world.b.simulator().set_faults("--fail EIO:always");
    let claims = world.b.offer(&renewal).await.unwrap()["attestation"].take();
    assert_eq!((&claims["platform"], claims.get("raw_evidence")), (&json!("tdx"), None));
}

#[tokio::test]
async fn only_an_authenticated_refusal_costs_a_report() {
    let mut world = World::start("tdx", SOFTWARE).await;
    let peer = world.call().await.appraised.peer;
    world.b.reload().await;
    for is_genuine in [false, false, true] {
        let exchange = async {
            let (prepared, decision) = world.send(&peer).await;
            let mut verdict = refused(decision, "ATTESTATION_FAILED", "resumes no appraisal").verdict.unwrap();
            if !is_genuine {
                // Without its receipt it is what anyone on the path could write.
                verdict.body = String::from_utf8(verdict.body).unwrap().replace("\"receipt\"", "\"other\"").into();
            }
            assert_eq!(world.a.agent.finish(&prepared, Some(verdict)).await.unwrap().authenticated, is_genuine);
        };
        assert_eq!(world.cost(exchange).await, [0, 0]);
    }
    assert_eq!(world.a.bodies("call").await.len(), 4, "nothing was prepared again");
    assert_eq!(world.cost(async { admitted(world.send(&peer).await.1) }).await, [1, 0]);
}

/// It needs no simulator, and is here because it takes a minute.
#[tokio::test]
async fn a_callers_evidence_serves_until_the_grace_after_its_challenge() {
    let (root, mut callee, peer) = (Root::generate(), Guest::new("b", SOFTWARE).await, Mimic::new(Firmware::tdx()));
    fs::write(callee.node.path("policy.toml"), peer.firmware.policy()).unwrap();
    callee.settings()["trusted_roots"] = json!([root.public()]);
    callee.settings()["caller_evidence_policy"] = json!("policy.toml");
    callee.node.config["limits"] = json!({"challenge_lifetime": "3s"});
    callee.node.start().await;

    let challenge = callee.agent.issue_challenge(IssueChallengeRequest::default()).await.unwrap().challenge;
    let send = async || {
        let theirs = Offer::from_value(&callee.offer("nonce").await.unwrap()).unwrap();
        let chain = root.issue(peer.key.public(), &["search"]);
        let request = peer.request(&chain, theirs, peer.offer(&challenge, Role::Caller));
        callee.agent.decide(Binding::Reference, &request).await.unwrap()
    };
    sleep(Duration::from_secs(4)).await;
    admitted(send().await);
    sleep(Duration::from_secs(EVIDENCE_GRACE)).await;
    refused(send().await, "ATTESTATION_FAILED", "not ours");
}

async fn handshake(world: &World) -> StartHandshakeResponse {
    let request = StartHandshakeRequest { peer_name: "b".into(), ..Default::default() };
    world.a.agent.start_handshake(request).await.unwrap()
}
