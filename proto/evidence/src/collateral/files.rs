//! Collateral as bytes: our own JSON, the files that users hold, and an SNP host's certificate table.

use std::fmt::Display;

use ca2ad_profile::{
    json, offer,
    text::{from_b64u, to_b64u, without_bom},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::Collateral;
use crate::{
    Check, Hex, Platform, Refusal, limits,
    pki::{Certificate, Crl, within_limit},
    refusal::ensure,
    tdx::Document,
    values::Reader,
};

const VERSION: u64 = 1;
const DER_SEQUENCE: u8 = 0x30;

/// The GUIDs of the VCEK, the VLEK, the ASK and the ARK.
const TABLE_GUIDS: [u128; 4] = [
    0x63da758d_e664_4564_adc5_f4b93be8accd,
    0xa8074bc2_a25a_483e_aae6_39c045a0b8a1,
    0x4ab7b379_bbac_4fe4_a02f_05aef327c782,
    0xc0b406a4_a803_4952_9743_3fb6014cd0ae,
];

/// Our own format. Certificates and CRLs are DER in unpadded base64url.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u64,
    certificates: Vec<String>,
    crls: Vec<String>,
    documents: Vec<StoredDocument>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredDocument {
    body: String,
    signature: Hex<64>,
}

/// The members that tell the JSON formats apart.
#[derive(Deserialize)]
struct Shape<'a> {
    version: Option<u64>,
    tcb_info: Option<IgnoredAny>,
    /// A reply of Intel's PCS, whose signature covers the inner object exactly as it is spelt.
    #[serde(borrow, rename = "tcbInfo", alias = "enclaveIdentity")]
    signed: Option<&'a RawValue>,
    signature: Option<Hex<64>>,
}

/// dcap-qvl's `QuoteCollateralV3`.
#[derive(Deserialize)]
struct Bundle {
    pck_crl_issuer_chain: String,
    root_ca_crl: String,
    pck_crl: String,
    tcb_info_issuer_chain: String,
    tcb_info: String,
    tcb_info_signature: Hex<64>,
    qe_identity_issuer_chain: String,
    qe_identity: String,
    qe_identity_signature: Hex<64>,
}

