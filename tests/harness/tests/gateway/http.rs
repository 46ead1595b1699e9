//! A client that sends whatever a test asks for.

use std::error::Error;

use bytes::Bytes;
use ca2ad_a2a::sse;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

pub const V1: (&str, &str) = ("A2A-Version", "1.0");
pub const JSON: (&str, &str) = ("Content-Type", "application/json");

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The events of a stream, or else the one response.
    pub fn items(&self) -> Vec<Value> {
        if !self.headers["content-type"].as_bytes().starts_with(sse::CONTENT_TYPE.as_bytes()) {
            return vec![self.json()];
        }
        let items = sse::Decoder::new(usize::MAX).feed(self.text.as_bytes()).unwrap().into_iter();
        items
            .filter_map(|item| if let sse::Item::Data(data) = item { serde_json::from_slice(&data).ok() } else { None })
            .collect()
    }

    /// The reason of an error, in either binding.
    #[track_caller]
    pub fn reason(&self) -> String {
        let error = &self.json()["error"];
        let reason = error["data"][0]["reason"].as_str().or(error["details"][0]["reason"].as_str());
        reason.unwrap_or_else(|| panic!("not an A2A error: {self:?}")).to_owned()
    }
}

/// `line` is a method and a target.
pub fn request(line: &str, headers: &[(&str, &str)], body: impl ToString) -> Request<Full<Bytes>> {
    let (method, target) = line.split_once(' ').unwrap();
    let builder = Request::builder().method(method).uri(target).header("host", "localhost");
    headers
        .iter()
        .fold(builder, |builder, (name, value)| builder.header(*name, *value))
        .body(body.to_string().into())
        .unwrap()
}

pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    is_http2: bool,
    request: Request<Full<Bytes>>,
) -> Result<Answer, Box<dyn Error>> {
    let response = if is_http2 {
        let (mut sender, connection) = conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    };
    let (head, body) = response.into_parts();
    let text = String::from_utf8(body.collect().await?.to_bytes().into())?;
    Ok(Answer { status: head.status.as_u16(), headers: head.headers, text })
}
