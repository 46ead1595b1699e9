//! `ca2actl doctor`, `status`, `collateral fetch` and `demo --simulate`, and `tests/hardware`, on simulated guests.

#[path = "../cli/vendor.rs"]
#[expect(dead_code, reason = "the tests of the command line use the rest")]
mod vendor;

use std::{fs, path::Path, process::Command};

use ca2ad_api::v1::OfferRequest;
use ca2ad_evidence::Digest;
use ca2ad_sim::snp;
use ca2ad_tests::{Exit, Node, Process, Signal, Simulator, ca2actl, temp_dir, wait_for};
use serde_json::{Value, json};
use vendor::{Vendor, ok};

fn ctl(socket: &Path, line: &str) -> Command {
    let mut command = Command::new(ca2actl());
    command.arg("--socket").arg(socket).args(line.split_whitespace()).env("NO_PROXY", "127.0.0.1");
    command
}

async fn run(node: &Node, line: &str) -> Exit {
    Process::run(&mut ctl(&node.socket(), line)).await
}

fn probe(simulator: &Simulator, flags: &str) -> Command {
    ctl(&simulator.file("absent.sock"), &format!("doctor --tsm-dir {} {flags}", simulator.folder().display()))
}

fn flags_for(simulator: &Simulator, flag: &str) -> String {
    simulator.collateral().iter().map(|file| format!(" {flag} {}", file.display())).collect()
}

async fn node_on(simulator: &Simulator) -> Node {
    let mut node = Node::new(json!({"a": {"caller_evidence_policy": simulator.file("policy.toml")}}));
    node.config["attestation"] =
        json!({"provider": simulator.platform(), "tsm_dir": simulator.folder(), "report_interval": "10ms"});
    node.start().await;
    node
}

/// `line` starts a line of the report, spaces aside.
#[track_caller]
fn assert_finds(exit: &Exit, code: i32, line: &str, part: &str) {
    let mut lines = exit.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    assert!(exit.code == Some(code) && lines.any(|one| one.starts_with(line) && one.contains(part)), "{exit:#?}");
}

#[tokio::test]
async fn the_doctor_makes_one_report_removes_its_entry_and_says_simulated() {
    for guest in ["sev-snp", "tdx --quote-version 5"] {
        let simulator = Simulator::start(guest).await;
        let exit = Process::run(&mut probe(&simulator, "")).await;
        assert_finds(&exit, 0, "warning certificates", "SIMULATED");
        assert_finds(&exit, 0, "warning collateral", "collateral fetch");
        assert!(!exit.stdout.contains("hardware"), "{exit:#?}");
        assert_eq!((simulator.counts().requests, simulator.entries().len()), (1, 0));

        let exit = Process::run(probe(&simulator, &flags_for(&simulator, "--collateral")).arg("--json")).await;
        let report: Value = serde_json::from_str(&exit.stdout).unwrap();
        assert_eq!([&report["assurance"], &report["platform"]], ["simulated", simulator.platform()]);
        assert_eq!([&report["checks"][7]["name"], &report["checks"][7]["status"]], ["collateral", "ok"]);
    }
}

#[tokio::test]
async fn each_fault_fails_its_own_check_after_at_most_one_request() {
    let simulator = Simulator::start("tdx").await;
    for (fault, check, remedy) in [
        ("no-provider", "driver", "modprobe"),
        ("EACCES", "rights", "run as root"),
        ("empty", "quoting", "QGS"),
        ("EINTR", "quoting", "try again"),
        ("wrong-data", "quoting", "does not hold the data"),
        ("conflict", "quoting", "another process"),
        ("oversize", "quoting", "more than"),
    ] {
        let before = simulator.counts().requests;
        simulator.set_faults(&format!("--fail {fault}"));
        assert_finds(&Process::run(&mut probe(&simulator, "")).await, 1, &format!("FAILED {check}"), remedy);
        assert!(simulator.counts().requests <= before + 1 && simulator.entries().is_empty(), "{fault}");
    }
    simulator.set_faults("--delay 1s");
    let (before, mut doctor) = (simulator.counts().requests, Process::spawn(&mut probe(&simulator, "")));
    wait_for("the request", async || (simulator.counts().requests > before).then_some(())).await;
    doctor.signal(Signal::INT);
    doctor.exit().await;
    assert!(simulator.entries().is_empty());
}

