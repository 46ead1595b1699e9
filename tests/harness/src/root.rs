//! A root key that the test holds.

use ca2ad_profile::{
    chain::Chain,
    credential::Terms,
    crypto::{PublicKey, SigningKey},
};

use crate::now;

pub struct Root {
    pub key: SigningKey,
}

impl Root {
    pub fn generate() -> Self {
        Self { key: SigningKey::generate() }
    }

    pub fn public(&self) -> PublicKey {
        self.key.public()
    }

    /// A chain of one credential with these [`terms`].
    pub fn issue(&self, subject: PublicKey, scope: &[&str]) -> Chain {
        self.issue_on(terms(subject, scope))
    }

    pub fn issue_on(&self, terms: Terms) -> Chain {
        Chain::issue(&self.key, terms).expect("the terms are well formed")
    }
}

/// Terms that last a week, which is too long for Status to warn of.
pub fn terms(subject: PublicKey, scope: &[&str]) -> Terms {
    Terms { subject, scope: strings(scope), not_before: None, not_after: Some(now() + 7 * 86_400) }
}

pub fn strings<T: FromIterator<String>>(texts: &[&str]) -> T {
    texts.iter().map(ToString::to_string).collect()
}
