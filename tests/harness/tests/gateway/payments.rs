//! AP2 in front of an agent that checks nothing.

use std::fs;

use ca2ad_a2a::{
    Shape, Version,
    negotiation::extensions_header,
    routes::{Dialect, Operation},
    sealed,
};
use ca2ad_ap2::{
    key::{PrivateKey, PublicKey},
    time,
    v01::{Cart, Payment},
};
use ca2ad_client::Agent;
use ca2ad_profile::crypto::Digest;
use ca2ad_tests::now;
use serde_json::{Value, json};

use crate::{
    assert_has, code, command,
    http::{self, JSON, V1},
    market::{self, CART, CHECKOUT_SD, INTENT, PAYMENT, PAYMENT_SD, Purchase, Reservation, URI, intent, to_bytes},
    rpc, send,
    tls::{self, Authority},
    world::{self, Called, DIALECTS, Setup, World, send_line},
};

const TOLD: &str = "urn:ca2ad:a2a:v1/mandates";
const WITHHELD: &str = "urn:ca2ad:a2a:v1/withheld";
const ACTIVE: (&str, &str) = ("A2A-Extensions", URI);

/// The agent is a merchant, Alice is a shopper, and Bob is no peer.
async fn shop(adjust: impl FnOnce(Setup)) -> (World, PrivateKey) {
    let (mut world, user) = (World::start_with(adjust).await, market::new_key());
    let users = [user.public().to_jwk().to_string()];
    world.callee.config["agents"]["researcher"]["payments"] = json!({
        "id": "books", "roles": ["merchant"], "required": false, "user_keys": users, "peers": {"alice": {"roles": ["shopper"]}},
    });
    let identity = world.callers.client("alice").key().await;
    let alice = &mut world.callee.config["agents"]["researcher"]["peers"]["alice"];
    (alice["identity"], alice["assurance"]) = (json!(identity), json!("software"));
    world.callee.reload().await.unwrap();

    let key = market::key_of(&merchant(&world).await).await.to_string();
    world.callers.config["agents"]["alice"]["payments"] = json!({
        "id": "alice", "roles": ["shopper"], "user_keys": users, "merchants": [{"id": "books", "keys": [key]}],
        "verifiers": {"books": {"audience": "books", "key": key, "final_answers": true}},
    });
    world.callers.reload().await.unwrap();
    (world, user)
}

async fn merchant(world: &World) -> Agent {
    market::connect(&world.callee, "researcher").await
}

async fn call_in(world: &World, caller: &Agent, dialect: Dialect, inner: Value) -> Called {
    let streams = inner["method"] == "SendStreamingMessage";
    let call = world.prepare(caller, world::outer("search", dialect, streams).payload(sealed::wrap(inner))).await;
    world.carry(call, dialect, &send_line(dialect, streams), &[(extensions_header(dialect.version), URI)]).await
}

/// The last inner response to a sealed call that activates AP2.
async fn call(world: &World, caller: &Agent, inner: Value) -> Value {
    call_in(world, caller, DIALECTS[0], inner).await.outcome.unwrap().pop().unwrap()
}

fn sending(parts: &[(&str, Value)]) -> Value {
    rpc("SendMessage", json!({"message": market::message(parts)}))
}

fn params_in(dialect: Dialect, data: Value) -> Value {
    let mut message = sealed::user_message(dialect, b"");
    match dialect.shape() {
        Shape::V1 => message["parts"] = json!([{"data": data}]),
        Shape::V03 => message["parts"] = json!([{"kind": "data", "data": data}]),
        Shape::V03Proto => message["content"] = json!([{"data": {"data": data}}]),
    }
    json!({"message": message})
}

/// Has the agent answer with this data part.
fn answering(data: Value) -> Value {
    send("repeat", json!({"metadata": {"answer": [{"data": data}]}}))
}

fn answered(response: &Value) -> &Value {
    let content = sealed::content_of(&response["result"]);
    &content.get("artifact").unwrap_or(&content["artifacts"][0])["parts"][0]["data"]
}

fn unsigned_cart() -> Value {
    let total = json!({"label": "Atlas", "amount": {"currency": "USD", "value": 19.99}});
    json!({"contents": {
        "id": "c", "user_cart_confirmation_required": true, "merchant_name": "Books", "cart_expiry": time::format(now() + 600),
        "payment_request": {
            "method_data": [{"supported_methods": "CARD"}], "details": {"id": "o", "display_items": [], "total": total},
        },
    }})
}

