//! A caller's handshake, and what it demands of the offer that answers it (P-6).

use std::sync::{Arc, atomic::AtomicBool};

use ca2ad_a2a::card::Terms;
use ca2ad_ledger::event::{self, AppraisedOffer, Event};
use ca2ad_profile::{
    Code,
    crypto::{ChannelSecret, Digest, random, random_id},
    extension::{self, resumption::Greeting},
    offer::{Appraised, Expected, Offer, Role},
    text::quoted,
};

use super::{
    Access,
    session::{Plan, Session},
};
use crate::{
    attestation::{Backing, Judge, Judged},
    config::PeerConfig,
    failure::{Reason, Result},
};

pub(super) struct Handshake {
    peer_name: String,
    nonce: String,
    plan: Plan,
    /// Those of a card that came with the handshake.
    fetched: Terms,
}

/// What a peer's handle stands for.
pub(super) struct Peer {
    pub name: String,
    pub appraised: Appraised,
    /// The leaf hash of the appraisal's entry.
    pub entry: Digest,
    pub session: Arc<Session>,
    pub offer_challenge_used: AtomicBool,
}

/// An appraisal that is on disk.
pub struct AppraisedPeer {
    pub handle: String,
    pub appraised: Appraised,
    /// The config named the key that signed the offer.
    pub pinned: bool,
    pub resumed: bool,
}

impl<'a> Access<'a> {
    /// The future gives the handle and the nonce.
    pub fn start_handshake(
        &self,
        peer_name: String,
        card: &[u8],
    ) -> Result<impl Future<Output = (String, String)> + use<'a>> {
        let config = self.peer_config(&peer_name)?;
        let mut fetched = if card.is_empty() { Terms::default() } else { self.verify_card(&peer_name, card)?.terms };
        // Each replica's card names that replica, and another may answer. The config still pins who.
        fetched.identity.take_if(|named| !config.replicas.is_empty() && config.pins(*named));
        let needs_reports = config.evidence_policy.is_some() || (config.mutual && self.node.guest.is_some());
        let pinned = config.sole_identity();
        let (clock, agent, limits) = (&self.node.clock, self.agent.clone(), self.limits());
        let slot = agent.handshakes.reserve(limits.handles)?;
        Ok(async move {
            let (plan, nonce) = if needs_reports {
                let plan = agent.sessions.plan(&peer_name, clock.now()).await;
                let session = plan.resumes.as_deref();
                let greeting = Greeting {
                    random: random(),
                    time_ms: clock.now_ms(),
                    caller: agent.keys.identity.public(),
                    resumes: session.and_then(|session| session.node),
                    renews: session.is_some() && plan.wants_evidence(),
                    caller_channel_key: session.and_then(|session| session.own_key.as_ref()).map(ChannelSecret::public),
                };
                let callee = pinned.or(session.and_then(|session| session.identity));
                (plan, greeting.to_nonce(&agent.keys.identity, callee))
            } else {
                (Plan::default(), random_id())
            };
            (
                slot.fill(Handshake { peer_name, nonce: nonce.clone(), plan, fetched }, limits.challenge_lifetime.0),
                nonce,
            )
        })
    }

    pub fn appraise(
        &self,
        handshake: &str,
        offer: &[u8],
    ) -> Result<impl Future<Output = Result<AppraisedPeer>> + use<>> {
        let (agent, limits) = (self.agent.clone(), self.limits());
        let slot = agent.peers.reserve(limits.handles)?;
        self.room()?;
        let handshake = agent.handshakes.take(handshake)?;
        let (name, config) = (handshake.peer_name.clone(), self.peer_config(&handshake.peer_name)?);
        let (appraised, judged) =
            self.judge_offer(&handshake, config, offer).map_err(|error| error.context(format_args!("peer {name}")))?;

        let node = appraised.identity().map(|node| node.digest(appraised.channel_key()));
        let resumed = judged.as_ref().is_some_and(Judged::resumed);
        // A software peer's offer is whole every time, so only our own key has anything to resume.
        let goes_on = resumed || (judged.is_none() && !handshake.plan.wants_evidence());
        let continued = handshake
            .plan
            .resumes
            .clone()
            .filter(|session| goes_on && session.node == node && session.backing.is_some() == resumed);
        let (backing, documents) = judged.map(|judged| (judged.backing, judged.documents)).unzip();
        let pinned = config.is_pinned();
        let appraisal = event::Appraisal {
            peer_name: name.clone(),
            pinned,
            appraised: appraised_offer(&appraised, backing.as_deref()),
        };
        let commit = self.submit_after_use(documents.unwrap_or_default(), vec![Event::Appraisal(appraisal)])?;

        let is_new = continued.is_none();
        let new = || {
            Arc::new(Session::new(
                &appraised,
                backing,
                config.mutual,
                limits.resumption_lifetime.0,
                self.node.clock.now(),
            ))
        };
        let session = continued.unwrap_or_else(new);
        Ok(async move {
            let entry = commit.durable().await?.hash;
            session.hear(appraised.retention().map(|retention| {
                // What remains is said of the key in the greeting, and a new session has another.
                if is_new { extension::resumption::Retention { remaining: 0, ..retention } } else { retention }
            }));
            if is_new {
                agent.sessions.settle(&name, session.clone());
            }
            // Only now, so that those who wait for its turn to end find the session.
            drop(handshake);
            let lifetime = limits.peer_lifetime.0;
            let lifetime = if session.backing.is_some() { lifetime.min(session.remaining()) } else { lifetime };
            let peer = Peer {
                name,
                appraised: appraised.clone(),
                entry,
                session,
                offer_challenge_used: AtomicBool::new(false),
            };
            Ok(AppraisedPeer { handle: slot.fill(peer, lifetime), appraised, pinned, resumed })
        })
    }

    fn judge_offer(
        &self,
        handshake: &Handshake,
        config: &PeerConfig,
        offer: &[u8],
    ) -> ca2ad_profile::Result<(Appraised, Option<Judged>)> {
        let kept = |offer: &Offer| {
            let node = offer.signer()?.digest(offer.channel_key);
            let is_kept = |session: &&Arc<Session>| session.node == Some(node) && !session.remaining().is_zero();
            handshake.plan.resumes.as_ref().filter(is_kept)?.backing.clone()
        };
        let judge = Judge::new(
            ("evidence_policy", config.evidence_policy.as_ref().map(|policy| &policy.rules)),
            &self.live.collateral,
            self.node.clock.now(),
            &kept,
        );
        let expected =
            Expected { role: Role::Callee, nonce: &handshake.nonce, at_least: config.assurance, verifier: &judge };
        let appraised = Offer::from_bytes(offer)?.appraise(&expected)?;
        check_demands(&appraised, config)?;
        // Both, since a fetched card may be an old one that someone replays.
        for terms in config.card.iter().map(|card| &card.terms).chain([&handshake.fetched]) {
            terms.check(&appraised)?;
        }
        Ok((appraised.without_evidence(), judge.into_judged()))
    }

    /// An appraised peer, unless the wall clock has jumped past what its appraisal rests on.
    pub(super) fn peer(&self, handle: &str) -> Result<Arc<Peer>> {
        let peer = self.agent.peers.get(handle)?;
        let is_valid = peer.session.backing.as_ref().is_none_or(|backing| self.node.clock.now() <= backing.valid_until);
        crate::failure::require!(is_valid, UnknownHandle, "the collateral behind the peer's appraisal has expired");
        Ok(peer)
    }

    pub(super) fn peer_config(&self, name: &str) -> Result<&PeerConfig> {
        self.agent.config.peers.get(name).ok_or_else(|| {
            Reason::UnknownPeer.because(format_args!(
                "the config gives the agent {} no peer {}",
                self.agent.name,
                quoted(name)
            ))
        })
    }
}

