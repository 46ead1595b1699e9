//! The one history that a witness has accepted of a log, and what a new section shows against it.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use ca2ad_ledger::{checkpoint::Checkpoint, event::Boot, stream::Leaf};
use ca2ad_profile::{crypto::PublicKey, extension::identity::LogId};
use serde::{Deserialize, Serialize};

use super::{files, tree::Tree};
use crate::history::{
    Section,
    keys::{self, Keys},
};

const STATE_FILE: &str = "state.json";

pub struct Log {
    pub id: LogId,
    folder: PathBuf,
    /// Absent until its first entry has come.
    pub checkpoint: Option<Checkpoint>,
    /// By index. The folder has each one's entry too, for proofs.
    pub(super) keys: BTreeMap<u64, Keys>,
    /// It has contradicted itself, and is followed no further.
    pub has_alarm: bool,
}

#[derive(Serialize, Deserialize)]
struct State {
    checkpoint: String,
    keys: BTreeMap<u64, Keys>,
    alarm: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Known,
    /// The log has grown, or an entry about keys has come that was only a hash.
    Taken,
    /// It starts past the log's end.
    Early,
    Forged,
    /// A run for which no identity of the log has signed. Anyone can write such a boot entry.
    Unvouched,
    /// The log's own keys have signed another history.
    Conflict,
    /// A new log, at a witness that has its limit of them.
    NoRoom,
}

impl Log {
    pub fn new(logs: &Path, id: LogId) -> Self {
        Self { id, folder: logs.join(id.to_string()), checkpoint: None, keys: BTreeMap::new(), has_alarm: false }
    }

    /// With no state file, nothing of it was ever cosigned.
    pub fn load(logs: &Path, id: LogId) -> io::Result<Self> {
        let mut log = Self::new(logs, id);
        let path = log.folder.join(STATE_FILE);
        let Some(State { checkpoint, keys, alarm }) = files::read_state(&path)? else { return Ok(log) };
        (log.keys, log.has_alarm) = (keys, alarm);
        log.checkpoint = log.signed_by_last_run(&checkpoint);
        let tree = log.tree()?;
        match &log.checkpoint {
            Some(checkpoint) if tree.root(checkpoint.size()).ok() == Some(checkpoint.root()) => Ok(log),
            _ => Err(files::damaged(&path, "its checkpoint does not fit its keys and its tree")),
        }
    }

    /// What the state file names reaches the disk first.
    pub fn save(&self) -> io::Result<()> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        self.tree()?.sync()?;
        let state = State { checkpoint: checkpoint.note().to_owned(), keys: self.keys.clone(), alarm: self.has_alarm };
        files::write_state(&self.folder.join(STATE_FILE), &state)
    }

    pub fn size(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, Checkpoint::size)
    }

    /// `trusted` may vouch for a run of any log.
    pub fn take(&mut self, section: &Section, trusted: &[PublicKey]) -> io::Result<Verdict> {
        let (first, size) = (section.before.size(), self.size());
        if first > size {
            return Ok(Verdict::Early);
        }
        let shared = section.end().min(size);
        if size > 0 && section.root_at(shared) != Some(self.tree()?.root(shared)?) {
            return Ok(self.judge_rival(section, trusted));
        }
        if section.end() <= size {
            return Ok(if self.learn_keys(section)? { Verdict::Taken } else { Verdict::Known });
        }
        let checkpoint = match section.boot.as_deref().filter(|_| first == size) {
            None => self.signed_by_last_run(&section.note),
            Some(boot) if size > 0 && !self.vouches_for(boot, first, trusted) => return Ok(Verdict::Unvouched),
            Some(boot) => Checkpoint::verify(&section.note, self.id, boot.log_key).ok(),
        };
        let Some(checkpoint) = checkpoint else { return Ok(Verdict::Forged) };
        if size == 0 {
            files::make_folder(&self.folder)?;
        }
        self.tree()?.append(size, &section.hashes[(size - first) as usize..])?;
        self.learn_keys(section)?;
        self.checkpoint = Some(checkpoint);
        Ok(Verdict::Taken)
    }

    pub(super) fn tree(&self) -> io::Result<Tree> {
        Tree::open(&self.folder.join("tree"))
    }

    pub(super) fn entry(&self, index: u64) -> io::Result<Vec<u8>> {
        fs::read(self.entry_file(index))
    }

    /// For a section that is of another history than ours.
    fn judge_rival(&self, section: &Section, trusted: &[PublicKey]) -> Verdict {
        let is_signed_by = |note: &str, key| Checkpoint::verify(note, self.id, key).is_ok();
        let is_ours = |note: &str| self.log_keys().any(|key| is_signed_by(note, key));
        match &section.boot {
            _ if is_ours(&section.note) => Verdict::Conflict,
            Some(boot) if !is_signed_by(&section.note, boot.log_key) => Verdict::Forged,
            Some(boot) if self.vouches_for(boot, section.before.size(), trusted) => Verdict::Conflict,
            Some(_) => Verdict::Unvouched,
            None => Verdict::Forged,
        }
    }

    /// Whether an identity that the log had before this index has signed for the run's key.
    fn vouches_for(&self, boot: &Boot, index: u64, trusted: &[PublicKey]) -> bool {
        keys::vouches_for(keys::before(&self.keys, index), boot, trusted)
    }

    fn log_keys(&self) -> impl Iterator<Item = PublicKey> {
        self.keys.values().rev().filter_map(|keys| keys.log_key)
    }

    fn signed_by_last_run(&self, note: &str) -> Option<Checkpoint> {
        Checkpoint::verify(note, self.id, self.log_keys().next()?).ok()
    }

    /// For a section that is in our tree, before its checkpoint becomes ours. Returns whether anything was new.
    fn learn_keys(&mut self, section: &Section) -> io::Result<bool> {
        let (before, size) = (self.keys.len(), self.size());
        for (index, leaf) in (section.before.size()..).zip(section.leaves) {
            if let Leaf::Entry(bytes) = leaf
                && !self.keys.contains_key(&index)
                && let Some(keys) = Keys::of(bytes)
                // A boot entry that came as a hash started no run: the last run's key signed past it.
                && (keys.log_key.is_none() || index >= size)
            {
                files::write_durably(&self.entry_file(index), bytes)?;
                self.keys.insert(index, keys);
            }
        }
        Ok(self.keys.len() > before)
    }

    fn entry_file(&self, index: u64) -> PathBuf {
        self.folder.join(format!("{index}.entry"))
    }
}
