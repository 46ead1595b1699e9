//! The program behind `tests/hardware`.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use ca2ad_api::v1::{Assurance, Binding, admit_response::Decision, finish_call_response::Outcome};
use ca2ad_tests::{Node, Pair, Simulator, ca2actl, call, task};
use clap::Parser;
use serde_json::{Value, json};

/// Runs two daemons on this guest through the whole attestation path. It needs root
#[derive(Parser)]
#[command(name = "tests/hardware")]
struct Options {
    /// Use the simulator, and expect the assurance `simulated` and not `hardware`
    #[arg(long, value_parser = ["sev-snp", "tdx"], conflicts_with_all = ["tsm_dir", "fetch"])]
    simulate: Option<String>,
    /// The configfs-tsm folder
    #[arg(long, value_name = "DIR", default_value = "/sys/kernel/config/tsm/report")]
    tsm_dir: PathBuf,
    /// Flags for `ca2actl collateral fetch`, such as --pccs-url URL
    #[arg(last = true)]
    fetch: Vec<String>,
}

struct Guest {
    simulator: Option<Simulator>,
    folder: PathBuf,
    assurance: Assurance,
    /// As the config and `ca2actl` spell it.
    word: &'static str,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let guest = Guest::new(&options).await?;
    let entries = guest.entries();

    step("The doctor checks the guest");
    let platform = guest.examine()?;
    let derives_key = platform == "sev-snp" && guest.simulator.is_none();

    step("Two daemons start");
    let mut pair = Pair::start_with(|caller, callee| {
        for node in [&mut *caller, &mut *callee] {
            node.config["attestation"] = json!({"provider": platform, "tsm_dir": guest.folder});
        }
        if derives_key {
            callee.config["state_key"] = json!({"source": "sev-snp"});
        }
    })
    .await;

    step("Each gets its collateral, and passes the doctor");
    for node in [&pair.caller, &pair.callee] {
        guest.provision(node, &options.fetch).await?;
    }

    step("inspect makes a policy from the callee's evidence");
    let [evidence, collateral] =
        ["evidence", "collateral.json"].map(|name| pair.callee.path(name).display().to_string());
    ctl(&pair.callee, &["evidence", "--out", &evidence, "--collateral-out", &collateral])?;
    let policy = ctl(&pair.callee, &["inspect", &evidence, "--collateral", &collateral, "--policy-only"])?;
    println!("{policy}");
    let planner = &mut pair.caller.config["agents"]["planner"]["peers"]["researcher"];
    (planner["assurance"], planner["evidence_policy"]) = (guest.word.into(), "policy.toml".into());
    planner["mutual"] = true.into();
    let researcher = &mut pair.callee.config["agents"]["researcher"];
    researcher["require_caller_attestation"] = guest.word.into();
    researcher["caller_evidence_policy"] = "policy.toml".into();
    set_policies(&pair, &policy, &policy).await?;

    step("A mutually attested, sealed call gets a sealed reply");
    ensure!(!guest.exchange(&pair).await?, "the first call resumed an appraisal");

    step("A second call resumes, with no new report");
    let before = reports(&pair).await;
    ensure!(guest.exchange(&pair).await? && reports(&pair).await == before, "the second call needed a report");

    step("Each end refuses a wrong measurement");
    wrong_measurement(&pair, &policy).await?;

    step("The derived state key opens the identity after a restart");
    if derives_key {
        let identity = pair.researcher.key().await;
        pair.callee.restart().await;
        ensure!(pair.callee.status().await.state_key == "sev-snp", "the state key is not the derived one");
        ensure!(pair.researcher.key().await == identity, "the identity changed");
        guest.exchange(&pair).await?;
    } else {
        println!("Not run: {} has no derived key.", if platform == "tdx" { "TDX" } else { "the simulator" });
    }

    step("The daemons stop, and leave no configfs entry");
    pair.caller.stop().await;
    pair.callee.stop().await;
    let left: Vec<_> = guest.entries()?.difference(&entries?).cloned().collect();
    ensure!(left.is_empty(), "these entries are new: {left:?}");
    println!("\nPassed on {platform}, with the assurance {}.", guest.word);
    Ok(())
}

impl Guest {
    async fn new(options: &Options) -> Result<Self> {
        let Some(platform) = &options.simulate else {
            let folder = std::path::absolute(&options.tsm_dir)?;
            return Ok(Self { simulator: None, folder, assurance: Assurance::Hardware, word: "hardware" });
        };
        // As on bare metal, where the VCEK must be brought in.
        let simulator = Simulator::start(if platform == "tdx" { "tdx" } else { "sev-snp --empty-auxblob" }).await;
        let folder = simulator.folder();
        Ok(Self { simulator: Some(simulator), folder, assurance: Assurance::Simulated, word: "simulated" })
    }

