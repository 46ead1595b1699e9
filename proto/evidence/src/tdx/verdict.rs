//! What Intel's collateral says of an authentic quote.

use dcap_qvl::{QuoteCollateralV3, TcbStatus, verify::QuoteVerifier};
use serde::Serialize;

use super::{Quote, Signers, Subject, TdxClaims};
use crate::{
    Check, Collateral, Refusal,
    pki::{Revocations, to_pem},
    refusal::{ensure, printable},
};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TcbVerdict {
    /// The worst of the platform, the TDX module and the quoting enclave.
    pub status: TcbStatus,
    pub advisories: Vec<String>,
    /// The lower of the TCB info's number and the QE identity's.
    pub evaluation: u32,
}

/// Gives the earliest expiry too.
pub(super) fn judge(quote: &Quote<'_>, collateral: &Collateral, at: u64) -> Result<(TcbVerdict, u64), Refusal> {
    let (by_root, by_ca) = (Revocations::of(&quote.root, collateral), Revocations::of(&quote.ca, collateral));
    by_root.check(&quote.ca)?;
    by_ca.check(&quote.pck)?;

    let signers = Signers::under(&quote.root, collateral);
    let current = |subject: Subject| {
        let (document, signer) = signers.choose(subject, collateral, &by_root, Some(at))?;
        document.period.check(Check::CollateralValidity, format_args!("the {subject}"), at, 0)?;
        signer.check_dates(at, 0)?;
        Ok::<_, Refusal>((document, signer))
    };
    let (tcb_info, tcb_signer) = current(Subject::TcbInfo(quote.claims.fmspc.0))?;
    let (qe_identity, qe_signer) = current(Subject::QeIdentity)?;
    let (root_crl, pck_crl) = (by_root.current(at, 0)?, by_ca.current(at, 0)?);
    let pce_id = quote.claims.pce_id;
    let found = tcb_info.pce_id.map_or_else(|| "none".to_owned(), |id| id.to_string());
    ensure!(tcb_info.pce_id == Some(pce_id), PceId, format!("TCB info for the PCE id {pce_id}"), found);

    let chosen = QuoteCollateralV3 {
        pck_crl_issuer_chain: to_pem([&quote.ca, &quote.root]),
        root_ca_crl: root_crl.der.clone(),
        pck_crl: pck_crl.der.clone(),
        tcb_info_issuer_chain: to_pem([&**tcb_signer, &quote.root]),
        tcb_info: tcb_info.body.clone(),
        tcb_info_signature: tcb_info.signature.into(),
        qe_identity_issuer_chain: to_pem([&**qe_signer, &quote.root]),
        qe_identity: qe_identity.body.clone(),
        qe_identity_signature: qe_identity.signature.into(),
        pck_certificate_chain: None,
    };
    // Our own rules decide about debugging and service TDs.
    let verifier = QuoteVerifier::new(quote.root.der.clone()).allow_debug(true).allow_service_td(true);
    let verified = verifier
        .verify_with_policy(quote.raw, chosen, at, &dcap_qvl::QuotePolicy::claims_only(at))
        .map_err(|fault| name_fault(&format!("{fault:#}"), &quote.claims))?;
    let verdict = TcbVerdict {
        status: verified.tcb.status,
        advisories: verified.tcb.advisory_ids.iter().map(printable).collect(),
        evaluation: verified.tcb.eval_data_number,
    };
    Ok((verdict, verified.earliest_expiration_date))
}

/// dcap-qvl's faults have no types. One that we cannot place is refused all the same, under a general name.
fn name_fault(fault: &str, quote: &TdxClaims) -> Refusal {
    let mentions = |words: &[&str]| words.iter().any(|word| fault.contains(word));
    if mentions(&["No matching TCB level", "TDX module ISVSVN", "No TDX module identity"]) {
        let TdxClaims { tee_tcb_svn, pce_svn, .. } = quote;
        let found = format!("TEE_TCB_SVN {tee_tcb_svn} and PCE SVN {pce_svn} ({fault})");
        Check::TcbLevel.refusal("a platform and a module that meet some level in the TCB info", found)
    } else if mentions(&["TCB status is invalid: Revoked"]) {
        Check::TcbStatus.refusal("a TCB that is not revoked", TcbStatus::Revoked)
    } else if mentions(&["CrlExpired"]) {
        // dcap-qvl ends a CRL one second before we do.
        Check::CollateralValidity.refusal("CRLs that are valid", "one that has just expired")
    } else if mentions(&["TDX module identity check"]) {
        Check::TdxModule.refusal("the TDX module that the TCB info describes", fault)
    } else if mentions(&["QE MRSIGNER", "QE ISV", "QE MISCSELECT", "QE ATTRIBUTES", "QE report validation"]) {
        Check::QeIdentity.refusal("the quoting enclave that the QE identity describes", fault)
    } else if mentions(&["TD attributes", "TD migration", "SERVTD_EXT", "SEPT_VE_DISABLE"]) {
        let expected = "SEPT_VE_DISABLE set, and no migration or reserved bit";
        Check::TdAttributes.refusal(expected, format_args!("{} ({fault})", quote.td_attributes))
    } else {
        Check::QuoteVerification.refusal("a quote that dcap-qvl verifies", fault)
    }
}
