//! Preparing a call to an appraised peer.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use ca2ad_a2a::{message::headers_for, negotiation::Header};
use ca2ad_ledger::event::{self, Event};
use ca2ad_profile::{
    Code,
    chain::Chain,
    credential::{Scope, Terms},
    crypto::Digest,
    extension, json, limits,
    message::{self, Binding},
    offer::{Offer, Role},
    outbound::{Call, Prepared},
    trace::{Facts, TraceRecord},
};
use ca2ad_service::log::CALLS;
use serde_json::Value;

use super::{Access, Authority, appraisal::Peer, outcome::OpenCall, provenance::signed_trace};
use crate::{
    config::Verb,
    failure::{Reason, Result, require},
    store::Document,
    tsm::Lane,
};

pub struct CallRequest {
    pub peer: String,
    pub binding: Binding,
    pub capability: String,
    pub payload: Option<Vec<u8>>,
    pub facts: Facts,
    pub authority: Authority,
    pub onward: Option<Onward>,
    pub admission: Option<String>,
    pub record_id: String,
    pub message: Value,
    pub release_peer: bool,
}

pub struct Onward {
    pub scope: Scope,
    pub lifetime: u64,
}

/// A request whose entry is on disk.
pub struct Outgoing {
    pub handle: String,
    pub bytes: Vec<u8>,
    pub headers: Vec<Header>,
    pub call_id: Digest,
    pub trace: TraceRecord,
    pub onward: Option<Chain>,
    pub index: u64,
}

/// What a call answers, and the caller's own offer if the peer is to get one.
pub struct Opening {
    claim: ChallengeClaim,
    own_offer: Option<Offer>,
    /// When the offer's report was asked for, if the callee may keep its appraisal.
    report: Option<Instant>,
}

