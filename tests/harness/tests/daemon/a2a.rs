//! Requests that come with their A2A headers.

use crate::support::*;

const PAYMENTS: &str = "urn:example:payments";

fn headers(pairs: &[(&str, &str)]) -> Vec<Header> {
    pairs.iter().map(|&(name, value)| Header { name: name.into(), value: value.into() }).collect()
}

fn with_headers(message: &[u8], headers: Vec<Header>) -> AdmitRequest {
    let a2a = Some(A2aContext { headers, converted_to_v1: false });
    AdmitRequest { binding: Binding::A2a.into(), message: message.to_vec(), a2a, ..default() }
}

/// Each way to send a message: its version, the body, and where the message is in it.
fn sends() -> Vec<(&'static str, Value, &'static str)> {
    let new = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]});
    let old =
        json!({"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hello"}]});
    let proto = json!({"message_id": "m", "role": 1, "content": [{"text": "hello"}]});
    let call = |method, message| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}});
    vec![
        ("1.0", call("SendMessage", &new), "/params/message"),
        ("1.0", json!({"message": new}), "/message"),
        ("1.0", new.clone(), ""),
        ("0.3", call("message/stream", &old), "/params/message"),
        ("0.3", json!({"message": proto}), "/message"),
        ("0.3", json!({"request": proto}), "/request"),
    ]
}

async fn prepare(pair: &Pair, message: &Value) -> PrepareCallResponse {
    let request = PrepareCallRequest { binding: Binding::A2a.into(), message: bytes(message), ..search() };
    pair.planner.prepare(&pair.researcher, request).await.unwrap()
}

async fn refusal(callee: &Client, request: AdmitRequest) -> Refused {
    match callee.admit(request).await.unwrap().decision.unwrap() {
        Decision::Refused(refused) => refused,
        other => panic!("not refused: {other:?}"),
    }
}

async fn admission(callee: &Client, request: AdmitRequest) -> (Admitted, Option<Negotiated>) {
    match callee.admit(request).await.unwrap() {
        AdmitResponse { decision: Some(Decision::Admitted(admitted)), negotiated } => (admitted, negotiated),
        other => panic!("not admitted: {other:?}"),
    }
}

fn as_through_a_struct(value: &mut Value) {
    match value {
        Value::Number(number) => *value = json!(number.as_f64()),
        Value::Array(items) => items.iter_mut().for_each(as_through_a_struct),
        Value::Object(members) => members.values_mut().for_each(as_through_a_struct),
        _ => {}
    }
}

#[tokio::test]
async fn a_call_in_every_shape_is_admitted_after_a_struct_and_is_valid_a2a_without_its_keys() {
    let pair = Pair::start().await;
    for (version, body, place) in sends() {
        let prepared = prepare(&pair, &body).await;
        let name = if version == "1.0" { "A2A-Extensions" } else { "X-A2A-Extensions" };
        let listed = (name, &*format!("{PROFILE}, {EXTENSION}"));
        assert_eq!(prepared.headers, headers(&[("A2A-Version", version), listed]));

        let sent =
            edited(&prepared.message, |sent| as_through_a_struct(&mut sent.pointer_mut(place).unwrap()["metadata"]));
        let (admitted, negotiated) = admission(&pair.researcher, with_headers(&sent, prepared.headers.clone())).await;
        assert_eq!((admitted.payload.unwrap(), admitted.has_unauthenticated_parts), (b"question".into(), true));
        let activated = strings(&[PROFILE, EXTENSION]);
        assert_eq!(negotiated, Some(Negotiated { version: version.into(), activated, echo: headers(&[listed]) }));

        let stripped = edited(&prepared.message, |sent| {
            let message = sent.pointer_mut(place).unwrap();
            assert_eq!(remove(message, "extensions"), json!([PROFILE, EXTENSION]));
            remove(message, "metadata");
        });
        assert_eq!(parse(&stripped), body);
        let plain = pair.researcher.admit(with_headers(&stripped, prepared.headers)).await.unwrap();
        assert_eq!(plain.decision, Some(Decision::Plain(PlainA2a {})));
    }
}

#[tokio::test]
async fn keys_are_enforced_without_the_header() {
    let pair = Pair::start().await;
    let (prepared, version) = (prepare(&pair, &sends()[2].1).await, headers(&[("A2A-Version", "1.0")]));
    let forged = with_key(&prepared.message, "requested_capability", json!("write"));
    let refused = refusal(&pair.researcher, with_headers(&forged, version.clone())).await;
    assert_eq!((refused.code.as_str(), refused.a2a_error), ("HOLDER_PROOF_INVALID", None));
    let (_, negotiated) = admission(&pair.researcher, with_headers(&prepared.message, version)).await;
    assert_eq!(negotiated, Some(Negotiated { version: "1.0".into(), ..default() }));
}

