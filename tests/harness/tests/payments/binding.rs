//! Activation, data keys, roles and the echo, and what the ledger says of who sent a mandate.

use ca2ad_tests::{call, task};

use crate::market::*;

fn an_intent() -> Vec<u8> {
    to_bytes(&message(&[(INTENT, intent()), ("risk_data", json!("low"))]))
}

#[tokio::test]
async fn a_mandate_needs_the_extension_the_right_key_and_a_sender_with_the_role() {
    let mut market = Market::open().await;
    let sent = |headers: &[(&str, &str)]| {
        Request::new(an_intent(), headers.to_vec()).client_certificate(certificate("shopper"))
    };
    let checked = market.books.check_request(sent(&HEADERS)).await.unwrap().unwrap();
    assert_eq!((checked.peer_name.unwrap(), checked.risk_data.unwrap()), ("shopper".into(), b"\"low\"".to_vec()));
    let old = json!({"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "data", "data": {INTENT: intent()}}]});
    let old = Request::new(to_bytes(&old), [("x-a2a-extensions", URI)]).client_certificate(certificate("shopper"));
    assert_eq!(market.books.check_request(old).await.unwrap().unwrap().mandates.len(), 1);

    let other_uri = sent(&[HEADERS[0], ("A2A-Extensions", DOCUMENT_URI)]);
    let refusal = refused(market.books.check_request(other_uri).await, "AP2_EXTENSION_REQUIRED");
    assert!(refusal.a2a_error.code == -32008 && refusal.message.contains(DOCUMENT_URI), "{refusal:?}");
    refused(market.wallet.check_request(sent(&HEADERS[..1])).await, "AP2_NOT_ACTIVATED");
    let plain = Request::new(to_bytes(&message(&[("ap2.cart", json!({}))])), HEADERS[..1].to_vec());
    assert!(market.wallet.check_request(plain).await.unwrap().unwrap().mandates.is_empty());

    let mut crowded = message(&[(INTENT, intent())]);
    crowded["parts"][0]["data"]["note"] = json!(1);
    for (request, key) in [
        (from_shopper(&[("IntentMandate", intent())]), "'IntentMandate'"),
        (from_shopper(&[(PAYMENT_SD, json!("x"))]).expect(PAYMENT), PAYMENT_SD),
        (from_shopper(&[(INTENT, intent()), (INTENT, intent())]), "twice"),
        (Request::new(to_bytes(&crowded), HEADERS), "'note'"),
    ] {
        assert!(refused(market.books.check_request(request).await, "AP2_DATA_KEY").message.contains(key), "{key}");
    }

    for flood in [vec![(CART, json!("x")); 257], vec![(CART, json!("x".repeat(400_000))); 4]] {
        refused(market.books.check_request(from_shopper(&flood)).await, "AP2_LIMIT");
    }

    // The operator's word counts only for a card that lists no roles.
    market.town.config["agents"]["books"]["payments"]["peers"] = json!({"shopper": {"roles": ["shopper"]}});
    market.home.config["agents"]["shopper"]["payments"]["roles"] = json!(["merchant"]);
    market.home.reload().await.unwrap();
    introduce(&mut market.town, "books", &market.home, "shopper").await;
    market.town.reload().await.unwrap();
    assert!(refused(market.books.check_request(sent(&HEADERS)).await, "AP2_ROLE").message.contains("[merchant]"));
    market.town.config["agents"]["books"]["peers"]["shopper"].as_object_mut().unwrap().remove("card");
    market.town.reload().await.unwrap();
    market.books.check_request(sent(&HEADERS)).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_sender_checks_the_card_first_and_the_echo_afterwards() {
    let mut market = Market::open().await;
    let send = async |peer| market.shopper.check_send(peer, None, an_intent(), HEADERS).await;
    assert_eq!(send("books").await.unwrap().unwrap().data_keys, [INTENT]);
    refused(send("wallet").await, "AP2_ROLE");
    let answer = to_bytes(&json!({"message": {"messageId": "r", "role": "ROLE_AGENT", "parts": [{"text": "ok"}]}}));
    let reply = Reply::new("books", answer, HEADERS).require_echo(true);
    refused(market.shopper.check_reply(reply.clone()).await, "AP2_NOT_ACTIVATED");
    assert!(market.shopper.check_reply(reply.clone().headers(HEADERS)).await.unwrap().unwrap().echoed);
    market.shopper.check_reply(reply.echoed_earlier(true)).await.unwrap().unwrap();

    market.town.config["agents"]["books"]["payments"]["uri"] = json!(DOCUMENT_URI);
    market.town.reload().await.unwrap();
    let card = market.town.client("books").get_card(Default::default()).await.unwrap().card;
    let send = async |shopper: &Agent| shopper.check_send("books", Some(&card), an_intent(), HEADERS).await;
    let refusal = refused(send(&market.shopper).await, "AP2_NOT_ACTIVATED");
    assert!(refusal.message.contains(URI) && refusal.message.contains(DOCUMENT_URI), "{refusal:?}");
    market.home.config["agents"]["shopper"]["payments"]["peers"] = json!({"books": {"uri": DOCUMENT_URI}});
    market.home.reload().await.unwrap();
    assert_eq!(send(&market.shopper).await.unwrap().unwrap().uri, DOCUMENT_URI);
    assert_eq!(failure(market.shopper.check_send("toys", Some(&card), an_intent(), HEADERS).await), "INVALID_CARD");
}

#[tokio::test]
async fn only_the_sealed_payload_itself_is_recorded_under_its_admission() {
    use ca2ad_api::v1::{A2aContext, CheckRequestRequest, Header, check_request_request::Sender};
    let market = Market::open().await;
    let (shopper, books) = (market.home.client("shopper"), market.town.client("books"));
    shopper.install(&market.root.issue(shopper.key().await, &["buy"])).await.unwrap();
    let inner = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message(&[(INTENT, intent())])}});
    let payload = to_bytes(&json!({"urn:ca2ad:a2a:v1/request": inner}));
    let admitted = call(&shopper, &books, task("buy", &payload), None).await.admitted;
    for message in [payload, to_bytes(&inner)] {
        let headers = HEADERS.map(|(name, value)| Header { name: name.into(), value: value.into() }).to_vec();
        let (a2a, sender) =
            (Some(A2aContext { headers, ..Default::default() }), Some(Sender::Admission(admitted.admission.clone())));
        books.check_request(CheckRequestRequest { message, a2a, sender, ..Default::default() }).await.unwrap();
    }
    let entry = |covered| json!({"action": "received", "data_key": INTENT, "peer_name": "shopper", "covered": covered});
    let mut sealed = entry(true);
    sealed["admission"] = json!(admitted.call_id);
    assert_eq!(payments(&market.town, "books").await, [sealed, entry(false)]);
}

