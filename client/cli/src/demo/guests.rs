//! What stands behind the three daemons: nothing, or a simulated guest each.

use std::ffi::OsStr;

use ca2ad_evidence::Platform;
use ca2ad_profile::crypto::Digest;

use super::{fleet::NAMES, folder::Folder, processes::Processes};
use crate::{collateral, daemon::Daemon, failure::Result};

pub const SIMULATORS: &str = "simulators";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guests {
    Software,
    Simulated,
}

impl Guests {
    pub async fn start(processes: &mut Processes, folder: &Folder) -> Result<Self> {
        if !processes.simulates() {
            return Ok(Self::Software);
        }
        let dir = folder.path(SIMULATORS);
        for name in NAMES {
            // Each has a measurement of its own, so that no policy admits another of the three.
            let measurement = hex::encode(&Digest::of(name.as_bytes()).0[..24]).repeat(2);
            let platform = platform(name).to_string();
            let words = [&platform, "--name", name, "--measurement", &measurement, "--dir"].map(OsStr::new);
            processes.simulator(folder, name, &[&words[..], &[dir.as_os_str()]].concat()).await?;
        }
        Ok(Self::Simulated)
    }

    /// The members of a node's `attestation` table.
    pub fn provider(self, name: &str) -> String {
        match self {
            Self::Software => r#"provider = "software""#.to_owned(),
            Self::Simulated => format!(
                r#"provider = "{}", tsm_dir = "../{SIMULATORS}/{name}/report", report_interval = "50ms""#,
                platform(name)
            ),
        }
    }

    /// What a caller's config demands of this callee.
    pub fn demand_of_callee(self, callee: &str) -> String {
        match self {
            Self::Software => r#"assurance = "software""#.to_owned(),
            Self::Simulated => {
                format!("assurance = \"simulated\"\nmutual = true\nevidence_policy = {}", policy(callee))
            }
        }
    }

    /// What a callee's config demands of this caller.
    pub fn demand_of_caller(self, caller: &str) -> String {
        match self {
            Self::Software => String::new(),
            Self::Simulated => {
                format!("require_caller_attestation = \"simulated\"\ncaller_evidence_policy = {}\n", policy(caller))
            }
        }
    }

    /// What an auditor demands of all three.
    pub fn demand_of_auditor(self) -> String {
        match self {
            Self::Software => r#"assurance = "software""#.to_owned(),
            Self::Simulated => {
                let policies = NAMES.map(|name| format!("{SIMULATORS}/{name}/policy.toml"));
                format!("assurance = \"simulated\"\nevidence_policies = {policies:?}")
            }
        }
    }

    /// Gives a daemon what `collateral fetch` would get it from a vendor.
    pub async fn provision(self, folder: &Folder, name: &str, daemon: &Daemon) -> Result<()> {
        if self == Self::Simulated {
            let file = if platform(name) == Platform::Tdx { "collateral.json" } else { "crl.der" };
            collateral::add(daemon, &collateral::read(&[folder.path(&format!("{SIMULATORS}/{name}/{file}"))])?).await?;
        }
        Ok(())
    }
}

/// Each call crosses from one platform to the other.
fn platform(name: &str) -> Platform {
    if name == "researcher" { Platform::Tdx } else { Platform::SevSnp }
}

fn policy(name: &str) -> String {
    format!("\"../{SIMULATORS}/{name}/policy.toml\"")
}
