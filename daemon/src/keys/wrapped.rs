//! The format of `keys.json`. `docs/keys.md` states it.

use std::collections::BTreeMap;

use ca2ad_ledger::event::Custody;
use ca2ad_profile::{
    crypto::{NONCE_BYTES, SecretKey, random},
    extension::identity::LogId,
    json,
    text::{from_b64u, to_b64u},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use zeroize::Zeroizing;

use super::state_key::from_hex;
use crate::store::Anchor;

const VERSION: u64 = 1;
/// Each write has a fresh salt and so a fresh key.
const NONCE: [u8; NONCE_BYTES] = [0; NONCE_BYTES];

/// What the file protects. Unknown members are refused, since writing it again would drop them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Secrets {
    pub agents: BTreeMap<String, AgentSecrets>,
    /// Newest first.
    pub ledger_mac_keys: Vec<Secret>,
    /// A tree that the log must extend. Absent until the first boot entry is on disk.
    pub anchor: Option<Anchor>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentSecrets {
    pub identity: KeptKey,
    /// Its seed is a P-256 scalar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payment: Option<KeptKey>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KeptKey {
    pub seed: Secret,
    pub custody: Custody,
}

#[derive(Clone)]
pub(super) struct Secret(pub SecretKey);

#[derive(Serialize, Deserialize)]
struct File {
    #[serde(flatten)]
    header: Header,
    ciphertext: String,
}

/// The associated data.
#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
    log_id: LogId,
    salt: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum UnwrapError {
    #[error("it is damaged; restore it from a backup")]
    Damaged,
    #[error("it needs its state key, and the config's source is \"none\"")]
    NoKey,
    #[error("a newer release of ca2ad wrote it")]
    Newer,
    #[error(
        "the state key does not open it: either that is the wrong key or the file was changed. \
         To change keys, start with the old one and run ca2actl rekey. A new image, chip or TCB derives another key"
    )]
    WrongKey,
}

pub(super) fn wrap(log_id: LogId, secrets: &Secrets, state_key: &SecretKey) -> Vec<u8> {
    // Roomy enough never to move, which would leave a copy behind.
    let mut plaintext =
        Zeroizing::new(Vec::with_capacity(1024 + 512 * (secrets.agents.len() + secrets.ledger_mac_keys.len())));
    serde_json::to_writer(&mut *plaintext, secrets).expect("the secrets have string keys");
    let header = Header { version: VERSION, log_id, salt: to_b64u(&random::<32>()) };
    let ciphertext = header.key(state_key).seal(NONCE, &json::canonical_of(&header), &plaintext);
    json::to_bytes(&File { header, ciphertext: to_b64u(&ciphertext) })
}

pub(super) fn unwrap(bytes: &[u8], state_key: &SecretKey) -> Result<(LogId, Secrets), UnwrapError> {
    let document: serde_json::Value = serde_json::from_slice(bytes).map_err(|_| UnwrapError::Damaged)?;
    if document["version"].as_u64().is_some_and(|version| version > VERSION) {
        return Err(UnwrapError::Newer);
    }
    let File { header, ciphertext } = File::deserialize(document).map_err(|_| UnwrapError::Damaged)?;
    let ciphertext = from_b64u(&ciphertext).ok_or(UnwrapError::Damaged)?;
    let plaintext = header.key(state_key).open(NONCE, &json::canonical_of(&header), &ciphertext);
    let plaintext = Zeroizing::new(plaintext.ok_or(UnwrapError::WrongKey)?);
    Ok((header.log_id, serde_json::from_slice(&plaintext).map_err(|_| UnwrapError::Newer)?))
}

impl Header {
    fn key(&self, state_key: &SecretKey) -> SecretKey {
        SecretKey::derive(self.salt.as_bytes(), state_key.expose(), "ca2ad/keys/v1")
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&Zeroizing::new(hex::encode(self.0.expose())))
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_hex(<&str>::deserialize(from)?.as_bytes()).map(Self).ok_or_else(|| de::Error::custom("not a key"))
    }
}
