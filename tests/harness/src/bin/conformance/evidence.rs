//! Recorded evidence from real machines: each case's verdicts, and that no altered copy is accepted.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use ca2ad_evidence::{
    Appraisal, Assurance, Check, Claims, Collateral, Digest, Evidence, Hex, Platform, Policy, Refusal, appraise,
    authenticate, decode,
};
use serde::Deserialize;
use serde_json::Value;

/// Azure's paravisor guests are not supported.
const LEFT_OUT: &str = "azure";

#[derive(Deserialize)]
struct Description {
    platform: Platform,
    verification_time: String,
    expected: Expected,
    #[serde(default)]
    also: Vec<Expected>,
    measurement: Hex<48>,
    rtmr: Option<[Hex<48>; 4]>,
    report_data: Hex<64>,
    debug: bool,
    tcb_status: Option<String>,
    /// Without what follows the signature data.
    quote_length: Option<usize>,
    #[serde(default)]
    event_logs: BTreeMap<String, EventLog>,
    files: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Expected {
    verdict: String,
    reason: Option<String>,
    authentic: Option<bool>,
    verification_time: Option<String>,
    collateral: Option<String>,
    #[serde(default)]
    advisory_ids: Vec<String>,
}

#[derive(Deserialize)]
struct EventLog {
    replay_matches_rtmr: [bool; 4],
}

struct Case {
    folder: PathBuf,
    description: Description,
    raw: Vec<u8>,
    collateral: Collateral,
    baseline: Policy,
    at: u64,
}

/// Prints a line for each case, and counts the failures.
pub fn run(evidence: &Path) -> usize {
    let folders = match find_cases(evidence) {
        Ok(folders) => folders,
        Err(error) => {
            println!("FAIL evidence: {error:#}");
            return 1;
        }
    };
    let mut failed = 0;
    for folder in &folders {
        let name = folder.strip_prefix(evidence).unwrap_or(folder).display();
        match Case::read(folder).and_then(|case| case.run()) {
            Ok(summary) => println!("evidence/{name}: {summary}"),
            Err(error) => {
                println!("FAIL evidence/{name}: {error:#}");
                failed += 1;
            }
        }
    }
    println!("evidence: {} passed, {failed} failed", folders.len() - failed);
    failed
}

fn find_cases(evidence: &Path) -> Result<Vec<PathBuf>> {
    let mut cases = Vec::new();
    for group in subfolders(evidence)?.iter().filter(|group| !group.ends_with(LEFT_OUT)) {
        cases.extend(subfolders(group)?);
    }
    ensure!(!cases.is_empty(), "there are no cases in {evidence:?}");
    Ok(cases)
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}; set CA2AD_TEST_DATA"))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}

impl Case {
    fn read(folder: &Path) -> Result<Self> {
        let description: Description = serde_json::from_slice(&read(folder, "case.json")?)?;
        let mut collateral = Collateral::default();
        for (name, facts) in &description.files {
            let bytes = read(folder, name)?;
            ensure!(facts["sha256"] == Digest::of(&bytes).bare().to_string(), "{name} is not the file described");
            if name.ends_with(".der") || name == "collateral.json" {
                collateral.merge(Collateral::from_file(&bytes).context(name.clone())?);
            }
        }
        let Description { platform, measurement, rtmr, .. } = description;
        Ok(Self {
            folder: folder.to_owned(),
            raw: read(folder, if platform == Platform::Tdx { "quote.bin" } else { "report.bin" })?,
            collateral,
            baseline: Policy::baseline(
                platform,
                measurement.0,
                rtmr.map_or([None; 4], |all| all.map(|one| Some(one.0))),
            ),
            at: seconds(&description.verification_time)?,
            description,
        })
    }

