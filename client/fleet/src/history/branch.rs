//! One run of a daemon, as far as the stream shows it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    event::{AgentKeys, Boot, Config, Event, Rekey},
    frontier::Frontier,
    stream::Leaf,
};
use ca2ad_profile::crypto::{Digest, PublicKey};

use super::{BranchId, Section, event_among};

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
    /// An identity that the parent lists has signed for this log key. A stranger cannot have that.
    pub is_vouched: bool,
    /// The latest, for all of its entries.
    pub checkpoint: Checkpoint,
    /// The largest size that its key is known to have signed. It is above the checkpoint's if entries are missing.
    pub signed_size: u64,
    /// Every identity that its entries list.
    identities: BTreeSet<PublicKey>,
    /// The log before `recent`.
    base: Frontier,
    recent: VecDeque<Digest>,
    /// Where each stretch of leaves that came as hashes starts, and where it ends.
    pruned: BTreeMap<u64, u64>,
}

impl Branch {
    /// It has no entry yet.
    pub(super) fn of_run(
        parent: Option<(BranchId, &Self)>,
        section: &Section,
        boot: &Boot,
        checkpoint: Checkpoint,
    ) -> Self {
        let vouches = |keys: &AgentKeys| {
            let statement = keys.statement(boot.log_id, boot.log_key);
            parent.is_some_and(|(_, parent)| parent.identities.contains(&keys.identity))
                && keys.signature.is_some_and(|signature| keys.identity.verifies(&statement, &signature))
        };
        Self {
            parent: parent.map(|(id, _)| id),
            first: section.before.size(),
            boot: Arc::new(boot.clone()),
            boot_entry: section.hashes[0],
            is_vouched: boot.agents.values().any(vouches),
            signed_size: 0,
            checkpoint,
            identities: boot.agents.values().map(|keys| keys.identity).collect(),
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
            is_vouched: true,
            signed_size: 0,
            checkpoint: self.checkpoint.clone(),
            identities: self.identities.clone(),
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
                Leaf::Entry(bytes) => self.learn_identities(bytes),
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
        self.learn_identities(entry);
        true
    }

    fn learn_identities(&mut self, entry: &[u8]) {
        match event_among(entry, &["config", "rekey", "rotation"]) {
            Some(Event::Config(Config { agents, .. }) | Event::Rekey(Rekey { agents, .. })) => {
                self.identities.extend(agents.values().map(|keys| keys.identity));
            }
            Some(Event::Rotation(rotation)) => drop(self.identities.insert(rotation.keys.identity)),
            _ => {}
        }
    }
}
