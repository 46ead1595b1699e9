//! Reads a request, finds its route, and tells a cA2A call from plain A2A.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use ca2ad_a2a::{
    Version,
    errors::{Error, Kind},
    negotiation::{self, VERSION_HEADER},
    routes::{self, Binding, Resource},
};
use ca2ad_profile::{crypto::Digest, json, limits, text::quoted};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Method,
    body::{Body, Incoming},
    http::request::Parts,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    administration, attached,
    config::{Limits, Route},
    gateway::Gateway,
    headers, plain, query, reference,
    request::{self, Request},
    respond::{self, Response},
    sealed,
    server::Client,
};

/// How long we discard a body that we refused, so that its sender gets to read why.
const LINGER: Duration = Duration::from_secs(2);

/// A decoded request and all that came with it.
pub struct Arrival {
    pub route: Arc<Route>,
    pub request: Request,
    pub body: Bytes,
    /// With the version, if it was in the query.
    pub headers: HeaderMap,
    /// Encoded fields of the query that are not A2A's.
    pub query: Vec<String>,
}

pub async fn serve(gateway: Arc<Gateway>, mut client: Client, request: hyper::Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    // Each is boxed, or every request would copy a future as large as the largest.
    if ca2ad_admin::PATHS.contains(&path) || gateway.config.backend.is_none() {
        return Box::pin(administration::serve(&gateway, client, head, body)).await;
    }
    if reference::PATHS.contains(&path) {
        return reference::serve(gateway, client, head, body).await;
    }
    let is_json_rpc = gateway.config.routes.iter().any(|route| route.serves_json_rpc_at(path));
    let binding = if is_json_rpc { Binding::JsonRpc } else { Binding::HttpJson };
    let mut id = Value::Null;
    let served = async {
        let body = read_body(&mut client, body, gateway.config.limits).await?;
        if path == routes::CARD_PATH && matches!(head.method, Method::GET | Method::HEAD) {
            return card(&gateway, &head.headers).await;
        }
        let arrival = decode(&gateway, &head, body, binding, &mut id)?;
        if arrival.request.operation.sends() && attached::has_call_keys(arrival.request.params()) {
            Box::pin(sealed::serve(gateway.clone(), client, arrival)).await
        } else {
            Box::pin(plain::serve(gateway.clone(), client, arrival)).await
        }
    };
    let served = served.await;
    served.unwrap_or_else(|error| respond::error(binding, &id, &error))
}

pub async fn read_body(client: &mut Client, mut body: Incoming, limits: Limits) -> Result<Bytes, Error> {
    let refuse = |status, cause: String| Kind::InvalidRequest.error(cause).with_status(status);
    let mut make_room = |bytes: u64| {
        let place = client.place.as_mut().map_err(|refusal| *refusal)?;
        if bytes > limits.body_bytes as u64 {
            return Err(refuse(413, format!("the body is over the limit of {} bytes", limits.body_bytes)));
        }
        Ok(place.hold_body(bytes as usize)?)
    };
    let read = async {
        let announced = body.size_hint().lower();
        make_room(announced)?;
        let mut bytes = Vec::with_capacity(announced as usize);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| refuse(400, "the body is cut short or badly framed".to_owned()))?;
            if let Some(data) = frame.data_ref() {
                make_room((bytes.len() + data.len()) as u64)?;
                bytes.extend_from_slice(data);
            }
        }
        Ok(Bytes::from(bytes))
    };
    let too_slow = |_| refuse(408, format!("the body took longer than {:?}", limits.client_time));
    let read: Result<_, Error> = timeout(limits.client_time, read).await.map_err(too_slow)?;
    if read.is_err() && !body.is_end_stream() {
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
    read
}

async fn card(gateway: &Gateway, headers: &HeaderMap) -> Result<Response, Error> {
    let card = gateway.card().await?;
    let card = card.ok_or_else(|| Kind::MethodNotFound.error("the daemon's config names no card for this agent"))?;
    let tag = format!("\"{}\"", Digest::of(&card).bare());
    let is_cached = headers.get("if-none-match").is_some_and(|known| *known == *tag);
    let mut response = respond::whole(if is_cached { 304 } else { 200 }, respond::JSON, card);
    headers::merge(response.headers_mut(), &[("etag", tag), ("cache-control", "max-age=60".to_owned())]);
    Ok(response)
}

fn decode(gateway: &Gateway, head: &Parts, body: Bytes, binding: Binding, id: &mut Value) -> Result<Arrival, Error> {
    let (path, routes) = (head.uri.path(), &gateway.config.routes);
    let mut headers = head.headers.clone();
    let (query_params, query) = query::split(&head.uri, &mut headers)?;
    let (route, request) = match binding {
        Binding::JsonRpc if head.method != Method::POST => {
            return Err(Kind::InvalidRequest.error("JSON-RPC takes a POST").with_status(405));
        }
        Binding::JsonRpc => {
            let call = parse(&headers, &body)?;
            *id = request::id_of(&call);
            let request = Request::of_json_rpc(call, Some(body.clone()))?;
            let tenant = request.tenant()?;
            let route = routes.iter().find(|route| route.serves_json_rpc_at(path) && route.tenant.as_deref() == tenant);
            (
                route.ok_or_else(|| Kind::InvalidParams.error("the request must name a tenant that is served here"))?,
                request,
            )
        }
        Binding::HttpJson => {
            let found = routes.iter().find_map(|route| Some((route, route.resource(head.method.as_str(), path)?)));
            let unknown = || Kind::MethodNotFound.error(format_args!("A2A has no {} {}", head.method, quoted(path)));
            let (route, resource) = found.ok_or_else(unknown)?;
            (route, of_http_json(resource, &head.method, &headers, &body, query_params)?)
        }
    };
    check_version(&headers, request.dialect.version)?;
    Ok(Arrival { route: route.clone(), request, body, headers, query })
}

fn of_http_json(
    resource: Resource,
    method: &Method,
    headers: &HeaderMap,
    body: &Bytes,
    query_params: Value,
) -> Result<Request, Error> {
    let (params, received) = match *method {
        Method::POST if body.is_empty() => (json!({}), None),
        Method::POST => (parse(headers, body)?, Some(body.clone())),
        _ => (query_params, None),
    };
    Request::of_http_json(resource, method == Method::GET, params, received)
}

fn parse(headers: &HeaderMap, body: &[u8]) -> Result<Value, Error> {
    if !matches!(&*headers::media_type(headers), "application/json" | "application/a2a+json") {
        let error = Kind::ContentTypeNotSupported.error("the body must be application/json or application/a2a+json");
        return Err(error.with_status(415));
    }
    json::parse(body, limits::MESSAGE_BYTES).map_err(|cause| Kind::Parse.error(cause))
}

fn check_version(headers: &HeaderMap, needed: Version) -> Result<(), Error> {
    let lines =
        headers.get_all("a2a-version").iter().map(|line| (VERSION_HEADER, String::from_utf8_lossy(line.as_bytes())));
    let named = negotiation::version(&lines.collect::<Vec<_>>())?;
    if named != needed {
        let cause =
            format!("the operation is A2A {needed}, and the request is {named}; send {VERSION_HEADER}: {needed}");
        return Err(Kind::VersionNotSupported.error(cause));
    }
    Ok(())
}