#[tokio::test]
async fn the_doctor_judges_certificates_collateral_and_the_clock() {
    let simulator = Simulator::start("tdx --debug --old-tcb").await;
    let exit = Process::run(&mut probe(&simulator, &flags_for(&simulator, "--collateral"))).await;
    for setting in ["allow_debug", "tcb_statuses"] {
        assert_finds(&exit, 0, "warning collateral", setting);
    }

    let simulator = Simulator::start("sev-snp --empty-auxblob").await;
    assert_finds(&Process::run(&mut probe(&simulator, "")).await, 1, "FAILED certificates", "collateral fetch");
    let key = fs::read(simulator.file("../roots-v1/amd-ark.key")).unwrap();
    let sound = snp::Guest::new(snp::Product::Genoa, snp::Endorser::Vcek, ca2ad_tests::now());
    let signed = ca2ad_sim::x509::Crl { signer: ca2ad_sim::Key::from_pkcs8(&key).unwrap(), ..sound.crl };
    let [mut expired, mut early] = [signed.clone(), signed];
    expired.next_update = Some(expired.this_update + 60);
    early.this_update += 2 * ca2ad_sim::DAY;
    for (crl, line, part) in [(expired, "FAILED collateral", "--refresh"), (early, "FAILED clock", "NTP")] {
        fs::write(simulator.file("crl.der"), crl.der()).unwrap();
        let exit = Process::run(&mut probe(&simulator, &flags_for(&simulator, "--collateral"))).await;
        assert_finds(&exit, 1, line, part);
    }
}

#[tokio::test]
async fn the_doctor_asks_a_daemon_and_makes_no_report_beside_it() {
    let simulator = Simulator::start("tdx").await;
    let node = node_on(&simulator).await;
    assert_finds(&run(&node, "doctor").await, 1, "FAILED collateral", "collateral fetch");
    run(&node, &format!("collateral add {}", flags_for(&simulator, ""))).await;
    assert_finds(&run(&node, "doctor").await, 0, "Nothing failed", "simulated");
    assert_eq!(simulator.counts().requests, 1);

    let (shown, guest) = (run(&node, "status").await, node.status().await.guest.unwrap());
    for (line, part) in
        [("platform", "tdx"), ("measurement", &guest.measurement), ("reports", "1 made"), ("expires", "QE")]
    {
        assert_finds(&shown, 0, line, part);
    }
    let status: Value = serde_json::from_str(&run(&node, "status --json").await.stdout).unwrap();
    assert_eq!(
        [&status["guest"]["measurement"], &status["guest"]["reports_made"]],
        [&json!(guest.measurement), &json!(1)]
    );

    simulator.set_faults("--fail EINVAL:always");
    node.client("a").offer(OfferRequest { nonce: "n".into(), ..Default::default() }).await.unwrap_err();
    assert_finds(&run(&node, "doctor").await, 1, "FAILED quoting", "EINVAL");
}

