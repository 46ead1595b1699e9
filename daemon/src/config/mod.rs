//! The config file, checked and resolved. `docs/config.md` describes it.

mod administrator;
mod agent;
mod cards;
mod evidence_policy;
mod grants;
mod payments;
mod values;

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use administrator::{Administrator, HeartbeatConfig};
pub use agent::{AgentConfig, DelegationBounds, PeerConfig};
use ca2ad_profile::{
    crypto::Digest,
    json,
    text::{pasted, quoted},
};
pub use evidence_policy::EvidencePolicy;
pub use grants::{Grants, Rights, Verb};
pub use payments::{PaymentsConfig, Verifier};
use serde::Deserialize;
pub use values::Span;

use crate::{
    attestation::Provider,
    failure::{Reason, Result, require},
    files,
    keys::StateKeySource,
};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_AGENTS: usize = 1000;
/// Half as many again are rationed among callers.
const MAX_CHALLENGES: usize = ca2ad_profile::limits::SPENT_CHALLENGES / 3 * 2;
/// `sun_path` holds 108 bytes, with a final zero.
const MAX_SOCKET_PATH_BYTES: usize = 107;

#[derive(Debug, Clone)]
pub struct Config {
    pub path: PathBuf,
    pub digest: Digest,
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    pub state_key: StateKeySource,
    pub attestation: Provider,
    pub administrator: Option<Administrator>,
    /// With the administrator's settings, which the digest does not cover.
    pub agents: BTreeMap<String, Arc<AgentConfig>>,
    agents_of_file: BTreeMap<String, Arc<AgentConfig>>,
    pub grants: Grants,
    pub limits: Limits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    socket: Option<PathBuf>,
    state_dir: Option<PathBuf>,
    state_key: StateKeySource,
    attestation: Provider,
    administrator: Option<administrator::AdministratorTable>,
    #[serde(default)]
    agents: BTreeMap<String, agent::AgentTable>,
    #[serde(default)]
    grants: Vec<grants::GrantTable>,
    #[serde(default)]
    limits: Limits,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub challenge_lifetime: Span,
    pub peer_lifetime: Span,
    pub resumption_lifetime: Span,
    pub task_lifetime: Span,
    pub handles: NonZeroUsize,
    pub connections: NonZeroUsize,
    pub requests_per_second: NonZeroU32,
    pub agent_requests_per_second: NonZeroU32,
    pub request_bytes: NonZeroUsize,
    pub streams: NonZeroUsize,
    pub challenges: NonZeroUsize,
    pub refusal_bytes_per_hour: NonZeroU64,
    pub ledger_bytes_per_day: Option<NonZeroU64>,
    pub disk_reserve_bytes: Option<u64>,
    pub expiry_warning: Span,
    pub drain: Span,
}

impl Default for Limits {
    fn default() -> Self {
        const DAY: u64 = 24 * 3600;
        Self {
            challenge_lifetime: Span::seconds(60),
            peer_lifetime: Span::seconds(600),
            resumption_lifetime: Span::seconds(3600),
            task_lifetime: Span::seconds(DAY),
            handles: const { NonZeroUsize::new(10_000).unwrap() },
            connections: const { NonZeroUsize::new(256).unwrap() },
            requests_per_second: const { NonZeroU32::new(50_000).unwrap() },
            agent_requests_per_second: const { NonZeroU32::new(40_000).unwrap() },
            request_bytes: const { NonZeroUsize::new(512 << 20).unwrap() },
            streams: const { NonZeroUsize::new(64).unwrap() },
            challenges: const { NonZeroUsize::new(MAX_CHALLENGES).unwrap() },
            refusal_bytes_per_hour: const { NonZeroU64::new(32 << 20).unwrap() },
            ledger_bytes_per_day: None,
            disk_reserve_bytes: None,
            expiry_warning: Span::seconds(DAY),
            drain: Span::seconds(10),
        }
    }
}

impl Config {
    /// Every fault is `CONFIG_ERROR`, names the file, and is safe to print.
    pub fn load(path: &Path) -> Result<Self> {
        let shown = |c: char| if c.is_ascii_graphic() { c.to_string() } else { c.escape_debug().to_string() };
        Self::read(path).map_err(|fault| {
            Reason::Config.because(format!("{}: {fault}", path.display()).chars().map(shown).collect::<String>())
        })
    }

