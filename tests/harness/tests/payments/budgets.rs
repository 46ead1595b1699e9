//! Nothing that an agent does spends more than its user allowed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, iter,
    time::Duration,
};

use tokio::sync::mpsc;

use crate::market::*;

#[tokio::test]
async fn sixty_four_payments_at_once_with_kills_among_them_spend_the_budget_and_no_more() {
    let mut market = Market::open().await;
    let opens = market.budget(200.0).await;
    let mut purchases = Vec::new();
    for (merchant, id) in [(&market.books, "books"), (&market.toys, "toys")].repeat(32) {
        purchases.push(opens.purchase(&merchant.sign_checkout(to_bytes(&checkout(id, 700))).await.unwrap().jwt));
    }
    let (done, mut results) = mpsc::unbounded_channel();
    for purchase in purchases {
        let (shopper, done) = (market.shopper.clone(), done.clone());
        tokio::spawn(async move {
            loop {
                match shopper.close_mandates(purchase.clone()).await {
                    Err(error) if error.code() == "DAEMON_UNREACHABLE" => {
                        tokio::time::sleep(Duration::from_millis(20)).await
                    }
                    answer => return done.send(answer).unwrap(),
                }
            }
        });
    }
    let mut answers = Vec::new();
    for _ in 0..6 {
        // Each kill follows a fresh answer, and so falls among the payments behind that one.
        answers.extend(iter::from_fn(|| results.try_recv().ok()));
        if answers.len() < 64 {
            answers.extend(results.recv().await);
            market.home.kill().await;
            market.home.start().await;
        }
    }
    while answers.len() < 64 {
        answers.extend(results.recv().await);
    }
    let mut signed = BTreeSet::new();
    for answer in answers {
        match answer {
            Ok(closed) => assert!(signed.insert(closed.id)),
            Err(error) => assert_eq!(error.code(), "AP2_CONSTRAINT", "{error}"),
        }
    }
    // A retry finds its reservation, so a kill loses no money either.
    assert_eq!(signed.len(), 20_000 / 700);
    let reserved = payments(&market.home, "shopper").await.into_iter().filter(|entry| entry["action"] == "reserved");
    let reserved: Vec<_> = reserved.map(|entry| entry["mandate"].as_str().unwrap().to_owned()).collect();
    assert_eq!((reserved.len(), BTreeSet::from_iter(reserved)), (signed.len(), signed));
    market.shopper = connect(&market.home, "shopper").await;
    assert_eq!(market.left(&opens).await, 20_000 % 700);
}

#[tokio::test]
async fn hiding_a_disclosure_or_flipping_s_starts_no_new_budget() {
    let market = Market::open().await;
    let opens = market.budget(20.0).await;
    market.close(&opens, 1500).await.unwrap();
    for payment in [hide_a_payee(&opens.payment), flip_s(&opens.payment)] {
        let altered = Opens { payment, ..opens.clone() };
        assert_eq!(failure(market.close(&altered, 1500).await), "AP2_CONSTRAINT");
        market.close(&altered, 250).await.expect("the altered mandate is valid, and draws on the same budget");
    }
    assert_eq!(market.left(&opens).await, 0);
}

#[tokio::test]
async fn the_ledger_alone_adds_up_to_the_budget_and_keeps_it_when_archived() {
    let mut market = Market::open().await;
    let opens = market.budget(19.99).await;
    let declined = market.close(&opens, 1000).await.unwrap();
    market.close(&opens, 999).await.unwrap();
    assert_eq!(failure(market.close(&opens, 1).await), "AP2_CONSTRAINT");
    let receipt = market.wallet.sign_receipt(&declined.payment_mandate, Verdict::declined("no funds")).await.unwrap();
    market.shopper.settle(&declined.payment_mandate, &receipt).await.unwrap();

    let (entries, mut held) = (payments(&market.home, "shopper").await, BTreeMap::new());
    let actions: Vec<_> = entries.iter().map(|entry| entry["action"].as_str().unwrap()).collect();
    assert_eq!(actions, ["reserved", "reserved", "refused", "released"]);
    assert_eq!(entries[0]["charges"][0]["budget"], json!({"minor_units": 1999, "currency": "USD"}));
    for entry in &entries {
        match entry["action"].as_str().unwrap() {
            "reserved" => held.insert(entry["mandate"].as_str(), entry["amount"]["minor_units"].as_u64().unwrap()),
            "released" => held.remove(&entry["mandate"].as_str()),
            _ => None,
        };
    }
    assert_eq!(held.values().sum::<u64>(), 999);

    let archived = market.home.ctl_ok("ledger archive --state-dir state --to archive --seal").await;
    assert_eq!(archived["segments"].as_array().unwrap().len(), 1);
    for has_snapshot in [true, false] {
        market.home.stop().await;
        if !has_snapshot {
            fs::remove_file(market.home.path("state/snapshot")).unwrap();
        }
        market.home.start().await;
        market.shopper = connect(&market.home, "shopper").await;
        assert_eq!(market.left(&opens).await, 1000);
        assert_eq!(market.shopper.settle(&declined.payment_mandate, &receipt).await.unwrap().entry_index, None);
    }
}

