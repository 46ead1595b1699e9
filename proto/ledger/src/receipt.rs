//! A portable proof that an agent's log holds an entry.

use ca2ad_profile::{
    crypto::{Digest, PublicKey, Signature, SigningKey},
    extension::identity::Run,
    json,
    text::quoted,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    checkpoint::{Checkpoint, CheckpointError},
    entry::{Entry, leaf_hash},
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
    index: u64,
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
        if !checkpoint.includes(index, leaf_hash(entry.as_bytes()), &proof) {
            return Err(ReceiptError::Inclusion);
        }
        // A duplicate key would let one leaf say different things to different readers.
        json::parse(entry.as_bytes(), MAX_BYTES).map_err(|cause| ReceiptError::Entry(cause.to_string()))?;
        let entry = Entry::from_bytes(entry.as_bytes()).map_err(|cause| ReceiptError::Entry(cause.to_string()))?;
        Ok(VerifiedReceipt { entry, index, statement, checkpoint })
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
