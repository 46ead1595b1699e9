//! A whole A2A exchange inside a cA2A call, as `docs/sealed-a2a.md` specifies it.

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_profile::{
    crypto::random_id,
    json, limits,
    text::{from_b64u, to_b64u},
};
use serde_json::{Value, json};

use crate::{
    Shape, Version,
    errors::{Error, Kind},
    routes::Dialect,
};

const REQUEST_KEY: &str = "urn:ca2ad:a2a:v1/request";
const VERDICT_KEY: &str = "urn:ca2ad:a2a:v1/verdict";
const STATUS_KEY: &str = "urn:ca2ad:a2a:v1/status";
const CHUNK_KEY: &str = "urn:ca2ad:a2a:v1/chunk";
const OUTER_TEXT: &str = "sealed with cA2A";

/// The payload that carries an inner request.
pub fn wrap(request: Value) -> Vec<u8> {
    json::to_bytes(&Value::from_iter([(REQUEST_KEY, request)]))
}

/// The inner request, or `None` if the payload is content.
pub fn unwrap(payload: &[u8]) -> Result<Option<Value>, Error> {
    match json::parse(payload, limits::PAYLOAD_BYTES) {
        Ok(Value::Object(mut members)) if members.len() == 1 => Ok(members.remove(REQUEST_KEY)),
        Ok(_) => Ok(None),
        // A request that is too deep or repeats a key must not reach the agent as text.
        Err(cause) if begins_as_request(payload) => Err(Kind::Parse.error(cause)),
        Err(_) => Ok(None),
    }
}

fn begins_as_request(payload: &[u8]) -> bool {
    let key =
        payload.trim_ascii_start().strip_prefix(b"{").and_then(|rest| rest.trim_ascii_start().strip_prefix(b"\""));
    key.is_some_and(|key| key.starts_with(REQUEST_KEY.as_bytes()))
}

/// A user's message whose one part holds `content`: as text if it is UTF-8, and else as bytes.
pub fn user_message(dialect: Dialect, content: &[u8]) -> Value {
    let part = match (str::from_utf8(content), dialect.version) {
        (Ok(text), _) => text_part(dialect, text),
        (Err(_), Version::V1) => json!({"raw": STANDARD.encode(content)}),
        (Err(_), Version::V03) if has_kinds(dialect) => {
            json!({"kind": "file", "file": {"bytes": STANDARD.encode(content)}})
        }
        (Err(_), Version::V03) => json!({"file": {"fileWithBytes": STANDARD.encode(content)}}),
    };
    message(dialect, ["ROLE_USER", "user"], part)
}

/// The outer request's message, to which the daemon adds the cA2A keys.
pub fn outer_message(dialect: Dialect) -> Value {
    user_message(dialect, OUTER_TEXT.as_bytes())
}

/// Writes the results of one outer response.
#[derive(Debug)]
pub struct Outer {
    dialect: Dialect,
    task: String,
    context: String,
}

impl Outer {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, task: random_id(), context: random_id() }
    }

    pub fn admitted(&self, verdict: &[u8]) -> Value {
        self.result("message", self.verdict_message(200, verdict, OUTER_TEXT))
    }

    /// The first event of a stream of chunks.
    pub fn working(&self, verdict: &[u8]) -> Value {
        self.task(["TASK_STATE_WORKING", "working"], self.verdict_message(200, verdict, OUTER_TEXT))
    }

    pub fn refused(&self, status: u16, verdict: &[u8], code: &str, cause: &str) -> Value {
        self.task(
            ["TASK_STATE_REJECTED", "rejected"],
            self.verdict_message(status, verdict, &format!("{code}: {cause}")),
        )
    }

    pub fn chunk(&self, chunk: &[u8], last: bool) -> Value {
        let state = if last { ["TASK_STATE_COMPLETED", "completed"] } else { ["TASK_STATE_WORKING", "working"] };
        let state = spelt(self.dialect, state);
        let mut update = json!({"taskId": self.task, "contextId": self.context, "status": {"state": state}});
        update["metadata"][CHUNK_KEY] = to_b64u(chunk).into();
        if self.dialect.version == Version::V03 {
            update["final"] = last.into();
        }
        self.result(spelt(self.dialect, ["statusUpdate", "status-update"]), update)
    }

    fn verdict_message(&self, status: u16, verdict: &[u8], text: &str) -> Value {
        let mut message = message(self.dialect, ["ROLE_AGENT", "agent"], text_part(self.dialect, text));
        message["contextId"] = self.context.as_str().into();
        message["metadata"][VERDICT_KEY] = String::from_utf8_lossy(verdict).into();
        message["metadata"][STATUS_KEY] = status.to_string().into();
        message
    }

    fn task(&self, state: [&'static str; 2], message: Value) -> Value {
        let mut task =
            json!({"id": self.task, "contextId": self.context, "status": {"state": spelt(self.dialect, state)}});
        task["status"]["message"] = message;
        self.result("task", task)
    }

    fn result(&self, kind: &str, mut object: Value) -> Value {
        if !has_kinds(self.dialect) {
            return Value::from_iter([(kind, object)]);
        }
        object["kind"] = kind.into();
        object
    }
}

/// The task, message or update in a result of any dialect.
pub fn content_of(result: &Value) -> &Value {
    let wrappers = ["task", "message", "msg", "statusUpdate", "status_update", "artifactUpdate", "artifact_update"];
    wrappers.into_iter().map(|wrapper| &result[wrapper]).find(|inner| inner.is_object()).unwrap_or(result)
}

/// The HTTP status and the text of the verdict in an outer result.
pub fn verdict_of(result: &Value) -> Option<(u16, &str)> {
    let content = content_of(result);
    [content, &content["status"]["message"]].into_iter().find_map(|message| {
        let metadata = &message["metadata"];
        Some((metadata[STATUS_KEY].as_str()?.parse().ok()?, metadata[VERDICT_KEY].as_str()?))
    })
}

pub fn chunk_of(result: &Value) -> Option<Vec<u8>> {
    from_b64u(content_of(result)["metadata"][CHUNK_KEY].as_str()?)
}

fn message(dialect: Dialect, role: [&'static str; 2], part: Value) -> Value {
    let mut message = json!({"messageId": random_id(), "role": spelt(dialect, role)});
    message[if dialect.shape() == Shape::V03Proto { "content" } else { "parts" }] = vec![part].into();
    if has_kinds(dialect) {
        message["kind"] = "message".into();
    }
    message
}

fn text_part(dialect: Dialect, text: &str) -> Value {
    if has_kinds(dialect) { json!({"kind": "text", "text": text}) } else { json!({"text": text}) }
}

fn spelt(dialect: Dialect, [proto_json, with_kinds]: [&'static str; 2]) -> &'static str {
    if has_kinds(dialect) { with_kinds } else { proto_json }
}

/// The other three dialects are ProtoJSON.
fn has_kinds(dialect: Dialect) -> bool {
    dialect.shape() == Shape::V03
}
