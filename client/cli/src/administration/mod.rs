//! `admin`: what the holder of a node's administrator key does from outside it.

mod guest;
mod sign;

use std::path::{Path, PathBuf};

use ca2ad_admin::{MAX_SECRET_BYTES, document};
use ca2ad_api::v1;
use ca2ad_profile::json;
use clap::{Args, Subcommand};
use guest::{GuestArgs, ask};
use serde_json::json;
pub use sign::describe;
use zeroize::Zeroizing;

use crate::{
    admin::Rotate,
    export,
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    ledger::source::Source,
    output::{self, Output},
    root, show, status, values,
};

#[derive(Subcommand)]
pub enum Verb {
    /// Make an administrator's key and print its public half
    New {
        /// Where to write it, as PKCS#8 PEM with mode 0600; never overwritten
        file: PathBuf,
    },
    Sign(Box<sign::Sign>),
    /// Show a guest's keys, chains, serials, settings and warnings
    Status(GuestArgs),
    /// Deliver a signed document
    Apply {
        #[command(flatten)]
        guest: GuestArgs,
        /// The document, or - for standard input
        file: PathBuf,
    },
    Secret(Secret),
    /// Write a guest's whole ledger as a bundle
    Export {
        #[command(flatten)]
        guest: GuestArgs,
        /// A new file for the bundle
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Replace an agent's identity key for good, which ends its chains
    #[group(skip)]
    Rotate {
        #[command(flatten)]
        guest: GuestArgs,
        #[command(flatten)]
        rotate: Rotate,
    },
    Evidence(Evidence),
}

/// Deliver a secret for the agent that --agent names, to last until the daemon stops
#[derive(Args)]
pub struct Secret {
    #[command(flatten)]
    guest: GuestArgs,
    /// The name by which the agent reads it
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    name: String,
    /// Its value, byte for byte, or - for standard input
    #[arg(long, value_name = "FILE")]
    file: PathBuf,
}

/// Save a fresh report or quote of a guest
#[derive(Args)]
pub struct Evidence {
    #[command(flatten)]
    guest: GuestArgs,
    /// Where to write it, as raw bytes
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Where to write the collateral that came with it
    #[arg(long, value_name = "FILE")]
    collateral_out: Option<PathBuf>,
    /// TDX: where to write the event log that came with it
    #[arg(long, value_name = "FILE")]
    event_log_out: Option<PathBuf>,
}

impl Verb {
    /// `agent` is the global flag's, and may be empty.
    pub async fn run(self, agent: &str, out: Output) -> Result<()> {
        match self {
            Self::New { file } => root::Verb::New { file }.run(out),
            Self::Sign(sign) => sign.run(out),
            Self::Status(guest) => {
                let guest = guest.open()?;
                status::print(guest.status()?, guest.origin(), agent, out)
            }
            Self::Apply { guest, file } => apply(&guest, &file, out),
            Self::Secret(secret) => secret.run(agent, out),
            Self::Export { guest, out: path } => export(&guest, &path, out).await,
            Self::Rotate { guest, rotate } => {
                let guest = guest.open()?;
                rotate.run_with(&guest.status()?, async |request| ask!(guest, RotateIdentity(request)), out).await
            }
            Self::Evidence(evidence) => evidence.run(out),
        }
    }
}

fn apply(guest: &GuestArgs, file: &Path, out: Output) -> Result<()> {
    guest.check_other_input(file)?;
    let invalid = |message| Failure::new("INVALID_DOCUMENT", message).context(files::name(file));
    let document =
        json::to_bytes(&json::parse_file(&files::read_document(file)?).map_err(|error| invalid(error.message))?);
    if document.len() > document::MAX_BYTES {
        return Err(invalid(format!("it is over the limit of {} bytes", document::MAX_BYTES)));
    }
    let (entry_index, doubt) = if guest.has_key() {
        (ask!(guest.open()?, ApplyDocument(v1::ApplyDocumentRequest { document }))?.entry_index, "")
    } else {
        (guest.gateway()?.deliver(&document)?, ", on the gateway's word")
    };
    out.print(format_args!("Applied as entry {entry_index}{doubt}."), &json!({"entry_index": entry_index}))
}

async fn export(guest: &GuestArgs, path: &Path, out: Output) -> Result<()> {
    let (to, guest) = (new_file(path)?, guest.open()?);
    let checkpoint = guest.status()?.checkpoint.ok_or_else(|| guest::unexpected("it has no checkpoint"))?;
    let read = |request| Ok(ask!(guest, ReadEntries(request))?.entries);
    let source = Source::of_guest(guest.log_id(), checkpoint, &read);
    export::write(&source, None, to, Some(path)).await?.report(&source, true, out)
}

impl Secret {
    fn run(self, agent: &str, out: Output) -> Result<()> {
        if agent.is_empty() {
            return Err(Failure::usage("say whose secret it is with --agent"));
        }
        self.guest.check_other_input(&self.file)?;
        // Room for all of it, so that growing leaves no copy behind.
        let mut value = Zeroizing::new(Vec::with_capacity(2 * MAX_SECRET_BYTES));
        files::read_into(&self.file, MAX_SECRET_BYTES, &mut value)?;
        if value.is_empty() {
            return Err(Failure::new("FILE_ERROR", format_args!("{} is empty", files::name(&self.file))));
        }
        let guest = self.guest.open()?;
        let (name, bytes) = (self.name, value.len());
        let request = v1::DeliverSecretRequest { agent: agent.to_owned(), name: name.clone(), value: value.to_vec() };
        let entry_index = ask!(guest, DeliverSecret(request))?.entry_index;
        let text = format!("Delivered {name} to {}: {}.", show::clean(agent), show::count(bytes, "byte"));
        out.print(text, &json!({"agent": agent, "name": name, "bytes": bytes, "entry_index": entry_index}))
    }
}

impl Evidence {
    fn run(self, out: Output) -> Result<()> {
        let to = new_file(&self.out)?;
        let collateral_to = self.collateral_out.as_deref().map(new_file).transpose()?;
        let event_log_to = self.event_log_out.as_deref().map(new_file).transpose()?;
        let own = self.guest.open()?.into_evidence()?;
        to.write(&own.raw)?;
        collateral_to.map_or(Ok(()), |to| to.write(&own.collateral.to_bytes()))?;
        match (event_log_to, &own.event_log) {
            (Some(to), Some(log)) => to.write(log)?,
            (Some(_), None) => output::warn("the guest sent no event log, so none was written"),
            (None, _) => {}
        }
        let text = format_args!("Saved the guest's {} evidence to {}.", own.platform, files::name(&self.out));
        out.print(text, &json!({"platform": own.platform}))
    }
}

fn new_file(path: &Path) -> Result<Destination> {
    if files::is_standard(path) {
        return Err(Failure::usage("this goes to a file, and not to standard output"));
    }
    Destination::new(Some(path), PUBLIC)
}
