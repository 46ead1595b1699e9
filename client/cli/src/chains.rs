//! The chains that an agent holds and passes on.

use std::{path::PathBuf, time::Duration};

use ca2ad_client::{Authority, Delegation};
use ca2ad_profile::{crypto::Digest, json};
use clap::{Args, builder::NonEmptyStringValueParser};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    daemon::Daemon,
    failure::Result,
    files::{self, Destination, PUBLIC},
    output::{self, Output},
    show::{self, Block},
    values,
};

const EXPIRY_WARNING_SECONDS: u64 = 24 * 3600;

/// Give the agent a chain whose last subject is its identity key
#[derive(Args)]
pub struct Install {
    /// The chain, or - for standard input
    file: PathBuf,
}

/// Have the agent forget a chain, which stays valid until it expires or is revoked
#[derive(Args)]
pub struct Uninstall {
    /// As `ca2actl chains` shows it
    #[arg(value_parser = values::digest)]
    digest: Digest,
}

/// Pass part of the agent's authority on, within the bounds of the daemon's config
#[derive(Args)]
pub struct Delegate {
    /// An identity key, or the name of a pinned peer
    #[arg(long, value_name = "KEY|PEER", value_parser = NonEmptyStringValueParser::new())]
    to: String,
    /// The capabilities, as read,write
    #[arg(long, value_name = "LIST", required = true, value_delimiter = ',', value_parser = values::capability)]
    scope: Vec<String>,
    /// How long it lasts, as 15m or 30d [default: the longest that the config allows]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    lifetime: Option<Duration>,
    /// The installed chain to extend [default: the one that fits and lasts longest]
    #[arg(long, value_name = "DIGEST", value_parser = values::digest)]
    from: Option<Digest>,
    /// A new file for the chain [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Install {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let bytes = files::read_document(&self.file)?;
        let chain = daemon.agent().await?.install_chain(bytes).await.map_err(files::blame(&self.file))?;
        let (view, now) = (ChainView::from(chain), show::now());
        out.print(view.block("Installed", now), &view.to_json(now))?;
        view.warn(now);
        Ok(())
    }
}

impl Uninstall {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        daemon.agent().await?.uninstall_chain(&self.digest.to_string()).await?;
        let text = format_args!("Uninstalled {}. It stays valid until it expires or is revoked.", self.digest);
        out.print(text, &json!({"digest": self.digest}))
    }
}

pub async fn list(daemon: &Daemon, out: Output) -> Result<()> {
    let agent = daemon.agent().await?.describe().await?;
    let view = |installed: ca2ad_client::InstalledChain| ChainView {
        problem: installed.problem,
        ..ChainView::from(installed.chain)
    };
    let (views, now) = (agent.chains.into_iter().map(view).collect::<Vec<_>>(), show::now());
    let mut blocks: Vec<_> = views.iter().map(|view| view.block("Chain", now).to_string()).collect();
    if blocks.is_empty() {
        blocks.push(format!("{} has no chains. `ca2actl install` adds one.", show::clean(&agent.name)));
    }
    let chains: Vec<_> = views.iter().map(|view| view.to_json(now)).collect();
    out.print(blocks.join("\n\n"), &json!({"agent": agent.name, "chains": chains}))?;
    views.iter().for_each(|view| view.warn(now));
    Ok(())
}

impl Delegate {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let mut delegation = match values::key(&self.to) {
            Ok(key) => Delegation::to_key(key.to_string(), self.scope),
            Err(_) => Delegation::to_peer(self.to, self.scope),
        };
        if let Some(lifetime) = self.lifetime {
            delegation = delegation.lifetime(lifetime);
        }
        if let Some(digest) = self.from {
            delegation = delegation.under(Authority::Installed(digest.to_string()));
        }
        let to = Destination::new(self.out.as_deref(), PUBLIC)?;
        let chain = daemon.agent().await?.delegate(delegation).await?;
        let document = json::parse_file(&chain.json)?;
        let (view, now) = (ChainView::from(chain), show::now());
        out.document(to, &document, view.block("Delegated", now), &view.to_json(now))?;

        // A short credential is what was asked for. What needs attention is the end of the chain above it.
        let parent_end = view.credentials.iter().rev().skip(1).filter_map(|credential| credential.not_after).min();
        let horizon = EXPIRY_WARNING_SECONDS.max(self.lifetime.map_or(0, |lifetime| lifetime.as_secs()));
        if let Some(end) = parent_end.filter(|end| end.saturating_sub(now) < horizon) {
            output::warn(format_args!("the agent's own chain expires {}, and this one with it", show::when(end, now)));
        }
        Ok(())
    }
}

