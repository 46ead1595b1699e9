//! `metrics` and `top`, over a daemon that decides real calls.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Instant,
};

use ca2ad_api::v1::{admit_response::Decision, *};
use ca2ad_tests::{DEADLINE, Node, Pair, Process, Signal, call, code, now, task, terms, uid, wait_for};
use serde_json::{Value, json};

use crate::{Shell, assert_has, text};

const HOSTILE: &str = "zzz\"} 1\nforged_total 1\u{1b}[2J";

#[track_caller]
fn assert_lines(metrics: &str, lines: &[&str]) {
    lines.iter().for_each(|line| assert_has(metrics, &format!("\n{line}\n")));
}

fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("{series} is not in:\n{metrics}")).parse().unwrap()
}

async fn search(pair: &Pair) {
    call(&pair.planner, &pair.researcher, task("search", b"x"), None).await;
}

#[tokio::test]
async fn each_decision_outcome_and_error_is_counted_once_under_its_code() {
    let pair = Pair::start().await;
    let (planner, researcher) = (&pair.planner, &pair.researcher);
    search(&pair).await;
    search(&pair).await;
    let prepared = planner.prepare(researcher, task("write", b"x")).await.unwrap();
    let Decision::Refused(refused) = researcher.decide(Binding::Reference, &prepared.message).await.unwrap() else {
        panic!()
    };
    planner.finish(&prepared, refused.verdict).await.unwrap();
    researcher.decide(Binding::Reference, &prepared.message).await.unwrap();
    let lost = planner.prepare(researcher, task("search", b"x")).await.unwrap();
    planner.finish(&lost, None).await.unwrap_err();
    assert_eq!(code(researcher.reply(Default::default()).await), "UNKNOWN_HANDLE");

    let callee = Shell::at(&pair.callee).ok("metrics");
    assert_lines(
        &callee,
        &[
            r#"ca2ad_decisions_total{agent="researcher",outcome="admitted",code=""} 2"#,
            r#"ca2ad_decisions_total{agent="researcher",outcome="refused",code="SCOPE_NOT_PERMITTED"} 1"#,
            r#"ca2ad_decisions_total{agent="researcher",outcome="unproven",code="HOLDER_PROOF_INVALID"} 1"#,
            r#"ca2ad_rpc_duration_seconds_count{rpc="CalleeService/Admit"} 4"#,
            r#"ca2ad_rpc_failures_total{rpc="CalleeService/Reply",code="UNKNOWN_HANDLE"} 1"#,
            // The boot, and three decisions.
            "ca2ad_ledger_sync_duration_seconds_count 4",
        ],
    );
    let entries = pair.callee.status().await.checkpoint.unwrap().size as f64;
    let segments = std::fs::read_dir(pair.callee.path("state/log")).unwrap();
    let size = segments.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() as f64;
    for (series, expected) in [
        ("ca2ad_ledger_entries", entries),
        ("ca2ad_ledger_group_entries_sum", entries),
        ("ca2ad_ledger_size_bytes", size),
        ("ca2ad_ledger_healthy", 1.0),
    ] {
        assert_eq!(value(&callee, series), expected, "{series}");
    }
    assert_lines(
        &Shell::at(&pair.caller).ok("metrics"),
        &[
            r#"ca2ad_calls_total{agent="planner",outcome="accepted"} 2"#,
            r#"ca2ad_calls_total{agent="planner",outcome="refused"} 1"#,
            r#"ca2ad_calls_total{agent="planner",outcome="unknown"} 1"#,
        ],
    );
}

