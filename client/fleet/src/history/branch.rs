//! One run of a daemon, as far as the stream shows it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use ca2ad_ledger::{checkpoint::Checkpoint, event::Boot, frontier::Frontier, stream::Leaf};
use ca2ad_profile::crypto::Digest;

use super::{BranchId, Section, keys::Keys};

/// How many entries back a repeated checkpoint can be compared.
const RECENT: usize = 1024;

pub struct Branch {
    /// It holds the entries before `first`, and may hold others from there on: that is a rollback or a fork.
    /// A parent with the same log key has signed two histories.
    pub parent: Option<BranchId>,
    pub first: u64,
    pub boot: Arc<Boot>,
    /// The leaf hash of the boot entry.
    pub boot_entry: Digest,
    /// The latest, for all of its entries.
    pub checkpoint: Checkpoint,
    /// The largest size that its key is known to have signed. It is above the checkpoint's if entries are missing.
    pub signed_size: u64,
    /// What its own entries say of keys, by index.
    pub(super) keys: BTreeMap<u64, Keys>,
    /// The log before `recent`.
    base: Frontier,
    recent: VecDeque<Digest>,
    /// Where each stretch of leaves that came as hashes starts, and where it ends.
    pruned: BTreeMap<u64, u64>,
}

impl Branch {
    /// It has no entry yet.
    pub(super) fn of_run(parent: Option<BranchId>, section: &Section, boot: &Boot, checkpoint: Checkpoint) -> Self {
        Self {
            parent,
            first: section.before.size(),
            boot: Arc::new(boot.clone()),
            boot_entry: section.hashes[0],
            signed_size: 0,
            checkpoint,
            keys: BTreeMap::new(),
            base: section.before.clone(),
            recent: VecDeque::new(),
            pruned: BTreeMap::new(),
        }
    }

    /// The same run, going another way after `base`. It has no entry yet.
    pub(super) fn twin(&self, id: BranchId, base: Frontier) -> Self {
        Self {
            parent: Some(id),
            first: base.size(),
            boot: self.boot.clone(),
            boot_entry: self.boot_entry,
            signed_size: 0,
            checkpoint: self.checkpoint.clone(),
            keys: BTreeMap::new(),
            base,
            recent: VecDeque::new(),
            pruned: BTreeMap::new(),
        }
    }

    pub fn size(&self) -> u64 {
        self.base.size() + self.recent.len() as u64
    }

    /// `None` beyond its end, and far before that.
    pub fn root_at(&self, size: u64) -> Option<Digest> {
        (self.base.size()..=self.size()).contains(&size).then(|| {
            if size == self.checkpoint.size() {
                return self.checkpoint.root();
            }
            let mut tree = self.base.clone();
            self.recent.iter().take((size - tree.size()) as usize).for_each(|hash| tree.push(*hash));
            tree.root()
        })
    }

    pub(super) fn extend(&mut self, leaves: &[Leaf], hashes: &[Digest], checkpoint: Checkpoint) {
        for (index, leaf) in (self.size()..).zip(leaves) {
            match leaf {
                Leaf::Entry(bytes) => self.learn_keys(index, bytes),
                Leaf::Archived(_) => match self.pruned.last_entry().filter(|last| *last.get() == index) {
                    Some(mut last) => *last.get_mut() += 1,
                    None => drop(self.pruned.insert(index, index + 1)),
                },
            }
        }
        for hash in hashes {
            if let Some(oldest) = (self.recent.len() == RECENT).then(|| self.recent.pop_front()).flatten() {
                self.base.push(oldest);
            }
            self.recent.push_back(*hash);
        }
        self.signed_size = self.signed_size.max(checkpoint.size());
        self.checkpoint = checkpoint;
    }

    /// Whether only the hash of this entry had come.
    pub(super) fn fill(&mut self, index: u64, entry: &[u8]) -> bool {
        let Some((&start, &end)) = self.pruned.range(..=index).next_back().filter(|(_, end)| index < **end) else {
            return false;
        };
        self.pruned.remove(&start);
        self.pruned.extend([(start, index), (index + 1, end)].into_iter().filter(|(start, end)| start < end));
        self.learn_keys(index, entry);
        true
    }

    fn learn_keys(&mut self, index: u64, entry: &[u8]) {
        // A boot entry anywhere else came as a hash at first, and started no run.
        let keys = Keys::of(entry).filter(|keys| keys.log_key.is_none() || index == self.first);
        self.keys.extend(keys.map(|keys| (index, keys)));
    }
}
