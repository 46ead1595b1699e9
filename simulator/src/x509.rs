//! Certificates and CRLs with whatever fields a test wants. Times are Unix seconds.

use base64::{Engine, engine::general_purpose::STANDARD};
use yasna::{
    DERWriter, Tag, construct_der,
    models::{ObjectIdentifier, TaggedDerValue},
    tags::{TAG_GENERALIZEDTIME, TAG_UTCTIME},
};

use crate::{Algorithm, DAY, Key, rfc3339, sha256};

/// Key usage bits.
pub const DIGITAL_SIGNATURE: u8 = 0x80;
pub const NON_REPUDIATION: u8 = 0x40;
pub const CERTIFICATE_SIGN: u8 = 0x04;
pub const CRL_SIGN: u8 = 0x02;

/// Authorities last from 2020 to 2049, so that their bytes do not depend on the clock.
const AUTHORITY_LIFE: (u64, u64) = (1_577_836_800, 2_524_607_999);

#[derive(Debug, Clone)]
pub struct Certificate {
    pub serial: u64,
    pub subject: Name,
    pub issuer: Name,
    pub not_before: u64,
    pub not_after: u64,
    pub key: Key,
    pub signer: Key,
    pub algorithm: Algorithm,
    /// `None` leaves out the basic constraints and both key identifiers, as a VCEK does.
    pub ca: Option<bool>,
    pub path_length: Option<u8>,
    pub key_usage: Option<u8>,
    pub crl_address: Option<String>,
    pub extensions: Vec<Extension>,
    /// A certificate that an earlier run signed. It stands in for all the other fields.
    pub stored: Option<Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extension {
    pub oid: Vec<u64>,
    pub critical: bool,
    pub value: Vec<u8>,
}

/// A distinguished name, in its order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name(pub Vec<(Attribute, String)>);

/// The last number of each one's identifier.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    CommonName = 3,
    Country = 6,
    Locality = 7,
    State = 8,
    Organization = 10,
    Unit = 11,
}

#[derive(Debug, Clone)]
pub struct Crl {
    pub issuer: Name,
    pub signer: Key,
    pub algorithm: Algorithm,
    pub this_update: u64,
    pub next_update: Option<u64>,
    pub number: u64,
    /// Serial numbers.
    pub revoked: Vec<u64>,
}

impl Certificate {
    pub fn root(serial: u64, name: Name, key: &Key, algorithm: Algorithm) -> Self {
        Self {
            serial,
            subject: name.clone(),
            issuer: name,
            not_before: AUTHORITY_LIFE.0,
            not_after: AUTHORITY_LIFE.1,
            key: key.clone(),
            signer: key.clone(),
            algorithm,
            ca: Some(true),
            path_length: None,
            key_usage: Some(CERTIFICATE_SIGN | CRL_SIGN),
            crl_address: None,
            extensions: Vec::new(),
            stored: None,
        }
    }

    /// One that this one signs. Its other fields start as this one's.
    pub fn child(&self, serial: u64, subject: Name, key: &Key) -> Self {
        let (issuer, signer) = (self.subject.clone(), self.key.clone());
        Self { serial, subject, issuer, key: key.clone(), signer, path_length: None, stored: None, ..self.clone() }
    }

    /// An empty list that this one signs. It was issued a day before `now`, and lasts 30 days.
    pub fn crl(&self, now: u64) -> Crl {
        Crl {
            issuer: self.subject.clone(),
            signer: self.key.clone(),
            algorithm: self.algorithm,
            this_update: now - DAY,
            next_update: Some(now + 29 * DAY),
            number: 1,
            revoked: Vec::new(),
        }
    }

    pub fn der(&self) -> Vec<u8> {
        self.stored.clone().unwrap_or_else(|| signed(&self.body(), &self.signer, self.algorithm))
    }

    pub fn pem(&self) -> String {
        pem("CERTIFICATE", &self.der())
    }

    fn body(&self) -> Vec<u8> {
        sequence(&[
            explicit(0, &integer(2)),
            integer(self.serial),
            identifier(self.algorithm),
            self.issuer.der(),
            sequence(&[time(self.not_before), time(self.not_after)]),
            self.subject.der(),
            self.key.public_info(),
            explicit(3, &extensions(&[self.standard_extensions(), self.extensions.clone()].concat())),
        ])
    }

    fn standard_extensions(&self) -> Vec<Extension> {
        let mut all = Vec::new();
        if let Some(ca) = self.ca {
            let constraints = [ca.then(|| boolean(true)), self.path_length.map(|length| integer(length.into()))];
            all.push(standard(14, false, octets(&key_id(&self.key))));
            all.push(authority_key(&self.signer));
            all.push(standard(19, true, sequence(&constraints.map(Option::unwrap_or_default))));
        }
        all.extend(self.key_usage.map(|bits| {
            let used = 8 - bits.trailing_zeros().min(7) as usize;
            standard(15, true, construct_der(|der| der.write_bitvec_bytes(&[bits], used)))
        }));
        all.extend(self.crl_address.iter().map(|address| {
            let uri = implicit(6, address.as_bytes());
            standard(31, false, sequence(&[sequence(&[explicit(0, &explicit(0, &uri))])]))
        }));
        all
    }
}

