//! Chains that no honest signer makes, and roots under certificates.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_ap2::{
    Reason,
    jwt::hash,
    key::PrivateKey,
    trust::{Trusted, Users},
    v02::{
        Chain, Family, Order, Token, Usage,
        sign::{self, Address, Hop},
    },
};
use ca2ad_profile::{crypto::Digest, json::to_bytes, text::to_b64u};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PublicKeyData};
use serde_json::{Value, json};

pub const NOW: u64 = 1_800_000_000;

pub fn new_key() -> PrivateKey {
    PrivateKey::from_scalar(&PrivateKey::generate_scalar()).unwrap()
}

pub fn closed(amount: u64) -> Value {
    json!({
        "vct": "mandate.payment.1", "transaction_id": "t", "payee": {"id": "m", "name": "M"},
        "payment_amount": {"amount": amount, "currency": "USD"}, "payment_instrument": {"id": "c", "type": "card"},
    })
}

fn open(holder: &PrivateKey, max: u64) -> Value {
    let reference = json!({"type": "payment.reference", "conditional_transaction_id": "r"});
    let terms = json!({"constraints": [reference, {"type": "payment.amount_range", "currency": "USD", "max": max}]});
    sign::open(Family::Payment, &terms, holder.public(), NOW, NOW + 60).unwrap()
}

fn hop(previous: &str, content: Value, key: &PrivateKey) -> String {
    let address = Address { audience: "a", nonce: "n", issued_at: NOW };
    Hop::new(&Token::parse(previous).unwrap(), content, address, Digest([7; 32])).sign(key)
}

fn verify(token: &str, users: &Users) -> Result<Chain, Reason> {
    let verify = || {
        let chain = Chain::verify(&Token::parse(token)?, users, Family::Payment, NOW)?;
        chain.approved_payment(
            &Order { open_checkout_hashes: vec!["r"], ..Order::default() },
            |_| Usage::default(),
            NOW,
        )?;
        Ok(chain)
    };
    verify().map_err(|refusal: ca2ad_ap2::Refusal| refusal.reason)
}

/// A user who signs anything.
pub struct Issuer(KeyPair);

impl Issuer {
    pub fn new() -> (Self, Users) {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let (x, y) = key.der_bytes().last_chunk::<64>().unwrap().split_at(32);
        let jwk = json!({"kty": "EC", "crv": "P-256", "x": to_b64u(x), "y": to_b64u(y), "kid": "user"});
        (Self(key), Users { keys: vec![Trusted::from_jwk("user", &jwk).unwrap()], ..Users::default() })
    }

    pub fn sign_with(&self, header: Value, payload: Value, disclosures: &[String]) -> String {
        let signed = format!("{}.{}", to_b64u(&to_bytes(&header)), to_b64u(&to_bytes(&payload)));
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, self.0.serialized_der()).unwrap();
        let signature = to_b64u(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap().as_ref());
        disclosures.iter().fold(format!("{signed}.{signature}~"), |token, disclosure| token + disclosure + "~")
    }

    pub fn sign(&self, payload: Value, disclosures: &[String]) -> String {
        self.sign_with(json!({"alg": "ES256", "kid": "user"}), payload, disclosures)
    }
}

fn disclose(value: Value) -> (Value, String) {
    let text = to_b64u(&to_bytes(&json!(["salt", value])));
    (json!({"...": hash(&text)}), text)
}

#[test]
fn every_open_mandate_of_a_chain_binds_and_a_chain_has_at_most_eight_segments() {
    let ((user, users), agent) = (Issuer::new(), new_key());
    let root = |max| user.sign(json!({"delegate_payload": [open(&agent, max)]}), &[]);
    for (first, second, verdict) in [(5, 5, None), (4, 9, Some(Reason::Constraint)), (9, 4, Some(Reason::Constraint))] {
        let chain = hop(&hop(&root(first), open(&agent, second), &agent), closed(5), &agent);
        assert_eq!(verify(&chain, &users).err(), verdict);
    }
    for (middles, verdict) in [(6, None), (7, Some(Reason::Limit))] {
        let chain = (0..middles).fold(root(5), |chain, _| hop(&chain, open(&agent, 5), &agent));
        assert_eq!(verify(&hop(&chain, closed(5), &agent), &users).err(), verdict);
    }
    assert_eq!(verify(&hop(&hop(&root(5), closed(5), &agent), closed(5), &agent), &users).err(), Some(Reason::Typ));
}

