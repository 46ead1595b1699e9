//! The two ends of a request.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::{Lane, PATIENCE, Report, TsmError};

/// Lets a report that started just in time finish.
const GRACE: Duration = Duration::from_secs(2);

/// A report that was asked for. Dropping it before its turn costs no report.
#[derive(Debug)]
#[must_use]
pub struct Pending {
    slot: Arc<Slot>,
    /// The asker keeps its own time, since the kernel can hold the worker for a minute.
    gives_up: Instant,
}

/// The queue's end.
pub struct Job {
    pub lane: Lane,
    pub report_data: [u8; 64],
    /// No attempt starts after this.
    pub deadline: Instant,
    pub attempts: u32,
    slot: Arc<Slot>,
}

#[derive(Debug, Default)]
struct Slot {
    answer: Mutex<Option<Result<Report, TsmError>>>,
    for_thread: Condvar,
    for_task: Notify,
}

impl Pending {
    pub async fn report(self) -> Result<Report, TsmError> {
        let _ = tokio::time::timeout_at(self.gives_up.into(), self.slot.for_task.notified()).await;
        self.answer().unwrap_or(Err(TsmError::NoAnswer))
    }

    /// Blocks the thread.
    pub fn wait(self) -> Result<Report, TsmError> {
        self.slot.for_thread.wait_while_until(&mut self.slot.answer.lock(), |answer| answer.is_none(), self.gives_up);
        self.answer().unwrap_or(Err(TsmError::NoAnswer))
    }

    pub(super) fn answer(&self) -> Option<Result<Report, TsmError>> {
        self.slot.answer.lock().take()
    }
}

impl Job {
    pub fn new(lane: Lane, report_data: [u8; 64], now: Instant) -> (Self, Pending) {
        let (slot, deadline) = (Arc::<Slot>::default(), now + PATIENCE);
        let pending = Pending { slot: slot.clone(), gives_up: deadline + GRACE };
        (Self { lane, report_data, deadline, attempts: 0, slot }, pending)
    }

    pub fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.slot) > 1
    }

    pub fn answer(self, answer: Result<Report, TsmError>) {
        *self.slot.answer.lock() = Some(answer);
        self.slot.for_thread.notify_one();
        self.slot.for_task.notify_one();
    }
}
