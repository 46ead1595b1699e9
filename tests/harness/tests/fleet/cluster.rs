//! Ten daemons under load on three brokers, while everything fails in turn.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fs,
    time::Duration,
};

use ca2ad_api::v1::{Binding, admit_response::Decision};
use ca2ad_audit::bundle::{Bundle, Record};
use ca2ad_ledger::{entry::Entry, event::Event};
use ca2ad_tests::{Auditor, Brokers, Client, Link, Node, Process, Root, Signal, pass_along, task, wait_for};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    support::{Follower, log_id},
    witness::Watcher,
};

const NODES: usize = 10;
const PAUSE: Duration = Duration::from_millis(400);

/// A node, an index, and the kind and call id of what the node said that it had written there.
type Acknowledged = (usize, u64, &'static str, String);

/// Each agent calls the next, for as long as it is on.
struct Load {
    agents: Vec<Client>,
    is_on: Cell<bool>,
    acknowledged: RefCell<Vec<Acknowledged>>,
    finished: [Cell<u64>; NODES],
}

impl Load {
    async fn run(&self) {
        join_all((0..NODES).map(async |from| {
            while self.is_on.get() {
                self.call(from).await;
                tokio::time::sleep(PAUSE).await;
            }
        }))
        .await;
    }

    /// Either end may die at any step.
    async fn call(&self, from: usize) -> Option<()> {
        let to = (from + 1) % NODES;
        let (caller, callee) = (&self.agents[from], &self.agents[to]);
        let prepared = caller.prepare(callee, task("search", b"tides")).await.ok()?;
        let note =
            |node, index, kind| self.acknowledged.borrow_mut().push((node, index, kind, prepared.call_id.clone()));
        note(from, prepared.entry_index, "call");
        let Decision::Admitted(admitted) = callee.decide(Binding::Reference, &prepared.message).await.ok()? else {
            return None;
        };
        note(to, admitted.entry_index, "admission");
        note(from, caller.finish(&prepared, admitted.verdict).await.ok()?.entry_index, "outcome");
        self.finished[from].update(|count| count + 1);
        Some(())
    }

    /// Waits until each of these nodes has finished so many further calls.
    async fn goes_on(&self, nodes: impl IntoIterator<Item = usize>, calls: u64) {
        let goals: Vec<_> = nodes.into_iter().map(|node| (node, self.finished[node].get() + calls)).collect();
        wait_for("calls", async || goals.iter().all(|(node, goal)| self.finished[*node].get() >= *goal).then_some(()))
            .await;
    }
}

fn user(node: usize) -> String {
    format!("node-{}", node + 1)
}

/// The kind and the call id of each entry.
fn calls_in(bundle: &Vec<u8>) -> Vec<(&'static str, String)> {
    let bundle = Bundle { name: String::new(), bytes: bundle };
    let (mut reader, mut calls) = (bundle.reader().unwrap(), Vec::new());
    while let Record::Entry { bytes, .. } = reader.next_line().unwrap().record {
        let event = Entry::from_bytes(&bytes).unwrap().event;
        let call_id = match &event {
            Event::Call(call) => call.hop.call_id.to_string(),
            Event::Admission(decision) => decision.hop.call_id.to_string(),
            Event::Outcome(outcome) => outcome.call_id.to_string(),
            _ => String::new(),
        };
        calls.push((event.kind(), call_id));
    }
    calls
}

#[tokio::test]
async fn ten_nodes_lose_no_entry_to_kills_or_a_cut_and_are_audited_from_the_stream_alone() {
    let root = Root::generate();
    let delegation = json!({"to": ["*"], "scope": ["search"], "max_lifetime": "1d"});
    let agent = json!({"trusted_roots": [root.public()], "allow": ["search"], "delegation": delegation});
    let start = |node| Node::serving(json!({format!("agent-{node}"): agent}));
    let (mut brokers, mut nodes) = tokio::join!(Brokers::start(3), join_all((0..NODES).map(start)));
    let agents: Vec<_> = (0..NODES).map(|node| nodes[node].client(&format!("agent-{node}"))).collect();
    let mut auditor = Auditor::new(root.public());
    for (node, agent) in agents.iter().enumerate() {
        nodes[node].pin(&agent.agent, &agents[(node + 1) % NODES]).await;
        agent.install(&root.issue(agent.key().await, &["search"])).await.unwrap();
        auditor.know(&agent.agent, agent.key().await);
    }
    let (link, watcher) = (Link::to(&brokers).await, Watcher::start(&brokers, &auditor).await);
    // Half of the nodes are behind the link.
    let sync = |brokers: &Brokers, node: usize, of: &Node| {
        let command = brokers.sync(&user(node), of);
        Process::spawn(&mut if node < NODES / 2 { command } else { link.carry(command) })
    };
    let mut syncs: Vec<_> = (0..NODES).map(|node| sync(&brokers, node, &nodes[node])).collect();
    let mut follower = Follower::new(&brokers).await;
    for node in &nodes {
        follower.has_all_of(node).await;
    }

    let load = Load { agents, is_on: true.into(), acknowledged: RefCell::default(), finished: Default::default() };
    let faults = async {
        load.goes_on(0..NODES, 2).await;
        let leader = brokers.leader().await;
        brokers.stop_server(leader, Signal::KILL).await;
        load.goes_on(0..NODES, 2).await;
        // Two servers must carry on by themselves.
        follower.reaches(&nodes[0]).await;

        syncs[1].signal(Signal::KILL);
        nodes[3].kill().await;
        load.goes_on([0, 1], 2).await;
        syncs[1] = sync(&brokers, 1, &nodes[1]);
        nodes[3].start().await;
        brokers.start_server(leader).await;

        link.cut();
        let noticed = syncs[NODES - 1].stderr().len();
        load.goes_on(0..NODES, 3).await;
        let has_noticed = || syncs[NODES - 1].stderr()[noticed..].contains("not publishing");
        wait_for("a service to notice the cut", async || has_noticed().then_some(())).await;
        link.mend();
        load.goes_on(0..NODES, 2).await;
        load.is_on.set(false);
    };
    tokio::join!(load.run(), faults);

    // One task through four nodes, among all those calls.
    let hops = pass_along(&load.agents[2..6], |hop| format!("order-{}", hop + 2)).await;
    let mut logs = Vec::new();
    for node in &nodes {
        follower.has_all_of(node).await;
        watcher.cosigns_all_of(&auditor, node).await;
        logs.push(log_id(node).await);
    }
    auditor.export(&nodes[3], "from-the-disk", &[]);
    // No daemon is left, and no node's disk.
    let gone = nodes[3].path("state");
    drop((syncs, nodes));
    assert!(!gone.exists());

    let exported = brokers.ctl_ok("auditor", &format!("export --out {}", auditor.path("all").display())).await;
    assert_eq!((&exported["skipped"]["forged"], &exported["skipped"]["waiting"]), (&json!(0), &json!(0)));
    let files: Vec<_> = logs.iter().map(|log| format!("all/{log}.bundle")).collect();
    assert_eq!(fs::read_dir(auditor.path("all")).unwrap().count(), NODES);
    assert!(fs::read(auditor.path(&files[3])).unwrap() == fs::read(auditor.path("from-the-disk")).unwrap());
    let ledgers: Vec<_> = files.iter().map(|file| calls_in(&fs::read(auditor.path(file)).unwrap())).collect();
    let acknowledged = load.acknowledged.take();
    assert!(acknowledged.len() >= 3 * 9 * NODES);
    for (node, index, kind, call_id) in &acknowledged {
        let places = (0..).zip(&ledgers[*node]).filter(|(_, found)| (found.0, &found.1) == (*kind, call_id));
        assert_eq!(Vec::from_iter(places.map(|(at, _)| at)), [*index], "the {kind} of {call_id} on node {node}");
    }

    // Only a call that was under way when its callee was killed may lack a decision.
    auditor.policy["allowed_gaps"] = json!(["MISSING_DECISION"]);
    auditor.policy["witnesses"] = json!({"keys": [watcher.key.to_string()]});
    let arguments = files.iter().map(String::as_str).chain(["--cosignatures", "witness/cosigned"]);
    let audited = auditor.audit(&Vec::from_iter(arguments));
    let findings = audited.0["findings"].as_array().unwrap();
    assert!(audited.is_verified(), "{findings:#?}");
    assert!(findings.iter().map(|group| group["count"].as_u64().unwrap()).sum::<u64>() <= 1, "{findings:#?}");
    assert!(audited.0["hops"].as_u64().unwrap() >= load.finished.iter().map(Cell::get).sum());

    let listed = brokers.ctl_ok("auditor", "nodes").await;
    assert_eq!(listed["nodes"].as_array().unwrap().len(), NODES);
    for (node, log) in logs.iter().enumerate() {
        let row = listed["nodes"].as_array().unwrap().iter().find(|row| row["log_id"] == json!(log)).unwrap();
        let expected = json!([[user(node)], ledgers[node].len(), 1 + u8::from(node == 3), "software", 0, false]);
        assert_eq!(
            json!(["users", "entries", "runs", "assurance", "missing", "has_rival"].map(|name| &row[name])),
            expected
        );
    }

    let traced = brokers.ctl_ok("auditor", "trace order-2").await;
    let steps = traced["entries"].as_array().unwrap().iter().filter(|step| step["kind"] != "appraisal");
    let steps = BTreeSet::from_iter(steps.map(|step| format!("{} {}", step["user"], step["kind"]).replace('"', "")));
    let of_hop = |from| [(from, "call"), (from + 1, "admission"), (from, "outcome")];
    assert_eq!(steps, (2..5).flat_map(of_hop).map(|(node, kind)| format!("{} {kind}", user(node))).collect());

    let line = format!("export --task order-2 --out {}", auditor.path("task").display());
    let exported = brokers.ctl_ok("auditor", &line).await;
    let files = exported["bundles"].as_array().unwrap().iter().map(|bundle| bundle["file"].as_str().unwrap());
    auditor.policy.as_object_mut().unwrap().remove("witnesses");
    auditor.policy["allowed_gaps"] = json!(["PARTIAL_BUNDLE"]);
    let audited = auditor.audit(&Vec::from_iter(files));
    audited.assert_finds(&[], &["PARTIAL_BUNDLE"]);
    assert_eq!(Value::from_iter(audited.hops().iter().map(|hop| hop["call_id"].clone())), json!(hops));
    assert_eq!(audited.0["bundles"].as_array().unwrap().len(), 4);
}
