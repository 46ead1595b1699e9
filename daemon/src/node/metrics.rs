//! The node's state as metrics: amounts and times, and no key, digest or entry.

use ca2ad_profile::{Code, json};
use serde::Serialize;

use super::{Live, Node};
use crate::{
    config::Verb,
    failure::Result,
    metrics::{self, Exposition},
};

impl Node {
    /// Blocks.
    pub fn metrics(&self, uid: u32) -> Result<String> {
        let config = self.config();
        let rights = config.grants.of(uid)?;
        if !rights.has_for_node(Verb::Admin) {
            rights.require_for_node(Verb::Metrics)?;
        }
        let mut to = Exposition::default();
        self.expose_standing(&self.live.read(), &mut to);
        to.gauge("ca2ad_warnings", "Warnings that the status shows", self.warnings().len() as u64);
        self.expose_ledger(&mut to);
        self.expose_reports(&mut to);
        metrics::expose_events(&mut to, config.agents.keys());
        to.process(self.clock.started_at());
        Ok(to.to_string())
    }

    fn expose_standing(&self, live: &Live, to: &mut Exposition) {
        let now = self.clock.now();
        let labels = [("version", crate::VERSION.to_owned()), ("assurance", word(&live.stature.assurance))];
        to.gauges("ca2ad_info", "The version, and what stands behind the keys", [(labels, 1)]);
        to.gauge("ca2ad_clock_timestamp_seconds", "The time by which expiry is judged", now);

        to.gauge(
            "ca2ad_cut_off",
            "1 while calls are refused for want of a heartbeat",
            u64::from(self.is_cut_off(live)),
        );

        let first_expiry = |agent: &String| {
            let chains = live.holdings(agent).chains.iter();
            let is_revoked =
                |chain| self.verify_under_own_root(live, chain, now).is_err_and(|error| error.code == Code::Revoked);
            let expiry = chains.filter(|chain| !is_revoked(chain)).filter_map(|chain| chain.expires_at()).min()?;
            Some(([("agent", agent.clone())], expiry))
        };
        let help = "When the first of an agent's installed chains expires, revoked ones aside";
        to.gauges("ca2ad_chain_expiry_timestamp_seconds", help, live.agents.keys().filter_map(first_expiry));
        let collateral = live.collateral_in_use().items().into_iter().map(|item| item.expires_at).min();
        to.gauge("ca2ad_collateral_expiry_timestamp_seconds", "When the first item of collateral expires", collateral);

        let forks = self.witness.alarms().into_iter().map(|(agent, time_ms, alarm)| {
            ([("agent", agent), ("peer", alarm.held.peer_name), ("fault", word(&alarm.fault))], time_ms / 1000)
        });
        to.gauges("ca2ad_fork_timestamp_seconds", "When a peer's log was last seen forked or rolled back", forks);
    }

    fn expose_ledger(&self, to: &mut Exposition) {
        let store = &self.store;
        let usage = store.usage();
        let is_healthy = store.trouble().is_none();
        to.gauge("ca2ad_ledger_healthy", "0 after a failed write, or once damage is found", u64::from(is_healthy));
        to.gauge("ca2ad_ledger_entries", "Entries on disk, archived ones included", *store.subscribe().borrow());
        to.gauge("ca2ad_ledger_size_bytes", "The segments that are not archived", usage.segment_bytes);
        to.gauge("ca2ad_ledger_free_bytes", "Room left on the ledger's filesystem", usage.free_bytes);
        to.gauge("ca2ad_ledger_queued_bytes", "Entries that wait for the disk", usage.queued_bytes);
    }

    fn expose_reports(&self, to: &mut Exposition) {
        let Some(reports) = self.guest.as_ref().map(|guest| &guest.reports) else { return };
        let (counts, is_healthy) = (reports.counts(), reports.trouble().is_none());
        let ended = [("made", counts.made), ("overloaded", counts.refused), ("failed", counts.failed)];
        let ended = ended.map(|(outcome, count)| ([("outcome", outcome.to_owned())], count));
        to.counters("ca2ad_reports", "Requests for an attestation report, by how they ended", ended);
        to.gauge("ca2ad_reports_queued", "Requests that wait for their turn", reports.waiting() as u64);
        to.gauge("ca2ad_reports_healthy", "0 if the last report failed or is overdue", u64::from(is_healthy));
    }
}

/// A variant's name, as entries spell it.
fn word(variant: &impl Serialize) -> String {
    json::to_value(variant).as_str().unwrap_or_default().to_owned()
}
