//! HTTP to the agent.

use std::{collections::VecDeque, error::Error as StdError, iter, time::Duration};

use bytes::Bytes;
use ca2ad_a2a::{
    errors::{Error, Kind},
    routes::{self, Binding, Dialect},
    sse,
};
use ca2ad_profile::json;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{HeaderMap, StatusCode, Uri, body::Incoming};
use hyper_util::{
    client::legacy::{Client, ResponseFuture, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use serde_json::Value;
use tokio::{net::UnixStream, time::timeout};

use crate::{
    calls,
    config::{Address, Route},
    fields, headers,
    request::Request,
};

/// A whole reply, or one event.
pub const REPLY_BYTES: usize = 16 << 20;
/// Below the 2 s after which some servers close a quiet connection, which would fail the request that raced them.
const POOL_TIME: Duration = Duration::from_millis(1500);

type Pool = Box<dyn Fn(hyper::Request<Full<Bytes>>) -> ResponseFuture + Send + Sync>;

pub struct Backend {
    pool: Pool,
    origin: String,
    patience: Duration,
}

/// What goes to the agent beside a request.
#[derive(Default)]
pub struct Passed {
    pub headers: HeaderMap,
    /// Encoded fields of the query that are not A2A's, such as an API key.
    pub query: Vec<String>,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Whole(Reply),
    Events(Events),
}

/// A response, or one event of a stream.
pub struct Reply {
    pub outcome: Result<Value, Error>,
    /// The agent's own bytes, for as long as they say the same and are in the request's binding.
    pub received: Option<Bytes>,
}

pub enum Event {
    Reply(Reply),
    Ping,
}

pub struct Events {
    body: Incoming,
    decoder: sse::Decoder,
    decoded: VecDeque<sse::Item>,
    reader: Reader,
    patience: Duration,
}

#[derive(Clone, Copy)]
struct Reader {
    binding: Binding,
    keeps_bytes: bool,
}

impl Backend {
    pub fn new(address: Address, patience: Duration) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_TIME);
        let (pool, origin): (Pool, _) = match address {
            Address::Loopback(address) => {
                let mut connector = HttpConnector::new();
                connector.set_nodelay(true);
                let client = builder.build(connector);
                (Box::new(move |request| client.request(request)), format!("http://{address}"))
            }
            Address::Unix(path) => {
                let client = builder.build(tower::service_fn(move |_: Uri| {
                    let path = path.clone();
                    Box::pin(async move { UnixStream::connect(path).await.map(TokioIo::new) })
                }));
                (Box::new(move |request| client.request(request)), "http://localhost".to_owned())
            }
        };
        Self { pool, origin, patience }
    }

    pub async fn send(&self, route: &Route, request: &Request, passed: &Passed) -> Result<Answer, Error> {
        let mapped = (request.resource.is_none() && route.jsonrpc.is_none()).then(|| request.over_http_json());
        let sent = mapped.as_ref().unwrap_or(request);
        let reader = Reader { binding: sent.dialect.binding, keeps_bytes: mapped.is_none() };
        let response = (self.pool)(self.write(route, sent, passed)?);
        let answer = async {
            let (head, body) = response.await.map_err(|cause| unreachable(&cause))?.into_parts();
            let is_stream = head.status == StatusCode::OK && headers::media_type(&head.headers) == sse::CONTENT_TYPE;
            let body = if is_stream && request.operation.streams() {
                let (decoder, patience) = (sse::Decoder::new(REPLY_BYTES), self.patience);
                Body::Events(Events { body, decoder, decoded: VecDeque::new(), reader, patience })
            } else {
                Body::Whole(reader.read(head.status, collect(body).await?))
            };
            Ok(Answer { status: head.status, headers: head.headers, body })
        };
        timeout(self.patience, answer).await.map_err(|_| silent())?
    }

    /// For a request that does not stream.
    pub async fn ask(&self, route: &Route, request: &Request, passed: &Passed) -> Result<Value, Error> {
        match self.send(route, request, passed).await?.body {
            Body::Whole(reply) => reply.outcome,
            Body::Events(_) => Err(invalid("it is a stream")),
        }
    }

    fn write(&self, route: &Route, request: &Request, passed: &Passed) -> Result<hyper::Request<Full<Bytes>>, Error> {
        let (method, path) = match &request.resource {
            // No task can have an id that does not fit the agent's own paths.
            Some(resource) => {
                let (method, path) = resource.write().ok_or_else(task_not_found)?;
                (if request.is_get { "GET" } else { method }, route.http_json_prefix().unwrap_or_default() + &path)
            }
            None => ("POST", route.jsonrpc.clone().unwrap_or_default()),
        };
        let mut query = passed.query.clone();
        let mut builder =
            hyper::Request::builder().method(method).header("a2a-version", request.dialect.version.name());
        let body = if method == "POST" {
            builder = builder.header("content-type", "application/json");
            request.body()
        } else {
            query.extend(request.params().as_object().into_iter().flatten().filter_map(query_field));
            Bytes::new()
        };
        let uri = format!("{}{path}{}{}", self.origin, if query.is_empty() { "" } else { "?" }, query.join("&"));
        let mut written = builder.uri(uri).body(body.into()).map_err(|cause| Kind::InvalidRequest.error(cause))?;
        written.headers_mut().extend(passed.headers.clone());
        Ok(written)
    }
}

