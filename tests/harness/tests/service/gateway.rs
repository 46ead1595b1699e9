use std::{fs, net::TcpListener, process::Command, sync::Arc};

use ca2ad_a2a::routes::CHANNEL_PATH;
use ca2ad_tests::{Node, Process, Signal, ca2a_gateway};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{assert_has, manager::Manager};

/// Writes a config with these further keys beside the node's.
fn gateway(node: &Node, verb: &str, more: Value) -> Command {
    let mut config = json!({
        "listen": "127.0.0.1:0",
        "backend": "unix:agent.sock",
        "socket": "ca2ad.sock",
        "plain": "refuse",
        "routes": [{"jsonrpc": "/", "capabilities": ["search"]}],
    });
    config.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    fs::write(node.path("gateway.toml"), toml::to_string(&config).unwrap()).unwrap();
    let mut command = Command::new(ca2a_gateway());
    command.arg(verb).arg(node.path("gateway.toml"));
    command
}

fn tls_from(certificate: &str, key: &str) -> Value {
    json!({"tls": {"certificate": {"credential": certificate}, "key": {"credential": key}}})
}

async fn assert_offers(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let nonce = "ab".repeat(16);
    let request = format!("GET {CHANNEL_PATH}?nonce={nonce} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 200") && response.contains(&nonce), "{response}");
}

#[tokio::test]
async fn it_serves_the_passed_socket_across_a_restart_and_pings_the_watchdog() {
    let (manager, node) = (Manager::with_watchdog(), Node::serving(json!({"one": {}})).await);
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    for _run in 0..2 {
        let early = TcpStream::connect(address).await.unwrap();
        let mut process = manager.activate(gateway(&node, "--config", json!({"listen": address})), &socket);
        assert_has(&manager.told("READY=1").await, &format!("STATUS=listening on http://{address}"));
        for _ in 0..3 {
            manager.told("WATCHDOG=1").await;
        }
        assert_offers(early).await;
        process.signal(Signal::TERM);
        manager.told("STOPPING=1").await;
        assert_eq!(process.exit().await.code, Some(0));
    }
}

#[tokio::test]
async fn a_socket_that_is_not_the_configs_is_refused() {
    let (manager, node) = (Manager::new(), Node::new(json!({})));
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    for listen in [format!("127.0.0.2:{port}"), format!("127.0.0.1:{}", port - 1)] {
        let process = manager.activate(gateway(&node, "--config", json!({"listen": listen})), &socket);
        manager.refuses(process, &format!("but the config's listen is {listen}")).await;
    }
}

#[tokio::test]
#[expect(deprecated, reason = "the gateway uses ring too")]
async fn its_certificate_and_key_can_be_credentials_and_outlast_a_bad_reload() {
    let (manager, node) = (Manager::new(), Node::serving(json!({"one": {}})).await);
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(manager.credential("certificate"), made.cert.pem()).unwrap();
    let start = |key| manager.start(gateway(&node, "--config", tls_from("certificate", key)));
    manager.refuses(start("key"), "systemd did not pass it").await;
    fs::write(manager.credential("key"), made.signing_key.serialize_pem()).unwrap();
    manager.refuses(start("../credentials/key"), "not a path").await;

    let mut process = start("key");
    let ready = manager.told("READY=1").await;
    fs::write(manager.credential("key"), "").unwrap();
    process.signal(Signal::HUP);
    manager.told("RELOADING=1").await;
    assert_has(&manager.told("READY=1").await, "kept the old certificates");

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let client = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let connector = TlsConnector::from(Arc::new(client.with_no_client_auth()));
    let stream = TcpStream::connect(ready.split_once("https://").unwrap().1.trim()).await.unwrap();
    assert_offers(connector.connect("localhost".try_into().unwrap(), stream).await.unwrap()).await;
}

#[tokio::test]
async fn check_config_reads_credentials_if_it_has_any_and_otherwise_says_so() {
    let (manager, node) = (Manager::new(), Node::new(json!({})));
    let check = || gateway(&node, "check-config", tls_from("certificate", "key"));
    let outside = Process::run(check().env_remove("CREDENTIALS_DIRECTORY")).await;
    assert_eq!(outside.code, Some(0));
    assert_has(&outside.stderr, "[tls] is not checked");
    let inside = manager.start(check()).exit().await;
    assert_eq!(inside.code, Some(1));
    assert_has(&inside.stderr, "systemd did not pass it");
}
