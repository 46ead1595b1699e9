//! The checks of what a peer will make of this guest's evidence: certificates, collateral and clock.

use ca2ad_evidence::{Assurance, Check, Collateral, Policy, appraise, authenticate, decode};
use ca2ad_profile::limits::CLOCK_SKEW;

use super::{Finding, Grade};
use crate::{collateral::Subject, show};

/// 2026-01-01, which this release is younger than.
const EARLIEST_TIME: u64 = 1_767_225_600;
const SOON: u64 = 3 * 86_400;
const FETCH: &str = "run `ca2actl collateral fetch`";
const SET_CLOCK: &str = "set the clock, and keep it in step with NTP";

pub fn certificates(own: &Subject, now: u64) -> (Finding, Option<Assurance>) {
    let root = authenticate(&own.evidence(), &own.collateral, now);
    let (grade, message) = match &root {
        Ok((root, Assurance::Hardware)) => (Grade::Ok, format!("they lead to the vendor's root {root}")),
        Ok((root, _)) => {
            (Grade::Warning, format!("SIMULATED: they lead to {root}, which is not AMD's or Intel's root"))
        }
        Err(refusal) if refusal.check == Check::CollateralMissing => {
            let remedy = format!("with the daemon started, {FETCH}; only the host can give a VLEK");
            (Grade::Failed, format!("{refusal}; {remedy}"))
        }
        Err(refusal) => (Grade::Failed, format!("{refusal}; check the clock, then tell the host's operator")),
    };
    (grade.of("certificates", message), root.ok().map(|(_, assurance)| assurance))
}

/// Appraises the evidence as a peer that pinned this very guest would.
pub fn collateral(own: &Subject, is_expected: bool, now: u64) -> Finding {
    let (evidence, found) = (own.evidence(), |grade: Grade, message: String| grade.of("collateral", message));
    let needed = own.collateral.for_evidence(&evidence);
    if !needed.is_complete_for(&evidence) {
        let message = format!("peers need CRLs or TCB documents that are not here; with the daemon started, {FETCH}");
        return found(if is_expected { Grade::Failed } else { Grade::Warning }, message);
    }
    let appraised = || -> Result<_, Box<dyn std::error::Error>> {
        let pinned = Policy::pin(&evidence, &own.collateral, now)?;
        let (policy, report_data) = (Policy::from_file(pinned.toml.as_bytes())?, decode(&evidence)?.report_data());
        Ok((appraise(&evidence, &own.collateral, &policy, &report_data, now)?.valid_until(), pinned.loosened))
    };
    let (until, mut loosened) = match appraised() {
        Ok(appraised) => appraised,
        Err(cause) => {
            let remedy =
                "run `ca2actl collateral fetch --refresh`, and if that does not help, tell the host's operator";
            return found(Grade::Failed, format!("{cause}; {remedy}"));
        }
    };
    // The check of the certificates has said this.
    loosened.retain(|setting| !setting.starts_with("test_roots"));
    let mut doubts = Vec::from_iter((until <= now + SOON).then(|| FETCH.to_owned()));
    doubts.extend(loosened.iter().map(|setting| format!("a peer's policy must loosen {setting}")));
    let grade = if doubts.is_empty() { Grade::Ok } else { Grade::Warning };
    doubts.insert(0, format!("good until {}", show::when(until, now)));
    found(grade, doubts.join("; "))
}

/// With no network, only a clock that is behind something known can be caught.
pub fn clock(now: u64, daemons_now: Option<u64>, own: Option<&Subject>) -> Finding {
    let issued = own.and_then(|own| {
        let mut needed = own.collateral.for_evidence(&own.evidence());
        let chain = own.collateral.chain_pem(&own.evidence());
        needed.merge(chain.and_then(|chain| Collateral::from_file(&chain).ok()).unwrap_or_default());
        needed.last_issued_at()
    });
    let reset = "set the clock, or if the daemon's time is the wrong one, run `ca2actl reset-clock`";
    let known = [
        (Some(EARLIEST_TIME), "the year of this release", SET_CLOCK),
        (issued, "the date of a certificate or document", SET_CLOCK),
        (daemons_now, "the latest time that the daemon saw", reset),
    ];
    let behind = known.into_iter().find_map(|(time, what, remedy)| {
        let time = time.filter(|time| now + CLOCK_SKEW < *time)?;
        Some(format!("{} is before {what}, {}; {remedy}", show::time(now), show::time(time)))
    });
    match behind {
        Some(message) => Grade::Failed.of("clock", message),
        None => Grade::Ok.of("clock", format_args!("{} is behind nothing that is known here", show::time(now))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_fails_when_it_is_behind_the_release_or_the_daemon() {
        let now = EARLIEST_TIME + 1000;
        assert_eq!(clock(now, Some(now + CLOCK_SKEW), None).status, Grade::Ok);
        for (finding, remedy) in [(clock(0, None, None), "NTP"), (clock(now, Some(now + 3600), None), "reset-clock")] {
            assert!(finding.status == Grade::Failed && finding.message.contains(remedy), "{finding:?}");
        }
    }
}
