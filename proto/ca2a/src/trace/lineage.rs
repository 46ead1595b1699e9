//! A root-to-leaf path of TRACE records.

use std::collections::HashSet;

use serde_json::Value;

use super::TraceRecord;
use crate::{Result, chain::VerifiedChain, crypto::PublicKey, error::ensure, limits};

/// Records that are signed by trusted keys and link from a root to a leaf.
#[derive(Debug)]
pub struct TracePath(Vec<TraceRecord>);

impl TracePath {
    pub fn verify(values: &[Value], trusted: &[PublicKey], now: u64, max_age: Option<u64>) -> Result<Self> {
        ensure!(!values.is_empty(), ProvenanceBroken, "there are no records");
        let mut records = Vec::new();
        let mut hashes = HashSet::new();
        for (at, value) in values.iter().enumerate() {
            let check = |record: TraceRecord| {
                check_signer_and_age(&record, trusted, now, max_age)?;
                ensure!(hashes.insert(record.hash()), ProvenanceBroken, "it repeats an earlier record");
                check_link(&record, records.last()).map(|()| record)
            };
            let record = TraceRecord::verify(value.clone()).and_then(check);
            records.push(record.map_err(|error| error.context(format_args!("record {at}")))?);
        }
        Ok(Self(records))
    }

    pub fn records(&self) -> &[TraceRecord] {
        &self.0
    }

    /// Each credential has one record, signed by its subject.
    pub fn cross_check(&self, chain: &VerifiedChain) -> Result<()> {
        let credentials = chain.credentials();
        ensure!(
            self.0.len() == credentials.len(),
            ProvenanceBroken,
            "there are {} records for {} credentials",
            self.0.len(),
            credentials.len()
        );
        for (at, (record, credential)) in self.0.iter().zip(credentials).enumerate() {
            let body = credential.body();
            ensure!(
                record.credential_id().is_none_or(|id| id == body.credential_id),
                ProvenanceBroken,
                "record {at} names another credential"
            );
            ensure!(
                record.signer() == body.subject,
                ProvenanceBroken,
                "record {at} is not signed by its credential's subject"
            );
        }
        Ok(())
    }
}

fn check_signer_and_age(record: &TraceRecord, trusted: &[PublicKey], now: u64, max_age: Option<u64>) -> Result<()> {
    ensure!(trusted.contains(&record.signer()), TraceInvalid, "its signer {} is not trusted", record.signer());
    ensure!(record.issued_at() <= now.saturating_add(limits::CLOCK_SKEW), TraceInvalid, "it is dated in the future");
    let age = now.saturating_sub(record.issued_at());
    ensure!(max_age.is_none_or(|limit| age <= limit), TraceInvalid, "it is {age} s old, which is over the limit");
    Ok(())
}

fn check_link(record: &TraceRecord, parent: Option<&TraceRecord>) -> Result<()> {
    let (Some(link), Some(parent)) = (record.parent_hash(), parent) else {
        ensure!(parent.is_none(), ProvenanceBroken, "it has no delegation member");
        ensure!(record.parent_hash().is_none(), ProvenanceBroken, "a root record has no delegation member");
        return Ok(());
    };
    ensure!(link.starts_with("sha256:"), TraceDigestUnsupported, "its parent link is not a sha256: digest");
    ensure!(link == parent.hash().to_string(), ProvenanceBroken, "it does not name the record before it as its parent");
    ensure!(
        parent.value()["appraisal"]["status"] != "contraindicated",
        ProvenanceBroken,
        "it follows a contraindicated record"
    );
    ensure!(
        record.issued_at() + limits::CLOCK_SKEW >= parent.issued_at(),
        ProvenanceBroken,
        "it is dated long before its parent"
    );
    Ok(())
}
