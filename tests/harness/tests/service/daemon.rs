use std::{
    fs,
    os::unix::net::{UnixDatagram, UnixListener},
};

use ca2ad_api::v1::{DescribeRequest, SealSegmentRequest, agent_service_client::AgentServiceClient};
use ca2ad_ledger::segment;
use ca2ad_tests::{DEADLINE, Node, Signal, code, write_state_key};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;
use tonic::transport::Endpoint;

use crate::{assert_has, manager::Manager};

fn node() -> Node {
    let node = Node::new(json!({"one": {}}));
    node.write_config();
    node
}

#[tokio::test]
async fn a_client_that_comes_between_two_runs_is_served_by_the_second() {
    let (manager, node) = (Manager::new(), node());
    let (socket, client) = (UnixListener::bind(node.socket()).unwrap(), node.client("one"));
    let mut first = manager.activate(node.command(), &socket);
    let key = client.description().await.identity_key;
    assert_has(&manager.told("READY=1").await, "STATUS=serving");
    first.signal(Signal::TERM);
    manager.told("STOPPING=1").await;
    assert_eq!(first.exit().await.code, Some(0));

    let endpoint = Endpoint::from_shared(format!("unix://{}", node.socket().display())).unwrap();
    let mut waiting = AgentServiceClient::new(endpoint.timeout(DEADLINE).connect().await.unwrap());
    let _second = manager.activate(node.command(), &socket);
    let described = waiting.describe(DescribeRequest::default()).await.unwrap().into_inner();
    assert_eq!(described.agent.unwrap().identity_key, key);
}

#[tokio::test]
async fn it_binds_its_own_socket_before_it_is_ready_if_none_was_passed_to_it() {
    let (mut manager, node) = (Manager::new(), node());
    manager.env.insert("LISTEN_PID", std::process::id().to_string());
    let _daemon = manager.activate(node.command(), UnixListener::bind(node.path("parents.sock")).unwrap());
    manager.told("READY=1").await;
    node.status().await;
}

#[tokio::test]
async fn a_socket_that_is_not_the_configs_is_refused() {
    let (mut manager, node) = (Manager::new(), node());
    let other = UnixListener::bind(node.path("other.sock")).unwrap();
    manager.refuses(manager.activate(node.command(), other), "other.sock\", but the config's socket is").await;
    let datagram = UnixDatagram::unbound().unwrap();
    manager.refuses(manager.activate(node.command(), datagram), "the wrong kind of socket").await;
    manager.env.insert("LISTEN_FDS", "2".into());
    let right = UnixListener::bind(node.socket()).unwrap();
    manager.refuses(manager.activate(node.command(), right), "passed 2 sockets").await;
    assert!(!node.path("state").exists());
}

#[tokio::test]
async fn a_guest_that_cannot_attest_is_never_ready() {
    let (manager, mut node) = (Manager::new(), node());
    node.config["attestation"] = json!({"provider": "sev-snp", "tsm_dir": "no-such-folder"});
    node.write_config();
    manager.refuses(manager.start(node.command()), "no-such-folder").await;
}

#[tokio::test]
async fn the_state_key_can_be_a_credential() {
    let (manager, mut node) = (Manager::new(), node());
    for (name, cause) in
        [("../../state.key", "not a path"), ("..", "not a path"), ("state-key", "credentials/state-key")]
    {
        node.config["state_key"] = json!({"source": "credential", "name": name});
        node.write_config();
        manager.refuses(manager.start(node.command()), cause).await;
    }
    write_state_key(&manager.credential("state-key"));
    let _daemon = manager.start(node.command());
    manager.told("READY=1").await;
    node.status().await;
}

#[tokio::test]
async fn a_reload_ends_in_ready_even_if_the_config_is_bad() {
    let (manager, mut node) = (Manager::new(), node());
    let mut daemon = manager.start(node.command());
    manager.told("READY=1").await;
    let mut reload = async || {
        daemon.signal(Signal::HUP);
        assert_has(&manager.told("RELOADING=1").await, "MONOTONIC_USEC=");
        manager.told("READY=1").await
    };
    node.config["agents"]["two"] = json!({});
    node.write_config();
    assert!(!reload().await.contains("old config"));
    assert_eq!(node.status().await.agents.len(), 2);

    fs::write(node.config_file(), "misspelt = true").unwrap();
    assert_has(&reload().await, "STATUS=serving the old config");
    assert_eq!(node.status().await.agents.len(), 2);
}

#[tokio::test]
async fn a_cause_is_one_line_that_fits_in_a_notification() {
    let (manager, mut node) = (Manager::new(), node());
    node.config["state_dir"] = json!(format!("\nREADY=1\n{}", "é".repeat(2500)));
    node.write_config();
    let _daemon = manager.start(node.command());
    let message = manager.told("STATUS=not serving").await;
    assert_has(&message, " READY=1 é");
    assert_eq!(message.lines().count(), 1);
}

#[tokio::test]
async fn the_watchdog_is_not_pinged_while_the_ledger_is_stuck() {
    const STUCK: &str = "STATUS=stuck: the ledger's writer has not moved";
    let (manager, node) = (Manager::with_watchdog(), node());
    let daemon = manager.start(node.command());
    for _ in 0..3 {
        manager.told("WATCHDOG=1").await;
    }

    // The writer blocks in opening its next segment, as it would on a disk that hangs.
    let client = node.client("");
    let size = client.entries(Default::default()).await.len() as u64;
    let pipe = node.path("state/log").join(segment::file_name(size) + ".new");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let sealing = tokio::spawn(async move { client.seal_segment(SealSegmentRequest {}).await });
    // On a busy machine, a writer that was only slow can be complained of first.
    let mut complaints_since_a_ping = 0;
    let hang = async {
        while complaints_since_a_ping < 40 {
            match manager.next().await {
                message if message.starts_with(STUCK) => complaints_since_a_ping += 1,
                message if message.contains("WATCHDOG=1") => complaints_since_a_ping = 0,
                _ => {}
            }
        }
    };
    tokio::time::timeout(DEADLINE, hang).await.expect("the pings stop");
    assert!(!sealing.is_finished());
    assert_has(&daemon.stderr(), "the ledger's writer has not moved");

    // A pipe cannot be synced. A writer that fails is no longer stuck, and a restart would not help it.
    let _reader = fs::File::open(&pipe).unwrap();
    assert_eq!(code(sealing.await.unwrap()), "LEDGER_UNAVAILABLE");
    manager.told("WATCHDOG=1").await;
    manager.told("STATUS=serving").await;
}