    fn run(&self) -> Result<String> {
        let Description { expected, also, .. } = &self.description;
        self.check_claims()?;
        for expected in [expected].into_iter().chain(also) {
            self.check_verdict(expected)?;
        }
        self.check_collateral()?;
        self.check_pinned_policy()?;
        let mut summary = expected.reason.clone().unwrap_or_else(|| expected.verdict.clone());
        if !also.is_empty() {
            summary += &format!(", {} more", also.len());
        }
        if expected.verdict == "accept" {
            summary += &format!("; {} altered copies refused", self.check_alterations()?);
        }
        Ok(summary)
    }

    fn check_claims(&self) -> Result<()> {
        let Description { platform, measurement, debug, .. } = self.description;
        ensure!(Platform::of(&self.raw)? == platform, "the platform is not recognised");
        let claims = decode(&self.evidence())?;
        ensure!((claims.measurement(), claims.is_debug()) == (measurement.0, debug), "decoded as {claims:?}");
        Ok(())
    }

    fn check_verdict(&self, expected: &Expected) -> Result<()> {
        let at = expected.verification_time.as_deref().map_or(Ok(self.at), seconds)?;
        let collateral = match &expected.collateral {
            Some(name) => Collateral::from_file(&read(&self.folder, name)?)?,
            None => self.collateral.clone(),
        };
        if let Some(authentic) = expected.authentic {
            let root = authenticate(&self.evidence(), &collateral, at);
            ensure!(
                matches!(root, Ok((_, Assurance::Hardware))) == authentic,
                "authentic is {authentic}, but {root:?}"
            );
        }
        match (&*expected.verdict, self.appraise(&self.evidence(), &collateral, &self.baseline, at)) {
            ("accept", Ok(appraisal)) => {
                ensure!(appraisal.assurance() == Assurance::Hardware, "accepted as {}", appraisal.assurance());
                let until = appraisal.valid_until();
                let holds = |at| self.appraise(&self.evidence(), &collateral, &self.baseline, at).is_ok();
                ensure!(holds(until - 1) && !holds(until + 1), "the appraisal does not end at {until}");
            }
            ("reject", Err(refusal)) => {
                let (reason, advisories) = (&expected.reason, &expected.advisory_ids);
                ensure!(reason.as_deref() == Some(&label(&refusal)), "at {at}: expected {reason:?}, but {refusal}");
                ensure!(
                    advisories.iter().all(|id| refusal.found.contains(id)),
                    "{refusal} lacks one of {advisories:?}"
                );
            }
            (verdict, Ok(_)) => bail!("at {at}: expected {verdict}, but we accept"),
            (verdict, Err(refusal)) => bail!("at {at}: expected {verdict}, but {refusal}"),
        }
        Ok(())
    }

    /// A daemon would keep it, and what an offer carries of it gives the same verdict as the whole.
    fn check_collateral(&self) -> Result<()> {
        self.collateral.check(&Collateral::default(), &[], self.at)?;
        let mut pruned = self.collateral.clone();
        pruned.prune(self.at);
        let mut others = vec![Collateral::from_peer(&pruned.for_evidence(&self.evidence()).to_bytes())?];
        if self.description.files.contains_key("auxblob.bin") {
            others.push(Collateral::from_certificate_table(&read(&self.folder, "auxblob.bin")?)?);
        }
        if self.description.files.contains_key("vcek.der") {
            others.push(Collateral::from_file(&read(&self.folder, "vcek.der")?)?);
        }
        let verdict = |collateral| self.appraise(&self.evidence(), collateral, &self.baseline, self.at).err();
        for other in &others {
            ensure!(verdict(other) == verdict(&self.collateral), "{other:?} gives {:?}", verdict(other));
        }
        Ok(())
    }

