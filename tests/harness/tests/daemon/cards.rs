//! An agent's own card, and the cards of its peers.

use std::fs;

use ca2ad_profile::text::to_b64u;
use find_peer_request::By;

use crate::{pins::demand, support::*};

async fn card_of(agent: &Client) -> Vec<u8> {
    agent.get_card(default()).await.unwrap().card
}

async fn verify(agent: &Client, card: &[u8]) -> Rpc<VerifiedCard> {
    let request = VerifyCardRequest { peer_name: "researcher".into(), card: card.to_vec(), ..default() };
    Ok(agent.verify_card(request).await?.card.unwrap())
}

fn jwk(key: &SigningKey) -> Vec<u8> {
    bytes(&json!({"kty": "OKP", "crv": "Ed25519", "x": to_b64u(&key.public().0)}))
}

#[tokio::test]
async fn the_card_holds_the_declarations_and_verifies_under_the_pinned_identity_alone() {
    let mut card = sample_card();
    card["capabilities"]["extensions"] = json!([{"uri": EXTENSION, "params": {"identity": "someone else"}}]);
    let mut pair = Pair::start_with(|_, callee| callee.give_card("researcher", &card)).await;
    assert_eq!(code(pair.planner.get_card(default()).await), "NOT_FOUND");
    let card = card_of(&pair.researcher).await;
    let expected = json!([
        {"uri": PROFILE, "params": {"require_caller_attestation": "none"}},
        {"uri": EXTENSION, "params": {"identity": pair.researcher.key().await}},
    ]);
    assert_eq!(parse(&verify(&pair.planner, &card).await.unwrap().payload)["capabilities"]["extensions"], expected);

    let renamed = edited(&card, |card| card["name"] = json!("Another"));
    for forged in [renamed, signed_card(&SigningKey::generate(), json!({})), bytes(&sample_card()), b"[".into()] {
        assert_eq!(code(verify(&pair.planner, &forged).await), "INVALID_CARD");
        let start = StartHandshakeRequest { peer_name: "researcher".into(), card: forged, ..default() };
        assert_eq!(code(pair.planner.start_handshake(start).await), "INVALID_CARD");
    }
    let padded = verify(&pair.planner, &edited(&card, |card| card["note"] = json!("trust me"))).await.unwrap();
    assert!(padded.unsigned_members.contains(&"note".into()) && find(&padded.payload, b"trust me").is_none());

    demand(&mut pair, json!({"assurance": "software"})).await;
    assert_mentions(&verify(&pair.planner, &card).await.unwrap_err().message, "no card_keys or identity");
}

#[tokio::test]
async fn a_card_is_in_the_config_digest_and_follows_reloads_and_rotations() {
    let mut node = Node::new(json!({"one": {}}));
    node.give_card("one", &sample_card());
    node.start().await;
    let (agent, before, mut card) = (node.client("one"), node.status().await.config_digest, sample_card());
    card["version"] = json!("3");
    node.give_card("one", &card);
    assert_ne!(node.reload().await.unwrap().config_digest, before);
    card["skills"][0]["id"] = json!(7);
    node.give_card("one", &card);
    assert_mentions(&node.reload().await.unwrap_err().message, "agent-card.json: card.skills[0].id must be a string");

    agent.rotate_identity(RotateIdentityRequest { agent: "one".into() }).await.unwrap();
    let verified = ca2ad_a2a::card::verify(&card_of(&agent).await, &[agent.key().await.into()]).unwrap();
    assert_eq!((&verified.content["version"], verified.terms.identity), (&json!("3"), Some(agent.key().await)));
}

