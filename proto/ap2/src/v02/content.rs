//! What one segment says. Members that we do not know are legal in v0.2, and are passed over.

use ca2ad_profile::{crypto::Digest, json::Members, text::quoted};
use serde_json::Value;

use super::constraint::Constraint;
use crate::{
    Reason, Result, demand,
    jwt::members,
    key::PublicKey,
    limits,
    money::Amount,
    time::{self, Instant},
};

/// The fields of a closed payment, each of which an open one may preset.
pub(super) const PRESETS: [&str; 7] =
    ["transaction_id", "payee", "payment_amount", "payment_instrument", "pisp", "execution_date", "risk_data"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Checkout,
    Payment,
}

pub(super) enum Content {
    Open { holder: PublicKey, constraints: Vec<Constraint>, presets: Vec<(&'static str, Value)> },
    Closed(Closed),
}

#[derive(Debug)]
pub struct Open {
    pub id: Digest,
    /// Of the segment with its disclosures, as `payment.reference` names it.
    pub hash: String,
    /// Absent unless the mandate is sure to be refused after this time.
    pub expires_at: Option<u64>,
    pub(super) constraints: Vec<Constraint>,
    pub(super) presets: Vec<(&'static str, Value)>,
}

#[derive(Debug)]
pub(super) enum Closed {
    Checkout { jwt: String, hash: String },
    Payment(Box<ClosedPayment>),
}

#[derive(Debug)]
pub struct ClosedPayment {
    pub transaction_id: String,
    pub payee: Merchant,
    pub amount: Amount,
    pub(super) instrument: Instrument,
    pub(super) pisp: Option<Pisp>,
    pub(super) execution_date: Option<Instant>,
    pub(super) body: Value,
}

#[derive(Debug, Clone)]
pub struct Merchant {
    pub id: String,
    name: String,
    website: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Instrument {
    pub id: String,
    kind: String,
}

/// Its legal, brand and domain names.
#[derive(Debug, PartialEq)]
pub(super) struct Pisp([String; 3]);

impl Family {
    pub fn closed_vct(self) -> &'static str {
        match self {
            Self::Checkout => "mandate.checkout.1",
            Self::Payment => "mandate.payment.1",
        }
    }

    pub fn open_vct(self) -> &'static str {
        match self {
            Self::Checkout => "mandate.checkout.open.1",
            Self::Payment => "mandate.payment.open.1",
        }
    }
}

impl Content {
    pub fn parse(body: Value, family: Family, withholds_constraint: bool) -> Result<Self> {
        let (vct, open, closed) = (body["vct"].as_str().unwrap_or_default(), family.open_vct(), family.closed_vct());
        demand!(vct == open || vct == closed, Vct, "vct is {}, not {open} or {closed}", quoted(vct));
        let fields = members(&body, "the mandate")?;
        if vct == open {
            demand!(!withholds_constraint, UnresolvedConstraint, "an element of constraints is withheld");
            let constraints = read_constraints(fields, family)?;
            let preset =
                |name: &&'static str| body.get(name).filter(|set| !set.is_null()).map(|set| (*name, set.clone()));
            let presets = PRESETS.iter().filter(|_| family == Family::Payment).filter_map(preset).collect();
            return Ok(Self::Open { holder: holder(fields)?, constraints, presets });
        }
        demand!(body["cnf"].is_null(), Schema, "a closed mandate has no cnf");
        Ok(Self::Closed(match family {
            Family::Checkout => Closed::Checkout {
                jwt: fields.text("checkout_jwt")?.to_owned(),
                hash: fields.text("checkout_hash")?.to_owned(),
            },
            Family::Payment => Closed::Payment(Box::new(ClosedPayment::parse(body)?)),
        }))
    }
}

pub(super) fn holder(fields: Members) -> Result<PublicKey> {
    PublicKey::from_jwk(fields.object("cnf")?.value("jwk")?)
}

fn read_constraints(fields: Members, family: Family) -> Result<Vec<Constraint>> {
    let listed = fields.array("constraints")?;
    demand!(listed.len() <= limits::CONSTRAINTS, Limit, "over {} constraints", limits::CONSTRAINTS);
    let constraints = listed.iter().map(|value| Constraint::parse(value, family)).collect::<Result<_>>()?;
    let required = if family == Family::Checkout { "checkout.line_items" } else { "payment.reference" };
    if listed.iter().all(|value| value["type"] != required) {
        return Err(Reason::Schema.because(format_args!("constraints has no {required}")));
    }
    Ok(constraints)
}

impl ClosedPayment {
    pub fn body(&self) -> &Value {
        &self.body
    }

    pub(super) fn parse(body: Value) -> Result<Self> {
        let fields = members(&body, "the mandate")?;
        fields.unless_null("risk_data", Members::object)?;
        Ok(Self {
            transaction_id: fields.text("transaction_id")?.to_owned(),
            payee: Merchant::read(fields.object("payee")?)?,
            amount: Amount::read(fields.object("payment_amount")?, "amount")?,
            instrument: Instrument::read(fields.object("payment_instrument")?)?,
            pisp: fields.unless_null("pisp", Members::object)?.map(Pisp::read).transpose()?,
            execution_date: time::read(fields, "execution_date")?,
            body,
        })
    }
}

impl Merchant {
    pub(super) fn read(fields: Members) -> Result<Self> {
        Ok(Self {
            id: fields.text("id")?.to_owned(),
            name: fields.text("name")?.to_owned(),
            website: fields.unless_null("website", Members::text)?.filter(|site| !site.is_empty()).map(str::to_owned),
        })
    }

    pub(super) fn matches(&self, other: &Self) -> bool {
        if self.id.is_empty() || other.id.is_empty() {
            return !self.name.is_empty()
                && self.name == other.name
                && self.website.is_some()
                && self.website == other.website;
        }
        self.id == other.id && self.website.as_ref().zip(other.website.as_ref()).is_none_or(|(one, two)| one == two)
    }
}

impl Instrument {
    pub fn read(fields: Members) -> Result<Self> {
        Ok(Self { id: fields.text("id")?.to_owned(), kind: fields.text("type")?.to_owned() })
    }
}

impl Pisp {
    pub fn read(fields: Members) -> Result<Self> {
        let name = |key| fields.text(key).map(str::to_owned);
        Ok(Self([name("legal_name")?, name("brand_name")?, name("domain_name")?]))
    }
}
