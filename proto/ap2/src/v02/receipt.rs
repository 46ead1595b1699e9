//! A verifier's signed answer to a closed mandate.

use ca2ad_profile::text::quoted;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Family, Token};
use crate::{
    Reason, Result, demand,
    jwt::{self, Jwt, members},
    key::PrivateKey,
    time,
    trust::{self, Trusted},
};

/// What a receipt's `reference` is the hash of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReferenceForm {
    /// The last JWT alone, as AP2's SDK has it.
    #[default]
    Jwt,
    /// The last segment with its disclosures, as AP2's text has it.
    Segment,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Ordered { order_id: String },
    Paid { psp_confirmation_id: String, network_confirmation_id: String },
    Error { error: String, description: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub issuer: String,
    pub reference: String,
    /// Every payment receipt has one.
    pub payment_id: Option<String>,
    pub outcome: Outcome,
}

impl Receipt {
    pub fn verify(text: &str, family: Family, verifiers: &[Trusted], now: u64) -> Result<Self> {
        let verify = || {
            let jwt = Jwt::parse(text)?;
            trust::signer(&jwt, verifiers, None)?;
            Self::read(&jwt.payload, family, now)
        };
        verify().map_err(|refusal| refusal.within("the receipt"))
    }

    /// The claims alone, which prove nothing.
    pub fn read(claims: &Value, family: Family, now: u64) -> Result<Self> {
        let fields = members(claims, "the receipt")?;
        let text = |key| fields.text(key).map(str::to_owned);
        time::numeric_date(fields, "iat")?;
        time::check_claims(fields, now)?;
        let outcome = match (fields.text("status")?, family) {
            ("Error", _) => Outcome::Error { error: text("error")?, description: text("error_description")? },
            ("Success", _) if !(claims["error"].is_null() && claims["error_description"].is_null()) => {
                return Err(Reason::Schema.because("a Success receipt has no error or error_description"));
            }
            ("Success", Family::Checkout) => Outcome::Ordered { order_id: text("order_id")? },
            ("Success", Family::Payment) => Outcome::Paid {
                psp_confirmation_id: text("psp_confirmation_id")?,
                network_confirmation_id: text("network_confirmation_id")?,
            },
            (other, _) => {
                return Err(Reason::Schema.because(format_args!("status is {}, not Success or Error", quoted(other))));
            }
        };
        let payment_id = (family == Family::Payment).then(|| text("payment_id")).transpose()?;
        Ok(Self { issuer: text("iss")?, reference: text("reference")?, payment_id, outcome })
    }

    pub fn check_answers(&self, mandate: &Token) -> Result<()> {
        demand!(
            [ReferenceForm::Jwt, ReferenceForm::Segment].iter().any(|&form| mandate.reference(form) == self.reference),
            UnknownReference,
            "the receipt's reference is not the hash of this mandate"
        );
        Ok(())
    }

    pub fn sign(&self, key: &PrivateKey, now: u64) -> String {
        let mut claims = match &self.outcome {
            Outcome::Ordered { order_id } => json!({"status": "Success", "order_id": order_id}),
            Outcome::Paid { psp_confirmation_id, network_confirmation_id } => json!({
                "status": "Success",
                "psp_confirmation_id": psp_confirmation_id,
                "network_confirmation_id": network_confirmation_id,
            }),
            Outcome::Error { error, description } => {
                json!({"status": "Error", "error": error, "error_description": description})
            }
        };
        (claims["iss"], claims["iat"], claims["reference"]) = (json!(self.issuer), json!(now), json!(self.reference));
        if let Some(id) = &self.payment_id {
            claims["payment_id"] = json!(id);
        }
        jwt::sign("JWT", &claims, key)
    }
}
