//! The appraisal policy, a TOML file. Its keys are public for good: `docs/appraisal.md` describes each.

mod pin;
mod snp;
mod tdx;

use std::fmt::Display;

use ca2ad_profile::text::{fault_at, quoted, without_bom};
pub use pin::Pinned;
use serde::{Deserialize, Deserializer, de};
pub(crate) use snp::{Floor, SnpPolicy};
pub(crate) use tdx::{Image, TdxPolicy};

use crate::{Check, Digest, Hex, Platform, Refusal, limits, refusal::printable, values::either};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    #[serde(default, deserialize_with = "digests")]
    test_roots: Vec<Digest>,
    #[serde(rename = "sev-snp")]
    snp: Option<SnpPolicy>,
    tdx: Option<TdxPolicy>,
}

/// A policy that cannot be used, and why. Safe to print.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Policy {
    /// Reads and checks a file as an editor may have saved it.
    pub fn from_file(bytes: &[u8]) -> Result<Self, Invalid> {
        let limit = limits::POLICY_BYTES;
        require(bytes.len() <= limit, format_args!("the policy is over the limit of {limit} bytes"))?;
        let text = str::from_utf8(without_bom(bytes)).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| Invalid("the policy is not UTF-8; save it as UTF-8".to_owned()))?;
        let policy: Self = toml::from_str(text).map_err(|fault| {
            Invalid(printable(fault_at(text, fault.span().unwrap_or_default().start, fault.message())))
        })?;
        policy.check()?;
        Ok(policy)
    }

    /// One measurement under the vendors' roots and the defaults, but for two: an SEV-SNP report needs no CRL, and
    /// its firmware need not be committed.
    pub fn baseline(platform: Platform, measurement: [u8; 48], rtmrs: [Option<[u8; 48]>; 4]) -> Self {
        let (mrtd, [rtmr0, rtmr1, rtmr2, rtmr3]) = (Hex(measurement), rtmrs.map(|rtmr| rtmr.map(Hex)));
        let snp = SnpPolicy {
            measurements: vec![Hex(measurement)],
            require_crl: false,
            allow_uncommitted_firmware: true,
            ..SnpPolicy::default()
        };
        let tdx = TdxPolicy { images: vec![Image { mrtd, rtmr0, rtmr1, rtmr2, rtmr3 }], ..TdxPolicy::default() };
        Self {
            test_roots: Vec::new(),
            snp: (platform == Platform::SevSnp).then_some(snp),
            tdx: (platform == Platform::Tdx).then_some(tdx),
        }
    }

    /// The same policy, except that SEV-SNP evidence needs a CRL whatever it said.
    #[must_use]
    pub fn requiring_crl(self) -> Self {
        Self { snp: self.snp.map(|snp| SnpPolicy { require_crl: true, ..snp }), ..self }
    }

    /// Refuses a policy that can accept nothing, or that says something it cannot mean.
    pub fn check(&self) -> Result<(), Invalid> {
        require(self.snp.is_some() || self.tdx.is_some(), "the policy needs an [sev-snp] or a [tdx] table")?;
        self.snp.iter().try_for_each(SnpPolicy::check)?;
        self.tdx.iter().try_for_each(TdxPolicy::check)
    }

    pub fn test_roots(&self) -> &[Digest] {
        &self.test_roots
    }

    /// Where the policy proves less than its author may think.
    pub fn warnings(&self) -> Vec<String> {
        let simulated = "test_roots admits simulated evidence, which proves nothing about hardware";
        let mut warnings = Vec::from_iter((!self.test_roots.is_empty()).then(|| simulated.to_owned()));
        warnings.extend(self.snp.iter().flat_map(SnpPolicy::warnings));
        warnings.extend(self.tdx.iter().flat_map(TdxPolicy::warnings));
        warnings
    }

    pub(crate) fn snp(&self) -> Option<&SnpPolicy> {
        self.snp.as_ref()
    }

    pub(crate) fn tdx(&self) -> Option<&TdxPolicy> {
        self.tdx.as_ref()
    }
}

/// A pin that is left out allows any value.
pub(crate) fn check_pin<T: PartialEq + Display>(check: Check, allowed: Option<&[T]>, found: &T) -> Result<(), Refusal> {
    match allowed {
        Some(allowed) if !allowed.contains(found) => Err(check.refusal(either(allowed), found)),
        _ => Ok(()),
    }
}

fn require(condition: bool, message: impl Display) -> Result<(), Invalid> {
    if condition { Ok(()) } else { Err(Invalid(printable(message))) }
}

/// An empty list could be read as "anything" or as "nothing".
fn refuse_empty<T>(key: &str, pin: &Option<Vec<T>>) -> Result<(), Invalid> {
    let message = format_args!("{key} is empty, so nothing can match it; list a value or leave the key out");
    require(pin.as_ref().is_none_or(|values| !values.is_empty()), message)
}

fn digests<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Digest>, D::Error> {
    let parse = |text: &String| {
        let misspelt = |_| format!("expected \"sha256:\" and 64 hex digits, found {}", quoted(text));
        text.trim().to_ascii_lowercase().parse().map_err(misspelt).map_err(de::Error::custom)
    };
    Vec::<String>::deserialize(from)?.iter().map(parse).collect()
}
