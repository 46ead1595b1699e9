//! A signed answer to a node's challenge, which says what the latest documents are. It has no time, so no clock can revive it.

use std::collections::BTreeMap;

use ca2ad_profile::{
    crypto::{PublicKey, SigningKey},
    json,
};
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    document::{Last, Target},
    refusal::ensure,
    signed::{self, VERSION},
};

/// For a request and for its answer.
pub const MAX_BYTES: usize = 8 << 10;
/// A node and its groups.
const MAX_TARGETS: usize = 17;
const MAX_CHALLENGE_BYTES: usize = 256;
const TAG: &str = "ca2ad/heartbeat/v1";

/// Nothing signs it: whoever changes it gets an answer that the node refuses.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    version: u64,
    challenge: String,
    targets: Vec<Target>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    challenge: String,
    /// Each target that was asked about, with its last document if one is published.
    latest: BTreeMap<Target, Option<Last>>,
}

impl Request {
    pub fn new(challenge: String, targets: Vec<Target>) -> Self {
        Self { version: VERSION, challenge, targets }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        json::to_bytes(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let value = signed::parse(bytes, MAX_BYTES)?;
        signed::check_version(&value)?;
        let request = Self::deserialize(value).map_err(signed::malformed)?;
        ensure!(request.targets.len() <= MAX_TARGETS, Invalid, "it has more than {MAX_TARGETS} targets");
        ensure!(request.challenge.len() <= MAX_CHALLENGE_BYTES, Invalid, "its challenge is too long");
        Ok(request)
    }

    pub fn answer(self, latest: impl Fn(&Target) -> Option<Last>, key: &SigningKey) -> Vec<u8> {
        let latest = self.targets.iter().map(|target| (target.clone(), latest(target))).collect();
        json::to_bytes(&signed::sign(TAG, &Heartbeat { challenge: self.challenge, latest }, key))
    }
}

impl Heartbeat {
    pub fn verify(bytes: &[u8], key: PublicKey) -> Result<Self> {
        let signed = signed::parse(bytes, MAX_BYTES)?;
        signed::check_version(&signed)?;
        ensure!(signed["signer"] == json::to_value(&key), WrongKey, "its signer is not the heartbeat key, {key}");
        signed::verify(TAG, &signed, key)
    }

    pub fn challenge(&self) -> &str {
        &self.challenge
    }

    /// A higher serial will not do: a document that was never published may have skipped some that were.
    pub fn check_applied(&self, target: &Target, applied: Option<Last>) -> Result<()> {
        ensure!(self.latest.contains_key(target), WrongTarget, "it says nothing of {target}");
        let Some(published) = self.latest[target] else { return Ok(()) };
        let (theirs, ours) = (published.serial, applied.map_or(0, |applied| applied.serial));
        ensure!(ours >= theirs, Skips, "serial {theirs} is published for {target}, and the node's last is {ours}");
        ensure!(
            applied == Some(published),
            Superseded,
            "the node's last document for {target}, serial {ours}, is not published; the last that is has serial {theirs}"
        );
        Ok(())
    }
}
