//! Why a local client's call failed. A remote caller's fault is a result, and is not one of these.

use std::fmt::Display;

use ca2ad_profile::Code;

use crate::{metrics, store::StoreError};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    /// Safe to print: outside text in it is quoted and escaped.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A document or a peer failed one of the profile's checks.
    Profile(Code),
    /// A mandate or a receipt failed one of AP2's.
    Payment(ca2ad_ap2::Reason),
    /// The administrator's document or request does not count.
    Administration(ca2ad_admin::Cause),

    // The client must act.
    InvalidArgument,
    InvalidCard,
    InvalidCollateral,
    UnknownHandle,
    UnknownPeer,
    NoChain,
    ChallengeUsed,
    NotFound,
    LedgerArchived,
    Overloaded,

    // The operator must act.
    NotGranted,
    DelegationNotPermitted,
    LimitReached,
    Config,
    AttestationUnavailable,
    LedgerUnavailable,
    LedgerDamaged,
    ShuttingDown,

    /// A fault of ours.
    Internal,
}

impl Reason {
    pub fn because(self, message: impl Display) -> Failure {
        Failure { reason: self, message: message.to_string() }
    }
}

/// Counts the refusal under its [limit](metrics::over_limit).
pub fn overloaded(agent: &str, limit: &'static str, message: impl Display) -> Failure {
    metrics::over_limit(agent, limit);
    Reason::Overloaded.because(message)
}

impl From<ca2ad_profile::Error> for Failure {
    fn from(error: ca2ad_profile::Error) -> Self {
        let reason = match error.code {
            Code::BadRequest => Reason::InvalidArgument,
            Code::Overloaded => Reason::Overloaded,
            Code::Config => Reason::Config,
            code => Reason::Profile(code),
        };
        Self { reason, message: error.message }
    }
}

impl Failure {
    pub fn refusal(&self) -> Option<ca2ad_ap2::Refusal> {
        if let Reason::Payment(reason) = self.reason { Some(reason.because(self)) } else { None }
    }
}

impl From<ca2ad_ap2::Refusal> for Failure {
    fn from(refusal: ca2ad_ap2::Refusal) -> Self {
        Self { reason: Reason::Payment(refusal.reason), message: refusal.message }
    }
}

impl From<ca2ad_admin::Refusal> for Failure {
    fn from(refusal: ca2ad_admin::Refusal) -> Self {
        Self { reason: Reason::Administration(refusal.cause), message: refusal.message }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let reason = match error {
            StoreError::Overloaded => return overloaded("", "ledger_queue", error),
            StoreError::TooLarge(..) | StoreError::Invalid(..) => Reason::InvalidArgument,
            StoreError::Damaged(..) => Reason::LedgerDamaged,
            StoreError::Archived(..) => Reason::LedgerArchived,
            StoreError::Closed => Reason::ShuttingDown,
            _ => Reason::LedgerUnavailable,
        };
        reason.because(error)
    }
}

/// Returns a failure with this reason and message unless the condition holds.
macro_rules! require {
    ($holds:expr, $reason:ident, $($message:tt)+) => {
        if !$holds {
            return Err($crate::failure::Reason::$reason.because(format_args!($($message)+)));
        }
    };
}
pub(crate) use require;
