//! Starting, stopping, and the standard services.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use tokio::{sync::oneshot, task::JoinHandle};
use tokio_stream::StreamExt;
use tonic::codegen::http::uri::PathAndQuery;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::support::*;

async fn reflect(client: &Client, question: MessageRequest) -> Rpc<MessageResponse> {
    let request = tokio_stream::once(ServerReflectionRequest { message_request: Some(question), ..default() });
    let mut answers = ServerReflectionClient::new(client.channel()).server_reflection_info(request).await?.into_inner();
    Ok(next(&mut answers).await?.unwrap().message_response.unwrap())
}

pub async fn reflected_services(client: &Client) -> Rpc<Vec<String>> {
    match reflect(client, MessageRequest::ListServices(String::new())).await? {
        MessageResponse::ListServicesResponse(list) => {
            Ok(list.service.into_iter().map(|service| service.name).collect())
        }
        other => panic!("not a list: {other:?}"),
    }
}

#[tokio::test]
async fn every_service_is_healthy_and_described_by_reflection() {
    let node = Node::serving(json!({"one": {}})).await;
    let client = node.client("");
    let health = async |service: &str| {
        let answer = HealthClient::new(client.channel()).check(HealthCheckRequest { service: service.into() }).await;
        answer.unwrap().into_inner().status()
    };
    assert_eq!(health("").await, ServingStatus::Serving);
    let listed = reflected_services(&client).await.unwrap();
    for service in
        ["Agent", "Callee", "Caller", "Ledger", "Node", "Payload"].map(|name| format!("ca2ad.v1.{name}Service"))
    {
        assert!(listed.contains(&service), "{service} is not in {listed:?}");
        assert_eq!(health(&service).await, ServingStatus::Serving);
        let described = reflect(&client, MessageRequest::FileContainingSymbol(service)).await;
        assert!(matches!(described, Ok(MessageResponse::FileDescriptorResponse(_))), "{described:?}");
    }
}

/// Opens an Admit call, and holds its request back until the sender is used.
async fn admit_in_flight(callee: &Client, message: Vec<u8>) -> (oneshot::Sender<()>, JoinHandle<Rpc<AdmitResponse>>) {
    let request =
        AdmitRequest { agent: callee.agent.clone(), binding: Binding::Reference.into(), message, ..default() };
    let ((opened, is_open), (send, may_send)) = (oneshot::channel(), oneshot::channel());
    let body = tokio_stream::once((request, opened, may_send)).then(async |(request, opened, may_send)| {
        opened.send(()).unwrap();
        may_send.await.ok();
        request
    });
    let mut grpc = tonic::client::Grpc::new(callee.channel());
    let answer = tokio::spawn(async move {
        grpc.ready().await.unwrap();
        let path = PathAndQuery::from_static("/ca2ad.v1.CalleeService/Admit");
        Ok(grpc
            .client_streaming(tonic::Request::new(body), path, tonic_prost::ProstCodec::default())
            .await?
            .into_inner())
    });
    is_open.await.unwrap();
    // A connection's calls arrive in order, so the daemon has seen that one once it answers this.
    callee.description().await;
    (send, answer)
}

#[tokio::test]
async fn sigterm_ends_followers_and_lets_a_call_in_flight_finish() {
    // Longer than any test waits, so the exit shows that nothing held the drain up.
    let mut pair = Pair::start_with(|_, callee| callee.config["limits"] = json!({"drain": "1h"})).await;
    let prepared = pair.planner.prepare(&pair.researcher, search()).await.unwrap();
    let mut follower = pair.researcher.follow_entries(default()).await.unwrap();
    let _health = HealthClient::new(pair.researcher.channel()).watch(HealthCheckRequest::default()).await.unwrap();
    let (send, answer) = admit_in_flight(&pair.researcher, prepared.message.clone()).await;

    pair.callee.signal(Signal::TERM);
    assert_eq!(ending(&mut follower).await, "SHUTTING_DOWN");
    // A daemon that did not wait would be gone by now.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    send.send(()).unwrap();
    let Some(Decision::Admitted(admitted)) = answer.await.unwrap().unwrap().decision else { panic!("not admitted") };
    assert_eq!(pair.callee.exit().await.code, Some(0));
    assert!(!pair.callee.socket().exists());

    assert!(pair.planner.finish(&prepared, admitted.verdict).await.unwrap().authenticated);
    pair.callee.start().await;
    assert_eq!(body_at(&pair.researcher, admitted.entry_index, "admission").await["call_id"], prepared.call_id);
}

