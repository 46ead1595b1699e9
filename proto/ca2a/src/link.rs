//! Link records: the unsigned, hash-linked record of each decision (P-8).

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Code, Result,
    chain::VerifiedChain,
    credential::{Credential, Scope},
    crypto::{BareDigest, Digest, PublicKey},
    error::ensure,
    holder::ProofBody,
    json::{self, Members},
    text::quoted,
};

/// The members that are hashed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkRecord {
    pub record_id: String,
    pub credential_id: String,
    pub subject: PublicKey,
    pub scope: Scope,
    pub parent_record_hash: Option<String>,
    pub caller_attestation: CallerAttestation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Deny>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_capability: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effective_scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denial_reason: Option<String>,
}

/// The only decision that is written. A record without one allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Deny {
    Deny,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallerAttestation {
    NotOffered,
    Failed,
    #[serde(rename = "software-only")]
    SoftwareOnly,
    Hardware,
}

impl LinkRecord {
    pub fn allow(proof: &ProofBody, leaf: &Credential, caller_attestation: CallerAttestation) -> Self {
        Self {
            record_id: proof.record_id.clone(),
            credential_id: proof.credential_id.clone(),
            subject: proof.subject,
            scope: leaf.body().scope.clone(),
            parent_record_hash: proof.parent_record_hash.clone(),
            caller_attestation,
            decision: None,
            requested_capability: None,
            effective_scope: None,
            denial_reason: None,
        }
    }

    pub fn into_denial(self, capability: &str, effective_scope: Scope, reason: &str) -> Self {
        Self {
            decision: Some(Deny::Deny),
            requested_capability: Some(capability.to_owned()),
            effective_scope: Some(effective_scope),
            denial_reason: Some(reason.to_owned()),
            ..self
        }
    }

    /// Reads a record as the reference loads one: defaults filled in, unknown members dropped.
    pub fn from_value(value: &Value) -> Result<Self> {
        let members = Members::of(value, "link record", Code::ProvenanceBroken)?;
        let owned = |members: Members<'_>, key| members.text(key).map(str::to_owned);
        let decision = match members.optional("decision", Members::text)? {
            None | Some("allow") => None,
            Some("deny") => Some(Deny::Deny),
            Some(other) => {
                return Err(members.fault("decision", format_args!("{} is neither allow nor deny", quoted(other))));
            }
        };
        let attestation = members.optional("caller_attestation", |members, key| {
            let known = members.text(key).ok().and_then(|word| CallerAttestation::deserialize(Value::from(word)).ok());
            known.ok_or_else(|| members.fault(key, "is not one of not_offered, failed, software-only and hardware"))
        })?;
        let record = Self {
            record_id: owned(members, "record_id")?,
            credential_id: owned(members, "credential_id")?,
            subject: members.parsed("subject")?,
            scope: members.set("scope")?,
            parent_record_hash: members.unless_null("parent_record_hash", owned)?,
            caller_attestation: attestation.unwrap_or(CallerAttestation::NotOffered),
            decision,
            requested_capability: members.unless_null("requested_capability", owned)?,
            effective_scope: members.unless_null("effective_scope", Members::set)?,
            denial_reason: members.unless_null("denial_reason", owned)?,
        };
        if let Some(claimed) = members.optional("record_hash", Members::parsed::<BareDigest>)? {
            ensure!(
                claimed == record.hash(),
                ProvenanceBroken,
                "record {} does not match its record_hash",
                quoted(&record.record_id)
            );
        }
        Ok(record)
    }

    pub fn is_denial(&self) -> bool {
        self.decision.is_some()
    }

    pub fn hash(&self) -> BareDigest {
        Digest::of(&json::canonical_of(self)).bare()
    }

    /// The record as it travels, with its `record_hash`.
    pub fn to_wire(&self) -> Value {
        let mut wire = json::to_value(self);
        wire["record_hash"] = self.hash().to_string().into();
        wire
    }

    /// The bytes of [`Self::to_wire`], and the hash in them.
    pub fn to_wire_bytes(&self) -> (Vec<u8>, BareDigest) {
        #[derive(Serialize)]
        struct Wire<'a> {
            #[serde(flatten)]
            record: &'a LinkRecord,
            record_hash: BareDigest,
        }
        let record_hash = self.hash();
        (json::to_bytes(&Wire { record: self, record_hash }), record_hash)
    }

    pub(crate) fn names(&self, credential: &Credential) -> bool {
        let body = credential.body();
        self.credential_id == body.credential_id && self.subject == body.subject && self.scope == body.scope
    }
}

/// Records that link from a root to a leaf. That shows structure, not who wrote them.
#[derive(Debug)]
pub struct LinkPath(Vec<LinkRecord>);

impl LinkPath {
    pub fn verify(values: &[Value]) -> Result<Self> {
        ensure!(!values.is_empty(), ProvenanceBroken, "there are no records");
        let records = values.iter().map(LinkRecord::from_value).collect::<Result<Vec<_>>>()?;
        let mut ids = HashSet::new();
        let mut previous: Option<&LinkRecord> = None;
        for (at, record) in records.iter().enumerate() {
            ensure!(
                ids.insert(&record.record_id),
                ProvenanceBroken,
                "record {at} repeats the id {}",
                quoted(&record.record_id)
            );
            ensure!(!previous.is_some_and(LinkRecord::is_denial), ProvenanceBroken, "record {at} follows a refusal");
            ensure!(
                record.parent_record_hash == previous.map(|parent| parent.hash().to_string()),
                ProvenanceBroken,
                "record {at} does not name the record before it as its parent"
            );
            previous = Some(record);
        }
        Ok(Self(records))
    }

    pub fn records(&self) -> &[LinkRecord] {
        &self.0
    }

    pub fn leaf(&self) -> &LinkRecord {
        &self.0[self.0.len() - 1]
    }

    /// Each credential has one allowing record, in order. A final denial may name any credential.
    pub fn cross_check(&self, chain: &VerifiedChain) -> Result<()> {
        let credentials = chain.credentials();
        let allowed = self.0.len() - usize::from(self.leaf().is_denial());
        ensure!(
            allowed == credentials.len(),
            ProvenanceBroken,
            "{allowed} records allow a hop, but the chain has {} credentials",
            credentials.len()
        );
        for (at, record) in self.0.iter().enumerate() {
            let candidates = if record.is_denial() { credentials } else { &credentials[at..=at] };
            ensure!(
                candidates.iter().any(|credential| record.names(credential)),
                ProvenanceBroken,
                "record {at} does not match its credential's id, subject and scope"
            );
        }
        Ok(())
    }
}
