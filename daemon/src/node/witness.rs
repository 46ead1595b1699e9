//! Holding each peer's new checkpoint to the last one, and the alarm when it does not fit.

use std::collections::BTreeSet;

use ca2ad_ledger::{
    receipt::VerifiedReceipt,
    watch::{Alarm, Consistency, Continuity, Held, Watch},
};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

/// How long the status shows an alarm. The ledger keeps it for good.
const ALARM_MS: u64 = 30 * 86_400_000;

pub(super) struct Witness(Mutex<State>);

struct State {
    watch: Watch,
    /// The agents and peers whose last receipt came without a good proof.
    unproven: BTreeSet<(String, String)>,
}

/// What a call was prepared under.
pub(super) struct Watched {
    pub peer_name: String,
    pub held: Option<Held>,
}

pub(super) enum Seen {
    Extends(Held),
    Unproven,
    Alarm(Alarm),
}

impl Watched {
    pub fn judge(&self, call_id: Digest, receipt: &VerifiedReceipt, consistency: Option<&Value>) -> Seen {
        let seen = Held::of(&self.peer_name, receipt);
        let Some(held) = &self.held else { return Seen::Extends(seen) };
        match held.continuity(receipt, consistency.and_then(|sent| Consistency::deserialize(sent).ok()).as_ref()) {
            Continuity::Extends => Seen::Extends(seen),
            Continuity::Unproven => Seen::Unproven,
            Continuity::Broken(fault) => Seen::Alarm(Alarm { call_id, fault, held: held.clone(), seen }),
        }
    }
}

impl Witness {
    pub fn new(watch: Watch) -> Self {
        Self(Mutex::new(State { watch, unproven: BTreeSet::new() }))
    }

    /// `log_id` is that of the peer's signed offer.
    pub fn watched(&self, agent: &str, peer_name: &str, log_id: Option<LogId>) -> Watched {
        let held = log_id.and_then(|log_id| self.0.lock().watch.held(agent, peer_name, log_id).cloned());
        Watched { peer_name: peer_name.to_owned(), held }
    }

    /// Call it once the outcome is on disk.
    pub fn note(&self, agent: &str, peer_name: &str, now_ms: u64, seen: &Seen) {
        let State { watch, unproven } = &mut *self.0.lock();
        unproven.retain(|(of, peer)| (of.as_str(), peer.as_str()) != (agent, peer_name));
        match seen {
            Seen::Extends(held) => watch.advance(agent, held),
            Seen::Unproven => unproven.extend([(agent.to_owned(), peer_name.to_owned())]),
            Seen::Alarm(alarm) => {
                tracing::error!(agent, call = %alarm.call_id, "{alarm}");
                watch.raise(agent, now_ms, alarm);
            }
        }
    }

    /// The latest of each agent and peer, with its time.
    pub fn alarms(&self) -> Vec<(String, u64, Alarm)> {
        self.0.lock().watch.alarms.clone()
    }

    pub fn warnings(&self, agent: &str, now_ms: u64) -> Vec<String> {
        let state = self.0.lock();
        let recent = state
            .watch
            .alarms
            .iter()
            .filter(|(of, time_ms, _)| of == agent && now_ms.saturating_sub(*time_ms) < ALARM_MS);
        let alarms =
            recent.map(|(_, _, alarm)| format!("agent {agent}: ALARM: {alarm}; an audit of both ledgers proves it"));
        let unproven = state.unproven.iter().filter(|(of, _)| of == agent).map(|(_, peer)| {
            format!("agent {agent}: the peer {peer} has not shown that its log extends its last checkpoint; it may run an older release")
        });
        alarms.chain(unproven).collect()
    }
}
