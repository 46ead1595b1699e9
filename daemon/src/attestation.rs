//! What stands behind this node's keys, and what judges the evidence of others.

use ca2ad_profile::{
    crypto::ChannelKey,
    offer::{Assurance, EvidenceVerifier, NoVerifier, Offer, Role},
    trace::Runtime,
};
use serde::Deserialize;

/// `[attestation]`. It has no default, so that a node is never in software mode by omission.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(tag = "provider", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Provider {
    Software {},
}

pub struct Attestation {
    provider: Provider,
    runtime: Runtime,
}

impl Attestation {
    pub fn new(provider: &Provider) -> Self {
        Self { provider: provider.clone(), runtime: Runtime::software(&format!("ca2ad {}", crate::VERSION)) }
    }

    pub fn assurance(&self) -> Assurance {
        match self.provider {
            Provider::Software {} => Assurance::Software,
        }
    }

    pub fn offer(&self, key: ChannelKey, nonce: &str, role: Role) -> Offer {
        match self.provider {
            Provider::Software {} => Offer::software(key, nonce, role),
        }
    }

    /// What TRACE records may claim (P-9).
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn verifier(&self) -> &'static dyn EvidenceVerifier {
        &NoVerifier
    }
}
