//! The command line, which is public for good.

use std::path::PathBuf;

use ca2ad_sim::snp::Product;
use clap::{Args, Parser, value_parser};

use crate::{faults::Faults, roots};

/// Simulates the configfs-tsm folder of a confidential guest. Its evidence proves nothing about hardware.
#[derive(Parser)]
#[command(name = "ca2ad-sim", version)]
pub enum Command {
    /// Mount a folder that signs SEV-SNP reports, until this process or its parent ends
    SevSnp(Snp),
    /// Mount a folder that signs TDX quotes, until this process or its parent ends
    Tdx(Tdx),
    /// Replace all the faults of a running simulator, and give back a lost message key
    Faults {
        /// The simulator's own folder, DIR/NAME
        folder: PathBuf,
        #[command(flatten)]
        faults: Faults,
    },
}

#[derive(Args)]
pub struct Common {
    /// Where the test roots are kept. Simulators may share it
    #[arg(long)]
    pub dir: PathBuf,
    /// This simulator's own folder in DIR, for its certificates and policy [default: sev-snp or tdx]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// Where to mount the report folder [default: DIR/NAME/report]
    #[arg(long, value_name = "FOLDER")]
    pub mount: Option<PathBuf>,
    /// The launch measurement or MRTD [default: the SHA-384 of "ca2ad-sim"]
    #[arg(long, value_name = "HEX", value_parser = digest)]
    pub measurement: Option<[u8; 48]>,
    /// Let the host debug the guest
    #[arg(long)]
    pub debug: bool,
    /// Run on out-of-date firmware
    #[arg(long)]
    pub old_tcb: bool,
    #[command(flatten)]
    pub faults: Faults,
}

#[derive(Args)]
pub struct Snp {
    /// The processor
    #[arg(long, default_value = "genoa", ignore_case = true)]
    pub product: Product,
    /// Sign with a cloud provider's VLEK, not the chip's VCEK
    #[arg(long)]
    pub vlek: bool,
    /// Return no certificates with a report, as bare metal often does
    #[arg(long)]
    pub empty_auxblob: bool,
    /// The most privileged VMPL that can be reported, as under an SVSM
    #[arg(long, value_name = "VMPL", default_value_t = 0, value_parser = value_parser!(u32).range(..=3))]
    pub privlevel_floor: u32,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Tdx {
    /// 4 or 5
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(4..=5))]
    pub quote_version: u16,
    /// Set RTMR 0, 1, 2 or 3. No event log is written then
    #[arg(long, value_name = "N=HEX", value_parser = rtmr)]
    pub rtmr: Vec<(usize, [u8; 48])>,
    #[command(flatten)]
    pub common: Common,
}

fn name(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    match text {
        roots::FOLDER => Err("that folder holds the test roots".into()),
        _ if is_plain && (1..=64).contains(&text.len()) => Ok(text.into()),
        _ => Err("expected 1 to 64 letters, digits, - or _".into()),
    }
}

fn digest(text: &str) -> Result<[u8; 48], String> {
    let (text, mut bytes) = (text.trim(), [0; 48]);
    let digits = text.strip_prefix("sha384:").unwrap_or(text);
    hex::decode_to_slice(digits, &mut bytes).map(|()| bytes).map_err(|_| "expected 96 hex digits".into())
}

fn rtmr(text: &str) -> Result<(usize, [u8; 48]), String> {
    match text.split_once('=').map(|(number, value)| (number.parse(), value)) {
        Some((Ok(number @ 0..=3), value)) => Ok((number, digest(value)?)),
        _ => Err("expected 0, 1, 2 or 3, then = and 96 hex digits".into()),
    }
}