#[tokio::test]
async fn a_loaded_card_is_tied_to_a_subject_or_a_certificate() {
    let mut pair = Pair::start_with(|caller, _| caller.give_card("planner", &sample_card())).await;
    assert_eq!(admitted_search(&pair).await.1.peer_name, "");
    let (shop, certificate) = (SigningKey::generate(), Digest::of(b"a certificate").to_string());
    fs::write(pair.callee.path("planner.json"), card_of(&pair.planner).await).unwrap();
    fs::write(pair.callee.path("shop.json"), signed_card(&shop, json!({}))).unwrap();
    fs::write(pair.callee.path("shop.jwk"), jwk(&shop)).unwrap();
    let identity = pair.planner.key().await;
    let peers = json!({
        "alias": {"identity": identity},
        "planner": {"identity": identity, "card": "planner.json"},
        "shop": {"card": "shop.json", "card_keys": "shop.jwk", "client_certificates": [certificate.to_uppercase()]},
    });
    pair.callee.config["agents"]["researcher"]["peers"] = peers.clone();
    pair.callee.reload().await.unwrap();

    let found = async |by| pair.researcher.find_peer(FindPeerRequest { by: Some(by), ..default() }).await;
    let planner = found(By::PeerName(admitted_search(&pair).await.1.peer_name)).await.unwrap();
    assert_eq!((planner.peer_name.as_str(), planner.card.unwrap().form.as_str()), ("planner", "text"));
    let shop = found(By::ClientCertificate(certificate.clone())).await.unwrap();
    assert_eq!((shop.peer_name.as_str(), &parse(&shop.card.unwrap().payload)["name"]), ("shop", &json!("Atlas")));
    assert_eq!(code(found(By::ClientCertificate(Digest::of(b"another").to_string())).await), "UNKNOWN_PEER");

    let stranger = SigningKey::generate();
    fs::write(pair.callee.path("stranger.json"), signed_card(&stranger, json!({"identity": identity}))).unwrap();
    for (extra, cause) in [
        (json!({"card": "shop.json"}), "card needs card_keys or identity"),
        (json!({"card": "planner.json", "card_keys": "shop.jwk"}), "no signature verifies"),
        (json!({"card": "stranger.json", "identity": stranger.public()}), "the card names the identity"),
        (json!({"client_certificates": [certificate]}), "extra and shop both have the client certificate"),
        (peers["planner"].clone(), "extra and planner both have the identity"),
    ] {
        pair.callee.config["agents"]["researcher"]["peers"]["extra"] = extra;
        assert_mentions(&pair.callee.reload().await.unwrap_err().message, cause);
    }
}

#[tokio::test]
async fn a_card_holds_an_unpinned_software_peer_to_its_identity_and_measurements() {
    let (mut pair, operator) = (Pair::start().await, SigningKey::generate());
    fs::write(pair.caller.path("operator.jwk"), jwk(&operator)).unwrap();
    demand(&mut pair, json!({"assurance": "software", "card_keys": "operator.jwk"})).await;
    let appraise = async |params, strip: bool| {
        let card = signed_card(&operator, params);
        let start = StartHandshakeRequest { peer_name: "researcher".into(), card, ..default() };
        let StartHandshakeResponse { handshake, nonce } = pair.planner.start_handshake(start).await.unwrap();
        let offer = pair.researcher.offer(OfferRequest { nonce, ..default() }).await.unwrap().offer;
        let offer = if strip { edited(&offer, |offer| drop(remove(offer, EXTENSION))) } else { offer };
        pair.planner.appraise_offer(AppraiseOfferRequest { handshake, offer, ..default() }).await
    };
    let own = json!({"identity": pair.researcher.key().await});
    appraise(own.clone(), false).await.unwrap();
    assert_mentions(&appraise(own, true).await.unwrap_err().message, "which its card names");
    let other = json!({"identity": operator.public()});
    assert_mentions(&appraise(other, false).await.unwrap_err().message, "which its card names");

    let offer = parse(&pair.researcher.offer(OfferRequest { nonce: "n".into(), ..default() }).await.unwrap().offer);
    let offer = ca2ad_profile::offer::Offer::from_value(&offer).unwrap();
    let claimed = json!({"measurements": [{"platform": offer.platform, "measurement": offer.measurement}]});
    assert_mentions(&appraise(claimed, false).await.unwrap_err().message, "the offer has no evidence");
}
