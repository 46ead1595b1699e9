//! Daemons, their sync services and real NATS servers. `tests/fleet` runs these.

mod stream;
mod support;
