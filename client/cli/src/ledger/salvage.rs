//! `ledger salvage`: every entry that still passes its checksum, from a log that no longer verifies.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use ca2ad_ledger::{
    entry::{Entry, leaf_hash},
    event::Event,
    segment,
};
use ca2ad_profile::{json, revocation::Statement};
use clap::Args;
use serde_json::json;

use super::{copy, disk, verify};
use crate::{
    failure::Result,
    files::{self, PRIVATE},
    output::Output,
    show::{self, Block},
};

/// Keeps each file well within what one import takes.
const STATEMENTS_PER_FILE: usize = 5000;

/// Save the readable entries and the revocations of a damaged ledger, which stays as it is
#[derive(Args)]
pub struct Salvage {
    /// The damaged state folder, backup or archive
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

impl Salvage {
    pub fn run(self, out: Output) -> Result<()> {
        let log = disk::state_folder(&self.state_dir)?.join("log");
        let names = copy::names(&log)?;
        let _lock = copy::claim(&self.to, &self.state_dir, "empty", |_| false)?;
        let listing = self.to.join("entries.jsonl");
        let file = File::options().write(true).create_new(true).mode(PRIVATE).open(&listing);
        let mut lines = BufWriter::new(file.map_err(files::fault("create", &listing))?);
        let (mut entries, mut seen, mut statements) = (0, BTreeSet::new(), Vec::new());
        for name in verify::progress("Reading", names.len() as u64, "files").wrap_iter(names.iter()) {
            for (byte, bytes) in segment::loose_entries(&files::read(&log.join(name), copy::MAX_FILE_BYTES)?) {
                let line = json!({"file": name, "byte": byte, "hash": leaf_hash(bytes), "entry": String::from_utf8_lossy(bytes)});
                writeln!(lines, "{line}").map_err(files::fault("write", &listing))?;
                entries += 1;
                if let Ok(Entry { event: Event::Revocation(revocation), .. }) = Entry::from_bytes(bytes) {
                    let valid = revocation.statements.iter().flat_map(Statement::from_value);
                    statements.extend(valid.filter(|found| seen.insert((found.revoked_digest(), found.revoker()))));
                }
            }
        }
        lines.flush().and_then(|()| lines.get_ref().sync_all()).map_err(files::fault("write", &listing))?;
        for (number, revocations) in (1..).zip(statements.chunks(STATEMENTS_PER_FILE)) {
            // Some may be lost, so the snapshot claims to be complete as of no time.
            let snapshot = json::to_bytes(&json!({"as_of": 0, "revocations": revocations}));
            copy::write(&self.to.join(format!("revocations-{number}.json")), &snapshot)?;
        }
        let mut block = Block::new(format_args!("Salvaged {}", show::count(entries, "entry")));
        block.row("revocations", statements.len());
        if !statements.is_empty() {
            block.row("next", "give each revocations-N.json to `ca2actl import-revocations`");
        }
        out.print(block, &json!({"entries": entries, "revocations": statements.len()}))
    }
}
