//! Agents under real uids, which the daemon learns from the kernel.

use std::{
    fs,
    io::ErrorKind,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    process::Command,
};

use nix::unistd::{Uid, seteuid};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_client::ServerReflectionClient};

use crate::support::*;

const DAEMON: u32 = 61_000;
const ALICE: u32 = 61_001;
const BOB: u32 = 61_002;
const STRANGER: u32 = 61_003;

/// This process has another uid until it is dropped.
struct Acting;

impl Acting {
    fn as_uid(uid: u32) -> Self {
        seteuid(Uid::from_raw(uid)).unwrap();
        Self
    }
}

impl Drop for Acting {
    fn drop(&mut self) {
        seteuid(Uid::from_raw(0)).unwrap();
    }
}

/// A daemon without privileges, whose agents alice and bob belong to two uids. Root has no grant.
struct Machine {
    daemon: Process,
    node: Node,
    root: Root,
}

impl Machine {
    async fn start() -> Self {
        let root = Root::generate();
        let agent = json!({
            "trusted_roots": [root.public()],
            "allow": ["search"],
            "delegation": free_delegation(),
            "peers": {"alice": {"assurance": "software"}, "bob": {"assurance": "software"}},
        });
        let mut node = Node::new(json!({"alice": agent, "bob": agent}));
        node.config["grants"] = json!([
            {"uid": ALICE, "agent": "alice", "verbs": AGENT_VERBS},
            {"uid": BOB, "agent": "bob", "verbs": AGENT_VERBS},
        ]);
        node.write_config();
        // The build's own folder may be closed to other uids.
        fs::copy(ca2ad(), node.path("ca2ad")).unwrap();
        fs::set_permissions(node.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        for path in files_under(&node.path("")).into_iter().chain([node.path("")]) {
            chown(path, Some(DAEMON), Some(DAEMON)).unwrap();
        }
        let mut command = Command::new(node.path("ca2ad"));
        let mut daemon = Process::spawn(command.arg("--config").arg(node.config_file()).uid(DAEMON).gid(DAEMON));
        daemon.listening(&node.socket()).await.unwrap();
        Self { daemon, node, root }
    }

    /// A connection keeps the uid that made it.
    async fn connect(&self, uid: u32, agent: &str) -> Client {
        let (_acting, client) = (Acting::as_uid(uid), Client::new(&self.node.socket()).named(agent));
        let answered = client.status(default()).await.err().is_none_or(|fault| !fault.code.is_empty());
        assert!(answered, "uid {uid} could not connect");
        client
    }
}

/// The calls that use an agent's keys or read its records, and those of an operator.
async fn assert_refused_everything(client: &Client) {
    macro_rules! refused {
        ($($method:ident)+) => {$(
            assert_eq!(code(client.$method(default()).await), "NOT_GRANTED", stringify!($method));
        )+};
    }
    refused!(describe verify_chain install_chain uninstall_chain delegate revoke import_revocations release);
    refused!(offer issue_challenge admit reply seal_chunk seal open);
    refused!(start_handshake appraise_offer prepare_call finish_call open_chunk);
    refused!(append_trace get_entry list_entries follow_entries prove_inclusion prove_consistency export);
    refused!(reload rekey rotate_identity reset_clock get_evidence add_collateral);
}

#[tokio::test]
async fn one_uids_agent_cannot_use_anothers_keys_handles_or_records() {
    let machine = Machine::start().await;
    let (alice, bob) = (machine.connect(ALICE, "alice").await, machine.connect(BOB, "bob").await);
    assert_eq!(alice.named("").description().await.name, "alice");
    assert_eq!(bob.status(default()).await.unwrap().agents, [bob.description().await]);
    assert_refused_everything(&bob.named("alice")).await;
    assert_refused_everything(&alice.named("bob")).await;

    let chain = machine.root.issue(alice.key().await, &["search"]);
    alice.install(&chain).await.unwrap();
    let borrowed = PrepareCallRequest { authority: under(&chain), ..search() };
    assert_eq!(code(bob.prepare(&alice, borrowed).await), "INVALID_CREDENTIAL");
    let sealed = alice.seal(SealRequest { plaintext: b"data".into(), ..default() }).await.unwrap().sealed;
    assert_eq!(code(bob.open(OpenRequest { sealed, ..default() }).await), "SEALED_CHANNEL_ERROR");

    let peer = alice.appraise(&bob).await.unwrap().peer;
    assert_eq!(code(seal_to_peer(&bob, &peer, b"data").await), "UNKNOWN_HANDLE");
    let prepared = alice.prepare_call(PrepareCallRequest { peer, ..search() }).await.unwrap();
    let admitted = admitted(&bob, &prepared.message).await;
    assert_eq!(code(reply(&alice, &admitted.admission, b"forged").await), "UNKNOWN_HANDLE");
    assert_eq!(code(bob.finish(&prepared, None).await), "UNKNOWN_HANDLE");
    release(&alice, &admitted.admission).await;
    release(&bob, &prepared.call).await;
    alice.finish(&prepared, reply(&bob, &admitted.admission, b"answer").await.ok()).await.unwrap();

    for (reader, own, foreign) in
        [(&alice, prepared.entry_index, admitted.entry_index), (&bob, admitted.entry_index, prepared.entry_index)]
    {
        get_entry(reader, own).await.unwrap();
        assert_eq!(code(get_entry(reader, foreign).await), "NOT_FOUND");
        assert!(reader.named("").entries(default()).await.iter().all(|entry| entry.agent == reader.agent));
    }
}

#[tokio::test]
async fn a_uid_without_a_grant_gets_nothing_even_if_it_is_root_or_the_daemons_own() {
    let machine = Machine::start().await;
    let standard_services = async |client: &Client| {
        let health = HealthClient::new(client.channel()).check(HealthCheckRequest::default()).await;
        let questions = tokio_stream::empty::<ServerReflectionRequest>();
        let reflection = ServerReflectionClient::new(client.channel()).server_reflection_info(questions).await;
        [health.err(), reflection.err()].map(|status| status.map(|status| Fault::from(status).code))
    };
    assert_eq!(standard_services(&machine.connect(ALICE, "").await).await, [None, None]);
    for uid in [STRANGER, DAEMON, 0] {
        let client = machine.connect(uid, "").await;
        assert_eq!(code(client.status(default()).await), "NOT_GRANTED");
        assert_refused_everything(&client).await;
        assert_refused_everything(&client.named("alice")).await;
        assert_eq!(standard_services(&client).await, ["NOT_GRANTED"; 2].map(|code| Some(code.to_owned())));
    }
}

#[tokio::test]
async fn one_uid_cannot_use_up_anothers_connections_or_requests() {
    let mut machine = Machine::start().await;
    let alice = machine.connect(ALICE, "alice").await;
    let before = alice.status(default()).await.unwrap().config_digest;
    machine.node.config["limits"] = json!({"connections": 1, "requests_per_second": 1});
    machine.node.write_config();
    machine.daemon.signal(Signal::HUP);
    let changed = async || alice.status(default()).await.ok().filter(|status| status.config_digest != before);
    wait_for("the new limits", changed).await;
    wait_for("alice to be overloaded", async || alice.status(default()).await.err()).await;

    let _acting = Acting::as_uid(BOB);
    Client::new(&machine.node.socket()).status(default()).await.unwrap();
}

#[tokio::test]
async fn an_agent_cannot_read_the_state_folder_and_nobody_but_root_the_daemons_memory() {
    let machine = Machine::start().await;
    for file in files_under(&machine.node.path("state")) {
        let _acting = Acting::as_uid(ALICE);
        assert_eq!(fs::read(file).unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
    // The environment is read from the process's memory, under the same rule as the rest of it.
    let can_read_memory = async |of: &Process| {
        let path = format!("/proc/{}/environ", of.id());
        Process::run(Command::new("cat").arg(path).uid(DAEMON).gid(DAEMON)).await.code == Some(0)
    };
    assert!(can_read_memory(&Process::spawn(Command::new("sleep").arg("600").uid(DAEMON).gid(DAEMON))).await);
    assert!(!can_read_memory(&machine.daemon).await);
}

#[tokio::test]
async fn root_restores_a_backup_for_the_owner_of_the_folder() {
    const OWNER: u32 = 61_234;
    let node = Node::serving(json!({"one": {}})).await;
    let folder = node.path("restored");
    fs::create_dir(&folder).unwrap();
    chown(&folder, Some(OWNER), Some(OWNER)).unwrap();
    node.ctl_ok("ledger backup --state-dir state --to backup").await;
    assert_eq!(node.ctl_ok("ledger restore --from backup --state-dir restored").await["uid"], OWNER);
    let paths = [files_under(&folder), vec![folder.join("log")]].concat();
    assert_eq!(paths.iter().map(|path| path.metadata().unwrap().uid()).collect::<Vec<_>>(), [OWNER; 3]);
}
