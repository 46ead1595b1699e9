//! The agent's own card, and those of its peers (P-2).

use ca2ad_a2a::card::{self, Measurement, Terms, VerifiedCard};
use ca2ad_ap2::binding;
use ca2ad_profile::{crypto::Digest, extension, inbound::Requirement, message};
use serde_json::{Value, json};

use super::{Access, Agent, Live};
use crate::{
    config::PeerConfig,
    failure::{Reason, Result, require},
};

pub enum PeerKey {
    Name(String),
    ClientCertificate(Digest),
}

impl Live {
    /// The entries for `capabilities.extensions`. The reference warns of any other parameter in the profile's.
    pub(super) fn declarations(&self, agent: &Agent) -> Vec<Value> {
        // The profile has no word for simulated evidence, and "hardware" would be a lie.
        let demand = match agent.config.require_caller_attestation {
            Requirement::Simulated => Requirement::Any,
            demand => demand,
        };
        let measurements = self
            .stature
            .evidence
            .iter()
            .map(|own| Measurement { platform: own.view().platform.to_string(), measurement: own.measurement() });
        let terms = Terms { identity: Some(agent.keys.identity.public()), measurements: measurements.collect() };
        let own = [
            json!({"uri": message::URI, "required": false, "params": {"require_caller_attestation": demand}}),
            json!({"uri": extension::URI, "required": agent.config.require_extension, "params": terms}),
        ];
        let ap2 =
            agent.config.payments.iter().map(|payments| binding::card_entry(&payments.extension, &payments.roles));
        own.into_iter().chain(ap2).collect()
    }
}

impl Access<'_> {
    pub fn card(&self) -> Result<Vec<u8>> {
        let agent = &self.agent;
        let none = || Reason::NotFound.because(format_args!("the config gives the agent {} no card", agent.name));
        let template = agent.config.card.as_ref().ok_or_else(none)?;
        Ok(template.sign(&self.live.declarations(agent), &agent.keys.identity))
    }

    pub fn verify_card(&self, peer: &str, card: &[u8]) -> Result<VerifiedCard> {
        let keys = &self.peer_config(peer)?.card_keys;
        require!(!keys.is_empty(), InvalidCard, "the config gives the peer {peer} no card_keys or identity");
        card::verify(card, keys).map_err(|cause| Reason::InvalidCard.because(format_args!("peer {peer}: {cause}")))
    }

    pub fn find_peer(&self, key: PeerKey) -> Result<(String, &PeerConfig)> {
        match key {
            PeerKey::Name(name) => self.peer_config(&name).map(|peer| (name, peer)),
            PeerKey::ClientCertificate(digest) => {
                let found = self.agent.config.peers.iter().find(|(_, peer)| peer.client_certificates.contains(&digest));
                let none = || Reason::UnknownPeer.because(format_args!("no peer has the client certificate {digest}"));
                found.map(|(name, peer)| (name.clone(), peer)).ok_or_else(none)
            }
        }
    }
}
