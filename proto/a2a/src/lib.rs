//! A2A 1.0 and 0.3: values in, decisions out.
//!
//! This crate is internal to ca2ad and has no stable interface.

#![doc(hidden)]
