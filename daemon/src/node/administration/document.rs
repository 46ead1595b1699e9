//! Applying a document: every part is judged, then one commit records them all, and only then does anything change.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use ca2ad_admin::{
    Cause,
    document::{self, Body, Document},
};
use ca2ad_evidence::Collateral;
use ca2ad_ledger::event::{self, Event};
use ca2ad_profile::{
    chain::{Chain, Moment},
    crypto::PublicKey,
    json,
    revocation::{RevocationCheck, Snapshot, Statement, check_not_ahead},
};
use serde_json::Value;

use super::Authorized;
use crate::{
    config::Config,
    documents::{Documents, InForce},
    failure::{Failure, Reason, Result},
    node::{
        Agent, Live, Node,
        authority::{chain_events, check_room},
        collateral::NewCollateral,
    },
};

/// The parts that others signed, read before any lock is taken.
struct Parts {
    revocations: Vec<Statement>,
    collateral: Option<Collateral>,
    chains: Vec<Chain>,
}

/// What the node becomes.
struct Plan {
    reset: Option<event::Clock>,
    documents: Documents,
    config: Config,
    in_force: InForce,
    collateral: Option<NewCollateral>,
    /// All the chains of each agent that gets a new one.
    chains: BTreeMap<String, Vec<Chain>>,
    entries: Vec<(Option<String>, Event)>,
    time_ms: u64,
}

impl Node {
    /// Blocks. Returns the index of the document's entry.
    pub fn apply_relayed_document(&self, uid: u32, bytes: &[u8]) -> Result<u64> {
        self.apply_under(self.administrator_for(uid)?, bytes)
    }

    /// The same, inside a request.
    pub fn apply_document(&self, authorized: Authorized, bytes: &[u8]) -> Result<u64> {
        self.apply_under(authorized.key(), bytes)
    }

    fn apply_under(&self, key: PublicKey, bytes: &[u8]) -> Result<u64> {
        let signed = document::parse(bytes)?;
        let document = Document::verify(&signed, key)?;
        // Anyone can send an old document again, and must not get to stall calls with it.
        self.check_due(&self.live.read(), &document, key)?;
        let (body, parts) = (document.body(), Parts::read(document.body())?);

        let mut keyring = self.keyring.lock();
        let mut live = self.live.write();
        let (reset, time_ms) = self.check_due(&live, &document, key)?;
        let plan = self.plan(&live, signed, body, &parts, reset, time_ms)?;
        let recorded = self.store.submit_together(plan.time_ms, plan.entries)?.wait()?;

        if let Some(reset) = &plan.reset {
            self.take_reset(&mut live, reset);
        }
        live.take_revocations(&parts.revocations, body.revocations_as_of);
        for (agent, chains) in plan.chains {
            live.holdings_mut(&agent).chains = chains;
        }
        (live.documents, live.in_force, live.config) = (plan.documents, plan.in_force, Arc::new(plan.config));
        let ends_appraisals = plan.collateral.is_some() || !body.settings.is_empty();
        if let Some(new) = plan.collateral {
            live.take_collateral(new, &mut keyring);
        }
        if ends_appraisals {
            live.agents = Agent::all(&live.config, &mut keyring, &live.agents);
        }
        tracing::info!(to = %body.target, serial = body.serial, "applied the administrator's document");
        Ok(recorded.index)
    }

    /// Returns the reset that it asks for, and the time by which it is judged.
    fn check_due(&self, live: &Live, document: &Document, key: PublicKey) -> Result<(Option<event::Clock>, u64)> {
        let administrator = live.administrator_with(key)?;
        document.check_target(self.run.log_id, &administrator.groups)?;
        document.check_follows(live.in_force.last.get(&document.body().target).copied(), administrator.min_serial)?;
        let reset = document.body().reset_clock.then(|| self.clock.proposed_reset());
        let time_ms = reset.as_ref().map_or_else(|| self.clock.now_ms(), |reset| reset.wall_ms);
        document.check_time(time_ms / 1000)?;
        Ok((reset, time_ms))
    }

