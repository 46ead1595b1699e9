//! Runs `ca2actl export` and `ca2actl audit` in a folder of their own.

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command};

use ca2ad_profile::crypto::PublicKey;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Exit, Node, Scribe, ca2actl, temp_dir};

pub struct Auditor {
    /// As JSON. Each audit writes it out as TOML.
    pub policy: Value,
    dir: TempDir,
}

/// The JSON of an audit.
#[derive(Debug)]
pub struct Audited(pub Value);

impl Auditor {
    /// Trusts this root and software assurance, knows nobody and allows no gap.
    pub fn new(root: PublicKey) -> Self {
        Self { policy: json!({"roots": [root], "assurance": "software"}), dir: temp_dir() }
    }

    pub fn know(&mut self, name: &str, identity: PublicKey) {
        self.policy["identities"][name] = json!([identity]);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs ca2actl with no daemon in reach, beside the file `policy.toml`.
    pub fn run(&self, arguments: &[&str]) -> Exit {
        fs::write(self.path("policy.toml"), toml::to_string(&self.policy).expect("it has no null"))
            .expect("it is written");
        let mut command = Command::new(ca2actl());
        command.args(arguments).current_dir(&self.dir).env("CA2AD_SOCKET", "no.sock").env_remove("CLICOLOR_FORCE");
        let output = command.output().expect("ca2actl runs");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Exit { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Writes a running node's bundle as `name`, in place of any earlier one.
    #[track_caller]
    pub fn export(&self, node: &Node, name: &str, flags: &[&str]) -> Value {
        let _ = fs::remove_file(self.path(name));
        let socket = node.socket();
        let exit =
            self.run(&[&["export", "--json", "--socket", &socket.to_string_lossy(), "--out", name], flags].concat());
        assert_eq!(exit.code, Some(0), "{exit:?}");
        serde_json::from_str(&exit.stdout).expect("it prints JSON")
    }

    #[track_caller]
    pub fn audit(&self, bundles: &[&str]) -> Audited {
        let exit = self.run(&[&["audit", "--json", "--policy", "policy.toml", "--proofs", "proofs"], bundles].concat());
        let report: Value = serde_json::from_str(&exit.stdout).unwrap_or_else(|_| panic!("{exit:?}"));
        assert_eq!(
            exit.code,
            Some(report["verified"].as_bool().map_or(-1, |verified| i32::from(!verified))),
            "{exit:?}"
        );
        Audited(report)
    }

    /// Audits whole bundles, each named for its scribe.
    #[track_caller]
    pub fn audit_scribes(&self, scribes: &[&Scribe]) -> Audited {
        self.audit_bytes(&scribes.iter().map(|scribe| (scribe.name.as_str(), scribe.bundle())).collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn audit_bytes(&self, bundles: &[(&str, Vec<u8>)]) -> Audited {
        bundles.iter().for_each(|(name, bytes)| fs::write(self.path(name), bytes).expect("it is written"));
        self.audit(&bundles.iter().map(|(name, _)| *name).collect::<Vec<_>>())
    }
}

impl Audited {
    pub fn is_verified(&self) -> bool {
        self.0["verified"] == true
    }

    /// Each contradiction as `CODE by ACCUSED`, or as its code if it accuses nobody.
    pub fn contradictions(&self) -> Vec<String> {
        let of_group = |group: &Value| {
            let named = |instance: &Value| match instance["accused"].as_str() {
                Some(accused) => format!("{} by {accused}", text(&group["code"])),
                None => text(&group["code"]),
            };
            items(&group["instances"]).iter().map(named).collect::<Vec<_>>()
        };
        Vec::from_iter(self.findings("contradicted").flat_map(of_group).collect::<BTreeSet<_>>())
    }

    pub fn gaps(&self) -> Vec<String> {
        Vec::from_iter(self.findings("missing").map(|group| text(&group["code"])).collect::<BTreeSet<_>>())
    }

    pub fn hops(&self) -> &[Value] {
        items(&self.0["shown_hops"])
    }

    /// The first finding with this code.
    #[track_caller]
    pub fn instance(&self, code: &str) -> &Value {
        let group = items(&self.0["findings"]).iter().find(|group| group["code"] == code);
        &group.unwrap_or_else(|| panic!("no {code} in {:#}", self.0["findings"]))["instances"][0]
    }

    /// Both lists are in alphabetical order.
    #[track_caller]
    pub fn assert_finds(&self, contradictions: &[&str], gaps: &[&str]) {
        let (found, missing) = (self.contradictions(), self.gaps());
        assert!(found == contradictions && missing == gaps, "{found:?} and {missing:?}, in {:#}", self.0["findings"]);
        assert_eq!(self.0["complete"], contradictions.is_empty() && gaps.is_empty());
        assert!(contradictions.is_empty() || !self.is_verified());
    }

    fn findings(&self, class: &str) -> impl Iterator<Item = &Value> {
        items(&self.0["findings"]).iter().filter(move |group| group["class"] == class)
    }
}

fn items(array: &Value) -> &[Value] {
    array.as_array().expect("it is an array")
}

fn text(string: &Value) -> String {
    string.as_str().expect("it is a string").to_owned()
}
