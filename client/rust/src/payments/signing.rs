//! What the daemon signs with the payment key, and receipts for it.

use ca2ad_api::v1::{self, sign_receipt_request::Outcome};

use super::{Money, PaymentClient};
use crate::{Agent, Error, Result, agent::rpc};

/// What [`Agent::sign_checkout`] returns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SignedCheckout {
    /// The checkout JWT.
    pub jwt: String,
    /// Its hash, which is the `transaction_id` of its payment.
    pub hash: String,
    /// The JSON for `ap2.checkout`.
    pub data: Vec<u8>,
}

/// A request for [`Agent::close_mandates`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Purchase(v1::CloseMandatesRequest);

/// The two closed mandates of a purchase whose amount is reserved.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Closed {
    /// For `ap2.mandates.CheckoutMandateSdJwt`.
    pub checkout_mandate: String,
    /// For `ap2.mandates.PaymentMandateSdJwt`. Keep it for [`Agent::settle`].
    pub payment_mandate: String,
    /// The payment mandate's name in the ledger.
    pub id: String,
    /// The checkout's total.
    pub amount: Money,
    /// `None` if the request repeated an earlier one.
    pub entry_index: Option<u64>,
}

/// What [`Agent::settle`] returns.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settlement {
    /// The receipt's `error`. `None` for Success.
    pub error: Option<String>,
    /// `None` for a checkout mandate, which reserves nothing.
    pub reservation: Option<Reservation>,
    /// `None` if the receipt changed nothing.
    pub entry_index: Option<u64>,
}

/// Where a reserved amount stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reservation {
    /// It still counts, because the verifier is not marked as giving final answers.
    Held,
    /// It counts for good.
    Paid,
    /// It is free again.
    Released,
}

/// What a receipt is to say.
#[derive(Debug, Clone)]
#[must_use]
pub struct Verdict(Outcome);

impl Purchase {
    /// The user's two open mandates, the merchant's checkout, and the config's name for the payment's verifier.
    pub fn new(open_checkout: &str, open_payment: &str, checkout_jwt: &str, verifier: &str) -> Self {
        let [open_checkout, open_payment, checkout_jwt, verifier] =
            [open_checkout, open_payment, checkout_jwt, verifier].map(str::to_owned);
        Self(v1::CloseMandatesRequest { open_checkout, open_payment, checkout_jwt, verifier, ..Default::default() })
    }

    /// A JSON object with `payment_instrument`, unless that is preset, and optionally `pisp`, `execution_date` and
    /// `risk_data`.
    pub fn details(mut self, json: impl Into<Vec<u8>>) -> Self {
        self.0.details = json.into();
        self
    }

    /// The merchant's challenge. It is the checkout's hash by default.
    pub fn checkout_nonce(mut self, nonce: impl Into<String>) -> Self {
        self.0.checkout_nonce = nonce.into();
        self
    }

    /// The verifier's challenge. It is the checkout's hash by default.
    pub fn payment_nonce(mut self, nonce: impl Into<String>) -> Self {
        self.0.payment_nonce = nonce.into();
        self
    }
}

impl Verdict {
    /// Confirms a checkout mandate.
    pub fn ordered(order_id: &str) -> Self {
        Self(Outcome::OrderId(order_id.to_owned()))
    }

    /// Confirms a payment mandate.
    pub fn paid(payment_id: &str, psp_confirmation_id: &str, network_confirmation_id: &str) -> Self {
        let [payment_id, psp_confirmation_id, network_confirmation_id] =
            [payment_id, psp_confirmation_id, network_confirmation_id].map(str::to_owned);
        Self(Outcome::Payment(v1::PaymentConfirmation { payment_id, psp_confirmation_id, network_confirmation_id }))
    }

    /// Declines a mandate that has not been accepted, for good.
    pub fn declined(description: &str) -> Self {
        Self(Outcome::Decline(description.to_owned()))
    }
}

impl Agent {
    /// Signs a v0.1 CartContents for the parties that will verify it, and returns the JSON of the CartMandate.
    pub async fn sign_cart(
        &self,
        contents: impl Into<Vec<u8>>,
        audiences: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Vec<u8>> {
        let (contents, audiences) = (contents.into(), audiences.into_iter().map(Into::into).collect());
        Ok(rpc!(self, PaymentClient::sign_cart, SignCartRequest { contents, audiences }).await?.mandate)
    }

    /// Signs the JSON of a UCP Checkout. It replaces any earlier one with the same `id`.
    pub async fn sign_checkout(&self, checkout: impl Into<Vec<u8>>) -> Result<SignedCheckout> {
        let signed =
            rpc!(self, PaymentClient::sign_checkout, SignCheckoutRequest { checkout: checkout.into() }).await?;
        Ok(SignedCheckout { jwt: signed.checkout_jwt, hash: signed.checkout_hash, data: signed.data })
    }

    /// Reserves a checkout's total and closes both mandates on it, if the user's open ones allow that. Repeating a
    /// purchase reserves nothing more, so a retry is safe.
    pub async fn close_mandates(&self, purchase: Purchase) -> Result<Closed> {
        let v1::CloseMandatesResponse { checkout_mandate, payment_mandate, id, amount, entry_index } =
            rpc!(self, PaymentClient::close_mandates, CloseMandatesRequest { ..purchase.0 }).await?;
        let amount = Money::read(amount.ok_or_else(|| Error::missing("amount"))?);
        Ok(Closed { checkout_mandate, payment_mandate, id, amount, entry_index })
    }

    /// Verifies the receipt for a mandate of [`Closed`]. A final Error from the payment's own verifier releases its
    /// reservation, once.
    pub async fn settle(&self, mandate: &str, receipt: &str) -> Result<Settlement> {
        let (mandate, receipt) = (mandate.to_owned(), receipt.to_owned());
        let settled = rpc!(self, PaymentClient::settle, SettleRequest { mandate, receipt }).await?;
        let reservation = match settled.state() {
            v1::ReservationState::Unspecified => None,
            v1::ReservationState::Held => Some(Reservation::Held),
            v1::ReservationState::Paid => Some(Reservation::Paid),
            v1::ReservationState::Released => Some(Reservation::Released),
        };
        Ok(Settlement { error: settled.error, reservation, entry_index: settled.entry_index })
    }

    /// Signs a Success receipt for a closed mandate that this agent accepted, or an Error for one that it has not.
    pub async fn sign_receipt(&self, mandate: &str, verdict: Verdict) -> Result<String> {
        let (mandate, outcome) = (mandate.to_owned(), Some(verdict.0));
        Ok(rpc!(self, PaymentClient::sign_receipt, SignReceiptRequest { mandate, outcome }).await?.receipt)
    }
}
