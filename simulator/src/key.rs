//! Test keys. They protect nothing, so nothing here is zeroized.

use std::{collections::HashMap, fmt, sync::Arc};

use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    rsa::{self, KeySize},
    signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, KeyPair},
};
use parking_lot::Mutex;

const P256: &EcdsaSigningAlgorithm = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
const P384: &EcdsaSigningAlgorithm = &signature::ECDSA_P384_SHA384_FIXED_SIGNING;

/// How a certificate or CRL is signed. An ECDSA key uses the hash of its own size, whatever this claims.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Algorithm {
    RsaPssSha384,
    RsaPssSha256,
    RsaPkcs1Sha384,
    EcdsaSha256,
    EcdsaSha384,
}

/// A key pair. Clones are cheap.
#[derive(Clone)]
pub struct Key {
    pair: Arc<Pair>,
    signatures: Arc<Mutex<Signatures>>,
}

type Signatures = HashMap<Vec<u8>, Vec<u8>>;

enum Pair {
    Rsa(rsa::KeyPair),
    Ecdsa(EcdsaKeyPair),
}

impl Key {
    /// AMD's size. It takes about a second to make.
    pub fn rsa4096() -> Self {
        Self::new(Pair::Rsa(rsa::KeyPair::generate(KeySize::Rsa4096).expect("a key can be made")))
    }

    pub fn rsa2048() -> Self {
        Self::new(Pair::Rsa(rsa::KeyPair::generate(KeySize::Rsa2048).expect("a key can be made")))
    }

    pub fn p256() -> Self {
        Self::new(Pair::Ecdsa(EcdsaKeyPair::generate(P256).expect("a key can be made")))
    }

    pub fn p384() -> Self {
        Self::new(Pair::Ecdsa(EcdsaKeyPair::generate(P384).expect("a key can be made")))
    }

    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let ecdsa = [P256, P384].into_iter().find_map(|curve| EcdsaKeyPair::from_pkcs8(curve, der).ok());
        ecdsa.map(Pair::Ecdsa).or_else(|| rsa::KeyPair::from_pkcs8(der).ok().map(Pair::Rsa)).map(Self::new)
    }

    fn new(pair: Pair) -> Self {
        Self { pair: Arc::new(pair), signatures: Arc::default() }
    }

    pub fn to_pkcs8(&self) -> Vec<u8> {
        match &*self.pair {
            Pair::Rsa(pair) => pair.as_der().expect("a key has an encoding").as_ref().to_vec(),
            Pair::Ecdsa(pair) => pair.to_pkcs8v1().expect("a key has an encoding").as_ref().to_vec(),
        }
    }

    /// The DER of its SubjectPublicKeyInfo.
    pub fn public_info(&self) -> Vec<u8> {
        match &*self.pair {
            Pair::Rsa(pair) => pair.public_key().as_der().expect("a key has an encoding").as_ref().to_vec(),
            Pair::Ecdsa(pair) => pair.public_key().as_der().expect("a key has an encoding").as_ref().to_vec(),
        }
    }

    /// An ECDSA key's x and y.
    pub fn point(&self) -> Vec<u8> {
        self.ecdsa().public_key().as_ref()[1..].to_vec()
    }

    /// An ECDSA signature as big-endian r and s.
    pub fn sign_raw(&self, message: &[u8]) -> Vec<u8> {
        self.ecdsa().sign(&SystemRandom::new(), message).expect("a key signs").as_ref().to_vec()
    }

    /// A signature as X.509 holds it. These schemes are randomised, so it is remembered: a root then has the same
    /// bytes each time, and can be pinned.
    pub fn sign_x509(&self, algorithm: Algorithm, body: &[u8]) -> Vec<u8> {
        self.signatures.lock().entry(body.to_vec()).or_insert_with(|| self.sign_anew(algorithm, body)).clone()
    }

    fn sign_anew(&self, algorithm: Algorithm, body: &[u8]) -> Vec<u8> {
        let Pair::Rsa(pair) = &*self.pair else {
            let raw = self.sign_raw(body);
            return yasna::construct_der(|der| {
                der.write_sequence(|der| raw.chunks(raw.len() / 2).for_each(|half| unsigned(der.next(), half)));
            });
        };
        let padding = match algorithm {
            Algorithm::RsaPssSha256 => &signature::RSA_PSS_SHA256,
            Algorithm::RsaPkcs1Sha384 => &signature::RSA_PKCS1_SHA384,
            _ => &signature::RSA_PSS_SHA384,
        };
        let mut signature = vec![0; pair.public_modulus_len()];
        pair.sign(padding, &SystemRandom::new(), body, &mut signature).expect("a key signs");
        signature
    }

    fn ecdsa(&self) -> &EcdsaKeyPair {
        match &*self.pair {
            Pair::Ecdsa(pair) => pair,
            Pair::Rsa(_) => panic!("only an ECDSA key signs a report, a quote or collateral"),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", hex::encode(&crate::sha256(&self.public_info())[..4]))
    }
}

/// Writes big-endian bytes as an INTEGER.
fn unsigned(der: yasna::DERWriter, bytes: &[u8]) {
    let digits = &bytes[bytes.iter().position(|byte| *byte != 0).unwrap_or(bytes.len() - 1)..];
    let sign: &[u8] = if digits[0] >= 0x80 { &[0] } else { &[] };
    let value = [sign, digits].concat();
    der.write_tagged_der(&yasna::models::TaggedDerValue::from_tag_and_bytes(yasna::tags::TAG_INTEGER, value));
}
