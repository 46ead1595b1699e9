//! Taking authority back, and telling other nodes.

use std::{collections::BTreeMap, path::PathBuf};

use ca2ad_profile::{
    Code,
    crypto::Digest,
    json, limits,
    revocation::{Snapshot, Statement},
};
use clap::Args;
use serde_json::json;

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    output::{self, Output},
    show::{self, Block},
    values,
};

/// Revoke a credential that the agent issued, or one below it; nothing undoes this
#[derive(Args)]
pub struct Revoke {
    #[command(flatten)]
    target: Target,
    /// A new file for the statement [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// Revoke this chain's last credential; - for standard input
    #[arg(long, value_name = "FILE")]
    chain: Option<PathBuf>,
    /// Revoke the credential with this digest, as `ca2actl delegate` showed it
    #[arg(long, value_name = "DIGEST", value_parser = values::digest)]
    credential: Option<Digest>,
}

/// Enforce revocations that others signed, for every agent of the node
#[derive(Args)]
pub struct Import {
    /// A statement or a snapshot, or - for standard input
    file: PathBuf,
}

/// Gather statements into a snapshot that claims to be complete as of now, offline
#[derive(Args)]
pub struct Gather {
    /// Statements and earlier snapshots; with none, the snapshot says that nothing is revoked
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A new file for the snapshot [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Revoke {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let to = Destination::new(self.out.as_deref(), PUBLIC)?;
        let revocation = match (self.target.chain, self.target.credential) {
            (Some(file), _) => {
                let chain = files::read_document(&file)?;
                daemon.agent().await?.revoke_leaf(chain).await.map_err(files::blame(&file))?
            }
            (None, Some(digest)) => daemon.agent().await?.revoke_credential(&digest.to_string()).await?,
            (None, None) => unreachable!("clap requires one of them"),
        };
        let statement = Statement::from_value(&json::parse_file(&revocation.statement)?)?;
        let mut block = Block::new("Revoked on this node");
        block.row("credential", statement.revoked_digest());
        block.row("next", "run `ca2actl import-revocations` on every other node");
        hand_over(&statement, to, block, out)
    }
}

pub fn hand_over(statement: &Statement, to: Destination, summary: Block, out: Output) -> Result<()> {
    let json = json!({"credential_digest": statement.revoked_digest(), "revoker": statement.revoker()});
    out.document(to, &json::to_value(statement), summary, &json)
}

impl Import {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let bytes = files::read_document(&self.file)?;
        let added = daemon.agent().await?.import_revocations(bytes).await.map_err(files::blame(&self.file))?;
        out.print(format_args!("Imported {}.", show::count(added, "new revocation")), &json!({"added": added}))
    }
}

impl Gather {
    pub fn run(self, out: Output) -> Result<()> {
        let mut earliest = BTreeMap::<_, Statement>::new();
        for file in &self.files {
            for statement in read(&files::read_document(file)?).map_err(files::blame(file))?.0 {
                let key = (statement.revoked_digest(), statement.revoker());
                if earliest.get(&key).is_none_or(|known| statement.issued_at() < known.issued_at()) {
                    earliest.insert(key, statement);
                }
            }
        }
        let snapshot = Snapshot { as_of: show::now(), revocations: earliest.into_values().collect() };
        let (document, count) = (json::to_value(&snapshot), snapshot.revocations.len());
        if output::pretty(&document).len() > limits::MESSAGE_BYTES {
            let message = format_args!("{count} statements are over a snapshot's {} bytes", limits::MESSAGE_BYTES);
            return Err(Failure::new("FILE_TOO_LARGE", message));
        }
        let text = format_args!("Gathered {} as of {}.", show::count(count, "revocation"), show::time(snapshot.as_of));
        let to = Destination::new(self.out.as_deref(), PUBLIC)?;
        out.document(to, &document, text, &json!({"as_of": snapshot.as_of, "revocations": count}))
    }
}

/// A statement, or a snapshot's statements and time.
pub fn read(bytes: &[u8]) -> ca2ad_profile::Result<(Vec<Statement>, Option<u64>)> {
    let document = json::parse_file(bytes).map_err(|error| error.recode(Code::InvalidRevocation))?;
    match document.get("revocations") {
        Some(_) => Snapshot::from_value(&document).map(|snapshot| (snapshot.revocations, Some(snapshot.as_of))),
        None => Ok((vec![Statement::from_value(&document)?], None)),
    }
}