impl Crl {
    pub fn der(&self) -> Vec<u8> {
        let revoked = self.revoked.iter().map(|serial| sequence(&[integer(*serial), time(self.this_update)]));
        let body = sequence(&[
            integer(1),
            identifier(self.algorithm),
            self.issuer.der(),
            time(self.this_update),
            self.next_update.map(time).unwrap_or_default(),
            if self.revoked.is_empty() { Vec::new() } else { sequence(&revoked.collect::<Vec<_>>()) },
            explicit(0, &extensions(&[authority_key(&self.signer), standard(20, false, integer(self.number))])),
        ]);
        signed(&body, &self.signer, self.algorithm)
    }
}

impl Name {
    pub fn new(parts: &[(Attribute, &str)]) -> Self {
        Self(parts.iter().map(|(attribute, text)| (*attribute, text.to_string())).collect())
    }

    /// Replaces the text of an attribute that it has.
    pub fn set(&mut self, attribute: Attribute, text: &str) {
        self.0.iter_mut().filter(|part| part.0 == attribute).for_each(|part| part.1 = text.into());
    }

    fn der(&self) -> Vec<u8> {
        let part = |(attribute, text): &(Attribute, String)| {
            let text = construct_der(|der| match attribute {
                Attribute::Country => der.write_printable_string(text),
                _ => der.write_utf8_string(text),
            });
            let pair = sequence(&[oid(&[2, 5, 4, *attribute as u64]), text]);
            construct_der(|der| der.write_set_of(|set| set.next().write_der(&pair)))
        };
        sequence(&self.0.iter().map(part).collect::<Vec<_>>())
    }
}

pub fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

fn signed(body: &[u8], signer: &Key, algorithm: Algorithm) -> Vec<u8> {
    let signature = signer.sign_x509(algorithm, body);
    let bits = construct_der(|der| der.write_bitvec_bytes(&signature, 8 * signature.len()));
    sequence(&[body.to_vec(), identifier(algorithm), bits])
}

fn identifier(algorithm: Algorithm) -> Vec<u8> {
    let pkcs1 = |last| oid(&[1, 2, 840, 113549, 1, 1, last]);
    let null = || construct_der(|der| der.write_null());
    let pss = |sha2, salt| {
        let hash = sequence(&[oid(&[2, 16, 840, 1, 101, 3, 4, 2, sha2]), null()]);
        let mask = sequence(&[pkcs1(8), hash.clone()]);
        sequence(&[pkcs1(10), sequence(&[explicit(0, &hash), explicit(1, &mask), explicit(2, &integer(salt))])])
    };
    match algorithm {
        Algorithm::RsaPssSha384 => pss(2, 48),
        Algorithm::RsaPssSha256 => pss(1, 32),
        Algorithm::RsaPkcs1Sha384 => sequence(&[pkcs1(12), null()]),
        Algorithm::EcdsaSha256 => sequence(&[oid(&[1, 2, 840, 10045, 4, 3, 2])]),
        Algorithm::EcdsaSha384 => sequence(&[oid(&[1, 2, 840, 10045, 4, 3, 3])]),
    }
}

fn extensions(all: &[Extension]) -> Vec<u8> {
    let one = |extension: &Extension| {
        let critical = if extension.critical { boolean(true) } else { Vec::new() };
        sequence(&[oid(&extension.oid), critical, octets(&extension.value)])
    };
    sequence(&all.iter().map(one).collect::<Vec<_>>())
}

fn standard(last: u64, critical: bool, value: Vec<u8>) -> Extension {
    Extension { oid: vec![2, 5, 29, last], critical, value }
}

fn authority_key(key: &Key) -> Extension {
    standard(35, false, sequence(&[implicit(0, &key_id(key))]))
}

fn key_id(key: &Key) -> Vec<u8> {
    sha256(&key.public_info())[..20].to_vec()
}

fn time(time: u64) -> Vec<u8> {
    let digits = rfc3339(time).replace(['-', ':', 'T'], "");
    let (tag, text) = if *digits < *"2050" { (TAG_UTCTIME, &digits[2..]) } else { (TAG_GENERALIZEDTIME, &*digits) };
    primitive(tag, text.as_bytes())
}

// Each of these gives one DER value.

pub(crate) fn sequence(parts: &[Vec<u8>]) -> Vec<u8> {
    construct_der(|der| der.write_sequence(|der| der.next().write_der(&parts.concat())))
}

pub(crate) fn integer(value: u64) -> Vec<u8> {
    construct_der(|der| der.write_u64(value))
}

pub(crate) fn boolean(value: bool) -> Vec<u8> {
    construct_der(|der| der.write_bool(value))
}

pub(crate) fn octets(bytes: &[u8]) -> Vec<u8> {
    construct_der(|der| der.write_bytes(bytes))
}

pub(crate) fn oid(numbers: &[u64]) -> Vec<u8> {
    construct_der(|der| der.write_oid(&ObjectIdentifier::from_slice(numbers)))
}

fn explicit(tag: u64, value: &[u8]) -> Vec<u8> {
    construct_der(|der| der.write_tagged(Tag::context(tag), |der: DERWriter| der.write_der(value)))
}

fn implicit(tag: u64, bytes: &[u8]) -> Vec<u8> {
    primitive(Tag::context(tag), bytes)
}

fn primitive(tag: Tag, bytes: &[u8]) -> Vec<u8> {
    construct_der(|der| der.write_tagged_der(&TaggedDerValue::from_tag_and_bytes(tag, bytes.to_vec())))
}
