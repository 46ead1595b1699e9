//! Finds the certificates that vouch for a report.

use std::{cmp::Reverse, sync::Arc};

use ca2ad_profile::limits::CLOCK_SKEW;
use x509_cert::{
    der::{
        Decode,
        oid::{AssociatedOid, db::rfc5912},
    },
    ext::pkix::{
        CrlDistributionPoints,
        name::{DistributionPointName, GeneralName},
    },
};

use super::{KeyKind, Product, Report, leaf::Leaf, product_of};
use crate::{
    Assurance, Check, Collateral, Platform, Refusal,
    pki::{self, Authorities, Authority, Certificate, Revocations, Trust},
    refusal::ensure,
};

/// How many certificates that do not fit the report are tried, only to name what is wrong.
const MISFITS_TRIED: usize = 4;

/// A chain from a trusted root to the key that signed the report.
pub(super) struct Chain<'a> {
    pub leaf: &'a Arc<Certificate>,
    pub intermediate: &'a Arc<Certificate>,
    pub root: &'a Arc<Certificate>,
    pub product: Product,
}

/// The best chain that passes `judge`, with what `judge` made of it: a vendor's before a test root's, then the
/// one that lasts longest. No chain that fails can hide one that passes.
pub(super) fn find<'a, T>(
    report: &Report<'_>,
    collateral: &'a Collateral,
    trust: Trust<'_>,
    judge: impl Fn(&Chain<'a>) -> Result<T, Refusal>,
) -> Result<(Chain<'a>, T), Refusal> {
    let leaves = collateral.certificates().filter_map(Leaf::of);
    let (mut fitting, misfits): (Vec<_>, Vec<_>) = leaves.partition(|leaf| leaf.fits(&report.claims));
    fitting.sort_by_key(|leaf| Reverse(leaf.certificate.period.until));
    let tried = fitting.iter().chain(misfits.iter().take(MISFITS_TRIED));

    let authorities = Authorities::new(&[collateral], trust);
    let (mut simulated, mut refused, mut orphan) = (None, None, None);
    for leaf in tried.filter(|leaf| report.is_signed_by(leaf.certificate)) {
        let issuers = authorities.intermediates_of(&leaf.certificate.signed);
        if issuers.is_empty() {
            orphan.get_or_insert(leaf);
        }
        for issuer in issuers {
            match Chain::new(report, leaf, issuer).and_then(|chain| judge(&chain).map(|verdict| (chain, verdict))) {
                Ok(found) if pki::assurance(Platform::SevSnp, issuer.root.digest) == Assurance::Hardware => {
                    return Ok(found);
                }
                Ok(found) => simulated = simulated.or(Some(found)),
                Err(refusal) => refused = refused.or(Some(refusal)),
            }
        }
    }
    simulated.ok_or_else(|| {
        let unvouched = || orphan.map(|leaf| authorities.explain(leaf.certificate));
        refused.or_else(unvouched).unwrap_or_else(|| unsigned(report, !fitting.is_empty(), misfits.len()))
    })
}

fn unsigned(report: &Report<'_>, has_fitting: bool, misfits: usize) -> Refusal {
    let claims = &report.claims;
    let kind = claims.signing_key.acronym();
    if has_fitting {
        return Check::Signature.refusal(format_args!("a report signed by the {kind}"), "a signature that fails");
    }
    let chip = (!claims.chip_id.is_zero()).then(|| format!(" for the chip {}", hex::encode(claims.hardware_id())));
    let found = if misfits == 0 { "none".to_owned() } else { format!("only {misfits} for another key, chip or TCB") };
    let expected = format!("the {kind} certificate{} at TCB {}", chip.unwrap_or_default(), claims.reported_tcb);
    Check::CollateralMissing.refusal(expected, found)
}

