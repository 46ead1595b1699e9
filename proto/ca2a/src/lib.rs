//! The cA2A profile and ca2ad's extension of it: values in, decisions out.
//!
//! Nothing here does I/O or reads a clock. Each check consumes the result of the one before it, so
//! the order of the profile is the order of the types: see [`inbound`] and [`outbound`].
//!
//! This crate is internal to ca2ad and has no stable interface.

#![doc(hidden)]

pub mod chain;
pub mod challenge;
pub mod credential;
pub mod crypto;
mod error;
pub mod extension;
pub mod holder;
pub mod inbound;
pub mod json;
pub mod limits;
pub mod link;
pub mod message;
pub mod offer;
pub mod outbound;
pub mod policy;
pub mod possession;
pub mod response;
pub mod revocation;
pub mod sealed;
pub mod text;
pub mod trace;
pub mod verdict;

pub use error::{Code, Error, Result};