/// Our `ErrorInfo`, in either binding.
#[track_caller]
fn info(response: &Value) -> &Value {
    let error = &response["error"];
    let mut details = error.get("data").unwrap_or(&error["details"]).as_array().into_iter().flatten();
    details.find(|detail| detail["domain"] == "ca2ad").unwrap_or_else(|| panic!("no refusal: {response}"))
}

#[tokio::test]
async fn a_sealed_mandate_reaches_the_agent_only_if_it_passes_and_with_what_was_verified() {
    let (world, _) = shop(|_| {}).await;
    for (outer, version) in DIALECTS.into_iter().zip([Version::V1, Version::V03, Version::V03, Version::V1]) {
        let inner = Dialect::json_rpc(version);
        let request = inner.request(Operation::Send, &1.into(), params_in(inner, json!({INTENT: intent()})));
        let called = call_in(&world, &world.alice, outer, request).await;
        assert_has(called.outer.headers[extensions_header(outer.version)].to_str().unwrap(), URI);
        let mandate = json!({"data_key": INTENT, "status": "unsigned", "id": null, "amount": null});
        let told = json!({"peer_name": "alice", "covered": true, "mandates": [mandate]});
        assert_eq!(world.agent.last_seen().params["message"]["metadata"][TOLD], told);
    }
    call(&world, &world.alice, send("hi", json!({"metadata": {TOLD: "forged"}}))).await;
    assert!(!world.agent.last_seen().body.contains("forged"));

    let good = sending(&[(INTENT, intent())]);
    assert_eq!(info(&world.sealed(&world.alice, "search", good.clone()).await)["reason"], "AP2_NOT_ACTIVATED");
    let mut misspelt = intent();
    misspelt["required_refundability"] = true.into();
    for (caller, request, reason, named) in [
        (&world.bob, good, "AP2_ROLE", "no role"),
        (&world.alice, sending(&[("IntentMandate", intent())]), "AP2_DATA_KEY", "'IntentMandate'"),
        (&world.alice, sending(&[(INTENT, misspelt)]), "AP2_UNKNOWN_FIELD", "requires_refundability"),
        (&world.alice, sending(&[(CART, unsigned_cart())]), "AP2_ROLE", CART),
    ] {
        let response = call(&world, caller, request).await;
        assert_eq!((code(&response), &info(&response)["reason"]), (-32602, &json!(reason)));
        assert_has(response["error"]["message"].as_str().unwrap(), named);
    }
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn a_plain_mandate_needs_a_peers_certificate_in_every_dialect() {
    let authority = Authority::new();
    let leaf = authority.issue();
    let (world, _) = shop(|setup| {
        setup.callee.config["agents"]["researcher"]["peers"] =
            json!({"alice": {"client_certificates": [Digest::of(leaf.0.der())]}});
        authority.install(setup, false);
    })
    .await;
    let post = async |dialect: Dialect, client, params| {
        let headers = [JSON, ("A2A-Version", dialect.version.name()), (extensions_header(dialect.version), URI)];
        let body = dialect.request(Operation::Send, &1.into(), params);
        let request = http::request(&send_line(dialect, false), &headers, body);
        tls::exchange(&world, &authority, client, "http/1.1", request).await.unwrap()
    };
    for dialect in DIALECTS {
        let params = params_in(dialect, json!({INTENT: intent()}));
        assert_eq!(info(&post(dialect, None, params.clone()).await.json())["reason"], "AP2_ROLE");
        assert!(world.agent.take_seen().is_empty());
        let answer = post(dialect, Some(&leaf), params).await;
        assert_eq!(answer.headers[extensions_header(dialect.version)], URI);
        let told = &world.agent.last_seen().params["message"]["metadata"][TOLD];
        assert_eq!((&told["peer_name"], &told["covered"]), (&json!("alice"), &json!(false)));
        // Anyone can read a plain task.
        assert!(answer.text.contains(WITHHELD) && !answer.text.contains("An atlas") && !answer.text.contains(TOLD));
    }
    let mut two_faced = sending(&[(INTENT, intent())]);
    two_faced["message"] = market::message(&[(INTENT, json!({}))]);
    assert_eq!(info(&post(DIALECTS[1], Some(&leaf), two_faced).await.json())["reason"], "AP2_SCHEMA");
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn a_closed_mandate_is_accepted_once_and_last_and_a_refusal_frees_its_budget() {
    let (world, user) = shop(|_| {}).await;
    let (books, holder) = (merchant(&world).await, PublicKey::from_jwk(&market::key_of(&world.alice).await).unwrap());
    let buy = async |checkout: &Value| {
        let opens = market::opens(&user, &holder, json!([]));
        let jwt = books.sign_checkout(to_bytes(checkout)).await.unwrap().jwt;
        let purchase = Purchase::new(&opens.checkout, &opens.payment, &jwt, "books")
            .details(r#"{"payment_instrument": {"id": "card", "type": "card"}}"#);
        let closed = world.alice.close_mandates(purchase).await.unwrap();
        (sending(&[(CHECKOUT_SD, json!(closed.checkout_mandate)), (PAYMENT_SD, json!(closed.payment_mandate))]), closed)
    };
    let checkout = market::checkout("books", 1999);
    let ((outdated, closed), (current, _)) = (buy(&checkout).await, buy(&checkout).await);

    let response = call(&world, &world.alice, outdated).await;
    let receipt = |name: &str| info(&response)["metadata"][name].as_str().unwrap();
    let settled = world.alice.settle(&closed.payment_mandate, receipt("receipt")).await.unwrap();
    assert_eq!(settled.reservation, Some(Reservation::Released));
    world.alice.settle(&closed.checkout_mandate, receipt("checkout_receipt")).await.unwrap();

    let mut astray = current.clone();
    astray["params"]["message"]["taskId"] = "gone".into();
    assert_eq!(code(&call(&world, &world.alice, astray).await), -32001);
    call(&world, &world.alice, current.clone()).await;
    let told = &world.agent.last_seen().params["message"]["metadata"][TOLD]["mandates"][1];
    assert_eq!([&told["status"], &told["amount"]["minor_units"]], ["accepted", "1999"]);
    assert_eq!(told["content"]["payee"]["id"], "books");
    assert_eq!(info(&call(&world, &world.alice, current).await)["reason"], "AP2_REPLAY");
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn only_a_valid_mandate_leaves_and_only_to_a_caller_that_activated_ap2() {
    let (world, _) = shop(|_| {}).await;
    let signed = merchant(&world).await.sign_cart(to_bytes(&unsigned_cart()["contents"]), ["alice"]).await.unwrap();
    let good = json!({CART: serde_json::from_slice::<Value>(&signed).unwrap()});
    let mut changed = good.clone();
    changed[CART]["contents"]["merchant_name"] = "Toys".into();
    for method in ["SendMessage", "SendStreamingMessage"] {
        for (data, refusal) in [
            (good.clone(), None),
            (changed.clone(), Some("AP2_HASH_MISMATCH")),
            (json!({CART: unsigned_cart()}), Some("AP2_MISSING_AUTHORIZATION")),
            (json!({"data": {CART: unsigned_cart()}}), Some("AP2_MISSING_AUTHORIZATION")),
            (json!({INTENT: intent()}), Some("AP2_DATA_KEY")),
        ] {
            let mut request = answering(data);
            request["method"] = method.into();
            let plain = world.http("POST /", &[JSON, V1, ACTIVE], &request).await.items();
            let sealed = call_in(&world, &world.alice, DIALECTS[0], request).await.outcome.unwrap();
            for data in plain.iter().chain(&sealed).map(answered) {
                assert_eq!(data.get("data").unwrap_or(data)[WITHHELD]["code"].as_str(), refusal, "{data}");
                assert_eq!(*data == good, refusal.is_none());
            }
        }
    }
    let id = &call(&world, &world.alice, answering(good.clone())).await["result"]["task"]["id"];
    let read = rpc("GetTask", json!({"id": id}));
    assert_eq!(*answered(&call(&world, &world.alice, read.clone()).await), good);
    assert_eq!(answered(&world.sealed(&world.alice, "search", read).await)[WITHHELD]["code"], "AP2_NOT_ACTIVATED");
    let listed = world.plain(&rpc("ListTasks", json!({"includeArtifacts": true}))).await;
    let tasks = listed["result"]["tasks"].as_array().unwrap();
    assert!(!tasks.is_empty() && tasks.iter().all(|task| task["artifacts"].to_string().contains("AP2_NOT_ACTIVATED")));
}

#[tokio::test]
async fn a_cart_is_signed_once_where_the_operator_asks_and_can_be_paid() {
    let (world, user) = shop(|setup| setup.config["sign_carts_for"] = json!(["alice"])).await;
    let mut draft = unsigned_cart();
    draft["merchant_authorization"] = "eyJhbGci...".into();
    let offer = answering(json!({CART: draft}));
    assert_eq!(answered(&call(&world, &world.bob, offer.clone()).await)[WITHHELD]["code"], "AP2_MALFORMED");
    let inactive = world.sealed(&world.alice, "search", offer.clone()).await;
    assert_eq!(answered(&inactive)[WITHHELD]["code"], "AP2_NOT_ACTIVATED");
    let mut old = inactive["result"]["task"].clone();
    old["contextId"] = world.agent.last_seen().params["message"]["contextId"].clone();
    (old["artifacts"], old["history"]) = (json!([]), json!([market::message(&[(CART, draft)])]));
    world.agent.store(old.clone());
    let read = call(&world, &world.alice, rpc("GetTask", json!({"id": old["id"]}))).await;
    assert_eq!(read["result"]["history"][0]["parts"][0]["data"][WITHHELD]["code"], "AP2_MALFORMED");
    assert!(market::payments(&world.callee, "researcher").await.is_empty());

    let response = call(&world, &world.alice, offer).await;
    let read = call(&world, &world.alice, rpc("GetTask", json!({"id": response["result"]["task"]["id"]}))).await;
    assert_eq!(answered(&read), answered(&response));
    let cart = Cart::parse(&answered(&response)[CART]).unwrap();
    let contents = Payment::contents_for(&cart, json!({"method_name": "CARD"}), now()).unwrap();
    let payment = Payment::sign(contents, &cart, (&user, None), (&["books".to_owned()], "n"), now());
    call(&world, &world.alice, sending(&[(PAYMENT, payment)])).await;
    assert_eq!(world.agent.last_seen().params["message"]["metadata"][TOLD]["mandates"][0]["status"], "accepted");
}

#[tokio::test]
async fn a_gateway_that_may_not_ask_lets_no_mandate_through_unless_there_are_no_payments() {
    let (mut world, _) = shop(|setup| setup.callee.config["grants"][1]["verbs"] = json!(["offer", "admit"])).await;
    let (inward, outward) = (sending(&[(INTENT, intent())]), answering(json!({CART: unsigned_cart()})));
    let mut pushed = send("hi", json!({}));
    pushed["params"]["configuration"] = json!({"taskPushNotificationConfig": {"url": "http://127.0.0.1:1/"}});
    assert_eq!(code(&call(&world, &world.alice, inward.clone()).await), -32603);
    assert_eq!(code(&world.plain(&pushed).await), -32003);
    assert!(world.agent.take_seen().is_empty());
    assert_eq!(code(&call(&world, &world.alice, outward.clone()).await), -32603);
    assert!(call(&world, &world.alice, send("hi", json!({}))).await["result"].is_object());

    world.callee.config["agents"]["researcher"].as_object_mut().unwrap().remove("payments");
    world.callee.reload().await.unwrap();
    assert!(world.plain(&inward).await["result"].is_object() && world.plain(&pushed).await["result"].is_object());
    assert!(answered(&world.plain(&outward).await)[CART].is_object());
}

#[tokio::test]
async fn ca2actl_checks_the_card_before_a_mandate_leaves_and_the_echo_afterwards() {
    let (mut world, _) = shop(|_| {}).await;
    fs::write(world.callee.path("good.json"), format!("\u{feff}{:#}\r\n", json!({INTENT: intent()}))).unwrap();
    fs::write(world.callee.path("bad.json"), json!({INTENT: {}}).to_string()).unwrap();
    let line = "--capability search --data good.json atlas";
    for line in [line, &format!("{line} --stream")] {
        let exit = command::call(&world, line).await;
        assert_eq!(exit.code, Some(0), "{exit:?}");
        assert_eq!(world.agent.last_seen().params["message"]["metadata"][TOLD]["covered"], true);
    }
    assert_has(&command::call(&world, "--capability search --data bad.json atlas").await.stderr, "[AP2_SCHEMA]");
    let deaf = command::meddler(&world, |response| response.replace("a2a-extensions:", "x-dropped:")).await;
    assert_has(&command::run(&world, &deaf, line).await.stderr, "[AP2_NOT_ACTIVATED]");

    world.agent.take_seen();
    world.callee.config["agents"]["researcher"].as_object_mut().unwrap().remove("payments");
    world.callee.reload().await.unwrap();
    assert_has(&command::call(&world, line).await.stderr, "[AP2_NOT_ACTIVATED]");
    assert!(world.agent.take_seen().is_empty());
}
