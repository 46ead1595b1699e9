//! A request that sends a message: a JSON-RPC call, its parameters, or the bare message.

use ca2ad_profile::{json, limits, text::quoted};
use serde_json::Value;

use super::{
    Contents, Kind, Result,
    fields::{Fields, text},
};
use crate::{
    Fault, FaultKind, Shape, Version,
    negotiation::{self, Declared, Header, Negotiated, VERSION_HEADER},
};

const METHODS: [&str; 4] = ["SendMessage", "SendStreamingMessage", "message/send", "message/stream"];

#[derive(Debug, Clone, PartialEq)]
pub struct SendRequest<'a> {
    pub shape: Shape,
    pub contents: Contents<'a>,
}

impl<'a> SendRequest<'a> {
    /// `version` is the one that the headers name.
    pub fn read(body: &'a Value, version: Version) -> Result<Self> {
        let refuse = |cause| FaultKind::InvalidRequest.because(cause);
        if body.is_array() {
            return Err(refuse("JSON-RPC batches are not supported"));
        }
        let request = Fields::of(body).map_err(|_| refuse("the request is not a JSON object"))?;
        if ["jsonrpc", "method", "params"].iter().any(|name| request.0.contains_key(*name)) {
            let shape = version.rpc_shape();
            check_call(request, version)?;
            let contents = request.required("params", |params| super::read(params, shape, Kind::SendParams))?;
            return Ok(Self { shape, contents });
        }
        let message = innermost(body);
        let shape = if message["content"].is_null() { version.rpc_shape() } else { version.rest_shape() };
        let is_bare = std::ptr::eq(message, body) && ["parts", "content"].iter().any(|name| !body[name].is_null());
        Ok(Self { shape, contents: super::read(body, shape, if is_bare { Kind::Message } else { Kind::SendParams })? })
    }
}

/// What a send's headers agree on, and the first fault in them or in the body. `written_in` is the version of a body
/// that a server has rewritten.
pub fn check_send(
    headers: &[(String, String)],
    declared: &[Declared],
    body: &[u8],
    written_in: Option<Version>,
) -> (Option<Negotiated>, Option<Fault>) {
    let check = |version| {
        let body = json::parse(body, limits::MESSAGE_BYTES).map_err(|error| FaultKind::Parse.because(error))?;
        SendRequest::read(&body, written_in.unwrap_or(version)).map(drop)
    };
    // A 1.0 method under no version is a fault of the version, whatever extensions it names.
    let of_body = negotiation::version(headers).and_then(check).err();
    match negotiation::negotiate(headers, declared) {
        Ok(negotiated) => (Some(negotiated), of_body),
        Err(fault) => (None, of_body.or(Some(fault))),
    }
}

/// The headers for a request of our own: its version, and the extensions that its message lists or that it `uses`.
pub fn headers_for(body: &Value, uses: &[&str]) -> Vec<Header> {
    let message = innermost(body.get("params").unwrap_or(body));
    let is_old = message["content"].is_array() || message["kind"] == "message" || message["role"] == "user";
    let by_shape = if is_old { Version::V03 } else { Version::V1 };
    let listed = message["extensions"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let others = listed.filter(|uri| !uses.contains(uri));
    let version = body["method"].as_str().map_or(by_shape, Version::of_method);
    negotiation::request_headers(version, uses.iter().copied().chain(others))
}

/// The 0.3 proto calls the message `request`, and `message` only in JSON.
pub(super) fn message_of(params: Fields<'_>, shape: Shape) -> Result<(&'static str, &Value)> {
    if shape == Shape::V03Proto {
        params.one_of(&["message", "request"])
    } else {
        params.required("message", |message| Ok(("message", message)))
    }
}

fn innermost(params: &Value) -> &Value {
    [&params["message"], &params["request"]].into_iter().find(|message| message.is_object()).unwrap_or(params)
}

fn check_call(call: Fields<'_>, version: Version) -> Result<()> {
    let refuse = |cause| FaultKind::InvalidRequest.because(cause);
    if call.0.get("jsonrpc").is_none_or(|found| found != "2.0") {
        return Err(refuse("jsonrpc must be \"2.0\""));
    }
    if call.0.get("id").is_some_and(|id| !(id.is_string() || id.is_number() || id.is_null())) {
        return Err(refuse("id must be a string, a number or null"));
    }
    let method = call.required("method", text).map_err(|_| refuse("method must be one string"))?;
    if !METHODS.contains(&method) {
        return Err(FaultKind::MethodNotFound.because(format_args!("{} does not send a message", quoted(method))));
    }
    let needed = Version::of_method(method);
    if needed != version {
        let cause = format!("{method} is A2A {needed}, and the request is {version}; send {VERSION_HEADER}: {needed}");
        return Err(FaultKind::VersionNotSupported.because(cause));
    }
    Ok(())
}
