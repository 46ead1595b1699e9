//! What every connection and request passes first: does its uid have a grant, and is it within its share?

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use parking_lot::Mutex;
use tonic::{
    Request, Status,
    body::Body,
    codegen::{BoxFuture, http},
    service::Interceptor,
};
use tower::Service;

use super::metered;
use crate::{
    failure::{Result, overloaded},
    node::Node,
    rpc,
};

/// Shared by every uid without a grant. They may connect only to be told so.
const STRANGERS_CONNECTIONS: usize = 32;

#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    node: Arc<Node>,
    /// By uid; `None` is all strangers.
    connections: Mutex<HashMap<Option<u32>, usize>>,
}

/// One connection's place. Dropping it frees the place.
pub struct Seat {
    gate: Gate,
    holder: Option<u32>,
}

impl Gate {
    pub fn new(node: Arc<Node>) -> Self {
        Self(Arc::new(Shared { node, connections: Mutex::default() }))
    }

    pub fn seat(&self, uid: u32) -> Option<Seat> {
        let config = self.0.node.config();
        let (holder, limit) = match config.grants.of(uid) {
            Ok(_) => (Some(uid), config.limits.connections.get()),
            Err(_) => (None, STRANGERS_CONNECTIONS),
        };
        let mut connections = self.0.connections.lock();
        let open = connections.entry(holder).or_default();
        (*open < limit).then(|| {
            *open += 1;
            Seat { gate: self.clone(), holder }
        })
    }

    fn pass(&self, uid: u32) -> Result<()> {
        let config = self.0.node.config();
        config.grants.of(uid)?;
        let rate = config.limits.requests_per_second.get();
        let has_one = self.0.node.shares.of_uid(uid).rate.lock().take(rate, Instant::now());
        let cause = format_args!("uid {uid} is over its limit of {rate} requests a second");
        if has_one { Ok(()) } else { Err(overloaded("", "requests_per_second", cause)) }
    }
}

/// Counts the bytes of a request that has passed, and of its reply.
#[derive(Clone)]
pub struct Metering<S>(pub Gate, pub S);

impl<S> Service<http::Request<Body>> for Metering<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<S::Response, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<std::result::Result<(), S::Error>> {
        self.1.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let node = &self.0.0.node;
        let share = request.extensions().get().map(|&rpc::PeerUid(uid)| node.shares.of_uid(uid));
        let gauge = share.map(|share| share.bytes.clone()).unwrap_or_default();
        // A uid has twice an agent's bytes, so that one of its agents cannot take them all.
        let limit = node.config().limits.request_bytes.get().saturating_mul(2);
        let answer = self.1.call(metered::meter(request, &gauge, limit));
        Box::pin(async move { Ok(metered::meter_reply(answer.await?, gauge)) })
    }
}

impl Interceptor for Gate {
    fn call(&mut self, request: Request<()>) -> std::result::Result<Request<()>, Status> {
        self.pass(rpc::uid_of(&request)?)?;
        Ok(request)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.gate.0.connections.lock().entry(self.holder).and_modify(|open| *open -= 1);
    }
}
