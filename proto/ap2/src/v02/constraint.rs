//! The constraints of an open mandate, as read. `approval` evaluates them.

use ca2ad_profile::{
    json::{MAX_INT, Members},
    text::quoted,
};
use chrono::{Days, Months};
use serde_json::Value;

use super::{
    Family, Merchant, Open,
    content::{Instrument, Pisp},
    matching::Requirement,
};
use crate::{
    Reason, Result, demand,
    jwt::members,
    money::{self, Amount},
    time::{self, Instant},
};

#[derive(Debug)]
pub(super) enum Constraint {
    Merchants(Vec<Merchant>),
    LineItems(Vec<Requirement>),
    Payees(Vec<Merchant>),
    Instruments(Vec<Instrument>),
    Pisps(Vec<Pisp>),
    AmountRange { min: u64, max: Amount },
    ExecutionDate { not_before: Option<Instant>, not_after: Option<Instant> },
    Reference(String),
    Budget(Amount),
    Recurrence { frequency: Frequency, max_occurrences: Option<u64> },
}

/// The least time between two uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frequency {
    Days(u64),
    Months(u32),
}

impl Constraint {
    pub fn parse(value: &Value, family: Family) -> Result<Self> {
        let kind = members(value, "a constraint")?.text("type")?;
        let fields = members(value, kind)?;
        Ok(match (family, kind) {
            (Family::Checkout, "checkout.allowed_merchants") => {
                Self::Merchants(each(fields, "allowed", Merchant::read)?)
            }
            (Family::Checkout, "checkout.line_items") => {
                let requirements = each(fields, "items", read_requirement)?;
                demand!(!requirements.is_empty(), Schema, "{kind}: items is empty");
                Self::LineItems(requirements)
            }
            (Family::Payment, "payment.allowed_payees") => Self::Payees(each(fields, "allowed", Merchant::read)?),
            (Family::Payment, "payment.allowed_payment_instruments") => {
                Self::Instruments(each(fields, "allowed", Instrument::read)?)
            }
            (Family::Payment, "payment.allowed_pisps") => Self::Pisps(each(fields, "allowed", Pisp::read)?),
            (Family::Payment, "payment.amount_range") => Self::AmountRange {
                min: if value["min"].is_null() { 0 } else { money::read_minor(fields, "min")? },
                max: Amount::read(fields, "max")?,
            },
            (Family::Payment, "payment.execution_date") => Self::ExecutionDate {
                not_before: time::read(fields, "not_before")?,
                not_after: time::read(fields, "not_after")?,
            },
            (Family::Payment, "payment.reference") => {
                Self::Reference(fields.text("conditional_transaction_id")?.into())
            }
            (Family::Payment, "payment.budget") => {
                let major = fields.value("max")?.as_f64().ok_or_else(|| fields.fault("max", "is not a number"))?;
                let budget = Amount::from_major(major, fields.text("currency")?.parse()?);
                Self::Budget(budget.map_err(|refusal| refusal.within(kind))?)
            }
            (Family::Payment, "payment.agent_recurrence") => Self::Recurrence {
                frequency: Frequency::parse(fields.text("frequency")?)?,
                max_occurrences: fields.unless_null("max_occurrences", Members::unsigned)?.map(|n| n.min(MAX_INT)),
            },
            _ => {
                let (kind, vct) = (quoted(kind), family.open_vct());
                return Err(Reason::UnresolvedConstraint.because(format_args!("{vct} has no constraint {kind}")));
            }
        })
    }
}

pub(super) fn each<T>(fields: Members, key: &str, read: impl Fn(Members) -> Result<T>) -> Result<Vec<T>> {
    fields.array(key)?.iter().map(|item| read(members(item, key)?)).collect()
}

pub(super) fn read_quantity(fields: Members) -> Result<u64> {
    let quantity =
        fields.value("quantity")?.as_f64().filter(|n| n.fract() == 0.0 && (1.0..=MAX_INT as f64).contains(n));
    Ok(quantity.ok_or_else(|| fields.fault("quantity", "is not a whole number from 1 to 2^53-1"))? as u64)
}

fn read_requirement(fields: Members) -> Result<Requirement> {
    fields.text("id")?;
    let accepts = each(fields, "acceptable_items", |item| Ok(item.text("title").and(item.text("id"))?.to_owned()))?;
    Ok(Requirement { accepts, quantity: read_quantity(fields)? })
}

impl Frequency {
    fn parse(text: &str) -> Result<Self> {
        Ok(match text {
            "ON_DEMAND" => Self::Days(0),
            "DAILY" => Self::Days(1),
            "WEEKLY" => Self::Days(7),
            "BIWEEKLY" => Self::Days(14),
            "MONTHLY" => Self::Months(1),
            "QUARTERLY" => Self::Months(3),
            "ANNUALLY" => Self::Months(12),
            _ => return Err(Reason::Schema.because(format_args!("{} is not a frequency", quoted(text)))),
        })
    }

    /// The earliest time of the next use. Months are calendar months in UTC, with the day clamped.
    pub fn next_after(self, previous: u64) -> u64 {
        let next = match self {
            Self::Days(0) => return 0,
            Self::Days(days) => time::at(previous).checked_add_days(Days::new(days)),
            Self::Months(months) => time::at(previous).checked_add_months(Months::new(months)),
        };
        next.map_or(u64::MAX, time::seconds)
    }
}

impl Open {
    /// The tightest one.
    pub fn budget(&self) -> Option<Amount> {
        let budgets = self.constraints.iter().filter_map(|constraint| match constraint {
            Constraint::Budget(budget) => Some(*budget),
            _ => None,
        });
        budgets.min_by_key(|budget| budget.minor)
    }

    /// `None` for no limit.
    pub fn max_uses(&self) -> Option<u64> {
        if self.recurrences().next().is_none() { Some(1) } else { self.recurrences().filter_map(|(_, max)| max).min() }
    }

    /// The earliest time of a use after one at `previous`.
    pub fn next_use(&self, previous: u64) -> u64 {
        self.recurrences().map(|(frequency, _)| frequency.next_after(previous)).max().unwrap_or(0)
    }

    pub(super) fn recurrences(&self) -> impl Iterator<Item = (Frequency, Option<u64>)> {
        self.constraints.iter().filter_map(|constraint| match constraint {
            Constraint::Recurrence { frequency, max_occurrences } => Some((*frequency, *max_occurrences)),
            _ => None,
        })
    }
}
