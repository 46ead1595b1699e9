//! What is not good A2A gets A2A's own error, and never reaches the agent.

use serde_json::{Value, json};

use crate::{
    code,
    http::{JSON, V1},
    message, rpc, send,
    world::World,
};

#[tokio::test]
async fn an_unknown_path_is_not_found() {
    let world = World::start().await;
    let lines = [
        "GET /admin",
        "POST /message:send",
        "GET /rest/message:send",
        "PUT /rest/tasks/t",
        "POST /rest/other/message:send",
        "POST /restful/message:send",
        "POST /rest//message:send",
        "GET /rest/tasks/t/../../admin",
        "GET /rest/tasks/..",
        "GET /rest/tasks/t%2FpushNotificationConfigs",
        "GET /rest/tasks/t%3Asubscribe",
        "GET /rest/tasks/t%ff",
        "GET /rest/v1/tasks",
    ];
    for line in lines {
        let answer = world.http(line, &[JSON, V1], "{}").await;
        assert_eq!((answer.status, answer.reason().as_str()), (404, "METHOD_NOT_FOUND"), "{line}");
    }
    assert_eq!(world.http("GET /", &[V1], "").await.status, 405);
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn an_unknown_or_mismatched_version_is_not_supported() {
    let world = World::start().await;
    let (new, old) = (send("a", json!({})), rpc("tasks/get", json!({"id": "t"})));
    let cases = [
        ("POST /", "2.0", &new),
        ("POST /", "", &new),
        ("POST /", "1.0", &old),
        ("POST /?A2A-Version=0.3", "1.0", &new),
        ("POST /rest/message:send", "0.3", &new["params"]),
        ("POST /rest/v1/message:send", "1.0", &new["params"]),
    ];
    for (line, version, body) in cases {
        let answer = world.http(line, &[JSON, ("A2A-Version", version)], body).await;
        assert_eq!(answer.reason(), "VERSION_NOT_SUPPORTED", "{line} {version}");
    }
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn a_malformed_or_ambiguous_request_gets_its_code() {
    let world = World::start().await;
    let many: Vec<_> = (0..33).map(|number| number.to_string()).collect();
    let texts = [
        (String::new(), -32700),
        (r#"{"method": "GetTask", "method": "CancelTask"}"#.to_owned(), -32700),
        ("[".repeat(100_000), -32700),
    ];
    let values: [(Value, i64); 12] = [
        (json!([send("a", json!({}))]), -32600),
        (json!({"id": 1, "method": "ListTasks"}), -32600),
        (json!({"jsonrpc": "2.0", "id": [], "method": "ListTasks"}), -32600),
        (json!({"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "Method": "GetTask"}), -32602),
        (rpc("DropTasks", json!({})), -32601),
        (rpc("GetTask", json!(["t"])), -32602),
        (rpc("GetTask", json!({"id": 5})), -32602),
        (rpc("GetTask", json!({})), -32602),
        (rpc("SendMessage", json!({"tenant": "other", "message": message("a", json!({}))})), -32602),
        (send("a", json!({"parts": [{"text": "a", "data": {}}]})), -32602),
        (send("a", json!({"taskId": "a", "task_id": "b"})), -32602),
        (send("a", json!({"referenceTaskIds": many})), -32602),
    ];
    for (body, expected) in texts.into_iter().chain(values.map(|(value, code)| (value.to_string(), code))) {
        assert_eq!(code(&world.http("POST /", &[JSON, V1], &body).await.json()), expected, "{body:.200}");
    }
    assert_eq!(world.plain(&rpc("DropTasks", json!({}))).await["id"], 7);
    let as_text = world.http("POST /", &[("Content-Type", "text/plain"), V1], send("a", json!({}))).await;
    assert_eq!((as_text.status, code(&as_text.json())), (415, -32005));
    assert_eq!(world.http("GET /rest/tasks?contextId=a&context_id=b", &[V1], "").await.reason(), "INVALID_PARAMS");
    assert!(world.agent.take_seen().is_empty());
}
