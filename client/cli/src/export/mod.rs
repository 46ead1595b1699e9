//! `export`: a ledger, or a part of it, as a bundle.

pub mod path;

use std::{
    io::{self, BufWriter, IsTerminal},
    path::{Path, PathBuf},
};

use ca2ad_audit::{
    bundle::{Record, Writer},
    select::Selection,
};
use ca2ad_ledger::{
    checkpoint,
    entry::{Entry, leaf_hash},
    frontier::Frontier,
};
use ca2ad_profile::crypto::Digest;
use clap::{Args, builder::NonEmptyStringValueParser};
use serde_json::json;

use crate::{
    audit::BundleFile,
    daemon::Daemon,
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    ledger::source::{Leaf, Source, SourceArgs},
    output::{self, Output},
    show, values,
};

/// Each pass follows a task through at least one more hop that came back to this ledger early.
pub const MAX_PASSES: usize = 16;

/// Write the ledger, or a part of it, as a bundle for an auditor
#[derive(Args)]
pub struct Export {
    /// Where to write the bundle, or with --path the folder for its files [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    /// Only calls from this time on: 2030-01-31T12:00:00Z, 2030-01-31, Unix seconds, or how long ago, as 15m
    #[arg(long, value_name = "TIME", value_parser = values::past_time, conflicts_with = "calls")]
    since: Option<u64>,
    /// Only calls before this time
    #[arg(long, value_name = "TIME", value_parser = values::past_time, conflicts_with = "calls")]
    until: Option<u64>,
    /// Only this call and all that continue it, by its call id, record id or a record's hash; may be repeated
    #[arg(long, value_name = "ID", group = "calls", value_parser = NonEmptyStringValueParser::new())]
    task: Vec<String>,
    /// Write no bundle, but the reference's chain.json, dag.json and lineage.json for the path to this call
    #[arg(long, value_name = "CALL_ID", group = "calls", value_parser = values::digest, requires = "out")]
    path: Option<Digest>,
    /// Another operator's bundle, to follow the task or path through hops that this ledger lacks; may be repeated
    #[arg(long, value_name = "BUNDLE", requires = "calls")]
    with: Vec<PathBuf>,
}

/// A ledger, and bundles of other ledgers.
pub struct Ledgers<'a> {
    pub own: Source<'a>,
    pub others: Vec<BundleFile>,
}

pub struct Written {
    shown: u64,
    archived: u64,
}

impl Export {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(Failure::usage("--since must be before --until"));
        }
        if self.out.as_deref().is_none_or(files::is_standard) && io::stdout().is_terminal() {
            return Err(Failure::usage("a bundle is not for a terminal; name a file with --out"));
        }
        let others = self.with.iter().map(|path| BundleFile::open(path)).collect::<Result<_>>()?;
        let ledgers = Ledgers { own: self.source.open(daemon).await?, others };
        if let Some((call, dir)) = self.path.zip(self.out.as_deref()) {
            return path::export(&ledgers, call, dir, out).await;
        }
        let to = Destination::new(self.out.as_deref(), PUBLIC)?;
        let to_file = to.is_file();
        let selection = self.select(&ledgers).await?;
        write(&ledgers.own, selection.as_ref(), to, self.out.as_deref()).await?.report(&ledgers.own, to_file, out)
    }

    /// `None` for the whole ledger.
    async fn select(&self, ledgers: &Ledgers<'_>) -> Result<Option<Selection>> {
        let mut selection = match (self.since, self.until) {
            _ if !self.task.is_empty() => {
                Selection::of_tasks(self.task.iter().map(|name| values::trimmed(name).to_owned()).collect())
            }
            (None, None) => return Ok(None),
            (since, until) => {
                Selection::of_times(since.unwrap_or(0) * 1000..until.map_or(u64::MAX, |until| until * 1000))
            }
        };
        for _ in 0..MAX_PASSES {
            ledgers.read_others(|hash, entry| selection.survey(hash, entry))?;
            let mut is_found = false;
            let archived = ledgers.read_own(|hash, entry| is_found |= selection.survey(hash, entry)).await?;
            if !selection.is_settled() {
                continue;
            }
            if !is_found && !self.task.is_empty() {
                let remedy = match archived {
                    0 => "if it began at another operator, add their bundle with --with",
                    _ => "it may be among the archived entries, so add --archive DIR",
                };
                return Err(Failure::new(
                    "NOT_FOUND",
                    format_args!("no entry of this ledger is of that task; {remedy}"),
                ));
            }
            return Ok(Some(selection));
        }
        output::warn(format_args!("the task had not ended after {MAX_PASSES} passes, so hops may be left out"));
        Ok(Some(selection))
    }
}

