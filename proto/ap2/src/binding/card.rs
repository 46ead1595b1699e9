//! AP2's entry in an Agent Card, and the roles in it.

use std::{collections::BTreeSet, fmt};

use ca2ad_a2a::negotiation::Declared;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Mandate, mismatch};
use crate::{Reason, Result, demand};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Shopper,
    Merchant,
    CredentialsProvider,
    PaymentProcessor,
}

pub type Roles = BTreeSet<Role>;

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// For `capabilities.extensions`.
pub fn card_entry(extension: &Declared, roles: &Roles) -> Value {
    json!({
        "uri": extension.uri,
        "description": "Agent Payments Protocol",
        "required": extension.required,
        "params": {"roles": roles},
    })
}

/// The roles that a verified card lists under `uri`, or else those that the operator assigned.
pub fn roles_of(card: Option<&Value>, uri: &str, assigned: &Roles) -> Result<Roles> {
    let declared = card.and_then(|card| entry(card, uri)).and_then(|entry| entry["params"]["roles"].as_array());
    if let Some(declared) = declared.filter(|roles| !roles.is_empty()) {
        return Ok(declared.iter().flat_map(Role::deserialize).collect());
    }
    if assigned.is_empty() {
        check_declares(card, uri, Reason::Role)?;
    }
    Ok(assigned.clone())
}

/// What a sender asks of a peer's verified card before mandates leave.
pub fn check_recipient(card: Option<&Value>, uri: &str, assigned: &Roles, mandates: &[Mandate]) -> Result<Roles> {
    check_declares(card, uri, Reason::NotActivated)?;
    let roles = roles_of(card, uri, assigned)?;
    for Mandate { key, .. } in mandates {
        let takers = key.recipients();
        demand!(
            !takers.is_disjoint(&roles),
            Role,
            "{key} goes to the roles {}, and the peer has the roles {}",
            listed(&takers),
            listed(&roles)
        );
    }
    Ok(roles)
}

fn check_declares(card: Option<&Value>, uri: &str, reason: Reason) -> Result<()> {
    let card = card.ok_or_else(|| reason.because("there is no verified card of the peer"))?;
    entry(card, uri).map(drop).ok_or_else(|| {
        let hint = mismatch(uri, |other| entry(card, other).is_some());
        reason.because(format_args!("the peer's card does not declare {uri}{hint}"))
    })
}

fn entry<'a>(card: &'a Value, uri: &str) -> Option<&'a Value> {
    card["capabilities"]["extensions"].as_array()?.iter().find(|entry| entry["uri"] == uri)
}

pub(super) fn listed(roles: &Roles) -> String {
    format!("[{}]", roles.iter().map(Role::to_string).collect::<Vec<_>>().join(", "))
}
