//! A2A's own errors, in each binding.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::{Fault, routes::Binding};

const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";

macro_rules! kinds {
    ($($variant:ident $code:literal $reason:literal $grpc:literal $status:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Kind {
            $($variant,)*
        }

        const KINDS: &[Row] = &[$(Row { code: $code, reason: $reason, grpc: $grpc, status: $status },)*];
    };
}

struct Row {
    code: i64,
    reason: &'static str,
    grpc: &'static str,
    status: u16,
}

kinds! {
    InvalidRequest -32600 "INVALID_REQUEST" "INVALID_ARGUMENT" 400,
    Parse -32700 "INVALID_REQUEST" "INVALID_ARGUMENT" 400,
    MethodNotFound -32601 "METHOD_NOT_FOUND" "NOT_FOUND" 404,
    InvalidParams -32602 "INVALID_PARAMS" "INVALID_ARGUMENT" 400,
    Internal -32603 "INTERNAL_ERROR" "INTERNAL" 500,
    TaskNotFound -32001 "TASK_NOT_FOUND" "NOT_FOUND" 404,
    TaskNotCancelable -32002 "TASK_NOT_CANCELABLE" "FAILED_PRECONDITION" 400,
    PushNotSupported -32003 "PUSH_NOTIFICATION_NOT_SUPPORTED" "FAILED_PRECONDITION" 400,
    UnsupportedOperation -32004 "UNSUPPORTED_OPERATION" "FAILED_PRECONDITION" 400,
    ContentTypeNotSupported -32005 "CONTENT_TYPE_NOT_SUPPORTED" "INVALID_ARGUMENT" 400,
    InvalidAgentResponse -32006 "INVALID_AGENT_RESPONSE" "INTERNAL" 500,
    ExtendedCardNotConfigured -32007 "EXTENDED_AGENT_CARD_NOT_CONFIGURED" "FAILED_PRECONDITION" 400,
    ExtensionRequired -32008 "EXTENSION_SUPPORT_REQUIRED" "FAILED_PRECONDITION" 400,
    VersionNotSupported -32009 "VERSION_NOT_SUPPORTED" "FAILED_PRECONDITION" 400,
}

impl Kind {
    pub fn error(self, message: impl Display) -> Error {
        Error { code: self.row().code, message: message.to_string(), status: None, info: None }
    }

    fn row(self) -> &'static Row {
        &KINDS[self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// JSON-RPC's.
    pub code: i64,
    pub message: String,
    /// For a fault that HTTP has its own status for. It then holds in both bindings.
    pub status: Option<u16>,
    /// An `ErrorInfo` of another domain, which follows A2A's own.
    pub info: Option<Box<Value>>,
}

impl Error {
    pub fn with_status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    pub fn with_info(self, domain: &str, reason: &str, metadata: Value) -> Self {
        let info = json!({"@type": ERROR_INFO, "reason": reason, "domain": domain, "metadata": metadata});
        Self { info: Some(info.into()), ..self }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.code == kind.row().code
    }

    pub fn reason(&self) -> &'static str {
        self.row().reason
    }

    /// The error in a response or an event, if it is one.
    pub fn read(binding: Binding, http_status: u16, body: &Value) -> Option<Self> {
        let error = &body["error"];
        if error.is_null() && (200..300).contains(&http_status) {
            return None;
        }
        // 0.3's HTTP+JSON has no set form for errors.
        let message = [&error["message"], error, &body["message"]].into_iter().find_map(Value::as_str);
        let details = error["details"].as_array().into_iter().flatten();
        let code = match binding {
            Binding::JsonRpc => error["code"].as_i64(),
            Binding::HttpJson => details
                .filter_map(|detail| KINDS.iter().find(|row| detail["reason"] == row.reason))
                .map(|row| row.code)
                .next(),
        };
        let by_status = match (binding, http_status) {
            (Binding::HttpJson, 400) => Kind::InvalidParams,
            (Binding::HttpJson, 404) => Kind::TaskNotFound,
            _ => Kind::Internal,
        };
        Some(Self {
            code: code.unwrap_or(by_status.row().code),
            message: message.map_or_else(|| format!("HTTP status {http_status}"), str::to_owned),
            status: (http_status >= 400).then_some(http_status),
            info: None,
        })
    }

    /// The HTTP status and the body.
    pub fn write(&self, binding: Binding, id: &Value) -> (u16, Value) {
        let (row, message) = (self.row(), &self.message);
        let own = json!({"@type": ERROR_INFO, "reason": row.reason, "domain": "a2a-protocol.org", "metadata": {}});
        let details: Vec<_> = [&own].into_iter().chain(self.info.as_deref()).collect();
        match binding {
            Binding::JsonRpc => {
                let error = json!({"code": self.code, "message": message, "data": details});
                (self.status.unwrap_or(200), json!({"jsonrpc": "2.0", "id": id, "error": error}))
            }
            Binding::HttpJson => {
                let status = self.status.unwrap_or(row.status);
                (status, json!({"error": {"code": status, "status": row.grpc, "message": message, "details": details}}))
            }
        }
    }

    fn row(&self) -> &'static Row {
        KINDS.iter().find(|row| row.code == self.code).unwrap_or(Kind::Internal.row())
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self { code: fault.kind.code().into(), message: fault.message, status: None, info: None }
    }
}
