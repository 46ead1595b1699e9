//! A verifier's answers are final, and only they free a reservation.

use ca2ad_ap2::v02::{Outcome, Receipt, ReferenceForm, Token};

use crate::market::*;

fn paid() -> Verdict {
    Verdict::paid("p-1", "psp-1", "net-1")
}

#[tokio::test]
async fn a_purchase_is_accepted_by_the_merchant_and_the_provider_and_both_receipts_verify() {
    let market = Market::open().await;
    let opens = market.budget(50.0).await;
    let closed = market.close(&opens, 1500).await.unwrap();
    let statuses = |checked: Checked| checked.mandates.iter().map(|mandate| mandate.status).collect::<Vec<_>>();
    assert_eq!(failure(market.wallet.sign_receipt(&closed.payment_mandate, paid()).await), "AP2_UNKNOWN_REFERENCE");
    let looked = market.wallet.check_request(both(&closed).dry_run()).await.unwrap().unwrap();
    assert_eq!((looked.entry_index, statuses(looked)), (None, vec![MandateStatus::Verified; 2]));

    let (accepted, verified) = (MandateStatus::Accepted, MandateStatus::Verified);
    assert_eq!(statuses(present(&market.books, &closed).await.unwrap()), [accepted, verified]);
    assert_eq!(statuses(present(&market.wallet, &closed).await.unwrap()), [verified, accepted]);
    let ordered = market.books.sign_receipt(&closed.checkout_mandate, Verdict::ordered("o-1")).await.unwrap();
    let settled = market.shopper.settle(&closed.checkout_mandate, &ordered).await.unwrap();
    assert_eq!((settled.error, settled.reservation), (None, None));
    let receipt = market.wallet.sign_receipt(&closed.payment_mandate, paid()).await.unwrap();
    let settled = market.shopper.settle(&closed.payment_mandate, &receipt).await.unwrap();
    assert_eq!((settled.reservation, market.left(&opens).await), (Some(Reservation::Paid), 3500));

    let relayed = to_bytes(&json!({"message": message(&[("ap2.PaymentReceipt", json!(receipt))])}));
    let relayed = market.shopper.check_reply(Reply::new("books", relayed, HEADERS).headers(HEADERS)).await;
    assert_eq!(statuses(relayed.unwrap().unwrap()), [verified]);
    assert_eq!(payments(&market.town, "wallet").await[1]["mandate"], closed.id);
}

#[tokio::test]
async fn presenting_a_paid_mandate_again_in_any_form_to_anyone_frees_nothing() {
    let mut market = Market::open().await;
    let opens = market.budget(20.0).await;
    let closed = market.close(&opens, 1500).await.unwrap();
    present(&market.wallet, &closed).await.unwrap();
    market.town.kill().await;
    market.town.start().await;
    let [wallet, bank] = [connect(&market.town, "wallet").await, connect(&market.town, "bank").await];

    let token = &closed.payment_mandate;
    let (with_content, last) = (token.trim_end_matches('~'), token.rsplit("~~").next().unwrap());
    let without_content = format!("{}~", with_content.rsplit_once('~').unwrap().0);
    for copy in [token.clone(), flip_s(token), hide_a_payee(token), without_content, last.to_owned()] {
        let request = || from_shopper(&[(CHECKOUT_SD, json!(closed.checkout_mandate)), (PAYMENT_SD, json!(copy))]);
        for request in [request(), request().nonce("another")] {
            assert_eq!(wallet.check_request(request).await.unwrap().unwrap_err().receipts, []);
        }
        assert!(wallet.sign_receipt(&copy, Verdict::declined("changed my mind")).await.is_err());
        let (_, receipt) = bank.check_request(request()).await.unwrap().unwrap_err().receipts.remove(0);
        for mandate in [token, &copy] {
            assert!(market.shopper.settle(mandate, &receipt).await.is_err());
        }
    }
    assert_eq!(market.left(&opens).await, 500);
}

#[tokio::test]
async fn an_error_receipt_frees_its_reservation_once_and_its_mandate_never_passes() {
    let mut market = Market::open().await;
    let opens = market.budget(20.0).await;
    let purchase = market.purchase(&opens, 1500).await;
    let closed = market.shopper.close_mandates(purchase.clone()).await.unwrap();
    let refusal = refused(market.wallet.check_request(both(&closed).nonce("another")).await, "AP2_NONCE");
    let [(_, receipt)] = &refusal.receipts[..] else { panic!("{refusal:?}") };
    let settled = market.shopper.settle(&closed.payment_mandate, receipt).await.unwrap();
    assert_eq!(
        (settled.error.as_deref(), settled.reservation),
        (Some("invalid_credential"), Some(Reservation::Released))
    );
    assert_eq!(failure(market.shopper.close_mandates(purchase).await), "AP2_REPLAY");

    let next = market.close(&opens, 1500).await.unwrap();
    assert_eq!(market.shopper.settle(&closed.payment_mandate, receipt).await.unwrap().entry_index, None);
    assert_eq!(failure(market.shopper.settle(&next.payment_mandate, receipt).await), "AP2_UNKNOWN_REFERENCE");
    assert_eq!(market.left(&opens).await, 500);

    market.town.kill().await;
    market.town.start().await;
    let (wallet, mut flipped) = (connect(&market.town, "wallet").await, closed.clone());
    flipped.payment_mandate = flip_s(&closed.payment_mandate);
    for copy in [&closed, &flipped] {
        refused(wallet.check_request(both(copy)).await, "AP2_DECLINED");
    }
    assert_eq!(failure(wallet.sign_receipt(&closed.payment_mandate, paid()).await), "AP2_UNKNOWN_REFERENCE");
}

