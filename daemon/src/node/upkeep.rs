//! What a node does without being asked.

use ca2ad_ledger::event::Event;

use super::Node;
use crate::failure::Result;

impl Node {
    /// Run it about once a second. It blocks.
    pub fn upkeep(&self) {
        let agents: Vec<_> = self.live.read().agents.values().cloned().collect();
        agents.iter().for_each(|agent| agent.sweep_handles());
        agents.iter().for_each(|agent| agent.tasks.accounts.sweep());
        self.disk.measure();
        // The store reports its own trouble, and the next round tries again.
        if let Err(cause) = self.record_clock_step().and_then(|()| self.record_pending_revocations()) {
            tracing::debug!(%cause, "upkeep could not write");
        }
    }

    /// Writes what is still owed, and closes the store. It blocks.
    pub fn close(&self) {
        if let Err(cause) = self.record_pending_revocations() {
            tracing::error!(%cause, "unrecorded revocations are lost; make or import them again after the next start");
        }
        self.store.close();
    }

    pub(super) fn record_clock_step(&self) -> Result<()> {
        let _one_change = self.keyring.lock();
        let Some(step) = self.clock.unrecorded_step() else { return Ok(()) };
        self.submit(None, Vec::new(), vec![Event::Clock(step.clone())])?.wait()?;
        self.clock.recorded(&step);
        tracing::warn!(
            behind_ms = step.mark_ms - step.wall_ms,
            "the wall clock stepped back; expiry follows the later time"
        );
        Ok(())
    }
}
