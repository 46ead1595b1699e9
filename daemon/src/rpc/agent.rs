use ca2ad_api::v1::{self, agent_service_server::AgentService};
use ca2ad_profile::{chain::Chain, json};
use tonic::{Request, Response};

use super::{
    Api, Reply, a2a,
    convert::{self, missing, parsed, unless_empty},
};
use crate::{
    config::Verb,
    failure::{Failure, Result},
    node::{PeerKey, Subject, Target},
};

#[tonic::async_trait]
impl AgentService for Api {
    async fn describe(&self, request: Request<v1::DescribeRequest>) -> Reply<v1::DescribeResponse> {
        let (client, _) = self.enter(request).await?;
        let description = self.node.access_with_any_verb(&client)?.describe();
        Ok(Response::new(v1::DescribeResponse { agent: Some(convert::description(description)) }))
    }

    async fn verify_chain(&self, request: Request<v1::VerifyChainRequest>) -> Reply<v1::VerifyChainResponse> {
        let (client, request) = self.enter(request).await?;
        let chain = self.node.access(&client, Verb::Verify)?.verify_chain(&read_chain(&request.chain)?)?;
        Ok(Response::new(v1::VerifyChainResponse { chain: Some(convert::chain(&chain)) }))
    }

    async fn install_chain(&self, request: Request<v1::InstallChainRequest>) -> Reply<v1::InstallChainResponse> {
        let (client, request) = self.enter(request).await?;
        self.node.access(&client, Verb::Install)?;
        let chain = read_chain(&request.chain)?;
        let chain = self.blocking(move |node| node.install(&client, &chain).map(|()| chain)).await?;
        Ok(Response::new(v1::InstallChainResponse { chain: Some(convert::chain(&chain)) }))
    }

    async fn uninstall_chain(&self, request: Request<v1::UninstallChainRequest>) -> Reply<v1::UninstallChainResponse> {
        let (client, request) = self.enter(request).await?;
        self.node.access(&client, Verb::Install)?;
        let digest = parsed("chain_digest", &request.chain_digest)?;
        self.blocking(move |node| node.uninstall(&client, digest)).await?;
        Ok(Response::new(v1::UninstallChainResponse {}))
    }

    async fn delegate(&self, request: Request<v1::DelegateRequest>) -> Reply<v1::DelegateResponse> {
        let (client, request) = self.enter(request).await?;
        let (chain, commit) = {
            let access = self.node.access(&client, Verb::Delegate)?;
            let subject = match request.subject.ok_or_else(|| missing("subject_key or peer_name"))? {
                v1::delegate_request::Subject::SubjectKey(key) => Subject::Key(parsed("subject_key", &key)?),
                v1::delegate_request::Subject::PeerName(name) => Subject::Peer(name),
            };
            let (scope, authority) = (request.scope.into_iter().collect(), convert::authority(request.authority)?);
            access.delegate(
                subject,
                scope,
                request.lifetime_seconds,
                authority,
                unless_empty(request.admission).as_deref(),
            )?
        };
        commit.durable().await.map_err(Failure::from)?;
        Ok(Response::new(v1::DelegateResponse { chain: Some(convert::chain(&chain)) }))
    }

    async fn revoke(&self, request: Request<v1::RevokeRequest>) -> Reply<v1::RevokeResponse> {
        let (client, request) = self.enter(request).await?;
        self.node.access(&client, Verb::Revoke)?;
        let target = match request.target.ok_or_else(|| missing("chain or credential_digest"))? {
            v1::revoke_request::Target::Chain(bytes) => Target::LeafOf(read_chain(&bytes)?),
            v1::revoke_request::Target::CredentialDigest(digest) => {
                Target::Issued(parsed("credential_digest", &digest)?)
            }
        };
        let statement = self.blocking(move |node| node.revoke(&client, target)).await?;
        let credential_digest = statement.revoked_digest().to_string();
        Ok(Response::new(v1::RevokeResponse { statement: json::canonical_of(&statement), credential_digest }))
    }

    async fn import_revocations(
        &self,
        request: Request<v1::ImportRevocationsRequest>,
    ) -> Reply<v1::ImportRevocationsResponse> {
        let (client, request) = self.enter(request).await?;
        let added = self.blocking(move |node| node.import_revocations(&client, &request.revocations)).await?;
        Ok(Response::new(v1::ImportRevocationsResponse { added: added as u32 }))
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Reply<v1::ReleaseResponse> {
        let (client, request) = self.enter(request).await?;
        self.node.access_with_any_verb(&client)?.release((!request.all).then_some(&request.handles));
        Ok(Response::new(v1::ReleaseResponse {}))
    }

    async fn get_card(&self, request: Request<v1::GetCardRequest>) -> Reply<v1::GetCardResponse> {
        let (client, _) = self.enter(request).await?;
        Ok(Response::new(v1::GetCardResponse { card: self.node.access_with_any_verb(&client)?.card()? }))
    }

    async fn verify_card(&self, request: Request<v1::VerifyCardRequest>) -> Reply<v1::VerifyCardResponse> {
        let (client, request) = self.enter(request).await?;
        let card = self.node.access_with_any_verb(&client)?.verify_card(&request.peer_name, &request.card)?;
        Ok(Response::new(v1::VerifyCardResponse { card: Some(a2a::card(&card)) }))
    }

    async fn get_secret(&self, request: Request<v1::GetSecretRequest>) -> Reply<v1::GetSecretResponse> {
        let (client, request) = self.enter(request).await?;
        let value = self.node.access(&client, Verb::Secret)?.secret(&request.name)?.to_vec();
        Ok(Response::new(v1::GetSecretResponse { value }))
    }

    async fn find_peer(&self, request: Request<v1::FindPeerRequest>) -> Reply<v1::FindPeerResponse> {
        let (client, request) = self.enter(request).await?;
        let access = self.node.access_with_any_verb(&client)?;
        let key = match request.by.ok_or_else(|| missing("peer_name or client_certificate"))? {
            v1::find_peer_request::By::PeerName(name) => PeerKey::Name(name),
            v1::find_peer_request::By::ClientCertificate(digest) => {
                PeerKey::ClientCertificate(parsed("client_certificate", &digest)?)
            }
        };
        let (peer_name, peer) = access.find_peer(key)?;
        let (card, has_card_keys) = (peer.card.as_ref().map(a2a::card), !peer.card_keys.is_empty());
        Ok(Response::new(v1::FindPeerResponse { peer_name, card, has_card_keys }))
    }
}

fn read_chain(bytes: &[u8]) -> Result<Chain> {
    Ok(Chain::from_file(bytes)?)
}
