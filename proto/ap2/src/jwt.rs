//! Compact JWTs under ES256, the only algorithm of either version.

use ca2ad_profile::{
    Code,
    crypto::Digest,
    json::{self, Members},
    text::{from_b64u, quoted, to_b64u},
};
use serde_json::{Value, json};

use crate::{
    Reason, Result, demand,
    key::{PrivateKey, PublicKey, has_low_s},
    limits,
};

/// Read, and not yet verified.
#[derive(Debug)]
pub struct Jwt<'a> {
    pub text: &'a str,
    /// `header.payload`: all that a holder cannot change.
    pub signed: &'a str,
    pub header: Value,
    pub payload: Value,
    pub signature: Vec<u8>,
}

/// `header.payload`, waiting for its signature.
#[derive(Debug, Clone)]
pub struct Unsigned(String);

impl<'a> Jwt<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        check_length(text)?;
        let mut parts = text.split('.');
        let (Some(header), Some(payload), Some(signature), None) =
            (parts.next(), parts.next(), parts.next(), parts.next())
        else {
            return Err(Reason::Malformed.because("a JWT has three parts with dots between them"));
        };
        let signed = &text[..header.len() + 1 + payload.len()];
        let (header, payload) = (decode("the JWT's header", header)?, decode("the JWT's payload", payload)?);
        demand!(header.is_object() && payload.is_object(), Malformed, "a JWT's header and payload are objects");
        let algorithm = header["alg"].as_str().unwrap_or_default();
        demand!(algorithm == "ES256", Algorithm, "alg is {}, and only ES256 is accepted", quoted(algorithm));
        demand!(header.get("crit").is_none(), Algorithm, "the header has crit, and no extension of JOSE is known");
        let signature =
            from_b64u(signature).ok_or_else(|| Reason::Malformed.because("the signature is not unpadded base64url"))?;
        Ok(Self { text, signed, header, payload, signature })
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.verifies(self.signed.as_bytes(), &self.signature)
    }

    /// Signed by `key` in the one form that we write.
    pub fn is_as_signed_by(&self, key: &PrivateKey) -> bool {
        has_low_s(&self.signature) && self.is_signed_by(key.public())
    }

    /// Stays the same whatever is done to the signature or to disclosures.
    pub fn id(&self) -> Digest {
        Digest::of(self.signed.as_bytes())
    }

    pub(crate) fn typ(&self) -> &str {
        self.header["typ"].as_str().unwrap_or_default()
    }
}

impl Unsigned {
    pub(crate) fn new(header: &Value, payload: &Value) -> Self {
        Self(format!("{}.{}", to_b64u(&json::to_bytes(header)), to_b64u(&json::to_bytes(payload))))
    }

    /// As [`Jwt::id`] will be.
    pub fn id(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }

    pub(crate) fn with_blank_signature(&self) -> String {
        format!("{}.{}", self.0, to_b64u(&[0; 64]))
    }

    pub(crate) fn sign(&self, key: &PrivateKey) -> String {
        format!("{}.{}", self.0, to_b64u(&key.sign(self.0.as_bytes())))
    }

    pub(crate) fn sign_repeatably(&self, key: &PrivateKey) -> String {
        format!("{}.{}", self.0, to_b64u(&key.sign_repeatably(self.0.as_bytes())))
    }
}

/// With the key's thumbprint as `kid`.
pub fn sign(typ: &str, payload: &Value, key: &PrivateKey) -> String {
    Unsigned::new(&json!({"alg": "ES256", "typ": typ, "kid": key.public().thumbprint()}), payload).sign(key)
}

/// AP2's hash: SHA-256 in unpadded base64url.
pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    to_b64u(&Digest::of(bytes.as_ref()).0)
}

pub(crate) fn decode(what: &str, text: &str) -> Result<Value> {
    let bytes = from_b64u(text).ok_or_else(|| Reason::Malformed.because(format_args!("{what} is not base64url")))?;
    json::parse(&bytes, limits::TOKEN_BYTES).map_err(|cause| Reason::Malformed.because(format_args!("{what}: {cause}")))
}

pub(crate) fn check_length(text: &str) -> Result<()> {
    let limit = limits::TOKEN_BYTES;
    demand!(text.len() <= limit, Limit, "the token is {} bytes, over the limit of {limit}", text.len());
    Ok(())
}

pub(crate) fn members<'a>(value: &'a Value, what: &'a str) -> Result<Members<'a>> {
    Ok(Members::of(value, what, Code::BadRequest)?)
}

/// `aud`, which is one string or several.
pub(crate) fn audiences<'a>(claims: Members<'a>) -> Result<Vec<&'a str>> {
    let claim = claims.value("aud")?;
    let listed = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    let texts = listed.iter().map(Value::as_str).collect::<Option<_>>();
    Ok(texts.ok_or_else(|| claims.fault("aud", "is neither a string nor an array of them"))?)
}

pub(crate) fn check_audience(found: &[impl AsRef<str>], expected: &str) -> Result<()> {
    demand!(
        found.iter().any(|audience| audience.as_ref() == expected),
        Audience,
        "aud is {}, and this verifier expects {}",
        quoted(&found.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ")),
        quoted(expected)
    );
    Ok(())
}

pub(crate) fn check_nonce(found: &str, expected: Option<&str>) -> Result<()> {
    demand!(expected.is_none_or(|nonce| nonce == found), Nonce, "nonce is {}, not the one asked for", quoted(found));
    Ok(())
}
