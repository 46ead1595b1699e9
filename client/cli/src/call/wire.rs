//! Carries the outer request, and finds the verdict and the chunks in its response.

use std::{
    collections::VecDeque,
    io::Read,
    sync::{Mutex, OnceLock},
};

use ca2ad_a2a::{
    routes::{AUTHENTICATED_TASK_PATH, Binding},
    sealed, sse,
};
use ca2ad_client::{BoxError, Transport, Verdict};
use ca2ad_profile::{json, limits};
use serde_json::Value;
use ureq::{BodyReader, http::HeaderMap};

use super::{
    http::{self, Http},
    interface::Interface,
};
use crate::failure::{self, Failure};

const EVENT_BYTES: usize = 2 * limits::MESSAGE_BYTES;

pub struct Wire<'a> {
    pub url: String,
    http: &'a Http,
    origin: &'a str,
    /// Absent at the reference's endpoint.
    binding: Option<Binding>,
    events: Mutex<Option<Events>>,
    response_headers: OnceLock<HeaderMap>,
}

struct Events {
    body: BodyReader<'static>,
    decoder: sse::Decoder,
    decoded: VecDeque<sse::Item>,
}

impl<'a> Wire<'a> {
    pub fn new(http: &'a Http, origin: &'a str, interface: Option<Interface>, streams: bool) -> Self {
        let path =
            interface.as_ref().map_or(AUTHENTICATED_TASK_PATH.to_owned(), |interface| interface.send_path(streams));
        let binding = interface.map(|interface| interface.dialect.binding);
        Self {
            url: format!("{origin}{path}"),
            http,
            origin,
            binding,
            events: Mutex::default(),
            response_headers: OnceLock::new(),
        }
    }

    pub fn response_headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.response_headers.get().into_iter().flatten().map(|(name, value)| (name.as_str(), value.as_bytes()))
    }

    /// `None` at the end of the stream.
    pub fn next_chunk(&self) -> failure::Result<Option<Vec<u8>>> {
        let cut = |cause| Failure::new("REPLY_TRUNCATED", format_args!("the streamed reply broke off: {cause}"));
        let Some(event) = self.next_event().map_err(cut)? else { return Ok(None) };
        let chunk = self.result(&event).as_ref().and_then(sealed::chunk_of);
        chunk.map(Some).ok_or_else(|| cut("an event has no chunk".into()))
    }

    fn next_event(&self) -> Result<Option<Vec<u8>>, BoxError> {
        let mut events = self.events.lock().map_err(|cause| cause.to_string())?;
        let Some(Events { body, decoder, decoded }) = &mut *events else { return Ok(None) };
        let mut buffer = [0; 16 << 10];
        loop {
            match decoded.pop_front() {
                Some(sse::Item::Data(data)) => return Ok(Some(data)),
                Some(sse::Item::Ping) => {}
                None => match body.read(&mut buffer)? {
                    0 => return Ok(None),
                    count => *decoded = decoder.feed(&buffer[..count])?.into(),
                },
            }
        }
    }

    fn result(&self, response: &[u8]) -> Option<Value> {
        let mut response = json::parse(response, EVENT_BYTES).ok()?;
        if self.binding == Some(Binding::JsonRpc) {
            response.get_mut("result").map(Value::take)
        } else {
            Some(response)
        }
    }
}

impl Transport for Wire<'_> {
    async fn fetch_offer(&self, nonce: &str) -> Result<Vec<u8>, BoxError> {
        self.http.offer(self.origin, nonce).map_err(|failure| failure.message.into())
    }

    async fn send(&self, request: &[u8]) -> Result<Verdict, BoxError> {
        self.send_with_headers(request, &[]).await
    }

    async fn send_with_headers(&self, request: &[u8], headers: &[(String, String)]) -> Result<Verdict, BoxError> {
        let response = self.http.post(&self.url, headers, request)?;
        self.response_headers.get_or_init(|| response.headers().clone());
        let (status, body) = if response.body().mime_type() == Some(sse::CONTENT_TYPE) {
            let (body, decoder) = (response.into_body().into_reader(), sse::Decoder::new(EVENT_BYTES));
            *self.events.lock().map_err(|cause| cause.to_string())? =
                Some(Events { body, decoder, decoded: [].into() });
            (200, self.next_event()?.ok_or("the stream is empty")?)
        } else {
            http::read(response)?
        };
        let result = self.result(&body);
        match (self.binding, result.as_ref().and_then(sealed::verdict_of)) {
            (Some(_), Some((status, verdict))) => Ok(Verdict::new(status, verdict)),
            (None, _) if result.iter().any(|envelope| envelope["mac"].is_string()) => Ok(Verdict::new(status, body)),
            _ => Err(http::refusal(status, &body).into()),
        }
    }
}
