//! A merchant's checkout, and the payment that must fit it.

use ca2ad_ap2::{
    Reason,
    trust::Trusted,
    v02::{Chain, Checkout, Family, Order, Token, Usage, sign::Purchase},
};
use serde_json::{Value, json};

use crate::chains::{Issuer, NOW, closed, new_key};

fn sign_with(key: &str, value: Value) -> Result<(Checkout, Trusted), Reason> {
    let mut payload = json!({
        "id": "c", "merchant": {"id": "m", "name": "M"}, "status": "ready_for_complete", "currency": "USD", "links": [],
        "line_items": [], "totals": [{"type": "subtotal", "amount": 5}, {"type": "total", "amount": 5}],
    });
    payload[key] = value;
    let key = new_key();
    let merchant = Trusted::from_jwk("m", &key.public().to_jwk()).unwrap();
    Checkout::sign(payload, &merchant, &key, NOW).map(|signed| (signed, merchant)).map_err(|refusal| refusal.reason)
}

#[test]
fn a_checkout_has_a_known_status_one_total_and_a_life() {
    let total = json!({"type": "total", "amount": 5});
    for (key, value, reason) in [
        ("status", json!("Error"), Reason::Schema),
        ("totals", json!([{"type": "subtotal", "amount": 5}, total, total]), Reason::Schema),
        ("currency", json!("usd"), Reason::Amount),
        ("exp", json!(NOW - 301), Reason::Expired),
        ("exp", json!(NOW + 31 * 86_400), Reason::Limit),
        ("expires_at", json!("2020-01-01T00:00:00Z"), Reason::Expired),
    ] {
        assert_eq!(sign_with(key, value).err(), Some(reason), "{key}");
    }
    let (canceled, merchant) = sign_with("status", json!("canceled")).unwrap();
    assert_eq!(Purchase::direct(&canceled, &json!({}), NOW).unwrap_err().reason, Reason::TransactionMismatch);
    let mut data = canceled.to_data();
    data["checkout_hash"] = json!("another");
    assert_eq!(Checkout::verify_data(&data, &[merchant], NOW).unwrap_err().reason, Reason::HashMismatch);
}

#[test]
fn a_payment_goes_to_the_merchant_of_its_checkout() {
    let ((user, users), (checkout, _)) = (Issuer::new(), sign_with("id", json!("c")).unwrap());
    for (payee, verdict) in [("m", None), ("another", Some(Reason::PayeeMismatch))] {
        let mut payment = closed(5);
        (payment["transaction_id"], payment["payee"]["id"]) = (json!(checkout.hash()), json!(payee));
        let token = user.sign(json!({"delegate_payload": [payment]}), &[]);
        let chain = Chain::verify(&Token::parse(&token).unwrap(), &users, Family::Payment, NOW).unwrap();
        let approved =
            chain.approved_payment(&Order { checkout: Some(&checkout), ..Order::default() }, |_| Usage::default(), NOW);
        assert_eq!(approved.err().map(|refusal| refusal.reason), verdict);
    }
}
