//! `ca2actl` against whoever may be on the path. A secret must reach only the guest that was appraised.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use ca2ad_admin::{
    CHALLENGE_PATH,
    request::{Invitation, Request},
};
use ca2ad_api::v1::{admin_reply::Answer, admin_request::Ask};
use ca2ad_profile::{crypto::ChannelSecret, offer};
use ca2ad_tests::Firmware;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::TcpListener;

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Trick {
    None,
    /// Shows evidence that the true guest made for another request.
    OldEvidence,
    OtherImage,
    NoEvidence,
    /// Lets the true guest be appraised, and then offers a channel key of its own.
    SwapsKey,
    /// Drops the secret, and makes up an answer.
    ForgesReply,
    /// Drops the secret, and answers with this code in the clear.
    Says(&'static str),
}

/// A guest and its gateway in one.
struct Mock {
    trick: Trick,
    administrator: PublicKey,
    firmware: Firmware,
    channel: ChannelSecret,
    secret: Option<Vec<u8>>,
}

impl Mock {
    fn answer(&mut self, path: &str, body: &[u8]) -> (u16, Vec<u8>) {
        let log_id = LogId([7; 16]);
        if path == CHALLENGE_PATH {
            return (200, Invitation { log_id, channel_key: self.channel.public(), challenge: "c".into() }.to_bytes());
        }
        let request = Request::verify(body, self.administrator).unwrap();
        let (content, exchange) = request.open(log_id, &self.channel).unwrap();
        let answer = match (AdminRequest::decode(&content[..]).unwrap().ask.unwrap(), self.trick) {
            (Ask::Attest(_), Trick::NoEvidence) => Answer::Attest(AttestResponse::default()),
            (Ask::Attest(_), trick) => Answer::Attest(self.attest(trick, exchange.report_data)),
            (_, Trick::Says(code)) => return (400, json!({"error": {"code": code, "message": ""}}).to_string().into()),
            (Ask::DeliverSecret(delivered), Trick::ForgesReply) => {
                self.secret = Some(delivered.value);
                let answer = Some(Answer::DeliverSecret(DeliverSecretResponse { entry_index: 1 }));
                return (200, AdminReply { answer }.encode_to_vec());
            }
            (Ask::DeliverSecret(delivered), _) => {
                self.secret = Some(delivered.value);
                Answer::DeliverSecret(DeliverSecretResponse { entry_index: 1 })
            }
            (other, _) => panic!("unexpected: {other:?}"),
        };
        (200, exchange.seal_reply(&AdminReply { answer: Some(answer) }.encode_to_vec()))
    }

    fn attest(&mut self, trick: Trick, mut report_data: [u8; 64]) -> AttestResponse {
        match (trick, &mut self.firmware) {
            (Trick::OldEvidence, _) => report_data = [1; 64],
            (Trick::OtherImage, Firmware::Tdx(guest)) => guest.quote.body.mrtd = [1; 48],
            (Trick::SwapsKey, _) => self.channel = ChannelSecret::generate(),
            _ => {}
        }
        let members =
            [(offer::RAW_EVIDENCE, self.firmware.sign(report_data)), (offer::COLLATERAL, self.firmware.collateral())];
        AttestResponse { platform: "tdx".into(), members: members.map(|(name, bytes)| (name.to_owned(), bytes)).into() }
    }
}

/// Delivers a secret to the mock under the true guest's policy. Returns the result, and whether the mock could read it.
async fn deliver(trick: Trick) -> (Result<Value, Fault>, bool) {
    let (world, firmware) = (World::start().await, Firmware::tdx());
    world.write("policy.toml", firmware.policy());
    world.write("value", "the key");
    let (administrator, channel) = (world.administrator.key.public(), ChannelSecret::generate());
    let mock = Arc::new(Mutex::new(Mock { trick, administrator, firmware, channel, secret: None }));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, served) = (listener.local_addr().unwrap(), mock.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mock = served.clone();
            let service = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
                let mock = mock.clone();
                async move {
                    let (head, body) = request.into_parts();
                    let body = body.collect().await.unwrap().to_bytes();
                    let (status, answer) = mock.lock().unwrap().answer(head.uri.path(), &body);
                    Ok::<_, Infallible>(
                        hyper::Response::builder().status(status).body(Full::new(Bytes::from(answer))).unwrap(),
                    )
                }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    let line =
        format!("secret http://{address} --key admin.key --policy policy.toml --agent one --name key --file value");
    let result = world.relay.admin(&line).await;
    let has_secret = mock.lock().unwrap().secret.as_deref() == Some(b"the key");
    (result, has_secret)
}

async fn assert_withheld(trick: Trick, code: &str, cause: &str) {
    let (result, has_secret) = deliver(trick).await;
    assert!(!has_secret);
    refused(result, code, cause);
}

#[tokio::test]
async fn the_appraised_guest_gets_the_secret() {
    let (result, has_secret) = deliver(Trick::None).await;
    assert!(has_secret && result.is_ok(), "{result:?}");
}

#[tokio::test]
async fn evidence_for_another_request_gets_nothing() {
    assert_withheld(Trick::OldEvidence, "ATTESTATION_FAILED", "0101").await;
}

#[tokio::test]
async fn another_image_gets_nothing() {
    assert_withheld(Trick::OtherImage, "ATTESTATION_FAILED", "measurement").await;
}

#[tokio::test]
async fn a_node_without_evidence_gets_nothing() {
    assert_withheld(Trick::NoEvidence, "ATTESTATION_FAILED", "software mode").await;
}

#[tokio::test]
async fn a_key_that_appears_after_the_appraisal_gets_nothing() {
    assert_withheld(Trick::SwapsKey, "GUEST_CHANGED", "nothing more was sent").await;
}

#[tokio::test]
async fn an_answer_that_the_guest_did_not_seal_is_not_believed() {
    assert_eq!(code(deliver(Trick::ForgesReply).await.0), "RESPONSE_AUTHENTICATION_FAILED");
}

#[tokio::test]
async fn a_gateway_cannot_pick_a_code_that_passes_for_success_or_ends_the_program_quietly() {
    for said in ["DOCUMENT_REPLAYED", "CLOSED_PIPE", "USAGE"] {
        assert_withheld(Trick::Says(said), "UNEXPECTED_ANSWER", "the gateway says").await;
    }
}
