//! Receiver checks 4 to 6, on each mandate of one message.

use ca2ad_ap2::{
    Reason as Why,
    binding::{DataKey, Mandate, Role},
    demand,
    jwt::Jwt,
    limits::CART_DAYS,
    money::Amount,
    time,
    v01::{self, CartTerms},
    v02::{Chain, Checkout, ClosedPayment, Family, Order, Receipt, Token},
};
use ca2ad_ledger::payment::{Action, Offer, Payment};
use ca2ad_profile::{
    crypto::Digest,
    json,
    text::{from_b64u, quoted},
};
use serde_json::Value;

use super::{Teller, charges, money};
use crate::{
    book::{self, Account},
    failure::Result,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Unsigned,
    Verified,
    Accepted,
}

pub struct Verified {
    pub key: DataKey,
    pub status: Status,
    pub body: Value,
    pub content: Value,
    pub entry: Payment,
}

/// What the mandates of one message are checked against, those before them included.
#[derive(Default)]
pub(super) struct Context<'a> {
    pub nonce: Option<&'a str>,
    pub open_checkout_hash: Option<&'a str>,
    carts: Vec<Payment>,
    checkouts: Vec<Checkout>,
    order: Option<(Chain, Checkout)>,
}

/// The status, the content if it is not the body, and the entry.
type Finding = (Status, Option<Value>, Payment);

impl<'a> Context<'a> {
    pub fn new(nonce: Option<&'a str>, open_checkout_hash: Option<&'a str>) -> Self {
        Self { nonce, open_checkout_hash, ..Self::default() }
    }
}

