//! Why a document or a request does not count.

use std::fmt::Display;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub cause: Cause,
    /// Safe to print.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    NoAdministrator,
    UnknownVersion,
    Invalid,
    WrongKey,
    WrongTarget,
    Expired,
    Early,
    Replayed,
    Superseded,
    Skips,
    RequestReplayed,
}

impl Cause {
    pub fn because(self, message: impl Display) -> Refusal {
        Refusal { cause: self, message: message.to_string() }
    }

    /// The stable code.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoAdministrator => "NO_ADMINISTRATOR",
            Self::UnknownVersion => "UNKNOWN_VERSION",
            Self::Invalid => "INVALID_DOCUMENT",
            Self::WrongKey => "WRONG_KEY",
            Self::WrongTarget => "WRONG_TARGET",
            Self::Expired => "DOCUMENT_EXPIRED",
            Self::Early => "DOCUMENT_EARLY",
            Self::Replayed => "DOCUMENT_REPLAYED",
            Self::Superseded => "DOCUMENT_SUPERSEDED",
            Self::Skips => "DOCUMENT_SKIPS",
            Self::RequestReplayed => "REQUEST_REPLAYED",
        }
    }
}

/// Returns a refusal with this cause and message unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $cause:ident, $($message:tt)+) => {
        if !$holds {
            return Err($crate::Cause::$cause.because(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
