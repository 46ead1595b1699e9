//! A request's way in: who sends it, for which agent, and when its turn comes.

use std::{ops::Deref, sync::Arc};

use ca2ad_api::v1;
use parking_lot::Mutex;
use tonic::Request;

use super::{Api, uid_of};
use crate::{
    failure::{Failure, Result, overloaded},
    node::Client,
    shares::{Hold, Place, Work},
};

/// A client whose request is in progress. Move it into any work that goes on if the client leaves.
pub(super) struct Visit {
    client: Client,
    _place: Place,
    _received: Option<Received>,
}

/// What a request's body holds of its uid's share.
#[derive(Clone)]
pub struct Received {
    pub held: Arc<Mutex<Hold>>,
    pub limit: usize,
}

impl Received {
    pub fn refuse(&self) -> Failure {
        let cause = format_args!("the uid's requests in progress and unread replies are at their {} bytes", self.limit);
        overloaded("", "request_bytes", cause)
    }
}

impl Api {
    pub(super) async fn enter<T: ForAgent>(&self, mut request: Request<T>) -> Result<(Visit, T)> {
        let (uid, received) = (uid_of(&request)?, request.extensions_mut().remove::<Received>());
        let mut message = request.into_inner();
        let client = Client { uid, agent: message.take_agent() };
        let (share, limits) = self.node.share_of(&client);
        let place = self.node.shares.enter(&share, T::WORK, message.encoded_len(), &limits).await;
        // Otherwise one agent's flood would use up the rate of its uid's other agents.
        let place = place.inspect_err(|_| self.node.shares.of_uid(uid).rate.lock().add(-1.0))?;
        // Small requests can all get in before the first of their large replies is made.
        let is_over = |received: &&Received| !received.held.lock().is_still_within(received.limit);
        if let (Work::New | Work::Blocking, Some(received)) = (T::WORK, received.as_ref().filter(is_over)) {
            return Err(received.refuse());
        }
        Ok((Visit { client, _place: place, _received: received }, message))
    }
}

impl Visit {
    pub fn naming(mut self, agent: String) -> Self {
        self.client.agent = agent;
        self
    }
}

impl Deref for Visit {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// A request that may name an agent.
pub(super) trait ForAgent: prost::Message {
    const WORK: Work;

    fn take_agent(&mut self) -> String;
}

impl ForAgent for v1::ReadBatchRequest {
    const WORK: Work = Work::Blocking;

    fn take_agent(&mut self) -> String {
        String::new()
    }
}

macro_rules! for_agent {
    ($($work:ident { $($request:ident)* })*) => {$($(
        impl ForAgent for v1::$request {
            const WORK: Work = Work::$work;

            fn take_agent(&mut self) -> String {
                std::mem::take(&mut self.agent)
            }
        }
    )*)*};
}

// A payment call blocks too, but only one of an agent's at a time.
for_agent! {
    New {
        DescribePaymentsRequest CheckSendRequest CheckRequestRequest
        SignCartRequest SignCheckoutRequest CloseMandatesRequest SignReceiptRequest ListBudgetsRequest
        DescribeRequest VerifyChainRequest DelegateRequest OfferRequest IssueChallengeRequest AdmitRequest
        StartHandshakeRequest AppraiseOfferRequest PrepareCallRequest SealRequest OpenRequest FollowEntriesRequest
        NegotiateRequest GetCardRequest VerifyCardRequest FindPeerRequest GetSecretRequest
    }
    Blocking {
        InstallChainRequest AppendTraceRequest GetEntryRequest ListEntriesRequest
        ProveInclusionRequest ProveConsistencyRequest
    }
    Closing {
        ReleaseRequest ReplyRequest SealChunkRequest FinishCallRequest OpenChunkRequest CheckReplyRequest
        CheckReplyPartRequest SettleRequest
    }
    Revoking { RevokeRequest ImportRevocationsRequest UninstallChainRequest }
}
