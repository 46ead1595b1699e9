//! What evidence says, whichever platform made it.

use std::{fmt, str::FromStr};

use ca2ad_profile::text::quoted;
use serde::{Deserialize, Serialize};

use crate::{Check, Refusal, SnpClaims, TdxClaims, snp, tdx};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    SevSnp,
    Tdx,
}

/// Verified only when an [`Appraisal`](crate::Appraisal) holds them.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "platform", rename_all = "kebab-case")]
pub enum Claims {
    SevSnp(Box<SnpClaims>),
    Tdx(Box<TdxClaims>),
}

impl Platform {
    /// Tells a report from a quote by its shape, for a file that comes with no label.
    pub fn of(raw: &[u8]) -> Result<Self, Refusal> {
        refuse_paravisor(raw)?;
        if tdx::has_quote_header(raw) {
            Ok(Self::Tdx)
        } else if raw.len() == snp::REPORT_BYTES {
            Ok(Self::SevSnp)
        } else {
            let expected = format!("an SEV-SNP report of {} bytes or a TDX quote", snp::REPORT_BYTES);
            Err(Check::Format.refusal(expected, format_args!("{} bytes that are neither", raw.len())))
        }
    }
}

pub(crate) fn refuse_paravisor(raw: &[u8]) -> Result<(), Refusal> {
    let found = "the HCL report of an Azure paravisor guest, which is not supported yet";
    crate::refusal::ensure!(!raw.starts_with(b"HCLA"), Format, "an SEV-SNP report or a TDX quote", found);
    Ok(())
}

impl FromStr for Platform {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text {
            "sev-snp" => Ok(Self::SevSnp),
            "tdx" => Ok(Self::Tdx),
            _ => Err(Check::Platform.refusal("sev-snp or tdx", quoted(text))),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Claims {
    pub fn platform(&self) -> Platform {
        match self {
            Self::SevSnp(_) => Platform::SevSnp,
            Self::Tdx(_) => Platform::Tdx,
        }
    }

    /// The launch measurement, or MRTD.
    pub fn measurement(&self) -> [u8; 48] {
        match self {
            Self::SevSnp(report) => report.measurement.0,
            Self::Tdx(quote) => quote.mrtd.0,
        }
    }

    pub fn report_data(&self) -> [u8; 64] {
        match self {
            Self::SevSnp(report) => report.report_data.0,
            Self::Tdx(quote) => quote.report_data.0,
        }
    }

    /// The bytes for an offer's `quote_signature`.
    pub fn signature(&self) -> &[u8] {
        match self {
            Self::SevSnp(report) => &report.signature,
            Self::Tdx(quote) => &quote.signature,
        }
    }

    /// Whether the host may look into the guest.
    pub fn is_debug(&self) -> bool {
        match self {
            Self::SevSnp(report) => report.debug,
            Self::Tdx(quote) => quote.debug,
        }
    }
}

impl From<SnpClaims> for Claims {
    fn from(claims: SnpClaims) -> Self {
        Self::SevSnp(Box::new(claims))
    }
}

impl From<TdxClaims> for Claims {
    fn from(claims: TdxClaims) -> Self {
        Self::Tdx(Box::new(claims))
    }
}
