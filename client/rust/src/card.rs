//! The agent's signed Agent Card, and its peers' cards.

use ca2ad_api::v1::{self, agent_service_client::AgentServiceClient as AgentClient, find_peer_request::By};

use crate::{Agent, Error, Result, agent::rpc};

/// An Agent Card that one of a peer's pinned keys signed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifiedCard {
    /// Exactly the JSON that was signed. Act on this, and not on the card as it came.
    pub payload: Vec<u8>,
    /// How the payload was derived: `text`, `sdk-1` or `sdk-0.3`.
    pub form: String,
    /// Top-level members of the card that are not empty, and that the payload lacks.
    pub unsigned_members: Vec<String>,
}

/// A peer of the daemon's config.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KnownPeer {
    /// Its name there.
    pub name: String,
    /// The card that the config loads for it.
    pub card: Option<VerifiedCard>,
    /// The config pins a key for its cards, so one that [`Agent::verify_card`] refuses must not be used.
    pub has_card_keys: bool,
}

impl Agent {
    /// The body for `GET /.well-known/agent-card.json`: the config's card with the agent's declarations, signed. It
    /// serves 1.0 and 0.3 readers. Fails with `NOT_FOUND` if the config names no card.
    pub async fn card(&self) -> Result<Vec<u8>> {
        Ok(rpc!(self, AgentClient::get_card, GetCardRequest {}).await?.card)
    }

    /// Checks a fetched card under the keys that the config pins for `peer`. Fails with `INVALID_CARD`.
    pub async fn verify_card(&self, peer: &str, card: impl Into<Vec<u8>>) -> Result<VerifiedCard> {
        let (peer_name, card) = (peer.to_owned(), card.into());
        let answer = rpc!(self, AgentClient::verify_card, VerifyCardRequest { peer_name, card }).await?;
        answer.card.map(VerifiedCard::read).ok_or_else(|| Error::missing("card"))
    }

    /// The peer of this name, such as an [`Admission::peer_name`](crate::Admission::peer_name).
    pub async fn peer_named(&self, name: &str) -> Result<Option<KnownPeer>> {
        self.find_peer(By::PeerName(name.to_owned())).await
    }

    /// The peer whose TLS client certificate has this `sha256:` digest of its DER. You vouch that the client proved
    /// that it holds the key.
    pub async fn peer_with_certificate(&self, digest: &str) -> Result<Option<KnownPeer>> {
        self.find_peer(By::ClientCertificate(digest.to_owned())).await
    }

    async fn find_peer(&self, by: By) -> Result<Option<KnownPeer>> {
        match rpc!(self, AgentClient::find_peer, FindPeerRequest { by: Some(by) }).await {
            Ok(v1::FindPeerResponse { peer_name, card, has_card_keys }) => {
                Ok(Some(KnownPeer { name: peer_name, card: card.map(VerifiedCard::read), has_card_keys }))
            }
            Err(error) if error.code() == "UNKNOWN_PEER" => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl VerifiedCard {
    fn read(v1::VerifiedCard { payload, form, unsigned_members }: v1::VerifiedCard) -> Self {
        Self { payload, form, unsigned_members }
    }
}
