//! The data parts of an A2A request or reply, in any version and shape.

use ca2ad_a2a::{
    Fault, FaultKind, Shape, Version,
    message::{self, Contents, Kind, SendRequest},
};
use ca2ad_profile::{json, limits};
use serde_json::Value;

use super::DataKey;
use crate::{Reason, Refusal, Result};

/// The one member of a sealed payload that holds a whole A2A request.
const SEALED_REQUEST: &str = "urn:ca2ad:a2a:v1/request";
/// The members through which a reply holds messages and artifacts of the peer's own.
const HOLDERS: [&str; 9] =
    ["task", "tasks", "message", "msg", "status", "artifact", "artifacts", "statusUpdate", "artifactUpdate"];

pub struct Document(Value);

#[derive(Debug, Default)]
pub struct Parts<'a> {
    pub(super) data: Vec<&'a Value>,
    /// What a reply's messages and artifacts list.
    pub(super) extensions: Vec<&'a str>,
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        json::parse(bytes, limits::MESSAGE_BYTES).map(Self).map_err(|cause| Reason::Malformed.because(cause))
    }

    /// A JSON-RPC request, sealed or not, the parameters of a send, or a bare message.
    pub fn request(&self, version: Version) -> Result<Parts<'_>> {
        let sealed =
            self.0.get(SEALED_REQUEST).filter(|_| self.0.as_object().is_some_and(|members| members.len() == 1));
        let version = sealed.and_then(|inner| inner["method"].as_str()).map_or(version, Version::of_method);
        match SendRequest::read(sealed.unwrap_or(&self.0), version) {
            Ok(request) => Ok(Parts::of(&request.contents)),
            // Only a send has parts.
            Err(Fault { kind: FaultKind::MethodNotFound, .. }) => Ok(Parts::default()),
            Err(fault) => Err(malformed(fault)),
        }
    }

    /// What one data part holds.
    pub fn part(&self) -> Parts<'_> {
        Parts { data: vec![&self.0], extensions: Vec::new() }
    }

    /// A JSON-RPC response or its result, and `None` for an error.
    /// What the user's side said in a task's history is not the peer's, and is left out.
    pub fn reply(&mut self, shape: Shape, kind: Kind, is_json_rpc: bool) -> Result<Option<Parts<'_>>> {
        let result =
            if is_json_rpc && self.0.get("jsonrpc").is_some() { self.0.get_mut("result") } else { Some(&mut self.0) };
        let Some(result) = result else { return Ok(None) };
        drop_own_history(result);
        let mut parts = Parts::of(&message::read(result, shape, kind).map_err(malformed)?);
        list_extensions(result, &mut parts.extensions);
        Ok(Some(parts))
    }
}

impl<'a> Parts<'a> {
    fn of(contents: &Contents<'a>) -> Self {
        Self { data: contents.data_parts().collect(), extensions: Vec::new() }
    }

    pub fn has_mandates(&self) -> bool {
        self.keys().any(DataKey::is_resembled_by)
    }

    /// Anything at all, in a part of its own.
    pub fn risk_data(&self) -> Option<&'a Value> {
        self.data.iter().find_map(|data| data.get("risk_data"))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.data.iter().filter_map(|data| data.as_object()).flat_map(|members| members.keys().map(String::as_str))
    }
}

fn malformed(fault: Fault) -> Refusal {
    Reason::Malformed.because(format_args!("it is not valid A2A: {fault}"))
}

fn drop_own_history(value: &mut Value) {
    if let Some(history) = value.get_mut("history").and_then(Value::as_array_mut) {
        history.retain(|message| message["role"] != "user" && message["role"] != "ROLE_USER");
    }
    value.get_mut("task").into_iter().for_each(drop_own_history);
    value.get_mut("tasks").and_then(Value::as_array_mut).into_iter().flatten().for_each(drop_own_history);
}

fn list_extensions<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    if let Some(items) = value.as_array() {
        return items.iter().for_each(|item| list_extensions(item, found));
    }
    found.extend(value["extensions"].as_array().into_iter().flatten().filter_map(Value::as_str));
    HOLDERS.iter().filter_map(|name| value.get(name)).for_each(|inner| list_extensions(inner, found));
}