    fn plan(
        &self,
        live: &Live,
        signed: Value,
        body: &Body,
        parts: &Parts,
        reset: Option<event::Clock>,
        time_ms: u64,
    ) -> Result<Plan> {
        let now = time_ms / 1000;
        let mut documents = live.documents.clone();
        documents.add(&signed);
        let (config, in_force) = documents.in_force(&live.config, self.run.log_id);
        check_settings_count(body, &in_force)?;

        // The reset goes first, so that a start does not take it to outdate this document's own snapshot.
        let mut events = Vec::from_iter(reset.clone().map(Event::Clock));
        body.revocations_as_of.map(|as_of| check_not_ahead(as_of, now)).transpose().map_err(within("revocations"))?;
        events.extend(live.weigh_revocations(&parts.revocations, body.revocations_as_of)?);
        let collateral = parts.collateral.as_ref().map(|added| self.weigh_collateral(live, &config, added, now));
        let collateral = collateral.transpose().map_err(within("collateral"))?.flatten();
        events.extend(collateral.as_ref().map(NewCollateral::event));

        let (chains, entries) = (BTreeMap::new(), events.into_iter().map(|event| (None, event)).collect());
        let mut plan = Plan { reset, documents, config, in_force, collateral, chains, entries, time_ms };
        let revoked_here = Snapshot { as_of: now, revocations: parts.revocations.clone() }.to_set();
        let revoked_here = RevocationCheck { known: Some(&revoked_here), ..RevocationCheck::default() };
        for (chain, number) in parts.chains.iter().zip(1..) {
            let planned = self.plan_chain(live, &mut plan, chain, revoked_here);
            planned.map_err(within(format_args!("chain {number}")))?;
        }
        plan.entries.push((None, Event::Administration(event::Administration { document: signed })));
        Ok(plan)
    }

    fn plan_chain(&self, live: &Live, plan: &mut Plan, chain: &Chain, revoked_here: RevocationCheck<'_>) -> Result<()> {
        let (subject, now) = (chain.leaf().body().subject, plan.time_ms / 1000);
        let holder = live.agents.values().find(|agent| agent.keys.identity.public() == subject);
        let name =
            &holder.ok_or_else(|| Cause::Invalid.because(format_args!("no agent has the identity {subject}")))?.name;
        self.verify_under_own_root(live, chain, now.max(chain.starts_at().unwrap_or_default()))?;
        revoked_here.check(chain, Moment::Live(now))?;

        let held = plan.chains.entry(name.clone()).or_insert_with(|| live.holdings(name).chains.clone());
        if held.contains(chain) {
            return Ok(());
        }
        let mut ended = self.ended_chains(live, held, now);
        let is_revoked_here = |held: &&Chain| revoked_here.check(held, Moment::Live(now)).is_err();
        ended.extend(held.iter().filter(is_revoked_here).map(Chain::digest));
        ended.sort_unstable();
        ended.dedup();
        check_room(held.len() - ended.len())?;
        held.retain(|held| !ended.contains(&held.digest()));
        held.push(chain.clone());
        plan.entries.extend(chain_events(&ended, Some(chain)).into_iter().map(|event| (Some(name.clone()), event)));
        Ok(())
    }
}

impl Parts {
    fn read(body: &Body) -> Result<Self> {
        let statement =
            |(value, number)| Statement::from_value(value).map_err(within(format_args!("revocation {number}")));
        let chain = |(value, number): (&Value, usize)| {
            let credentials = value.as_array().map(Vec::as_slice).unwrap_or_default();
            Chain::from_values(credentials).map_err(within(format_args!("chain {number}")))
        };
        let collateral = body.collateral.as_ref().map(|value| Collateral::from_bytes(&json::to_bytes(value)));
        let invalid = |cause| Reason::InvalidCollateral.because(format_args!("collateral: {cause}"));
        Ok(Self {
            revocations: body.revocations.iter().zip(1usize..).map(statement).collect::<Result<_>>()?,
            collateral: collateral.transpose().map_err(invalid)?,
            chains: body.chains.iter().zip(1..).map(chain).collect::<Result<_>>()?,
        })
    }
}

/// A document with a setting that would not count would apply only in part.
fn check_settings_count(body: &Body, in_force: &InForce) -> ca2ad_admin::Result<()> {
    for slot in body.settings.iter().map(|setting| setting.slot()) {
        if let Some(fault) = in_force.misfits.get(&slot) {
            return Err(Cause::Invalid.because(format_args!("{slot}: {fault}")));
        }
        if let Some(rival) = in_force.settings.get(&slot).filter(|rival| rival.target != body.target) {
            let (serial, target) = (rival.serial, &rival.target);
            return Err(Cause::Superseded.because(format_args!("serial {serial} for {target} set {slot} later")));
        }
    }
    Ok(())
}

/// Names the part that a fault is in.
fn within<E: Into<Failure>>(part: impl Display) -> impl Fn(E) -> Failure {
    move |fault| {
        let fault = fault.into();
        fault.reason.because(format_args!("{part}: {fault}"))
    }
}
