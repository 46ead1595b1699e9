//! From a config and a state folder to a node whose boot entry is on disk.

use std::{collections::BTreeMap, sync::Arc};

use ca2ad_evidence::Collateral;
use ca2ad_ledger::event::{Boot, BootEvidence, Event, Inherited, boot_report_data};
use ca2ad_profile::{
    chain::{Chain, SignatureCache},
    crypto::{SigningKey, random},
    extension::identity::{LogId, Run},
    json,
    offer::Assurance,
    text::to_b64u,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    Agent, Holdings, Live, Node,
    administration::{Channel, Pulse},
    agent::signed_keys,
    payments::Desk,
    revocation::Revocations,
    witness::Witness,
};
use crate::{
    attestation::{
        Guest, Stature,
        derived_key::{self, Derive},
    },
    clock::Clock,
    config::Config,
    failure::{Reason, Result},
    keys::Keyring,
    shares::{Disk, Shares},
    standing::AgentStanding,
    store::{Batch, Folder, Opening, Store},
};

impl Node {
    /// Blocks while it verifies the ledger.
    pub fn start(config: Config, folder: Folder, derive: Derive) -> Result<Self> {
        let guest = Guest::open(&config.attestation, folder.path())?;
        let measured = guest.as_ref().is_some_and(|guest| guest.measured);
        // The boot report names the keys, so a derived state key needs an earlier one.
        let mut first_report = None;
        let state_key = config.state_key.read(|| {
            let guest = guest.as_ref().ok_or_else(|| Reason::Config.because("software derives no state key"))?;
            derived_key::state_key(derive, first_report.insert(Arc::new(guest.attest_blocking([0; 64])?)))
        })?;

        let disk = Disk::new(folder.path());
        let log_id = folder.log_id()?.unwrap_or_else(|| LogId(random()));
        let keyring = Keyring::open(folder.path(), &config.state_key, state_key, log_id)?;
        let (log_id, log_key) = (keyring.log_id(), SigningKey::generate());
        let public_log_key = log_key.public();
        let (store, found) =
            Store::open(folder, Opening { log_id, log_key, mac_keys: keyring.mac_keys(), anchor: keyring.anchor() })?;
        let standing = found.standing;
        let (clock, collateral) = (Clock::new(standing.mark_ms), restore_collateral(standing.collateral)?);

        let (config, in_force) = standing.documents.in_force(&config, log_id);

        // Keys reach the disk before any entry names them or is authenticated by them.
        let mut keyring = keyring.without_retired(&standing.retired)?;
        keyring.set_guest_closed(Stature::new(first_report, &collateral, measured, clock.now()).is_closed);
        if !measured {
            keyring.expose_private_keys();
        }
        let agents = Agent::all(&config, &mut keyring, &BTreeMap::new());
        let first_mac_key = if keyring.mac_keys().is_empty() { keyring.add_mac_key() } else { None };
        keyring.save()?;
        if let Some(key) = first_mac_key {
            store.use_mac_key(key);
        }

        let state_key = config.state_key.kind();
        let mut boot = Boot {
            version: crate::VERSION.to_owned(),
            log_id,
            log_key: public_log_key,
            assurance: Assurance::Software,
            state_key,
            config_digest: config.digest,
            agents: signed_keys(&agents, log_id, public_log_key),
            administrator: config.administrator.as_ref().map(|administrator| administrator.key),
            inherited: found.checkpoint.map(|checkpoint| Inherited { checkpoint, authenticated: found.authenticated }),
            set_aside_bytes: found.set_aside_bytes,
            evidence: None,
        };
        let evidence =
            guest.as_ref().map(|guest| guest.attest_blocking(boot_report_data(json::to_value(&boot)))).transpose()?;
        boot.evidence = evidence.as_ref().map(|own| BootEvidence {
            platform: own.view().platform.to_string(),
            members: own
                .members(&collateral, true)
                .into_iter()
                .map(|(name, bytes)| (name.to_owned(), to_b64u(&bytes)))
                .collect(),
        });
        let stature = Stature::new(evidence.map(Arc::new), &collateral, measured, clock.now());
        boot.assurance = stature.assurance;
        keyring.set_guest_closed(stature.is_closed);
        let batch = Batch {
            time_ms: clock.now_ms(),
            agent: None,
            documents: Vec::new(),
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
            collateral: Arc::new(collateral),
            stature,
            documents: standing.documents,
            in_force,
            secrets: BTreeMap::new(),
            pulse: Pulse::new(),
        };
        live.drop_chains_of_past_keys();
        let node = Self {
            live: RwLock::new(live),
            keyring: Mutex::new(keyring),
            store,
            shares: Shares::default(),
            disk,
            clock,
            run: Run { log_id, log_key: public_log_key, boot_entry: booted.hash },
            guest,
            derive,
            administration: Channel::generate(),
            witness: Witness::new(standing.watch),
            desks: Mutex::new(standing.books.into_iter().map(|(name, book)| (name, Desk::restore(book))).collect()),
            signatures: SignatureCache::default(),
            reloads: watch::Sender::new(()),
            stopping: CancellationToken::new(),
        };
        node.record_clock_step()?;
        Ok(node)
    }
}

fn restore_collateral(content: Option<serde_json::Value>) -> Result<Collateral> {
    let Some(content) = content else { return Ok(Collateral::default()) };
    // Going on without it would forget the CRLs in it.
    Collateral::from_bytes(&json::to_bytes(&content)).map_err(|cause| {
        Reason::LedgerDamaged.because(format_args!("this release cannot read the ledger's collateral: {cause}"))
    })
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
