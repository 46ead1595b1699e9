//! A token bucket.

use std::time::Instant;

/// What has been used and not yet earned back. The rate is given at each use, so a reload can change it.
#[derive(Debug, Clone, Copy)]
pub struct Bucket {
    used: f64,
    updated: Instant,
}

impl Bucket {
    pub fn new(now: Instant) -> Self {
        Self { used: 0.0, updated: now }
    }

    /// Takes one, in bursts of at most a second's worth.
    pub fn take(&mut self, per_second: u32, now: Instant) -> bool {
        let per_second = f64::from(per_second);
        let has_one = self.used(per_second, now) + 1.0 <= per_second;
        if has_one {
            self.used += 1.0;
        }
        has_one
    }

    pub fn used(&mut self, per_second: f64, now: Instant) -> f64 {
        let earned = now.saturating_duration_since(self.updated).as_secs_f64() * per_second;
        *self = Self { used: (self.used - earned).max(0.0), updated: self.updated.max(now) };
        self.used
    }

    /// For a cost that is known only afterwards. A negative one is a refund.
    pub fn add(&mut self, cost: f64) {
        self.used = (self.used + cost).max(0.0);
    }
}
