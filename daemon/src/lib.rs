//! The ca2ad daemon. This library exists for the binary and its tests, and has no stable interface.

#![doc(hidden)]

pub mod standing;
pub mod store;
