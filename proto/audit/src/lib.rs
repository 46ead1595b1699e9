//! Bundles and their offline audit.
//!
//! This crate is internal to ca2ad and has no stable interface.

#![doc(hidden)]
