//! Signed TRACE v0.2 records.

mod draft;
mod lineage;
mod schema;

pub use draft::{Draft, Facts, OWN_REL_PREFIX, Parent, Reference, Runtime, did_of};
pub use lineage::TracePath;
pub use schema::is_subject;
use serde_json::Value;

use crate::{
    Code, Result,
    crypto::{BareDigest, Digest, PublicKey, Signature, SigningKey},
    error::ensure,
    json, limits,
    text::{from_b64u, to_b64u},
};

/// A record that fits the schema and is signed by the key that it names. Nothing says yet whose key
/// that is, and what it says of time and hardware is only a claim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TraceRecord {
    value: Value,
    signer: PublicKey,
    hash: Digest,
}

impl TraceRecord {
    pub fn verify(mut value: Value) -> Result<Self> {
        let signer = check_form(&value)?;
        let hash = Digest::of(&canonical(&value)?);
        let written = value.as_object_mut().and_then(|members| members.remove("signature")).unwrap_or_default();
        let signature = decode(&written).map(Signature);
        let signature =
            signature.ok_or_else(|| Code::TraceInvalid.error("the TRACE record has no well-formed signature"))?;
        ensure!(
            signer.verifies(&canonical(&value)?, &signature),
            TraceInvalid,
            "the TRACE record's signature does not verify"
        );
        value["signature"] = written;
        Ok(Self { value, signer, hash })
    }

    /// Signs a record that has no `signature` yet and names `key` in its `cnf`.
    pub fn sign(mut value: Value, key: &SigningKey) -> Result<Self> {
        let signer = check_form(&value)?;
        ensure!(signer == key.public(), TraceInvalid, "the TRACE record names another key");
        value["signature"] = to_b64u(&key.sign(&canonical(&value)?).0).into();
        Ok(Self { hash: Digest::of(&canonical(&value)?), value, signer })
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn signer(&self) -> PublicKey {
        self.signer
    }

    /// Covers the signature too. A child names its parent by it.
    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// The record's leaf hash in a TRACE registry, whose Anchor Format v1 is not RFC 8785.
    pub fn anchor_leaf(&self) -> BareDigest {
        let mut sorted = self.value.clone();
        sorted.sort_all_objects();
        Digest::of(format!("\0{}", json::to_ascii(&sorted.to_string())).as_bytes()).bare()
    }

    pub fn issued_at(&self) -> u64 {
        self.value["iat"].as_u64().unwrap_or_default()
    }

    /// Absent from a root record.
    pub fn parent_hash(&self) -> Option<&str> {
        self.value["delegation"]["parent_record_hash"].as_str()
    }

    /// Absent from a root record.
    pub fn credential_id(&self) -> Option<&str> {
        self.value["delegation"]["credential_id"].as_str()
    }

    /// The `digest` of each reference of this kind.
    pub fn referenced<'a>(&'a self, rel: &'a str) -> impl Iterator<Item = Option<Digest>> + 'a {
        let references = self.value["references"].as_array().into_iter().flatten();
        references
            .filter(move |reference| reference["rel"] == rel)
            .map(|reference| reference["digest"].as_str()?.parse().ok())
    }
}

/// Returns the key that the record names.
fn check_form(value: &Value) -> Result<PublicKey> {
    schema::check(value).map_err(|fault| Code::TraceInvalid.error(format_args!("TRACE record{fault}")))?;
    let jwk = &value["cnf"]["jwk"];
    let key = decode(&jwk["x"]).filter(|_| jwk["kty"] == "OKP" && jwk["crv"] == "Ed25519");
    key.map(PublicKey).ok_or_else(|| Code::TraceInvalid.error("the TRACE record's cnf.jwk is not an Ed25519 key"))
}

fn decode<const N: usize>(value: &Value) -> Option<[u8; N]> {
    from_b64u(value.as_str()?)?.try_into().ok()
}

fn canonical(value: &Value) -> Result<Vec<u8>> {
    let bytes = json::canonical(value).map_err(|error| error.recode(Code::TraceInvalid))?;
    ensure!(
        bytes.len() <= limits::TRACE_RECORD_BYTES,
        TraceInvalid,
        "the TRACE record is over the limit of {} bytes",
        limits::TRACE_RECORD_BYTES
    );
    Ok(bytes)
}
