//! What the log says that later decisions depend on. Only entries change it, so a start can rebuild it.

use std::collections::BTreeMap;

use ca2ad_ledger::{entry::Entry, event::Event};
use ca2ad_profile::crypto::{Digest, PublicKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// For each credential, when each revoker first revoked it.
    pub revoked: BTreeMap<Digest, BTreeMap<PublicKey, u64>>,
    pub agents: BTreeMap<String, AgentStanding>,
    /// The highest time recorded since the last reset.
    pub mark_ms: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentStanding {
    pub chains: BTreeMap<Digest, Value>,
    /// The time of the latest revocation snapshot.
    pub revocations_as_of: Option<u64>,
}

/// The members of a statement that was verified before it was recorded.
#[derive(Deserialize)]
struct Revoked {
    revoked_digest: Digest,
    revoker: PublicKey,
    issued_at: u64,
}

impl Standing {
    pub fn apply(&mut self, entry: &Entry) {
        self.mark_ms = self.mark_ms.max(entry.time_ms);
        match &entry.event {
            Event::Clock(clock) if clock.change == ca2ad_ledger::event::ClockChange::Reset => {
                self.mark_ms = clock.wall_ms
            }
            Event::Install(install) => {
                drop(self.agent(entry).chains.insert(install.chain_digest, install.chain.clone()))
            }
            Event::Uninstall(uninstall) => drop(self.agent(entry).chains.remove(&uninstall.chain_digest)),
            Event::Rotation(_) => self.agent(entry).chains.clear(),
            Event::Revocation(revocation) => {
                for statement in revocation.statements.iter().flat_map(Revoked::deserialize) {
                    let revokers = self.revoked.entry(statement.revoked_digest).or_default();
                    let first = revokers.entry(statement.revoker).or_insert(statement.issued_at);
                    *first = statement.issued_at.min(*first);
                }
                let agent = self.agent(entry);
                agent.revocations_as_of = agent.revocations_as_of.max(revocation.as_of);
            }
            _ => {}
        }
    }

    fn agent(&mut self, entry: &Entry) -> &mut AgentStanding {
        self.agents.entry(entry.agent.clone().unwrap_or_default()).or_default()
    }
}
