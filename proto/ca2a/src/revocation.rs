//! Signed revocation statements, and the check of a chain against them.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use crate::{
    Code, Result,
    chain::{Chain, Moment},
    crypto::{Digest, PublicKey, Signature, SigningKey},
    error::ensure,
    json::{self, Members},
    limits,
};

const TYPE: &str = "ca2a.delegation-revocation.v1";

/// A statement whose signature has verified. It has effect only on chains that its revoker issued into.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Statement {
    #[serde(flatten)]
    body: Body,
    signature: Signature,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
struct Body {
    r#type: &'static str,
    revoked_digest: Digest,
    revoker: PublicKey,
    issued_at: u64,
}

impl Statement {
    pub fn sign(revoker: &SigningKey, revoked_digest: Digest, issued_at: u64) -> Self {
        let body = Body { r#type: TYPE, revoked_digest, revoker: revoker.public(), issued_at };
        Self { signature: revoker.sign(&json::canonical_of(&body)), body }
    }

    /// Revokes a chain's leaf, if the key's statement would have effect on it.
    pub fn sign_for_leaf(revoker: &SigningKey, chain: &Chain, issued_at: u64) -> Result<Self> {
        ensure!(
            chain.credentials().iter().any(|credential| credential.body().issuer == revoker.public()),
            InvalidRevocation,
            "{} issued no credential of this chain, so it cannot revoke the leaf",
            revoker.public()
        );
        Ok(Self::sign(revoker, chain.leaf().digest(), issued_at))
    }

    pub fn from_value(value: &Value) -> Result<Self> {
        let members = Members::of(value, "revocation", Code::InvalidRevocation)?.only(&[
            "type",
            "revoked_digest",
            "revoker",
            "issued_at",
            "signature",
        ])?;
        ensure!(members.text("type")? == TYPE, InvalidRevocation, "a revocation's type must be {TYPE}");
        let body = Body {
            r#type: TYPE,
            revoked_digest: members.parsed("revoked_digest")?,
            revoker: members.parsed("revoker")?,
            issued_at: members.unsigned("issued_at")?,
        };
        let signature = members.parsed("signature")?;
        ensure!(
            body.issued_at <= json::MAX_INT && body.revoker.verifies(&json::canonical_of(&body), &signature),
            InvalidRevocation,
            "the signature on the revocation of {} does not verify",
            body.revoked_digest
        );
        Ok(Self { body, signature })
    }

    pub fn revoked_digest(&self) -> Digest {
        self.body.revoked_digest
    }

    pub fn revoker(&self) -> PublicKey {
        self.body.revoker
    }

    pub fn issued_at(&self) -> u64 {
        self.body.issued_at
    }
}

/// Statements, and the unsigned claim that they were all there was at `as_of`.
#[derive(Debug, Clone, Serialize)]
pub struct Snapshot {
    pub as_of: u64,
    pub revocations: Vec<Statement>,
}

impl Snapshot {
    pub fn from_file(bytes: &[u8]) -> Result<Self> {
        Self::from_value(&json::parse_file(bytes).map_err(|error| error.recode(Code::InvalidRevocation))?)
    }

    pub fn from_value(value: &Value) -> Result<Self> {
        let members =
            Members::of(value, "revocation snapshot", Code::InvalidRevocation)?.only(&["as_of", "revocations"])?;
        let as_of = members.unsigned("as_of")?;
        let revocations = members.array("revocations")?.iter().map(Statement::from_value).collect::<Result<_>>()?;
        Ok(Self { as_of, revocations })
    }

    pub fn to_set(&self) -> RevocationSet {
        let mut set = RevocationSet::default();
        for statement in &self.revocations {
            set.insert(statement.revoked_digest(), statement.revoker(), statement.issued_at());
        }
        set
    }
}

/// When each revoker first revoked each credential.
#[derive(Debug, Clone, Default)]
pub struct RevocationSet(HashMap<(Digest, PublicKey), u64>);

impl RevocationSet {
    /// The values must come from a verified [`Statement`].
    pub fn insert(&mut self, credential: Digest, revoker: PublicKey, issued_at: u64) {
        let first = self.0.entry((credential, revoker)).or_insert(issued_at);
        *first = issued_at.min(*first);
    }

    pub fn contains(&self, statement: &Statement) -> bool {
        self.0.contains_key(&(statement.revoked_digest(), statement.revoker()))
    }
}

/// What a verifier knows of revocations. The default knows nothing and demands nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct RevocationCheck<'a> {
    pub known: Option<&'a RevocationSet>,
    /// When `known` was last said to be complete.
    pub as_of: Option<u64>,
    /// In seconds.
    pub max_staleness: Option<u64>,
    /// The verifier has lost touch with whoever tells it of revocations.
    pub is_cut_off: bool,
}

impl RevocationCheck<'_> {
    /// The profile's word for a chain that passed this check.
    pub fn status(&self) -> &'static str {
        if self.known.is_some() { "not_revoked" } else { "not_checked" }
    }

    pub fn check(&self, chain: &Chain, at: Moment) -> Result<()> {
        if let Some(known) = self.known {
            check_not_revoked(known, chain, at)?;
        }
        check_not_cut_off(self.is_cut_off)?;
        let Some(limit) = self.max_staleness else { return Ok(()) };
        let Some(as_of) = self.as_of else {
            return Err(Code::RevocationUnknown.error("a revocation snapshot is required and there is none"));
        };
        if let Moment::Live(now) = at {
            check_not_ahead(as_of, now).map_err(|error| error.recode(Code::RevocationUnknown))?;
        }
        let age = at.time().saturating_sub(as_of);
        ensure!(age <= limit, RevocationUnknown, "the revocation snapshot is {age} s old, over the limit of {limit} s");
        Ok(())
    }
}

pub fn check_not_cut_off(is_cut_off: bool) -> Result<()> {
    ensure!(!is_cut_off, RevocationUnknown, "the node has no fresh heartbeat, so it may have missed a revocation");
    Ok(())
}

/// A snapshot dated in the future would never go stale.
pub fn check_not_ahead(as_of: u64, now: u64) -> Result<()> {
    ensure!(
        as_of <= now.saturating_add(limits::CLOCK_SKEW),
        InvalidRevocation,
        "the snapshot's as_of {as_of} is ahead of the time, {now}"
    );
    Ok(())
}

fn check_not_revoked(known: &RevocationSet, chain: &Chain, at: Moment) -> Result<()> {
    let counts = |issued_at: &u64| match at {
        Moment::Live(_) => true,
        Moment::Audit(time) => *issued_at <= time,
    };
    for (hop, credential) in chain.credentials().iter().enumerate() {
        for revoker in chain.credentials()[..=hop].iter().map(|earlier| earlier.body().issuer) {
            ensure!(
                !known.0.get(&(credential.digest(), revoker)).is_some_and(counts),
                Revoked,
                "hop {hop}: revoked by {revoker}"
            );
        }
    }
    Ok(())
}
