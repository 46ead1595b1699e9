//! What A2A itself demands of a request, before cA2A looks at it (P-1, P-2).

use ca2ad_a2a::{
    Fault, Version,
    message::check_send,
    negotiation::{self, Negotiated},
};

use super::Access;

/// What came with an A2A request.
pub struct A2aContext {
    pub headers: Vec<(String, String)>,
    /// The body is in 1.0's JSON, whatever version the client spoke.
    pub converted_to_v1: bool,
}

impl Access<'_> {
    pub fn negotiate(&self, headers: &[(String, String)]) -> Result<Negotiated, Fault> {
        negotiation::negotiate(headers, &self.agent.config.extensions)
    }

    pub(super) fn check_send(&self, context: &A2aContext, body: &[u8]) -> (Option<Negotiated>, Option<Fault>) {
        let written_in = context.converted_to_v1.then_some(Version::V1);
        check_send(&context.headers, &self.agent.config.extensions, body, written_in)
    }
}
