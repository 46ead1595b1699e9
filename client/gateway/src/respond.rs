//! Responses to the client, whole or streamed.

use std::{io, time::Duration};

use bytes::Bytes;
use ca2ad_a2a::{
    errors::Error,
    routes::{Binding, Dialect},
    sse,
};
use ca2ad_profile::json;
use http_body_util::{Either, Full, StreamBody};
use hyper::{
    StatusCode,
    body::Frame,
    header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::server::Client;

type Piece = io::Result<Frame<Bytes>>;
pub type Response = hyper::Response<Either<Full<Bytes>, StreamBody<ReceiverStream<Piece>>>>;

pub const JSON: &str = "application/json";

pub fn whole(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn result(dialect: Dialect, id: &Value, result: Value) -> Response {
    whole(200, dialect.content_type(), json::to_bytes(&dialect.response(id, result)))
}

pub fn error(binding: Binding, id: &Value, error: &Error) -> Response {
    let (status, body) = error.write(binding, id);
    whole(status, JSON, json::to_bytes(&body))
}

/// The writing end of a stream.
pub struct Sink {
    pieces: mpsc::Sender<Piece>,
    patience: Duration,
}

/// The stream must not look whole to the client.
pub struct Broken;

/// Runs `write` until it ends or the client leaves.
pub fn stream<Writing>(client: Client, patience: Duration, write: impl FnOnce(Sink) -> Writing) -> Response
where
    Writing: Future<Output = Result<(), Broken>> + Send + 'static,
{
    let (pieces, receiver) = mpsc::channel(2);
    // Taken now, since a slow reader leaves no room later.
    let last_word = pieces.clone().try_reserve_owned();
    let writing = write(Sink { pieces: pieces.clone(), patience });
    tokio::spawn(async move {
        let _busy = client;
        tokio::select! {
            () = pieces.closed() => {}
            written = writing => if let (Err(Broken), Ok(last_word)) = (written, last_word) {
                last_word.send(Err(io::ErrorKind::ConnectionAborted.into()));
            }
        }
    });
    let mut response = Response::new(Either::Right(StreamBody::new(receiver.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(sse::CONTENT_TYPE));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

impl Sink {
    pub async fn send(&self, bytes: impl Into<Bytes>) -> Result<(), Broken> {
        self.pieces.send_timeout(Ok(Frame::data(bytes.into())), self.patience).await.map_err(|_| Broken)
    }
}
