//! An agent under one config, with the keys and handles that outlast that config.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use ca2ad_ledger::{
    event::{self, AgentKeys, Custody},
    receipt::{Endorsement, Receipt},
};
use ca2ad_profile::{
    challenge::Challenges,
    crypto::{ChannelSecret, Digest, PublicKey, SecretKey, SigningKey},
    extension::identity::{LogId, NodeIdentity, Run},
    sealed::OpenedBoxes,
    trace::{self, Draft, Facts},
};
use parking_lot::Mutex;

use super::{
    Access,
    appraisal::{Handshake, Peer},
    callee::Admission,
    callers::{AppraisedCallers, KnownCallers},
    outcome::OpenCall,
    payments::PaymentKey,
    room::Accounts,
    session::Sessions,
};
use crate::{
    config::{AgentConfig, Config},
    handles::Handles,
    keys::Keyring,
};

/// A reload, a rotation or new collateral makes a new one, which ends its handshakes and appraisals.
#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub config: Arc<AgentConfig>,
    pub custody: Custody,
    pub(super) keys: Arc<Keys>,
    pub(super) payment: Option<PaymentKey>,
    trace_subject: String,
    pub(super) handshakes: Arc<Handles<Handshake>>,
    pub(super) peers: Arc<Handles<Peer>>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) appraised_callers: Arc<AppraisedCallers>,
    pub(super) tasks: Arc<Tasks>,
}

/// These last until the run ends or the identity is rotated.
pub(super) struct Keys {
    pub identity: SigningKey,
    pub channel: ChannelSecret,
    pub challenges: Challenges,
    pub opened_boxes: OpenedBoxes,
    /// Made on first use, because it names the boot entry, which names these keys.
    endorsement: OnceLock<Endorsement>,
}

/// Work in progress, which no reload or rotation interrupts.
pub(super) struct Tasks {
    pub admissions: Arc<Handles<Admission>>,
    pub calls: Arc<Handles<OpenCall>>,
    pub known_callers: KnownCallers,
    pub accounts: Accounts,
    pub unrecorded_refusals: Mutex<BTreeMap<&'static str, u64>>,
}

impl Agent {
    /// The agents of `config`. Each takes over from its namesake in `previous`.
    pub(super) fn all(
        config: &Config,
        keyring: &mut Keyring,
        previous: &BTreeMap<String, Arc<Self>>,
    ) -> BTreeMap<String, Arc<Self>> {
        let build = |(name, config): (&String, &Arc<AgentConfig>)| {
            (name.clone(), Arc::new(Self::new(name, config.clone(), keyring, previous.get(name).map(Arc::as_ref))))
        };
        config.agents.iter().map(build).collect()
    }

    pub(super) fn new(name: &str, config: Arc<AgentConfig>, keyring: &mut Keyring, previous: Option<&Self>) -> Self {
        let (identity, custody) = keyring.identity(name);
        let keys = match previous.filter(|previous| previous.keys.identity.public() == identity.public()) {
            Some(previous) => previous.keys.clone(),
            None => Arc::new(Keys {
                identity,
                channel: ChannelSecret::generate(),
                challenges: Challenges::new(SecretKey::generate()),
                opened_boxes: OpenedBoxes::default(),
                endorsement: OnceLock::new(),
            }),
        };
        let new_tasks = || {
            Arc::new(Tasks {
                admissions: Handles::new(name, "admission"),
                calls: Handles::new(name, "call"),
                known_callers: KnownCallers::default(),
                accounts: Accounts::new(name),
                unrecorded_refusals: Mutex::default(),
            })
        };
        Self {
            name: name.to_owned(),
            trace_subject: config.trace_subject.clone().unwrap_or_else(|| trace::did_of(keys.identity.public())),
            payment: PaymentKey::of(name, &config, keyring),
            config,
            custody,
            keys,
            handshakes: Handles::new(name, "handshake"),
            peers: Handles::new(name, "peer"),
            sessions: Arc::default(),
            appraised_callers: Arc::default(),
            tasks: previous.map_or_else(new_tasks, |previous| previous.tasks.clone()),
        }
    }

    pub fn public_keys(&self) -> AgentKeys {
        AgentKeys {
            identity: self.keys.identity.public(),
            custody: self.custody,
            channel: self.keys.channel.public(),
            payment: self
                .payment
                .as_ref()
                .map(|PaymentKey { key, custody }| event::PaymentKey { key: key.public().to_jwk(), custody: *custody }),
            policy_digest: self.config.policy.digest(),
            signature: None,
        }
    }

    /// As an entry lists them.
    pub(super) fn signed_keys(&self, log_id: LogId, log_key: PublicKey) -> AgentKeys {
        let keys = self.public_keys();
        AgentKeys { signature: Some(self.keys.identity.sign(&keys.statement(log_id, log_key))), ..keys }
    }

    pub(super) fn receipt(
        &self,
        run: Run,
        entry: &[u8],
        index: u64,
        proof: Vec<Digest>,
        checkpoint: &ca2ad_ledger::checkpoint::Checkpoint,
    ) -> serde_json::Value {
        let endorsement = self.keys.endorsement.get_or_init(|| Endorsement::sign(&self.keys.identity, run));
        Receipt::new(entry, index, proof, checkpoint, endorsement).to_value()
    }

    pub(super) fn sweep_handles(&self) {
        self.handshakes.sweep();
        self.peers.sweep();
        self.appraised_callers.sweep();
        self.tasks.admissions.sweep();
        self.tasks.calls.sweep();
    }
}

pub(super) fn signed_keys(
    agents: &BTreeMap<String, Arc<Agent>>,
    log_id: LogId,
    log_key: PublicKey,
) -> BTreeMap<String, AgentKeys> {
    agents.iter().map(|(name, agent)| (name.clone(), agent.signed_keys(log_id, log_key))).collect()
}

impl Access<'_> {
    pub(super) fn node_identity(&self) -> NodeIdentity {
        NodeIdentity {
            identity: self.agent.keys.identity.public(),
            run: self.node.run,
            config_digest: self.live.config.digest,
            receipts: self.agent.config.receipts,
        }
    }

    pub(super) fn draft_trace<'a>(&'a self, facts: &'a Facts) -> Draft<'a> {
        Draft {
            issued_at: self.node.clock.now(),
            subject: &self.agent.trace_subject,
            runtime: self.live.stature.runtime(self.agent.custody),
            policy: self.agent.config.policy.digest(),
            facts,
        }
    }
}
