//! Whether the open mandates of a chain approve one checkout or one payment.

use ca2ad_profile::{crypto::Digest, json::canonical_of, text::quoted};
use serde_json::Value;

use super::{
    Chain, Checkout, ClosedPayment, Open,
    constraint::Constraint,
    content::Closed,
    matching::{self, Steps},
};
use crate::{Reason, Result, demand, jwt::hash, time, trust::Trusted};

/// What a verifier knows of the order that a payment is for.
#[derive(Debug, Clone, Default)]
pub struct Order<'a> {
    pub transaction_id: Option<&'a str>,
    pub checkout: Option<&'a Checkout>,
    /// Of the open segments of the order's checkout chain.
    pub open_checkout_hashes: Vec<&'a str>,
}

/// The earlier payments under one open mandate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// In minor units.
    pub spent: u64,
    pub uses: u64,
    pub last_at: Option<u64>,
}

impl Chain {
    /// Returns the checkout that the chain approves. A merchant must still see that it is its latest.
    pub fn approved_checkout(&self, merchants: &[Trusted], now: u64) -> Result<Checkout> {
        let Some((_, Closed::Checkout { jwt, hash: claimed })) = &self.closed else {
            return Err(Reason::Vct.because("the chain does not end in a closed checkout mandate"));
        };
        demand!(hash(jwt) == *claimed, HashMismatch, "checkout_hash is not the hash of checkout_jwt");
        let checkout = Checkout::verify(jwt, merchants, now)?;
        self.allow_checkout(&checkout)?;
        Ok(checkout)
    }

    pub fn approved_payment(&self, order: &Order, usage: impl Fn(Digest) -> Usage, now: u64) -> Result<&ClosedPayment> {
        let payment =
            self.claimed_payment().ok_or_else(|| Reason::Vct.because("the chain ends in no closed payment"))?;
        self.allow_payment(payment, order, usage, now)?;
        Ok(payment)
    }

    /// Signed, but not yet held to any constraint.
    pub fn claimed_payment(&self) -> Option<&ClosedPayment> {
        if let Some((_, Closed::Payment(payment))) = &self.closed { Some(payment) } else { None }
    }

    /// The order that this checkout chain stands for.
    pub fn order<'a>(&'a self, checkout: &'a Checkout) -> Order<'a> {
        let open_checkout_hashes = self.opens.iter().map(|open| open.hash.as_str()).collect();
        Order { transaction_id: None, checkout: Some(checkout), open_checkout_hashes }
    }

    pub(super) fn allow_checkout(&self, checkout: &Checkout) -> Result<()> {
        let mut steps = Steps::default();
        for constraint in self.opens.iter().flat_map(|open| &open.constraints) {
            match constraint {
                Constraint::Merchants(allowed) => demand!(
                    checkout.merchant.as_ref().is_some_and(|found| allowed.iter().any(|one| one.matches(found))),
                    Constraint,
                    "checkout.allowed_merchants does not show the merchant {}",
                    quoted(&checkout.signer)
                ),
                Constraint::LineItems(requirements) => demand!(
                    matching::fits(&checkout.units, requirements, &mut steps)?,
                    Constraint,
                    "checkout.line_items: the checkout's items and quantities are not those that the mandate shows"
                ),
                _ => return Err(Reason::UnresolvedConstraint.because("a payment's constraint is on a checkout")),
            }
        }
        Ok(())
    }

    pub(super) fn allow_payment(
        &self,
        payment: &ClosedPayment,
        order: &Order,
        usage: impl Fn(Digest) -> Usage,
        now: u64,
    ) -> Result<()> {
        for open in &self.opens {
            for (name, preset) in &open.presets {
                let kept = canonical_of(preset) == canonical_of(payment.body.get(name).unwrap_or(&Value::Null));
                demand!(kept, PresetChanged, "{name} is not what the open mandate set");
            }
            open.constraints.iter().try_for_each(|constraint| check(constraint, payment, order, now))?;
            open.allow_another(payment, usage(open.id), now)?;
        }
        order.check(payment)
    }
}

