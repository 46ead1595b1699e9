//! Channel offers and their appraisal (P-6).

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Code, Result,
    crypto::{ChannelKey, Digest},
    error::ensure,
    extension::{
        self,
        identity::{NodeIdentity, OfferSignature},
        resumption::{Greeting, Retention},
    },
    json::{self, Members},
    limits,
    text::{quoted, to_b64u},
};

pub const SOFTWARE_PLATFORM: &str = "software-only";
const SOFTWARE_MEASUREMENT: &str = "software-only-no-hardware-guarantee";

pub const RAW_EVIDENCE: &str = "raw_evidence";
pub const QUOTE_SIGNATURE: &str = "quote_signature";
pub const CERTIFICATE_CHAIN: &str = "attestation_key_chain_pem";
pub const COLLATERAL: &str = "urn:ca2ad:a2a:v1/collateral";
pub const EVENT_LOG: &str = "urn:ca2ad:a2a:v1/event_log";
const EVIDENCE_MEMBERS: [&str; 6] =
    [RAW_EVIDENCE, QUOTE_SIGNATURE, "attestation_key_pem", CERTIFICATE_CHAIN, COLLATERAL, EVENT_LOG];

/// What stands behind a key, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Assurance {
    Software,
    /// Evidence under a root that is neither AMD's nor Intel's.
    Simulated,
    Hardware,
}

impl fmt::Display for Assurance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Callee,
    Caller,
}

impl std::str::FromStr for Role {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "callee" => Ok(Self::Callee),
            "caller" => Ok(Self::Caller),
            _ => Err(Code::AttestationFailed.error(format_args!("{} is neither callee nor caller", quoted(text)))),
        }
    }
}

/// A claim that a channel key lives in some runtime, made in answer to a nonce.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    pub channel_key: ChannelKey,
    pub platform: String,
    pub measurement: String,
    pub attested_key: String,
    pub nonce: String,
    pub role: Role,
    pub evidence: BTreeMap<&'static str, Vec<u8>>,
    /// Only in a handshake's reply.
    pub challenge: Option<String>,
    pub signature: Option<OfferSignature>,
}

/// Judges the evidence of an offer that claims a hardware platform.
pub trait EvidenceVerifier {
    /// Must hold the evidence to [`Offer::report_data`]. The offer's signature, if any, has verified.
    fn verify(&self, offer: &Offer) -> Result<Assurance>;
}

/// Refuses all evidence: what cannot be appraised does not count as attested.
pub struct NoVerifier;

impl EvidenceVerifier for NoVerifier {
    fn verify(&self, offer: &Offer) -> Result<Assurance> {
        Err(Code::AttestationFailed
            .error(format_args!("there is no verifier for the platform {}", quoted(&offer.platform))))
    }
}

/// What an appraiser expects of an offer.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub role: Role,
    pub nonce: &'a str,
    pub at_least: Assurance,
    pub verifier: &'a dyn EvidenceVerifier,
}

/// An offer that passed [`Offer::appraise`].
#[derive(Debug, Clone)]
pub struct Appraised {
    offer: Offer,
    assurance: Assurance,
}

impl Offer {
    /// An offer with no evidence behind it.
    pub fn software(channel_key: ChannelKey, nonce: &str, role: Role) -> Self {
        Self {
            channel_key,
            platform: SOFTWARE_PLATFORM.to_owned(),
            measurement: SOFTWARE_MEASUREMENT.to_owned(),
            attested_key: channel_key.to_string(),
            nonce: nonce.to_owned(),
            role,
            evidence: BTreeMap::new(),
            challenge: None,
            signature: None,
        }
    }

    /// An offer that awaits its evidence, or that resumes an appraisal and needs none.
    pub fn claiming(platform: String, measurement: String, channel_key: ChannelKey, nonce: &str, role: Role) -> Self {
        Self { platform, measurement, ..Self::software(channel_key, nonce, role) }
    }

    /// Who signed the offer. Nothing says yet that the signature is good.
    pub fn signer(&self) -> Option<&NodeIdentity> {
        self.signature.as_ref().map(OfferSignature::identity)
    }

    /// What the offer's evidence must hold. The profile leaves the second half zero. In answer to a
    /// greeting it names the `signer`, so that a config digest rests on the hardware, and not on an
    /// identity key that an operator may have seen.
    pub fn report_data(&self, signer: Option<&NodeIdentity>) -> Result<[u8; 64]> {
        let data = report_data(&self.platform, self.role, &self.attested_key, &self.nonce)?;
        let mut data: [u8; 64] = data.try_into().map_err(|_| {
            Code::AttestationFailed.error(format_args!("the platform {} is not supported", quoted(&self.platform)))
        })?;
        if let Some(node) = signer.filter(|_| self.role == Role::Callee && Greeting::read(&self.nonce).is_some()) {
            data[32..].copy_from_slice(&node.digest(self.channel_key).0);
        }
        Ok(data)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_value(
            &json::parse(bytes, limits::OFFER_BYTES).map_err(|error| error.recode(Code::Transport).context("offer"))?,
        )
    }

