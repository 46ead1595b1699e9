//! Sealed boxes for data outside a task.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_profile::{crypto::BareDigest, limits};
use clap::Args;
use serde_json::json;

use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files::{self, Destination, PRIVATE, PUBLIC},
    output::Output,
    show, values,
};

/// Encrypt data to an agent; the box opens only until that agent's daemon stops
#[derive(Args)]
pub struct Seal {
    #[command(flatten)]
    data: Data,
    /// Seal to this key, which nothing here has attested [default: the agent's own]
    #[arg(long, value_name = "KEY", value_parser = values::hex32)]
    to_channel_key: Option<BareDigest>,
}

/// Decrypt a box that was sealed to the agent
#[derive(Args)]
pub struct Open {
    #[command(flatten)]
    data: Data,
}

#[derive(Args)]
struct Data {
    /// The input, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Text that is not in the box, and must be the same to seal and to open
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    context: String,
    /// A new file for the result [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Seal {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let Data { file, context, out: path } = self.data;
        if reaches_terminal(path.as_deref(), out) {
            return Err(Failure::usage("a box is binary; send it to a pipe or to --out FILE, or use --json"));
        }
        let plaintext = files::read(&file, limits::PAYLOAD_BYTES)?;
        let to = Destination::new(path.as_deref(), PUBLIC)?;
        let agent = daemon.agent().await?;
        let sealed = match self.to_channel_key {
            Some(key) => agent.seal_to_unappraised_key(&key.to_string(), plaintext, context).await?,
            None => agent.seal(plaintext, context).await?,
        };
        deliver("sealed", &sealed, to, out)
    }
}

impl Open {
    pub async fn run(self, daemon: &Daemon, out: Output) -> Result<()> {
        let Data { file, context, out: path } = self.data;
        let sealed = files::read(&file, limits::MESSAGE_BYTES)?;
        let to = Destination::new(path.as_deref(), PRIVATE)?;
        let plaintext = daemon.agent().await?.open(sealed, context).await.map_err(files::blame(&file))?;
        if reaches_terminal(path.as_deref(), out) {
            // Anyone can seal a box, so its content must not act on the terminal.
            return out.say(show::clean_lines(&String::from_utf8_lossy(&plaintext)));
        }
        deliver("plaintext", &plaintext, to, out)
    }
}

pub fn reaches_terminal(file: Option<&Path>, out: Output) -> bool {
    file.is_none_or(files::is_standard) && !out.json && io::stdout().is_terminal()
}

pub fn deliver(member: &str, bytes: &[u8], to: Destination, out: Output) -> Result<()> {
    match (to.is_file(), out.json) {
        (false, false) => to.write(bytes),
        (false, true) => out.print("", &json!({member: STANDARD.encode(bytes)})),
        (true, _) => {
            to.write(bytes)?;
            out.print(format_args!("Wrote {}.", show::count(bytes.len(), "byte")), &json!({"bytes": bytes.len()}))
        }
    }
}
