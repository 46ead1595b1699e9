//! A2A 1.0 and 0.3: values in, decisions out.
//!
//! This crate is internal to ca2ad and has no stable interface.

#![doc(hidden)]

pub mod card;
pub mod errors;
mod fault;
pub mod message;
pub mod negotiation;
pub mod routes;
pub mod sealed;
pub mod sse;
mod version;

pub use fault::{Fault, FaultKind};
pub use version::{Shape, Version};
