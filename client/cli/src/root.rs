//! The root of authority: a key in a file, used without a daemon.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use ca2ad_profile::{
    Code,
    chain::Chain,
    credential::Terms,
    crypto::{PublicKey, SecretKey, SigningKey},
    json,
    revocation::Statement,
    text::quoted,
};
use clap::{Args, Subcommand};
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use serde_json::json;
use zeroize::Zeroizing;

use crate::{
    chains::ChainView,
    failure::{Failure, Result},
    files::{self, Destination, PRIVATE, PUBLIC},
    output::{self, Output},
    revocations, show, values,
};

const KEY_FILE_BYTES: usize = 16 << 10;
const PEM_END: &str = "-----END PRIVATE KEY-----";

#[derive(Subcommand)]
pub enum Verb {
    /// Make a root key and print its public half
    New {
        /// Where to write it, as PKCS#8 PEM with mode 0600; never overwritten
        file: PathBuf,
    },
    /// Print the public half of a root key, for `trusted_roots`
    Public {
        /// An Ed25519 key in PKCS#8 PEM, or - for standard input
        file: PathBuf,
    },
    Issue(Issue),
    Revoke(Revoke),
}

/// Start a chain: grant a scope to an agent's identity key
#[derive(Args)]
pub struct Issue {
    /// The root key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The subject, as `ca2actl identity` prints it
    #[arg(long, value_name = "KEY", value_parser = values::key)]
    to: PublicKey,
    /// The capabilities, as read,write
    #[arg(long, value_name = "LIST", required = true, value_delimiter = ',', value_parser = values::capability)]
    scope: Vec<String>,
    /// How long it lasts from its start, as 15m or 30d
    #[arg(long, value_name = "DURATION", required_unless_present = "never_expires", value_parser = values::duration)]
    lifetime: Option<Duration>,
    /// In place of --lifetime: only a revocation ends it
    #[arg(long, conflicts_with = "lifetime")]
    never_expires: bool,
    /// When it starts, as 2030-01-31T12:00:00Z, 2030-01-31 or Unix seconds [default: at once]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    not_before: Option<u64>,
    /// A new file for the chain [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// Sign a revocation of one credential of a chain, which ends those after it too
#[derive(Args)]
pub struct Revoke {
    /// The root key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The chain, or - for standard input
    #[arg(long, value_name = "FILE")]
    chain: PathBuf,
    /// Which credential; 0 is the one that the root issued [default: the last]
    #[arg(long, value_name = "N")]
    hop: Option<usize>,
    /// A new file for the statement [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Verb {
    pub fn run(self, out: Output) -> Result<()> {
        let key = match self {
            Self::New { file } => create_key(&file)?,
            Self::Public { file } => read_key(&file)?,
            Self::Issue(issue) => return issue.run(out),
            Self::Revoke(revoke) => return revoke.run(out),
        };
        out.print(key.public(), &json!({"public_key": key.public()}))
    }
}

impl Issue {
    fn run(self, out: Output) -> Result<()> {
        let now = show::now();
        let not_after = self.lifetime.map(|lifetime| self.not_before.unwrap_or(now) + lifetime.as_secs());
        if let Some(end) = not_after.filter(|&end| end < now) {
            output::warn(format_args!("the chain has expired already, at {}", show::time(end)));
        }
        for joined in self.scope.iter().filter(|name| name.contains([' ', ';'])) {
            output::warn(format_args!("{} is one capability; commas separate several", quoted(joined)));
        }
        let terms =
            Terms { subject: self.to, scope: self.scope.into_iter().collect(), not_before: self.not_before, not_after };
        let chain = Chain::issue(&read_key(&self.key)?, terms)?;
        let view = ChainView::from(&chain);
        let to = Destination::new(self.out.as_deref(), PUBLIC)?;
        out.document(to, &json::to_value(&chain), view.block("Issued", now), &view.to_json(now))
    }
}

impl Revoke {
    fn run(self, out: Output) -> Result<()> {
        let key = read_key(&self.key)?;
        let chain = Chain::from_file(&files::read_document(&self.chain)?).map_err(files::blame(&self.chain))?;
        let last = chain.credentials().len() - 1;
        let hop = self.hop.unwrap_or(last);
        let Some(target) = chain.credentials().get(hop) else {
            return Err(Failure::usage(format_args!("there is no hop {hop}; the chain's last is hop {last}")));
        };
        // An edited credential has another digest, so revoking it would leave the real one in force.
        if !target.body().issuer.verifies(target.signed_bytes(), &target.signature()) {
            let error = Code::InvalidCredential.error(format_args!("hop {hop}: the signature does not verify"));
            return Err(files::blame(&self.chain)(error));
        }
        if !chain.credentials()[..=hop].iter().any(|credential| credential.body().issuer == key.public()) {
            let message = format_args!("{} issued neither hop {hop} nor one before it", key.public());
            return Err(Code::InvalidRevocation.error(message).into());
        }
        let statement = Statement::sign(&key, target.digest(), show::now());
        let mut block = show::Block::new(format_args!("Signed a revocation of hop {hop}"));
        block.row("credential", target.digest()).row("subject", target.body().subject);
        block.row("next", "run `ca2actl import-revocations` on every node; until then it changes nothing");
        revocations::hand_over(&statement, Destination::new(self.out.as_deref(), PUBLIC)?, block, out)
    }
}

fn create_key(path: &Path) -> Result<SigningKey> {
    if files::is_standard(path) {
        return Err(Failure::usage("a key is written to a file, never to standard output"));
    }
    let seed = SecretKey::generate();
    // Without the public key it is PKCS#8 version 1, which every OpenSSL reads.
    let pem = KeypairBytes { secret_key: *seed.expose(), public_key: None }.to_pkcs8_pem(Default::default());
    Destination::new(Some(path), PRIVATE)?.write(pem.expect("any seed has an encoding").as_bytes())?;
    Ok(SigningKey::from_seed(&seed))
}

pub fn read_key(path: &Path) -> Result<SigningKey> {
    // Room for all of it, so that growing leaves no copy behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * KEY_FILE_BYTES));
    files::read_into(path, KEY_FILE_BYTES, &mut bytes)?;
    let invalid = |cause| Failure::new("INVALID_KEY", format_args!("{} {cause}", files::name(path)));
    let text = str::from_utf8(&bytes).map_err(|_| invalid("is not UTF-8 text; a key is PKCS#8 PEM"))?;
    let mut pem = Zeroizing::new(String::with_capacity(text.len() + 1));
    for line in text.lines().map(values::trimmed).filter(|line| !line.is_empty()) {
        pem.extend([line, "\n"]);
    }
    // RFC 7468 lets other text follow, as `openssl -text` writes it. A second key is not such text.
    let end = pem.find(PEM_END).filter(|_| pem.matches(PEM_END).count() == 1);
    let pem = end.map_or(pem.as_str(), |at| &pem[..at + PEM_END.len()]);
    let key = ed25519_dalek::SigningKey::from_pkcs8_pem(pem).map_err(|_| match () {
        () if pem.contains("ENCRYPTED") => invalid("is encrypted; pipe it in with `openssl pkey -in FILE |` and -"),
        () if pem.contains("PUBLIC KEY") => invalid("holds a public key, and the private one is needed"),
        () => invalid("is not one Ed25519 private key in PKCS#8 PEM; `ca2actl root new` makes one"),
    })?;
    if fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0) {
        output::warn(format_args!("every user can read the key {}; run chmod 600 on it", files::name(path)));
    }
    Ok(SigningKey::from_seed(&SecretKey::from_slice(key.as_bytes()).expect("a seed has 32 bytes")))
}
