//! `demo`: three real daemons, one delegated task, four attacks, and a check of what the ledgers say.

mod audit;
mod fleet;
mod folder;
mod graph;
mod guests;
mod processes;
mod story;
mod thief;

use std::{fmt::Display, path::PathBuf};

use ca2ad_api::v1::Assurance;
use ca2ad_profile::{crypto::SigningKey, json, revocation::Snapshot};
use clap::Args;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use self::{audit::Audited, fleet::Fleet, folder::Folder, guests::Guests, processes::Processes};
use crate::{
    failure::{Failure, Result},
    output::{self, Output},
    show::{self, BOLD, CYAN, DIM, GREEN, YELLOW, paint},
    status,
};

/// Run three daemons through a delegated task and four attacks, then verify their ledgers
#[derive(Args)]
pub struct Demo {
    /// Where to keep the configs, ledgers and records [default: a new temporary folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Run the daemons on simulated SEV-SNP and TDX guests, which attest each other. It needs FUSE
    #[arg(long)]
    simulate: bool,
}

impl Demo {
    pub async fn run(self, out: Output) -> Result<()> {
        let listen = |kind| signal(kind).map_err(|cause| failed(format_args!("cannot listen for signals: {cause}")));
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let (mut hangup, mut quit) = (listen(SignalKind::hangup())?, listen(SignalKind::quit())?);
        let signalled = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
                _ = quit.recv() => {}
            }
        };

        let mut processes = Processes::new(self.simulate)?;
        let folder = Folder::claim(self.dir)?;
        let mut narrator = Narrator { out, steps: Vec::new() };
        let result = tokio::select! {
            biased;
            () = signalled => Err(Failure::new("INTERRUPTED", "the demo was interrupted, and has stopped its daemons")),
            result = perform(&mut processes, &folder, &mut narrator) => result,
        };
        let stopped = processes.stop().await;
        let (text, json) = result?;
        stopped?;
        out.print(text, &json)
    }
}

/// Returns the closing words and the JSON report, which wait until the daemons have stopped.
async fn perform(processes: &mut Processes, folder: &Folder, narrator: &mut Narrator) -> Result<(String, Value)> {
    let root = SigningKey::generate();
    let fleet = Fleet::start(processes, folder, root.public()).await?;
    let weakest = fleet.nodes().map(|node| node.status.assurance()).into_iter().min().unwrap_or_default();
    let (assurance, mut meaning) = status::assurance(weakest);
    if fleet.guests == Guests::Simulated {
        expect(weakest == Assurance::Simulated, "the daemons know that their evidence is simulated")?;
        meaning = "ca2ad-sim signs the evidence under test roots, so it proves nothing about this machine";
    }
    narrator.out.say(format_args!(
        "{} a planner, a researcher and a database agent, each with its own daemon.\nAssurance is {}: {meaning}.",
        paint(BOLD, "ca2ad demo:"),
        paint(YELLOW, assurance),
    ))?;

    story::tell(&fleet, &root, narrator).await?;

    narrator.scene("An auditor checks the three ledgers, offline")?;
    let audit = Audited::run(&fleet, folder, root.public(), narrator).await?;
    narrator.out.say(format_args!("\n{}\n\n{}", paint(BOLD, "The verified graph"), graph::draw(&audit.graph)))?;

    let commands = leave_records(folder, &audit)?;
    let text = format!(
        "\n{}\nThe daemons have stopped, and their configs and ledgers remain. Check the records yourself:\n\n  {}",
        paint(GREEN, "Everything went as expected."),
        show::clean_lines(&commands.join("\n")).replace('\n', "\n  "),
    );
    let json = json!({
        "dir": folder.path("").to_string_lossy().trim_end_matches('/'),
        "assurance": assurance,
        "steps": narrator.steps,
        "graph": audit.graph,
        "commands": commands,
    });
    Ok((text, json))
}

/// Writes what the verify verbs read, and returns the shell lines that run them.
fn leave_records(folder: &Folder, audit: &Audited) -> Result<Vec<String>> {
    let now = show::now();
    let snapshot = Snapshot { as_of: now, revocations: audit.revocations.clone() };
    folder.write("root.pub", &format!("{}\n", audit.path.chain.root_key()))?;
    folder.write("chain.json", &output::pretty(&json::to_value(&audit.path.chain)))?;
    folder.write("dag.json", &output::pretty(&json!(audit.path.links)))?;
    folder.write("lineage.json", &output::pretty(&json!(audit.path.traces)))?;
    folder.write("revocations.json", &output::pretty(&json::to_value(&snapshot)))?;
    let dir = folder.path("");
    let dir = dir.to_string_lossy();
    Ok(vec![
        format!("cd {}", shlex::try_quote(dir.trim_end_matches('/')).map_err(failed)?),
        format!("ca2actl audit *.bundle --policy {}   # add --html report.html for a page", folder::POLICY),
        format!(
            "check() {{ ca2actl \"$@\" --chain chain.json --trusted-root-issuer $(cat root.pub) --at-time {now}; }}"
        ),
        "check verify-chain".to_owned(),
        "check verify-dag --dag dag.json --structural-only".to_owned(),
        "check verify-lineage --dag lineage.json".to_owned(),
        "check verify-chain --revocations revocations.json   # fails: the chain was revoked".to_owned(),
    ])
}

/// Tells each result as it comes, and keeps it for the JSON report.
struct Narrator {
    out: Output,
    steps: Vec<Value>,
}

impl Narrator {
    fn scene(&mut self, title: &str) -> Result<()> {
        self.steps.push(json!({"title": title, "results": []}));
        self.out.say(format_args!("\n{} {}", paint(CYAN, self.steps.len()), paint(BOLD, title)))
    }

    /// Something that worked.
    fn passed(&mut self, who: &str, what: impl Display) -> Result<()> {
        self.result(&paint(GREEN, "✓"), who, &what.to_string(), None)
    }

    /// Something that a daemon refused, as it should.
    fn refused(&mut self, who: &str, what: &str, code: &str, reason: &str) -> Result<()> {
        self.result(&paint(show::RED, "✗"), who, what, Some(code))?;
        self.out.say(format_args!("    {}", paint(DIM, show::clean(reason))))
    }

    fn result(&mut self, mark: &str, who: &str, what: &str, code: Option<&str>) -> Result<()> {
        if let Some(results) = self.steps.last_mut().and_then(|step| step["results"].as_array_mut()) {
            results.push(json!({"who": who, "what": what, "refused_with": code}));
        }
        let code = code.map(|code| format!(": {}", paint(show::RED, show::clean(code)))).unwrap_or_default();
        self.out.say(format_args!("  {mark} {who:<22} {}{code}", show::clean(what)))
    }
}

fn failed(message: impl Display) -> Failure {
    Failure::new("DEMO_FAILED", message)
}

/// `claim` completes "expected that".
fn expect(holds: bool, claim: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(failed(format_args!("expected that {claim}"))) }
}
