//! The callee's checks, P-3 to P-8. Each step consumes the result of the one before:
//!
//! bytes → [`Request`] → [`Proven`] (chain, then holder) → [`Authorized`] (caller, then scope) →
//! [`Admitted`] (box opened).
//!
//! A failure before [`Proven`] earns no record (P-4a). Every later one is a [`Denial`].

use serde::{Deserialize, Serialize};

use crate::{
    Code, Error, Result,
    chain::{Chain, Trust, VerifiedChain},
    challenge::Challenges,
    credential::{Credential, Scope},
    crypto::{ChannelSecret, Digest, PublicKey},
    error::ensure,
    extension::{
        self,
        reply::ReplySecret,
        resumption::EVIDENCE_GRACE,
        task::{Attachment, BoundRequest, RequestStatement},
    },
    holder::{Commitment, SignedProof},
    json, limits,
    link::{CallerAttestation, LinkRecord},
    message::{self, Binding, Request},
    offer::{Appraised, Assurance, EvidenceVerifier, Expected, Offer, Role, SOFTWARE_PLATFORM},
    policy::Policy,
    possession::{Possession, Transcript},
    response::ResponseKey,
    sealed::{self, OpenedBoxes},
    text::quoted,
    trace::TraceRecord,
    verdict::Responder,
};

/// An agent as a callee, at one moment.
pub struct Callee<'a> {
    pub identity: PublicKey,
    pub channel: &'a ChannelSecret,
    pub trust: Trust<'a>,
    pub challenges: &'a Challenges,
    /// The time on the clock that challenges are issued by.
    pub challenge_time: u64,
    pub opened_boxes: &'a OpenedBoxes,
    pub policy: &'a Policy,
    /// If not empty, all that the request's route serves.
    pub capabilities: &'a [String],
    pub require_attestation: Requirement,
    pub require_extension: bool,
    pub verifier: &'a dyn EvidenceVerifier,
}

type Door<'a> = &'a dyn Fn(&Chain) -> Result<()>;

/// The attestation that a callee demands of callers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    #[default]
    None,
    Any,
    /// Evidence, which may be under a test root.
    Simulated,
    Hardware,
}

pub enum Decision {
    /// No cA2A key is present.
    Plain,
    /// Refused before the caller proved anything.
    Rejected(Error),
    Denied(Box<Denial>),
    Admitted(Box<Admitted>),
}

/// What is known of a request once its holder proof has verified.
#[derive(Debug, Clone)]
pub struct Hop {
    pub call_id: Digest,
    pub proof: SignedProof,
    pub chain: VerifiedChain,
    pub effective_scope: Scope,
    pub record: LinkRecord,
    /// The caller's offer, if it and its possession proof verified.
    pub caller: Option<Appraised>,
    /// The caller's TRACE record, if it verified.
    pub trace: Option<TraceRecord>,
    /// The onward credential that `trace` commits to, whether or not it is a good one.
    pub onward_credential: Option<Credential>,
    /// The request carried our extension, whether or not that verified.
    pub uses_extension: bool,
    /// The size of our log from which the caller wants a consistency proof.
    pub held_size: Option<u64>,
}

#[derive(Debug)]
pub struct Denial {
    pub hop: Hop,
    pub error: Error,
}

/// Only [`Callee::decide`] makes one.
#[non_exhaustive]
pub struct Admitted {
    pub hop: Hop,
    pub payload: Option<Vec<u8>>,
    pub has_unauthenticated_parts: bool,
    /// The caller's chain, extended to the callee.
    pub onward: Option<VerifiedChain>,
    pub reply: Option<ReplySecret>,
}

/// The chain is good, the presenter holds its leaf key, and the challenge is spent.
struct Proven {
    chain: VerifiedChain,
    proof: SignedProof,
    call_id: Digest,
    request: Request,
}

/// The caller may use the capability.
struct Authorized {
    hop: Hop,
    sealed_payload: Option<Vec<u8>>,
    bound: Option<BoundRequest>,
    onward: Option<VerifiedChain>,
}

