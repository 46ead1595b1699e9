//! Files of format version 1, from `ca2actl demo --simulate`, which every release must open. Never make them anew.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use ca2ad_profile::crypto::SigningKey;
use ca2ad_tests::{Auditor, Node};
use serde_json::json;

use crate::shape;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/audit-v1").join(name)
}

/// Has the fixture's files, and its policy.
pub fn auditor() -> Auditor {
    let mut auditor = Auditor::new(SigningKey::generate().public());
    assert!(Command::new("cp").arg("-r").arg(path(".")).arg(auditor.path("")).status().unwrap().success());
    auditor.policy = toml::from_str(&fs::read_to_string(path("policy.toml")).unwrap()).unwrap();
    auditor
}

#[test]
fn version_1_bundles_pass_and_a_version_1_proof_holds() {
    let auditor = auditor();
    let audited = auditor.audit(&["planner.bundle", "researcher.bundle", "database.bundle"]);
    audited.assert_finds(&[], &[]);
    assert_eq!(
        shape(&audited),
        ["0 research admitted", "1 db.read admitted", "1 db.write refused", "1 db.read refused"]
    );
    assert_eq!((&audited.0["assurance"], &audited.0["proved"]["receipts"]), (&json!("simulated"), &json!(3)));
    let exit = auditor.run(&["verify-proof", "proof.json"]);
    assert!(exit.code == Some(0) && exit.stdout.contains("LOG_FORKED"), "{exit:?}");
}

#[tokio::test]
async fn a_version_1_state_folder_exports_the_same_bundle_and_a_daemon_continues_it() {
    let mut auditor = auditor();
    let exit = auditor.run(&["export", "--state-dir", "state"]);
    assert!(exit.stdout == fs::read_to_string(path("database.bundle")).unwrap(), "{}", exit.stderr);

    let mut node = Node::new(json!({"database": {}}));
    for name in ["state", "state.key"] {
        fs::rename(auditor.path(name), node.path(name)).unwrap();
        fs::set_permissions(node.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    node.start().await;
    assert_eq!(json!([node.client("database").key().await]), auditor.policy["identities"]["database"]);
    auditor.export(&node, "later.bundle", &[]);
    auditor.policy["assurance"] = json!("software");
    auditor.audit(&["planner.bundle", "researcher.bundle", "database.bundle", "later.bundle"]).assert_finds(&[], &[]);
}
