//! `audit` and `verify-proof`, which need no daemon and no network.

mod html;
mod terminal;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use ca2ad_audit::{
    Audit, Policy,
    bundle::{Bundle, Bytes, Damage},
    proof,
};
use ca2ad_evidence::limits::POLICY_BYTES;
use ca2ad_ledger::cosignature::{self, Cosigned};
use ca2ad_profile::{extension::identity::LogId, json, text::without_bom};
use clap::Args;

use crate::{
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    output::{self, Output},
    show::{self, Block, RED, paint},
};

/// Verify bundles offline: what every agent did and was refused
#[derive(Args)]
pub struct AuditArgs {
    /// What `ca2actl export` wrote, from any number of operators
    #[arg(value_name = "BUNDLE", required = true)]
    bundles: Vec<PathBuf>,
    /// The roots, identities and evidence that you trust, and the gaps that you allow
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Cosigned checkpoints for the policy's witnesses: a file of notes, or a folder of .note files; may be repeated
    #[arg(long, value_name = "PATH")]
    cosignatures: Vec<PathBuf>,
    /// Write the report as one offline page too. It replaces no file but an earlier report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a proof that verifies alone for each ledger that contradicts what it signed
    #[arg(long, value_name = "DIR")]
    proofs: Option<PathBuf>,
    /// Print at most this many hops, those of the worst tasks first, and as many payments. All are checked
    #[arg(long, value_name = "N", default_value_t = 100)]
    max_hops: usize,
}

/// Verify a proof that `audit --proofs` wrote: that one ledger signed two things which cannot both be true
#[derive(Args)]
pub struct VerifyProof {
    #[arg(value_name = "FILE")]
    proof: PathBuf,
}

/// A bundle is read more than once, so it cannot come through a pipe.
pub struct BundleFile {
    path: PathBuf,
    file: File,
    bytes: u64,
}

