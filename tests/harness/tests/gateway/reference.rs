//! The cA2A reference's three endpoints.

use ca2ad_api::v1;
use ca2ad_client::{Binding, Verdict};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    CALLER_KEY, SECRET, assert_has,
    http::JSON,
    world::{World, task},
};

#[tokio::test]
async fn both_task_endpoints_admit_and_the_capability_picks_the_route() {
    let world = World::start_with(|setup| {
        setup.config["routes"].as_array_mut().unwrap().push(json!({"jsonrpc": "/docs", "capabilities": ["docs"]}));
    })
    .await;
    for (binding, line) in
        [(Binding::Reference, "POST /ca2a/task"), (Binding::ReferenceAuthenticated, "POST /ca2a/task/authenticated")]
    {
        let call = async |capability| {
            let mut call = world.prepare(&world.alice, task(capability).binding(binding).payload(SECRET)).await;
            let answer = world.http(line, &[JSON], str::from_utf8(&call.request).unwrap()).await;
            call.finish(Verdict::new(answer.status, answer.text)).await.unwrap().accepted()
        };
        assert_eq!(call("admin").await.unwrap_err().code, "SCOPE_NOT_PERMITTED");
        assert!(world.agent.take_seen().is_empty());

        let reply: Value = serde_json::from_slice(&call("docs").await.unwrap().reply.unwrap()).unwrap();
        assert_eq!(reply["result"]["task"]["artifacts"][0]["parts"][0]["text"], format!("re: {SECRET}"));
        let seen = world.agent.last_seen();
        assert_eq!(
            (seen.target.as_str(), &seen.params["message"]["metadata"][CALLER_KEY]["capability"]),
            ("/docs", &json!("docs"))
        );
    }
}

#[tokio::test]
async fn an_overloaded_daemon_is_a_refusal_to_retry_and_a_lost_one_leaves_the_outcome_unknown() {
    let mut world = World::start_with(|setup| setup.callee.config["limits"] = json!({"handles": 1})).await;
    let prepare =
        async || world.prepare(&world.alice, task("search").binding(Binding::Reference).payload(SECRET)).await;
    let (holding, early, late) = (prepare().await, prepare().await, prepare().await);
    world.callee.client("researcher").decide(v1::Binding::Reference, &holding.request).await.unwrap();
    for (mut call, code) in [(early, "OVERLOADED"), (late, "UNAVAILABLE")] {
        if code == "UNAVAILABLE" {
            world.callee.kill().await;
        }
        let answer = world.http("POST /ca2a/task", &[JSON], str::from_utf8(&call.request).unwrap()).await;
        assert_eq!(answer.status, 503);
        let outcome = call.finish(Verdict::new(answer.status, answer.text)).await.unwrap();
        assert_eq!(outcome.accepted().unwrap_err().code, code);
    }
    let outcomes = v1::EntryFilter { kinds: vec!["outcome".into()], ..Default::default() };
    let result = |entry: &v1::Entry| serde_json::from_slice::<Value>(&entry.json).unwrap()["body"]["result"].take();
    let results: Vec<_> = world.callers.client("alice").entries(outcomes).await.iter().map(result).collect();
    assert_eq!(results, ["refused", "unknown"]);
}

#[tokio::test]
async fn bad_requests_get_the_references_answers() {
    let world = World::start().await;
    let (long_nonce, large) =
        (format!("GET /.well-known/ca2a/channel?nonce={}", "a".repeat(257)), " ".repeat(1 << 20) + "{}");
    let cases = [
        ("GET /.well-known/ca2a/channel", "", 400, "BAD_REQUEST"),
        ("GET /.well-known/ca2a/channel?nonce=", "", 400, "BAD_REQUEST"),
        ("GET /.well-known/ca2a/channel?nonce=a&other=b", "", 400, "BAD_REQUEST"),
        (&long_nonce, "", 400, "BAD_REQUEST"),
        ("POST /ca2a/task", "", 400, "BAD_REQUEST"),
        ("POST /ca2a/task", "[]", 400, "BAD_REQUEST"),
        ("POST /ca2a/task", &large, 400, "BAD_REQUEST"),
        ("POST /ca2a/task", r#"{"metadata": {}}"#, 400, "TRANSPORT_ERROR"),
        ("GET /ca2a/task", "", 404, "NOT_FOUND"),
        ("PUT /ca2a/task", "{}", 501, "BAD_REQUEST"),
    ];
    for (line, body, status, code) in cases {
        let answer = world.http(line, &[JSON], body).await;
        assert_eq!((answer.status, &answer.json()["error"]["code"]), (status, &json!(code)), "{line}");
    }
    let offer = world.http("GET /.well-known/ca2a/channel?nonce=a+%C3%A9", &[], "").await.json();
    assert_eq!(offer["attestation"]["nonce"], "a é");

    let (mut stream, mut answer) = (world.connect().await, String::new());
    let chunked =
        "POST /ca2a/task HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n";
    stream.write_all(chunked.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert_has(&answer, "Content-Length");
    assert_has(&answer, "BAD_REQUEST");
    assert!(world.agent.take_seen().is_empty());
}
