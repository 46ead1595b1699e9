//! A root, a planner, a caller and a callee, with ways to make honest and dishonest requests.

use ca2ad_profile::{
    Code, Error, Result,
    chain::{Chain, DEFAULT_MAX_DEPTH, Moment, SignatureCache, Trust, VerifiedChain},
    challenge::Challenges,
    credential::{Credential, Scope, Terms},
    crypto::{ChannelSecret, Digest, PublicKey, SecretKey, SigningKey},
    extension::identity::{LogId, NodeIdentity, Run},
    holder::Commitment,
    inbound::{Admitted, Callee, Decision, Denial, Requirement},
    json,
    message::{Binding, Request},
    offer::{Appraised, Assurance, EvidenceVerifier, Expected, NoVerifier, Offer, Role},
    outbound::{Call, Lineage, Prepared},
    policy::Policy,
    possession::Transcript,
    revocation::{RevocationCheck, RevocationSet},
    sealed::OpenedBoxes,
    trace::{self, Draft, Facts, Runtime},
    verdict::Responder,
};
use serde_json::{Value, json};

pub const NOW: u64 = 1_800_000_000;
pub const NONCE: &str = "the caller's nonce";
pub const PAYLOAD: &[u8] = b"the quarterly figures";
pub const LOG: LogId = LogId([7; 16]);

pub struct Agent {
    pub key: SigningKey,
    pub channel: ChannelSecret,
    pub challenges: Challenges,
    pub policy: Policy,
    pub roots: Vec<PublicKey>,
    pub max_depth: u64,
    pub revoked: RevocationSet,
    pub require_attestation: Requirement,
    pub require_extension: bool,
    pub verifier: Box<dyn EvidenceVerifier>,
    pub now: u64,
    opened_boxes: OpenedBoxes,
    cache: SignatureCache,
}

impl Agent {
    /// Serves `read` and `audit`.
    pub fn trusting(root: &SigningKey) -> Self {
        Self {
            key: SigningKey::generate(),
            channel: ChannelSecret::generate(),
            challenges: Challenges::new(SecretKey::generate()),
            policy: Policy::allow_list(scope(&["audit", "read"])),
            roots: vec![root.public()],
            max_depth: DEFAULT_MAX_DEPTH,
            revoked: RevocationSet::default(),
            require_attestation: Requirement::None,
            require_extension: false,
            verifier: Box::new(NoVerifier),
            now: NOW,
            opened_boxes: OpenedBoxes::default(),
            cache: SignatureCache::default(),
        }
    }

    pub fn sign_offer(&self, offer: Offer) -> Offer {
        let run = Run { log_id: LOG, log_key: self.key.public(), boot_entry: Digest::of(b"boot") };
        let node =
            NodeIdentity { identity: self.key.public(), run, config_digest: Digest::of(b"config"), receipts: true };
        node.sign(offer, &self.key)
    }

    /// Without our extension, as the reference answers.
    pub fn unsigned_offer(&self) -> Offer {
        let challenge = Some(self.challenges.issue(NOW + 60));
        Offer { challenge, ..Offer::software(self.channel.public(), NONCE, Role::Callee) }
    }

    pub fn decide(&self, bytes: &[u8], binding: Binding) -> (Decision, Responder) {
        let revocations = RevocationCheck { known: Some(&self.revoked), ..RevocationCheck::default() };
        let (at, cache) = (Moment::Live(self.now), Some(&self.cache));
        let callee = Callee {
            capabilities: &[],
            identity: self.key.public(),
            channel: &self.channel,
            trust: Trust { roots: &self.roots, max_depth: self.max_depth, at, revocations, cache },
            challenges: &self.challenges,
            challenge_time: self.now,
            opened_boxes: &self.opened_boxes,
            policy: &self.policy,
            require_attestation: self.require_attestation,
            require_extension: self.require_extension,
            verifier: &*self.verifier,
        };
        callee.decide(bytes, binding)
    }

    #[track_caller]
    pub fn admits(&self, bytes: &[u8]) -> Admitted {
        match self.decide(bytes, Binding::A2a).0 {
            Decision::Admitted(admitted) => *admitted,
            other => panic!("expected an admission, got {}", describe(&other)),
        }
    }

