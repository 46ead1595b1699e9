//! This node's own evidence, and what it entitles the node to claim.

use std::{collections::BTreeMap, sync::Arc};

use ca2ad_evidence::{Claims, Collateral, Evidence, Platform};
use ca2ad_ledger::event::Custody;
use ca2ad_profile::{
    crypto::{ChannelKey, Digest},
    offer::{self, Assurance, Offer, Role},
    trace::Runtime,
};

use crate::{
    failure::{Reason, Result},
    tsm::Report,
};

pub struct OwnEvidence {
    platform: Platform,
    raw: Vec<u8>,
    event_log: Option<Arc<[u8]>>,
    claims: Claims,
    /// From the certificate table, and so unchecked.
    from_host: Collateral,
}

/// What the boot evidence shows under the collateral that the node holds. Peers judge for themselves.
pub struct Stature {
    pub evidence: Option<Arc<OwnEvidence>>,
    pub assurance: Assurance,
    /// The root that the evidence leads to, or why it leads to none.
    pub root: Option<std::result::Result<Digest, String>>,
    /// Nobody outside the guest can read its memory or change its code.
    pub is_closed: bool,
    software: Runtime,
    hardware: Option<Runtime>,
}

impl OwnEvidence {
    pub(super) fn new(platform: Platform, report: Report, event_log: Option<Arc<[u8]>>) -> Result<Self> {
        let claims = ca2ad_evidence::decode(&Evidence { platform, raw: &report.evidence, event_log: None }).map_err(
            |cause| {
                Reason::AttestationUnavailable
                    .because(format_args!("this release cannot read the guest's own report: {cause}"))
            },
        )?;
        let from_host = Collateral::from_certificate_table(&report.certificate_table).unwrap_or_else(|cause| {
            tracing::debug!(%cause, "ignored the host's certificate table");
            Collateral::default()
        });
        Ok(Self { platform, raw: report.evidence, event_log, claims, from_host })
    }

    pub fn view(&self) -> Evidence<'_> {
        Evidence { platform: self.platform, raw: &self.raw, event_log: self.event_log.as_deref() }
    }

    pub fn measurement(&self) -> String {
        super::judge::measurement(&self.claims)
    }

    /// `held` with what the host supplied.
    pub fn with_host_certificates(&self, held: &Collateral) -> Collateral {
        let mut all = held.clone();
        all.merge(self.from_host.clone());
        all
    }

    /// What a verifier needs beside the report.
    pub fn collateral(&self, held: &Collateral) -> Collateral {
        self.with_host_certificates(held).for_evidence(&self.view())
    }

    /// The evidence members of an offer. `extended` adds those that only ca2ad reads.
    pub fn members(&self, held: &Collateral, extended: bool) -> BTreeMap<&'static str, Vec<u8>> {
        let collateral = self.collateral(held);
        let members = [
            (offer::RAW_EVIDENCE, Some(self.raw.clone())),
            (offer::QUOTE_SIGNATURE, Some(self.claims.signature().to_vec())),
            (offer::CERTIFICATE_CHAIN, collateral.chain_pem(&self.view())),
            (offer::COLLATERAL, (extended && !collateral.is_empty()).then(|| collateral.to_bytes())),
            (offer::EVENT_LOG, self.event_log.as_deref().filter(|_| extended).map(<[u8]>::to_vec)),
        ];
        members.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))).collect()
    }
}

impl Stature {
    pub fn new(evidence: Option<Arc<OwnEvidence>>, held: &Collateral, measured: bool, now: u64) -> Self {
        let authentic = evidence
            .as_ref()
            .map(|own| ca2ad_evidence::authenticate(&own.view(), &own.with_host_certificates(held), now));
        let assurance = match &authentic {
            None => Assurance::Software,
            Some(Ok((_, assurance))) => *assurance,
            // Nothing shows that the root is a vendor's.
            Some(Err(_)) => Assurance::Simulated,
        };
        let root = authentic.map(|authentic| authentic.map(|(root, _)| root).map_err(|cause| cause.to_string()));
        Self::with_assurance(evidence, assurance, root, measured)
    }

