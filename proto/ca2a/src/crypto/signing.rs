//! Ed25519: AWS-LC signs, being faster, and dalek verifies, being strict.

use std::{fmt, sync::LazyLock};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use curve25519_dalek::constants::EIGHT_TORSION;
use ed25519_dalek::{Verifier, VerifyingKey};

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

static SMALL_ORDER: LazyLock<[[u8; 32]; 8]> = LazyLock::new(|| EIGHT_TORSION.map(|point| point.compress().0));

impl PublicKey {
    /// Refuses small-order keys, under which anyone can sign.
    ///
    /// It accepts what `verify_strict` does, a seventh sooner. Only a canonical `R` verifies, so its bytes show
    /// whether it has small order, and it need not be decompressed.
    #[must_use]
    pub fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        !SMALL_ORDER.contains(signature.r_bytes())
            && VerifyingKey::from_bytes(&self.0)
                .is_ok_and(|key| !key.is_weak() && key.verify(message, &signature).is_ok())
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

#[cfg(test)]
mod tests {
    use aws_lc_rs::digest::{SHA512, digest};
    use curve25519_dalek::{EdwardsPoint, Scalar};

    use super::*;

    /// Signs with every mix of small-order parts in the key and in `R`, with and without a part of prime order.
    #[test]
    fn it_accepts_exactly_what_strict_verification_does() {
        let points = |scalar: u64| {
            let mixed = move |scalar| EIGHT_TORSION.map(|small| (scalar, EdwardsPoint::mul_base(&scalar) + small));
            [Scalar::ZERO, scalar.into()].into_iter().flat_map(mixed).map(|(it, point)| (it, point.compress().0))
        };
        let (mut accepted, mut only_lax) = (0, 0);
        for (secret, key) in points(7) {
            for (nonce, r) in points(11) {
                for message in [b"0", b"1", b"2", b"3"] {
                    let hash = digest(&SHA512, &[&r[..], &key, message].concat());
                    let challenge = Scalar::from_bytes_mod_order_wide(hash.as_ref().try_into().unwrap());
                    let signature =
                        ed25519_dalek::Signature::from_components(r, (nonce + challenge * secret).to_bytes());
                    let library = VerifyingKey::from_bytes(&key).unwrap();
                    let is_strict = library.verify_strict(message, &signature).is_ok();
                    assert_eq!(PublicKey(key).verifies(message, &Signature(signature.to_bytes())), is_strict);
                    accepted += usize::from(is_strict);
                    only_lax += usize::from(!is_strict && library.verify(message, &signature).is_ok());
                }
            }
        }
        assert!(accepted > 10 && only_lax > 50, "{accepted}, {only_lax}");
    }
}
