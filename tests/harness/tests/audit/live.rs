//! Real daemons' ledgers.

use std::{fs, process::Command, time::Duration};

use ca2ad_api::v1::{admit_response::Decision, *};
use ca2ad_tests::{Auditor, Client, Node, Pair, Process, Root, ca2actl, call, facts, now, pass_along, task, temp_dir};
use serde_json::{Value, json};

use crate::{bundles::damage, shape, witnesses::assert_proves};

/// a calls b, which calls c, which calls d. Each passes "search" on.
struct Line {
    nodes: Vec<Node>,
    agents: Vec<Client>,
    auditor: Auditor,
}

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

impl Line {
    async fn start() -> Self {
        let root = Root::generate();
        let (mut nodes, mut agents, mut auditor) = (Vec::new(), Vec::<Client>::new(), Auditor::new(root.public()));
        let delegation = json!({"to": ["*"], "scope": ["search"], "max_lifetime": "1d"});
        for name in NAMES {
            let agent = json!({"trusted_roots": [root.public()], "allow": ["search"], "delegation": delegation});
            nodes.push(Node::serving(json!({name: agent})).await);
            agents.push(nodes[nodes.len() - 1].client(name));
            auditor.know(name, agents[agents.len() - 1].key().await);
        }
        for at in 0..3 {
            nodes[at].pin(NAMES[at], &agents[at + 1]).await;
        }
        agents[0].install(&root.issue(agents[0].key().await, &["search"])).await.unwrap();
        Self { nodes, agents, auditor }
    }

    /// Returns the three call ids.
    async fn task(&self, record_id: &str) -> Vec<String> {
        pass_along(&self.agents[..4], |hop| format!("{record_id}{hop}")).await
    }
}

pub async fn auditor_of(pair: &Pair) -> Auditor {
    let mut auditor = Auditor::new(pair.root.public());
    auditor.know("planner", pair.planner.key().await);
    auditor.know("researcher", pair.researcher.key().await);
    auditor
}

pub async fn search(pair: &Pair) {
    call(&pair.planner, &pair.researcher, task("search", b"x"), None).await;
}

/// Copies the callee's state folder, or back to it, while it is stopped.
pub async fn copy_disk(pair: &mut Pair, from: &str, to: &str) {
    pair.callee.stop().await;
    let _ = fs::remove_dir_all(pair.callee.path(to));
    assert!(
        Command::new("cp").arg("-a").arg(pair.callee.path(from)).arg(pair.callee.path(to)).status().unwrap().success()
    );
    pair.callee.start().await;
}

#[tokio::test]
async fn the_demos_bundles_pass_and_no_byte_of_them_can_change() {
    let dir = temp_dir();
    assert_eq!(Process::run(Command::new(ca2actl()).args(["demo", "--dir"]).arg(dir.path())).await.code, Some(0));
    let names = ["planner.bundle", "researcher.bundle", "database.bundle"];
    let audit = async || {
        Process::run(
            Command::new(ca2actl()).args(["audit", "--policy", "audit-policy.toml"]).args(names).current_dir(&dir),
        )
        .await
    };
    assert!(audit().await.stdout.starts_with("Verified: 1 task, 4 hops, 2 refusals"));
    for path in names.map(|name| dir.path().join(name)) {
        let good = fs::read(&path).unwrap();
        for at in (0..good.len()).step_by(41) {
            let (head, tail) = good.split_at(at);
            for changed in
                [[head, &[tail[0] ^ 1], &tail[1..]].concat(), [head, &tail[1..]].concat(), [head, b"0", tail].concat()]
            {
                assert_eq!(damage(&changed), Some("BUNDLE_DAMAGED"), "{path:?} at {at}");
            }
        }
        fs::write(&path, [&good[..], b"\n"].concat()).unwrap();
        assert_eq!(audit().await.code, Some(1));
        fs::write(&path, good).unwrap();
    }
}

