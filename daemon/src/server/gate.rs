//! What every connection and request passes first: does its uid have a grant, and is it within its share?

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tonic::{Request, Status, body::Body, codegen::http, service::Interceptor};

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

    /// For a request that has passed. A uid has twice an agent's bytes, so that one of its agents cannot take them all.
    pub fn meter(&self, request: http::Request<Body>) -> http::Request<Body> {
        let Some(&rpc::PeerUid(uid)) = request.extensions().get() else { return request };
        let limit = self.0.node.config().limits.request_bytes.get().saturating_mul(2);
        metered::meter(request, &self.0.node.shares.of_uid(uid).bytes, limit)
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
