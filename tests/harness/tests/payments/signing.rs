//! What the payment key signs, and for whom.

use ca2ad_ap2::key::PublicKey;

use crate::market::*;

#[tokio::test]
async fn a_purchase_outside_the_open_mandates_is_a_named_refusal_that_spends_nothing() {
    let mut market = Market::open().await;
    let (good, own_key) = (market.budget(50.0).await, PublicKey::from_jwk(&key_of(&market.shopper).await).unwrap());
    let signed = async |checkout: Value| market.books.sign_checkout(to_bytes(&checkout)).await.unwrap().jwt;
    let jwt = signed(checkout("books", 100)).await;
    let mut two = checkout("books", 100);
    two["line_items"][0]["quantity"] = json!(2);
    let details = |extra: Value| {
        let mut details = json!({"payment_instrument": {"id": "c", "type": "card"}});
        details.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        good.purchase(&jwt).details(to_bytes(&details))
    };
    let cases = [
        (opens(&new_key(), &own_key, json!([])).purchase(&jwt), "AP2_UNTRUSTED_KEY"),
        (opens(&market.user, new_key().public(), json!([])).purchase(&jwt), "AP2_BINDING"),
        (Opens { checkout: market.budget(50.0).await.checkout, ..good.clone() }.purchase(&jwt), "AP2_CONSTRAINT"),
        (Opens { checkout: good.payment.clone(), ..good.clone() }.purchase(&jwt), "AP2_VCT"),
        (Opens { payment: "not a token".into(), ..good.clone() }.purchase(&jwt), "AP2_MALFORMED"),
        (good.purchase(&signed(two).await), "AP2_CONSTRAINT"),
        (good.purchase(&signed(checkout("books", 5001)).await), "AP2_CONSTRAINT"),
        (details(json!({"payment_amount": {"amount": 1, "currency": "USD"}})), "AP2_SCHEMA"),
        (details(json!({"risk_data": {"_sd": ["x"]}})), "AP2_DISCLOSURE"),
        (details(json!({"risk_data": {"padding": "x".repeat(400_000)}})), "AP2_LIMIT"),
        (details(json!({"execution_date": "2020-01-01T00:00:00Z"})), "AP2_EXPIRED"),
        (Purchase::new(&good.checkout, &good.payment, &jwt, "nobody"), "UNKNOWN_PEER"),
    ];
    for (purchase, code) in cases {
        assert_eq!(failure(market.shopper.close_mandates(purchase).await), code);
    }
    // A merchant that the operator trusts cannot pass for one that the user allowed.
    market.town.config["agents"]["toys"]["payments"]["id"] = json!("books");
    market.town.reload().await.unwrap();
    let forged = market.toys.sign_checkout(to_bytes(&checkout("books", 100))).await.unwrap().jwt;
    assert_eq!(failure(market.shopper.close_mandates(good.purchase(&forged)).await), "AP2_ISSUER");
    assert_eq!(market.left(&good).await, 5000);
    assert!(payments(&market.home, "shopper").await.iter().all(|entry| entry["action"] == "refused"));
}

#[tokio::test]
async fn each_role_signs_only_its_own_documents() {
    let market = Market::open().await;
    let opens = market.budget(50.0).await;
    let closed = market.close(&opens, 100).await.unwrap();
    assert_eq!(failure(market.shopper.sign_checkout(to_bytes(&checkout("shopper", 1))).await), "AP2_ROLE");
    assert_eq!(failure(market.wallet.sign_cart("{}", ["shopper"]).await), "AP2_ROLE");
    assert_eq!(failure(market.books.close_mandates(market.purchase(&opens, 1).await).await), "AP2_ROLE");
    assert_eq!(
        failure(market.shopper.sign_receipt(&closed.payment_mandate, Verdict::declined("no")).await),
        "AP2_ROLE"
    );
    assert_eq!(failure(market.books.sign_checkout(to_bytes(&checkout("toys", 1))).await), "AP2_ISSUER");
    for claim in ["delegate_payload", "cnf", "cart_hash", "reference"] {
        let mut disguised = checkout("books", 1);
        disguised[claim] = json!("x");
        assert_eq!(failure(market.books.sign_checkout(to_bytes(&disguised)).await), "AP2_UNKNOWN_FIELD");
    }
}

#[tokio::test]
async fn a_merchant_takes_one_order_for_its_latest_checkout_only() {
    let market = Market::open().await;
    let (opens, content) = (market.budget(50.0).await, to_bytes(&checkout("books", 100)));
    let old = market.books.sign_checkout(content.clone()).await.unwrap();
    let new = market.books.sign_checkout(content).await.unwrap();
    let close = async |jwt: &str, nonce| {
        market.shopper.close_mandates(opens.purchase(jwt).checkout_nonce(nonce)).await.unwrap()
    };
    refused(market.books.check_request(both(&close(&old.jwt, "1").await)).await, "AP2_TRANSACTION_MISMATCH");
    let first = close(&new.jwt, "1").await;
    refused(market.toys.check_request(both(&first)).await, "AP2_AUDIENCE");
    market.books.check_request(both(&first).nonce("1")).await.unwrap().unwrap();
    refused(market.books.check_request(both(&close(&new.jwt, "2").await)).await, "AP2_ALREADY_USED");

    let mut data: Value = serde_json::from_slice(&new.data).unwrap();
    let shown = |data: &Value| from_shopper(&[("ap2.checkout", data.clone())]);
    market.wallet.check_request(shown(&data)).await.unwrap().unwrap();
    data["amount"] = json!(0.5);
    refused(market.wallet.check_request(shown(&data)).await, "AP2_TOTAL_MISMATCH");
}
