//! The merchant's checkout JWT, whose payload is a UCP Checkout.

use std::collections::BTreeMap;

use ca2ad_profile::{
    crypto::Digest,
    json::Members,
    text::{quoted, to_b64u},
};
use serde_json::{Value, json};

use super::{
    Merchant,
    constraint::{each, read_quantity},
};
use crate::{
    Reason, Result, demand,
    jwt::{self, Jwt, members},
    key::PrivateKey,
    money::{self, Amount},
    time,
    trust::{self, Trusted},
};

const STATUSES: [&str; 6] =
    ["incomplete", "requires_escalation", "ready_for_complete", "complete_in_progress", "completed", "canceled"];
/// With one of these, a checkout could pass for a mandate, a credential, a cart's authorization or a receipt.
const FOREIGN_CLAIMS: [&str; 7] = ["delegate_payload", "cnf", "_sd", "sd_hash", "cart_hash", "reference", "error"];
const DATA_MEMBERS: [&str; 7] =
    ["cart_id", "checkout_jwt", "checkout_hash", "item_label", "amount", "amount_cents", "currency"];
const DEFAULT_SECONDS: u64 = 15 * 60;
const MOST_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Debug)]
pub struct Checkout {
    pub jwt: String,
    /// Of the compact JWT.
    pub digest: Digest,
    pub id: String,
    /// The merchant that the key is pinned for, or that the payload claims if no signature was verified.
    pub signer: String,
    pub merchant: Option<Merchant>,
    pub total: Amount,
    pub expires_at: Option<u64>,
    pub(super) units: BTreeMap<String, u64>,
    pub(super) payload: Value,
}

impl Checkout {
    pub fn verify(text: &str, merchants: &[Trusted], now: u64) -> Result<Self> {
        let verify = || -> Result<Self> {
            let jwt = Jwt::parse(text)?;
            let signer = &trust::signer(&jwt, merchants, jwt.payload["merchant"]["id"].as_str())?.party;
            let checkout = Self::read(jwt, now)?;
            // Or any trusted merchant could pass for one that the user allowed.
            demand!(
                checkout.merchant.is_none() || checkout.signer == *signer,
                Issuer,
                "merchant.id is {}, and the key is that of {}",
                quoted(&checkout.signer),
                quoted(signer)
            );
            Ok(Self { signer: signer.clone(), ..checkout })
        };
        verify().map_err(|refusal| refusal.within("the checkout JWT"))
    }

    /// Sets `iat`, and `exp` unless it is there. The signature is randomised, so the JWT is unguessable.
    pub fn sign(mut payload: Value, merchant: &Trusted, key: &PrivateKey, now: u64) -> Result<Self> {
        let fields = members(&payload, "the checkout")?;
        fields.object("merchant")?;
        let expiry = fields.unless_null("exp", time::numeric_date)?.unwrap_or(now + DEFAULT_SECONDS);
        demand!(expiry <= now + MOST_SECONDS, Limit, "the checkout's exp is more than 30 days away");
        if let Some(claim) = FOREIGN_CLAIMS.iter().find(|claim| payload.get(claim).is_some()) {
            return Err(Reason::UnknownField.because(format_args!("a checkout may not have the claim {claim}")));
        }
        (payload["iat"], payload["exp"]) = (now.into(), expiry.into());
        Self::verify(&jwt::sign("JWT", &payload, key), std::slice::from_ref(merchant), now)
    }

    /// The value of `ap2.checkout`. What it repeats of its JWT must agree with it.
    pub fn verify_data(data: &Value, merchants: &[Trusted], now: u64) -> Result<Self> {
        let fields = members(data, "the checkout")?.only(&DATA_MEMBERS)?;
        let checkout = Self::verify(fields.text("checkout_jwt")?, merchants, now)?;
        demand!(
            fields.text("checkout_hash")? == checkout.hash(),
            HashMismatch,
            "checkout_hash is not that of checkout_jwt"
        );
        let total = checkout.total;
        let agrees = |key: &str, number: f64| data[key].is_null() || data[key].as_f64() == Some(number);
        demand!(
            agrees("amount_cents", total.minor as f64)
                && agrees("amount", total.to_major())
                && (data["currency"].is_null() || data["currency"] == total.currency.code()),
            TotalMismatch,
            "amount, amount_cents or currency is not the signed total, {total}"
        );
        Ok(checkout)
    }

    /// The value for `ap2.checkout`, as the makers' samples write it.
    pub fn to_data(&self) -> Value {
        json!({
            "cart_id": self.id,
            "checkout_jwt": self.jwt,
            "checkout_hash": self.hash(),
            "item_label": self.payload["line_items"][0]["item"]["title"],
            "amount": self.total.to_major(),
            "amount_cents": self.total.minor,
            "currency": self.total.currency.code(),
        })
    }

    pub fn payload(&self) -> &Value {
        &self.payload
    }

    /// `checkout_hash` and `transaction_id`.
    pub fn hash(&self) -> String {
        to_b64u(&self.digest.0)
    }

    /// `latest` is the digest of the merchant's latest checkout with this id.
    pub fn check_is_latest(&self, latest: Option<Digest>) -> Result<()> {
        demand!(
            latest == Some(self.digest),
            TransactionMismatch,
            "the checkout {} is not its latest version",
            quoted(&self.id)
        );
        Ok(())
    }

    fn read(jwt: Jwt, now: u64) -> Result<Self> {
        let fields = members(&jwt.payload, "the checkout")?;
        let status = fields.text("status")?;
        demand!(STATUSES.contains(&status), Schema, "{} is not the status of a checkout", quoted(status));
        fields.array("links")?;
        let stated_expiry = time::read(fields, "expires_at")?.map(time::seconds);
        stated_expiry.map(|expiry| time::check_expiry("expires_at", expiry, now)).transpose()?;
        let mut units = BTreeMap::<_, u64>::new();
        for (id, quantity) in each(fields, "line_items", read_line)? {
            let sum = units.entry(id).or_default();
            *sum = sum.checked_add(quantity).ok_or_else(|| Reason::Limit.because("the quantities are too large"))?;
        }
        read_total(fields, "subtotal")?;
        let merchant = fields.unless_null("merchant", Members::object)?.map(Merchant::read).transpose()?;
        Ok(Self {
            jwt: jwt.text.to_owned(),
            digest: Digest::of(jwt.text.as_bytes()),
            id: fields.text("id")?.to_owned(),
            signer: merchant.as_ref().map(|merchant| merchant.id.clone()).unwrap_or_default(),
            merchant,
            total: Amount { minor: read_total(fields, "total")?, currency: fields.text("currency")?.parse()? },
            expires_at: time::check_claims(fields, now)?.into_iter().chain(stated_expiry).min(),
            units,
            payload: jwt.payload,
        })
    }
}

fn read_line(line: Members) -> Result<(String, u64)> {
    let item = line.object("item")?;
    line.text("id").and(item.text("title")).and(line.array("totals"))?;
    money::read_minor(item, "price")?;
    Ok((item.text("id")?.to_owned(), read_quantity(line)?))
}

fn read_total(checkout: Members, kind: &str) -> Result<u64> {
    let mut found = checkout.array("totals")?.iter().filter(|total| total["type"] == kind);
    match (found.next(), found.next()) {
        (Some(total), None) => money::read_minor(members(total, kind)?, "amount"),
        _ => Err(checkout.fault("totals", format_args!("must have exactly one {kind}")).into()),
    }
}
