//! `ca2ad dev`: a folder with all that a first try needs.

use std::{
    env,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use ca2ad_profile::crypto::{PublicKey, SecretKey};
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes, spki::der::pem::LineEnding};
use zeroize::Zeroizing;

use crate::{config::Config, files};

const CONFIG: &str = "ca2ad.toml";
const ROOT_KEY: &str = "root.key";
const STATE_KEY: &str = "state.key";

/// Makes whichever files are missing, keeps the rest as they are, and loads the config.
pub fn prepare(folder: &Path) -> anyhow::Result<Config> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    let create = |name: &str, content: &dyn Fn() -> anyhow::Result<Zeroizing<String>>| -> anyhow::Result<PathBuf> {
        let path = folder.join(name);
        if !path.exists() {
            files::write_private(&path, content()?.as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(path)
    };
    // A new state key would not open the keys that an earlier run left.
    if !folder.join(CONFIG).exists() {
        create(STATE_KEY, &|| Ok(Zeroizing::new(hex::encode(SecretKey::generate().expose()))))?;
        create(ROOT_KEY, &new_root_key)?;
    }
    let path = create(CONFIG, &|| Ok(Zeroizing::new(config_text(public_root(&folder.join(ROOT_KEY))?))))?;
    Ok(Config::load(&path)?)
}

/// What to try next.
pub fn greeting(folder: &Path, socket: &Path) -> String {
    let (config, root, socket) =
        (shell_word(&folder.join(CONFIG)), shell_word(&folder.join(ROOT_KEY)), shell_word(socket));
    let setup = ctl_setup();
    format!(
        r#"
ca2ad is serving the agent "dev" in software mode: no hardware stands behind its keys.
Its config is {config}. Ctrl-C stops it. In another terminal in this folder, try:

{setup}  export CA2AD_SOCKET={socket}
  ca2actl status
  ca2actl root issue --key {root} --to "$(ca2actl identity)" --scope echo,read --lifetime 30d | ca2actl install -
  echo hello | ca2actl seal | ca2actl open
  ca2actl ledger list
  ca2actl demo
"#
    )
}

/// Under `cargo run`, ca2actl is not on the path and may not be built.
fn ctl_setup() -> String {
    let Some(binaries) =
        env::var_os("CARGO").and(env::current_exe().ok()).and_then(|own| own.parent().map(Path::to_owned))
    else {
        return String::new();
    };
    let profile = if cfg!(debug_assertions) { "" } else { " --release" };
    format!("  cargo build{profile} && export PATH={}:\"$PATH\"\n", shell_word(&binaries))
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.escape_debug().to_string(), Into::into)
}

fn new_root_key() -> anyhow::Result<Zeroizing<String>> {
    let key = KeypairBytes { secret_key: *SecretKey::generate().expose(), public_key: None };
    key.to_pkcs8_pem(LineEnding::LF).map_err(|cause| anyhow!("cannot encode a root key: {cause}"))
}

fn public_root(path: &Path) -> anyhow::Result<PublicKey> {
    let pem = Zeroizing::new(files::read_text(path, 4096).with_context(|| format!("cannot read {}", path.display()))?);
    let key = ed25519_dalek::SigningKey::from_pkcs8_pem(&pem)
        .map_err(|cause| anyhow!("{} is not a root key: {cause}", path.display()))?;
    Ok(PublicKey(key.verifying_key().to_bytes()))
}

fn config_text(root: PublicKey) -> String {
    let uid = rustix::process::geteuid().as_raw();
    format!(
        r#"# Made by `ca2ad dev`, which keeps your edits. `ca2actl reload` applies them.
socket = "ca2ad.sock"
state_dir = "state"

[state_key]
source = "file"
path = "{STATE_KEY}"

[attestation]
provider = "software"

[agents.dev]
# The public half of {ROOT_KEY}.
trusted_roots = ["{root}"]
allow = ["echo", "read", "write"]

[agents.dev.delegation]
to = ["*"]
scope = ["echo", "read", "write"]
max_lifetime = "30d"

[agents.dev.peers.self]
assurance = "software"

[[grants]]
uid = {uid}
agent = "dev"
verbs = ["verify", "install", "delegate", "revoke", "offer", "admit", "call", "seal", "open", "append", "read", "check-mandates", "sign-mandates"]

[[grants]]
uid = {uid}
verbs = ["admin", "read-ledger"]
"#
    )
}
