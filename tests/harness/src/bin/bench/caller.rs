//! Makes the requests and checks the answers, with the same code for both servers.

use anyhow::{Context, Result, bail, ensure};
use ca2ad_ledger::{event::Event, receipt::Receipt};
use ca2ad_profile::{
    chain::{Moment, Trust, VerifiedChain},
    crypto::{ChannelSecret, Digest, PublicKey, SigningKey, random, random_id},
    extension::identity::LogId,
    message::Binding,
    offer::{Appraised, Assurance, Expected, NoVerifier, Offer, Role},
    outbound::{Call, Pending},
    trace::{Draft, Facts, Runtime, did_of},
};
use ca2ad_tests::{Root, now, terms};
use serde_json::json;

use crate::{connection::Answer, rows::Case};

pub const SCOPE: [&str; 4] = ["db.read", "db.write", "search", "summarise"];
/// What the last credential of every chain grants.
const LEAF_SCOPE: [&str; 2] = [SCOPE[2], SCOPE[3]];

pub struct Caller {
    root: Root,
    holder: SigningKey,
    /// The repeated ones, from one credential up.
    chains: Vec<VerifiedChain>,
}

/// What a request's answer must fit.
pub struct Expectation {
    case: Case,
    pending: Pending,
    pub payload: Digest,
}

impl Caller {
    pub fn new() -> Result<Self> {
        let mut caller = Self { root: Root::generate(), holder: SigningKey::generate(), chains: Vec::new() };
        caller.chains = (1..=8).map(|credentials| caller.new_chain(credentials)).collect::<Result<_>>()?;
        Ok(caller)
    }

    pub fn root(&self) -> PublicKey {
        self.root.public()
    }

    /// Every key between the root and the holder is new.
    pub fn new_chain(&self, credentials: usize) -> Result<VerifiedChain> {
        let between: Vec<_> = (1..credentials).map(|_| SigningKey::generate()).collect();
        let terms_at = |depth: usize| match between.get(depth) {
            Some(subject) => terms(subject.public(), &SCOPE[depth.min(1)..]),
            None => terms(self.holder.public(), &LEAF_SCOPE),
        };
        let mut chain = self.root.issue_on(terms_at(0));
        for (issuer, depth) in between.iter().zip(1..) {
            chain = chain.delegate(issuer, terms_at(depth))?;
        }
        let (roots, at) = (&[self.root()], Moment::Live(now()));
        Ok(chain.verify(&Trust { roots, max_depth: 8, at, revocations: Default::default(), cache: None })?)
    }

    pub fn prepare(&self, case: Case, mut offer: Offer, nonce: &str) -> Result<(Vec<u8>, Expectation)> {
        if case != Case::Extension {
            // Like the reference's client, which does not see our extension.
            offer.signature = None;
        }
        let peer = appraise(offer, nonce)?;
        let challenge = peer.offer().challenge.as_deref().context("the offer has no challenge")?;
        let chain = match case.has_new_chain() {
            true => self.new_chain(case.credentials())?,
            false => self.chains[case.credentials() - 1].clone(),
        };
        let own_key = (case == Case::Mutual).then(ChannelSecret::generate);
        let payload = random::<1024>().repeat(case.payload_kib());
        let facts = Facts {
            model_provider: "example".into(),
            model_id: "model-1".into(),
            data_class: "confidential".into(),
            ..Facts::default()
        };
        let call = Call {
            peer: &peer,
            challenge,
            binding: Binding::Reference,
            message: json!({}),
            holder: &self.holder,
            chain: &chain,
            capability: "search",
            record_id: &random_id(),
            payload: Some(&payload),
            parent: None,
            onward: None,
            held_size: None,
            own_offer: own_key.as_ref().map(|key| (Offer::software(key.public(), challenge, Role::Caller), key)),
            trace: Draft {
                issued_at: now(),
                subject: &did_of(self.holder.public()),
                runtime: &Runtime::software("bench"),
                policy: Digest::of(b"bench"),
                facts: &facts,
            },
            log_id: LogId(random()),
        };
        let prepared = call.prepare()?;
        Ok((prepared.bytes, Expectation { case, pending: prepared.pending, payload: Digest::of(&payload) }))
    }
}

pub fn appraise(offer: Offer, nonce: &str) -> Result<Appraised> {
    Ok(offer.appraise(&Expected { role: Role::Callee, nonce, at_least: Assurance::Software, verifier: &NoVerifier })?)
}

impl Expectation {
    pub fn check(&self, answer: &Answer) -> Result<()> {
        // This also holds the link record to the request.
        let verdict = self.pending.read_answer(answer.status, &answer.body)?;
        if let Some((code, message)) = verdict.refusal {
            bail!("refused with {code}: {message}");
        }
        if self.case == Case::Extension {
            let receipt = Receipt::verify(&verdict.receipt.context("the verdict has no receipt")?)?;
            ensure!(
                matches!(&receipt.entry().event, Event::Admission(entry) if entry.hop.call_id == self.pending.call_id()),
                "the receipt is not for this call's admission"
            );
        }
        Ok(())
    }
}
