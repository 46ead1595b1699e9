//! What an operator writes: config files, policies and the values of flags. Also `keys.json`, which the host holds,
//! and the metrics that `ca2actl` reads back.

use std::{fs, path::PathBuf};

use ca2ad::keys::{Keyring, StateKeySource};
use ca2ad_profile::{policy::Policy as Cedar, text::without_bom};
use ca2ad_tsm::Guest;
use tempfile::TempDir;

use crate::{
    Case, Printable, assert_printable, byte_seeds, committed, config,
    samples::Samples,
    show,
    signer::{LOG, secret},
    text, values,
};

pub const CASES: &[Case] = &[
    Case { letter: b'd', read: daemon, seeds: daemon_seeds },
    Case { letter: b'g', read: gateway, seeds: || byte_seeds(&[committed!("packaging/config/gateway.toml"), GATEWAY]) },
    Case { letter: b'e', read: evidence_policy, seeds: || byte_seeds(&EVIDENCE_POLICIES) },
    Case { letter: b'a', read: audit_policy, seeds: audit_policy_seeds },
    Case { letter: b'c', read: cedar, seeds: || byte_seeds(&[CEDAR]) },
    Case {
        letter: b'f',
        read: flag,
        seeds: || byte_seeds(&["2030-01-31", "2030-01-31T12:00:00Z", "1800000000", "1h 5m ago"]),
    },
    Case { letter: b'k', read: keys, seeds: key_seeds },
    Case { letter: b'm', read: metrics, seeds: || byte_seeds(&["# HELP a b\na{x=\"\\n\",y=\"\"} 1e3\nb 2\n"]) },
];

const AUDIT_POLICY: &[u8] = committed!("tests/harness/fixtures/audit-v1/policy.toml");
const EVIDENCE_POLICIES: [&[u8]; 2] = [
    committed!("tests/harness/fixtures/audit-v1/planner-guest.toml"),
    committed!("tests/harness/fixtures/audit-v1/researcher-guest.toml"),
];
const CEDAR: &str = r#"permit(principal, action == Action::"read", resource) when { context.caller.depth < 2 };"#;
const GATEWAY: &[u8] = br#"listen = "[::1]:1"
backend = "unix:agent.sock"
plain = "pass"
proxies = ["10.0.0.0/8", "::1"]
tls = { certificate = "c", key = { credential = "k" } }
limits = { client_time = "5s", body_bytes = 1 }
routes = [{ jsonrpc = "/a", http_json = "/b/", tenant = "t", versions = ["1.0"], skills = { s = "c" } }]
"#;

/// Writes a file, beside those that the seeds name.
fn write(name: &str, bytes: &[u8]) -> PathBuf {
    thread_local! {
        static FOLDER: TempDir = {
            let folder = TempDir::new().unwrap();
            fs::write(folder.path().join("card.json"), committed!("examples/tutorial/planner.json")).unwrap();
            fs::write(folder.path().join("guest.toml"), EVIDENCE_POLICIES[0]).unwrap();
            folder
        };
    }
    let path = FOLDER.with(|folder| folder.path().join(name));
    // Truncating a file makes ext4 write it out.
    fs::remove_file(&path).ok();
    fs::write(&path, bytes).unwrap();
    path
}

/// The daemon reads the files that its config names, and those must be ours.
fn leaves_the_folder(value: &toml::Value) -> bool {
    match value {
        toml::Value::String(text) => text.starts_with('/') || text.contains(".."),
        toml::Value::Array(items) => items.iter().any(leaves_the_folder),
        toml::Value::Table(table) => table.values().any(leaves_the_folder),
        _ => false,
    }
}

fn daemon(bytes: &[u8]) -> Option<()> {
    if toml::from_slice(without_bom(bytes)).is_ok_and(|file| leaves_the_folder(&file)) {
        return None;
    }
    let config = ca2ad::config::Config::load(&write("ca2ad.toml", bytes)).or_printable()?;
    config.warnings().iter().for_each(|warning| assert_printable(warning));
    config.check_replaces(&config).unwrap();
    Some(())
}

