//! The ca2ad daemon. This library exists for the binary and its tests, and has no stable interface.

#![doc(hidden)]

pub mod attestation;
pub mod book;
mod clock;
pub mod config;
pub mod dev;
pub mod documents;
mod failure;
mod files;
mod handles;
pub mod keys;
mod metrics;
mod node;
mod rpc;
pub mod server;
mod shares;
pub mod standing;
pub mod store;
pub mod tsm;

const VERSION: &str = env!("CARGO_PKG_VERSION");
