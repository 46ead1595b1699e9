//! An operator who holds every key, and so can write what a daemon would or what no daemon would.

mod calls;

use std::{io::Write, sync::Arc};

use ca2ad_audit::bundle::Writer;
use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    event::{AgentKeys, Boot, Custody, Event, Inherited, StateKeyKind},
    frontier::Frontier,
    receipt::{Endorsement, Receipt},
    stream::{Batch, Leaf, Message},
};
use ca2ad_profile::{
    challenge::Challenges,
    crypto::{ChannelSecret, Digest, PublicKey, SecretKey, SigningKey, random},
    extension::identity::{LogId, Run},
    offer::Assurance,
    policy::Policy,
};
pub use calls::{Ask, Decided, Sent};
use serde_json::Value;
use tlog_tiles::{Hash, HashReader};

use crate::{now, strings};

/// A clone has the same keys and the same ledger so far.
#[derive(Clone)]
pub struct Scribe {
    pub name: String,
    pub identity: Arc<SigningKey>,
    pub channel: Arc<ChannelSecret>,
    pub log_key: Arc<SigningKey>,
    pub log_id: LogId,
    /// Each entry is a millisecond after the last.
    pub time_ms: u64,
    pub gives_receipts: bool,
    /// The leaves that have not been drained.
    leaves: Vec<Vec<u8>>,
    tree: Tree,
    boot_entry: Digest,
    policy: Arc<Policy>,
    challenges: Arc<Challenges>,
    /// Only the latest few, as in a daemon whose index is being rebuilt.
    documents: Vec<Digest>,
}

#[derive(Clone, Default)]
struct Tree {
    size: u64,
    hashes: Vec<Hash>,
}

impl Scribe {
    /// A node with one agent, which serves these capabilities.
    pub fn new(name: &str, serves: &[&str]) -> Self {
        let mut scribe = Self {
            name: name.to_owned(),
            identity: SigningKey::generate().into(),
            channel: ChannelSecret::generate().into(),
            log_key: SigningKey::generate().into(),
            log_id: LogId(random()),
            time_ms: now() * 1000,
            gives_receipts: true,
            leaves: Vec::new(),
            tree: Tree::default(),
            boot_entry: Digest([0; 32]),
            policy: Policy::allow_list(strings(serves)).into(),
            challenges: Challenges::new(SecretKey::generate()).into(),
            documents: Vec::new(),
        };
        scribe.boot(|_| {});
        scribe
    }

    pub fn key(&self) -> PublicKey {
        self.identity.public()
    }

    pub fn size(&self) -> u64 {
        self.tree.size
    }

    /// Starts a run under a new log key. `adjust` gets its entry last.
    pub fn boot(&mut self, adjust: impl FnOnce(&mut Boot)) {
        let checkpoint = (self.size() > 0).then(|| self.checkpoint().note().to_owned());
        self.log_key = SigningKey::generate().into();
        let mut boot = Boot {
            administrator: None,
            version: "0.1.0".to_owned(),
            log_id: self.log_id,
            log_key: self.log_key.public(),
            assurance: Assurance::Software,
            state_key: StateKeyKind::File,
            config_digest: Digest::of(b"config"),
            agents: [(self.name.clone(), self.signed_keys())].into(),
            inherited: checkpoint.map(|checkpoint| Inherited { checkpoint, authenticated: true }),
            set_aside_bytes: None,
            evidence: None,
        };
        adjust(&mut boot);
        self.boot_entry = self.push(&Entry::new(self.time_ms, None, Event::Boot(boot.into())));
    }

    /// Returns the entry's hash.
    pub fn append(&mut self, event: Event) -> Digest {
        self.push(&Entry::new(self.time_ms, Some(self.name.clone()), event))
    }

