//! Offers without evidence, which pass only on an appraisal that is still kept.

use std::time::Duration;

use ca2ad_profile::{
    crypto::{ChannelSecret, Digest},
    extension::resumption::Greeting,
    revocation::Statement,
};
use ca2ad_tests::{code, now, task, wait_for};
use tokio::time::sleep;

use super::*;

const NOT_KEPT: &str = "resumes no appraisal";

#[tokio::test]
async fn an_offer_without_evidence_passes_only_after_one_with_it() {
    for honest in both_platforms() {
        let (judge, peer) = (Judge::of(&honest).await, Mimic::new(honest));
        for role in ROLES {
            assert_refused(judge.hear_resumption(role, &peer).await, NOT_KEPT);
            assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
            assert_eq!(judge.hear_resumption(role, &peer).await, Ok(true));
        }
    }
}

#[tokio::test]
async fn a_resumption_must_be_what_was_appraised() {
    let honest = Firmware::tdx();
    let (judge, mut peer, other) = (Judge::of(&honest).await, Mimic::new(honest.clone()), Mimic::new(honest));
    for role in ROLES {
        assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
        let changes: [fn(&mut Offer); 3] = [
            |offer| offer.measurement = format!("sha384:{}", "ab".repeat(48)),
            |offer| offer.platform = "sev-snp".into(),
            |offer| {
                offer.channel_key = ChannelSecret::generate().public();
                offer.attested_key = offer.channel_key.to_string();
            },
        ];
        for change in changes {
            let changed = |nonce: &str| {
                let mut offer = peer.claim(nonce, role);
                change(&mut offer);
                peer.sign(offer)
            };
            assert_refused(judge.hear(role, &peer, changed).await, NOT_KEPT);
        }
        assert_refused(judge.hear(role, &other, |nonce| other.sign(peer.claim(nonce, role))).await, NOT_KEPT);
        assert_refused(judge.hear(role, &peer, |nonce| peer.claim(nonce, role)).await, NOT_KEPT);
        assert_refused(judge.hear(role, &peer, |_| peer.sign(peer.claim("earlier", role))).await, "not ours");
        assert_eq!(judge.hear_resumption(role, &peer).await, Ok(true));
    }
    peer.config_digest = Digest::of(b"another config");
    assert_refused(judge.hear_resumption(Role::Callee, &peer).await, NOT_KEPT);
}

#[tokio::test]
async fn a_resuming_caller_must_hold_the_key_and_answer_the_calls_own_challenge() {
    let honest = Firmware::tdx();
    let (judge, mut peer, role) = (Judge::of(&honest).await, Mimic::new(honest), Role::Caller);
    assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
    let other = judge.agent.issue_challenge(IssueChallengeRequest::default()).await.unwrap().challenge;
    assert_refused(judge.hear(role, &peer, |_| peer.sign(peer.claim(&other, role))).await, "not ours");

    // An operator may have seen the identity key, and never the channel key.
    let kept = std::mem::replace(&mut peer.channel, ChannelSecret::generate()).public();
    let keyless =
        |nonce: &str| peer.sign(Offer { channel_key: kept, attested_key: kept.to_string(), ..peer.claim(nonce, role) });
    assert_refused(judge.hear(role, &peer, keyless).await, "possession");
}

#[tokio::test]
async fn new_evidence_is_appraised_even_while_older_evidence_is_kept() {
    let honest = Firmware::tdx();
    let (judge, mut peer) = (Judge::of(&honest).await, Mimic::new(honest.clone()));
    for role in ROLES {
        assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
    }
    peer.firmware = changed(&honest, |_| {}, |tdx| tdx.set_old_tcb());
    for role in ROLES {
        assert_refused(judge.hear_evidence(role, &peer).await, "the tcb_status check failed");
    }
}

#[tokio::test]
async fn a_change_of_policy_or_collateral_and_a_restart_each_end_every_appraisal() {
    let honest = Firmware::tdx();
    let (mut judge, peer) = (Judge::of(&honest).await, Mimic::new(honest.clone()));
    for event in ["policy", "collateral", "restart"] {
        for role in ROLES {
            assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
        }
        let handle = judge.appraise(|nonce| peer.sign(peer.claim(nonce, Role::Callee))).await.unwrap().peer;
        match event {
            "policy" => {
                fs::write(judge.node.path("policy.toml"), honest.policy() + "# edited\n").unwrap();
                assert!(judge.node.reload().await.unwrap().changed);
            }
            "collateral" => assert!(judge.add(honest.collateral()).await.unwrap().changed),
            _ => judge.node.restart().await,
        }
        let call = PrepareCallRequest { peer: handle, ..task("search", b"") };
        assert_eq!(code(judge.agent.prepare_call(call).await), "UNKNOWN_HANDLE");
        for role in ROLES {
            assert_refused(judge.hear_resumption(role, &peer).await, NOT_KEPT);
        }
    }
}

