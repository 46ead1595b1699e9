//! What the agent's own replies may carry.

use ca2ad_ap2::{
    Refusal,
    binding::{self, DataKey, Document, Headers, Mandate},
    jwt::Jwt,
    v01::Cart,
    v02::{Checkout, Family, Receipt},
};

use super::Teller;

impl Teller<'_> {
    /// Checks 1 to 5 on one data part, as far as they can be made without knowing who reads it.
    pub fn check_reply_part(&self, data: &[u8], request_headers: &Headers) -> Result<(), Refusal> {
        let document = Document::parse(data)?;
        let part = document.part();
        binding::check_activated(request_headers, &self.config.extension, part.has_mandates())?;
        for mandate in binding::mandates(&part, DataKey::is_for_replies, &[])? {
            binding::check_sender(mandate.key, &mandate.key.senders(), &self.config.roles)?;
            self.verify_outgoing(mandate).map_err(|refusal| refusal.within(mandate.key.name()))?;
        }
        Ok(())
    }

    fn verify_outgoing(&self, Mandate { key, body }: Mandate) -> Result<(), Refusal> {
        let merchants = || [&self.config.merchant_keys[..], &[self.own_key()]].concat();
        match (key, body.as_str()) {
            (DataKey::Cart, _) => {
                let cart = Cart::parse(body)?;
                // Only its reader knows which audience to expect.
                let claims = Jwt::parse(body["merchant_authorization"].as_str().unwrap_or_default())?.payload;
                let audience = claims["aud"].as_str().or(claims["aud"][0].as_str()).unwrap_or_default();
                cart.verify(&merchants(), |_| audience, self.now).map(drop)
            }
            (DataKey::Checkout, _) => Checkout::verify_data(body, &merchants(), self.now).map(drop),
            (_, None) => Receipt::read(body, Family::Payment, self.now).map(drop),
            (_, Some(jwt)) => {
                let verifiers = self.config.verifiers.values().map(|verifier| verifier.key.clone());
                let keys: Vec<_> = verifiers.chain([self.own_key()]).collect();
                Receipt::verify(jwt, Family::Payment, &keys, self.now).map(drop)
            }
        }
    }
}
