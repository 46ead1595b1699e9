//! `ca2actl call`.

use std::{fs, process::Command};

use ca2ad_tests::{Exit, Process, ca2actl};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{assert_has, tls::Authority, world::World};

/// `line` is split at spaces, and runs in the callee's folder.
pub async fn run(world: &World, url: &str, line: &str) -> Exit {
    let mut command = Command::new(ca2actl());
    command.args(["call", url, "--agent", "alice"]).args(line.split(' ')).current_dir(world.callee.path(""));
    Process::run(command.env("CA2AD_SOCKET", world.callers.socket()).env("NO_PROXY", "127.0.0.1")).await
}

pub async fn call(world: &World, line: &str) -> Exit {
    run(world, &format!("http://{}", world.address), line).await
}

async fn json(world: &World, line: &str) -> Value {
    serde_json::from_str(&call(world, &format!("{line} --json")).await.stdout).unwrap()
}

/// The URL of someone on the path, who edits each whole response.
pub async fn meddler(world: &World, edit: fn(String) -> String) -> String {
    let (listener, address) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), world.address.clone());
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_gateway, mut to_gateway) = TcpStream::connect(&address).await.unwrap().into_split();
            tokio::spawn(async move {
                // HTTP/1.0 has the gateway end its response by hanging up, with no framing to mend.
                let mut line = Vec::new();
                while !line.ends_with(b"HTTP/1.") {
                    line.push(from_client.read_u8().await?);
                }
                from_client.read_u8().await?;
                to_gateway.write_all(&[&line[..], b"0"].concat()).await?;
                tokio::io::copy(&mut from_client, &mut to_gateway).await
            });
            let mut response = String::new();
            from_gateway.read_to_string(&mut response).await.unwrap();
            to_client.write_all(edit(response).as_bytes()).await.ok();
        }
    });
    url
}

#[tokio::test]
async fn a_call_explains_each_step_and_prints_the_reply() {
    let world = World::start().await;
    let exit = call(&world, "--capability search tide\u{1b}[2J").await;
    assert_eq!((exit.code, exit.stdout.as_str()), (Some(0), "re: tide\\u{1b}[2J\n"), "{exit:?}");
    let steps: Vec<_> = exit.stderr.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(steps, ["card", "handshake", "appraisal", "prepare", "send", "verdict", "receipt", "reply"]);
    assert_has(&exit.stderr, "'Tides', signed by the peer's pinned key");
    assert_eq!(call(&world, "--capability search --stream a").await.stdout, "re: a\none\ntwo\n");

    let refused = call(&world, "--capability admin a").await;
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, "[SCOPE_NOT_PERMITTED]");
    assert_eq!(json(&world, "--capability search fail").await["error"]["code"], "UNSUPPORTED_OPERATION");
    for line in ["a", "--capability search", "--capability search a --get t", "--capability search --get t --stream"] {
        assert_eq!(call(&world, line).await.code, Some(2), "{line}");
    }
}

#[tokio::test]
async fn a_card_under_the_urls_path_comes_before_the_hosts() {
    let world = World::start().await;
    let exit = run(&world, &format!("http://{}/rest", world.address), "--capability search a").await;
    assert_eq!(exit.stdout, "re: a\n", "{exit:?}");

    let served_here = |response: String| match response.strip_prefix("HTTP/1.0 404") {
        Some(_) => "HTTP/1.0 200 OK\r\n\r\n{\"name\": \"Another\"}".to_owned(),
        None => response,
    };
    let exit = run(&world, &format!("{}/another/", meddler(&world, served_here).await), "--capability search a").await;
    assert!(exit.code == Some(1) && exit.stderr.contains("CARD"), "{exit:?}");
}

