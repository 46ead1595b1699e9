//! What the log says that later decisions depend on. Only entries change it, so a start can rebuild it.

use std::collections::{BTreeMap, BTreeSet};

use ca2ad_ledger::{
    entry::Entry,
    event::{ClockChange, Custody, Event, Revocation},
    watch::Watch,
};
use ca2ad_profile::{
    crypto::{Digest, PublicKey},
    revocation::check_not_ahead,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{book::Book, documents::Documents};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// For each credential, when each revoker first revoked it.
    pub revoked: BTreeMap<Digest, BTreeMap<PublicKey, u64>>,
    /// The empty name has the revocations that the administrator brought.
    pub agents: BTreeMap<String, AgentStanding>,
    /// Identity keys that a rotation ended.
    pub retired: BTreeSet<PublicKey>,
    /// All that the node holds for attestation.
    #[serde(default)]
    pub collateral: Option<Value>,
    /// Peers' checkpoints. No entry of a release without this member says anything of them.
    #[serde(default)]
    pub watch: Watch,
    /// Of each agent that has a payment entry.
    #[serde(default)]
    pub books: BTreeMap<String, Book>,
    #[serde(default)]
    pub documents: Documents,
    /// The highest time recorded since the last reset.
    pub mark_ms: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentStanding {
    pub chains: BTreeMap<Digest, Value>,
    /// How many of the node's revocations came through this agent.
    pub revocations: usize,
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
        self.watch.apply(entry);
        match &entry.event {
            Event::Clock(clock) if clock.change == ClockChange::Reset => {
                self.mark_ms = clock.wall_ms;
                self.agents.values_mut().for_each(|agent| forget_if_ahead(&mut agent.revocations_as_of, clock.wall_ms));
            }
            Event::Boot(boot) => {
                // Keys that live in memory ended with the last run, and their chains with them.
                for (name, _) in boot.agents.iter().filter(|(_, keys)| keys.custody == Custody::Memory) {
                    self.agents.entry(name.clone()).and_modify(|agent| agent.chains.clear());
                }
            }
            Event::Collateral(collateral) => self.collateral = Some(collateral.content.clone()),
            Event::Install(install) => {
                self.agent(entry).chains.insert(install.chain_digest, install.chain.clone());
            }
            Event::Uninstall(uninstall) => {
                self.agent(entry).chains.remove(&uninstall.chain_digest);
            }
            Event::Rotation(rotation) => {
                self.retired.insert(rotation.previous_identity);
                self.agent(entry).chains.clear();
            }
            Event::Revocation(revocation) => self.revoke(entry, revocation),
            Event::Administration(applied) => {
                self.documents.add(&applied.document);
                // They have an entry of their own, which a host could drop while the document's serial still shows.
                if let Some(statements) = applied.document["revocations"].as_array() {
                    self.revoke(entry, &Revocation { statements: statements.clone(), as_of: None });
                }
            }
            Event::Payment(payment) => {
                self.books
                    .entry(entry.agent.clone().unwrap_or_default())
                    .or_default()
                    .apply(payment, entry.time_ms / 1000);
            }
            _ => {}
        }
    }

    fn revoke(&mut self, entry: &Entry, revocation: &Revocation) {
        let mut added = 0;
        for statement in revocation.statements.iter().flat_map(Revoked::deserialize) {
            self.revoked.entry(statement.revoked_digest).or_default().entry(statement.revoker).or_insert_with(|| {
                added += 1;
                statement.issued_at
            });
        }
        let agent = self.agent(entry);
        agent.revocations += added;
        agent.revocations_as_of = agent.revocations_as_of.max(revocation.as_of);
    }

    fn agent(&mut self, entry: &Entry) -> &mut AgentStanding {
        self.agents.entry(entry.agent.clone().unwrap_or_default()).or_default()
    }
}

/// A snapshot's time only ever rises, so one from before a reset of the clock would outrank every true one.
pub fn forget_if_ahead(as_of: &mut Option<u64>, now_ms: u64) {
    as_of.take_if(|as_of| check_not_ahead(*as_of, now_ms / 1000).is_err());
}
