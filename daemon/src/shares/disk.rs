//! How much of the ledger's disk, and of its queue, one agent may take.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Gauge;
use crate::{
    config::Limits,
    failure::{Failure, Reason},
    metrics,
    store::QUEUE_BYTES,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_RESERVE: u64 = 64 << 20;
/// The default reserve is at most this part of the file system.
const SMALL_DISK_RESERVE: u64 = 16;
const QUEUED_BY_ONE: usize = QUEUE_BYTES / 4;
/// The rest is for revocations and administration.
const QUEUED_BY_ALL: usize = QUEUE_BYTES / 4 * 3;

/// The file system of the state folder, as it was last measured.
pub struct Disk {
    folder: PathBuf,
    size: AtomicU64,
    free: AtomicU64,
}

/// What one agent has put in the ledger.
#[derive(Debug)]
pub struct Usage {
    pub queued: Gauge,
    today: AtomicU64,
    day_began: Mutex<Instant>,
}

/// What an agent may write in a day, and how much of that it has.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub quota: u64,
    used: u64,
}

/// Why an agent has no room. It counts as a refusal only once a request needs that room.
#[derive(Debug, Clone)]
pub struct Shortage {
    limit: &'static str,
    pub failure: Failure,
}

impl Disk {
    pub fn new(folder: &Path) -> Self {
        let disk = Self { folder: folder.to_owned(), size: u64::MAX.into(), free: u64::MAX.into() };
        disk.measure();
        disk
    }

    /// A file system that gives no figures counts as endless, and its own errors stop the writer.
    pub fn measure(&self) {
        if let Some(found) = rustix::fs::statvfs(&self.folder).ok().filter(|found| found.f_blocks > 0) {
            self.size.store(found.f_blocks.saturating_mul(found.f_frsize), Ordering::Relaxed);
            self.free.store(found.f_bavail.saturating_mul(found.f_frsize), Ordering::Relaxed);
        }
    }

    /// Refuses before anything is written or used up. `queued` is what all have waiting for the disk.
    pub fn room(&self, usage: &Usage, queued: usize, limits: &Limits) -> Result<Room, Shortage> {
        usage.check_queue(queued)?;
        self.space(usage, limits).or_else(|_| {
            self.measure();
            self.space(usage, limits)
        })
    }

    /// An agent stops once it has written as much in a day as is still free. So it takes at most half of what there
    /// was, and those that wrote less go on.
    pub fn space(&self, usage: &Usage, limits: &Limits) -> Result<Room, Shortage> {
        let default_reserve = || DEFAULT_RESERVE.min(self.size.load(Ordering::Relaxed) / SMALL_DISK_RESERVE);
        let spare = match limits.disk_reserve_bytes.unwrap_or_else(default_reserve) {
            0 => u64::MAX,
            reserve => self.free.load(Ordering::Relaxed).saturating_sub(reserve),
        };
        if spare == 0 {
            let failure = Reason::LedgerUnavailable.because(
                "the ledger's disk is down to its reserve, which only revocations and administration may use; \
                 free some space there",
            );
            return Err(Shortage { limit: "disk_reserve_bytes", failure });
        }
        let used = usage.today.load(Ordering::Relaxed);
        let configured = limits.ledger_bytes_per_day.map_or(u64::MAX, u64::from);
        let quota = if used >= configured {
            format!("{configured} bytes of ledger")
        } else if used >= spare {
            "half of the ledger's free space".to_owned()
        } else {
            return Ok(Room { quota: configured.min(used.midpoint(spare)), used });
        };
        let failure = Reason::Overloaded.because(format_args!("the agent has written its {quota} for the day"));
        Err(Shortage { limit: "ledger_bytes_per_day", failure })
    }
}

impl Shortage {
    pub fn refuse(self, agent: &str) -> Failure {
        metrics::over_limit(agent, self.limit);
        self.failure
    }
}

impl Room {
    /// The last quarter is rationed among callers.
    pub fn is_scarce(self) -> bool {
        self.used >= self.quota / 4 * 3
    }
}

impl Usage {
    /// `queued` is what all have waiting for the disk.
    pub fn check_queue(&self, queued: usize) -> Result<(), Shortage> {
        if self.queued.total() >= QUEUED_BY_ONE || queued >= QUEUED_BY_ALL {
            let failure = Reason::Overloaded.because("too many entries are waiting for the disk; retry later");
            return Err(Shortage { limit: "ledger_queue", failure });
        }
        Ok(())
    }

    pub fn add(&self, bytes: usize) {
        self.today.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn sweep(&self, now: Instant) {
        let mut day_began = self.day_began.lock();
        if now.saturating_duration_since(*day_began) >= DAY {
            *day_began = now;
            self.today.store(0, Ordering::Relaxed);
        }
    }
}

impl Default for Usage {
    fn default() -> Self {
        Self { queued: Gauge::default(), today: 0.into(), day_began: Instant::now().into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_has_a_share_of_the_queue_and_a_new_quota_each_day() {
        let disk = Disk::new(Path::new("absent"));
        let (usage, other) = (Usage::default(), Usage::default());
        let limits = Limits { ledger_bytes_per_day: 1000.try_into().ok(), ..Limits::default() };
        let has_room = |usage, queued| disk.room(usage, queued, &limits).is_ok();

        let waiting = usage.queued.hold(QUEUED_BY_ONE);
        assert!(!has_room(&usage, QUEUED_BY_ONE) && has_room(&other, QUEUED_BY_ONE));
        drop(waiting);
        assert!(has_room(&usage, 0) && !has_room(&usage, QUEUED_BY_ALL));

        usage.add(1000);
        usage.sweep(Instant::now() + DAY / 2);
        assert!(!has_room(&usage, 0));
        usage.sweep(Instant::now() + DAY);
        assert!(has_room(&usage, 0));
    }
}
