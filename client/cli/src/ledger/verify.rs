//! `ledger verify`: checks all that can be checked without a key.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ca2ad_ledger::{
    checkpoint::Checkpoint,
    entry::{Entry, leaf_hash},
    event::{Archive, Boot, Event},
    frontier::Frontier,
    segment,
};
use ca2ad_profile::{
    crypto::{Digest, PublicKey},
    extension::identity::LogId,
};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::{
    copy::MAX_FILE_BYTES,
    disk::{self, Disk},
    manifest::Manifest,
    source::{Archived, Leaf, Origin, Source, SourceArgs},
};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files,
    output::Output,
    show::{self, Block},
};

/// Check the whole ledger, a backup or an archive, and change nothing
#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    source: SourceArgs,
}

/// What the entries so far have shown.
pub struct Verified {
    log_id: LogId,
    tree: Frontier,
    /// Of the last boot entry.
    log_key: Option<PublicKey>,
    runs: u64,
    checkpoints: u64,
    /// Entries of which only the hash was at hand.
    archived: u64,
    /// The last archive entry about each segment.
    moved: BTreeMap<u64, Archive>,
    progress: ProgressBar,
}

impl Verify {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let source = self.source.open(daemon).await?;
        let (verified, torn) = match &source.origin {
            Origin::Disk(disk) => (Verified::disk(disk, &source.archives)?, Some(disk.torn)),
            Origin::Daemon { .. } | Origin::Guest { .. } => (Verified::stream(&source).await?, None),
        };
        let (mut block, mut json) = verified.describe("The ledger verifies");
        match torn {
            None => block.row("not read", "the checkpoint of each commit; add --state-dir for those"),
            Some(0) => &mut block,
            Some(torn) => block.row("left out", format_args!("an unfinished write of {}", show::count(torn, "byte"))),
        };
        json["torn_bytes"] = torn.into();
        out.print(block, &json)
    }
}

impl Verified {
    pub fn disk(disk: &Disk, archives: &[PathBuf]) -> Result<Self> {
        let (mut verified, mut archived) = (Self::new(disk.log_id, disk.size), Archived::new(archives)?);
        let mut stubs = Vec::new();
        disk.walk(|found| {
            for (index, leaf) in (found.before.size()..).zip(&found.commit.leaves) {
                let given =
                    leaf.entry.as_deref().map_or_else(|| archived.leaf(index, leaf.hash), |e| Ok(Leaf::Entry(e)))?;
                verified
                    .add(given, leaf.hash)
                    .map_err(|what| disk::damaged_at(found.path, leaf.offset, index, what))?;
            }
            stubs.extend(found.stub.map(|digest| (found.before.size(), digest, found.path.to_owned())));
            verified.check(&found.commit.note).map_err(|what| found.damaged(what))
        })?;
        for (first, digest, path) in stubs {
            if verified.moved.get(&first).is_none_or(|moved| moved.stub_digest != digest) {
                return Err(disk::damaged(&path, "no archive entry vouches for this stub"));
            }
        }
        Manifest::check(disk)?;
        verified.finish(archives)
    }

    async fn stream(source: &Source<'_>) -> Result<Self> {
        let mut verified = Self::new(source.log_id(), source.size());
        let damaged = |index, what| Failure::new("LEDGER_DAMAGED", format_args!("at entry {index}: {what}"));
        let each = |index, leaf: Leaf| {
            let hash = match leaf {
                Leaf::Entry(bytes) => leaf_hash(bytes),
                Leaf::Archived(hash) => hash,
            };
            verified.add(leaf, hash).map_err(|what| damaged(index, what))
        };
        source.scan(each).await?;
        verified.check(source.checkpoint()).map_err(|what| damaged(source.size(), what))?;
        verified.finish(&source.archives)
    }

