//! Sizes, times, numbers and draining.

use ca2ad_tests::{Signal, wait_for};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    assert_has, code,
    http::{self, JSON, V1},
    send, stream,
    world::World,
};

const HEAD: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nA2A-Version: 1.0\r\n";

async fn limited(limits: Value) -> World {
    World::start_with(|setup| setup.config["limits"] = limits).await
}

async fn opened(world: &World, bytes: &str) -> TcpStream {
    let mut stream = world.connect().await;
    stream.write_all(bytes.as_bytes()).await.unwrap();
    stream
}

/// All that comes before the gateway hangs up.
async fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    tokio::time::timeout(ca2ad_tests::DEADLINE, stream.read_to_end(&mut bytes))
        .await
        .expect("the gateway hangs up")
        .ok();
    String::from_utf8(bytes).unwrap()
}

async fn reached(world: &World) {
    wait_for("the request to reach the agent", async || world.agent.take_seen().pop()).await;
}

#[tokio::test]
async fn an_oversized_body_or_header_is_refused() {
    let world = limited(json!({"body_bytes": 1000})).await;
    for size in [1000, 3 << 20] {
        let answer = world.http("POST /", &[JSON, V1], send(&"a".repeat(size), json!({}))).await;
        assert_eq!((answer.status, code(&answer.json())), (413, -32600));
    }
    let body = send(&"a".repeat(1000), json!({})).to_string();
    let chunked =
        format!("{HEAD}Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    assert_has(&rest(opened(&world, &chunked).await).await, "over the limit of 1000 bytes");

    let mut stream = world.connect().await;
    stream.write_all(format!("{HEAD}X-Long: {}", "a".repeat(64 << 10)).as_bytes()).await.ok();
    assert_has(&rest(stream).await, " 431 ");
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn a_slow_sender_is_cut_off() {
    let world = limited(json!({"client_time": "500ms"})).await;
    let slow_body = opened(&world, &format!("{HEAD}Content-Length: 100\r\n\r\n{{")).await;
    let quiet = [
        opened(&world, HEAD).await,
        opened(&world, "").await,
        opened(&world, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await,
    ];
    let answer = rest(slow_body).await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("-32600"), "{answer}");
    for mut stream in quiet {
        tokio::time::timeout(ca2ad_tests::DEADLINE, stream.read_to_end(&mut Vec::new()))
            .await
            .expect("it hangs up")
            .ok();
    }
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn a_reader_that_stops_gives_up_its_place() {
    let world = limited(json!({"client_time": "2s", "connections": 1})).await;
    let body = stream("flood").to_string();
    let stalled = opened(&world, &format!("{HEAD}Content-Length: {}\r\n\r\n{body}", body.len())).await;
    reached(&world).await;
    assert!(world.plain(&send("a", json!({}))).await["result"].is_object());
    // The second connection was served only because the first had ended, and not as a whole stream does.
    assert!(!rest(stalled).await.ends_with("0\r\n\r\n"));
}

#[tokio::test]
async fn a_silent_or_absent_agent_is_an_error() {
    let world = limited(json!({"agent_time": "300ms"})).await;
    let answer = world.http("POST /", &[JSON, V1], send("hang", json!({}))).await;
    assert_eq!((answer.status, code(&answer.json())), (504, -32603));
    assert_eq!(code(&world.sealed(&world.alice, "search", stream("hang")).await), -32603);

    let world = World::start_with(|setup| setup.config["backend"] = "unix:absent.sock".into()).await;
    assert_eq!(world.http("POST /", &[JSON, V1], send("a", json!({}))).await.status, 502);
    assert_eq!(code(&world.sealed(&world.alice, "search", send("a", json!({}))).await), -32603);
}

#[tokio::test]
async fn an_oversized_or_cut_event_ends_the_stream_with_an_error() {
    let world = World::start().await;
    for (text, cause) in [("huge event", "an event is over the limit"), ("cut", "ends inside an event")] {
        let events = world.http("POST /", &[JSON, V1], stream(text)).await.items();
        assert_eq!((events.len(), code(&events[1])), (2, -32006));
        assert_has(&events[1].to_string(), cause);
    }
}

#[tokio::test]
async fn a_request_past_the_limit_is_refused_and_sigterm_lets_the_others_finish() {
    let mut world = limited(json!({"requests": 1, "drain_time": "2m"})).await;
    let (connection, request) = (world.connect().await, http::request("POST /", &[JSON, V1], send("wait", json!({}))));
    let waiting = tokio::spawn(async { http::exchange(connection, false, request).await.unwrap() });
    reached(&world).await;
    assert_eq!(world.http("POST /", &[JSON, V1], send("a", json!({}))).await.status, 503);

    let _idle = world.connect().await;
    world.gateway.signal(Signal::TERM);
    wait_for("the drain", async || world.gateway.stderr().contains("draining").then_some(())).await;
    world.agent.release();
    assert!(waiting.await.unwrap().json()["result"].is_object());
    assert_eq!(world.gateway.exit().await.code, Some(0));
}
