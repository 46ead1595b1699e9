//! From the administrator to every node, through a broker that is not trusted.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use async_nats::HeaderMap;
use ca2ad_api::v1::{DescribeDocumentsRequest, VerifyChainRequest};
use ca2ad_profile::{chain::Chain, json::to_bytes, revocation::Statement};
use ca2ad_tests::{Administrator, Brokers, Link, Node, Process, Root, Signal, now, wait_for};
use futures_util::future::join_all;
use serde_json::{Value, json};

const REVOKED: &str = "CREDENTIAL_REVOKED";
const STALE: &str = "REVOCATION_STATUS_UNKNOWN";
const GROUP: &str = "$KV.ca2ad-documents.group.fleet";

/// The operator works in the folder of `desk`, a node that never starts.
struct Fleet {
    root: Root,
    nodes: Vec<Node>,
    desk: Node,
    brokers: Brokers,
}

impl Fleet {
    async fn start(servers: usize, nodes: usize, max_staleness: Option<&str>) -> Self {
        let (root, administrator, mut desk) = (Root::generate(), Administrator::generate(), Node::new(json!({})));
        administrator.pin(&mut desk);
        fs::create_dir(desk.path("outbox")).unwrap();
        let heartbeat_key = desk.ctl_ok("admin new heartbeat.key").await["public_key"].clone();
        let start = async |_| {
            let mut node = Node::new(json!({"one": {"trusted_roots": [root.public()], "allow": ["search"]}}));
            administrator.pin(&mut node);
            if let Some(limit) = max_staleness {
                node.config["administrator"]["heartbeat"] = json!({"key": heartbeat_key, "max_staleness": limit});
            }
            node.start().await;
            node
        };
        let (nodes, brokers) = tokio::join!(join_all((0..nodes).map(start)), Brokers::start(servers));
        Self { root, nodes, desk, brokers }
    }

    fn sync(&self, number: usize) -> Process {
        Process::spawn(&mut self.brokers.sync(&format!("node-{}", number + 1), &self.nodes[number]))
    }

    fn spawn(&self, user: &str, line: &str) -> Process {
        Process::spawn(self.brokers.ctl(user, line).current_dir(self.desk.path("")).env("CA2AD_OUTBOX", "outbox"))
    }

    /// What it prints, whether it fails or not.
    async fn operate(&self, line: &str) -> Value {
        let exit = self.spawn("operator", line).exit().await;
        serde_json::from_str(&exit.stdout).unwrap_or_else(|_| panic!("{line}: {exit:?}"))
    }

    fn chain(&self) -> Chain {
        self.root.issue(Root::generate().public(), &["search"])
    }

    /// Writes the revocations of these chains as `revoked.json`.
    fn write_statements(&self, chains: &[Chain]) {
        let revoke = |chain| Statement::sign_for_leaf(&self.root.key, chain, now()).unwrap();
        let snapshot = json!({"as_of": now(), "revocations": Vec::from_iter(chains.iter().map(revoke))});
        fs::write(self.desk.path("revoked.json"), to_bytes(&snapshot)).unwrap();
    }

    /// Returns the document's serial.
    async fn revoke(&self, chains: &[Chain]) -> u64 {
        self.write_statements(chains);
        let printed = self.operate("revoke revoked.json --key admin.key --group fleet").await;
        printed["serial"].as_u64().unwrap_or_else(|| panic!("{printed}"))
    }

    /// Signs `document.json` with these flags, and publishes it with those.
    async fn publish(&self, signing: &str, publishing: &str) -> Value {
        fs::remove_file(self.desk.path("document.json")).ok();
        self.desk.ctl_ok(&format!("admin sign --key admin.key --out document.json {signing}")).await;
        self.operate(format!("publish document.json {publishing}").trim_end()).await
    }
}

/// "ok", or the code with which the node refuses the chain.
async fn verdict(node: &Node, chain: &Chain) -> String {
    let request = VerifyChainRequest { chain: chain.to_bytes().to_vec(), ..Default::default() };
    node.client("one").verify_chain(request).await.map_or_else(|fault| fault.code, |_| "ok".to_owned())
}

async fn comes_to(node: &Node, chain: &Chain, expected: &str) {
    wait_for(expected, async || (verdict(node, chain).await == expected).then_some(())).await;
}

async fn logs(process: &Process, text: &str) {
    wait_for(text, async || process.stderr().contains(text).then_some(())).await;
}

