//! One delegation credential.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::{
    Code, Result,
    crypto::{Digest, PublicKey, Signature, SigningKey, random_id},
    error::ensure,
    json::{self, Members},
    limits,
    text::{from_hex, quoted},
};

/// Capabilities in code point order, which is how every scope is signed.
pub type Scope = BTreeSet<String>;

/// Starts the ids that name their parent by digest, so that a child fits no other parent.
const BOUND_ID_PREFIX: &str = "ca2ad1.";

/// A well-formed credential. Only a [`crate::chain::VerifiedChain`] says that it is genuine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Credential {
    #[serde(flatten)]
    body: Body,
    signature: Signature,
    #[serde(skip)]
    signed: Vec<u8>,
    #[serde(skip)]
    digest: Digest,
}

/// The signed members.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Body {
    pub credential_id: String,
    pub issuer: PublicKey,
    pub subject: PublicKey,
    pub scope: Scope,
    pub depth: u64,
    pub parent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<u64>,
}

/// What an issuer grants.
#[derive(Debug, Clone)]
pub struct Terms {
    pub subject: PublicKey,
    pub scope: Scope,
    pub not_before: Option<u64>,
    pub not_after: Option<u64>,
}

impl Credential {
    pub fn from_value(value: &Value) -> Result<Self> {
        let members = Members::of(value, "credential", Code::InvalidCredential)?.only(&[
            "credential_id",
            "issuer",
            "subject",
            "scope",
            "depth",
            "parent_id",
            "not_before",
            "not_after",
            "signature",
        ])?;
        let body = Body {
            credential_id: members.name("credential_id")?,
            issuer: members.parsed("issuer")?,
            subject: members.parsed("subject")?,
            scope: members.set("scope")?,
            depth: members.unsigned("depth")?,
            parent_id: members.nullable("parent_id", Members::name)?,
            not_before: members.optional("not_before", Members::unsigned)?,
            not_after: members.optional("not_after", Members::unsigned)?,
        };
        ensure!(body.scope.len() == members.array("scope")?.len(), InvalidCredential, "the scope repeats a capability");
        let signature = members.parsed("signature")?;
        Self::assemble(body, |_| signature)
    }

    /// Signs a credential under `parent`, or a root credential.
    pub fn issue(issuer: &SigningKey, parent: Option<&Credential>, terms: Terms) -> Result<Self> {
        ensure!(
            terms.subject.is_usable(),
            InvalidCredential,
            "the subject {} is not a usable Ed25519 key",
            terms.subject
        );
        let body = Body {
            credential_id: format!("{BOUND_ID_PREFIX}{}.{}", parent_tag(parent), random_id()),
            issuer: issuer.public(),
            subject: terms.subject,
            scope: terms.scope,
            depth: parent.map_or(0, |parent| parent.body.depth.saturating_add(1)),
            parent_id: parent.map(|parent| parent.body.credential_id.clone()),
            not_before: terms.not_before,
            not_after: terms.not_after,
        };
        ensure!(body.has_safe_integers(), InvalidCredential, "a time or depth is above 2^53-1");
        let credential = Self::assemble(body, |signed| issuer.sign(signed))?;
        credential.check_link(parent)?;
        Ok(credential)
    }

    fn assemble(body: Body, sign: impl FnOnce(&[u8]) -> Signature) -> Result<Self> {
        ensure!(!body.scope.is_empty(), InvalidCredential, "the scope is empty");
        ensure!(
            body.scope.iter().all(|capability| (1..=limits::NAME_BYTES).contains(&capability.len())),
            InvalidCredential,
            "a capability must be 1 to {} bytes",
            limits::NAME_BYTES
        );
        if let (Some(start), Some(end)) = (body.not_before, body.not_after) {
            ensure!(start <= end, InvalidCredential, "not_before {start} is after not_after {end}");
        }
        let signed = json::canonical_of(&body);
        ensure!(
            signed.len() <= limits::CREDENTIAL_BYTES,
            InvalidCredential,
            "the credential is over the limit of {} bytes",
            limits::CREDENTIAL_BYTES
        );
        Ok(Self { signature: sign(&signed), digest: Digest::of(&signed), body, signed })
    }

