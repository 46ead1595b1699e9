//! HKDF-SHA256, HMAC-SHA256 and ChaCha20-Poly1305 under one zeroized key type.

use std::fmt;

use aws_lc_rs::{aead, hkdf, hmac};
use zeroize::Zeroizing;

use crate::text::hex_value;

pub const NONCE_BYTES: usize = 12;
pub const TAG_BYTES: usize = 16;

hex_value! {
    /// An HMAC-SHA256 tag. Check one with [`SecretKey::verifies`], which takes constant time.
    Mac, 32, "", "a MAC of 64 lower-case hex digits"
}

/// 32 secret bytes. They are boxed so that moving the key leaves no copy behind.
#[derive(Clone)]
pub struct SecretKey(Box<Zeroizing<[u8; 32]>>);

impl SecretKey {
    pub fn generate() -> Self {
        Self::filled(|bytes| aws_lc_rs::rand::fill(bytes).expect("AWS-LC aborts rather than fail"))
    }

    /// `None` unless there are exactly 32 bytes.
    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        (bytes.len() == 32).then(|| Self::filled(|key| key.copy_from_slice(bytes)))
    }

    pub fn derive(salt: &[u8], material: &[u8], info: &str) -> Self {
        let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(material);
        Self::filled(|key| {
            let info = [info.as_bytes()];
            let expanded = extracted.expand(&info, hkdf::HKDF_SHA256).and_then(|output| output.fill(key));
            expanded.expect("32 bytes is a valid length for HKDF-SHA256");
        })
    }

    pub(crate) fn filled(fill: impl FnOnce(&mut [u8])) -> Self {
        let mut key = Box::new(Zeroizing::new([0; 32]));
        fill(key.as_mut_slice());
        Self(key)
    }

    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn mac(&self, message: &[u8]) -> Mac {
        let mut mac = [0; 32];
        mac.copy_from_slice(hmac::sign(&self.hmac_key(), message).as_ref());
        Mac(mac)
    }

    #[must_use]
    pub fn verifies(&self, message: &[u8], mac: &Mac) -> bool {
        hmac::verify(&self.hmac_key(), message, &mac.0).is_ok()
    }

    /// The ciphertext and then its tag. Never use a nonce twice under one key.
    pub fn seal(&self, nonce: [u8; NONCE_BYTES], aad: &[u8], plaintext: &[u8]) -> Vec<u8> {
        let mut buffer = Vec::with_capacity(plaintext.len() + TAG_BYTES);
        buffer.extend_from_slice(plaintext);
        self.aead_key()
            .seal_in_place_append_tag(aead::Nonce::assume_unique_for_key(nonce), aead::Aad::from(aad), &mut buffer)
            .expect("a plaintext in memory is below ChaCha20's 256 GiB limit");
        buffer
    }

    pub fn open(&self, nonce: [u8; NONCE_BYTES], aad: &[u8], ciphertext: &[u8]) -> Option<Vec<u8>> {
        let mut buffer = ciphertext.to_vec();
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        let length = self.aead_key().open_in_place(nonce, aead::Aad::from(aad), &mut buffer).ok()?.len();
        buffer.truncate(length);
        Some(buffer)
    }

    fn hmac_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.expose())
    }

    fn aead_key(&self) -> aead::LessSafeKey {
        let key = aead::UnboundKey::new(&aead::CHACHA20_POLY1305, self.expose());
        aead::LessSafeKey::new(key.expect("ChaCha20 takes a 32-byte key"))
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey")
    }
}
