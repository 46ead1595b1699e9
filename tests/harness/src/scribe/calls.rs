//! A scribe's calls, made and decided by the code that a daemon uses.

use std::sync::LazyLock;

use ca2ad_ledger::event::{self, AppraisedOffer, CallResult, DocumentType, Event, SignedTrace};
use ca2ad_profile::{
    chain::{Chain, Moment, SignatureCache, Trust},
    credential::Credential,
    crypto::{Digest, PublicKey, random_id},
    extension::identity::NodeIdentity,
    inbound::{Callee, Decision, Requirement},
    json,
    message::Binding,
    offer::{Assurance, Expected, NoVerifier, Offer, Role},
    outbound::{Call, Lineage},
    revocation::RevocationCheck,
    trace::{self, Draft, Facts, Runtime, TraceRecord},
};
use serde_json::{Value, json};

use super::Scribe;

static SIGNATURES: LazyLock<SignatureCache> = LazyLock::new(SignatureCache::default);

/// What a caller asks for.
#[derive(Clone)]
pub struct Ask {
    pub chain: Chain,
    pub capability: String,
    pub record_id: String,
    pub parent: Option<Lineage>,
    /// The call that the caller's entry says it continues.
    pub continues: Option<Digest>,
    pub onward: Option<Credential>,
    pub runtime: Runtime,
    /// If false, the callee's offer is not signed, as the reference's is not.
    pub extension: bool,
}

/// A request, and the caller's entry for it.
pub struct Sent {
    pub bytes: Vec<u8>,
    pub hop: event::Hop,
    pub chain: Chain,
}

/// The callee's entry, and its receipt.
#[derive(Clone)]
pub struct Decided {
    pub entry: event::Decision,
    pub receipt: Option<Value>,
}

impl Ask {
    pub fn new(chain: &Chain, capability: &str) -> Self {
        let (chain, capability, runtime) = (chain.clone(), capability.to_owned(), Runtime::software("scribe"));
        Self {
            chain,
            capability,
            record_id: random_id(),
            parent: None,
            continues: None,
            onward: None,
            runtime,
            extension: true,
        }
    }

    #[must_use]
    pub fn continuing(self, parent: &Decided) -> Self {
        let event::Decision { hop, link, .. } = &parent.entry;
        let lineage = Lineage { link: link.hash, trace: hop.trace.as_ref().map(|trace| trace.hash) };
        Self { parent: Some(lineage), continues: Some(hop.call_id), ..self }
    }
}

impl Scribe {
    /// A whole call, honestly recorded at both ends.
    pub fn call(&mut self, callee: &mut Self, ask: Ask) -> Decided {
        let decided = callee.decide(&self.prepare(callee, ask), |_| {});
        self.finish(&decided);
        decided
    }

    /// Records the appraisal and the call.
    pub fn prepare(&mut self, callee: &Self, ask: Ask) -> Sent {
        let (nonce, challenge) = (random_id(), callee.challenges.issue(callee.time() + 1));
        let mut offer = Offer {
            challenge: Some(challenge.clone()),
            ..Offer::software(callee.channel.public(), &nonce, Role::Callee)
        };
        if ask.extension {
            let node = NodeIdentity {
                identity: callee.key(),
                run: callee.run(),
                config_digest: Digest::of(b"config"),
                receipts: callee.gives_receipts,
            };
            offer = node.sign(offer, &callee.identity);
        }
        let appraised =
            AppraisedOffer { assurance: Assurance::Software, offer: offer.to_value_without_evidence(), evidence: None };
        let appraisal = self.append(Event::Appraisal(event::Appraisal {
            peer_name: callee.name.clone(),
            pinned: false,
            appraised,
        }));

        let expected =
            Expected { role: Role::Callee, nonce: &nonce, at_least: Assurance::Software, verifier: &NoVerifier };
        let [model_provider, model_id, data_class] = ["example", "example-1", "confidential"].map(String::from);
        let call = Call {
            peer: &offer.appraise(&expected).expect("the callee's offer appraises"),
            challenge: &challenge,
            binding: Binding::Reference,
            message: json!({}),
            holder: &self.identity,
            chain: &ask.chain.verify(&trust(&[ask.chain.root_key()])).expect("the chain verifies"),
            capability: &ask.capability,
            record_id: &ask.record_id,
            payload: Some(b"the quarterly figures"),
            parent: ask.parent,
            onward: ask.onward.as_ref(),
            held_size: None,
            own_offer: None,
            trace: Draft {
                issued_at: self.time(),
                subject: &trace::did_of(self.key()),
                runtime: &ask.runtime,
                policy: self.policy.digest(),
                facts: &Facts { model_provider, model_id, data_class, ..Facts::default() },
            },
            log_id: self.log_id,
        };
        let prepared = call.prepare().expect("the call is well formed");
        let hop = event::Hop {
            call_id: prepared.pending.call_id(),
            proof: prepared.proof,
            chain: ask.chain.digest(),
            credential: ask.chain.leaf().digest(),
            trace: Some(signed(&prepared.trace)),
            onward_credential: ask.onward.as_ref().map(json::to_value),
        };
        self.store(&ask.chain);
        let entry =
            event::Call { hop: hop.clone(), peer_name: callee.name.clone(), appraisal, continues: ask.continues };
        self.append(Event::Call(entry.into()));
        Sent { bytes: prepared.bytes, hop, chain: ask.chain }
    }