fn check_demands(appraised: &Appraised, config: &PeerConfig) -> ca2ad_profile::Result<()> {
    let refuse = |cause: std::fmt::Arguments<'_>| Err(Code::AttestationFailed.error(cause));
    if appraised.offer().challenge.is_none() {
        return refuse(format_args!("the offer has no challenge"));
    }
    let Some(node) = appraised.identity() else {
        if config.require_extension {
            return refuse(format_args!("the offer is not signed under {}, which the config requires", extension::URI));
        }
        return Ok(());
    };
    if config.is_pinned() && !config.pins(node.identity) {
        let pinned = config.sole_identity().map_or_else(|| "other replicas".to_owned(), |key| key.to_string());
        return refuse(format_args!("the offer is signed by {}, and the config pins {pinned}", node.identity));
    }
    if config.config_digests.as_ref().is_some_and(|allowed| !allowed.contains(&node.config_digest)) {
        return refuse(format_args!("it runs the config {}, which config_digests does not list", node.config_digest));
    }
    Ok(())
}

pub(super) fn appraised_offer(appraised: &Appraised, backing: Option<&Backing>) -> AppraisedOffer {
    AppraisedOffer {
        assurance: appraised.assurance(),
        offer: appraised.offer().to_value_without_evidence(),
        evidence: backing.map(|backing| backing.evidence.clone()),
    }
}