impl Callee<'_> {
    /// Decides on the bytes of a request. The responder writes the verdict in the request's binding.
    pub fn decide(&self, bytes: &[u8], binding: Binding) -> (Decision, Responder) {
        self.decide_behind(&|_| Ok(()), bytes, binding)
    }

    /// The same, if `door` lets the verified chain through. What it refuses keeps its challenge.
    pub fn decide_behind(&self, door: Door<'_>, bytes: &[u8], binding: Binding) -> (Decision, Responder) {
        let mut responder = Responder::default();
        let decision = self.run(door, bytes, binding, &mut responder).unwrap_or_else(Decision::Rejected);
        (decision, responder)
    }

    fn run(&self, door: Door<'_>, bytes: &[u8], binding: Binding, responder: &mut Responder) -> Result<Decision> {
        let mut message = json::parse(bytes, binding.max_bytes())?;
        if binding == Binding::ReferenceAuthenticated {
            let (key, request) = ResponseKey::unwrap(message, self.channel)?;
            (*responder, message) = (Responder::authenticated(key), request);
        }
        let Some(request) = Request::extract(&mut message, binding)? else {
            ensure!(binding == Binding::A2a, Transport, "the message has no cA2A metadata");
            return Ok(Decision::Plain);
        };
        let admitted = self
            .prove(door, request)?
            .authorize(self)
            .and_then(|authorized| authorized.open(self, message::has_parts(&message)));
        Ok(admitted.map_or_else(Decision::Denied, Decision::Admitted))
    }

    fn prove(&self, door: Door<'_>, request: Request) -> Result<Proven> {
        let chain = request.chain.verify(&self.trust)?;
        door(&chain)?;
        let wire = request
            .holder_proof
            .as_ref()
            .ok_or_else(|| Code::HolderProofInvalid.error("the request has no holder proof"))?;
        let commitment = Commitment {
            audience: self.channel.public(),
            leaf: chain.leaf(),
            requested_capability: &request.requested_capability,
            record_id: &request.record_id,
            parent_record_hash: request.parent_record_hash.as_deref(),
            sealed_payload: request.sealed_payload.as_deref(),
            caller_channel_key: request.caller_offer.as_ref().map(|offer| offer.channel_key),
        };
        let (proof, call_id) = commitment.verify(wire, self.challenges, self.challenge_time)?;
        Ok(Proven { chain, proof, call_id, request })
    }

    fn appraise_caller(
        &self,
        offer: Option<Offer>,
        possession: Option<&Possession>,
        proof: &SignedProof,
        uses_extension: bool,
    ) -> Result<Option<Appraised>> {
        let Some(offer) = offer else {
            ensure!(
                possession.is_none(),
                AttestationFailed,
                "a caller proof of possession was sent without a caller offer"
            );
            return Ok(None);
        };
        // One report may serve calls that were prepared together. Each still proves that it holds the key.
        let is_recent =
            || self.challenges.check(&offer.nonce, self.challenge_time.saturating_sub(EVIDENCE_GRACE)).is_ok();
        let is_shared =
            uses_extension && offer.platform != SOFTWARE_PLATFORM && !offer.evidence.is_empty() && is_recent();
        let nonce = if is_shared { &offer.nonce } else { &proof.body.challenge }.clone();
        let expected =
            Expected { role: Role::Caller, nonce: &nonce, at_least: Assurance::Software, verifier: self.verifier };
        let check_signer = |caller: Appraised| {
            let signer = caller.identity().map(|node| node.identity);
            ensure!(
                signer.map_or(!uses_extension, |key| key == proof.body.subject),
                AttestationFailed,
                "the leaf subject did not sign the offer"
            );
            Ok(caller)
        };
        let caller = offer
            .appraise(&expected)
            .and_then(check_signer)
            .map_err(|error| error.context("the caller's attestation did not appraise"))?;
        Transcript::new(proof, caller.channel_key())
            .verify(possession, self.channel)
            .map_err(|error| error.context("the caller's proof of possession did not verify"))?;
        Ok(Some(caller))
    }

    fn check_requirement(&self, assurance: Option<Assurance>) -> Result<()> {
        if self.require_attestation != Requirement::None {
            ensure!(
                assurance.is_some(),
                AttestationFailed,
                "the callee requires caller attestation and the caller offered none"
            );
        }
        if self.require_attestation == Requirement::Simulated {
            ensure!(
                assurance >= Some(Assurance::Simulated),
                AttestationFailed,
                "the callee requires a caller with evidence"
            );
        }
        if self.require_attestation == Requirement::Hardware {
            ensure!(
                assurance == Some(Assurance::Hardware),
                AttestationFailed,
                "the callee requires a hardware-attested caller"
            );
        }
        Ok(())
    }

    fn verify_onward(&self, chain: &Chain, attachment: &Attachment) -> Result<Option<VerifiedChain>> {
        let Some(credential) = attachment.onward_credential.clone() else { return Ok(None) };
        ensure!(
            credential.body().subject == self.identity,
            InvalidCredential,
            "the onward credential is for another key"
        );
        // `max_depth` bounds who may call this agent. Whoever the agent calls next applies their own.
        let trust = Trust { max_depth: limits::CHAIN_CREDENTIALS as u64, ..self.trust };
        chain
            .extended(credential)
            .and_then(|onward| onward.verify(&trust))
            .map(Some)
            .map_err(|error| error.context("the onward credential"))
    }
}

