//! Making mandates: the user's root, and the hops on top of it.

use ca2ad_profile::{
    crypto::{Digest, random},
    json,
    limits::CLOCK_SKEW,
    text::{quoted, to_b64u},
};
use serde_json::{Map, Value, json};

use super::{
    Chain, Checkout, ClosedPayment, Family, Open, Token, Usage,
    content::{Content, PRESETS},
};
use crate::{
    Reason, Result, demand,
    jwt::{self, Unsigned, hash, members},
    key::{PrivateKey, PublicKey},
    time,
};

/// What an agent may choose about a payment. The checkout decides the rest.
const CHOICES: [&str; 4] = ["payment_instrument", "pisp", "execution_date", "risk_data"];

/// Of the constraints that have optional members.
const CONSTRAINT_MEMBERS: [(&str, &[&str]); 3] = [
    ("payment.amount_range", &["currency", "min", "max"]),
    ("payment.execution_date", &["not_before", "not_after"]),
    ("payment.agent_recurrence", &["frequency", "max_occurrences"]),
];

/// Whom a hop is for, and when it was made.
#[derive(Debug, Clone, Copy)]
pub struct Address<'a> {
    pub audience: &'a str,
    pub nonce: &'a str,
    pub issued_at: u64,
}

/// A hop whose id is known before it is signed.
#[derive(Debug)]
pub struct Hop {
    previous: String,
    jwt: Unsigned,
    disclosures: String,
}

/// The contents of the two closed mandates of one purchase.
#[derive(Debug)]
pub struct Purchase {
    pub checkout: Value,
    pub payment: Value,
}

/// The content of an open mandate, refused unless a verifier could act on it. `terms` has `constraints` and any presets.
pub fn open(family: Family, terms: &Value, holder: &PublicKey, issued_at: u64, expires_at: u64) -> Result<Value> {
    let known = [&["constraints"][..], if family == Family::Payment { &PRESETS } else { &[] }].concat();
    members(terms, family.open_vct())?.only(&known)?;
    // A verifier passes over what it does not know, so a misspelt limit would be no limit.
    for constraint in terms["constraints"].as_array().into_iter().flatten() {
        if let Some((kind, known)) = CONSTRAINT_MEMBERS.iter().find(|(kind, _)| constraint["type"] == *kind) {
            members(constraint, kind)?.only(&[&["type"], *known].concat())?;
        }
    }
    demand!(!has_digests(terms), Disclosure, "the terms hold _sd or '...'");
    let mut content = terms.clone();
    (content["vct"], content["cnf"]) = (family.open_vct().into(), json!({"jwk": holder.bare_jwk()}));
    (content["iat"], content["exp"]) = (issued_at.into(), expires_at.into());
    if let Content::Open { constraints, presets, .. } = Content::parse(content.clone(), family, false)? {
        let open = Open { id: Digest([0; 32]), hash: String::new(), expires_at: None, constraints, presets };
        open.check_recurrence_is_bounded()?;
    }
    Ok(content)
}

/// A first segment, signed for the user.
pub fn root(content: Value, key: &PrivateKey, now: u64) -> String {
    root_for(None, content, key, now)
}

/// A closed root with no audience is good at every verifier that trusts the user.
pub fn root_for(audience: Option<&str>, content: Value, key: &PrivateKey, now: u64) -> String {
    let (mut payload, disclosures) = conceal(content, Digest(random()));
    payload["iat"] = now.into();
    if let Some(audience) = audience {
        payload["aud"] = audience.into();
    }
    jwt::sign("dc+sd-jwt", &payload, key) + &disclosures
}

impl Hop {
    /// The salts follow from `seed`, which must be secret, so the same arguments give the same id.
    pub fn new(previous: &Token, content: Value, address: Address, seed: Digest) -> Self {
        let typ = if content.get("cnf").is_some() { "kb+sd-jwt+kb" } else { "kb+sd-jwt" };
        let (mut payload, disclosures) = conceal(content, seed);
        (payload["aud"], payload["nonce"]) = (address.audience.into(), address.nonce.into());
        (payload["iat"], payload["sd_hash"]) = (address.issued_at.into(), hash(previous.last().text).into());
        let jwt = Unsigned::new(&json!({"alg": "ES256", "typ": typ}), &payload);
        Self { previous: previous.text.to_owned(), jwt, disclosures }
    }

    pub fn id(&self) -> Digest {
        self.jwt.id()
    }

    /// Refuses a chain that no verifier would read.
    pub fn check_limits(&self) -> Result<()> {
        let stand_in = format!("{}~{}{}", self.previous, self.jwt.with_blank_signature(), self.disclosures);
        Token::parse(&stand_in)?.last().expand().map(drop)
    }

