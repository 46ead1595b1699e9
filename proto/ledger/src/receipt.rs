//! A portable proof that an agent's log holds an entry.

use ca2ad_profile::{
    crypto::{Digest, PublicKey, Signature, SigningKey},
    extension::identity::Run,
    json,
    text::quoted,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tlog_tiles::Hash;

use crate::{
    checkpoint::{Checkpoint, CheckpointError},
    entry::{Entry, leaf_hash},
    event::{Decision, Event},
};

pub const VERSION: u64 = 1;
pub const MAX_BYTES: usize = 1 << 20;

/// A receipt as it travels. Only a [`VerifiedReceipt`] proves anything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    version: u64,
    entry: String,
    index: u64,
    proof: Vec<Digest>,
    checkpoint: String,
    endorsement: Endorsement,
}

/// An agent's word that a run's log key speaks for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endorsement {
    #[serde(flatten)]
    statement: Statement,
    signature: Signature,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Statement {
    identity: PublicKey,
    #[serde(flatten)]
    run: Run,
}

/// Says nothing of whose the identity is, or of what the entry is about: the holder checks those.
#[derive(Debug, Clone, PartialEq)]
pub struct VerifiedReceipt {
    entry: Entry,
    hash: Digest,
    index: u64,
    proof: Vec<Digest>,
    statement: Statement,
    checkpoint: Checkpoint,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReceiptError {
    #[error("the receipt is over the limit of {MAX_BYTES} bytes")]
    TooLarge,
    #[error("the receipt has format version {0}, and this release reads version {VERSION}")]
    Version(u64),
    #[error("the receipt is malformed: {}", quoted(.0))]
    Malformed(String),
    #[error("the identity key did not sign the receipt's endorsement")]
    Endorsement,
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error("the receipt's proof does not lead from its entry to its checkpoint")]
    Inclusion,
    #[error("the receipt's entry cannot be read: {}", quoted(.0))]
    Entry(String),
}

impl Receipt {
    pub fn new(
        entry: &[u8],
        index: u64,
        proof: Vec<Digest>,
        checkpoint: &Checkpoint,
        endorsement: &Endorsement,
    ) -> Self {
        Self {
            version: VERSION,
            entry: String::from_utf8_lossy(entry).into_owned(),
            index,
            proof,
            checkpoint: checkpoint.note().to_owned(),
            endorsement: endorsement.clone(),
        }
    }

    pub fn to_value(&self) -> Value {
        json::to_value(self)
    }

    /// Ignores members that a later release added.
    pub fn verify(value: &Value) -> Result<VerifiedReceipt, ReceiptError> {
        let Self { entry, index, proof, checkpoint, endorsement, .. } = Self::read(value)?;
        let Endorsement { statement, signature } = endorsement;
        if !statement.identity.verifies(&statement.signed_bytes(), &signature) {
            return Err(ReceiptError::Endorsement);
        }
        let checkpoint = Checkpoint::verify(&checkpoint, statement.run.log_id, statement.run.log_key)?;
        let hash = leaf_hash(entry.as_bytes());
        if !checkpoint.includes(index, hash, &proof) {
            return Err(ReceiptError::Inclusion);
        }
        // A duplicate key would let one leaf say different things to different readers.
        json::parse(entry.as_bytes(), MAX_BYTES).map_err(|cause| ReceiptError::Entry(cause.to_string()))?;
        let entry = Entry::from_bytes(entry.as_bytes()).map_err(|cause| ReceiptError::Entry(cause.to_string()))?;
        Ok(VerifiedReceipt { entry, hash, index, proof, statement, checkpoint })
    }

    fn read(value: &Value) -> Result<Self, ReceiptError> {
        if json::to_bytes(value).len() > MAX_BYTES {
            return Err(ReceiptError::TooLarge);
        }
        match value["version"].as_u64() {
            Some(VERSION) => Self::deserialize(value).map_err(|cause| ReceiptError::Malformed(cause.to_string())),
            Some(version) => Err(ReceiptError::Version(version)),
            None => Err(ReceiptError::Malformed("expected an object with a version".to_owned())),
        }
    }
}

impl Endorsement {
    pub fn sign(identity: &SigningKey, run: Run) -> Self {
        let statement = Statement { identity: identity.public(), run };
        Self { signature: identity.sign(&statement.signed_bytes()), statement }
    }
}

impl Statement {
    fn signed_bytes(&self) -> Vec<u8> {
        json::tagged("ca2ad/log-key/v1", self)
    }
}

impl VerifiedReceipt {
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    /// The entry, if it is a refusal with this code, or an admission and there is no code.
    pub fn decision(&self, refused_with: Option<&str>) -> Option<&Decision> {
        match (&self.entry.event, refused_with) {
            (Event::Admission(decision), None) => Some(decision),
            (Event::Refusal(decision), Some(code)) if decision.code.as_deref() == Some(code) => Some(decision),
            _ => None,
        }
    }

    /// The entry's leaf hash.
    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// The root of the log as it was just before the entry, which the left siblings in the proof make up.
    pub fn root_before(&self) -> Digest {
        let (mut node, mut last) = (self.index, self.checkpoint.size() - 1);
        let mut root = None;
        for sibling in self.proof.iter().map(|sibling| Hash(sibling.0)) {
            // A last node with no right sibling moves up unchanged.
            while node == last && node.is_multiple_of(2) && node > 0 {
                (node, last) = (node / 2, last / 2);
            }
            if !node.is_multiple_of(2) {
                root = Some(root.map_or(sibling, |right| tlog_tiles::node_hash(sibling, right)));
            }
            (node, last) = (node / 2, last / 2);
        }
        Digest(root.unwrap_or(tlog_tiles::EMPTY_HASH).0)
    }

    pub fn identity(&self) -> PublicKey {
        self.statement.identity
    }

    pub fn run(&self) -> Run {
        self.statement.run
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }
}
