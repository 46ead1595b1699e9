//! AP2 payments, for an agent whose config has a `payments` table.
//!
//! | Who | Calls |
//! |---|---|
//! | Any sender | [`Agent::check_send`], then [`Agent::check_reply`] |
//! | Any receiver | [`Agent::check_request`], then [`Agent::check_reply_part`] |
//! | A merchant | [`Agent::sign_cart`] or [`Agent::sign_checkout`] |
//! | A shopper, in v0.2 | [`Agent::close_mandates`], then [`Agent::settle`] |
//! | A verifier, in v0.2 | [`Agent::sign_receipt`] |
//!
//! Whatever is wrong with a mandate has a code that starts with `AP2_`, and spends nothing. The checks return it as
//! their inner error, and the other calls fail with it.

mod checks;
mod signing;

use ca2ad_api::v1::{self, payment_service_client::PaymentServiceClient as PaymentClient};
pub use checks::{Checked, Mandate, MandateStatus, MaySend, Refusal, Reply, ReplyKind, Request};
pub use signing::{Closed, Purchase, Reservation, Settlement, SignedCheckout, Verdict};

use crate::{Agent, Custody, Result, agent::rpc};

/// An exact amount.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Money {
    /// Such as cents.
    pub minor_units: u64,
    /// An ISO 4217 code.
    pub currency: String,
}

/// What [`Agent::describe_payments`] returns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Description {
    /// The payment key as a public JWK. Users name it in open mandates, and peers pin it.
    pub key: Vec<u8>,
    /// Who could have seen its private half.
    pub custody: Custody,
    /// The `iss` of carts and receipts, and the `merchant.id` of checkouts.
    pub id: String,
    /// The `aud` of what this agent accepts.
    pub audience: String,
    /// Such as `shopper`.
    pub roles: Vec<String>,
    /// The extension that the agent serves.
    pub uri: String,
    /// Every request must activate it.
    pub required: bool,
    /// The data keys that it takes.
    pub accepted_keys: Vec<String>,
}

/// What is left of one open payment mandate.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// Names the open mandate in the ledger.
    pub id: String,
    /// Its `payment.budget`, if it has one.
    pub limit: Option<Money>,
    /// What is left of that.
    pub left: Option<Money>,
    /// Paid or reserved. `None` if it has no budget and was never used.
    pub spent: Option<Money>,
    /// Payments that are paid or reserved.
    pub uses: u64,
    /// `None` for no limit.
    pub max_uses: Option<u64>,
    /// When the latest of them was closed.
    pub last_used_at: Option<u64>,
    /// When the mandate ends.
    pub expires_at: Option<u64>,
}

impl Agent {
    /// The agent's payment key and settings.
    pub async fn describe_payments(&self) -> Result<Description> {
        let found = rpc!(self, PaymentClient::describe_payments, DescribePaymentsRequest {}).await?;
        let custody = Custody::read(found.custody());
        let v1::DescribePaymentsResponse { key, id, audience, roles, uri, required, accepted_keys, .. } = found;
        Ok(Description { key, custody, id, audience, roles, uri, required, accepted_keys })
    }

    /// The budgets of one open payment chain, used or not. With `None`, those of every open mandate in use.
    pub async fn budgets(&self, open_payment: Option<&str>) -> Result<Vec<Budget>> {
        let (mut budgets, mut page_token) = (Vec::new(), String::new());
        loop {
            let open_payment = open_payment.unwrap_or_default().to_owned();
            let page = rpc!(self, PaymentClient::list_budgets, ListBudgetsRequest { open_payment, page_token }).await?;
            budgets.extend(page.budgets.into_iter().map(Budget::read));
            if page.next_page_token.is_empty() {
                return Ok(budgets);
            }
            page_token = page.next_page_token;
        }
    }
}

impl Money {
    fn read(v1::Money { minor_units, currency }: v1::Money) -> Self {
        Self { minor_units, currency }
    }
}

impl Budget {
    fn read(v1::Budget { id, limit, left, spent, uses, max_uses, last_used_at, expires_at }: v1::Budget) -> Self {
        let [limit, left, spent] = [limit, left, spent].map(|money| money.map(Money::read));
        Self { id, limit, left, spent, uses, max_uses, last_used_at, expires_at }
    }
}
