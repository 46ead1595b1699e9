//! What A2A itself demands of a request, before cA2A looks at it (P-1, P-2).

use ca2ad_a2a::{
    Fault, FaultKind, Version,
    message::SendRequest,
    negotiation::{self, Declared, Negotiated},
};
use ca2ad_profile::{extension, json, limits, message};

use super::Access;

/// What came with an A2A request.
pub struct A2aContext {
    pub headers: Vec<(String, String)>,
    /// The body is in 1.0's JSON, whatever version the client spoke.
    pub converted_to_v1: bool,
}

impl Access<'_> {
    pub fn negotiate(&self, headers: &[(String, String)]) -> Result<Negotiated, Fault> {
        let config = &self.agent.config;
        let own = [(message::URI, false), (extension::URI, config.require_extension)];
        let declared = own.map(|(uri, required)| Declared { uri: uri.to_owned(), required });
        negotiation::negotiate(headers, &declared)
    }

    /// What the headers agree on, and the first fault in them or in the body.
    pub(super) fn check_send(&self, context: &A2aContext, body: &[u8]) -> (Option<Negotiated>, Option<Fault>) {
        let check = |version| {
            let body = json::parse(body, limits::MESSAGE_BYTES).map_err(|error| FaultKind::Parse.because(error))?;
            SendRequest::read(&body, if context.converted_to_v1 { Version::V1 } else { version }).map(drop)
        };
        // A 1.0 method under no version is a fault of the version, whatever extensions it names.
        let of_body = negotiation::version(&context.headers).and_then(check).err();
        match self.negotiate(&context.headers) {
            Ok(negotiated) => (Some(negotiated), of_body),
            Err(fault) => (None, of_body.or(Some(fault))),
        }
    }
}
