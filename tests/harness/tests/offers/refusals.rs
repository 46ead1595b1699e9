//! Offers with evidence, each wrong in one way.

use ca2ad_evidence::limits::PEER_COLLATERAL_ITEMS;
use ca2ad_profile::{crypto::Digest, offer};
use ca2ad_sim::{snp, tdx, x509::Certificate};

use super::*;

const UNBOUND: &str = "the report_data check failed";

#[tokio::test]
async fn a_guest_outside_the_policy_is_refused_in_both_roles() {
    for honest in both_platforms() {
        let judge = Judge::of(&honest).await;
        let is_snp = matches!(honest, Firmware::Snp(_));
        let cases = [
            (changed(&honest, |snp| snp.report.measurement[0] ^= 1, |tdx| tdx.quote.body.mrtd[0] ^= 1), "measurement"),
            (
                changed(
                    &honest,
                    |snp| snp.report.policy |= snp::POLICY_DEBUG,
                    |tdx| tdx.quote.body.td_attributes |= tdx::ATTRIBUTE_DEBUG,
                ),
                "debug",
            ),
            (
                changed(&honest, |snp| snp.set_tcb(snp::Tcb::old(snp.product)), tdx::Guest::set_old_tcb),
                if is_snp { "tcb_floor" } else { "tcb_status" },
            ),
            // The same keys, in a root certificate that the policy does not name.
            (changed(&honest, |snp| snp.ark.serial += 1, |tdx| tdx.root.serial += 1), "root"),
            (if is_snp { Firmware::tdx() } else { Firmware::snp() }, "platform"),
        ];
        for role in ROLES {
            for (firmware, check) in &cases {
                let verdict = judge.hear_evidence(role, &Mimic::new(firmware.clone())).await;
                assert_refused(verdict, &format!("the {check} check failed"));
            }
            assert_eq!(judge.hear_evidence(role, &Mimic::new(honest.clone())).await, Ok(false));
        }
    }
}

#[tokio::test]
async fn a_false_claim_of_a_measurement_is_refused() {
    for honest in both_platforms() {
        let (judge, peer) = (Judge::of(&honest).await, Mimic::new(honest));
        for role in ROLES {
            let measurement = format!("sha384:{}", "ab".repeat(48));
            let lie = |nonce: &str| peer.sign(Offer { measurement, ..peer.offer(nonce, role) });
            assert_refused(judge.hear(role, &peer, lie).await, "claims the measurement");
            assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
        }
    }
}

#[tokio::test]
async fn evidence_for_another_key_role_or_nonce_is_refused() {
    for honest in both_platforms() {
        let (judge, peer, victim) = (Judge::of(&honest).await, Mimic::new(honest.clone()), Mimic::new(honest));
        for (role, other_role) in [(Role::Callee, Role::Caller), (Role::Caller, Role::Callee)] {
            let with =
                |nonce: &str, source: Offer| peer.sign(Offer { evidence: source.evidence, ..peer.claim(nonce, role) });
            assert_refused(judge.hear(role, &peer, |nonce| with(nonce, victim.offer(nonce, role))).await, UNBOUND);
            assert_refused(judge.hear(role, &peer, |nonce| with(nonce, peer.offer(nonce, other_role))).await, UNBOUND);
            assert_refused(judge.hear(role, &peer, |nonce| with(nonce, peer.offer("earlier", role))).await, UNBOUND);

            let own_key =
                |nonce: &str| peer.sign(Offer { channel_key: peer.channel.public(), ..victim.offer(nonce, role) });
            assert_refused(judge.hear(role, &peer, own_key).await, "for another key");
            assert_refused(judge.hear(role, &peer, |nonce| peer.offer(nonce, other_role)).await, "the other role");
            assert_refused(judge.hear(role, &peer, |_| peer.offer("earlier", role)).await, "not ours");
            assert_eq!(judge.hear(role, &peer, |nonce| with(nonce, peer.offer(nonce, role))).await, Ok(false));
        }
    }
}

#[tokio::test]
async fn a_callees_offer_is_refused_under_another_identity_or_config_or_under_none() {
    for honest in both_platforms() {
        let (judge, relay, mut peer) = (Judge::of(&honest).await, Mimic::new(honest.clone()), Mimic::new(honest));
        let role = Role::Callee;
        assert_refused(judge.hear(role, &relay, |nonce| relay.sign(peer.offer(nonce, role))).await, UNBOUND);
        let stripped = |nonce: &str| Offer { signature: None, ..peer.offer(nonce, role) };
        assert_refused(judge.hear(role, &relay, stripped).await, UNBOUND);
        // What an operator who has seen the identity key could do.
        let other_config = |nonce: &str| {
            let genuine = peer.offer(nonce, role);
            peer.config_digest = Digest::of(b"a stricter config");
            peer.sign(genuine)
        };
        assert_refused(judge.hear(role, &relay, other_config).await, UNBOUND);
        assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
    }
}

