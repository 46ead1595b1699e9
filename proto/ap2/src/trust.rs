//! Whose signatures count.

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_profile::text::{from_b64u, quoted};
use rustls_pki_types::{CertificateDer, TrustAnchor, UnixTime, pem::PemObject};
use serde_json::Value;
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter};

use crate::{Reason, Result, demand, jwt::Jwt, key::PublicKey, limits};

/// A pinned key.
#[derive(Debug, Clone)]
pub struct Trusted {
    /// Whom the key speaks for: a merchant's id, a verifier's audience, or the operator's name for a user.
    pub party: String,
    pub kid: String,
    pub key: PublicKey,
}

/// Those who may sign for a user.
#[derive(Debug, Clone, Default)]
pub struct Users {
    pub keys: Vec<Trusted>,
    /// For `x5c`.
    pub roots: Vec<TrustAnchor<'static>>,
}

impl Trusted {
    /// A JWK with no `kid` goes by its thumbprint.
    pub fn from_jwk(party: &str, jwk: &Value) -> Result<Self> {
        let key = PublicKey::from_jwk(jwk)?;
        let kid = jwk["kid"].as_str().map_or_else(|| key.thumbprint(), str::to_owned);
        Ok(Self { party: party.to_owned(), kid, key })
    }
}

/// The key that signed. One of the `claimed` party is preferred, since parties may share a key or a `kid`.
pub(crate) fn signer<'a>(jwt: &Jwt, keys: &'a [Trusted], claimed: Option<&str>) -> Result<&'a Trusted> {
    let kid = jwt.header["kid"].as_str();
    let mut named: Vec<_> = keys.iter().filter(|key| kid.is_none_or(|kid| kid == key.kid)).collect();
    demand!(!named.is_empty(), UntrustedKey, "no trusted key has the kid {}", quoted(kid.unwrap_or_default()));
    named.sort_by_key(|key| Some(key.party.as_str()) != claimed);
    named.into_iter().find(|trusted| jwt.is_signed_by(&trusted.key)).ok_or_else(|| match kid {
        Some(kid) => Reason::BadSignature.because(format_args!("the signature is not by the key {}", quoted(kid))),
        None => Reason::UntrustedKey.because("the JWT has no kid, and no trusted key signed it"),
    })
}

impl Users {
    pub fn add_root(&mut self, pem: &str) -> Result<()> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Reason::Malformed.because(format_args!("not a certificate in PEM: {}", quoted(&cause.to_string())))
        };
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|cause| unreadable(&cause))?;
        self.roots.push(webpki::anchor_from_trusted_cert(&der).map_err(|cause| unreadable(&cause))?.to_owned());
        Ok(())
    }

    pub(crate) fn verify(&self, jwt: &Jwt, now: u64) -> Result<()> {
        let is_pinned = self.keys.iter().any(|key| jwt.header["kid"] == *key.kid);
        let Some(x5c) = jwt.header.get("x5c").filter(|_| !is_pinned) else {
            return signer(jwt, &self.keys, None).map(drop);
        };
        let key = self.certified_key(x5c, now).map_err(|cause| {
            Reason::UntrustedKey.because(format_args!("x5c does not lead to a configured root: {cause}"))
        })?;
        demand!(jwt.is_signed_by(&key), BadSignature, "the signature is not by the key in x5c");
        Ok(())
    }

    fn certified_key(&self, x5c: &Value, now: u64) -> std::result::Result<PublicKey, Box<dyn std::error::Error>> {
        let texts = x5c.as_array().filter(|texts| (1..=limits::CERTIFICATES).contains(&texts.len()));
        let texts = texts.ok_or(format!("it is not a list of 1 to {} certificates", limits::CERTIFICATES))?;
        // RFC 7515 asks for base64, and AP2's SDK reads base64url.
        let decode =
            |text: &Value| text.as_str().and_then(|text| STANDARD.decode(text).ok().or_else(|| from_b64u(text)));
        let chain = texts.iter().map(|text| decode(text).map(CertificateDer::from)).collect::<Option<Vec<_>>>();
        let chain = chain.ok_or("a certificate is not base64")?;
        let leaf = EndEntityCert::try_from(&chain[0])?;
        let now = UnixTime::since_unix_epoch(std::time::Duration::from_secs(now));
        leaf.verify_for_usage(webpki::ALL_VERIFICATION_ALGS, &self.roots, &chain[1..], now, AnyPurpose, None, None)?;
        let info = leaf.subject_public_key_info();
        // The info ends with the point, and the tail of any other kind of key is not on the curve.
        Ok(PublicKey::from_point(info.last_chunk::<65>().ok_or("the key is not on P-256")?)?)
    }
}

/// AP2 names no extended key usage.
struct AnyPurpose;

impl ExtendedKeyUsageValidator for AnyPurpose {
    fn validate(&self, _: KeyPurposeIdIter<'_, '_>) -> std::result::Result<(), webpki::Error> {
        Ok(())
    }
}
