//! `[agents.NAME.payments]`: an agent's AP2 roles, and whose payment keys it trusts.

use std::collections::BTreeMap;

use ca2ad_a2a::negotiation::Declared;
use ca2ad_ap2::{
    binding::{self, Accepts, DataKey, Role, Roles},
    trust::{Trusted, Users},
    v02::ReferenceForm,
};
use ca2ad_profile::{json, limits::NAME_BYTES, text::quoted};
use serde::Deserialize;

use super::agent::check_name;
use crate::failure::{Failure, Reason, Result, require};

#[derive(Debug, Clone)]
pub struct PaymentsConfig {
    pub roles: Roles,
    pub extension: Declared,
    pub id: String,
    pub audience: String,
    pub accepts: Accepts,
    pub relays_to: Vec<String>,
    pub receipt_reference: ReferenceForm,
    pub users: Users,
    pub merchant_keys: Vec<Trusted>,
    /// By each merchant's id.
    pub merchants: BTreeMap<String, Merchant>,
    pub verifiers: BTreeMap<String, Verifier>,
    peers: BTreeMap<String, PeerTable>,
}

#[derive(Debug, Clone)]
pub struct Merchant {
    /// Of checkout mandates for it.
    pub audience: String,
    /// The `aud` to expect of its carts.
    pub cart_audience: String,
}

#[derive(Debug, Clone)]
pub struct Verifier {
    /// Its party is the verifier's audience.
    pub key: Trusted,
    pub is_final: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PaymentsTable {
    roles: Roles,
    id: String,
    audience: Option<String>,
    uri: Option<Uri>,
    required: Option<bool>,
    accepts: Option<Accepts>,
    #[serde(default)]
    relays_to: Vec<String>,
    #[serde(default)]
    receipt_reference: ReferenceForm,
    #[serde(default)]
    user_keys: Vec<String>,
    #[serde(default)]
    user_certificate_roots: Vec<String>,
    #[serde(default)]
    merchants: Vec<MerchantTable>,
    #[serde(default)]
    verifiers: BTreeMap<String, VerifierTable>,
    #[serde(default)]
    peers: BTreeMap<String, PeerTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MerchantTable {
    id: String,
    keys: Vec<String>,
    audience: Option<String>,
    cart_audience: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VerifierTable {
    audience: String,
    key: String,
    #[serde(default)]
    final_answers: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct PeerTable {
    uri: Option<Uri>,
    #[serde(default)]
    roles: Roles,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
struct Uri(String);

impl PaymentsConfig {
    /// The URI for calls to a peer.
    pub fn uri_of(&self, peer: &str) -> &str {
        self.peers.get(peer).and_then(|peer| peer.uri.as_ref()).map_or(&self.extension.uri, |uri| &uri.0)
    }

    /// For a peer whose card lists none.
    pub fn assigned_roles(&self, peer: &str) -> Roles {
        self.peers.get(peer).map(|peer| peer.roles.clone()).unwrap_or_default()
    }

    /// It handles payments for orders that other agents signed.
    pub fn is_intermediary(&self) -> bool {
        self.roles.contains(&Role::CredentialsProvider) || self.roles.contains(&Role::PaymentProcessor)
    }
}

impl PaymentsTable {
    pub(super) fn resolve(self, is_peer: impl Fn(&str) -> bool) -> Result<PaymentsConfig> {
        self.resolve_unnamed(is_peer).map_err(|fault| Reason::Config.because(format_args!("payments: {fault}")))
    }

    fn resolve_unnamed(self, is_peer: impl Fn(&str) -> bool) -> Result<PaymentsConfig> {
        require!(!self.roles.is_empty(), Config, "roles is empty");
        let id = checked_text("id", self.id)?;
        let audience = checked_text("audience", self.audience.unwrap_or_else(|| id.clone()))?;
        require!(!self.relays_to.contains(&audience), Config, "relays_to lists the agent's own audience");
        if let Some(peer) = self.peers.keys().find(|peer| !is_peer(peer)) {
            return Err(Reason::Config.because(format_args!("the agent has no peer {}", quoted(peer))));
        }

        let keys = self.user_keys.iter().map(|text| trusted("user_keys", "user", text)).collect::<Result<_>>()?;
        let mut users = Users { keys, ..Users::default() };
        for pem in &self.user_certificate_roots {
            users.add_root(pem).map_err(|cause| fault("user_certificate_roots", cause))?;
        }
        let (mut merchants, mut merchant_keys) = (BTreeMap::new(), Vec::new());
        for table in self.merchants {
            let (id, place) = (checked_text("a merchant's id", table.id)?, "merchants.keys");
            require!(!table.keys.is_empty(), Config, "the merchant {} has no keys", quoted(&id));
            merchant_keys.extend(table.keys.iter().map(|text| trusted(place, &id, text)).collect::<Result<Vec<_>>>()?);
            let merchant = Merchant {
                audience: checked_text("a merchant's audience", table.audience.unwrap_or_else(|| id.clone()))?,
                cart_audience: table.cart_audience.unwrap_or_else(|| audience.clone()),
            };
            require!(merchants.insert(id.clone(), merchant).is_none(), Config, "two merchants are {}", quoted(&id));
        }
        Ok(PaymentsConfig {
            extension: Declared {
                uri: self.uri.map_or_else(|| binding::SAMPLES_URI.to_owned(), |uri| uri.0),
                required: self.required.unwrap_or(self.roles.contains(&Role::Merchant)),
            },
            accepts: self.accepts.unwrap_or_else(|| DataKey::accepted_by(&self.roles)),
            roles: self.roles,
            id,
            audience,
            relays_to: self.relays_to,
            receipt_reference: self.receipt_reference,
            users,
            merchant_keys,
            merchants,
            verifiers: resolve_verifiers(self.verifiers)?,
            peers: self.peers,
        })
    }
}

fn resolve_verifiers(tables: BTreeMap<String, VerifierTable>) -> Result<BTreeMap<String, Verifier>> {
    let mut verifiers = BTreeMap::<String, Verifier>::new();
    for (name, table) in tables {
        check_name(&name).map_err(|cause| fault(&format!("verifier {}", quoted(&name)), cause))?;
        let audience = checked_text("a verifier's audience", table.audience)?;
        // One could be paid while the other refuses the same mandate.
        if let Some((other, _)) = verifiers.iter().find(|(_, other)| other.key.party == audience) {
            return Err(Reason::Config.because(format_args!("the verifiers {other} and {name} have the same audience")));
        }
        let key = trusted(&format!("verifiers.{name}.key"), &audience, &table.key)?;
        verifiers.insert(name, Verifier { key, is_final: table.final_answers });
    }
    Ok(verifiers)
}

/// `text` is a JWK's JSON.
fn trusted(place: &str, party: &str, text: &str) -> Result<Trusted> {
    let jwk =
        json::parse_file(text.as_bytes()).map_err(|cause| fault(place, format_args!("expected a JWK: {cause}")))?;
    Trusted::from_jwk(party, &jwk).map_err(|cause| fault(place, cause))
}

fn checked_text(key: &str, text: String) -> Result<String> {
    require!((1..=NAME_BYTES).contains(&text.len()), Config, "{key} must be 1 to {NAME_BYTES} bytes");
    Ok(text)
}

fn fault(place: &str, cause: impl std::fmt::Display) -> Failure {
    Reason::Config.because(format_args!("{place}: {cause}"))
}

impl TryFrom<String> for Uri {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let is_known = binding::URIS.contains(&text.as_str());
        if is_known { Ok(Self(text)) } else { Err(format!("AP2's URIs are {}", binding::URIS.join(" and "))) }
    }
}
