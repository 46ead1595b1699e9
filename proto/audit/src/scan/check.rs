//! The checks of one entry that need nothing but earlier entries of its own ledger.

use std::{collections::BTreeMap, fmt::Display};

use ca2ad_ledger::event::{AgentKeys, AppraisedOffer, Custody, Delegation, Event, SignedTrace, Trace};
use ca2ad_profile::{
    credential::Credential,
    crypto::{Digest, PublicKey},
    extension::{identity::Run, task::CALL_REL},
    json,
    offer::{Appraised, Assurance, EvidenceVerifier, Expected, Offer, Role, SOFTWARE_PLATFORM},
    text::{from_b64u, quoted},
    trace::TraceRecord,
};

use super::{
    Leaf, Referents,
    evidence::{Doubt, Judged, Presented},
    history::Setting,
};
use crate::{
    Audit, Code,
    bundle::Damage,
    finding::{Codes, Finding},
    ledger::Revocations,
    sighting::{Key, Side, Sighting},
    view::Proved,
    witness::Claim,
};

pub struct Checker<'a> {
    pub audit: &'a Audit<'a>,
    pub referents: &'a Referents,
    pub revocations: &'a Revocations,
}

/// The checks of one entry, under way.
pub struct Checking<'a> {
    pub ledger: &'a Checker<'a>,
    pub(super) leaf: &'a Leaf,
    pub setting: &'a Setting,
    pub found: Checked,
}

#[derive(Default)]
pub struct Checked {
    findings: Vec<Finding>,
    pub sighting: Option<Sighting>,
    pub claim: Option<Claim>,
    pub endorsement: Option<(Run, PublicKey)>,
    pub proved: Proved,
}

/// Ends the checks of an entry.
pub enum Stop {
    Fault(Code, String),
    Damage(Damage),
}

pub type Step<T> = Result<T, Stop>;

impl From<Damage> for Stop {
    fn from(damage: Damage) -> Self {
        Self::Damage(damage)
    }
}

pub fn fault(code: Code, message: impl Display) -> Stop {
    Stop::Fault(code, message.to_string())
}

pub fn require(holds: bool, code: Code, message: &str) -> Step<()> {
    if holds { Ok(()) } else { Err(fault(code, message)) }
}

impl Checker<'_> {
    pub(super) fn check(&self, leaf: &Leaf, setting: &Setting) -> Result<Checked, Damage> {
        let mut checking = Checking { ledger: self, leaf, setting, found: Checked::default() };
        let checked = match &leaf.entry.event {
            Event::Appraisal(appraisal) => checking.appraisal(&appraisal.appraised),
            Event::Delegation(delegation) => checking.delegation(delegation),
            Event::Call(call) => checking.call(call),
            Event::Outcome(outcome) => checking.outcome(outcome),
            Event::Admission(decision) => checking.decision(decision, false),
            Event::Refusal(decision) => checking.decision(decision, true),
            Event::Trace(trace) => checking.appended(trace),
            _ => Ok(()),
        };
        checking.note(checked)?;
        Ok(checking.found)
    }
}

impl Checked {
    pub fn add_to(self, audit: &mut Audit<'_>) {
        let mut codes = Codes::default();
        for finding in self.findings {
            codes.add(finding.code);
            audit.findings.add(finding);
        }
        audit.sightings.extend(self.sighting.map(|sighting| Sighting { codes, ..sighting }));
        audit.claims.extend(self.claim);
        if let Some((run, identity)) = self.endorsement {
            audit.endorsements.add(run.log_id, run.log_key, identity);
        }
        audit.proved.add(self.proved);
    }
}

impl<'a> Checking<'a> {
    /// Reports a fault, and lets the other checks go on.
    pub fn note<T>(&mut self, step: Step<T>) -> Result<Option<T>, Damage> {
        match step {
            Ok(value) => Ok(Some(value)),
            Err(Stop::Damage(damage)) => Err(damage),
            Err(Stop::Fault(code, message)) => {
                let place = self.leaf.place;
                self.found.findings.push(Finding::new(code, place.bundle, Some(place.index), message));
                Ok(None)
            }
        }
    }

    pub fn key(&self, value: [u8; 32]) -> Key {
        self.ledger.audit.keys.of(value)
    }

    pub fn time(&self) -> u64 {
        self.leaf.entry.time_ms / 1000
    }

