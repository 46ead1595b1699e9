use std::sync::Arc;

use ca2ad_admin::request::Exchange;
use ca2ad_api::v1::{
    self, admin_reply::Answer, admin_request::Ask, administration_service_server::AdministrationService,
};
use prost::Message;
use tokio::sync::{Mutex, Semaphore};
use tonic::{Request, Response};
use zeroize::Zeroizing;

use super::{Api, Reply, ledger, node, status::codes_of, uid_of};
use crate::{
    failure::{Reason, Result, overloaded},
    node::{Authorized, DocumentsHeld, Node},
};

const WAITING_BYTES: usize = 16 << 20;

/// Anyone can send what the gateway relays, so it is parsed one at a time, and little of it waits.
#[derive(Clone)]
pub(super) struct Queue {
    room: Arc<Semaphore>,
    turn: Arc<Mutex<()>>,
}

impl Default for Queue {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(WAITING_BYTES)), turn: Arc::default() }
    }
}

#[tonic::async_trait]
impl AdministrationService for Api {
    async fn apply_document(&self, request: Request<v1::ApplyDocumentRequest>) -> Reply<v1::ApplyDocumentResponse> {
        let (uid, document) = (uid_of(&request)?, request.into_inner().document);
        let entry_index = self.in_turn(document, move |node, bytes| node.apply_relayed_document(uid, bytes)).await?;
        Ok(Response::new(v1::ApplyDocumentResponse { entry_index }))
    }

    async fn open_administration(
        &self,
        request: Request<v1::OpenAdministrationRequest>,
    ) -> Reply<v1::OpenAdministrationResponse> {
        let invitation = self.node.invite_administrator(uid_of(&request)?)?.to_bytes();
        Ok(Response::new(v1::OpenAdministrationResponse { invitation }))
    }

    async fn administer(&self, request: Request<v1::AdministerRequest>) -> Reply<v1::AdministerResponse> {
        let (uid, request) = (uid_of(&request)?, request.into_inner().request);
        let (authorized, content, exchange) =
            self.in_turn(request, move |node, bytes| node.open_request(uid, bytes)).await?;
        let answer = self.answer(authorized, &content, &exchange).await.unwrap_or_else(|failure| {
            Answer::Refusal(v1::AdminRefusal { code: codes_of(failure.reason).1.to_owned(), message: failure.message })
        });
        let reply = exchange.seal_reply(&v1::AdminReply { answer: Some(answer) }.encode_to_vec());
        Ok(Response::new(v1::AdministerResponse { reply }))
    }

    async fn describe_documents(
        &self,
        request: Request<v1::DescribeDocumentsRequest>,
    ) -> Reply<v1::DescribeDocumentsResponse> {
        let DocumentsHeld { administrator, serials, heartbeat_request, is_stale } =
            self.node.documents_held(uid_of(&request)?)?;
        Ok(Response::new(v1::DescribeDocumentsResponse {
            administrator_key: administrator.to_string(),
            serials: serials.into_iter().map(|(target, serial)| (target.to_string(), serial)).collect(),
            heartbeat_request: heartbeat_request.map(|request| request.to_bytes()).unwrap_or_default(),
            stale: is_stale,
        }))
    }

    /// It skips the queue, which strangers could fill through the gateway until the node went stale.
    async fn submit_heartbeat(
        &self,
        request: Request<v1::SubmitHeartbeatRequest>,
    ) -> Reply<v1::SubmitHeartbeatResponse> {
        let (uid, heartbeat) = (uid_of(&request)?, request.into_inner().heartbeat);
        self.blocking(move |node| node.take_heartbeat(uid, &heartbeat)).await?;
        Ok(Response::new(v1::SubmitHeartbeatResponse {}))
    }
}

impl Api {
    async fn in_turn<T: Send + 'static>(
        &self,
        bytes: Vec<u8>,
        work: impl FnOnce(&Node, &[u8]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Queue { room, turn } = self.strangers.clone();
        let room = room.try_acquire_many_owned(bytes.len().try_into().unwrap_or(u32::MAX));
        let room = room.map_err(|_| overloaded("", "administration", "too much is waiting to be verified"))?;
        let turn = turn.lock_owned().await;
        self.blocking(move |node| {
            let _held = (room, turn);
            work(node, &bytes)
        })
        .await
    }

    async fn answer(&self, authorized: Authorized, content: &[u8], exchange: &Exchange) -> Result<Answer> {
        let ask = v1::AdminRequest::decode(content).ok().and_then(|request| request.ask);
        Ok(match ask.ok_or_else(|| Reason::InvalidArgument.because("this release does not know what is asked"))? {
            Ask::Attest(_) => {
                let attested = self.node.attest_request(authorized, exchange).await?;
                Answer::Attest(attested.map_or_else(Default::default, |(platform, members)| v1::AttestResponse {
                    platform: platform.to_string(),
                    members: members.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).collect(),
                }))
            }
            Ask::Status(_) => Answer::Status(node::status(self.node.status_for_administrator(authorized))),
            Ask::ApplyDocument(v1::ApplyDocumentRequest { document }) => {
                let entry_index = self.blocking(move |node| node.apply_document(authorized, &document)).await?;
                Answer::ApplyDocument(v1::ApplyDocumentResponse { entry_index })
            }
            Ask::DeliverSecret(v1::DeliverSecretRequest { agent, name, value }) => {
                let value = Zeroizing::new(value);
                let entry_index = self.blocking(move |node| node.deliver_secret(authorized, &agent, &name, value));
                Answer::DeliverSecret(v1::DeliverSecretResponse { entry_index: entry_index.await? })
            }
            Ask::ReadEntries(v1::ReadEntriesRequest { start_index, end_index }) => {
                let page = self.blocking(move |node| node.read_entries(authorized, start_index, end_index)).await?;
                Answer::ReadEntries(v1::ReadEntriesResponse { entries: page.into_iter().map(ledger::held).collect() })
            }
            Ask::RotateIdentity(v1::RotateIdentityRequest { agent }) => {
                let rotated = self.blocking(move |node| node.admin_by_request(authorized).rotate(&agent)).await?;
                Answer::RotateIdentity(node::rotated(rotated))
            }
        })
    }
}
