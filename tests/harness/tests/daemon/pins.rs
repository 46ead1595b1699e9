//! What a caller demands of a peer's offer.

use crate::support::*;

/// Appraises the researcher's offer after someone on the path has had it.
async fn appraise_after(pair: &Pair, meddle: impl FnOnce(&mut Value)) -> Rpc<AppraiseOfferResponse> {
    let mut request = offered(pair).await;
    request.offer = edited(&request.offer, meddle);
    pair.planner.appraise_offer(request).await
}

/// The researcher's offer as a reference callee would make it.
pub async fn appraise_stripped(pair: &Pair) -> Rpc<AppraiseOfferResponse> {
    appraise_after(pair, |offer| drop(remove(offer, EXTENSION))).await
}

async fn offered(pair: &Pair) -> AppraiseOfferRequest {
    let start = StartHandshakeRequest { peer_name: "researcher".into(), ..default() };
    let StartHandshakeResponse { handshake, nonce } = pair.planner.start_handshake(start).await.unwrap();
    let offer = pair.researcher.offer(OfferRequest { nonce, ..default() }).await.unwrap().offer;
    AppraiseOfferRequest { handshake, offer, ..default() }
}

pub async fn demand(pair: &mut Pair, peer: Value) {
    pair.caller.config["agents"]["planner"]["peers"]["researcher"] = peer;
    pair.caller.reload().await.unwrap();
}

#[tokio::test]
async fn an_appraisal_says_who_answered_and_whether_the_config_named_them() {
    let mut pair = Pair::start().await;
    let (status, researcher) = (pair.callee.status().await, pair.researcher.description().await);
    let appraised = pair.planner.appraise(&pair.researcher).await.unwrap();
    assert_eq!((appraised.assurance(), appraised.channel_key), (Assurance::Software, researcher.channel_key));
    let identity = PeerIdentity {
        identity_key: researcher.identity_key,
        pinned: true,
        log_id: status.log_id,
        config_digest: status.config_digest,
    };
    assert_eq!(appraised.identity.as_ref(), Some(&identity));

    let signed = parse(&offered(&pair).await.offer)[EXTENSION].take();
    assert_eq!(signed["log_key"], status.log_key);
    assert_eq!(signed["boot_entry"], get_entry(&pair.callee.client(""), 0).await.unwrap().hash);

    demand(&mut pair, json!({"assurance": "software"})).await;
    let appraised = pair.planner.appraise(&pair.researcher).await.unwrap();
    assert_eq!(appraised.identity, Some(PeerIdentity { pinned: false, ..identity }));
}

