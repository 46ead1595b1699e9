//! AP2 v0.1: Intent, Cart and Payment mandates.

mod cart;
mod model;
mod payment;

use ca2ad_profile::json::Members;
pub use cart::{Cart, CartTerms, VerifiedCart};
pub use payment::Payment;
use serde_json::Value;

use crate::{Result, demand, jwt::members, money::Amount, time};

/// An intent carries no signature, so this is all that can be asked of one.
pub fn check_intent(mandate: &Value, now: u64) -> Result<()> {
    model::check(&model::INTENT_MANDATE, mandate)?;
    demand!(
        mandate["user_cart_confirmation_required"] != false,
        ConfirmationRequired,
        "user_cart_confirmation_required may be false only if the user signed the intent, and v0.1 has no way to"
    );
    let expiry = time::parse("intent_expiry", members(mandate, "the intent")?.text("intent_expiry")?)?;
    time::check_expiry("intent_expiry", time::seconds(expiry), now)
}

/// Of a PaymentItem that fits its model.
fn total(item: Members) -> Result<Amount> {
    let amount = item.object("amount")?;
    let major = amount.value("value")?.as_f64().ok_or_else(|| amount.fault("value", "is not a number"))?;
    Amount::from_major(major, amount.text("currency")?.parse()?).map_err(|refusal| refusal.within("the total"))
}
