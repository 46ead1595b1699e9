//! `verify-chain`, `verify-dag` and `verify-lineage`: offline checks with the reference's flags, JSON
//! and exit codes. Files are read in the reference's order, since the first fault decides the code.

mod report;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
};

use ca2ad_profile::{
    Code, Error, Result,
    chain::{Chain, DEFAULT_MAX_DEPTH, Moment, Trust, VerifiedChain},
    crypto::PublicKey,
    json, limits,
    link::LinkPath,
    revocation::{RevocationCheck, Snapshot},
    text::quoted,
    trace::TracePath,
};
use clap::Args;
use serde_json::Value;

use self::report::{ChainReport, DagReport, Failure, LineageReport, RevocationReport, finish};
use crate::show::now;

/// Verify a delegation chain offline
#[derive(Args)]
pub struct ChainArgs {
    /// A JSON array of credentials, root first, or {"chain": [...]}
    #[arg(long, value_name = "FILE", requires = "trusted_root_issuer")]
    chain: PathBuf,
    #[command(flatten)]
    trust: TrustArgs,
}

/// Check that unsigned link records form a path; this does not show who wrote them
#[derive(Args)]
pub struct DagArgs {
    /// A JSON array of link records, root first, or {"records": [...]}
    #[arg(long, value_name = "FILE")]
    dag: PathBuf,
    /// Also verify this chain, and match the records to it
    #[arg(long, value_name = "FILE", requires = "trusted_root_issuer")]
    chain: Option<PathBuf>,
    /// Exit 0 on a sound path, although "verified" stays false
    #[arg(long)]
    structural_only: bool,
    #[command(flatten)]
    trust: TrustArgs,
}

/// Verify a path of signed TRACE records against its delegation chain
#[derive(Args)]
pub struct LineageArgs {
    /// A JSON array of TRACE records, root first, or {"records": [...]}
    #[arg(long, value_name = "FILE")]
    dag: PathBuf,
    /// The chain whose subjects signed the records
    #[arg(long, value_name = "FILE", requires = "trusted_root_issuer")]
    chain: PathBuf,
    /// Refuse records older than this, by the clock and not by --at-time
    #[arg(long, value_name = "SECONDS")]
    max_age_seconds: Option<u64>,
    #[command(flatten)]
    trust: TrustArgs,
}

#[derive(Args)]
struct TrustArgs {
    /// A root key to trust, in hex; required with --chain, and repeatable
    #[arg(long, value_name = "KEY")]
    trusted_root_issuer: Vec<String>,
    /// The deepest credential allowed; a root credential has depth 0
    #[arg(long, value_name = "DEPTH", default_value_t = DEFAULT_MAX_DEPTH)]
    max_depth: u64,
    /// Judge the chain at this Unix time, and not now
    #[arg(long, value_name = "UNIX")]
    at_time: Option<u64>,
    /// A revocation snapshot to check every hop against
    #[arg(long, value_name = "FILE", requires = "chain")]
    revocations: Option<PathBuf>,
    /// Fail unless there is a snapshot at most this old
    #[arg(long, value_name = "SECONDS", requires = "chain")]
    max_revocation_staleness: Option<u64>,
}

impl ChainArgs {
    pub fn run(self) -> ExitCode {
        finish(self.verify().map_err(Failure::from), ExitCode::SUCCESS)
    }

    fn verify(&self) -> Result<ChainReport> {
        let snapshot = self.trust.snapshot()?;
        let (chain, revocation) = self.trust.verify(&read_chain(&self.chain)?, snapshot)?;
        Ok(ChainReport::new(&chain, revocation))
    }
}

impl DagArgs {
    pub fn run(self) -> ExitCode {
        finish(self.verify().map_err(Failure::from), ExitCode::from(u8::from(!self.structural_only)))
    }

    fn verify(&self) -> Result<DagReport> {
        let document = read(&self.dag, Code::ProvenanceBroken)?;
        let path = LinkPath::verify(records(&document, &self.dag)?)?;
        let Some(chain) = &self.chain else { return Ok(DagReport::new(&path, None)) };
        let (chain, revocation) = self.trust.verify(&read_chain(chain)?, self.trust.snapshot()?)?;
        path.cross_check(&chain)?;
        Ok(DagReport::new(&path, Some(revocation)))
    }
}

impl LineageArgs {
    pub fn run(self) -> ExitCode {
        finish(self.verify(), ExitCode::SUCCESS)
    }

    fn verify(&self) -> std::result::Result<LineageReport, Failure> {
        let (chain, revocation) = self.trust.verify(&read_chain(&self.chain)?, self.trust.snapshot()?)?;
        let document = read(&self.dag, Code::ProvenanceBroken).map_err(Failure::malformed_lineage)?;
        let subjects: Vec<_> = chain.credentials().iter().map(|credential| credential.body().subject).collect();
        let path = TracePath::verify(records(&document, &self.dag)?, &subjects, now(), self.max_age_seconds)?;
        path.cross_check(&chain)?;
        Ok(LineageReport::new(&path, revocation))
    }
}

impl TrustArgs {
    fn snapshot(&self) -> Result<Option<Snapshot>> {
        let load = |file| Snapshot::from_value(&read(file, Code::InvalidRevocation)?).map_err(in_file(file));
        self.revocations.as_deref().map(load).transpose()
    }

    fn verify(&self, chain: &Chain, snapshot: Option<Snapshot>) -> Result<(VerifiedChain, RevocationReport)> {
        let known = snapshot.as_ref().map(Snapshot::to_set);
        let revocations = RevocationCheck {
            is_cut_off: false,
            known: known.as_ref(),
            as_of: snapshot.map(|snapshot| snapshot.as_of),
            max_staleness: self.max_revocation_staleness,
        };
        let at = self.at_time.map_or_else(|| Moment::Live(now()), Moment::Audit);
        let trust = Trust { roots: &self.roots(), max_depth: self.max_depth, at, revocations, cache: None };
        Ok((chain.verify(&trust)?, RevocationReport::new(&revocations)))
    }

    /// As in the reference, text that is no key is not bad usage: it trusts nobody.
    fn roots(&self) -> Vec<PublicKey> {
        let parse = |text: &String| {
            let key = text.trim().to_ascii_lowercase().parse();
            key.inspect_err(|_| eprintln!("warning: the root {} is not 64 hex digits, and is ignored", quoted(text)))
                .ok()
        };
        self.trusted_root_issuer.iter().filter_map(parse).collect()
    }
}

fn read_chain(file: &Path) -> Result<Chain> {
    let document = read(file, Code::InvalidCredential)?;
    json::items(&document, "chain", Code::InvalidCredential).and_then(Chain::from_values).map_err(in_file(file))
}

fn records<'a>(document: &'a Value, file: &Path) -> Result<&'a [Value]> {
    let records = json::items(document, "records", Code::ProvenanceBroken).map_err(in_file(file))?;
    match records.iter().position(|record| !record.is_object()) {
        Some(at) => Err(in_file(file)(Code::ProvenanceBroken.error(format_args!("record {at} is not an object")))),
        None => Ok(records),
    }
}

/// Every fault gets `code`.
fn read(file: &Path, code: Code) -> Result<Value> {
    let mut bytes = Vec::new();
    // One byte past the limit is enough for the parser to refuse the file.
    File::open(file)
        .and_then(|opened| opened.take(limits::MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| code.error(cause))
        .and_then(|_| json::parse_file(&bytes))
        .map_err(|error| in_file(file)(error.recode(code)))
}

fn in_file(file: &Path) -> impl Fn(Error) -> Error {
    move |error| error.context(quoted(&file.to_string_lossy()))
}
