//! Certificates, CRLs and Intel's signed documents, as a set in which nothing is trusted.

mod files;
mod upkeep;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use upkeep::Item;

use crate::{
    Digest, Evidence, Platform,
    pki::{self, Certificate, Crl},
    snp,
    tdx::{self, Document},
};

/// Items are keyed by their digests, so that merging can add but never replace.
#[derive(Clone, Default)]
pub struct Collateral {
    certificates: BTreeMap<Digest, Arc<Certificate>>,
    crls: BTreeMap<Digest, Arc<Crl>>,
    documents: BTreeMap<Digest, Arc<Document>>,
}

impl Collateral {
    pub fn merge(&mut self, other: Self) {
        self.certificates.extend(other.certificates);
        self.crls.extend(other.crls);
        self.documents.extend(other.documents);
    }

    pub fn len(&self) -> usize {
        self.certificates.len() + self.crls.len() + self.documents.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Only the newest items that this evidence needs: what an offer carries.
    pub fn for_evidence(&self, evidence: &Evidence<'_>) -> Self {
        let needed = match evidence.platform {
            Platform::SevSnp => snp::needed(evidence, self),
            Platform::Tdx => tdx::needed(evidence, self),
        };
        needed.unwrap_or_default()
    }

    /// Whether the result of [`Self::for_evidence`] has the CRLs and documents that a default policy asks for.
    pub fn is_complete_for(&self, evidence: &Evidence<'_>) -> bool {
        match evidence.platform {
            Platform::SevSnp => !self.crls.is_empty(),
            Platform::Tdx => self.crls.len() >= 2 && self.documents.len() >= 2,
        }
    }

    /// Leaf first: VCEK or VLEK, ASK or ASVK, and ARK; or the PCK chain from the quote.
    pub fn chain_pem(&self, evidence: &Evidence<'_>) -> Option<Vec<u8>> {
        let pem = match evidence.platform {
            Platform::SevSnp => pki::to_pem(snp::own_chain(evidence, self)?.iter().map(|one| &**one)),
            Platform::Tdx => pki::to_pem(tdx::Quote::parse(evidence.raw).ok()?.chain()),
        };
        Some(pem.into_bytes())
    }

    pub(crate) fn certificates(&self) -> impl Iterator<Item = &Arc<Certificate>> {
        self.certificates.values()
    }

    pub(crate) fn crls(&self) -> impl Iterator<Item = &Arc<Crl>> {
        self.crls.values()
    }

    pub(crate) fn documents(&self) -> impl Iterator<Item = &Arc<Document>> {
        self.documents.values()
    }

    pub(crate) fn add_certificate(&mut self, certificate: Arc<Certificate>) {
        self.certificates.insert(certificate.digest, certificate);
    }

    pub(crate) fn add_crl(&mut self, crl: Arc<Crl>) {
        self.crls.insert(Digest::of(&crl.der), crl);
    }

    pub(crate) fn add_document(&mut self, document: Arc<Document>) {
        self.documents.insert(Digest::of(&[&document.signature, document.body.as_bytes()].concat()), document);
    }
}

impl PartialEq for Collateral {
    fn eq(&self, other: &Self) -> bool {
        self.certificates.keys().eq(other.certificates.keys())
            && self.crls.keys().eq(other.crls.keys())
            && self.documents.keys().eq(other.documents.keys())
    }
}

impl Eq for Collateral {}

impl fmt::Debug for Collateral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.items()).finish()
    }
}
