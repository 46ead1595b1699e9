//! Proof that the presenter of a chain holds its leaf key (P-4a).

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Code, Result,
    challenge::Challenges,
    credential::Credential,
    crypto::{BareDigest, ChannelKey, Digest, PublicKey, Signature, SigningKey},
    error::ensure,
    json::{self, Members},
};

const DOMAIN: &str = "ca2a-holder-proof-v1";

/// The proof as it travels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HolderProof {
    pub challenge: String,
    pub signature: String,
}

impl HolderProof {
    pub fn from_value(value: &Value) -> Result<Self> {
        let members = Members::of(value, "holder_proof", Code::HolderProofInvalid)?;
        Ok(Self { challenge: members.name("challenge")?, signature: members.name("signature")? })
    }
}

/// The parts of a request that a proof commits to, besides the challenge.
#[derive(Debug, Clone, Copy)]
pub struct Commitment<'a> {
    pub audience: ChannelKey,
    pub leaf: &'a Credential,
    pub requested_capability: &'a str,
    pub record_id: &'a str,
    pub parent_record_hash: Option<&'a str>,
    pub sealed_payload: Option<&'a [u8]>,
    pub caller_channel_key: Option<ChannelKey>,
}

/// What the leaf key signs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProofBody {
    pub domain: String,
    pub audience: ChannelKey,
    pub challenge: String,
    pub credential_id: String,
    pub subject: PublicKey,
    pub requested_capability: String,
    pub record_id: String,
    pub parent_record_hash: Option<String>,
    pub payload_sha256: Option<BareDigest>,
    pub caller_channel_key: Option<ChannelKey>,
}

/// A body and its signature, as a ledger keeps them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedProof {
    pub body: ProofBody,
    pub signature: Signature,
}

impl Commitment<'_> {
    /// Returns the proof and the call's id, which is the digest of the signed bytes.
    pub fn sign(&self, holder: &SigningKey, challenge: &str) -> (SignedProof, Digest) {
        let body = self.body(challenge);
        let signed = json::canonical_of(&body);
        (SignedProof { body, signature: holder.sign(&signed) }, Digest::of(&signed))
    }

    /// Checks the challenge, then the signature, and only then spends the challenge, so that someone
    /// who saw it pass cannot use it up without a key of their own.
    pub fn verify(&self, proof: &HolderProof, challenges: &Challenges, now: u64) -> Result<(SignedProof, Digest)> {
        let fresh = challenges.check(&proof.challenge, now).map_err(|error| error.recode(Code::HolderProofInvalid))?;
        let signature = proof
            .signature
            .parse()
            .map_err(|cause| Code::HolderProofInvalid.error(format_args!("holder_proof: {cause}")))?;
        let body = self.body(&proof.challenge);
        let signed = json::canonical_of(&body);
        ensure!(
            body.subject.verifies(&signed, &signature),
            HolderProofInvalid,
            "the holder proof is not the leaf subject's signature over this request"
        );
        challenges.spend(fresh, now)?;
        Ok((SignedProof { body, signature }, Digest::of(&signed)))
    }

    fn body(&self, challenge: &str) -> ProofBody {
        ProofBody {
            domain: DOMAIN.to_owned(),
            audience: self.audience,
            challenge: challenge.to_owned(),
            credential_id: self.leaf.body().credential_id.clone(),
            subject: self.leaf.body().subject,
            requested_capability: self.requested_capability.to_owned(),
            record_id: self.record_id.to_owned(),
            parent_record_hash: self.parent_record_hash.map(str::to_owned),
            payload_sha256: self.sealed_payload.map(|sealed| Digest::of(sealed).bare()),
            caller_channel_key: self.caller_channel_key,
        }
    }
}

impl SignedProof {
    /// For an auditor, who cannot check the challenge. Returns the call's id.
    pub fn verify_signature(&self) -> Option<Digest> {
        let signed = json::canonical_of(&self.body);
        (self.body.domain == DOMAIN && self.body.subject.verifies(&signed, &self.signature))
            .then(|| Digest::of(&signed))
    }

    pub fn to_wire(&self) -> HolderProof {
        HolderProof { challenge: self.body.challenge.clone(), signature: self.signature.to_string() }
    }
}
