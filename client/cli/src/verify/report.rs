//! What the verify verbs print: the reference's members, in its order and with its spacing.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use ca2ad_profile::{
    Error,
    chain::VerifiedChain,
    credential::Scope,
    json,
    link::{CallerAttestation, LinkPath},
    revocation::RevocationCheck,
    trace::TracePath,
};
use serde::Serialize;
use serde_json::{Serializer, ser::Formatter};

/// Prints the result. A report that cannot be written is a failure.
pub fn finish(result: Result<impl Serialize, Failure>, on_success: ExitCode) -> ExitCode {
    let printed = match result {
        Ok(report) => print(&report).map(|()| on_success),
        Err(failure) => print(&failure).map(|()| ExitCode::FAILURE),
    };
    printed.unwrap_or_else(|cause| {
        eprintln!("error: cannot print the result: {cause}");
        ExitCode::FAILURE
    })
}

#[derive(Serialize)]
pub struct Failure {
    verified: bool,
    code: &'static str,
    error: String,
}

impl Failure {
    pub fn malformed_lineage(error: Error) -> Self {
        Self { code: "MALFORMED_LINEAGE", ..error.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { verified: false, code: error.code.name(), error: error.message }
    }
}

#[derive(Serialize)]
pub struct RevocationReport {
    revocation: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    revocation_as_of: Option<u64>,
}

impl RevocationReport {
    pub fn new(passed: &RevocationCheck<'_>) -> Self {
        Self { revocation: passed.status(), revocation_as_of: passed.as_of }
    }
}

#[derive(Serialize)]
pub struct ChainReport {
    verified: bool,
    hops: usize,
    leaf_scope: Scope,
    #[serde(flatten)]
    revocation: RevocationReport,
}

impl ChainReport {
    pub fn new(chain: &VerifiedChain, revocation: RevocationReport) -> Self {
        let leaf_scope = chain.leaf().body().scope.clone();
        Self { verified: true, hops: chain.credentials().len(), leaf_scope, revocation }
    }
}

#[derive(Serialize)]
pub struct DagReport {
    verified: bool,
    verification: &'static str,
    structural_verified: bool,
    code: &'static str,
    records: usize,
    leaf_scope: Scope,
    leaf_caller_attestation: CallerAttestation,
    #[serde(flatten)]
    denial: Option<Denial>,
    #[serde(flatten)]
    cross_check: Option<CrossCheck>,
}

#[derive(Serialize)]
struct Denial {
    outcome: &'static str,
    requested_capability: Option<String>,
    effective_scope: Scope,
    denial_reason: Option<String>,
}

#[derive(Serialize)]
struct CrossCheck {
    cross_checked: bool,
    #[serde(flatten)]
    revocation: RevocationReport,
}

impl DagReport {
    /// `revocation` is that of the chain which the path was matched to, if any.
    pub fn new(path: &LinkPath, revocation: Option<RevocationReport>) -> Self {
        let leaf = path.leaf().clone();
        Self {
            verified: false,
            verification: "structural_only",
            structural_verified: true,
            code: "UNAUTHENTICATED_LINEAGE",
            records: path.records().len(),
            leaf_scope: leaf.scope,
            leaf_caller_attestation: leaf.caller_attestation,
            denial: leaf.decision.map(|_| Denial {
                outcome: "denied",
                requested_capability: leaf.requested_capability,
                effective_scope: leaf.effective_scope.unwrap_or_default(),
                denial_reason: leaf.denial_reason,
            }),
            cross_check: revocation.map(|revocation| CrossCheck { cross_checked: true, revocation }),
        }
    }
}

#[derive(Serialize)]
pub struct LineageReport {
    verified: bool,
    verification: &'static str,
    records: usize,
    #[serde(flatten)]
    cross_check: CrossCheck,
}

impl LineageReport {
    pub fn new(path: &TracePath, revocation: RevocationReport) -> Self {
        Self {
            verified: true,
            verification: "authenticated_lineage",
            records: path.records().len(),
            cross_check: CrossCheck { cross_checked: true, revocation },
        }
    }
}

/// Escaping all but ASCII also keeps a record's text from acting on a terminal.
fn print(report: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    report.serialize(&mut Serializer::with_formatter(&mut line, Spaced))?;
    writeln!(io::stdout(), "{}", json::to_ascii(&String::from_utf8_lossy(&line)))
}

/// A space after each comma and colon, so that scripts which match the reference's text keep working.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + Write>(&mut self, to: &mut W, first: bool) -> io::Result<()> {
        if first { Ok(()) } else { to.write_all(b", ") }
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, to: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(to, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, to: &mut W) -> io::Result<()> {
        to.write_all(b": ")
    }
}