#[tokio::test]
async fn a_revocation_is_enforced_on_all_ten_nodes() {
    let fleet = Fleet::start(3, 10, Some("1m")).await;
    let _heartbeat = fleet.spawn("heartbeat", "heartbeat --key heartbeat.key");
    let _syncs: Vec<_> = (0..10).map(|number| fleet.sync(number)).collect();
    let (revoked, kept) = (fleet.chain(), fleet.chain());
    join_all(fleet.nodes.iter().map(|node| comes_to(node, &revoked, "ok"))).await;

    let serial = fleet.revoke(std::slice::from_ref(&revoked)).await;
    join_all(fleet.nodes.iter().map(|node| comes_to(node, &revoked, REVOKED))).await;
    for node in &fleet.nodes {
        assert_eq!(verdict(node, &kept).await, "ok");
    }
    wait_for("the serial in the list of nodes", async || {
        let listed = fleet.operate("nodes").await;
        let has_it =
            listed["nodes"].as_array()?.iter().filter(|node| node["serials"] == json!({"group:fleet": serial}));
        (has_it.count() == 10).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_node_that_was_away_or_was_restored_catches_up_with_every_document() {
    let mut fleet = Fleet::start(1, 1, None).await;
    fleet.nodes[0].stop().await;
    let (state, backup) = (fleet.nodes[0].path("state"), fleet.nodes[0].path("backup"));
    crate::witness::copy(&state, &backup).await;
    // The second document takes two values of the bucket.
    let chains: Vec<_> = (0..220).map(|_| fleet.chain()).collect();
    for part in [&chains[..1], &chains[1..219], &chains[219..]] {
        fleet.revoke(part).await;
    }
    let _sync = fleet.sync(0);
    for _ in 0..2 {
        fleet.nodes[0].start().await;
        comes_to(&fleet.nodes[0], &chains[219], REVOKED).await;
        for chain in [&chains[0], &chains[1], &chains[218]] {
            assert_eq!(verdict(&fleet.nodes[0], chain).await, REVOKED);
        }
        fleet.nodes[0].stop().await;
        crate::witness::copy(&backup, &state).await;
    }
}

#[tokio::test]
async fn a_node_that_is_cut_off_refuses_calls_and_has_the_revocation_before_it_takes_any_again() {
    let fleet = Fleet::start(1, 1, Some("3s")).await;
    let (link, node) = (Link::to(&fleet.brokers).await, &fleet.nodes[0]);
    let _heartbeat = fleet.spawn("heartbeat", "heartbeat --key heartbeat.key");
    let _sync = Process::spawn(&mut link.carry(fleet.brokers.sync("node-1", node)));
    let (revoked, kept) = (fleet.chain(), fleet.chain());
    comes_to(node, &revoked, "ok").await;

    link.cut();
    fleet.revoke(std::slice::from_ref(&revoked)).await;
    comes_to(node, &revoked, STALE).await;
    assert_eq!(verdict(node, &kept).await, STALE);
    link.mend();
    comes_to(node, &kept, "ok").await;
    assert_eq!(verdict(node, &revoked).await, REVOKED);
}

#[tokio::test]
async fn a_broker_that_passes_heartbeats_cannot_hide_a_revocation_and_what_it_forges_is_counted() {
    let fleet = Fleet::start(1, 1, Some("1m")).await;
    let (node, intruder) = (&fleet.nodes[0], fleet.brokers.connect("intruder").await);
    let chains = [fleet.chain(), fleet.chain(), fleet.chain()];
    let first = fleet.revoke(&chains[..1]).await;
    let second = fleet.revoke(&chains[1..2]).await;
    let document = |serial: u64| fs::read(fleet.desk.path(&format!("outbox/group-fleet-{serial}.json"))).unwrap();
    let overwrite = async |key: &str, headers: HeaderMap, value: Vec<u8>| {
        let sent = intruder.jetstream.publish_with_headers(format!("{GROUP}.{key}"), headers, value.into()).await;
        sent.unwrap().await.unwrap();
    };
    let index = |last: u64| to_bytes(&json!({"version": 1, "base": first, "last": last}));

    // This signer has no permission to put the bucket right.
    let _heartbeat = fleet.spawn("heartbeat-only", "heartbeat --key heartbeat.key");
    overwrite("index", HeaderMap::new(), index(first)).await;
    let sync = fleet.sync(0);
    logs(&sync, &format!("serial {second} is published for group:fleet, and the node's last is {first}")).await;
    assert_eq!(verdict(node, &chains[1]).await, STALE);

    let altered = String::from_utf8(document(second)).unwrap().replace(&second.to_string(), &(second + 1).to_string());
    let (place, mut deleted) = (format!("{first}.0"), HeaderMap::new());
    deleted.insert("KV-Operation", "DEL");
    for (headers, value, code) in [
        (HeaderMap::new(), altered.into_bytes(), "WRONG_KEY"),
        (HeaderMap::new(), document(first), "DOCUMENT_REPLAYED"),
        (deleted, Vec::new(), "INVALID_DOCUMENT"),
    ] {
        overwrite(&place, headers, value).await;
        overwrite("index", HeaderMap::new(), index(second)).await;
        logs(&sync, code).await;
    }
    // A later document in its place would skip it.
    let third = fleet.revoke(&chains[2..]).await;
    overwrite(&place, HeaderMap::new(), document(third)).await;
    overwrite("index", HeaderMap::new(), index(third)).await;
    logs(&sync, "it must follow serial").await;
    overwrite("index", HeaderMap::new(), b"junk".into()).await;
    logs(&sync, "its index is malformed").await;
    assert!(sync.stderr().contains("skipped=5"), "{}", sync.stderr());
    assert_eq!(verdict(node, &fleet.chain()).await, STALE);

    let _repairing = fleet.spawn("heartbeat", "heartbeat --key heartbeat.key");
    comes_to(node, &fleet.chain(), "ok").await;
    for chain in &chains {
        assert_eq!(verdict(node, chain).await, REVOKED);
    }
}

#[tokio::test]
async fn only_an_unbroken_series_is_published_or_vouched_for() {
    let mut fleet = Fleet::start(1, 1, Some("2s")).await;
    let code = |printed: Value| printed["error"]["code"].as_str().unwrap_or("ok").to_owned();
    let (chain, other) = (fleet.chain(), fleet.chain());
    // No node can apply this one.
    assert_eq!(code(fleet.publish("--group fleet --serial 5 --roots nobody=", "").await), "ok");
    assert_eq!(code(fleet.operate("publish document.json").await), "ok");
    assert_eq!(code(fleet.publish("--group fleet --serial 6", "").await), "DOCUMENT_SKIPS");
    assert_eq!(code(fleet.publish("--group fleet --serial 4", "--replace").await), "DOCUMENT_SUPERSEDED");
    assert_eq!(code(fleet.publish("--group fleet --serial 6 --after 5", "--replace").await), "USAGE");
    let mut heartbeat = fleet.spawn("heartbeat", "heartbeat --key heartbeat.key");
    let sync = fleet.sync(0);
    logs(&sync, "no such agent").await;

    fleet.write_statements(std::slice::from_ref(&chain));
    assert_eq!(code(fleet.publish("--group fleet --serial 7 --revocations revoked.json", "--replace").await), "ok");
    let log_id = fleet.nodes[0].status().await.log_id;
    assert_eq!(code(fleet.publish(&format!("--node {log_id} --serial 9"), "").await), "ok");
    let node = &fleet.nodes[0];
    comes_to(node, &other, "ok").await;
    assert_eq!(verdict(node, &chain).await, REVOKED);
    let serials = async || node.client("").describe_documents(DescribeDocumentsRequest {}).await.unwrap().serials;
    wait_for("the node's own document", async || (serials().await.into_values().sum::<u64>() == 16).then_some(()))
        .await;
    assert_eq!(fleet.operate("publish").await, json!({"documents": 2, "repairs": 0}));

    // A stranger cannot have the signer write to the bucket for it, even from within the signer's account.
    let intruder = fleet.brokers.connect("heartbeat").await;
    let request = to_bytes(&json!({"version": 1, "challenge": "", "targets": []}));
    intruder.client.publish_with_reply("ca2ad.heartbeat", format!("{GROUP}.index"), request.into()).await.unwrap();
    logs(&heartbeat, "skipped a malformed request").await;

    fs::write(fleet.desk.path("outbox/meant-to-revoke.json"), "{").unwrap();
    logs(&heartbeat, "meant-to-revoke.json").await;
    comes_to(node, &other, STALE).await;
    heartbeat.signal(Signal::TERM);
    assert_eq!(heartbeat.exit().await.code, Some(0));

    // What the broker did not take stays in the outbox.
    fs::remove_file(fleet.desk.path("outbox/meant-to-revoke.json")).unwrap();
    fleet.brokers.stop_server(0, Signal::TERM).await;
    assert_eq!(code(fleet.publish("--group fleet --serial 8 --after 7", "").await), "BROKER_ERROR");
    assert!(fleet.desk.path("outbox/group-fleet-8.json").exists());
}

#[tokio::test]
async fn the_heartbeat_service_can_read_what_is_published_under_a_strict_umask() {
    let fleet = Fleet::start(1, 0, None).await;
    fleet.write_statements(&[fleet.chain()]);
    let revoke = fleet.brokers.ctl("operator", "revoke revoked.json --key admin.key --group fleet --outbox outbox");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"umask 077 && exec "$0" "$@""#]).arg(revoke.get_program()).args(revoke.get_args());
    shell.envs(revoke.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(fleet.desk.path(""));
    assert_eq!(Process::run(&mut shell).await.code, Some(0));
    let document = fs::read_dir(fleet.desk.path("outbox")).unwrap().next().unwrap().unwrap();
    assert_eq!(document.metadata().unwrap().mode() & 0o777, 0o644);
}
