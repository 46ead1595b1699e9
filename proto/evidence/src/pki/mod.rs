//! Which certificates count, and why.
//!
//! Trust flows down from the pinned roots and each signature on the way is checked once. So a hostile item costs
//! a signature check for each genuine issuer of the name that it claims, and cannot stand in for a good one.

mod x509;

use std::{
    cell::OnceCell,
    sync::{Arc, LazyLock},
};

use sev::certs::snp::builtin::{genoa, milan, turin};
pub(crate) use x509::{Certificate, Crl, Period, Signed, to_pem, within_limit};

use crate::{Assurance, Check, Collateral, Digest, Platform, Refusal, refusal::ensure};

/// ARK-Milan, ARK-Genoa, ARK-Turin and the Intel SGX Root CA.
const VENDOR_ROOTS: [(Platform, &str); 4] = [
    (Platform::SevSnp, "69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd"),
    (Platform::SevSnp, "4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1"),
    (Platform::SevSnp, "1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a"),
    (Platform::Tdx, "44a0196b2b99f889b8e149e95b807a350e7424964399e885a7cbb8ccfab674d3"),
];

/// AMD's roots and ASKs, so that a bare VCEK is enough. They pass the same checks as any other certificate.
static BUILT_IN: LazyLock<Vec<Arc<Certificate>>> = LazyLock::new(|| {
    let parse = |text| Certificate::parse(pem::parse(text).ok()?.contents()).ok().map(Arc::new);
    let texts = [milan::ARK, milan::ASK, genoa::ARK, genoa::ASK, turin::ARK, turin::ASK];
    texts.map(|text| parse(text).expect("sev's built-in certificates are well formed")).into()
});

#[derive(Clone, Copy)]
pub(crate) enum Trust<'a> {
    /// The vendors' roots and these test roots.
    Pinned(&'a [Digest]),
    /// Any self-signed root as well. For sorting a node's own collateral, never for judging a peer.
    AnyRoot,
}

/// The roots of a collateral set, and the certificates that they issued.
pub(crate) struct Authorities<'a> {
    roots: Vec<&'a Arc<Certificate>>,
    others: Vec<Candidate<'a>>,
}

struct Candidate<'a> {
    certificate: &'a Arc<Certificate>,
    root: OnceCell<Option<&'a Arc<Certificate>>>,
}

/// A certificate that is a root, or that a root issued.
#[derive(Clone, Copy)]
pub(crate) struct Authority<'a> {
    pub certificate: &'a Arc<Certificate>,
    pub root: &'a Arc<Certificate>,
}

pub(crate) fn assurance(platform: Platform, root: Digest) -> Assurance {
    if vendor_of(root) == Some(platform) { Assurance::Hardware } else { Assurance::Simulated }
}

fn vendor_of(root: Digest) -> Option<Platform> {
    let digits = hex::encode(root.0);
    VENDOR_ROOTS.iter().find(|(_, pinned)| *pinned == digits).map(|(platform, _)| *platform)
}

impl Trust<'_> {
    pub fn accepts(self, root: &Certificate) -> bool {
        vendor_of(root.digest).is_some()
            || match self {
                Self::Pinned(test_roots) => test_roots.contains(&root.digest),
                Self::AnyRoot => root.issued(&root.signed),
            }
    }
}

pub(crate) fn unpinned(root: &Certificate) -> Refusal {
    Check::Root.refusal(
        "AMD's or Intel's root, or one that the policy lists in test_roots",
        format_args!("a root that calls itself {}, {}", root.name, root.digest),
    )
}