    /// Refuses with a record.
    #[track_caller]
    pub fn denies(&self, bytes: &[u8], code: Code) -> Denial {
        match self.decide(bytes, Binding::A2a).0 {
            Decision::Denied(denial) if denial.error.code == code && denial.hop.record.is_denial() => *denial,
            other => panic!("expected a denial with {code:?}, got {}", describe(&other)),
        }
    }

    /// Refuses without a record.
    #[track_caller]
    pub fn rejects(&self, bytes: &[u8], code: Code) -> Error {
        match self.decide(bytes, Binding::A2a).0 {
            Decision::Rejected(error) if error.code == code => error,
            other => panic!("expected a rejection with {code:?}, got {}", describe(&other)),
        }
    }
}

fn describe(decision: &Decision) -> String {
    match decision {
        Decision::Plain => "plain A2A".to_owned(),
        Decision::Rejected(error) => format!("the rejection {error:?}"),
        Decision::Denied(denial) => format!("the denial {:?}", denial.error),
        Decision::Admitted(_) => "an admission".to_owned(),
    }
}

/// How a call is made.
#[derive(Clone)]
pub struct Plan<'a> {
    pub extension: bool,
    pub mutual: bool,
    pub binding: Binding,
    pub capability: &'a str,
    pub record_id: &'a str,
    pub payload: Option<&'a [u8]>,
    pub message: Option<Value>,
    pub onward: Option<&'a Credential>,
    pub parent: Option<Lineage>,
}

pub const EXTENDED: Plan<'static> = Plan {
    extension: true,
    mutual: false,
    binding: Binding::A2a,
    capability: "read",
    record_id: "record",
    payload: Some(PAYLOAD),
    message: None,
    onward: None,
    parent: None,
};
/// The profile alone, as with a reference peer.
pub const BASIC: Plan<'static> = Plan { extension: false, ..EXTENDED };

impl Plan<'_> {
    pub fn call(self, caller: &Agent, chain: &Chain, callee: &Agent) -> Result<Prepared> {
        let offer = callee.unsigned_offer();
        let offer = if self.extension { callee.sign_offer(offer) } else { offer };
        self.answer(caller, chain, offer)
    }

    pub fn answer(self, caller: &Agent, chain: &Chain, offer: Offer) -> Result<Prepared> {
        let peer = appraise(&offer.to_value())?;
        let challenge = peer.offer().challenge.as_deref().unwrap();
        let own = Offer::software(caller.channel.public(), challenge, Role::Caller);
        let own = if self.extension { caller.sign_offer(own) } else { own };
        let (subject, runtime) = (trace::did_of(caller.key.public()), Runtime::software("test"));
        let call = Call {
            peer: &peer,
            challenge,
            binding: self.binding,
            message: self.message.unwrap_or_else(|| json!({})),
            holder: &caller.key,
            chain: &verify(chain)?,
            capability: self.capability,
            record_id: self.record_id,
            payload: self.payload,
            parent: self.parent,
            onward: self.onward,
            held_size: None,
            own_offer: self.mutual.then_some((own, &caller.channel)),
            trace: Draft {
                issued_at: NOW,
                subject: &subject,
                runtime: &runtime,
                policy: caller.policy.digest(),
                facts: &facts(),
            },
            log_id: LOG,
        };
        call.prepare()
    }
}

pub struct World {
    pub root: SigningKey,
    pub planner: Agent,
    pub caller: Agent,
    pub callee: Agent,
    /// From the root to the planner: `admin`, `read` and `write`.
    pub grant: Chain,
    /// And on to the caller: `read` and `write`.
    pub chain: Chain,
}

impl World {
    pub fn new() -> Self {
        let root = SigningKey::generate();
        let [planner, caller, callee] = [(); 3].map(|()| Agent::trusting(&root));
        let grant = Chain::issue(&root, terms(&planner.key, &["admin", "read", "write"])).unwrap();
        let chain = grant.delegate(&planner.key, terms(&caller.key, &["read", "write"])).unwrap();
        Self { root, planner, caller, callee, grant, chain }
    }

    pub fn call(&self, plan: Plan<'_>) -> Prepared {
        plan.call(&self.caller, &self.chain, &self.callee).unwrap()
    }

    pub fn request(&self, plan: Plan<'_>) -> Request {
        parse_request(&self.call(plan).bytes)
    }

