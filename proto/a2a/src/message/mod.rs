//! Checks A2A's objects in each of their shapes, and finds every part and all metadata in them.
//!
//! Unknown members are allowed, as in A2A. Parse with `ca2ad_profile::json::parse`, which refuses duplicate keys and
//! bounds size and nesting.

mod fields;
mod part;
mod protobuf;
mod send;

use fields::{Fields, id, invalid, proto_enum, text, word};
pub use part::Part;
pub use protobuf::from_protobuf;
pub use send::{SendRequest, check_send, headers_for};
use serde_json::{Map, Value};

use crate::{Fault, Shape};

type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Message,
    /// The parameters of a send, without a JSON-RPC envelope.
    SendParams,
    Artifact,
    Task,
    /// The result of `ListTasks`.
    TaskList,
    /// The result of a send, or an item of a stream.
    StreamItem,
}

/// All that a valid object holds, at any depth.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Contents<'a> {
    pub parts: Vec<Part<'a>>,
    /// Each object's own comes before that of the objects in it.
    pub metadata: Vec<&'a Map<String, Value>>,
}

impl<'a> Contents<'a> {
    pub fn data_parts(&self) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(|part| if let Part::Data(data) = part { Some(*data) } else { None })
    }
}

/// Every fault is `InvalidParams`, and names its place.
pub fn read(value: &Value, shape: Shape, kind: Kind) -> Result<Contents<'_>> {
    let mut reader = Reader { shape, found: Contents::default() };
    match kind {
        Kind::Message => reader.message(value),
        Kind::SendParams => reader.send_params(value),
        Kind::Artifact => reader.artifact(value),
        Kind::Task => reader.task(value),
        Kind::TaskList => Fields::of(value)?.each("tasks", |task| reader.task(task)).map(drop),
        Kind::StreamItem => reader.stream_item(value),
    }?;
    Ok(reader.found)
}

struct Reader<'a> {
    shape: Shape,
    found: Contents<'a>,
}

impl<'a> Reader<'a> {
    fn send_params(&mut self, value: &'a Value) -> Result<()> {
        let params = self.open(value, None)?;
        params.texts(&["tenant"])?;
        params.optional("configuration", Fields::of)?;
        let (name, message) = send::message_of(params, self.shape)?;
        self.message(message).map_err(|fault| fault.context(name))
    }

    fn message(&mut self, value: &'a Value) -> Result<()> {
        let message = self.open(value, Some("message"))?;
        message.required("messageId", id)?;
        message.required("role", |role| match self.shape {
            Shape::V03 => word(role, &["user", "agent"]),
            Shape::V1 | Shape::V03Proto => proto_enum(role, "ROLE_", &["USER", "AGENT"]),
        })?;
        message.texts(&["contextId", "taskId"])?;
        message.each("extensions", text)?;
        message.each("referenceTaskIds", text)?;
        let (name, other) = if self.shape == Shape::V03Proto { ("content", "parts") } else { ("parts", "content") };
        if message.get(other)?.is_some() {
            return Err(invalid(format_args!("this version and binding have {name}, not {other}")));
        }
        self.parts(message, name)
    }

    fn artifact(&mut self, value: &'a Value) -> Result<()> {
        let artifact = self.open(value, None)?;
        artifact.required("artifactId", id)?;
        artifact.texts(&["name", "description"])?;
        artifact.each("extensions", text)?;
        self.parts(artifact, "parts")
    }

    fn parts(&mut self, owner: Fields<'a>, name: &str) -> Result<()> {
        let count = owner.each(name, |value| {
            let part = Fields::of(value)?;
            let metadata = self.metadata(part)?;
            Part::read(part, self.shape, metadata).map(|part| self.found.parts.push(part))
        })?;
        (count > 0).then_some(()).ok_or_else(|| invalid(format_args!("{name} needs at least one part")))
    }

    fn task(&mut self, value: &'a Value) -> Result<()> {
        let task = self.open(value, Some("task"))?;
        task.required("id", id)?;
        if self.shape == Shape::V03 {
            task.required("contextId", text)?;
        }
        task.texts(&["contextId"])?;
        task.required("status", |status| self.status(status))?;
        task.each("artifacts", |artifact| self.artifact(artifact))?;
        task.each("history", |message| self.message(message)).map(drop)
    }

    fn status(&mut self, value: &'a Value) -> Result<()> {
        let status = Fields::of(value)?;
        status.required("state", |state| self.state(state))?;
        status.texts(&["timestamp"])?;
        // The 0.3 proto calls it `update`, and `message` only in JSON.
        let is_update = self.shape == Shape::V03Proto && status.get("update")?.is_some();
        let name = if is_update { status.one_of(&["message", "update"])?.0 } else { "message" };
        status.optional(name, |message| self.message(message)).map(drop)
    }

    fn state(&self, state: &Value) -> Result<()> {
        const WORDS: &str = "submitted working completed failed canceled input-required rejected auth-required unknown";
        let canceled = match self.shape {
            Shape::V03 => return word(state, &WORDS.split(' ').collect::<Vec<_>>()),
            Shape::V03Proto => "CANCELLED",
            Shape::V1 => "CANCELED",
        };
        let names =
            ["SUBMITTED", "WORKING", "COMPLETED", "FAILED", canceled, "INPUT_REQUIRED", "REJECTED", "AUTH_REQUIRED"];
        proto_enum(state, "TASK_STATE_", &names)
    }

    fn stream_item(&mut self, value: &'a Value) -> Result<()> {
        let item = Fields::of(value)?;
        let (kind, inner) = match self.shape {
            Shape::V03 => (item.required("kind", text)?, value),
            Shape::V03Proto => item.one_of(&["task", "message", "msg", "statusUpdate", "artifactUpdate"])?,
            Shape::V1 => item.one_of(&["task", "message", "statusUpdate", "artifactUpdate"])?,
        };
        let read = match (kind, self.shape == Shape::V03) {
            ("task", _) => self.task(inner),
            ("message", _) | ("msg", false) => self.message(inner),
            ("status-update", true) | ("statusUpdate", false) => self.update(inner, "status", Self::status),
            ("artifact-update", true) | ("artifactUpdate", false) => self.update(inner, "artifact", Self::artifact),
            _ => return Err(invalid("kind: expected one of task, message, status-update, artifact-update")),
        };
        read.map_err(|fault| fault.context(kind))
    }

    fn update(&mut self, value: &'a Value, name: &str, read: fn(&mut Self, &'a Value) -> Result<()>) -> Result<()> {
        let update = self.open(value, None)?;
        update.required("taskId", id)?;
        update.texts(&["contextId"])?;
        update.required(name, |changed| read(self, changed))
    }

    /// An object with metadata and, in 0.3 JSON-RPC, perhaps a `kind`.
    fn open(&mut self, value: &'a Value, kind: Option<&str>) -> Result<Fields<'a>> {
        let fields = Fields::of(value)?;
        if let Some(kind) = kind.filter(|_| self.shape == Shape::V03) {
            fields.optional("kind", |found| word(found, &[kind]))?;
        }
        self.metadata(fields).map(|_| fields)
    }

    fn metadata(&mut self, owner: Fields<'a>) -> Result<Option<&'a Map<String, Value>>> {
        let metadata = owner.optional("metadata", Fields::of)?.map(|fields| fields.0);
        self.found.metadata.extend(metadata);
        Ok(metadata)
    }
}
