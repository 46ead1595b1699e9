//! What Linux's configfs-tsm interface answers, and what to do about it. The caller does the I/O, so the
//! daemon and an operator's tools give the same explanations.

mod fault;
mod guest;

use std::fmt;

pub use fault::{Cause, Fault, Step};
pub use guest::Guest;

pub const DEFAULT_FOLDER: &str = "/sys/kernel/config/tsm/report";

/// The kernel driver that makes the reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    SevGuest,
    TdxGuest,
}

impl Provider {
    /// As an entry's `provider` file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::SevGuest => "sev_guest",
            Self::TdxGuest => "tdx_guest",
        }
    }

    /// Judges the text of an entry's `provider` file.
    pub fn check(self, found: &str) -> Result<(), Fault> {
        let found = found.trim_end_matches('\n');
        if found == self.name() { Ok(()) } else { Err(Fault::wrong_provider(self, found)) }
    }

    /// Judges an `outblob` that was asked to hold `report_data`. Its signature is the appraiser's business.
    pub fn check_evidence(self, evidence: &[u8], report_data: &[u8; 64]) -> Result<(), Fault> {
        let at = match (self, evidence) {
            (_, []) => return Err(Fault::empty(self)),
            (Self::SevGuest, _) => 0x50,
            (Self::TdxGuest, [4, 0, ..]) => 568,
            (Self::TdxGuest, [5, 0, ..]) => 574,
            (Self::TdxGuest, _) => return Err(Fault::unknown_quote()),
        };
        if evidence.get(at..at + 64) == Some(report_data) { Ok(()) } else { Err(Fault::wrong_data()) }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn evidence_that_is_cut_short_or_of_an_unknown_version_is_refused() {
        for (provider, version, length) in
            [(Provider::SevGuest, 5, 0x90), (Provider::TdxGuest, 4, 632), (Provider::TdxGuest, 5, 638)]
        {
            let evidence = [vec![version, 0], vec![7; length - 2]].concat();
            assert_eq!(provider.check_evidence(&evidence, &[7; 64]), Ok(()));
            assert!((0..length).all(|cut| provider.check_evidence(&evidence[..cut], &[7; 64]).is_err()));
        }
        let version_6 = [vec![6, 0], vec![7; 1000]].concat();
        assert_eq!(Provider::TdxGuest.check_evidence(&version_6, &[7; 64]), Err(Fault::unknown_quote()));
    }

    #[test]
    fn errors_that_the_simulator_does_not_give_have_their_causes_too() {
        for (step, errno, cause) in [
            (Step::Blob, Errno::BADMSG, Cause::KeyLost),
            (Step::Blob, Errno::NOMEM, Cause::Other),
            (Step::Blob, Errno::NOENT, Cause::Raced),
            (Step::File("privlevel"), Errno::INVAL, Cause::Rejected),
            (Step::File("generation"), Errno::TIMEDOUT, Cause::Other),
            (Step::Folder, Errno::ROFS, Cause::Denied),
            (Step::Folder, Errno::EXIST, Cause::Raced),
        ] {
            assert_eq!(Fault::of(Provider::SevGuest, "/x".as_ref(), step, &errno.into()).cause, cause, "{errno}");
        }
    }
}
