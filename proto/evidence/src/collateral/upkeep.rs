//! What a node does with the collateral that it keeps: check it, list it and drop what is spent.

use std::{collections::BTreeMap, sync::Arc};

use ca2ad_profile::limits::CLOCK_SKEW;
use serde::Serialize;

use super::Collateral;
use crate::{
    Check, Digest, Refusal,
    pki::{Authorities, Authority, Certificate, Crl, Revocations, Trust},
    refusal::ensure,
    snp,
    tdx::{Document, Signers},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Item {
    /// Safe to print.
    pub name: String,
    pub expires_at: u64,
}

impl Collateral {
    /// Requires every item to be signed under a vendor's root or a test root, and to be valid at `at`.
    /// Issuers may come from `known`.
    pub fn check(&self, known: &Self, test_roots: &[Digest], at: u64) -> Result<(), Refusal> {
        let authorities = Authorities::new(&[self, known], Trust::Pinned(test_roots));
        for certificate in self.certificates() {
            if !authorities.is_root(certificate) && authorities.issuer_of(&certificate.signed).is_none() {
                return Err(authorities.explain(certificate));
            }
            certificate.check_dates(at, CLOCK_SKEW)?;
        }
        let signers = Signers::new(&authorities);
        let crls = self.crls().map(|crl| (crl_name(crl), crl.period, authorities.issuer_of(&crl.signed).is_some()));
        let documents = self.documents().map(|one| (one.subject.to_string(), one.period, !signers.of(one).is_empty()));
        for (name, period, is_signed) in crls.chain(documents) {
            let expected = format!("the {name} to be signed under a trusted root");
            ensure!(is_signed, CollateralSignature, expected, "no certificate that verifies it");
            period.check(Check::CollateralValidity, format_args!("the {name}"), at, CLOCK_SKEW)?;
        }
        Ok(())
    }

    /// In the order of their names.
    pub fn items(&self) -> Vec<Item> {
        let certificates = self.certificates().map(|one| (certificate_name(one), one.period));
        let crls = self.crls().map(|crl| (crl_name(crl), crl.period));
        let documents = self.documents().map(|one| (one.subject.to_string(), one.period));
        let all = certificates.chain(crls).chain(documents);
        let mut items: Vec<_> = all.map(|(name, period)| Item { name, expires_at: period.until }).collect();
        items.sort();
        items
    }

    /// When the first CRL or document is halfway through its life.
    pub fn half_spent_at(&self) -> Option<u64> {
        let periods = self.crls().map(|crl| crl.period).chain(self.documents().map(|one| one.period));
        periods.map(|period| period.from.midpoint(period.until)).min()
    }

    /// When the newest item begins to be valid.
    pub fn last_issued_at(&self) -> Option<u64> {
        let periods = self.certificates().map(|one| one.period).chain(self.crls().map(|crl| crl.period));
        periods.chain(self.documents().map(|one| one.period)).map(|period| period.from).max()
    }

    /// Drops expired certificates, and what a newer item from the same signer supersedes. The last CRL or document
    /// of its kind stays when it expires: it still holds revocations, and the evaluation number to reach.
    pub fn prune(&mut self, at: u64) {
        self.certificates.retain(|_, certificate| at <= certificate.period.until);
        let before = self.clone();
        let authorities = Authorities::new(&[&before], Trust::AnyRoot);
        let signers = Signers::new(&authorities);
        // A test root can bear a vendor's names, so only the key tells whose item this is.
        let identity = |issuer: Authority<'_>| (issuer.root.digest, issuer.certificate.key().to_vec());

        retain_unsuperseded(
            &mut self.certificates,
            |one| Some((identity(authorities.issuer_of(&one.signed).filter(|_| !one.is_ca)?), one.key().to_vec())),
            |old, new| new.period.from <= at && (new.period.until, new.digest) > (old.period.until, old.digest),
        );
        self.crls.retain(|_, crl| at <= crl.period.until || authorities.issuer_of(&crl.signed).is_some());
        retain_unsuperseded(
            &mut self.crls,
            |crl| authorities.issuer_of(&crl.signed).map(identity),
            |old, new| {
                let loses_nothing = old.period.until < at || old.serials.is_subset(&new.serials);
                new.period.from <= at && new.period > old.period && loses_nothing
            },
        );
        // Whoever holds a revoked key could sign any evaluation number.
        let is_unrevoked = |by: &Authority<'_>| Revocations::of(by.root, &before).check(by.certificate).is_ok();
        let signer = |document: &Document| signers.of(document).into_iter().find(is_unrevoked);
        self.documents.retain(|_, one| at <= one.period.until || signer(one).is_some());
        retain_unsuperseded(
            &mut self.documents,
            |one| Some((signer(one)?.root.digest, one.subject)),
            |old: &Document, new| new.period.from <= at && (new.evaluation, new.period) > (old.evaluation, old.period),
        );
    }
}

/// Drops each item that another of its kind supersedes. An item of no kind stays.
fn retain_unsuperseded<T, K: Ord>(
    items: &mut BTreeMap<Digest, Arc<T>>,
    kind: impl Fn(&T) -> Option<K>,
    is_superseded: impl Fn(&T, &T) -> bool,
) {
    let mut kinds = BTreeMap::<K, Vec<_>>::new();
    for (digest, item) in &*items {
        if let Some(kind) = kind(item) {
            kinds.entry(kind).or_default().push((*digest, Arc::clone(item)));
        }
    }
    for rivals in kinds.values() {
        for (digest, _) in rivals.iter().filter(|(_, old)| rivals.iter().any(|(_, new)| is_superseded(old, new))) {
            items.remove(digest);
        }
    }
}

fn certificate_name(certificate: &Certificate) -> String {
    snp::leaf_name(certificate).unwrap_or_else(|| format!("{} certificate", certificate.name))
}

fn crl_name(crl: &Crl) -> String {
    let issuer = &crl.signed.issuer_name;
    issuer.strip_prefix("ARK-").map_or_else(|| format!("{issuer} CRL"), |product| format!("AMD {product} CRL"))
}
