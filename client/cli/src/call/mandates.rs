//! The sender's AP2 checks, for a message that holds mandates.

use ca2ad_a2a::{
    Version,
    negotiation::{self, Header},
};
use ca2ad_client::{
    Agent,
    payments::{Refusal, Reply},
};
use ca2ad_profile::json;
use serde_json::Value;

use super::{report::Report, wire::Wire};
use crate::{
    failure::{Failure, Result},
    show,
};

/// Where mandates are to go.
pub struct Recipient<'a> {
    pub agent: &'a Agent,
    pub peer: &'a str,
    /// As it was served, if a pinned key signed it. Otherwise the config's counts.
    pub card: Option<Vec<u8>>,
}

/// Mandates that may leave.
pub struct Cleared<'a> {
    pub uri: String,
    to: Recipient<'a>,
    headers: Vec<Header>,
    echoed: bool,
}

impl<'a> Recipient<'a> {
    pub async fn check_send(self, request: &Value, version: Version, report: &Report) -> Result<Cleared<'a>> {
        let (message, headers) = (json::to_bytes(request), negotiation::request_headers(version, []));
        let passed =
            self.agent.check_send(self.peer, self.card.as_deref(), message, headers).await?.map_err(failure)?;
        report.step("mandates", format_args!("the peer's card lets it take {}", show::list(&passed.data_keys)));
        let headers = negotiation::request_headers(version, [passed.uri.as_str()]);
        Ok(Cleared { uri: passed.uri, to: self, headers, echoed: false })
    }
}

impl Cleared<'_> {
    pub async fn check_reply(&mut self, reply: &[u8], wire: &Wire<'_>, report: &Report) -> Result<()> {
        let Recipient { agent, peer, card } = &self.to;
        let reply = Reply::new(*peer, reply, self.headers.clone()).card(card.clone().unwrap_or_default());
        let reply = reply.headers(wire.response_headers()).require_echo(true).echoed_earlier(self.echoed);
        let checked = agent.check_reply(reply).await?.map_err(|refusal| failure(refusal).context("the reply"))?;
        self.echoed = checked.echoed;
        for mandate in checked.mandates {
            report.step("mandates", format_args!("the reply's {} passed its checks", mandate.data_key));
        }
        Ok(())
    }
}

fn failure(refusal: Refusal) -> Failure {
    Failure::new(&refusal.code, refusal.message)
}
