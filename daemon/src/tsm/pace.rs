//! When the next attempt may start.

use std::time::{Duration, Instant};

use super::{Lane, PATIENCE, Provider};

/// Attempts that may follow one another at once after a quiet time.
pub const BURST: u32 = 4;
/// Strangers get one part in this many of the rate, of the kernel's time and of the burst.
const STRANGERS_PART: u32 = 2;
const MAX_ROOM: usize = 256;

const FIRST_BACK_OFF: Duration = Duration::from_millis(20);
const MAX_BACK_OFF: Duration = Duration::from_secs(4);

/// An SNP report takes milliseconds, unless the host turns it away and the kernel sleeps 2 s before it asks again.
const THROTTLED: Duration = Duration::from_millis(1900);
/// The kernel wipes its message key after being turned away for this long.
const MAX_BRAKE: Duration = Duration::from_secs(60);

pub struct Pace {
    provider: Provider,
    interval: Duration,
    /// When the attempts so far will have been paid for, at one `interval` each.
    paid: Instant,
    strangers_paid: Instant,
    /// Nothing starts before this, after a failure or while the host throttles.
    held: Instant,
    back_off: Duration,
    /// The rest after each report. It doubles when the host throttles, and wears off when it does not.
    brake: Duration,
    /// A moving average of the time that the kernel takes.
    usual: Duration,
}

impl Pace {
    pub fn new(provider: Provider, interval: Duration, now: Instant) -> Self {
        let zero = Duration::ZERO;
        Self { provider, interval, paid: now, strangers_paid: now, held: now, back_off: zero, brake: zero, usual: zero }
    }

    /// How long until an attempt in this lane may start.
    pub fn wait(&self, lane: Lane, now: Instant) -> Duration {
        let until = |time: Instant, credit| time.saturating_duration_since(now).saturating_sub(credit);
        let anyone = until(self.paid, self.interval * (BURST - 1)).max(until(self.held, Duration::ZERO));
        match lane {
            Lane::Stranger => anyone.max(until(self.strangers_paid, self.cost() * (BURST - STRANGERS_PART))),
            Lane::Own | Lane::Known(_) => anyone,
        }
    }

    /// How many requests may wait in this lane: about as many as could be served in time.
    pub fn room(&self, lane: Lane) -> usize {
        let in_time = PATIENCE.as_micros() / self.cost().as_micros().max(1);
        let room = (in_time as usize + BURST as usize).min(MAX_ROOM);
        if lane == Lane::Stranger { (room / 4).max(2) } else { room }
    }

    /// Charges an attempt, whether or not it worked.
    pub fn record(&mut self, lane: Lane, started: Instant, now: Instant, worked: bool) {
        let took = now - started;
        self.usual = (self.usual * 3 + took) / 4;
        if self.provider == Provider::SevGuest && took >= THROTTLED {
            self.brake = (self.brake * 2).max(took).max(self.interval * 2).min(MAX_BRAKE);
            tracing::warn!("the host is throttling attestation reports, so the next waits {:.1?}", self.brake);
        } else if worked {
            self.brake = if self.brake < THROTTLED / 4 { Duration::ZERO } else { self.brake * 3 / 4 };
        }
        self.back_off = match worked {
            true => Duration::ZERO,
            false => (self.back_off * 2).max(self.interval).clamp(FIRST_BACK_OFF, MAX_BACK_OFF),
        };
        self.held = now + self.brake.max(self.back_off);
        self.paid = self.paid.max(started) + self.interval;
        if lane == Lane::Stranger {
            self.strangers_paid = self.strangers_paid.max(started) + self.cost().max(took) * STRANGERS_PART;
        }
    }

    /// The time that one report takes from everyone else.
    fn cost(&self) -> Duration {
        self.interval.max(self.usual + self.brake)
    }
}
