//! A caller's handshake, and what it demands of the offer that answers it (P-6).

use std::sync::atomic::AtomicBool;

use ca2ad_ledger::event::{self, AppraisedOffer, Event};
use ca2ad_profile::{
    Code,
    crypto::{ChannelSecret, Digest, random_id},
    extension,
    offer::{Appraised, Expected, Offer, Role},
    text::quoted,
};

use super::Access;
use crate::{
    config::PeerConfig,
    failure::{Reason, Result},
};

pub(super) struct Handshake {
    peer_name: String,
    nonce: String,
}

/// What a peer's handle stands for.
pub(super) struct Peer {
    pub name: String,
    pub appraised: Appraised,
    /// The leaf hash of the appraisal's entry.
    pub entry: Digest,
    /// The key that our own offers attest, if the config asks for mutual attestation.
    pub own_key: Option<ChannelSecret>,
    pub offer_challenge_used: AtomicBool,
}

impl Access<'_> {
    /// Returns the handle and the nonce.
    pub fn start_handshake(&self, peer_name: &str) -> Result<(String, String)> {
        self.peer_config(peer_name)?;
        let (limits, nonce) = (self.limits(), random_id());
        let handshake = Handshake { peer_name: peer_name.to_owned(), nonce: nonce.clone() };
        Ok((self.agent.handshakes.reserve(limits.handles)?.fill(handshake, limits.challenge_lifetime.0), nonce))
    }

    /// Once the appraisal is on disk, the future gives its handle and whether the config pinned the peer.
    pub fn appraise(
        &self,
        handshake: &str,
        offer: &[u8],
    ) -> Result<impl Future<Output = Result<(String, Appraised, bool)>> + use<>> {
        let limits = self.limits();
        let slot = self.agent.peers.reserve(limits.handles)?;
        let handshake = self.agent.handshakes.take(handshake)?;
        let (name, config) = (handshake.peer_name.clone(), self.peer_config(&handshake.peer_name)?);
        let verifier = self.node.attestation.verifier();
        let expected = Expected { role: Role::Callee, nonce: &handshake.nonce, at_least: config.assurance, verifier };
        let appraised = Offer::from_bytes(offer)
            .and_then(|offer| offer.appraise(&expected))
            .and_then(|appraised| check_demands(&appraised, config).map(|()| appraised))
            .map_err(|error| error.context(format_args!("peer {name}")))?;

        let (pinned, own_key) = (config.identity.is_some(), config.mutual.then(ChannelSecret::generate));
        let appraisal = event::Appraisal { peer_name: name.clone(), pinned, appraised: appraised_offer(&appraised) };
        let commit = self.submit_after_use(Vec::new(), vec![Event::Appraisal(appraisal)])?;
        Ok(async move {
            let entry = commit.durable().await?.hash;
            let peer = Peer {
                name,
                appraised: appraised.clone(),
                entry,
                own_key,
                offer_challenge_used: AtomicBool::new(false),
            };
            Ok((slot.fill(peer, limits.peer_lifetime.0), appraised, pinned))
        })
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
    if let Some(pinned) = config.identity.filter(|pinned| *pinned != node.identity) {
        return refuse(format_args!("the offer is signed by {}, and the config pins {pinned}", node.identity));
    }
    if config.config_digests.as_ref().is_some_and(|allowed| !allowed.contains(&node.config_digest)) {
        return refuse(format_args!("it runs the config {}, which config_digests does not list", node.config_digest));
    }
    Ok(())
}

pub(super) fn appraised_offer(appraised: &Appraised) -> AppraisedOffer {
    AppraisedOffer { assurance: appraised.assurance(), offer: appraised.offer().to_value() }
}
