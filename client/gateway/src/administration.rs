//! Carries the administrator's documents and requests to the daemon, which judges them. Nothing here is trusted.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use ca2ad_admin::{CHALLENGE_PATH, Cause, DOCUMENT_PATH, PATHS, REQUEST_PATH, document, request};
use ca2ad_api::{
    ERROR_DOMAIN, MAX_MESSAGE_BYTES,
    v1::{self, administration_service_client::AdministrationServiceClient},
};
use ca2ad_profile::json;
use hyper::{Method, body::Incoming, http::request::Parts};
use serde_json::json;
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};
use tonic_types::StatusExt;

use crate::{
    config::{Config, Limits},
    front::read_body,
    gateway::Gateway,
    metrics::Metrics,
    respond::{self, Response},
    server::Client,
    sources::{Place, Source, check_share},
};

/// Longer than the daemon waits for a report.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Relay {
    address: String,
    daemon: tokio::sync::OnceCell<Channel>,
    per_second: u32,
    source_percent: u8,
    window: Mutex<Window>,
}

/// The requests of the present second.
struct Window {
    began: Instant,
    passed: usize,
    by_source: HashMap<Source, usize>,
}

struct Refusal {
    status: u16,
    code: String,
    message: String,
}

pub async fn serve(gateway: &Gateway, mut client: Client, head: Parts, body: Incoming) -> Response {
    relay(gateway, &mut client, &head, body).await.unwrap_or_else(|Refusal { status, code, message }| {
        respond::whole(status, respond::JSON, json::to_bytes(&json!({"error": {"code": code, "message": message}})))
    })
}

async fn relay(gateway: &Gateway, client: &mut Client, head: &Parts, body: Incoming) -> Result<Response, Refusal> {
    let path = head.uri.path();
    let relay = match &gateway.relay {
        None => Err(Refusal::new(404, "NOT_FOUND", "the gateway's config has no [administration]")),
        Some(_) if !PATHS.contains(&path) => Err(Refusal::new(404, "NOT_FOUND", "this gateway is for administration")),
        Some(_) if head.method != Method::POST => Err(Refusal::new(405, "INVALID_ARGUMENT", "this path takes a POST")),
        Some(relay) if !client.place.as_ref().is_ok_and(|place| relay.has_room(place, &gateway.sources.metrics)) => {
            Err(Refusal::new(429, "OVERLOADED", "too many requests; try again"))
        }
        Some(relay) => Ok(relay),
    };
    let body_bytes = match path {
        DOCUMENT_PATH if relay.is_ok() => document::MAX_BYTES,
        REQUEST_PATH if relay.is_ok() => request::MAX_BYTES,
        _ => 0,
    };
    // Called for a refused request too, which it drains so that the sender gets to read why.
    let body = read_body(client, body, Limits { body_bytes, ..gateway.config.limits }).await;
    let relay = relay?;
    let body = body.map_err(|error| match error.status.unwrap_or(400) {
        429 | 503 => Refusal::new(429, "OVERLOADED", &error.message),
        status => Refusal::new(status, Cause::Invalid.name(), &error.message),
    })?;
    relay.pass(path, body).await.map_err(Refusal::of_daemon)
}

impl Relay {
    pub fn new(config: &Config) -> Option<Self> {
        config.administration.map(|administration| Self {
            address: format!("unix://{}", config.socket.display()),
            daemon: tokio::sync::OnceCell::new(),
            per_second: administration.requests_per_second.get(),
            source_percent: config.limits.percent(config.limits.unshared.administration),
            window: Mutex::new(Window::new()),
        })
    }

    fn has_room(&self, place: &Place, metrics: &Metrics) -> bool {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if window.began.elapsed() >= Duration::from_secs(1) {
            *window = Window::new();
        }
        let own = place.source().and_then(|source| window.by_source.get(&source).copied()).unwrap_or(0);
        let has_room = check_share(own, 1, self.per_second as usize - window.passed, self.source_percent).is_ok();
        if has_room {
            window.passed += 1;
            window.by_source.extend(place.source().map(|source| (source, own + 1)));
        } else {
            metrics.refused("administration", if window.passed < self.per_second as usize { "source" } else { "all" });
        }
        has_room
    }

    async fn pass(&self, path: &str, body: Bytes) -> Result<Response, Status> {
        let connect = async || Endpoint::from_shared(self.address.clone())?.timeout(PATIENCE).connect().await;
        let channel = self.daemon.get_or_try_init(connect).await.map_err(|cause| Status::from_error(cause.into()))?;
        let mut daemon = AdministrationServiceClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let (content_type, answer) = match path {
            DOCUMENT_PATH => {
                let applied = daemon.apply_document(v1::ApplyDocumentRequest { document: body.into() }).await?;
                (respond::JSON, json::to_bytes(&json!({"entry_index": applied.get_ref().entry_index})))
            }
            CHALLENGE_PATH => (
                respond::JSON,
                daemon.open_administration(v1::OpenAdministrationRequest {}).await?.into_inner().invitation,
            ),
            _ => {
                let answered = daemon.administer(v1::AdministerRequest { request: body.into() }).await?;
                ("application/octet-stream", answered.into_inner().reply)
            }
        };
        Ok(respond::whole(200, content_type, answer))
    }
}

impl Window {
    fn new() -> Self {
        Self { began: Instant::now(), passed: 0, by_source: HashMap::new() }
    }
}

impl Refusal {
    fn new(status: u16, code: &str, message: &str) -> Self {
        Self { status, code: code.to_owned(), message: message.to_owned() }
    }

    fn of_daemon(status: Status) -> Self {
        let info = status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN);
        match (status.code(), info.map(|info| info.reason)) {
            (Code::FailedPrecondition | Code::InvalidArgument, Some(code)) => Self::new(400, &code, status.message()),
            (Code::ResourceExhausted, Some(code)) => Self::new(429, &code, "the daemon is busy; try again"),
            (Code::PermissionDenied, Some(code)) => {
                Self::new(503, &code, "the daemon's config does not grant the gateway the verb relay")
            }
            // The cause names local paths, so only the log gets it.
            (_, code) => {
                tracing::warn!("the daemon did not serve the administrator: {}", status.message().escape_debug());
                Self::new(503, code.as_deref().unwrap_or("DAEMON_UNREACHABLE"), "the daemon did not serve the request")
            }
        }
    }
}
