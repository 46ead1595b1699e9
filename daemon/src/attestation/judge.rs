//! Holds the evidence in a peer's offer to a policy, or finds the kept appraisal that the offer resumes.

use std::{cell::RefCell, sync::Arc};

use ca2ad_evidence::{Claims, Collateral, Evidence, Platform, Policy, Refusal};
use ca2ad_ledger::event;
use ca2ad_profile::{
    Code, Error, Result,
    offer::{self, Assurance, EvidenceVerifier, Offer},
    text::quoted,
};

use crate::store::Document;

/// Judges one offer.
pub struct Judge<'a> {
    policy: Option<&'a Policy>,
    /// The config key that would give a policy.
    policy_key: &'static str,
    collateral: &'a Collateral,
    now: u64,
    /// Finds a kept appraisal of the offer's key and signer.
    kept: &'a dyn Fn(&Offer) -> Option<Arc<Backing>>,
    judged: RefCell<Option<Judged>>,
}

/// Evidence that passed.
#[derive(Debug)]
pub struct Backing {
    pub assurance: Assurance,
    platform: String,
    measurement: String,
    /// When the first certificate or document that it rests on expires.
    pub valid_until: u64,
    pub evidence: event::Evidence,
}

pub struct Judged {
    pub backing: Arc<Backing>,
    /// What the ledger must store. Empty exactly if the offer resumed.
    pub documents: Vec<Document>,
}

impl<'a> Judge<'a> {
    pub fn new(
        (policy_key, policy): (&'static str, Option<&'a Policy>),
        collateral: &'a Collateral,
        now: u64,
        kept: &'a dyn Fn(&Offer) -> Option<Arc<Backing>>,
    ) -> Self {
        Self { policy, policy_key, collateral, now, kept, judged: RefCell::default() }
    }

    /// `None` unless an offer with a hardware platform passed.
    pub fn into_judged(self) -> Option<Judged> {
        self.judged.into_inner()
    }

    fn resume(&self, offer: &Offer) -> Option<Judged> {
        let fits = |kept: &Arc<Backing>| {
            (offer.evidence.is_empty() || offer.nonce == kept.evidence.nonce)
                && (&offer.platform, &offer.measurement) == (&kept.platform, &kept.measurement)
                && self.now <= kept.valid_until
        };
        (self.kept)(offer).filter(fits).map(|backing| Judged { backing, documents: Vec::new() })
    }

    fn appraise(&self, offer: &Offer) -> Result<Judged> {
        let name = quoted(&offer.platform);
        let platform: Platform =
            offer.platform.parse().map_err(|_| failed(format_args!("there is no verifier for the platform {name}")))?;
        let policy = self
            .policy
            .ok_or_else(|| failed(format_args!("the config gives no {} for the platform {name}", self.policy_key)))?;
        let member = |name| offer.evidence.get(name).map(Vec::as_slice);
        let raw = member(offer::RAW_EVIDENCE)
            .ok_or_else(|| failed("the offer has no evidence, and resumes no appraisal that is still kept"))?;

        let mut collateral = self.collateral.clone();
        collateral.merge(Collateral::from_offer(platform, member).map_err(refused)?);
        let evidence = Evidence { platform, raw, event_log: member(offer::EVENT_LOG) };
        let report_data = offer.report_data(offer.signer())?;
        let appraisal =
            ca2ad_evidence::appraise(&evidence, &collateral, policy, &report_data, self.now).map_err(refused)?;
        let measurement = measurement(appraisal.claims());
        if offer.measurement != measurement {
            return Err(failed(format_args!(
                "the offer claims the measurement {}, and its evidence has {measurement}",
                quoted(&offer.measurement)
            )));
        }

        let (names, documents): (Vec<_>, Vec<_>) =
            offer.evidence.iter().map(|(name, bytes)| (name.to_string(), Document::evidence(bytes))).unzip();
        let members = names.into_iter().zip(documents.iter().map(Document::digest)).collect();
        let backing = Backing {
            assurance: appraisal.assurance(),
            platform: offer.platform.clone(),
            measurement,
            valid_until: appraisal.valid_until(),
            evidence: event::Evidence { nonce: offer.nonce.clone(), members },
        };
        Ok(Judged { backing: Arc::new(backing), documents })
    }
}

impl EvidenceVerifier for Judge<'_> {
    fn verify(&self, offer: &Offer) -> Result<Assurance> {
        let judged = self.resume(offer).map_or_else(|| self.appraise(offer), Ok)?;
        let assurance = judged.backing.assurance;
        self.judged.replace(Some(judged));
        Ok(assurance)
    }
}

impl Judged {
    pub fn resumed(&self) -> bool {
        self.documents.is_empty()
    }
}

/// As an offer writes it.
pub(super) fn measurement(claims: &Claims) -> String {
    format!("sha384:{}", hex::encode(claims.measurement()))
}

fn refused(refusal: Refusal) -> Error {
    let message = refusal.to_string();
    // It becomes a link record's reason, which peers bound.
    failed(&message[..message.floor_char_boundary(2048)])
}

fn failed(message: impl std::fmt::Display) -> Error {
    Code::AttestationFailed.error(message)
}
