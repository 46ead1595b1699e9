//! What a report shows. As JSON it is public for good. All text in it may be a peer's.

mod hops;
mod payments;

use std::collections::HashMap;

use ca2ad_evidence::Platform;
use ca2ad_profile::{
    crypto::{Digest, PublicKey},
    extension::identity::LogId,
    offer::Assurance,
};
pub use hops::{Basis, Credential, EntryRef, Hop, HopResult, Party, Records};
pub use payments::{Budget, Payment, Payments, money};
pub(crate) use payments::{LISTED_PAYMENTS, cut};
use serde::Serialize;

use crate::{Audit, Class, Code, finding::Accused, ledger::Ledger};

#[derive(Debug, Serialize)]
pub struct Report {
    /// Nothing is contradicted, and the policy allows every gap.
    pub verified: bool,
    /// Verified, and there is no gap at all.
    pub complete: bool,
    /// The weakest that any run's evidence proves. Below `hardware`, whoever holds a key can write what they like.
    pub assurance: Assurance,
    pub proved: Proved,
    pub tasks: u64,
    pub hops: u64,
    pub refusals: u64,
    /// The worst first.
    pub findings: Vec<Findings>,
    pub payments: Payments,
    /// In the order in which they were given.
    pub bundles: Vec<BundleSummary>,
}

/// How many of each thing verified.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Proved {
    /// Included in a signed checkpoint.
    pub entries: u64,
    pub checkpoints: u64,
    pub holder_proofs: u64,
    pub trace_records: u64,
    pub delegations: u64,
    pub revocations: u64,
    /// Signed by the key that their run pins.
    pub administration_documents: u64,
    /// Found again in their callees' bundles.
    pub receipts: u64,
}

/// All the findings of one code in one bundle.
#[derive(Debug, Serialize)]
pub struct Findings {
    pub code: Code,
    pub class: Class,
    pub meaning: &'static str,
    /// It fails the audit.
    pub fails: bool,
    /// Where it shows, which need not be the bundle of whoever is at fault.
    pub bundle: usize,
    pub count: u64,
    /// The first few.
    pub instances: Vec<Instance>,
}

#[derive(Debug, Serialize)]
pub struct Instance {
    pub entry: Option<u64>,
    /// Whose own signature shows the fault: names from the policy, or else a key.
    pub accused: Option<String>,
    pub message: String,
}

#[derive(Debug, Serialize)]
pub struct BundleSummary {
    pub name: String,
    /// Absent if the bundle is unreadable.
    pub ledger: Option<LedgerSummary>,
}

#[derive(Debug, Serialize)]
pub struct LedgerSummary {
    /// The policy's names for the identities that vouch for its last run. Empty if it lists none of them.
    pub operator: Vec<String>,
    pub log_id: LogId,
    /// Of the log at its checkpoint. Nothing shows what came after.
    pub size: u64,
    pub root: Digest,
    pub shown: u64,
    pub first_ms: u64,
    pub last_ms: u64,
    pub runs: Vec<RunSummary>,
    /// Absent unless the policy has witnesses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witnessed: Option<Witnessed>,
}

/// How much of a ledger a quorum of witnesses has cosigned. The entries from `size` on are its unwitnessed tail.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Witnessed {
    pub size: u64,
    /// Of the oldest cosignature in that quorum, in Unix seconds. Absent if `size` is 0.
    pub time: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct RunSummary {
    pub entry: u64,
    pub time_ms: u64,
    pub version: String,
    pub log_key: PublicKey,
    pub claimed_assurance: Assurance,
    /// What its evidence proves under the policy.
    pub assurance: Assurance,
    pub platform: Option<Platform>,
    pub measurement: Option<String>,
    /// Its claim that a state key vouched for the log that it found. Absent from the first run.
    pub inherits_authenticated: Option<bool>,
}

impl Proved {
    pub(crate) fn add(&mut self, other: Self) {
        self.holder_proofs += other.holder_proofs;
        self.trace_records += other.trace_records;
        self.delegations += other.delegations;
    }
}

impl Audit<'_> {
    pub fn report(&self) -> Report {
        let names = self.names();
        let accused = |bundle, accused| match accused {
            Accused::Agent(key) => names.get(&key).cloned().unwrap_or_else(|| format!("the key {key}")),
            Accused::Operator => match self.operator(self.ledger(bundle), &names).join(", ") {
                unknown if unknown.is_empty() => format!("the log key {}", self.ledger(bundle).last_run().log_key),
                known => known,
            },
        };
        let findings: Vec<_> = (self.findings.0.iter())
            .map(|(&(code, bundle), group)| Findings {
                code,
                class: code.class(),
                meaning: code.meaning(),
                fails: self.policy.fails_on(code),
                bundle: bundle as usize,
                count: group.count,
                instances: (group.described.iter())
                    .map(|finding| Instance {
                        entry: finding.entry,
                        accused: finding.accused.map(|party| accused(bundle, party)),
                        message: finding.message.clone(),
                    })
                    .collect(),
            })
            .collect();
        let runs = self.readable().flat_map(|(_, ledger)| &ledger.runs);
        let is_refused = |hop: &&_| self.verdict(hop).is_some_and(|verdict| verdict.is_refusal());
        Report {
            verified: !findings.iter().any(|findings| findings.fails),
            complete: findings.iter().all(|findings| findings.class > Class::Missing),
            assurance: runs.map(|run| run.judged.proven).min().unwrap_or(Assurance::Software),
            proved: self.proved,
            tasks: self.graph.tasks.len() as u64,
            hops: self.graph.hops.len() as u64,
            refusals: self.graph.hops.iter().filter(is_refused).count() as u64,
            findings,
            payments: self.payments(),
            bundles: (self.bundles.iter().zip(&self.ledgers).zip(0..))
                .map(|((bundle, ledger), number)| BundleSummary {
                    name: bundle.name.clone(),
                    ledger: ledger.as_ref().map(|ledger| self.summary(number, ledger, &names)),
                })
                .collect(),
        }
    }

    fn operator(&self, ledger: &Ledger, names: &HashMap<PublicKey, String>) -> Vec<String> {
        let vouchers = self.vouchers(ledger, ledger.last_run());
        let mut known: Vec<_> = vouchers.iter().filter_map(|identity| names.get(identity)).cloned().collect();
        known.sort_unstable();
        known.dedup();
        known
    }

    fn summary(&self, bundle: u32, ledger: &Ledger, names: &HashMap<PublicKey, String>) -> LedgerSummary {
        let runs = ledger.runs.iter().map(|run| {
            let (platform, measurement) = run.judged.guest.clone().unzip();
            RunSummary {
                entry: run.index,
                time_ms: run.time_ms,
                version: run.version.clone(),
                log_key: run.log_key,
                claimed_assurance: run.claimed,
                assurance: run.judged.proven,
                platform,
                measurement,
                inherits_authenticated: run.inherits_authenticated,
            }
        });
        LedgerSummary {
            operator: self.operator(ledger, names),
            log_id: ledger.log_id,
            size: ledger.checkpoint.size(),
            root: ledger.checkpoint.root(),
            shown: ledger.shown,
            first_ms: ledger.first_ms,
            last_ms: ledger.last_ms,
            runs: runs.collect(),
            witnessed: self.witnessed.get(&bundle).copied(),
        }
    }
}
