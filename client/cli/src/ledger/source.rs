//! A ledger's leaves in order, from the running daemon, a guest or a folder, with archived entries filled in.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ca2ad_api::v1::{Checkpoint, Entry, ExportRequest, ReadEntriesRequest, export_response::Item};
pub use ca2ad_ledger::stream::Leaf;
use ca2ad_ledger::{commits, segment};
use ca2ad_profile::{crypto::Digest, extension::identity::LogId};
use clap::Args;

use super::disk::{self, Disk, Piece};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    status,
};

#[derive(Args)]
pub struct SourceArgs {
    /// Read this state folder or backup, and not the running daemon
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Take archived entries from this folder; may be repeated
    #[arg(long, value_name = "DIR")]
    archive: Vec<PathBuf>,
}

pub struct Source<'a> {
    pub(super) origin: Origin<'a>,
    /// The `log` folder of each archive.
    pub(super) archives: Vec<PathBuf>,
}

pub(super) enum Origin<'a> {
    Daemon { daemon: &'a Daemon, log_id: LogId, size: u64, note: String },
    Guest { read: &'a ReadPage<'a>, log_id: LogId, size: u64, note: String },
    Disk(Disk),
}

type ReadPage<'a> = dyn Fn(ReadEntriesRequest) -> Result<Vec<Entry>> + 'a;

impl SourceArgs {
    pub async fn open<'a>(&self, daemon: &'a Daemon) -> Result<Source<'a>> {
        let source = match &self.state_dir {
            Some(dir) => Source::of_folder(dir)?,
            None => Source::of_daemon(daemon).await?,
        };
        let archives = self.archive.iter().map(|dir| Ok(disk::state_folder(dir)?.join("log")));
        Ok(Source { archives: archives.collect::<Result<_>>()?, ..source })
    }
}

impl<'a> Source<'a> {
    pub async fn of_daemon(daemon: &'a Daemon) -> Result<Self> {
        let status = status::fetch(daemon).await?;
        let refused = || Failure::new("NOT_GRANTED", "reading the whole ledger needs the verb read-ledger");
        let checkpoint = status.checkpoint.ok_or_else(refused)?;
        let log_id = status.log_id.rsplit(':').next().and_then(|id| id.parse().ok());
        let log_id = log_id.ok_or_else(|| unexpected("the log's id is malformed"))?;
        let origin = Origin::Daemon { daemon, log_id, size: checkpoint.size, note: checkpoint.note };
        Ok(Self { origin, archives: Vec::new() })
    }

    pub fn of_guest(log_id: LogId, Checkpoint { size, note, .. }: Checkpoint, read: &'a ReadPage<'a>) -> Self {
        Self { origin: Origin::Guest { read, log_id, size, note }, archives: Vec::new() }
    }

    pub fn of_folder(dir: &Path) -> Result<Self> {
        Ok(Self { origin: Origin::Disk(Disk::open(dir)?), archives: Vec::new() })
    }

    pub fn log_id(&self) -> LogId {
        let (Origin::Daemon { log_id, .. } | Origin::Guest { log_id, .. } | Origin::Disk(Disk { log_id, .. })) =
            &self.origin;
        *log_id
    }

    pub fn size(&self) -> u64 {
        let (Origin::Daemon { size, .. } | Origin::Guest { size, .. } | Origin::Disk(Disk { size, .. })) = &self.origin;
        *size
    }

    /// The signed note for exactly [`Self::size`], under the key of the last boot entry.
    pub fn checkpoint(&self) -> &str {
        let (Origin::Daemon { note, .. } | Origin::Guest { note, .. } | Origin::Disk(Disk { note, .. })) = &self.origin;
        note
    }

