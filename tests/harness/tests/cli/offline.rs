//! The verbs that need no daemon.

use std::{fs, os::unix::fs::PermissionsExt};

use ca2ad_profile::crypto::SigningKey;
use ca2ad_tests::{now, terms};
use serde_json::json;

use crate::{OTHER, Shell, assert_has, from_windows, text};

/// The seed of RFC 8032's first test vector, in the form that OpenSSL writes.
fn known_key() -> String {
    let label = "PRIVATE KEY-----";
    format!("-----BEGIN {label}\nMC4CAQAwBQYDK2VwBCIEIJ1hsZ3v/VpguoRK9JLsLMREScVpezJpGXA7rAMcrn9g\n-----END {label}\n")
}

/// A shell with `root.key`, and its public half.
fn with_root() -> (Shell, String) {
    let shell = Shell::offline();
    let root = shell.ok("root new root.key").trim().to_owned();
    (shell, root)
}

#[test]
fn a_new_root_key_is_private_and_never_overwritten() {
    let (shell, root) = with_root();
    let pem = shell.read("root.key");
    assert_eq!(fs::metadata(shell.path("root.key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(shell.json("root public root.key"), json!({"public_key": root}));

    shell.fails("root new root.key", "FILE_EXISTS");
    shell.fails(
        &format!("root issue --key root.key --to {OTHER} --scope a --lifetime 1d --out root.key"),
        "FILE_EXISTS",
    );
    assert_eq!(shell.read("root.key"), pem);
    shell.fails("root new -", "USAGE");
    assert_has(&shell.fails("root new absent/root.key", "FILE_ERROR"), "absent/root.key");
}

#[test]
fn a_root_key_reads_as_other_tools_and_editors_save_it() {
    let shell = Shell::offline();
    for pem in [
        known_key(),
        format!("Comment\n{}ED25519 Private-Key:\n", known_key()),
        from_windows(&known_key()),
        format!("\n\n{}", known_key().replace('\n', " \n\n")),
    ] {
        assert_eq!(shell.feed("root public -", pem.as_bytes()).stdout.trim(), OTHER, "{pem:?}");
    }
    shell.write("shared.key", known_key());
    fs::set_permissions(shell.path("shared.key"), fs::Permissions::from_mode(0o644)).unwrap();
    assert_has(&shell.run("root public shared.key").stderr, "every user can read");
}

#[test]
fn what_is_not_a_root_key_is_named_and_not_echoed() {
    let shell = Shell::offline();
    let x25519 = known_key().replace("K2Vw", "K2Vu");
    for (content, cause) in [
        (x25519.as_bytes(), "not one Ed25519 private key"),
        (known_key().repeat(2).as_bytes(), "not one Ed25519 private key"),
        (b"", "not one Ed25519 private key"),
        (known_key().replace("PRIVATE", "PUBLIC").as_bytes(), "public key"),
        (known_key().replace("PRIVATE", "ENCRYPTED PRIVATE").as_bytes(), "encrypted"),
        (b"\xff\xfe-\0", "not UTF-8"),
    ] {
        shell.write("bad.key", content);
        let message = shell.fails("root public bad.key", "INVALID_KEY");
        assert_has(&message, cause);
        assert!(!message.contains("MC4C"));
    }
    shell.fails("root public /dev/zero", "FILE_TOO_LARGE");
}

#[test]
fn an_issued_chain_has_the_terms_asked_for_and_verifies() {
    let (shell, root) = with_root();
    let (before, to) = (now(), OTHER.to_uppercase());
    let summary = shell.json(&format!("root issue --key root.key --to {to} --scope b,a,b --lifetime 30d --out c.json"));
    let credential = &shell.document("c.json")[0];
    assert_eq!((&credential["subject"], &credential["scope"]), (&json!(OTHER), &json!(["a", "b"])));
    assert!((before..=now()).contains(&(credential["not_after"].as_u64().unwrap() - 30 * 86_400)));
    assert_eq!(summary["expires_at"], credential["not_after"]);
    assert_eq!(shell.json(&format!("verify-chain --chain c.json --trusted-root-issuer {root}"))["verified"], true);

    for start in ["2040-01-01", "2040-01-01T00:00:00Z", "2208988800"] {
        let later =
            shell.json(&format!("root issue --key root.key --to {to} --scope a --lifetime 1h --not-before {start}"));
        assert_eq!([&later[0]["not_before"], &later[0]["not_after"]], [2_208_988_800_u64, 2_208_992_400]);
    }
}

#[test]
fn a_chain_lasts_for_ever_only_when_that_is_asked_for() {
    let (shell, _) = with_root();
    let issue = format!("root issue --key root.key --to {OTHER} --scope a");
    assert_has(&shell.fails(&issue, "USAGE"), "--lifetime");
    shell.fails(&format!("{issue} --never-expires --lifetime 1d"), "USAGE");
    assert_eq!(shell.json(&format!("{issue} --never-expires"))[0].get("not_after"), None);
}

#[test]
fn doubtful_terms_are_refused_and_leave_no_file() {
    let (shell, _) = with_root();
    let issue = |terms: &str| format!("root issue --key root.key --out c.json {}", terms.replace("KEY", OTHER));
    for (terms, cause) in [
        ("--to abc --scope a --lifetime 1d", "64 hex digits"),
        ("--to KEY --scope a,,b --lifetime 1d", "capability"),
        ("--to KEY --scope a --lifetime 30", "15m"),
        ("--to KEY --scope a --lifetime 15M", "ambiguous"),
        ("--to KEY --scope a --lifetime 500ms", "one second"),
        ("--to KEY --scope a --lifetime 999999999y", "too long"),
        ("--to KEY --scope a --lifetime 1d --not-before 01/02/2040", "2030-01-31"),
        ("--to KEY --scope a --lifetime 1d --not-before 2040-01-01T00:00:00+02:00", "UTC"),
        ("--to KEY --scope a --never-expires --not-before 20400101", "2030-01-31"),
        ("--to KEY --scope a --lifetime 1d --not-before 2208988800000", "milliseconds"),
    ] {
        assert_has(&shell.fails(&issue(terms), "USAGE"), cause);
    }
    shell.fails(&issue(&format!("--to {} --scope a --lifetime 1d", "0".repeat(64))), "INVALID_CREDENTIAL");
    assert!(!shell.path("c.json").exists());
    assert_has(&shell.run(&issue("--to KEY --scope a;b --lifetime 1d")).stderr, "'a;b' is one capability");
}

/// Writes `short.json`, of one credential, and `long.json`, which extends it.
fn two_hops(shell: &Shell) {
    let holder = SigningKey::generate();
    shell.ok(&format!("root issue --key root.key --to {} --scope a --lifetime 30d --out short.json", holder.public()));
    let short = ca2ad_profile::chain::Chain::from_file(shell.read("short.json").as_bytes()).unwrap();
    shell.write("long.json", short.delegate(&holder, terms(OTHER.parse().unwrap(), &["a"])).unwrap().to_bytes());
}

#[test]
fn a_root_revokes_the_hop_that_it_names_and_those_after_it() {
    let (shell, root) = with_root();
    two_hops(&shell);
    let verdicts = |hop: &str| {
        shell.write(
            "statement.json",
            from_windows(&shell.ok(&format!("root revoke --key root.key --chain long.json{hop}"))),
        );
        shell.write("snapshot.json", shell.ok("gather-revocations statement.json"));
        ["short.json", "long.json"].map(|chain| {
            let line = format!("verify-chain --chain {chain} --trusted-root-issuer {root} --revocations snapshot.json");
            shell.run(&line).stdout.contains("CREDENTIAL_REVOKED")
        })
    };
    assert_eq!(verdicts(""), [false, true]);
    assert_eq!(verdicts(" --hop 1"), [false, true]);
    assert_eq!(verdicts(" --hop 0"), [true, true]);
}

#[test]
fn a_revocation_that_would_have_no_effect_is_not_signed() {
    let (shell, _) = with_root();
    two_hops(&shell);
    assert_has(&shell.fails("root revoke --key root.key --chain long.json --hop 2", "USAGE"), "last is hop 1");
    shell.ok("root new other.key");
    shell.fails("root revoke --key other.key --chain long.json", "INVALID_REVOCATION");
    shell.write("edited.json", shell.read("short.json").replace("\"a\"", "\"b\""));
    assert_has(&shell.fails("root revoke --key root.key --chain edited.json", "INVALID_CREDENTIAL"), "edited.json");
    shell.fails("root revoke --key root.key --chain root.key", "INVALID_CREDENTIAL");
}

#[test]
fn gathering_merges_statements_and_snapshots_without_repeats() {
    let (shell, _) = with_root();
    two_hops(&shell);
    let first = shell.json("root revoke --key root.key --chain long.json --hop 0 --out 0.json");
    assert_eq!(first["credential_digest"], shell.document("0.json")["revoked_digest"]);
    shell.ok("root revoke --key root.key --chain long.json --out 1.json");
    assert_eq!(shell.json("gather-revocations")["revocations"], json!([]));
    assert_eq!(shell.json("gather-revocations 0.json --out old.json")["revocations"], 1);
    let merged = shell.json("gather-revocations old.json 0.json 1.json");
    assert_eq!(merged["revocations"].as_array().unwrap().len(), 2);

    let other = shell.document("1.json");
    shell.write(
        "forged.json",
        shell.read("0.json").replace(text(&first["credential_digest"]), text(&other["revoked_digest"])),
    );
    assert_has(&shell.fails("gather-revocations 1.json forged.json", "INVALID_REVOCATION"), "forged.json");
}
