//! A request with what came beside it, and the negotiation of A2A's version and extensions.

use ca2ad_api::v1::{self, callee_service_client::CalleeServiceClient as CalleeClient, negotiate_response};

use crate::{Agent, Binding, Decision, Error, Result, agent::rpc};

/// A request for [`Agent::admit_incoming`].
///
/// ```no_run
/// # use ca2ad_client::{Binding, Incoming};
/// # let body = Vec::new();
/// let incoming = Incoming::new(Binding::A2a, body).headers([("A2A-Version", "1.0")]).capabilities(["search"]);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Incoming {
    pub(crate) binding: Binding,
    pub(crate) message: Vec<u8>,
    pub(crate) a2a: Option<v1::A2aContext>,
    pub(crate) capabilities: Vec<String>,
}

/// What [`Agent::admit_incoming`] returns.
#[derive(Debug)]
#[must_use = "the request may have been refused"]
#[non_exhaustive]
pub struct Ruling {
    /// Act only on `Admitted`.
    pub decision: Decision,
    /// Present if the request came with headers, and they were acceptable.
    pub negotiated: Option<Negotiated>,
}

/// What a request's headers and the agent's declarations agree on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Negotiated {
    /// `1.0` or `0.3`.
    pub version: String,
    /// The extensions that are both requested and declared.
    pub activated: Vec<String>,
    /// Add these headers to the response.
    pub echo: Vec<(String, String)>,
}

/// A refusal in A2A's own terms. Send it in the request's binding.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct A2aError {
    /// JSON-RPC's, such as -32008 for a required extension or -32009 for the version.
    pub code: i32,
    /// For `google.rpc.ErrorInfo`, such as `EXTENSION_SUPPORT_REQUIRED`.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// The status under HTTP+JSON.
    pub http_status: u16,
}

impl Incoming {
    /// The request as it was received.
    pub fn new(binding: Binding, request: impl Into<Vec<u8>>) -> Self {
        Self { binding, message: request.into(), a2a: None, capabilities: Vec::new() }
    }

    /// Has the daemon negotiate these headers, and demand a valid A2A send of their version. Only A2A's own headers
    /// leave this process. It needs [`Binding::A2a`].
    pub fn headers(self, headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Self {
        Self { a2a: Some(v1::A2aContext { headers: a2a_headers(headers), converted_to_v1: false }), ..self }
    }

    /// Narrows the effective scope to these, so that asking for another is a recorded `SCOPE_NOT_PERMITTED`. An empty
    /// list narrows nothing.
    pub fn capabilities(self, capabilities: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { capabilities: capabilities.into_iter().map(Into::into).collect(), ..self }
    }
}

impl Agent {
    /// Holds a request's headers to the extensions that the agent declares. The inner error is the remote client's
    /// fault. [`Incoming::headers`] does this too, so it is for requests that send no message.
    pub async fn negotiate(
        &self,
        headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Result<std::result::Result<Negotiated, A2aError>> {
        let negotiate = rpc!(self, CalleeClient::negotiate, NegotiateRequest { headers: a2a_headers(headers) });
        Ok(match negotiate.await?.result.ok_or_else(|| Error::missing("result"))? {
            negotiate_response::Result::Negotiated(negotiated) => Ok(Negotiated::read(negotiated)),
            negotiate_response::Result::Error(error) => Err(A2aError::read(error)),
        })
    }
}

impl Negotiated {
    pub(crate) fn read(v1::Negotiated { version, activated, echo }: v1::Negotiated) -> Self {
        Self { version, activated, echo: pairs(echo) }
    }
}

impl A2aError {
    pub(crate) fn read(v1::A2aError { code, reason, message, http_status }: v1::A2aError) -> Self {
        Self { code, reason, message, http_status: http_status.try_into().unwrap_or(400) }
    }
}

pub(crate) fn pairs(headers: Vec<v1::Header>) -> Vec<(String, String)> {
    headers.into_iter().map(|header| (header.name, header.value)).collect()
}

pub(crate) fn a2a_headers(headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Vec<v1::Header> {
    const READ: [&str; 3] = ["A2A-Version", "A2A-Extensions", "X-A2A-Extensions"];
    headers
        .into_iter()
        .filter(|(name, _)| READ.iter().any(|read| read.eq_ignore_ascii_case(name.as_ref())))
        .map(|(name, value)| v1::Header {
            name: name.as_ref().to_owned(),
            value: String::from_utf8_lossy(value.as_ref()).into_owned(),
        })
        .collect()
}
