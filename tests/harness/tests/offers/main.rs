//! A real daemon judges the offers of a peer that the test plays. The daemon is software, so this needs no FUSE.

mod cards;
mod collateral;
mod refusals;
mod resumption;

use std::fs;

use ca2ad_api::v1::{admit_response::Decision, *};
use ca2ad_profile::{
    chain::Chain,
    json,
    offer::{Offer, Role},
};
use ca2ad_tests::{Client, Firmware, Mimic, Node, Root};
use serde_json::{Value, json};

/// An agent that calls, and is called by, guests that pass the policy of one honest guest.
struct Judge {
    root: Root,
    agent: Client,
    node: Node,
}

/// Whether the appraisal was resumed, or the reason for the refusal.
type Verdict = Result<bool, String>;

const ROLES: [Role; 2] = [Role::Callee, Role::Caller];

impl Judge {
    async fn of(honest: &Firmware) -> Self {
        Self::with(honest, |_| {}).await
    }

    async fn with(honest: &Firmware, adjust: impl FnOnce(&mut Value)) -> Self {
        let root = Root::generate();
        let mut node = Node::new(json!({"judge": {
            "trusted_roots": [root.public()],
            "allow": ["search"],
            "require_caller_attestation": "simulated",
            "caller_evidence_policy": "policy.toml",
            "peers": {"peer": {"assurance": "simulated", "evidence_policy": "policy.toml"}},
        }}));
        fs::write(node.path("policy.toml"), honest.policy()).unwrap();
        adjust(&mut node.config);
        node.start().await;
        Self { root, agent: node.client("judge"), node }
    }

    /// The peer plays `role`, and `make` gets the nonce to answer.
    async fn hear(&self, role: Role, peer: &Mimic, make: impl FnOnce(&str) -> Offer) -> Verdict {
        match role {
            Role::Callee => self.appraise(make).await.map(|appraised| appraised.resumed),
            Role::Caller => self.admit(peer, &self.chain(peer), make).await,
        }
    }

    async fn hear_evidence(&self, role: Role, peer: &Mimic) -> Verdict {
        self.hear(role, peer, |nonce| peer.offer(nonce, role)).await
    }

    async fn hear_resumption(&self, role: Role, peer: &Mimic) -> Verdict {
        self.hear(role, peer, |nonce| peer.sign(peer.claim(nonce, role))).await
    }

    async fn handshake(&self) -> StartHandshakeResponse {
        let request = StartHandshakeRequest { peer_name: "peer".into(), ..Default::default() };
        self.agent.start_handshake(request).await.unwrap()
    }

    /// A refusal gives no handle to seal to, and no entry.
    async fn appraise(&self, make: impl FnOnce(&str) -> Offer) -> Result<AppraiseOfferResponse, String> {
        let (before, StartHandshakeResponse { handshake, nonce }) =
            (self.count("appraisal").await, self.handshake().await);
        let offer = json::to_bytes(&make(&nonce).to_value());
        let result = self.agent.appraise_offer(AppraiseOfferRequest { handshake, offer, ..Default::default() }).await;
        assert_eq!(self.count("appraisal").await - before, usize::from(result.is_ok()));
        result.map_err(|fault| {
            assert_eq!(fault.code, "ATTESTATION_FAILED", "{fault:?}");
            fault.message
        })
    }

    /// A refusal gives no payload, and is recorded.
    async fn admit(&self, peer: &Mimic, chain: &Chain, make: impl FnOnce(&str) -> Offer) -> Verdict {
        let theirs = self.agent.offer(OfferRequest { nonce: "nonce".into(), ..Default::default() }).await.unwrap();
        let theirs = Offer::from_bytes(&theirs.offer).unwrap();
        let own = make(theirs.challenge.as_ref().unwrap());
        let resumes = own.evidence.is_empty();
        match self.agent.decide(Binding::Reference, &peer.request(chain, theirs, own)).await.unwrap() {
            Decision::Admitted(admitted) => {
                assert_eq!(admitted.payload.as_deref(), Some(Mimic::PAYLOAD));
                Ok(resumes)
            }
            Decision::Refused(refused) => {
                assert_eq!((refused.code.as_str(), refused.recorded.is_some()), ("ATTESTATION_FAILED", true));
                Err(refused.message)
            }
            Decision::Plain(_) => panic!("the request was taken for plain A2A"),
        }
    }

    fn chain(&self, peer: &Mimic) -> Chain {
        self.root.issue(peer.key.public(), &["search"])
    }

    async fn count(&self, kind: &str) -> usize {
        self.agent.entries(EntryFilter { kinds: vec![kind.into()], ..Default::default() }).await.len()
    }

    async fn add(&self, collateral: Vec<u8>) -> ca2ad_tests::Rpc<AddCollateralResponse> {
        self.agent.add_collateral(AddCollateralRequest { collateral }).await
    }
}

fn both_platforms() -> [Firmware; 2] {
    [Firmware::snp(), Firmware::tdx()]
}

fn changed(
    firmware: &Firmware,
    snp: impl FnOnce(&mut ca2ad_sim::snp::Guest),
    tdx: impl FnOnce(&mut ca2ad_sim::tdx::Guest),
) -> Firmware {
    let mut firmware = firmware.clone();
    match &mut firmware {
        Firmware::Snp(guest) => snp(guest),
        Firmware::Tdx(guest) => tdx(guest),
    }
    firmware
}

#[track_caller]
fn assert_refused(verdict: Verdict, cause: &str) {
    assert!(verdict.as_ref().is_err_and(|message| message.contains(cause)), "expected {cause:?}, got {verdict:?}");
}