    /// The request as someone on the path can change it.
    pub fn tampered(&self, plan: Plan<'_>, change: impl FnOnce(&mut Request)) -> Vec<u8> {
        let mut request = self.request(plan);
        change(&mut request);
        to_bytes(&request)
    }

    /// The request as its own caller can change it, with new proofs.
    pub fn dishonest(&self, plan: Plan<'_>, change: impl FnOnce(&mut Request)) -> Vec<u8> {
        self.tampered(plan, |request| {
            change(request);
            prove(request, &self.caller, &self.callee);
        })
    }
}

/// Replaces the request's holder proof and any proof of possession.
pub fn prove(request: &mut Request, holder: &Agent, audience: &Agent) {
    let commitment = Commitment {
        audience: audience.channel.public(),
        leaf: request.chain.leaf(),
        requested_capability: &request.requested_capability,
        record_id: &request.record_id,
        parent_record_hash: request.parent_record_hash.as_deref(),
        sealed_payload: request.sealed_payload.as_deref(),
        caller_channel_key: request.caller_offer.as_ref().map(|offer| offer.channel_key),
    };
    let (proof, _) = commitment.sign(&holder.key, &request.holder_proof.as_ref().unwrap().challenge);
    if let (Some(possession), Some(key)) = (&mut request.caller_possession, proof.body.caller_channel_key) {
        *possession = Transcript::new(&proof, key).prove(&holder.channel).unwrap();
    }
    request.holder_proof = Some(proof.to_wire());
}

pub fn parse_request(bytes: &[u8]) -> Request {
    Request::extract(&mut serde_json::from_slice(bytes).unwrap(), Binding::A2a).unwrap().unwrap()
}

pub fn to_bytes(request: &Request) -> Vec<u8> {
    let mut message = json!({});
    request.attach_to(&mut message, Binding::A2a).unwrap();
    json::to_bytes(&message)
}

pub fn appraise(offer: &Value) -> Result<Appraised> {
    let expected = Expected { role: Role::Callee, nonce: NONCE, at_least: Assurance::Software, verifier: &NoVerifier };
    Offer::from_bytes(&json::to_bytes(offer))?.appraise(&expected)
}

pub fn facts() -> Facts {
    let [model_provider, model_id, data_class] = ["example", "model-1", "internal"].map(str::to_owned);
    Facts { model_provider, model_id, data_class, ..Facts::default() }
}

pub fn scope(capabilities: &[&str]) -> Scope {
    capabilities.iter().map(|&capability| capability.to_owned()).collect()
}

pub fn terms(subject: &SigningKey, capabilities: &[&str]) -> Terms {
    Terms { subject: subject.public(), scope: scope(capabilities), not_before: None, not_after: None }
}

pub fn trust(roots: &[PublicKey]) -> Trust<'_> {
    let revocations = RevocationCheck::default();
    Trust { roots, max_depth: DEFAULT_MAX_DEPTH, at: Moment::Live(NOW), revocations, cache: None }
}

/// Under its own root.
pub fn verify(chain: &Chain) -> Result<VerifiedChain> {
    chain.verify(&trust(&[chain.root_key()]))
}

/// The value with the members of `changes` set.
pub fn with(mut value: Value, changes: Value) -> Value {
    value.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    value
}

/// The credential with changes that no honest issuer would make, and a good signature.
pub fn reissue(credential: &Credential, issuer: &SigningKey, changes: Value) -> Credential {
    let changed = with(with(json::to_value(credential), json!({"issuer": issuer.public()})), changes);
    let signature = issuer.sign(Credential::from_value(&changed).unwrap().signed_bytes());
    Credential::from_value(&with(changed, json!({"signature": signature}))).unwrap()
}

pub fn chain_of(credentials: &[&Credential]) -> Chain {
    Chain::from_values(&credentials.iter().map(json::to_value).collect::<Vec<_>>()).unwrap()
}

/// `cause` is part of the message, and tells apart checks that share a code.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, code: Code, cause: &str) {
    let Err(error) = result else { panic!("expected {code:?} for {cause:?}, and it passed") };
    assert!(error.code == code && error.message.contains(cause), "expected {code:?} for {cause:?}, got {error:?}");
}
