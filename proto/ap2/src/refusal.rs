//! Why a mandate, a receipt or the message around it was refused.

use std::fmt::Display;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    /// Safe to print, but it may quote the mandate, so it never goes in the ledger.
    pub message: String,
}

macro_rules! reasons {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Reason {
            $($variant,)*
        }

        impl Reason {
            /// The stable code.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("AP2_", $name),)*
                }
            }
        }
    };
}

reasons! {
    ExtensionRequired "EXTENSION_REQUIRED",
    NotActivated "NOT_ACTIVATED",
    DataKey "DATA_KEY",
    Role "ROLE",
    Malformed "MALFORMED",
    Limit "LIMIT",
    Schema "SCHEMA",
    UnknownField "UNKNOWN_FIELD",
    Amount "AMOUNT",
    ConfirmationRequired "CONFIRMATION_REQUIRED",
    MissingAuthorization "MISSING_AUTHORIZATION",
    Algorithm "ALGORITHM",
    UntrustedKey "UNTRUSTED_KEY",
    BadSignature "BAD_SIGNATURE",
    Issuer "ISSUER",
    Audience "AUDIENCE",
    Nonce "NONCE",
    Expired "EXPIRED",
    NotYetValid "NOT_YET_VALID",
    HashMismatch "HASH_MISMATCH",
    UnknownCart "UNKNOWN_CART",
    TotalMismatch "TOTAL_MISMATCH",
    PayeeMismatch "PAYEE_MISMATCH",
    Method "METHOD",
    Typ "TYP",
    Binding "BINDING",
    Disclosure "DISCLOSURE",
    Vct "VCT",
    NotClosed "NOT_CLOSED",
    PresetChanged "PRESET_CHANGED",
    Constraint "CONSTRAINT",
    UnresolvedConstraint "UNRESOLVED_CONSTRAINT",
    TransactionMismatch "TRANSACTION_MISMATCH",
    AlreadyUsed "ALREADY_USED",
    Replay "REPLAY",
    Declined "DECLINED",
    UnknownReference "UNKNOWN_REFERENCE",
}

impl Reason {
    pub fn because(self, message: impl Display) -> Refusal {
        Refusal { reason: self, message: message.to_string() }
    }

    /// The `error` of a receipt.
    pub fn receipt_error(self) -> &'static str {
        match self {
            Self::UnresolvedConstraint => "unresolved_constraint",
            Self::PresetChanged
            | Self::Constraint
            | Self::TransactionMismatch
            | Self::TotalMismatch
            | Self::PayeeMismatch
            | Self::AlreadyUsed
            | Self::Replay
            | Self::Declined => "invalid_mandate",
            _ => "invalid_credential",
        }
    }
}

impl Refusal {
    pub fn within(self, place: impl Display) -> Self {
        self.reason.because(format_args!("{place}: {self}"))
    }
}

/// The profile's typed reads fail only where a member is missing or of the wrong type.
impl From<ca2ad_profile::Error> for Refusal {
    fn from(error: ca2ad_profile::Error) -> Self {
        Self { reason: Reason::Schema, message: error.message }
    }
}

/// Returns a refusal with this reason and message unless the condition holds.
#[macro_export]
macro_rules! demand {
    ($holds:expr, $reason:ident, $($message:tt)+) => {
        if !$holds {
            return Err($crate::Reason::$reason.because(format_args!($($message)+)).into());
        }
    };
}
