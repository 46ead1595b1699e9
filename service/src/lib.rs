//! What the daemon and the gateway share as systemd services. Only [`process`] does anything without a service manager.

#![doc(hidden)]

pub mod activation;
pub mod credentials;
pub mod notify;
pub mod process;