fn daemon_seeds() -> Vec<Vec<u8>> {
    let (key, jwk) = (crate::signer::KEYS[0].public(), super::ap2::KEY.public().to_jwk());
    byte_seeds(&[format!(
        r#"socket = "s"
state_key = {{ source = "file", path = "key" }}
attestation = {{ provider = "tdx", report_interval = "1s" }}
administrator = {{ key = "{key}" }}
limits = {{ drain = "1m 5s", handles = 1 }}
grants = [{{ uid = 1, agent = "a", verbs = ["offer", "admit"] }}]
[agents.a]
trusted_roots = ["{key}"]
allow = ["read"]
card = "card.json"
trace_subject = "did:web:a.example"
delegation = {{ to = ["b"], scope = ["read"], max_lifetime = "15m" }}
peers.b = {{ identity = "{key}", assurance = "simulated", evidence_policy = "guest.toml" }}
[agents.a.payments]
id = "a"
roles = ["shopper"]
user_keys = ['{jwk}']
"#
    )])
}

fn gateway(bytes: &[u8]) -> Option<()> {
    config::Config::load(&write("gateway.toml", bytes)).map_err(|error| format!("{error:#}")).or_printable().map(drop)
}

fn evidence_policy(bytes: &[u8]) -> Option<()> {
    let policy = ca2ad_evidence::Policy::from_file(bytes).or_printable()?;
    policy.warnings().iter().for_each(|warning| assert_printable(warning));
    // As Windows would save it.
    let saved = format!("\u{feff}{}", text(without_bom(bytes))?.replace("\r\n", "\n").replace('\n', "\r\n"));
    assert!(ca2ad_evidence::Policy::from_file(saved.as_bytes()).is_ok());
    Some(())
}

fn audit_policy(bytes: &[u8]) -> Option<()> {
    ca2ad_audit::Policy::from_file(bytes, |_| Ok(EVIDENCE_POLICIES[0].to_vec())).or_printable().map(drop)
}

fn audit_policy_seeds() -> Vec<Vec<u8>> {
    let witnesses = format!("[witnesses]\nkeys = ['{}']\nquorum = 1\nmax_tail = 0", *super::fleet::WITNESS);
    vec![[AUDIT_POLICY, witnesses.as_bytes()].concat()]
}

fn cedar(bytes: &[u8]) -> Option<()> {
    Cedar::cedar(text(bytes)?).or_printable().map(drop)
}

/// Also what the kernel's files say of a guest.
fn flag(bytes: &[u8]) -> Option<()> {
    let text = text(bytes)?;
    Guest::observe(|_| Some(text.to_owned()));
    if let Some(seconds) = values::time(text).or_printable() {
        assert!(seconds < 100_000_000 || values::time(&show::time(seconds)) == Ok(seconds));
    }
    if let Some(digest) = values::digest(text).or_printable() {
        assert_eq!(values::digest(&digest.to_string()), Ok(digest));
    }
    values::name(text).or_printable().inspect(|name| assert_printable(name));
    let _ = (values::key(text), values::log_id(text), values::capability(text), values::duration(text));
    values::past_time(text).or_printable().map(drop)
}

fn metrics(bytes: &[u8]) -> Option<()> {
    let samples = Samples::parse(text(bytes)?).ok()?;
    assert!(samples.all().all(|sample| samples.value_of(sample).is_some()));
    Some(())
}

fn keyring(bytes: Option<&[u8]>) -> (PathBuf, Option<Keyring>) {
    let path = write("keys.json", bytes.unwrap_or_default());
    if bytes.is_none() {
        fs::remove_file(&path).unwrap();
    }
    let source = StateKeySource::File { path: "key".into() };
    let keyring = Keyring::open(path.parent().unwrap(), &source, Some(secret(1)), LOG).or_printable();
    (path, keyring)
}

fn keys(bytes: &[u8]) -> Option<()> {
    assert_eq!(keyring(Some(bytes)).1?.mac_keys().len(), 1, "the file's content changed");
    Some(())
}

fn key_seeds() -> Vec<Vec<u8>> {
    let (path, Some(mut keyring)) = keyring(None) else { panic!("an empty folder did not open") };
    keyring.add_mac_key();
    keyring.save().unwrap();
    vec![fs::read(path).unwrap()]
}
