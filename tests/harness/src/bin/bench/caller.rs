//! Makes the requests and checks the answers, with the same code for both servers.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use ca2ad_ledger::{event::Event, receipt::Receipt};
use ca2ad_profile::{
    chain::{Moment, Trust, VerifiedChain},
    crypto::{Digest, PublicKey, SigningKey, random, random_id},
    extension::identity::LogId,
    message::Binding,
    offer::{Appraised, Assurance, Expected, NoVerifier, Offer, Role},
    outbound::{Call, Pending},
    trace::{Draft, Facts, Runtime, did_of},
};
use ca2ad_tests::{Root, now, terms};
use serde::Serialize;
use serde_json::json;

use crate::servers::Answer;

pub const SCOPE: [&str; 4] = ["db.read", "db.write", "search", "summarise"];
const PAYLOAD_BYTES: usize = 1024;

/// A server, and the kind of request that it gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Reference,
    /// ca2ad, given what the reference is given.
    SameFormat,
    /// The same with a chain that ca2ad has never seen, and so must verify and store.
    NewChain,
    /// ca2ad with an HPKE box, the caller's TRACE record and a receipt.
    Extension,
}

impl Subject {
    pub const ALL: [Self; 4] = [Self::Reference, Self::SameFormat, Self::NewChain, Self::Extension];

    pub fn entries_per_call(self) -> u64 {
        match self {
            Self::Reference => 0,
            Self::SameFormat | Self::Extension => 1,
            Self::NewChain => 2,
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reference => "reference",
            Self::SameFormat => "ca2ad",
            Self::NewChain => "ca2ad, new chain",
            Self::Extension => "ca2ad, extension",
        })
    }
}

pub struct Caller {
    root: Root,
    holder: SigningKey,
    chain: VerifiedChain,
}

/// What a request's answer must fit.
pub struct Expectation {
    subject: Subject,
    pending: Pending,
    payload: [u8; PAYLOAD_BYTES],
}

impl Caller {
    pub fn new() -> Result<Self> {
        let (root, holder) = (Root::generate(), SigningKey::generate());
        Ok(Self { chain: three_credentials(&root, holder.public())?, root, holder })
    }

    pub fn root(&self) -> PublicKey {
        self.root.public()
    }

    pub fn prepare(&self, subject: Subject, mut offer: Offer, nonce: &str) -> Result<(Vec<u8>, Expectation)> {
        if subject != Subject::Extension {
            // Like the reference's client, which does not see our extension.
            offer.signature = None;
        }
        let peer = appraise(offer, nonce)?;
        let chain = match subject {
            Subject::NewChain => three_credentials(&self.root, self.holder.public())?,
            _ => self.chain.clone(),
        };
        let payload = random();
        let facts = Facts {
            model_provider: "example".into(),
            model_id: "model-1".into(),
            data_class: "confidential".into(),
            ..Facts::default()
        };
        let call = Call {
            peer: &peer,
            challenge: peer.offer().challenge.as_deref().context("the offer has no challenge")?,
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
            own_offer: None,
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
        Ok((prepared.bytes, Expectation { subject, pending: prepared.pending, payload }))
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
        ensure!(
            self.subject == Subject::Reference || answer.payload.as_deref() == Some(&self.payload),
            "the payload did not arrive as it was sent"
        );
        if self.subject == Subject::Extension {
            let receipt = Receipt::verify(&verdict.receipt.context("the verdict has no receipt")?)?;
            ensure!(
                matches!(&receipt.entry().event, Event::Admission(entry) if entry.hop.call_id == self.pending.call_id()),
                "the receipt is not for this call's admission"
            );
        }
        Ok(())
    }
}

fn three_credentials(root: &Root, holder: PublicKey) -> Result<VerifiedChain> {
    let (first, second) = (SigningKey::generate(), SigningKey::generate());
    let chain = root
        .issue(first.public(), &SCOPE)
        .delegate(&first, terms(second.public(), &SCOPE[1..]))?
        .delegate(&second, terms(holder, &SCOPE[2..]))?;
    let roots = &[root.public()];
    Ok(chain.verify(&Trust {
        roots,
        max_depth: 2,
        at: Moment::Live(now()),
        revocations: Default::default(),
        cache: None,
    })?)
}
