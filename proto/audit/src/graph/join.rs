//! Joins the caller's entries about a call to the callee's, and finds what is lacking.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use ca2ad_ledger::event::CallResult;
use ca2ad_profile::text::quoted;

use super::{Hop, Slot};
use crate::{
    Audit, Code,
    sighting::{Key, Side, Sighting},
};

/// Who the keys in sightings are.
struct Parties {
    with_bundles: HashSet<Key>,
    names: HashMap<Key, String>,
}

impl Audit<'_> {
    pub(super) fn join_hops(&mut self) {
        let listed =
            self.readable().flat_map(|(_, ledger)| ledger.runs.iter().flat_map(|run| self.vouchers(ledger, run)));
        let parties = Parties {
            with_bundles: listed.map(|identity| self.keys.of(identity.0)).collect(),
            names: self.names().into_iter().map(|(identity, name)| (self.keys.of(identity.0), quoted(&name))).collect(),
        };
        self.sightings.sort_unstable_by_key(|one| (one.call, one.place.bundle, !one.is_decision(), one.place.index));
        let mut start = 0;
        while let Some(first) = self.sightings.get(start) {
            let end = start + self.sightings[start..].iter().take_while(|other| other.call == first.call).count();
            let accounts = self.check_accounts(start..end);
            self.add_hops(accounts, &parties);
            start = end;
        }
    }

    /// Holds each ledger's entries about one call to one another. Returns those that can stand for a hop.
    fn check_accounts(&mut self, range: Range<usize>) -> Vec<usize> {
        let (mut accounts, mut call, mut decision) = (Vec::new(), None::<Sighting>, None::<Sighting>);
        for at in range {
            let sighting = self.sightings[at];
            let is_beside = |earlier: &Sighting| earlier.place.bundle == sighting.place.bundle;
            match sighting.side {
                Side::Appended => continue,
                Side::Call => call = Some(sighting),
                Side::Decision { .. } => {
                    if let Some(first) = decision.filter(is_beside) {
                        let message = format_args!("entry {} decided it already", { first.place.index });
                        let code = self.report_at(sighting, Code::CallReplayed, message);
                        [at - 1, at].into_iter().for_each(|at| self.sightings[at].codes.add(code));
                    }
                    decision = Some(sighting);
                }
                Side::Outcome { .. } => {
                    let Some(call) = call.filter(is_beside) else {
                        let is_complete = self.ledger(sighting.place.bundle).is_complete();
                        let code = if is_complete { Code::BadEntry } else { Code::MissingContext };
                        self.report_at(sighting, code, "no earlier entry is a good call for this outcome");
                        continue;
                    };
                    self.sightings[at] = self.check_outcome(sighting, call);
                }
            }
            accounts.push(at);
        }
        accounts
    }

    fn check_outcome(&mut self, mut outcome: Sighting, call: Sighting) -> Sighting {
        let fault = if outcome.has_receipt() && outcome.callee != call.callee {
            Some((Code::BadReceipt, "the receipt is not from the agent that was called"))
        } else if outcome.has_link() && outcome.parent_link != call.parent_link {
            Some((Code::HopReparented, "its link record has another parent than its call"))
        } else {
            None
        };
        if let Some((code, message)) = fault {
            outcome.codes.add(self.report_at(outcome, code, message));
            (outcome.side, outcome.link) = (Side::Outcome { result: CallResult::Unknown, receipt: false }, Key::NONE);
        }
        Sighting { callee: call.callee, ..outcome }
    }

    /// Anyone who saw a request can record a decision on it. So each callee gets a hop of its own, in which what the
    /// agents' own keys vouch for comes first.
    fn add_hops(&mut self, mut accounts: Vec<usize>, parties: &Parties) {
        let all = &self.sightings;
        accounts.sort_by_key(|&at| (all[at].callee, !all[at].vouched, !all[at].has_receipt()));
        let hop_of = |accounts: &[usize]| {
            let first =
                |fits: &dyn Fn(&Sighting) -> bool| Slot::of(accounts.iter().copied().find(|&at| fits(&all[at])));
            let (call, decision) = (first(&|one| one.side == Side::Call), first(&Sighting::is_decision));
            Hop { call, decision, outcome: first(&Sighting::is_outcome), ..Hop::default() }
        };
        let mut hops: Vec<_> = accounts.chunk_by(|&a, &b| all[a].callee == all[b].callee).map(hop_of).collect();
        // If an offer lost its signature on the way, the caller does not know whom it called.
        if let [unnamed, decided] = hops[..]
            && self.request(&unnamed).callee == Key::NONE
            && decided.call.get().is_none()
            && self.request(&decided).trace == Key::NONE
        {
            hops = vec![Hop { decision: decided.decision, ..unnamed }];
        }
        let is_contested = hops.len() > 1;
        for mut hop in hops {
            for slot in [hop.call, hop.outcome, hop.decision] {
                hop.codes.merge(self.sighting(slot).map(|sighting| sighting.codes).unwrap_or_default());
            }
            if is_contested {
                let message = "more than one agent is said to be the callee of this request";
                hop.codes.add(self.report_at(*self.request(&hop), Code::Disputed, message));
            }
            if let Some((at, code, message)) = self.find_gap(&hop, parties) {
                hop.codes.add(self.report_at(at, code, message));
            }
            self.graph.hops.push(hop);
        }
    }

    fn find_gap(&self, hop: &Hop, parties: &Parties) -> Option<(Sighting, Code, String)> {
        let (request, outcome) = (*self.request(hop), self.sighting(hop.outcome));
        let result = match outcome.map(|outcome| outcome.side) {
            Some(Side::Outcome { result, .. }) => result,
            _ => CallResult::Unknown,
        };
        let name = |key| parties.names.get(key).map_or("a key that the policy does not list", String::as_str);
        let (caller, callee) = (name(&request.caller), name(&request.callee));
        let (code, message) = match (self.sighting(hop.call), self.sighting(hop.decision)) {
            (Some(_), Some(decision))
                if result != CallResult::Unknown
                    && outcome.is_some_and(|outcome| !outcome.has_receipt() && outcome.link != decision.link) =>
            {
                (Code::Disputed, format!("the caller, {caller}, recorded another verdict, and holds no receipt for it"))
            }
            (Some(call), Some(_)) if call.callee != Key::NONE => return None,
            (_, Some(decision)) if decision.trace == Key::NONE => {
                (Code::ReferencePeer, format!("the caller, {caller}, sent no good TRACE record"))
            }
            (_, Some(_)) if parties.with_bundles.contains(&request.caller) => {
                (Code::MissingCall, format!("no bundle of the caller, {caller}, shows this call"))
            }
            (_, Some(_)) => (Code::MissingBundle, format!("no bundle is from the caller, {caller}")),
            _ if request.callee == Key::NONE => (Code::ReferencePeer, "the callee did not sign its offer".to_owned()),
            _ if !parties.with_bundles.contains(&request.callee) => {
                (Code::MissingBundle, format!("no bundle is from the callee, {callee}"))
            }
            _ if outcome.is_some_and(|outcome| outcome.is_turned_away) => (
                Code::UnrecordedRefusal,
                format!("a callee records nothing until a chain and its holder proof verify, so {callee} has no entry"),
            ),
            // The receipt has told more than this could.
            _ if hop.codes.iter().any(|code| {
                (Code::EntryEdited..=Code::LogReplaced).contains(&code) || code == Code::BundleEndsEarly
            }) =>
            {
                return None;
            }
            _ if outcome.is_some_and(Sighting::has_receipt) => {
                (Code::MissingContext, format!("it holds a receipt from {callee}, whose bundle leaves that entry out"))
            }
            _ => (Code::MissingDecision, format!("no bundle of the callee, {callee}, shows a decision on this call")),
        };
        Some((request, code, message))
    }
}
