//! Signs simulated evidence. This library exists for the binary and for tests, and has no stable interface.
//!
//! A [`snp::Guest`] or a [`tdx::Guest`] starts out as one that a strict appraiser accepts under its root. Every
//! field is public and nothing is checked, so a test sets one field wrong and calls `sign`.
//!
//! ```
//! use ca2ad_sim::snp::{Endorser, Guest, Product};
//!
//! let mut guest = Guest::new(Product::Genoa, Endorser::Vcek, 1_800_000_000);
//! guest.report.vmpl = 1;
//! let evidence = guest.sign();
//! assert_eq!((evidence.report.len(), evidence.report[0x30]), (1184, 1));
//! ```

#![doc(hidden)]

mod key;
pub mod snp;
pub mod tdx;
pub mod x509;

use aws_lc_rs::digest;
pub use key::{Algorithm, Key};

pub const DAY: u64 = 24 * 60 * 60;
pub const YEAR: u64 = 365 * DAY;

pub fn sha384(bytes: &[u8]) -> [u8; 48] {
    digest::digest(&digest::SHA384, bytes).as_ref().try_into().expect("SHA-384 gives 48 bytes")
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest::digest(&digest::SHA256, bytes).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// The launch measurement of a guest that was given none.
pub fn default_measurement() -> [u8; 48] {
    sha384(b"ca2ad-sim")
}

fn rfc3339(time: u64) -> String {
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + std::time::Duration::from_secs(time)).to_string()
}

/// Applies `(offset, mask)` pairs by exclusive or.
fn flipped(mut bytes: Vec<u8>, flips: &[(usize, u8)]) -> Vec<u8> {
    for (offset, mask) in flips {
        bytes[*offset] ^= mask;
    }
    bytes
}
