//! The extension's vectors, which a separate implementation in Python made.

use ca2ad_profile::{
    Result,
    chain::Chain,
    challenge::Challenges,
    crypto::{ChannelSecret, SecretKey, SigningKey},
    extension::{data, resumption::Greeting, task::REQUEST_REL},
    inbound::Decision,
    json,
    message::Binding,
    offer::{Assurance, EvidenceVerifier, Expected, NoVerifier, Offer, Role},
    policy::Policy,
    verdict::Verdict,
};
use serde_json::{Value, json};

use crate::fixture::*;

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../vectors/extension.json")).unwrap()
}

fn cases(section: &str) -> Vec<Value> {
    let cases = vectors()[section].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn secret(name: &str) -> SecretKey {
    SecretKey::from_slice(&bytes(&vectors()["keys"][format!("{name}_hex")])).unwrap()
}

fn callee() -> Agent {
    let config = &vectors()["callee"];
    let mut callee = Agent::trusting(&SigningKey::from_seed(&secret("root")));
    assert_eq!(json!([callee.roots, callee.now]), json!([config["trusted_roots"], config["now"]]));
    callee.key = SigningKey::from_seed(&secret("callee"));
    callee.channel = ChannelSecret::new(secret("callee_channel"));
    callee.challenges = Challenges::new(SecretKey::from_slice(&bytes(&config["challenge_secret_hex"])).unwrap());
    callee.policy = Policy::allow_list(serde_json::from_value(config["allow"].clone()).unwrap());
    callee
}

/// Returns the value if the case expects one.
#[track_caller]
fn as_expected<T>(case: &Value, result: Result<T>) -> Option<T> {
    let verdict = result.as_ref().map_or_else(|error| error.code.name(), |_| "ok");
    assert_eq!(verdict, case["expect"], "{}: {:?}", case["name"], result.as_ref().err());
    result.ok()
}

#[test]
fn bound_ids_match_the_vectors() {
    for case in cases("chains") {
        let chain = Chain::from_values(case["chain"].as_array().unwrap()).unwrap();
        assert_eq!(json!(chain.digest()), case["digest"]);
        as_expected(&case, chain.verify(&trust(&callee().roots)));
    }
}

#[test]
fn greetings_and_their_answers_match_the_vectors() {
    /// The vectors hold no evidence, only what it must bind.
    struct Binds(Vec<u8>);
    impl EvidenceVerifier for Binds {
        fn verify(&self, offer: &Offer) -> Result<Assurance> {
            assert_eq!(offer.report_data(offer.signer())?.to_vec(), self.0);
            Ok(Assurance::Simulated)
        }
    }
    for case in cases("greetings") {
        let nonce = case["nonce"].as_str().unwrap();
        let received = Greeting::read(nonce).unwrap();
        let Greeting { random, time_ms, resumes, renews, caller_channel_key, .. } = received.greeting;
        let fields = json!({
            "random_hex": hex::encode(random), "time_ms": time_ms, "resumes": resumes, "renews": renews,
            "caller_channel_key": caller_channel_key,
        });
        assert_eq!(fields, case["greeting"]);
        let (caller, callee) = (SigningKey::from_seed(&secret("caller")), SigningKey::from_seed(&secret("callee")));
        let named = case["callee"].as_str().map(|key| key.parse().unwrap());
        assert!(received.is_genuine(callee.public()));
        assert_eq!(received.is_genuine(caller.public()), named.is_none());
        assert_eq!(received.greeting.to_nonce(&caller, named), nonce);

        let verifier = &Binds(bytes(&case["report_data_hex"]));
        let expected = Expected { role: Role::Callee, nonce, at_least: Assurance::Simulated, verifier };
        let appraised = Offer::from_value(&case["offer"]).unwrap().appraise(&expected).unwrap();
        assert_eq!(json!(appraised.identity().unwrap().digest(appraised.channel_key())), case["node_digest"]);
        assert_eq!(appraised.offer().to_value(), case["offer"]);
    }
}

#[test]
fn signed_offers_match_the_vectors() {
    for case in cases("offers") {
        let (role, nonce) = (case["role"].as_str().unwrap(), case["nonce"].as_str().unwrap());
        let expected =
            Expected { role: role.parse().unwrap(), nonce, at_least: Assurance::Software, verifier: &NoVerifier };
        let appraised = Offer::from_value(&case["offer"]).and_then(|offer| offer.appraise(&expected));
        let Some(appraised) = as_expected(&case, appraised) else { continue };
        let key = SigningKey::from_seed(&secret(role));
        let ours = appraised.identity().unwrap().sign(appraised.offer().clone(), &key);
        assert_eq!(&ours, appraised.offer());
        assert_eq!(json::to_value(&ours.signature)["signature"], json!(key.sign(&bytes(&case["signed_hex"]))));
    }
}

#[test]
fn requests_match_the_vectors() {
    for case in cases("requests") {
        let (decision, responder) = callee().decide(&json::to_bytes(&case["message"]), Binding::A2a);
        let result = match decision {
            Decision::Admitted(admitted) => Ok(admitted),
            Decision::Denied(denial) => Err(denial.error),
            Decision::Plain | Decision::Rejected(_) => panic!("{} earned no record", case["name"]),
        };
        let Some(admitted) = as_expected(&case, result) else { continue };
        let trace = admitted.hop.trace.as_ref().unwrap();
        let request = trace.referenced(REQUEST_REL).next().flatten().unwrap();
        assert_eq!(request, ca2ad_profile::crypto::Digest::of(&json::tagged("ca2ad/request/v1", &case["statement"])));
        assert_eq!([request.0, trace.hash().0].concat(), bytes(&case["box"]["aad_hex"]));
        let ours = json!({
            "request_digest": request,
            "trace_hash": trace.hash(),
            "call_id": admitted.hop.call_id,
            "payload_hex": admitted.payload.as_ref().map(hex::encode),
            "verdict": serde_json::from_slice::<Value>(&responder.write(&Verdict::accepted(&admitted.hop))).unwrap(),
        });
        for (name, value) in ours.as_object().unwrap() {
            assert_eq!(Some(value), case.get(name), "{}: {name}", case["name"]);
        }
    }
}

#[test]
fn replies_match_the_vectors() {
    for case in cases("replies") {
        let request = cases("requests").into_iter().find(|request| request["name"] == case["request"]).unwrap();
        let admitted = callee().admits(&json::to_bytes(&request["message"]));
        let (secret, record) = (admitted.reply.unwrap(), admitted.hop.record.hash());
        let mut sealer = secret.clone().into_sealer(record, bytes(&case["nonce_hex"]).try_into().unwrap());
        let mut opener = secret.into_opener(record);
        let (mut plaintexts, mut complete) = (vec![], false);
        let result = case["chunks_hex"].as_array().unwrap().iter().map(bytes).try_for_each(|chunk| {
            let (plaintext, last) = opener.open(&chunk)?;
            assert_eq!(sealer.seal(&plaintext, last), Ok(chunk));
            plaintexts.push(hex::encode(plaintext));
            complete = last;
            Ok(())
        });
        as_expected(&case, result);
        assert_eq!(json!([plaintexts, complete]), json!([case["plaintexts_hex"], case["complete"]]));
    }
}

#[test]
fn data_boxes_match_the_vectors() {
    for case in cases("data_boxes") {
        let opened = data::open(&callee().channel, &bytes(&case["aad_hex"]), &bytes(&case["box_hex"]));
        assert_eq!(json!(as_expected(&case, opened).map(hex::encode)), case["plaintext_hex"]);
    }
}