    /// Decides honestly, under any root and with no revocations. `adjust` gets the entry before it is written.
    pub fn decide(&mut self, sent: &Sent, adjust: impl FnOnce(&mut event::Decision)) -> Decided {
        let roots = [sent.chain.root_key()];
        let callee = Callee {
            identity: self.key(),
            channel: &self.channel,
            trust: trust(&roots),
            challenges: &self.challenges,
            challenge_time: self.time(),
            opened_boxes: &Default::default(),
            policy: &self.policy,
            capabilities: &[],
            require_attestation: Requirement::None,
            require_extension: false,
            verifier: &NoVerifier,
        };
        let (hop, code) = match callee.decide(&sent.bytes, Binding::Reference).0 {
            Decision::Admitted(admitted) => (admitted.hop, None),
            Decision::Denied(denial) => (denial.hop, Some(denial.error.code.name().to_owned())),
            Decision::Rejected(error) => panic!("the request earned no entry: {error}"),
            Decision::Plain => panic!("the request is not cA2A"),
        };
        let mut entry = event::Decision {
            hop: event::Hop { trace: hop.trace.as_ref().map(signed), ..sent.hop.clone() },
            link: hop.record.into(),
            policy_digest: self.policy.digest(),
            effective_scope: hop.effective_scope,
            caller: None,
            code,
        };
        adjust(&mut entry);
        let gives_receipt = self.gives_receipts && hop.uses_extension;
        self.record(&sent.chain, entry.clone());
        Decided { entry, receipt: gives_receipt.then(|| self.receipt()) }
    }

    /// Writes a decision with no look at it. One with a code is a refusal.
    pub fn record(&mut self, chain: &Chain, entry: event::Decision) {
        self.store(chain);
        self.append(if entry.code.is_some() { Event::Refusal(entry.into()) } else { Event::Admission(entry.into()) });
    }

    /// Records the outcome.
    pub fn finish(&mut self, Decided { entry, receipt }: &Decided) {
        let outcome = event::Outcome {
            call_id: entry.hop.call_id,
            result: if entry.code.is_some() { CallResult::Refused } else { CallResult::Accepted },
            authenticated: receipt.is_some(),
            code: entry.code.clone(),
            link: Some(entry.link.record.clone().into()),
            receipt: receipt.clone(),
            held: None,
        };
        self.append(Event::Outcome(outcome.into()));
    }

    fn store(&mut self, chain: &Chain) {
        if !self.documents.contains(&chain.digest()) {
            self.documents.insert(0, chain.digest());
            self.documents.truncate(16);
            let content = json::to_value(chain);
            self.append(Event::Document(event::Document {
                r#type: DocumentType::Chain,
                digest: chain.digest(),
                content,
            }));
        }
    }

    fn time(&self) -> u64 {
        self.time_ms / 1000
    }
}

fn trust(roots: &[PublicKey]) -> Trust<'_> {
    let (at, revocations) = (Moment::Live(crate::now()), RevocationCheck::default());
    Trust { roots, max_depth: 63, at, revocations, cache: Some(&SIGNATURES) }
}

fn signed(record: &TraceRecord) -> SignedTrace {
    SignedTrace { hash: record.hash(), record: record.value().clone() }
}
