//! The verify verbs, run as a script would run them. The expected lines are the reference's format.

use std::{fs, process::Command};

use ca2ad_profile::{
    chain::Chain,
    credential::Terms,
    crypto::{Digest, SigningKey},
    json, limits,
    link::LinkRecord,
    revocation::{Snapshot, Statement},
    trace::{self, Draft, Facts, Parent, Reference, Runtime},
};
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::TempDir;

/// In the past, so that records dated then are old and never from the future.
const THEN: u64 = 1_750_000_000;
const FAR_AHEAD: u64 = 10 * THEN;

/// A folder with `chain`, `links` and `traces` for two hops.
struct Files {
    folder: TempDir,
    root: SigningKey,
    chain: Chain,
    links: Vec<Value>,
    traces: Vec<Value>,
}

struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Files {
    fn new() -> Self {
        let [root, planner, worker] = [(); 3].map(|()| SigningKey::generate());
        let terms = |subject: &SigningKey, scope: &[&str]| Terms {
            subject: subject.public(),
            scope: scope.iter().map(|&capability| capability.to_owned()).collect(),
            not_before: Some(THEN),
            not_after: Some(FAR_AHEAD),
        };
        let grant = Chain::issue(&root, terms(&planner, &["admin", "read", "r\u{e9}\u{9b}"])).unwrap();
        let chain = grant.delegate(&planner, terms(&worker, &["read", "r\u{e9}\u{9b}"])).unwrap();
        let (mut links, mut traces, mut parent) = (vec![], vec![], None);
        for (credential, key) in chain.credentials().iter().zip([&planner, &worker]) {
            let body = credential.body();
            let fields = json!({"record_id": body.depth.to_string(), "credential_id": body.credential_id, "subject": body.subject, "scope": body.scope});
            links.push(link(fields, links.last()));
            let delegation =
                parent.map(|parent_record_hash| Parent { parent_record_hash, credential_id: &body.credential_id });
            let record = trace_record(key, delegation);
            parent = Some(record.hash());
            traces.push(record.value().clone());
        }
        let files = Self { folder: TempDir::new().unwrap(), root, chain, links, traces };
        files.write("chain", &files.chain);
        files.write("links", &files.links);
        files.write("traces", &files.traces);
        files
    }

    fn write(&self, name: &str, value: &impl Serialize) {
        self.write_bytes(name, &json::to_bytes(value));
    }

    fn write_bytes(&self, name: &str, bytes: &[u8]) {
        fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    /// `ROOT` in the arguments stands for the flag that trusts the root.
    fn run(&self, arguments: &str) -> Ran {
        let arguments = arguments.replace("ROOT", &format!("--trusted-root-issuer {}", self.root.public()));
        let mut command = Command::new(env!("CARGO_BIN_EXE_ca2actl"));
        let output = command.current_dir(&self.folder).args(arguments.split(' ')).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn prints(&self, arguments: &str, status: i32, line: &str) {
        let ran = self.run(arguments);
        assert_eq!((ran.status, ran.stdout, ran.stderr), (status, format!("{line}\n"), String::new()));
    }

    #[track_caller]
    fn fails(&self, arguments: &str, code: &str, cause: &str) {
        let ran = self.run(arguments);
        let start = format!(r#"{{"verified": false, "code": "{code}", "error": ""#);
        assert!(
            ran.status == 1 && ran.stdout.starts_with(&start) && ran.stdout.contains(cause),
            "{arguments}: {}",
            ran.stdout
        );
    }
}

fn link(mut fields: Value, parent: Option<&Value>) -> Value {
    fields["parent_record_hash"] = json!(parent.map(|parent| &parent["record_hash"]));
    fields.as_object_mut().unwrap().remove("record_hash");
    LinkRecord::from_value(&fields).unwrap().to_wire()
}

fn trace_record(key: &SigningKey, parent: Option<Parent<'_>>) -> trace::TraceRecord {
    let text = || "example".to_owned();
    let facts = Facts { model_provider: text(), model_id: text(), data_class: text(), ..Facts::default() };
    let (subject, runtime) = (trace::did_of(key.public()), Runtime::software("test"));
    let draft = Draft { issued_at: THEN, subject: &subject, runtime: &runtime, policy: Digest::of(b""), facts: &facts };
    draft.sign(key, parent, &Reference { rel: text(), id: text(), resolver: text(), digest: None }).unwrap()
}

const GOOD_CHAIN: &str =
    r#"{"verified": true, "hops": 2, "leaf_scope": ["read", "r\u00e9\u009b"], "revocation": "not_checked"}"#;
const SOUND_PATH: &str = r#"{"verified": false, "verification": "structural_only", "structural_verified": true, "code": "UNAUTHENTICATED_LINEAGE""#;
const LEAF: &str = r#""leaf_scope": ["read", "r\u00e9\u009b"], "leaf_caller_attestation": "not_offered""#;
/// Each verb, with good files.
const WITH_CHAIN: [&str; 3] = [
    "verify-chain --chain chain",
    "verify-dag --structural-only --dag links --chain chain",
    "verify-lineage --dag traces --chain chain",
];

#[test]
fn verify_chain_prints_the_same_line_with_and_without_json() {
    let files = Files::new();
    for arguments in [
        "verify-chain --chain chain ROOT",
        "verify-chain --json --chain chain ROOT",
        "--json verify-chain --chain chain ROOT",
    ] {
        files.prints(arguments, 0, GOOD_CHAIN);
    }
}

#[test]
fn verify_dag_exits_1_on_a_sound_path_unless_structure_is_all_that_was_asked() {
    let files = Files::new();
    let line = format!(r#"{SOUND_PATH}, "records": 2, {LEAF}}}"#);
    files.prints("verify-dag --dag links", 1, &line);
    files.prints("verify-dag --dag links --structural-only", 0, &line);
}

#[test]
fn verify_dag_reports_a_refusal_as_a_sound_path_with_its_outcome() {
    let files = Files::new();
    let mut denial = files.links[1].clone();
    let members = json!({"record_id": "2", "decision": "deny", "requested_capability": "admin", "effective_scope": ["read"], "denial_reason": "no\u{1b}"});
    denial.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    files.write("links", &json!({"records": [files.links[0], files.links[1], link(denial, files.links.last())]}));
    let outcome = r#""outcome": "denied", "requested_capability": "admin", "effective_scope": ["read"], "denial_reason": "no\u001b""#;
    let line = format!(
        r#"{SOUND_PATH}, "records": 3, {LEAF}, {outcome}, "cross_checked": true, "revocation": "not_checked"}}"#
    );
    files.prints("verify-dag --structural-only --dag links --chain chain ROOT", 0, &line);
}

#[test]
fn verify_lineage_authenticates_signed_records_and_can_limit_their_age() {
    let files = Files::new();
    let line = r#"{"verified": true, "verification": "authenticated_lineage", "records": 2, "cross_checked": true, "revocation": "not_checked"}"#;
    files.prints("verify-lineage --dag traces --chain chain ROOT", 0, line);
    let aged = format!("verify-lineage --dag traces --chain chain ROOT --max-age-seconds 60 --at-time {THEN}");
    files.fails(&aged, "TRACE_RECORD_INVALID", "old");
    files.write("traces", &[trace_record(&SigningKey::generate(), None).value()]);
    files.fails("verify-lineage --dag traces --chain chain ROOT", "TRACE_RECORD_INVALID", "not trusted");
}

#[test]
fn records_are_held_to_the_chain() {
    let files = Files::new();
    files.write("links", &[&files.links[0]]);
    files.write("traces", &[&files.traces[0]]);
    for verb in &WITH_CHAIN[1..] {
        files.fails(&format!("{verb} ROOT"), "PROVENANCE_LINK_BROKEN", "2 credentials");
    }
}

#[test]
fn sound_records_do_not_excuse_a_bad_chain() {
    let files = Files::new();
    let mut forged = json::to_value(&files.chain);
    forged[1]["signature"] = forged[0]["signature"].clone();
    files.write("chain", &forged);
    for verb in WITH_CHAIN {
        files.fails(&format!("{verb} ROOT"), "INVALID_CREDENTIAL", "hop 1");
    }
    files.write("chain", &files.chain);
    for verb in WITH_CHAIN {
        files.fails(&format!("{verb} ROOT --at-time {}", FAR_AHEAD + 1), "CREDENTIAL_EXPIRED", "hop 0");
    }
}

#[test]
fn every_verb_applies_the_roots_the_depth_and_the_time() {
    let files = Files::new();
    let stranger = SigningKey::generate().public();
    for verb in WITH_CHAIN {
        assert_eq!(
            files.run(&format!("{verb} --trusted-root-issuer {stranger} ROOT --at-time {THEN} --max-depth 1")).status,
            0
        );
        files.fails(&format!("{verb} --trusted-root-issuer {stranger}"), "UNTRUSTED_DELEGATION_ROOT", "not trusted");
        files.fails(&format!("{verb} ROOT --max-depth 0"), "DELEGATION_DEPTH_EXCEEDED", "hop 1");
        files.fails(&format!("{verb} ROOT --at-time {}", THEN - 1), "CREDENTIAL_NOT_YET_VALID", "hop 0");
    }
}

#[test]
fn every_verb_applies_revocations_and_their_staleness() {
    let files = Files::new();
    let revocations = vec![Statement::sign_for_leaf(&files.root, &files.chain, THEN + 10).unwrap()];
    files.write("revoked", &Snapshot { as_of: THEN, revocations });
    for verb in WITH_CHAIN {
        files.fails(&format!("{verb} ROOT --revocations revoked"), "CREDENTIAL_REVOKED", "hop 1");
        files.fails(&format!("{verb} ROOT --max-revocation-staleness 5"), "REVOCATION_STATUS_UNKNOWN", "none");
        let before = format!("{verb} ROOT --revocations revoked --at-time {} --max-revocation-staleness", THEN + 5);
        files.fails(&format!("{before} 4"), "REVOCATION_STATUS_UNKNOWN", "5 s old");
        let ending = format!("\"revocation\": \"not_revoked\", \"revocation_as_of\": {THEN}}}\n");
        assert!(files.run(&format!("{before} 5")).stdout.ends_with(&ending));
    }
}

#[test]
fn an_unreadable_file_gets_its_roles_code_and_is_named() {
    let files = Files::new();
    files.write_bytes("cut", b"[{");
    files.write_bytes("twice", br#"{"a": 1, "a": 2}"#);
    files.write_bytes("utf16", b"\xff\xfe[\0]\0");
    files.write_bytes("huge", &vec![b' '; limits::MESSAGE_BYTES + 9]);
    for (arguments, code) in [
        ("verify-chain ROOT --chain", "INVALID_CREDENTIAL"),
        ("verify-chain ROOT --chain absent --revocations", "INVALID_REVOCATION"),
        ("verify-dag ROOT --chain absent --dag", "PROVENANCE_LINK_BROKEN"),
        ("verify-lineage ROOT --chain chain --dag", "MALFORMED_LINEAGE"),
    ] {
        for (file, cause) in [
            ("missing", "No such file"),
            ("cut", "invalid JSON"),
            ("twice", "invalid JSON: duplicate key"),
            ("utf16", "the document is not UTF-8"),
            ("huge", "the document is over the limit"),
        ] {
            files.fails(&format!("{arguments} {file}"), code, &format!("'{file}': {cause}"));
        }
    }
    files.write("numbers", &[1]);
    files.fails("verify-lineage ROOT --chain chain --dag numbers", "PROVENANCE_LINK_BROKEN", "not an object");
}

#[test]
fn files_and_keys_are_read_as_people_save_and_type_them() {
    let files = Files::new();
    let pretty = serde_json::to_string_pretty(&json!({"chain": files.chain})).unwrap();
    files.write_bytes("chain", format!("\u{feff}\n{pretty}\n\n").replace('\n', "\r\n").as_bytes());
    let upper_case = files.root.public().to_string().to_uppercase();
    files.prints(&format!("verify-chain --chain chain --trusted-root-issuer {upper_case}"), 0, GOOD_CHAIN);

    let misspelt = files.run("verify-chain --chain chain --trusted-root-issuer abc");
    assert!(misspelt.status == 1 && misspelt.stdout.contains("UNTRUSTED_DELEGATION_ROOT"));
    assert!(misspelt.stderr.contains("'abc' is not 64 hex digits"));
}

#[test]
fn a_check_that_could_not_run_is_bad_usage() {
    let files = Files::new();
    for arguments in WITH_CHAIN.into_iter().chain([
        "verify-chain ROOT",
        "verify-lineage --chain chain ROOT",
        "verify-dag --dag links --revocations chain",
        "verify-dag --dag links --max-revocation-staleness 5",
        "verify-chain --chain chain --chain links ROOT",
        "verify-chain --chain chain ROOT --at-time soon",
    ]) {
        let ran = files.run(arguments);
        assert!(ran.status == 2 && ran.stdout.is_empty() && ran.stderr.starts_with("error: "), "{arguments}");
    }
}
