//! Finds each hop's parent, in both lineages (P-8).
//!
//! A parent hash is the caller's text, and two calls can have equal link records. So a hop joins a task only where its
//! caller is the parent's callee, and a bad parent counts against the key that signed it and never against a callee.

use ca2ad_ledger::event::Event;

use super::{Hop, Slot};
use crate::{
    Audit, Code,
    bundle::Result,
    finding::{Accused, Finding},
    sighting::{Key, Sighting},
};

/// The hops, sorted for looking up a parent. The callee's own word comes first among equals.
struct Index {
    by_link: Vec<u32>,
    by_trace: Vec<u32>,
    /// The link records of refusals. A hash proves that, whoever shows the record.
    denials: Vec<Key>,
}

#[derive(Default)]
struct Parent {
    hop: Option<usize>,
    is_proved: bool,
    fault: Option<(Code, &'static str)>,
}

const AFTER_REFUSAL: (Code, &str) = (Code::HopAfterRefusal, "the parent that its request names is a refusal");

impl Audit<'_> {
    pub(super) fn link_hops(&mut self) -> Result<()> {
        let index = self.index();
        for at in 0..self.graph.hops.len() {
            let hop = self.graph.hops[at];
            let (request, call) = (*self.request(&hop), self.sighting(hop.call).copied());
            let own = call.and_then(|call| Some((self.parent_in_own_ledger(&call)?, call)));
            let (mut parent, place, mut is_signed) = match own {
                Some((parent, call)) => (parent, call, false),
                None => (self.parent_elsewhere(&index, &request)?, request, true),
            };
            if index.denials.binary_search(&request.parent_link).is_ok() {
                (parent.fault, is_signed) = (Some(AFTER_REFUSAL), true);
            }
            if let Some((code, message)) = parent.fault {
                let mut finding = Finding::new(code, place.place.bundle, Some(place.place.index), message);
                if is_signed && finding.accused.is_some() {
                    finding.accused = Some(self.signer(&place)?);
                }
                self.findings.add(finding);
            }
            let hop = &mut self.graph.hops[at];
            (hop.parent, hop.is_parent_proved) = (Slot::of(parent.hop), parent.is_proved);
            parent.fault.into_iter().for_each(|(code, _)| hop.codes.add(code));
        }
        Ok(())
    }

    fn index(&self) -> Index {
        let hops = || (0..self.graph.hops.len() as u32).collect::<Vec<_>>();
        let is_hearsay = |hop| !self.verdict(self.hop(hop)).is_some_and(Sighting::is_callees_word);
        let (mut by_link, mut by_trace) = (hops(), hops());
        by_link.sort_unstable_by_key(|&hop| (self.lineage(hop), is_hearsay(hop), self.request(self.hop(hop)).place));
        by_trace.sort_unstable_by_key(|&hop| (self.lineage(hop).2, is_hearsay(hop), self.request(self.hop(hop)).place));
        let refusals = self.sightings.iter().filter(|sighting| sighting.is_refusal() && sighting.has_link());
        let mut denials: Vec<_> = refusals.map(|refusal| refusal.link).collect();
        denials.sort_unstable();
        Index { by_link, by_trace, denials }
    }

    /// A daemon continues only what it has admitted, and says which call that is. `None` if the bundle cannot tell.
    fn parent_in_own_ledger(&self, call: &Sighting) -> Option<Parent> {
        let faulty = |fault| Some(Parent { fault: Some(fault), ..Parent::default() });
        if call.link == Key::NONE {
            let is_first = (call.parent_link, call.parent_trace) == (Key::NONE, Key::NONE);
            return if is_first {
                Some(Parent::default())
            } else {
                faulty((Code::HopReparented, "it names a parent, and continues no admission"))
            };
        }
        let (bundle, ledger) = (call.place.bundle, self.ledger(call.place.bundle));
        let decided = self.decision_on(call.link, bundle).filter(|decided| {
            decided.place < call.place && (decided.callee == call.caller || ledger.retired.contains(&decided.callee))
        });
        let Some(decided) = decided else {
            return faulty((Code::HopReparented, "it continues a call that this agent never admitted"))
                .filter(|_| ledger.is_complete());
        };
        let fault = if decided.is_refusal() {
            Some(AFTER_REFUSAL)
        } else if (decided.link, decided.trace) != (call.parent_link, call.parent_trace) {
            Some((Code::HopReparented, "the parent that its request names is not the admission that it continues"))
        } else {
            None
        };
        let key = |hop: &Hop| (self.request(hop).call, self.request(hop).callee);
        let hop = self.graph.hops.binary_search_by_key(&(decided.call, decided.callee), key).ok();
        Some(Parent { hop, is_proved: decided.vouched && call.vouched && fault.is_none(), fault })
    }

