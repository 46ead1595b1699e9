//! What the batches of one log show, in whatever order they come. There is no I/O here.
//!
//! Each start of a daemon makes a new log key, so anyone can write a boot entry that carries a log on under a key of
//! their own. A log is therefore a tree of [`Branch`]es, and none shuts another out. An audit says which is genuine.

mod branch;
pub(crate) mod keys;
mod section;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ca2ad_ledger::{
    checkpoint::{self, Checkpoint},
    event::{Boot, StateKeyKind},
    stream::{Batch, Leaf},
};
use ca2ad_profile::extension::identity::LogId;

pub(crate) use self::section::{Section, split};
pub use self::{branch::Branch, section::event_among};

/// A branch's place in [`History::branches`]. Parents come first.
pub type BranchId = usize;

pub struct History {
    pub log_id: LogId,
    pub branches: Vec<Branch>,
    /// By the id of their log key.
    by_key: HashMap<u32, Vec<BranchId>>,
    /// Batches that came early: by the key that they wait for, then the size that it must reach and their ticket.
    waiting: BTreeMap<u32, BTreeSet<(u64, u64)>>,
    /// The tickets of those whose turn has come.
    ready: Vec<u64>,
}

/// A branch at which a whole history ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub branch: BranchId,
    /// No run on the way to its end could be a stranger's where that would show.
    pub is_vouched: bool,
}

/// Each holds a checkpoint that the log key of its branch signed.
pub enum Event<'a> {
    /// The next leaves of a branch, from `first` up to the checkpoint.
    Entries { branch: BranchId, first: u64, leaves: &'a [Leaf<'a>], checkpoint: &'a Checkpoint },
    /// An entry that came before as only a hash. Anyone can prune a batch, so that must not hide the entry.
    Filled { branch: BranchId, index: u64, entry: &'a [u8], checkpoint: &'a Checkpoint },
    /// A checkpoint that cannot be placed. Either it `conflicts` with every branch of its key, and what led up to it
    /// is not at hand, or it is too far behind to compare.
    Stray { branch: BranchId, checkpoint: &'a Checkpoint, conflicts: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Duplicate,
    Taken,
    /// Offer it again when [`History::take_ready`] gives its ticket.
    Early,
    Forged,
}

impl History {
    pub fn new(log_id: LogId) -> Self {
        Self { log_id, branches: Vec::new(), by_key: HashMap::new(), waiting: BTreeMap::new(), ready: Vec::new() }
    }

    /// `ticket` is the caller's way to find the batch again. `each` sees the history with the event in it.
    pub fn offer(&mut self, batch: &Batch, ticket: u64, each: &mut impl FnMut(&Self, Event)) -> Outcome {
        let Some(sections) = split(batch).filter(|_| batch.log_id == self.log_id) else {
            return Outcome::Forged;
        };
        let mut outcome = Outcome::Duplicate;
        for section in &sections {
            outcome = outcome.max(self.place(section, ticket, each));
            if outcome > Outcome::Taken {
                break;
            }
        }
        outcome
    }