impl AuditArgs {
    pub fn run(self, out: Output) -> Result<ExitCode> {
        let policy = read_policy(&self.policy)?;
        let page = self.html.as_deref().map(html::Target::new).transpose()?;
        let files = self.bundles.iter().map(|path| BundleFile::open(path)).collect::<Result<Vec<_>>>()?;
        let bundles: Vec<_> = files.iter().map(BundleFile::bundle).collect();
        let cosigned = read_cosigned(&self.cosignatures, &policy, &bundles)?;
        let progress = output::progress("Auditing", "{bytes}/{total_bytes}", files.iter().map(|file| file.bytes).sum());
        let audit = Audit::run_with(&bundles, &policy, &cosigned, &|bytes| progress.inc(bytes))?;
        progress.finish_and_clear();

        let report = audit.report();
        let hops = audit.hops().take(self.max_hops).collect::<std::result::Result<Vec<_>, _>>()?;
        let proofs = self.proofs.as_deref().map(|dir| write_proofs(&audit, dir)).transpose()?.unwrap_or_default();
        page.map(|page| page.write(&audit, &report)).transpose()?;
        let mut json = json::to_value(&report);
        (json["shown_hops"], json["proofs"]) = (json::to_value(&hops), proofs.clone().into());
        out.print(terminal::draw(&report, &hops, self.max_hops, &proofs), &json)?;
        Ok(if report.verified { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl VerifyProof {
    pub fn run(self, out: Output) -> Result<()> {
        let invalid = |cause| Failure::new("INVALID_PROOF", cause).context(files::name(&self.proof));
        let shown = proof::verify(&files::read(&self.proof, proof::MAX_BYTES)?).map_err(invalid)?;
        let mut block = Block::new(format_args!("The proof holds: {}", paint(RED, shown.code)));
        block.row("meaning", shown.meaning).row("log", shown.log_id).rows("at entry", shown.entry);
        block.row("log key", shown.log_key).rows("speaks for", &shown.identities);
        out.print(block, &json::to_value(&shown))
    }
}

/// A policy that cannot be used is bad usage: exit status 1 is a verdict on the bundles.
pub fn read_policy(path: &Path) -> Result<Policy> {
    let read = |path: &Path| files::read(path, POLICY_BYTES).map_err(|failure| failure.message);
    let bytes = read(path).map_err(Failure::usage)?;
    let policy = Policy::from_file(&bytes, |name| read(&path.with_file_name("").join(name)));
    policy.map_err(|fault| Failure::usage(fault).context(files::name(path)))
}

fn read_cosigned(paths: &[PathBuf], policy: &Policy, bundles: &[Bundle]) -> Result<Vec<Cosigned>> {
    if !paths.is_empty() && !policy.has_witnesses() {
        return Err(Failure::usage("--cosignatures needs a policy with [witnesses], to say whose count"));
    }
    let (mut notes, mut cosigned) = (Vec::new(), Vec::new());
    for path in paths {
        if !path.is_dir() {
            notes.push(path.clone());
            continue;
        }
        for entry in fs::read_dir(path).map_err(files::fault("read", path))? {
            let file = entry.map_err(files::fault("read", path))?.path();
            notes.extend(file.extension().is_some_and(|extension| extension == "note").then_some(file));
        }
    }
    let logs = bundles.iter().filter_map(|bundle| Some(bundle.reader().ok()?.log_id())).collect();
    for path in &notes {
        let read = policy.read_cosigned(&only_of(&logs, &files::read(path, cosignature::MAX_FILE_BYTES)?));
        cosigned.extend(read.map_err(|fault| Failure::usage(fault).context(files::name(path)))?);
    }
    Ok(cosigned)
}

/// Blanks the lines of other logs' notes. Anyone can invent a log, so those must not stop an audit.
fn only_of(logs: &BTreeSet<LogId>, notes: &[u8]) -> Vec<u8> {
    let (mut kept, mut is_wanted) = (Vec::new(), true);
    for line in without_bom(notes).split_inclusive(|byte| *byte == b'\n') {
        let origin = str::from_utf8(line).unwrap_or_default().trim_end();
        let log = origin.rsplit(':').next().and_then(|id| id.parse().ok()).filter(|id: &LogId| id.uri() == origin);
        is_wanted = log.map_or(is_wanted, |log| logs.contains(&log));
        kept.extend(if is_wanted { line } else { b"\n" });
    }
    kept
}

/// Returns the files' paths.
fn write_proofs(audit: &Audit<'_>, dir: &Path) -> Result<Vec<String>> {
    fs::create_dir_all(dir).map_err(files::fault("make", dir))?;
    let mut paths = Vec::new();
    for proof in audit.proofs()? {
        // Named for its content, so that another run replaces no proof and repeats none.
        let digest = show::short(ca2ad_profile::crypto::Digest::of(&proof.bytes));
        let path = dir.join(format!("{}-{digest}.json", proof.code.name().to_lowercase()));
        if !fs::read(&path).is_ok_and(|found| found == proof.bytes) {
            Destination::new(Some(&path), PUBLIC)?.write(&proof.bytes)?;
        }
        paths.push(path.to_string_lossy().into_owned());
    }
    Ok(paths)
}

impl BundleFile {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(files::fault("read", path))?;
        if !metadata.is_file() {
            let message = format_args!("{} is not a regular file; save the bundle to one", files::name(path));
            return Err(Failure::new("FILE_ERROR", message));
        }
        let file = File::open(path).map_err(files::fault("read", path))?;
        Ok(Self { path: path.to_owned(), file, bytes: metadata.len() })
    }

    pub fn bundle(&self) -> Bundle<'_> {
        Bundle { name: self.path.to_string_lossy().into_owned(), bytes: self }
    }

    pub fn damaged(&self) -> impl Fn(Damage) -> Failure {
        |damage| Failure::from(damage).context(files::name(&self.path))
    }
}

impl Bytes for BundleFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }
}

impl From<Damage> for Failure {
    fn from(damage: Damage) -> Self {
        Self::new("BUNDLE_DAMAGED", damage)
    }
}
