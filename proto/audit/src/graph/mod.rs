//! From sightings to hops, and from hops to tasks.

mod join;
mod lineage;

use std::collections::HashMap;

use ca2ad_profile::crypto::{Digest, PublicKey};

use crate::{
    Audit, Class, Code,
    bundle::Result,
    finding::{Codes, Finding},
    scan::chains::revocable,
    sighting::{Key, Side, Sighting},
};

#[derive(Default)]
pub struct Graph {
    /// In order of call and callee.
    pub hops: Vec<Hop>,
    /// Each task's hops with their depths, every parent just before its children.
    pub order: Vec<(u32, u32)>,
    /// The worst first, then by time.
    pub tasks: Vec<Task>,
    /// When each credential was first revoked, in any bundle.
    pub revoked: HashMap<(Digest, PublicKey), u64>,
}

/// One request to one callee. It has a call or a decision, or both.
#[derive(Clone, Copy, Default)]
pub struct Hop {
    pub call: Slot,
    pub outcome: Slot,
    pub decision: Slot,
    /// Another hop.
    pub parent: Slot,
    /// The parent's own callee signed this hop's request.
    pub is_parent_proved: bool,
    pub codes: Codes,
}

pub struct Task {
    /// In [`Graph::order`].
    pub start: u32,
    pub hops: u32,
    pub class: Class,
}

/// An optional index in four bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

impl Slot {
    fn of(index: Option<usize>) -> Self {
        Self(index.map_or(0, |index| index as u32 + 1))
    }

    pub fn get(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }
}

impl Audit<'_> {
    pub(crate) fn join(&mut self) -> Result<()> {
        self.check_foreign_revocations()?;
        self.join_hops();
        self.link_hops()?;
        self.order_tasks();
        Ok(())
    }

    pub(crate) fn sighting(&self, slot: Slot) -> Option<&Sighting> {
        slot.get().map(|at| &self.sightings[at])
    }

    /// A bundle's first decision on a call, once the sightings are in order of call.
    pub(crate) fn decision_on(&self, call: Key, bundle: u32) -> Option<&Sighting> {
        let first = self.sightings.partition_point(|other| (other.call, other.place.bundle) < (call, bundle));
        self.sightings
            .get(first)
            .filter(|found| (found.call, found.place.bundle) == (call, bundle) && found.is_decision())
    }

    /// The entry that holds the caller's signed request.
    pub(crate) fn request(&self, hop: &Hop) -> &Sighting {
        self.sighting(hop.decision).or(self.sighting(hop.call)).expect("a hop has a call or a decision")
    }

    /// The best account of how the callee decided.
    pub(crate) fn verdict(&self, hop: &Hop) -> Option<&Sighting> {
        let accounts = [hop.decision, hop.outcome].into_iter().filter_map(|slot| self.sighting(slot));
        accounts.min_by_key(|account| !account.is_callees_word())
    }

    /// Adds a finding at a sighting's entry, and returns its code for the hop.
    fn report_at(&mut self, at: Sighting, code: Code, message: impl std::fmt::Display) -> Code {
        self.findings.add(Finding::new(code, at.place.bundle, Some(at.place.index), message));
        code
    }

    /// A revoker chooses its statement's time, and the callee may never have been told. So this accuses nobody.
    fn check_foreign_revocations(&mut self) -> Result<()> {
        let mut revoked = HashMap::<_, u64>::new();
        for (statement, (_, issued_at)) in self.readable().flat_map(|(_, ledger)| &ledger.revocations) {
            revoked.entry(*statement).and_modify(|first| *first = (*first).min(*issued_at)).or_insert(*issued_at);
        }
        for at in (0..self.sightings.len()).take_while(|_| !revoked.is_empty()) {
            let sighting = self.sightings[at];
            let is_reported = sighting.codes.iter().any(|code| code == Code::RevokedChainUsed);
            if sighting.side != (Side::Decision { refused: false }) || is_reported {
                continue;
            }
            let Ok(stored) = &*self.chains.at(self.bundles, sighting.place.bundle, sighting.chain)? else { continue };
            let first = revocable(&stored.chain).filter_map(|(_, statement)| revoked.get(&statement)).min();
            if let Some(late @ 1..) = first.map(|first| (sighting.time_ms / 1000).saturating_sub(*first)) {
                let message =
                    format_args!("it was admitted {late} s after the date of a revocation that it did not hold");
                let code = self.report_at(sighting, Code::MissingRevocation, message);
                self.sightings[at].codes.add(code);
            }
        }
        self.graph.revoked = revoked;
        Ok(())
    }

    fn order_tasks(&mut self) {
        let hops = &self.graph.hops;
        let mut by_parent: Vec<_> = (0..hops.len() as u32).collect();
        by_parent.sort_unstable_by_key(|&hop| {
            let hop = &hops[hop as usize];
            let first = self.sighting(hop.call).unwrap_or(self.request(hop));
            (hop.parent, first.time_ms, first.place)
        });
        let children = |parent: u32| {
            let parent = Slot::of(Some(parent as usize));
            let from = by_parent.partition_point(|&hop| hops[hop as usize].parent < parent);
            &by_parent[from..by_parent.partition_point(|&hop| hops[hop as usize].parent <= parent)]
        };
        let (mut order, mut tasks, mut is_placed) =
            (Vec::with_capacity(hops.len()), Vec::new(), vec![false; hops.len()]);
        // Roots come first. Whatever they leave is on a cycle, which only dishonest parties can make.
        for &root in &by_parent {
            let (start, mut class, mut open) = (order.len(), Class::Proved, vec![(root, 0)]);
            while let Some((hop, depth)) = open.pop() {
                if !std::mem::replace(&mut is_placed[hop as usize], true) {
                    order.push((hop, depth));
                    class = class.min(hops[hop as usize].codes.class());
                    open.extend(children(hop).iter().rev().map(|&child| (child, depth + 1)));
                }
            }
            tasks.extend((order.len() > start).then(|| Task {
                start: start as u32,
                hops: (order.len() - start) as u32,
                class,
            }));
        }
        tasks.sort_unstable_by_key(|task| (task.class.min(Class::Claimed), task.start));
        (self.graph.order, self.graph.tasks) = (order, tasks);
    }
}