    pub fn take_ready(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.ready)
    }

    /// How many batches wait for entries that have not come. One under an unknown key may be a forgery.
    pub fn waiting(&self) -> usize {
        self.waiting.values().map(BTreeSet::len).sum()
    }

    /// The best vouched for comes first. An honest log has one, unless it got new identities though it had a state key.
    /// Entries that come later can change who vouches.
    pub fn heads(&self) -> Vec<Head> {
        let mut is_head = vec![true; self.branches.len()];
        let mut breaks = Vec::<usize>::new();
        for (id, branch) in self.branches.iter().enumerate() {
            let is_break = id > 0 && self.is_break(branch);
            breaks.push(branch.parent.map_or(0, |parent| breaks[parent]) + usize::from(is_break));
            if let Some(parent) = branch.parent.filter(|parent| self.branches[*parent].size() == branch.first) {
                is_head[parent] &= is_break;
            }
        }
        let mut heads: Vec<_> = (0..self.branches.len()).filter(|id| is_head[*id]).collect();
        heads.sort_by_key(|id| breaks[*id]);
        heads.into_iter().map(|branch| Head { branch, is_vouched: breaks[branch] == 0 }).collect()
    }

    /// Whether a run needs the word of the log's identities and lacks it. It needs none after a run with no lasting
    /// identities. A later start from entry 0 needs that of the first, which is branch 0.
    fn is_break(&self, branch: &Branch) -> bool {
        let before = |branch: &Branch| Some((&self.branches[branch.parent?], branch.first));
        let last = before(branch);
        if last.is_some_and(|(last, _)| {
            last.boot.log_key == branch.boot.log_key || last.boot.state_key == StateKeyKind::None
        }) {
            return false;
        }
        let runs = std::iter::successors(last.or(Some((&self.branches[0], 0))), |(branch, _)| before(branch));
        !keys::vouches_for(runs.flat_map(|(branch, end)| keys::before(&branch.keys, end)), &branch.boot, &[])
    }

    /// The branches that lead to this one's end, from the first, each with the index at which the next takes over.
    pub fn path(&self, id: BranchId) -> Vec<(BranchId, u64)> {
        let last = (id, self.branches[id].size());
        let before = |(id, _): &(BranchId, u64)| Some((self.branches[*id].parent?, self.branches[*id].first));
        let mut path: Vec<_> = std::iter::successors(Some(last), before).collect();
        path.reverse();
        path
    }

    fn place(&mut self, section: &Section, ticket: u64, each: &mut impl FnMut(&Self, Event)) -> Outcome {
        let Some(key_id) = checkpoint::signer_id(&section.note) else { return Outcome::Forged };
        let (first, end) = (section.before.size(), section.end());
        let Some((kin, checkpoint)) = self.signers(&section.note) else {
            return match &section.boot {
                Some(boot) => self.start_run(section, boot, ticket, each),
                None if self.by_key.contains_key(&key_id) => Outcome::Forged,
                None => self.wait(key_id, first, ticket),
            };
        };
        let find = |fits: &dyn Fn(&Branch) -> bool| kin.iter().copied().find(|id| fits(&self.branches[*id]));
        if let Some(id) = find(&|branch| branch.root_at(end) == Some(checkpoint.root())) {
            return self.fill(id, section, &checkpoint, each);
        }
        if let Some(id) = find(&|branch| section.root_at(branch.size()) == Some(branch.checkpoint.root())) {
            self.fill(id, section, &checkpoint, each);
            return self.extend(id, section, checkpoint, each);
        }
        // One key has signed two histories, as the copies of a running guest would.
        if let Some(id) = find(&|branch| branch.root_at(first) == Some(section.before.root())) {
            let twin = self.branches[id].twin(id, section.before.clone());
            let twin = self.add(twin);
            return self.extend(twin, section, checkpoint, each);
        }
        if let Some(id) = find(&|branch| branch.size() < first) {
            self.branches[id].signed_size = self.branches[id].signed_size.max(end);
            return self.wait(key_id, first, ticket);
        }
        let behind = find(&|branch| end < branch.size() && branch.root_at(end).is_none());
        each(
            self,
            Event::Stray { branch: behind.unwrap_or(kin[0]), checkpoint: &checkpoint, conflicts: behind.is_none() },
        );
        match behind {
            Some(id) => self.fill(id, section, &checkpoint, each),
            None => Outcome::Taken,
        }
    }

    fn start_run(
        &mut self,
        section: &Section,
        boot: &Boot,
        ticket: u64,
        each: &mut impl FnMut(&Self, Event),
    ) -> Outcome {
        let Ok(checkpoint) = Checkpoint::verify(&section.note, self.log_id, boot.log_key) else {
            return Outcome::Forged;
        };
        let (first, root) = (section.before.size(), section.before.root());
        let mut parent = None;
        if let Some(inherited) = &boot.inherited {
            let Some(key_id) = checkpoint::signer_id(&inherited.checkpoint) else { return Outcome::Forged };
            let Some((kin, inherited)) = self.signers(&inherited.checkpoint) else {
                return if self.by_key.contains_key(&key_id) {
                    Outcome::Forged
                } else {
                    self.wait(key_id, first, ticket)
                };
            };
            let find = |fits: &dyn Fn(&Branch) -> bool| kin.iter().copied().find(|id| fits(&self.branches[*id]));
            parent = find(&|branch| branch.root_at(first) == Some(root));
            if parent.is_none() && find(&|branch| branch.size() < first).is_some() {
                return self.wait(key_id, first, ticket);
            }
            // Too far behind to compare, but the parent's key signed it.
            parent = parent.or_else(|| find(&|branch| branch.first <= first && branch.root_at(first).is_none()));
            if parent.is_none() {
                each(self, Event::Stray { branch: kin[0], checkpoint: &inherited, conflicts: true });
                return Outcome::Taken;
            }
        }
        let branch = Branch::of_run(parent, section, boot, checkpoint.clone());
        let id = self.add(branch);
        self.extend(id, section, checkpoint, each)
    }

    /// The branches whose key signed the note.
    fn signers(&self, note: &str) -> Option<(Vec<BranchId>, Checkpoint)> {
        let candidates = self.by_key.get(&checkpoint::signer_id(note)?)?;
        let key_of = |id: &BranchId| self.branches[*id].boot.log_key;
        let keys: BTreeSet<_> = candidates.iter().map(key_of).collect();
        let (key, checkpoint) =
            keys.into_iter().find_map(|key| Some((key, Checkpoint::verify(note, self.log_id, key).ok()?)))?;
        Some((candidates.iter().copied().filter(|id| key_of(id) == key).collect(), checkpoint))
    }

    fn add(&mut self, branch: Branch) -> BranchId {
        let id = self.branches.len();
        self.by_key.entry(checkpoint::log_key_id(self.log_id, branch.boot.log_key)).or_default().push(id);
        self.branches.push(branch);
        id
    }

    fn wait(&mut self, key_id: u32, size: u64, ticket: u64) -> Outcome {
        self.waiting.entry(key_id).or_default().insert((size, ticket));
        Outcome::Early
    }

    fn extend(
        &mut self,
        id: BranchId,
        section: &Section,
        checkpoint: Checkpoint,
        each: &mut impl FnMut(&Self, Event),
    ) -> Outcome {
        let branch = &mut self.branches[id];
        let first = branch.size();
        let from = (first - section.before.size()) as usize;
        branch.extend(&section.leaves[from..], &section.hashes[from..], checkpoint);
        let (key_id, size) = (checkpoint::log_key_id(self.log_id, branch.boot.log_key), branch.size());
        if let Some(waiting) = self.waiting.get_mut(&key_id) {
            let due = waiting.extract_if(..(size + 1, 0), |_| true).map(|(_, ticket)| ticket);
            self.ready.extend(due);
        }
        let checkpoint = &self.branches[id].checkpoint;
        each(self, Event::Entries { branch: id, first, leaves: &section.leaves[from..], checkpoint });
        Outcome::Taken
    }

    fn fill(
        &mut self,
        id: BranchId,
        section: &Section,
        checkpoint: &Checkpoint,
        each: &mut impl FnMut(&Self, Event),
    ) -> Outcome {
        let mut outcome = Outcome::Duplicate;
        for (index, leaf) in (section.before.size()..).zip(section.leaves) {
            if let Leaf::Entry(entry) = leaf
                && self.branches[id].fill(index, entry)
            {
                each(self, Event::Filled { branch: id, index, entry, checkpoint });
                outcome = Outcome::Taken;
            }
        }
        outcome
    }
}