    /// Returns the whole chain, in the same bytes each time: a verifier might be paid by one copy and refuse another.
    pub fn sign(&self, key: &PrivateKey) -> String {
        format!("{}~{}{}", self.previous, self.jwt.sign_repeatably(key), self.disclosures)
    }
}

impl Purchase {
    /// For a user who approves the checkout directly.
    pub fn direct(checkout: &Checkout, choices: &Value, now: u64) -> Result<Self> {
        Self::draft(checkout, choices, &[], now).map(|(purchase, _)| purchase)
    }

    /// Refused unless both open chains allow it.
    pub fn within(
        (open_checkout, open_payment): (&Chain, &Chain),
        checkout: &Checkout,
        choices: &Value,
        usage: impl Fn(Digest) -> Usage,
        now: u64,
    ) -> Result<Self> {
        open_checkout.allow_checkout(checkout)?;
        let (purchase, payment) = Self::draft(checkout, choices, open_payment.opens(), now)?;
        open_payment.allow_payment(&payment, &open_checkout.order(checkout), usage, now)?;
        Ok(purchase)
    }

    fn draft(checkout: &Checkout, choices: &Value, opens: &[Open], now: u64) -> Result<(Self, ClosedPayment)> {
        let status = checkout.payload["status"].as_str().unwrap_or_default();
        demand!(
            !["completed", "canceled"].contains(&status),
            TransactionMismatch,
            "the checkout is {}",
            quoted(status)
        );
        members(choices, "the payment's details")?.only(&CHOICES)?;
        let payee = members(&checkout.payload, "the checkout")?.value("merchant")?;
        let mut payment = Map::from_iter([
            ("vct".to_owned(), Family::Payment.closed_vct().into()),
            ("transaction_id".to_owned(), checkout.hash().into()),
            ("payee".to_owned(), payee.clone()),
            ("payment_amount".to_owned(), checkout.total.to_value()),
        ]);
        payment.extend(opens.iter().flat_map(|open| &open.presets).map(|(name, set)| (name.to_string(), set.clone())));
        payment.extend(choices.as_object().cloned().unwrap_or_default());
        let payment = Value::Object(payment);
        // A verifier would expand these, and so read something other than what was checked here.
        demand!(!has_digests(&payment), Disclosure, "the payment's details hold _sd or '...'");
        let closed = ClosedPayment::parse(payment.clone())?;
        // Or an agent could spend after its window has shut, by naming a day inside it.
        if let Some(date) = closed.execution_date.filter(|&date| time::seconds(date) + CLOCK_SKEW < now) {
            return Err(Reason::Expired.because(format_args!("execution_date is {date}, in the past")));
        }
        let checkout = json!({"vct": Family::Checkout.closed_vct(), "checkout_jwt": checkout.jwt, "checkout_hash": checkout.hash()});
        Ok((Self { checkout, payment }, closed))
    }
}

fn has_digests(value: &Value) -> bool {
    match value {
        Value::Object(members) => {
            members.iter().any(|(name, inner)| name == "_sd" || name == "..." || has_digests(inner))
        }
        Value::Array(items) => items.iter().any(has_digests),
        _ => false,
    }
}

/// Returns the payload, and the text that follows its JWT. Only what a holder may safely hide is disclosable:
/// the entries of allow-lists, and the checkout.
fn conceal(mut content: Value, seed: Digest) -> (Value, String) {
    let (mut disclosures, mut count) = ("~".to_owned(), 0_u32);
    let mut disclose = |mut parts: Vec<Value>| {
        count += 1;
        parts.insert(0, to_b64u(&Digest::of(&[&seed.0[..], &count.to_be_bytes()].concat()).0[..16]).into());
        let text = to_b64u(&json::to_bytes(&parts));
        disclosures.extend([&text, "~"]);
        hash(text)
    };
    let mut hide_each = |list: Option<&mut Value>| {
        for item in elements(list) {
            *item = json!({"...": disclose(vec![item.take()])});
        }
    };
    for constraint in elements(content.get_mut("constraints")) {
        if constraint["type"] != "payment.allowed_pisps" {
            hide_each(constraint.get_mut("allowed"));
        }
        elements(constraint.get_mut("items")).for_each(|item| hide_each(item.get_mut("acceptable_items")));
    }
    if let Some(checkout) = content.as_object_mut().and_then(|content| content.remove("checkout_jwt")) {
        content["_sd"] = json!([disclose(vec!["checkout_jwt".into(), checkout])]);
    }
    let payload = json!({"delegate_payload": [{"...": disclose(vec![content])}], "_sd_alg": "sha-256"});
    (payload, disclosures)
}

fn elements(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}