impl Teller<'_> {
    pub(super) fn verify(&self, Mandate { key, body }: Mandate, context: &mut Context) -> Result<Verified> {
        let text = || body.as_str().ok_or_else(|| Why::Schema.because("it is not a string"));
        let (status, content, entry) = match key {
            DataKey::Intent => {
                v01::check_intent(body, self.now).map(|()| (Status::Unsigned, None, Payment::default()))?
            }
            DataKey::Cart => self.cart(body, context)?,
            DataKey::Payment => self.payment(body, context)?,
            DataKey::Checkout => self.checkout(body, context)?,
            DataKey::CheckoutSdJwt => self.checkout_mandate(&Token::parse(text()?)?, context)?,
            DataKey::PaymentSdJwt => self.payment_mandate(&Token::parse(text()?)?, context)?,
            DataKey::Receipt => self.payment_receipt(body)?,
        };
        let action = if status == Status::Accepted { Action::Accepted } else { Action::Received };
        let entry = Payment { action, data_key: Some(key.to_string()), ..entry };
        Ok(Verified { key, status, body: body.clone(), content: content.unwrap_or_else(|| body.clone()), entry })
    }

    /// Whether this agent is the verifier of a closed mandate, and not just shown it or passing it on.
    pub(super) fn answers(&self, token: &Token, family: Family) -> bool {
        let (config, audience) = (self.config, token.claimed_audience());
        match family {
            Family::Checkout if config.is_intermediary() => {
                config.roles.contains(&Role::Merchant) && audience.is_none_or(|audience| audience == config.audience)
            }
            Family::Checkout => true,
            // One that names nobody would be good here and again where it is passed on to.
            Family::Payment => config.relays_to.iter().all(|relayed| audience.is_some_and(|named| named != relayed)),
        }
    }

    fn cart(&self, body: &Value, context: &mut Context) -> Result<Finding> {
        let audience = |merchant: &str| self.config.merchants[merchant].cart_audience.as_str();
        let cart = v01::Cart::parse(body)?.verify(&self.config.merchant_keys, audience, self.now)?;
        // Its row records whether it is paid, and so must last as long as it does.
        demand!(cart.expires_at <= self.now + CART_DAYS * 86_400, Limit, "the cart lives for over {CART_DAYS} days");
        let entry = self.cart_entry(&cart);
        context.carts.push(entry.clone());
        Ok((Status::Verified, None, entry))
    }

    fn payment(&self, body: &Value, context: &Context) -> Result<Finding> {
        let payment = v01::Payment::parse(body)?;
        let (hash, offer) = self.cart_of(&payment, context).ok_or_else(|| {
            let order = quoted(payment.order);
            Why::UnknownCart.because(format_args!("payment_details_id is {order}, and this agent knows no such cart"))
        })?;
        time::check_expiry("the cart's life", offer.terms.expires_at, self.now)?;
        let total = Amount { minor: offer.total.minor_units, currency: offer.total.currency.parse()? };
        let Offer { order, methods, .. } = offer.terms;
        let (cart, address) = (CartTerms { hash, order, total, methods }, (&*self.config.audience, context.nonce));
        payment.verify(&cart, |text| self.blind_cart(text), &self.config.users, address, self.now)?;
        demand!(!offer.is_paid, Replay, "the cart is paid already");
        let (mandate, amount) = (Some(Digest::of(&json::canonical_of(body))), Some(money(total)));
        Ok((Status::Accepted, None, Payment { mandate, amount, pays: Some(hash), ..Payment::default() }))
    }

    /// A merchant goes by its own latest cart. An intermediary goes by one that it was shown, now or earlier.
    fn cart_of(&self, payment: &v01::Payment, context: &Context) -> Option<(Digest, book::Offer)> {
        let book = self.book();
        let shown_now = |hash| {
            let entry = context.carts.iter().find(|entry| entry.mandate == Some(hash))?.clone();
            let terms = entry.offer.filter(|terms| book.offers.would_remember(book::offer_until(terms)))?;
            Some(book::Offer { terms, total: entry.amount?, is_own: false, is_paid: false })
        };
        let shown = payment.claimed_cart().filter(|_| self.config.is_intermediary()).and_then(|hash| {
            let offer = book.offers.get(hash).cloned().or_else(|| shown_now(hash))?;
            (!offer.is_own).then_some((hash, offer))
        });
        shown.or_else(|| {
            let hash = *book.latest.get(self.blind_cart(payment.order))?;
            Some((hash, book.offers.get(hash)?.clone()))
        })
    }

    fn checkout(&self, body: &Value, context: &mut Context) -> Result<Finding> {
        let checkout = Checkout::verify_data(body, &self.config.merchant_keys, self.now)?;
        let (content, mut entry) = (checkout.payload().clone(), self.checkout_entry(&checkout));
        // Its row only keeps it from being recorded twice.
        entry.offer.iter_mut().for_each(|offer| offer.expires_at = offer.expires_at.min(self.now + book::RETENTION));
        context.checkouts.push(checkout);
        Ok((Status::Verified, Some(content), entry))
    }

    fn checkout_mandate(&self, token: &Token, context: &mut Context) -> Result<Finding> {
        let (chain, status, mut entry) = self.closed_chain(token, Family::Checkout, context)?;
        let checkout = if status == Status::Accepted {
            let checkout = chain.approved_checkout(&[self.own_key()], self.now)?;
            checkout.check_is_latest(self.book().latest.get(self.blind_checkout(&checkout)).copied())?;
            let is_open = self.book().offers.get(checkout.digest).is_some_and(|offer| !offer.is_paid);
            demand!(is_open, AlreadyUsed, "the checkout {} is ordered already", quoted(&checkout.id));
            checkout
        } else {
            chain.approved_checkout(&self.config.merchant_keys, self.now)?
        };
        (entry.amount, entry.pays) = (Some(money(checkout.total)), Some(checkout.digest));
        let content = checkout.payload().clone();
        context.order = Some((chain, checkout));
        Ok((status, Some(content), entry))
    }

    fn payment_mandate(&self, token: &Token, context: &Context) -> Result<Finding> {
        let (chain, status, mut entry) = self.closed_chain(token, Family::Payment, context)?;
        let order = match &context.order {
            Some((chain, checkout)) => chain.order(checkout),
            None => {
                let claimed = chain.claimed_payment().map(|payment| &payment.transaction_id);
                let named = context.checkouts.iter().find(|checkout| Some(&checkout.hash()) == claimed);
                let open_checkout_hashes = context.open_checkout_hash.into_iter().collect();
                Order { checkout: named.or(context.checkouts.first()), open_checkout_hashes, transaction_id: None }
            }
        };
        let seen = &self.book().seen;
        let payment =
            chain.approved_payment(&order, |open| seen.get(open).map(Account::usage).unwrap_or_default(), self.now)?;
        entry.amount = Some(money(payment.amount));
        if status == Status::Accepted {
            if !self.config.is_intermediary() {
                self.check_own_order(payment)?;
            }
            entry.charges = charges(chain.opens(), seen)?;
        }
        Ok((status, Some(payment.body().clone()), entry))
    }

    /// A merchant that takes its own payments goes by its own latest checkout.
    fn check_own_order(&self, payment: &ClosedPayment) -> Result<()> {
        let book = self.book();
        let hash = from_b64u(&payment.transaction_id).and_then(|bytes| bytes.try_into().ok()).map(Digest);
        let offer = hash.and_then(|hash| book.offers.get(hash));
        let offer = offer.filter(|offer| book.latest.get(offer.terms.order).copied() == hash).ok_or_else(|| {
            Why::TransactionMismatch.because("transaction_id names no current checkout of this merchant")
        })?;
        let (paid, payee) = (payment.amount, &payment.payee.id);
        demand!(money(paid) == offer.total, TotalMismatch, "payment_amount is {paid}, and not the checkout's total");
        demand!(*payee == self.config.id, PayeeMismatch, "the payee {} is not this merchant", quoted(payee));
        Ok(())
    }

    fn closed_chain(&self, token: &Token, family: Family, context: &Context) -> Result<(Chain, Status, Payment)> {
        let chain = Chain::verify(token, &self.config.users, family, self.now)?;
        let entry = Payment { mandate: chain.id(), ..Payment::default() };
        if !self.answers(token, family) {
            return Ok((chain, Status::Verified, entry));
        }
        chain.check_address(&self.config.audience, context.nonce)?;
        let answer = Some(self.final_acceptance(token, chain.id())?);
        Ok((chain, Status::Accepted, Payment { answer, ..entry }))
    }

    /// The samples send a bare object, which proves nothing.
    fn payment_receipt(&self, body: &Value) -> Result<Finding> {
        let Some(text) = body.as_str() else {
            Receipt::read(body, Family::Payment, self.now)?;
            return Ok((Status::Unsigned, None, Payment::default()));
        };
        let keys: Vec<_> = self.config.verifiers.values().map(|verifier| verifier.key.clone()).collect();
        Receipt::verify(text, Family::Payment, &keys, self.now)?;
        Ok((Status::Verified, Some(Jwt::parse(text)?.payload), Payment::default()))
    }
}
