//! The keys of the data parts that carry AP2, and who sends and takes each.

use std::{fmt, str::FromStr};

use ca2ad_profile::text::quoted;
use serde::Deserialize;

use super::{
    Accepts,
    Role::{CredentialsProvider, Merchant, PaymentProcessor, Shopper},
    Roles,
};

/// In the order in which the mandates of one message are checked: each may rest on those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum DataKey {
    Intent,
    Cart,
    Payment,
    Checkout,
    CheckoutSdJwt,
    PaymentSdJwt,
    Receipt,
}

impl DataKey {
    pub const ALL: [Self; 7] = [
        Self::Intent,
        Self::Cart,
        Self::Payment,
        Self::Checkout,
        Self::CheckoutSdJwt,
        Self::PaymentSdJwt,
        Self::Receipt,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Intent => "ap2.mandates.IntentMandate",
            Self::Cart => "ap2.mandates.CartMandate",
            Self::Payment => "ap2.mandates.PaymentMandate",
            Self::Checkout => "ap2.checkout",
            Self::CheckoutSdJwt => "ap2.mandates.CheckoutMandateSdJwt",
            Self::PaymentSdJwt => "ap2.mandates.PaymentMandateSdJwt",
            Self::Receipt => "ap2.PaymentReceipt",
        }
    }

    /// Whether an agent could take a key for one of ours. Others, such as `risk_data` and `ap2.cart`, pass unread.
    pub fn is_resembled_by(name: &str) -> bool {
        const PREFIX: &str = "ap2.mandates.";
        let has_at = |start: usize, part: &str| {
            name.get(start..start + part.len()).is_some_and(|found| found.eq_ignore_ascii_case(part))
        };
        let is_like = |key: &Self| match key.name().strip_prefix(PREFIX) {
            Some(last) => has_at(name.len().saturating_sub(last.len()), last),
            None => name.eq_ignore_ascii_case(key.name()),
        };
        has_at(0, PREFIX) || Self::ALL.iter().any(is_like)
    }

    /// A reply may carry it, and a message may carry several. The others come from a shopper, in a request.
    pub fn is_for_replies(self) -> bool {
        matches!(self, Self::Cart | Self::Checkout | Self::Receipt)
    }

    pub fn senders(self) -> Roles {
        match self {
            Self::Cart | Self::Checkout => [Merchant].into(),
            Self::Receipt => [Merchant, CredentialsProvider, PaymentProcessor].into(),
            _ => [Shopper].into(),
        }
    }

    pub(super) fn recipients(self) -> Roles {
        match self {
            Self::Intent => [Merchant].into(),
            Self::Payment | Self::CheckoutSdJwt | Self::PaymentSdJwt => {
                [Merchant, CredentialsProvider, PaymentProcessor].into()
            }
            Self::Cart | Self::Checkout | Self::Receipt => {
                [Shopper, Merchant, CredentialsProvider, PaymentProcessor].into()
            }
        }
    }

    /// What an agent in these roles takes unless its operator says otherwise.
    pub fn accepted_by(roles: &Roles) -> Accepts {
        let taken = Self::ALL.into_iter().filter(|key| !key.recipients().is_disjoint(roles));
        let mut accepts: Accepts = taken.map(|key| (key, key.senders())).collect();
        // Those who are paid through see the order only because the payer shows it to them.
        if roles.contains(&CredentialsProvider) || roles.contains(&PaymentProcessor) {
            for shown in [Self::Cart, Self::Checkout] {
                accepts.entry(shown).or_default().insert(Shopper);
            }
        }
        accepts
    }
}

impl FromStr for DataKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unknown = || format!("{} is not one of {}", quoted(text), Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|key| key.name() == text).ok_or_else(unknown)
    }
}

impl TryFrom<String> for DataKey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for DataKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
