//! `doctor`, as far as it goes without FUSE. `tests/attestation` has the rest.

use std::fs;

use serde_json::Value;

use crate::{Shell, assert_has, text};

/// The name and the message of the one check that fails.
fn failure(shell: &Shell, line: &str) -> (String, String) {
    let (shown, ran) = (shell.run(line), shell.run(&format!("{line} --json")));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        (shown.code, ran.code, &report["ok"], &report["assurance"]),
        (Some(1), Some(1), &false.into(), &Value::Null)
    );
    assert_has(&shown.stdout, "1 check failed");
    let failed = report["checks"].as_array().unwrap().iter().find(|check| check["status"] == "failed").unwrap();
    (text(&failed["name"]).into(), text(&failed["message"]).into())
}

#[test]
fn a_folder_that_is_missing_or_not_configfs_fails_and_is_left_empty() {
    let shell = Shell::offline();
    let (check, message) = failure(&shell, "doctor --tsm-dir report");
    assert_has(&format!("{check}: {message}"), "mount: there is no folder 'report': correct the path");
    fs::create_dir(shell.path("report")).unwrap();
    let (check, message) = failure(&shell, "doctor --tsm-dir report");
    assert_has(&format!("{check}: {message}"), "driver: 'report' is not a configfs-tsm folder");
    assert_eq!(fs::read_dir(shell.path("report")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_daemon_in_software_mode_fails() {
    let (shell, _node) = Shell::with_node().await;
    let (check, message) = failure(&shell, "doctor");
    assert_has(&format!("{check}: {message}"), "daemon: it is in software mode; set attestation.provider");
}
