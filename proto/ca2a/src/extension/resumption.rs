//! Resumption: later calls rest on an appraisal that both ends have kept, and need no new report.

use serde::Serialize;

use crate::{
    Result,
    crypto::{ChannelKey, Digest, PublicKey, Signature, SigningKey},
    json::Members,
    text::{from_b64u, to_b64u},
};

const PREFIX: &str = "ca2ad1.";
const TAG: &[u8] = b"ca2ad/nonce/v1\0";

/// How long after its expiry a challenge still dates a caller's evidence, in seconds.
pub const EVIDENCE_GRACE: u64 = 60;

/// What a caller says in its nonce. A nonce crosses every transport, and a peer without the
/// extension takes it for random text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Greeting {
    pub random: [u8; 16],
    pub time_ms: u64,
    pub caller: PublicKey,
    /// The node digest of the appraisal that the caller has kept.
    pub resumes: Option<Digest>,
    /// It would like new evidence all the same.
    pub renews: bool,
    /// The key that the callee may have appraised before.
    pub caller_channel_key: Option<ChannelKey>,
}

/// A nonce that has the form of a greeting. Only [`Self::is_genuine`] says who made it.
#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub greeting: Greeting,
    signature: Signature,
}

/// A callee's word on how long it keeps the appraisal of a caller's key, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Retention {
    pub lifetime: u64,
    /// For the key in the greeting; 0 if it holds none.
    pub remaining: u64,
}

impl Greeting {
    /// `key` is the private half of `self.caller`. Naming the `callee` keeps the greeting from being of use at another.
    pub fn to_nonce(&self, key: &SigningKey, callee: Option<PublicKey>) -> String {
        let signature = key.sign(&self.signed_bytes(callee));
        format!("{PREFIX}{}", to_b64u(&[&self.to_bytes()[..], &signature.0].concat()))
    }

    pub fn read(nonce: &str) -> Option<Received> {
        let bytes = from_b64u(nonce.strip_prefix(PREFIX)?)?;
        let (random, rest) = bytes.split_first_chunk()?;
        let (time_ms, rest) = rest.split_first_chunk()?;
        let (caller, rest) = rest.split_first_chunk()?;
        let (resumes, rest) = rest.split_first_chunk()?;
        let (renews, rest) = rest.split_first().filter(|(flag, _)| **flag <= 1)?;
        let (caller_channel_key, signature) = rest.split_first_chunk()?;
        let unless_zero = |bytes: &[u8; 32]| Some(*bytes).filter(|bytes| *bytes != [0; 32]);
        let greeting = Self {
            random: *random,
            time_ms: u64::from_be_bytes(*time_ms),
            caller: PublicKey(*caller),
            resumes: unless_zero(resumes).map(Digest),
            renews: *renews == 1,
            caller_channel_key: unless_zero(caller_channel_key).map(ChannelKey),
        };
        Some(Received { greeting, signature: Signature(signature.try_into().ok()?) })
    }

    fn signed_bytes(self, callee: Option<PublicKey>) -> Vec<u8> {
        [TAG, &self.to_bytes(), &callee.map_or([0; 32], |callee| callee.0)].concat()
    }

    fn to_bytes(self) -> Vec<u8> {
        [
            &self.random[..],
            &self.time_ms.to_be_bytes(),
            &self.caller.0,
            &self.resumes.map_or([0; 32], |digest| digest.0),
            &[u8::from(self.renews)],
            &self.caller_channel_key.map_or([0; 32], |key| key.0),
        ]
        .concat()
    }
}

impl Received {
    /// Whether its caller made it, for this callee or for one whose identity it did not know.
    pub fn is_genuine(&self, callee: PublicKey) -> bool {
        let is_for = |callee| self.greeting.caller.verifies(&self.greeting.signed_bytes(callee), &self.signature);
        is_for(Some(callee)) || is_for(None)
    }
}

impl Retention {
    pub(crate) fn read(members: Members<'_>) -> Result<Self> {
        let seconds = |key| {
            let seconds = members.unsigned(key)?;
            if seconds <= u32::MAX.into() { Ok(seconds) } else { Err(members.fault(key, "is above 2^32-1")) }
        };
        Ok(Self { lifetime: seconds("lifetime")?, remaining: seconds("remaining")? })
    }
}
