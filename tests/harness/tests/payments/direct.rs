//! Payments that the user signed with no open mandate, and that come with no checkout mandate.

use ca2ad_ap2::{
    trust::Trusted,
    v02::{Checkout, sign},
};

use crate::market::*;

async fn offer(merchant: &Agent, id: &str, payload: &Value) -> Checkout {
    let jwt = merchant.sign_checkout(to_bytes(payload)).await.unwrap().jwt;
    Checkout::verify(&jwt, &[Trusted::from_jwk(id, &key_of(merchant).await).unwrap()], now()).unwrap()
}

fn payment_for(checkout: &Checkout) -> Value {
    let details = json!({"payment_instrument": {"id": "c", "type": "card"}});
    sign::Purchase::direct(checkout, &details, now()).unwrap().payment
}

fn approved(market: &Market, audience: Option<&str>, payment: &Value) -> (&'static str, Value) {
    (PAYMENT_SD, json!(sign::root_for(audience, payment.clone(), &market.user, now())))
}

async fn status(verifier: &Agent, parts: &[(&str, Value)]) -> MandateStatus {
    verifier.check_request(from_shopper(parts)).await.unwrap().unwrap().mandates.pop().unwrap().status
}

#[tokio::test]
async fn an_approval_is_accepted_only_by_its_audience_and_never_by_a_merchant_that_passes_it_on() {
    let market = Market::open().await;
    let payment = payment_for(&offer(&market.books, "books", &checkout("books", 100)).await);
    let addressed = [approved(&market, Some("wallet"), &payment)];
    refused(market.bank.check_request(from_shopper(&addressed)).await, "AP2_AUDIENCE");
    for parts in [addressed, [approved(&market, None, &payment)]] {
        assert_eq!(status(&market.books, &parts).await, MandateStatus::Verified);
        assert_eq!(status(&market.wallet, &parts).await, MandateStatus::Accepted);
    }
}

#[tokio::test]
async fn a_merchant_takes_a_payment_only_for_its_own_latest_checkout() {
    let (market, mut order) = (Market::open().await, checkout("toys", 100));
    let outdated = payment_for(&offer(&market.toys, "toys", &order).await);
    order["buyer"] = json!({});
    let good = payment_for(&offer(&market.toys, "toys", &order).await);
    let (mut cheaper, mut diverted) = (good.clone(), good.clone());
    (cheaper["payment_amount"]["amount"], diverted["payee"]["id"]) = (1.into(), "books".into());
    for (payment, code) in [
        (payment_for(&offer(&market.books, "books", &checkout("books", 100)).await), "AP2_TRANSACTION_MISMATCH"),
        (outdated, "AP2_TRANSACTION_MISMATCH"),
        (cheaper, "AP2_TOTAL_MISMATCH"),
        (diverted, "AP2_PAYEE_MISMATCH"),
    ] {
        refused(market.toys.check_request(from_shopper(&[approved(&market, Some("toys"), &payment)])).await, code);
    }
    assert_eq!(status(&market.toys, &[approved(&market, Some("toys"), &good)]).await, MandateStatus::Accepted);
}

#[tokio::test]
async fn a_provider_holds_a_payment_to_the_checkout_that_it_is_shown_and_keeps_that_for_two_weeks() {
    let (market, mut lasting) = (Market::open().await, checkout("books", 2000));
    lasting["expires_at"] = "2999-01-01T00:00:00Z".into();
    let dear = offer(&market.books, "books", &lasting).await;
    let cheap = offer(&market.books, "books", &checkout("books", 100)).await;
    let [shown_dear, shown_cheap] = [&dear, &cheap].map(|checkout| ("ap2.checkout", checkout.to_data()));
    let pay = || approved(&market, Some("wallet"), &payment_for(&cheap));
    refused(market.wallet.check_request(from_shopper(&[shown_dear.clone(), pay()])).await, "AP2_TRANSACTION_MISMATCH");
    assert_eq!(status(&market.wallet, &[shown_dear, shown_cheap, pay()]).await, MandateStatus::Accepted);

    let entries = payments(&market.town, "wallet").await;
    let entry = entries.iter().find(|entry| entry["mandate"] == json!(dear.digest)).unwrap();
    assert!(entry["offer"]["expires_at"].as_u64().unwrap() <= now() + 14 * 86_400);
}

#[tokio::test]
async fn a_mandate_whose_answer_could_not_be_kept_or_never_dropped_gets_none() {
    let market = Market::open().await;
    let payment = payment_for(&offer(&market.books, "books", &checkout("books", 100)).await);
    let signed = |at| from_shopper(&[(PAYMENT_SD, json!(sign::root(payment.clone(), &market.user, at)))]);
    market.wallet.check_request(signed(now() - 13 * 86_400)).await.unwrap().unwrap();
    for (at, code) in [(now() - 15 * 86_400, "AP2_EXPIRED"), (now() + 86_400, "AP2_NOT_YET_VALID")] {
        assert_eq!(refused(market.wallet.check_request(signed(at)).await, code).receipts, []);
    }
}
