//! `call`: one whole cA2A call from the shell, with each step explained.

pub mod http;
mod interface;
mod mandates;
mod report;
mod request;
mod wire;

use std::{path::PathBuf, time::Duration};

use ca2ad_a2a::{Version, routes::Dialect, sealed};
use ca2ad_client::{Accepted, Agent, Binding, Outcome, Peer, Task, TraceFacts};
use ca2ad_profile::{json, limits, text::quoted};
use clap::Args;
use serde_json::{Value, json};

use self::{
    http::{Http, Url},
    interface::Interface,
    mandates::{Cleared, Recipient},
    report::Report,
    request::{Content, Request},
    wire::Wire,
};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::Output,
    show::{self, clean},
    tls, values,
};

/// Call an agent: read its card, appraise it, send it a sealed request and open the reply
#[derive(Args)]
pub struct Call {
    /// Where the agent's card is served, such as https://agent.example
    #[arg(value_parser = Url::parse)]
    url: Url,
    /// What to ask to do
    #[arg(long, value_name = "NAME", value_parser = values::capability)]
    capability: String,
    /// The peer of the daemon's config to hold it to [default: the only one]
    #[arg(long, value_name = "NAME")]
    peer: Option<String>,
    #[command(flatten)]
    request: Request,
    /// Pass these capabilities on, for the peer's own calls
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::capability)]
    onward: Vec<String>,
    /// The class of the data, for the TRACE record
    #[arg(long, value_name = "TEXT", default_value = "confidential")]
    data_class: String,
    /// Trust these PEM roots in place of the web's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Present this PEM client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// How long the peer may be silent
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration)]
    timeout: Duration,
}

impl Call {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let content = self.request.content()?;
        let tls = tls::config(self.ca_file.as_deref(), self.cert.as_deref().zip(self.key.as_deref()))?;
        let (http, agent) = (Http::new(tls, self.timeout), daemon.agent().await?);
        let mut report = Report::new(out);

        let name = self.peer_name(&agent).await?;
        let mut recipient = Recipient { agent: &agent, peer: &name, card: None };
        let (peer, card) = self.appraise(&mut recipient, &http, &mut report).await?;
        // A peer without the extension knows only the reference's endpoints and payloads.
        let has_extension = peer.identity.is_some();
        let interface = card.filter(|_| has_extension).as_ref().map(Interface::choose).transpose()?;
        let mut cleared = None;
        if let Some(Interface { dialect, .. }) = interface.as_ref().filter(|_| content.has_mandates()) {
            let inner = self.request.inner(dialect.version, None, &content);
            cleared = Some(recipient.check_send(&inner, dialect.version, &report).await?);
        }
        let extension = cleared.as_ref().map(|cleared| cleared.uri.as_str());
        let task = self.task(content, has_extension, interface.as_ref(), extension)?;
        let call = peer.prepare(task).await?;
        report.prepared(&call, &self.capability);

