//! The one history that a witness has accepted of a log, and what a new section shows against it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    event::{AgentKeys, Boot, Config, Event, Rekey},
    stream::Leaf,
};
use ca2ad_profile::{crypto::PublicKey, extension::identity::LogId};
use serde::{Deserialize, Serialize};

use super::{files, tree::Tree};
use crate::history::{Section, event_among};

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

/// What one entry says of the log's keys.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Keys {
    /// Of the run that it starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    log_key: Option<PublicKey>,
    identities: Vec<PublicKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retired: Option<PublicKey>,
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
        let mut identities: BTreeSet<PublicKey> = BTreeSet::new();
        for keys in self.keys.range(..index).map(|(_, keys)| keys) {
            identities.extend(&keys.identities);
            keys.retired.inspect(|retired| _ = identities.remove(retired));
        }
        identities.extend(trusted);
        boot.agents.values().filter(|keys| identities.contains(&keys.identity)).any(|keys| {
            let statement = keys.statement(self.id, boot.log_key);
            keys.signature.is_some_and(|signature| keys.identity.verifies(&statement, &signature))
        })
    }

    fn log_keys(&self) -> impl Iterator<Item = PublicKey> {
        self.keys.values().rev().filter_map(|keys| keys.log_key)
    }

    fn signed_by_last_run(&self, note: &str) -> Option<Checkpoint> {
        Checkpoint::verify(note, self.id, self.log_keys().next()?).ok()
    }

    /// For a section that is in our tree. Returns whether anything was new.
    fn learn_keys(&mut self, section: &Section) -> io::Result<bool> {
        let before = self.keys.len();
        for (index, leaf) in (section.before.size()..).zip(section.leaves) {
            if let Leaf::Entry(bytes) = leaf
                && !self.keys.contains_key(&index)
                && let Some(keys) = Keys::of(bytes)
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

impl Keys {
    pub(super) fn of(entry: &[u8]) -> Option<Self> {
        let listed = |agents: &BTreeMap<_, AgentKeys>| agents.values().map(|keys| keys.identity).collect();
        Some(match event_among(entry, &["boot", "config", "rekey", "rotation"])? {
            Event::Boot(boot) => Self { log_key: Some(boot.log_key), identities: listed(&boot.agents), retired: None },
            Event::Config(Config { agents, .. }) | Event::Rekey(Rekey { agents, .. }) => {
                Self { identities: listed(&agents), ..Self::default() }
            }
            Event::Rotation(rotation) => Self {
                log_key: None,
                identities: vec![rotation.keys.identity],
                retired: Some(rotation.previous_identity),
            },
            _ => return None,
        })
    }
}
