//! A conflict between two things that one operator signed, cut down to a file that verifies alone.

use std::collections::BTreeSet;

use ca2ad_ledger::{entry::leaf_hash, event::Event, receipt::Receipt};
use ca2ad_profile::{crypto::PublicKey, extension::identity::LogId, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Audit, Code, Policy,
    bundle::{Bundle, Record, Result, Writer},
    finding::Accused,
    sighting::Place,
    witness::{Claim, Conflict},
};

pub const VERSION: u64 = 1;
/// Room for a few boot entries with their evidence.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
struct File {
    version: u64,
    /// The accused ledger, pruned to the entries that bind it.
    bundle: String,
    #[serde(flatten)]
    against: Against,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Against {
    Receipt(Value),
    OtherBundle(String),
}

pub struct Proof {
    pub code: Code,
    pub bundle: usize,
    pub bytes: Vec<u8>,
}

/// What a proof shows.
#[derive(Debug, Serialize)]
pub struct Shown {
    pub code: Code,
    pub meaning: &'static str,
    pub log_id: LogId,
    pub entry: Option<u64>,
    /// It signed the contradicted checkpoint.
    pub log_key: PublicKey,
    /// Each signed that the log key speaks for it.
    pub identities: BTreeSet<PublicKey>,
}

impl Audit<'_> {
    /// One for each kind of conflict in each bundle.
    pub fn proofs(&self) -> Result<Vec<Proof>> {
        let proofs = self.conflicts.values().map(|conflict| self.prove(conflict)).collect::<Result<Vec<_>>>()?;
        // A conflict can rest on a signature that only some third bundle holds.
        Ok(proofs.into_iter().filter(|proof| verify(&proof.bytes).is_ok()).collect())
    }

    fn prove(&self, Conflict { finding, claim }: &Conflict) -> Result<Proof> {
        let shown = match (finding.code, finding.entry) {
            (Code::EntryEdited, Some(edited)) => vec![edited],
            // The next boot entry has the checkpoint that signs the listing.
            (Code::LogReplaced, Some(listing)) => {
                let boots = self.ledger(finding.bundle).runs.iter().map(|run| run.index);
                boots.filter(|boot| *boot > listing).take(1).chain([listing]).collect()
            }
            _ => Vec::new(),
        };
        let against = match claim.receipt.map(|receipt| receipt.place) {
            Some(Place { bundle, offset, .. }) => match self.bundles[bundle as usize].entry_at(offset)?.event {
                Event::Outcome(outcome) => Against::Receipt(outcome.receipt.unwrap_or_default()),
                _ => return Err(self.bundles[bundle as usize].changed()),
            },
            None => Against::OtherBundle(self.excerpt(claim.source, claim, &[])?),
        };
        let file = File { version: VERSION, bundle: self.excerpt(finding.bundle, claim, &shown)?, against };
        Ok(Proof { code: finding.code, bundle: finding.bundle as usize, bytes: json::to_bytes(&file) })
    }

    /// Beyond `shown`, it has no entry about a call.
    fn excerpt(&self, bundle: u32, claim: &Claim, shown: &[u64]) -> Result<String> {
        let (source, ledger) = (&self.bundles[bundle as usize], self.ledger(bundle));
        let entries = self
            .binding_entries(ledger, claim)
            .into_iter()
            .chain(shown.iter().copied())
            .chain([ledger.last_run().index]);
        let kept: BTreeSet<_> = entries.flat_map(|index| [index, ledger.run_of(index).index]).collect();
        let cuts: Vec<_> =
            claim.receipt.iter().flat_map(|receipt| [receipt.index, receipt.index + 1]).chain([claim.size]).collect();

        let mut reader = source.reader()?;
        let in_memory = "writing to memory cannot fail";
        let mut writer = Writer::new(Vec::new(), ledger.log_id).expect(in_memory);
        loop {
            let line = reader.next_line()?;
            if cuts.contains(&line.index) {
                writer.cut().expect(in_memory);
            }
            match line.record {
                Record::Entry { bytes, .. } if kept.contains(&line.index) => writer.entry(&bytes).expect(in_memory),
                Record::Entry { bytes, .. } => writer.prune(1, leaf_hash(&bytes)),
                Record::Gap { leaves, hash } => writer.prune(leaves, hash),
                Record::Checkpoint(note) => {
                    return String::from_utf8(writer.finish(&note).expect(in_memory)).map_err(|_| source.changed());
                }
            }
        }
    }
}

/// A proof that two bundles of one log cannot both be true, if they cannot. A plain rollback is the clearest.
pub fn between(one: Vec<u8>, other: Vec<u8>) -> Option<Proof> {
    let bundles = [&one, &other].map(|bytes| Bundle { name: String::new(), bytes });
    let policy = Policy::empty();
    let mut audit = Audit::read(&bundles, &policy, &|_| {});
    audit.check_claims().ok()?;
    audit.proofs().ok()?.into_iter().min_by_key(|proof| proof.code)
}

/// The error says why the file proves nothing.
pub fn verify(bytes: &[u8]) -> std::result::Result<Shown, String> {
    let value = json::parse(bytes, MAX_BYTES).map_err(|cause| cause.to_string())?;
    match value["version"].as_u64() {
        Some(VERSION) => {}
        Some(version) => {
            return Err(format!("it has format version {version}, and this release reads version {VERSION}"));
        }
        None => return Err("it is not a proof: it has no version".to_owned()),
    }
    let file = File::deserialize(value)
        .map_err(|_| "it is not a proof: it needs a bundle, and a receipt or an other_bundle")?;
    let (other, receipt) = match file.against {
        Against::OtherBundle(text) => (Some(text), None),
        Against::Receipt(receipt) => (None, Some(Receipt::verify(&receipt).map_err(|cause| cause.to_string())?)),
    };
    let texts: Vec<_> = [file.bundle].into_iter().chain(other).map(String::into_bytes).collect();
    let named = ["bundle", "other_bundle"].into_iter().zip(&texts);
    let bundles: Vec<_> = named.map(|(name, bytes)| Bundle { name: name.to_owned(), bytes }).collect();

    let policy = Policy::empty();
    let mut audit = Audit::read(&bundles, &policy, &|_| {});
    if let Some(unreadable) = audit.ledgers.iter().position(Option::is_none) {
        let group = audit.findings.0.iter().find(|((_, bundle), _)| *bundle as usize == unreadable);
        let cause = group.and_then(|(_, group)| group.described.first()).map(|finding| finding.message.as_str());
        return Err(format!("its {}: {}", bundles[unreadable].name, cause.unwrap_or_default()));
    }
    if let Some(receipt) = receipt {
        audit.endorsements.add(receipt.run().log_id, receipt.run().log_key, receipt.identity());
        audit.claims.push(Claim::of_receipt(&audit.keys, Place { bundle: 0, index: u64::MAX, offset: 0 }, &receipt));
    }
    audit.check_claims().map_err(|cause| cause.to_string())?;
    let conflict = audit.conflicts.values().find(|conflict| conflict.finding.bundle == 0);
    let finding = &conflict.ok_or("its signatures are good, and show no contradiction")?.finding;
    let ledger = audit.ledger(0);
    Ok(Shown {
        code: finding.code,
        meaning: finding.code.meaning(),
        log_id: ledger.log_id,
        entry: finding.entry,
        log_key: ledger.last_run().log_key,
        identities: match finding.accused {
            Some(Accused::Agent(identity)) => [identity].into(),
            _ => audit.vouchers(ledger, ledger.last_run()),
        },
    })
}
