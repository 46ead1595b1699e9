//! A shopper's side: closing within the user's open mandates, and what receipts do to a reservation.

use ca2ad_ap2::{
    Reason as Why,
    binding::{DataKey, Role},
    demand,
    v02::{
        Chain, Checkout, Family, Outcome, Receipt, Token, Usage,
        sign::{Address, Hop, Purchase},
    },
};
use ca2ad_ledger::payment::{self, Action, Money, Payment};
use ca2ad_profile::{crypto::Digest, limits::NAME_BYTES, text::quoted};
use serde::Serialize;
use serde_json::Value;

use super::{Teller, charges, limits_of, money};
use crate::{
    book::Account,
    config::Verifier,
    failure::{Reason, Result, require},
};

/// The agent's own share of refusals. No peer can have this name.
const OWN: &str = "(own)";
const BUDGETS_PER_PAGE: usize = 1000;

#[derive(Serialize)]
pub struct Closing {
    pub open_checkout: String,
    pub open_payment: String,
    pub checkout_jwt: String,
    pub verifier: String,
    pub details: Value,
    pub checkout_nonce: Option<String>,
    pub payment_nonce: Option<String>,
}

pub struct Closed {
    pub checkout_mandate: String,
    pub payment_mandate: String,
    pub id: Digest,
    pub amount: Money,
    pub index: Option<u64>,
}

pub struct Settled {
    pub error: Option<String>,
    /// Absent for a checkout mandate.
    pub state: Option<Action>,
    pub index: Option<u64>,
}

/// Both hops, checked and not yet signed.
struct Draft {
    checkout: Hop,
    payment: Hop,
    amount: Money,
    /// Absent if an earlier request made it.
    reservation: Option<Payment>,
}

impl<'a> Teller<'a> {
    pub fn close(&mut self, closing: &Closing) -> Result<Closed> {
        let draft = self.draft(closing);
        let Draft { checkout, payment, amount, reservation } = self.recording_refusal(draft)?;
        let index = reservation.map(|entry| self.record(vec![entry])).transpose()?;
        let (checkout_mandate, payment_mandate) = (checkout.sign(self.key), payment.sign(self.key));
        Ok(Closed { checkout_mandate, payment_mandate, id: payment.id(), amount, index })
    }

    fn draft(&self, closing: &Closing) -> Result<Draft> {
        self.require_role(Role::Shopper)?;
        let verifier = self.verifier(&closing.verifier)?;
        let mut nonces = closing.checkout_nonce.iter().chain(&closing.payment_nonce);
        require!(nonces.all(|nonce| nonce.len() <= NAME_BYTES), InvalidArgument, "a nonce is over {NAME_BYTES} bytes");
        let (checkout_token, open_checkout) = self.open_chain(&closing.open_checkout, Family::Checkout)?;
        let (payment_token, open_payment) = self.open_chain(&closing.open_payment, Family::Payment)?;
        let checkout = Checkout::verify(&closing.checkout_jwt, &self.config.merchant_keys, self.now)?;
        let merchant = &self.config.merchants[&checkout.signer];

        let (book, request) = (self.book(), self.key.blind("request", closing));
        let earlier = book.requests.get(request).and_then(|&id| Some((id, book.reservations.get(id)?)));
        let usage =
            |open| book.budgets.get(open).filter(|_| earlier.is_none()).map_or(Usage::default(), Account::usage);
        let purchase = Purchase::within((&open_checkout, &open_payment), &checkout, &closing.details, usage, self.now)?;
        let (issued_at, hash) = (earlier.map_or(self.now, |(_, held)| held.terms.issued_at), checkout.hash());
        let hop = |previous, content, audience, nonce: &Option<String>, purpose| {
            let address = Address { audience, nonce: nonce.as_deref().unwrap_or(&hash), issued_at };
            let hop = Hop::new(previous, content, address, self.key.blind(purpose, &request));
            hop.check_limits().map(|()| hop)
        };
        let draft = Draft {
            checkout: hop(
                &checkout_token,
                purchase.checkout,
                &merchant.audience,
                &closing.checkout_nonce,
                "checkout salts",
            )?,
            payment: hop(
                &payment_token,
                purchase.payment,
                &verifier.key.party,
                &closing.payment_nonce,
                "payment salts",
            )?,
            amount: money(checkout.total),
            reservation: None,
        };
        if let Some((id, held)) = earlier {
            // The id differs if the config or the order of the details has changed since.
            demand!(
                held.state == Action::Reserved && id == draft.payment.id(),
                Replay,
                "this request was closed before, and cannot be signed again; change a nonce to pay anew"
            );
            return Ok(draft);
        }
        book.reservations.check_room("reservations")?;
        let reservation = Payment {
            action: Action::Reserved,
            data_key: Some(DataKey::PaymentSdJwt.to_string()),
            mandate: Some(draft.payment.id()),
            amount: Some(draft.amount.clone()),
            charges: charges(open_payment.opens(), &book.budgets)?,
            pays: Some(checkout.digest),
            reservation: Some(payment::Reservation {
                request,
                issued_at,
                verifier: closing.verifier.clone(),
                release_key: release_key(verifier),
            }),
            ..Payment::default()
        };
        Ok(Draft { reservation: Some(reservation), ..draft })
    }

