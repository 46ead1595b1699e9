//! The agent behind the gateway. It gives one fixed answer, and keeps each request to be checked later.

use std::{
    mem,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use ca2ad_profile::crypto::Digest;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixListener;

const ANSWER: &[u8] =
    br#"{"jsonrpc":"2.0","id":1,"result":{"message":{"messageId":"1","role":"ROLE_AGENT","parts":[{"text":"done"}]}}}"#;

#[derive(Clone, Default)]
pub struct Backend(Arc<Mutex<Vec<Bytes>>>);

impl Backend {
    /// Serves on the load generator's thread until the program ends.
    pub fn start(socket: &Path) -> Result<Self> {
        let (listener, backend) = (UnixListener::bind(socket)?, Self::default());
        let serving = backend.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let backend = serving.clone();
                let service = service_fn(move |request| backend.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(backend)
    }

    /// The digest of each payload that has arrived since the last time.
    pub fn take_payloads(&self) -> Result<Vec<Digest>> {
        let digest = |body: Bytes| {
            let request: Value = serde_json::from_slice(&body)?;
            let raw = request["params"]["message"]["parts"][0]["raw"].as_str();
            Ok(Digest::of(&STANDARD.decode(raw.context("the agent got a message with no bytes")?)?))
        };
        mem::take(&mut *self.0.lock().expect("no holder panics")).into_iter().map(digest).collect()
    }

    async fn answer(self, request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
        let body = request.into_body().collect().await?.to_bytes();
        // A copy, because the original would pin hyper's whole read buffer.
        self.0.lock().expect("no holder panics").push(Bytes::copy_from_slice(&body));
        Ok(Response::new(ANSWER.into()))
    }
}
