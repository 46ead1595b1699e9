//! A caller that runs no daemon, and so can sign whatever it likes.

use ca2ad_profile::{
    crypto::{ChannelSecret, random},
    extension::{
        identity::LogId,
        task::{Attachment, BoundRequest, RequestStatement},
    },
    holder::Commitment,
    message::{self, Request},
    offer::Offer,
    sealed,
    trace::{Draft, Facts, Runtime, did_of},
};

use crate::support::*;

pub struct Holder {
    pub key: SigningKey,
    pub chain: Chain,
    pub capability: String,
    pub record_id: String,
}

impl Holder {
    /// Holds a chain for "search" and "write", and asks for "search".
    pub fn under(root: &Root) -> Self {
        Self::of(|subject| root.issue(subject, &["search", "write"]))
    }

    pub fn of(chain_to: impl FnOnce(PublicKey) -> Chain) -> Self {
        let key = SigningKey::generate();
        Self { chain: chain_to(key.public()), key, capability: "search".into(), record_id: "record-1".into() }
    }

    pub async fn fetch_offer(callee: &Client) -> Offer {
        let offer = callee.offer(OfferRequest { nonce: "nonce".into(), ..default() }).await.unwrap().offer;
        Offer::from_bytes(&offer).unwrap()
    }

    /// An honest request, as a reference caller makes it.
    pub async fn request(&self, callee: &Client, payload: &[u8]) -> Vec<u8> {
        let offer = Self::fetch_offer(callee).await;
        let sealed = sealed::seal(&offer.channel_key, &ChannelSecret::generate(), random(), &[], payload).unwrap();
        self.carrying(&offer, Some(sealed), None)
    }

    /// A request with a good holder proof over any box and TRACE record.
    pub fn carrying(&self, offer: &Offer, sealed_payload: Option<Vec<u8>>, trace_record: Option<Value>) -> Vec<u8> {
        let commitment = Commitment {
            audience: offer.channel_key,
            leaf: self.chain.leaf(),
            requested_capability: &self.capability,
            record_id: &self.record_id,
            parent_record_hash: None,
            sealed_payload: sealed_payload.as_deref(),
            caller_channel_key: None,
        };
        let (proof, _) = commitment.sign(&self.key, offer.challenge.as_ref().unwrap());
        let request = Request {
            chain: self.chain.clone(),
            requested_capability: self.capability.clone(),
            record_id: self.record_id.clone(),
            parent_record_hash: None,
            sealed_payload,
            caller_offer: None,
            caller_possession: None,
            holder_proof: Some(proof.to_wire()),
            attachment: trace_record.map(|trace_record| Attachment {
                trace_record,
                onward_credential: None,
                held_size: None,
            }),
        };
        let mut message = json!({});
        request.attach_to(&mut message, message::Binding::Reference).unwrap();
        bytes(&message)
    }

    /// A good TRACE record for the request that answers this offer.
    pub fn bind(&self, offer: &Offer) -> BoundRequest {
        let statement = RequestStatement {
            callee: offer.to_value()[EXTENSION]["identity"].as_str().map(|key| key.parse().unwrap()),
            audience: offer.channel_key,
            challenge: offer.challenge.as_ref().unwrap(),
            chain: self.chain.digest(),
            requested_capability: &self.capability,
            record_id: &self.record_id,
            parent_record_hash: None,
            caller_channel_key: None,
            onward_credential: None,
        };
        let draft = Draft {
            issued_at: now(),
            subject: &did_of(self.key.public()),
            runtime: &Runtime::software("test"),
            policy: Digest::of(b"policy"),
            facts: &Facts {
                model_provider: "a".into(),
                model_id: "b".into(),
                data_class: "public".into(),
                ..default()
            },
        };
        let record = draft.sign(&self.key, None, &statement.reference(LogId(random()))).unwrap();
        statement.bind(record, self.chain.leaf()).unwrap()
    }
}
