//! What keeps one agent or caller from using up what others need. `docs/limits.md` states the rules.

mod disk;
mod rations;
mod turns;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use ca2ad_service::rate::Bucket;
pub use disk::{Disk, Room, Shortage, Usage};
use parking_lot::Mutex;
pub use rations::{Ration, Rations};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::turns::{Load, Turn, Turns};
use crate::{
    config::Limits,
    failure::{Result, overloaded},
};

/// What a request in progress counts for beside its message.
pub const REQUEST_OVERHEAD: usize = 16 << 10;
/// Of the 512 in tokio's pool.
const BLOCKING_THREADS: usize = 32;
/// Apart from those, so that a revocation never waits behind a flood of reads.
const REVOKING_THREADS: usize = 4;

/// The node's side.
#[derive(Default)]
pub struct Shares {
    turns: Arc<Turns>,
    /// Only uids with a grant get as far as an entry here.
    uids: Mutex<HashMap<u32, Arc<UidShare>>>,
}

/// What one uid uses, for whichever agents.
pub struct UidShare {
    pub rate: Mutex<Bucket>,
    pub bytes: Gauge,
    /// For its requests that are no agent's.
    pub own: Arc<Share>,
}

/// What one agent uses, through whichever uids.
pub struct Share {
    /// Empty for a uid's own.
    agent: String,
    rate: Mutex<Bucket>,
    bytes: Gauge,
    streams: Gauge,
    threads: Arc<Semaphore>,
    revoking_threads: Arc<Semaphore>,
    load: Arc<Load>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    New,
    /// It occupies a thread of the blocking pool.
    Blocking,
    /// It ends what was let in earlier, so to refuse it would free nothing.
    Closing,
    /// It blocks, and may be the very thing that stops a flood.
    Revoking,
}

/// A request in progress. Dropping it gives back what the request held.
pub struct Place {
    _bytes: Hold,
    _thread: Option<OwnedSemaphorePermit>,
    _turn: Turn,
}

impl Shares {
    pub fn of_uid(&self, uid: u32) -> Arc<UidShare> {
        let new =
            || UidShare { rate: Bucket::new(Instant::now()).into(), bytes: Gauge::default(), own: Share::new("") };
        self.uids.lock().entry(uid).or_insert_with(|| new().into()).clone()
    }

    /// Refuses at once, or waits for the request's turn.
    pub async fn enter(&self, share: &Share, work: Work, bytes: usize, limits: &Limits) -> Result<Place> {
        let (now, held) = (Instant::now(), share.bytes.hold(bytes + REQUEST_OVERHEAD));
        if matches!(work, Work::New | Work::Blocking) {
            let (most, rate) = (limits.request_bytes.get(), limits.agent_requests_per_second.get());
            if !held.is_within(most) {
                let cause = format_args!("the agent's requests in progress are at their {most} bytes");
                return Err(overloaded(&share.agent, "request_bytes", cause));
            }
            if !share.rate.lock().take(rate, now) {
                let cause = format_args!("the agent is over its limit of {rate} requests a second");
                return Err(overloaded(&share.agent, "agent_requests_per_second", cause));
            }
        }
        let turn = self.turns.take(&share.load, now).await;
        let thread = match work {
            Work::Blocking => share.threads.clone().acquire_owned().await.ok(),
            Work::Revoking => share.revoking_threads.clone().acquire_owned().await.ok(),
            Work::New | Work::Closing => None,
        };
        Ok(Place { _bytes: held, _thread: thread, _turn: turn })
    }
}

impl Share {
    pub fn new(agent: &str) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.to_owned(),
            rate: Bucket::new(Instant::now()).into(),
            bytes: Gauge::default(),
            streams: Gauge::default(),
            threads: Semaphore::new(BLOCKING_THREADS).into(),
            revoking_threads: Semaphore::new(REVOKING_THREADS).into(),
            load: Arc::default(),
        })
    }

    pub fn open_stream(&self, limits: &Limits) -> Result<Hold> {
        let (stream, most) = (self.streams.hold(1), limits.streams.get());
        let cause = format_args!("the reader has its limit of {most} open streams");
        if stream.is_within(most) { Ok(stream) } else { Err(overloaded(&self.agent, "streams", cause)) }
    }
}

/// The sum of its holds.
#[derive(Debug, Default, Clone)]
pub struct Gauge(Arc<AtomicUsize>);

#[derive(Debug)]
pub struct Hold {
    total: Arc<AtomicUsize>,
    amount: usize,
    /// The total when this hold last grew.
    reached: usize,
}

impl Gauge {
    pub fn hold(&self, amount: usize) -> Hold {
        let mut hold = Hold { total: self.0.clone(), amount: 0, reached: 0 };
        hold.grow_to(amount);
        hold
    }

    pub fn total(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Hold {
    pub fn grow_to(&mut self, amount: usize) {
        if let Some(more) = amount.checked_sub(self.amount).filter(|&more| more > 0) {
            (self.amount, self.reached) = (amount, self.total.fetch_add(more, Ordering::Relaxed) + more);
        }
    }

    /// A hold that is alone always is, so that a low limit forbids no size.
    pub fn is_within(&self, limit: usize) -> bool {
        self.reached <= limit.max(self.amount)
    }

    /// The same, with what has come and gone since it grew.
    pub fn is_still_within(&self, limit: usize) -> bool {
        self.total.load(Ordering::Relaxed) <= limit.max(self.amount)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    #[test]
    fn a_revocation_does_not_wait_behind_reads() {
        let (shares, share, limits) = (Shares::default(), Share::new("one"), Limits::default());
        let enter =
            |work| match pin!(shares.enter(&share, work, 0, &limits)).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(place) => Some(place.unwrap()),
                Poll::Pending => None,
            };
        let _reads: Vec<_> = (0..BLOCKING_THREADS).map(|_| enter(Work::Blocking).unwrap()).collect();
        assert!(enter(Work::Blocking).is_none());
        assert!(enter(Work::Revoking).is_some());
    }
}
