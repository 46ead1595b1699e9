//! Who gets the CPU and the next sync when several agents want them. An agent that is alone never waits here.
//!
//! The runtime and the ledger's writer serve in order of arrival, so a quiet agent's request would wait behind all
//! that a busy one has sent. Instead a busy agent's requests wait here, and pass a few at a time. They also stand
//! aside while a quiet agent is in the middle of a call, for at most half of the time.

use std::{
    num::NonZeroUsize,
    sync::{Arc, LazyLock, Weak},
    thread,
    time::{Duration, Instant},
};

use ca2ad_service::rate::Bucket;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::yield_now, time::sleep};

/// An agent counts as present for this long after a request.
const PRESENCE: Duration = Duration::from_secs(1);
/// The time over which a load fades.
const MEMORY: Duration = Duration::from_millis(250);
/// A request that takes longer is waiting for a report or a lock, and is not working.
const LONGEST_WORK: Duration = Duration::from_millis(50);
/// An agent is quiet below this load, or below [`QUIET_PART`] of the busiest one's.
const QUIET_LOAD: f64 = 0.5;
const QUIET_PART: f64 = 0.25;
/// How long the busy stand aside for a quiet agent's request, and after it for the next step of the same call.
const DURING: Duration = Duration::from_millis(10);
const AFTER: Duration = Duration::from_millis(1);
/// The part of its time that a busy agent gives up at most, and how many seconds of that it can owe at once.
const PATIENCE: f64 = 0.5;
const PATIENCE_BURST: f64 = 0.05;
/// How many of a busy agent's requests pass at a time: one for every two cores.
static LANES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get).div_ceil(2));

#[derive(Default)]
pub struct Turns(Mutex<Traffic>);

#[derive(Default)]
struct Traffic {
    /// Who sent the last request, and when.
    last: Option<(Weak<Load>, Instant)>,
    shared_until: Option<Instant>,
    /// Its load fades as the agent's own does.
    busiest: Average,
    aside_until: Option<Instant>,
}

/// One agent's side.
pub struct Load {
    average: Mutex<Average>,
    lanes: Semaphore,
    stood_aside: Mutex<Bucket>,
}

/// How many requests were in progress lately.
#[derive(Default)]
struct Average {
    requests: f64,
    updated: Option<Instant>,
}

/// Lasts as long as its request.
pub struct Turn {
    load: Arc<Load>,
    began: Instant,
    /// Present if the busy stand aside for it.
    ahead: Option<Arc<Turns>>,
}

#[derive(Debug, PartialEq, Eq)]
enum Standing {
    Alone,
    Quiet,
    Busy,
}

impl Turns {
    pub async fn take(self: &Arc<Self>, load: &Arc<Load>, now: Instant) -> Turn {
        let standing = self.arrive(load, now);
        let turn = Turn { load: load.clone(), began: now, ahead: (standing == Standing::Quiet).then(|| self.clone()) };
        if standing == Standing::Busy {
            let _lane = load.lanes.acquire().await;
            // The runtime first reads its sockets and runs whatever else is ready.
            yield_now().await;
            self.stand_aside(load).await;
        }
        turn
    }

    fn arrive(&self, load: &Arc<Load>, now: Instant) -> Standing {
        let own = load.average.lock().at(now);
        let traffic = &mut *self.0.lock();
        if let Some((_, seen)) = traffic.last.as_ref().filter(|(last, _)| last.as_ptr() != Arc::as_ptr(load)) {
            traffic.shared_until = Some(*seen + PRESENCE);
        }
        traffic.last = Some((Arc::downgrade(load), now));
        traffic.busiest.requests = traffic.busiest.at(now).max(own);
        if traffic.shared_until.is_none_or(|until| until <= now) {
            Standing::Alone
        } else if own < QUIET_LOAD.max(traffic.busiest.requests * QUIET_PART) {
            traffic.aside_until = Some(now + DURING);
            Standing::Quiet
        } else {
            Standing::Busy
        }
    }

    async fn stand_aside(&self, load: &Load) {
        loop {
            let now = Instant::now();
            let is_asked = self.0.lock().aside_until.is_some_and(|until| now < until);
            if !is_asked || load.stood_aside.lock().used(PATIENCE, now) >= PATIENCE_BURST {
                return;
            }
            sleep(AFTER).await;
            // Each of its lanes does the same.
            load.stood_aside.lock().add(now.elapsed().as_secs_f64() / *LANES as f64);
        }
    }
}

impl Default for Load {
    fn default() -> Self {
        Self {
            average: Mutex::default(),
            lanes: Semaphore::new(*LANES),
            stood_aside: Bucket::new(Instant::now()).into(),
        }
    }
}

impl Average {
    fn at(&mut self, now: Instant) -> f64 {
        let passed = self.updated.map_or(Duration::ZERO, |updated| now.saturating_duration_since(updated));
        (self.requests, self.updated) = (self.requests * (-passed.div_duration_f64(MEMORY)).exp(), Some(now));
        self.requests
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let now = Instant::now();
        if let Some(turns) = &self.ahead {
            turns.0.lock().aside_until = Some(now + AFTER);
        }
        let mut average = self.load.average.lock();
        average.requests = average.at(now) + (now - self.began).min(LONGEST_WORK).div_duration_f64(MEMORY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_load(requests: f64, now: Instant) -> Arc<Load> {
        Arc::new(Load { average: Mutex::new(Average { requests, updated: Some(now) }), ..Load::default() })
    }

    #[test]
    fn a_busy_agent_waits_only_while_another_is_present() {
        let (turns, now) = (Turns::default(), Instant::now());
        let (flood, rival, modest) = (with_load(64.0, now), with_load(30.0, now), with_load(2.0, now));
        assert_eq!([turns.arrive(&flood, now), turns.arrive(&flood, now)], [Standing::Alone, Standing::Alone]);
        assert_eq!(turns.arrive(&modest, now), Standing::Quiet);
        assert_eq!([turns.arrive(&flood, now), turns.arrive(&rival, now)], [Standing::Busy, Standing::Busy]);
        let later = now + PRESENCE;
        assert_eq!(turns.arrive(&with_load(64.0, later), later), Standing::Alone);
    }
}