#[tokio::test]
async fn another_node_cannot_answer_for_a_pinned_identity() {
    let pair = Pair::start().await;
    let impostor = Node::serving(json!({"researcher": {}})).await;
    assert_eq!(code(pair.planner.appraise(&impostor.client("researcher")).await), "ATTESTATION_FAILED");

    let own_key = json!(impostor.client("researcher").description().await.channel_key);
    let swapped = appraise_after(&pair, |offer| {
        offer["channel_public_key"] = own_key.clone();
        offer["attestation"]["public_key"] = own_key;
    });
    assert_eq!(code(swapped.await), "ATTESTATION_FAILED");
    assert_eq!(bodies(&pair.planner, "appraisal").await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_pinned_config_digest_refuses_a_peer_that_has_changed_its_config() {
    let mut pair = Pair::start().await;
    let digests = [Digest::of(b"another").to_string(), pair.callee.status().await.config_digest];
    demand(&mut pair, json!({"assurance": "software", "config_digests": digests})).await;
    pair.planner.appraise(&pair.researcher).await.unwrap();
    pair.callee.config["agents"]["researcher"]["allow"] = json!(["search", "write"]);
    pair.callee.reload().await.unwrap();
    assert_eq!(code(pair.planner.appraise(&pair.researcher).await), "ATTESTATION_FAILED");
}

#[tokio::test]
async fn software_is_refused_unless_the_config_accepts_it() {
    let mut pair = Pair::start().await;
    for peer in [json!({}), json!({"assurance": "hardware"}), json!({"assurance": "simulated"})] {
        demand(&mut pair, peer).await;
        assert_eq!(code(pair.planner.appraise(&pair.researcher).await), "ATTESTATION_FAILED");
        let claiming_hardware = appraise_after(&pair, |offer| {
            remove(offer, EXTENSION);
            offer["attestation"]["platform"] = json!("sev-snp");
            offer["attestation"]["raw_evidence"] = json!("AAAA");
        });
        assert_eq!(code(claiming_hardware.await), "ATTESTATION_FAILED");
    }
}

#[tokio::test]
async fn every_pin_refuses_an_offer_stripped_of_the_extension() {
    let mut pair = Pair::start().await;
    for (pin, value) in [
        ("identity", json!(pair.researcher.key().await)),
        ("config_digests", json!([pair.callee.status().await.config_digest])),
        ("require_extension", json!(true)),
    ] {
        demand(&mut pair, json!({"assurance": "software", pin: value})).await;
        assert_eq!(code(appraise_stripped(&pair).await), "ATTESTATION_FAILED", "{pin}");
        pair.planner.appraise(&pair.researcher).await.unwrap();
    }
}

#[tokio::test]
async fn a_peer_without_the_extension_gets_only_what_the_reference_understands() {
    let mut pair = Pair::start().await;
    pair.caller.config["agents"]["planner"]["delegation"] = free_delegation();
    demand(&mut pair, json!({"assurance": "software", "mutual": true})).await;
    let appraised = appraise_stripped(&pair).await.unwrap();
    assert_eq!(appraised.identity, None);
    let unanswerable = appraise_after(&pair, |offer| drop([EXTENSION, "challenge"].map(|key| remove(offer, key))));
    assert_eq!(code(unanswerable.await), "ATTESTATION_FAILED");
    assert_eq!(code(seal_to_peer(&pair.planner, &appraised.peer, b"data").await), "EXTENSION_REQUIRED");
    let request = PrepareCallRequest { peer: appraised.peer, ..search() };
    let onward = Some(Onward { scope: strings(&["search"]), ..default() });
    assert_eq!(
        code(pair.planner.prepare_call(PrepareCallRequest { onward, ..request.clone() }).await),
        "EXTENSION_REQUIRED"
    );

    let prepared = pair.planner.prepare_call(request).await.unwrap();
    assert_eq!(find(&prepared.message, EXTENSION.as_bytes()), None);
    let admitted = admitted(&pair.researcher, &prepared.message).await;
    assert_eq!((admitted.payload(), admitted.caller_assurance()), (&b"question"[..], Assurance::Software));
    assert!(!pair.planner.finish(&prepared, admitted.verdict).await.unwrap().authenticated);
}

#[tokio::test]
async fn a_handshake_takes_one_offer_which_must_answer_its_nonce() {
    let pair = Pair::start().await;
    let (first, second, third) = (offered(&pair).await, offered(&pair).await, offered(&pair).await);
    pair.planner.appraise_offer(first.clone()).await.unwrap();
    let replayed = AppraiseOfferRequest { offer: first.offer.clone(), ..second.clone() };
    assert_eq!(code(pair.planner.appraise_offer(replayed).await), "ATTESTATION_FAILED");
    let garbled = AppraiseOfferRequest { offer: b"<html>".into(), ..third.clone() };
    assert_eq!(code(pair.planner.appraise_offer(garbled).await), "TRANSPORT_ERROR");
    for used in [first, second, third] {
        assert_eq!(code(pair.planner.appraise_offer(used).await), "UNKNOWN_HANDLE");
    }
}

#[tokio::test]
async fn a_handshake_is_held_to_the_config_in_force_when_its_offer_arrives() {
    let mut pair = Pair::start().await;
    let request = offered(&pair).await;
    demand(&mut pair, json!({"assurance": "hardware"})).await;
    let refusal = code(pair.planner.appraise_offer(request).await);
    assert!(["ATTESTATION_FAILED", "UNKNOWN_HANDLE"].contains(&refusal.as_str()), "{refusal}");
}

#[tokio::test]
async fn only_a_configured_peer_can_be_called() {
    let pair = Pair::start().await;
    assert_eq!(pair.planner.description().await.peers, ["researcher"]);
    assert_eq!(code(pair.planner.appraise(&pair.callee.client("stranger")).await), "UNKNOWN_PEER");
}

#[tokio::test]
async fn an_offer_takes_a_nonce_of_1_to_256_characters_and_records_nothing() {
    let node = Node::serving(json!({"one": {}})).await;
    let agent = node.client("one");
    let offer = async |length| agent.offer(OfferRequest { nonce: "é".repeat(length), ..default() }).await;
    for length in [1, 256] {
        assert_eq!(parse(&offer(length).await.unwrap().offer)["attestation"]["nonce"], "é".repeat(length));
    }
    for length in [0, 257] {
        assert_eq!(code(offer(length).await), "INVALID_ARGUMENT");
    }
    assert_eq!(checkpoint(&node).await.size, 1);
}
