//! AP2 payments. An agent's decisions are taken one at a time: each reads the book, waits until its entries are on
//! disk, and only then changes the book or signs. So the book never says more than a start would find.

mod answer;
mod close;
mod exchange;
mod offer;
mod outgoing;
mod receive;

use std::{collections::HashMap, sync::Arc};

pub use answer::Verdict;
use ca2ad_ap2::{Refusal, binding::Role, demand, key::PrivateKey, money::Amount, trust::Trusted, v02::Open};
use ca2ad_ledger::{
    event::{Custody, Event},
    payment::{Action, Charge, Money, Payment},
};
pub use close::Closing;
pub use exchange::{Passed, Refused, Reply, Request, Sender};
pub use receive::{Status, Verified};
use tokio::sync::Mutex;

use super::Access;
use crate::{
    book::{self, Account, Book, Table},
    config::{AgentConfig, PaymentsConfig},
    failure::{Reason, Result},
    keys::Keyring,
};

const REFUSALS_PER_HOUR: u32 = 1000;
/// For each sender, in tables that are crowded. Rows last up to 30 days, so one sender cannot fill the rest.
const ROWS_PER_DAY: usize = 500;

#[derive(Debug, Clone)]
pub struct PaymentKey {
    pub key: Arc<PrivateKey>,
    pub custody: Custody,
}

/// What an agent's payments leave behind. No reload or rotation replaces it.
#[derive(Default)]
pub struct Desk {
    book: Book,
    /// For each sender, the hour of its last recorded refusal and how many that hour had.
    refusals: HashMap<String, (u64, u32)>,
    /// Likewise the day on which it last added to a crowded table, and how many rows.
    rows: HashMap<String, (u64, usize)>,
}

/// One decision, with the agent's desk to itself.
pub struct Teller<'a> {
    access: &'a Access<'a>,
    config: &'a PaymentsConfig,
    key: &'a PrivateKey,
    desk: &'a mut Desk,
    now: u64,
}

impl PaymentKey {
    pub(super) fn of(agent: &str, config: &AgentConfig, keyring: &mut Keyring) -> Option<Self> {
        let (key, custody) = config.payments.as_ref().and_then(|_| keyring.payment(agent))?;
        Some(Self { key: Arc::new(key), custody })
    }
}

impl Desk {
    pub(super) fn restore(book: Book) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { book, ..Self::default() }))
    }

    /// Whether `sender` may have these entries recorded.
    fn take_rows(&mut self, sender: &str, entries: &[Payment], is_refusal: bool, now: u64) -> bool {
        let book = &self.book;
        let is_crowded = |entry: &&Payment| match entry.action {
            _ if is_refusal => entry.answer.is_some() && book.refused.is_crowded(),
            Action::Accepted => book.accepted.is_crowded() || book.seen.is_crowded(),
            _ => entry.offer.is_some() && book.offers.is_crowded(),
        };
        let (wanted, day) = (entries.iter().filter(is_crowded).count(), now / 86_400);
        if wanted == 0 {
            return true;
        }
        let counted = self.rows.entry(sender.to_owned()).or_default();
        let total = wanted + if counted.0 == day { counted.1 } else { 0 };
        if total <= ROWS_PER_DAY {
            *counted = (day, total);
        }
        total <= ROWS_PER_DAY
    }
}

impl<'a> Access<'a> {
    pub fn payments(&self) -> Result<(&PaymentsConfig, &PaymentKey)> {
        let agent = &self.agent;
        let none = || Reason::Config.because(format_args!("the config gives the agent {} no payments", agent.name));
        agent.config.payments.as_ref().zip(agent.payment.as_ref()).ok_or_else(none)
    }

    /// With the agent's name. Wait for the desk without an `Access`, and then take a new one for that name.
    pub fn desk(&self) -> Result<(String, Arc<Mutex<Desk>>)> {
        self.payments()?;
        let name = self.agent.name.clone();
        Ok((name.clone(), self.node.desks.lock().entry(name).or_default().clone()))
    }

    pub fn teller(&'a self, desk: &'a mut Desk) -> Result<Teller<'a>> {
        let ((config, payment), now) = (self.payments()?, self.node.clock.now());
        desk.book.sweep(now);
        Ok(Teller { access: self, config, key: &payment.key, desk, now })
    }
}

