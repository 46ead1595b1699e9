//! HTTP to a peer, with no redirect and no retry.

use std::{fmt::Display, time::Duration};

use ca2ad_a2a::routes::{self, CARD_PATH, CHANNEL_PATH};
use ca2ad_profile::{json, limits, text::quoted};
use ureq::{
    Agent, Body,
    http::{Response, Uri},
    tls::TlsConfig,
};

use crate::{
    failure::{Failure, Result},
    values,
};

#[derive(Clone)]
pub struct Url {
    pub origin: String,
    pub path: String,
}

impl Url {
    pub fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let uri: Option<Uri> = values::trimmed(text).parse().ok();
        match uri.as_ref().map(|uri| (uri.scheme_str(), uri.authority(), uri.path())) {
            Some((Some(scheme @ ("http" | "https")), Some(authority), path)) if !authority.as_str().contains('@') => {
                Ok(Self { origin: format!("{scheme}://{authority}"), path: path.to_owned() })
            }
            _ => Err("expected a URL such as https://agent.example, with no user name"),
        }
    }

    /// Where the card may be, in order. People also paste the URL of the card itself, or of one of its interfaces.
    fn cards(&self) -> Vec<String> {
        let Self { origin, path } = self;
        if path.ends_with(".json") {
            return vec![format!("{origin}{path}")];
        }
        let mut urls = [path.trim_end_matches('/'), ""].map(|base| format!("{origin}{base}{CARD_PATH}")).to_vec();
        urls.dedup();
        urls
    }
}

pub struct Http(Agent);

impl Http {
    pub fn new(tls: TlsConfig, patience: Duration) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(patience))
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience))
            // A connection that the peer closes between two steps would make the outcome unknown.
            .max_idle_connections(0)
            .user_agent(concat!("ca2actl/", env!("CARGO_PKG_VERSION")));
        Self(config.build().new_agent())
    }

    pub fn card(&self, of: &Url) -> Result<Option<Vec<u8>>> {
        of.cards().iter().find_map(|url| self.get_if_served(url).transpose()).transpose()
    }

    /// `None` if there is nothing at the URL.
    fn get_if_served(&self, url: &str) -> Result<Option<Vec<u8>>> {
        let failed = |cause: &dyn Display| Failure::new("PEER_UNREACHABLE", format_args!("{}: {cause}", quoted(url)));
        let (status, body) = self.0.get(url).call().and_then(read).map_err(|error| failed(&explain(&error)))?;
        match status {
            200 => Ok(Some(body)),
            404 => Ok(None),
            _ => Err(failed(&refusal(status, &body))),
        }
    }

    pub fn offer(&self, origin: &str, nonce: &str) -> Result<Vec<u8>> {
        let offer = self.get_if_served(&format!("{origin}{CHANNEL_PATH}?nonce={}", routes::encode(nonce)))?;
        let none = format!("{} has no {CHANNEL_PATH}, so it does not speak cA2A", quoted(origin));
        offer.ok_or_else(|| Failure::new("PEER_UNSUPPORTED", none))
    }

    pub fn post(
        &self,
        url: &str,
        headers: &[(String, String)],
        body: &[u8],
    ) -> std::result::Result<Response<Body>, String> {
        let post = self.0.post(url).content_type("application/json");
        let post = headers.iter().fold(post, |post, (name, value)| post.header(name, value));
        post.send(body).map_err(|error| explain(&error))
    }
}

/// The status and the whole body.
pub fn read(response: Response<Body>) -> std::result::Result<(u16, Vec<u8>), ureq::Error> {
    // An outer response wraps the largest verdict.
    let limit = 2 * limits::MESSAGE_BYTES as u64;
    Ok((response.status().as_u16(), response.into_body().into_with_config().limit(limit).read_to_vec()?))
}

/// What a response says that is not the one we asked for.
pub fn refusal(status: u16, body: &[u8]) -> String {
    let body = json::parse(body, limits::MESSAGE_BYTES).unwrap_or_default();
    match body["error"]["message"].as_str() {
        Some(message) => format!("it answered {status} with the error {} {}", body["error"]["code"], quoted(message)),
        None => format!("it answered {status} with no cA2A in it"),
    }
}

fn explain(error: &ureq::Error) -> String {
    match error.to_string() {
        cause if cause.contains("UnknownIssuer") => format!("{cause}; --ca-file names a private CA"),
        cause if cause.contains("CertificateRequired") => {
            format!("{cause}; --cert names a client certificate")
        }
        cause => cause,
    }
}
