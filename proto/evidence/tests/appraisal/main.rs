//! Appraisal of simulated evidence. `tests/conformance evidence` does the same for evidence from real machines.

mod collateral;
mod fixture;
mod hostile;
mod policy;
mod properties;
mod snp;
mod tdx;

use std::collections::BTreeSet;

use ca2ad_evidence::Check;

#[test]
fn every_check_has_a_case_and_is_in_the_manual() {
    let (snp, tdx) = (snp::cases(), tdx::cases());
    let covered: BTreeSet<_> = snp.iter().map(|case| case.check).chain(tdx.iter().map(|case| case.check)).collect();
    assert_eq!(covered, Check::ALL.iter().copied().collect());

    let manual = include_str!("../../../../docs/appraisal.md");
    for check in Check::ALL {
        assert!(manual.contains(&format!("`{check}`")), "{check} is not in docs/appraisal.md");
    }
}
