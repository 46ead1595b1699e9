use ca2ad_a2a::card::{self, CardError, Form, PinnedKey, Problem, Template, VerifiedCard};
use ca2ad_profile::{
    crypto::{SecretKey, SigningKey},
    extension, json,
    text::to_b64u,
};
use serde_json::{Value, json};

use crate::assert_mentions;

pub fn key() -> SigningKey {
    SigningKey::from_seed(&SecretKey::from_slice(&[7; 32]).unwrap())
}

pub fn sample(versions: &[&str]) -> Value {
    let interface =
        |version| json!({"url": "https://a.example", "protocolBinding": "JSONRPC", "protocolVersion": version});
    json!({
        "name": "Atlas", "description": "Finds maps.", "version": "2",
        "supportedInterfaces": Value::from_iter(versions.iter().map(interface)),
        "capabilities": {"streaming": false, "extensions": [{"uri": "urn:other", "required": false}]},
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "search", "name": "Search", "description": "By place.", "tags": ["maps"], "examples": []}],
    })
}

pub fn signed(card: &Value) -> Value {
    let ours = json!({"uri": extension::URI, "params": {"identity": key().public()}});
    json::parse_file(&Template::from_file(&json::to_bytes(card)).unwrap().sign(&[ours], &key())).unwrap()
}

pub fn verify(card: &Value) -> Result<VerifiedCard, CardError> {
    card::verify(&json::to_bytes(card), &[key().public().into()])
}

/// With a good signature in the first form, under any header.
fn signed_under(header: Value, mut card: Value) -> Value {
    let protected = to_b64u(&json::to_bytes(&header));
    let input = format!("{protected}.{}", to_b64u(&Form::payloads(&card)[0].1));
    card["signatures"] = json!([{"protected": protected, "signature": to_b64u(&key().sign(input.as_bytes()).0)}]);
    card
}

fn forms(card: &Value) -> Vec<Form> {
    let alone = |signature: &Value| {
        let mut card = card.clone();
        card["signatures"] = json!([signature]);
        verify(&card).unwrap().form
    };
    card["signatures"].as_array().unwrap().iter().map(alone).collect()
}

#[test]
fn a_card_has_one_signature_for_each_form_that_differs() {
    let mut card = sample(&["1.0"]);
    assert_eq!(forms(&signed(&card)), [Form::Text]);
    assert_eq!(forms(&signed(&sample(&["1.0", "0.3"]))), [Form::Text, Form::Sdk1, Form::Sdk03]);
    card["securityRequirements"] = json!([{"schemes": {"bearer": {"list": []}}}]);
    assert_eq!(forms(&signed(&card)), [Form::Text, Form::Sdk1]);
    assert_eq!(verify(&signed(&card)).unwrap().content["securityRequirements"], json!([{"schemes": {"bearer": {}}}]));
}

#[test]
fn a_card_of_0_3_gains_the_members_of_1_0_and_a_served_card_can_be_fed_back() {
    let mut old = sample(&[]);
    old.as_object_mut().unwrap().remove("supportedInterfaces");
    old["url"] = json!("https://a.example");
    old["securitySchemes"] = json!({"key": {"type": "apiKey", "in": "header", "name": "Key"}});
    old["skills"][0]["security"] = json!([{"key": ["read"]}]);
    let served = signed(&old);
    assert_eq!(served["supportedInterfaces"], sample(&["0.3.0"])["supportedInterfaces"]);
    assert_eq!(served["securitySchemes"]["key"]["apiKeySecurityScheme"], json!({"location": "header", "name": "Key"}));
    assert_eq!(served["skills"][0]["securityRequirements"], json!([{"schemes": {"key": {"list": ["read"]}}}]));
    assert_eq!((&served["url"], &served["skills"][0]["security"]), (&old["url"], &old["skills"][0]["security"]));
    assert_eq!(signed(&served), served);
}

