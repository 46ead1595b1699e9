//! The daemon, with a file in place of SEV-SNP's derived-key ioctl: `--config FILE`.
//!
//! `$CHIP/secret` is the key that the chip derives, and `$CHIP/request` gets what it was asked.

use std::{env, fs, io, path::PathBuf};

use anyhow::Context;
use ca2ad::{attestation::derived_key::Derive, config::Config, server};
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let config = Config::load(env::args().nth(2).context("expected --config FILE")?.as_ref())?;
    let derive: Derive = |request| {
        let chip = PathBuf::from(env::var_os("CHIP").ok_or(io::ErrorKind::NotFound)?);
        let asked = json!({
            "root_key": request.get_root_key_select(),
            "fields": request.guest_field_select.0,
            "vmpl": request.vmpl,
            "tcb": request.tcb_version,
        });
        fs::write(chip.join("request"), asked.to_string())?;
        fs::read(chip.join("secret"))?.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
    };
    server::serve(config, None, derive, || ()).await
}