#[tokio::test]
async fn revoking_the_chain_that_brought_evidence_ends_its_appraisal() {
    let honest = Firmware::tdx();
    let (judge, peer, role) = (Judge::of(&honest).await, Mimic::new(honest), Role::Caller);
    let first = judge.root.issue(peer.key.public(), &["search", "write"]);
    assert_eq!(judge.admit(&peer, &first, |nonce| peer.offer(nonce, role)).await, Ok(false));
    assert_eq!(judge.hear_resumption(role, &peer).await, Ok(true));

    let revocations = json::to_bytes(&Statement::sign_for_leaf(&judge.root.key, &first, now()).unwrap());
    judge.agent.import_revocations(ImportRevocationsRequest { revocations, ..Default::default() }).await.unwrap();
    assert_refused(judge.hear_resumption(role, &peer).await, NOT_KEPT);
    assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
    assert_eq!(judge.hear_resumption(role, &peer).await, Ok(true));
}

#[tokio::test]
async fn a_callers_appraisal_ends_with_its_lifetime() {
    let honest = Firmware::tdx();
    let judge = Judge::with(&honest, |config| config["limits"] = json!({"resumption_lifetime": "1ms"})).await;
    let peer = Mimic::new(honest);
    // More than once, since a sweep that happens to come between would hide a missing check.
    for _ in 0..3 {
        assert_eq!(judge.hear_evidence(Role::Caller, &peer).await, Ok(false));
        sleep(Duration::from_millis(1)).await;
        assert_refused(judge.hear_resumption(Role::Caller, &peer).await, NOT_KEPT);
    }
}

#[tokio::test]
async fn a_callees_appraisal_ends_with_its_lifetime() {
    let honest = Firmware::tdx();
    let judge = Judge::with(&honest, |config| config["limits"] = json!({"resumption_lifetime": "2s"})).await;
    assert_callees_appraisal_ends(&judge, &Mimic::new(honest), async { sleep(Duration::from_secs(2)).await }).await;
}

#[tokio::test]
async fn every_appraisal_ends_with_its_collateral() {
    let honest = Firmware::tdx();
    let (judge, expiry) = (Judge::of(&honest).await, now() + 5);
    let peer = Mimic::new(changed(&honest, |_| {}, |tdx| tdx.tcb_info.next_update = expiry));
    assert_eq!(judge.hear_evidence(Role::Caller, &peer).await, Ok(false));
    let expired = wait_for("the TCB info to expire", async || (now() > expiry).then_some(()));
    assert_callees_appraisal_ends(&judge, &peer, expired).await;
    assert_refused(judge.hear_resumption(Role::Caller, &peer).await, NOT_KEPT);
}

/// For a handle, for a handshake that began in time, and for a new one.
async fn assert_callees_appraisal_ends(judge: &Judge, peer: &Mimic, end: impl Future) {
    let handle = judge.appraise(|nonce| peer.offer(nonce, Role::Callee)).await.unwrap().peer;
    let early = judge.handshake().await;
    end.await;

    let call = PrepareCallRequest { peer: handle, ..task("search", b"") };
    assert_eq!(code(judge.agent.prepare_call(call).await), "UNKNOWN_HANDLE");
    let offer = json::to_bytes(&peer.sign(peer.claim(&early.nonce, Role::Callee)).to_value());
    let late = AppraiseOfferRequest { handshake: early.handshake, offer, ..Default::default() };
    assert_eq!(code(judge.agent.appraise_offer(late).await), "ATTESTATION_FAILED");
    assert_refused(judge.hear_resumption(Role::Callee, peer).await, NOT_KEPT);
}

#[tokio::test]
async fn a_greeting_is_signed_for_the_callee_once_that_is_known() {
    let honest = Firmware::tdx();
    let (judge, peer, other) = (Judge::of(&honest).await, Mimic::new(honest.clone()), Mimic::new(honest));
    assert_eq!(judge.hear_evidence(Role::Callee, &peer).await, Ok(false));
    let received = Greeting::read(&judge.handshake().await.nonce).unwrap();
    assert_eq!([&peer, &other].map(|callee| received.is_genuine(callee.key.public())), [true, false]);
}
