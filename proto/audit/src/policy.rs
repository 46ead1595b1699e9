//! The auditor's policy, a TOML file. Its keys are public for good.

use std::collections::{BTreeMap, HashMap};

use ca2ad_evidence::{Assurance, Hex, limits::POLICY_BYTES};
use ca2ad_ledger::cosignature::{Cosigned, WitnessKey};
use ca2ad_profile::{
    crypto::PublicKey,
    text::{fault_at, quoted, without_bom},
};
use serde::Deserialize;

use crate::{Class, Code};

#[derive(Debug)]
pub struct Policy {
    pub(crate) roots: Vec<PublicKey>,
    pub(crate) names: HashMap<PublicKey, String>,
    pub(crate) assurance: Assurance,
    pub(crate) evidence: Vec<ca2ad_evidence::Policy>,
    allowed_gaps: Vec<Code>,
    pub(crate) witnesses: Option<Witnesses>,
}

#[derive(Debug)]
pub(crate) struct Witnesses {
    pub keys: Vec<WitnessKey>,
    pub quorum: usize,
    /// How many entries at a ledger's end may be unwitnessed.
    pub max_tail: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    roots: Vec<Hex<32>>,
    assurance: Option<Assurance>,
    #[serde(default)]
    evidence_policies: Vec<String>,
    #[serde(default)]
    allowed_gaps: Vec<String>,
    #[serde(default)]
    identities: BTreeMap<String, Vec<Hex<32>>>,
    witnesses: Option<WitnessTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WitnessTable {
    keys: Vec<String>,
    quorum: Option<usize>,
    #[serde(default)]
    max_tail: u64,
}

impl Policy {
    /// `read` gives the bytes of an evidence policy that the file names.
    pub fn from_file(bytes: &[u8], read: impl Fn(&str) -> Result<Vec<u8>, String>) -> Result<Self, String> {
        let file = parse(bytes)?;
        let assurance = file.assurance.unwrap_or(Assurance::Hardware);
        if file.roots.is_empty() {
            return Err("roots is empty, so no chain could pass; list the root keys that you trust".to_owned());
        }
        if assurance > Assurance::Software && file.evidence_policies.is_empty() {
            return Err(format!(
                "{assurance} assurance needs evidence_policies; or accept the operators' word with assurance = \"software\""
            ));
        }
        let mut names = HashMap::new();
        for (name, key) in file.identities.iter().flat_map(|(name, keys)| keys.iter().map(move |key| (name, key))) {
            if let Some(other) = names.insert(PublicKey(key.0), name.clone()).filter(|other| other != name) {
                return Err(format!("identities: {} and {} have the same key", quoted(&other), quoted(name)));
            }
        }
        let evidence = |name: &String| {
            let policy = ca2ad_evidence::Policy::from_file(&read(name)?);
            policy.map_err(|fault| format!("{}: {fault}", quoted(name)))
        };
        Ok(Self {
            roots: file.roots.iter().map(|key| PublicKey(key.0)).collect(),
            names,
            assurance,
            evidence: file.evidence_policies.iter().map(evidence).collect::<Result<_, _>>()?,
            allowed_gaps: file.allowed_gaps.iter().map(|name| gap(name)).collect::<Result<_, _>>()?,
            witnesses: file.witnesses.map(WitnessTable::resolve).transpose()?,
        })
    }

    /// Trusts nothing. A proof of a conflict needs no more.
    pub fn empty() -> Self {
        let (roots, names, evidence, allowed_gaps) = Default::default();
        Self { roots, names, assurance: Assurance::Software, evidence, allowed_gaps, witnesses: None }
    }

    pub fn has_witnesses(&self) -> bool {
        self.witnesses.is_some()
    }

    /// What the policy's witnesses have cosigned in a file of signed notes.
    pub fn read_cosigned(&self, bytes: &[u8]) -> Result<Vec<Cosigned>, String> {
        Cosigned::from_file(bytes, self.witnesses.as_ref().map_or(&[], |witnesses| &witnesses.keys))
    }

    pub fn fails_on(&self, code: Code) -> bool {
        code.class() <= Class::Missing && !self.allowed_gaps.contains(&code)
    }
}

impl WitnessTable {
    fn resolve(self) -> Result<Witnesses, String> {
        let mut keys = Vec::<WitnessKey>::new();
        for text in &self.keys {
            let key: WitnessKey =
                text.trim().parse().map_err(|fault| format!("witnesses.keys: {}: {fault}", quoted(text)))?;
            // A cosignature does not cover its signer's name, so one key would count twice.
            if keys.iter().any(|other| other.public() == key.public()) {
                return Err(format!("witnesses.keys: {} has the same key as another", quoted(text)));
            }
            keys.push(key);
        }
        match self.quorum.unwrap_or(keys.len()) {
            _ if keys.is_empty() => Err("witnesses.keys is empty; leave the table out to require none".to_owned()),
            quorum if (1..=keys.len()).contains(&quorum) => Ok(Witnesses { keys, quorum, max_tail: self.max_tail }),
            _ => Err(format!("witnesses.quorum must be from 1 to {}, the number of keys", keys.len())),
        }
    }
}

fn parse(bytes: &[u8]) -> Result<File, String> {
    if bytes.len() > POLICY_BYTES {
        return Err(format!("the policy is over the limit of {POLICY_BYTES} bytes"));
    }
    let text = str::from_utf8(without_bom(bytes)).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("the policy is not UTF-8; save it as UTF-8")?;
    toml::from_str(text).map_err(|fault| fault_at(text, fault.span().unwrap_or_default().start, fault.message()))
}

fn gap(name: &str) -> Result<Code, String> {
    let mut gaps = Code::ALL.iter().copied().filter(|code| code.class() == Class::Missing);
    let known = gaps.clone().map(Code::name).collect::<Vec<_>>().join(", ");
    let unknown = || format!("allowed_gaps: {} is not a gap; the gaps are {known}", quoted(name));
    gaps.find(|code| code.name().eq_ignore_ascii_case(name.trim())).ok_or_else(unknown)
}