    /// Adds any bytes as a leaf, and returns their hash.
    pub fn append_bytes(&mut self, bytes: Vec<u8>) -> Digest {
        let hash = leaf_hash(&bytes);
        let stored = tlog_tiles::stored_hashes_for_record_hash(self.tree.size, Hash(hash.0), &self.tree);
        self.tree.hashes.extend(stored.expect("the tree has every hash"));
        self.tree.size += 1;
        self.time_ms += 1;
        self.leaves.push(bytes);
        hash
    }

    /// Changes history. Entries that are left alone keep their bytes.
    pub fn rewrite(&mut self, change: impl FnOnce(&mut Vec<Entry>)) {
        let mut entries =
            self.leaves.drain(..).map(|bytes| Entry::from_bytes(&bytes).expect("it reads back")).collect();
        change(&mut entries);
        self.tree = Tree::default();
        self.documents.clear();
        for entry in &entries {
            self.push(entry);
        }
    }

    pub fn bundle(&self) -> Vec<u8> {
        self.pruned(|_, _| true)
    }

    /// A bundle that shows the entries which `shows` picks by index and kind.
    pub fn pruned(&self, shows: impl Fn(usize, &str) -> bool) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), self.log_id).expect("memory takes it");
        for (index, bytes) in self.leaves.iter().enumerate() {
            if shows(index, Entry::from_bytes(bytes).map_or("", |entry| entry.event.kind())) {
                writer.entry(bytes).expect("memory takes it");
            } else {
                writer.prune(1, leaf_hash(bytes));
            }
        }
        writer.finish(self.checkpoint().note()).expect("memory takes it")
    }

    /// The stream's message with the entries from `first` on.
    pub fn batch(&self, first: u64) -> Vec<u8> {
        let ((earlier, later), mut before) = (self.leaves.split_at(first as usize), Frontier::default());
        earlier.iter().for_each(|bytes| before.push(leaf_hash(bytes)));
        let (leaves, checkpoint) = (later.iter().map(|bytes| Leaf::Entry(bytes)).collect(), self.checkpoint());
        Message::Batch(Batch { log_id: self.log_id, before, leaves, note: checkpoint.note() }).encode()
    }

    /// Moves the entries so far into a bundle that is too large for memory.
    pub fn drain(&mut self, to: &mut Writer<impl Write>) {
        self.leaves.drain(..).for_each(|bytes| to.entry(&bytes).expect("the bundle is written"));
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let root = tlog_tiles::tree_hash(self.size(), &self.tree).expect("the tree has every hash");
        Checkpoint::sign(self.log_id, self.size(), Digest(root.0), &self.log_key)
    }

    pub fn signed_keys(&self) -> AgentKeys {
        let (identity, channel, policy_digest) = (self.key(), self.channel.public(), self.policy.digest());
        let keys = AgentKeys {
            payment: None,
            identity,
            custody: Custody::OperatorVisible,
            channel,
            policy_digest,
            signature: None,
        };
        AgentKeys { signature: Some(self.identity.sign(&keys.statement(self.log_id, self.log_key.public()))), ..keys }
    }

    /// For the last entry.
    pub fn receipt(&self) -> Value {
        let index = self.size() - 1;
        let proof = tlog_tiles::prove_record(self.size(), index, &self.tree).expect("the tree has every hash");
        let (proof, entry) =
            (proof.iter().map(|hash| Digest(hash.0)).collect(), self.leaves.last().expect("there is an entry"));
        Receipt::new(entry, index, proof, &self.checkpoint(), &Endorsement::sign(&self.identity, self.run())).to_value()
    }

    fn run(&self) -> Run {
        Run { log_id: self.log_id, log_key: self.log_key.public(), boot_entry: self.boot_entry }
    }

    fn push(&mut self, entry: &Entry) -> Digest {
        self.append_bytes(entry.to_bytes().expect("the entry is not too large"))
    }
}

impl HashReader for Tree {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(indexes.iter().map(|&index| self.hashes[index as usize]).collect())
    }
}
