//! Task boxes, which open only in the request that they were sealed for.

use serde::Serialize;
use serde_json::Value;

use super::{hpke::Purpose, identity::LogId, reply::ReplySecret};
use crate::{
    Code, Result,
    credential::Credential,
    crypto::{ChannelKey, ChannelSecret, Digest, PublicKey, TAG_BYTES},
    error::ensure,
    json,
    trace::{Reference, TraceRecord},
};

pub(crate) const FIRST_BYTE: u8 = 0xCA;
/// The first byte, the encapsulated key, the payload's flag and the tag.
pub(crate) const OVERHEAD: usize = 1 + 32 + 1 + TAG_BYTES;
const TASK_BOX: Purpose = Purpose { name: "task box", first_byte: FIRST_BYTE, info: "ca2ad/task/v1" };

/// The `rel` by which a hop's TRACE record names its request.
pub const REQUEST_REL: &str = "ca2ad-request";
/// The `rel` by which an appended TRACE record names its call.
pub const CALL_REL: &str = "ca2ad-call";

/// What the extension adds to a request's metadata.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    /// Not looked at until the holder proof has verified.
    pub trace_record: Value,
    pub onward_credential: Option<Credential>,
    /// Of the last checkpoint of the callee's log that the caller holds. Nothing signs it.
    pub held_size: Option<u64>,
}

/// A request without its box. Unlike the holder proof, it names the whole chain.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct RequestStatement<'a> {
    /// Who signed the offer. Anyone can sign an offer of another's channel key, but the key's holder
    /// then refuses the request.
    pub callee: Option<PublicKey>,
    pub audience: ChannelKey,
    pub challenge: &'a str,
    pub chain: Digest,
    pub requested_capability: &'a str,
    pub record_id: &'a str,
    pub parent_record_hash: Option<&'a str>,
    pub caller_channel_key: Option<ChannelKey>,
    pub onward_credential: Option<Digest>,
}

impl RequestStatement<'_> {
    pub fn digest(&self) -> Digest {
        Digest::of(&json::tagged("ca2ad/request/v1", self))
    }

    /// What the hop's TRACE record must hold.
    pub fn reference(&self, caller_log: LogId) -> Reference {
        Reference {
            rel: REQUEST_REL.to_owned(),
            id: self.record_id.to_owned(),
            resolver: caller_log.uri(),
            digest: Some(self.digest().to_string()),
        }
    }

    /// Checks that the leaf's subject signed the record for this very request.
    pub fn bind(&self, record: TraceRecord, leaf: &Credential) -> Result<BoundRequest> {
        let request = self.digest();
        ensure!(
            record.signer() == leaf.body().subject,
            TraceInvalid,
            "the TRACE record is not signed by the leaf subject"
        );
        ensure!(
            record.credential_id().is_none_or(|id| id == leaf.body().credential_id),
            TraceInvalid,
            "the TRACE record names another credential"
        );
        ensure!(
            record.referenced(REQUEST_REL).eq([Some(request)]),
            TraceInvalid,
            "the TRACE record was signed for another request, chain or callee"
        );
        Ok(BoundRequest { request, record })
    }
}

/// A request and the TRACE record that names it: together, a task box's associated data.
#[derive(Debug, Clone)]
pub struct BoundRequest {
    request: Digest,
    record: TraceRecord,
}

impl BoundRequest {
    pub fn record(&self) -> &TraceRecord {
        &self.record
    }

    pub fn into_record(self) -> TraceRecord {
        self.record
    }

    /// There is a box even without a payload, since it binds the request and keys the reply.
    pub fn seal(&self, callee: &ChannelKey, payload: Option<&[u8]>) -> Result<(Vec<u8>, ReplySecret)> {
        let plaintext = [&[u8::from(payload.is_some())], payload.unwrap_or_default()].concat();
        let (sealed, exported) = TASK_BOX.seal(callee, &self.associated_data(), &plaintext)?;
        Ok((sealed, ReplySecret(exported)))
    }

    pub fn open(&self, callee: &ChannelSecret, sealed: &[u8]) -> Result<(Option<Vec<u8>>, ReplySecret)> {
        let (plaintext, exported) = TASK_BOX.open(callee, &self.associated_data(), sealed)?;
        let payload = match plaintext.as_slice() {
            [0] => None,
            [1, payload @ ..] => Some(payload.to_vec()),
            _ => return Err(Code::SealedChannel.error("the task box has malformed content")),
        };
        Ok((payload, ReplySecret(exported)))
    }

    fn associated_data(&self) -> Vec<u8> {
        [self.request.0, self.record.hash().0].concat()
    }
}