#[tokio::test]
async fn restarts_rotations_and_appended_records_pass_from_the_daemon_or_its_folder() {
    let mut line = Line::start().await;
    let calls = line.task("first").await;
    let append = AppendTraceRequest { call_id: calls[0].clone(), trace: Some(facts()), ..Default::default() };
    line.agents[1].append_trace(append).await.unwrap();
    line.nodes[1].kill().await;
    line.nodes[1].start().await;

    // b gets a new identity between admitting a call and continuing it.
    let admitted = call(&line.agents[0], &line.agents[1], task("search", b"x"), None).await.admitted;
    line.agents[1].rotate_identity(Default::default()).await.unwrap();
    let delegate = DelegateRequest {
        subject: Some(delegate_request::Subject::SubjectKey(line.agents[1].key().await.to_string())),
        scope: vec!["search".into()],
        lifetime_seconds: 60,
        ..Default::default()
    };
    let chain = line.agents[0].delegate(delegate).await.unwrap().chain.unwrap().json;
    line.agents[1].install_chain(InstallChainRequest { chain, ..Default::default() }).await.unwrap();
    call(
        &line.agents[1],
        &line.agents[2],
        PrepareCallRequest { admission: admitted.admission, ..task("search", b"x") },
        None,
    )
    .await;
    line.nodes[1].restart().await;

    for (node, name) in line.nodes.iter().zip(NAMES) {
        assert_eq!(line.auditor.export(node, name, &[])["complete"], true);
    }
    let audited = line.auditor.audit(&NAMES);
    audited.assert_finds(&[], &[]);
    let depths: Vec<_> = audited.hops().iter().map(|hop| hop["depth"].as_u64().unwrap()).collect();
    assert_eq!(depths, [0, 1, 2, 0, 1]);
    assert_eq!(audited.hops()[0]["records"]["appended"].as_array().unwrap().len(), 1);
    assert_eq!(audited.hops()[4]["caller"]["name"], "b");

    line.nodes[1].stop().await;
    let state = line.nodes[1].path("state");
    let exit = line.auditor.run(&["export", "--state-dir", state.to_str().unwrap()]);
    assert_eq!(exit.stdout, fs::read_to_string(line.auditor.path("b")).unwrap(), "{}", exit.stderr);
    let exit = line.auditor.run(&["export", "--state-dir", state.to_str().unwrap(), "--out", "b"]);
    assert!(exit.code == Some(1) && exit.stderr.contains("FILE_EXISTS"), "{exit:?}");
}

