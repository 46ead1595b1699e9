//! From a config and a state folder to a node whose boot entry is on disk.

use std::{collections::BTreeMap, sync::Arc};

use ca2ad_ledger::event::{Boot, Event, Inherited};
use ca2ad_profile::{
    chain::{Chain, SignatureCache},
    crypto::{SigningKey, random},
    extension::identity::{LogId, Run},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Agent, Holdings, Live, Node, agent::public_keys, revocation::Revocations};
use crate::{
    attestation::Attestation,
    clock::Clock,
    config::Config,
    failure::Result,
    keys::Keyring,
    standing::AgentStanding,
    store::{Batch, Folder, Opening, Store},
};

impl Node {
    /// Blocks while it verifies the ledger.
    pub fn start(config: Config, folder: Folder) -> Result<Self> {
        let log_id = folder.log_id()?.unwrap_or_else(|| LogId(random()));
        let keyring = Keyring::open(folder.path(), &config.state_key, log_id)?;
        let (log_id, log_key) = (keyring.log_id(), SigningKey::generate());
        let public_log_key = log_key.public();
        let (store, found) =
            Store::open(folder, Opening { log_id, log_key, mac_keys: keyring.mac_keys(), anchor: keyring.anchor() })?;
        let standing = found.standing;

        // Keys reach the disk before any entry names them or is authenticated by them.
        let mut keyring = keyring.without_retired(&standing.retired)?;
        let agents = Agent::all(&config, &mut keyring, &BTreeMap::new());
        let first_mac_key = if keyring.mac_keys().is_empty() { keyring.add_mac_key() } else { None };
        keyring.save()?;
        if let Some(key) = first_mac_key {
            store.use_mac_key(key);
        }

        let (clock, attestation) = (Clock::new(standing.mark_ms), Attestation::new(&config.attestation));
        let state_key = config.state_key.kind();
        let boot = Boot {
            version: crate::VERSION.to_owned(),
            log_id,
            log_key: public_log_key,
            assurance: attestation.assurance(),
            state_key,
            config_digest: config.digest,
            agents: public_keys(&agents),
            inherited: found.checkpoint.map(|checkpoint| Inherited { checkpoint, authenticated: found.authenticated }),
            set_aside_bytes: found.set_aside_bytes,
        };
        let batch = Batch {
            time_ms: clock.now_ms(),
            agent: None,
            chains: Vec::new(),
            events: vec![Event::Boot(Box::new(boot))],
        };
        let booted = store.submit(batch)?.wait()?;
        keyring.anchor_at(&booted.checkpoint);
        keyring.save()?;

        let holdings = standing.agents.into_iter().map(|(name, held)| (name.clone(), restore(&name, held))).collect();
        let mut live = Live {
            config: Arc::new(config),
            state_key,
            agents,
            holdings,
            revocations: Revocations::restore(standing.revoked),
        };
        live.drop_chains_of_past_keys();
        let node = Self {
            live: RwLock::new(live),
            keyring: Mutex::new(keyring),
            store,
            clock,
            run: Run { log_id, log_key: public_log_key, boot_entry: booted.hash },
            attestation,
            signatures: SignatureCache::default(),
            reloads: watch::Sender::new(()),
            stopping: CancellationToken::new(),
        };
        node.record_clock_step()?;
        Ok(node)
    }
}

fn restore(agent: &str, standing: AgentStanding) -> Holdings {
    let read = |(digest, chain): (_, serde_json::Value)| {
        let chain = Chain::from_values(chain.as_array().map(Vec::as_slice).unwrap_or_default());
        chain
            .inspect_err(|cause| tracing::warn!(agent, %digest, %cause, "an installed chain is no longer acceptable"))
            .ok()
    };
    Holdings {
        chains: standing.chains.into_iter().filter_map(read).collect(),
        revocations: standing.revocations,
        revocations_as_of: standing.revocations_as_of,
    }
}
