//! A card's measurements narrow what the caller's policy lets pass, and never widen it.

use ca2ad_tests::signed_card;

use super::*;

fn card_listing(peer: &Mimic, listed: &[&Firmware]) -> Vec<u8> {
    let entry = |firmware: &&Firmware| {
        let Offer { platform, measurement, .. } = Mimic::new((*firmware).clone()).claim("nonce", Role::Callee);
        json!({"platform": platform, "measurement": measurement})
    };
    signed_card(&peer.key, json!({"measurements": Value::from_iter(listed.iter().map(entry))}))
}

async fn hear_with_card(judge: &Judge, card: Vec<u8>, make: impl FnOnce(&str) -> Offer) -> Verdict {
    let request = StartHandshakeRequest { peer_name: "peer".into(), card, ..Default::default() };
    let StartHandshakeResponse { handshake, nonce } = judge.agent.start_handshake(request).await.unwrap();
    let offer = json::to_bytes(&make(&nonce).to_value());
    let result = judge.agent.appraise_offer(AppraiseOfferRequest { handshake, offer, ..Default::default() }).await;
    result.map(|appraised| appraised.resumed).map_err(|fault| fault.message)
}

#[tokio::test]
async fn an_offer_must_fit_the_policy_the_loaded_card_and_the_fetched_card() {
    for honest in both_platforms() {
        let other = changed(&honest, |snp| snp.report.measurement[0] ^= 1, |tdx| tdx.quote.body.mrtd[0] ^= 1);
        let mut peer = Mimic::new(honest.clone());
        let [both, only_other] = [&[&other, &honest][..], &[&other]].map(|listed| card_listing(&peer, listed));
        let pin =
            |config: &mut Value| config["agents"]["judge"]["peers"]["peer"]["identity"] = json!(peer.key.public());
        let mut judge = Judge::with(&honest, pin).await;
        let whole = |nonce: &str| peer.offer(nonce, Role::Callee);
        let resuming = |nonce: &str| peer.sign(peer.claim(nonce, Role::Callee));

        assert_refused(hear_with_card(&judge, only_other.clone(), whole).await, "its card does not list sha384:");
        assert_eq!(hear_with_card(&judge, both.clone(), whole).await, Ok(false));
        assert_eq!(hear_with_card(&judge, both.clone(), resuming).await, Ok(true));
        assert_refused(hear_with_card(&judge, only_other.clone(), resuming).await, "its card does not list");

        fs::write(judge.node.path("peer.json"), &only_other).unwrap();
        judge.node.config["agents"]["judge"]["peers"]["peer"]["card"] = json!("peer.json");
        judge.node.reload().await.unwrap();
        assert_refused(judge.hear_evidence(Role::Callee, &peer).await, "its card does not list");
        assert_refused(hear_with_card(&judge, both.clone(), whole).await, "its card does not list");

        // Both cards list this image, and the policy does not.
        peer.firmware = other;
        let verdict = hear_with_card(&judge, both, |nonce| peer.offer(nonce, Role::Callee)).await;
        assert!(verdict.as_ref().is_err_and(|message| !message.contains("card")), "{verdict:?}");
    }
}
