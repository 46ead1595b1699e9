//! The checks on A2A messages that may hold mandates.

use ca2ad_api::v1::{
    self, check_reply_response, check_request_request::Sender, check_request_response, check_send_response,
};

use super::{Money, PaymentClient};
use crate::{A2aError, Admission, Agent, Error, Result, a2a::a2a_headers, agent::rpc};

/// A request for [`Agent::check_request`]. No mandate passes unless it names its sender.
#[derive(Debug, Clone)]
#[must_use]
pub struct Request(v1::CheckRequestRequest);

/// A reply, or one item of a stream, for [`Agent::check_reply`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Reply(v1::CheckReplyRequest);

/// What a reply holds, which the method that it answers decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplyKind {
    /// The result of a send, or an item of a stream.
    StreamItem,
    /// The result of reading or cancelling a task.
    Task,
    /// The result of `ListTasks`.
    TaskList,
    /// A bare message.
    Message,
    /// A bare artifact.
    Artifact,
}

/// A request that may leave.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MaySend {
    /// The URI that is pinned for the peer. List it in the request's extensions header.
    pub uri: String,
    /// Of the request's mandates. If there are any, use [`Reply::require_echo`].
    pub data_keys: Vec<String>,
}

/// A message that passed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checked {
    /// Act on these only.
    pub mandates: Vec<Mandate>,
    /// The sender, if it is a peer of the config.
    pub peer_name: Option<String>,
    /// The request is an admission's sealed payload, so the sender's holder proof covers its mandates.
    pub covered: bool,
    /// The JSON of the `risk_data` part, which nothing checks.
    pub risk_data: Option<Vec<u8>>,
    /// Of a reply: it, or an earlier item, echoed the URI.
    pub echoed: bool,
    /// Of the last entry, if anything was new.
    pub entry_index: Option<u64>,
}

/// One data part that passed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Mandate {
    /// Such as `ap2.mandates.CartMandate`.
    pub data_key: String,
    /// What the check established.
    pub status: MandateStatus,
    /// The JSON under the key, as it came.
    pub body: Vec<u8>,
    /// The JSON that was verified: a checkout, a closed payment's content, a receipt's claims, or else the body.
    pub content: Vec<u8>,
    /// The total or the payment.
    pub amount: Option<Money>,
    /// Its name in the ledger.
    pub id: Option<String>,
}

/// What a check established of a mandate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MandateStatus {
    /// It is well formed and carries no signature.
    Unsigned,
    /// Its signatures hold, and this agent gave no answer to it.
    Verified,
    /// This agent accepted it, once and for good.
    Accepted,
    /// A status that this client does not know.
    Unknown,
}

/// A message that failed a check.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Refusal {
    /// Such as `AP2_ROLE`.
    pub code: String,
    /// Names the key, role or field that was found.
    pub message: String,
    /// The same refusal, for the sender of a request.
    pub a2a_error: A2aError,
    /// The data key and Error receipt of each closed mandate that will now never pass. Give them to the sender.
    pub receipts: Vec<(String, String)>,
    /// `None` if it was only counted.
    pub entry_index: Option<u64>,
}

