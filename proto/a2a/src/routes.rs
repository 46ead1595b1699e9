//! A2A's operations, and their methods and paths in both versions and HTTP bindings.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Shape, Version};

pub const CARD_PATH: &str = "/.well-known/agent-card.json";
/// The cA2A reference's three endpoints.
pub const CHANNEL_PATH: &str = "/.well-known/ca2a/channel";
pub const TASK_PATH: &str = "/ca2a/task";
pub const AUTHENTICATED_TASK_PATH: &str = "/ca2a/task/authenticated";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Send,
    Stream,
    GetTask,
    ListTasks,
    CancelTask,
    Subscribe,
    CreatePush,
    GetPush,
    ListPush,
    DeletePush,
    ExtendedCard,
}

const METHODS: [(Operation, &str, Option<&str>); 11] = [
    (Operation::Send, "SendMessage", Some("message/send")),
    (Operation::Stream, "SendStreamingMessage", Some("message/stream")),
    (Operation::GetTask, "GetTask", Some("tasks/get")),
    (Operation::ListTasks, "ListTasks", None),
    (Operation::CancelTask, "CancelTask", Some("tasks/cancel")),
    (Operation::Subscribe, "SubscribeToTask", Some("tasks/resubscribe")),
    (Operation::CreatePush, "CreateTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/set")),
    (Operation::GetPush, "GetTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/get")),
    (Operation::ListPush, "ListTaskPushNotificationConfigs", Some("tasks/pushNotificationConfig/list")),
    (Operation::DeletePush, "DeleteTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/delete")),
    (Operation::ExtendedCard, "GetExtendedAgentCard", Some("agent/getAuthenticatedExtendedCard")),
];

impl Operation {
    /// A JSON-RPC method's name also says which version it is of.
    pub fn of_method(method: &str) -> Option<(Self, Version)> {
        METHODS.iter().find_map(|&(operation, new, old)| match method {
            _ if method == new => Some((operation, Version::V1)),
            _ if Some(method) == old => Some((operation, Version::V03)),
            _ => None,
        })
    }

    /// `None` if the version lacks it.
    pub fn method(self, version: Version) -> Option<&'static str> {
        let &(_, new, old) = METHODS.iter().find(|(operation, ..)| *operation == self)?;
        if version == Version::V1 { Some(new) } else { old }
    }

    pub fn sends(self) -> bool {
        matches!(self, Self::Send | Self::Stream)
    }

    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Subscribe)
    }

    pub fn is_about_push(self) -> bool {
        matches!(self, Self::CreatePush | Self::GetPush | Self::ListPush | Self::DeletePush)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    JsonRpc,
    HttpJson,
}

/// One of the four ways to write A2A over HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialect {
    pub version: Version,
    pub binding: Binding,
}

impl Dialect {
    pub fn json_rpc(version: Version) -> Self {
        Self { version, binding: Binding::JsonRpc }
    }

    pub fn shape(self) -> Shape {
        match self.binding {
            Binding::JsonRpc => self.version.rpc_shape(),
            Binding::HttpJson => self.version.rest_shape(),
        }
    }

    pub fn content_type(self) -> &'static str {
        match (self.version, self.binding) {
            (Version::V1, Binding::HttpJson) => "application/a2a+json",
            _ => "application/json",
        }
    }

    /// The body of a request.
    pub fn request(self, operation: Operation, id: &Value, params: Value) -> Value {
        match self.binding {
            Binding::JsonRpc => {
                let mut request = json!({"jsonrpc": "2.0", "id": id, "method": operation.method(self.version)});
                request["params"] = params;
                request
            }
            Binding::HttpJson => params,
        }
    }

    /// The body of a response, or the data of an event.
    pub fn response(self, id: &Value, result: Value) -> Value {
        match self.binding {
            Binding::JsonRpc => {
                let mut response = json!({"jsonrpc": "2.0", "id": id});
                response["result"] = result;
                response
            }
            Binding::HttpJson => result,
        }
    }
}

/// What an HTTP+JSON path names, after the interface's URL and any tenant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    pub operation: Operation,
    pub version: Version,
    pub task: Option<String>,
    pub push_config: Option<String>,
}

