//! `ca2actl audit` at two sizes, beside the reference's verifier of TRACE records.

use std::{
    fmt,
    fs::{self, File},
    io::BufWriter,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ca2ad_audit::bundle::Writer;
use ca2ad_profile::crypto::{PublicKey, SigningKey};
use ca2ad_tests::{Ask, Root, Scribe, ca2actl, terms};
use serde::Serialize;
use serde_json::{Value, json};

use crate::usage;

const TIME_REFERENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../python/time_reference_audit.py");
/// Sets of three operators, which are written side by side.
const TEAMS: u64 = 2;
/// Two hops, each with an appraisal, a call, a decision and an outcome.
const ENTRIES_PER_TASK: u64 = 8;

#[derive(Serialize)]
pub struct Audits {
    reference_records_per_second: f64,
    small: Measured,
    large: Measured,
    /// The last callees' bundles alone, in which every entry has two signatures.
    decisions_only: Measured,
}

#[derive(Serialize)]
struct Measured {
    entries: u64,
    seconds: f64,
    cores: f64,
    peak_mib: f64,
}

pub fn measure(disk: &Path, entries: u64, reference_seconds: f64) -> Result<Audits> {
    let folder = || tempfile::Builder::new().prefix("bench-").tempdir_in(disk);
    let (small, large) = (folder()?, folder()?);
    eprintln!("writing {entries} entries to audit");
    let (few, many) = (write_bundles(small.path(), entries / 10)?, write_bundles(large.path(), entries)?);
    let callees: Vec<_> = many.chunks(3).map(|team| team[2].clone()).collect();

    // The short runs go before and after the long one, so that a change in the machine's speed evens out.
    let (reference_before, before) = (reference(small.path(), reference_seconds)?, audit(small.path(), &few, true)?);
    let large_run = audit(large.path(), &many, true)?;
    let (after, reference_after) = (audit(small.path(), &few, true)?, reference(small.path(), reference_seconds)?);
    Ok(Audits {
        reference_records_per_second: reference_before.midpoint(reference_after),
        small: Measured { seconds: before.seconds.midpoint(after.seconds), ..after },
        large: large_run,
        decisions_only: audit(large.path(), &callees, false)?,
    })
}

/// Also writes `policy.toml`, and one task's TRACE records as `path.json`.
fn write_bundles(dir: &Path, entries: u64) -> Result<Vec<PathBuf>> {
    let (root, tasks) = (Root::generate(), entries.div_ceil(TEAMS * ENTRIES_PER_TASK));
    let teams = thread::scope(|scope| {
        let root = &root;
        let writers: Vec<_> = (0..TEAMS).map(|team| scope.spawn(move || write_team(dir, root, team, tasks))).collect();
        writers.into_iter().map(|writer| writer.join().expect("a scribe does not panic")).collect::<Result<Vec<_>>>()
    })?;
    let (paths, keys): (Vec<_>, Vec<_>) = teams.into_iter().flatten().unzip();
    let policy = json!({"roots": [root.public()], "assurance": "software", "identities": {"everyone": keys}});
    fs::write(dir.join("policy.toml"), toml::to_string(&policy)?)?;
    Ok(paths)
}

fn write_team(dir: &Path, root: &Root, team: u64, tasks: u64) -> Result<Vec<(PathBuf, PublicKey)>> {
    let mut scribes = ["planner", "researcher", "database"].map(|name| Scribe::new(name, &["research", "read"]));
    let paths = scribes.each_ref().map(|scribe| dir.join(format!("{}-{team}.bundle", scribe.name)));
    let open = |(scribe, path): (&Scribe, _)| Writer::new(BufWriter::new(File::create(path)?), scribe.log_id);
    let mut writers = scribes.iter().zip(&paths).map(open).collect::<std::io::Result<Vec<_>>>()?;

    let (owner, scope) = (SigningKey::generate(), ["research", "read", "write"]);
    let granted = root.issue(owner.public(), &scope).delegate(&owner, terms(scribes[0].key(), &scope))?;
    let onward = granted.delegate(&scribes[0].identity, terms(scribes[1].key(), &["read"]))?;
    for task in 0..tasks {
        let [planner, researcher, database] = &mut scribes;
        let first = planner.call(researcher, Ask::new(&granted, "research"));
        let second = researcher
            .call(database, Ask::new(&onward, if task % 10 == 9 { "write" } else { "read" }).continuing(&first));
        if (team, task) == (0, 0) {
            let records = [first, second].map(|decided| decided.entry.hop.trace.map(|trace| trace.record));
            fs::write(dir.join("path.json"), json!(records).to_string())?;
        }
        scribes.iter_mut().zip(&mut writers).for_each(|(scribe, writer)| scribe.drain(writer));
    }
    for (scribe, writer) in scribes.iter().zip(writers) {
        writer.finish(scribe.checkpoint().note())?.into_inner()?.sync_all()?;
    }
    Ok(paths.into_iter().zip(scribes.iter().map(Scribe::key)).collect())
}

fn audit(dir: &Path, bundles: &[PathBuf], is_whole: bool) -> Result<Measured> {
    let (mut command, output) = (Command::new(ca2actl()), dir.join("report.json"));
    command.args(["audit", "--json", "--policy"]).arg(dir.join("policy.toml")).args(bundles);
    let (start, mut child) = (Instant::now(), command.stdout(File::create(&output)?).spawn()?);
    let (mut peak_mib, mut cpu) = (0.0, Duration::ZERO);
    while child.try_wait()?.is_none() {
        // A process that has just ended has no memory to tell of.
        peak_mib = usage::peak_mib(child.id()).unwrap_or(peak_mib);
        cpu = usage::cpu(child.id()).unwrap_or(cpu);
        thread::sleep(Duration::from_millis(10));
    }
    let seconds = start.elapsed().as_secs_f64();
    let report: Value = serde_json::from_slice(&fs::read(output)?)?;
    let only_gaps = report["findings"].as_array().is_some_and(|all| all.iter().all(|one| one["class"] == "missing"));
    ensure!(only_gaps && report["complete"] == is_whole, "the audit found {}", report["findings"]);
    let entries = report["proved"]["entries"].as_u64().context("the audit counts no entries")?;
    Ok(Measured { entries, seconds, cores: cpu.as_secs_f64() / seconds, peak_mib })
}

fn reference(dir: &Path, seconds: f64) -> Result<f64> {
    let mut python = Command::new("python");
    python.arg(TIME_REFERENCE).arg(dir.join("path.json")).arg(seconds.to_string()).stderr(Stdio::inherit());
    String::from_utf8(python.output()?.stdout)?.trim().parse().context("the reference's verifier failed")
}

impl fmt::Display for Audits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\n| Audit of | Entries | Seconds | Entries a second | Against the reference | Cores | Peak MiB |"
        )?;
        writeln!(f, "|---|--:|--:|--:|--:|--:|--:|")?;
        for (name, run) in
            [("A tenth", &self.small), ("All bundles", &self.large), ("Decisions alone", &self.decisions_only)]
        {
            let Measured { entries, seconds, cores, peak_mib } = run;
            let rate = *entries as f64 / seconds;
            let ratio = rate / self.reference_records_per_second;
            writeln!(
                f,
                "| {name} | {entries} | {seconds:.1} | {rate:.0} | {ratio:.1}× | {cores:.2} | {peak_mib:.0} |"
            )?;
        }
        let (reference, growth) = (self.reference_records_per_second, self.large.seconds / self.small.seconds);
        writeln!(
            f,
            "\nThe reference verifies {reference:.0} records a second. Ten times the entries take {growth:.1} times as long."
        )
    }
}
