//! What an audit can find. The names are public for good.

use std::{collections::BTreeMap, fmt};

use ca2ad_profile::crypto::PublicKey;
use serde::{Serialize, Serializer};

/// How many findings of one code in one bundle are described. All are counted.
const DESCRIBED: usize = 10;

/// What the audit can say of something, worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Always fails the audit.
    Contradicted,
    /// A gap, which fails the audit unless the policy allows it.
    Missing,
    /// Rests on one party's word.
    Claimed,
    Proved,
}

macro_rules! codes {
    ($($class:ident { $($variant:ident $name:literal $meaning:literal,)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code {
            $($($variant,)*)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$($(Self::$variant,)*)*];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$variant => $name,)*)*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $($(Self::$variant => $meaning,)*)*
                }
            }

            pub fn class(self) -> Class {
                match self {
                    $($(Self::$variant)|* => Class::$class,)*
                }
            }
        }
    };
}

codes! {
    Contradicted {
        BundleDamaged "BUNDLE_DAMAGED" "The bundle cannot be read, so nothing in it counts",
        BundleAltered "BUNDLE_ALTERED" "The bundle is not what its checkpoint signs, so nothing in it counts",
        EntryEdited "ENTRY_EDITED" "The ledger has another version of a decision than the one in its receipt",
        DecisionDropped "DECISION_DROPPED" "The ledger lacks a decision for which it gave a receipt",
        LogRolledBack "LOG_ROLLED_BACK" "The ledger restarts from before a checkpoint that it had signed",
        LogForked "LOG_FORKED" "The ledger's keys have signed another history too",
        LogReplaced "LOG_REPLACED" "An agent's key has signed for two logs, though a key has one for good",
        BrokenContinuity "BROKEN_CONTINUITY" "A run does not start from the checkpoint with which the last one ended",
        BootKeySwapped "BOOT_KEY_SWAPPED" "A run's keys are not those that its evidence or its agents signed",
        FalseAssurance "FALSE_ASSURANCE" "An entry claims more assurance than its evidence gives",
        ScopeWidened "SCOPE_WIDENED" "A credential, or what a callee granted, exceeds the scope above it",
        RevokedChainUsed "REVOKED_CHAIN_USED" "A chain was used after a revocation that the same ledger holds",
        HopAfterRefusal "HOP_AFTER_REFUSAL" "A request continues one that was refused",
        HopReparented "HOP_REPARENTED" "A hop's parent is not the admission that it continues",
        CallReplayed "CALL_REPLAYED" "The ledger decides one request twice",
        BudgetExceeded "BUDGET_EXCEEDED" "An agent's reservations exceed an open mandate's budget, or its number of uses",
        BadChain "BAD_CHAIN" "A chain that was accepted does not verify, or was outside its validity",
        BadHolderProof "BAD_HOLDER_PROOF" "A holder proof does not verify, or is not for its entry",
        BadTraceRecord "BAD_TRACE_RECORD" "A TRACE record does not verify, or is not for its entry",
        BadReceipt "BAD_RECEIPT" "A stored receipt does not verify, or does not bear out its outcome",
        BadEntry "BAD_ENTRY" "An entry is one that no honest daemon writes",
    }
    Missing {
        PartialBundle "PARTIAL_BUNDLE" "The bundle leaves entries out, so it cannot show that nothing else happened",
        BundleEndsEarly "BUNDLE_ENDS_EARLY" "A peer holds a later checkpoint than the bundle's: export it again",
        MissingBundle "MISSING_BUNDLE" "No bundle is from the other end of a hop",
        MissingCall "MISSING_CALL" "The caller's bundle does not show a call that was decided",
        MissingDecision "MISSING_DECISION" "The callee's bundle shows no decision on a call, which may never have arrived",
        MissingParent "MISSING_PARENT" "Nothing shows that the parent which a hop names was admitted by its caller",
        MissingContext "MISSING_CONTEXT" "An entry cannot be checked without entries that the bundle leaves out",
        MissingRevocation "MISSING_REVOCATION" "By the claimed times, a chain was revoked elsewhere before it was admitted",
        ReferencePeer "REFERENCE_PEER" "One end of a hop lacks the extension, so it signed no record of it",
        Disputed "DISPUTED" "Two accounts differ, and no signature shows which is false",
        UnprovenAgent "UNPROVEN_AGENT" "Nothing signed by an agent shows that the ledger speaks for it",
        UnknownOperator "UNKNOWN_OPERATOR" "No identity in the policy vouches for the bundle",
        UntrustedRoot "UNTRUSTED_ROOT" "A chain starts from a root that the policy does not list",
        LowAssurance "LOW_ASSURANCE" "No evidence meets the policy's assurance",
        Unwitnessed "UNWITNESSED" "Too few witnesses have cosigned the end of the ledger, so it could be rolled back unseen",
    }
    Claimed {
        UnrecordedRefusal "UNRECORDED_REFUSAL" "A caller says that it was turned away before the callee recorded anything",
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

/// A set of codes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Codes(u64);

impl Codes {
    pub fn add(&mut self, code: Code) {
        self.0 |= 1 << code as u8;
    }

    pub fn merge(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// Worst first.
    pub fn iter(self) -> impl Iterator<Item = Code> {
        Code::ALL.iter().copied().filter(move |code| self.0 & 1 << *code as u8 != 0)
    }

    pub fn class(self) -> Class {
        Code::ALL.get(self.0.trailing_zeros() as usize).map_or(Class::Proved, |worst| worst.class())
    }
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub code: Code,
    pub bundle: u32,
    pub entry: Option<u64>,
    pub accused: Option<Accused>,
    /// Safe to print.
    pub message: String,
}

#[derive(Debug, Clone, Copy)]
pub enum Accused {
    /// Whoever signed the bundle's checkpoint.
    Operator,
    /// The key that signed a request, or signed for a log.
    Agent(PublicKey),
}

impl Finding {
    /// A contradiction accuses the bundle's operator, and nothing else accuses anyone.
    pub fn new(code: Code, bundle: u32, entry: Option<u64>, message: impl fmt::Display) -> Self {
        let accused = (code.class() == Class::Contradicted).then_some(Accused::Operator);
        Self { code, bundle, entry, accused, message: message.to_string() }
    }
}

#[derive(Default)]
pub struct Findings(pub BTreeMap<(Code, u32), Group>);

#[derive(Default)]
pub struct Group {
    pub count: u64,
    /// Those at the lowest entries.
    pub described: Vec<Finding>,
}

impl Findings {
    pub fn add(&mut self, finding: Finding) {
        let group = self.0.entry((finding.code, finding.bundle)).or_default();
        group.count += 1;
        let place = group.described.partition_point(|other| other.entry <= finding.entry);
        group.described.insert(place, finding);
        group.described.truncate(DESCRIBED);
    }

    pub fn forget(&mut self, bundle: u32) {
        self.0.retain(|(_, of), _| *of != bundle);
    }
}
