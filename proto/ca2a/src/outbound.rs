//! The caller's side: an [`Appraised`] peer → a [`Prepared`] call → the peer's [`Answer`].

use serde_json::Value;

use crate::{
    Code, Result,
    chain::{Chain, VerifiedChain},
    credential::Credential,
    crypto::{BareDigest, ChannelSecret, Digest, SigningKey, random},
    error::ensure,
    extension::{
        self,
        identity::{LogId, NodeIdentity},
        reply::{ReplyOpener, ReplySecret},
        task::{Attachment, RequestStatement},
    },
    holder::{Commitment, SignedProof},
    json, limits,
    link::{CallerAttestation, LinkRecord},
    message::{Binding, Request},
    offer::{Appraised, Offer, SOFTWARE_PLATFORM},
    possession::Transcript,
    response::ResponseKey,
    sealed,
    trace::{Draft, Parent, TraceRecord},
    verdict::Received,
};

/// A call that an agent wants to make.
pub struct Call<'a> {
    pub peer: &'a Appraised,
    pub challenge: &'a str,
    pub binding: Binding,
    /// The A2A message to add the metadata to.
    pub message: Value,
    pub holder: &'a SigningKey,
    pub chain: &'a VerifiedChain,
    pub capability: &'a str,
    pub record_id: &'a str,
    pub payload: Option<&'a [u8]>,
    /// The admission that this call continues.
    pub parent: Option<Lineage>,
    pub onward: Option<&'a Credential>,
    /// Of the last checkpoint of the peer's log that the caller holds.
    pub held_size: Option<u64>,
    /// For mutual attestation: an offer that answers `challenge`, and its key.
    pub own_offer: Option<(Offer, &'a ChannelSecret)>,
    pub trace: Draft<'a>,
    pub log_id: LogId,
}

/// A hop's place in both lineages.
#[derive(Debug, Clone, Copy)]
pub struct Lineage {
    pub link: BareDigest,
    /// A reference caller sends no TRACE record.
    pub trace: Option<Digest>,
}

pub struct Prepared {
    /// What to send.
    pub bytes: Vec<u8>,
    pub proof: SignedProof,
    pub trace: TraceRecord,
    pub pending: Pending,
}

/// What the caller needs to judge the answer.
#[derive(Debug, Clone)]
pub struct Pending {
    call_id: Digest,
    /// The callee's record must be this, apart from what only the callee knows.
    expected: LinkRecord,
    capability: String,
    callee: Option<NodeIdentity>,
    response_key: Option<ResponseKey>,
    reply: Option<ReplySecret>,
}

/// A verdict that fits the call. Any receipt in it is not checked yet.
#[derive(Debug)]
pub struct Answer {
    /// The code and the message of a refusal: the peer's text.
    pub refusal: Option<(String, String)>,
    pub record: Option<LinkRecord>,
    pub receipt: Option<Value>,
    /// The proof that is said to go with the receipt.
    pub consistency: Option<Value>,
    pub reply: Option<Vec<u8>>,
    /// Opens a streamed reply. Present if one may follow.
    pub chunks: Option<ReplyOpener>,
    /// A MAC or a sealed reply shows that the peer sent it.
    pub authenticated: bool,
}