    /// Streams the leaves below [`Self::size`]. It checks no signature.
    pub async fn scan(&self, mut each: impl FnMut(u64, Leaf<'_>) -> Result<()>) -> Result<()> {
        let mut archived = Archived::new(&self.archives)?;
        let daemon = match &self.origin {
            Origin::Daemon { daemon, .. } => daemon,
            Origin::Guest { read, size, .. } => {
                let mut page = Vec::new().into_iter();
                return (0..*size).try_for_each(|index| {
                    if page.as_slice().is_empty() {
                        page = read(ReadEntriesRequest { start_index: index, end_index: *size })?.into_iter();
                    }
                    each(index, archived.sent(index, page.next().as_ref())?)
                });
            }
            Origin::Disk(disk) => {
                return disk.walk(|found| {
                    (found.before.size()..).zip(&found.commit.leaves).try_for_each(|(index, leaf)| match &leaf.entry {
                        Some(entry) => each(index, Leaf::Entry(entry)),
                        None => each(index, archived.leaf(index, leaf.hash)?),
                    })
                });
            }
        };
        let request = ExportRequest { start_index: 0, allow_archived: true };
        let mut stream = daemon.ledger().await?.export(request).await.map_err(daemon.failure())?.into_inner();
        for index in 0..self.size() {
            let item = stream.message().await.map_err(daemon.failure())?.and_then(|response| response.item);
            let entry = if let Some(Item::Entry(entry)) = &item { Some(entry) } else { None };
            each(index, archived.sent(index, entry)?)?;
        }
        Ok(())
    }
}

/// Looks archived entries up, in rising order.
pub(super) struct Archived<'a> {
    /// For each segment, a folder that has it.
    segments: BTreeMap<u64, &'a Path>,
    open: Option<Piece>,
    /// The commit that is being read, and its first index.
    leaves: Vec<commits::Leaf>,
    next: u64,
}

impl<'a> Archived<'a> {
    pub fn new(archives: &'a [PathBuf]) -> Result<Self> {
        let mut segments = BTreeMap::new();
        for log in archives {
            let whole = disk::firsts(log)?.into_iter().filter(|&first| log.join(segment::file_name(first)).exists());
            segments.extend(whole.map(|first| (first, log.as_path())));
        }
        Ok(Self { segments, open: None, leaves: Vec::new(), next: 0 })
    }

    /// The leaf for what a daemon sent as this entry.
    fn sent<'b>(&'b mut self, index: u64, entry: Option<&'b Entry>) -> Result<Leaf<'b>> {
        match entry.filter(|entry| entry.index == index) {
            Some(entry) if entry.json.is_empty() => self.leaf(index, entry.hash.parse().map_err(unexpected)?),
            Some(entry) => Ok(Leaf::Entry(&entry.json)),
            None => Err(unexpected(format_args!("the export lacks entry {index}"))),
        }
    }

    pub fn leaf(&mut self, index: u64, hash: Digest) -> Result<Leaf<'_>> {
        let Some((&first, log)) = self.segments.range(..=index).next_back() else { return Ok(Leaf::Archived(hash)) };
        let piece = match &mut self.open {
            Some(piece) if piece.header.first == first => piece,
            other => {
                (self.leaves, self.next) = (Vec::new(), first);
                other.insert(Piece::open(log, first, false)?)
            }
        };
        while self.next + self.leaves.len() as u64 <= index {
            self.next += self.leaves.len() as u64;
            self.leaves.clear();
            // The entry may be in a later segment, which no archive here has.
            let Some(commit) = piece.read()? else { return Ok(Leaf::Archived(hash)) };
            self.leaves = commit.leaves;
        }
        match &self.leaves[(index - self.next) as usize] {
            commits::Leaf { entry: Some(entry), hash: found, .. } if *found == hash => Ok(Leaf::Entry(entry)),
            leaf => Err(disk::damaged_at(&piece.path, leaf.offset, index, "this is not the entry that was archived")),
        }
    }
}

fn unexpected(what: impl std::fmt::Display) -> Failure {
    Failure::new("UNEXPECTED_ANSWER", format_args!("in the daemon's answer, {what}"))
}
