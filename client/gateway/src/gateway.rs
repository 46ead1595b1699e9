//! What all requests share.

use std::sync::{Arc, atomic::AtomicBool};

use ca2ad_a2a::errors::{Error, Kind};
use ca2ad_api::ERROR_DOMAIN;
use ca2ad_client::{A2aError, Agent, Incoming, Ruling};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{
    administration::Relay, backend::Backend, calls, config::Config, payments::SignedCarts, server::Client,
    sources::Sources,
};

const OVERLOADED: &str = "OVERLOADED";

pub struct Gateway {
    pub config: Config,
    /// Absent if the gateway serves only the administrator.
    backend: Option<Backend>,
    pub relay: Option<Relay>,
    pub sources: Arc<Sources>,
    /// The agent has put a cA2A task outside its caller's context, where we cannot tell it from a plain one.
    pub has_stray_tasks: AtomicBool,
    pub carts: SignedCarts,
    daemon: OnceCell<Agent>,
}

impl Gateway {
    pub fn new(config: Config) -> Self {
        Self {
            backend: config.backend.clone().map(|address| Backend::new(address, config.limits.agent_time)),
            relay: Relay::new(&config),
            sources: Sources::new(config.limits, config.proxies.clone()),
            has_stray_tasks: AtomicBool::new(false),
            carts: SignedCarts::default(),
            daemon: OnceCell::new(),
            config,
        }
    }

    pub fn backend(&self) -> Result<&Backend, Error> {
        self.backend.as_ref().ok_or_else(|| Kind::MethodNotFound.error("this gateway has no agent behind it"))
    }

    /// Connects on first use, so that the gateway can start before the daemon.
    pub async fn daemon(&self) -> Result<&Agent, Error> {
        let connect = async || Ok(Agent::connect_to(&self.config.socket).await?.named(&self.config.agent));
        self.daemon.get_or_try_init(connect).await.map_err(daemon_failed)
    }

    /// Goes on if the client hangs up. The daemon may have admitted the call by then, and nobody else would release it.
    pub async fn admit(&self, client: Client, incoming: Incoming) -> Result<(Client, Ruling), Error> {
        let daemon = self.daemon().await?.clone();
        let admitting =
            tokio::spawn(async move { daemon.admit_incoming(incoming).await.map(|ruling| (client, ruling)) });
        admitting
            .await
            .map_err(|_| Kind::Internal.error("the gateway is stopping").with_status(503))?
            .map_err(daemon_failed_early)
    }

    /// `None` if the daemon's config names no card.
    pub async fn card(&self) -> Result<Option<Vec<u8>>, Error> {
        match self.daemon().await?.card().await {
            Ok(card) => Ok(Some(card)),
            Err(error) if error.code() == "NOT_FOUND" => Ok(None),
            Err(error) => Err(daemon_failed_early(error)),
        }
    }
}

/// The cause names local paths, so only the log gets it.
pub fn daemon_failed(error: ca2ad_client::Error) -> Error {
    // Any stranger can cause this one as often as it likes.
    if error.code() == OVERLOADED {
        tracing::debug!("the daemon is overloaded: {error}");
        // That code would say that nothing has happened.
        return Kind::Internal.error("the cA2A daemon was too busy for a step of the request").with_status(503);
    }
    tracing::warn!(call = calls::current(), code = error.code(), "the daemon did not serve a request: {error}");
    Kind::Internal.error(format_args!("the cA2A daemon did not serve the request: {}", error.code())).with_status(503)
}

/// For a step before which nothing has happened, so that an overload is safe to retry.
pub fn daemon_failed_early(error: ca2ad_client::Error) -> Error {
    if error.code() == OVERLOADED { overloaded(daemon_failed(error)) } else { daemon_failed(error) }
}

/// Tells the client that the same request can be sent again.
pub fn overloaded(error: Error) -> Error {
    error.with_info(ERROR_DOMAIN, OVERLOADED, json!({}))
}

pub fn is_overload(error: &Error) -> bool {
    error.info.as_ref().is_some_and(|info| info["reason"] == OVERLOADED)
}

pub fn refused_by_daemon(error: A2aError) -> Error {
    Error { code: error.code.into(), message: error.message, status: None, info: None }
}