impl<'a> Access<'a> {
    /// The part of preparing that may wait for a report. No `challenge` means the one in the peer's offer.
    pub fn open_call(
        &self,
        peer: &str,
        challenge: Option<String>,
    ) -> Result<impl Future<Output = Result<Opening>> + use<'a>> {
        let peer = self.peer(peer)?;
        let claim = ChallengeClaim::new(&peer, challenge)?;
        let bare = peer
            .session
            .own_key
            .as_ref()
            .map(|key| self.live.stature.claim(key.public(), &claim.challenge, Role::Caller));
        let (guest, collateral) = (self.node.guest.as_ref(), self.live.collateral.clone());
        Ok(async move {
            let (own_offer, report) = match (bare, guest) {
                (Some(bare), Some(guest)) => {
                    let extended = peer.appraised.identity().is_some();
                    let attest = |offer: Offer| async move {
                        let evidence = guest.attest(Lane::Own, offer.report_data(None)?)?.await?;
                        Ok(Offer { evidence: evidence.members(&collateral, extended), ..offer })
                    };
                    let (offer, report) = peer.session.own_offer(bare, attest).await?;
                    (Some(offer), report)
                }
                (bare, _) => (bare, None),
            };
            Ok(Opening { claim, own_offer, report })
        })
    }

    pub fn prepare(
        &self,
        request: CallRequest,
        opening: Opening,
    ) -> Result<impl Future<Output = Result<Outgoing>> + use<>> {
        let (agent, limits) = (self.agent.clone(), self.limits());
        let slot = agent.tasks.calls.reserve(limits.handles)?;
        let peer = self.peer(&request.peer)?;
        let admission = request.admission.map(|handle| agent.tasks.admissions.get(&handle)).transpose()?;
        let terms = request.onward.map(|onward| self.onward_terms(&peer, onward)).transpose()?;
        let needed = terms.iter().flat_map(|terms| &terms.scope).chain([&request.capability]).cloned().collect();
        let chain = self.choose_chain(request.authority, admission.as_deref(), &needed)?;
        let (onward, delegation) = terms.map(|terms| self.sign_child(&chain, terms)).transpose()?.unzip();

        let Opening { claim, own_offer, report } = opening;
        let sign = |offer| match peer.appraised.identity() {
            Some(_) => self.node_identity().sign(offer, &agent.keys.identity),
            None => offer,
        };
        let own_offer = own_offer.map(sign).zip(peer.session.own_key.as_ref());
        let facts = Facts { nonce: request.facts.nonce.or_else(|| Some(claim.challenge.clone())), ..request.facts };
        let both = [message::URI, extension::URI];
        let uses = if peer.appraised.identity().is_some() { &both[..] } else { &both[..1] };
        let headers = if request.binding == Binding::A2a { headers_for(&request.message, uses) } else { Vec::new() };
        let log_id = peer.appraised.identity().map(|node| node.run.log_id);
        let watched = self.node.witness.watched(&agent.name, &peer.name, log_id);
        let call = Call {
            peer: &peer.appraised,
            challenge: &claim.challenge,
            binding: request.binding,
            message: request.message,
            holder: &agent.keys.identity,
            chain: &chain,
            capability: &request.capability,
            record_id: &request.record_id,
            payload: request.payload.as_deref(),
            parent: admission.as_ref().map(|admission| admission.lineage),
            onward: onward.as_ref().map(Chain::leaf),
            held_size: watched.held.as_ref().map(|held| held.size),
            own_offer,
            trace: self.draft_trace(&facts),
            log_id: self.node.run.log_id,
        };
        let Prepared { bytes, proof, trace, pending } = call.prepare()?;

        let call_id = pending.call_id();
        let entry = event::Call {
            hop: event::Hop {
                call_id,
                proof,
                chain: chain.digest(),
                credential: chain.leaf().digest(),
                trace: Some(signed_trace(&trace)),
                onward_credential: onward.as_ref().map(|onward| json::to_value(onward.leaf())),
            },
            peer_name: peer.name.clone(),
            appraisal: peer.entry,
            continues: admission.map(|admission| admission.call_id),
        };
        let events = delegation.into_iter().chain([Event::Call(Box::new(entry))]).collect();
        let commit = self.submit(vec![Document::from(&*chain)], events)?;
        let released_peer = request.release_peer.then_some(request.peer);
        Ok(async move {
            let index = commit.durable().await?.index;
            claim.keep();
            tracing::debug!(target: CALLS, agent = agent.name, call = %call_id, entry = index, peer = peer.name, "prepared a call");
            released_peer.inspect(|handle| agent.peers.release(handle));
            let handle =
                slot.fill(OpenCall::new(pending, peer.session.clone(), report, watched), limits.task_lifetime.0);
            Ok(Outgoing { handle, bytes, headers, call_id, trace, onward, index })
        })
    }

    fn onward_terms(&self, peer: &Peer, onward: Onward) -> Result<Terms> {
        self.require(Verb::Delegate)?;
        let callee = peer.appraised.identity().ok_or_else(|| {
            Code::ExtensionRequired
                .error(format_args!("an onward credential needs a peer with the extension {}", extension::URI))
        })?;
        self.permitted_terms(callee.identity, onward.scope, onward.lifetime)
    }
}

/// The right to answer a challenge. An offer's own challenge goes back to it if the call is never
/// handed out, so that a failed call can be tried again.
struct ChallengeClaim {
    challenge: String,
    taken_from: Option<Arc<Peer>>,
}

impl ChallengeClaim {
    fn new(peer: &Arc<Peer>, given: Option<String>) -> Result<Self> {
        let offered = &peer.appraised.offer().challenge;
        require!(
            given.as_ref().is_none_or(|given| given.len() <= limits::NAME_BYTES),
            InvalidArgument,
            "the challenge is over the limit of {} bytes",
            limits::NAME_BYTES
        );
        if let Some(challenge) = given.filter(|given| Some(given) != offered.as_ref()) {
            return Ok(Self { challenge, taken_from: None });
        }
        let challenge =
            offered.clone().ok_or_else(|| Reason::Internal.because("an appraised offer has no challenge"))?;
        require!(
            !peer.offer_challenge_used.swap(true, Ordering::SeqCst),
            ChallengeUsed,
            "the offer's challenge has served a call; pass a new challenge from the peer, or shake hands again"
        );
        Ok(Self { challenge, taken_from: Some(peer.clone()) })
    }

    fn keep(mut self) {
        self.taken_from = None;
    }
}

impl Drop for ChallengeClaim {
    fn drop(&mut self) {
        if let Some(peer) = &self.taken_from {
            peer.offer_challenge_used.store(false, Ordering::SeqCst);
        }
    }
}
