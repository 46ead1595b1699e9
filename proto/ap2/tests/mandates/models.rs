//! v0.1: what a body's errors say, and what binds a user's signature.

use ca2ad_ap2::{
    Reason,
    jwt::{Jwt, hash},
    v01::{Cart, Payment, check_intent},
};
use ca2ad_profile::crypto::Digest;
use serde_json::{Value, json};

use crate::chains::{Issuer, NOW, new_key};

#[test]
fn a_known_misspelling_is_answered_with_the_right_name() {
    let intent = |body| check_intent(&body, 0).unwrap_err();
    let cart = |body| Cart::parse(&body).unwrap_err();
    let details = json!({"id": "", "user_cart_confirmation_required": true, "payment_request": {"method_data": [], "details": {"displayItems": []}}});
    for (refusal, found, meant) in [
        (intent(json!({"required_refundability": true})), "required_refundability", "requires_refundability"),
        (cart(json!({"merchant_signature": ""})), "merchant_signature", "merchant_authorization"),
        (
            cart(json!({"contents": {"user_signature_required": true}})),
            "user_signature_required",
            "user_cart_confirmation_required",
        ),
        (cart(json!({"contents": details})), "displayItems", "display_items"),
        (Payment::parse(&json!({"payment_details": {}})).unwrap_err(), "payment_details", "payment_mandate_contents"),
    ] {
        assert_eq!(refusal.reason, Reason::UnknownField);
        assert!(refusal.message.contains(&format!("'{found}' (the model has {meant})")), "{refusal}");
    }
}

#[test]
fn nothing_is_coerced() {
    let good = json!({"natural_language_description": "An atlas", "intent_expiry": "2030-01-01T00:00:00+05:30"});
    assert_eq!(check_intent(&good, 0), Ok(()));
    for (field, value) in [
        ("user_cart_confirmation_required", json!("true")),
        ("user_cart_confirmation_required", json!(null)),
        ("skus", json!([7])),
        ("intent_expiry", json!("2030-01-01T00:00:00")),
    ] {
        let mut intent = good.clone();
        intent[field] = value;
        let refusal = check_intent(&intent, 0).unwrap_err();
        assert!(refusal.reason == Reason::Schema && refusal.message.contains(field), "{refusal}");
    }
}

fn cart(methods: usize, merchant_name: &str) -> ca2ad_ap2::Result<Value> {
    let total = json!({"label": "Atlas", "amount": {"currency": "USD", "value": 5}});
    let request = json!({
        "method_data": vec![json!({"supported_methods": "CARD"}); methods],
        "details": {"id": "o", "display_items": [], "total": total},
    });
    let contents = json!({
        "id": "c", "user_cart_confirmation_required": true, "payment_request": request,
        "cart_expiry": "2100-01-01T00:00:00Z", "merchant_name": merchant_name,
    });
    Cart::sign(contents, "m", &["a".into()], &new_key(), NOW)
        .and_then(|signed| Cart::parse(&signed).map(|_| signed.clone()))
}

#[test]
fn a_cart_is_bounded() {
    assert!(cart(64, "M").is_ok());
    assert_eq!([cart(65, "M"), cart(1, &"M".repeat(600_000))].map(|cart| cart.unwrap_err().reason), [Reason::Limit; 2]);
}

#[test]
fn a_key_binding_has_its_own_typ_and_covers_the_credential() {
    let ((user, users), signed) = (Issuer::new(), cart(1, "M").unwrap());
    let (cart, blind) = (Cart::parse(&signed).unwrap(), |text: &str| Digest::of(text.as_bytes()));
    let contents = |method: &str| Payment::contents_for(&cart, json!({"method_name": method}), NOW);
    assert_eq!(contents("CASH").unwrap_err().reason, Reason::Method);
    let credential = || user.sign(json!({"cnf": {"jwk": users.keys[0].key.bare_jwk()}}), &[]);
    let (shown, other) = (credential(), credential());
    let mut payment =
        Payment::sign(contents("CARD").unwrap(), &cart, (&new_key(), Some(&shown)), (&["a".into()], "n"), NOW);
    let mut claims = Jwt::parse(&payment["user_authorization"].as_str().unwrap()[shown.len()..]).unwrap().payload;
    for (typ, bound, verdict) in
        [("kb+jwt", &shown, None), ("JWT", &shown, Some(Reason::Typ)), ("kb+jwt", &other, Some(Reason::Binding))]
    {
        claims["sd_hash"] = json!(hash(bound));
        let binding = user.sign_with(json!({"alg": "ES256", "typ": typ}), claims.clone(), &[]);
        payment["user_authorization"] = json!(shown.clone() + binding.trim_end_matches('~'));
        let verified =
            Payment::parse(&payment).unwrap().verify(&cart.terms(blind), blind, &users, ("a", Some("n")), NOW);
        assert_eq!(verified.err().map(|refusal| refusal.reason), verdict);
    }
}
