//! Ed25519: AWS-LC signs, being faster, and dalek verifies, being strict.

use std::fmt;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use ed25519_dalek::VerifyingKey;

use super::SecretKey;
use crate::text::hex_value;

hex_value! {
    /// An Ed25519 public key as it was spelt. It may not be a point: see [`PublicKey::is_usable`].
    PublicKey, 32, "", "an Ed25519 key of 64 lower-case hex digits"
}

hex_value! {
    /// An Ed25519 signature.
    Signature, 64, "", "a signature of 128 lower-case hex digits"
}

impl PublicKey {
    /// Refuses small-order keys, under which anyone can sign.
    #[must_use]
    pub fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&self.0).is_ok_and(|key| key.verify_strict(message, &signature).is_ok())
    }

    /// Whether a signature under this key could ever verify.
    pub fn is_usable(&self) -> bool {
        VerifyingKey::from_bytes(&self.0).is_ok_and(|key| !key.is_weak())
    }
}

pub struct SigningKey {
    pair: Ed25519KeyPair,
    public: PublicKey,
}

impl SigningKey {
    pub fn generate() -> Self {
        Self::from_seed(&SecretKey::generate())
    }

    pub fn from_seed(seed: &SecretKey) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed.expose()).expect("any 32 bytes are a seed");
        let mut public = [0; 32];
        public.copy_from_slice(pair.public_key().as_ref());
        Self { pair, public: PublicKey(public) }
    }

    pub fn public(&self) -> PublicKey {
        self.public
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        let mut signature = [0; 64];
        signature.copy_from_slice(self.pair.sign(message).as_ref());
        Signature(signature)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({})", self.public)
    }
}