#[tokio::test]
async fn a_ledger_that_cannot_be_written_is_unhealthy_and_admits_nothing() {
    let pair = Pair::start().await;
    let prepared = pair.planner.prepare(&pair.researcher, task("search", b"x")).await.unwrap();
    std::fs::rename(pair.callee.path("state/log"), pair.callee.path("moved")).unwrap();
    pair.researcher.decide(Binding::Reference, &prepared.message).await.unwrap_err();
    let shell = Shell::at(&pair.callee);
    let metrics = shell.ok("metrics");
    assert_eq!((value(&metrics, "ca2ad_ledger_healthy"), value(&metrics, "ca2ad_warnings")), (0.0, 1.0));
    assert_lines(&metrics, &[r#"ca2ad_decisions_total{agent="researcher",outcome="admitted",code=""} 0"#]);
    assert_has(&shell.ok("top --count 1"), "FAILING");
}

#[tokio::test]
async fn the_first_chain_to_expire_is_shown_until_it_is_revoked() {
    let pair = Pair::start().await;
    let (key, start) = (pair.planner.key().await, now());
    let until = |seconds| {
        let mut terms = terms(key, &["search"]);
        terms.not_after = Some(start + seconds);
        pair.root.issue_on(terms)
    };
    let (soon, later) = (until(1000), until(2000));
    pair.planner.install(&later).await.unwrap();
    pair.planner.install(&soon).await.unwrap();
    let expiry =
        || value(&Shell::at(&pair.caller).ok("metrics"), r#"ca2ad_chain_expiry_timestamp_seconds{agent="planner"}"#);
    assert_eq!(expiry(), (start + 1000) as f64);
    let statement = ca2ad_profile::revocation::Statement::sign(&pair.root.key, soon.leaf().digest(), now());
    let revocations = serde_json::to_vec(&statement).unwrap();
    pair.planner.import_revocations(ImportRevocationsRequest { revocations, ..Default::default() }).await.unwrap();
    assert_eq!(expiry(), (start + 2000) as f64);
}

#[tokio::test]
async fn nothing_that_a_peer_or_client_writes_becomes_a_label_and_no_key_or_digest_shows() {
    let pair = Pair::start().await;
    let (planner, researcher) = (&pair.planner, &pair.researcher);
    search(&pair).await;
    let prepared = planner.prepare(researcher, task("search", b"x")).await.unwrap();
    let body = json!({"error": {"code": "ZZZ_OF_ITS_OWN", "message": HOSTILE, "http_status": 403}});
    let verdict = Verdict { http_status: 403, body: body.to_string().into() };
    let finished = planner.finish(&prepared, Some(verdict)).await.unwrap();
    assert_has(&format!("{:?}", finished.outcome), "ZZZ_OF_ITS_OWN");
    planner.decide(Binding::Reference, HOSTILE.as_bytes()).await.unwrap();
    pair.caller.client(HOSTILE).describe(Default::default()).await.unwrap_err();
    let mut raw = tonic::client::Grpc::new(planner.channel());
    for path in ["/zzz.Service/One", "/ca2ad.v1.NodeService/Zzz"] {
        raw.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<StatusRequest, StatusResponse>::default();
        raw.unary(tonic::Request::new(StatusRequest {}), path.parse().unwrap(), codec).await.unwrap_err();
    }

    let metrics = Shell::at(&pair.caller).ok("metrics");
    assert_lines(&metrics, &[r#"ca2ad_rpc_failures_total{rpc="other",code="OTHER"} 2"#]);
    assert!(!metrics.to_lowercase().contains("zzz") && !metrics.contains("\"search"), "{metrics}");
    let longest_hex = metrics.split(|character: char| !character.is_ascii_hexdigit()).map(str::len).max();
    assert!(longest_hex < Some(32), "{metrics}");
}

#[tokio::test]
async fn requests_and_connections_over_a_limit_are_counted() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["limits"] = json!({"requests_per_second": 2, "connections": 4});
    node.start().await;
    let client = node.client("one");
    wait_for("a refusal", async || client.describe(Default::default()).await.err()).await;
    let held: Vec<_> = (0..5).map(|_| std::os::unix::net::UnixStream::connect(node.socket()).unwrap()).collect();
    assert_eq!((&held[4]).read(&mut [0]).unwrap(), 0);
    drop(held);
    let metrics = wait_for("room", async || client.get_metrics(Default::default()).await.ok()).await.text;
    assert_lines(&metrics, &[r#"ca2ad_rpc_failures_total{rpc="AgentService/Describe",code="OVERLOADED"} 1"#]);
    for limit in ["connections", "requests_per_second"] {
        assert!(value(&metrics, &format!(r#"ca2ad_limit_refusals_total{{agent="",limit="{limit}"}}"#)) >= 1.0);
    }
    let top = wait_for("room", async || {
        Some(Process::run(&mut node.ctl("top --count 1")).await).filter(|exit| exit.code == Some(0))
    });
    assert_has(&top.await.stdout, r#""limit":"requests_per_second""#);
}

struct Server {
    process: Process,
    address: String,
}

impl Server {
    async fn start(node: &Node) -> Self {
        let process = Process::spawn(&mut node.ctl("metrics --listen 127.0.0.1:0"));
        let said = wait_for("the address", async || serde_json::from_str::<Value>(&process.stdout()).ok()).await;
        Self { address: text(&said["url"]).split('/').nth(2).unwrap().to_owned(), process }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    fn ask(&self, line: &str) -> String {
        let (mut stream, mut answer) = (self.connect(), String::new());
        // A request that is too long is cut off, which may reset the connection.
        stream.write_all(format!("{line} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes()).ok();
        stream.read_to_string(&mut answer).ok();
        answer
    }

    async fn answers(&self, status: &str) -> String {
        wait_for(status, async || Some(self.ask("GET /metrics")).filter(|answer| answer[9..].starts_with(status))).await
    }
}

#[tokio::test]
async fn the_server_needs_only_its_own_verb_and_outlasts_the_daemon() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["grants"] = json!([{"uid": uid(), "verbs": ["read-ledger"]}]);
    let server = Server::start(&node).await;
    let answer = server.answers("503").await;
    assert!(answer.ends_with("DAEMON_UNREACHABLE\n") && !answer.contains("ca2ad.sock"), "{answer}");
    assert_has(&server.process.stderr(), "ca2ad.sock");

    node.start().await;
    wait_for("the refusal", async || server.ask("GET /metrics").ends_with("NOT_GRANTED\n").then_some(())).await;
    node.config["grants"][0]["verbs"] = json!(["metrics"]);
    node.restart().await;
    let answer = server.answers("200").await;
    assert_has(&answer, "content-type: text/plain; version=0.0.4");
    assert_eq!(value(&answer, "ca2ad_ledger_entries"), 2.0);
    let status = node.status().await;
    assert!(status.checkpoint.is_none() && status.agents.is_empty());
}

#[tokio::test]
async fn the_server_keeps_its_limits() {
    let node = Node::serving(json!({"one": {}})).await;
    let server = Server::start(&node).await;
    let long = format!("GET /metrics?{}", "x".repeat(10 * 8192));
    for (line, status) in [("GET /", "404"), ("POST /metrics", "405"), ("HEAD /metrics", "200"), ("\0", "400")] {
        assert_eq!(&server.ask(line)[9..12], status, "{line}");
    }
    assert!(!server.ask(&long).contains("200 OK"));

    // Ten times the limit, all silent. They do not keep a scraper out, and all but the newest are closed by then.
    let idle: Vec<_> = (0..320).map(|_| server.connect()).collect();
    assert_has(&server.ask("GET /metrics"), "200 OK");
    let open = std::fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count();
    assert!(open < 64, "{open} files are open");
    drop(idle);

    let asked = async || {
        let metrics = node.client("").get_metrics(Default::default()).await.unwrap().text;
        value(&metrics, r#"ca2ad_rpc_duration_seconds_count{rpc="NodeService/GetMetrics"}"#)
    };
    let (start, before) = (Instant::now(), asked().await);
    (0..100).for_each(|_| assert_has(&server.ask("GET /metrics"), "200 OK"));
    assert!(asked().await - before <= start.elapsed().as_secs_f64() + 3.0);

    let shell = Shell::at(&node);
    assert_has(&shell.fails(&format!("metrics --listen {}", server.address), "CANNOT_LISTEN"), &server.address);
    shell.fails("metrics --listen 9743", "USAGE");
}

#[tokio::test]
async fn top_prints_plain_frames_off_a_terminal() {
    let pair = Pair::start().await;
    search(&pair).await;
    let shell = Shell::at(&pair.callee);
    let frames = shell.ok("top --count 2 --interval 100ms");
    for (part, times) in
        [("since the start", 1), ("  last ", 1), ("researcher  admitted", 2), ("/Admit", 1), ("\u{1b}", 0)]
    {
        assert_eq!(frames.matches(part).count(), times, "{part:?} in:\n{frames}");
    }
    assert!(frames.lines().all(|line| line.chars().count() <= 80), "{frames}");
    let samples = shell.json("metrics")["samples"].take();
    let admitted = json!({"agent": "researcher", "outcome": "admitted", "code": ""});
    assert!(
        samples
            .as_array()
            .unwrap()
            .contains(&json!({"name": "ca2ad_decisions_total", "labels": admitted, "value": 1.0}))
    );
    for line in ["top --interval 0s", "top --interval 2", "top --count 0"] {
        shell.fails(line, "USAGE");
    }
}

#[tokio::test]
async fn top_follows_the_daemon_through_a_restart() {
    let mut pair = Pair::start().await;
    let mut top = Process::spawn(&mut pair.callee.ctl("top --interval 100ms"));
    let frames = || top.stdout().lines().flat_map(serde_json::from_str).collect::<Vec<Value>>();
    let shows = async |pointer: &str, value: Value| {
        wait_for(pointer, async || (frames().last()?.pointer(pointer) == Some(&value)).then_some(())).await;
    };
    shows("/decisions/0/total", json!(0)).await;
    for _ in 0..3 {
        search(&pair).await;
    }
    shows("/decisions/0/total", json!(3)).await;
    pair.callee.kill().await;
    shows("/error/code", json!("DAEMON_UNREACHABLE")).await;
    pair.callee.start().await;
    search(&pair).await;
    shows("/decisions/0/total", json!(1)).await;

    let frames: Vec<_> = frames().into_iter().filter(|frame| frame.get("error").is_none()).collect();
    let calls = |frame: &Value| {
        frame["decisions"][0]["per_second"].as_f64().unwrap() * frame["window_seconds"].as_f64().unwrap()
    };
    assert!(frames.iter().all(|frame| calls(frame) >= 0.0));
    assert_eq!(frames.iter().map(calls).sum::<f64>().round(), 4.0);
    assert_eq!(frames.iter().filter(|frame| frame["since_start"] == true).count(), 2);
    top.signal(Signal::INT);
    assert_eq!(top.exit().await.stderr, "");
}