impl Resource {
    pub fn parse(http_method: &str, path: &str) -> Option<Self> {
        let (version, path) = match path.strip_prefix("/v1/") {
            Some(rest) => (Version::V03, rest),
            None => (Version::V1, path.strip_prefix('/')?),
        };
        let segments: Vec<_> = path.splitn(5, '/').collect();
        let (operation, task, push_config) = match (http_method, version, &segments[..]) {
            ("POST", _, ["message:send"]) => (Operation::Send, None, None),
            ("POST", _, ["message:stream"]) => (Operation::Stream, None, None),
            ("GET", Version::V1, ["extendedAgentCard"]) | ("GET", Version::V03, ["card"]) => {
                (Operation::ExtendedCard, None, None)
            }
            ("GET", Version::V1, ["tasks"]) => (Operation::ListTasks, None, None),
            (_, _, ["tasks", last]) => match (http_method, last.rsplit_once(':')) {
                ("POST", Some((task, "cancel"))) => (Operation::CancelTask, Some(task), None),
                ("GET" | "POST", Some((task, "subscribe"))) => (Operation::Subscribe, Some(task), None),
                ("GET", _) => (Operation::GetTask, Some(*last), None),
                _ => return None,
            },
            (_, _, ["tasks", task, "pushNotificationConfigs", rest @ ..]) => match (http_method, rest) {
                ("POST", []) => (Operation::CreatePush, Some(*task), None),
                ("GET", []) => (Operation::ListPush, Some(*task), None),
                ("GET", [config]) => (Operation::GetPush, Some(*task), Some(*config)),
                ("DELETE", [config]) => (Operation::DeletePush, Some(*task), Some(*config)),
                _ => return None,
            },
            _ => return None,
        };
        let decode = |id: Option<&str>| match id {
            Some(id) => {
                percent_decode_str(id).decode_utf8().ok().filter(|id| fits_a_path(id)).map(|id| Some(id.into()))
            }
            None => Some(None),
        };
        Some(Self { operation, version, task: decode(task)?, push_config: decode(push_config)? })
    }

    /// The HTTP method and the path. `None` if an id is missing, or is one that a server could read as more path.
    pub fn write(&self) -> Option<(&'static str, String)> {
        let encode = |id: &Option<String>| id.as_deref().filter(|id| fits_a_path(id)).map(encode);
        let (task, config) = (encode(&self.task), encode(&self.push_config));
        let (http_method, path) = match self.operation {
            Operation::Send => ("POST", "/message:send".to_owned()),
            Operation::Stream => ("POST", "/message:stream".to_owned()),
            Operation::GetTask => ("GET", format!("/tasks/{}", task?)),
            Operation::ListTasks => ("GET", "/tasks".to_owned()),
            Operation::CancelTask => ("POST", format!("/tasks/{}:cancel", task?)),
            Operation::Subscribe => ("POST", format!("/tasks/{}:subscribe", task?)),
            Operation::CreatePush => ("POST", format!("/tasks/{}/pushNotificationConfigs", task?)),
            Operation::ListPush => ("GET", format!("/tasks/{}/pushNotificationConfigs", task?)),
            Operation::GetPush => ("GET", format!("/tasks/{}/pushNotificationConfigs/{}", task?, config?)),
            Operation::DeletePush => ("DELETE", format!("/tasks/{}/pushNotificationConfigs/{}", task?, config?)),
            Operation::ExtendedCard if self.version == Version::V03 => ("GET", "/card".to_owned()),
            Operation::ExtendedCard => ("GET", "/extendedAgentCard".to_owned()),
        };
        Some((http_method, if self.version == Version::V03 { format!("/v1{path}") } else { path }))
    }
}

/// Text for one segment of a path, or one side of a query's field.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Many servers decode a path before they route it, so escaping these would not be enough.
fn fits_a_path(id: &str) -> bool {
    !matches!(id, "" | "." | "..")
        && !id.contains(|c: char| c.is_control() || "/\\?#%;".contains(c))
        && !id.ends_with(":cancel")
        && !id.ends_with(":subscribe")
}