    fn with_assurance(
        evidence: Option<Arc<OwnEvidence>>,
        assurance: Assurance,
        root: Option<std::result::Result<Digest, String>>,
        measured: bool,
    ) -> Self {
        let closed =
            evidence.as_ref().filter(|own| assurance == Assurance::Hardware && measured && !own.claims.is_debug());
        let hardware = closed.map(|own| {
            let platform = match own.platform {
                Platform::SevSnp => "amd-sev-snp",
                Platform::Tdx => "intel-tdx",
            };
            Runtime::hardware(platform, own.measurement())
        });
        let software = Runtime::software(&format!("ca2ad {}", crate::VERSION));
        Self { is_closed: hardware.is_some(), evidence, assurance, root, software, hardware }
    }

    /// What a TRACE record may claim of a key in this custody (P-9).
    pub fn runtime(&self, custody: Custody) -> &Runtime {
        self.hardware.as_ref().filter(|_| custody != Custody::OperatorVisible).unwrap_or(&self.software)
    }

    /// An offer that names this node's platform, without its evidence.
    pub fn claim(&self, key: ChannelKey, nonce: &str, role: Role) -> Offer {
        match &self.evidence {
            None => Offer::software(key, nonce, role),
            Some(own) => Offer::claiming(own.platform.to_string(), own.measurement(), key, nonce, role),
        }
    }
}

#[cfg(test)]
mod tests {
    use ca2ad_profile::{
        crypto::SigningKey,
        trace::{Draft, Facts, Reference},
    };
    use serde_json::{Value, json};

    use super::*;

    /// No test has a report under AMD's root for its own keys, so these give the assurance and an unsigned report.
    fn stature(assurance: Assurance, measured: bool, debug: bool) -> Stature {
        let mut evidence = vec![0; 1184];
        (evidence[0], evidence[0x34], evidence[0x188], evidence[0x189]) = (3, 1, 0x19, 1);
        evidence[0x0A] = 0b0010 | u8::from(debug) << 3;
        evidence[0x90..0xC0].fill(0xAB);
        let own = OwnEvidence::new(Platform::SevSnp, Report { evidence, certificate_table: Vec::new() }, None).unwrap();
        Stature::with_assurance(Some(Arc::new(own)), assurance, None, measured)
    }

    fn record(runtime: &Runtime) -> Value {
        let text = || "x".to_owned();
        let facts = Facts {
            model_provider: text(),
            model_id: text(),
            data_class: text(),
            nonce: Some("n".to_owned()),
            ..Facts::default()
        };
        let draft = Draft {
            issued_at: 1_798_000_000,
            subject: "did:example:x",
            runtime,
            policy: Digest::of(b""),
            facts: &facts,
        };
        let reference = Reference { rel: text(), id: text(), resolver: text(), digest: None };
        draft.sign(&SigningKey::generate(), None, &reference).unwrap().value().clone()
    }

    #[test]
    fn a_record_claims_hardware_only_for_an_unseen_key_in_a_real_measured_guest() {
        let mut claiming = Vec::new();
        for assurance in [Assurance::Software, Assurance::Simulated, Assurance::Hardware] {
            for (measured, debug) in [(false, false), (false, true), (true, false), (true, true)] {
                for custody in [Custody::Memory, Custody::Private, Custody::OperatorVisible] {
                    let record = record(stature(assurance, measured, debug).runtime(custody));
                    if record["runtime"]["platform"] == "software-only" {
                        assert_eq!(
                            (&record["appraisal"]["status"], record["runtime"].get("nonce")),
                            (&json!("none"), None)
                        );
                        continue;
                    }
                    let measurement = format!("sha384:{}", "ab".repeat(48));
                    assert_eq!(
                        record["runtime"],
                        json!({"platform": "amd-sev-snp", "measurement": measurement, "nonce": "n"})
                    );
                    assert_eq!(record["appraisal"]["status"], "affirming");
                    claiming.push((assurance, measured, debug, custody));
                }
            }
        }
        assert_eq!(
            claiming,
            [Custody::Memory, Custody::Private].map(|custody| (Assurance::Hardware, true, false, custody))
        );
    }

    #[test]
    fn evidence_that_leads_to_no_root_is_not_hardware() {
        let unsigned = stature(Assurance::Hardware, true, false).evidence;
        let judged = Stature::new(unsigned, &Collateral::default(), true, 1_798_000_000);
        assert_eq!((judged.assurance, judged.is_closed), (Assurance::Simulated, false));
    }
}
