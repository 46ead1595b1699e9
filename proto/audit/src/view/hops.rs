//! Each hop in full, read back from its bundles.

use std::collections::HashMap;

use ca2ad_ledger::event::{self, CallResult, Event};
use ca2ad_profile::{
    chain::Chain,
    credential::{self, Scope},
    crypto::{Digest, PublicKey},
    holder::SignedProof,
    link::LinkRecord,
    offer::Assurance,
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Audit, Class, Code,
    bundle::Result,
    graph,
    scan::chains::revocable,
    sighting::{Key, Side, Sighting},
};

/// How many of the TRACE records that agents added to one hop are shown.
const APPENDED: usize = 16;

#[derive(Debug, Serialize)]
pub struct Hop {
    /// Counted from 0, in the order of [`Audit::hops`].
    pub task: usize,
    /// How many hops its task has, and the worst class among them.
    pub task_hops: u32,
    pub task_class: Class,
    /// 0 starts a task. Otherwise its parent is the last hop before it with a lower depth.
    pub depth: u32,
    /// Whether its caller is proved to be its parent's callee. Absent at depth 0.
    pub parent: Option<Class>,
    pub class: Class,
    pub findings: Vec<Code>,
    pub call_id: Digest,
    pub record_id: String,
    pub capability: String,
    /// A claim.
    pub time_ms: u64,
    pub caller: Party,
    pub callee: Party,
    pub result: HopResult,
    /// What the result rests on.
    pub basis: Basis,
    /// Of a refusal, as is the reason.
    pub code: Option<String>,
    pub reason: Option<String>,
    /// The caller's chain, root first.
    pub chain: Vec<Credential>,
    /// What both that chain and the callee's policy allowed.
    pub effective_scope: Option<Scope>,
    /// What the caller passed on to the callee.
    pub onward: Option<Credential>,
    pub entries: Vec<EntryRef>,
    pub records: Records,
}

#[derive(Debug, Serialize)]
pub struct Party {
    /// Absent for a callee that did not sign its offer.
    pub key: Option<PublicKey>,
    /// The policy's name for it if it is `listed`, and otherwise what some ledger calls it.
    pub name: Option<String>,
    pub listed: bool,
    /// What evidence proves under the policy.
    pub assurance: Assurance,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HopResult {
    Admitted,
    Refused,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The callee's ledger, and the caller's receipt from it.
    LedgerAndReceipt,
    CalleesLedger,
    Receipt,
    /// An entry that the callee's key does not vouch for.
    Hearsay,
    Nothing,
}

#[derive(Debug, Serialize)]
pub struct Credential {
    pub digest: Digest,
    pub issuer: PublicKey,
    pub subject: PublicKey,
    /// The policy's name for the subject.
    pub name: Option<String>,
    pub scope: Scope,
    pub not_after: Option<u64>,
    /// The date on the first revocation of it in any bundle.
    pub revoked_at: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct EntryRef {
    pub bundle: usize,
    pub entry: u64,
    pub kind: &'static str,
    pub time_ms: u64,
}

/// The signed and hashed documents themselves.
#[derive(Debug, Serialize)]
pub struct Records {
    pub holder_proof: SignedProof,
    pub link: Option<LinkRecord>,
    pub trace: Option<Value>,
    /// Without its entry.
    pub receipt: Option<Value>,
    pub appended: Vec<Value>,
}

struct Directory {
    listed: HashMap<PublicKey, String>,
    /// Every agent of every ledger, by the name that it has there.
    agents: HashMap<Key, (PublicKey, String)>,
}

impl Audit<'_> {
    /// Task by task, the worst first and then by time, with every parent just before its children.
    pub fn hops(&self) -> impl Iterator<Item = Result<Hop>> {
        let agents = self.readable().flat_map(|(_, ledger)| &ledger.runs).flat_map(|run| &run.agents);
        let agents = agents.map(|(key, (name, _))| (self.keys.of(key.0), (*key, name.clone()))).collect();
        let directory = Directory { listed: self.names(), agents };
        let places = self.graph.tasks.iter().enumerate().flat_map(|(number, task)| {
            self.graph.order[task.start as usize..][..task.hops as usize].iter().map(move |place| (number, task, place))
        });
        places.map(move |(number, task, &(hop, depth))| {
            self.view(&self.graph.hops[hop as usize], (number, task, depth), &directory)
        })
    }

