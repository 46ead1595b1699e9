//! The ledger's formats: what a daemon writes and what anyone can check. `docs/ledger.md` states them.
//!
//! This crate is internal to ca2ad and has no stable interface. The formats are stable.

#![doc(hidden)]

pub mod checkpoint;
pub mod commits;
pub mod cosignature;
pub mod entry;
pub mod event;
pub mod frontier;
pub mod payment;
pub mod receipt;
pub mod segment;
pub mod stream;
pub mod stub;
pub mod term;
pub mod watch;
