//! Signs simulated evidence. This library exists for the binary and for tests, and has no stable interface.

#![doc(hidden)]
