//! Which of a card's interfaces to call.

use ca2ad_a2a::{
    Version,
    routes::{self, Binding, Dialect, Resource},
};
use serde_json::Value;

use super::{http::Url, request};
use crate::failure::{Failure, Result};

pub struct Interface {
    pub dialect: Dialect,
    pub tenant: Option<String>,
    /// Its URL's path. The origin is always the one that the user named.
    path: String,
}

impl Interface {
    /// The first that is over HTTP, since a card lists the one that it prefers first.
    pub fn choose(card: &Value) -> Result<Self> {
        let listed = |name: &str| card[name].as_array().into_iter().flatten();
        let new = listed("supportedInterfaces").filter_map(|entry| {
            Self::read(entry, entry["protocolBinding"].as_str()?, Version::parse(entry["protocolVersion"].as_str()?)?)
        });
        let preferred = Self::read(card, card["preferredTransport"].as_str().unwrap_or("JSONRPC"), Version::V03);
        let additional = listed("additionalInterfaces")
            .filter_map(|entry| Self::read(entry, entry["transport"].as_str()?, Version::V03));
        let none =
            || Failure::new("PEER_UNSUPPORTED", "the card lists no JSON-RPC or HTTP+JSON interface of A2A 1.0 or 0.3");
        new.chain(preferred).chain(additional).next().ok_or_else(none)
    }

    fn read(entry: &Value, binding: &str, version: Version) -> Option<Self> {
        let binding = match binding {
            "JSONRPC" => Binding::JsonRpc,
            "HTTP+JSON" => Binding::HttpJson,
            _ => return None,
        };
        let tenant = entry["tenant"].as_str().filter(|tenant| !tenant.is_empty()).map(str::to_owned);
        Some(Self {
            dialect: Dialect { version, binding },
            tenant,
            path: Url::parse(entry["url"].as_str()?).ok()?.path,
        })
    }

    pub fn send_path(&self, streams: bool) -> String {
        if self.dialect.binding == Binding::JsonRpc {
            return self.path.clone();
        }
        let (operation, version) = (request::send(streams), self.dialect.version);
        let (_, send) = Resource { operation, version, task: None, push_config: None }.write().unwrap_or_default();
        let tenant = self.tenant.as_ref().map(|tenant| format!("/{}", routes::encode(tenant))).unwrap_or_default();
        format!("{}{tenant}{send}", self.path.trim_end_matches('/'))
    }
}