#[tokio::test]
async fn a_call_that_never_ends_holds_the_exit_up_only_until_the_drain_is_over() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["limits"] = json!({"drain": "1s"});
    node.start().await;
    let (_send, answer) = admit_in_flight(&node.client("one"), vec![]).await;
    node.stop().await;
    answer.await.unwrap().unwrap_err();
}

#[tokio::test]
async fn a_second_daemon_takes_neither_a_state_folder_nor_a_socket_that_is_in_use() {
    let first = Node::serving(json!({"one": {}})).await;
    let before = first.status().await;
    let mut second = Node::new(json!({"one": {}}));
    second.config["state_key"]["path"] = json!(first.path("state.key"));
    for (key, taken) in [("state_dir", first.path("state")), ("socket", first.socket())] {
        let own = std::mem::replace(&mut second.config[key], json!(taken));
        assert_mentions(&failed_start(&mut second).await, taken.to_str().unwrap());
        second.config[key] = own;
    }
    assert_eq!(Process::run(&mut first.command()).await.code, Some(1));
    let after = Client::new(&first.socket()).status(default()).await.unwrap();
    assert_eq!(after.checkpoint, before.checkpoint);
}

#[tokio::test]
async fn a_file_at_the_sockets_path_is_left_alone() {
    let mut node = Node::new(json!({}));
    fs::write(node.socket(), "notes").unwrap();
    assert_mentions(&failed_start(&mut node).await, "ca2ad.sock");
    assert_eq!(fs::read(node.socket()).unwrap(), b"notes");
}

#[tokio::test]
async fn a_socket_path_that_is_too_long_is_named() {
    let mut node = Node::new(json!({}));
    node.config["socket"] = json!("long".repeat(30));
    assert_mentions(&failed_start(&mut node).await, "longlong");
}

#[tokio::test]
async fn anyone_can_connect_but_only_the_daemon_can_read_its_state() {
    let node = Node::serving(json!({"one": {}})).await;
    let mode = |name| fs::metadata(node.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("ca2ad.sock") & 0o222, mode("state"), mode("state/keys.json")), (0o222, 0o700, 0o600));
}

#[tokio::test]
async fn the_daemon_dumps_no_core() {
    let mut node = Node::new(json!({}));
    node.write_config();
    // Most systems start with a soft limit of 0, which would hide a daemon that sets none.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -c "$(ulimit -Hc)" && exec "$0" --config "$1""#]).arg(ca2ad()).arg(node.config_file());
    let mut daemon = Process::spawn(&mut shell);
    daemon.listening(&node.socket()).await.unwrap();
    let limits = fs::read_to_string(format!("/proc/{}/limits", daemon.id())).unwrap();
    let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
    assert_eq!(core.split_whitespace().collect::<Vec<_>>(), ["0", "0", "bytes"]);
    drop(daemon);
    // The socket and the lock of a killed daemon stand in nobody's way.
    node.start().await;
}

#[tokio::test]
async fn dev_needs_no_config_says_what_to_try_and_reuses_its_folder() {
    let parent = temp_dir();
    let (folder, mut runs) = (parent.path().join("new folder"), Vec::new());
    let socket = folder.join("ca2ad.sock");
    for signal in [Signal::TERM, Signal::INT] {
        let mut daemon = Process::spawn(Command::new(ca2ad()).args(["dev", "--dir"]).arg(&folder));
        daemon.listening(&socket).await.unwrap();
        let client = Client::new(&socket);
        runs.push((client.key().await, client.status(default()).await.unwrap().log_id));
        daemon.signal(signal);
        let exit = daemon.exit().await;
        assert_eq!(exit.code, Some(0));
        for wanted in [socket.to_str().unwrap(), "ca2actl status", "software"] {
            assert_mentions(&exit.stdout, wanted);
        }
    }
    assert_eq!(runs[0], runs[1]);
}

#[tokio::test]
async fn bad_usage_exits_with_2() {
    for arguments in [&[][..], &["--unknown"], &["--config"], &["check-config"], &["--config", "file", "dev"]] {
        let exit = Process::run(Command::new(ca2ad()).args(arguments)).await;
        assert_eq!((exit.code, exit.stdout.as_str()), (Some(2), ""), "{arguments:?}");
    }
}