    fn entries(&self) -> Result<BTreeSet<OsString>> {
        fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// Returns the platform. Certificates may still be missing, since nothing has been fetched.
    fn examine(&self) -> Result<String> {
        let output = Command::new(ca2actl()).args(["doctor", "--json", "--tsm-dir"]).arg(&self.folder).output()?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        for check in report["checks"].as_array().with_context(|| format!("the doctor said {report}"))? {
            let [status, name, message] = ["status", "name", "message"].map(|key| check[key].as_str().unwrap_or(""));
            println!("{status:<7} {name:<12} {message}");
            ensure!(status != "failed" || name == "certificates", "the {name} check failed");
        }
        let found = &report["assurance"];
        ensure!(found.is_null() || found == self.word, "the assurance is {found}, and not {}", self.word);
        Ok(report["platform"].as_str().context("the doctor names no platform")?.to_owned())
    }

    async fn provision(&self, node: &Node, fetch_flags: &[String]) -> Result<()> {
        let (verb, rest) = match &self.simulator {
            Some(simulator) => ("add", simulator.collateral().iter().map(|file| file.display().to_string()).collect()),
            None => ("fetch", fetch_flags.to_vec()),
        };
        let line: Vec<_> = ["collateral", verb].into_iter().chain(rest.iter().map(String::as_str)).collect();
        println!("{}\n{}", ctl(node, &line)?, ctl(node, &["doctor"])?);
        let found = node.status().await.assurance();
        ensure!(found == self.assurance, "the daemon's assurance is {found:?}, and not {}", self.word);
        Ok(())
    }

    /// Returns whether the call resumed an appraisal.
    async fn exchange(&self, pair: &Pair) -> Result<bool> {
        let done = call(&pair.planner, &pair.researcher, task("search", b"question"), Some(b"answer")).await;
        let found = [done.appraised.assurance(), done.admitted.caller_assurance()];
        ensure!(found == [self.assurance; 2], "the callee and the caller were appraised as {found:?}");
        ensure!(done.admitted.payload() == b"question", "the payload did not arrive");
        let is_answered = matches!(&done.finished.outcome, Some(Outcome::Accepted(it)) if it.reply() == b"answer");
        ensure!(is_answered && done.finished.authenticated, "the reply did not arrive: {:?}", done.finished);
        println!("Both ends are {}, and the callee is {}.", self.word, done.appraised.measurement);
        Ok(done.appraised.resumed)
    }
}

async fn wrong_measurement(pair: &Pair, policy: &str) -> Result<()> {
    const CAUSE: &str = "the measurement check failed";
    let measurement = pair.callee.status().await.guest.context("the daemon names no guest")?.measurement;
    let wrong = policy.replace(measurement.trim_start_matches("sha384:"), &"5a".repeat(48));

    set_policies(pair, &wrong, policy).await?;
    match pair.planner.appraise(&pair.researcher).await {
        Err(fault) if fault.message.contains(CAUSE) => println!("The caller: {}", fault.message),
        other => bail!("the caller did not refuse the measurement: {other:?}"),
    }
    set_policies(pair, policy, &wrong).await?;
    let prepared = pair.planner.prepare(&pair.researcher, task("search", b"question")).await.map_err(said)?;
    match pair.researcher.decide(Binding::Reference, &prepared.message).await {
        Ok(Decision::Refused(refused)) if refused.message.contains(CAUSE) => {
            println!("The callee: {}", refused.message)
        }
        other => bail!("the callee did not refuse the measurement: {other:?}"),
    }
    set_policies(pair, policy, policy).await
}

async fn set_policies(pair: &Pair, callers: &str, callees: &str) -> Result<()> {
    for (node, policy) in [(&pair.caller, callers), (&pair.callee, callees)] {
        fs::write(node.path("policy.toml"), policy)?;
        node.reload().await.map_err(said)?;
    }
    Ok(())
}

async fn reports(pair: &Pair) -> [Option<u64>; 2] {
    [pair.caller.status().await, pair.callee.status().await].map(|status| Some(status.guest?.reports_made))
}

/// Runs `ca2actl` on a node, and returns its standard output.
fn ctl(node: &Node, words: &[&str]) -> Result<String> {
    let mut command = Command::new(ca2actl());
    command.arg("--socket").arg(node.socket()).args(words);
    let output = command.stderr(Stdio::inherit()).output()?;
    let text = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "`ca2actl {}` failed\n{text}", words.join(" "));
    Ok(text)
}

fn said(fault: ca2ad_tests::Fault) -> anyhow::Error {
    anyhow::anyhow!("{fault:?}")
}

fn step(title: &str) {
    println!("\n== {title}");
}