impl Call<'_> {
    pub fn prepare(self) -> Result<Prepared> {
        self.check()?;
        let (leaf, audience) = (self.chain.leaf(), self.peer.channel_key());
        let parent_record_hash = self.parent.map(|parent| parent.link.to_string());
        let statement = RequestStatement {
            callee: self.peer.identity().map(|node| node.identity),
            audience,
            challenge: self.challenge,
            chain: self.chain.digest(),
            requested_capability: self.capability,
            record_id: self.record_id,
            parent_record_hash: parent_record_hash.as_deref(),
            caller_channel_key: self.own_offer.as_ref().map(|(offer, _)| offer.channel_key),
            onward_credential: self.onward.map(Credential::digest),
        };
        let parent = self.parent.and_then(|parent| parent.trace);
        let parent =
            parent.map(|parent_record_hash| Parent { parent_record_hash, credential_id: &leaf.body().credential_id });
        let trace = self.trace.sign(self.holder, parent, &statement.reference(self.log_id))?;

        let (sealed_payload, reply) = if self.peer.identity().is_some() {
            let (sealed, reply) = statement.bind(trace.clone(), leaf)?.seal(&audience, self.payload)?;
            (Some(sealed), Some(reply))
        } else {
            let seal = |payload| sealed::seal(&audience, &ChannelSecret::generate(), random(), &[], payload);
            (self.payload.map(seal).transpose()?, None)
        };
        let commitment = Commitment {
            audience,
            leaf,
            requested_capability: self.capability,
            record_id: self.record_id,
            parent_record_hash: statement.parent_record_hash,
            sealed_payload: sealed_payload.as_deref(),
            caller_channel_key: statement.caller_channel_key,
        };
        let (proof, call_id) = commitment.sign(self.holder, self.challenge);
        let possession = self.own_offer.as_ref().map(|(_, key)| Transcript::new(&proof, key.public()).prove(key));

        let attestation = match &self.own_offer {
            None => CallerAttestation::NotOffered,
            Some((offer, _)) if offer.platform == SOFTWARE_PLATFORM => CallerAttestation::SoftwareOnly,
            Some(_) => CallerAttestation::Hardware,
        };

        let request = Request {
            chain: Chain::clone(self.chain),
            requested_capability: self.capability.to_owned(),
            record_id: self.record_id.to_owned(),
            parent_record_hash,
            sealed_payload,
            caller_possession: possession.transpose()?,
            caller_offer: self.own_offer.map(|(offer, _)| offer),
            holder_proof: Some(proof.to_wire()),
            attachment: reply.as_ref().map(|_| Attachment {
                trace_record: trace.value().clone(),
                onward_credential: self.onward.cloned(),
                held_size: self.held_size,
            }),
        };
        let mut message = self.message;
        request.attach_to(&mut message, self.binding)?;
        let (response_key, bytes) = match self.binding {
            Binding::ReferenceAuthenticated => {
                let wrapped = ResponseKey::wrap(message, &audience, &ChannelSecret::generate(), random());
                let (key, bytes) = wrapped.map_err(|error| error.recode(Code::BadRequest))?;
                (Some(key), bytes)
            }
            Binding::A2a | Binding::Reference => (None, json::to_bytes(&message)),
        };
        let limit = self.binding.max_bytes();
        ensure!(
            bytes.len() <= limit,
            BadRequest,
            "the request would be {} bytes, over this binding's limit of {limit}",
            bytes.len()
        );

        let pending = Pending {
            call_id,
            expected: LinkRecord::allow(&proof.body, leaf, attestation),
            capability: request.requested_capability,
            callee: self.peer.identity().copied(),
            response_key,
            reply,
        };
        Ok(Prepared { bytes, proof, trace, pending })
    }

    fn check(&self) -> Result<()> {
        for (name, text) in
            [("capability", self.capability), ("record_id", self.record_id), ("challenge", self.challenge)]
        {
            ensure!(
                (1..=limits::NAME_BYTES).contains(&text.len()),
                BadRequest,
                "{name} must be 1 to {} bytes",
                limits::NAME_BYTES
            );
        }
        let size = self.payload.map_or(0, <[u8]>::len);
        ensure!(
            size <= limits::PAYLOAD_BYTES,
            BadRequest,
            "the payload is {size} bytes, over the limit of {}",
            limits::PAYLOAD_BYTES
        );
        ensure!(
            self.chain.leaf().body().subject == self.holder.public(),
            InvalidCredential,
            "the chain's leaf subject is another key"
        );
        ensure!(
            self.onward.is_none() || self.peer.identity().is_some(),
            ExtensionRequired,
            "an onward credential needs a peer with the extension {}",
            extension::URI
        );
        Ok(())
    }
}

impl Pending {
    /// The digest of the holder proof's signed body.
    pub fn call_id(&self) -> Digest {
        self.call_id
    }

    /// The callee, if it speaks our extension.
    pub fn callee(&self) -> Option<&NodeIdentity> {
        self.callee.as_ref()
    }

    /// Any failure is `RESPONSE_AUTHENTICATION_FAILED`, and means that the outcome is unknown.
    pub fn read_answer(&self, http_status: u16, bytes: &[u8]) -> Result<Answer> {
        self.read(http_status, bytes).map_err(|error| error.recode(Code::ResponseAuthentication))
    }

    fn read(&self, status: u16, bytes: &[u8]) -> Result<Answer> {
        let mut body = match &self.response_key {
            Some(key) => key.verify(status, bytes)?,
            None => json::parse(bytes, limits::MESSAGE_BYTES)?,
        };
        json::restore_integers(&mut body);
        let Received { refusal, record, receipt, consistency, sealed_reply } = Received::read(status, &body)?;
        match &record {
            Some(record) => self.check_record(record, refusal.is_some())?,
            None => ensure!(refusal.is_some(), ResponseAuthentication, "the acceptance has no link record"),
        }
        let admitted = record.as_ref().filter(|_| refusal.is_none());
        let mut chunks = self.reply.clone().zip(admitted).map(|(secret, record)| secret.into_opener(record.hash()));
        let reply = match sealed_reply {
            None => None,
            Some(sealed) => {
                let mut opener = chunks.take().ok_or_else(|| {
                    Code::SealedChannel.error("the verdict has a reply that nothing could have keyed")
                })?;
                let (plaintext, last) = opener.open(&sealed)?;
                ensure!(last, SealedChannel, "the verdict's reply is only the start of a stream");
                Some(plaintext)
            }
        };
        let authenticated = self.response_key.is_some() || reply.is_some();
        Ok(Answer {
            refusal,
            record,
            receipt: receipt.filter(|_| self.callee.is_some()),
            consistency,
            reply,
            chunks,
            authenticated,
        })
    }

    fn check_record(&self, record: &LinkRecord, refused: bool) -> Result<()> {
        let mut expected = self.expected.clone();
        // The callee may think less of our evidence than we do, and never more.
        expected.caller_attestation = match (expected.caller_attestation, record.caller_attestation) {
            (_, found @ CallerAttestation::Failed) if refused => found,
            (CallerAttestation::Hardware, found @ CallerAttestation::SoftwareOnly) => found,
            (offered, _) => offered,
        };
        if refused {
            let reason = record.denial_reason.as_deref().unwrap_or_default();
            ensure!(
                reason.len() <= limits::REASON_BYTES,
                ResponseAuthentication,
                "the denial reason is over the limit of {} bytes",
                limits::REASON_BYTES
            );
            let effective = record.effective_scope.iter().flat_map(|scope| scope.intersection(&self.expected.scope));
            expected = expected.into_denial(&self.capability, effective.cloned().collect(), reason);
        }
        ensure!(*record == expected, ResponseAuthentication, "the verdict's link record is not for this call");
        Ok(())
    }
}