#[tokio::test]
async fn a_race_to_accept_and_to_decline_has_one_winner() {
    let market = Market::open().await;
    let opens = market.budget(50.0).await;
    for _ in 0..8 {
        let closed = market.close(&opens, 100).await.unwrap();
        let decline = market.wallet.sign_receipt(&closed.payment_mandate, Verdict::declined("no funds"));
        let (one, two, declined) =
            tokio::join!(present(&market.wallet, &closed), present(&market.wallet, &closed), decline);
        assert_eq!([one.is_ok(), two.is_ok(), declined.is_ok()].iter().filter(|won| **won).count(), 1);
    }
}

#[tokio::test]
async fn only_a_verifier_that_was_and_is_final_under_the_same_key_releases() {
    let mut market = Market::open().await;
    let (opens, [first, second]) = (market.budget(50.0).await, [new_key(), new_key()]);
    let error = |key, mandate: &str| {
        let (reference, outcome) = (
            Token::parse(mandate).unwrap().reference(ReferenceForm::Segment),
            Outcome::Error { error: "invalid_mandate".into(), description: "no".into() },
        );
        Receipt { issuer: "wallet".into(), reference, payment_id: Some("p".into()), outcome }.sign(key, now())
    };
    let (held, released) = (Some(Reservation::Held), Some(Reservation::Released));
    for (at_close, at_settle, state) in [
        ((&first, false), (&first, false), held),
        ((&first, false), (&first, true), held),
        ((&first, true), (&first, false), held),
        ((&first, true), (&second, true), held),
        ((&first, true), (&first, true), released),
    ] {
        let mut mandate = None;
        for (key, is_final) in [at_close, at_settle] {
            market.home.config["agents"]["shopper"]["payments"]["verifiers"]["wallet"] =
                json!({"audience": "wallet", "key": key.public().to_jwk().to_string(), "final_answers": is_final});
            market.home.reload().await.unwrap();
            if mandate.is_none() {
                mandate = Some(market.close(&opens, 100).await.unwrap().payment_mandate);
            }
        }
        let mandate = mandate.unwrap();
        // A verifier that goes by whole tokens would take these for new mandates.
        for copy in [flip_s(&mandate), hide_a_payee(&mandate)] {
            assert_eq!(
                failure(market.shopper.settle(&copy, &error(at_settle.0, &copy)).await),
                "AP2_UNKNOWN_REFERENCE"
            );
        }
        assert_eq!(market.shopper.settle(&mandate, &error(at_settle.0, &mandate)).await.unwrap().reservation, state);
    }
    assert_eq!(market.left(&opens).await, 4600);

    let mandate = market.close(&opens, 100).await.unwrap().payment_mandate;
    market.shopper.settle(&mandate, &error(&first, &mandate)).await.unwrap();
    let outcome = Outcome::Paid { psp_confirmation_id: "a".into(), network_confirmation_id: "b".into() };
    let reference = Token::parse(&mandate).unwrap().reference(ReferenceForm::Jwt);
    let success = Receipt { issuer: "wallet".into(), reference, payment_id: Some("p".into()), outcome };
    assert_eq!(failure(market.shopper.settle(&mandate, &success.sign(&first, now())).await), "AP2_DECLINED");
    assert_eq!(payments(&market.home, "shopper").await.pop().unwrap()["action"], "refused");
}

#[tokio::test]
async fn an_agent_at_its_quota_starts_no_payment_and_still_settles_one() {
    let mut market = Market::open().await;
    let opens = market.budget(50.0).await;
    let closed = market.close(&opens, 1500).await.unwrap();
    present(&market.wallet, &closed).await.unwrap();
    let receipt = market.wallet.sign_receipt(&closed.payment_mandate, paid()).await.unwrap();
    market.home.config["limits"] = json!({"ledger_bytes_per_day": 1});
    market.home.reload().await.unwrap();
    assert_eq!(failure(market.close(&opens, 1000).await), "OVERLOADED");
    let settled = market.shopper.settle(&closed.payment_mandate, &receipt).await.unwrap();
    assert_eq!(settled.reservation, Some(Reservation::Paid));
}