#[tokio::test]
async fn a_callers_offer_is_refused_from_anyone_who_lacks_its_key() {
    let honest = Firmware::tdx();
    let (judge, relay, victim) = (Judge::of(&honest).await, Mimic::new(honest.clone()), Mimic::new(honest));
    let role = Role::Caller;
    assert_refused(judge.hear(role, &relay, |nonce| victim.offer(nonce, role)).await, "did not sign the offer");
    assert_refused(judge.hear(role, &relay, |nonce| relay.sign(victim.offer(nonce, role))).await, "possession");
    assert_eq!(judge.count("document").await, 2, "only the relay's two chains are stored");
    let resumes = |nonce: &str| relay.sign(victim.claim(nonce, role));
    assert_refused(judge.hear(role, &relay, resumes).await, "resumes no appraisal");
    assert_eq!(judge.hear_evidence(role, &victim).await, Ok(false));
}

#[tokio::test]
async fn a_downgrade_to_software_is_refused_even_of_a_peer_that_has_passed() {
    let honest = Firmware::tdx();
    let (judge, peer) = (Judge::of(&honest).await, Mimic::new(honest));
    for (role, cause) in [(Role::Callee, "simulated is required"), (Role::Caller, "requires a caller with evidence")] {
        assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
        let software =
            |nonce: &str| peer.sign(Offer { platform: offer::SOFTWARE_PLATFORM.into(), ..peer.offer(nonce, role) });
        assert_refused(judge.hear(role, &peer, software).await, cause);
    }
}

#[tokio::test]
async fn simulated_evidence_does_not_pass_where_hardware_is_required() {
    for honest in both_platforms() {
        let judge = Judge::with(&honest, |config| {
            let agent = &mut config["agents"]["judge"];
            agent["require_caller_attestation"] = json!("hardware");
            agent["peers"]["peer"] = json!({"evidence_policy": "policy.toml"});
        });
        let (judge, peer) = (judge.await, Mimic::new(honest));
        assert_refused(judge.hear_evidence(Role::Callee, &peer).await, "simulated assurance, and hardware is required");
        assert_refused(judge.hear_evidence(Role::Caller, &peer).await, "requires a hardware-attested caller");
        assert_refused(judge.hear_resumption(Role::Caller, &peer).await, "requires a hardware-attested caller");
    }
}

#[tokio::test]
async fn evidence_is_refused_where_no_policy_says_what_passes() {
    let honest = Firmware::tdx();
    let judge = Judge::with(&honest, |config| {
        let agent = config["agents"]["judge"].as_object_mut().unwrap();
        agent.retain(|key, _| !key.contains("caller"));
        agent["peers"]["peer"] = json!({"assurance": "software"});
    });
    let (mut judge, peer) = (judge.await, Mimic::new(honest));
    assert_refused(judge.hear_evidence(Role::Callee, &peer).await, "gives no evidence_policy");
    assert_refused(judge.hear_evidence(Role::Caller, &peer).await, "gives no caller_evidence_policy");

    judge.node.config["agents"]["judge"]["peers"]["peer"]["evidence_policy"] = json!("policy.toml");
    assert!(judge.node.reload().await.unwrap_err().message.contains("get round evidence_policy"));
}

#[tokio::test]
async fn a_chain_of_too_many_certificates_is_refused() {
    let honest = Firmware::snp();
    let (judge, peer) = (Judge::of(&honest).await, Mimic::new(honest));
    let root = tdx::Guest::new(ca2ad_tests::now()).root;
    let chain = (0..=PEER_COLLATERAL_ITEMS as u64)
        .map(|serial| Certificate { serial, ..root.clone() }.pem())
        .collect::<String>();
    let padded = |nonce: &str| {
        let mut offer = peer.offer(nonce, Role::Callee);
        offer.evidence.insert(offer::CERTIFICATE_CHAIN, chain.into_bytes());
        offer
    };
    assert_refused(judge.hear(Role::Callee, &peer, padded).await, "at most 16 items, found 17");
}
