//! `ledger restore`: a verified backup becomes a state folder.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
};

use clap::Args;

use super::{
    copy,
    verify::{self, Verified},
};
use crate::{
    failure::Result,
    files,
    output::{self, Output},
};

/// Verify a backup and make a state folder of it
#[derive(Args)]
pub struct Restore {
    /// A backup, or a copy of a state folder
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// A new or empty folder; the files get its owner
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
}

impl Restore {
    pub fn run(self, out: Output) -> Result<()> {
        let (backup, keys) = copy::moment(&self.from)?;
        let verified = Verified::disk(&backup, &[])?;
        let dir = &self.state_dir;
        let lock = copy::claim(dir, &self.from, "empty", |_| false)?;
        let owner = lock.metadata().map_err(files::fault("read", dir))?;
        let hand_over = |path: &Path| {
            let is_theirs = fs::metadata(path).is_ok_and(|made| made.uid() == owner.uid());
            let changed = if is_theirs { Ok(()) } else { chown(path, Some(owner.uid()), Some(owner.gid())) };
            changed.map_err(files::fault("set the owner of", path))
        };

        // Keys without their log stop a start, so a restore that is cut short cannot pass for a new node.
        for (name, bytes) in &keys {
            copy::write(&dir.join(name), bytes).and_then(|()| hand_over(&dir.join(name)))?;
        }
        let (draft, log) = (dir.join("log.new"), dir.join("log"));
        copy::make_dir(&draft).and_then(|()| hand_over(&draft))?;
        let parts = backup.files()?;
        for (name, length) in verify::progress("Copying", parts.len() as u64, "files").wrap_iter(parts.iter()) {
            copy::file(&backup.log.join(name), *length, &draft.join(name))
                .and_then(|()| hand_over(&draft.join(name)))?;
        }
        copy::rename(&draft, &log).map_err(files::fault("write", &log))?;

        output::warn(format_args!(
            "if the ledger ever had more than these {} entries, starting on this folder is a rollback. The node forgets \
             later revocations, and a peer that holds a later receipt can prove the loss. See \"Restore\" in \
             docs/upkeep.md",
            backup.size
        ));
        if keys.is_empty() {
            output::warn("there was no keys.json to restore; a node that had a state key will not start without it");
        }
        let (mut block, mut json) = verified.describe("Restored");
        block.row("owner", format_args!("uid {}, which must be the daemon's; nobody else can read it", owner.uid()));
        json["uid"] = owner.uid().into();
        out.print(block, &json)
    }
}
