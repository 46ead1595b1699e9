//! The one place where a failure becomes a gRPC code and a stable reason.

use std::collections::HashMap;

use ca2ad_api::ERROR_DOMAIN;
use tonic::{Code, Status, codegen::http};
use tonic_types::{ErrorDetails, StatusExt};

use crate::failure::{Failure, Reason};

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let (code, reason) = codes_of(failure.reason);
        tracing::debug!(reason, cause = %failure, "a call failed");
        // It travels twice in the trailers, once percent-encoded, and many clients stop at 8 KiB of those.
        let message = &failure.message[..failure.message.floor_char_boundary(1200)];
        Self::with_error_details(code, message, ErrorDetails::with_error_info(reason, ERROR_DOMAIN, HashMap::new()))
    }
}

pub(super) fn codes_of(reason: Reason) -> (Code, &'static str) {
    match reason {
        Reason::Profile(code) => (of_profile(code), code.name()),
        Reason::Payment(reason) => (Code::FailedPrecondition, reason.name()),
        Reason::Administration(cause) => (Code::FailedPrecondition, cause.name()),
        Reason::InvalidArgument => (Code::InvalidArgument, "INVALID_ARGUMENT"),
        Reason::InvalidCard => (Code::InvalidArgument, "INVALID_CARD"),
        Reason::InvalidCollateral => (Code::InvalidArgument, "INVALID_COLLATERAL"),
        Reason::AttestationUnavailable => (Code::Unavailable, "ATTESTATION_UNAVAILABLE"),
        Reason::UnknownHandle => (Code::NotFound, "UNKNOWN_HANDLE"),
        Reason::UnknownPeer => (Code::NotFound, "UNKNOWN_PEER"),
        Reason::NoChain => (Code::FailedPrecondition, "NO_CHAIN"),
        Reason::ChallengeUsed => (Code::FailedPrecondition, "CHALLENGE_USED"),
        Reason::NotFound => (Code::NotFound, "NOT_FOUND"),
        Reason::Overloaded => (Code::ResourceExhausted, "OVERLOADED"),
        Reason::NotGranted => (Code::PermissionDenied, "NOT_GRANTED"),
        Reason::DelegationNotPermitted => (Code::PermissionDenied, "DELEGATION_NOT_PERMITTED"),
        Reason::LimitReached => (Code::FailedPrecondition, "LIMIT_REACHED"),
        Reason::Config => (Code::FailedPrecondition, "CONFIG_ERROR"),
        Reason::LedgerUnavailable => (Code::Unavailable, "LEDGER_UNAVAILABLE"),
        Reason::LedgerArchived => (Code::FailedPrecondition, "LEDGER_ARCHIVED"),
        Reason::LedgerDamaged => (Code::DataLoss, "LEDGER_DAMAGED"),
        Reason::ShuttingDown => (Code::Unavailable, "SHUTTING_DOWN"),
        Reason::Internal => (Code::Internal, "INTERNAL"),
    }
}

fn of_profile(code: ca2ad_profile::Code) -> Code {
    use ca2ad_profile::Code::*;
    match code {
        InvalidCredential | InvalidRevocation | Transport | SealedChannel | TraceInvalid | TraceDigestUnsupported => {
            Code::InvalidArgument
        }
        _ => Code::FailedPrecondition,
    }
}

/// tonic refuses an oversized or undecodable message before any handler runs, and gives no reason.
pub fn add_code_to_transport_errors<B: Default>(response: http::Response<B>) -> http::Response<B> {
    let uncoded =
        |status: &Status| status.details().is_empty() && matches!(status.code(), Code::OutOfRange | Code::Internal);
    match Status::from_header_map(response.headers()).filter(uncoded) {
        Some(status) => Status::from(Reason::InvalidArgument.because(status.message())).into_http(),
        None => response,
    }
}