#[tokio::test]
async fn a_task_or_a_time_range_is_exported_with_what_it_needs_and_no_more() {
    let mut line = Line::start().await;
    line.task("early").await;
    let since = now() + 1;
    while now() < since {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let calls = line.task("wanted").await;
    line.auditor.policy["allowed_gaps"] = json!(["PARTIAL_BUNDLE"]);
    let check = |line: &Line| {
        let audited = line.auditor.audit(&NAMES);
        audited.assert_finds(&[], &["PARTIAL_BUNDLE"]);
        assert_eq!(shape(&audited), ["0 search admitted", "1 search admitted", "2 search admitted"]);
        assert!(audited.is_verified() && audited.0["proved"]["receipts"] == 3);
        for name in NAMES {
            let text = fs::read_to_string(line.auditor.path(name)).unwrap();
            assert!(text.contains("wanted") && !text.contains("early") && !text.contains("\"late"), "{name}");
        }
    };
    for (node, name) in line.nodes.iter().zip(NAMES) {
        assert_eq!(line.auditor.export(node, name, &["--since", &since.to_string()])["complete"], false);
    }
    check(&line);

    line.task("late").await;
    line.auditor.export(&line.nodes[0], "a", &["--task", "wanted0"]);
    line.auditor.export(&line.nodes[1], "b", &["--task", &calls[0]]);
    let socket = line.nodes[3].socket();
    let exit =
        line.auditor.run(&["export", "--socket", socket.to_str().unwrap(), "--task", &calls[0], "--out", "none"]);
    assert!(exit.code == Some(1) && exit.stderr.contains("--with") && !line.auditor.path("none").exists(), "{exit:?}");
    line.auditor.export(&line.nodes[2], "c", &["--task", &calls[0], "--with", "b"]);
    line.auditor.export(&line.nodes[3], "d", &["--task", &calls[0], "--with", "c", "--with", "b"]);
    check(&line);
}

#[tokio::test]
async fn a_path_is_written_as_the_references_verifiers_read_it() {
    let line = Line::start().await;
    line.task("other").await;
    let calls = line.task("wanted").await;
    let socket = line.nodes[3].socket();
    let export = ["export", "--socket", socket.to_str().unwrap(), "--path", &calls[2], "--out", "path"];
    let exit = line.auditor.run(&export);
    assert!(exit.code == Some(1) && exit.stderr.contains("--with"), "{exit:?}");
    line.auditor.export(&line.nodes[1], "b", &[]);
    assert_eq!(line.auditor.run(&[&export[..], &["--with", "b"]].concat()).code, Some(0));

    let root = line.auditor.policy["roots"][0].as_str().unwrap();
    for (verb, member) in [
        (["verify-dag", "--dag", "path/dag.json", "--structural-only"].as_slice(), "cross_checked"),
        (&["verify-lineage", "--dag", "path/lineage.json"], "verified"),
    ] {
        let exit = line.auditor.run(&[verb, &["--chain", "path/chain.json", "--trusted-root-issuer", root]].concat());
        assert_eq!(serde_json::from_str::<Value>(&exit.stdout).unwrap()[member], true, "{exit:?}");
    }
    let dag: Value = serde_json::from_slice(&fs::read(line.auditor.path("path/dag.json")).unwrap()).unwrap();
    assert_eq!([0, 1, 2].map(|at| &dag[at]["record_id"]), ["wanted0", "wanted1", "wanted2"]);
}

#[tokio::test]
async fn a_restored_old_disk_is_caught_and_proved() {
    let mut pair = Pair::start().await;
    let auditor = auditor_of(&pair).await;
    search(&pair).await;
    assert!(
        Command::new("cp")
            .arg("-a")
            .arg(pair.callee.path("state"))
            .arg(pair.callee.path("old"))
            .status()
            .unwrap()
            .success()
    );
    let refused = pair.planner.prepare(&pair.researcher, task("write", b"x")).await.unwrap();
    let Decision::Refused(refusal) = pair.researcher.decide(Binding::Reference, &refused.message).await.unwrap() else {
        panic!()
    };
    pair.planner.finish(&refused, refusal.verdict).await.unwrap();
    copy_disk(&mut pair, "old", "state").await;

    auditor.export(&pair.caller, "planner", &[]);
    auditor.export(&pair.callee, "researcher", &[]);
    let audited = auditor.audit(&["planner", "researcher"]);
    audited.assert_finds(&["LOG_ROLLED_BACK by researcher"], &[]);
    assert_proves(&auditor, &audited, "LOG_ROLLED_BACK", pair.researcher.key().await);
}

#[tokio::test]
async fn two_runs_from_one_disk_are_caught_and_proved() {
    let mut pair = Pair::start().await;
    let auditor = auditor_of(&pair).await;
    copy_disk(&mut pair, "state", "clone").await;
    search(&pair).await;
    copy_disk(&mut pair, "clone", "state").await;
    search(&pair).await;

    auditor.export(&pair.caller, "planner", &[]);
    auditor.export(&pair.callee, "researcher", &[]);
    let audited = auditor.audit(&["planner", "researcher"]);
    audited.assert_finds(&["LOG_FORKED by researcher"], &[]);
    assert_proves(&auditor, &audited, "LOG_FORKED", pair.researcher.key().await);
}

#[tokio::test]
async fn a_callee_that_was_exported_first_is_not_accused() {
    let pair = Pair::start().await;
    let auditor = auditor_of(&pair).await;
    search(&pair).await;
    auditor.export(&pair.callee, "researcher", &[]);
    auditor.export(&pair.caller, "early", &[]);
    search(&pair).await;
    auditor.export(&pair.caller, "planner", &[]);
    auditor.audit(&["planner", "researcher"]).assert_finds(&[], &["BUNDLE_ENDS_EARLY"]);
    auditor.export(&pair.callee, "researcher", &[]);
    auditor.audit(&["early", "researcher"]).assert_finds(&[], &["MISSING_CALL"]);
}
