//! What the daemon and the gateway share as systemd services. Only [`log`], [`process`] and [`rate`] do anything
//! without a service manager.

#![doc(hidden)]

pub mod activation;
pub mod credentials;
pub mod log;
pub mod notify;
pub mod process;
pub mod rate;
