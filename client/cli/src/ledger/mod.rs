//! Reading and keeping the ledger, and adding an agent's own TRACE records to it.

mod append;
mod archive;
mod backup;
mod copy;
mod disk;
mod filter;
mod manifest;
mod restore;
mod salvage;
pub mod source;
pub mod summary;
mod verify;

pub use append::Append;
use ca2ad_api::v1::{Checkpoint, ProveInclusionRequest, ProveInclusionResponse};
use ca2ad_client::Entry;
use ca2ad_profile::crypto::Digest;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use self::filter::FilterArgs;
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::{self, Output},
    show::{self, Block, DIM, RED, clean, paint},
    values,
};

#[derive(Subcommand)]
pub enum Verb {
    List(List),
    Show(Show),
    Follow(Follow),
    Verify(verify::Verify),
    Backup(backup::Backup),
    Restore(restore::Restore),
    Archive(archive::Archive),
    Salvage(salvage::Salvage),
}

/// List the entries that match every filter, oldest first
#[derive(Args)]
pub struct List {
    /// Start from the newest entry
    #[arg(long)]
    newest_first: bool,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    filter: FilterArgs,
}

/// Show one entry in full
#[derive(Args)]
pub struct Show {
    /// The entry's index or leaf hash
    #[arg(value_name = "INDEX|HASH", value_parser = selector)]
    entry: Selector,
    /// Add its inclusion proof and the signed checkpoint, and with --json the portable receipt
    #[arg(long)]
    receipt: bool,
}

/// Print entries as they reach the disk, until interrupted
#[derive(Args)]
pub struct Follow {
    /// Start at this index [default: new entries only]
    #[arg(long, value_name = "INDEX")]
    from: Option<u64>,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Clone, Copy)]
enum Selector {
    Index(u64),
    Hash(Digest),
}

fn selector(text: &str) -> std::result::Result<Selector, &'static str> {
    let index = || values::trimmed(text).parse().map(Selector::Index);
    values::digest(text).map(Selector::Hash).or_else(|_| index()).map_err(|_| "expected an index or a whole leaf hash")
}

impl Verb {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        match self {
            Self::List(list) => list.run(daemon, out).await,
            Self::Show(show) => show.run(daemon, out).await,
            Self::Follow(follow) => follow.run(daemon, out).await,
            Self::Verify(verify) => verify.run(daemon, out).await,
            Self::Backup(backup) => backup.run(out),
            Self::Restore(restore) => restore.run(out),
            Self::Archive(archive) => archive.run(daemon, out).await,
            Self::Salvage(salvage) => salvage.run(out),
        }
    }
}

impl List {
    async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let mut entries = daemon.agent().await?.entries(self.filter.build());
        if self.newest_first {
            entries = entries.newest_first();
        }
        let mut table = Table::new(out);
        while self.limit != Some(table.rows)
            && let Some(entry) = entries.next().await?
        {
            table.print(&entry)?;
        }
        if table.rows == 0 && !out.json {
            output::note("No entry matches.");
        }
        Ok(())
    }
}

impl Follow {
    async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let mut entries = daemon.agent().await?.follow(self.filter.build(), self.from).await?;
        if !out.json {
            output::note("Following the ledger; stop with Ctrl-C.");
        }
        let mut table = Table::new(out);
        loop {
            table.print(&entries.next().await?)?;
        }
    }
}

impl Show {
    async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let agent = daemon.agent().await?;
        let entry = match self.entry {
            Selector::Index(index) => agent.entry(index).await?,
            Selector::Hash(hash) => agent.entry_by_hash(&hash.to_string()).await?,
        };
        let mut json = entry_json(&entry)?;
        let mut block = Block::new(format_args!("Entry {}: {}", entry.index, clean(&entry.kind)));
        block.row("hash", &entry.hash).row("time", show::when(entry.time_ms / 1000, show::now()));
        block.row("agent", entry.agent.as_deref().map_or_else(|| "none: it is about the node".to_owned(), clean));
        block.row("summary", summary::of(&entry));
        let mut text = format!("{block}\n{}", output::pretty(&json["entry"]["body"]).trim_end());
        if self.receipt {
            let (agent, index) = (daemon.agent_name.clone(), entry.index);
            let request = ProveInclusionRequest { agent, index, allow_archived: false };
            let proved = daemon.ledger().await?.prove_inclusion(request).await.map_err(daemon.failure())?;
            text = format!("{text}\n\n{}", add_proof(&mut json, proved.into_inner())?);
        }
        out.print(text, &json)
    }
}

fn add_proof(json: &mut Value, proved: ProveInclusionResponse) -> Result<Block> {
    let checkpoint = proved.checkpoint.unwrap_or_default();
    let proof: Vec<_> = proved.proof.iter().map(hex::encode).collect();
    let mut block = Block::new(format_args!("Inclusion in a tree of {}", show::count(checkpoint.size, "entry")));
    block.row("tree root", &checkpoint.root).rows("proof", &proof);
    block.rows("checkpoint", checkpoint.note.lines().map(clean));
    json["checkpoint"] = checkpoint_json(&checkpoint);
    json["proof"] = proof.into();
    if proved.receipt.is_empty() {
        block.row("receipt", "none: no agent's key speaks for this entry");
        json["receipt"] = Value::Null;
    } else {
        block.row("receipt", "add --json for all of this as one document, signed by the agent");
        json["receipt"] = parse(&proved.receipt)?;
    }
    Ok(block)
}

pub fn checkpoint_json(checkpoint: &Checkpoint) -> Value {
    json!({"size": checkpoint.size, "root": checkpoint.root, "note": checkpoint.note})
}

fn entry_json(entry: &Entry) -> Result<Value> {
    Ok(json!({"index": entry.index, "hash": entry.hash, "entry": parse(&entry.json)?}))
}

fn parse(bytes: &[u8]) -> Result<Value> {
    let failure = |cause| Failure::new("UNEXPECTED_ANSWER", format_args!("the daemon sent invalid JSON: {cause}"));
    serde_json::from_slice(bytes).map_err(failure)
}

/// Prints each row as it comes, so a column can only widen.
struct Table {
    out: Output,
    rows: u64,
    index_width: usize,
    agent_width: usize,
}

impl Table {
    fn new(out: Output) -> Self {
        Self { out, rows: 0, index_width: 5, agent_width: 12 }
    }

    fn print(&mut self, entry: &Entry) -> Result<()> {
        self.rows += 1;
        if self.out.json {
            return self.out.print("", &entry_json(entry)?);
        }
        let (index, agent) = (entry.index.to_string(), clean(entry.agent.as_deref().unwrap_or("-")));
        self.index_width = self.index_width.max(index.len());
        self.agent_width = self.agent_width.max(agent.len());
        if self.rows == 1 {
            self.out.say(paint(DIM, self.row("INDEX", "TIME", "AGENT", "KIND      ", "SUMMARY")))?;
        }
        let kind = format!("{:<10}", clean(&entry.kind));
        let kind = if entry.kind == "refusal" { paint(RED, kind) } else { kind };
        self.out.say(self.row(&index, &show::time(entry.time_ms / 1000), &agent, &kind, &summary::of(entry)))
    }

    fn row(&self, index: &str, time: &str, agent: &str, kind: &str, summary: &str) -> String {
        format!("{index:>0$}  {time:<20}  {agent:<1$}  {kind}  {summary}", self.index_width, self.agent_width)
    }
}
