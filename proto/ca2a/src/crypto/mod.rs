//! Keys and digests as types. Every primitive comes from a library.

mod channel;
mod signing;
mod symmetric;

pub use channel::{ChannelKey, ChannelSecret};
pub use signing::{PublicKey, Signature, SigningKey};
pub use symmetric::{Mac, NONCE_BYTES, SecretKey, TAG_BYTES};

use crate::text::hex_value;

hex_value! {
    /// SHA-256, written with its prefix.
    Digest, 32, "sha256:", "\"sha256:\" and 64 lower-case hex digits"
}

hex_value! {
    /// SHA-256, written without a prefix, as link records and holder proofs do.
    BareDigest, 32, "", "64 lower-case hex digits"
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref());
        Self(digest)
    }

    pub fn bare(self) -> BareDigest {
        BareDigest(self.0)
    }
}

/// Bytes from the system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts rather than fail to give random bytes");
    bytes
}

/// 128 random bits as hex, for an id or a nonce.
pub fn random_id() -> String {
    const_hex::encode(random::<16>())
}