    fn parent_elsewhere(&self, index: &Index, request: &Sighting) -> Result<Parent> {
        let Sighting { caller, parent_link, parent_trace, .. } = *request;
        if (parent_link, parent_trace) == (Key::NONE, Key::NONE) {
            return Ok(Parent::default());
        }
        let has_record = request.trace != Key::NONE;
        let with_link = |callee, trace: Option<Key>| {
            let least = (parent_link, callee, trace.unwrap_or(Key::NONE));
            let found = index.by_link.get(index.by_link.partition_point(|&hop| self.lineage(hop) < least)).copied();
            found.filter(|&hop| {
                let (link, to, record) = self.lineage(hop);
                parent_link != Key::NONE
                    && (link, to) == (parent_link, callee)
                    && trace.is_none_or(|trace| trace == record)
            })
        };
        let verdict = |hop| self.verdict(self.hop(hop)).filter(|verdict| verdict.is_callees_word());
        if let Some(hop) = with_link(caller, has_record.then_some(parent_trace)) {
            return Ok(Parent { hop: Some(hop as usize), is_proved: verdict(hop).is_some(), fault: None });
        }

        let with_trace = index.by_trace.get(index.by_trace.partition_point(|&hop| self.lineage(hop).2 < parent_trace));
        let was_sent_to_caller = |hop: &&u32| (self.lineage(**hop).1, self.lineage(**hop).2) == (caller, parent_trace);
        if let Some(&hop) = with_trace.filter(|_| parent_trace != Key::NONE).filter(was_sent_to_caller) {
            let fault = match verdict(hop) {
                Some(verdict) if verdict.is_refusal() => Some(AFTER_REFUSAL),
                Some(_) if has_record => {
                    Some((Code::HopReparented, "its request and its TRACE record name different parents"))
                }
                _ => None,
            };
            return Ok(Parent { hop: Some(hop as usize), is_proved: verdict(hop).is_some() && fault.is_none(), fault });
        }

        // A reference callee has no identity. All that ties it to its onward call is a credential from its caller.
        if let Some(hop) = with_link(Key::NONE, None)
            && self.is_delegated(self.request(self.hop(hop)), request)?
        {
            return Ok(Parent { hop: Some(hop as usize), ..Parent::default() });
        }
        let fault = (Code::MissingParent, "no bundle shows that its caller was sent the parent that it names");
        Ok(Parent { fault: Some(fault), ..Parent::default() })
    }

    fn is_delegated(&self, parent: &Sighting, child: &Sighting) -> Result<bool> {
        let chain = |of: &Sighting| self.chains.at(self.bundles, of.place.bundle, of.chain);
        Ok(match (&*chain(parent)?, &*chain(child)?) {
            (Ok(parent), Ok(child)) => child.chain.credentials().starts_with(parent.chain.credentials()),
            _ => false,
        })
    }

    fn signer(&self, request: &Sighting) -> Result<Accused> {
        let bundle = &self.bundles[request.place.bundle as usize];
        match bundle.entry_at(request.place.offset)?.event {
            Event::Call(call) => Ok(Accused::Agent(call.hop.proof.body.subject)),
            Event::Admission(decision) | Event::Refusal(decision) => {
                Ok(Accused::Agent(decision.hop.proof.body.subject))
            }
            _ => Err(bundle.changed()),
        }
    }

    fn hop(&self, hop: u32) -> &Hop {
        &self.graph.hops[hop as usize]
    }

    /// A hop's link record, its callee and its TRACE record.
    fn lineage(&self, hop: u32) -> (Key, Key, Key) {
        let (hop, request) = (self.hop(hop), self.request(self.hop(hop)));
        (self.verdict(hop).map_or(Key::NONE, |verdict| verdict.link), request.callee, request.trace)
    }
}
