//! Hardware evidence: whether it is what its entry claims, and what it proves under the auditor's policy.

use std::collections::{BTreeMap, HashMap};

use ca2ad_evidence::{Assurance, Check, Collateral, Platform, Policy, Refusal};
use ca2ad_profile::{crypto::Digest, limits::CLOCK_SKEW, offer};
use parking_lot::Mutex;

const REMEMBERED: usize = 4096;

pub struct Evidence<'a> {
    policies: &'a [Policy],
    /// Many calls resume one appraisal.
    judged: Mutex<HashMap<Digest, Judged>>,
}

/// The collateral that a node held.
#[derive(Default)]
pub struct Held {
    pub digest: Option<Digest>,
    pub collateral: Collateral,
}

pub struct Presented {
    pub platform: String,
    pub members: BTreeMap<String, Vec<u8>>,
    /// What the report must hold.
    pub report_data: [u8; 64],
}

/// The default is that of no evidence.
#[derive(Debug, Clone)]
pub struct Judged {
    /// Under the auditor's policy.
    pub proven: Assurance,
    /// A vendor signed it, and the host cannot debug the guest. The policy has no say in this.
    pub is_closed_hardware: bool,
    /// The platform and the measurement, as the evidence gives them.
    pub guest: Option<(Platform, String)>,
    /// What its signatures lead to.
    genuine: Result<Assurance, Refusal>,
    /// Why no policy admits it.
    refusals: Vec<String>,
    valid_until: u64,
}

/// Why evidence does not bear out a claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    False,
    /// It was made for other keys.
    Unbound,
    /// A certificate is lacking.
    Unchained,
}

impl Default for Judged {
    fn default() -> Self {
        let (proven, genuine) = (Assurance::Software, Ok(Assurance::Software));
        Self { proven, is_closed_hardware: false, guest: None, genuine, refusals: Vec::new(), valid_until: u64::MAX }
    }
}

impl<'a> Evidence<'a> {
    pub fn new(policies: &'a [Policy]) -> Self {
        Self { policies, judged: Mutex::default() }
    }

    /// `name` covers all that `present` would return, and the collateral.
    pub fn judge_once<E>(
        &self,
        name: Digest,
        present: impl FnOnce() -> Result<Presented, E>,
        held: &Held,
        at: u64,
    ) -> Result<Judged, E> {
        let known = self.judged.lock().get(&name).cloned();
        if let Some(known) = known.filter(|known| at <= known.valid_until.saturating_add(CLOCK_SKEW)) {
            return Ok(known);
        }
        let judged = self.judge(&present()?, held, at);
        let mut remembered = self.judged.lock();
        if remembered.len() >= REMEMBERED {
            remembered.clear();
        }
        remembered.insert(name, judged.clone());
        Ok(judged)
    }

    pub fn judge(&self, presented: &Presented, held: &Held, at: u64) -> Judged {
        let mut judged = Judged::default();
        judged.genuine = self.examine(presented, held, at, &mut judged);
        judged
    }

    fn examine(&self, presented: &Presented, held: &Held, at: u64, judged: &mut Judged) -> Result<Assurance, Refusal> {
        let (platform, member) = (presented.platform.parse()?, |name| presented.members.get(name).map(Vec::as_slice));
        let raw = member(offer::RAW_EVIDENCE).unwrap_or_default();
        let evidence = ca2ad_evidence::Evidence { platform, raw, event_log: member(offer::EVENT_LOG) };
        let claims = ca2ad_evidence::decode(&evidence)?;
        if claims.report_data() != presented.report_data {
            return Err(
                Check::ReportData.refusal(hex::encode(presented.report_data), hex::encode(claims.report_data()))
            );
        }
        judged.guest = Some((platform, format!("sha384:{}", hex::encode(claims.measurement()))));
        let mut collateral = held.collateral.clone();
        collateral.merge(Collateral::from_offer(platform, member)?);

        for policy in self.policies {
            match ca2ad_evidence::appraise(&evidence, &collateral, policy, &presented.report_data, at) {
                Ok(appraisal) => {
                    (judged.proven, judged.valid_until) = (appraisal.assurance(), appraisal.valid_until());
                    judged.refusals.clear();
                    break;
                }
                Err(refusal) if refusal.check == Check::Platform => {}
                Err(refusal) => judged.refusals.push(refusal.to_string()),
            }
        }
        let genuine = match judged.proven {
            Assurance::Software => ca2ad_evidence::authenticate(&evidence, &collateral, at)?.1,
            proven => proven,
        };
        judged.is_closed_hardware = genuine == Assurance::Hardware && !claims.is_debug();
        Ok(genuine)
    }
}

impl Judged {
    /// A node calls evidence that leads to no root simulated, so only a claim of hardware needs the signatures.
    pub fn doubt(&self, claimed: Assurance) -> Option<(Doubt, String)> {
        let doubt =
            |doubt, why: &dyn std::fmt::Display| Some((doubt, format!("it claims {claimed} assurance, but {why}")));
        match &self.genuine {
            Ok(genuine) if claimed <= *genuine => None,
            Ok(Assurance::Software) => doubt(Doubt::False, &"there is no evidence"),
            Ok(_) => doubt(Doubt::False, &"the evidence is under a root that is neither AMD's nor Intel's"),
            Err(refusal) if refusal.check == Check::ReportData => {
                Some((Doubt::Unbound, "the evidence was made for other keys".to_owned()))
            }
            Err(refusal) if self.guest.is_none() => doubt(Doubt::False, refusal),
            Err(refusal) if claimed < Assurance::Hardware || refusal.check == Check::CertificateValidity => None,
            Err(refusal) => doubt(Doubt::Unchained, refusal),
        }
    }

    /// Takes what a later judgement of the same evidence adds.
    pub fn improve(&mut self, again: Self) {
        let was_closed = self.is_closed_hardware || again.is_closed_hardware;
        if again.proven >= self.proven {
            *self = again;
        }
        self.is_closed_hardware = was_closed;
    }

    /// Why it proves no more than it does.
    pub fn shortfall(&self) -> String {
        match (&self.genuine, self.proven) {
            (Ok(Assurance::Software), _) => "there is no evidence".to_owned(),
            (_, Assurance::Simulated) => "the evidence is only simulated".to_owned(),
            _ if !self.refusals.is_empty() => format!("no evidence policy admits it: {}", self.refusals.join("; ")),
            (Err(refusal), _) => refusal.to_string(),
            _ => "no evidence policy covers its platform".to_owned(),
        }
    }
}
