//! X25519 channel keys.

use std::fmt;

use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};

use super::SecretKey;
use crate::text::hex_value;

hex_value! {
    /// An X25519 public key.
    ChannelKey, 32, "", "an X25519 key of 64 lower-case hex digits"
}

pub struct ChannelSecret {
    scalar: SecretKey,
    private: PrivateKey,
    public: ChannelKey,
}

impl ChannelSecret {
    pub fn generate() -> Self {
        Self::new(SecretKey::generate())
    }

    pub fn new(scalar: SecretKey) -> Self {
        let private = PrivateKey::from_private_key(&X25519, scalar.expose()).expect("any 32 bytes are a scalar");
        let mut public = [0; 32];
        public.copy_from_slice(private.compute_public_key().expect("every scalar has a public key").as_ref());
        Self { scalar, private, public: ChannelKey(public) }
    }

    pub fn public(&self) -> ChannelKey {
        self.public
    }

    /// HKDF over `prefix` and the shared secret. `None` if the peer's key has low order.
    pub(crate) fn agree(&self, peer: &ChannelKey, salt: &[u8], prefix: &[&[u8]], info: &str) -> Option<SecretKey> {
        let derive = |shared: &[u8]| {
            let mut parts = prefix.to_vec();
            parts.push(shared);
            Ok(SecretKey::derive(salt, &zeroize::Zeroizing::new(parts.concat()), info))
        };
        agreement::agree(&self.private, UnparsedPublicKey::new(&X25519, &peer.0), (), derive).ok()
    }

    pub(crate) fn scalar(&self) -> &SecretKey {
        &self.scalar
    }
}

impl fmt::Debug for ChannelSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ChannelSecret({})", self.public)
    }
}
