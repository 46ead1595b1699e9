//! `[administrator]`, and the settings that the administrator's documents lay over the file.

use std::{sync::Arc, time::Duration};

use ca2ad_admin::{
    Cause,
    setting::{Change, Setting},
};
use ca2ad_profile::{crypto::PublicKey, offer::Assurance, text::quoted};
use serde::Deserialize;

use super::{
    AgentConfig, Config, EvidencePolicy, PeerConfig,
    agent::check_name,
    values::{Span, TypedKey},
};
use crate::failure::{Reason, Result, require};

const MAX_GROUPS: usize = 16;
/// A relay needs time to ask twice.
const MIN_STALENESS: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Administrator {
    pub key: PublicKey,
    pub groups: Vec<String>,
    pub min_serial: u64,
    pub heartbeat: Option<HeartbeatConfig>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeartbeatConfig {
    pub key: PublicKey,
    pub max_staleness: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdministratorTable {
    key: TypedKey,
    #[serde(default)]
    groups: Vec<String>,
    #[serde(default)]
    min_serial: u64,
    heartbeat: Option<HeartbeatTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HeartbeatTable {
    key: TypedKey,
    max_staleness: Span,
}

impl AdministratorTable {
    pub(super) fn resolve(self) -> Result<Administrator> {
        require!(self.groups.len() <= MAX_GROUPS, Config, "administrator.groups has more than {MAX_GROUPS} names");
        for name in &self.groups {
            check_name(name).map_err(|fault| {
                Reason::Config.because(format_args!("administrator.groups: {}: {fault}", quoted(name)))
            })?;
        }
        let heartbeat =
            self.heartbeat.map(|table| HeartbeatConfig { key: table.key.0, max_staleness: table.max_staleness.0 });
        require!(
            heartbeat.is_none_or(|heartbeat| heartbeat.max_staleness >= MIN_STALENESS),
            Config,
            "administrator.heartbeat.max_staleness must be at least {MIN_STALENESS:?}"
        );
        Ok(Administrator { key: self.key.0, groups: self.groups, min_serial: self.min_serial, heartbeat })
    }
}

impl Config {
    pub fn require_administrator(&self) -> Result<&Administrator> {
        let none = || Cause::NoAdministrator.because("the daemon's config has no [administrator]").into();
        self.administrator.as_ref().ok_or_else(none)
    }

    /// The config as its file gives it.
    pub fn without_settings(&self) -> Self {
        Self { agents: self.agents_of_file.clone(), ..self.clone() }
    }

    /// A setting that fails changes nothing. The fault does not name it.
    pub fn set(&mut self, setting: &Setting) -> Result<()> {
        let agent = self.agents.get_mut(&setting.agent);
        let agent = Arc::make_mut(agent.ok_or_else(|| Reason::Config.because("the config has no such agent"))?);
        let policy = |text| EvidencePolicy::parse(setting.slot().to_string(), text);
        match &setting.change {
            Change::TrustedRoots(roots) => agent.trusted_roots.clone_from(roots),
            Change::CallerEvidencePolicy(text) => {
                let policy = policy(text)?;
                require!(
                    !agent.admits_without_evidence(),
                    Config,
                    "require_caller_attestation asks for no evidence, so a caller that sends none would get round it"
                );
                agent.caller_evidence_policy = Some(policy);
            }
            Change::EvidencePolicy(text) => {
                let peer = peer_of(agent, setting)?;
                require!(
                    peer.assurance > Assurance::Software,
                    Config,
                    "the peer's assurance is \"software\", so an offer with no evidence would get round it"
                );
                peer.evidence_policy = Some(policy(text)?);
            }
            Change::Identity(key) => {
                let peer = peer_of(agent, setting)?;
                require!(peer.card.is_none(), Config, "the config pins the peer's card, which is tied to its identity");
                (peer.identity, peer.require_extension) = (Some(*key), true);
                peer.let_identities_sign_cards();
            }
            Change::Replicas(keys) => {
                let peer = peer_of(agent, setting)?;
                require!(peer.card.is_none(), Config, "the config pins the peer's card, which is tied to its identity");
                (peer.replicas, peer.require_extension) = (keys.clone(), true);
                peer.let_identities_sign_cards();
            }
            Change::ConfigDigests(digests) => {
                let peer = peer_of(agent, setting)?;
                (peer.config_digests, peer.require_extension) = (Some(digests.clone()), true);
            }
        }
        Ok(())
    }
}

fn peer_of<'a>(agent: &'a mut AgentConfig, setting: &Setting) -> Result<&'a mut PeerConfig> {
    let peer = setting.peer.as_ref().and_then(|name| agent.peers.get_mut(name));
    peer.ok_or_else(|| Reason::Config.because("the config has no such peer"))
}
