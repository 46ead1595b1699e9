//! Payment mandates: receiver check 6, and the user's signature.

use ca2ad_profile::{
    crypto::{Digest, random_id},
    json::canonical_of,
    text::{from_b64u, quoted, to_b64u},
};
use serde_json::{Value, json};

use super::{Cart, CartTerms, model, total};
use crate::{
    Reason, Result, demand,
    jwt::{self, Jwt, Unsigned, hash, members},
    key::{PrivateKey, PublicKey},
    money::Amount,
    sd_jwt::Segment,
    time,
    trust::Users,
};

/// Fits its model, and has an authorization that nobody has verified yet.
#[derive(Debug)]
pub struct Payment<'a> {
    contents: &'a Value,
    credential: &'a str,
    key_binding: Jwt<'a>,
    /// The `payment_request.details.id` of its cart.
    pub order: &'a str,
    pub total: Amount,
}

impl<'a> Payment<'a> {
    pub fn parse(mandate: &'a Value) -> Result<Self> {
        model::check(&model::PAYMENT_MANDATE, mandate)?;
        let contents = members(mandate, "the payment")?.object("payment_mandate_contents")?;
        let total = total(contents.object("payment_details_total")?)?;
        let authorization = mandate["user_authorization"]
            .as_str()
            .ok_or_else(|| Reason::MissingAuthorization.because("the payment has no user_authorization"))?;
        let end = authorization.rfind('~').ok_or_else(|| {
            Reason::Malformed.because("user_authorization is not an SD-JWT followed by a key-binding JWT")
        })?;
        let (credential, key_binding) = authorization.split_at(end + 1);
        Ok(Self {
            contents: &mandate["payment_mandate_contents"],
            credential,
            key_binding: Jwt::parse(key_binding).map_err(|refusal| refusal.within("user_authorization"))?,
            order: contents.text("payment_details_id")?,
            total,
        })
    }

    /// The hash of the cart that it says it pays.
    pub fn claimed_cart(&self) -> Option<Digest> {
        from_b64u(self.key_binding.payload["transaction_data"][0].as_str()?)?.try_into().ok().map(Digest)
    }

    /// `blind` is what made the terms. With no `nonce`, any passes.
    pub fn verify(
        &self,
        cart: &CartTerms,
        blind: impl Fn(&str) -> Digest,
        users: &Users,
        (audience, nonce): (&str, Option<&str>),
        now: u64,
    ) -> Result<()> {
        let response = members(self.contents, "the payment")?.object("payment_response")?;
        for (field, order) in [("payment_details_id", self.order), ("request_id", response.text("request_id")?)] {
            demand!(
                blind(order) == cart.order,
                UnknownCart,
                "{field} is {}, which is not the payment_request.details.id of the cart",
                quoted(order)
            );
        }
        let (paid, due) = (self.total, cart.total);
        demand!(paid == due, TotalMismatch, "payment_details_total is {paid}, and the cart's total is {due}");
        let method = response.text("method_name")?;
        demand!(cart.methods.contains(&blind(method)), Method, "the cart does not offer the method {}", quoted(method));
        self.verify_authorization(cart.hash, users, audience, nonce, now).map_err(|r| r.within("user_authorization"))
    }

    fn verify_authorization(
        &self,
        cart: Digest,
        users: &Users,
        audience: &str,
        nonce: Option<&str>,
        now: u64,
    ) -> Result<()> {
        let credential = Segment::parse(self.credential)?;
        users.verify(&credential.jwt, now)?;
        let credential = credential.expand()?.claims;
        let credential = members(&credential, "the credential")?;
        time::check_claims(credential, now)?;
        let holder = PublicKey::from_jwk(credential.object("cnf")?.value("jwk")?)?;

        let jwt = &self.key_binding;
        demand!(jwt.typ() == "kb+jwt", Typ, "typ is {}, not kb+jwt", quoted(jwt.typ()));
        demand!(jwt.is_signed_by(&holder), BadSignature, "the key binding is not by the credential's cnf key");
        let claims = members(&jwt.payload, "the key binding")?;
        demand!(claims.text("sd_hash")? == hash(self.credential), Binding, "sd_hash is not that of the credential");
        time::numeric_date(claims, "iat")?;
        time::check_claims(claims, now)?;
        jwt::check_audience(&jwt::audiences(claims)?, audience)?;
        jwt::check_nonce(claims.text("nonce")?, nonce)?;
        demand!(
            *claims.value("transaction_data")? == transaction_data(cart, self.contents),
            HashMismatch,
            "transaction_data does not hold the hashes of this cart and these payment_mandate_contents"
        );
        Ok(())
    }

    /// The contents that pay a cart. `response` is a PaymentResponse without its `request_id`.
    pub fn contents_for(cart: &Cart, mut response: Value, now: u64) -> Result<Value> {
        let method = members(&response, "the payment response")?.text("method_name")?;
        demand!(cart.methods.contains(&method), Method, "the cart does not offer the method {}", quoted(method));
        response["request_id"] = cart.order.into();
        let contents = json!({
            "payment_mandate_id": random_id(),
            "payment_details_id": cart.order,
            "payment_details_total": cart.contents()["payment_request"]["details"]["total"],
            "payment_response": response,
            "merchant_agent": cart.contents()["merchant_name"],
        });
        model::completed(&model::PAYMENT_CONTENTS, contents, now)
    }

    /// Returns the whole mandate. With no `credential` the key vouches for itself, and verifiers must pin it.
    pub fn sign(
        contents: Value,
        cart: &Cart,
        (key, credential): (&PrivateKey, Option<&str>),
        (audiences, nonce): (&[String], &str),
        now: u64,
    ) -> Value {
        let own = || jwt::sign("dc+sd-jwt", &json!({"iat": now, "cnf": {"jwk": key.public().bare_jwk()}}), key) + "~";
        let credential = credential.map_or_else(own, str::to_owned);
        let claims = json!({
            "iat": now,
            "aud": if let [only] = audiences { json!(only) } else { json!(audiences) },
            "nonce": nonce,
            "sd_hash": hash(&credential),
            "transaction_data": transaction_data(cart.hash(), &contents),
        });
        let key_binding = Unsigned::new(&json!({"alg": "ES256", "typ": "kb+jwt"}), &claims).sign(key);
        json!({"payment_mandate_contents": contents, "user_authorization": credential + &key_binding})
    }
}

fn transaction_data(cart: Digest, contents: &Value) -> Value {
    json!([to_b64u(&cart.0), hash(canonical_of(contents))])
}
