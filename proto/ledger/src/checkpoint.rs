//! C2SP checkpoints in signed notes, and the RFC 6962 proofs that are checked against them.

use base64::{Engine, prelude::BASE64_STANDARD};
use ca2ad_profile::{
    crypto::{Digest, PublicKey, Signature, SigningKey},
    extension::identity::LogId,
};
use signed_note::{Note, VerifierList};
use tlog_tiles::Hash;

/// Room for many witnesses' signatures.
pub const MAX_NOTE_BYTES: usize = 64 << 10;
/// The longest proof in a tree of 2^64 leaves.
const MAX_PROOF_HASHES: usize = 65;

/// A log's size and root under a signature that we made or verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    note: String,
    size: u64,
    root: Digest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    #[error("the checkpoint is over the limit of {MAX_NOTE_BYTES} bytes")]
    TooLarge,
    #[error("the checkpoint is not a signed note with an origin, a size and a root")]
    Malformed,
    #[error("the checkpoint is of another log")]
    Origin,
    #[error("the checkpoint has no good signature by the log key")]
    Signature,
}

impl Checkpoint {
    pub fn sign(log_id: LogId, size: u64, root: Digest, log_key: &SigningKey) -> Self {
        let name = log_id.uri();
        let text = tlog_tiles::Checkpoint::new(&name, size, Hash(root.0), "").expect("the origin is not empty");
        let mut note = Note::new(&text.to_bytes(), &[]).expect("a checkpoint is lines of ASCII");
        note.add_sigs(&[&NoteKey { name, key: log_key }]).expect("a URN is a valid key name");
        Self { note: String::from_utf8(note.to_bytes()).expect("a note is UTF-8"), size, root }
    }

    /// Signatures by other keys, such as witnesses', are kept and not checked.
    pub fn verify(note: &str, log_id: LogId, log_key: PublicKey) -> Result<Self, CheckpointError> {
        let (parsed, size, root) = parse(note, log_id)?;
        let known = VerifierList::new(vec![Box::new(NoteKey { name: log_id.uri(), key: log_key })]);
        parsed.verify(&known).map_err(|_| CheckpointError::Signature)?;
        Ok(Self { note: note.to_owned(), size, root })
    }

    pub fn note(&self) -> &str {
        &self.note
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn root(&self) -> Digest {
        self.root
    }

    /// Whether `proof` shows that the leaf with this hash is at `index`.
    #[must_use]
    pub fn includes(&self, index: u64, leaf_hash: Digest, proof: &[Digest]) -> bool {
        hashes(proof).is_some_and(|proof| {
            tlog_tiles::check_record(&proof, self.size, Hash(self.root.0), index, Hash(leaf_hash.0)).is_ok()
        })
    }

    /// Whether `proof` shows that this tree starts with an older one, of at least one leaf.
    #[must_use]
    pub fn extends(&self, old_size: u64, old_root: Digest, proof: &[Digest]) -> bool {
        hashes(proof).is_some_and(|proof| {
            tlog_tiles::check_tree(&proof, self.size, Hash(self.root.0), old_size, Hash(old_root.0)).is_ok()
        })
    }
}

/// The size and root that a note claims, for a reader that authenticates it in another way.
pub fn read_unverified(note: &str, log_id: LogId) -> Result<(u64, Digest), CheckpointError> {
    parse(note, log_id).map(|(_, size, root)| (size, root))
}

/// The id of the key that a note claims to be signed by. `None` unless it has exactly one signature.
pub fn signer_id(note: &str) -> Option<u32> {
    let line = note.split_once("\n\n")?.1.strip_suffix('\n').filter(|line| !line.contains('\n'))?;
    let signature = BASE64_STANDARD.decode(line.rsplit_once(' ')?.1).ok()?;
    signature.first_chunk().copied().map(u32::from_be_bytes)
}

/// What [`signer_id`] gives for the notes of this log key.
pub fn log_key_id(log_id: LogId, log_key: PublicKey) -> u32 {
    key_id(&log_id.uri(), log_key)
}

pub(crate) fn parse(note: &str, log_id: LogId) -> Result<(Note, u64, Digest), CheckpointError> {
    if note.len() > MAX_NOTE_BYTES {
        return Err(CheckpointError::TooLarge);
    }
    let note = Note::from_bytes(note.as_bytes()).map_err(|_| CheckpointError::Malformed)?;
    let text = tlog_tiles::Checkpoint::from_bytes(note.text()).map_err(|_| CheckpointError::Malformed)?;
    if text.origin() != log_id.uri() {
        return Err(CheckpointError::Origin);
    }
    Ok((note, text.size(), Digest(text.hash().0)))
}

fn hashes(proof: &[Digest]) -> Option<Vec<Hash>> {
    (proof.len() <= MAX_PROOF_HASHES).then(|| proof.iter().map(|digest| Hash(digest.0)).collect())
}

/// Stands in for the library's own key types, whose verifier is not strict.
struct NoteKey<K> {
    name: String,
    key: K,
}

fn key_id(name: &str, key: PublicKey) -> u32 {
    const ED25519: u8 = 1;
    signed_note::key_id(name, &[&[ED25519], key.0.as_slice()].concat())
}

impl signed_note::Signer for NoteKey<&SigningKey> {
    fn name(&self) -> &str {
        &self.name
    }

    fn key_id(&self) -> u32 {
        key_id(&self.name, self.key.public())
    }

    fn sign(&self, text: &[u8]) -> Result<Vec<u8>, signature::Error> {
        Ok(self.key.sign(text).0.to_vec())
    }
}

impl signed_note::Verifier for NoteKey<PublicKey> {
    fn name(&self) -> &str {
        &self.name
    }

    fn key_id(&self) -> u32 {
        key_id(&self.name, self.key)
    }

    fn verify(&self, text: &[u8], signature: &[u8]) -> bool {
        signature.try_into().is_ok_and(|signature| self.key.verifies(text, &Signature(signature)))
    }
}
