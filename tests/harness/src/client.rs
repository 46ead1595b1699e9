//! The generated gRPC clients behind one type.

use std::{
    fmt::Debug,
    path::Path,
    sync::{Arc, Mutex},
};

use ca2ad_api::{ERROR_DOMAIN, MAX_MESSAGE_BYTES, v1::*};
use ca2ad_profile::crypto::PublicKey;
use tonic::{
    Status, Streaming,
    transport::{Channel, Endpoint},
};
use tonic_types::StatusExt;

use crate::DEADLINE;

pub type Rpc<T> = Result<T, Fault>;

/// A failed RPC.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// `ErrorInfo.reason`. Empty if the failure did not come from the daemon's own code.
    pub code: String,
    pub grpc: tonic::Code,
    pub message: String,
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN);
        let code = info.map(|info| info.reason).unwrap_or_default();
        Self { code, grpc: status.code(), message: status.message().to_owned() }
    }
}

/// The code of an RPC that must have failed with one.
#[track_caller]
pub fn code<T: Debug>(result: Result<T, impl Into<Fault>>) -> String {
    let fault = result.map_err(Into::into).expect_err("the call should have failed");
    assert!(!fault.code.is_empty(), "the failure has no code: {fault:?}");
    fault.code
}

/// Has a method for each RPC, which fills in an empty `agent`. Clones share a connection.
#[derive(Clone)]
pub struct Client {
    pub agent: String,
    endpoint: Endpoint,
    channel: Arc<Mutex<Option<Channel>>>,
}

impl Client {
    /// Connects at its first call, and names no agent.
    pub fn new(socket: &Path) -> Self {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).expect("a socket's path");
        Self { agent: String::new(), endpoint: endpoint.timeout(DEADLINE), channel: Arc::default() }
    }

    /// The same connection, as another agent.
    pub fn named(&self, agent: &str) -> Self {
        Self { agent: agent.to_owned(), ..self.clone() }
    }

    /// For a generated client of any service.
    pub fn channel(&self) -> Channel {
        self.channel.lock().expect("no holder panics").get_or_insert_with(|| self.endpoint.connect_lazy()).clone()
    }

    /// Has this client and its clones make a new connection for their next call.
    pub fn reconnect(&self) {
        *self.channel.lock().expect("no holder panics") = None;
    }

    pub async fn description(&self) -> AgentDescription {
        let response = self.describe(DescribeRequest::default()).await.expect("Describe answers");
        response.agent.expect("Describe gives the agent")
    }

    /// The agent's identity key.
    pub async fn key(&self) -> PublicKey {
        self.description().await.identity_key.parse().expect("an identity key is hex")
    }

    /// Every entry that matches, oldest first.
    pub async fn entries(&self, filter: EntryFilter) -> Vec<Entry> {
        let mut request = ListEntriesRequest { filter: Some(filter), page_size: 1000, ..Default::default() };
        let mut entries = Vec::new();
        loop {
            let page = self.list_entries(request.clone()).await.expect("ListEntries answers");
            entries.extend(page.entries);
            if page.next_page_token.is_empty() {
                return entries;
            }
            request.page_token = page.next_page_token;
        }
    }
}

macro_rules! rpcs {
    ($($module:ident::$service:ident { $($method:ident($request:ty $(, $agent:ident)?) -> $response:ty;)* })*) => {
        impl Client {
            $($(
                pub async fn $method(&self, request: $request) -> Rpc<$response> {
                    $(
                        let mut request = request;
                        if request.$agent.is_empty() {
                            request.$agent = self.agent.clone();
                        }
                    )?
                    let mut service = $module::$service::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
                    Ok(service.$method(request).await?.into_inner())
                }
            )*)*
        }
    };
}