    pub fn agent(&self) -> Step<&'a AgentKeys> {
        let name = self.leaf.entry.agent.as_deref().unwrap_or_default();
        let unlisted =
            || fault(self.setting.unless_pruned(Code::BadEntry), format_args!("no agent is named {}", quoted(name)));
        self.setting.keys.as_ref().ok_or_else(unlisted)
    }

    /// The offset of the earlier entry that this one names.
    pub fn referent(&self, what: &str, name: Digest) -> Step<u64> {
        let offset = self.ledger.referents.get(&self.key(name.0)).filter(|offset| **offset < self.leaf.place.offset);
        let absent = || {
            fault(self.setting.unless_pruned(Code::BadEntry), format_args!("no earlier entry is its {what}, {name}"))
        };
        offset.copied().ok_or_else(absent)
    }

    pub fn event_at(&self, offset: u64) -> Step<Event> {
        Ok(self.ledger.audit.bundles[self.leaf.place.bundle as usize].entry_at(offset)?.event)
    }

    pub fn sighting(&self, side: Side, call_id: Digest) -> Sighting {
        Sighting {
            place: self.leaf.place,
            time_ms: self.leaf.entry.time_ms,
            call: self.key(call_id.0),
            side,
            caller: Key::NONE,
            callee: Key::NONE,
            link: Key::NONE,
            parent_link: Key::NONE,
            trace: Key::NONE,
            parent_trace: Key::NONE,
            chain: 0,
            peer: Assurance::Software,
            vouched: false,
            is_turned_away: false,
            codes: Codes::default(),
        }
    }

    fn appraisal(&mut self, appraised: &AppraisedOffer) -> Step<()> {
        let (_, judged) = self.offer(appraised, Role::Callee)?;
        if judged.proven < self.ledger.audit.policy.assurance {
            return Err(fault(Code::LowAssurance, format_args!("the callee that it accepted: {}", judged.shortfall())));
        }
        Ok(())
    }

    /// Checks an offer's signature, and that its evidence bears out the assurance that the entry gives it.
    pub fn offer(&mut self, appraised: &AppraisedOffer, role: Role) -> Step<(Appraised, Judged)> {
        let bad = |cause| fault(Code::BadEntry, format_args!("the offer: {cause}"));
        let offer = Offer::from_value(&appraised.offer).map_err(bad)?;
        let nonce = offer.nonce.clone();
        let expected = Expected { role, nonce: &nonce, at_least: Assurance::Software, verifier: &JudgedApart };
        let offer = offer.appraise(&expected).map_err(bad)?;
        self.found.endorsement = offer.identity().map(|node| (node.run, node.identity));
        let judged = self.evidence(appraised, offer.offer())?;
        match judged.doubt(appraised.assurance) {
            Some((Doubt::Unchained, why)) => Err(fault(self.setting.unless_pruned(Code::FalseAssurance), why)),
            Some((_, why)) => Err(fault(Code::FalseAssurance, format_args!("of its peer, {why}"))),
            None => Ok((offer, judged)),
        }
    }

    pub fn evidence(&self, appraised: &AppraisedOffer, offer: &Offer) -> Step<Judged> {
        let Some(evidence) = &appraised.evidence else { return Ok(Judged::default()) };
        let first = Offer { nonce: evidence.nonce.clone(), ..offer.clone() };
        let report_data = first.report_data(offer.signer()).map_err(|cause| fault(Code::FalseAssurance, cause))?;
        let offsets =
            evidence.members.values().map(|digest| self.referent("evidence", *digest)).collect::<Step<Vec<_>>>()?;
        let present = || {
            let mut members = BTreeMap::new();
            for ((name, digest), offset) in evidence.members.iter().zip(offsets) {
                let bytes = match self.event_at(offset)? {
                    Event::Document(document) if Digest::of(&json::canonical_of(&document.content)) == *digest => {
                        document.content.as_str().and_then(from_b64u)
                    }
                    _ => None,
                };
                members.insert(
                    name.clone(),
                    bytes.ok_or_else(|| fault(Code::BadEntry, "its evidence is not what its digest names"))?,
                );
            }
            Ok(Presented { platform: offer.platform.clone(), members, report_data })
        };
        require(evidence.members.len() <= 8, Code::BadEntry, "its evidence has too many members")?;
        let held = &self.setting.collateral;
        let name = json::canonical_of(&(&offer.platform, &evidence.members, hex::encode(report_data), held.digest));
        self.ledger.audit.evidence.judge_once(Digest::of(&name), present, held, self.time())
    }

    fn delegation(&mut self, delegation: &Delegation) -> Step<()> {
        let (_, stored) = self.chain(delegation.parent_chain)?;
        let child = Credential::from_value(&delegation.credential).map_err(|cause| fault(Code::BadChain, cause))?;
        require(child.digest() == delegation.credential_digest, Code::BadEntry, "its credential has another digest")?;
        let own = child.body().issuer == self.agent()?.identity;
        require(own, self.setting.unless_pruned(Code::BadEntry), "the agent is not the credential's issuer")?;
        self.check_use(&stored, Some(&delegation.credential))?;
        self.found.proved.delegations += 1;
        Ok(())
    }

    fn appended(&mut self, appended: &Trace) -> Step<()> {
        let (record, keys) = (self.trace_record(&appended.trace)?, self.agent()?);
        let own = record.signer() == keys.identity;
        require(own, self.setting.unless_pruned(Code::BadTraceRecord), "the agent did not sign the TRACE record")?;
        let references = record.value()["references"].as_array().into_iter().flatten();
        let calls = references.filter(|reference| reference["rel"] == CALL_REL).map(|reference| &reference["id"]);
        let named = calls.eq([&json::to_value(&appended.call_id)]);
        require(named, Code::BadTraceRecord, "the TRACE record is about another call")?;
        self.found.proved.trace_records += 1;
        self.found.sighting =
            Some(Sighting { caller: self.key(keys.identity.0), ..self.sighting(Side::Appended, appended.call_id) });
        self.check_own_runtime(&record, keys)
    }

    pub fn trace_record(&self, stored: &SignedTrace) -> Step<TraceRecord> {
        let record = TraceRecord::verify(stored.record.clone()).map_err(|cause| fault(Code::BadTraceRecord, cause))?;
        require(record.hash() == stored.hash, Code::BadTraceRecord, "the TRACE record has another hash")?;
        Ok(record)
    }

    /// P-9.
    pub fn check_own_runtime(&self, record: &TraceRecord, keys: &AgentKeys) -> Step<()> {
        let may_claim = self.setting.on_hardware && keys.custody != Custody::OperatorVisible;
        require(
            may_claim || record.value()["runtime"]["platform"] == SOFTWARE_PLATFORM,
            self.setting.unless_pruned(Code::FalseAssurance),
            "its TRACE record claims hardware, but no evidence shows that the key was closed to the operator",
        )
    }
}

/// An entry keeps an offer's evidence in documents.
struct JudgedApart;

impl EvidenceVerifier for JudgedApart {
    fn verify(&self, _: &Offer) -> ca2ad_profile::Result<Assurance> {
        Ok(Assurance::Software)
    }
}
