//! The one thread that writes. Batches that wait together share a checkpoint and a sync.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering, mpsc},
    thread,
    time::Instant,
};

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    segment::{Body, Frame, Header, MacKey},
};
use ca2ad_profile::crypto::{Digest, SigningKey};
use tokio::sync::oneshot;

use super::{
    Committed, Shared, StoreError,
    appender::Appender,
    batch::{self, Encoded, Leaf},
    linger::Linger,
    recover::Head,
    snapshot::Snapshot,
};

/// How many stored documents are remembered. The index knows the rest.
const REMEMBERED_DOCUMENTS: usize = 16_384;
/// A snapshot is due once the log has grown by half a segment, and by this many times the last snapshot.
const SNAPSHOT_RATIO: u64 = 8;

pub enum Job {
    Write(Encoded, Reply),
    UseKey(MacKey),
    Seal(oneshot::Sender<Result<u64, StoreError>>),
    Ping(oneshot::Sender<()>),
}

type Reply = oneshot::Sender<Result<Committed, StoreError>>;
/// An agent, and a document's digest.
type StoredDocument = (Option<String>, Digest);

pub struct Writer {
    pub shared: Arc<Shared>,
    pub appender: Appender,
    pub head: Head,
    pub log_key: SigningKey,
    pub mac_key: Option<MacKey>,
    pub segment_bytes: u64,
    /// Of the last commit.
    pub note: Option<String>,
    pub documents: HashSet<StoredDocument>,
    /// How many more bytes of log make a snapshot due.
    pub until_snapshot: u64,
}

/// The entries of one commit.
#[derive(Default)]
struct Group {
    leaves: Vec<Leaf>,
    /// Where each batch's last entry is among them.
    lasts: Vec<usize>,
    documents: HashSet<StoredDocument>,
}

impl Writer {
    /// Runs until every sender is gone.
    pub fn run(mut self, jobs: mpsc::Receiver<Job>) {
        let (mut held, mut linger) = (None, Linger::new(Instant::now()));
        while let Some(job) = held.take().or_else(|| jobs.recv().ok()) {
            let (batch, reply) = match job {
                Job::Write(batch, reply) => (batch, reply),
                Job::UseKey(key) => {
                    // The old key is about to be retired, and a snapshot under it with it.
                    (self.mac_key, self.until_snapshot) = (Some(key), 0);
                    continue;
                }
                Job::Ping(reply) => {
                    reply.send(()).ok();
                    continue;
                }
                Job::Seal(reply) => {
                    let size = self.shared.log.size();
                    self.appender.declare_full();
                    drop(reply.send(self.make_room(size).map(|()| size)));
                    continue;
                }
            };
            thread::sleep(linger.remaining(Instant::now()));
            let mut bytes = batch.bytes;
            let (mut batches, mut replies) = (vec![batch], vec![reply]);
            for job in jobs.try_iter() {
                match job {
                    Job::Write(batch, reply) if bytes + batch.bytes <= batch::MAX_BYTES => {
                        bytes += batch.bytes;
                        batches.push(batch);
                        replies.push(reply);
                    }
                    job => {
                        held = Some(job);
                        break;
                    }
                }
            }
            linger.begin(batches.iter().filter_map(|batch| batch.agent.as_deref()), Instant::now());
            let result = self.gather(batches).and_then(|group| self.commit(group));
            self.shared.queued.fetch_sub(bytes, Ordering::Relaxed);
            self.answer(result, replies);
        }
        self.finish();
    }

    fn gather(&mut self, batches: Vec<Encoded>) -> Result<Group, StoreError> {
        let mut group = Group::default();
        for batch in batches {
            for document in &batch.documents {
                let stored = (batch.agent.clone(), document.digest());
                if !self.documents.contains(&stored)
                    && group.documents.insert(stored)
                    && !self.shared.holds_document(batch.agent.as_deref(), document.digest())
                {
                    group.leaves.push(batch.document(document)?);
                }
            }
            group.leaves.extend(batch.leaves);
            group.lasts.push(group.leaves.len() - 1);
        }
        Ok(group)
    }

