//! One running node, and each thing that it does for its agents. Nothing here knows of gRPC.
//!
//! A verb that records has two halves. The first runs on an [`Access`], which holds the node's read
//! lock: it decides and submits its entry. The second waits for the disk without the lock. Whatever
//! changes a decision (a revocation, a reload, a rotation) submits its entry under the write lock, so
//! the order of the ledger is the order in which things took effect.

mod a2a;
mod admin;
mod administration;
mod agent;
mod appraisal;
mod authority;
mod callee;
mod caller;
mod callers;
mod cards;
mod collateral;
mod metrics;
mod offer;
mod outcome;
mod payload;
pub mod payments;
mod provenance;
mod revocation;
mod room;
mod session;
mod start;
mod status;
mod upkeep;
mod witness;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use a2a::A2aContext;
pub use administration::{Authorized, DocumentsHeld};
pub use agent::Agent;
pub use appraisal::AppraisedPeer;
pub use authority::{Authority, Subject};
use ca2ad_evidence::Collateral;
use ca2ad_ledger::event::Event;
use ca2ad_profile::{
    chain::{Chain, SignatureCache},
    extension::identity::Run,
};
pub use callee::{Admitted, Incoming, Response, Ruling};
pub use caller::{CallRequest, Onward};
pub use cards::PeerKey;
pub use outcome::Finished;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
pub use payload::Recipient;
pub use revocation::Target;
pub use status::{AdministrationStatus, Description, Status};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    attestation::{Guest, Stature, derived_key::Derive},
    clock::Clock,
    config::{Config, Limits, Verb},
    documents::{Documents, InForce},
    failure::{Reason, Result, require},
    keys::Keyring,
    shares::{Disk, Shares},
    store::{Batch, Commit, Document, Store},
};

pub struct Node {
    live: RwLock<Live>,
    /// Taken before `live`, and held across each rare change that waits for the disk.
    keyring: Mutex<Keyring>,
    pub store: Store,
    pub shares: Shares,
    disk: Disk,
    clock: Clock,
    run: Run,
    /// Absent in software mode.
    pub guest: Option<Guest>,
    derive: Derive,
    signatures: SignatureCache,
    witness: witness::Witness,
    administration: administration::Channel,
    /// By agent. Kept for agents that the config has dropped, like their holdings.
    desks: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<payments::Desk>>>>,
    /// Ticks after each reload, so that open streams check their grants again.
    pub reloads: watch::Sender<()>,
    pub stopping: CancellationToken,
}

/// What decisions depend on.
struct Live {
    config: Arc<Config>,
    state_key: ca2ad_ledger::event::StateKeyKind,
    agents: BTreeMap<String, Arc<Agent>>,
    /// Kept for agents that the config has dropped, since they may come back.
    holdings: BTreeMap<String, Holdings>,
    revocations: revocation::Revocations,
    collateral: Arc<Collateral>,
    stature: Stature,
    documents: Documents,
    /// What those come to under the config, which has their settings in it.
    in_force: InForce,
    secrets: administration::Secrets,
    pulse: administration::Pulse,
}

/// What the ledger says that an agent has.
#[derive(Default)]
struct Holdings {
    chains: Vec<Chain>,
    revocations: usize,
    revocations_as_of: Option<u64>,
}

/// Who is asking: a uid from the socket, and the agent that its request names, if any.
#[derive(Debug, Clone)]
pub struct Client {
    pub uid: u32,
    pub agent: String,
}

/// Proof that a client may act as an agent. It cannot be held across an `await`.
pub struct Access<'a> {
    node: &'a Node,
    live: RwLockReadGuard<'a, Live>,
    uid: u32,
    agent: Arc<Agent>,
}

impl Node {
    /// The only way to an agent's keys, handles and chains.
    pub fn access(&self, client: &Client, verb: Verb) -> Result<Access<'_>> {
        let access = self.access_with_any_verb(client)?;
        access.require(verb)?;
        Ok(access)
    }

    pub fn access_with_any_verb(&self, client: &Client) -> Result<Access<'_>> {
        let live = self.live.read();
        let name = live.config.grants.of(client.uid)?.select(&client.agent)?;
        let agent = live.agent(name)?.clone();
        Ok(Access { node: self, live, uid: client.uid, agent })
    }

    pub fn config(&self) -> Arc<Config> {
        self.live.read().config.clone()
    }

    /// Call it while holding `live`, so that the entry's place and time fit what it was decided on.
    fn submit(&self, agent: Option<&str>, documents: Vec<Document>, events: Vec<Event>) -> Result<Commit> {
        Ok(self.store.submit(Batch {
            time_ms: self.clock.now_ms(),
            agent: agent.map(str::to_owned),
            documents,
            events,
        })?)
    }
}

impl Live {
    fn agent(&self, name: &str) -> Result<&Arc<Agent>> {
        let unknown =
            || Reason::NotFound.because(format_args!("there is no agent {}", ca2ad_profile::text::quoted(name)));
        self.agents.get(name).ok_or_else(unknown)
    }

    fn holdings(&self, agent: &str) -> &Holdings {
        static NOTHING: Holdings = Holdings { chains: Vec::new(), revocations: 0, revocations_as_of: None };
        self.holdings.get(agent).unwrap_or(&NOTHING)
    }

    fn holdings_mut(&mut self, agent: &str) -> &mut Holdings {
        self.holdings.entry(agent.to_owned()).or_default()
    }
}

impl Access<'_> {
    fn verbs(&self) -> &BTreeSet<Verb> {
        static NONE: BTreeSet<Verb> = BTreeSet::new();
        self.live.config.grants.of(self.uid).ok().and_then(|rights| rights.verbs(&self.agent.name)).unwrap_or(&NONE)
    }

    fn require(&self, verb: Verb) -> Result<()> {
        require!(
            self.verbs().contains(&verb),
            NotGranted,
            "uid {} is not granted the verb {verb} for the agent {}",
            self.uid,
            self.agent.name
        );
        Ok(())
    }

    fn limits(&self) -> Limits {
        self.live.config.limits
    }

    fn holdings(&self) -> &Holdings {
        self.live.holdings(&self.agent.name)
    }

    fn submit(&self, documents: Vec<Document>, events: Vec<Event>) -> Result<Commit> {
        self.room()?;
        self.submit_owed(documents, events)
    }

    /// For the entries of work that had room when it began.
    fn submit_owed(&self, documents: Vec<Document>, events: Vec<Event>) -> Result<Commit> {
        let batch =
            Batch { time_ms: self.node.clock.now_ms(), agent: Some(self.agent.name.clone()), documents, events };
        Ok(self.node.store.submit_for(&self.agent.tasks.accounts.ledger, batch)?)
    }

    /// For when a challenge or a handshake is already used up: `OVERLOADED` would invite a retry.
    fn submit_after_use(&self, documents: Vec<Document>, events: Vec<Event>) -> Result<Commit> {
        self.submit_owed(documents, events).map_err(|cause| Reason::LedgerUnavailable.because(cause))
    }

    /// Frees handles of the kinds that this client's verbs could have made. `None` frees all of those.
    pub fn release(&self, handles: Option<&[String]>) {
        let (agent, verbs) = (&self.agent, self.verbs());
        if verbs.contains(&Verb::Admit) {
            agent.tasks.admissions.release_many(handles);
        }
        if verbs.contains(&Verb::Call) {
            agent.handshakes.release_many(handles);
            agent.peers.release_many(handles);
            agent.tasks.calls.release_many(handles);
        }
    }
}