    /// The policy that `ca2actl inspect` prints admits the case, unless no policy can. Event logs are replayed under it.
    fn check_pinned_policy(&self) -> Result<()> {
        let Description { platform, tcb_status, event_logs, .. } = &self.description;
        let pinned = Policy::from_file(Policy::pin(&self.evidence(), &self.collateral, self.at)?.toml.as_bytes())?;
        let outcome = self.appraise(&self.evidence(), &self.collateral, &pinned, self.at);
        if *platform == Platform::Tdx && tcb_status.is_none() {
            ensure!(outcome.is_err(), "a policy admits a platform that has no TCB level");
            return Ok(());
        }
        if let Claims::Tdx(quote) = outcome.context("under the policy that pins it")?.claims() {
            let status = quote.tcb.as_ref().map(|tcb| tcb.status.to_string());
            ensure!(status == *tcb_status, "the TCB status is {status:?}, not {tcb_status:?}");
        }
        for (name, EventLog { replay_matches_rtmr }) in event_logs {
            let log = read(&self.folder, name)?;
            let evidence = Evidence { event_log: Some(&log), ..self.evidence() };
            let refusal = self.appraise(&evidence, &self.collateral, &pinned, self.at).err();
            let is_right = match (replay_matches_rtmr.iter().position(|matches| !matches), &refusal) {
                (Some(index), Some(refusal)) => {
                    refusal.check == Check::EventLog && refusal.expected.contains(&format!("RTMR{index}"))
                }
                (mismatch, refusal) => mismatch.is_none() && refusal.is_none(),
            };
            ensure!(is_right, "{name} should replay as {replay_matches_rtmr:?}, but gives {refusal:?}");
        }
        Ok(())
    }

    /// Flips a bit in each byte up to the end of the signature data, cuts there, and appends. The policy follows the
    /// altered copy's own measurements and report data, so that a mere mismatch cannot stand in for a signature.
    fn check_alterations(&self) -> Result<usize> {
        let length = self.description.quote_length.unwrap_or(self.raw.len());
        let is_accepted = |raw: &[u8]| {
            let evidence = Evidence { raw, ..self.evidence() };
            let claims = decode(&evidence);
            let (measurement, data) = claims.map_or(([0; 48], [0; 64]), |own| (own.measurement(), own.report_data()));
            let policy = Policy::baseline(evidence.platform, measurement, [None; 4]);
            appraise(&evidence, &self.collateral, &policy, &data, self.at).is_ok()
        };
        ensure!(is_accepted(&self.raw[..length]), "the unaltered copy is refused");
        for offset in 0..length {
            let mut flipped = self.raw.clone();
            flipped[offset] ^= 1 << (offset % 8);
            ensure!(!is_accepted(&flipped), "accepted with byte {offset} flipped");
            ensure!(!is_accepted(&self.raw[..offset]), "accepted when cut to {offset} bytes");
        }
        ensure!(!is_accepted(&[&self.raw, &b"x"[..]].concat()), "accepted with a byte appended");
        Ok(2 * length + 1)
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence { platform: self.description.platform, raw: &self.raw, event_log: None }
    }

    fn appraise(
        &self,
        evidence: &Evidence<'_>,
        with: &Collateral,
        policy: &Policy,
        at: u64,
    ) -> Result<Appraisal, Refusal> {
        appraise(evidence, with, policy, &self.description.report_data.0, at)
    }
}

/// A refusal in the words of the cases.
fn label(refusal: &Refusal) -> String {
    let has_expired = refusal.found.contains("expired");
    match refusal.check {
        Check::Vmpl => "vmpl_not_0".to_owned(),
        Check::CertificateValidity if has_expired => "certificate_expired".to_owned(),
        Check::CollateralValidity if has_expired => "collateral_expired".to_owned(),
        Check::TcbStatus if refusal.found.split(' ').next() == Some("OutOfDate") => "tcb_out_of_date".to_owned(),
        Check::TcbLevel => "no_matching_tcb_level".to_owned(),
        check => check.to_string(),
    }
}

fn read(folder: &Path, name: &str) -> Result<Vec<u8>> {
    fs::read(folder.join(name)).with_context(|| format!("cannot read {name}"))
}

fn seconds(time: &str) -> Result<u64> {
    Ok(humantime::parse_rfc3339(time)?.duration_since(std::time::UNIX_EPOCH)?.as_secs())
}