impl Collateral {
    /// Our versioned, canonical JSON.
    pub fn to_bytes(&self) -> Vec<u8> {
        let document = |one: &Document| StoredDocument { body: one.body.clone(), signature: Hex(one.signature) };
        json::canonical_of(&Stored {
            version: VERSION,
            certificates: self.certificates().map(|certificate| to_b64u(&certificate.der)).collect(),
            crls: self.crls().map(|crl| to_b64u(&crl.der)).collect(),
            documents: self.documents().map(|one| document(one)).collect(),
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote for this node.
    pub fn from_bytes(json: &[u8]) -> Result<Self, Refusal> {
        Self::from_stored(json, limits::COLLATERAL_BYTES, limits::COLLATERAL_ITEMS)
    }

    /// Reads our JSON or a PEM chain, under the far tighter limits for what comes with one offer.
    pub fn from_peer(bytes: &[u8]) -> Result<Self, Refusal> {
        if bytes.starts_with(b"{") {
            return Self::from_stored(bytes, limits::PEER_COLLATERAL_BYTES, limits::PEER_COLLATERAL_ITEMS);
        }
        within_limit(bytes, limits::PEER_COLLATERAL_BYTES, "a chain")?;
        let mut collateral = Self::default();
        collateral.add_pem(bytes, limits::PEER_COLLATERAL_ITEMS).map(|()| collateral)
    }

    /// What came with an offer's evidence. `member` gives each evidence member by its name.
    pub fn from_offer<'a>(
        platform: Platform,
        member: impl Fn(&'static str) -> Option<&'a [u8]>,
    ) -> Result<Self, Refusal> {
        // A TDX quote holds its own chain.
        let chain = member(offer::CERTIFICATE_CHAIN).filter(|_| platform == Platform::SevSnp);
        let mut collateral = Self::default();
        for sent in chain.into_iter().chain(member(offer::COLLATERAL)) {
            collateral.merge(Self::from_peer(sent)?);
        }
        Ok(collateral)
    }

    /// Reads our JSON, dcap-qvl's, a TCB info or QE identity as Intel's PCS sends it, a certificate table, or
    /// certificates and CRLs as PEM, DER or hex.
    pub fn from_file(bytes: &[u8]) -> Result<Self, Refusal> {
        within_limit(bytes, limits::COLLATERAL_BYTES, "collateral")?;
        if TABLE_GUIDS.iter().any(|guid| bytes.starts_with(&guid.to_be_bytes())) {
            return Self::from_certificate_table(bytes);
        }
        let text = without_bom(bytes).trim_ascii();
        let mut collateral = Self::default();
        if !text.starts_with(b"{") {
            collateral.add_x509(bytes)?;
            return Ok(collateral);
        }
        match parse_json(text)? {
            Shape { signed: Some(body), signature: Some(signature), .. } => {
                collateral.add_document(Document::parse(body.get().to_owned(), signature.0)?.into());
            }
            Shape { tcb_info: Some(_), .. } => collateral.add_bundle(parse_json(text)?)?,
            _ => collateral = Self::from_bytes(text)?,
        }
        Ok(collateral)
    }

    /// Reads configfs-tsm's `auxblob`, which the host writes. An empty one is an empty set.
    pub fn from_certificate_table(auxblob: &[u8]) -> Result<Self, Refusal> {
        let mut collateral = Self::default();
        if auxblob.is_empty() {
            return Ok(collateral);
        }
        let mut table = Reader(auxblob);
        for _ in 0..=limits::TABLE_ENTRIES {
            let entry = (|| Some((u128::from_be_bytes(table.array()?), table.u32()?, table.u32()?)))();
            let (guid, offset, length) = match entry {
                None => return Err(malformed("a certificate table that ends with a zero entry", "one cut short")),
                Some((0, 0, 0)) => return Ok(collateral),
                Some(entry) => entry,
            };
            let contents = auxblob.get(offset as usize..).and_then(|rest| rest.get(..length as usize));
            let contents = contents.ok_or_else(|| {
                let expected = format!("an entry within the {} bytes of the certificate table", auxblob.len());
                malformed(expected, format_args!("{length} bytes at offset {offset}"))
            })?;
            if TABLE_GUIDS.contains(&guid) && !contents.is_empty() {
                within_limit(contents, 2 * limits::CERTIFICATE_BYTES, "a table entry")?;
                collateral.add_x509(contents)?;
            }
        }
        Err(malformed(format_args!("a certificate table of at most {} entries", limits::TABLE_ENTRIES), "more"))
    }

    fn from_stored(json: &[u8], max_bytes: usize, max_items: usize) -> Result<Self, Refusal> {
        within_limit(json, max_bytes, "collateral")?;
        let version = parse_json::<Shape<'_>>(json)?.version;
        let found = version.map_or_else(|| "no version".to_owned(), |version| format!("version {version}"));
        ensure!(version == Some(VERSION), CollateralFormat, format!("ca2ad collateral of version {VERSION}"), found);
        let stored: Stored = parse_json(json)?;
        within_count(stored.certificates.len() + stored.crls.len() + stored.documents.len(), max_items)?;

        let der = |text: &str| from_b64u(text).ok_or_else(|| malformed("unpadded base64url", "other text"));
        let mut collateral = Self::default();
        for text in stored.certificates {
            collateral.add_certificate(Certificate::parse(&der(&text)?)?.into());
        }
        for text in stored.crls {
            collateral.add_crl(Crl::parse(&der(&text)?)?.into());
        }
        for StoredDocument { body, signature } in stored.documents {
            collateral.add_document(Document::parse(body, signature.0)?.into());
        }
        Ok(collateral)
    }

    fn add_bundle(&mut self, bundle: Bundle) -> Result<(), Refusal> {
        let chains = [bundle.pck_crl_issuer_chain, bundle.tcb_info_issuer_chain, bundle.qe_identity_issuer_chain];
        for text in chains.into_iter().chain([bundle.root_ca_crl, bundle.pck_crl]) {
            self.add_x509(text.as_bytes())?;
        }
        self.add_document(Document::parse(bundle.tcb_info, bundle.tcb_info_signature.0)?.into());
        self.add_document(Document::parse(bundle.qe_identity, bundle.qe_identity_signature.0)?.into());
        Ok(())
    }

    fn add_x509(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        // Anything signed is over 127 bytes long, so its second byte is not ASCII.
        if let [DER_SEQUENCE, 0x81..=0x84, ..] = bytes {
            return self.add_der(bytes);
        }
        let text = without_bom(bytes).trim_ascii();
        ensure!(!text.is_empty(), CollateralFormat, "certificates, CRLs or collateral", "nothing");
        if let Ok(der) = hex::decode(text) {
            return self.add_der(&der);
        }
        self.add_pem(text, limits::COLLATERAL_ITEMS)
    }

    fn add_pem(&mut self, text: &[u8], max_items: usize) -> Result<(), Refusal> {
        let begun = text.windows(11).filter(|window| window == b"-----BEGIN ").count();
        within_count(begun, max_items)?;
        let blocks = pem::parse_many(text).map_err(|cause| malformed("PEM, or JSON that starts with {", cause))?;
        ensure!(begun > 0, CollateralFormat, "DER, or PEM, hex or JSON saved as UTF-8", "none of these");
        ensure!(begun == blocks.len(), CollateralFormat, "PEM", "a block that has no END line");
        for block in blocks {
            match block.tag() {
                "CERTIFICATE" => self.add_certificate(Certificate::parse(block.contents())?.into()),
                "X509 CRL" => self.add_crl(Crl::parse(block.contents())?.into()),
                other => return Err(malformed("a PEM CERTIFICATE or X509 CRL", other)),
            }
        }
        Ok(())
    }

    fn add_der(&mut self, der: &[u8]) -> Result<(), Refusal> {
        match Certificate::parse(der) {
            Ok(certificate) => self.add_certificate(certificate.into()),
            Err(refusal) => {
                let neither = |_| malformed("a certificate or a CRL", format_args!("neither ({})", refusal.found));
                self.add_crl(Crl::parse(der).map_err(neither)?.into());
            }
        }
        Ok(())
    }
}

fn parse_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_slice(json).map_err(|cause| malformed("collateral as JSON", cause))
}

fn within_count(count: usize, limit: usize) -> Result<(), Refusal> {
    ensure!(count <= limit, CollateralFormat, format!("at most {limit} items"), count);
    Ok(())
}

fn malformed(expected: impl Display, found: impl Display) -> Refusal {
    Check::CollateralFormat.refusal(expected, found)
}
