//! What the gateway counts. It turns most overload away before the daemon could count it.

use std::{future, sync::Arc};

use hyper::StatusCode;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::Counter, family::Family, gauge::ConstGauge},
    registry::Registry,
};
use tokio::net::TcpListener;

use crate::gateway::Gateway;

const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

#[derive(Default)]
pub struct Metrics {
    responses: Family<[(&'static str, &'static str); 1], Counter>,
    refusals: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    pub fn responded(&self, status: StatusCode) {
        let class = CLASSES.get(usize::from(status.as_u16() / 100 - 1)).copied().unwrap_or("other");
        self.responses.get_or_create(&[("status", class)]).inc();
    }

    /// `limit` is a key of the config, and `of` says whether one source has reached it or all together.
    pub fn refused(&self, limit: &'static str, of: &'static str) {
        self.refusals.get_or_create(&[("limit", limit), ("of", of)]).inc();
    }
}

pub async fn serve(listener: TcpListener, gateway: Arc<Gateway>) {
    ca2ad_service::scrape::serve(listener, move || future::ready(text(&gateway).map(Into::into))).await;
}

fn text(gateway: &Gateway) -> Result<String, String> {
    let (Metrics { responses, refusals }, mut registry) =
        (&gateway.sources.metrics, Registry::with_prefix("ca2a_gateway"));
    registry.register("responses", "Responses, by the class of their status", responses.clone());
    registry.register("limit_refusals", "Connections, requests and replies refused for load", refusals.clone());
    for (key, held) in gateway.sources.held() {
        registry.register(key, "What clients hold of the limit of this name", ConstGauge::new(held as f64));
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).map_err(|cause| cause.to_string())?;
    Ok(text)
}
