//! `[agents.NAME]`: whom an agent trusts, what it serves, whom it calls and what it may pass on.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ca2ad_a2a::{
    card::{PinnedKey, Template, VerifiedCard},
    negotiation::Declared,
};
use ca2ad_admin::setting::MAX_REPLICAS;
use ca2ad_profile::{
    chain::DEFAULT_MAX_DEPTH,
    credential::Scope,
    crypto::{Digest, PublicKey},
    extension,
    inbound::Requirement,
    limits, message,
    offer::Assurance,
    policy::Policy,
    text::quoted,
    trace,
};
use serde::Deserialize;

use super::{
    EvidencePolicy,
    cards::{self, CardFiles},
    payments::{PaymentsConfig, PaymentsTable},
    values::{Span, TypedDigest, TypedKey},
};
use crate::{
    failure::{Reason, Result, require},
    files,
};

#[derive(Debug, Clone)]
pub struct AgentConfig {
    pub trusted_roots: Vec<PublicKey>,
    pub policy: Policy,
    pub max_depth: u64,
    pub require_caller_attestation: Requirement,
    pub caller_evidence_policy: Option<EvidencePolicy>,
    pub require_extension: bool,
    pub receipts: bool,
    pub max_revocation_staleness: Option<Span>,
    pub trace_subject: Option<String>,
    pub delegation: Option<DelegationBounds>,
    pub peers: BTreeMap<String, PeerConfig>,
    pub card: Option<Template>,
    pub payments: Option<PaymentsConfig>,
    /// Those of the card, then cA2A's own and AP2.
    pub extensions: Vec<Declared>,
    pub(super) card_files: BTreeMap<String, Digest>,
}

#[derive(Debug, Clone)]
pub struct DelegationBounds {
    /// `None` allows any subject.
    subjects: Option<Vec<Delegate>>,
    pub scope: Scope,
    pub max_lifetime: Span,
}

#[derive(Debug, Clone)]
enum Delegate {
    Key(PublicKey),
    /// Whichever identity is pinned for it at the time.
    Peer(String),
}

