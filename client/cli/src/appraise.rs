//! `appraise`: an offline verdict on an SEV-SNP report or a TDX quote, as JSON.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use ca2ad_evidence::{Appraisal, Check, Claims, Collateral, Evidence, Hex, Platform, Policy, Refusal, limits};
use clap::Args;
use serde_json::json;

use crate::{
    failure::{Failure, Result},
    files,
    output::{self, Output},
    show, values,
};

/// Appraise an SEV-SNP report or a TDX quote offline
#[derive(Args)]
pub struct Appraise {
    #[arg(long, value_name = "sev-snp|tdx", value_parser = platform)]
    platform: Platform,
    /// The report or the quote, as raw bytes
    #[arg(long, value_name = "FILE")]
    evidence: PathBuf,
    #[command(flatten)]
    collateral: CollateralArgs,
    /// The launch measurement or MRTD that the evidence must have
    #[arg(long, value_name = "HEX", value_parser = hex::<48>, required_unless_present = "policy")]
    measurement: Option<Hex<48>>,
    /// The 64 bytes that the evidence must carry
    #[arg(long, value_name = "HEX", value_parser = hex::<64>)]
    report_data: Hex<64>,
    /// TDX: the value that RTMR 0, 1, 2 or 3 must have; repeatable
    #[arg(long, value_name = "N=HEX", value_parser = rtmr)]
    rtmr: Vec<(usize, Hex<48>)>,
    /// TDX: an event log (CCEL) that must replay to the RTMRs
    #[arg(long, value_name = "FILE")]
    event_log: Option<PathBuf>,
    /// A policy in place of the baseline; --measurement and --rtmr still apply
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

/// What vouches for evidence, and when.
#[derive(Args)]
pub struct CollateralArgs {
    /// Certificates in DER or PEM, or an SEV-SNP certificate table (auxblob); repeatable
    #[arg(long, value_name = "FILE")]
    cert: Vec<PathBuf>,
    /// A CRL in DER or PEM; repeatable
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Collateral as JSON; repeatable
    #[arg(long, value_name = "FILE")]
    collateral: Vec<PathBuf>,
    /// Judge at this time, and not now
    #[arg(long, value_name = "UNIX", value_parser = values::time)]
    at_time: Option<u64>,
}

impl Appraise {
    pub fn run(self) -> ExitCode {
        self.report().unwrap_or_else(|failure| failure.report(Output { json: true }))
    }

    fn report(&self) -> Result<ExitCode> {
        let policy = self.policy()?;
        let warnings = policy.warnings();
        let (mut report, status) = match self.appraise(&policy) {
            Ok(Ok(appraisal)) => {
                let report = json!({
                    "verified": true,
                    "assurance": appraisal.assurance(),
                    "root": appraisal.root(),
                    "valid_until": appraisal.valid_until(),
                    "claims": appraisal.claims(),
                });
                (report, ExitCode::SUCCESS)
            }
            Ok(Err(refusal)) => {
                let error = json!({"code": "ATTESTATION_FAILED", "message": refusal.to_string()});
                (json!({"verified": false, "refusal": refusal, "error": error}), ExitCode::FAILURE)
            }
            Err(Failure { code, message }) => {
                (json!({"verified": false, "error": {"code": code, "message": message}}), ExitCode::FAILURE)
            }
        };
        report["warnings"] = warnings.into();
        output::bytes(output::pretty(&report).as_bytes()).map(|()| status)
    }