    pub fn body(&self) -> &Body {
        &self.body
    }

    /// The bytes under the signature.
    pub fn signed_bytes(&self) -> &[u8] {
        &self.signed
    }

    /// Appends the canonical JSON, which is the signed bytes with the signature before their last member.
    pub(crate) fn write_canonical(&self, to: &mut Vec<u8>) {
        const SUBJECT_BYTES: usize = r#""subject":""}"#.len() + 64;
        let (head, subject) = self.signed.split_at(self.signed.len() - SUBJECT_BYTES);
        let mut digits = const_hex::Buffer::<64>::new();
        for part in [head, br#""signature":""#, digits.format(&self.signature.0).as_bytes(), br#"","#, subject] {
            to.extend_from_slice(part);
        }
    }

    pub fn signature(&self) -> Signature {
        self.signature
    }

    /// Names the credential in a revocation.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The canonical bytes cannot tell large integers apart, so nothing that holds one is genuine.
    pub(crate) fn check_integers(&self) -> Result<()> {
        ensure!(self.body.has_safe_integers(), InvalidCredential, "a time or depth is above 2^53-1");
        Ok(())
    }

    pub(crate) fn check_signature(&self) -> Result<()> {
        ensure!(
            self.body.issuer.verifies(&self.signed, &self.signature),
            InvalidCredential,
            "the signature does not verify"
        );
        Ok(())
    }

    pub(crate) fn check_window(&self, time: u64) -> Result<()> {
        if let Some(start) = self.body.not_before {
            ensure!(time >= start, NotYetValid, "not valid before {start}, and the time is {time}");
        }
        if let Some(end) = self.body.not_after {
            ensure!(time <= end, Expired, "expired at {end}, and the time is {time}");
        }
        Ok(())
    }

    /// Checks that this follows `parent` and grants no more than it.
    pub(crate) fn check_link(&self, parent: Option<&Credential>) -> Result<()> {
        let own = &self.body;
        match parent.map(Credential::body) {
            None => ensure!(
                own.parent_id.is_none() && own.depth == 0,
                BrokenLink,
                "a root has no parent_id and has depth 0"
            ),
            Some(parent) => {
                ensure!(
                    own.parent_id.as_ref() == Some(&parent.credential_id),
                    BrokenLink,
                    "parent_id is not the previous credential's id"
                );
                ensure!(
                    own.issuer == parent.subject,
                    BrokenLink,
                    "the issuer {} is not the previous subject {}",
                    own.issuer,
                    parent.subject
                );
                ensure!(
                    own.depth.checked_sub(1) == Some(parent.depth),
                    BrokenLink,
                    "depth {} does not follow depth {}",
                    own.depth,
                    parent.depth
                );
            }
        }
        if let Some(bound) = own.credential_id.strip_prefix(BOUND_ID_PREFIX) {
            let fits = |(tag, random)| tag == parent_tag(parent) && from_hex::<16>(random).is_some();
            ensure!(
                bound.split_once('.').is_some_and(fits),
                BrokenLink,
                "its id binds it to a different parent credential"
            );
        }
        match parent.and_then(|parent| own.scope.difference(&parent.body.scope).next()) {
            Some(extra) => {
                Err(Code::ScopeEscalation.error(format_args!("{} is not in the parent's scope", quoted(extra))))
            }
            None => Ok(()),
        }
    }
}

impl Body {
    fn has_safe_integers(&self) -> bool {
        [Some(self.depth), self.not_before, self.not_after].into_iter().flatten().all(|n| n <= json::MAX_INT)
    }
}

fn parent_tag(parent: Option<&Credential>) -> String {
    parent.map_or_else(|| "root".to_owned(), |parent| parent.digest.bare().to_string())
}
