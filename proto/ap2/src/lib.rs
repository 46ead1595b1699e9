//! AP2 v0.1 and v0.2: values in, decisions out. `docs/payments.md` lists the rules that we add where AP2 is silent.
//!
//! Nothing here does I/O, reads a clock or remembers a payment: time, keys and history are arguments.
//!
//! This crate is internal to ca2ad and has no stable interface.

#![doc(hidden)]

pub mod binding;
pub mod jwt;
pub mod key;
pub mod limits;
pub mod money;
mod refusal;
pub mod sd_jwt;
pub mod time;
pub mod trust;
pub mod v01;
pub mod v02;

pub use refusal::{Reason, Refusal, Result};