impl Proven {
    fn authorize(self, callee: &Callee<'_>) -> std::result::Result<Authorized, Box<Denial>> {
        let Self { chain, proof, call_id, request } = self;
        let uses_extension = request.attachment.is_some();
        let caller =
            callee.appraise_caller(request.caller_offer, request.caller_possession.as_ref(), &proof, uses_extension);
        let assurance = caller.as_ref().ok().and_then(Option::as_ref).map(Appraised::assurance);
        let attestation = match assurance {
            _ if caller.is_err() => CallerAttestation::Failed,
            None => CallerAttestation::NotOffered,
            Some(Assurance::Software | Assurance::Simulated) => CallerAttestation::SoftwareOnly,
            Some(Assurance::Hardware) => CallerAttestation::Hardware,
        };
        let mut effective_scope = callee.policy.effective_scope(&chain, assurance);
        effective_scope.retain(|capability| callee.capabilities.is_empty() || callee.capabilities.contains(capability));
        let mut hop = Hop {
            call_id,
            effective_scope,
            record: LinkRecord::allow(&proof.body, chain.leaf(), attestation),
            caller: caller.clone().unwrap_or_default(),
            trace: None,
            onward_credential: None,
            uses_extension,
            held_size: request.attachment.as_ref().and_then(|attachment| attachment.held_size),
            proof,
            chain,
        };
        let checks = || {
            // First, so that a refusal for any later reason still holds the caller's TRACE record.
            let bound =
                request.attachment.as_ref().map(|attachment| hop.bind(attachment, callee.identity)).transpose()?;
            hop.trace = bound.as_ref().map(|bound| bound.record().clone());
            hop.onward_credential = request.attachment.as_ref().and_then(|sent| sent.onward_credential.clone());
            caller?;
            callee.check_requirement(assurance)?;
            ensure!(
                uses_extension || !callee.require_extension,
                ExtensionRequired,
                "the callee requires the extension {}",
                extension::URI
            );
            let capability = &hop.proof.body.requested_capability;
            ensure!(
                hop.effective_scope.contains(capability),
                ScopeNotPermitted,
                "capability {} is not in the effective scope",
                quoted(capability)
            );
            let onward = request
                .attachment
                .as_ref()
                .map(|attachment| callee.verify_onward(&hop.chain, attachment))
                .transpose()?;
            Ok((bound, onward.flatten()))
        };
        match checks() {
            Ok((bound, onward)) => Ok(Authorized { hop, sealed_payload: request.sealed_payload, bound, onward }),
            Err(error) => Err(hop.deny(error)),
        }
    }
}

impl Authorized {
    fn open(
        self,
        callee: &Callee<'_>,
        has_unauthenticated_parts: bool,
    ) -> std::result::Result<Box<Admitted>, Box<Denial>> {
        let Self { hop, sealed_payload, bound, onward } = self;
        let opened = match (bound, sealed_payload) {
            (Some(bound), sealed) => {
                bound.open(callee.channel, &sealed.unwrap_or_default()).map(|(payload, reply)| (payload, Some(reply)))
            }
            (None, Some(sealed)) => sealed::open(callee.channel, &[], &sealed).and_then(|(ephemeral, payload)| {
                callee.opened_boxes.check_first_opening(ephemeral).map(|()| (Some(payload), None))
            }),
            (None, None) => Ok((None, None)),
        };
        match opened {
            Ok((payload, reply)) => Ok(Box::new(Admitted { hop, payload, has_unauthenticated_parts, onward, reply })),
            Err(error) => Err(hop.deny(error)),
        }
    }
}

impl Hop {
    fn bind(&self, attachment: &Attachment, callee: PublicKey) -> Result<BoundRequest> {
        let body = &self.proof.body;
        let statement = RequestStatement {
            callee: Some(callee),
            audience: body.audience,
            challenge: &body.challenge,
            chain: self.chain.digest(),
            requested_capability: &body.requested_capability,
            record_id: &body.record_id,
            parent_record_hash: body.parent_record_hash.as_deref(),
            caller_channel_key: body.caller_channel_key,
            onward_credential: attachment.onward_credential.as_ref().map(|onward| onward.digest()),
        };
        statement.bind(TraceRecord::verify(attachment.trace_record.clone())?, self.chain.leaf())
    }

    fn deny(mut self, error: Error) -> Box<Denial> {
        self.record = self.record.into_denial(
            &self.proof.body.requested_capability,
            self.effective_scope.clone(),
            &error.message,
        );
        Box::new(Denial { hop: self, error })
    }
}
