use ca2ad_a2a::Fault;
use ca2ad_api::v1::{self, admit_response::Decision, callee_service_server::CalleeService, negotiate_response};
use ca2ad_profile::{Error, json};
use tonic::{Request, Response};

use super::{Api, Reply, a2a, convert};
use crate::{
    config::Verb,
    node::{self, Admitted, Incoming, Ruling},
};

#[tonic::async_trait]
impl CalleeService for Api {
    async fn offer(&self, request: Request<v1::OfferRequest>) -> Reply<v1::OfferResponse> {
        let (client, request) = self.enter(request).await?;
        let offer = self.node.access(&client, Verb::Offer)?.offer(&request.nonce)?;
        let offer = offer.await?;
        Ok(Response::new(v1::OfferResponse { offer: json::to_bytes(&offer.to_value()) }))
    }

    async fn issue_challenge(&self, request: Request<v1::IssueChallengeRequest>) -> Reply<v1::IssueChallengeResponse> {
        let (client, _) = self.enter(request).await?;
        let challenge = self.node.access(&client, Verb::Offer)?.issue_challenge();
        Ok(Response::new(v1::IssueChallengeResponse { challenge }))
    }

    async fn negotiate(&self, request: Request<v1::NegotiateRequest>) -> Reply<v1::NegotiateResponse> {
        let (client, request) = self.enter(request).await?;
        let result = match self.node.access(&client, Verb::Admit)?.negotiate(&a2a::read_headers(request.headers)) {
            Ok(negotiated) => negotiate_response::Result::Negotiated(a2a::negotiated(negotiated)),
            Err(fault) => negotiate_response::Result::Error(a2a::error(fault)),
        };
        Ok(Response::new(v1::NegotiateResponse { result: Some(result) }))
    }

    async fn admit(&self, request: Request<v1::AdmitRequest>) -> Reply<v1::AdmitResponse> {
        let (client, request) = self.enter(request).await?;
        let mut unrecorded = self.node.access(&client, Verb::Admit)?.admit(&Incoming {
            binding: convert::binding(request.binding())?,
            message: request.message,
            a2a: request.a2a.map(a2a::context),
            capabilities: request.capabilities,
        })?;
        let negotiated = unrecorded.negotiated.take().map(a2a::negotiated);
        let decision = match unrecorded.recorded().await? {
            Ruling::Plain => Decision::Plain(v1::PlainA2a {}),
            Ruling::Rejected { error, fault, response } => refused(error, fault, response, None),
            Ruling::Denied { denial, index, response } => {
                let record = Some(convert::link_record(&denial.hop.record));
                let recorded =
                    v1::RecordedRefusal { call_id: denial.hop.call_id.to_string(), record, entry_index: index };
                refused(denial.error, None, response, Some(recorded))
            }
            Ruling::Admitted(task) => admitted(*task),
        };
        Ok(Response::new(v1::AdmitResponse { decision: Some(decision), negotiated }))
    }

    async fn reply(&self, request: Request<v1::ReplyRequest>) -> Reply<v1::ReplyResponse> {
        let (client, request) = self.enter(request).await?;
        let response =
            self.node.access(&client, Verb::Admit)?.reply(&request.admission, &request.plaintext, request.release)?;
        Ok(Response::new(v1::ReplyResponse { verdict: convert::verdict(response) }))
    }

    async fn seal_chunk(&self, request: Request<v1::SealChunkRequest>) -> Reply<v1::SealChunkResponse> {
        let (client, request) = self.enter(request).await?;
        let chunk =
            self.node.access(&client, Verb::Admit)?.seal_chunk(&request.admission, &request.plaintext, request.last)?;
        Ok(Response::new(v1::SealChunkResponse { chunk }))
    }
}

fn refused(
    error: Error,
    fault: Option<Fault>,
    response: node::Response,
    recorded: Option<v1::RecordedRefusal>,
) -> Decision {
    Decision::Refused(v1::Refused {
        code: error.code.name().to_owned(),
        message: error.message,
        verdict: convert::verdict(response),
        recorded,
        a2a_error: fault.map(a2a::error),
    })
}

fn admitted(task: Admitted) -> Decision {
    let hop = task.hop;
    Decision::Admitted(v1::Admitted {
        admission: task.handle,
        payload: task.payload,
        has_unauthenticated_parts: task.has_unauthenticated_parts,
        caller: hop.proof.body.subject.to_string(),
        caller_assurance: convert::assurance(hop.caller.map(|caller| caller.assurance())),
        capability: hop.proof.body.requested_capability,
        effective_scope: hop.effective_scope.into_iter().collect(),
        call_id: hop.call_id.to_string(),
        root: hop.chain.root_key().to_string(),
        chain_digest: hop.chain.digest().to_string(),
        onward_chain: task.onward.as_ref().map(convert::chain),
        record: Some(convert::link_record(&hop.record)),
        entry_index: task.index,
        verdict: convert::verdict(task.response),
        can_seal_reply: task.can_seal_reply,
        peer_name: task.peer_name.unwrap_or_default(),
    })
}
