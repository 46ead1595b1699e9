use ca2ad_api::v1::{self, payload_service_server::PayloadService, seal_request};
use tonic::{Request, Response};

use super::{Api, Reply, convert::parsed};
use crate::{config::Verb, node::Recipient};

#[tonic::async_trait]
impl PayloadService for Api {
    async fn seal(&self, request: Request<v1::SealRequest>) -> Reply<v1::SealResponse> {
        let (client, request) = self.enter(request).await?;
        let access = self.node.access(&client, Verb::Seal)?;
        let recipient = match request.recipient {
            None => Recipient::Own,
            Some(seal_request::Recipient::Peer(handle)) => Recipient::Peer(handle),
            Some(seal_request::Recipient::UnappraisedChannelKey(key)) => {
                Recipient::Unappraised(parsed("unappraised_channel_key", &key)?)
            }
        };
        Ok(Response::new(v1::SealResponse { sealed: access.seal(recipient, &request.context, &request.plaintext)? }))
    }

    async fn open(&self, request: Request<v1::OpenRequest>) -> Reply<v1::OpenResponse> {
        let (client, request) = self.enter(request).await?;
        let plaintext = self.node.access(&client, Verb::Open)?.open(&request.context, &request.sealed)?;
        Ok(Response::new(v1::OpenResponse { plaintext }))
    }
}
