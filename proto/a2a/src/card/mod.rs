//! Agent Cards: signing our own, and verifying those of peers under pinned keys. `docs/cards.md` describes both.

mod form;
mod keys;
mod legacy;
mod own;
mod schema;
mod terms;

use std::fmt::Display;

use ca2ad_profile::{
    json,
    text::{from_b64u, quoted, to_b64u},
};
pub use form::Form;
pub use keys::{MAX_KEY_FILE_BYTES, PinnedKey};
pub use own::{MAX_TEMPLATE_BYTES, Template};
use serde_json::Value;
pub use terms::{Measurement, Terms};

pub const MAX_CARD_BYTES: usize = 1 << 20;
const MAX_SIGNATURES: usize = 8;
const MAX_PROTECTED_BYTES: usize = 16 << 10;

type Result<T> = std::result::Result<T, CardError>;

/// Its message is safe to print: outside text in it is quoted and escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CardError {
    pub problem: Problem,
    pub message: String,
}

/// In the order of the checks. Of several signatures, the one that got furthest is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    Malformed,
    NoSignature,
    Algorithm,
    UntrustedKey,
    BadSignature,
}

/// What a pinned key signed. Nothing else of the card is kept.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct VerifiedCard {
    pub payload: Vec<u8>,
    /// The payload, parsed.
    pub content: Value,
    pub form: Form,
    /// Top-level members of the card that are not empty, and that the payload lacks.
    pub unsigned_members: Vec<String>,
    pub terms: Terms,
}

/// A signature that names an algorithm and a key that we could accept.
struct Candidate<'a> {
    protected: &'a str,
    algorithm: String,
    signature: Vec<u8>,
    keys: Vec<&'a PinnedKey>,
}

/// One good signature is enough. `jku` and keys in a header are ignored.
pub fn verify(bytes: &[u8], keys: &[PinnedKey]) -> Result<VerifiedCard> {
    let (card, signatures) = parse(bytes, MAX_CARD_BYTES)?;
    let signatures = match &signatures {
        Value::Array(signatures) if signatures.len() <= MAX_SIGNATURES => signatures.as_slice(),
        Value::Null => &[],
        _ => return Err(malformed(format_args!("signatures must be an array of at most {MAX_SIGNATURES}"))),
    };
    let read: Vec<_> = signatures.iter().map(|signature| Candidate::read(signature, keys)).collect();
    if !read.iter().any(Result::is_ok) {
        let furthest = read.into_iter().filter_map(Result::err).max_by_key(|error| error.problem);
        return Err(furthest.unwrap_or_else(|| Problem::NoSignature.because("the card is not signed")));
    }
    for (form, payload) in Form::payloads(&card) {
        let encoded = to_b64u(&payload);
        if read.iter().flatten().any(|candidate| candidate.signs(&encoded)) {
            return VerifiedCard::new(&card, form, payload);
        }
    }
    Err(Problem::BadSignature.because("no signature verifies under a pinned key: the card or the key has changed"))
}

impl<'a> Candidate<'a> {
    fn read(entry: &'a Value, pinned: &'a [PinnedKey]) -> Result<Self> {
        let protected = entry["protected"].as_str().unwrap_or_default();
        let header = from_b64u(protected).and_then(|bytes| json::parse(&bytes, MAX_PROTECTED_BYTES).ok());
        let header = header.ok_or_else(|| malformed("a signature's protected header is not JSON in base64url"))?;
        let algorithm = header["alg"].as_str().unwrap_or_default();
        if !keys::ALGORITHMS.contains(&algorithm) {
            let cause = format!("the algorithm {} is not one of {}", quoted(algorithm), keys::ALGORITHMS.join(", "));
            return Err(Problem::Algorithm.because(cause));
        }
        if header.get("crit").is_some() {
            return Err(Problem::Algorithm.because("a signature has crit, and no critical parameter is supported"));
        }
        let kid = header["kid"].as_str();
        let keys: Vec<_> = pinned.iter().filter(|key| key.fits(algorithm, kid)).collect();
        if keys.is_empty() {
            let kid = quoted(kid.unwrap_or_default());
            return Err(Problem::UntrustedKey.because(format_args!("no {algorithm} key is pinned for the kid {kid}")));
        }
        let signature = entry["signature"].as_str().and_then(from_b64u);
        let signature = signature.ok_or_else(|| Problem::BadSignature.because("a signature is not in base64url"))?;
        Ok(Self { protected, algorithm: algorithm.to_owned(), signature, keys })
    }

    fn signs(&self, encoded_payload: &str) -> bool {
        let input = format!("{}.{encoded_payload}", self.protected);
        self.keys.iter().any(|key| key.verifies(&self.algorithm, input.as_bytes(), &self.signature))
    }
}

impl VerifiedCard {
    fn new(card: &Value, form: Form, payload: Vec<u8>) -> Result<Self> {
        // Escapes can make it longer than the card.
        let content = json::parse(&payload, usize::MAX).map_err(malformed)?;
        let members = card.as_object().into_iter().flatten().filter(|(_, value)| !schema::is_empty(value));
        let unsigned_members =
            members.map(|(name, _)| name).filter(|name| content.get(name).is_none()).cloned().collect();
        Ok(Self { terms: Terms::read(&content)?, payload, content, form, unsigned_members })
    }
}

/// The card without its signatures, and those.
fn parse(bytes: &[u8], limit: usize) -> Result<(Value, Value)> {
    if bytes.len() > limit {
        return Err(malformed(format_args!("the card is over the limit of {limit} bytes")));
    }
    let mut card = json::parse_file(bytes).map_err(malformed)?;
    let members = card.as_object_mut().ok_or_else(|| malformed("the card is not a JSON object"))?;
    let signatures = members.remove("signatures").unwrap_or_default();
    if Form::fitting(&card).next().is_none() {
        return Err(malformed("the card has neither supportedInterfaces (A2A 1.0) nor url (0.3)"));
    }
    Ok((card, signatures))
}

/// The entries of `capabilities.extensions`.
fn extensions(card: &Value) -> &[Value] {
    card["capabilities"]["extensions"].as_array().map_or(&[], Vec::as_slice)
}

fn malformed(cause: impl Display) -> CardError {
    Problem::Malformed.because(cause)
}

impl Problem {
    fn because(self, message: impl Display) -> CardError {
        CardError { problem: self, message: message.to_string() }
    }
}
