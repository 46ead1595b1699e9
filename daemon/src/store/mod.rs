//! The provenance store: a synced, append-only Merkle log, with sled as its index. `docs/ledger.md` has the formats.

mod appender;
mod archive;
mod batch;
mod document;
mod error;
mod excerpt;
mod folder;
mod frames;
mod index;
mod linger;
mod log;
mod prover;
mod query;
mod recover;
mod snapshot;
mod tree;
mod usage;
mod writer;

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
};

use ca2ad_ledger::{checkpoint::Checkpoint, entry::Entry, event::Event, segment::MacKey, term::Term};
use ca2ad_profile::{
    crypto::{Digest, SecretKey, SigningKey},
    extension::identity::LogId,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use self::{
    batch::Encoded,
    index::Index,
    log::Log,
    writer::{Job, Writer},
};
pub use self::{document::Document, error::StoreError, excerpt::Excerpt, folder::Folder, log::Proof, prover::Prover};
use crate::{shares::Usage, standing::Standing};

/// A segment that has reached this size takes no more commits.
pub const SEGMENT_BYTES: u64 = 32 << 20;
/// The most that may wait for the disk.
pub const QUEUE_BYTES: usize = 32 << 20;

/// Closes when it is dropped, and only then frees the folder.
pub struct Store {
    shared: Arc<Shared>,
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
    /// The writer, then the indexer.
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// A size and root that the log is known to have had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub size: u64,
    pub root: Digest,
}

#[derive(Debug)]
pub struct Opening {
    pub log_id: LogId,
    pub log_key: SigningKey,
    /// Newest first. Empty without a state key.
    pub mac_keys: Vec<SecretKey>,
    /// From the wrapped key file. Every commit after it needs a good MAC.
    pub anchor: Option<Anchor>,
}

#[derive(Debug)]
pub struct Recovered {
    pub standing: Standing,
    /// The last commit's note.
    pub checkpoint: Option<String>,
    pub authenticated: bool,
    pub set_aside_bytes: Option<u64>,
}

/// Entries that are recorded together or not at all.
#[derive(Debug, Clone)]
pub struct Batch {
    pub time_ms: u64,
    pub agent: Option<String>,
    /// Each becomes an entry before the events, unless the agent has it already.
    pub documents: Vec<Document>,
    /// At least one.
    pub events: Vec<Event>,
}

/// A write under way. Dropping it does not cancel the write.
#[derive(Debug)]
pub struct Commit {
    answer: oneshot::Receiver<Result<Committed, StoreError>>,
    /// The most that it adds to the log.
    pub(crate) bytes: usize,
}

/// A batch's last event, on disk.
#[derive(Debug, Clone)]
pub struct Committed {
    pub index: u64,
    pub hash: Digest,
    pub bytes: Vec<u8>,
    pub checkpoint: Arc<Checkpoint>,
    /// Those of the blocks that the commit added to, which the tree may have let go by the time of a proof.
    leaves: Arc<[Digest]>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub index: u64,
    pub hash: Digest,
    pub bytes: Vec<u8>,
    pub entry: Entry,
}

/// As much as the node has of an entry.
#[derive(Debug, Clone, PartialEq)]
pub enum Held {
    Whole(Box<Stored>),
    Archived { index: u64, hash: Digest },
}

/// Every part that is set must match. An archived entry never does.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub agent: Option<String>,
    /// Any one of these.
    pub kinds: Vec<String>,
    pub terms: Vec<Term>,
    /// Inclusive.
    pub since_ms: Option<u64>,
    /// Exclusive.
    pub until_ms: Option<u64>,
}

#[derive(Debug)]
pub struct Page {
    /// May be few, even none, before the end.
    pub entries: Vec<Stored>,
    /// The `from` of the next page. `None` at the end of the log.
    pub next: Option<u64>,
}

struct Shared {
    log: Log,
    index: Index,
    size: watch::Sender<u64>,
    /// The bytes that wait for the disk.
    queued: AtomicUsize,
    /// Why the last write failed.
    failure: Mutex<Option<String>>,
}

impl Store {
    pub fn open(folder: Folder, opening: Opening) -> Result<(Self, Recovered), StoreError> {
        Self::open_with_segment_bytes(folder, opening, SEGMENT_BYTES)
    }

    pub fn open_with_segment_bytes(
        folder: Folder,
        Opening { log_id, log_key, mac_keys, anchor }: Opening,
        segment_bytes: u64,
    ) -> Result<(Self, Recovered), StoreError> {
        let keys: Vec<_> = mac_keys.into_iter().map(MacKey::new).collect();
        let (mut log, appender, head, recovered) = recover::recover(folder, log_id, &keys, anchor)?;
        let state = log.state.get_mut();
        let size = state.tree.size();
        state.checkpoint = (size > 0).then(|| Arc::new(Checkpoint::sign(log_id, size, state.tree.root(), &log_key)));
        let shared = Arc::new(Shared {
            index: Index::open(&log),
            log,
            size: watch::Sender::new(size),
            queued: AtomicUsize::new(0),
            failure: Mutex::new(None),
        });
        let writer = Writer {
            shared: shared.clone(),
            appender,
            head,
            log_key,
            mac_key: keys.into_iter().next(),
            segment_bytes,
            note: recovered.checkpoint.clone(),
            documents: HashSet::new(),
            until_snapshot: segment_bytes / 2,
        };
        let (jobs, queue) = mpsc::channel();
        let store = Self { shared: shared.clone(), jobs: Mutex::new(Some(jobs)), threads: Mutex::default() };
        store.spawn("ledger-writer", move || writer.run(queue))?;
        store.spawn("ledger-indexer", move || shared.index.run(&shared.log))?;
        Ok((store, recovered))
    }

