//! What the daemon and the gateway share as systemd services. Without a service manager, none of it does anything.

#![doc(hidden)]

pub mod activation;
pub mod credentials;
pub mod notify;
