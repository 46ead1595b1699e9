//! The agent's signed Agent Card, and checks of other agents' cards.

use std::path::PathBuf;

use ca2ad_a2a::card::{self, CardError, MAX_CARD_BYTES, MAX_KEY_FILE_BYTES, PinnedKey};
use ca2ad_profile::{crypto::PublicKey, json, text::quoted};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files,
    output::{self, Output},
    values,
};

/// Print the agent's signed Agent Card, or verify another's
#[derive(Args)]
pub struct Card {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// Check a card's signature, and print only what it covers
    Verify {
        /// The card, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        trust: Trust,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Trust {
    /// Under this Ed25519 identity key, with no daemon
    #[arg(long, value_name = "KEY", value_parser = values::key)]
    key: Option<PublicKey>,
    /// Under the keys of this JWK or JWK Set, with no daemon
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// Under the keys that the daemon's config pins for this peer
    #[arg(long, value_name = "NAME")]
    peer: Option<String>,
}

impl Card {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let Some(Verb::Verify { file, trust }) = self.verb else {
            let card = json::parse_file(&daemon.agent().await?.card().await?)?;
            return out.print(output::pretty(&card).trim_end(), &card);
        };
        let card = files::read(&file, MAX_CARD_BYTES)?;
        let (payload, form, unsigned) = match trust.peer {
            Some(peer) => {
                let verified = daemon.agent().await?.verify_card(&peer, card).await?;
                (json::parse_file(&verified.payload)?, verified.form, verified.unsigned_members)
            }
            None => {
                let keys = trust.keys.map_or_else(|| Ok(Vec::from_iter(trust.key.map(PinnedKey::from))), read_keys)?;
                let verified =
                    card::verify(&card, &keys).map_err(|cause| invalid(cause).context(files::name(&file)))?;
                (verified.content, verified.form.name().to_owned(), verified.unsigned_members)
            }
        };
        if !out.json && !unsigned.is_empty() {
            let names: Vec<_> = unsigned.iter().map(|name| quoted(name)).collect();
            output::warn(format_args!("the signature does not cover {}", names.join(", ")));
        }
        let result = json!({"verified": true, "form": form, "unsigned_members": unsigned, "payload": payload});
        out.print(output::pretty(&payload).trim_end(), &result)
    }
}

fn read_keys(path: PathBuf) -> Result<Vec<PinnedKey>> {
    let keys = PinnedKey::from_file(&files::read(&path, MAX_KEY_FILE_BYTES)?);
    keys.map_err(|cause| Failure::new("INVALID_KEY", cause).context(files::name(&path)))
}

fn invalid(cause: CardError) -> Failure {
    Failure::new("INVALID_CARD", cause)
}
