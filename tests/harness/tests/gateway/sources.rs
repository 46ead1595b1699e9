//! One remote source cannot take the gateway from the others, and ten times each limit fits under a memory cap.

use std::time::Instant;

use ca2ad_tests::{DEADLINE, wait_for};
use futures_util::{StreamExt, stream::FuturesUnordered};
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use crate::{
    assert_has, code,
    http::{self, Answer, JSON, V1},
    send,
    world::World,
};

const MIB: usize = 1 << 20;
const CARD: &str = "GET /.well-known/agent-card.json";
const HEAD: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nA2A-Version: 1.0\r\n";

async fn limited(mut limits: Value) -> World {
    limits["client_time"] = "1h".into();
    limits["source_percent"] = limits["source_percent"].as_u64().unwrap_or(80).into();
    let mut world = World::start_with(|setup| {
        setup.config["limits"] = limits;
        setup.config["metrics"] = "127.0.0.1:0".into();
        setup.config["proxies"] = json!(["127.0.0.8", "10.0.0.0/8"]);
        setup.config["administration"] = json!({"requests_per_second": 5});
    })
    .await;
    world.restart_gateway_capped().await;
    world
}

/// From 127.0.0.`host`.
async fn connect(world: &World, host: u8) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, host], 0).into()).unwrap();
    socket.connect(world.address.parse().unwrap()).await.unwrap()
}

async fn ask(world: &World, host: u8, line: &str, headers: &[(&str, &str)]) -> Option<Answer> {
    http::exchange(connect(world, host).await, false, http::request(line, headers, "")).await.ok()
}

async fn metrics(world: &World) -> String {
    let log = world.gateway.stderr();
    let address = log.split_once("serving http://").unwrap().1.split_once('/').unwrap().0;
    let stream = TcpStream::connect(address).await.unwrap();
    http::exchange(stream, false, http::request("GET /metrics", &[], "")).await.unwrap().text
}

