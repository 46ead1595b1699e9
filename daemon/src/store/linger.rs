//! When the next commit may begin. A sync costs the CPU of several calls, so a busy writer lets them gather.

use std::time::{Duration, Instant};

/// From one commit's beginning to the next, for each of its batches but the first. So a lone client never waits.
const PER_BATCH: Duration = Duration::from_micros(400);
const LONGEST: Duration = Duration::from_millis(6);
/// Nobody waits for this long after two agents have written, or one's flood would slow the other's calls.
const PRESENCE: Duration = Duration::from_secs(1);

pub struct Linger {
    until: Instant,
    last_agent: String,
    shared_until: Instant,
}

impl Linger {
    pub fn new(now: Instant) -> Self {
        Self { until: now, last_agent: String::new(), shared_until: now }
    }

    pub fn remaining(&self, now: Instant) -> Duration {
        self.until.saturating_duration_since(now)
    }

    /// A commit begins, with a batch of each of these agents.
    pub fn begin<'a>(&mut self, agents: impl Iterator<Item = &'a str>, now: Instant) {
        let mut batches = 0u32;
        for agent in agents {
            batches += 1;
            if agent != self.last_agent {
                if !self.last_agent.is_empty() {
                    self.shared_until = now + PRESENCE;
                }
                agent.clone_into(&mut self.last_agent);
            }
        }
        let company = if now < self.shared_until { 0 } else { batches.saturating_sub(1) };
        self.until = now + (PER_BATCH * company).min(LONGEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_agent_that_is_busy_and_alone_waits() {
        let now = Instant::now();
        let mut linger = Linger::new(now);
        let mut after = |agents: &[&str], now| {
            linger.begin(agents.iter().copied(), now);
            linger.remaining(now)
        };
        assert_eq!(after(&["a"], now), Duration::ZERO);
        assert_eq!(after(&["a"; 3], now), 2 * PER_BATCH);
        assert_eq!(after(&["a"; 64], now), LONGEST);
        assert_eq!(after(&["a", "b", "a"], now), Duration::ZERO);
        assert_eq!(after(&["a"; 64], now + PRESENCE / 2), Duration::ZERO);
        assert_eq!(after(&["a"; 64], now + PRESENCE), LONGEST);
    }
}
