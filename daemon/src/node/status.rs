//! What the node says of itself and its agents.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use ca2ad_admin::document::Target;
use ca2ad_evidence::Item;
use ca2ad_ledger::{
    checkpoint::Checkpoint,
    event::{Custody, StateKeyKind},
};
use ca2ad_profile::{Code, chain::Chain, crypto::Digest, extension::identity::Run, offer::Assurance};
use serde_json::{Value, json};

use super::{Access, Agent, Authorized, Live, Node};
use crate::{
    attestation::OwnEvidence,
    config::{Administrator, Rights, Verb},
    documents::Signed,
    failure::Result,
    tsm::Counts,
};

pub struct Description {
    pub agent: Arc<Agent>,
    pub assurance: Assurance,
    /// Each with the reason why it cannot be used now, if there is one.
    pub chains: Vec<(Chain, Option<Code>)>,
    pub card_extensions: Value,
    pub verbs: BTreeSet<Verb>,
    pub unrecorded_refusals: BTreeMap<&'static str, u64>,
}

pub struct Status {
    pub assurance: Assurance,
    pub state_key: StateKeyKind,
    pub config_digest: Digest,
    pub run: Run,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub now: u64,
    pub started_at: u64,
    pub agents: Vec<Description>,
    pub warnings: Vec<String>,
    pub guest: Option<GuestStatus>,
    pub collateral: Vec<Item>,
    pub administration: Option<AdministrationStatus>,
}

pub struct AdministrationStatus {
    pub administrator: Administrator,
    pub serials: Vec<(Target, u64)>,
    pub settings: Vec<Signed>,
    /// Each one's agent and name.
    pub secrets: Vec<(String, String)>,
}

pub struct GuestStatus {
    pub evidence: Arc<OwnEvidence>,
    pub measured: bool,
    pub reports: Counts,
    pub trouble: Option<String>,
}

impl Access<'_> {
    pub fn describe(&self) -> Description {
        self.node.describe(&self.live, &self.agent, self.verbs().clone())
    }
}

impl Node {
    pub fn status(&self, uid: u32) -> Result<Status> {
        let live = self.live.read();
        let rights = live.config.grants.of(uid)?;
        Ok(self.status_for(&live, rights, rights.has_for_node(Verb::Admin)))
    }

    pub fn status_for_administrator(&self, _: Authorized) -> Status {
        self.status_for(&self.live.read(), &Rights::default(), true)
    }

    fn status_for(&self, live: &Live, rights: &Rights, is_admin: bool) -> Status {
        let shown = live.agents.values().filter(|agent| is_admin || rights.verbs(&agent.name).is_some());
        let agents: Vec<_> = shown
            .map(|agent| self.describe(live, agent, rights.verbs(&agent.name).cloned().unwrap_or_default()))
            .collect();
        Status {
            assurance: live.stature.assurance,
            state_key: live.state_key,
            config_digest: live.config.digest,
            run: self.run,
            checkpoint: self.store.latest().filter(|_| is_admin || rights.has_for_node(Verb::ReadLedger)),
            now: self.clock.now(),
            started_at: self.clock.started_at(),
            warnings: self.warnings_about(live, &agents),
            agents,
            guest: self.guest.as_ref().zip(live.stature.evidence.clone()).map(|(guest, evidence)| GuestStatus {
                evidence,
                measured: guest.measured,
                reports: guest.reports.counts(),
                trouble: guest.reports.trouble(),
            }),
            collateral: live.collateral.items(),
            administration: live.administration_status().filter(|_| is_admin),
        }
    }

    /// Each keeps its wording for as long as it holds, so that a log can give it once.
    pub fn warnings(&self) -> Vec<String> {
        let live = self.live.read();
        let agents: Vec<_> = live.agents.values().map(|agent| self.describe(&live, agent, BTreeSet::new())).collect();
        self.warnings_about(&live, &agents)
    }

    fn describe(&self, live: &Live, agent: &Arc<Agent>, verbs: BTreeSet<Verb>) -> Description {
        let now = self.clock.now();
        let judge =
            |chain: &Chain| (chain.clone(), self.verify_under_own_root(live, chain, now).err().map(|error| error.code));
        Description {
            agent: agent.clone(),
            assurance: live.stature.assurance,
            chains: live.holdings(&agent.name).chains.iter().map(judge).collect(),
            card_extensions: json!(live.declarations(agent)),
            verbs,
            unrecorded_refusals: agent.tasks.unrecorded_refusals.lock().clone(),
        }
    }

