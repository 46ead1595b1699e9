//! A signed change to what a node trusts.

use std::{collections::BTreeSet, fmt, ops::Not};

use ca2ad_profile::{
    crypto::{Digest, PublicKey, SigningKey},
    extension::identity::LogId,
    json,
    limits::CLOCK_SKEW,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Result, is_name, refusal::ensure, setting::Setting, signed};

/// With its envelope, it fits one ledger entry.
pub const MAX_BYTES: usize = 3 << 19;
pub const MAX_CHAINS: usize = 1000;
const TAG: &str = "ca2ad/administration/v1";

/// Parts that others signed stay JSON values, for the node to judge as it would from any source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Body {
    pub target: Target,
    pub serial: u64,
    /// The serial that must be the target's last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    pub issued_at: u64,
    pub expires_at: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<Setting>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revocations: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revocations_as_of: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collateral: Option<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chains: Vec<Value>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reset_clock: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Target {
    Node(LogId),
    Group(String),
}

/// A well-formed document that a given key signed. Whether it is for this node, now and next, is still open.
#[derive(Debug, Clone)]
pub struct Document {
    body: Body,
    digest: Digest,
}

/// The last document that a node applied for a target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Last {
    pub serial: u64,
    pub digest: Digest,
}

pub fn parse(bytes: &[u8]) -> Result<Value> {
    signed::parse(bytes, MAX_BYTES)
}

impl Body {
    /// One that changes nothing yet.
    pub fn new(target: Target, serial: u64, issued_at: u64, expires_at: u64) -> Self {
        Self {
            target,
            serial,
            after: None,
            issued_at,
            expires_at,
            settings: Vec::new(),
            revocations: Vec::new(),
            revocations_as_of: None,
            collateral: None,
            chains: Vec::new(),
            reset_clock: false,
        }
    }

    pub fn sign(&self, key: &SigningKey) -> Value {
        signed::sign(TAG, self, key)
    }

    fn check(&self) -> Result<()> {
        ensure!(self.serial > 0, Invalid, "a serial is at least 1");
        ensure!(self.chains.len() <= MAX_CHAINS, Invalid, "it has more than {MAX_CHAINS} chains");
        let mut slots = BTreeSet::new();
        for setting in &self.settings {
            setting.check()?;
            ensure!(slots.insert(setting.slot()), Invalid, "it sets {} twice", setting.slot());
        }
        Ok(())
    }
}

impl Document {
    pub fn verify(signed: &Value, administrator: PublicKey) -> Result<Self> {
        let body: Body = signed::verify(TAG, signed, administrator)?;
        body.check()?;
        Ok(Self { body, digest: Digest::of(&json::canonical_of(signed)) })
    }

    pub fn body(&self) -> &Body {
        &self.body
    }

    pub fn as_last(&self) -> Last {
        Last { serial: self.body.serial, digest: self.digest }
    }

    pub fn check_target(&self, log_id: LogId, groups: &[String]) -> Result<()> {
        match &self.body.target {
            Target::Node(id) => ensure!(*id == log_id, WrongTarget, "it is for the node {id}, and this is {log_id}"),
            Target::Group(name) => {
                ensure!(
                    groups.contains(name),
                    WrongTarget,
                    "it is for the group {name}, which the config does not list"
                );
            }
        }
        Ok(())
    }

    pub fn check_rises(&self, last: Option<Last>) -> Result<()> {
        let Body { serial, ref target, .. } = self.body;
        let Some(Last { serial: last, digest }) = last else { return Ok(()) };
        ensure!(digest != self.digest, Replayed, "serial {serial} was applied already");
        ensure!(serial > last, Superseded, "its serial {serial} is not above {last}, the last for {target}");
        Ok(())
    }

    pub fn check_follows(&self, last: Option<Last>, min_serial: u64) -> Result<()> {
        self.check_rises(last)?;
        let Body { serial, after, ref target, .. } = self.body;
        ensure!(serial >= min_serial, Superseded, "its serial {serial} is below the config's min_serial, {min_serial}");
        let last = last.map_or(0, |last| last.serial);
        if let Some(after) = after {
            ensure!(after == last, Skips, "it must follow serial {after}, and the last for {target} is {last}");
        }
        Ok(())
    }

    pub fn check_time(&self, now: u64) -> Result<()> {
        let Body { issued_at, expires_at, .. } = self.body;
        ensure!(now <= expires_at, Expired, "it expired {} s before the node's time", now - expires_at);
        ensure!(
            issued_at <= now.saturating_add(CLOCK_SKEW),
            Early,
            "it was signed {} s after the node's time",
            issued_at - now
        );
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(log_id) => write!(f, "node:{log_id}"),
            Self::Group(name) => write!(f, "group:{name}"),
        }
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl TryFrom<String> for Target {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let target = match text.split_once(':') {
            Some(("node", log_id)) => log_id.parse().ok().map(Self::Node),
            Some(("group", name)) if is_name(name) => Some(Self::Group(name.to_owned())),
            _ => None,
        };
        target.ok_or("a target is node: and a log id, or group: and a name")
    }
}
