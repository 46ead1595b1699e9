//! RFC 9180 base mode with X25519, HKDF-SHA256 and ChaCha20-Poly1305, framed as kind, key, ciphertext.

use hpke::{
    Deserializable, HpkeError, OpModeR, OpModeS, Serializable, aead::ChaCha20Poly1305, kdf::HkdfSha256,
    kem::X25519HkdfSha256 as Kem,
};

use crate::{
    Code, Result,
    crypto::{ChannelKey, ChannelSecret, SecretKey},
    error::ensure,
};

type PublicKey = <Kem as hpke::Kem>::PublicKey;
type PrivateKey = <Kem as hpke::Kem>::PrivateKey;
type Encapsulated = <Kem as hpke::Kem>::EncappedKey;

/// One use of HPKE. Its label keeps its boxes from opening as any other kind.
pub(super) struct Purpose {
    pub name: &'static str,
    pub first_byte: u8,
    pub info: &'static str,
}

/// The secret that both ends export for a reply, and the encapsulated key of the box.
#[derive(Debug, Clone)]
pub(super) struct Exported {
    pub secret: SecretKey,
    pub encapsulated: [u8; 32],
}

const EXPORT_LABEL: &[u8] = b"ca2ad/reply/v1";

impl Purpose {
    pub fn seal(&self, recipient: &ChannelKey, aad: &[u8], plaintext: &[u8]) -> Result<(Vec<u8>, Exported)> {
        let attempt = || {
            let recipient = PublicKey::from_bytes(&recipient.0)?;
            let (encapsulated, mut context) = hpke::setup_sender::<ChaCha20Poly1305, HkdfSha256, Kem>(
                &OpModeS::Base,
                &recipient,
                self.info.as_bytes(),
            )?;
            let encapsulated: [u8; 32] = encapsulated.to_bytes().into();
            let sealed = [&[self.first_byte][..], &encapsulated, &context.seal(plaintext, aad)?].concat();
            Ok((sealed, Exported::new(encapsulated, |secret| context.export(EXPORT_LABEL, secret))?))
        };
        attempt().map_err(|_: HpkeError| Code::SealedChannel.error("the recipient's channel key has low order"))
    }

    pub fn open(&self, recipient: &ChannelSecret, aad: &[u8], sealed: &[u8]) -> Result<(Vec<u8>, Exported)> {
        ensure!(sealed.first() == Some(&self.first_byte), SealedChannel, "this is not a {}", self.name);
        let attempt = || {
            let (encapsulated, ciphertext) = sealed[1..].split_first_chunk::<32>().ok_or(HpkeError::OpenError)?;
            let mut context = hpke::setup_receiver::<ChaCha20Poly1305, HkdfSha256, Kem>(
                &OpModeR::Base,
                &PrivateKey::from_bytes(recipient.scalar().expose())?,
                &Encapsulated::from_bytes(encapsulated)?,
                self.info.as_bytes(),
            )?;
            let plaintext = context.open(ciphertext, aad)?;
            Ok((plaintext, Exported::new(*encapsulated, |secret| context.export(EXPORT_LABEL, secret))?))
        };
        attempt().map_err(|_: HpkeError| {
            Code::SealedChannel
                .error(format_args!("the {} was altered, or was sealed for another key or context", self.name))
        })
    }
}

impl Exported {
    fn new(
        encapsulated: [u8; 32],
        export: impl FnOnce(&mut [u8]) -> std::result::Result<(), HpkeError>,
    ) -> std::result::Result<Self, HpkeError> {
        let mut exported = Ok(());
        let secret = SecretKey::filled(|secret| exported = export(secret));
        exported.map(|()| Self { secret, encapsulated })
    }
}