    fn attestation_warnings(&self, live: &Live, now: u64, soon: u64) -> Vec<String> {
        const REMEDY: &str = "run ca2actl collateral fetch";
        let mut warnings = Vec::from_iter(self.guest.as_ref().and_then(|guest| guest.reports.trouble()));
        if let Some(own) = &live.stature.evidence {
            let sent = own.collateral(&live.collateral);
            match &live.stature.root {
                Some(Err(cause)) => warnings.push(format!(
                    "the guest's evidence leads to no root, and so counts as simulated: {cause}; {REMEDY}"
                )),
                _ if !sent.is_complete_for(&own.view()) => {
                    warnings
                        .push(format!("offers lack collateral that peers need, unless they hold their own; {REMEDY}"));
                }
                _ => {}
            }
        }
        warnings.extend(live.collateral_in_use().items().into_iter().filter(|item| item.expires_at <= soon).map(
            |item| {
                let tense = if item.expires_at < now { "expired" } else { "expires" };
                format!("{} {tense} at {}; {REMEDY}", item.name, date(item.expires_at))
            },
        ));
        warnings
    }

    fn warnings_about(&self, live: &Live, agents: &[Description]) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.store.trouble());
        if live.revocations.overdue().next().is_some() {
            warnings
                .push("some revocations are enforced and not yet recorded; a restart now would lose them".to_owned());
        }
        if self.clock.lag().is_some() {
            warnings.push(
                "the wall clock is behind the latest time seen, and expiry follows the later; \
                 if that time was wrong, run ca2actl reset-clock"
                    .to_owned(),
            );
        }
        warnings.extend(live.in_force.warnings());
        if self.is_cut_off(live) {
            warnings.push(
                "the node refuses every call until it gets a fresh heartbeat; see its sync service's log".to_owned(),
            );
        }
        let now = self.clock.now();
        let soon = now + live.config.limits.expiry_warning.whole_seconds();
        warnings.extend(self.attestation_warnings(live, now, soon));
        for Description { agent, chains, .. } in agents {
            let name = &agent.name;
            warnings.extend(self.witness.warnings(name, self.clock.now_ms()));
            warnings.extend(agent.config.warnings(name));
            if let Err(shortage) = self.disk.space(&agent.tasks.accounts.ledger, &live.config.limits) {
                warnings.push(format!("agent {name} can record no call: {}", shortage.failure));
            }
            if live.stature.is_closed
                && live.state_key == StateKeyKind::SevSnp
                && agent.custody == Custody::OperatorVisible
            {
                warnings.push(format!(
                    "agent {name}: its identity is operator-visible; ca2actl rotate would give it a private one"
                ));
            }
            warnings.extend(chains.iter().filter_map(|(chain, problem)| {
                let trouble = match (problem, chain.expires_at()) {
                    (Some(Code::Revoked), _) => "is revoked".to_owned(),
                    (Some(Code::Expired), Some(end)) => format!("expired at {}", date(end)),
                    (_, Some(end)) if end <= soon => format!("expires at {}", date(end)),
                    _ => return None,
                };
                Some(format!("agent {name}: the chain {} {trouble}", chain.digest()))
            }));
            let as_of = live.revocations_as_of(name);
            let is_stale = |limit: u64| as_of.is_none_or(|as_of| now.saturating_sub(as_of) > limit);
            if agent.config.max_revocation_staleness.is_some_and(|limit| is_stale(limit.whole_seconds())) {
                warnings.push(format!("agent {name} refuses every call until it imports a fresh revocation snapshot"));
            }
        }
        warnings
    }
}

impl Live {
    fn administration_status(&self) -> Option<AdministrationStatus> {
        let secrets = self.secrets.iter().flat_map(|(agent, held)| held.keys().map(move |name| (agent, name)));
        Some(AdministrationStatus {
            administrator: self.config.administrator.clone()?,
            serials: self.in_force.last.iter().map(|(target, last)| (target.clone(), last.serial)).collect(),
            settings: self.in_force.settings.values().cloned().collect(),
            secrets: secrets.map(|(agent, name)| (agent.clone(), name.clone())).collect(),
        })
    }
}

fn date(time: u64) -> String {
    // The formatter stops at the year 9999.
    const LAST: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(time.min(LAST))).to_string()
}
