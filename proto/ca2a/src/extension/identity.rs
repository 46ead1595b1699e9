//! The identity key's signature on an offer: who answers, with which log and under which config.

use serde::{Deserialize, Serialize};

use super::resumption::Retention;
use crate::{
    Result,
    crypto::{ChannelKey, Digest, PublicKey, Signature, SigningKey},
    error::ensure,
    json::{self, Members},
    offer::{Offer, Role},
    text::hex_value,
};

hex_value! {
    /// The permanent, random name of a ledger.
    LogId, 16, "", "a log id of 32 lower-case hex digits"
}

impl LogId {
    /// The origin of the log's checkpoints, and the resolver of TRACE references into it.
    pub fn uri(&self) -> String {
        format!("urn:ca2ad:log:{self}")
    }
}

/// One run of a daemon on one log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub log_id: LogId,
    pub log_key: PublicKey,
    /// The leaf hash of the run's boot entry.
    pub boot_entry: Digest,
}

/// What an agent says of itself and its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct NodeIdentity {
    pub identity: PublicKey,
    #[serde(flatten)]
    pub run: Run,
    pub config_digest: Digest,
    /// It promises a receipt with each recorded decision.
    pub receipts: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct OfferSignature {
    #[serde(flatten)]
    node: NodeIdentity,
    #[serde(skip_serializing_if = "Option::is_none")]
    retention: Option<Retention>,
    signature: Signature,
}

#[derive(Serialize)]
struct Statement<'a> {
    #[serde(flatten)]
    node: &'a NodeIdentity,
    channel_public_key: ChannelKey,
    platform: &'a str,
    measurement: &'a str,
    nonce: &'a str,
    role: Role,
    challenge: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retention: Option<Retention>,
}

impl NodeIdentity {
    /// `key` is the private half of `self.identity`.
    pub fn sign(self, offer: Offer, key: &SigningKey) -> Offer {
        self.sign_with_retention(offer, None, key)
    }

    pub fn sign_with_retention(self, offer: Offer, retention: Option<Retention>, key: &SigningKey) -> Offer {
        let signature = key.sign(&self.signed_bytes(&offer, retention));
        Offer { signature: Some(OfferSignature { node: self, retention, signature }), ..offer }
    }

    /// Names this agent, run, config and channel key together: in hardware evidence, and to resume.
    pub fn digest(&self, channel_key: ChannelKey) -> Digest {
        let mut named = json::to_value(self);
        named["channel_public_key"] = json::to_value(&channel_key);
        Digest::of(&json::tagged("ca2ad/node/v1", &named))
    }

    fn signed_bytes(&self, offer: &Offer, retention: Option<Retention>) -> Vec<u8> {
        let statement = Statement {
            node: self,
            channel_public_key: offer.channel_key,
            platform: &offer.platform,
            measurement: &offer.measurement,
            nonce: &offer.nonce,
            role: offer.role,
            challenge: offer.challenge.as_deref(),
            retention,
        };
        json::tagged("ca2ad/offer/v1", &statement)
    }
}

impl OfferSignature {
    pub(crate) fn read(members: Members<'_>) -> Result<Self> {
        let node = NodeIdentity {
            identity: members.parsed("identity")?,
            run: Run {
                log_id: members.parsed("log_id")?,
                log_key: members.parsed("log_key")?,
                boot_entry: members.parsed("boot_entry")?,
            },
            config_digest: members.parsed("config_digest")?,
            receipts: members.boolean("receipts")?,
        };
        let retention = members.optional("retention", |members, key| Retention::read(members.object(key)?))?;
        Ok(Self { node, retention, signature: members.parsed("signature")? })
    }

    pub(crate) fn verify(&self, offer: &Offer) -> Result<()> {
        ensure!(
            self.node.identity.verifies(&self.node.signed_bytes(offer, self.retention), &self.signature),
            AttestationFailed,
            "the identity signature on the offer does not verify"
        );
        Ok(())
    }

    pub(crate) fn identity(&self) -> &NodeIdentity {
        &self.node
    }

    pub(crate) fn retention(&self) -> Option<Retention> {
        self.retention
    }
}