rpcs! {
    administration_service_client::AdministrationServiceClient {
        apply_document(ApplyDocumentRequest) -> ApplyDocumentResponse;
        open_administration(OpenAdministrationRequest) -> OpenAdministrationResponse;
        administer(AdministerRequest) -> AdministerResponse;
        describe_documents(DescribeDocumentsRequest) -> DescribeDocumentsResponse;
        submit_heartbeat(SubmitHeartbeatRequest) -> SubmitHeartbeatResponse;
    }
    agent_service_client::AgentServiceClient {
        describe(DescribeRequest, agent) -> DescribeResponse;
        verify_chain(VerifyChainRequest, agent) -> VerifyChainResponse;
        install_chain(InstallChainRequest, agent) -> InstallChainResponse;
        uninstall_chain(UninstallChainRequest, agent) -> UninstallChainResponse;
        delegate(DelegateRequest, agent) -> DelegateResponse;
        revoke(RevokeRequest, agent) -> RevokeResponse;
        import_revocations(ImportRevocationsRequest, agent) -> ImportRevocationsResponse;
        release(ReleaseRequest, agent) -> ReleaseResponse;
        get_card(GetCardRequest, agent) -> GetCardResponse;
        verify_card(VerifyCardRequest, agent) -> VerifyCardResponse;
        get_secret(GetSecretRequest, agent) -> GetSecretResponse;
        find_peer(FindPeerRequest, agent) -> FindPeerResponse;
    }
    callee_service_client::CalleeServiceClient {
        offer(OfferRequest, agent) -> OfferResponse;
        issue_challenge(IssueChallengeRequest, agent) -> IssueChallengeResponse;
        negotiate(NegotiateRequest, agent) -> NegotiateResponse;
        admit(AdmitRequest, agent) -> AdmitResponse;
        reply(ReplyRequest, agent) -> ReplyResponse;
        seal_chunk(SealChunkRequest, agent) -> SealChunkResponse;
    }
    caller_service_client::CallerServiceClient {
        start_handshake(StartHandshakeRequest, agent) -> StartHandshakeResponse;
        appraise_offer(AppraiseOfferRequest, agent) -> AppraiseOfferResponse;
        prepare_call(PrepareCallRequest, agent) -> PrepareCallResponse;
        finish_call(FinishCallRequest, agent) -> FinishCallResponse;
        open_chunk(OpenChunkRequest, agent) -> OpenChunkResponse;
    }
    payload_service_client::PayloadServiceClient {
        seal(SealRequest, agent) -> SealResponse;
        open(OpenRequest, agent) -> OpenResponse;
    }
    payment_service_client::PaymentServiceClient {
        describe_payments(DescribePaymentsRequest, agent) -> DescribePaymentsResponse;
        check_send(CheckSendRequest, agent) -> CheckSendResponse;
        check_request(CheckRequestRequest, agent) -> CheckRequestResponse;
        check_reply(CheckReplyRequest, agent) -> CheckReplyResponse;
        check_reply_part(CheckReplyPartRequest, agent) -> CheckReplyPartResponse;
        sign_cart(SignCartRequest, agent) -> SignCartResponse;
        sign_checkout(SignCheckoutRequest, agent) -> SignCheckoutResponse;
        close_mandates(CloseMandatesRequest, agent) -> CloseMandatesResponse;
        settle(SettleRequest, agent) -> SettleResponse;
        sign_receipt(SignReceiptRequest, agent) -> SignReceiptResponse;
        list_budgets(ListBudgetsRequest, agent) -> ListBudgetsResponse;
    }
    ledger_service_client::LedgerServiceClient {
        append_trace(AppendTraceRequest, agent) -> AppendTraceResponse;
        get_entry(GetEntryRequest, agent) -> GetEntryResponse;
        list_entries(ListEntriesRequest, agent) -> ListEntriesResponse;
        follow_entries(FollowEntriesRequest, agent) -> Streaming<FollowEntriesResponse>;
        prove_inclusion(ProveInclusionRequest, agent) -> ProveInclusionResponse;
        prove_consistency(ProveConsistencyRequest, agent) -> ProveConsistencyResponse;
        read_batch(ReadBatchRequest) -> ReadBatchResponse;
        export(ExportRequest) -> Streaming<ExportResponse>;
    }
    node_service_client::NodeServiceClient {
        status(StatusRequest) -> StatusResponse;
        reload(ReloadRequest) -> ReloadResponse;
        rekey(RekeyRequest) -> RekeyResponse;
        rotate_identity(RotateIdentityRequest, agent) -> RotateIdentityResponse;
        reset_clock(ResetClockRequest) -> ResetClockResponse;
        seal_segment(SealSegmentRequest) -> SealSegmentResponse;
        archive_segment(ArchiveSegmentRequest) -> ArchiveSegmentResponse;
        get_metrics(GetMetricsRequest) -> GetMetricsResponse;
        get_evidence(GetEvidenceRequest) -> GetEvidenceResponse;
        add_collateral(AddCollateralRequest) -> AddCollateralResponse;
    }
}
