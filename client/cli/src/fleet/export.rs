//! `fleet export`: bundles from the stream alone.

use std::{
    fs,
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use ca2ad_audit::{bundle::Writer, select::Selection};
use ca2ad_fleet::{
    history::{BranchId, Head},
    reader::Reader,
};
use ca2ad_ledger::{entry::Entry, stream::Leaf};
use ca2ad_profile::extension::identity::LogId;
use clap::{Args, builder::NonEmptyStringValueParser};
use serde::Serialize;
use serde_json::json;

use super::{BrokerArgs, reading, trace};
use crate::{
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    output::{self, Output},
    show, values,
};

/// Write the ledgers on the broker as bundles for an auditor, those of nodes that are gone too
#[derive(Args)]
pub struct Export {
    /// The folder for the bundles, each named for its log
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Only this ledger
    #[arg(long, value_name = "LOG_ID", value_parser = values::log_id)]
    log: Option<LogId>,
    /// Only this call and all that continue it, by its call id, record id or a record's hash; may be repeated
    #[arg(long, value_name = "ID", conflicts_with = "log", value_parser = NonEmptyStringValueParser::new())]
    task: Vec<String>,
    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Serialize)]
struct Written {
    file: String,
    log_id: LogId,
    size: u64,
    shown: u64,
    vouched: bool,
}

impl Export {
    pub async fn run(self, out: Output) -> Result<()> {
        fs::create_dir_all(&self.out).map_err(files::fault("make", &self.out))?;
        let broker = self.broker.connect().await?;
        let (reader, selection) = if self.task.is_empty() {
            (reading::read(&broker, self.log, |_, _| {}).await?, None)
        } else {
            let trace::Found { mut reader, selection, logs, .. } = trace::find(&broker, &self.task).await?;
            reader.logs.retain(|log, _| logs.contains(log));
            (reader, Some(selection))
        };
        if reader.logs.is_empty() {
            return Err(Failure::new("NOT_FOUND", "the stream has no ledger yet"));
        }
        let mut bundles = Vec::new();
        let progress = output::progress("Exporting", "{human_pos}/{human_len} ledgers", reader.logs.len() as u64);
        for (&log_id, history) in &reader.logs {
            for (number, Head { branch: head, is_vouched: vouched }) in history.heads().into_iter().enumerate() {
                let branch = &history.branches[head];
                // Anyone can write an unvouched run, so it must not spoil an audit of `*.bundle`.
                let path = self.out.join(match (number, vouched) {
                    (0, true) => format!("{log_id}.bundle"),
                    (_, true) => format!("{log_id}.{number}.bundle"),
                    (_, false) => format!("{log_id}.{number}.unvouched"),
                });
                let shown = write(&reader, log_id, head, selection.as_ref(), &path).await?;
                let warn =
                    |what: &str| progress.suspend(|| output::warn(format_args!("{} {what}", files::name(&path))));
                match (number, vouched) {
                    (0, true) => {}
                    (_, true) => warn("is another history of its log; audit both"),
                    (_, false) => warn("has a run for which no earlier identity signed; audit it apart"),
                }
                if branch.signed_size > branch.size() {
                    warn("ends early, since the stream lacks its next entries");
                }
                if selection.is_none() && shown < branch.size() {
                    warn("is partial, since the stream has only the hashes of some entries");
                }
                bundles.push(Written {
                    file: path.to_string_lossy().into(),
                    log_id,
                    size: branch.size(),
                    shown,
                    vouched,
                });
            }
            progress.inc(1);
        }
        progress.finish_and_clear();
        let entries = show::count(bundles.iter().map(|bundle| bundle.shown).sum::<u64>(), "entry");
        let text =
            format!("Exported {entries} in {} to {}.", show::count(bundles.len(), "bundle"), files::name(&self.out));
        out.print(text, &json!({"bundles": bundles, "skipped": reading::skipped(&reader)}))
    }
}

/// Returns how many entries the bundle shows. After a failure there is no file.
async fn write(reader: &Reader, log: LogId, head: BranchId, selection: Option<&Selection>, path: &Path) -> Result<u64> {
    let (to, fault) = (Destination::new(Some(path), PUBLIC)?, files::fault("write", path));
    let mut writer = Writer::new(BufWriter::with_capacity(256 << 10, to), log).map_err(&fault)?;
    let mut shown = io::Result::Ok(0);
    let mut each = |leaf: Leaf| {
        let Ok(count) = shown else { return };
        let takes = |bytes| {
            selection.is_none_or(|chosen| Entry::from_bytes(bytes).is_ok_and(|entry| chosen.takes(leaf.hash(), &entry)))
        };
        match leaf {
            // A stranger's log can hold any bytes, and a line break would end the bundle's line.
            Leaf::Entry(bytes) if !bytes.contains(&b'\n') && takes(bytes) => {
                shown = writer.entry(bytes).map(|()| count + 1);
            }
            _ => writer.prune(1, leaf.hash()),
        }
    };
    reader.replay(log, head, &mut each).await?;
    let shown = shown.map_err(&fault)?;
    let to = writer.finish(reader.logs[&log].branches[head].checkpoint.note());
    to.and_then(|to| Ok(to.into_inner()?)).map_err(&fault)?.finish().map(|()| shown)
}