impl Order<'_> {
    fn check(&self, payment: &ClosedPayment) -> Result<()> {
        let known = self.checkout.map(Checkout::hash);
        demand!(
            known.as_deref().into_iter().chain(self.transaction_id).all(|id| id == payment.transaction_id),
            TransactionMismatch,
            "transaction_id is not the hash of this order's checkout"
        );
        let Some(checkout) = self.checkout else { return Ok(()) };
        let (paid, due) = (payment.amount, checkout.total);
        demand!(paid == due, TotalMismatch, "payment_amount is {paid}, and the checkout's total is {due}");
        demand!(
            checkout.merchant.as_ref().map_or(payment.payee.id == checkout.signer, |own| own.matches(&payment.payee)),
            PayeeMismatch,
            "the payee {} is not the checkout's merchant",
            quoted(&payment.payee.id)
        );
        Ok(())
    }
}

/// What does not depend on earlier payments.
fn check(constraint: &Constraint, payment: &ClosedPayment, order: &Order, now: u64) -> Result<()> {
    let amount = payment.amount;
    match constraint {
        Constraint::Payees(allowed) => demand!(
            allowed.iter().any(|one| one.matches(&payment.payee)),
            Constraint,
            "payment.allowed_payees does not show the payee {}",
            quoted(&payment.payee.id)
        ),
        Constraint::Instruments(allowed) => demand!(
            allowed.contains(&payment.instrument),
            Constraint,
            "payment.allowed_payment_instruments does not show the instrument {} with its type",
            quoted(&payment.instrument.id)
        ),
        Constraint::Pisps(allowed) => demand!(
            payment.pisp.as_ref().is_some_and(|pisp| allowed.contains(pisp)),
            Constraint,
            "payment.allowed_pisps: pisp is absent or not listed"
        ),
        Constraint::AmountRange { min, max } => demand!(
            amount.currency == max.currency && (*min..=max.minor).contains(&amount.minor),
            Constraint,
            "payment.amount_range: {amount} is not from {} to {max}",
            crate::money::Amount { minor: *min, ..*max }
        ),
        Constraint::ExecutionDate { not_before, not_after } => {
            let date = payment.execution_date.unwrap_or_else(|| time::at(now));
            demand!(
                not_before.is_none_or(|start| start <= date) && not_after.is_none_or(|end| date <= end),
                Constraint,
                "payment.execution_date: {date} is outside the window"
            );
        }
        Constraint::Reference(reference) => {
            let hashes = &order.open_checkout_hashes;
            demand!(!hashes.is_empty(), UnresolvedConstraint, "payment.reference: no open checkout mandate is at hand");
            demand!(
                hashes.contains(&reference.as_str()),
                Constraint,
                "payment.reference names another open checkout mandate, or other disclosures of it"
            );
        }
        Constraint::Budget(budget) => {
            demand!(amount.currency == budget.currency, Constraint, "payment.budget: {amount} is not out of {budget}");
        }
        Constraint::Recurrence { .. } => {}
        Constraint::Merchants(_) | Constraint::LineItems(_) => {
            return Err(Reason::UnresolvedConstraint.because("a checkout's constraint is on a payment"));
        }
    }
    Ok(())
}

impl Open {
    fn allow_another(&self, payment: &ClosedPayment, usage: Usage, now: u64) -> Result<()> {
        if self.recurrences().next().is_none() {
            demand!(usage.uses == 0, AlreadyUsed, "the open mandate has no recurrence, and has been used");
        }
        self.check_recurrence_is_bounded()?;
        if let Some(budget) = self.budget() {
            let left = crate::money::Amount { minor: budget.minor.saturating_sub(usage.spent), ..budget };
            let amount = payment.amount;
            demand!(amount.minor <= left.minor, Constraint, "payment.budget: {amount} is over the {left} left");
        }
        if let Some(most) = self.max_uses() {
            demand!(usage.uses < most, Constraint, "payment.agent_recurrence: all {most} occurrences are used");
        }
        let due = usage.last_at.map_or(0, |previous| self.next_use(previous));
        demand!(due <= now, Constraint, "payment.agent_recurrence: the next use is due at {}", time::format(due));
        Ok(())
    }

    pub(super) fn check_recurrence_is_bounded(&self) -> Result<()> {
        let has_range = self.constraints.iter().any(|constraint| matches!(constraint, Constraint::AmountRange { .. }));
        demand!(
            self.recurrences().next().is_none() || (has_range && self.budget().is_some()),
            Constraint,
            "payment.agent_recurrence needs payment.amount_range and payment.budget beside it"
        );
        Ok(())
    }
}
