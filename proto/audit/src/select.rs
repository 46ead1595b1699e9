//! Which entries a partial bundle shows. Memory grows with the selection, and not with the ledger.

use std::{collections::HashSet, ops::Range};

use ca2ad_ledger::{
    entry::Entry,
    event::{AppraisedOffer, Event, Hop, Link},
};
use ca2ad_profile::crypto::{BareDigest, Digest};

/// Show it every entry with [`Self::survey`], again until [`Self::is_settled`], then ask [`Self::takes`].
pub struct Selection {
    times_ms: Option<Range<u64>>,
    /// Record ids, call ids and hashes as they were typed.
    names: Vec<String>,
    follows_children: bool,
    calls: HashSet<Digest>,
    /// The hashes of the chosen calls' link records and TRACE records.
    parents: HashSet<[u8; 32]>,
    /// Appraisals and documents.
    needed: HashSet<Digest>,
    has_grown: bool,
}

impl Selection {
    /// The calls with an entry in this span, and whatever else happened in it.
    pub fn of_times(times_ms: Range<u64>) -> Self {
        Self { times_ms: Some(times_ms), follows_children: false, ..Self::of_tasks(Vec::new()) }
    }

    /// The calls with these names or parents, and all that continue them.
    pub fn of_tasks(names: Vec<String>) -> Self {
        let hashes = || names.iter().filter_map(|name| hash_of(&name.to_ascii_lowercase()));
        let (calls, parents) = (hashes().map(Digest).collect(), hashes().collect());
        Self { times_ms: None, names, follows_children: true, calls, parents, needed: HashSet::new(), has_grown: false }
    }

    /// `hash` is the entry's leaf hash. Returns whether the entry is chosen.
    pub fn survey(&mut self, hash: Digest, entry: &Entry) -> bool {
        if !self.is_chosen(hash, entry) {
            return false;
        }
        // Only these lead on to entries that this pass has gone by.
        let before = self.calls.len() + self.parents.len();
        match &entry.event {
            Event::Call(call) => {
                self.add_hop(&call.hop);
                self.has_grown |= self.needed.insert(call.appraisal);
            }
            Event::Admission(decision) | Event::Refusal(decision) => {
                self.add_hop(&decision.hop);
                self.add_link(Some(&decision.link));
                decision.caller.iter().for_each(|caller| self.add_evidence(caller));
            }
            Event::Outcome(outcome) => {
                self.calls.insert(outcome.call_id);
                self.add_link(outcome.link.as_ref());
            }
            Event::Trace(trace) => drop(self.calls.insert(trace.call_id)),
            Event::Payment(payment) => self.calls.extend(payment.admission),
            Event::Appraisal(appraisal) => self.add_evidence(&appraisal.appraised),
            Event::Delegation(delegation) => drop(self.needed.insert(delegation.parent_chain)),
            _ => {}
        }
        self.has_grown |= self.calls.len() + self.parents.len() > before;
        true
    }

    /// Whether the last pass found nothing new. It starts the next.
    pub fn is_settled(&mut self) -> bool {
        !std::mem::take(&mut self.has_grown)
    }

    /// Whether the entry is one that was asked for, or that those name.
    fn is_chosen(&self, hash: Digest, entry: &Entry) -> bool {
        let is_related = match &entry.event {
            Event::Call(call) => self.has_hop(&call.hop),
            Event::Admission(decision) | Event::Refusal(decision) => {
                self.has_hop(&decision.hop) || self.is_named(&decision.link)
            }
            Event::Outcome(outcome) => {
                self.calls.contains(&outcome.call_id) || outcome.link.iter().any(|link| self.is_named(link))
            }
            Event::Trace(trace) => self.calls.contains(&trace.call_id),
            Event::Payment(payment) => payment.admission.is_some_and(|call| self.calls.contains(&call)),
            Event::Alarm(alarm) => self.calls.contains(&alarm.call_id),
            Event::Appraisal(_) => self.needed.contains(&hash),
            Event::Document(document) => self.needed.contains(&document.digest),
            _ => false,
        };
        is_related || self.times_ms.as_ref().is_some_and(|times| times.contains(&entry.time_ms))
    }

    /// Adds what an audit of any entry needs: the runs and their keys, collateral and revocations.
    pub fn takes(&self, hash: Digest, entry: &Entry) -> bool {
        use Event::*;
        matches!(entry.event, Boot(_) | Config(_) | Rekey(_) | Rotation(_) | Collateral(_) | Revocation(_))
            || self.is_chosen(hash, entry)
    }

    fn has_hop(&self, hop: &Hop) -> bool {
        let (body, trace) = (&hop.proof.body, hop.trace.as_ref());
        let parents = [
            body.parent_record_hash.as_deref(),
            trace.and_then(|trace| trace.record["delegation"]["parent_record_hash"].as_str()),
        ];
        self.calls.contains(&hop.call_id)
            || self.names.contains(&body.record_id)
            || trace.is_some_and(|trace| self.parents.contains(&trace.hash.0))
            || parents.into_iter().flatten().filter_map(hash_of).any(|parent| self.parents.contains(&parent))
    }

    fn is_named(&self, link: &Link) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(&link.hash.to_string()))
    }

    fn add_hop(&mut self, hop: &Hop) {
        self.calls.insert(hop.call_id);
        self.needed.insert(hop.chain);
        self.parents.extend(hop.trace.iter().filter(|_| self.follows_children).map(|trace| trace.hash.0));
    }

    fn add_link(&mut self, link: Option<&Link>) {
        self.parents.extend(link.filter(|_| self.follows_children).map(|link| link.hash.0));
    }

    fn add_evidence(&mut self, appraised: &AppraisedOffer) {
        self.needed.extend(appraised.evidence.iter().flat_map(|evidence| evidence.members.values()));
    }
}

fn hash_of(text: &str) -> Option<[u8; 32]> {
    text.strip_prefix("sha256:").unwrap_or(text).parse().ok().map(|BareDigest(hash)| hash)
}
