//! What many entries refer to and the log holds once.

use std::sync::Arc;

use ca2ad_ledger::event::{self, DocumentType};
use ca2ad_profile::{chain::Chain, crypto::Digest, json, text::to_b64u};

/// Cheap to clone. Its JSON value is built only if the log lacks it.
#[derive(Debug, Clone)]
pub enum Document {
    Chain(Chain),
    Evidence { base64: Arc<str>, digest: Digest },
}

impl Document {
    pub fn evidence(bytes: &[u8]) -> Self {
        let base64 = to_b64u(bytes);
        Self::Evidence { digest: Digest::of(&json::canonical_of(&base64)), base64: base64.into() }
    }

    pub fn digest(&self) -> Digest {
        match self {
            Self::Chain(chain) => chain.digest(),
            Self::Evidence { digest, .. } => *digest,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Chain(chain) => chain.to_bytes().len(),
            Self::Evidence { base64, .. } => base64.len(),
        }
    }

    pub(super) fn to_event(&self) -> event::Document {
        let (r#type, content) = match self {
            Self::Chain(chain) => (DocumentType::Chain, json::to_value(chain)),
            Self::Evidence { base64, .. } => (DocumentType::Evidence, base64.as_ref().into()),
        };
        event::Document { r#type, digest: self.digest(), content }
    }
}

impl From<&Chain> for Document {
    fn from(chain: &Chain) -> Self {
        Self::Chain(chain.clone())
    }
}
