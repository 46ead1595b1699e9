//! Values as people type them.

use std::time::Duration;

use ca2ad_profile::crypto::{Digest, PublicKey};
use serde::Deserialize;

/// A duration above zero, short enough to add to any clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl Span {
    const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

    pub(super) fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Rounded up.
    pub fn whole_seconds(self) -> u64 {
        self.0.as_secs() + u64::from(self.0.subsec_nanos() > 0)
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // The library would read "15M" as 15 months.
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err("M is ambiguous; write m for minutes, or months".to_owned());
        }
        match humantime::parse_duration(&text) {
            Ok(duration) if duration.is_zero() || duration > Self::LONGEST => {
                Err("a duration must be above zero and at most 100 years".to_owned())
            }
            Ok(duration) => Ok(Self(duration)),
            Err(cause) => Err(format!("expected a duration such as \"90s\" or \"7d\": {cause}")),
        }
    }
}

/// An Ed25519 key in either case, under which signatures can verify.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct TypedKey(pub PublicKey);

impl TryFrom<String> for TypedKey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let key: PublicKey = text.trim().to_ascii_lowercase().parse().map_err(|cause| format!("{cause}"))?;
        if key.is_usable() { Ok(Self(key)) } else { Err(format!("{key} is not a usable Ed25519 key")) }
    }
}

/// A digest in either case.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct TypedDigest(pub Digest);

impl TryFrom<String> for TypedDigest {
    type Error = ca2ad_profile::text::Misspelt;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim().to_ascii_lowercase().parse().map(Self)
    }
}
