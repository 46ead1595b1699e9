//! Payments as a report shows them. An entry has no personal data, and so neither has this.

use ca2ad_ap2::money::Amount;
use ca2ad_ledger::{
    entry::Entry,
    payment::{self, Action},
};
use ca2ad_profile::crypto::Digest;
use serde::Serialize;

use crate::{Audit, sighting::Place};

/// Of entries, and of budgets.
pub const LISTED_PAYMENTS: usize = 1000;

#[derive(Debug, Serialize)]
pub struct Payments {
    pub entries: u64,
    pub refusals: u64,
    /// The open mandates that agents have spent under. Each counts only what its bundle shows.
    pub budgets: Vec<Budget>,
    /// By time.
    pub latest: Vec<Payment>,
}

#[derive(Debug, Serialize)]
pub struct Budget {
    pub bundle: usize,
    /// As its ledger calls it.
    pub agent: String,
    pub open_mandate: Digest,
    pub spent: String,
    pub budget: Option<String>,
    pub uses: u64,
    pub max_uses: Option<u64>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Payment {
    pub bundle: usize,
    pub entry: u64,
    pub time_ms: u64,
    /// As its ledger calls them.
    pub agent: String,
    pub peer_name: Option<String>,
    pub action: Action,
    pub data_key: Option<String>,
    pub mandate: Option<Digest>,
    pub amount: Option<String>,
    /// Of a refusal.
    pub code: Option<String>,
    /// Of what a peer sent: whether it was in the sealed payload of the call `admission`.
    pub covered: Option<bool>,
    pub admission: Option<Digest>,
}

impl Payment {
    pub(crate) fn of(place: Place, entry: &Entry, payment: &payment::Payment) -> Self {
        let [peer_name, data_key, code] =
            [&payment.peer_name, &payment.data_key, &payment.code].map(|text| text.as_deref().map(cut));
        Self {
            bundle: place.bundle as usize,
            entry: place.index,
            time_ms: entry.time_ms,
            agent: cut(entry.agent.as_deref().unwrap_or_default()),
            peer_name,
            action: payment.action,
            data_key,
            mandate: payment.mandate,
            amount: payment.amount.as_ref().map(|amount| money(amount.minor_units, &amount.currency)),
            code,
            covered: payment.covered.map(|covered| covered && payment.admission.is_some()),
            admission: payment.admission,
        }
    }
}

impl Audit<'_> {
    pub(super) fn payments(&self) -> Payments {
        let books = || self.readable().map(|(bundle, ledger)| (bundle as usize, &ledger.books));
        let mut latest: Vec<_> = books().flat_map(|(_, books)| &books.latest).collect();
        latest.sort_by_key(|payment| payment.time_ms);
        let accounts =
            books().flat_map(|(bundle, books)| books.accounts.values().map(move |account| (bundle, account)));
        let mut accounts: Vec<_> = accounts.collect();
        accounts.sort_unstable_by_key(|(bundle, account)| (*bundle, &account.agent, account.limits.open));
        let budgets = accounts.into_iter().take(LISTED_PAYMENTS).map(|(bundle, account)| Budget {
            bundle,
            agent: account.agent.clone(),
            open_mandate: account.limits.open,
            spent: money(account.spent, &account.currency),
            budget: account.limits.budget.as_ref().map(|budget| money(budget.minor_units, &budget.currency)),
            uses: account.uses,
            max_uses: account.limits.max_uses,
        });
        Payments {
            entries: books().map(|(_, books)| books.entries).sum(),
            refusals: books().map(|(_, books)| books.refusals).sum(),
            budgets: budgets.collect(),
            latest: latest.split_off(latest.len().saturating_sub(LISTED_PAYMENTS)).into_iter().cloned().collect(),
        }
    }
}

/// Safe to print.
pub fn money(minor: u64, currency: &str) -> String {
    match currency.parse() {
        Ok(currency) => Amount { minor, currency }.to_string(),
        Err(_) => format!("{minor} minor units of {}", cut(currency).escape_debug()),
    }
}

/// No honest name is longer.
pub(crate) fn cut(text: &str) -> String {
    text.chars().take(64).collect()
}