impl<'a> Authorities<'a> {
    pub fn new(sets: &[&'a Collateral], trust: Trust<'_>) -> Self {
        let mut all: Vec<_> = BUILT_IN.iter().chain(sets.iter().flat_map(|set| set.certificates())).collect();
        all.sort_by_key(|certificate| certificate.digest);
        all.dedup_by_key(|certificate| certificate.digest);
        let (roots, others): (Vec<_>, _) =
            all.into_iter().partition(|one| *one.subject() == one.signed.issuer && trust.accepts(one));
        let others = others.into_iter().map(|certificate| Candidate { certificate, root: OnceCell::new() }).collect();
        Self { roots, others }
    }

    pub fn is_root(&self, certificate: &Certificate) -> bool {
        self.roots.iter().any(|root| root.digest == certificate.digest)
    }

    /// The certificates that a root issued, among those that are `wanted`.
    pub fn below_roots(&self, wanted: impl Fn(&Certificate) -> bool) -> Vec<Authority<'a>> {
        let issued = |Candidate { certificate, root }: &Candidate<'a>| {
            let issuer = || self.roots.iter().copied().find(|root| root.issued(&certificate.signed));
            root.get_or_init(issuer).filter(|_| certificate.is_understood()).map(|root| Authority { certificate, root })
        };
        self.others.iter().filter(|candidate| wanted(candidate.certificate)).filter_map(issued).collect()
    }

    /// The intermediate CAs that signed something. There are several when one was issued again for the same key.
    pub fn intermediates_of(&self, signed: &Signed) -> Vec<Authority<'a>> {
        let mut named = self.below_roots(|certificate| *certificate.subject() == signed.issuer);
        named.retain(|authority| authority.certificate.issued(signed));
        named
    }

    /// A root or an intermediate CA that signed something.
    pub fn issuer_of(&self, signed: &Signed) -> Option<Authority<'a>> {
        let root = self.roots.iter().find(|root| root.issued(signed));
        root.map(|root| Authority { certificate: root, root }).or_else(|| self.intermediates_of(signed).pop())
    }

    /// Why nothing vouches for a certificate. It goes by names, so it explains and never decides.
    pub fn explain(&self, certificate: &Certificate) -> Refusal {
        let issuers = |of: &'_ Certificate| -> Vec<&'a Arc<Certificate>> {
            let named = self.others.iter().map(|candidate| candidate.certificate);
            named.filter(|one| *one.subject() == of.signed.issuer).take(4).collect()
        };
        let parents = issuers(certificate).into_iter().filter(|parent| parent.issued(&certificate.signed));
        for link in [certificate].into_iter().chain(parents.map(|parent| &**parent)) {
            let is_its_root = |root: &&Arc<Certificate>| root.issued(&link.signed) && root.issued(&root.signed);
            if let Some(root) = issuers(link).into_iter().find(is_its_root) {
                return unpinned(root);
            }
        }
        let Certificate { name, signed, .. } = certificate;
        let is_held =
            !issuers(certificate).is_empty() || self.roots.iter().any(|root| *root.subject() == signed.issuer);
        if is_held {
            let expected = format!("{name} to be signed by {} under a trusted root", signed.issuer_name);
            Check::CertificateChain.refusal(expected, "no such chain of signatures")
        } else {
            Check::CollateralMissing
                .refusal(format_args!("the certificate {}, issuer of {name}", signed.issuer_name), "none")
        }
    }
}

/// Every CRL that one CA signed.
pub(crate) struct Revocations<'a> {
    issuer: &'a Certificate,
    lists: Vec<&'a Arc<Crl>>,
}

impl<'a> Revocations<'a> {
    pub fn of(issuer: &'a Certificate, collateral: &'a Collateral) -> Self {
        Self { issuer, lists: collateral.crls().filter(|crl| issuer.issued(&crl.signed)).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    /// Every list counts whatever its dates, so that none can be hidden behind another.
    pub fn check(&self, certificate: &Certificate) -> Result<(), Refusal> {
        let serial = certificate.serial();
        ensure!(
            !self.lists.iter().any(|crl| crl.serials.contains(serial)),
            Revocation,
            format!("the certificate {} not to be revoked", certificate.name),
            format!("its serial number {} on the CRL of {}", hex::encode(serial), self.issuer.name),
        );
        Ok(())
    }

    pub fn newest(&self) -> Option<&'a Arc<Crl>> {
        self.lists.iter().copied().max_by_key(|crl| crl.period)
    }

    /// The newest list that has been issued by `at`. It must not have expired.
    pub fn current(&self, at: u64, skew: u64) -> Result<&'a Crl, Refusal> {
        let what = format!("the CRL of {}", self.issuer.name);
        let crl = self.lists.iter().max_by_key(|crl| (crl.period.has_begun(at, skew), crl.period));
        let crl = crl.ok_or_else(|| Check::CollateralMissing.refusal(&what, "none that it signed"))?;
        crl.period.check(Check::CollateralValidity, what, at, skew)?;
        Ok(crl)
    }
}
