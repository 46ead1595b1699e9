//! Daemons, their sync services and real NATS servers. `tests/fleet` runs these.

mod cluster;
mod intruders;
mod revocations;
mod stream;
mod support;
mod witness;