#[test]
fn a_bare_credential_is_nothing_that_an_agent_may_close() {
    let ((user, users), agent) = (Issuer::new(), new_key());
    let credential = user.sign(json!({"cnf": {"jwk": agent.public().bare_jwk()}}), &[]);
    let refusal = Chain::verify_open(&Token::parse(&credential).unwrap(), &users, Family::Payment, agent.public(), NOW);
    assert_eq!(refusal.unwrap_err().reason, Reason::Vct);
}

#[test]
fn mandates_that_share_a_jwt_have_ids_of_their_own() {
    let (user, users) = Issuer::new();
    let [(one, first), (two, second)] = [1, 2].map(|amount| disclose(closed(amount)));
    let id =
        |shown: &[String]| verify(&user.sign(json!({"delegate_payload": [one, two]}), shown), &users).map(|it| it.id());
    let both = [first, second];
    assert_ne!(id(&both[..1]).unwrap(), id(&both[1..]).unwrap());
    assert_eq!(id(&both[..1]), id(&both[..1]));
    assert_eq!(id(&both), Err(Reason::Disclosure));
}

#[test]
fn disclosures_cannot_multiply_or_nest_without_end() {
    let (user, users) = Issuer::new();
    let nested = |levels, copies| {
        let (mut inner, mut disclosures) = (json!(0), Vec::new());
        for _ in 0..levels {
            let (digest, text) = disclose(inner);
            inner = json!(vec![digest; copies]);
            disclosures.push(text);
        }
        verify(&user.sign(json!({"delegate_payload": [closed(1)], "extra": inner}), &disclosures), &users).err()
    };
    assert_eq!([nested(20, 1), nested(20, 2), nested(2000, 1)], [None, Some(Reason::Disclosure), Some(Reason::Limit)]);
    let plain = user.sign(json!({"delegate_payload": [closed(1)]}), &[]);
    assert_eq!(verify(&(plain.clone() + &"AA~".repeat(5000)), &users).err(), Some(Reason::Limit));
    assert_eq!(verify(&(plain + &"A".repeat(600_000)), &users).err(), Some(Reason::Limit));
}

#[test]
fn no_changed_or_shortened_chain_verifies() {
    let ((user, users), agent) = (Issuer::new(), new_key());
    let (digest, content) = disclose(open(&agent, 5));
    let chain = hop(&user.sign(json!({"delegate_payload": [digest]}), &[content]), closed(5), &agent);
    assert!(verify(&chain, &users).is_ok());
    for at in 0..chain.len() {
        let other = if &chain[at..=at] == "A" { "B" } else { "A" };
        assert!(verify(&[&chain[..at], other, &chain[at + 1..]].concat(), &users).is_err(), "byte {at}");
        assert!(verify(&chain[..at], &users).is_err(), "cut at {at}");
    }
}

