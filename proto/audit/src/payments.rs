//! What the ledgers say was paid and refused. They hold no mandate, so this is held only to itself and to the peers'.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use ca2ad_ledger::payment::{Action, Charge, Payment};
use ca2ad_profile::crypto::Digest;

use crate::{
    Audit, Code,
    finding::Finding,
    sighting::{Key, Keys, Place},
    view::{self, LISTED_PAYMENTS},
};

/// One ledger's payments.
#[derive(Default)]
pub struct Books {
    pub entries: u64,
    pub refusals: u64,
    pub latest: VecDeque<view::Payment>,
    /// By agent and open mandate.
    pub accounts: BTreeMap<(Key, Digest), Account>,
    /// By agent and closed mandate, until a receipt settles it: its amount, and the open mandates that it charges.
    reserved: HashMap<(Key, Key), (u64, Vec<Digest>)>,
    accepted: Vec<Key>,
    /// These two have the entry's index.
    released: Vec<(Key, u64)>,
    admissions: Vec<(Key, u64)>,
}

pub struct Account {
    pub agent: String,
    pub limits: Charge,
    pub currency: String,
    pub spent: u64,
    pub uses: u64,
}

impl Books {
    /// Fails if the entry reserves more than an open mandate has left.
    pub fn enter(&mut self, keys: &Keys, place: Place, shown: view::Payment, payment: &Payment) -> Result<(), String> {
        let (name, agent) = (shown.agent.clone(), keys.of(Digest::of(shown.agent.as_bytes()).0));
        self.entries += 1;
        self.refusals += u64::from(payment.action == Action::Refused);
        self.latest.drain(..self.latest.len().saturating_sub(LISTED_PAYMENTS - 1));
        self.latest.push_back(shown);
        self.admissions.extend(payment.admission.map(|call| (keys.of(call.0), place.index)));

        let Some(mandate) = payment.mandate.map(|mandate| keys.of(mandate.0)) else { return Ok(()) };
        match (payment.action, &payment.amount) {
            (Action::Accepted, _) => self.accepted.push(mandate),
            (Action::Paid, _) => drop(self.reserved.remove(&(agent, mandate))),
            (Action::Released, _) => {
                self.released.push((mandate, place.index));
                let (amount, opens) = self.reserved.remove(&(agent, mandate)).unwrap_or_default();
                for open in opens {
                    self.accounts.entry((agent, open)).and_modify(|account| {
                        (account.spent, account.uses) = (account.spent.saturating_sub(amount), account.uses - 1);
                    });
                }
            }
            (Action::Reserved, Some(amount)) => {
                let opens = payment.charges.iter().map(|charge| charge.open).collect();
                self.reserved.insert((agent, mandate), (amount.minor_units, opens));
                let mut verdict = Ok(());
                for limits in &payment.charges {
                    let unused = || Account {
                        agent: name.clone(),
                        limits: limits.clone(),
                        currency: view::cut(&amount.currency),
                        spent: 0,
                        uses: 0,
                    };
                    let account = self.accounts.entry((agent, limits.open)).or_insert_with(unused);
                    (account.spent, account.uses) =
                        (account.spent.saturating_add(amount.minor_units), account.uses + 1);
                    verdict = verdict.and(account.check());
                }
                return verdict;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Account {
    fn check(&self) -> Result<(), String> {
        let Charge { open, budget, max_uses, .. } = &self.limits;
        if let Some(budget) = budget.as_ref().filter(|budget| self.spent > budget.minor_units) {
            let [spent, budget] = [self.spent, budget.minor_units].map(|minor| view::money(minor, &self.currency));
            return Err(format!("it has now reserved {spent} under {open}, whose budget is {budget}"));
        }
        match max_uses.filter(|most| self.uses > *most) {
            Some(most) => Err(format!("it has now used {open} {} times, of {most}", self.uses)),
            None => Ok(()),
        }
    }
}

impl Audit<'_> {
    /// The sightings are in order of call by now.
    pub(crate) fn check_payments(&mut self) {
        let accepted: HashSet<_> = self.readable().flat_map(|(_, ledger)| &ledger.books.accepted).collect();
        let mut found = Vec::new();
        for (bundle, ledger) in self.readable() {
            for &(call, index) in &ledger.books.admissions {
                let admission = self
                    .decision_on(call, bundle)
                    .filter(|decided| !decided.is_refusal() && { decided.place.index } < index);
                if admission.is_none() {
                    let code = if ledger.is_complete() { Code::BadEntry } else { Code::MissingContext };
                    found.push(Finding::new(
                        code,
                        bundle,
                        Some(index),
                        "no earlier entry is the admission that this payment names",
                    ));
                }
            }
            for (_, index) in ledger.books.released.iter().filter(|(mandate, _)| accepted.contains(mandate)) {
                let message = "it frees the reservation of a mandate that a verifier's ledger shows as accepted";
                found.push(Finding::new(Code::Disputed, bundle, Some(*index), message));
            }
        }
        found.into_iter().for_each(|finding| self.findings.add(finding));
    }
}