#[tokio::test]
async fn a_daemons_own_vcek_is_fetched_unless_the_host_gave_it_and_a_vlek_never() {
    for (guest, requests, code) in
        [("", 2, 0), ("--empty-auxblob", 3, 0), ("--vlek", 2, 0), ("--vlek --empty-auxblob", 2, 1)]
    {
        let (simulator, vendor) = (Simulator::start(&format!("sev-snp {guest}")).await, Vendor::plain());
        let node = node_on(&simulator).await;
        let endorser = if guest.contains("vlek") { snp::Endorser::Vlek } else { snp::Endorser::Vcek };
        let [chain, crl, vcek] =
            vendor.publish_snp(&snp::Guest::new(snp::Product::Genoa, endorser, ca2ad_tests::now()));
        let certificates = fs::read_to_string(simulator.file("certificates.pem")).unwrap();
        let (leaf, issuers) = certificates.split_at(certificates.find("\n-----BEGIN").unwrap());
        vendor.answer(&vcek, ok(leaf));
        vendor.answer(&chain, ok(issuers));
        vendor.answer(&crl, ok(fs::read(simulator.file("crl.der")).unwrap()));

        let root = Digest::of(&fs::read(simulator.file("../roots-v1/amd-ark-genoa.der")).unwrap());
        let cache = node.path("cache");
        let line = format!("collateral fetch --cache-dir {} --test-root {root} {}", cache.display(), vendor.flags());
        let exit = run(&node, &line).await;
        assert_eq!((exit.code, vendor.requests().len()), (Some(code), requests), "{guest}: {exit:#?}");
        assert_eq!(exit.stderr.contains("only come from the host"), code == 1, "{exit:#?}");
        assert_eq!(run(&node, "doctor").await.code, Some(code));
    }
}

#[tokio::test]
async fn the_hosts_certificates_count_only_under_a_trusted_root() {
    let (simulator, vendor) = (Simulator::start("sev-snp").await, Vendor::plain());
    let node = node_on(&simulator).await;
    let other = snp::Guest::new(snp::Product::Genoa, snp::Endorser::Vcek, ca2ad_tests::now());
    let paths = vendor.publish_snp(&other);
    let (cache, root) = (node.path("cache"), Digest::of(&other.ark.der()));
    let line =
        format!("collateral fetch --out - --cache-dir {} --test-root {root} {}", cache.display(), vendor.flags());
    let exit = run(&node, &line).await;
    assert!(exit.code == Some(1) && exit.stdout.is_empty() && exit.stderr.contains("INVALID_COLLATERAL"), "{exit:#?}");
    assert_eq!(vendor.requests(), paths);
}

#[tokio::test]
async fn the_simulated_demo_attests_both_platforms_and_leaves_no_mount_however_it_ends() {
    let dir = temp_dir();
    let demo = || ctl(&dir.path().join("absent.sock"), &format!("demo --simulate --dir {}", dir.path().display()));
    let is_mounted = || fs::read_to_string("/proc/self/mounts").unwrap().contains(dir.path().to_str().unwrap());
    for _ in 0..2 {
        let exit = Process::run(&mut demo()).await;
        assert_finds(&exit, 0, "Assurance is simulated", "");
        assert_finds(&exit, 0, "✓ planner ⇄ researcher", "sev-snp and tdx attest each other");
        assert_finds(&exit, 0, "✓ researcher ⇄ database", "tdx and sev-snp attest each other");
        assert!(!exit.stdout.contains("hardware") && !is_mounted(), "{exit:#?}");
    }
    let mut interrupted = Process::spawn(&mut demo());
    wait_for("a mount", async || is_mounted().then_some(())).await;
    interrupted.signal(Signal::TERM);
    assert!(interrupted.exit().await.stderr.contains("interrupted") && !is_mounted());
}

#[tokio::test]
async fn the_hardware_script_fails_on_a_guest_that_is_only_simulated() {
    let (simulator, vendor) = (Simulator::start("tdx").await, Vendor::plain());
    let mut script = Command::new(env!("CARGO_BIN_EXE_hardware"));
    script.arg("--tsm-dir").arg(simulator.folder()).arg("--").args(vendor.flags().split(' '));
    let exit = Process::run(script.env("XDG_CACHE_HOME", simulator.file("cache"))).await;
    assert!(exit.code == Some(1) && exit.stderr.contains("\"simulated\", and not hardware"), "{exit:#?}");
}
