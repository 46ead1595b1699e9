//! Values that both ends of a call use.

use std::fmt;

use ca2ad_api::v1;

use crate::{Error, Result};

/// What stands behind a key, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Assurance {
    /// No attestation was offered, or one of a kind that this client does not know.
    None,
    /// A claim with no evidence.
    Software,
    /// Evidence under a root that is neither AMD's nor Intel's.
    Simulated,
    /// Evidence under AMD's or Intel's root.
    Hardware,
}

/// How a request travels, which decides its shape and that of its verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binding {
    /// An A2A message, send request or JSON-RPC request.
    A2a,
    /// The body of the cA2A reference's `POST /ca2a/task`.
    Reference,
    /// The body of its `POST /ca2a/task/authenticated`, whose verdict carries a MAC.
    ReferenceAuthenticated,
}

/// What the callee sends back to the caller.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The HTTP status.
    pub status: u16,
    /// The body, of type `application/json`.
    pub body: Vec<u8>,
}

/// The record that a callee makes of each decision.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkRecord {
    /// The record, with its `record_hash`.
    pub json: Vec<u8>,
    /// That hash, as bare hex.
    pub hash: String,
}

impl Assurance {
    pub(crate) fn read(assurance: v1::Assurance) -> Self {
        match assurance {
            v1::Assurance::Unspecified => Self::None,
            v1::Assurance::Software => Self::Software,
            v1::Assurance::Simulated => Self::Simulated,
            v1::Assurance::Hardware => Self::Hardware,
        }
    }
}

impl fmt::Display for Assurance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Software => "software",
            Self::Simulated => "simulated",
            Self::Hardware => "hardware",
        })
    }
}

impl Binding {
    pub(crate) fn number(self) -> i32 {
        i32::from(match self {
            Self::A2a => v1::Binding::A2a,
            Self::Reference => v1::Binding::Reference,
            Self::ReferenceAuthenticated => v1::Binding::ReferenceAuthenticated,
        })
    }
}

impl Verdict {
    /// A response as it was received.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into() }
    }

    pub(crate) fn required(verdict: Option<v1::Verdict>) -> Result<Self> {
        let read = |verdict: v1::Verdict| Some(Self::new(verdict.http_status.try_into().ok()?, verdict.body));
        verdict.and_then(read).ok_or_else(|| Error::missing("verdict"))
    }
}

impl LinkRecord {
    pub(crate) fn read(record: v1::LinkRecord) -> Self {
        Self { json: record.json, hash: record.hash }
    }
}
