//! Which identities a log has at an index, and so who may vouch for a new run. Readers and witnesses share this.

use std::collections::BTreeMap;

use ca2ad_ledger::event::{AgentKeys, Boot, Config, Event, Rekey};
use ca2ad_profile::crypto::PublicKey;
use serde::{Deserialize, Serialize};

use super::event_among;

/// What one entry says of the log's keys.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Keys {
    /// Of the run that it starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_key: Option<PublicKey>,
    identities: Vec<PublicKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retired: Option<PublicKey>,
}

impl Keys {
    pub fn of(entry: &[u8]) -> Option<Self> {
        let listed = |agents: &BTreeMap<_, AgentKeys>| agents.values().map(|keys| keys.identity).collect();
        Some(match event_among(entry, &["boot", "config", "rekey", "rotation"])? {
            Event::Boot(boot) => Self { log_key: Some(boot.log_key), identities: listed(&boot.agents), retired: None },
            Event::Config(Config { agents, .. }) | Event::Rekey(Rekey { agents, .. }) => {
                Self { identities: listed(&agents), ..Self::default() }
            }
            Event::Rotation(rotation) => Self {
                log_key: None,
                identities: vec![rotation.keys.identity],
                retired: Some(rotation.previous_identity),
            },
            _ => return None,
        })
    }
}

/// The entries that say who may vouch for a run at this index, the latest first. A second start from entry 0 has
/// nothing before it, and is held to the first start.
pub fn before(keys: &BTreeMap<u64, Keys>, index: u64) -> impl Iterator<Item = &Keys> + Clone {
    keys.range(..index.max(1)).rev().map(|(_, keys)| keys)
}

/// Whether the run's key has the signature of a `trusted` identity, or of one that `earlier` lists and has not retired.
pub fn vouches_for<'a>(earlier: impl Iterator<Item = &'a Keys> + Clone, boot: &Boot, trusted: &[PublicKey]) -> bool {
    let is_listed = |identity: PublicKey| {
        let last = earlier.clone().find(|keys| keys.retired == Some(identity) || keys.identities.contains(&identity));
        trusted.contains(&identity) || last.is_some_and(|keys| keys.retired != Some(identity))
    };
    boot.agents.values().filter(|keys| is_listed(keys.identity)).any(|keys| {
        let statement = keys.statement(boot.log_id, boot.log_key);
        keys.signature.is_some_and(|signature| keys.identity.verifies(&statement, &signature))
    })
}
