//! `ledger backup`. Each run builds a whole state folder, sharing unchanged files with the last run by hard links,
//! and takes its place by the renaming of one link.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use ca2ad_ledger::{checkpoint, segment};
use ca2ad_profile::crypto::random_id;
use clap::Args;

use super::{
    copy::{self, Keys},
    disk::{self, CURRENT, Disk},
    manifest::Manifest,
    verify::{self, Verified},
};
use crate::{
    failure::{Failure, Result},
    files,
    output::Output,
    show,
};

const RUN: &str = "run-";
/// An archive of the segments that the node has archived since an earlier run.
const ARCHIVED: &str = "archived";
/// The same for a segment that grew after the last run, of which that run had only the start.
const ARCHIVED_IN_PART: &str = "archived-in-part";

/// Copy the ledger and the wrapped keys, while the daemon serves or not; a second run adds what is new
#[derive(Args)]
pub struct Backup {
    /// The daemon's state folder
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// A new or empty folder, or an earlier backup of this ledger
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

impl Backup {
    pub fn run(self, out: Output) -> Result<()> {
        let (source, keys) = copy::moment(&self.state_dir)?;
        let is_ours = |name: &str| [CURRENT, ARCHIVED, ARCHIVED_IN_PART].contains(&name) || is_run(name);
        let _lock = copy::claim(&self.to, &self.state_dir, "a backup", is_ours)?;
        let (name, last) = (format!("{RUN}{}", random_id()), self.last_run()?);
        let made = self.make(&name, &source, &keys, last.as_deref());
        drop(source);
        let swept = self.last_run().and_then(|last| self.sweep(last));
        let (verified, copied) = made?;
        swept?;
        let (mut block, mut json) = verified.describe("Backed up and verified");
        block.row("copied", show::count(copied, "byte"));
        if !keys.is_empty() {
            block.row("state key", "not in the backup: keep the one that is in use now, apart from it");
        }
        json["copied_bytes"] = copied.into();
        out.print(block, &json)
    }

    /// A finished run counts even if its link is gone, as after a copy that left out links.
    fn last_run(&self) -> Result<Option<PathBuf>> {
        let linked = Some(disk::state_folder(&self.to)?).filter(|linked| *linked != self.to);
        Ok(linked.or(self.runs()?.find(|run| Manifest::is_in(run))))
    }

    fn runs(&self) -> Result<impl Iterator<Item = PathBuf>> {
        Ok(copy::names(&self.to)?.into_iter().filter(|name| is_run(name)).map(|name| self.to.join(name)))
    }

    fn make(&self, name: &str, source: &Disk, keys: &Keys, last: Option<&Path>) -> Result<(Verified, u64)> {
        let run = self.to.join(name);
        let held = last.map(Manifest::read).transpose()?;
        let copied = fill(&run, source, keys, last)?;
        let checked = Disk::open(&run).and_then(|copy| {
            if copy.note != source.note {
                return Err(disk::damaged(&source.log, "it changed while it was copied"));
            }
            let verified = Verified::disk(&copy, &[])?;
            self.check_extends(&copy, held.as_ref()).map(|()| verified)
        });
        // The copy mixes files of the source and of the last run, so find out which is at fault.
        let verified = checked.or_else(|failure| {
            Verified::disk(source, &[])?;
            self.check_extends(source, held.as_ref())?;
            last.map(|last| Verified::disk(&Disk::open(last)?, &[])).transpose()?;
            Err(failure)
        })?;
        if let Some(last) = last {
            self.keep_archived(&last.join("log"), &run.join("log"), &verified)?;
        }
        Manifest::of(source, keys).write(&run)?;
        let (draft, current) = (run.join(CURRENT), self.to.join(CURRENT));
        symlink(name, &draft).and_then(|()| copy::rename(&draft, &current)).map_err(files::fault("write", &current))?;
        Ok((verified, copied))
    }

    fn check_extends(&self, log: &Disk, held: Option<&Manifest>) -> Result<()> {
        let Some(held) = held else { return Ok(()) };
        let (size, root) = checkpoint::read_unverified(&held.checkpoint, held.log_id)
            .map_err(|cause| disk::damaged(&self.to.join(CURRENT), cause))?;
        let why = match log.root_at(size)? {
            _ if log.log_id != held.log_id => format!("that is of the log {}", held.log_id),
            Some(found) if found == root => return Ok(()),
            Some(_) => format!("their first {size} entries differ"),
            None => format!("that has {size} entries, and the ledger has {}", log.size),
        };
        let (to, advice) = (files::name(&self.to), "The backup is unchanged: keep it, and name a new folder");
        Err(Failure::new(
            "BACKUP_DIVERGED",
            format_args!("the ledger does not extend the backup in {to}: {why}. {advice}"),
        ))
    }

    /// The node's archive would otherwise become the only copy of those segments.
    fn keep_archived(&self, last: &Path, run: &Path, verified: &Verified) -> Result<()> {
        for first in disk::firsts(last)? {
            let name = segment::file_name(first);
            if !last.join(&name).exists() || run.join(&name).exists() {
                continue;
            }
            let is_whole = verified.is_archived_file(first, &last.join(&name))?;
            let archive = self.to.join(if is_whole { ARCHIVED } else { ARCHIVED_IN_PART });
            let kept = archive.join("log").join(&name);
            if !kept.exists() {
                copy::make_dir(&archive).and_then(|()| copy::make_dir(&archive.join("log")))?;
                link(&last.join(&name), &kept)?;
            }
        }
        Ok(())
    }

    fn sweep(&self, kept: Option<PathBuf>) -> Result<()> {
        for run in self.runs()?.filter(|run| run.file_name() != kept.as_deref().and_then(Path::file_name)) {
            // A run that was cut short may have no log.
            let _unread = copy::without_readers(&run.join("log")).ok();
            fs::remove_dir_all(&run).map_err(files::fault("remove", &run))?;
        }
        Ok(())
    }
}

/// Returns how many bytes of log had to be copied.
fn fill(run: &Path, source: &Disk, keys: &Keys, last: Option<&Path>) -> Result<u64> {
    let log = run.join("log");
    copy::make_dir(run).and_then(|()| copy::make_dir(&log))?;
    let (parts, mut copied) = (source.files()?, 0);
    let progress = verify::progress("Copying", parts.len() as u64, "files");
    for (number, (name, length)) in parts.iter().enumerate() {
        let is_same =
            |old: &PathBuf| number + 1 < parts.len() && fs::metadata(old).is_ok_and(|old| old.len() == *length);
        match last.map(|last| last.join("log").join(name)).filter(is_same) {
            Some(old) => link(&old, &log.join(name))?,
            None => {
                copy::file(&source.log.join(name), *length, &log.join(name))?;
                copied += length;
            }
        }
        progress.inc(1);
    }
    keys.iter().try_for_each(|(name, bytes)| copy::write(&run.join(name), bytes))?;
    Ok(copied)
}

fn link(old: &Path, new: &Path) -> Result<()> {
    fs::hard_link(old, new).and_then(|()| copy::sync_parent(new)).map_err(files::fault("make the hard link", new))
}

/// Strict, because these are deleted.
fn is_run(name: &str) -> bool {
    name.strip_prefix(RUN).and_then(ca2ad_profile::text::from_hex::<16>).is_some()
}
