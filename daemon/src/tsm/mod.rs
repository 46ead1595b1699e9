//! Reports from the kernel's configfs-tsm interface, through one bounded and rate-limited queue.
//!
//! The kernel makes one report at a time for the whole guest, so one thread asks for them. [`folder`] makes a
//! report, [`lanes`] says whose turn it is, [`pace`] says when, and [`queue`] decides from those what the thread does.

mod folder;
mod lanes;
mod pace;
mod pending;
mod queue;

use std::{
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use ca2ad_profile::crypto::PublicKey;
pub use ca2ad_tsm::{Cause, DEFAULT_FOLDER, Fault, Provider};
use parking_lot::{Condvar, Mutex, MutexGuard};
pub use pending::Pending;

use self::{
    folder::Folder,
    queue::{Next, Queue},
};

/// How long a request may wait for its turn. The reference's client gives up after this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long [`Reports::close`] waits for the kernel.
const CLOSING: Duration = Duration::from_secs(5);
pub const MAX_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone)]
pub struct Settings {
    pub folder: PathBuf,
    pub provider: Provider,
    /// 32 hex digits that are stable for a state folder. They mark our entries, so that a restart finds them.
    pub owner: String,
    /// The least average time between reports, at most [`MAX_INTERVAL`].
    pub interval: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// An SNP report or a TDX quote, with any padding.
    pub evidence: Vec<u8>,
    /// SNP's `auxblob`, unchecked as the host wrote it. Often empty, and always on TDX.
    pub certificate_table: Vec<u8>,
}

/// For whom a report is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Boot evidence and our own caller offers.
    Own,
    /// A peer that has proved who it is.
    Known(PublicKey),
    Stranger,
}

/// Requests by how they ended. One that its asker dropped before its turn is in none of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub made: u64,
    /// With [`TsmError::Overloaded`].
    pub refused: u64,
    pub failed: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TsmError {
    #[error("more attestation reports are wanted than this guest may make: try again in a few seconds")]
    Overloaded,
    #[error(
        "the kernel has given no attestation report for 10 s: the host is throttling this guest, or its quoting \
         service does not answer; see dmesg"
    )]
    NoAnswer,
    #[error("the daemon is shutting down, and makes no more attestation reports")]
    Closed,
    #[error("cannot start making attestation reports: {0}")]
    Start(String),
    #[error(transparent)]
    Fault(#[from] Fault),
}

pub struct Reports {
    shared: Arc<Shared>,
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// Set once the thread has removed its last entry.
    ended: Mutex<bool>,
    ending: Condvar,
}

impl Reports {
    /// Checks the folder and its provider, and removes the entries that a crash of this owner left. Makes no report.
    pub fn open(settings: Settings) -> Result<Self, TsmError> {
        if settings.owner.len() != 32 || !settings.owner.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(TsmError::Start("the owner of the entries must be 32 hex digits".into()));
        }
        if settings.interval > MAX_INTERVAL {
            return Err(TsmError::Start("the interval between reports must be at most 1h".into()));
        }
        let mut folder = Folder::open(&settings)?;
        Self::start(Queue::new(settings.provider, settings.interval, Instant::now()), move |data| folder.report(data))
    }

    fn start(
        queue: Queue,
        make: impl FnMut(&[u8; 64]) -> Result<Report, Fault> + Send + 'static,
    ) -> Result<Self, TsmError> {
        let (changed, ending) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(Shared { queue: Mutex::new(queue), changed, ended: Mutex::new(false), ending });
        let worker = shared.clone();
        let started = thread::Builder::new().name("reports".into()).spawn(move || {
            worker.serve(make);
            *worker.ended.lock() = true;
            worker.ending.notify_all();
        });
        started.map(|_| Self { shared }).map_err(|cause| TsmError::Start(cause.to_string()))
    }

    /// Never blocks. Fails at once if the lane has no room, or if no report can be made any more.
    pub fn request(&self, lane: Lane, report_data: [u8; 64]) -> Result<Pending, TsmError> {
        let pending = self.shared.queue.lock().request(lane, report_data, Instant::now())?;
        self.shared.changed.notify_one();
        Ok(pending)
    }

    pub fn counts(&self) -> Counts {
        self.shared.queue.lock().counts()
    }

    pub fn waiting(&self) -> usize {
        self.shared.queue.lock().waiting()
    }

    /// The last failure, until a report succeeds.
    pub fn trouble(&self) -> Option<String> {
        self.shared.queue.lock().trouble(Instant::now()).map(|error| error.to_string())
    }

    /// Fails what waits, and returns once no entry of ours is left. If the kernel holds a report for too long,
    /// its entry is left to the thread, or else to the next [`Reports::open`].
    pub fn close(&self) {
        self.shared.close();
        self.shared.ending.wait_while_for(&mut self.shared.ended.lock(), |ended| !*ended, CLOSING);
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl Shared {
    fn serve(&self, mut make: impl FnMut(&[u8; 64]) -> Result<Report, Fault>) {
        let mut queue = self.queue.lock();
        loop {
            match queue.next(Instant::now()) {
                Next::Make(job) => {
                    let outcome = MutexGuard::unlocked(&mut queue, || make(&job.report_data));
                    queue.finish(job, outcome, Instant::now());
                }
                Next::WaitUntil(time) => drop(self.changed.wait_until(&mut queue, time)),
                Next::Idle => self.changed.wait(&mut queue),
                Next::End => return,
            }
        }
    }

    fn close(&self) {
        self.queue.lock().stop(TsmError::Closed);
        self.changed.notify_one();
    }
}

#[cfg(test)]
mod tests;