        let wire = Wire::new(&http, &self.url.origin, interface, self.request.streams());
        report.step("send", format_args!("POST {}", clean(&wire.url)));
        let accepted = match call.send(&wire).await? {
            Outcome::Accepted(accepted) => accepted,
            Outcome::Refused(refusal) => return Err(report.refused(refusal)),
            _ => return Err(Failure::new("UNEXPECTED_ANSWER", "the daemon gave an outcome that is not known here")),
        };
        report.accepted(&accepted.evidence);
        if has_extension {
            read_replies(accepted, &wire, cleared, &mut report).await?;
        } else {
            report.step("reply", "none: a peer without ca2ad's extension sends only its verdict");
        }
        report.finish()
    }

    /// Returns the card too, if the peer serves one: what was signed of it, or all of it if nothing can verify it.
    async fn appraise(
        &self,
        recipient: &mut Recipient<'_>,
        http: &Http,
        report: &mut Report,
    ) -> Result<(Peer, Option<Value>)> {
        let (agent, name) = (recipient.agent, recipient.peer);
        let has_card_keys = agent.peer_named(name).await?.is_some_and(|peer| peer.has_card_keys);
        let (handshake, card) = match http.card(&self.url)? {
            Some(served) if has_card_keys => {
                let signed = agent.verify_card(name, &*served).await?.payload;
                recipient.card = Some(served.clone());
                (agent.start_handshake_with_card(name, served).await?, Some(signed))
            }
            served => (agent.start_handshake(name).await?, served),
        };
        let card = card.map(|card| json::parse(&card, limits::MESSAGE_BYTES)).transpose();
        let card = card.map_err(|cause| {
            Failure::new("INVALID_CARD", cause).context(format_args!("the card of {}", quoted(&self.url.origin)))
        })?;
        match &card {
            Some(card) => report.card(card, has_card_keys),
            None => report.step("card", "none is served, so the reference's endpoint will be used"),
        }

        let offer = http.offer(&self.url.origin, &handshake.nonce)?;
        report.step("handshake", format_args!("sent a fresh nonce, and got an offer of {} bytes", offer.len()));
        let peer = handshake.appraise(offer).await?;
        report.appraised(name, &peer);
        Ok((peer, card))
    }

    async fn peer_name(&self, agent: &Agent) -> Result<String> {
        if let Some(name) = &self.peer {
            return Ok(name.clone());
        }
        match &agent.describe().await?.peers[..] {
            [only] => Ok(only.clone()),
            peers => {
                Err(Failure::usage(format_args!("name one with --peer; the agent's peers are: {}", show::list(peers))))
            }
        }
    }

    fn task(
        &self,
        content: Content,
        has_extension: bool,
        interface: Option<&Interface>,
        extension: Option<&str>,
    ) -> Result<Task> {
        let mut task = Task::new(&self.capability, TraceFacts::new("ca2actl", "none", &self.data_class));
        if !self.onward.is_empty() {
            task = task.onward(&self.onward, None);
        }
        let lacks = |what: &str| Err(Failure::new("PEER_UNSUPPORTED", what));
        let Some(Interface { dialect, tenant, .. }) = interface else {
            let task = task.binding(Binding::ReferenceAuthenticated);
            return match (has_extension, self.request.is_bare_content()) {
                _ if self.request.streams() => lacks("a stream needs a peer with a card and ca2ad's extension"),
                _ if content.has_mandates() => lacks("mandates need a peer with a card and ca2ad's extension"),
                (_, true) => Ok(task.payload(content.body)),
                (true, false) => Ok(task.payload(sealed::wrap(self.request.inner(Version::V1, None, &content)))),
                (false, false) => lacks("tasks, contexts, skills and data need a peer with ca2ad's extension"),
            };
        };
        let inner = self.request.inner(dialect.version, tenant.as_deref(), &content);
        let task = task.payload(sealed::wrap(inner)).message(outer(
            *dialect,
            tenant.as_deref(),
            extension,
            self.request.streams(),
        ));
        Ok(if self.request.streams() { task.streamed() } else { task })
    }
}

fn outer(dialect: Dialect, tenant: Option<&str>, extension: Option<&str>, streams: bool) -> Vec<u8> {
    let mut params = json!({"message": sealed::outer_message(dialect)});
    if let Some(tenant) = tenant {
        params["tenant"] = tenant.into();
    }
    // The daemon lists these in the request's header.
    if let Some(uri) = extension {
        params["message"]["extensions"] = json!([uri]);
    }
    json::to_bytes(&dialect.request(request::send(streams), &1.into(), params))
}

async fn read_replies(
    accepted: Accepted,
    wire: &Wire<'_>,
    mut cleared: Option<Cleared<'_>>,
    report: &mut Report,
) -> Result<()> {
    let cut = || Failure::new("REPLY_TRUNCATED", "the call was accepted, and its sealed reply is missing");
    let mut take = async |reply: Vec<u8>| {
        if let Some(cleared) = &mut cleared {
            cleared.check_reply(&reply, wire, report).await?;
        }
        report.reply(&reply)
    };
    let Some(mut stream) = accepted.stream else { return take(accepted.reply.ok_or_else(cut)?).await };
    while !stream.is_complete() {
        let Some(chunk) = wire.next_chunk()? else { break };
        let reply = stream.open(chunk).await?;
        if !reply.is_empty() {
            take(reply).await?;
        }
    }
    Ok(stream.end()?)
}
