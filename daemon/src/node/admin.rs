//! Changes that an operator makes to a running node. Each blocks until its entry is on disk.

use std::sync::Arc;

use ca2ad_ledger::event::{self, Event, StateKeyKind};
use ca2ad_profile::crypto::Digest;

use super::{Agent, Live, Node, agent::signed_keys, payments::PaymentKey};
use crate::{
    attestation::derived_key,
    config::{AgentConfig, Config, Verb},
    failure::{Reason, Result, require},
    standing::forget_if_ahead,
};

/// Proof that the operator is asking.
pub struct Admin<'a>(pub(super) &'a Node);

pub struct Rekeyed {
    pub state_key: StateKeyKind,
    /// The agents that got a new identity.
    pub rotated: Vec<String>,
    pub changed: bool,
    pub index: u64,
}

impl Node {
    pub fn admin(&self, uid: u32) -> Result<Admin<'_>> {
        self.config().grants.of(uid)?.require_for_node(Verb::Admin)?;
        Ok(Admin(self))
    }

    /// The kernel has already decided who may signal the process.
    pub fn admin_by_signal(&self) -> Admin<'_> {
        Admin(self)
    }

    /// Call it once the reset is on disk.
    pub(super) fn take_reset(&self, live: &mut Live, reset: &event::Clock) {
        self.clock.recorded(reset);
        live.holdings.values_mut().for_each(|held| forget_if_ahead(&mut held.revocations_as_of, reset.wall_ms));
        tracing::warn!(from_ms = reset.mark_ms, to_ms = reset.wall_ms, "the clock's mark was reset");
    }
}