#[tokio::test]
async fn a_task_is_continued_read_followed_and_cancelled_over_any_interface() {
    for (path, binding, version) in [("/", "JSONRPC", "0.3"), ("/rest", "HTTP+JSON", "1.0")] {
        let interface = json!({"url": format!("https://tides.example{path}"), "protocolBinding": binding, "protocolVersion": version});
        let world = World::start_with(|setup| setup.card["supportedInterfaces"] = json!([interface])).await;
        let first = json(&world, "--capability search --context trip --skill tides a").await;
        assert_eq!(
            (&first["accepted"], &first["card"]["verified"], &first["peer"]["pinned"]),
            (&json!(true), &json!(true), &json!(true))
        );
        assert!(first["receipt"].is_object());
        let seen = world.agent.last_seen();
        assert_eq!(
            (&seen.params["message"]["metadata"]["skill"], seen.headers["a2a-version"].to_str().unwrap()),
            (&json!("tides"), version)
        );

        let id = ca2ad_a2a::sealed::content_of(&first["results"][0])["id"].as_str().unwrap();
        for flags in ["b --task", "--get", "--cancel", "--subscribe"] {
            let exit = call(&world, &format!("--capability search {flags} {id}")).await;
            assert!(exit.code == Some(0) && exit.stdout.starts_with("re: b\n"), "{flags}: {exit:?}");
            assert_has(&exit.stderr, &format!("task {id}, context trip, input-required"));
        }
        assert_eq!(json(&world, &format!("--capability write --get {id}")).await["error"]["code"], "TASK_NOT_FOUND");
    }
}

#[tokio::test]
async fn a_peer_with_no_card_is_called_at_the_references_endpoint() {
    let world = World::start_with(|setup| {
        drop(setup.callee.config["agents"]["researcher"].as_object_mut().unwrap().remove("card"))
    })
    .await;
    fs::write(world.callee.path("question"), "a").unwrap();
    let exit = call(&world, "--capability search --file question").await;
    assert_eq!(exit.stdout, "re: a\n");
    assert_has(&exit.stderr, "/ca2a/task/authenticated");
    assert_eq!(json(&world, "--capability search --stream a").await["error"]["code"], "PEER_UNSUPPORTED");
}

#[tokio::test]
async fn a_private_ca_and_a_client_certificate_are_used() {
    let authority = Authority::new();
    let world = World::start_with(|setup| authority.install(setup, true)).await;
    authority.issue().write(&world.callee, "client");
    let url = format!("https://{}", world.address);
    assert_has(&run(&world, &url, "--capability search a").await.stderr, "--ca-file names a private CA");
    assert_eq!(run(&world, &url, "--capability search a --ca-file ca.pem").await.code, Some(1));
    let exit = run(&world, &url, "--capability search a --ca-file ca.pem --cert client.pem --key client.key").await;
    assert_eq!(exit.stdout, "re: a\n", "{exit:?}");
}

#[tokio::test]
async fn a_changed_card_and_a_cut_reordered_or_repeated_stream_are_errors() {
    fn rearranged(response: String, order: &[usize]) -> String {
        let events: Vec<_> = response.split_inclusive("\n\n").filter(|event| event.contains("data:")).collect();
        if events.is_empty() { response } else { order.iter().map(|&index| events[index]).collect() }
    }
    type Edit = fn(String) -> String;
    let world = World::start().await;
    let edits: [(Edit, Value); 6] = [
        (|response| rearranged(response, &[0, 1, 2, 3, 4]), Value::Null),
        (|response| rearranged(response, &[0, 1, 2, 3]), json!("REPLY_TRUNCATED")),
        (|response| rearranged(response, &[0, 1, 3, 2, 4]), json!("SEALED_CHANNEL_ERROR")),
        (|response| rearranged(response, &[0, 1, 1, 2, 3, 4]), json!("SEALED_CHANNEL_ERROR")),
        (|response| response.replace("Knows the tides", "Knows the times"), json!("INVALID_CARD")),
        (|response| response.replace("signatures", "signatured"), json!("INVALID_CARD")),
    ];
    for (edit, code) in edits {
        let exit = run(&world, &meddler(&world, edit).await, "--capability search --stream a --json").await;
        assert_eq!(serde_json::from_str::<Value>(&exit.stdout).unwrap()["error"]["code"], code, "{exit:?}");
    }
}
