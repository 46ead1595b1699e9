//! Cart mandates: receiver check 5, and the merchant's signature.

use ca2ad_profile::{
    crypto::{Digest, random_id},
    json::canonical_of,
    text::{quoted, to_b64u},
};
use serde_json::{Value, json};

use super::{model, total};
use crate::{
    Reason, Result, demand,
    jwt::{self, Jwt, hash, members},
    key::PrivateKey,
    limits,
    money::Amount,
    time,
    trust::{self, Trusted},
};

/// How long a merchant's signature lasts, unless the cart expires first.
const SIGNATURE_SECONDS: u64 = 15 * 60;

/// Fits its model, and has an authorization that nobody has verified yet.
#[derive(Debug)]
pub struct Cart<'a> {
    mandate: &'a Value,
    authorization: &'a str,
    /// `payment_request.details.id`, by which a payment names the cart.
    pub order: &'a str,
    pub total: Amount,
    pub methods: Vec<&'a str>,
    expiry: u64,
}

#[derive(Debug)]
pub struct VerifiedCart<'a> {
    pub cart: Cart<'a>,
    pub merchant: String,
    /// The earlier of `exp` and `cart_expiry`.
    pub expires_at: u64,
}

/// What check 6 needs of a cart. Its texts are blinded, so that it can be kept where the host reads it.
#[derive(Debug, Clone, PartialEq)]
pub struct CartTerms {
    /// Of the whole mandate, whose signature makes it unguessable.
    pub hash: Digest,
    pub order: Digest,
    pub total: Amount,
    pub methods: Vec<Digest>,
}

impl<'a> Cart<'a> {
    pub fn parse(mandate: &'a Value) -> Result<Self> {
        model::check(&model::CART_MANDATE, mandate)?;
        let contents = members(mandate, "the cart")?.object("contents")?;
        let request = contents.object("payment_request")?;
        let (details, methods) = (request.object("details")?, request.array("method_data")?);
        demand!(methods.len() <= limits::PAYMENT_METHODS, Limit, "over {} payment methods", limits::PAYMENT_METHODS);
        Ok(Self {
            mandate,
            order: details.text("id")?,
            total: total(details.object("total")?)?,
            methods: methods.iter().filter_map(|method| method["supported_methods"].as_str()).collect(),
            expiry: time::seconds(time::parse("cart_expiry", contents.text("cart_expiry")?)?),
            authorization: mandate["merchant_authorization"]
                .as_str()
                .ok_or_else(|| Reason::MissingAuthorization.because("the cart has no merchant_authorization"))?,
        })
    }

    /// `audience` gives the `aud` that is expected of the merchant that signed.
    pub fn verify<'m>(
        self,
        merchants: &[Trusted],
        audience: impl FnOnce(&str) -> &'m str,
        now: u64,
    ) -> Result<VerifiedCart<'a>> {
        time::check_expiry("cart_expiry", self.expiry, now)?;
        let (merchant, signature_expiry) =
            self.verify_authorization(merchants, audience, now).map_err(|r| r.within("merchant_authorization"))?;
        Ok(VerifiedCart { merchant, expires_at: signature_expiry.min(self.expiry), cart: self })
    }

    fn verify_authorization<'m>(
        &self,
        merchants: &[Trusted],
        audience: impl FnOnce(&str) -> &'m str,
        now: u64,
    ) -> Result<(String, u64)> {
        let jwt = Jwt::parse(self.authorization)?;
        let merchant = &trust::signer(&jwt, merchants, jwt.payload["iss"].as_str())?.party;
        let claims = members(&jwt.payload, "the JWT")?;
        let (issuer, claimed_hash) = (claims.text("iss")?, claims.text("cart_hash")?);
        claims.text("sub").and(claims.text("jti")).and(time::numeric_date(claims, "iat"))?;
        let expiry = time::numeric_date(claims, "exp")?;
        demand!(issuer == merchant, Issuer, "iss is {}, and the key is that of {}", quoted(issuer), quoted(merchant));
        jwt::check_audience(&jwt::audiences(claims)?, audience(merchant))?;
        time::check_claims(claims, now)?;
        let digest = Digest::of(&canonical_of(&self.mandate["contents"]));
        demand!(
            claimed_hash == to_b64u(&digest.0) || claimed_hash == digest.bare().to_string(),
            HashMismatch,
            "cart_hash is not that of the cart's contents"
        );
        Ok((merchant.clone(), expiry))
    }

    /// Returns the whole mandate.
    pub fn sign(contents: Value, merchant: &str, audiences: &[String], key: &PrivateKey, now: u64) -> Result<Value> {
        let contents = model::completed(&model::CART_CONTENTS, contents, now)?;
        let claims = json!({
            "iss": merchant,
            "sub": merchant,
            "aud": if let [only] = audiences { json!(only) } else { json!(audiences) },
            "iat": now,
            "exp": now + SIGNATURE_SECONDS,
            "jti": random_id(),
            "cart_hash": hash(canonical_of(&contents)),
        });
        Ok(json!({"contents": contents, "merchant_authorization": jwt::sign("JWT", &claims, key)}))
    }

    pub fn hash(&self) -> Digest {
        Digest::of(&canonical_of(self.mandate))
    }

    pub fn terms(&self, blind: impl Fn(&str) -> Digest) -> CartTerms {
        CartTerms {
            hash: self.hash(),
            order: blind(self.order),
            total: self.total,
            methods: self.methods.iter().map(|method| blind(method)).collect(),
        }
    }

    pub(super) fn contents(&self) -> &Value {
        &self.mandate["contents"]
    }
}
