//! The profile's error codes.

use std::fmt::Display;

pub type Result<T> = std::result::Result<T, Error>;

/// A refusal. Its message is safe to print: outside text in it is quoted and escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    /// Says where the fault was found.
    pub fn context(self, place: impl Display) -> Self {
        self.code.error(format_args!("{place}: {}", self.message))
    }

    /// The same fault under the code that the profile gives it at this step.
    pub fn recode(self, code: Code) -> Self {
        Self { code, ..self }
    }
}

macro_rules! codes {
    ($($variant:ident $name:literal $status:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn http_status(self) -> u16 {
                match self {
                    $(Self::$variant => $status,)*
                }
            }
        }
    };
}

codes! {
    InvalidCredential "INVALID_CREDENTIAL" 400,
    UntrustedRoot "UNTRUSTED_DELEGATION_ROOT" 403,
    ScopeEscalation "SCOPE_ESCALATION" 403,
    BrokenLink "BROKEN_DELEGATION_LINK" 409,
    DepthExceeded "DELEGATION_DEPTH_EXCEEDED" 403,
    CredentialReplay "CREDENTIAL_REPLAY" 409,
    NotYetValid "CREDENTIAL_NOT_YET_VALID" 403,
    Expired "CREDENTIAL_EXPIRED" 403,
    Revoked "CREDENTIAL_REVOKED" 403,
    RevocationUnknown "REVOCATION_STATUS_UNKNOWN" 503,
    InvalidRevocation "INVALID_REVOCATION" 400,
    HolderProofInvalid "HOLDER_PROOF_INVALID" 401,
    ScopeNotPermitted "SCOPE_NOT_PERMITTED" 403,
    AttestationFailed "ATTESTATION_FAILED" 412,
    SealedChannel "SEALED_CHANNEL_ERROR" 500,
    Transport "TRANSPORT_ERROR" 400,
    ResponseAuthentication "RESPONSE_AUTHENTICATION_FAILED" 400,
    ProvenanceBroken "PROVENANCE_LINK_BROKEN" 409,
    TraceInvalid "TRACE_RECORD_INVALID" 422,
    TraceDigestUnsupported "TRACE_DIGEST_UNSUPPORTED" 501,
    Config "CONFIG_ERROR" 500,
    BadRequest "BAD_REQUEST" 400,
    // Ours, from here on.
    ExtensionRequired "EXTENSION_REQUIRED" 412,
    ReplyClosed "REPLY_CLOSED" 409,
    Overloaded "OVERLOADED" 503,
}

impl Code {
    pub fn error(self, message: impl Display) -> Error {
        Error { code: self, message: message.to_string() }
    }
}

/// Returns an error with this code and message unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $code:ident, $($message:tt)+) => {
        if !$holds {
            return Err($crate::Code::$code.error(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
