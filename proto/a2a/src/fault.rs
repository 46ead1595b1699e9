//! Why a request is not acceptable A2A.

use std::fmt::Display;

/// Its message is safe to print: outside text in it is quoted and escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// The discriminant is the JSON-RPC code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    Parse = -32700,
    InvalidRequest = -32600,
    MethodNotFound = -32601,
    InvalidParams = -32602,
    ExtensionSupportRequired = -32008,
    VersionNotSupported = -32009,
}

impl FaultKind {
    pub fn because(self, message: impl Display) -> Fault {
        Fault { kind: self, message: message.to_string() }
    }

    pub fn code(self) -> i32 {
        self as i32
    }

    /// For `google.rpc.ErrorInfo`.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Parse | Self::InvalidRequest => "INVALID_REQUEST",
            Self::MethodNotFound => "METHOD_NOT_FOUND",
            Self::InvalidParams => "INVALID_PARAMS",
            Self::ExtensionSupportRequired => "EXTENSION_SUPPORT_REQUIRED",
            Self::VersionNotSupported => "VERSION_NOT_SUPPORTED",
        }
    }

    /// Under HTTP+JSON.
    pub fn http_status(self) -> u16 {
        if self == Self::MethodNotFound { 404 } else { 400 }
    }
}

impl Fault {
    /// Says where the fault was found.
    pub fn context(self, place: impl Display) -> Self {
        self.kind.because(format_args!("{place}: {}", self.message))
    }
}