    fn read(path: &Path) -> Result<Self> {
        let unreadable = |cause| Reason::Config.because(format_args!("cannot be read: {cause}"));
        let text = files::read_text(path, MAX_FILE_BYTES).map_err(unreadable)?;
        let file: ConfigFile = toml::from_str(&text).map_err(|cause| Reason::Config.because(locate(&text, &cause)))?;
        let folder = path.parent().unwrap_or(Path::new(""));

        require!(file.agents.len() <= MAX_AGENTS, Config, "there are more than {MAX_AGENTS} agents");
        require!(file.limits.challenges.get() <= MAX_CHALLENGES, Config, "limits.challenges is over {MAX_CHALLENGES}");
        let administrator = file.administrator.map(|table| table.resolve()).transpose()?;
        let mut agents = BTreeMap::new();
        for (name, table) in file.agents {
            let agent = agent::check_name(&name).and_then(|()| table.resolve(folder, administrator.is_some()));
            let agent =
                agent.map_err(|fault| Reason::Config.because(format_args!("agent {}: {fault}", quoted(&name))))?;
            agents.insert(name, Arc::new(agent));
        }

        let socket = folder.join(file.socket.unwrap_or_else(|| ca2ad_api::DEFAULT_SOCKET.into()));
        require!(
            socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES,
            Config,
            "the socket's path {socket:?} is over Linux's limit of {MAX_SOCKET_PATH_BYTES} bytes"
        );
        let policies: BTreeMap<_, _> = agents.iter().map(|(name, agent)| (name, agent.policy.digest())).collect();
        let mut digested = serde_json::json!({"file": Digest::of(text.as_bytes()), "policies": policies});
        for policy in agents.values().flat_map(|agent| agent.evidence_policies()) {
            digested["evidence_policies"][&policy.name] = json::to_value(&policy.digest);
        }
        for (name, digest) in agents.values().flat_map(|agent| &agent.card_files) {
            digested["cards"][name] = json::to_value(digest);
        }
        let attestation = file.attestation.resolve(folder)?;
        require!(
            matches!(attestation, Provider::SevSnp(_)) || !matches!(file.state_key, StateKeySource::SevSnp { .. }),
            Config,
            "the state key's source \"sev-snp\" needs the attestation provider \"sev-snp\""
        );
        Ok(Self {
            path: path.to_owned(),
            digest: Digest::of(&json::canonical_of(&digested)),
            socket,
            state_dir: folder.join(file.state_dir.unwrap_or_else(|| "/var/lib/ca2ad".into())),
            state_key: file.state_key.relative_to(folder),
            attestation,
            grants: Grants::resolve(file.grants, |name| agents.contains_key(name))?,
            administrator,
            agents_of_file: agents.clone(),
            agents,
            limits: file.limits,
        })
    }

    pub fn evidence_policies(&self) -> impl Iterator<Item = &EvidencePolicy> {
        self.agents.values().flat_map(|agent| agent.evidence_policies())
    }

    /// What loads, and is probably not what the operator meant.
    pub fn warnings(&self) -> Vec<String> {
        self.agents.iter().flat_map(|(name, agent)| agent.warnings(name)).collect()
    }

    /// Refuses changes that a running daemon cannot follow.
    pub fn check_replaces(&self, running: &Self) -> Result<()> {
        let kept = [
            ("socket", self.socket == running.socket),
            ("state_dir", self.state_dir == running.state_dir),
            ("[attestation]", self.attestation == running.attestation),
        ];
        for (key, same) in kept {
            require!(same, Config, "{}: a change of {key} needs a restart", self.path.display());
        }
        Ok(())
    }
}

/// One line, where the parser's own rendering takes several and repeats the file's text raw.
fn locate(text: &str, cause: &toml::de::Error) -> String {
    let message: String = cause.message().chars().take(1000).collect();
    match cause.span().filter(|span| span.end > 0).and_then(|span| text.get(..span.start)) {
        Some(before) => {
            let line = before.matches('\n').count();
            let message = message + &pasted(text.lines().nth(line).unwrap_or_default());
            // A line that does not look like TOML may be a key, in a file that was named by mistake.
            match text.lines().nth(line).filter(|found| found.contains(['=', '[', '"'])) {
                Some(found) => format!("line {}, {}: {message}", line + 1, quoted(found.trim())),
                None => format!("line {}: {message}", line + 1),
            }
        }
        None => message,
    }
}