/// The status that a request gets which announces a body and sends none: 100 if the gateway wants the body.
async fn announce(world: &World, host: u8, bytes: usize, more: &str) -> (String, TcpStream) {
    let (mut stream, mut line) = (connect(world, host).await, [0; 12]);
    let head = format!("{HEAD}{more}Expect: 100-continue\r\nContent-Length: {bytes}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.ok();
    timeout(DEADLINE, stream.read_exact(&mut line)).await.expect("the gateway answers").ok();
    (String::from_utf8_lossy(&line[9..]).into(), stream)
}

/// How many of these uploads are let in, and their connections. The others must get 429.
async fn uploads(world: &World, host: u8, count: usize, bytes: usize, more: &str) -> Vec<TcpStream> {
    let mut open = Vec::new();
    for _ in 0..count {
        match announce(world, host, bytes, more).await {
            (status, stream) if status == "100" => open.push(stream),
            (status, _) => assert_eq!(status, "429"),
        }
    }
    open
}

#[tokio::test]
async fn a_source_with_ten_times_the_connections_leaves_some_for_another() {
    let world = limited(json!({"connections": 20})).await;
    let mut closing = FuturesUnordered::new();
    for _ in 0..200 {
        let mut stream = connect(&world, 2).await;
        closing.push(async move { stream.read(&mut [0]).await.ok() });
    }
    for _ in 0..200 - 16 {
        timeout(DEADLINE, closing.next()).await.expect("the gateway closes those over the share");
    }
    assert!(ask(&world, 2, CARD, &[]).await.is_none());
    assert_eq!(ask(&world, 3, CARD, &[]).await.unwrap().status, 200);
    drop(closing);
    wait_for("room for the source", async || ask(&world, 2, CARD, &[]).await).await;
}

#[tokio::test]
async fn each_source_that_floods_gets_a_share_of_the_requests_that_are_left() {
    let world = limited(json!({"requests": 25})).await;
    let (first, second) = (uploads(&world, 2, 250, 1, "").await, uploads(&world, 3, 10, 1, "").await);
    assert_eq!((first.len(), second.len()), (20, 4));
    let refused = ask(&world, 2, "GET /.well-known/ca2a/channel?nonce=n", &[]).await.unwrap();
    assert_eq!((refused.status, &refused.json()["error"]["code"]), (429, &json!("OVERLOADED")));
    assert_eq!(refused.headers["retry-after"], "1");
    let log = world.gateway.stderr();
    assert_has(&log, r#"limit="requests" of="source" source=127.0.0.2 refusals=1"#);
    assert!(log.matches("refused a client").count() < 5, "{log}");
    let metrics = metrics(&world).await;
    for line in [
        r#"limit_refusals_total{limit="requests",of="source"} 237"#,
        r#"responses_total{status="4xx"} 237"#,
        "requests 24.0",
    ] {
        assert_has(&metrics, &format!("\nca2a_gateway_{line}\n"));
    }
    assert!(world.plain(&send("a", json!({}))).await["result"].is_object());
    drop((first, second));
    wait_for("room for the source", async || ask(&world, 2, CARD, &[]).await.filter(|card| card.status == 200)).await;
}

#[tokio::test]
async fn a_total_that_is_set_without_a_percent_is_all_open_to_one_source() {
    let world = World::start_with(|setup| setup.config["limits"] = json!({"requests": 10, "connections": 10})).await;
    assert_eq!(uploads(&world, 2, 10, 1, "").await.len(), 10);
}

#[tokio::test]
async fn only_a_listed_proxy_names_the_source_and_an_ipv6_site_is_one() {
    let world = limited(json!({"requests": 100, "source_percent": 1})).await;
    let mut open = Vec::new();
    for (host, forwarded, status) in [
        (2, "192.0.2.1", "100"),
        (2, "192.0.2.2", "429"),
        (8, "192.0.2.1", "100"),
        (8, "192.0.2.9, 192.0.2.1:4711, 10.1.1.1", "429"),
        (8, "192.0.2.9\r\nX-Forwarded-For: ::ffff:192.0.2.1", "429"),
        (8, "192.0.2.1, 192.0.2.2", "100"),
        (8, "2001:db8:1:1::1", "100"),
        (8, "2001:db8:1:ffff::2", "429"),
        (8, "2001:db8:2::1", "100"),
        (8, "192.0.2.3, unknown", "100"),
        (8, "192.0.2.4, garbage", "429"),
    ] {
        let (found, stream) = announce(&world, host, 1, &format!("X-Forwarded-For: {forwarded}\r\n")).await;
        assert_eq!(found, status, "{forwarded} from {host}");
        open.push(stream);
    }
    assert_eq!(uploads(&world, 8, 10, 1, "").await.len(), 10, "a proxy that names nobody has no share of its own");
}

#[tokio::test]
async fn a_source_over_its_rate_leaves_anothers_and_the_administrators() {
    let world = limited(json!({"source_requests_per_second": 5})).await;
    let forwarded = |address| [("X-Forwarded-For", address)];
    let over = async || ask(&world, 8, CARD, &forwarded("192.0.2.1")).await.filter(|answer| answer.status == 429);
    let refusal = wait_for("a refusal", over).await;
    assert_has(&refusal.text, "over its rate");
    assert_eq!(refusal.json()["error"]["details"][1]["reason"], "OVERLOADED");
    assert_eq!(ask(&world, 8, CARD, &forwarded("192.0.2.2")).await.unwrap().status, 200);

    let world = limited(json!({})).await;
    let challenge = async |host| ask(&world, host, "POST /ca2ad/admin/challenge", &[]).await.unwrap().status;
    wait_for("a refusal", async || (challenge(2).await == 429).then_some(())).await;
    assert_ne!(challenge(3).await, 429);
    assert_has(&metrics(&world).await, r#"{limit="administration",of="source"} 1"#);
}

#[tokio::test]
async fn replies_that_a_source_does_not_read_count_against_it_alone() {
    let world = limited(json!({"body_bytes": MIB, "buffered_bytes": 2 * MIB})).await;
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let connecting = builder.initial_stream_window_size(1024).handshake(TokioIo::new(connect(&world, 2).await));
    let (mut sender, connection) = connecting.await.unwrap();
    tokio::spawn(connection);
    // The agent's reply has the answer twice.
    let mut ask_for = |text, bytes| {
        let call = send(text, json!({"metadata": {"answer": [{"text": "a".repeat(bytes)}]}}));
        tokio::spawn(sender.send_request(http::request("POST /", &[JSON, V1], call)))
    };
    let late = ask_for("wait", 20_000);
    wait_for("the request to reach the agent", async || world.agent.take_seen().pop()).await;
    let mut unread = [ask_for("a", 450_000).await.unwrap().unwrap(), ask_for("a", 450_000).await.unwrap().unwrap()];
    for response in &mut unread {
        assert_eq!(response.status(), 200);
        // The head can overtake the counting of the body.
        response.body_mut().frame().await.unwrap().unwrap();
    }

    assert_eq!(ask(&world, 2, CARD, &[]).await.unwrap().status, 429);
    assert_eq!(ask(&world, 3, CARD, &[]).await.unwrap().status, 200);
    world.agent.release();
    if let Ok(response) = late.await.unwrap() {
        assert!(response.into_body().collect().await.is_err(), "a reply beyond the share is cut");
    }
    assert_has(&metrics(&world).await, r#"{limit="buffered_bytes",of="source"} 2"#);
    drop(unread);
    wait_for("room for the source", async || ask(&world, 2, CARD, &[]).await.filter(|card| card.status == 200)).await;
}

#[tokio::test]
async fn ten_times_the_buffered_bytes_are_refused_and_without_that_limit_the_cap_kills() {
    let world = limited(json!({"buffered_bytes": 90 * MIB})).await;
    let open = uploads(&world, 2, 150, 6 * MIB, "").await;
    assert_eq!(open.len(), 12);
    let mut chunked = connect(&world, 2).await;
    let body = format!("{HEAD}Transfer-Encoding: chunked\r\n\r\n1\r\n \r\n1\r\n \r\n0\r\n\r\n");
    let mut line = [0; 12];
    chunked.write_all(body.as_bytes()).await.unwrap();
    chunked.read_exact(&mut line).await.unwrap();
    assert_eq!(&line, b"HTTP/1.1 429");
    assert!(world.plain(&send("a", json!({}))).await["result"].is_object());

    let mut world = limited(json!({"buffered_bytes": 1u64 << 40})).await;
    let mut open = Vec::new();
    while let (status, stream) = announce(&world, 2, 6 * MIB, "").await
        && status == "100"
    {
        open.push(stream);
        assert!(open.len() < 150, "the cap does not bite");
    }
    assert_has(&world.gateway.exit().await.stderr, "memory allocation of");
}

#[tokio::test]
async fn every_size_is_refused_at_ten_times_its_limit() {
    let world = limited(json!({})).await;
    let mut start = Instant::now();
    let mut took =
        |what| println!("{what}: refused after {:?}", std::mem::replace(&mut start, Instant::now()).elapsed());
    assert_eq!(announce(&world, 2, 60 * MIB, "").await.0, "413");
    took("body");
    for (what, more) in [("headers", format!("X: {}\r\n", "a".repeat(640 << 10))), ("lines", "X: a\r\n".repeat(1000))] {
        // A reset may overtake the answer.
        assert!(matches!(&*announce(&world, 2, 1, &more).await.0, "431" | "\0\0\0"), "{what}");
        took(what);
    }
    let (mut reading, mut writing) = connect(&world, 2).await.into_split();
    let sending = tokio::spawn(async move {
        let chunk = format!("100000\r\n{}\r\n", " ".repeat(MIB));
        writing.write_all(format!("{HEAD}Transfer-Encoding: chunked\r\n\r\n").as_bytes()).await?;
        for _ in 0..60 {
            writing.write_all(chunk.as_bytes()).await?;
        }
        std::io::Result::Ok(writing)
    });
    let mut line = [0; 12];
    reading.read_exact(&mut line).await.unwrap();
    assert_eq!(&line, b"HTTP/1.1 413");
    sending.abort();
    took("chunked body");

    let tasks: Vec<_> = (0..320).map(|number| number.to_string()).collect();
    for (what, body, expected) in [
        ("JSON's depth", "[".repeat(640), -32700),
        ("JSON's values", format!("[{}0]", "0,".repeat(2_500_000)), -32700),
        ("tasks", send("a", json!({"referenceTaskIds": tasks})).to_string(), -32602),
    ] {
        assert_eq!(code(&world.http("POST /", &[JSON, V1], body).await.json()), expected, "{what}");
        took(what);
    }
    assert!(world.agent.take_seen().is_empty());
    assert!(world.sealed(&world.alice, "search", send("a", json!({}))).await["result"].is_object());
}
