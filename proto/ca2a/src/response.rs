//! The reference's response authentication: a MAC on the verdict, for the live caller only.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Code, Error, Result,
    crypto::{BareDigest, ChannelKey, ChannelSecret, Digest, Mac, SecretKey},
    error::ensure,
    json::{self, Members},
    limits,
};

const PROFILE: &str = "ca2a-response-mac-v1";
const STATEMENT_TAG: &str = "ca2a/response-mac/v1/statement";
const CODE: Code = Code::ResponseAuthentication;

/// The key that both ends derive from one envelope.
#[derive(Debug, Clone)]
pub struct ResponseKey {
    key: SecretKey,
    request_sha256: BareDigest,
}

#[derive(Serialize)]
struct Statement<'a> {
    profile: &'a str,
    request_sha256: BareDigest,
    status: u16,
    kind: &'a str,
    body: &'a Value,
}

#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    statement: Statement<'a>,
    mac: Mac,
}

impl ResponseKey {
    /// The caller's side. Returns the envelope's bytes too.
    pub fn wrap(
        request: Value,
        peer: &ChannelKey,
        recipient: &ChannelSecret,
        session: [u8; 32],
    ) -> Result<(Self, Vec<u8>)> {
        let envelope = json!({
            "profile": PROFILE,
            "peer": peer,
            "recipient": recipient.public(),
            "session": const_hex::encode(session),
            "request": request,
        });
        let bytes = bounded_canonical(&envelope)?;
        Ok((Self::derive(recipient, peer, &bytes)?, bytes))
    }

    /// The callee's side. Returns the request in the envelope too.
    pub fn unwrap(mut envelope: Value, callee: &ChannelSecret) -> Result<(Self, Value)> {
        let members =
            Members::of(&envelope, "envelope", CODE)?.only(&["profile", "peer", "recipient", "session", "request"])?;
        ensure!(
            members.text("profile")? == PROFILE,
            ResponseAuthentication,
            "the envelope's profile must be {PROFILE}"
        );
        ensure!(
            members.parsed::<ChannelKey>("peer")? == callee.public(),
            ResponseAuthentication,
            "the envelope is for another channel key"
        );
        members.parsed::<BareDigest>("session")?;
        members.object("request")?;
        let key = Self::derive(callee, &members.parsed("recipient")?, &bounded_canonical(&envelope)?)?;
        Ok((key, envelope["request"].take()))
    }

    fn derive(own: &ChannelSecret, peer: &ChannelKey, envelope: &[u8]) -> Result<Self> {
        let request_sha256 = Digest::of(envelope).bare();
        let key = own.agree(peer, &request_sha256.0, &[], "ca2a/response-mac/v1/key");
        Ok(Self { key: key.ok_or_else(|| CODE.error("the channel key has low order"))?, request_sha256 })
    }

    pub fn request_sha256(&self) -> BareDigest {
        self.request_sha256
    }

    /// The authenticated reply that carries `body`.
    pub fn authenticate(&self, status: u16, body: &Value) -> Vec<u8> {
        let statement = self.statement(status, body);
        json::to_bytes(&Reply { mac: self.key.mac(&json::tagged(STATEMENT_TAG, &statement)), statement })
    }

    /// Returns the body of an authentic reply.
    pub fn verify(&self, http_status: u16, reply: &[u8]) -> Result<Value> {
        let mut reply = json::parse(reply, limits::REFERENCE_BODY_BYTES).map_err(recode)?;
        bounded_canonical(&reply)?;
        let members = Members::of(&reply, "authenticated reply", CODE)?.only(&[
            "profile",
            "request_sha256",
            "status",
            "kind",
            "body",
            "mac",
        ])?;
        let expected = self.statement(http_status, members.value("body")?);
        ensure!(
            members.parsed::<BareDigest>("request_sha256")? == self.request_sha256,
            ResponseAuthentication,
            "the reply answers another request"
        );
        ensure!(
            members.unsigned("status")? == u64::from(http_status),
            ResponseAuthentication,
            "the reply's status is not the HTTP status"
        );
        ensure!(
            members.text("profile")? == PROFILE && members.text("kind")? == expected.kind,
            ResponseAuthentication,
            "the reply has the wrong profile or kind"
        );
        ensure!(
            self.key.verifies(&json::tagged(STATEMENT_TAG, &expected), &members.parsed("mac")?),
            ResponseAuthentication,
            "the reply's MAC does not verify"
        );
        crate::verdict::check_shape(http_status, expected.body)?;
        Ok(reply["body"].take())
    }

    fn statement<'a>(&self, status: u16, body: &'a Value) -> Statement<'a> {
        let kind = if status == 200 { "provenance" } else { "denial" };
        Statement { profile: PROFILE, request_sha256: self.request_sha256, status, kind, body }
    }
}

fn bounded_canonical(value: &Value) -> Result<Vec<u8>> {
    ensure!(
        json::depth(value) <= limits::JSON_DEPTH,
        ResponseAuthentication,
        "an authenticated message is nested deeper than {}",
        limits::JSON_DEPTH
    );
    let bytes = json::canonical(value).map_err(recode)?;
    ensure!(
        bytes.len() <= limits::REFERENCE_BODY_BYTES,
        ResponseAuthentication,
        "an authenticated message is limited to {} bytes",
        limits::REFERENCE_BODY_BYTES
    );
    Ok(bytes)
}

fn recode(error: Error) -> Error {
    error.recode(CODE)
}
