//! The three endpoints of the cA2A reference, whose errors have the profile's form and not A2A's.

use std::sync::Arc;

use ca2ad_a2a::{
    errors::{Error, Kind},
    routes::{AUTHENTICATED_TASK_PATH, CHANNEL_PATH, TASK_PATH},
};
use ca2ad_client::{Binding, Decision, Incoming, Verdict};
use ca2ad_profile::{json, limits};
use hyper::{Method, body, header::CONTENT_LENGTH, http::request::Parts};
use serde_json::json;

use crate::{
    calls,
    config::Limits,
    front,
    gateway::{Gateway, daemon_failed_early, is_overload},
    query,
    respond::{self, Response},
    sealed::Call,
    server::Client,
};

pub const PATHS: [&str; 3] = [CHANNEL_PATH, TASK_PATH, AUTHENTICATED_TASK_PATH];

pub async fn serve(gateway: Arc<Gateway>, mut client: Client, head: Parts, body: body::Incoming) -> Response {
    let limits = gateway.config.limits;
    let limits = Limits { body_bytes: limits.body_bytes.min(limits::REFERENCE_BODY_BYTES), ..limits };
    let served = async {
        let body = front::read_body(&mut client, body, limits).await?;
        match (&head.method, head.uri.path()) {
            (&Method::GET, CHANNEL_PATH) => offer(&gateway, &head).await,
            (&Method::GET, _) | (&Method::POST, CHANNEL_PATH) => {
                Err(bad_request("there is no such endpoint").with_status(404))
            }
            (&Method::POST, _) if body.is_empty() || !head.headers.contains_key(CONTENT_LENGTH) => {
                Err(bad_request("a task needs a body and its Content-Length"))
            }
            (&Method::POST, path) => {
                let binding = if path == TASK_PATH { Binding::Reference } else { Binding::ReferenceAuthenticated };
                Box::pin(task(gateway, client, binding, body.into())).await
            }
            _ => Err(bad_request("only GET and POST are served").with_status(501)),
        }
    };
    let Verdict { status, body, .. } = served.await.unwrap_or_else(failure);
    let mut response = respond::whole(status, respond::JSON, body);
    response.headers_mut().insert("cache-control", hyper::header::HeaderValue::from_static("no-store"));
    response
}

async fn offer(gateway: &Gateway, head: &Parts) -> Result<Verdict, Error> {
    match query::pairs(&head.uri).as_deref() {
        Some([(name, nonce)]) if name == "nonce" && (1..=limits::NONCE_CHARS).contains(&nonce.chars().count()) => {
            Ok(Verdict::new(200, gateway.daemon().await?.offer(nonce).await.map_err(daemon_failed_early)?))
        }
        _ => Err(bad_request(&format!("the query must be one nonce of 1 to {} characters", limits::NONCE_CHARS))),
    }
}

/// No path names a route here, so the capability picks it.
async fn task(gateway: Arc<Gateway>, client: Client, binding: Binding, body: Vec<u8>) -> Result<Verdict, Error> {
    let routes = &gateway.config.routes;
    let incoming =
        Incoming::new(binding, body).capabilities(routes.iter().flat_map(|route| route.served_capabilities()));
    let (_client, ruling) = gateway.admit(client, incoming).await?;
    calls::log_decision(&ruling.decision);
    match ruling.decision {
        Decision::Admitted(admission) => {
            let route = routes.iter().find(|route| route.served_capabilities().contains(&*admission.capability));
            let route = route.cloned().ok_or_else(|| bad_request("no route serves the capability"))?;
            Call { gateway, route, admission: admission.into(), activated: Vec::new() }.verdict().await
        }
        Decision::Refused(refused) => Ok(refused.verdict),
        _ => Err(bad_request("the message has no cA2A keys")),
    }
}

fn bad_request(cause: &str) -> Error {
    Kind::InvalidRequest.error(cause)
}

fn failure(error: Error) -> Verdict {
    let (status, code) = match error.status {
        None | Some(400 | 413) => (400, "BAD_REQUEST"),
        Some(404) => (404, "NOT_FOUND"),
        Some(status @ (408 | 501)) => (status, "BAD_REQUEST"),
        Some(status) if is_overload(&error) => (status, "OVERLOADED"),
        Some(502) => (502, "AGENT_FAILED"),
        Some(status) => (status, "UNAVAILABLE"),
    };
    let body = json!({"error": {"code": code, "message": error.message, "detail": null, "http_status": status}});
    Verdict::new(status, json::to_bytes(&body))
}
