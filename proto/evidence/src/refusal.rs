//! Why evidence or collateral was refused.

use std::fmt;

use serde::Serialize;

/// `expected` and `found` are short and hold no control characters, whatever the evidence held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("the {check} check failed: expected {expected}, found {found}")]
pub struct Refusal {
    pub check: Check,
    pub expected: String,
    pub found: String,
}

macro_rules! checks {
    ($($name:ident)*) => {
        /// The names are public for good. `docs/appraisal.md` describes each.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Check {
            $($name),*
        }

        impl Check {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

checks! {
    // Both platforms.
    Platform Format Version Algorithm Padding
    CollateralFormat CollateralMissing CollateralSignature CollateralValidity
    Root CertificateChain CertificateNames CertificateValidity Revocation Signature
    Debug Measurement EventLog ReportData
    // SEV-SNP.
    ReservedBits SigningKey Product CertificateTcb CertificateChip
    TcbOrder CommittedFirmware TcbFloor FirmwareFloor Mitigations
    MigrationAgent GuestPolicy Abi PlatformInfo Vmpl
    GuestSvn HostData FamilyId ImageId ReportId ReportIdMa ChipId IdKey AuthorKey
    // TDX.
    QeVendor QeReportSignature AttestationKey QeIdentity PceId TdxModule
    TcbLevel TcbStatus TcbEvaluation Advisory SvnFloor QuoteVerification
    TdAttributes ServiceTd Xfam Rtmr Mrseam Mrconfigid Mrowner Mrownerconfig
}

impl Check {
    pub fn refusal(self, expected: impl fmt::Display, found: impl fmt::Display) -> Refusal {
        Refusal { check: self, expected: printable(expected), found: printable(found) }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Text that may come from a peer, cut short and in printable ASCII.
pub(crate) fn printable(text: impl fmt::Display) -> String {
    const SHOWN: usize = 600;
    let mut shown = String::new();
    for character in text.to_string().chars() {
        if shown.len() >= SHOWN {
            return shown + "...";
        }
        match character {
            ' '..='~' => shown.push(character),
            _ => shown.extend(character.escape_default()),
        }
    }
    shown
}

/// Returns a refusal unless the condition holds: the check, what was expected, what was found.
macro_rules! ensure {
    ($condition:expr, $check:ident, $expected:expr, $found:expr $(,)?) => {
        if !$condition {
            return Err($crate::Check::$check.refusal($expected, $found));
        }
    };
}
pub(crate) use ensure;
