//! `ledger archive`: copies sealed segments out, and then has the daemon reduce each to a stub.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use ca2ad_api::v1::{ArchiveSegmentRequest, SealSegmentRequest};
use ca2ad_ledger::{entry::Entry, segment};
use ca2ad_profile::crypto::Digest;
use clap::Args;
use serde_json::json;

use super::{
    copy::{self, MAX_FILE_BYTES},
    disk::{self, Disk, Piece},
    verify::{self, Verified},
};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files,
    output::Output,
    show::{self, Block},
    status, values,
};

/// Move sealed segments to an archive while the daemon serves; it keeps the hashes of their calls
#[derive(Args)]
pub struct Archive {
    /// The daemon's state folder
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// A new or empty folder, or an archive of this ledger
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Only segments that ended before this time: 2030-01-31, Unix seconds, or how long ago, as 90d
    #[arg(long, value_name = "TIME", value_parser = values::past_time)]
    before: Option<u64>,
    /// Seal the segment that is being written first, so that it can go too
    #[arg(long)]
    seal: bool,
}

impl Archive {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let (served, mut node) = (status::fetch(daemon).await?.log_id, daemon.node().await?);
        let mut disk = Disk::open(&self.state_dir)?;
        if disk.log_id.uri() != served || !disk::is_in_use(&disk.dir)? {
            let dir = files::name(&self.state_dir);
            return Err(Failure::usage(format_args!(
                "{dir} is not the state folder of the daemon that serves {served}"
            )));
        }
        let _lock = copy::claim(&self.to, &self.state_dir, "an archive", |name| name == "log")?;
        let archive = self.to.join("log");
        copy::make_dir(&archive)?;
        check_log(&archive, &disk)?;
        if self.seal {
            node.seal_segment(SealSegmentRequest {}).await.map_err(daemon.failure())?;
            disk = Disk::open(&self.state_dir)?;
        }
        Verified::disk(&disk, &[])?;
        let (due, log) = (self.due(&disk)?, disk.log.clone());
        drop(disk);

        let (mut moved, mut bytes) = (Vec::new(), 0);
        for &first in verify::progress("Archiving", due.len() as u64, "segments").wrap_iter(due.iter()) {
            let name = segment::file_name(first);
            let content = files::read(&log.join(&name), MAX_FILE_BYTES)?;
            store(&log.join(&name), &content, &archive.join(&name))?;
            // The daemon refuses while a backup runs.
            drop(copy::without_readers(&log)?);
            let request = ArchiveSegmentRequest { first_index: first, digest: Digest::of(&content).to_string() };
            node.archive_segment(request).await.map_err(daemon.failure())?;
            bytes += content.len();
            moved.push(name);
        }
        let mut block = Block::new(format_args!("Archived {}", show::count(moved.len(), "segment")));
        match moved.is_empty() {
            true if self.seal || self.before.is_some() => &mut block,
            true => block.row("next", "add --seal to archive the segment that is being written"),
            false => block.row("moved", show::count(bytes, "byte")).row("next", "keep a second copy of the archive"),
        };
        out.print(block, &json!({"segments": moved, "bytes": bytes}))
    }

    /// The sealed segments that are still whole, up to the first that is too young.
    fn due(&self, disk: &Disk) -> Result<Vec<u64>> {
        let sealed = disk.firsts.split_last().map_or(&[][..], |(_, sealed)| sealed);
        let mut due = Vec::new();
        for &first in sealed.iter().filter(|&&first| disk.log.join(segment::file_name(first)).exists()) {
            if let Some(before) = self.before
                && end_ms(&disk.log, first)? / 1000 >= before
            {
                break;
            }
            due.push(first);
        }
        Ok(due)
    }
}

/// The time of a segment's last entry.
fn end_ms(log: &Path, first: u64) -> Result<u64> {
    let (mut piece, mut last) = (Piece::open(log, first, false)?, None);
    while let Some(mut commit) = piece.read()? {
        last = commit.leaves.pop().and_then(|leaf| leaf.entry);
    }
    let entry = Entry::from_bytes(&last.unwrap_or_default()).map_err(|cause| disk::damaged(&piece.path, cause))?;
    Ok(entry.time_ms)
}

fn check_log(archive: &Path, disk: &Disk) -> Result<()> {
    let Some(&first) = disk::firsts(archive)?.first() else { return Ok(()) };
    let found = Piece::open(archive, first, false)?.header.log_id;
    let other = || format!("{} holds the log {found}; name another folder", files::name(archive));
    if found == disk.log_id { Ok(()) } else { Err(Failure::new("FILE_EXISTS", other())) }
}

/// A copy that an earlier run left is written again, since that run may have died before its sync.
fn store(original: &Path, content: &[u8], copy: &Path) -> Result<()> {
    let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    if identity(copy) == identity(original) {
        return Err(Failure::usage(format_args!("{} is the daemon's own file, and not a copy", files::name(copy))));
    }
    if copy.exists() && files::read(copy, MAX_FILE_BYTES)? != content {
        let advice = "It may be of another history: keep it, and name another folder";
        return Err(Failure::new(
            "FILE_EXISTS",
            format_args!("{} differs from the ledger's. {advice}", files::name(copy)),
        ));
    }
    copy::write(copy, content)
}
