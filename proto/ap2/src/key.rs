//! P-256 keys for ES256, and their JWKs.

use std::fmt;

use aws_lc_rs::{
    agreement,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, ParsedPublicKey},
};
use ca2ad_profile::{
    crypto::{Digest, SecretKey},
    json::{self, Members},
    text::to_b64u,
};
use p256::ecdsa::{Signature, SigningKey, signature::Signer};
use serde_json::{Value, json};

use crate::{
    Reason, Result, demand,
    jwt::{hash, members},
};

const JWK_MEMBERS: &[&str] = &["kty", "crv", "x", "y", "use", "key_ops", "alg", "kid", "x5u", "x5c", "x5t", "x5t#S256"];
/// Half the order of the curve, rounded down.
const HALF_ORDER: [u8; 32] = [
    0x7f, 0xff, 0xff, 0xff, 0x80, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xde, 0x73, 0x7d, 0x56,
    0xd3, 0x8b, 0xcf, 0x42, 0x79, 0xdc, 0xe5, 0x61, 0x7e, 0x31, 0x92, 0xa8,
];

/// A point on the curve.
#[derive(Clone)]
pub struct PublicKey(ParsedPublicKey);

pub struct PrivateKey {
    pair: EcdsaKeyPair,
    /// The same key, since `aws-lc-rs` lacks RFC 6979.
    repeatable: SigningKey,
    public: PublicKey,
    blinding: SecretKey,
}

impl PublicKey {
    pub fn from_jwk(jwk: &Value) -> Result<Self> {
        demand!(jwk.get("d").is_none(), Schema, "the JWK holds a private key, where a public one belongs");
        let jwk = members(jwk, "the JWK")?.only(JWK_MEMBERS)?;
        let algorithm = jwk.unless_null("alg", Members::text)?.unwrap_or("ES256");
        demand!(
            (jwk.text("kty")?, jwk.text("crv")?, algorithm) == ("EC", "P-256", "ES256"),
            Algorithm,
            "the JWK is not a P-256 key for ES256"
        );
        let (x, y) = (jwk.b64u("x")?, jwk.b64u("y")?);
        demand!(x.len() == 32 && y.len() == 32, Schema, "the JWK's x and y must be 32 bytes each");
        Self::from_point(&[&[4], &x[..], &y[..]].concat())
    }

    /// Uncompressed.
    pub(crate) fn from_point(point: &[u8]) -> Result<Self> {
        let key = ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point).ok().filter(|_| point.len() == 65);
        key.map(Self).ok_or_else(|| Reason::Schema.because("the key is not a point on P-256"))
    }

    /// With the thumbprint as its `kid`.
    pub fn to_jwk(&self) -> Value {
        let mut jwk = self.bare_jwk();
        jwk["kid"] = self.thumbprint().into();
        jwk
    }

    pub fn bare_jwk(&self) -> Value {
        let (x, y) = self.0.as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "x": to_b64u(x), "y": to_b64u(y)})
    }

    /// RFC 7638.
    pub fn thumbprint(&self) -> String {
        hash(json::canonical_of(&self.bare_jwk()))
    }

    /// Either value of `s` passes, as JOSE has it.
    #[must_use]
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        self.0.verify_sig(message, signature).is_ok()
    }
}

impl PrivateKey {
    /// A scalar that [`Self::from_scalar`] takes.
    pub fn generate_scalar() -> SecretKey {
        loop {
            let scalar = SecretKey::generate();
            if Self::from_scalar(&scalar).is_some() {
                return scalar;
            }
        }
    }

    /// Big-endian. `None` for zero, or from the curve's order up.
    pub fn from_scalar(scalar: &SecretKey) -> Option<Self> {
        let key = agreement::PrivateKey::from_private_key(&agreement::ECDH_P256, scalar.expose()).ok()?;
        let point = key.compute_public_key().ok()?;
        let algorithm = &ECDSA_P256_SHA256_FIXED_SIGNING;
        Some(Self {
            pair: EcdsaKeyPair::from_private_key_and_public_key(algorithm, scalar.expose(), point.as_ref()).ok()?,
            repeatable: SigningKey::from_slice(scalar.expose()).ok()?,
            public: PublicKey::from_point(point.as_ref()).ok()?,
            blinding: SecretKey::derive(&[], scalar.expose(), "ca2ad/payments/blinding/v1"),
        })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// Randomised, and always with the lower `s`, so that we can tell our signature from its mirror image.
    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        loop {
            let signature = self.pair.sign(&SystemRandom::new(), message).expect("a valid key signs any message");
            if has_low_s(signature.as_ref()) {
                return signature.as_ref().to_vec();
            }
        }
    }

    /// The one signature that we ever give for this message, with the lower `s`. It hides no guessable message.
    pub(crate) fn sign_repeatably(&self, message: &[u8]) -> Vec<u8> {
        let signature: Signature = self.repeatable.sign(message);
        signature.normalize_s().unwrap_or(signature).to_bytes().as_slice().to_vec()
    }

    /// A name for guessable data that tells nothing to anyone without this key.
    pub fn blind(&self, purpose: &str, data: &impl serde::Serialize) -> Digest {
        Digest(self.blinding.mac(&json::tagged(purpose, data)).0)
    }
}

pub(crate) fn has_low_s(signature: &[u8]) -> bool {
    signature.get(32..).is_some_and(|s| s <= &HALF_ORDER[..])
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref() == other.0.as_ref()
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.thumbprint())
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey({:?})", self.public)
    }
}
