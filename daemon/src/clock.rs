//! Time that the host cannot turn back while we run.

use std::time::{Duration, Instant, SystemTime};

use ca2ad_ledger::event::{self, ClockChange};
use parking_lot::Mutex;

/// Smaller steps are a time daemon at work, and are not worth an entry.
const NOTICEABLE_STEP: Duration = Duration::from_secs(2);

pub struct Clock {
    mark: Mutex<Mark>,
    started: Instant,
    started_at: Duration,
}

/// A moment of this run, by the monotonic clock and by the node's time.
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub uptime_ms: u64,
    pub time_ms: u64,
}

/// The highest time seen, which the monotonic clock carries forward.
struct Mark {
    time: Duration,
    set: Instant,
    /// How far behind the wall clock was when that was last recorded.
    recorded_lag: Duration,
}

impl Clock {
    /// `mark_ms` is the highest time in the ledger.
    pub fn new(mark_ms: u64) -> Self {
        let (time, set) = (wall().max(Duration::from_millis(mark_ms)), Instant::now());
        Self { mark: Mutex::new(Mark { time, set, recorded_lag: Duration::ZERO }), started: set, started_at: time }
    }

    /// The later of the wall clock and the mark, in Unix seconds. Expiry is judged by it.
    pub fn now(&self) -> u64 {
        self.now_ms() / 1000
    }

    pub fn now_ms(&self) -> u64 {
        millis(self.mark.lock().advance(wall()))
    }

    pub fn reading(&self) -> Reading {
        Reading { uptime_ms: millis(self.started.elapsed()), time_ms: self.now_ms() }
    }

    /// By whichever has moved more: the monotonic clock stands still in a suspend, and the node's time can be reset.
    pub fn since(&self, then: Reading) -> Duration {
        let now = self.reading();
        Duration::from_millis(
            now.uptime_ms.saturating_sub(then.uptime_ms).max(now.time_ms.saturating_sub(then.time_ms)),
        )
    }

    pub fn started_at(&self) -> u64 {
        self.started_at.as_secs()
    }

    /// Looks like Unix time and follows only the monotonic clock.
    pub fn challenge_time(&self) -> u64 {
        (self.started_at + self.started.elapsed()).as_secs()
    }

    /// The first whole second of [`Self::challenge_time`] that is at least `lifetime` away.
    pub fn challenge_expiry(&self, lifetime: Duration) -> u64 {
        (self.started_at + self.started.elapsed() + lifetime).as_secs() + 1
    }

    /// How far the wall clock is behind, if noticeably.
    pub fn lag(&self) -> Option<Duration> {
        let wall = wall();
        Some(self.mark.lock().advance(wall) - wall).filter(|lag| *lag > NOTICEABLE_STEP)
    }

    /// A step back that [`Self::recorded`] has not yet been told of.
    pub fn unrecorded_step(&self) -> Option<event::Clock> {
        let (wall, mut mark) = (wall(), self.mark.lock());
        let now = mark.advance(wall);
        mark.recorded_lag = mark.recorded_lag.min(now - wall);
        (now - wall > mark.recorded_lag + NOTICEABLE_STEP).then(|| change(ClockChange::StepBack, now, wall))
    }

    /// What a reset would do now. It takes effect in [`Self::recorded`].
    pub fn proposed_reset(&self) -> event::Clock {
        let wall = wall();
        change(ClockChange::Reset, self.mark.lock().advance(wall), wall)
    }

    pub fn recorded(&self, change: &event::Clock) {
        let mut mark = self.mark.lock();
        match change.change {
            ClockChange::StepBack => mark.recorded_lag = Duration::from_millis(change.mark_ms - change.wall_ms),
            ClockChange::Reset => {
                *mark = Mark {
                    time: Duration::from_millis(change.wall_ms),
                    set: Instant::now(),
                    recorded_lag: Duration::ZERO,
                };
            }
        }
    }
}

impl Mark {
    fn advance(&mut self, wall: Duration) -> Duration {
        let now = Instant::now();
        (self.time, self.set) = (wall.max(self.time + (now - self.set)), now);
        self.time
    }
}

fn change(change: ClockChange, mark: Duration, wall: Duration) -> event::Clock {
    event::Clock { change, mark_ms: millis(mark), wall_ms: millis(wall) }
}

fn wall() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}