    /// Never waits for the disk. Batches reach the log in the order of these calls.
    pub fn submit(&self, batch: Batch) -> Result<Commit, StoreError> {
        self.enqueue(Encoded::new(batch)?)
    }

    /// The same, counted against an agent's share.
    pub(crate) fn submit_for(&self, usage: &Arc<Usage>, batch: Batch) -> Result<Commit, StoreError> {
        self.enqueue(Encoded::new(batch)?.paid_by(usage))
    }

    /// The bytes that wait for the disk.
    pub(crate) fn queued(&self) -> usize {
        self.shared.queued.load(Ordering::Relaxed)
    }

    /// One batch whose events are of several agents, or of the node.
    pub fn submit_together(&self, time_ms: u64, events: Vec<(Option<String>, Event)>) -> Result<Commit, StoreError> {
        self.enqueue(Encoded::of_events(time_ms, None, Vec::new(), events)?)
    }

    fn enqueue(&self, batch: Encoded) -> Result<Commit, StoreError> {
        let jobs = self.jobs.lock();
        let jobs = jobs.as_ref().ok_or(StoreError::Closed)?;
        let with_batch = |queued| Some(queued + batch.bytes).filter(|&queued| queued <= QUEUE_BYTES);
        let reserved = self.shared.queued.fetch_update(Ordering::Relaxed, Ordering::Relaxed, with_batch);
        reserved.map_err(|_| StoreError::Overloaded)?;
        let ((reply, answer), bytes) = (oneshot::channel(), batch.bytes);
        jobs.send(Job::Write(batch, reply)).map_err(|_| StoreError::Closed)?;
        Ok(Commit { answer, bytes })
    }

    /// Holds for every batch that is submitted after this call.
    pub fn use_mac_key(&self, key: SecretKey) {
        if let Some(jobs) = &*self.jobs.lock() {
            let _ = jobs.send(Job::UseKey(MacKey::new(key)));
        }
    }

    /// Ends the last segment unless it is empty, and returns the index at which the next begins. Blocks.
    pub fn seal(&self) -> Result<u64, StoreError> {
        let (reply, sealed) = oneshot::channel();
        self.jobs.lock().as_ref().and_then(|jobs| jobs.send(Job::Seal(reply)).ok()).ok_or(StoreError::Closed)?;
        sealed.blocking_recv().unwrap_or(Err(StoreError::Closed))
    }

    /// Ends once the writer has made a commit or worked off its queue, and never if it is stuck or gone.
    pub async fn sign_of_life(&self) {
        let (mut size, (reply, answer)) = (self.subscribe(), oneshot::channel());
        if let Some(jobs) = &*self.jobs.lock() {
            let _ = jobs.send(Job::Ping(reply));
        }
        tokio::select! {
            Ok(()) = answer => {}
            // The ping waits behind the whole queue, which a slow disk may take long to write.
            _ = size.changed() => {}
        }
    }

    /// Always under this run's log key. `None` while the log is empty.
    pub fn latest(&self) -> Option<Arc<Checkpoint>> {
        self.shared.log.state.read().checkpoint.clone()
    }

    /// The number of entries on disk.
    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.shared.size.subscribe()
    }

    /// Why the last write failed, or the first damage that this run found.
    pub fn trouble(&self) -> Option<String> {
        self.shared.failure.lock().clone().or_else(|| self.shared.log.damage.get().cloned())
    }

    /// Blocks, as every read does.
    pub fn get(&self, index: u64) -> Result<Option<Stored>, StoreError> {
        let log = &self.shared.log;
        (index < log.size()).then(|| log.parse(&log.block(index)?, index)).transpose()
    }

    /// The first entries of the range, archived ones included: at least one, if the log has any there.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<Held>, StoreError> {
        self.shared.read(range)
    }

    pub fn find(&self, leaf_hash: Digest) -> Result<Option<Stored>, StoreError> {
        self.shared.find(leaf_hash)
    }

    /// `from` is inclusive.
    pub fn list(
        &self,
        filter: &Filter,
        from: Option<u64>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Page, StoreError> {
        self.shared.list(filter, from, newest_first, limit)
    }

    pub fn prove_inclusion(&self, index: u64) -> Result<Option<Proof>, StoreError> {
        self.shared.log.prove(index, |tree| tree.inclusion(index))
    }

    /// `None` unless `old_size` is from 1 to the log's size.
    pub fn prove_consistency(&self, old_size: u64) -> Result<Option<Proof>, StoreError> {
        let Some(last) = old_size.checked_sub(1) else { return Ok(None) };
        self.shared.log.prove(last, |tree| tree.consistency(old_size))
    }

    /// Finishes what was submitted, writes a snapshot and flushes the index. Later submits fail.
    pub fn close(&self) {
        self.jobs.lock().take();
        for thread in self.threads.lock().drain(..) {
            let _ = thread.join();
            self.shared.index.stop();
        }
    }

    fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), StoreError> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
        let thread = thread.map_err(|cause| StoreError::Unavailable(format!("cannot start {name}: {cause}")))?;
        self.threads.lock().push(thread);
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

impl Commit {
    pub async fn durable(self) -> Result<Committed, StoreError> {
        self.answer.await.unwrap_or(Err(StoreError::Closed))
    }

    /// Blocks, so it is for code outside the async runtime.
    pub fn wait(self) -> Result<Committed, StoreError> {
        self.answer.blocking_recv().unwrap_or(Err(StoreError::Closed))
    }
}