impl Admin<'_> {
    /// Returns the digest of the config in force, and whether that changed.
    pub fn reload(&self) -> Result<(Digest, bool)> {
        let node = self.0;
        let mut keyring = node.keyring.lock();
        let running = node.config();
        let config = Config::load(&running.path)?;
        config.check_replaces(&running)?;
        require!(
            config.state_key == *keyring.source(),
            Config,
            "{}: [state_key] has changed; run ca2actl rekey first",
            running.path.display()
        );
        // The same text can resolve a user's name to another uid.
        if config.digest == running.digest && config.grants == running.grants {
            return Ok((config.digest, false));
        }
        let documents = node.live.read().documents.clone();
        let (config, in_force) = documents.in_force(&config, node.run.log_id);
        let mut next = keyring.clone();
        let agents = Agent::all(&config, &mut next, &node.live.read().agents);
        let may_have_new_keys = |(name, agent): (&String, &Arc<AgentConfig>)| {
            running.agents.get(name).is_none_or(|before| before.payments.is_none() && agent.payments.is_some())
        };
        if config.agents.iter().any(may_have_new_keys) {
            next.save()?;
        }
        *keyring = next;

        let config_digest = config.digest;
        let mut live = node.live.write();
        node.submit(
            None,
            Vec::new(),
            vec![Event::Config(event::Config {
                config_digest,
                administrator: config.administrator.as_ref().map(|administrator| administrator.key),
                agents: signed_keys(&agents, node.run.log_id, node.run.log_key),
            })],
        )?
        .wait()?;
        live.secrets.retain(|name, _| agents.contains_key(name));
        (live.config, live.agents, live.in_force) = (Arc::new(config), agents, in_force);
        live.drop_chains_of_past_keys();
        node.reloads.send_replace(());
        tracing::info!(config = %config_digest, "reloaded");
        Ok((config_digest, true))
    }

    pub fn rekey(&self) -> Result<Rekeyed> {
        let node = self.0;
        let mut keyring = node.keyring.lock();
        let source = Config::load(&node.config().path)?.state_key;
        let (own, mut agents) = {
            let live = node.live.read();
            (live.stature.evidence.clone(), live.agents.clone())
        };
        let derive = || {
            let own = own.ok_or_else(|| Reason::Config.because("a change of [attestation] needs a restart"))?;
            derived_key::state_key(node.derive, &own)
        };
        let mut next = keyring.clone();
        next.change_state_key(&source, source.read(derive)?)?;
        let changed = !next.has_same_state_key(&keyring);
        let mut rotations = Vec::new();
        for (name, agent) in &mut agents {
            let ((identity, custody), previous_identity) = (next.identity(name), agent.public_keys().identity);
            if identity.public() == previous_identity {
                let kept = Arc::make_mut(agent);
                (kept.custody, kept.payment) = (custody, PaymentKey::of(name, &kept.config, &mut next));
            } else {
                *agent = Arc::new(Agent::new(name, agent.config.clone(), &mut next, Some(agent)));
                rotations.push((
                    name.clone(),
                    event::Rotation { previous_identity, keys: agent.signed_keys(node.run.log_id, node.run.log_key) },
                ));
            }
        }
        // Whoever held the old state key knows the ledger's MAC key, so that changes too.
        let mac_key = next.add_mac_key();
        next.save()?;
        *keyring = next;
        mac_key.into_iter().for_each(|key| node.store.use_mac_key(key));

        let state_key = keyring.source().kind();
        let commit = {
            let mut live = node.live.write();
            (live.state_key, live.agents) = (state_key, agents);
            live.drop_chains_of_past_keys();
            for (name, rotation) in &rotations {
                node.submit(Some(name), Vec::new(), vec![Event::Rotation(rotation.clone())])?.wait()?;
            }
            node.submit(
                None,
                Vec::new(),
                vec![Event::Rekey(event::Rekey {
                    state_key,
                    agents: signed_keys(&live.agents, node.run.log_id, node.run.log_key),
                })],
            )?
        };
        let recorded = commit.wait()?;
        keyring.anchor_at(&recorded.checkpoint);
        keyring.save()?;
        tracing::info!(changed, "the keys are wrapped under the config's state key");
        Ok(Rekeyed {
            state_key,
            rotated: rotations.into_iter().map(|(name, _)| name).collect(),
            changed,
            index: recorded.index,
        })
    }

    /// Returns the entry and its index.
    pub fn rotate(&self, name: &str) -> Result<(event::Rotation, u64)> {
        let node = self.0;
        let mut keyring = node.keyring.lock();
        let previous = node.live.read().agent(name)?.clone();
        let mut next = keyring.clone();
        next.forget_identity(name);
        let agent = Agent::new(name, previous.config.clone(), &mut next, Some(&previous));
        let rotation = event::Rotation {
            previous_identity: previous.public_keys().identity,
            keys: agent.signed_keys(node.run.log_id, node.run.log_key),
        };
        // The entry decides. A start that finds it finishes the renaming.
        next.stage()?;
        let recorded = {
            let mut live = node.live.write();
            let recorded = node.submit(Some(name), Vec::new(), vec![Event::Rotation(rotation.clone())])?.wait()?;
            live.agents.insert(name.to_owned(), Arc::new(agent));
            live.drop_chains_of_past_keys();
            recorded
        };
        *keyring = next;
        keyring.commit_staged()?;
        tracing::info!(agent = name, identity = %rotation.keys.identity, "rotated an identity key");
        Ok((rotation, recorded.index))
    }

    /// Returns the index at which the next segment begins.
    pub fn seal_segment(&self) -> Result<u64> {
        Ok(self.0.store.seal()?)
    }

    /// Returns the index of the entry.
    pub fn archive_segment(&self, first: u64, copy: Digest) -> Result<u64> {
        let record =
            |archive| -> Result<_> { Ok(self.0.submit(None, Vec::new(), vec![Event::Archive(archive)])?.wait()?) };
        let recorded = self.0.store.archive(first, copy, record)?;
        tracing::info!(first, digest = %copy, "archived a segment");
        Ok(recorded.index)
    }

    /// Returns the entry and its index.
    pub fn reset_clock(&self) -> Result<(event::Clock, u64)> {
        let node = self.0;
        let _one_change = node.keyring.lock();
        let mut live = node.live.write();
        let reset = node.clock.proposed_reset();
        let recorded = node.submit(None, Vec::new(), vec![Event::Clock(reset.clone())])?.wait()?;
        node.take_reset(&mut live, &reset);
        Ok((reset, recorded.index))
    }
}
