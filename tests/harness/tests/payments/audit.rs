//! Payments in the audit.

use std::fs;

use ca2ad_api::v1::{A2aContext, CheckRequestRequest, Header, check_request_request::Sender};
use ca2ad_tests::{Auditor, call, task};

use crate::market::*;

#[tokio::test]
async fn payments_and_refusals_appear_with_their_budget_and_no_personal_data() {
    let market = Market::open().await;
    let (shopper, wallet) = (market.home.client("shopper"), market.town.client("wallet"));
    shopper.install(&market.root.issue(shopper.key().await, &["buy"])).await.unwrap();
    let opens = market.budget(50.0).await;
    let closed = market.close(&opens, 1999).await.unwrap();
    let parts = [(PAYMENT_SD, json!(closed.payment_mandate)), (CHECKOUT_SD, json!(closed.checkout_mandate))];
    let inner = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message(&parts)}});
    let message = to_bytes(&json!({"urn:ca2ad:a2a:v1/request": inner}));
    let admitted = call(&shopper, &wallet, task("buy", &message), None).await.admitted;
    let headers = HEADERS.map(|(name, value)| Header { name: name.into(), value: value.into() }).to_vec();
    let (a2a, sender) =
        (Some(A2aContext { headers, ..Default::default() }), Some(Sender::Admission(admitted.admission)));
    wallet.check_request(CheckRequestRequest { message, a2a, sender, ..Default::default() }).await.unwrap();
    present(&market.wallet, &closed).await.unwrap_err();
    assert_eq!(failure(market.close(&opens, 4000).await), "AP2_CONSTRAINT");

    let mut auditor = Auditor::new(market.root.public());
    auditor.know("shopper", shopper.key().await);
    auditor.know("wallet", wallet.key().await);
    auditor.export(&market.home, "home", &[]);
    auditor.export(&market.town, "town", &[]);
    let audited = auditor.audit(&["home", "town"]);
    audited.assert_finds(&[], &[]);
    assert_eq!(audited.0["payments"]["refusals"], 2);
    let text = auditor.run(&["audit", "home", "town", "--policy", "policy.toml", "--html", "page.html"]).stdout;
    let sealed = format!("sealed in the call {}", &admitted.call_id["sha256:".len()..][..12]);
    for part in
        ["19.99 USD of 50.00 USD", "accepted 19.99 USD", &sealed, "not covered by a holder proof", "AP2_CONSTRAINT"]
    {
        assert!(text.contains(part), "{part} is not in:\n{text}");
    }
    for file in ["home", "town", "page.html"] {
        let text = fs::read_to_string(auditor.path(file)).unwrap();
        assert!(
            text.contains("AP2_") && !["buyer@", "card-4242", "Atlas"].iter().any(|private| text.contains(private))
        );
    }

    auditor.export(&market.town, "task", &["--task", &admitted.call_id]);
    let payments = auditor.audit(&["task"]).0["payments"]["latest"].take();
    assert!(payments[0].is_object() && payments.as_array().unwrap().iter().all(|payment| payment["covered"] == true));
}