    /// Memory learns of the entries only once they are on disk.
    fn commit(&mut self, group: Group) -> Result<Vec<Committed>, StoreError> {
        let first = self.shared.log.size();
        self.make_room(first)?;
        let log = &self.shared.log;
        let hashes: Vec<_> = group.leaves.iter().map(|leaf| leaf.hash).collect();
        let size = first + hashes.len() as u64;
        let root = log.state.read().tree.root_after(&hashes);
        let checkpoint = Arc::new(Checkpoint::sign(log.id, size, root, &self.log_key));
        let tag = self.mac_key.as_ref().map(|key| key.tag(self.head.mac, checkpoint.note()));

        let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
        for leaf in &group.leaves {
            offsets.push(self.appender.length() + bytes.len() as u64);
            Frame { durable: first, body: Body::Entry(&leaf.bytes) }.encode(log.id, &mut bytes);
        }
        Frame { durable: first, body: Body::Seal { note: checkpoint.note(), tag } }.encode(log.id, &mut bytes);
        let began = Instant::now();
        self.appender.append(&bytes)?;
        crate::metrics::synced(group.leaves.len(), began.elapsed());
        self.appender.mark_synced(size);

        self.until_snapshot = self.until_snapshot.saturating_sub(bytes.len() as u64);
        self.note = Some(checkpoint.note().to_owned());
        self.head.mac = tag.map(|tag| tag.mac);
        if tag.is_none() {
            self.head.unproven = size;
        }
        Ok(self.publish(group, &hashes, &offsets, &checkpoint))
    }

    fn make_room(&mut self, size: u64) -> Result<(), StoreError> {
        let log = &self.shared.log;
        self.appender.prepare(size)?;
        if self.appender.is_full(self.segment_bytes) {
            // Only the last segment may have a torn end.
            self.appender.append(&[])?;
            let next = Appender::create(&log.folder, Header { log_id: log.id, first: size })?;
            log.state.write().roll(self.appender.length(), self.head.mac);
            self.appender = next;
        }
        Ok(())
    }

    fn publish(
        &mut self,
        mut group: Group,
        hashes: &[Digest],
        offsets: &[u64],
        checkpoint: &Arc<Checkpoint>,
    ) -> Vec<Committed> {
        let Shared { log, index, size, .. } = &*self.shared;
        let mut state = log.state.write();
        let first = state.tree.size();
        let leaves: Arc<[Digest]> = state.tree.tail().iter().chain(hashes).copied().collect();
        hashes.iter().zip(offsets).for_each(|(&hash, &offset)| state.push(hash, offset));
        group.leaves.iter().for_each(|leaf| state.note_stub(&leaf.entry.event));
        state.checkpoint = Some(checkpoint.clone());
        drop(state);
        index.add(group.leaves.iter().map(|leaf| (leaf.hash, &leaf.entry)));
        size.send_replace(checkpoint.size());

        group.leaves.iter().for_each(|leaf| self.head.standing.apply(&leaf.entry));
        if self.documents.len() >= REMEMBERED_DOCUMENTS {
            self.documents.clear();
        }
        self.documents.extend(group.documents);

        let committed = |&last: &usize| Committed {
            index: first + last as u64,
            hash: hashes[last],
            bytes: std::mem::take(&mut group.leaves[last].bytes),
            checkpoint: checkpoint.clone(),
            leaves: leaves.clone(),
        };
        group.lasts.iter().map(committed).collect()
    }

    fn answer(&mut self, result: Result<Vec<Committed>, StoreError>, replies: Vec<Reply>) {
        let failure = result.as_ref().err().map(StoreError::to_string);
        match (std::mem::replace(&mut *self.shared.failure.lock(), failure.clone()), failure) {
            (None, Some(failure)) => tracing::error!("calls are refused until the ledger can be written: {failure}"),
            (Some(_), None) => tracing::info!("the ledger can be written again"),
            _ => {}
        }
        match result {
            Ok(committed) => {
                replies.into_iter().zip(committed).for_each(|(reply, committed)| drop(reply.send(Ok(committed))));
                if self.until_snapshot == 0 {
                    self.snapshot();
                }
            }
            Err(error) => replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone())))),
        }
    }

    fn snapshot(&mut self) {
        let (Some(key), Some(note)) = (&self.mac_key, &self.note) else { return };
        let written = Snapshot::write(&self.shared.log, &self.head, note, key)
            .inspect_err(|error| tracing::warn!("the next start will take longer: {error}"));
        self.until_snapshot = (written.unwrap_or(0) * SNAPSHOT_RATIO).max(self.segment_bytes / 2);
    }

    fn finish(mut self) {
        if let Err(error) = self.appender.prepare(self.shared.log.size()).and_then(|()| self.appender.append(&[])) {
            tracing::warn!("while closing the ledger: {error}");
        }
        self.snapshot();
    }
}