    /// Whether the file is the whole segment that an archive entry records.
    pub fn is_archived_file(&self, first: u64, path: &Path) -> Result<bool> {
        let digest = Digest::of(&files::read(path, MAX_FILE_BYTES)?);
        Ok(self.moved.get(&first).is_some_and(|moved| moved.segment_digest == digest))
    }

    /// Each archive's copy of an archived segment must be the very file that was verified before it was moved.
    fn finish(self, archives: &[PathBuf]) -> Result<Self> {
        for moved in self.moved.values() {
            let copies = archives.iter().map(|log| log.join(segment::file_name(moved.first)));
            for path in copies.filter(|path| path.exists()) {
                if !self.is_archived_file(moved.first, &path)? {
                    return Err(disk::damaged(&path, "this is not the file that its archive entry records"));
                }
            }
        }
        self.progress.finish_and_clear();
        Ok(self)
    }

    pub fn describe(&self, title: &str) -> (Block, Value) {
        let Self { log_id, runs, checkpoints, archived, .. } = *self;
        let (size, root) = (self.tree.size(), self.tree.root());
        let mut block = Block::new(title);
        block.row("log", log_id.uri()).row("entries", size).row("root", root);
        block.row("runs", runs).row("signatures", checkpoints);
        if archived > 0 {
            block.row("archived", format_args!("{}, checked by hash alone", show::count(archived, "entry")));
        }
        let json = json!({
            "log_id": log_id.uri(), "size": size, "root": root,
            "runs": runs, "checkpoints": checkpoints, "archived": archived,
        });
        (block, json)
    }

    fn new(log_id: LogId, size: u64) -> Self {
        let (tree, moved, progress) = (Frontier::default(), BTreeMap::new(), progress("Verifying", size, "entries"));
        Self { log_id, tree, log_key: None, runs: 0, checkpoints: 0, archived: 0, moved, progress }
    }

    fn add(&mut self, leaf: Leaf, hash: Digest) -> std::result::Result<(), String> {
        match leaf {
            Leaf::Archived(_) => self.archived += 1,
            Leaf::Entry(bytes) => match Entry::from_bytes(bytes).map_err(|cause| cause.to_string())?.event {
                Event::Boot(boot) => self.boot(&boot)?,
                Event::Archive(archive) => drop(self.moved.insert(archive.first, archive)),
                _ => {}
            },
        }
        self.tree.push(hash);
        self.progress.inc(1);
        self.log_key.map(drop).ok_or_else(|| "the log does not start with a boot entry".to_owned())
    }

    fn boot(&mut self, boot: &Boot) -> std::result::Result<(), String> {
        match &boot.inherited {
            _ if boot.log_id != self.log_id => return Err("the boot entry is of another log".to_owned()),
            Some(inherited) => self
                .check(&inherited.checkpoint)
                .map_err(|what| format!("the run does not continue the one before it: {what}"))?,
            None if self.tree.size() == 0 => {}
            None => return Err("the run inherits no checkpoint from the one before it".to_owned()),
        }
        (self.log_key, self.runs) = (Some(boot.log_key), self.runs + 1);
        Ok(())
    }

    /// The note must be this run's, for the entries so far.
    fn check(&mut self, note: &str) -> std::result::Result<(), String> {
        let log_key = self.log_key.ok_or("no boot entry names a log key")?;
        let checkpoint = Checkpoint::verify(note, self.log_id, log_key).map_err(|cause| cause.to_string())?;
        self.checkpoints += 1;
        let matches = (checkpoint.size(), checkpoint.root()) == (self.tree.size(), self.tree.root());
        if matches { Ok(()) } else { Err("the checkpoint is not that of the entries before it".to_owned()) }
    }
}

/// Drawn on standard error if that is a terminal, and gone when it is dropped.
pub fn progress(doing: &str, length: u64, things: &str) -> ProgressBar {
    let template = format!("{doing} {{wide_bar}} {{human_pos}}/{{human_len}} {things}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("the template is valid");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}