    fn view(
        &self,
        hop: &graph::Hop,
        (number, task, depth): (usize, &graph::Task, u32),
        directory: &Directory,
    ) -> Result<Hop> {
        let (request, verdict) = (self.request(hop), self.verdict(hop));
        let (mut entries, mut appended) = (Vec::new(), Vec::new());
        let (mut call, mut decision, mut outcome) = (None, None, None);
        for sighting in [hop.call, hop.decision, hop.outcome]
            .into_iter()
            .filter_map(|slot| self.sighting(slot))
            .chain(self.appended(request))
        {
            let (bundle, entry) = (sighting.place.bundle as usize, sighting.place.index);
            let event = self.bundles[bundle].entry_at(sighting.place.offset)?.event;
            entries.push(EntryRef { bundle, entry, kind: event.kind(), time_ms: sighting.time_ms });
            match event {
                Event::Call(found) => call = Some(found),
                Event::Admission(found) | Event::Refusal(found) => decision = Some(found),
                Event::Outcome(found) => outcome = Some(found),
                Event::Trace(found) => appended.push(found.trace.record),
                _ => {}
            }
        }
        let changed = || self.bundles[request.place.bundle as usize].changed();
        let signed: event::Hop = decision
            .as_ref()
            .map(|found| found.hop.clone())
            .or(call.as_ref().map(|found| found.hop.clone()))
            .ok_or_else(changed)?;
        let stored = self.chains.at(self.bundles, request.place.bundle, request.chain)?;
        let chain = &stored.as_ref().as_ref().map_err(|_| changed())?.chain;
        let onward =
            signed.onward_credential.as_ref().and_then(|onward| credential::Credential::from_value(onward).ok());
        let extended = onward.and_then(|onward| chain.extended(onward).ok());
        let mut credentials = self.credentials(extended.as_ref().unwrap_or(chain), directory);

        let (code, link) = match (verdict.map(Sighting::is_decision), &decision, &outcome) {
            (Some(true), Some(found), _) => (found.code.clone(), Some(found.link.record.clone())),
            (Some(false), _, Some(found)) => (found.code.clone(), found.link.as_ref().map(|link| link.record.clone())),
            _ => (None, None),
        };
        let mut receipt = outcome.and_then(|outcome| outcome.receipt);
        let callee = directory.agents.get(&request.callee).map(|(key, _)| *key);
        let callee = callee.or_else(|| receipt.as_ref()?["endorsement"]["identity"].as_str()?.parse().ok());
        let callee =
            callee.or_else(|| directory.listed.keys().copied().find(|key| self.keys.of(key.0) == request.callee));
        receipt.as_mut().and_then(Value::as_object_mut).map(|members| members.shift_remove("entry"));
        let (body, [of_call, of_decision]) =
            (&signed.proof.body, [hop.call, hop.decision].map(|slot| self.sighting(slot)));
        Ok(Hop {
            task: number,
            task_hops: task.hops,
            task_class: task.class,
            depth,
            parent: (depth > 0).then_some(if hop.is_parent_proved { Class::Proved } else { Class::Claimed }),
            class: hop.codes.class(),
            findings: hop.codes.iter().collect(),
            call_id: signed.call_id,
            record_id: body.record_id.clone(),
            capability: body.requested_capability.clone(),
            time_ms: of_call.unwrap_or(request).time_ms,
            caller: self.party(Some(body.subject), of_call, of_decision, directory),
            callee: self.party(callee, of_decision, of_call, directory).or_named(call.map(|call| call.peer_name)),
            result: match verdict.map(|verdict| verdict.side) {
                Some(Side::Decision { refused: false } | Side::Outcome { result: CallResult::Accepted, .. }) => {
                    HopResult::Admitted
                }
                _ if verdict.is_some_and(Sighting::is_refusal) => HopResult::Refused,
                _ => HopResult::Unknown,
            },
            basis: self.basis(hop),
            code,
            reason: link.as_ref().and_then(|link| link.denial_reason.clone()),
            onward: credentials.pop_if(|_| extended.is_some()),
            chain: credentials,
            effective_scope: decision.map(|decision| decision.effective_scope),
            entries,
            records: Records {
                holder_proof: signed.proof,
                link,
                trace: signed.trace.map(|trace| trace.record),
                receipt,
                appended,
            },
        })
    }

    /// The records that the hop's own two agents added.
    fn appended(&self, request: &Sighting) -> impl Iterator<Item = &Sighting> {
        let first = self.sightings.partition_point(|other| other.call < request.call);
        let nearby =
            self.sightings[first..].iter().take(16 * APPENDED).take_while(move |other| other.call == request.call);
        nearby
            .filter(move |other| {
                other.side == Side::Appended && [request.caller, request.callee].contains(&other.caller)
            })
            .take(APPENDED)
    }

    fn credentials(&self, chain: &Chain, directory: &Directory) -> Vec<Credential> {
        let view = |credential: &credential::Credential| {
            let credential::Body { issuer, subject, scope, not_after, .. } = credential.body().clone();
            let name = directory.listed.get(&subject).cloned();
            Credential { digest: credential.digest(), issuer, subject, name, scope, not_after, revoked_at: None }
        };
        let mut credentials: Vec<_> = chain.credentials().iter().map(view).collect();
        for (hop, statement) in revocable(chain) {
            let first = &mut credentials[hop].revoked_at;
            *first = first.iter().chain(self.graph.revoked.get(&statement)).min().copied();
        }
        credentials
    }

    /// `own` is the party's entry about the hop, and `peers` the other end's.
    fn party(
        &self,
        key: Option<PublicKey>,
        own: Option<&Sighting>,
        peers: Option<&Sighting>,
        directory: &Directory,
    ) -> Party {
        let listed = key.and_then(|key| directory.listed.get(&key));
        let name = listed.or_else(|| Some(&directory.agents.get(&self.keys.of(key?.0))?.1));
        let of_run = own
            .filter(|own| own.vouched)
            .map(|own| self.ledger(own.place.bundle).run_of(own.place.index).judged.proven);
        let assurance = of_run.or(peers.map(|peers| peers.peer)).unwrap_or(Assurance::Software);
        Party { key, name: name.cloned(), listed: listed.is_some(), assurance }
    }

    fn basis(&self, hop: &graph::Hop) -> Basis {
        let is_word = |slot| self.sighting(slot).is_some_and(Sighting::is_callees_word);
        match (is_word(hop.decision), is_word(hop.outcome)) {
            (true, true) => Basis::LedgerAndReceipt,
            (true, false) => Basis::CalleesLedger,
            (false, true) => Basis::Receipt,
            _ if self.verdict(hop).is_some_and(|verdict| verdict.has_link() || verdict.is_refusal()) => Basis::Hearsay,
            _ => Basis::Nothing,
        }
    }
}

impl Party {
    fn or_named(self, name: Option<String>) -> Self {
        Self { name: self.name.or(name), ..self }
    }
}
