//! A caller with a key of its own and no daemon.

use anyhow::{Context, Result};
use ca2ad_profile::{
    chain::Chain,
    crypto::{ChannelSecret, SigningKey, random, random_id},
    holder::Commitment,
    json,
    message::{Binding, Request},
    offer::Offer,
    sealed,
};
use ca2ad_tests::{Root, terms};

pub const SCOPE: [&str; 2] = ["search", "write"];

pub struct Holder {
    key: SigningKey,
    chain: Chain,
}

impl Holder {
    pub fn under(root: &Root) -> Self {
        let key = SigningKey::generate();
        Self { chain: root.issue(key.public(), &SCOPE), key }
    }

    pub fn delegate(&self) -> Result<Self> {
        let key = SigningKey::generate();
        Ok(Self { chain: self.chain.delegate(&self.key, terms(key.public(), &SCOPE))?, key })
    }

    /// In the reference's form.
    pub fn request(&self, offer: &[u8], capability: &str, payload: Option<&[u8]>) -> Result<Vec<u8>> {
        let (offer, record_id) = (Offer::from_bytes(offer)?, random_id());
        let seal = |payload| sealed::seal(&offer.channel_key, &ChannelSecret::generate(), random(), &[], payload);
        let sealed_payload = payload.map(seal).transpose()?;
        let commitment = Commitment {
            audience: offer.channel_key,
            leaf: self.chain.leaf(),
            requested_capability: capability,
            record_id: &record_id,
            parent_record_hash: None,
            sealed_payload: sealed_payload.as_deref(),
            caller_channel_key: None,
        };
        let (proof, _) = commitment.sign(&self.key, offer.challenge.as_deref().context("the offer has no challenge")?);
        let request = Request {
            chain: self.chain.clone(),
            requested_capability: capability.to_owned(),
            record_id,
            parent_record_hash: None,
            sealed_payload,
            caller_offer: None,
            caller_possession: None,
            holder_proof: Some(proof.to_wire()),
            attachment: None,
        };
        let mut message = serde_json::json!({});
        request.attach_to(&mut message, Binding::Reference)?;
        Ok(json::to_bytes(&message))
    }
}