#[derive(Debug, Clone)]
pub struct PeerConfig {
    pub identity: Option<PublicKey>,
    /// More identities, each of which may answer as this peer.
    pub replicas: Vec<PublicKey>,
    pub assurance: Assurance,
    pub evidence_policy: Option<EvidencePolicy>,
    pub require_extension: bool,
    pub config_digests: Option<Vec<Digest>>,
    pub mutual: bool,
    pub card: Option<VerifiedCard>,
    pub card_keys: Vec<PinnedKey>,
    /// Otherwise the card keys follow the identities.
    pub(super) has_card_key_file: bool,
    pub client_certificates: Vec<Digest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentTable {
    #[serde(default)]
    trusted_roots: Vec<TypedKey>,
    allow: Option<Scope>,
    cedar: Option<PathBuf>,
    max_depth: Option<u64>,
    #[serde(default)]
    require_caller_attestation: Requirement,
    caller_evidence_policy: Option<String>,
    #[serde(default)]
    require_extension: bool,
    receipts: Option<bool>,
    max_revocation_staleness: Option<Span>,
    trace_subject: Option<String>,
    card: Option<String>,
    delegation: Option<DelegationTable>,
    payments: Option<PaymentsTable>,
    #[serde(default)]
    peers: BTreeMap<String, PeerTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DelegationTable {
    to: Vec<String>,
    scope: Scope,
    max_lifetime: Span,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PeerTable {
    identity: Option<TypedKey>,
    replicas: Option<Vec<TypedKey>>,
    assurance: Option<Assurance>,
    evidence_policy: Option<String>,
    #[serde(default)]
    require_extension: bool,
    config_digests: Option<Vec<TypedDigest>>,
    #[serde(default)]
    mutual: bool,
    card: Option<String>,
    card_keys: Option<String>,
    #[serde(default)]
    client_certificates: Vec<TypedDigest>,
}

impl PeerConfig {
    fn identities(&self) -> impl Iterator<Item = PublicKey> {
        self.identity.iter().chain(&self.replicas).copied()
    }

    pub fn is_pinned(&self) -> bool {
        self.identities().next().is_some()
    }

    pub fn pins(&self, identity: PublicKey) -> bool {
        self.identities().any(|pinned| pinned == identity)
    }

    /// `None` if it has no identity, or several.
    pub fn sole_identity(&self) -> Option<PublicKey> {
        self.identity.filter(|_| self.replicas.is_empty())
    }

    pub(super) fn let_identities_sign_cards(&mut self) {
        if !self.has_card_key_file {
            self.card_keys = self.identities().map(PinnedKey::from).collect();
        }
    }
}

impl AgentConfig {
    fn needs_caller_evidence(&self) -> bool {
        matches!(self.require_caller_attestation, Requirement::Simulated | Requirement::Hardware)
    }

    /// A Cedar policy may ask for evidence itself.
    pub(super) fn admits_without_evidence(&self) -> bool {
        !self.needs_caller_evidence() && !self.policy.is_cedar()
    }

    pub fn may_delegate_to(&self, subject: PublicKey) -> bool {
        let is_subject = |delegate: &Delegate| match delegate {
            Delegate::Key(key) => *key == subject,
            Delegate::Peer(name) => self.peers.get(name).is_some_and(|peer| peer.pins(subject)),
        };
        let allows = |bounds: &DelegationBounds| bounds.subjects.as_ref().is_none_or(|to| to.iter().any(is_subject));
        self.delegation.as_ref().is_some_and(allows)
    }

    /// Of several, the one with a card.
    pub fn peer_with_identity(&self, identity: PublicKey) -> Option<&str> {
        let pinned = self.peers.iter().filter(|(_, peer)| peer.pins(identity));
        pinned.min_by_key(|(_, peer)| peer.card.is_none()).map(|(name, _)| name.as_str())
    }

    pub(super) fn evidence_policies(&self) -> impl Iterator<Item = &EvidencePolicy> {
        self.peers.values().flat_map(|peer| &peer.evidence_policy).chain(&self.caller_evidence_policy)
    }

    pub fn warnings(&self, name: &str) -> Vec<String> {
        let of_policy = |policy: &EvidencePolicy| {
            policy
                .rules
                .warnings()
                .into_iter()
                .map(|warning| format!("{}: {warning}", quoted(&policy.name)))
                .collect::<Vec<_>>()
        };
        let mut warnings: Vec<_> = self.evidence_policies().flat_map(of_policy).collect();
        // Several peers may share a policy.
        warnings.sort();
        warnings.dedup();
        if self.policy.lacks_permit() {
            warnings.push("its Cedar policy has no permit, so it refuses every call".to_owned());
        }
        if self.needs_caller_evidence() && self.caller_evidence_policy.is_none() {
            warnings.push(
                "it demands evidence of callers and has no caller_evidence_policy, so it refuses them all".to_owned(),
            );
        }
        if self.caller_evidence_policy.is_some() && self.admits_without_evidence() {
            warnings.push(
                "a caller gets round caller_evidence_policy by sending no evidence; set require_caller_attestation"
                    .to_owned(),
            );
        }
        for (peer, config) in &self.peers {
            if config.config_digests.is_some() && !config.is_pinned() && config.assurance == Assurance::Software {
                warnings.push(format!(
                    "the peer {peer} has config_digests and no identity or evidence, so anyone can claim one"
                ));
            }
            // A peer that is known only by its certificate is never appraised.
            let only_calls = !config.is_pinned() && !config.client_certificates.is_empty();
            if config.assurance > Assurance::Software && config.evidence_policy.is_none() && !only_calls {
                warnings.push(format!(
                    "the peer {peer} needs {} assurance and has no evidence_policy, so no offer can pass",
                    config.assurance
                ));
            }
        }
        warnings.into_iter().map(|warning| format!("agent {name}: {warning}")).collect()
    }
}

impl AgentTable {
    /// If the node `is_administered`, a peer may get its identity later.
    pub(super) fn resolve(self, folder: &Path, is_administered: bool) -> Result<AgentConfig> {
        let policy = match (self.allow, self.cedar) {
            (Some(_), Some(_)) => return Err(Reason::Config.because("give allow or cedar, not both")),
            (None, Some(path)) => read_cedar(&folder.join(path))?,
            (allow, None) => Policy::allow_list(checked_scope("allow", allow.unwrap_or_default())?),
        };
        let max_depth = self.max_depth.unwrap_or(DEFAULT_MAX_DEPTH);
        let deepest = limits::CHAIN_CREDENTIALS as u64 - 1;
        require!(max_depth <= deepest, Config, "max_depth is over the limit of {deepest}");
        require!(
            self.trace_subject
                .as_deref()
                .is_none_or(|subject| trace::is_subject(subject) && subject.len() <= limits::NAME_BYTES),
            Config,
            "trace_subject must be a spiffe:// or did: URI of at most {} bytes",
            limits::NAME_BYTES
        );
        let mut files = CardFiles { folder, digests: BTreeMap::new() };
        let mut peers = BTreeMap::new();
        for (name, table) in self.peers {
            let peer = check_name(&name).and_then(|()| table.resolve(folder, &mut files));
            let peer = peer.map_err(|fault| Reason::Config.because(format_args!("peer {}: {fault}", quoted(&name))))?;
            peers.insert(name, peer);
        }
        cards::check_ties(&peers)?;
        let card = self.card.map(|name| files.template(name)).transpose()?;
        let own = [(message::URI, false), (extension::URI, self.require_extension)];
        let own = own.map(|(uri, required)| Declared { uri: uri.to_owned(), required });
        let mut extensions: Vec<_> = card.iter().flat_map(Template::declared).chain(own).collect();
        let payments = self.payments.map(|table| table.resolve(|name| peers.contains_key(name))).transpose()?;
        if let Some(ap2) = payments.as_ref().map(|payments| payments.extension.clone()) {
            let is_new = extensions.iter().all(|declared| declared.uri != ap2.uri);
            require!(is_new, Config, "the card declares {}; leave that to the payments table", ap2.uri);
            extensions.push(ap2);
        }
        Ok(AgentConfig {
            extensions,
            payments,
            card,
            card_files: files.digests,
            trusted_roots: self.trusted_roots.into_iter().map(|key| key.0).collect(),
            policy,
            max_depth,
            require_caller_attestation: self.require_caller_attestation,
            caller_evidence_policy: self
                .caller_evidence_policy
                .map(|name| EvidencePolicy::read(folder, name))
                .transpose()?,
            require_extension: self.require_extension,
            receipts: self.receipts.unwrap_or(true),
            max_revocation_staleness: self.max_revocation_staleness,
            trace_subject: self.trace_subject,
            delegation: self.delegation.map(|table| table.resolve(&peers, is_administered)).transpose()?,
            peers,
        })
    }
}

impl PeerTable {
    fn resolve(self, folder: &Path, files: &mut CardFiles<'_>) -> Result<PeerConfig> {
        require!(
            self.evidence_policy.is_none() || self.assurance != Some(Assurance::Software),
            Config,
            "assurance \"software\" would let an offer with no evidence get round evidence_policy"
        );
        require!(
            self.config_digests.as_ref().is_none_or(|digests| !digests.is_empty()),
            Config,
            "config_digests is empty, so no offer could pass; leave it out to allow any"
        );
        if let Some(replicas) = &self.replicas {
            require!(
                (1..=MAX_REPLICAS).contains(&replicas.len()),
                Config,
                "replicas must have 1 to {MAX_REPLICAS} keys"
            );
            require!(
                self.card.is_none(),
                Config,
                "card is tied to one identity, so a peer with replicas cannot have it"
            );
        }
        let identity = self.identity.map(|key| key.0);
        let is_pinned = identity.is_some() || self.replicas.is_some();
        let has_card_key_file = self.card_keys.is_some();
        let card_keys = files.keys(self.card_keys, identity)?;
        let mut peer = PeerConfig {
            card: self.card.map(|name| files.peer_card(name, &card_keys, identity)).transpose()?,
            card_keys,
            has_card_key_file,
            client_certificates: self.client_certificates.into_iter().map(|digest| digest.0).collect(),
            require_extension: self.require_extension || is_pinned || self.config_digests.is_some(),
            identity,
            replicas: self.replicas.into_iter().flatten().map(|key| key.0).collect(),
            assurance: self.assurance.unwrap_or(Assurance::Hardware),
            config_digests: self.config_digests.map(|digests| digests.into_iter().map(|digest| digest.0).collect()),
            evidence_policy: self.evidence_policy.map(|name| EvidencePolicy::read(folder, name)).transpose()?,
            mutual: self.mutual,
        };
        peer.let_identities_sign_cards();
        Ok(peer)
    }
}

impl DelegationTable {
    fn resolve(self, peers: &BTreeMap<String, PeerConfig>, is_administered: bool) -> Result<DelegationBounds> {
        let subject = |text: &String| {
            let key = match peers.get(text) {
                Some(peer) if peer.is_pinned() || is_administered => Ok(Delegate::Peer(text.clone())),
                Some(_) => Err("is a peer without a pinned identity"),
                None => TypedKey::try_from(text.clone())
                    .map(|key| Delegate::Key(key.0))
                    .map_err(|_| "is not a peer, an Ed25519 key or \"*\""),
            };
            key.map_err(|problem| Reason::Config.because(format_args!("delegation.to: {} {problem}", quoted(text))))
        };
        let named = self.to.iter().filter(|text| *text != "*").map(subject).collect::<Result<Vec<_>>>()?;
        Ok(DelegationBounds {
            subjects: (named.len() == self.to.len()).then_some(named),
            scope: checked_scope("delegation.scope", self.scope)?,
            max_lifetime: self.max_lifetime,
        })
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    require!(ca2ad_admin::is_name(name), Config, "{}", ca2ad_admin::NAME_RULE);
    Ok(())
}

fn checked_scope(key: &str, scope: Scope) -> Result<Scope> {
    require!(
        scope.iter().all(|capability| (1..=limits::NAME_BYTES).contains(&capability.len())),
        Config,
        "{key}: a capability is 1 to {} bytes",
        limits::NAME_BYTES
    );
    Ok(scope)
}

fn read_cedar(path: &Path) -> Result<Policy> {
    let fault = |cause: &dyn std::fmt::Display| Reason::Config.because(format_args!("{}: {cause}", path.display()));
    let source = files::read_text(path, limits::POLICY_BYTES).map_err(|cause| fault(&cause))?;
    Policy::cedar(&source).map_err(|cause| fault(&cause))
}
