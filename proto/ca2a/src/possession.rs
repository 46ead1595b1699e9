//! Proof that a caller holds the private half of the channel key that it offered.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Code, Result,
    crypto::{BareDigest, ChannelKey, ChannelSecret, PublicKey, SecretKey},
    error::ensure,
    holder::SignedProof,
    json::{self, Members},
    text::quoted,
};

const VERSION: &str = "ca2a-caller-offer-v2";
const KEY_INFO: &str = "ca2a/caller-possession/v2/key";
const STATEMENT_TAG: &str = "ca2a/caller-possession/v2/statement";

/// The proof as it travels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Possession {
    pub version: String,
    pub mac: String,
}

impl Possession {
    pub fn from_value(value: &Value) -> Result<Self> {
        let members = Members::of(value, "caller_possession", Code::Transport)?;
        Ok(Self { version: members.name("version")?, mac: members.name("mac")? })
    }
}

/// What the MAC covers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transcript {
    version: String,
    challenge: String,
    callee_channel_key: ChannelKey,
    caller_channel_key: ChannelKey,
    credential_id: String,
    subject: PublicKey,
    requested_capability: String,
    record_id: String,
    payload_sha256: Option<BareDigest>,
    parent_record_hash: Option<String>,
    holder_proof_signature: Option<String>,
}

impl Transcript {
    /// The offer must answer the holder proof's challenge, so the proof supplies every member.
    pub fn new(proof: &SignedProof, caller_channel_key: ChannelKey) -> Self {
        let body = proof.body.clone();
        Self {
            version: VERSION.to_owned(),
            challenge: body.challenge,
            callee_channel_key: body.audience,
            caller_channel_key,
            credential_id: body.credential_id,
            subject: body.subject,
            requested_capability: body.requested_capability,
            record_id: body.record_id,
            payload_sha256: body.payload_sha256,
            parent_record_hash: body.parent_record_hash,
            holder_proof_signature: Some(proof.signature.to_string()),
        }
    }

    pub fn prove(&self, caller: &ChannelSecret) -> Result<Possession> {
        let mac = self.key(caller, &self.callee_channel_key)?.mac(&json::tagged(STATEMENT_TAG, self));
        Ok(Possession { version: VERSION.to_owned(), mac: mac.to_string() })
    }

    pub fn verify(&self, possession: Option<&Possession>, callee: &ChannelSecret) -> Result<()> {
        let possession =
            possession.ok_or_else(|| Code::AttestationFailed.error("the caller offer came without one"))?;
        ensure!(
            possession.version == VERSION,
            AttestationFailed,
            "its version is {}, not {VERSION}",
            quoted(&possession.version)
        );
        let key = self.key(callee, &self.caller_channel_key)?;
        ensure!(
            possession.mac.parse().is_ok_and(|mac| key.verifies(&json::tagged(STATEMENT_TAG, self), &mac)),
            AttestationFailed,
            "its MAC is not for this request"
        );
        Ok(())
    }

    fn key(&self, own: &ChannelSecret, peer: &ChannelKey) -> Result<SecretKey> {
        own.agree(peer, &[], &[&self.caller_channel_key.0, &self.callee_channel_key.0], KEY_INFO)
            .ok_or_else(|| Code::AttestationFailed.error("the channel key has low order"))
    }
}
