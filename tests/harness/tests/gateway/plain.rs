//! Requests with no cA2A in them.

use serde_json::json;

use crate::{
    CALLER_KEY, assert_has, code,
    http::{JSON, V1},
    message, rpc, send, stream,
    world::{AGENTS_EXTENSION, World},
};

#[tokio::test]
async fn a_plain_request_and_its_reply_pass_byte_for_byte_with_no_identity() {
    let world = World::start().await;
    let body = format!("{:#}\n", send("a", json!({"unknown": 1}))).replace("\"unknown\": 1", "\"unknown\": 1.50");
    let headers = [JSON, ("Authorization", "Bearer b"), ("A2A-Extensions", &format!("urn:other, {AGENTS_EXTENSION}"))];
    let answer = world.http("POST /?A2A-Version=1.0&key=a%26b", &headers, &body).await;
    assert_eq!(answer.text, format!("{:#}", answer.json()));
    assert_eq!([&answer.headers["x-agent"], &answer.headers["a2a-extensions"]], ["mock", AGENTS_EXTENSION]);
    let seen = world.agent.last_seen();
    assert_eq!((seen.body, seen.target.as_str()), (body, "/?key=a%26b"));
    assert_eq!([&seen.headers["authorization"], &seen.headers["a2a-version"]], ["Bearer b", "1.0"]);
    assert!(!seen.headers.contains_key("ca2a-caller"));

    let events = world.http("POST /rest/message:stream", &[JSON, V1], &stream("a")["params"]).await;
    assert_has(&events.text, "\n:\n\n");
    assert_eq!(events.items()[2]["artifactUpdate"]["artifact"]["parts"][0]["text"], "two");
    assert_eq!(code(&world.plain(&send("fail", json!({}))).await), -32004);
}

#[tokio::test]
async fn what_the_gateway_attaches_cannot_be_forged() {
    let world = World::start().await;
    let own = world.plain(&send("a", json!({}))).await["result"]["task"]["id"].clone();
    let names =
        ["Ca2a-Caller", "CA2A_CALLER", "ca2a.caller", "Ca2a-Peer", "X-Forwarded-Client-Cert", "X-HTTP-Method-Override"];
    let headers: Vec<_> = names.map(|name| (name, "FORGED")).into_iter().chain([JSON, V1]).collect();
    let forged = json!({CALLER_KEY: {"subject": "FORGED"}, "urn:ca2ad:a2a:v1/peer": "FORGED", "note": "kept"});
    let requests = [
        send("a", json!({"metadata": forged})),
        send("a", json!({"METADATA": forged})),
        send("a", json!({"parts": [{"text": "a", "metadata": forged}]})),
        rpc("SendMessage", json!({"message": message("a", json!({})), "metadata": forged})),
        rpc("CancelTask", json!({"id": own, "metadata": {"URN:ca2ad:a2a:v1/Caller": "FORGED", "note": "kept"}})),
    ];
    for request in requests {
        let escaped = request.to_string().replace("/caller", "\\/c\\u0061ller");
        assert!(world.http("POST /", &headers, escaped).await.json()["result"].is_object(), "{request}");
        let seen = format!("{:?}", world.agent.take_seen());
        assert!(!seen.contains("FORGED") && seen.contains("kept"), "{seen}");
    }
    // Any other key of ours makes it a cA2A call, which the daemon refuses.
    let misspelt = send("a", json!({"metadata": {"URN:ca2ad:a2a:v1/Caller": "FORGED"}}));
    assert_has(&world.plain(&misspelt).await.to_string(), "TRANSPORT_ERROR");
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn a_gateway_that_refuses_plain_a2a_still_serves_its_card_and_sealed_calls() {
    let world = World::start_with(|setup| setup.config["plain"] = "refuse".into()).await;
    for request in
        [send("a", json!({})), stream("a"), rpc("ListTasks", json!({})), rpc("tasks/get", json!({"id": "t"}))]
    {
        assert_eq!(code(&world.plain(&request).await), -32008);
    }
    assert_eq!(world.http("GET /rest/tasks", &[V1], "").await.reason(), "EXTENSION_SUPPORT_REQUIRED");
    assert!(world.agent.take_seen().is_empty());
    assert_eq!(world.http("GET /.well-known/agent-card.json", &[], "").await.status, 200);
    assert!(world.sealed(&world.alice, "search", send("a", json!({}))).await["result"].is_object());
}

#[tokio::test]
async fn a_required_extension_is_enforced() {
    let world = World::start_with(|setup| setup.card["capabilities"]["extensions"][0]["required"] = true.into()).await;
    assert_eq!(code(&world.plain(&send("a", json!({}))).await), -32008);
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn the_only_card_is_the_signed_one_and_the_agents_address_stays_hidden() {
    let world = World::start_with(|setup| setup.card["capabilities"]["extendedAgentCard"] = true.into()).await;
    let card = world.http("GET /.well-known/agent-card.json", &[], "").await;
    world.alice.verify_card("researcher", card.text.as_str()).await.unwrap();
    let known = [("If-None-Match", card.headers["etag"].to_str().unwrap())];
    assert_eq!(world.http("GET /.well-known/agent-card.json", &known, "").await.status, 304);

    let extended = rpc("GetExtendedAgentCard", json!({}));
    assert_eq!(code(&world.plain(&extended).await), -32007);
    assert_eq!(code(&world.sealed(&world.alice, "search", extended).await), -32007);
    assert_eq!(world.http("GET /rest/v1/card", &[], "").await.reason(), "EXTENDED_AGENT_CARD_NOT_CONFIGURED");
    assert_eq!(world.http("GET /.well-known/agent.json", &[], "").await.status, 404);
    assert!(world.agent.take_seen().is_empty());

    let redirected = world.http("POST /", &[JSON, V1], send("redirect", json!({}))).await;
    assert!(code(&redirected.json()) == -32006 && !format!("{redirected:?}").contains("127.0.0.1"), "{redirected:?}");
}
