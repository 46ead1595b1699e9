//! AP2 v0.1, from the merchant's signature to the user's.

use std::fs;

use ca2ad_ap2::{
    jwt::{self, Jwt},
    time,
    v01::{Cart, Payment},
};
use ca2ad_profile::crypto::Digest;

use crate::market::*;

fn contents(dollars: f64) -> Vec<u8> {
    let total = json!({"label": "Atlas", "amount": {"currency": "USD", "value": dollars}});
    to_bytes(&json!({
        "id": "cart-1", "user_cart_confirmation_required": true, "merchant_name": "Tide Books",
        "cart_expiry": time::format(now() + 600),
        "payment_request": {
            "method_data": [{"supported_methods": "CARD"}],
            "details": {"id": "order-17", "display_items": [total], "total": total},
            "shipping_address": {"address_line": ["4 Quay Street"]},
        },
    }))
}

async fn cart(merchant: &Agent, dollars: f64) -> Value {
    serde_json::from_slice(&merchant.sign_cart(contents(dollars), ["shopper", "wallet", "bank"]).await.unwrap())
        .unwrap()
}

fn pay(market: &Market, cart: &Value, change: impl FnOnce(&mut Value)) -> (&'static str, Value) {
    let (cart, audiences) = (Cart::parse(cart).unwrap(), ["books", "toys", "wallet", "bank"].map(String::from));
    let mut contents =
        Payment::contents_for(&cart, json!({"method_name": "CARD", "payer_email": "buyer@mail.example"}), now())
            .unwrap();
    change(&mut contents);
    (PAYMENT, Payment::sign(contents, &cart, (&market.user, None), (&audiences, "n-1"), now()))
}

