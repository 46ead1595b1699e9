//! What every connection and request passes first: does its uid have a grant, and is it within its share?

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tonic::{Request, Status, service::Interceptor};

use crate::{
    failure::{Result, require},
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
    allowances: Mutex<HashMap<u32, Allowance>>,
}

/// A token bucket.
struct Allowance {
    requests: f64,
    updated: Instant,
}

/// One connection's place. Dropping it frees the place.
pub struct Seat {
    gate: Gate,
    holder: Option<u32>,
}

impl Gate {
    pub fn new(node: Arc<Node>) -> Self {
        Self(Arc::new(Shared { node, connections: Mutex::default(), allowances: Mutex::default() }))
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
        let rate = f64::from(config.limits.requests_per_second.get());
        let mut allowances = self.0.allowances.lock();
        let now = Instant::now();
        let allowance = allowances.entry(uid).or_insert(Allowance { requests: rate, updated: now });
        let earned = (now - allowance.updated).as_secs_f64() * rate;
        *allowance = Allowance { requests: rate.min(allowance.requests + earned), updated: now };
        let has_one = allowance.requests >= 1.0;
        require!(has_one, Overloaded, "uid {uid} is over its limit of {rate} requests a second");
        allowance.requests -= 1.0;
        Ok(())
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
