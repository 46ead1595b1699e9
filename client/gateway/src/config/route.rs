//! One endpoint of the agent, and who may use it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use ca2ad_a2a::{
    Version,
    routes::{self, Resource},
};
use ca2ad_profile::{limits, text::quoted};
use serde::{Deserialize, Deserializer, de::Error as _};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub jsonrpc: Option<String>,
    pub http_json: Option<String>,
    pub tenant: Option<String>,
    #[serde(default = "both_versions", deserialize_with = "versions")]
    pub versions: Vec<Version>,
    /// These need name no skill.
    #[serde(default)]
    pub capabilities: BTreeSet<String>,
    /// Each skill's capability.
    #[serde(default)]
    pub skills: BTreeMap<String, String>,
}

impl Route {
    pub fn served_capabilities(&self) -> BTreeSet<&str> {
        self.capabilities.iter().chain(self.skills.values()).map(String::as_str).collect()
    }

    /// 0.3 has no tenants, so an agent would not keep them apart in it.
    pub fn spoken_versions(&self) -> impl Iterator<Item = Version> {
        self.versions.iter().copied().filter(|version| self.tenant.is_none() || *version == Version::V1)
    }

    /// What comes before an HTTP+JSON resource's own path.
    pub fn http_json_prefix(&self) -> Option<String> {
        let base = self.http_json.as_deref()?.trim_end_matches('/');
        Some(self.tenant.as_ref().map_or_else(|| base.to_owned(), |tenant| format!("{base}/{tenant}")))
    }

    pub fn resource(&self, http_method: &str, path: &str) -> Option<Resource> {
        Resource::parse(http_method, path.strip_prefix(&self.http_json_prefix()?)?)
    }

    /// Clients differ in whether they end the URL with a slash.
    pub fn serves_json_rpc_at(&self, path: &str) -> bool {
        self.jsonrpc.as_deref().is_some_and(|ours| ours.trim_end_matches('/') == path.strip_suffix('/').unwrap_or(path))
    }

    fn check(&self) -> Result<()> {
        ensure!(self.jsonrpc.is_some() || self.http_json.is_some(), "it needs jsonrpc or http_json, or both");
        for path in self.jsonrpc.iter().chain(&self.http_json) {
            let is_path = path.strip_prefix('/').is_some_and(|rest| rest.split_terminator('/').all(is_segment));
            ensure!(is_path, "{} is not a path such as \"/\" or \"/a2a\"", quoted(path));
        }
        let own = [routes::CARD_PATH, routes::CHANNEL_PATH, routes::TASK_PATH, routes::AUTHENTICATED_TASK_PATH];
        let mut own = own.iter().chain(&ca2ad_admin::PATHS);
        ensure!(!own.any(|path| self.serves_json_rpc_at(path)), "its jsonrpc is a path of the gateway's own");
        ensure!(
            self.tenant.as_deref().is_none_or(|tenant| is_segment(tenant) && !matches!(tenant, "v1" | "tasks")),
            "a tenant is letters, digits and \"-._~\", and is not \"v1\" or \"tasks\""
        );
        ensure!(self.spoken_versions().next().is_some(), "it needs a version, and with a tenant it needs \"1.0\"");
        let served = self.served_capabilities();
        ensure!(!served.is_empty(), "it needs capabilities or skills, or no cA2A call could use it");
        let longest = limits::NAME_BYTES;
        ensure!(served.iter().all(|name| (1..=longest).contains(&name.len())), "a capability has 1 to {longest} bytes");
        Ok(())
    }
}

pub fn check(routes: &[impl AsRef<Route>]) -> Result<()> {
    ensure!(!routes.is_empty(), "there is no [[routes]] table");
    let (mut capabilities, mut json_rpc, mut http_json) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (route, number) in routes.iter().map(AsRef::as_ref).zip(1..) {
        route.check().with_context(|| format!("route {number}"))?;
        // No proof covers the path, so only the capability can keep a call from being sent to another route.
        for capability in route.served_capabilities() {
            ensure!(capabilities.insert(capability), "route {number}: an earlier route has {}", quoted(capability));
        }
        let is_new = route.jsonrpc.iter().all(|path| json_rpc.insert((path.trim_end_matches('/'), &route.tenant)))
            && route.http_json_prefix().is_none_or(|prefix| http_json.insert(prefix));
        ensure!(is_new, "route {number}: an earlier route has the same path and tenant");
    }
    Ok(())
}

fn is_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && routes::encode(text) == text
}

fn both_versions() -> Vec<Version> {
    vec![Version::V1, Version::V03]
}

fn versions<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Version>, D::Error> {
    let versions: Option<_> = Vec::<String>::deserialize(from)?.iter().map(|text| Version::parse(text)).collect();
    versions.ok_or_else(|| D::Error::custom("a version is \"1.0\" or \"0.3\""))
}