#[tokio::test]
async fn an_open_mandate_is_good_once_or_as_often_as_it_says_and_a_release_gives_the_use_back() {
    let market = Market::open().await;
    let recurring = |recurrence: Value| json!([recurrence, {"type": "payment.amount_range", "currency": "USD", "max": 100}, {"type": "payment.budget", "currency": "USD", "max": 9}]);
    for (constraints, code) in [
        (json!([]), "AP2_ALREADY_USED"),
        (recurring(json!({"type": "payment.agent_recurrence", "frequency": "DAILY"})), "AP2_CONSTRAINT"),
        (
            recurring(json!({"type": "payment.agent_recurrence", "frequency": "ON_DEMAND", "max_occurrences": 1})),
            "AP2_CONSTRAINT",
        ),
    ] {
        let opens = market.opens(constraints).await;
        let first = market.close(&opens, 100).await.unwrap().payment_mandate;
        assert_eq!(failure(market.close(&opens, 100).await), code);
        let receipt = market.wallet.sign_receipt(&first, Verdict::declined("no funds")).await.unwrap();
        market.shopper.settle(&first, &receipt).await.unwrap();
        market.close(&opens, 100).await.unwrap();
        assert_eq!(failure(market.close(&opens, 100).await), code);
    }
    assert_eq!(
        market.shopper.budgets(None).await.unwrap().iter().map(|budget| budget.uses).collect::<Vec<_>>(),
        [1; 3]
    );
}

#[tokio::test]
async fn a_retry_reserves_nothing_more_and_is_one_payment_to_the_verifier() {
    let market = Market::open().await;
    let opens = market.budget(20.0).await;
    let purchase = market.purchase(&opens, 1500).await;
    let first = market.shopper.close_mandates(purchase.clone()).await.unwrap();
    let again = market.shopper.close_mandates(purchase.clone()).await.unwrap();
    assert_eq!((&again.id, again.entry_index, market.left(&opens).await), (&first.id, None, 500));
    assert_eq!((&again.checkout_mandate, &again.payment_mandate), (&first.checkout_mandate, &first.payment_mandate));
    present(&market.wallet, &again).await.unwrap();
    assert_eq!(present(&market.wallet, &first).await.unwrap_err().code, "AP2_REPLAY");
    assert_eq!(failure(market.shopper.close_mandates(purchase.payment_nonce("another")).await), "AP2_CONSTRAINT");
}

#[tokio::test]
async fn a_verifier_holds_the_budget_against_a_signer_whose_host_rolled_it_back() {
    let mut market = Market::open().await;
    let opens = market.budget(20.0).await;
    market.home.stop().await;
    let (state, copy) = (market.home.path("state"), market.home.path("copy"));
    assert!(std::process::Command::new("cp").arg("-a").args([&state, &copy]).status().unwrap().success());
    market.home.start().await;
    market.shopper = connect(&market.home, "shopper").await;
    present(&market.wallet, &market.close(&opens, 1500).await.unwrap()).await.unwrap();

    market.home.stop().await;
    fs::remove_dir_all(&state).and_then(|()| fs::rename(copy, state)).unwrap();
    market.home.start().await;
    market.shopper = connect(&market.home, "shopper").await;
    let refusal = present(&market.wallet, &market.close(&opens, 1500).await.unwrap()).await.unwrap_err();
    assert!(refusal.message.contains("payment.budget"), "{refusal:?}");
}
