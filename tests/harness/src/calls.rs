//! Carries bytes between two agents, as their HTTP layers would.

use ca2ad_api::v1::{admit_response::Decision, *};
use ca2ad_profile::chain::Chain;
use serde_json::json;

use crate::{Client, Node, Root, Rpc};

/// Two nodes. `planner` holds a chain for "search" and "write" and has pinned `researcher`, which
/// trusts that chain's root and serves "search" only.
pub struct Pair {
    pub root: Root,
    pub chain: Chain,
    pub planner: Client,
    pub researcher: Client,
    pub caller: Node,
    pub callee: Node,
}

impl Pair {
    pub async fn start() -> Self {
        Self::start_with(|_, _| {}).await
    }

    /// `adjust` gets the caller's node and the callee's before they start.
    pub async fn start_with(adjust: impl FnOnce(&mut Node, &mut Node)) -> Self {
        let root = Root::generate();
        let mut caller = Node::new(json!({"planner": {"trusted_roots": [root.public()]}}));
        let mut callee = Node::new(json!({"researcher": {"trusted_roots": [root.public()], "allow": ["search"]}}));
        adjust(&mut caller, &mut callee);
        tokio::join!(caller.start(), callee.start());
        let (planner, researcher) = (caller.client("planner"), callee.client("researcher"));
        caller.pin("planner", &researcher).await;
        let chain = root.issue(planner.key().await, &["search", "write"]);
        planner.install(&chain).await.expect("the planner's chain installs");
        Self { root, chain, planner, researcher, caller, callee }
    }
}

/// The four steps of a call that was admitted and answered.
#[derive(Debug)]
pub struct Exchange {
    pub appraised: AppraiseOfferResponse,
    pub prepared: PrepareCallResponse,
    pub admitted: Admitted,
    pub finished: FinishCallResponse,
}

/// Makes a call that must be admitted. The callee seals `reply`, if there is one, and keeps its admission.
pub async fn call(caller: &Client, callee: &Client, request: PrepareCallRequest, reply: Option<&[u8]>) -> Exchange {
    let appraised = caller.appraise(callee).await.expect("the callee's offer appraises");
    let binding = request.binding();
    let request = PrepareCallRequest { peer: appraised.peer.clone(), ..request };
    let prepared = caller.prepare_call(request).await.expect("the call is prepared");
    let admitted = match callee.decide(binding, &prepared.message).await.expect("Admit answers") {
        Decision::Admitted(admitted) => admitted,
        other => panic!("the call was not admitted: {other:?}"),
    };
    let mut verdict = admitted.verdict.clone();
    if let Some(reply) = reply {
        let request =
            ReplyRequest { admission: admitted.admission.clone(), plaintext: reply.to_vec(), ..Default::default() };
        verdict = callee.reply(request).await.expect("the reply is sealed").verdict;
    }
    let finished = caller.finish(&prepared, verdict).await.expect("the verdict verifies");
    Exchange { appraised, prepared, admitted, finished }
}

/// A request in the reference's binding, which lacks only its peer.
pub fn task(capability: &str, payload: &[u8]) -> PrepareCallRequest {
    PrepareCallRequest {
        binding: Binding::Reference.into(),
        capability: capability.to_owned(),
        payload: Some(payload.to_vec()),
        trace: Some(facts()),
        ..Default::default()
    }
}

/// The least that a TRACE record needs.
pub fn facts() -> TraceFacts {
    TraceFacts {
        model_provider: "example".to_owned(),
        model_id: "example-1".to_owned(),
        data_class: "confidential".to_owned(),
        ..Default::default()
    }
}

/// The steps of a call, one at a time. A peer's name in the config is its agent's name.
impl Client {
    pub async fn install(&self, chain: &Chain) -> Rpc<InstallChainResponse> {
        self.install_chain(InstallChainRequest { chain: chain.to_bytes().to_vec(), ..Default::default() }).await
    }

    /// StartHandshake, the peer's Offer, then AppraiseOffer.
    pub async fn appraise(&self, peer: &Client) -> Rpc<AppraiseOfferResponse> {
        let start = StartHandshakeRequest { peer_name: peer.agent.clone(), ..Default::default() };
        let StartHandshakeResponse { handshake, nonce } = self.start_handshake(start).await?;
        let offer = peer.offer(OfferRequest { nonce, ..Default::default() }).await?.offer;
        self.appraise_offer(AppraiseOfferRequest { handshake, offer, ..Default::default() }).await
    }

    /// Appraises the peer afresh and prepares this one call to it.
    pub async fn prepare(&self, peer: &Client, request: PrepareCallRequest) -> Rpc<PrepareCallResponse> {
        let peer = self.appraise(peer).await?.peer;
        self.prepare_call(PrepareCallRequest { peer, release_peer: true, ..request }).await
    }

    /// Admit.
    pub async fn decide(&self, binding: Binding, message: &[u8]) -> Rpc<Decision> {
        let request = AdmitRequest { binding: binding.into(), message: message.to_vec(), ..Default::default() };
        Ok(self.admit(request).await?.decision.expect("Admit gives a decision"))
    }

    /// FinishCall, with no chunks to follow.
    pub async fn finish(&self, prepared: &PrepareCallResponse, verdict: Option<Verdict>) -> Rpc<FinishCallResponse> {
        self.finish_call(FinishCallRequest { call: prepared.call.clone(), verdict, ..Default::default() }).await
    }
}

/// Each agent calls the next and passes "search" on. `record_id` names a hop by its number. Returns the call ids.
pub async fn pass_along(agents: &[Client], record_id: impl Fn(usize) -> String) -> Vec<String> {
    let (mut admission, mut calls) = (String::new(), Vec::new());
    for (hop, pair) in agents.windows(2).enumerate() {
        let onward = Some(Onward { scope: vec!["search".into()], lifetime_seconds: 3600 });
        let request = PrepareCallRequest { admission, onward, record_id: record_id(hop), ..task("search", b"x") };
        let admitted = call(&pair[0], &pair[1], request, None).await.admitted;
        admission = admitted.admission;
        calls.push(admitted.call_id);
    }
    calls
}