impl Events {
    /// `None` at the stream's proper end.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            match self.decoded.pop_front() {
                Some(sse::Item::Data(data)) => {
                    return Ok(Some(Event::Reply(self.reader.read(StatusCode::OK, data.into()))));
                }
                Some(sse::Item::Ping) => return Ok(Some(Event::Ping)),
                None => {}
            }
            match timeout(self.patience, self.body.frame()).await.map_err(|_| silent())? {
                Some(frame) => {
                    let bytes = frame.map_err(|cause| unreachable(&cause))?.into_data().unwrap_or_default();
                    self.decoded = self.decoder.feed(&bytes)?.into();
                }
                None if self.decoder.is_inside_event() => return Err(invalid("its stream ends inside an event")),
                None => return Ok(None),
            }
        }
    }
}

impl Reply {
    pub fn of(outcome: Result<Value, Error>) -> Self {
        Self { outcome, received: None }
    }

    /// The response or event for a request of this dialect and id.
    pub fn write(self, dialect: Dialect, id: &Value) -> Bytes {
        self.received.unwrap_or_else(|| match self.outcome {
            Ok(result) => json::to_bytes(&dialect.response(id, result)).into(),
            Err(error) => json::to_bytes(&error.write(dialect.binding, id).1).into(),
        })
    }
}

impl Reader {
    fn read(self, status: StatusCode, bytes: Bytes) -> Reply {
        let has_failed = status.is_client_error() || status.is_server_error();
        let outcome = match json::parse(&bytes, REPLY_BYTES) {
            _ if !status.is_success() && !has_failed => return Reply::of(Err(invalid("it is a redirect"))),
            Ok(mut body) => match Error::read(self.binding, status.as_u16(), &body) {
                Some(error) => Err(error),
                None if self.binding == Binding::HttpJson => Ok(body),
                None => match body.get_mut("result") {
                    Some(result) => Ok(result.take()),
                    None => return Reply::of(Err(invalid("it has neither a result nor an error"))),
                },
            },
            Err(_) if has_failed => {
                let error = Kind::Internal.error(format_args!("the agent answered {status}"));
                return Reply::of(Err(error.with_status(status.as_u16())));
            }
            Err(_) if bytes.is_empty() && self.binding == Binding::HttpJson => Ok(Value::Null),
            // The parser's words could quote the reply.
            Err(_) => return Reply::of(Err(invalid("it is not JSON, repeats a key, or is too deep or large"))),
        };
        Reply { outcome, received: self.keeps_bytes.then_some(bytes) }
    }
}

async fn collect(body: Incoming) -> Result<Bytes, Error> {
    match Limited::new(body, REPLY_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(cause) if cause.is::<LengthLimitError>() => Err(invalid(&format!("it is over {REPLY_BYTES} bytes"))),
        Err(cause) => Err(unreachable(&*cause)),
    }
}

fn query_field((name, value): (&String, &Value)) -> Option<String> {
    let name = fields::known(name)?;
    let value = match value {
        Value::Null => return None,
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Some(format!("{name}={}", routes::encode(&value)))
}

/// The same for a task that does not exist and for one that is someone else's.
pub fn task_not_found() -> Error {
    Kind::TaskNotFound.error("Task not found")
}

pub fn invalid(cause: &str) -> Error {
    tracing::warn!(call = calls::current(), "the agent's reply cannot be passed on: {cause}");
    Kind::InvalidAgentResponse.error(format_args!("the agent's reply cannot be passed on: {cause}"))
}

fn unreachable(cause: &(dyn StdError + 'static)) -> Error {
    let deepest = iter::successors(Some(cause), |&cause| cause.source()).last().unwrap_or(cause);
    tracing::warn!(call = calls::current(), "the connection to the agent failed: {deepest}");
    Kind::Internal.error("the connection to the agent failed").with_status(502)
}

fn silent() -> Error {
    tracing::warn!(call = calls::current(), "the agent was silent for longer than limits.agent_time");
    Kind::Internal.error("the agent did not answer in time").with_status(504)
}
