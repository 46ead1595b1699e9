//! What an agent's `payment` entries add up to: its offers, its final answers, and what it has spent.

mod table;

use ca2ad_ap2::v02::Usage;
use ca2ad_ledger::payment::{self, Action, Charge, Money, Payment};
use ca2ad_profile::{crypto::Digest, limits::CLOCK_SKEW};
use serde::{Deserialize, Serialize};
pub use table::Table;

/// How long a closed mandate can be answered and its reservation released, and an expired budget is still shown.
pub const RETENTION: u64 = 14 * 24 * 3600;
const SWEEP_SECONDS: u64 = 60;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Book {
    /// Carts and checkouts that the agent signed or verified.
    pub offers: Table<Offer>,
    /// The agent's own latest offer for each order.
    pub latest: Table<Digest>,
    pub accepted: Table<()>,
    pub refused: Table<()>,
    /// Open mandates, as this agent has verified payments under them.
    pub seen: Table<Account>,
    /// Open mandates, as this agent has closed them.
    pub budgets: Table<Account>,
    pub reservations: Table<Reservation>,
    /// The reservation that each request made.
    pub requests: Table<Digest>,
    swept_at: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub terms: payment::Offer,
    pub total: Money,
    pub is_own: bool,
    pub is_paid: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub limits: Charge,
    pub spent: Option<Money>,
    pub uses: u64,
    pub last_at: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub terms: payment::Reservation,
    pub amount: Money,
    /// Each open mandate, and the time of its use before this one.
    charged: Vec<(Digest, Option<u64>)>,
    /// `Reserved`, until a receipt makes it `Paid` or `Released`.
    pub state: Action,
}

impl Book {
    pub fn apply(&mut self, payment: &Payment, now: u64) {
        match payment.action {
            Action::Offered | Action::Received => self.offer(payment),
            Action::Accepted => self.accept(payment, now),
            Action::Refused => {
                if let Some(answer) = &payment.answer {
                    self.refused.row(answer.jwt, answer.until, ());
                }
            }
            Action::Reserved => self.reserve(payment),
            Action::Released | Action::Paid => self.settle(payment),
        }
        self.sweep(now);
    }

    pub fn sweep(&mut self, now: u64) {
        if now.abs_diff(self.swept_at) >= SWEEP_SECONDS {
            self.swept_at = now;
            self.offers.sweep(now);
            self.reservations.sweep(now);
            [&mut self.latest, &mut self.requests].into_iter().for_each(|table| table.sweep(now));
            [&mut self.accepted, &mut self.refused].into_iter().for_each(|table| table.sweep(now));
            [&mut self.seen, &mut self.budgets].into_iter().for_each(|table| table.sweep(now));
        }
    }

    fn offer(&mut self, payment: &Payment) {
        let Payment { mandate: Some(hash), amount: Some(total), offer: Some(terms), .. } = payment else { return };
        let (is_own, until) = (payment.action == Action::Offered, offer_until(terms));
        self.offers.row(*hash, until, Offer { terms: terms.clone(), total: total.clone(), is_own, is_paid: false });
        if is_own {
            *self.latest.row(terms.order, until, *hash) = *hash;
        }
    }

    fn accept(&mut self, payment: &Payment, now: u64) {
        if let Some(offer) = payment.pays.and_then(|hash| self.offers.get_mut(hash)) {
            offer.is_paid = true;
        }
        if let Some(answer) = &payment.answer {
            // The two differ where one JWT lists several mandates.
            for id in payment.mandate.into_iter().chain([answer.jwt]) {
                self.accepted.row(id, answer.until, ());
            }
        }
        charge(&mut self.seen, payment, now);
    }

    fn reserve(&mut self, payment: &Payment) {
        let Payment { mandate: Some(id), amount: Some(amount), reservation: Some(terms), .. } = payment else { return };
        let charged = charge(&mut self.budgets, payment, terms.issued_at);
        let until = Some(terms.issued_at + RETENTION);
        let reservation =
            Reservation { terms: terms.clone(), amount: amount.clone(), charged, state: Action::Reserved };
        self.reservations.row(*id, until, reservation);
        *self.requests.row(terms.request, until, *id) = *id;
    }

    fn settle(&mut self, payment: &Payment) {
        let reservation = payment.mandate.and_then(|id| self.reservations.get_mut(id));
        let Some(reservation) = reservation.filter(|reservation| reservation.state == Action::Reserved) else { return };
        reservation.state = payment.action;
        for &(open, previous) in reservation.charged.iter().filter(|_| payment.action == Action::Released) {
            let Some(account) = self.budgets.get_mut(open) else { continue };
            if let Some(spent) = &mut account.spent {
                spent.minor_units = spent.minor_units.saturating_sub(reservation.amount.minor_units);
            }
            account.uses = account.uses.saturating_sub(1);
            if account.last_at == Some(reservation.terms.issued_at) {
                account.last_at = previous;
            }
        }
    }
}

impl Account {
    pub fn unused(limits: Charge) -> Self {
        Self { limits, spent: None, uses: 0, last_at: None }
    }

    pub fn usage(&self) -> Usage {
        let spent = self.spent.as_ref().map_or(0, |spent| spent.minor_units);
        Usage { spent, uses: self.uses, last_at: self.last_at }
    }
}

pub fn offer_until(terms: &payment::Offer) -> Option<u64> {
    Some(terms.expires_at + CLOCK_SKEW)
}

pub fn account_until(limits: &Charge) -> Option<u64> {
    limits.expires_at.map(|expiry| expiry + RETENTION)
}

/// Returns each open mandate with the time of its previous use.
fn charge(accounts: &mut Table<Account>, payment: &Payment, at: u64) -> Vec<(Digest, Option<u64>)> {
    let Some(amount) = &payment.amount else { return Vec::new() };
    let charge_one = |limits: &Charge| {
        let account = accounts.row(limits.open, account_until(limits), Account::unused(limits.clone()));
        let minor_units = account.usage().spent.saturating_add(amount.minor_units);
        (account.spent, account.uses) = (Some(Money { minor_units, ..amount.clone() }), account.uses + 1);
        (limits.open, account.last_at.replace(at))
    };
    payment.charges.iter().map(charge_one).collect()
}

#[cfg(test)]
mod tests {
    use ca2ad_ledger::payment::FinalAnswer;

    use super::*;

    #[test]
    fn a_forgotten_answer_does_not_look_new_after_the_clock_is_reset() {
        let (mut book, jwt) = (Book::default(), Digest::of(b"a mandate"));
        let answer = Some(FinalAnswer { jwt, until: Some(2000) });
        book.apply(&Payment { action: Action::Accepted, answer, ..Payment::default() }, 1000);
        book.sweep(2000);
        assert!(book.accepted.has(jwt) && book.accepted.would_remember(Some(2000)));

        book.sweep(9000);
        book.sweep(1000);
        assert!(!book.accepted.has(jwt));
        assert!(!book.accepted.would_remember(Some(2000)));
        assert!(book.accepted.would_remember(Some(2001)));
    }

    #[test]
    fn a_full_table_refuses_until_its_rows_expire() {
        let mut table = Table::default();
        for row in 0..table::MAX_ROWS {
            let mut key = [0; 32];
            key[..8].copy_from_slice(&(row as u64).to_be_bytes());
            table.row(Digest(key), Some(10), ());
        }
        assert!(table.check_room("rows").is_err());
        table.sweep(11);
        assert_eq!(table.check_room("rows"), Ok(()));
    }
}