fn reply(peer: &str, cart: &Value) -> Reply {
    let artifact = json!({"artifactId": "a", "parts": [{"data": {CART: cart}}], "extensions": [URI]});
    let task = json!({"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact], "history": [message(&[(INTENT, intent())])]});
    Reply::new(peer, to_bytes(&json!({"jsonrpc": "2.0", "id": 1, "result": {"task": task}})), HEADERS)
}

#[tokio::test]
async fn the_four_exchanges_pass_once_across_a_kill_and_leave_nothing_personal_on_disk() {
    let mut market = Market::open().await;
    market.books.check_request(from_shopper(&[(INTENT, intent())]).expect(INTENT)).await.unwrap().unwrap();
    let cart = cart(&market.books, 19.99).await;
    assert_eq!(cart["contents"]["payment_request"]["details"]["total"]["refund_period"], 30);
    let checked = market.shopper.check_reply(reply("books", &cart).expect(CART)).await.unwrap().unwrap();
    assert_eq!(checked.mandates[0].amount.as_ref().unwrap().minor_units, 1999);
    assert_eq!(market.shopper.check_reply(reply("books", &cart)).await.unwrap().unwrap().entry_index, None);

    let (payment, shown) = (pay(&market, &cart, |_| {}), (CART, cart.clone()));
    refused(market.wallet.check_request(from_shopper(std::slice::from_ref(&payment))).await, "AP2_UNKNOWN_CART");
    market.wallet.check_request(from_shopper(&[payment.clone(), shown.clone()])).await.unwrap().unwrap();
    market.bank.check_request(from_shopper(std::slice::from_ref(&shown))).await.unwrap().unwrap();
    market.close(&market.budget(9.0).await, 100).await.unwrap();
    market.town.kill().await;
    market.town.start().await;
    for (agent, is_new) in [("books", true), ("books", false), ("bank", true), ("bank", false), ("wallet", false)] {
        let checked =
            connect(&market.town, agent).await.check_request(from_shopper(std::slice::from_ref(&payment))).await;
        assert_eq!(
            checked.unwrap().err().map(|refusal| refusal.code),
            (!is_new).then(|| "AP2_REPLAY".to_owned()),
            "{agent}"
        );
    }
    refused(connect(&market.town, "wallet").await.check_request(from_shopper(&[shown, payment])).await, "AP2_REPLAY");

    for node in [&market.home, &market.town] {
        let files = fs::read_dir(node.path("state/log")).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
        let log = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
        assert!(log.contains(r#""kind":"payment""#));
        for secret in ["Quay Street", "buyer@mail.example", "order-17", "CARD", "Atlas", "card-4242"] {
            assert!(!log.contains(secret) && !log.contains(&Digest::of(secret.as_bytes()).to_string()), "{secret}");
        }
    }
}

#[tokio::test]
async fn a_payment_must_match_the_latest_cart_that_this_merchant_signed() {
    let market = Market::open().await;
    let (old, new) = (cart(&market.books, 5.0).await, cart(&market.books, 5.0).await);
    let cases = [
        (pay(&market, &old, |_| {}), "AP2_HASH_MISMATCH"),
        (pay(&market, &new, |it| it["payment_details_total"]["amount"]["value"] = json!(4.99)), "AP2_TOTAL_MISMATCH"),
        (
            pay(&market, &new, |it| it["payment_details_total"]["amount"]["currency"] = json!("EUR")),
            "AP2_TOTAL_MISMATCH",
        ),
        (pay(&market, &new, |it| it["payment_response"]["request_id"] = json!("cart-1")), "AP2_UNKNOWN_CART"),
        (pay(&market, &new, |it| it["payment_response"]["method_name"] = json!("CASH")), "AP2_METHOD"),
    ];
    for (payment, code) in cases {
        refused(market.books.check_request(from_shopper(&[payment])).await, code);
    }
    let payment = [pay(&market, &new, |_| {})];
    refused(market.toys.check_request(from_shopper(&payment)).await, "AP2_UNKNOWN_CART");
    market.books.check_request(from_shopper(&payment).nonce("n-1")).await.unwrap().unwrap();
    assert_eq!(failure(market.books.sign_cart(contents(5.005), ["shopper"]).await), "AP2_AMOUNT");
}

#[tokio::test]
async fn a_shopper_takes_only_a_signed_cart_from_a_merchant() {
    let market = Market::open().await;
    let good = cart(&market.books, 5.0).await;
    let (mut unsigned, mut changed) = (good.clone(), good.clone());
    unsigned["merchant_authorization"] = Value::Null;
    changed["contents"]["merchant_name"] = json!("Another");
    refused(market.shopper.check_reply(reply("books", &unsigned)).await, "AP2_MISSING_AUTHORIZATION");
    refused(market.shopper.check_reply(reply("books", &changed)).await, "AP2_HASH_MISMATCH");
    let refusal = refused(market.shopper.check_reply(reply("wallet", &good)).await, "AP2_ROLE");
    assert!(refusal.message.contains("[credentials-provider]"), "{refusal:?}");
}

#[tokio::test]
async fn a_cart_that_would_be_kept_for_over_a_month_is_refused() {
    let (mut market, key) = (Market::open().await, new_key());
    market.home.config["agents"]["shopper"]["payments"]["merchants"][0]["keys"] =
        json!([key.public().to_jwk().to_string()]);
    market.home.reload().await.unwrap();
    let lasting = |days: u64| {
        let (mut contents, expiry) = (serde_json::from_slice::<Value>(&contents(1.0)).unwrap(), now() + days * 86_400);
        contents["cart_expiry"] = time::format(expiry).into();
        let mut cart = Cart::sign(contents, "books", &["shopper".to_owned()], &key, now()).unwrap();
        let mut claims = Jwt::parse(cart["merchant_authorization"].as_str().unwrap()).unwrap().payload;
        claims["exp"] = expiry.into();
        cart["merchant_authorization"] = jwt::sign("JWT", &claims, &key).into();
        reply("books", &cart)
    };
    market.shopper.check_reply(lasting(29)).await.unwrap().unwrap();
    refused(market.shopper.check_reply(lasting(31)).await, "AP2_LIMIT");
}