    pub fn settle(&mut self, mandate: &str, receipt: &str) -> Result<Settled> {
        let judged = self.judge_receipt(mandate, receipt);
        let (settled, entry) = self.recording_refusal(judged)?;
        Ok(Settled { index: entry.map(|entry| self.record_owed(vec![entry])).transpose()?, ..settled })
    }

    fn judge_receipt(&self, mandate: &str, receipt: &str) -> Result<(Settled, Option<Payment>)> {
        self.require_role(Role::Shopper)?;
        let token = Token::parse(mandate)?;
        // A verifier may refuse an altered copy of a mandate that it was paid by.
        demand!(token.is_as_closed_by(self.key), UnknownReference, "the mandate is not as this agent closed it");
        let verified = |family, keys: &[_]| -> Result<_> {
            let receipt = Receipt::verify(receipt, family, keys, self.now)?;
            receipt.check_answers(&token)?;
            Ok(if let Outcome::Error { error, .. } = receipt.outcome { Some(error) } else { None })
        };
        if token.claimed_family() == Some(Family::Checkout) {
            let mut keys = self.config.merchant_keys.clone();
            keys.retain(|key| token.claimed_audience() == Some(&self.config.merchants[&key.party].audience));
            return Ok((Settled { error: verified(Family::Checkout, &keys)?, state: None, index: None }, None));
        }
        let held = self.book().reservations.get(token.jwt_id());
        let held =
            held.ok_or_else(|| Why::UnknownReference.because("the mandate's reservation is over 14 days old"))?;
        let verifier = self.verifier(&held.terms.verifier)?;
        let error = verified(Family::Payment, std::slice::from_ref(&verifier.key))?;
        let is_taken_back = held.state == Action::Released && error.is_none();
        demand!(!is_taken_back, Declined, "this is a Success, and the verifier's Error has released the reservation");
        let is_final = held.terms.release_key.is_some() && held.terms.release_key == release_key(verifier);
        let state = match (held.state, &error) {
            (Action::Reserved, None) => Action::Paid,
            (Action::Reserved, Some(_)) if is_final => Action::Released,
            (unchanged, _) => unchanged,
        };
        let entry = (state != held.state).then(|| Payment {
            action: state,
            data_key: Some(DataKey::PaymentSdJwt.to_string()),
            mandate: Some(token.jwt_id()),
            amount: Some(held.amount.clone()),
            ..Payment::default()
        });
        Ok((Settled { error, state: Some(state), index: None }, entry))
    }

    /// With the key after which the next page starts.
    pub fn budgets(&self, open_payment: Option<&str>, after: Option<Digest>) -> Result<(Vec<Account>, Option<Digest>)> {
        let budgets = &self.book().budgets;
        let Some(open_payment) = open_payment else {
            let page: Vec<_> = budgets.after(after).take(BUDGETS_PER_PAGE).cloned().collect();
            let next = page.get(BUDGETS_PER_PAGE - 1).map(|last| last.limits.open);
            return Ok((page, next));
        };
        let (_, chain) = self.open_chain(open_payment, Family::Payment)?;
        let account = |limits: payment::Charge| budgets.get(limits.open).cloned().unwrap_or(Account::unused(limits));
        Ok((chain.opens().iter().map(limits_of).map(account).collect(), None))
    }

    fn open_chain<'t>(&self, text: &'t str, family: Family) -> Result<(Token<'t>, Chain)> {
        let verified = Token::parse(text).and_then(|token| {
            Chain::verify_open(&token, &self.config.users, family, self.key.public(), self.now)
                .map(|chain| (token, chain))
        });
        Ok(verified.map_err(|refusal| refusal.within(family.open_vct()))?)
    }

    fn verifier(&self, name: &str) -> Result<&'a Verifier> {
        let unknown = || Reason::UnknownPeer.because(format_args!("the config has no verifier {}", quoted(name)));
        self.config.verifiers.get(name).ok_or_else(unknown)
    }

    fn recording_refusal<T>(&mut self, result: Result<T>) -> Result<T> {
        if let Some(refusal) = result.as_ref().err().and_then(|failure| failure.refusal()) {
            let entry = Payment { data_key: Some(DataKey::PaymentSdJwt.to_string()), ..Payment::default() };
            self.record_refusal(Some(OWN), &refusal, vec![entry])?;
        }
        result
    }
}

fn release_key(verifier: &Verifier) -> Option<String> {
    verifier.is_final.then(|| verifier.key.key.thumbprint())
}
