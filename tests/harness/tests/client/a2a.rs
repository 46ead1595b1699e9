//! Headers and cards.

use ca2ad_client::{Incoming, Ruling};
use ca2ad_tests::sample_card;

use super::*;

/// An A2A server whose route serves only "search".
struct Server<'a>(&'a Agent);

impl Transport for Server<'_> {
    async fn fetch_offer(&self, nonce: &str) -> Result<Vec<u8>, BoxError> {
        Ok(self.0.offer(nonce).await?)
    }

    async fn send(&self, _: &[u8]) -> Result<Verdict, BoxError> {
        Err("the headers were left out".into())
    }

    async fn send_with_headers(&self, request: &[u8], headers: &[(String, String)]) -> Result<Verdict, BoxError> {
        let incoming = Incoming::new(Binding::A2a, request).headers(headers.to_vec()).capabilities(["search"]);
        match self.0.admit_incoming(incoming).await? {
            Ruling { decision: Decision::Admitted(task), negotiated: Some(negotiated), .. } => {
                Ok(task.reply(format!("{} {}", negotiated.version, negotiated.echo[0].0)).await?)
            }
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn a_call_goes_by_a_fetched_card_and_with_its_headers() {
    let (_pair, planner, researcher) = pair_with(|_, callee| callee.give_card("researcher", &sample_card())).await;
    let card = researcher.card().await.unwrap();
    assert_eq!(planner.verify_card("researcher", card.clone()).await.unwrap().form, "text");
    assert_eq!(planner.start_handshake_with_card("researcher", "").await.unwrap_err().code(), "INVALID_CARD");
    let handshake = planner.start_handshake_with_card("researcher", card).await.unwrap();
    let offer = researcher.offer(&handshake.nonce).await.unwrap();
    let peer = handshake.appraise(offer).await.unwrap();
    let message = r#"{"messageId": "m", "role": "user", "parts": [{"text": "hello"}]}"#;
    let outcome = peer.prepare(task("search").message(message)).await.unwrap().send(&Server(&researcher)).await;
    assert_eq!(outcome.unwrap().accepted().unwrap().reply.unwrap(), b"0.3 X-A2A-Extensions");

    assert_eq!(researcher.negotiate([("a2a-version", "9.9")]).await.unwrap().unwrap_err().code, -32009);
    assert_eq!(planner.peer_named("researcher").await.unwrap().unwrap().card, None);
    assert_eq!(planner.peer_with_certificate(&format!("sha256:{}", "0".repeat(64))).await.unwrap(), None);
}