#[tokio::test]
async fn strangers_write_nothing_and_a_peer_only_its_share() {
    let market = Market::open().await;
    let closed = market.close(&market.budget(9.0).await, 100).await.unwrap();
    let body = to_bytes(&message(&[(PAYMENT_SD, json!(closed.payment_mandate))]));
    for stranger in
        [Request::new(body.clone(), HEADERS), Request::new(body, HEADERS).client_certificate(certificate("thief"))]
    {
        let refusal = refused(market.wallet.check_request(stranger).await, "AP2_ROLE");
        assert_eq!((refusal.entry_index, refusal.receipts), (None, vec![]));
    }
    assert_eq!(market.wallet.describe().await.unwrap().unrecorded_refusals["AP2_ROLE"], 2);
    assert!(payments(&market.town, "wallet").await.is_empty());

    // The count starts again if the hour turns meanwhile.
    let mut recorded = 0;
    while refused(market.wallet.check_request(from_shopper(&[(INTENT, json!({}))])).await, "AP2_DATA_KEY")
        .entry_index
        .is_some()
    {
        recorded += 1;
        assert!(recorded <= 2000);
    }
    assert!(recorded >= 1000);
    // No Error receipt leaves without its entry.
    let refusal = refused(market.wallet.check_request(both(&closed).nonce("another")).await, "AP2_NONCE");
    assert_eq!(refusal.entry_index.is_some(), !refusal.receipts.is_empty());
    assert_eq!(present(&market.wallet, &closed).await.is_ok(), refusal.receipts.is_empty());
}
