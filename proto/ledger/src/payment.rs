//! What a `payment` entry says. It holds no text of a mandate, and names guessable values only under a keyed hash.
//!
//! To add up a budget, take an agent's `reserved` entries that charge one open mandate, and drop each whose `mandate`
//! has a `released` entry. A verifier's `accepted` entries add up in the same way, for the payments that it saw.

use ca2ad_profile::crypto::Digest;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Payment {
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_key: Option<String>,
    /// The config's name for the sender, or for the recipient of a refused send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_name: Option<String>,
    /// Of a mandate that came from a peer: whether that peer's holder proof covers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covered: Option<bool>,
    /// The call id of the admission whose sealed payload held it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission: Option<Digest>,
    /// The id of a closed v0.2 mandate, or the digest of a signed cart, checkout or v0.1 payment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mandate: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
    /// The open mandates that the amount counts against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    /// The digest of the cart or checkout that it pays or orders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pays: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<FinalAnswer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<Reservation>,
    /// Of a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The agent signed a cart or a checkout.
    Offered,
    /// It passed its checks, and asked for no answer from this agent.
    #[default]
    Received,
    Accepted,
    Refused,
    /// The agent was about to close a payment mandate.
    Reserved,
    /// A final Error receipt freed a reservation.
    Released,
    /// A Success receipt came for a reservation.
    Paid,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Money {
    pub minor_units: u64,
    pub currency: String,
}

/// An open mandate and its limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub open: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_uses: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
}

/// What a payment for a cart or checkout must match. The digests are keyed by the payment key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub order: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<Digest>,
    pub expires_at: u64,
}

/// The acceptance or refusal binds this agent for every presentation of this JWT.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FinalAnswer {
    /// The digest of the last JWT's `header.payload`.
    pub jwt: Digest,
    /// After this the agent gives it no answer at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    /// A keyed digest of the request, by which a retry is known.
    pub request: Digest,
    /// The `iat` of the closed mandates.
    pub issued_at: u64,
    /// The config's name for the payment's audience.
    pub verifier: String,
    /// The thumbprint of the only key that can release it. Absent if the verifier's answers are not final.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_key: Option<String>,
}
