//! The public keys that an operator pins for a peer's card.

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256, RSA_PSS_2048_8192_SHA256,
    RsaPublicKeyComponents,
};
use ca2ad_profile::{
    crypto::{PublicKey, Signature},
    json,
    text::from_b64u,
};
use serde_json::Value;

use super::{Result, malformed};

pub const MAX_KEY_FILE_BYTES: usize = 256 << 10;
const MAX_KEYS: usize = 16;
pub(super) const ALGORITHMS: [&str; 5] = ["EdDSA", "Ed25519", "ES256", "RS256", "PS256"];

#[derive(Debug, Clone)]
pub struct PinnedKey {
    /// A signature must name these, where the JWK does.
    kid: Option<String>,
    algorithm: Option<String>,
    material: Material,
}

#[derive(Debug, Clone)]
enum Material {
    Ed25519(PublicKey),
    P256(ParsedPublicKey),
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
}

impl From<PublicKey> for PinnedKey {
    fn from(identity: PublicKey) -> Self {
        Self { kid: None, algorithm: None, material: Material::Ed25519(identity) }
    }
}

impl PinnedKey {
    /// Reads one JWK, an array of them, or a JWK Set.
    pub fn from_file(bytes: &[u8]) -> Result<Vec<Self>> {
        let file = json::parse_file(bytes).map_err(|cause| malformed(format_args!("expected a JWK Set: {cause}")))?;
        let keys = file.get("keys").unwrap_or(&file).as_array().map_or(std::slice::from_ref(&file), Vec::as_slice);
        if !(1..=MAX_KEYS).contains(&keys.len()) {
            return Err(malformed(format_args!("expected 1 to {MAX_KEYS} keys, found {}", keys.len())));
        }
        let read = |(jwk, n)| Self::from_jwk(jwk).map_err(|cause| malformed(format_args!("key {n}: {cause}")));
        keys.iter().zip(1..).map(read).collect()
    }

    fn from_jwk(jwk: &Value) -> std::result::Result<Self, &'static str> {
        if jwk.get("d").is_some() {
            return Err("it is a private key; give only the public half");
        }
        if jwk.get("use").is_some_and(|purpose| purpose != "sig") {
            return Err("its use is not \"sig\"");
        }
        let bytes = |name| jwk[name].as_str().and_then(from_b64u);
        let coordinate = |name| <[u8; 32]>::try_from(bytes(name)?).ok();
        let material = match (jwk["kty"].as_str(), jwk["crv"].as_str()) {
            (Some("OKP"), Some("Ed25519")) => {
                let key = coordinate("x").map(PublicKey).filter(PublicKey::is_usable);
                Material::Ed25519(key.ok_or("x is not a usable Ed25519 key in base64url")?)
            }
            (Some("EC"), Some("P-256")) => {
                let point = coordinate("x").zip(coordinate("y")).map(|(x, y)| [&[4], &x[..], &y[..]].concat());
                let key = point.and_then(|point| ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point).ok());
                Material::P256(key.ok_or("x and y are not a point of P-256 in base64url")?)
            }
            (Some("RSA"), _) => {
                let (mut n, e) = bytes("n").zip(bytes("e")).ok_or("n and e must be in base64url")?;
                // Some writers leave the sign byte in.
                n.drain(..n.iter().take_while(|&&byte| byte == 0).count());
                let key = (256..=1024).contains(&n.len()).then_some(RsaPublicKeyComponents { n, e });
                Material::Rsa(key.ok_or("an RSA key has 2048 to 8192 bits")?)
            }
            _ => return Err("expected a JWK of Ed25519, P-256 or RSA"),
        };
        let text = |name| jwk[name].as_str().map(str::to_owned);
        Ok(Self { kid: text("kid"), algorithm: text("alg"), material })
    }

    pub(super) fn fits(&self, algorithm: &str, kid: Option<&str>) -> bool {
        let own = match self.material {
            Material::Ed25519(_) => &["EdDSA", "Ed25519"][..],
            Material::P256(_) => &["ES256"],
            Material::Rsa(_) => &["RS256", "PS256"],
        };
        own.contains(&algorithm)
            && self.algorithm.as_deref().is_none_or(|only| only == algorithm)
            && self.kid.as_deref().is_none_or(|only| Some(only) == kid)
    }

    pub(super) fn verifies(&self, algorithm: &str, input: &[u8], signature: &[u8]) -> bool {
        match &self.material {
            Material::Ed25519(key) => signature.try_into().is_ok_and(|bytes| key.verifies(input, &Signature(bytes))),
            Material::P256(key) => key.verify_sig(input, signature).is_ok(),
            Material::Rsa(key) => {
                let padding =
                    if algorithm == "PS256" { &RSA_PSS_2048_8192_SHA256 } else { &RSA_PKCS1_2048_8192_SHA256 };
                key.verify(padding, input, signature).is_ok()
            }
        }
    }
}
