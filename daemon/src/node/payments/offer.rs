//! A merchant's carts and checkouts.

use ca2ad_ap2::{
    binding::{DataKey, Role},
    limits::CART_AUDIENCES,
    v01::{Cart, VerifiedCart},
    v02::Checkout,
};
use ca2ad_ledger::payment::{Action, Offer, Payment};
use ca2ad_profile::{crypto::Digest, limits::NAME_BYTES};
use serde_json::Value;

use super::{Teller, money};
use crate::{
    book::RETENTION,
    failure::{Result, require},
};

impl Teller<'_> {
    /// Returns the mandate and its entry's index.
    pub fn sign_cart(&mut self, contents: Value, audiences: &[String]) -> Result<(Value, u64)> {
        self.require_role(Role::Merchant)?;
        require!(
            (1..=CART_AUDIENCES).contains(&audiences.len())
                && audiences.iter().all(|audience| (1..=NAME_BYTES).contains(&audience.len())),
            InvalidArgument,
            "a cart needs 1 to {CART_AUDIENCES} audiences of 1 to {NAME_BYTES} bytes"
        );
        let mandate = Cart::sign(contents, &self.config.id, audiences, self.key, self.now)?;
        let cart = Cart::parse(&mandate)?.verify(&[self.own_key()], |_| &audiences[0], self.now)?;
        let index = self.record_offer(self.cart_entry(&cart))?;
        Ok((mandate, index))
    }

    pub fn sign_checkout(&mut self, payload: Value) -> Result<(Checkout, u64)> {
        self.require_role(Role::Merchant)?;
        let checkout = Checkout::sign(payload, &self.own_key(), self.key, self.now)?;
        let index = self.record_offer(self.checkout_entry(&checkout))?;
        Ok((checkout, index))
    }

    fn record_offer(&mut self, entry: Payment) -> Result<u64> {
        self.book().offers.check_room("carts and checkouts")?;
        self.record(vec![Payment { action: Action::Offered, ..entry }])
    }

    pub(super) fn cart_entry(&self, verified: &VerifiedCart) -> Payment {
        let terms = verified.cart.terms(|text| self.blind_cart(text));
        Payment {
            data_key: Some(DataKey::Cart.to_string()),
            mandate: Some(terms.hash),
            amount: Some(money(terms.total)),
            offer: Some(Offer { order: terms.order, methods: terms.methods, expires_at: verified.expires_at }),
            ..Payment::default()
        }
    }

    pub(super) fn checkout_entry(&self, checkout: &Checkout) -> Payment {
        let expires_at = checkout.expires_at.unwrap_or(self.now + RETENTION);
        Payment {
            data_key: Some(DataKey::Checkout.to_string()),
            mandate: Some(checkout.digest),
            amount: Some(money(checkout.total)),
            offer: Some(Offer { order: self.blind_checkout(checkout), methods: Vec::new(), expires_at }),
            ..Payment::default()
        }
    }

    pub(super) fn blind_cart(&self, text: &str) -> Digest {
        self.key.blind("cart", &text)
    }

    pub(super) fn blind_checkout(&self, checkout: &Checkout) -> Digest {
        self.key.blind("checkout", &checkout.id)
    }
}