#[test]
fn x5c_counts_only_under_a_configured_root_and_for_its_own_key() {
    let authority = || {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (root, stranger, (user, _), (thief, _)) = (authority(), authority(), Issuer::new(), Issuer::new());
    let mut users = Users::default();
    users.add_root(&root.pem()).unwrap();
    let verdict = |signer: &Issuer, authority, last_year| {
        let mut params = CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let x5c = [STANDARD.encode(params.signed_by(&user.0, authority).unwrap().der())];
        verify(
            &signer.sign_with(json!({"alg": "ES256", "x5c": x5c}), json!({"delegate_payload": [closed(1)]}), &[]),
            &users,
        )
        .err()
    };
    assert_eq!(verdict(&user, &root, 2100), None);
    assert_eq!(verdict(&user, &root, 2020), Some(Reason::UntrustedKey));
    assert_eq!(verdict(&user, &stranger, 2100), Some(Reason::UntrustedKey));
    assert_eq!(verdict(&thief, &root, 2100), Some(Reason::BadSignature));
}

#[test]
fn a_signed_segment_that_breaks_a_rule_is_refused_by_name() {
    let ((user, users), agent) = (Issuer::new(), new_key());
    let direct = json!({"delegate_payload": [closed(1)]});
    let with = |pointer: &str, key: &str, value: Value, mut payload: Value| {
        payload.pointer_mut(pointer).unwrap()[key] = value;
        user.sign(payload, &[])
    };
    let opened = json!({"delegate_payload": [open(&agent, 5)]});
    let (element, content) = disclose(closed(1));
    let property = to_b64u(&to_bytes(&json!(["salt", "payment_amount", {"amount": 9, "currency": "USD"}])));
    let mut overwritten = direct.clone();
    overwritten["delegate_payload"][0]["_sd"] = json!([hash(&property)]);
    let constraint = &opened["delegate_payload"][0]["constraints"][0];
    for (token, reason) in [
        (
            user.sign_with(json!({"alg": "ES256", "kid": "user", "crit": ["b64"]}), direct.clone(), &[]),
            Reason::Algorithm,
        ),
        (user.sign(json!([]), &[]), Reason::Malformed),
        (with("", "_sd_alg", json!("sha-512"), direct.clone()), Reason::Algorithm),
        (with("", "nbf", json!(NOW + 301), direct.clone()), Reason::NotYetValid),
        (with("/delegate_payload/0", "cnf", json!({}), direct.clone()), Reason::Schema),
        (with("/delegate_payload/0/cnf/jwk", "crv", json!("secp256k1"), opened.clone()), Reason::Algorithm),
        (with("/delegate_payload/0", "constraints", json!(vec![constraint; 65]), opened.clone()), Reason::Limit),
        (user.sign(json!({"delegate_payload": [element]}), &[content.clone(), content]), Reason::Disclosure),
        (user.sign(overwritten, &[property]), Reason::Disclosure),
    ] {
        assert_eq!(verify(&token, &users).err(), Some(reason), "{token}");
    }
}

#[test]
fn an_instrument_matches_by_type_too_and_a_payee_by_website_where_both_give_one() {
    let ((user, users), agent) = (Issuer::new(), new_key());
    let payee = |id: &str, site: Option<&str>| json!({"id": id, "name": "M", "website": site});
    let (payees, instruments) = ("payment.allowed_payees", "payment.allowed_payment_instruments");
    for (kind, allowed, holds) in [
        (instruments, json!({"id": "c", "type": "card"}), true),
        (instruments, json!({"id": "c", "type": "bank"}), false),
        (payees, payee("m", None), true),
        (payees, payee("m", Some("https://other.example")), false),
        (payees, payee("", Some("https://m.example")), true),
        (payees, payee("", None), false),
    ] {
        let (mut terms, mut payment) = (open(&agent, 5), closed(5));
        terms["constraints"][1] = json!({"type": kind, "allowed": [allowed]});
        payment["payee"] = payee("m", Some("https://m.example"));
        let chain = hop(&user.sign(json!({"delegate_payload": [terms]}), &[]), payment, &agent);
        assert_eq!(verify(&chain, &users).err(), (!holds).then_some(Reason::Constraint), "{allowed}");
    }
}

#[test]
fn a_user_does_not_sign_a_misspelt_limit() {
    let terms = json!({"constraints": [{"type": "payment.execution_date", "not_afer": "2030-01-01T00:00:00Z"}]});
    let refusal = sign::open(Family::Payment, &terms, new_key().public(), NOW, NOW).unwrap_err();
    assert!(refusal.message.contains("'not_afer'"), "{refusal}");
}
