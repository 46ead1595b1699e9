//! Runs real daemons for tests. Whatever a test cannot have meant to happen is a panic.
//!
//! A [`Node`] is one daemon in a temporary folder and a [`Client`] makes its RPCs. A [`Pair`] is two
//! nodes that are ready to call, and [`call`] carries a whole call between any two agents.

mod administrator;
mod auditor;
mod binaries;
mod brokers;
mod calls;
mod cards;
mod client;
mod mimic;
mod node;
mod process;
mod root;
mod scribe;
mod simulator;

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use administrator::{Administrator, Relay};
pub use auditor::{Audited, Auditor};
pub use binaries::{ca2a_gateway, ca2actl, ca2ad, ca2ad_sim};
pub use brokers::{Brokers, Link};
pub use calls::{Exchange, Pair, call, facts, pass_along, task};
pub use cards::{sample_card, signed_card};
pub use client::{Client, Fault, Rpc, code};
pub use mimic::{Firmware, Mimic};
pub use node::{AGENT_VERBS, Node, temp_dir, uid, write_state_key};
pub use process::{Exit, Process, capped};
pub use root::{Root, strings, terms};
pub use rustix::process::Signal;
pub use scribe::{Ask, Decided, Scribe, Sent};
pub use simulator::{Simulator, SimulatorCounts};

/// How long anything may take. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Asks until there is an answer. `what` completes "gave up waiting for".
pub async fn wait_for<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        tokio::time::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
}

/// The wall clock, in Unix seconds.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is past 1970").as_secs()
}
