//! Holds an authentic quote to a policy.

use super::{TcbVerdict, TdxClaims, quote::UNDER_DEBUG};
use crate::{
    Bits, Check, Refusal,
    policy::{Image, TdxPolicy, check_pin},
    refusal::ensure,
    values::either,
};

const SERVICE_TD_BIT: u32 = 17;
/// SEPT_VE_DISABLE, PKS and PERFMON, and the bits that have checks of their own.
const USUAL_ATTRIBUTES: Bits = Bits(1 << 28 | 1 << 30 | 1 << 63 | UNDER_DEBUG | 1 << SERVICE_TD_BIT);
/// The XFAM bits that must be set, and those that may be.
const XFAM_FIXED: Bits = Bits(0x3);
const XFAM_USUAL: Bits = Bits(0x6_dbe7);

pub(super) fn check(quote: &TdxClaims, verdict: &TcbVerdict, policy: &TdxPolicy) -> Result<(), Refusal> {
    check_features(quote, policy)?;
    check_tcb(quote, verdict, policy)?;
    check_image(quote, &policy.images)?;
    check_pin(Check::Mrseam, policy.mrseam.as_deref(), &quote.mrseam)?;
    check_pin(Check::Mrconfigid, policy.mrconfigid.as_deref(), &quote.mrconfigid)?;
    check_pin(Check::Mrowner, policy.mrowner.as_deref(), &quote.mrowner)?;
    check_pin(Check::Mrownerconfig, policy.mrownerconfig.as_deref(), &quote.mrownerconfig)
}

impl TdxClaims {
    pub(crate) fn has_service_td(&self) -> bool {
        self.td_attributes.has(SERVICE_TD_BIT) || self.mrservicetd.is_some_and(|digest| !digest.is_zero())
    }

    pub(crate) fn has_usual_attributes(&self) -> bool {
        USUAL_ATTRIBUTES.covers(self.td_attributes)
    }

    pub(crate) fn has_usual_xfam(&self) -> bool {
        self.xfam.covers(XFAM_FIXED) && XFAM_USUAL.covers(self.xfam)
    }
}

fn check_features(quote: &TdxClaims, policy: &TdxPolicy) -> Result<(), Refusal> {
    let TdxClaims { td_attributes, xfam, .. } = quote;
    let found = format!("the TD attributes {td_attributes}, which allow it");
    ensure!(policy.allow_debug || !quote.debug, Debug, "a TD that cannot be debugged or profiled", found);
    ensure!(
        policy.allow_service_td || !quote.has_service_td(),
        ServiceTd,
        "a TD bound to no service TD",
        "one that is"
    );

    check_pin(Check::TdAttributes, policy.td_attributes.as_deref(), td_attributes)?;
    let is_allowed = policy.td_attributes.is_some() || quote.has_usual_attributes();
    ensure!(is_allowed, TdAttributes, "no attribute but SEPT_VE_DISABLE, PKS and PERFMON", td_attributes);
    check_pin(Check::Xfam, policy.xfam.as_deref(), xfam)?;
    let is_allowed = policy.xfam.is_some() || quote.has_usual_xfam();
    ensure!(is_allowed, Xfam, format!("the bits {XFAM_FIXED} and none outside {XFAM_USUAL}"), xfam);
    Ok(())
}

fn check_tcb(quote: &TdxClaims, verdict: &TcbVerdict, policy: &TdxPolicy) -> Result<(), Refusal> {
    let TcbVerdict { status, advisories, evaluation } = verdict;
    let least = policy.min_tcb_evaluation;
    ensure!(*evaluation >= least, TcbEvaluation, format!("collateral of evaluation {least} or later"), evaluation);
    let listed = if advisories.is_empty() { String::new() } else { format!(" ({})", advisories.join(", ")) };
    ensure!(policy.tcb_statuses.contains(status), TcbStatus, either(&policy.tcb_statuses), format!("{status}{listed}"));
    for advisory in advisories {
        let is_denied = policy.denied_advisories.iter().any(|denied| denied.eq_ignore_ascii_case(advisory));
        ensure!(!is_denied, Advisory, "a TCB that no denied advisory affects", advisory);
    }

    if let Some(least) = policy.min_tee_tcb_svn {
        for svn in [quote.tee_tcb_svn].into_iter().chain(quote.tee_tcb_svn2) {
            let meets = svn.0.into_iter().zip(least.0).all(|(ours, floor)| ours >= floor);
            ensure!(meets, SvnFloor, format!("a TEE_TCB_SVN of at least {least} in each byte"), svn);
        }
    }
    for (name, svn, least) in [("QE", quote.qe_svn, policy.min_qe_svn), ("PCE", quote.pce_svn, policy.min_pce_svn)] {
        ensure!(svn >= least, SvnFloor, format!("a {name} SVN of at least {least}"), svn);
    }
    Ok(())
}

/// One image must match in every register: the kernel of one with the command line of another is neither.
fn check_image(quote: &TdxClaims, images: &[Image]) -> Result<(), Refusal> {
    let differences = |image: &Image| -> Vec<_> {
        let pins = image.rtmrs().into_iter().enumerate().filter_map(|(index, pin)| Some((index, pin?)));
        pins.filter(|(index, pin)| quote.rtmr[*index] != *pin).collect()
    };
    let nearest = images.iter().filter(|image| image.mrtd == quote.mrtd).map(differences).min_by_key(Vec::len);
    let unknown = || Check::Measurement.refusal(either(images.iter().map(|image| image.mrtd)), quote.mrtd);
    match nearest.ok_or_else(unknown)?.first() {
        Some((index, pin)) => Err(Check::Rtmr.refusal(format_args!("RTMR{index} {pin}"), quote.rtmr[*index])),
        None => Ok(()),
    }
}