impl Request {
    /// The body, or an admission's payload exactly as it was opened, with the request's headers.
    pub fn new(
        message: impl Into<Vec<u8>>,
        headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Self {
        Self(v1::CheckRequestRequest { message: message.into(), a2a: context(headers), ..Default::default() })
    }

    /// The sender is this admission's caller.
    pub fn admission(mut self, admission: &Admission) -> Self {
        self.0.sender = Some(Sender::Admission(admission.handle.id.clone()));
        self
    }

    /// The sender proved to you that it holds the key of the TLS certificate with this digest.
    pub fn client_certificate(mut self, digest: impl Into<String>) -> Self {
        self.0.sender = Some(Sender::ClientCertificate(digest.into()));
        self
    }

    /// This data key must be there. Once any is expected, only expected keys pass.
    pub fn expect(mut self, data_key: impl Into<String>) -> Self {
        self.0.expected_keys.push(data_key.into());
        self
    }

    /// The challenge that the payer was given. Without it any nonce passes.
    pub fn nonce(mut self, nonce: impl Into<String>) -> Self {
        self.0.nonce = nonce.into();
        self
    }

    /// For a v0.2 payment mandate with no checkout mandate beside it.
    pub fn open_checkout_hash(mut self, hash: impl Into<String>) -> Self {
        self.0.open_checkout_hash = hash.into();
        self
    }

    /// Runs the checks, but accepts, refuses and records nothing.
    pub fn dry_run(mut self) -> Self {
        self.0.dry_run = true;
        self
    }
}

impl Reply {
    /// The JSON-RPC response or result that a peer gave to a send with these headers.
    pub fn new(
        peer: impl Into<String>,
        message: impl Into<Vec<u8>>,
        request_headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Self {
        let (peer_name, message, a2a) = (peer.into(), message.into(), context(request_headers));
        Self(v1::CheckReplyRequest { peer_name, message, a2a, ..Default::default() })
    }

    /// The response's headers, which may hold the echo.
    pub fn headers(mut self, headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Self {
        self.0.response_headers = a2a_headers(headers);
        self
    }

    /// For a reply to anything but a send.
    pub fn kind(mut self, kind: ReplyKind) -> Self {
        self.0.set_kind(match kind {
            ReplyKind::StreamItem => v1::ReplyKind::Unspecified,
            ReplyKind::Task => v1::ReplyKind::Task,
            ReplyKind::TaskList => v1::ReplyKind::TaskList,
            ReplyKind::Message => v1::ReplyKind::Message,
            ReplyKind::Artifact => v1::ReplyKind::Artifact,
        });
        self
    }

    /// The body is of the HTTP+JSON binding.
    pub fn http_json(mut self) -> Self {
        self.0.http_json = true;
        self
    }

    /// The peer's card as it was fetched, in place of the one that the config loads.
    pub fn card(mut self, card: impl Into<Vec<u8>>) -> Self {
        self.0.card = card.into();
        self
    }

    /// Whether the request held mandates, so that the echo is needed even if the reply holds none.
    pub fn require_echo(mut self, required: bool) -> Self {
        self.0.require_echo = required;
        self
    }

    /// Whether an earlier item of this stream was [`Checked::echoed`].
    pub fn echoed_earlier(mut self, echoed: bool) -> Self {
        self.0.echoed_earlier = echoed;
        self
    }

    /// As [`Request::expect`].
    pub fn expect(mut self, data_key: impl Into<String>) -> Self {
        self.0.expected_keys.push(data_key.into());
        self
    }
}

impl Agent {
    /// Holds a request's mandates to the peer's card before it leaves: the fetched `card`, or the config's.
    pub async fn check_send(
        &self,
        peer: &str,
        card: Option<&[u8]>,
        message: impl Into<Vec<u8>>,
        headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Result<std::result::Result<MaySend, Refusal>> {
        let (peer_name, card, message, a2a) =
            (peer.to_owned(), card.unwrap_or_default().to_vec(), message.into(), context(headers));
        let check = rpc!(self, PaymentClient::check_send, CheckSendRequest { peer_name, card, message, a2a });
        Ok(match check.await?.result.ok_or_else(|| Error::missing("result"))? {
            check_send_response::Result::Passed(v1::MaySend { uri, data_keys }) => Ok(MaySend { uri, data_keys }),
            check_send_response::Result::Refused(refusal) => Err(Refusal::read(refusal)),
        })
    }

    /// The six receiver checks. A payment passes once, so call it once for each request.
    pub async fn check_request(&self, request: Request) -> Result<std::result::Result<Checked, Refusal>> {
        let check = rpc!(self, PaymentClient::check_request, CheckRequestRequest { ..request.0 });
        Ok(match check.await?.result.ok_or_else(|| Error::missing("result"))? {
            check_request_response::Result::Passed(checked) => Ok(Checked::read(checked)),
            check_request_response::Result::Refused(refusal) => Err(Refusal::read(refusal)),
        })
    }

    /// The echo, and the receiver's checks on the carts, checkouts and receipts of a reply.
    pub async fn check_reply(&self, reply: Reply) -> Result<std::result::Result<Checked, Refusal>> {
        let check = rpc!(self, PaymentClient::check_reply, CheckReplyRequest { ..reply.0 });
        Ok(match check.await?.result.ok_or_else(|| Error::missing("result"))? {
            check_reply_response::Result::Passed(checked) => Ok(Checked::read(checked)),
            check_reply_response::Result::Refused(refusal) => Err(Refusal::read(refusal)),
        })
    }

    /// Whether the JSON of one data part may leave in this agent's own reply to a request with these headers.
    pub async fn check_reply_part(
        &self,
        data: impl Into<Vec<u8>>,
        request_headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Result<std::result::Result<(), Refusal>> {
        let (data, a2a) = (data.into(), context(request_headers));
        let checked = rpc!(self, PaymentClient::check_reply_part, CheckReplyPartRequest { data, a2a }).await?;
        Ok(checked.refused.map(Refusal::read).map_or(Ok(()), Err))
    }
}

impl Checked {
    fn read(
        v1::CheckedMessage { mandates, peer_name, covered, risk_data, echoed, entry_index }: v1::CheckedMessage,
    ) -> Self {
        Self {
            mandates: mandates.into_iter().map(Mandate::read).collect(),
            peer_name: Some(peer_name).filter(|name| !name.is_empty()),
            covered,
            risk_data: Some(risk_data).filter(|json| !json.is_empty()),
            echoed,
            entry_index,
        }
    }
}

impl Mandate {
    fn read(mandate: v1::CheckedMandate) -> Self {
        Self {
            status: match mandate.status() {
                v1::MandateStatus::Unsigned => MandateStatus::Unsigned,
                v1::MandateStatus::Verified => MandateStatus::Verified,
                v1::MandateStatus::Accepted => MandateStatus::Accepted,
                v1::MandateStatus::Unspecified => MandateStatus::Unknown,
            },
            data_key: mandate.data_key,
            body: mandate.body,
            content: mandate.content,
            amount: mandate.amount.map(Money::read),
            id: Some(mandate.id).filter(|id| !id.is_empty()),
        }
    }
}

impl Refusal {
    fn read(v1::PaymentRefusal { code, message, a2a_error, receipts, entry_index }: v1::PaymentRefusal) -> Self {
        let receipts = receipts.into_iter().map(|answer| (answer.data_key, answer.receipt)).collect();
        Self { code, message, a2a_error: A2aError::read(a2a_error.unwrap_or_default()), receipts, entry_index }
    }
}

fn context(headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Option<v1::A2aContext> {
    Some(v1::A2aContext { headers: a2a_headers(headers), converted_to_v1: false })
}