/// A chain as every verb shows it.
#[derive(Serialize)]
pub struct ChainView {
    pub digest: String,
    credentials: Vec<CredentialView>,
    /// Why an installed chain cannot be used now.
    pub problem: Option<String>,
}

#[derive(Serialize)]
struct CredentialView {
    id: String,
    digest: String,
    issuer: String,
    subject: String,
    scope: Vec<String>,
    not_before: Option<u64>,
    not_after: Option<u64>,
}

impl ChainView {
    pub fn block(&self, heading: &str, now: u64) -> Block {
        let mut block = Block::new(format_args!("{heading} {}", self.digest));
        if let (Some(first), Some(leaf)) = (self.credentials.first(), self.credentials.last()) {
            block.row("root", &first.issuer).row("subject", &leaf.subject).row("scope", show::list(&leaf.scope));
            block.row("credential", format_args!("{} (hop {})", leaf.digest, self.credentials.len() - 1));
        }
        if let Some(start) = self.starts_at().filter(|&start| start > now) {
            block.row("starts", show::when(start, now));
        }
        block.row("expires", self.expiry(now));
        if let Some(problem) = &self.problem {
            block.row("unusable", show::paint(show::RED, show::clean(problem)));
        }
        block
    }

    pub fn line(&self, now: u64) -> String {
        let scope = show::list(self.credentials.last().iter().flat_map(|leaf| &leaf.scope));
        let state = match &self.problem {
            Some(problem) => show::paint(show::RED, show::clean(problem)),
            None => format!("expires {}", self.expiry(now)),
        };
        format!("{}  {scope}  {state}", show::short(&self.digest))
    }

    pub fn to_json(&self, now: u64) -> Value {
        let mut value = json::to_value(self);
        value["expires_at"] = self.expires_at().into();
        value["expires_soon"] = self.expires_soon(now).into();
        value
    }

    fn warn(&self, now: u64) {
        let name = show::short(&self.digest);
        if let Some(problem) = &self.problem {
            output::warn(format_args!("the chain {name} cannot be used now: {}", show::clean(problem)));
        } else if self.expires_soon(now) {
            output::warn(format_args!("the chain {name} expires {}", self.expiry(now)));
        }
    }

    fn starts_at(&self) -> Option<u64> {
        self.credentials.iter().filter_map(|credential| credential.not_before).max()
    }

    fn expires_at(&self) -> Option<u64> {
        self.credentials.iter().filter_map(|credential| credential.not_after).min()
    }

    fn expires_soon(&self, now: u64) -> bool {
        self.expires_at().is_some_and(|end| end.saturating_sub(now) < EXPIRY_WARNING_SECONDS)
    }

    fn expiry(&self, now: u64) -> String {
        self.expires_at().map_or_else(|| "never".to_owned(), |end| show::when(end, now))
    }
}

/// The client's type and the generated one have the same members.
macro_rules! view_of {
    ($($chain:ty),*) => {$(
        impl From<$chain> for ChainView {
            fn from(chain: $chain) -> Self {
                let credentials = chain.credentials.into_iter().map(|credential| CredentialView {
                    id: credential.id,
                    digest: credential.digest,
                    issuer: credential.issuer,
                    subject: credential.subject,
                    scope: credential.scope,
                    not_before: credential.not_before,
                    not_after: credential.not_after,
                });
                Self { digest: chain.digest, credentials: credentials.collect(), problem: None }
            }
        }
    )*};
}
view_of!(ca2ad_client::Chain, ca2ad_api::v1::Chain);

impl From<&ca2ad_profile::chain::Chain> for ChainView {
    fn from(chain: &ca2ad_profile::chain::Chain) -> Self {
        let credentials = chain.credentials().iter().map(|credential| {
            let body = credential.body();
            CredentialView {
                id: body.credential_id.clone(),
                digest: credential.digest().to_string(),
                issuer: body.issuer.to_string(),
                subject: body.subject.to_string(),
                scope: body.scope.iter().cloned().collect(),
                not_before: body.not_before,
                not_after: body.not_after,
            }
        });
        Self { digest: chain.digest().to_string(), credentials: credentials.collect(), problem: None }
    }
}
