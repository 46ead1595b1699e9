//! The administrator's documents that still matter, and what they put in force under a config.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ca2ad_admin::{
    document::{Document, Last, Target},
    setting::{Setting, Slot},
};
use ca2ad_profile::{crypto::PublicKey, extension::identity::LogId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Config;

/// Only so many of those that do not verify are kept, to be warned of.
const MAX_UNVERIFIED: usize = 16;

/// They come from a log that the host may have edited, so only [`Self::in_force`] says which count.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Documents {
    /// For each signer and target, the last document and each that has the last word on a setting.
    signed: Vec<Arc<Value>>,
    /// Forged, or of a later release. Kept apart, so that a forged serial cannot push a true document out.
    unverified: Vec<Arc<Value>>,
}

#[derive(Deserialize)]
struct Heading {
    signer: PublicKey,
    target: Target,
    serial: u64,
    #[serde(default)]
    settings: Vec<Slot>,
}

#[derive(Default)]
pub struct InForce {
    pub last: BTreeMap<Target, Last>,
    pub settings: BTreeMap<Slot, Signed>,
    /// Settings that do not fit the config, and why.
    pub misfits: BTreeMap<Slot, String>,
    /// Why each stored document that does not count was left out.
    rejected: BTreeSet<String>,
}

/// A setting, and the document that it is from.
#[derive(Clone)]
pub struct Signed {
    pub setting: Setting,
    pub target: Target,
    pub serial: u64,
    issued_at: u64,
}

impl Documents {
    pub fn add(&mut self, document: &Value) {
        if !PublicKey::deserialize(&document["signer"]).is_ok_and(|signer| Document::verify(document, signer).is_ok()) {
            self.unverified.insert(0, Arc::new(document.clone()));
            return self.unverified.truncate(MAX_UNVERIFIED);
        }
        self.signed.push(Arc::new(document.clone()));
        let headed = |document: Arc<Value>| Some((Heading::deserialize(&*document).ok()?, document));
        let mut all: Vec<_> = self.signed.drain(..).filter_map(headed).collect();
        all.sort_by_key(|(heading, _)| Reverse(heading.serial));
        let mut settled = BTreeMap::<_, BTreeSet<Slot>>::new();
        for (Heading { signer, target, settings, .. }, document) in all {
            let is_last = !settled.contains_key(&(signer, target.clone()));
            let slots = settled.entry((signer, target)).or_default();
            let before = slots.len();
            slots.extend(settings);
            if is_last || slots.len() > before {
                self.signed.push(document);
            }
        }
    }

    /// Verifies each against the config, and returns that config with the settings of those that pass.
    pub fn in_force(&self, config: &Config, log_id: LogId) -> (Config, InForce) {
        let (mut config, mut in_force) = (config.without_settings(), InForce::default());
        let Some(administrator) = config.administrator.clone() else { return (config, in_force) };
        let mut settled = BTreeSet::new();
        let all = self.signed.iter().chain(&self.unverified);
        let mut all: Vec<_> = all.map(|stored| (stored["serial"].as_u64().unwrap_or_default(), stored)).collect();
        all.sort_by_key(|(serial, _)| Reverse(*serial));
        for (serial, stored) in all.into_iter().filter(|(serial, _)| *serial >= administrator.min_serial) {
            let verified = Document::verify(stored, administrator.key)
                .and_then(|document| document.check_target(log_id, &administrator.groups).map(|()| document));
            match verified {
                Ok(document) => in_force.take(&document, &mut settled),
                Err(refusal) => drop(in_force.rejected.insert(format!("serial {serial} does not count: {refusal}"))),
            }
        }
        in_force.settings.retain(|slot, signed| {
            let fault = config.set(&signed.setting).err();
            fault.map(|fault| in_force.misfits.insert(slot.clone(), fault.message)).is_none()
        });
        (config, in_force)
    }
}

impl InForce {
    /// Call it from the highest serial down. Within a target the serial decides, and between targets the time of signing.
    fn take(&mut self, document: &Document, settled: &mut BTreeSet<(Target, Slot)>) {
        let body = document.body();
        self.last.entry(body.target.clone()).or_insert(document.as_last());
        for setting in &body.settings {
            let slot = setting.slot();
            if settled.insert((body.target.clone(), slot.clone()))
                && self.settings.get(&slot).is_none_or(|rival| body.issued_at > rival.issued_at)
            {
                let (target, serial, issued_at) = (body.target.clone(), body.serial, body.issued_at);
                self.settings.insert(slot, Signed { setting: setting.clone(), target, serial, issued_at });
            }
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        const SHOWN: usize = 32;
        let rejected = self.rejected.iter().map(|why| format!("the stored document with {why}"));
        let misfits = self.misfits.iter().map(|(slot, why)| format!("the stored setting {slot} does not count: {why}"));
        rejected.take(SHOWN).chain(misfits.take(SHOWN))
    }
}
