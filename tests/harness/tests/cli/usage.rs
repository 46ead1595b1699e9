//! What every verb has in common.

use std::{io, os::unix::net::UnixListener, thread};

use crate::{Shell, assert_has, text};

#[test]
fn bad_usage_exits_2_and_is_json_when_json_was_asked_for() {
    let shell = Shell::offline();
    for line in ["stauts", "status --nope", "uninstall 12ab", "ledger list --kind refusals", "ledger show x", "revoke"]
    {
        shell.fails(line, "USAGE");
    }
    assert_has(&shell.ok("--help --json"), "Exit status");
}

#[test]
fn a_daemon_that_is_not_there_is_reported_with_its_socket_and_the_likely_cause() {
    let shell = Shell::offline();
    for verb in [
        "status",
        "identity",
        "chains",
        "ledger list",
        "ledger follow",
        "reload",
        "rekey",
        "reset-clock",
        "metrics",
        "top",
    ] {
        let message = shell.fails(verb, "DAEMON_UNREACHABLE");
        assert_has(&message, "absent.sock: there is no such socket");
    }
    drop(UnixListener::bind(shell.path("stale.sock")).unwrap());
    assert_has(&shell.fails("status --socket stale.sock", "DAEMON_UNREACHABLE"), "stale.sock: nothing listens");
    assert_has(&shell.fails(&format!("status --socket {}", "x".repeat(200)), "DAEMON_UNREACHABLE"), "107 bytes");
}

#[test]
fn a_server_that_hangs_up_is_reported_with_its_socket() {
    let shell = Shell::offline();
    let listener = UnixListener::bind(shell.path("rude.sock")).unwrap();
    thread::spawn(move || listener.incoming().for_each(drop));
    for verb in ["status", "identity"] {
        let message = shell.fails(&format!("{verb} --socket rude.sock"), "DAEMON_UNREACHABLE");
        assert!(message.contains("rude.sock") && message.contains("may have stopped"), "{message}");
    }
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = Shell::offline().command("completions bash").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()));
}

#[test]
fn a_path_cannot_act_on_the_terminal() {
    let shell = Shell::offline();
    for line in ["status --socket \u{1b}[2J\u{9b}\u{202e}", "install \u{1b}[2J\u{9b}\u{202e}"] {
        let output = shell.run(line).stderr + &shell.run(&format!("{line} --json")).stdout;
        assert!(output.is_ascii() && !output.contains('\u{1b}'), "{output:?}");
        assert_has(&output, "\\u{1b}[2J");
    }
}

#[test]
fn completions_name_the_verbs_for_each_shell() {
    let shell = Shell::offline();
    for name in ["bash", "zsh", "fish"] {
        assert_has(&shell.ok(&format!("completions {name}")), "import-revocations");
    }
    assert_has(text(&shell.json("completions bash")["script"]), "reset-clock");
}