impl Teller<'_> {
    /// Blocks, and returns the index of the last entry.
    fn record(&mut self, payments: Vec<Payment>) -> Result<u64> {
        self.access.room()?;
        self.record_owed(payments)
    }

    /// The same for the end of a payment that had room when it began.
    fn record_owed(&mut self, payments: Vec<Payment>) -> Result<u64> {
        let events = payments.iter().map(|payment| Event::Payment(Box::new(payment.clone()))).collect();
        let index = self.access.submit_owed(Vec::new(), events)?.wait()?.index;
        payments.iter().for_each(|payment| self.desk.book.apply(payment, self.now));
        Ok(index)
    }

    /// Records a refusal unless `sender` has had its share, or is `None` because nobody knows who it is.
    fn record_refusal(
        &mut self,
        sender: Option<&str>,
        refusal: &Refusal,
        entries: Vec<Payment>,
    ) -> Result<Option<u64>> {
        let (code, hour) = (refusal.reason.name(), self.now / 3600);
        let has_share = sender.is_some_and(|sender| {
            let (counted_hour, count) = self.desk.refusals.entry(sender.to_owned()).or_default();
            (*counted_hour, *count) = (hour, if *counted_hour == hour { count.saturating_add(1) } else { 1 });
            *count <= REFUSALS_PER_HOUR && self.desk.take_rows(sender, &entries, true, self.now)
        });
        if !has_share {
            sender.inspect(|_| crate::metrics::over_limit(&self.access.agent.name, "payments"));
            *self.access.agent.tasks.unrecorded_refusals.lock().entry(code).or_default() += 1;
            return Ok(None);
        }
        let refused = |entry| Payment { action: Action::Refused, code: Some(code.to_owned()), ..entry };
        self.record(entries.into_iter().map(refused).collect()).map(Some)
    }

    fn book(&self) -> &Book {
        &self.desk.book
    }

    fn require_role(&self, role: Role) -> Result<()> {
        demand!(self.config.roles.contains(&role), Role, "the config does not give this agent the role {role}");
        Ok(())
    }

    fn own_key(&self) -> Trusted {
        let key = self.key.public();
        Trusted { party: self.config.id.clone(), kid: key.thumbprint(), key: key.clone() }
    }
}

/// What to charge for a payment under these open mandates, if the table can be trusted to know their history.
fn charges(opens: &[Open], accounts: &Table<Account>) -> Result<Vec<Charge>> {
    let charges: Vec<_> = opens.iter().map(limits_of).collect();
    for charge in charges.iter().filter(|charge| !accounts.has(charge.open)) {
        let is_new = accounts.would_remember(book::account_until(charge));
        demand!(is_new, Expired, "the open mandate had expired by the clock before it was reset");
        accounts.check_room("open mandates")?;
    }
    Ok(charges)
}

fn limits_of(open: &Open) -> Charge {
    Charge { open: open.id, budget: open.budget().map(money), max_uses: open.max_uses(), expires_at: open.expires_at }
}

fn money(amount: Amount) -> Money {
    Money { minor_units: amount.minor, currency: amount.currency.code().to_owned() }
}

#[cfg(test)]
mod tests {
    use ca2ad_ledger::payment::FinalAnswer;
    use ca2ad_profile::crypto::Digest;

    use super::*;

    #[test]
    fn a_peer_that_crowds_a_table_leaves_rows_for_the_others() {
        let mut desk = Desk::default();
        let mut refuse = |sender: &str, number: u64, now| {
            let mut jwt = [0; 32];
            jwt[..8].copy_from_slice(&number.to_be_bytes());
            let answer = Some(FinalAnswer { jwt: Digest(jwt), until: None });
            let entry = [Payment { action: Action::Refused, answer, ..Payment::default() }];
            let has_room = desk.book.refused.check_room("rows").is_ok() && desk.take_rows(sender, &entry, true, now);
            has_room.then(|| desk.book.apply(&entry[0], now)).is_some()
        };
        assert_eq!((0..).find(|&number| !refuse("greedy", number, 0)), Some(250_500));
        assert!(refuse("modest", 1_000_000, 0));
        assert!(refuse("greedy", 1_000_001, 86_400));
    }
}
