//! Ledgers on NATS JetStream. The broker is not trusted. `docs/fleet.md` is the guide.
//!
//! This crate is internal to ca2ad and has no stable interface. The stream's format is stable.

#![doc(hidden)]

pub mod broker;
pub mod documents;
pub mod history;
pub mod publisher;
pub mod reader;
mod trail;
pub mod witness;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again will not help.
    #[error("{0}")]
    Credentials(String),
    #[error("{0}")]
    Broker(String),
}

impl Error {
    /// For `map_err`. The cause may be the broker's own text.
    pub fn of_broker<E: std::fmt::Display>(action: &str) -> impl Fn(E) -> Self {
        move |cause| Self::Broker(format!("cannot {action}: {}", cause.to_string().escape_debug()))
    }
}