#[tokio::test]
async fn keys_in_an_odd_place_or_spelling_are_never_plain() {
    let node = Node::serving(json!({"one": {}})).await;
    let (agent, keys) = (node.client("one"), json!({format!("{PROFILE}/record_id"): "r"}));
    for message in [
        json!({"message": {"parts": [{"text": "a", "metadata": keys}]}}),
        json!({"message": {"Metadata": keys}}),
        json!({"Params": {"message": {"metadata": keys}}}),
        json!({"message": {}, "request": {"metadata": keys}}),
        json!({"metadata": {format!("{}/caller", EXTENSION.to_uppercase()): {}}}),
    ] {
        assert_eq!(refused_under(Binding::A2a, &agent, &bytes(&message)).await.code, "TRANSPORT_ERROR", "{message}");
    }
    let quoting = json!({"message": {"parts": [{"data": {"metadata": keys}}]}});
    assert_eq!(agent.decide(Binding::A2a, &bytes(&quoting)).await, Ok(Decision::Plain(PlainA2a {})));
}

#[tokio::test]
async fn a_fault_of_a2a_gets_its_own_code_and_leaves_the_challenge_unspent() {
    let mut card = sample_card();
    card["capabilities"]["extensions"] = json!([{"uri": PAYMENTS, "required": true}]);
    let pair = Pair::start_with(|_, callee| callee.give_card("researcher", &card)).await;
    let mut body = sends().remove(0).1;
    body["params"]["message"]["extensions"] = json!([PAYMENTS, "two, and a\r\nline"]);
    let PrepareCallResponse { message, headers: good, .. } = prepare(&pair, &body).await;
    let ambiguous = edited(&message, |sent| sent["params"]["message"]["parts"][0]["data"] = json!({}));
    for (message, headers, code) in [
        (&message, headers(&[("A2A-Version", "1.0"), ("X-A2A-Extensions", PAYMENTS)]), -32008),
        (&message, headers(&[("A2A-Version", "2.0"), ("A2A-Extensions", PAYMENTS)]), -32009),
        (&message, headers(&[("A2A-Extensions", PAYMENTS)]), -32009),
        (&ambiguous, good.clone(), -32602),
        (&bytes(&json!([body])), good.clone(), -32600),
        (&b"{".to_vec(), good.clone(), -32700),
    ] {
        let refused = refusal(&pair.researcher, with_headers(message, headers)).await;
        assert_eq!((refused.a2a_error.unwrap().code, refused.recorded), (code, None), "{}", refused.message);
    }
    assert_eq!(good[1].value, format!("{PROFILE}, {EXTENSION}, {PAYMENTS}"));
    let (_, negotiated) = admission(&pair.researcher, with_headers(&message, good)).await;
    assert_eq!(negotiated.unwrap().activated, [PAYMENTS, PROFILE, EXTENSION]);
}

#[tokio::test]
async fn a_request_that_the_server_converted_is_negotiated_in_its_own_version() {
    let pair = Pair::start().await;
    let old = headers(&[("x-a2a-extensions", PROFILE)]);
    let mut request = with_headers(&prepare(&pair, &sends()[1].1).await.message, old);
    assert_eq!(refusal(&pair.researcher, request.clone()).await.a2a_error.unwrap().code, -32602);
    request.a2a.as_mut().unwrap().converted_to_v1 = true;
    let reference = AdmitRequest { binding: Binding::Reference.into(), ..request.clone() };
    assert_eq!(code(pair.researcher.admit(reference).await), "INVALID_ARGUMENT");
    let negotiated = admission(&pair.researcher, request).await.1.unwrap();
    assert_eq!((negotiated.version.as_str(), negotiated.echo), ("0.3", headers(&[("X-A2A-Extensions", PROFILE)])));
}

#[tokio::test]
async fn without_a_card_an_agent_negotiates_its_own_declarations() {
    let node = Node::serving(json!({"one": {"require_extension": true}})).await;
    let negotiate = async |uris: &str| {
        let request = NegotiateRequest { headers: headers(&[("A2A-Extensions", uris)]), ..default() };
        match node.client("one").negotiate(request).await.unwrap().result.unwrap() {
            negotiate_response::Result::Negotiated(negotiated) => Ok(negotiated.activated),
            negotiate_response::Result::Error(error) => Err((error.code, error.reason, error.http_status)),
        }
    };
    assert_eq!(negotiate(PROFILE).await, Err((-32008, "EXTENSION_SUPPORT_REQUIRED".into(), 400)));
    assert_eq!(negotiate(&format!("{PAYMENTS},{EXTENSION}")).await, Ok(strings(&[EXTENSION])));
}

#[tokio::test]
async fn a_route_narrows_the_scope_and_never_widens_it() {
    let allow = json!(["search", "write"]);
    let pair = Pair::start_with(|_, callee| callee.config["agents"]["researcher"]["allow"] = allow).await;
    let on_route = async |capabilities| {
        let message = prepare(&pair, &json!({})).await.message;
        AdmitRequest { binding: Binding::A2a.into(), message, capabilities: strings(capabilities), ..default() }
    };
    let refused = refusal(&pair.researcher, on_route(&["write"]).await).await;
    assert_eq!(refused.code, "SCOPE_NOT_PERMITTED");
    let entry = body_at(&pair.researcher, refused.recorded.unwrap().entry_index, "refusal").await;
    assert_eq!(entry["effective_scope"], json!(["write"]));
    assert_eq!(admission(&pair.researcher, on_route(&["search", "admin"]).await).await.0.effective_scope, ["search"]);
    assert_eq!(admission(&pair.researcher, on_route(&[]).await).await.0.effective_scope, ["search", "write"]);
}