impl Written {
    pub fn report(self, source: &Source<'_>, to_file: bool, out: Output) -> Result<()> {
        let Self { shown, archived } = self;
        if archived > 0 {
            let archived = show::count(archived, "archived entry");
            output::warn(format_args!(
                "{archived} could not be read, so the bundle is partial; `ca2actl export --archive DIR` adds them"
            ));
        }
        let (log_id, size) = (source.log_id(), source.size());
        let extent = if shown == size { "all".to_owned() } else { format!("{shown} of") };
        let text = format!("Exported {extent} {} of the log {log_id}.", show::count(size, "entry"));
        if to_file {
            return out
                .print(text, &json!({"log_id": log_id, "size": size, "shown": shown, "complete": shown == size}));
        }
        output::note(text);
        Ok(())
    }
}

impl Ledgers<'_> {
    /// Gives each entry that is at hand, with its leaf hash. Returns how many are not.
    async fn read_own(&self, mut each: impl FnMut(Digest, &Entry)) -> Result<u64> {
        let mut archived = 0;
        let progress = output::progress("Searching", "{human_pos}/{human_len} entries", self.own.size());
        let read = |index, leaf: Leaf| {
            progress.inc(1);
            let Leaf::Entry(bytes) = leaf else {
                archived += 1;
                return Ok(());
            };
            parse(index, bytes).map(|entry| each(leaf_hash(bytes), &entry))
        };
        self.own.scan(read).await.map(|()| archived)
    }

    /// Nothing authenticates these. They only lead from one hash to another.
    fn read_others<T>(&self, mut each: impl FnMut(Digest, &Entry) -> T) -> Result<()> {
        for file in &self.others {
            let bundle = file.bundle();
            let mut reader = bundle.reader().map_err(file.damaged())?;
            loop {
                let line = reader.next_line().map_err(file.damaged())?;
                match line.record {
                    Record::Entry { bytes, .. } => drop(each(leaf_hash(&bytes), &parse(line.index, &bytes)?)),
                    Record::Gap { .. } => {}
                    Record::Checkpoint(_) => break,
                }
            }
        }
        Ok(())
    }
}

/// `path` is that of `to`, for messages.
pub async fn write(
    source: &Source<'_>,
    selection: Option<&Selection>,
    to: Destination,
    path: Option<&Path>,
) -> Result<Written> {
    let fault = |cause| match path.filter(|path| !files::is_standard(path)) {
        Some(path) => files::fault("write", path)(cause),
        None => Failure::of_stdout(cause),
    };
    let mut writer = Writer::new(BufWriter::with_capacity(256 << 10, to), source.log_id()).map_err(fault)?;
    let (mut tree, mut written) = (Frontier::default(), Written { shown: 0, archived: 0 });
    let progress = output::progress("Exporting", "{human_pos}/{human_len} entries", source.size());
    let each = |index, leaf: Leaf| {
        let (hash, bytes) = match leaf {
            Leaf::Entry(bytes) => (leaf_hash(bytes), Some(bytes)),
            Leaf::Archived(hash) => (hash, None),
        };
        tree.push(hash);
        progress.inc(1);
        written.archived += u64::from(bytes.is_none());
        match (bytes, selection) {
            (Some(bytes), Some(selection)) if !selection.takes(hash, &parse(index, bytes)?) => writer.prune(1, hash),
            (Some(bytes), _) => written.shown += writer.entry(bytes).map(|()| 1).map_err(fault)?,
            (None, _) => writer.prune(1, hash),
        }
        Ok(())
    };
    source.scan(each).await?;
    if checkpoint::read_unverified(source.checkpoint(), source.log_id()) != Ok((tree.size(), tree.root())) {
        return Err(Failure::new(
            "LEDGER_DAMAGED",
            "the entries do not hash to the checkpoint; run `ca2actl ledger verify`",
        ));
    }
    let to = writer.finish(source.checkpoint()).and_then(|to| Ok(to.into_inner()?)).map_err(fault)?;
    to.finish().map(|()| written)
}

fn parse(index: u64, bytes: &[u8]) -> Result<Entry> {
    Entry::from_bytes(bytes).map_err(|cause| Failure::new("LEDGER_DAMAGED", format_args!("entry {index}: {cause}")))
}