#[test]
fn a_faulty_card_file_is_refused_with_its_place() {
    for (place, value, cause) in [
        ("/name", json!(null), "card.name is missing"),
        ("/skills/0/tags", json!("maps"), "card.skills[0].tags must be an array"),
        ("/capabilities", json!({"push_notifications": true}), "'push_notifications', which A2A does not define"),
        ("/capabilities/extensions", json!([{"uri": "urn:a"}, {"uri": "urn:a"}]), "declared twice"),
        ("/capabilities/extensions", json!([{"uri": "urn:a,urn:b"}]), "no header can ask for"),
        ("/supportedInterfaces/0/protocolVersion", json!("2.0"), "needs an interface"),
        ("/supportedInterfaces/0/protocolBinding", json!("json-rpc"), "must be written JSONRPC"),
        ("/supportedInterfaces/0/protocolBinding", json!("ＪＳＯＮＲＰＣ"), "must be written JSONRPC"),
        ("/url", json!("http://127.0.0.1:9999"), "url is not among supportedInterfaces"),
    ] {
        let mut card = signed(&sample(&["0.3"]));
        *card.pointer_mut(place).unwrap() = value;
        assert_mentions(Template::from_file(&json::to_bytes(&card)).unwrap_err(), cause);
    }
}

#[test]
fn a_good_signature_counts_only_under_an_acceptable_header() {
    let problem = |header| verify(&signed_under(header, sample(&["1.0"]))).err().map(|error| error.problem);
    assert_eq!(problem(json!({"alg": "EdDSA", "jku": "https://keys.invalid"})), None);
    assert_eq!(problem(json!({"alg": "EdDSA", "crit": ["exp"], "exp": 1})), Some(Problem::Algorithm));
    assert_eq!(problem(json!({"alg": "HS256"})), Some(Problem::Algorithm));
    assert_eq!(problem(json!({"alg": "ES256"})), Some(Problem::UntrustedKey));

    let mut card = signed(&sample(&["1.0"]));
    card["signatures"] = json!(vec![&card["signatures"][0]; 9]);
    assert_mentions(verify(&card).unwrap_err(), "at most 8");
}

#[test]
fn terms_that_cannot_be_read_refuse_the_card() {
    let ours = |params| json!({"uri": extension::URI, "params": params});
    for entries in [json!([ours(json!({"measurements": "any"}))]), json!([{"uri": extension::URI}, ours(json!({}))])] {
        let mut card = sample(&["1.0"]);
        card["capabilities"]["extensions"] = entries;
        assert_eq!(verify(&signed_under(json!({"alg": "EdDSA"}), card)).unwrap_err().problem, Problem::Malformed);
    }
}

#[test]
fn the_form_of_sdk_0_3_is_written_as_python_writes_it() {
    let params = json!({"\u{ff5e}": [2.0, 3, 1e16, 0.00001, 1.5e300], "\u{1f600}": "é", "empty": [{}, ""]});
    let card = json!({"url": "u", "unknown": 1, "capabilities": {"extensions": [{"params": params}]}});
    let expected = r#"{"capabilities":{"extensions":[{"params":{"\uff5e":[2.0,3,1e+16,1e-05,1.5e+300],"\ud83d\ude00":"\u00e9"}}]},"url":"u"}"#;
    assert_eq!(Form::payloads(&card), [(Form::Sdk03, expected.into())]);
}

#[test]
fn only_usable_public_keys_can_be_pinned() {
    let (good, zero) = (to_b64u(&key().public().0), to_b64u(&[0; 32]));
    for (jwk, cause) in [
        (json!({"kty": "OKP", "crv": "Ed25519", "x": good, "d": zero}), "private key"),
        (json!({"kty": "OKP", "crv": "Ed25519", "x": zero}), "not a usable"),
        (json!({"kty": "EC", "crv": "P-256", "x": good, "y": good}), "not a point"),
        (json!({"kty": "RSA", "n": to_b64u(&[255; 128]), "e": "AQAB"}), "2048 to 8192 bits"),
        (json!({"kty": "oct", "k": good}), "expected a JWK"),
        (json!({"keys": []}), "expected 1 to 16 keys"),
    ] {
        assert_mentions(PinnedKey::from_file(&json::to_bytes(&jwk)).unwrap_err(), cause);
    }
}
