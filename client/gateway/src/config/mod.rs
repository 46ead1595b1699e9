//! The config file.

mod route;
mod source;

use std::{
    env,
    fs::File,
    io::Read,
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use ca2ad_ap2::limits::CART_AUDIENCES;
use ca2ad_profile::{
    limits,
    text::{fault_at, quoted, without_bom},
};
use ipnet::IpNet;
pub use route::Route;
use serde::{Deserialize, Deserializer, de::Error as _};
pub use source::Source;

const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    /// This, `plain` and `routes` come together. Without them, the gateway serves only the administrator.
    pub backend: Option<Address>,
    pub plain: Option<Plain>,
    #[serde(default)]
    pub socket: PathBuf,
    /// Empty leaves the choice to the daemon.
    #[serde(default)]
    pub agent: String,
    #[serde(default = "default_skill_key")]
    pub skill_key: String,
    /// The audiences of the carts that are signed on their way out. If empty, none is.
    #[serde(default)]
    pub sign_carts_for: Vec<String>,
    #[serde(default)]
    pub routes: Vec<Arc<Route>>,
    pub administration: Option<Administration>,
    pub tls: Option<Tls>,
    /// Where `/metrics` is served. It is apart from `listen`, so that a full gateway can still be watched.
    pub metrics: Option<SocketAddr>,
    /// Those whose `X-Forwarded-For` is believed.
    #[serde(default, deserialize_with = "networks")]
    pub proxies: Vec<IpNet>,
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Administration {
    #[serde(default = "default_administration_rate")]
    pub requests_per_second: NonZeroU32,
}

/// What becomes of a request with no cA2A in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Plain {
    Pass,
    Refuse,
}

/// Where the agent listens.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    Loopback(SocketAddr),
    Unix(PathBuf),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: Source,
    pub key: Source,
    pub client_ca: Option<Source>,
    #[serde(default)]
    pub require_client_certificate: bool,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub body_bytes: usize,
    pub connections: u32,
    pub requests: u32,
    pub buffered_bytes: usize,
    pub source_percent: u8,
    #[serde(skip)]
    pub unshared: Unshared,
    pub source_requests_per_second: NonZeroU32,
    #[serde(deserialize_with = "duration")]
    pub client_time: Duration,
    #[serde(deserialize_with = "duration")]
    pub agent_time: Duration,
    #[serde(deserialize_with = "duration")]
    pub drain_time: Duration,
}

/// The totals that a config sets without `source_percent`. Such a config may count on one source getting all of them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unshared {
    pub connections: bool,
    pub requests: bool,
    pub administration: bool,
}

impl Limits {
    pub fn percent(&self, is_unshared: bool) -> u8 {
        if is_unshared { 100 } else { self.source_percent }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::read(path).with_context(|| path.display().to_string())
    }

    fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let mut config: Self = toml::from_str(&text).map_err(|cause| locate(&text, &cause))?;
        let written: toml::Table = text.parse()?;
        let has = |table, key| written.get(table).is_some_and(|table| table.get(key).is_some());
        let alone = |table, key| has(table, key) && !has("limits", "source_percent");
        config.limits.unshared = Unshared {
            connections: alone("limits", "connections"),
            requests: alone("limits", "requests"),
            administration: alone("administration", "requests_per_second"),
        };
        config.resolve_paths(path.parent().unwrap_or(Path::new("")));
        config.check_agent()?;
        ensure!(!config.skill_key.is_empty(), "skill_key is empty");
        ensure!(
            config.sign_carts_for.len() <= CART_AUDIENCES
                && config.sign_carts_for.iter().all(|audience| (1..=limits::NAME_BYTES).contains(&audience.len())),
            "sign_carts_for takes at most {CART_AUDIENCES} audiences, of 1 to {} bytes",
            limits::NAME_BYTES
        );
        let Limits { body_bytes, connections, requests, buffered_bytes, source_percent, .. } = config.limits;
        let most = limits::MESSAGE_BYTES;
        ensure!((1..=most).contains(&body_bytes), "limits.body_bytes must be from 1 to {most}");
        ensure!(connections > 0 && requests > 0, "limits.connections and limits.requests must be above zero");
        ensure!(
            buffered_bytes >= body_bytes,
            "limits.buffered_bytes must be at least body_bytes, which is {body_bytes}"
        );
        ensure!((1..=100).contains(&source_percent), "limits.source_percent must be from 1 to 100");
        ensure!(
            config.tls.as_ref().is_none_or(|tls| tls.client_ca.is_some() || !tls.require_client_certificate),
            "tls.require_client_certificate needs tls.client_ca"
        );
        Ok(config)
    }

    fn check_agent(&self) -> Result<()> {
        if self.administration.is_some() && self.backend.is_none() && self.plain.is_none() && self.routes.is_empty() {
            return Ok(());
        }
        ensure!(self.backend.is_some(), "say where the agent listens: backend = \"http://127.0.0.1:PORT\"");
        ensure!(
            self.plain.is_some(),
            "say what becomes of requests without cA2A: plain = \"refuse\", or plain = \"pass\" to let them reach the agent"
        );
        route::check(&self.routes)
    }

    fn resolve_paths(&mut self, folder: &Path) {
        self.socket = match env::var_os("CA2AD_SOCKET").filter(|path| !path.is_empty()) {
            _ if !self.socket.as_os_str().is_empty() => folder.join(&self.socket),
            Some(named) => named.into(),
            None => ca2ad_api::DEFAULT_SOCKET.into(),
        };
        if let Some(Address::Unix(path)) = &mut self.backend {
            *path = folder.join(&*path);
        }
        if let Some(Tls { certificate, key, client_ca, .. }) = &mut self.tls {
            for source in [certificate, key].into_iter().chain(client_ca) {
                if let Source::File(path) = source {
                    *path = folder.join(&*path);
                }
            }
        }
    }
}

impl Tls {
    pub fn has_credential(&self) -> bool {
        let mut sources = [&self.certificate, &self.key].into_iter().chain(&self.client_ca);
        sources.any(|source| matches!(source, Source::Credential { .. }))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: limits::MESSAGE_BYTES,
            connections: 5120,
            requests: 1280,
            buffered_bytes: 1 << 30,
            source_percent: 80,
            unshared: Unshared::default(),
            source_requests_per_second: const { NonZeroU32::new(30_000).unwrap() },
            client_time: Duration::from_secs(30),
            agent_time: Duration::from_secs(300),
            drain_time: Duration::from_secs(20),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        let address = text.strip_prefix("http://").map(|rest| rest.trim_end_matches('/').parse::<SocketAddr>());
        match address {
            Some(Ok(address)) if address.ip().is_loopback() => Ok(Self::Loopback(address)),
            Some(Ok(_)) => Err("the agent gets plaintext, so its address must be a loopback one"),
            _ => Err("expected \"http://127.0.0.1:PORT\" or \"unix:PATH\"; the agent's paths belong in [[routes]]"),
        }
    }
}

/// Text as an editor may have saved it.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    ensure!(read.context("cannot be read")? <= MAX_FILE_BYTES, "it is over the limit of {MAX_FILE_BYTES} bytes");
    let text = str::from_utf8(without_bom(&bytes)).ok().filter(|text| !text.contains('\0'));
    Ok(text.context("it is not UTF-8; save it as UTF-8")?.to_owned())
}

/// Gives the line's number and not its text, which may be a key if the wrong file was named.
fn locate(text: &str, cause: &toml::de::Error) -> anyhow::Error {
    match cause.span().filter(|span| span.end > 0) {
        Some(span) => anyhow!(fault_at(text, span.start, cause.message())),
        None => anyhow!(cause.message().escape_debug().to_string()),
    }
}

fn default_administration_rate() -> NonZeroU32 {
    const { NonZeroU32::new(20).unwrap() }
}

fn default_skill_key() -> String {
    "skill".to_owned()
}

fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<IpNet>, D::Error> {
    let read = |text: &String| {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        let misspelt = format_args!("{} is no IP address, or network such as \"10.0.0.0/8\"", quoted(text));
        network.map_err(|_| D::Error::custom(misspelt))
    };
    Vec::deserialize(from)?.iter().map(read).collect()
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    const LONGEST: Duration = Duration::from_secs(7 * 86_400);
    let duration = humantime::parse_duration(&String::deserialize(from)?).ok();
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or_else(|| D::Error::custom("expected a duration such as \"30s\" or \"5m\", above zero and at most 7 days"))
}
