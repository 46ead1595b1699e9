//! `ca2actl demo`, on every path by which it can end.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use ca2ad_tests::{Exit, Process, Signal, ca2actl, ca2ad, temp_dir, wait_for};
use serde_json::{Value, json};

fn demo(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(["demo", "--dir"]).arg(dir).env_remove("CLICOLOR_FORCE");
    command
}

/// How many processes have a file under `dir` on their command line.
fn daemons_in(dir: &Path) -> usize {
    let lines = fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| String::from_utf8_lossy(line).contains(&format!("--config\0{}/", dir.display()))).count()
}

/// Runs the demo from a copy of ca2actl whose `ca2ad` is a shell script, or absent. `$REAL` is the real one.
fn demo_with_daemon(dir: &Path, script: Option<&str>) -> Command {
    // Copied by a child, so that no other test's fork holds it open for writing when it runs.
    let install =
        |from: &Path, name| assert!(Command::new("cp").arg(from).arg(dir.join(name)).status().unwrap().success());
    install(&ca2actl(), "ca2actl");
    if let Some(script) = script {
        fs::write(dir.join("script"), format!("#!/bin/sh\n{script}\nexec \"$REAL\" \"$@\"\n")).unwrap();
        fs::set_permissions(dir.join("script"), fs::Permissions::from_mode(0o755)).unwrap();
        install(&dir.join("script"), "ca2ad");
    }
    let mut command = demo(&dir.join("ca2actl"), &dir.join("run"));
    command.env("REAL", ca2ad());
    command
}

#[track_caller]
fn assert_fails(exit: &Exit, cause: &str) {
    assert!(exit.code == Some(1) && exit.stderr.contains(cause), "{exit:?}");
    assert!(!exit.stdout.contains("as expected"), "{exit:?}");
}

#[tokio::test]
async fn the_demo_shows_each_refusal_and_prints_commands_that_verify_its_records() {
    let parent = temp_dir();
    let dir = parent.path().join("it's here");
    let exit = Process::run(&mut demo(&ca2actl(), &dir)).await;
    assert_eq!(exit.code, Some(0), "{exit:?}");
    for part in ["Assurance is software", "SCOPE_NOT_PERMITTED", "subject's signature", "replay", "CREDENTIAL_REVOKED"]
    {
        assert!(exit.stdout.contains(part), "{part} is not in:\n{}", exit.stdout);
    }
    assert_eq!(daemons_in(&dir), 0);

    let (_, commands) = exit.stdout.split_once("yourself:").unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", commands]).env("PATH", format!("{}:/usr/bin:/bin", ca2actl().parent().unwrap().display()));
    let checks = Process::run(&mut shell).await.stdout;
    assert!(checks.starts_with("Verified"), "{checks}");
    let checks: Vec<Value> = checks.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!([&checks[0]["verified"], &checks[1]["cross_checked"], &checks[2]["verified"]], [true; 3]);
    assert_eq!(checks[3]["code"], "CREDENTIAL_REVOKED");
}

#[tokio::test]
async fn a_second_run_continues_the_same_ledgers_and_keeps_other_files() {
    let dir = temp_dir();
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    let run = async || {
        let exit = Process::run(demo(&ca2actl(), dir.path()).arg("--json")).await;
        assert_eq!(exit.code, Some(0), "{exit:?}");
        serde_json::from_str::<Value>(&exit.stdout).unwrap()["graph"]["agents"].take()
    };
    let (first, second) = (run().await, run().await);
    let scopes: Vec<_> =
        second.as_array().unwrap().iter().map(|agent| agent["scope"].as_array().unwrap().len()).collect();
    assert_eq!(scopes, [4, 2, 1]);
    let refusals: Value =
        second[1]["calls"].as_array().unwrap().iter().map(|call| call["refused_with"].clone()).collect();
    assert_eq!(refusals, json!([null, "SCOPE_NOT_PERMITTED", "CREDENTIAL_REVOKED"]));
    assert_eq!(first[0]["identity_key"], second[0]["identity_key"]);
    assert!(first[0]["calls"][0]["callee_entry"].as_u64() < second[0]["calls"][0]["callee_entry"].as_u64());
    assert_eq!(fs::read_to_string(dir.path().join("notes.txt")).unwrap(), "mine");
}

#[tokio::test]
async fn a_folder_that_the_demo_cannot_use_is_left_alone() {
    let dir = temp_dir();
    fs::write(dir.path().join("chain.json"), "mine").unwrap();
    assert_fails(&Process::run(&mut demo(&ca2actl(), dir.path())).await, "'chain.json' that the demo did not make");
    assert_fails(&Process::run(&mut demo(&ca2actl(), &dir.path().join("x".repeat(100)))).await, "shorter --dir");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(dir.path().join("chain.json")).unwrap(), "mine");

    let busy = temp_dir();
    let marker = File::create(busy.path().join(".ca2actl-demo")).unwrap();
    marker.lock().unwrap();
    assert_fails(&Process::run(&mut demo(&ca2actl(), busy.path())).await, "another demo is running");
}

#[tokio::test]
async fn the_daemon_is_found_on_the_path_or_the_demo_says_how_to_build_it() {
    let dir = temp_dir();
    let mut command = demo_with_daemon(dir.path(), None);
    assert_fails(&Process::run(command.env("PATH", dir.path())).await, "cargo build");
    assert_eq!(Process::run(command.env("PATH", ca2ad().parent().unwrap())).await.code, Some(0));
}

#[tokio::test]
async fn an_unexpected_result_fails_the_demo_and_stops_its_daemons() {
    let dir = temp_dir();
    let stricter = r#"sed -i 's/allow = \["db.read", /allow = [/' "$2""#;
    assert_fails(&Process::run(&mut demo_with_daemon(dir.path(), Some(stricter))).await, "SCOPE_NOT_PERMITTED");
    assert_eq!(daemons_in(dir.path()), 0);

    let dir = temp_dir();
    let broken = r#"case "$2" in */planner/*) echo "out of order" >&2; exit 1;; esac"#;
    assert_fails(&Process::run(&mut demo_with_daemon(dir.path(), Some(broken))).await, "did not start: out of order");
    assert_eq!(daemons_in(dir.path()), 0);
}

#[tokio::test]
async fn a_signal_stops_the_daemons() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let dir = temp_dir();
        // The last daemon never comes up, which holds the demo while the other two run.
        let stuck = r#"case "$2" in */planner/*) touch "$2.stuck"; exec sleep 600;; esac"#;
        let mut demo = Process::spawn(&mut demo_with_daemon(dir.path(), Some(stuck)));
        wait_for("the last daemon", async || dir.path().join("run/planner/ca2ad.toml.stuck").exists().then_some(()))
            .await;
        assert!(daemons_in(dir.path()) >= 2);
        demo.signal(signal);
        assert_fails(&demo.exit().await, "interrupted");
        assert_eq!(daemons_in(dir.path()), 0);
    }
}

#[test]
fn a_closed_pipe_stops_the_daemons() {
    let (dir, (reader, writer)) = (temp_dir(), io::pipe().unwrap());
    drop(reader);
    let output = demo(&ca2actl(), dir.path()).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr, daemons_in(dir.path())), (Some(141), Vec::new(), 0));
}
