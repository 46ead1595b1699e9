//! A value that takes the place of one key of the config.

use std::fmt;

use ca2ad_profile::crypto::{Digest, PublicKey};
use serde::{Deserialize, Serialize};

use crate::{NAME_RULE, Result, is_name, refusal::ensure};

/// As many as the logs of one peer that a caller watches.
pub const MAX_REPLICAS: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub agent: String,
    /// Present exactly for a peer's keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    #[serde(flatten)]
    pub change: Change,
}

/// Each is named as its key in the config is. A policy is its file's text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "key", content = "value", rename_all = "snake_case")]
pub enum Change {
    TrustedRoots(Vec<PublicKey>),
    CallerEvidencePolicy(String),
    Identity(PublicKey),
    Replicas(Vec<PublicKey>),
    EvidencePolicy(String),
    ConfigDigests(Vec<Digest>),
}

/// Which key of the config a setting is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Slot {
    pub agent: String,
    pub peer: Option<String>,
    pub key: String,
}

impl Setting {
    pub fn slot(&self) -> Slot {
        let key = match self.change {
            Change::TrustedRoots(_) => "trusted_roots",
            Change::CallerEvidencePolicy(_) => "caller_evidence_policy",
            Change::Identity(_) => "identity",
            Change::Replicas(_) => "replicas",
            Change::EvidencePolicy(_) => "evidence_policy",
            Change::ConfigDigests(_) => "config_digests",
        };
        Slot { agent: self.agent.clone(), peer: self.peer.clone(), key: key.to_owned() }
    }

    /// The value in a line. A policy is given by the digest of its text.
    pub fn summary(&self) -> String {
        fn joined(items: &[impl ToString]) -> String {
            items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
        }
        match &self.change {
            Change::TrustedRoots(keys) | Change::Replicas(keys) => joined(keys),
            Change::ConfigDigests(digests) => joined(digests),
            Change::Identity(key) => key.to_string(),
            Change::CallerEvidencePolicy(text) | Change::EvidencePolicy(text) => {
                Digest::of(text.as_bytes()).to_string()
            }
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(is_name(&self.agent) && self.peer.as_deref().is_none_or(is_name), Invalid, "in a setting, {NAME_RULE}");
        let slot = self.slot();
        let is_of_agent = matches!(self.change, Change::TrustedRoots(_) | Change::CallerEvidencePolicy(_));
        ensure!(is_of_agent == self.peer.is_none(), Invalid, "{slot}: only a peer's keys name a peer, and they must");
        let keys = match &self.change {
            Change::TrustedRoots(keys) | Change::Replicas(keys) => keys.as_slice(),
            Change::Identity(key) => std::slice::from_ref(key),
            _ => &[],
        };
        for key in keys {
            ensure!(key.is_usable(), Invalid, "{slot}: {key} is not a usable Ed25519 key");
        }
        if matches!(self.change, Change::Replicas(_)) {
            ensure!((1..=MAX_REPLICAS).contains(&keys.len()), Invalid, "{slot} must have 1 to {MAX_REPLICAS} keys");
        }
        ensure!(self.change != Change::ConfigDigests(Vec::new()), Invalid, "{slot} is empty, so no offer could pass");
        Ok(())
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.peer {
            Some(peer) => write!(f, "{} of {}/{peer}", self.key, self.agent),
            None => write!(f, "{} of {}", self.key, self.agent),
        }
    }
}
