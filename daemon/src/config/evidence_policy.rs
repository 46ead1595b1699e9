//! A file that says which evidence passes. `docs/appraisal.md` describes it.

use std::path::Path;

use ca2ad_evidence::{Policy, limits::POLICY_BYTES};
use ca2ad_profile::crypto::Digest;

use crate::{
    failure::{Reason, Result},
    files,
};

#[derive(Debug, Clone)]
pub struct EvidencePolicy {
    /// Its path as the config spells it, or the setting that gave it.
    pub name: String,
    pub digest: Digest,
    pub rules: Policy,
}

impl EvidencePolicy {
    pub(super) fn read(folder: &Path, name: String) -> Result<Self> {
        let path = folder.join(&name);
        let fault = |cause: &dyn std::fmt::Display| Reason::Config.because(format_args!("{}: {cause}", path.display()));
        let text = files::read_text(&path, POLICY_BYTES).map_err(|cause| fault(&cause))?;
        Self::parse(name, &text).map_err(|cause| fault(&cause))
    }

    pub(super) fn parse(name: String, text: &str) -> Result<Self> {
        let rules = Policy::from_file(text.as_bytes()).map_err(|cause| Reason::Config.because(cause))?;
        Ok(Self { name, digest: Digest::of(text.as_bytes()), rules })
    }
}
