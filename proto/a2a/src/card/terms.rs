//! What a card says, under our extension, of whoever answers for its agent.

use ca2ad_profile::{
    Code,
    crypto::PublicKey,
    extension::URI,
    offer::{Appraised, Assurance},
    text::quoted,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Result, extensions, malformed};

/// The `params` of our entry. Each is one more demand on an offer, so a card can only narrow what passes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<PublicKey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub measurements: Vec<Measurement>,
}

/// As an offer writes them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurement {
    pub platform: String,
    pub measurement: String,
}

impl Terms {
    pub(super) fn read(payload: &Value) -> Result<Self> {
        let mut entries = extensions(payload).iter().filter(|entry| entry["uri"] == URI);
        match (entries.next().and_then(|entry| entry.get("params")), entries.next()) {
            (_, Some(_)) => Err(malformed(format_args!("the card declares {URI} twice"))),
            (None, None) => Ok(Self::default()),
            (Some(params), None) => Self::deserialize(params)
                .map_err(|cause| malformed(format_args!("the params of {URI}: {}", quoted(&cause.to_string())))),
        }
    }

    /// For an offer that has passed the caller's own policy.
    pub fn check(&self, appraised: &Appraised) -> ca2ad_profile::Result<()> {
        let refuse = |cause: std::fmt::Arguments<'_>| Err(Code::AttestationFailed.error(cause));
        let (offer, signer) = (appraised.offer(), appraised.identity().map(|node| node.identity));
        if let Some(identity) = self.identity.filter(|identity| signer != Some(*identity)) {
            return refuse(format_args!("the offer is not signed by {identity}, which its card names"));
        }
        if self.measurements.is_empty() {
            return Ok(());
        }
        // A software offer's measurement is only its own word.
        if appraised.assurance() == Assurance::Software {
            return refuse(format_args!("its card expects a measurement, and the offer has no evidence"));
        }
        let found = Measurement { platform: offer.platform.clone(), measurement: offer.measurement.clone() };
        if !self.measurements.contains(&found) {
            return refuse(format_args!("its card does not list {} on {}", found.measurement, found.platform));
        }
        Ok(())
    }
}
