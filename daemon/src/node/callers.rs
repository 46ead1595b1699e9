//! What a callee remembers of its callers: whose evidence it has appraised, and whom it knows.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use ca2ad_profile::{
    chain::{Chain, Moment},
    crypto::{ChannelKey, PublicKey},
    extension::resumption::{Received, Retention},
    limits,
    offer::Offer,
    revocation::RevocationCheck,
};
use parking_lot::Mutex;

use super::Access;
use crate::attestation::Backing;

/// Of each table, for each agent. Beyond it a caller brings evidence with each call, or queues with strangers.
const CAPACITY: usize = 10_000;

/// Appraisals by the caller's channel key.
#[derive(Default)]
pub(super) struct AppraisedCallers(Mutex<HashMap<ChannelKey, Kept>>);

#[derive(Clone)]
struct Kept {
    /// The chain that the evidence came with. Its leaf's subject signed the offer.
    chain: Chain,
    backing: Arc<Backing>,
    until: Instant,
}

#[derive(Default)]
pub(super) struct KnownCallers(Mutex<HashMap<PublicKey, Known>>);

#[derive(Default)]
struct Known {
    /// Of its latest admitted call.
    chain: Option<Chain>,
    /// In its latest greeting.
    time_ms: u64,
}

impl AppraisedCallers {
    pub fn keep(&self, key: ChannelKey, chain: Chain, backing: Arc<Backing>, lifetime: Duration) {
        let mut kept = self.0.lock();
        if kept.len() < CAPACITY || kept.contains_key(&key) {
            kept.insert(key, Kept { chain, backing, until: Instant::now() + lifetime });
        }
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, kept| now < kept.until);
    }
}

impl KnownCallers {
    pub fn add(&self, chain: &Chain) {
        let (caller, mut known) = (chain.leaf().body().subject, self.0.lock());
        if known.len() < CAPACITY || known.contains_key(&caller) {
            known.entry(caller).or_default().chain = Some(chain.clone());
        }
    }

    pub fn chain_of(&self, caller: PublicKey) -> Option<Chain> {
        self.0.lock().get(&caller)?.chain.clone()
    }

    /// Whether its caller made this greeting for `callee`, and nobody has used it before.
    pub fn greets(&self, received: &Received, callee: PublicKey, now_ms: u64) -> bool {
        let (caller, time_ms) = (received.greeting.caller, received.greeting.time_ms);
        let is_recent = time_ms.abs_diff(now_ms) <= limits::CLOCK_SKEW * 1000;
        if !(is_recent && received.is_genuine(callee)) {
            return false;
        }
        let mut known = self.0.lock();
        let latest = &mut known.entry(caller).or_default().time_ms;
        let is_new = time_ms > *latest;
        *latest = time_ms.max(*latest);
        is_new
    }
}

impl Access<'_> {
    /// The appraisal that a caller's signed offer may resume.
    pub(super) fn kept_appraisal(&self, offer: &Offer) -> Option<Arc<Backing>> {
        let signer = offer.signer()?.identity;
        self.kept(offer.channel_key).filter(|kept| kept.chain.leaf().body().subject == signer).map(|kept| kept.backing)
    }

    /// `None` if the agent appraises no caller's evidence.
    pub(super) fn retention(&self, key: Option<ChannelKey>) -> Option<Retention> {
        self.agent.config.caller_evidence_policy.as_ref()?;
        let remaining = key.and_then(|key| self.kept(key)).map_or(0, |kept| {
            let by_collateral = kept.backing.valid_until.saturating_sub(self.node.clock.now());
            kept.until.saturating_duration_since(Instant::now()).as_secs().min(by_collateral)
        });
        Some(Retention { lifetime: self.limits().resumption_lifetime.0.as_secs(), remaining })
    }

    fn kept(&self, key: ChannelKey) -> Option<Kept> {
        let kept = self.agent.appraised_callers.0.lock().get(&key).cloned()?;
        (Instant::now() < kept.until && self.is_unrevoked(&kept.chain)).then_some(kept)
    }

    pub(super) fn is_unrevoked(&self, chain: &Chain) -> bool {
        let revocations =
            RevocationCheck { known: Some(self.live.revocations.enforced()), ..RevocationCheck::default() };
        revocations.check(chain, Moment::Live(self.node.clock.now())).is_ok()
    }
}
