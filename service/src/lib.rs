//! What the daemon and the gateway share as services. [`activation`], [`credentials`] and [`notify`] do nothing without
//! a service manager.

#![doc(hidden)]

pub mod activation;
pub mod credentials;
pub mod log;
pub mod notify;
pub mod process;
pub mod rate;
pub mod replies;
pub mod scrape;
