//! The callee's answer on the wire.

use serde_json::{Value, json};

use crate::{
    Code, Error, Result,
    error::ensure,
    extension,
    inbound::Hop,
    json::{self, Members},
    limits,
    link::LinkRecord,
    response::ResponseKey,
    text::to_b64u,
};

/// A verdict before it is written for its binding.
#[derive(Debug, Clone)]
pub struct Verdict {
    status: u16,
    body: Value,
}

impl Verdict {
    pub fn accepted(hop: &Hop) -> Self {
        let mut body = json!({
            "accepted": true,
            "effective_scope": hop.effective_scope,
            "granted_capability": hop.proof.body.requested_capability,
            "caller_attestation": hop.record.caller_attestation,
        });
        body["record"] = hop.record.to_wire();
        Self { status: 200, body }
    }

    pub fn refused(error: &Error, record: Option<&LinkRecord>) -> Self {
        let status = error.code.http_status();
        let mut body = json!({"error": {"code": error.code.name(), "message": error.message, "detail": null, "http_status": status}});
        if let Some(record) = record {
            body["record"] = record.to_wire();
        }
        Self { status, body }
    }

    pub fn with_receipt(mut self, receipt: Option<Value>) -> Self {
        if let Some(receipt) = receipt {
            self.body[extension::URI]["receipt"] = receipt;
        }
        self
    }

    pub fn with_consistency(mut self, consistency: Option<Value>) -> Self {
        if let Some(consistency) = consistency {
            self.body[extension::URI]["consistency"] = consistency;
        }
        self
    }

    pub fn with_reply(mut self, sealed: &[u8]) -> Self {
        self.body[extension::URI]["reply"] = to_b64u(sealed).into();
        self
    }

    pub fn http_status(&self) -> u16 {
        self.status
    }
}

/// Writes verdicts for one request: with a MAC if it came in a good envelope, and plain otherwise.
#[derive(Debug, Clone, Default)]
pub struct Responder(Option<ResponseKey>);

impl Responder {
    pub(crate) fn authenticated(key: ResponseKey) -> Self {
        Self(Some(key))
    }

    pub fn write(&self, verdict: &Verdict) -> Vec<u8> {
        match &self.0 {
            Some(key) => key.authenticate(verdict.status, &verdict.body),
            None => json::to_bytes(&verdict.body),
        }
    }

    /// The largest reply that a verdict can carry and its caller still read.
    pub fn room_for_reply(&self, verdict: &Verdict) -> usize {
        // Covers the MAC's members, the chunk's header and the member that holds it.
        const FRAMING: usize = 1024;
        let limit = if self.0.is_some() { limits::REFERENCE_BODY_BYTES } else { limits::MESSAGE_BYTES };
        (limit.saturating_sub(json::to_bytes(&verdict.body).len() + FRAMING) / 4 * 3).min(limits::PAYLOAD_BYTES)
    }
}

/// A verdict as the caller reads it. It is the peer's word, and may not even be that.
#[derive(Debug)]
pub(crate) struct Received {
    /// The code and the message of a refusal.
    pub refusal: Option<(String, String)>,
    pub record: Option<LinkRecord>,
    pub receipt: Option<Value>,
    pub consistency: Option<Value>,
    pub sealed_reply: Option<Vec<u8>>,
}

impl Received {
    pub fn read(status: u16, body: &Value) -> Result<Self> {
        check_shape(status, body)?;
        let members = Members::of(body, "verdict", Code::ResponseAuthentication)?;
        let refusal = match status {
            200 => None,
            _ => {
                let error = members.object("error")?;
                let message = error.optional("message", Members::text)?.unwrap_or_default();
                Some((error.name("code")?, message[..message.floor_char_boundary(limits::NAME_BYTES)].to_owned()))
            }
        };
        let record = members.optional("record", |members, key| LinkRecord::from_value(members.value(key)?))?;
        let ours = members.optional(extension::URI, Members::object)?;
        Ok(Self {
            refusal,
            record,
            receipt: ours.and_then(|ours| ours.value("receipt").ok().cloned()),
            consistency: ours.and_then(|ours| ours.value("consistency").ok().cloned()),
            sealed_reply: ours.map(|ours| ours.optional("reply", Members::b64u)).transpose()?.flatten(),
        })
    }
}

pub(crate) fn check_shape(status: u16, body: &Value) -> Result<()> {
    match status {
        200 => {
            ensure!(body["accepted"] == true, ResponseAuthentication, "the verdict has status 200 and does not accept")
        }
        400..=599 => {
            ensure!(body["error"].is_object(), ResponseAuthentication, "the verdict has status {status} and no error")
        }
        _ => return Err(Code::ResponseAuthentication.error(format_args!("status {status} is not a verdict"))),
    }
    Ok(())
}