impl<'a> Chain<'a> {
    fn new(report: &Report<'_>, leaf: &Leaf<'a>, issuer: Authority<'a>) -> Result<Self, Refusal> {
        let issuer_name = &issuer.certificate.name;
        let unknown = || Check::CertificateNames.refusal("an issuer for Milan, Genoa or Turin", issuer_name);
        let product = product_of(leaf.certificate).ok_or_else(unknown)?;
        let chain = Self { leaf: leaf.certificate, intermediate: issuer.certificate, root: issuer.root, product };
        chain.check_form(leaf.kind)?;
        let (is_same, named) = match report.claims.product {
            Some(named) => (named == product, named.to_string()),
            None => (product != Product::Turin, "Milan or Genoa".to_owned()),
        };
        ensure!(is_same, Product, format!("certificates for {named}, as the report says"), product);
        leaf.check_fit(&report.claims)?;
        Ok(chain)
    }

    pub fn certificates(&self) -> [&'a Arc<Certificate>; 3] {
        [self.leaf, self.intermediate, self.root]
    }

    /// Gives the earliest expiry. AMD dates a VCEK by its own clock at the moment that it is fetched.
    pub fn check_dates(&self, at: u64) -> Result<u64, Refusal> {
        self.certificates().into_iter().try_fold(u64::MAX, |until, certificate| {
            certificate.check_dates(at, CLOCK_SKEW)?;
            Ok(until.min(certificate.period.until))
        })
    }

    /// Gives the CRL's expiry. AMD revokes only intermediates: every VCEK and VLEK has the serial number 0.
    pub fn check_revocation(&self, collateral: &Collateral, require_crl: bool, at: u64) -> Result<u64, Refusal> {
        let revocations = Revocations::of(self.root, collateral);
        revocations.check(self.intermediate)?;
        if revocations.is_empty() && !require_crl {
            return Ok(u64::MAX);
        }
        Ok(revocations.current(at, CLOCK_SKEW)?.period.until)
    }

    /// The form that AMD's key distribution service documents. The organisation and the CRL's address are held to
    /// the root's, which is pinned, so that a test root need not pose as AMD.
    fn check_form(&self, kind: KeyKind) -> Result<(), Refusal> {
        let Self { leaf, intermediate, root, product } = self;
        for Certificate { name, signed, .. } in self.certificates().map(|one| &**one) {
            let expected = format!("{name} to be signed with RSA-PSS");
            ensure!(signed.algorithm == rfc5912::ID_RSASSA_PSS, Algorithm, expected, signed.algorithm);
        }
        let is_plain_leaf = !leaf.is_ca && leaf.is_understood() && leaf.curve() == Some(rfc5912::SECP_384_R_1);
        let expected = "a P-384 leaf that is no CA and has no unknown critical extension";
        ensure!(is_plain_leaf, CertificateChain, expected, "another kind of certificate");

        let infix = if kind == KeyKind::Vlek { "VLEK-" } else { "" };
        for (certificate, name) in [(intermediate, format!("SEV-{infix}{product}")), (root, format!("ARK-{product}"))] {
            ensure!(certificate.name == name, CertificateNames, name, &certificate.name);
        }
        for certificate in [leaf, intermediate] {
            let expected = format!("a subject in the organisation of {}", root.subject());
            ensure!(certificate.shares_organisation_with(root), CertificateNames, expected, certificate.subject());
        }
        let expected = crl_addresses(root).replace("/vcek/", &format!("/{kind}/"));
        let found = crl_addresses(intermediate);
        ensure!(found == expected, CertificateNames, format!("the CRL address [{expected}]"), format!("[{found}]"));
        Ok(())
    }
}

fn crl_addresses(certificate: &Certificate) -> String {
    let points = certificate.extension(CrlDistributionPoints::OID).map(CrlDistributionPoints::from_der);
    let mut addresses = Vec::new();
    for point in points.into_iter().flatten().flat_map(|points| points.0) {
        if let Some(DistributionPointName::FullName(names)) = point.distribution_point {
            addresses.extend(names.into_iter().filter_map(|name| match name {
                GeneralName::UniformResourceIdentifier(address) => Some(address.to_string()),
                _ => None,
            }));
        }
    }
    addresses.join(" ")
}