    pub fn from_value(value: &Value) -> Result<Self> {
        let members = Members::of(value, "offer", Code::Transport)?;
        let claims = members.object("attestation")?;
        let mut evidence = BTreeMap::new();
        for key in EVIDENCE_MEMBERS {
            evidence.extend(claims.optional(key, Members::b64u)?.map(|bytes| (key, bytes)));
        }
        ensure!(
            evidence.values().map(Vec::len).sum::<usize>() <= limits::OFFER_BYTES,
            Transport,
            "the offer's evidence is over the limit of {} bytes",
            limits::OFFER_BYTES
        );
        Ok(Self {
            channel_key: members.parsed("channel_public_key")?,
            platform: claims.name("platform")?,
            measurement: claims.name("measurement")?,
            attested_key: claims.name("public_key")?,
            nonce: claims.name("nonce")?,
            role: claims.optional("role", Members::parsed)?.unwrap_or(Role::Callee),
            evidence,
            challenge: members.optional("challenge", Members::name)?,
            signature: members.optional(extension::URI, |members, key| OfferSignature::read(members.object(key)?))?,
        })
    }

    pub fn to_value(&self) -> Value {
        let mut offer = self.to_value_without_evidence();
        for (key, bytes) in &self.evidence {
            offer["attestation"][key] = to_b64u(bytes).into();
        }
        offer
    }

    /// All that its signature covers.
    pub fn to_value_without_evidence(&self) -> Value {
        let mut claims = json!({
            "platform": self.platform,
            "measurement": self.measurement,
            "public_key": self.attested_key,
            "nonce": self.nonce,
        });
        if self.role == Role::Caller {
            claims["role"] = json::to_value(&self.role);
        }
        let mut offer = json!({ "channel_public_key": self.channel_key });
        offer["attestation"] = claims;
        if let Some(challenge) = &self.challenge {
            offer["challenge"] = challenge.as_str().into();
        }
        if let Some(signature) = &self.signature {
            offer[extension::URI] = json::to_value(signature);
        }
        offer
    }

    pub fn appraise(mut self, expected: &Expected<'_>) -> Result<Appraised> {
        ensure!(self.role == expected.role, AttestationFailed, "the offer was made for the other role");
        ensure!(
            self.attested_key == self.channel_key.to_string(),
            AttestationFailed,
            "the attestation is for another key than the one offered"
        );
        ensure!(
            self.nonce == expected.nonce,
            AttestationFailed,
            "the offer answers the nonce {}, not ours",
            quoted(&self.nonce)
        );
        if let Some(signature) = &self.signature {
            signature.verify(&self)?;
        }
        let assurance = if self.platform == SOFTWARE_PLATFORM {
            // Nothing appraised these bytes, so they must not reach a ledger as evidence.
            self.evidence.clear();
            Assurance::Software
        } else {
            expected.verifier.verify(&self)?
        };
        ensure!(
            assurance >= expected.at_least,
            AttestationFailed,
            "the offer has {assurance} assurance, and {} is required",
            expected.at_least
        );
        Ok(Appraised { offer: self, assurance })
    }
}

impl Appraised {
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    pub fn channel_key(&self) -> ChannelKey {
        self.offer.channel_key
    }

    pub fn assurance(&self) -> Assurance {
        self.assurance
    }

    /// Who signed the offer. Present exactly when the peer speaks our extension.
    pub fn identity(&self) -> Option<&NodeIdentity> {
        self.offer.signer()
    }

    pub fn retention(&self) -> Option<Retention> {
        self.offer.signature.as_ref().and_then(OfferSignature::retention)
    }

    /// For keeping: the evidence has done its work, and may be large.
    pub fn without_evidence(mut self) -> Self {
        self.offer.evidence.clear();
        self
    }
}

/// What the hardware signs to bind a channel key, given as its hex text, to a role and a nonce.
pub fn report_data(platform: &str, role: Role, key: &str, nonce: &str) -> Result<Vec<u8>> {
    let (name, length) = match platform {
        "sev-snp" => ("snp", 64),
        "tdx" => ("tdx", 64),
        "tpm" => ("tpm", 32),
        _ => return Err(Code::AttestationFailed.error(format_args!("the platform {} binds no key", quoted(platform)))),
    };
    let mut bound = match role {
        Role::Callee => format!("ca2a-{name}-v1|"),
        Role::Caller => format!("ca2a-{name}-caller-v2|"),
    }
    .into_bytes();
    for text in [key, nonce] {
        let length = u32::try_from(text.len()).map_err(|_| Code::AttestationFailed.error("the nonce is too long"))?;
        bound.extend(length.to_be_bytes());
        bound.extend(text.as_bytes());
    }
    let mut data = Digest::of(&bound).0.to_vec();
    data.resize(length, 0);
    Ok(data)
}
