use ca2ad_api::v1::{self, caller_service_server::CallerService, finish_call_response::Outcome};
use ca2ad_profile::{crypto::random_id, json, limits, offer::Assurance};
use tonic::{Request, Response};

use super::{
    Api, Reply, a2a,
    convert::{self, unless_empty},
};
use crate::{
    config::Verb,
    failure::Result,
    node::{AppraisedPeer, CallRequest, Finished, Onward},
};

#[tonic::async_trait]
impl CallerService for Api {
    async fn start_handshake(&self, request: Request<v1::StartHandshakeRequest>) -> Reply<v1::StartHandshakeResponse> {
        let (client, request) = self.enter(request).await?;
        let planned = self.node.access(&client, Verb::Call)?.start_handshake(request.peer_name, &request.card)?;
        let (handshake, nonce) = planned.await;
        Ok(Response::new(v1::StartHandshakeResponse { handshake, nonce }))
    }

    async fn appraise_offer(&self, request: Request<v1::AppraiseOfferRequest>) -> Reply<v1::AppraiseOfferResponse> {
        let (client, request) = self.enter(request).await?;
        let recorded = self.node.access(&client, Verb::Call)?.appraise(&request.handshake, &request.offer)?;
        let AppraisedPeer { handle, appraised, pinned, resumed } = recorded.await?;
        let offer = appraised.offer();
        Ok(Response::new(v1::AppraiseOfferResponse {
            peer: handle,
            platform: offer.platform.clone(),
            measurement: if appraised.assurance() == Assurance::Software {
                String::new()
            } else {
                offer.measurement.clone()
            },
            resumed,
            assurance: convert::assurance(Some(appraised.assurance())),
            channel_key: appraised.channel_key().to_string(),
            identity: appraised.identity().map(|node| v1::PeerIdentity {
                identity_key: node.identity.to_string(),
                pinned,
                log_id: node.run.log_id.uri(),
                config_digest: node.config_digest.to_string(),
            }),
        }))
    }

    async fn prepare_call(&self, request: Request<v1::PrepareCallRequest>) -> Reply<v1::PrepareCallResponse> {
        let (client, mut request) = self.enter(request).await?;
        let (opening, request) = {
            let access = self.node.access(&client, Verb::Call)?;
            let challenge = unless_empty(std::mem::take(&mut request.challenge));
            let request = call_request(request)?;
            (access.open_call(&request.peer, challenge)?, request)
        };
        let opening = opening.await?;
        let recorded = self.node.access(&client, Verb::Call)?.prepare(request, opening)?;
        let outgoing = recorded.await?;
        Ok(Response::new(v1::PrepareCallResponse {
            call: outgoing.handle,
            message: outgoing.bytes,
            headers: a2a::headers(outgoing.headers),
            call_id: outgoing.call_id.to_string(),
            trace_record: json::canonical_of(outgoing.trace.value()),
            onward_chain: outgoing.onward.as_ref().map(convert::chain),
            entry_index: outgoing.index,
        }))
    }

    async fn finish_call(&self, request: Request<v1::FinishCallRequest>) -> Reply<v1::FinishCallResponse> {
        let (client, request) = self.enter(request).await?;
        // A status out of range is the peer's fault, like any other that is not a verdict's.
        let response =
            request.verdict.map(|verdict| (verdict.http_status.try_into().unwrap_or(u16::MAX), verdict.body));
        let recorded = self.node.access(&client, Verb::Call)?.finish(request.call, response, request.expect_chunks)?;
        let Finished { answer, index, alarm } = recorded.await?;
        Ok(Response::new(v1::FinishCallResponse {
            outcome: Some(match answer.refusal {
                Some((code, message)) => Outcome::Refused(v1::CallRefused { code, message }),
                None => Outcome::Accepted(v1::CallAccepted { reply: answer.reply }),
            }),
            authenticated: answer.authenticated,
            record: answer.record.as_ref().map(convert::link_record),
            receipt: answer.receipt.as_ref().map(json::to_bytes).unwrap_or_default(),
            entry_index: index,
            alarm: alarm.unwrap_or_default(),
        }))
    }

    async fn open_chunk(&self, request: Request<v1::OpenChunkRequest>) -> Reply<v1::OpenChunkResponse> {
        let (client, request) = self.enter(request).await?;
        let (plaintext, last) = self.node.access(&client, Verb::Call)?.open_chunk(&request.call, &request.chunk)?;
        Ok(Response::new(v1::OpenChunkResponse { plaintext, last }))
    }
}

fn call_request(request: v1::PrepareCallRequest) -> Result<CallRequest> {
    let message: &[u8] = if request.message.is_empty() { b"{}" } else { &request.message };
    Ok(CallRequest {
        message: json::parse(message, limits::MESSAGE_BYTES).map_err(|error| error.context("message"))?,
        binding: convert::binding(request.binding())?,
        peer: request.peer,
        capability: unless_empty(request.capability).ok_or_else(|| convert::missing("capability"))?,
        payload: request.payload,
        facts: convert::facts(request.trace)?,
        authority: convert::authority(request.authority)?,
        onward: request
            .onward
            .map(|onward| Onward { scope: onward.scope.into_iter().collect(), lifetime: onward.lifetime_seconds }),
        admission: unless_empty(request.admission),
        record_id: unless_empty(request.record_id).unwrap_or_else(random_id),
        release_peer: request.release_peer,
    })
}
