//! A verifier's final answers. A closed mandate is accepted or refused, once, whatever copy of it comes later.

use ca2ad_ap2::{
    Reason as Why, Refusal,
    binding::{DataKey, Role},
    demand,
    v02::{Family, Outcome, Receipt, Token},
};
use ca2ad_ledger::payment::{FinalAnswer, Payment};
use ca2ad_profile::{
    crypto::{Digest, random_id},
    limits::CLOCK_SKEW,
};

use super::Teller;
use crate::{
    book::RETENTION,
    failure::{Result, require},
};

/// The agent's share of declined mandates. No peer can have this name.
const DECLINED: &str = "(declined)";

pub enum Verdict {
    Ordered { order_id: String },
    Paid { payment_id: String, psp_confirmation_id: String, network_confirmation_id: String },
    Declined { description: String },
}

impl Teller<'_> {
    pub fn sign_receipt(&mut self, mandate: &str, verdict: Verdict) -> Result<String> {
        let is_verifier = self.config.is_intermediary() || self.config.roles.contains(&Role::Merchant);
        demand!(is_verifier, Role, "an agent that is only a shopper signs no receipts");
        let token = Token::parse(mandate)?;
        let family =
            token.claimed_family().ok_or_else(|| Why::NotClosed.because("the chain shows no closed mandate"))?;
        let (outcome, payment_id) = match (verdict, family) {
            (Verdict::Declined { description }, _) => return self.decline(&token, family, description),
            (Verdict::Ordered { order_id }, Family::Checkout) => (Outcome::Ordered { order_id }, None),
            (Verdict::Paid { payment_id, psp_confirmation_id, network_confirmation_id }, Family::Payment) => {
                (Outcome::Paid { psp_confirmation_id, network_confirmation_id }, Some(payment_id))
            }
            _ => return Err(Why::Vct.because(format_args!("that is no outcome of a {}", family.closed_vct())).into()),
        };
        demand!(self.book().accepted.has(token.jwt_id()), UnknownReference, "this agent has not accepted the mandate");
        Ok(self.receipt(&token, outcome, payment_id))
    }

    fn decline(&mut self, token: &Token, family: Family, description: String) -> Result<String> {
        let (refusal, entry) = (Why::Declined.because(description), self.final_refusal(token, family)?);
        if !self.book().refused.has(token.jwt_id()) {
            let index = self.record_refusal(Some(DECLINED), &refusal, vec![entry])?;
            require!(index.is_some(), Overloaded, "the agent has declined its limit of mandates for this hour");
        }
        Ok(self.error_receipt(token, family, &refusal))
    }

    /// What the entry of an acceptance says, unless the mandate has had an answer.
    pub(super) fn final_acceptance(&self, token: &Token, id: Option<Digest>) -> Result<FinalAnswer> {
        let (answer, book) = (self.final_answer(token)?, self.book());
        demand!(!book.refused.has(answer.jwt), Declined, "this mandate was refused before, and that is final");
        demand!(!book.accepted.has(id.unwrap_or(answer.jwt)), Replay, "this mandate was accepted before");
        book.accepted.check_room("accepted mandates")?;
        Ok(answer)
    }

    /// The entry that must be on disk before an Error receipt is signed, unless none may be.
    pub(super) fn final_refusal(&self, token: &Token, family: Family) -> Result<Payment> {
        let (answer, book) = (self.final_answer(token)?, self.book());
        // Anyone can make up a mandate, and the row of such a one would never go.
        let is_dated = token.issued_at().is_some_and(|issued_at| issued_at <= self.now + CLOCK_SKEW);
        demand!(is_dated, NotYetValid, "a mandate whose iat is absent or in the future gets no Error receipt");
        demand!(!book.accepted.has(answer.jwt), Replay, "this mandate was accepted, and that is final");
        if !book.refused.has(answer.jwt) {
            book.refused.check_room("refused mandates")?;
        }
        let key = if family == Family::Checkout { DataKey::CheckoutSdJwt } else { DataKey::PaymentSdJwt };
        Ok(Payment {
            data_key: Some(key.to_string()),
            mandate: Some(answer.jwt),
            answer: Some(answer),
            ..Payment::default()
        })
    }

    /// Once a mandate's answer may have been forgotten, it gets none.
    fn final_answer(&self, token: &Token) -> Result<FinalAnswer> {
        let (until, book) = (token.issued_at().map(|issued_at| issued_at + RETENTION), self.book());
        let is_known = book.accepted.would_remember(until) && book.refused.would_remember(until);
        demand!(is_known && until.is_none_or(|until| self.now <= until), Expired, "it was closed over 14 days ago");
        Ok(FinalAnswer { jwt: token.jwt_id(), until })
    }

    pub(super) fn error_receipt(&self, token: &Token, family: Family, refusal: &Refusal) -> String {
        let error = refusal.reason.receipt_error().to_owned();
        let outcome = Outcome::Error { error, description: refusal.message.clone() };
        self.receipt(token, outcome, (family == Family::Payment).then(random_id))
    }

    fn receipt(&self, token: &Token, outcome: Outcome, payment_id: Option<String>) -> String {
        let reference = token.reference(self.config.receipt_reference);
        Receipt { issuer: self.config.id.clone(), reference, payment_id, outcome }.sign(self.key, self.now)
    }
}
