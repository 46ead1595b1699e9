//! `urn:ca2ad:a2a:v1`: what two ca2ad nodes add to cA2A. `docs/extension.md` specifies it.

pub mod data;
mod hpke;
pub mod identity;
pub mod reply;
pub mod resumption;
pub mod task;

/// Also the name of the member that carries the extension in an offer and in a verdict.
pub const URI: &str = "urn:ca2ad:a2a:v1";
