//! A caller as a witness: the last checkpoint that it holds of each peer, and what a new one shows.

use std::collections::BTreeMap;

use ca2ad_profile::{
    crypto::{Digest, PublicKey},
    extension::identity::LogId,
};
use serde::{Deserialize, Serialize};

use crate::{entry::Entry, event::Event, receipt::VerifiedReceipt};

/// A peer may have replicas, each with a log. The one heard from longest ago makes room.
const LOGS_PER_PEER: usize = 256;
const ALARMS: usize = 32;

/// What a peer's receipt signed of its log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub peer_name: String,
    pub identity: PublicKey,
    pub log_id: LogId,
    pub size: u64,
    pub root: Digest,
}

/// A peer's log no longer extends what it signed before.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    /// Its outcome, the next entry, holds the receipt.
    pub call_id: Digest,
    pub fault: Fault,
    pub held: Held,
    pub seen: Held,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// A new decision has a place that was already taken.
    Rollback,
    /// The log has other entries up to the held size.
    Fork,
}

/// What a callee sends with a receipt: its root at the size that the caller holds, and the proof from there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Consistency {
    pub root: Digest,
    pub proof: Vec<Digest>,
}

pub enum Continuity {
    Extends,
    /// Nothing signs the proof, so a missing or bad one shows nothing about the peer.
    Unproven,
    Broken(Fault),
}

/// Follows from the entries of a caller's ledger.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    /// By agent, then peer.
    held: BTreeMap<String, BTreeMap<String, Vec<Held>>>,
    /// The latest, each with its agent and time.
    pub alarms: Vec<(String, u64, Alarm)>,
}

impl Held {
    pub fn of(peer_name: &str, receipt: &VerifiedReceipt) -> Self {
        let (size, root) = (receipt.checkpoint().size(), receipt.checkpoint().root());
        Self { peer_name: peer_name.to_owned(), identity: receipt.identity(), log_id: receipt.run().log_id, size, root }
    }

    /// `receipt` is for a call that was prepared after this checkpoint was in hand.
    pub fn continuity(&self, receipt: &VerifiedReceipt, consistency: Option<&Consistency>) -> Continuity {
        if receipt.index() < self.size {
            return Continuity::Broken(Fault::Rollback);
        }
        match consistency.filter(|shown| receipt.checkpoint().extends(self.size, shown.root, &shown.proof)) {
            Some(shown) if shown.root == self.root => Continuity::Extends,
            Some(_) => Continuity::Broken(Fault::Fork),
            None => Continuity::Unproven,
        }
    }
}

impl std::fmt::Display for Alarm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Held { peer_name, log_id, size, identity, .. } = &self.held;
        let fault = match self.fault {
            Fault::Rollback => "was rolled back to before",
            Fault::Fork => "has forked from",
        };
        write!(f, "the log {log_id} of the peer {peer_name} {fault} its checkpoint of {size} entries")?;
        if *identity != self.seen.identity {
            write!(
                f,
                ", or another party claims its id: the key {identity} signed that, and {} this",
                self.seen.identity
            )?;
        }
        Ok(())
    }
}

impl Watch {
    pub fn held(&self, agent: &str, peer_name: &str, log_id: LogId) -> Option<&Held> {
        self.held.get(agent)?.get(peer_name)?.iter().rfind(|held| held.log_id == log_id)
    }

    pub fn apply(&mut self, entry: &Entry) {
        let agent = entry.agent.as_deref().unwrap_or_default();
        match &entry.event {
            Event::Outcome(outcome) => outcome.held.iter().for_each(|held| self.advance(agent, held)),
            Event::Alarm(alarm) => self.raise(agent, entry.time_ms, alarm),
            _ => {}
        }
    }

    /// Calls may end out of order.
    pub fn advance(&mut self, agent: &str, seen: &Held) {
        if self.held(agent, &seen.peer_name, seen.log_id).is_none_or(|held| held.size < seen.size) {
            self.hold(agent, seen);
        }
    }

    /// From here on the new history is the one that is watched, so that one fault raises one alarm.
    pub fn raise(&mut self, agent: &str, time_ms: u64, alarm: &Alarm) {
        self.hold(agent, &alarm.seen);
        // One peer's alarms must not push out another's.
        self.alarms.retain(|(of, _, earlier)| (of.as_str(), &earlier.held.peer_name) != (agent, &alarm.held.peer_name));
        self.alarms.drain(..self.alarms.len().saturating_sub(ALARMS - 1));
        self.alarms.push((agent.to_owned(), time_ms, alarm.clone()));
    }

    fn hold(&mut self, agent: &str, seen: &Held) {
        let logs = self.held.entry(agent.to_owned()).or_default().entry(seen.peer_name.clone()).or_default();
        logs.retain(|held| held.log_id != seen.log_id);
        logs.drain(..logs.len().saturating_sub(LOGS_PER_PEER - 1));
        logs.push(seen.clone());
    }
}
