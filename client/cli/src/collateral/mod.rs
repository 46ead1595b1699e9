//! `collateral` and `evidence`. The daemon opens no connection, so we bring it what the vendors publish.

mod cache;
mod fetch;
mod http;
mod sources;

use std::path::PathBuf;

use ca2ad_api::v1::{AddCollateralRequest, CollateralItem, GetEvidenceRequest};
use ca2ad_evidence::{Collateral, Evidence, Platform, limits};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files::{self, Destination, PUBLIC},
    output::Output,
    show::{self, BOLD, GREEN, RED, clean, paint},
    status,
};

#[derive(Subcommand)]
pub enum Verb {
    Fetch(Box<fetch::Fetch>),
    /// Give the daemon collateral from files
    Add {
        /// Collateral as JSON, or certificates and CRLs as DER, PEM or hex
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// List what the daemon holds, and when each item expires
    List,
}

/// Save the report or quote that the daemon made at its start
#[derive(Args)]
pub struct SaveEvidence {
    /// Where to write it, as raw bytes
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Where to write the collateral that the daemon has for it
    #[arg(long, value_name = "FILE")]
    collateral_out: Option<PathBuf>,
}

/// A report or a quote, and the unchecked collateral that is at hand.
pub struct Subject {
    pub platform: Platform,
    pub raw: Vec<u8>,
    pub event_log: Option<Vec<u8>>,
    pub collateral: Collateral,
}

impl Verb {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        match self {
            Self::Fetch(args) => args.run(daemon, out).await,
            Self::Add { files } => {
                let (text, json) = add(daemon, &read(&files)?).await?;
                out.print(text, &json)
            }
            Self::List => {
                let status = status::fetch(daemon).await?;
                out.print(listing(&status.collateral, status.now), &json!({"collateral": to_json(&status.collateral)}))
            }
        }
    }
}

impl SaveEvidence {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        if files::is_standard(&self.out) || self.collateral_out.as_deref().is_some_and(files::is_standard) {
            return Err(Failure::usage("evidence goes to files, and not to standard output"));
        }
        let to = Destination::new(Some(&self.out), PUBLIC)?;
        let collateral_to = self.collateral_out.map(|path| Destination::new(Some(&path), PUBLIC)).transpose()?;
        let own = Subject::of_daemon(daemon).await?;
        to.write(&own.raw)?;
        collateral_to.map_or(Ok(()), |to| to.write(&own.collateral.for_evidence(&own.evidence()).to_bytes()))?;
        let text = format_args!("Saved the daemon's {} evidence to {}.", own.platform, files::name(&self.out));
        out.print(text, &json!({"platform": own.platform}))
    }
}

impl Subject {
    pub async fn of_daemon(daemon: &Daemon) -> Result<Self> {
        let answer = daemon.node().await?.get_evidence(GetEvidenceRequest {}).await;
        let answer = answer.map_err(daemon.failure())?.into_inner();
        if answer.platform.is_empty() {
            let message = "the daemon is in software mode, and has no evidence of its own";
            return Err(Failure::new("ATTESTATION_UNAVAILABLE", message));
        }
        Ok(Self {
            platform: answer.platform.parse()?,
            raw: answer.evidence,
            event_log: Some(answer.event_log).filter(|log| !log.is_empty()),
            collateral: Collateral::from_bytes(&answer.collateral)?,
        })
    }

    pub fn evidence(&self) -> Evidence<'_> {
        Evidence { platform: self.platform, raw: &self.raw, event_log: self.event_log.as_deref() }
    }
}

/// All as one set, so that an issuer may come in a later file than what it signed.
pub fn read(paths: &[PathBuf]) -> Result<Collateral> {
    let mut all = Collateral::default();
    for path in paths {
        let one = Collateral::from_file(&files::read(path, limits::COLLATERAL_BYTES)?);
        all.merge(one.map_err(|refusal| Failure::new("INVALID_COLLATERAL", refusal).context(files::name(path)))?);
    }
    Ok(all)
}

/// Returns what to print.
pub async fn add(daemon: &Daemon, collateral: &Collateral) -> Result<(String, Value)> {
    let request = AddCollateralRequest { collateral: collateral.to_bytes() };
    let answer = daemon.node().await?.add_collateral(request).await.map_err(daemon.failure())?.into_inner();
    let news = if answer.changed { "The daemon took new collateral." } else { "Nothing was new to the daemon." };
    let text = format!("{news}\n\n{}", listing(&answer.collateral, show::now()));
    Ok((text, json!({"changed": answer.changed, "collateral": to_json(&answer.collateral)})))
}

pub fn listing(items: &[CollateralItem], now: u64) -> String {
    let line = |item: &CollateralItem| {
        let tense = if item.expires_at < now { paint(RED, "expired") } else { paint(GREEN, "expires") };
        format!("\n  {tense} {:<36} {}", show::when(item.expires_at, now), clean(&item.name))
    };
    let lines: String = items.iter().map(line).collect();
    paint(BOLD, "Collateral") + if items.is_empty() { "\n  none" } else { &lines }
}

pub fn to_json(items: &[CollateralItem]) -> Value {
    items.iter().map(|item| json!({"name": item.name, "expires_at": item.expires_at})).collect()
}
