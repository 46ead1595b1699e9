//! The TRACE records that a daemon writes for its agents.

use serde::Serialize;
use serde_json::{Value, json};

use super::{TraceRecord, schema::PROFILE};
use crate::{
    Result,
    crypto::{Digest, PublicKey, SigningKey},
    error::ensure,
    json,
    offer::SOFTWARE_PLATFORM,
    text::{quoted, to_b64u},
};

/// Starts the `rel` of references that only the daemon may write.
pub const OWN_REL_PREFIX: &str = "ca2ad-";

/// What only the agent knows.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub model_provider: String,
    pub model_id: String,
    pub model_version: Option<String>,
    pub data_class: String,
    pub transcript_hash: Option<String>,
    pub tool_call_count: Option<u64>,
    pub references: Vec<Reference>,
    /// Shows that a hardware claim is fresh. A software record leaves it out.
    pub nonce: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Reference {
    pub rel: String,
    pub id: String,
    pub resolver: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// What a record claims of where its key lives.
#[derive(Debug, Clone)]
pub struct Runtime {
    platform: &'static str,
    measurement: String,
    appraisal_status: &'static str,
    build: String,
}

impl Runtime {
    /// Level 0 (P-9): the "measurement" is only the digest of a label.
    pub fn software(label: &str) -> Self {
        let build = Digest::of(label.as_bytes()).to_string();
        Self { platform: SOFTWARE_PLATFORM, measurement: build.clone(), appraisal_status: "none", build }
    }

    /// Level 1 (P-9): only for a key that no operator could have seen, in a guest whose evidence is
    /// real. `platform` is TRACE's name for it.
    pub fn hardware(platform: &'static str, measurement: String) -> Self {
        Self { platform, build: measurement.clone(), measurement, appraisal_status: "affirming" }
    }
}

/// A record's place in the lineage: its `delegation` member.
#[derive(Debug, Clone, Serialize)]
pub struct Parent<'a> {
    pub parent_record_hash: Digest,
    pub credential_id: &'a str,
}

/// Everything in a record but its links.
#[derive(Debug, Clone, Copy)]
pub struct Draft<'a> {
    pub issued_at: u64,
    pub subject: &'a str,
    pub runtime: &'a Runtime,
    pub policy: Digest,
    pub facts: &'a Facts,
}

impl Draft<'_> {
    /// `own` is the daemon's reference, which ties the record to its hop.
    pub fn sign(&self, key: &SigningKey, parent: Option<Parent<'_>>, own: &Reference) -> Result<TraceRecord> {
        let (facts, runtime) = (self.facts, self.runtime);
        facts.check()?;
        let references: Vec<_> = [own].into_iter().chain(&facts.references).collect();
        let mut record = json!({
            "eat_profile": PROFILE,
            "iat": self.issued_at,
            "subject": self.subject,
            "model": {"provider": facts.model_provider, "model_id": facts.model_id},
            "runtime": {"platform": runtime.platform, "measurement": runtime.measurement},
            "policy": {"bundle_hash": self.policy, "enforcement_mode": "enforce"},
            "data_class": facts.data_class,
            "build_provenance": {"slsa_level": 0, "digest": runtime.build},
            "appraisal": {"status": runtime.appraisal_status, "verifier": "urn:ca2ad:daemon"},
            "references": references,
            "cnf": {"jwk": jwk(key.public())},
        });
        if let Some(nonce) = facts.nonce.as_deref().filter(|_| runtime.platform != SOFTWARE_PLATFORM) {
            record["runtime"]["nonce"] = nonce.into();
        }
        if let Some(version) = &facts.model_version {
            record["model"]["version"] = version.as_str().into();
        }
        if let Some(hash) = &facts.transcript_hash {
            record["tool_transcript"]["hash"] = hash.as_str().into();
        }
        if let Some(count) = facts.tool_call_count {
            record["tool_transcript"]["call_count"] = count.into();
        }
        if let Some(parent) = parent {
            record["delegation"] = json::to_value(&parent);
        }
        TraceRecord::sign(record, key)
    }
}

impl Facts {
    fn check(&self) -> Result<()> {
        for (name, text) in
            [("model_provider", &self.model_provider), ("model_id", &self.model_id), ("data_class", &self.data_class)]
        {
            ensure!(!text.is_empty(), TraceInvalid, "a TRACE record needs {name}");
        }
        for Reference { rel, .. } in &self.references {
            ensure!(
                !rel.starts_with(OWN_REL_PREFIX),
                TraceInvalid,
                "the reference kind {} is the daemon's own",
                quoted(rel)
            );
        }
        Ok(())
    }
}

/// The `did:jwk` of a key: a record's subject unless the config gives one.
pub fn did_of(key: PublicKey) -> String {
    format!("did:jwk:{}", to_b64u(&json::canonical_of(&jwk(key))))
}

fn jwk(key: PublicKey) -> Value {
    json!({"kty": "OKP", "crv": "Ed25519", "x": to_b64u(&key.0)})
}