    fn policy(&self) -> Result<Policy> {
        if self.platform == Platform::SevSnp && (!self.rtmr.is_empty() || self.event_log.is_some()) {
            return Err(Failure::usage("--rtmr and --event-log are for --platform tdx"));
        }
        let mut rtmrs = [None; 4];
        for (index, value) in &self.rtmr {
            if rtmrs[*index].replace(value.0).is_some() {
                return Err(Failure::usage(format_args!("--rtmr {index} is given twice")));
            }
        }
        let policy = match (&self.policy, self.measurement) {
            (Some(path), _) => read_policy(path)?,
            (None, Some(measurement)) => Policy::baseline(self.platform, measurement.0, rtmrs),
            (None, None) => return Err(Failure::usage("give --measurement or --policy")),
        };
        // Otherwise a damaged CRL, or another product's, would pass for a check of revocation.
        Ok(if self.collateral.crl.is_empty() { policy } else { policy.requiring_crl() })
    }

    /// A file that cannot be read is a failure. What is wrong with its content is a refusal.
    fn appraise(&self, policy: &Policy) -> Result<Verdict<Appraisal>> {
        let raw = read_evidence(&self.evidence)?;
        let event_log = self.event_log.as_ref().map(|path| files::read(path, limits::EVENT_LOG_BYTES)).transpose()?;
        let evidence = Evidence { platform: self.platform, raw: &raw, event_log: event_log.as_deref() };
        Ok(self.collateral.read()?.and_then(|collateral| {
            let at = self.collateral.at();
            let appraisal = ca2ad_evidence::appraise(&evidence, &collateral, policy, &self.report_data.0, at)?;
            self.check_flags(appraisal.claims()).map(|()| appraisal)
        }))
    }

    /// The baseline holds these already, but a policy file does not.
    fn check_flags(&self, claims: &Claims) -> Verdict<()> {
        let found = Hex(claims.measurement());
        if let Some(expected) = self.measurement.filter(|expected| *expected != found) {
            return Err(Check::Measurement.refusal(expected, found));
        }
        let Claims::Tdx(quote) = claims else { return Ok(()) };
        match self.rtmr.iter().find(|(index, expected)| quote.rtmr[*index] != *expected) {
            Some((index, expected)) => {
                Err(Check::Rtmr.refusal(format_args!("RTMR{index} {expected}"), quote.rtmr[*index]))
            }
            None => Ok(()),
        }
    }
}

pub type Verdict<T> = std::result::Result<T, Refusal>;

impl CollateralArgs {
    pub fn read(&self) -> Result<Verdict<Collateral>> {
        let mut collateral = Collateral::default();
        for path in self.cert.iter().chain(&self.crl).chain(&self.collateral) {
            match Collateral::from_file(&files::read(path, limits::COLLATERAL_BYTES)?) {
                Ok(more) => collateral.merge(more),
                Err(Refusal { check, expected, found }) => {
                    return Ok(Err(check.refusal(format_args!("{expected} in {}", files::name(path)), found)));
                }
            }
        }
        Ok(Ok(collateral))
    }

    pub fn at(&self) -> u64 {
        self.at_time.unwrap_or_else(show::now)
    }
}

pub fn read_evidence(path: &Path) -> Result<Vec<u8>> {
    files::read(path, limits::QUOTE_BYTES)
}

/// A policy that cannot be used is bad usage: exit status 1 is a verdict on the evidence.
pub fn read_policy(path: &Path) -> Result<Policy> {
    let bytes = files::read(path, limits::POLICY_BYTES).map_err(|failure| Failure::usage(failure.message))?;
    Policy::from_file(&bytes).map_err(|fault| Failure::usage(fault).context(files::name(path)))
}

fn platform(text: &str) -> std::result::Result<Platform, String> {
    values::trimmed(text).parse().map_err(|_| "expected sev-snp or tdx".to_owned())
}

fn hex<const N: usize>(text: &str) -> std::result::Result<Hex<N>, String> {
    values::trimmed(text).parse()
}

fn rtmr(text: &str) -> std::result::Result<(usize, Hex<48>), String> {
    let (index, value) = values::trimmed(text).split_once('=').ok_or("expected N=HEX")?;
    let index = index.parse().ok().filter(|index| *index < 4).ok_or("N is 0, 1, 2 or 3")?;
    Ok((index, hex(value)?))
}
