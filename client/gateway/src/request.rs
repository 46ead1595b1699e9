//! An A2A request of any version and binding, decoded.

use std::collections::BTreeSet;

use bytes::Bytes;
use ca2ad_a2a::{
    Shape,
    errors::{Error, Kind},
    routes::{Binding, Dialect, Operation, Resource},
};
use ca2ad_profile::{json, text::quoted};
use serde_json::{Map, Value, json};

use crate::fields::{self, text};

/// Each costs a request to the agent.
const MAX_TASKS_NAMED: usize = 32;

#[derive(Clone)]
pub struct Request {
    pub operation: Operation,
    pub dialect: Dialect,
    /// JSON-RPC's.
    pub id: Value,
    /// What the path names, under HTTP+JSON.
    pub resource: Option<Resource>,
    /// A subscription may be a GET or a POST, and an agent may serve only one.
    pub is_get: bool,
    /// Always an object. Under HTTP+JSON it is the body of a POST, or else the query.
    params: Value,
    /// The body as it came, for as long as it says the same as `params`.
    received: Option<Bytes>,
}

impl Request {
    /// A JSON-RPC request of our own.
    pub fn new(operation: Operation, dialect: Dialect, params: Value) -> Self {
        Self { operation, dialect, id: 1.into(), resource: None, is_get: false, params, received: None }
    }

    pub fn of_json_rpc(mut call: Value, received: Option<Bytes>) -> Result<Self, Error> {
        let invalid = |cause| Kind::InvalidRequest.error(cause);
        if !call.is_object() {
            return Err(invalid("a request is one JSON object; batches are not supported"));
        }
        let is_respelt = fields::respell(&mut call)?;
        if call["jsonrpc"] != "2.0" {
            return Err(invalid("jsonrpc must be \"2.0\""));
        }
        if id_of(&call) != call["id"] {
            return Err(invalid("id must be a string, a number or null"));
        }
        let method = call["method"].as_str().ok_or_else(|| invalid("method must be a string"))?;
        let (operation, version) = Operation::of_method(method)
            .ok_or_else(|| Kind::MethodNotFound.error(format_args!("A2A has no method {}", quoted(method))))?;
        let params = Some(call["params"].take()).filter(|params| !params.is_null()).unwrap_or_else(|| json!({}));
        let request = Self::new(operation, Dialect::json_rpc(version), params);
        Self { id: call["id"].take(), received: received.filter(|_| !is_respelt), ..request }.respelt()
    }

    /// `received` is absent if `params` are from the query.
    pub fn of_http_json(
        resource: Resource,
        is_get: bool,
        params: Value,
        received: Option<Bytes>,
    ) -> Result<Self, Error> {
        let dialect = Dialect { version: resource.version, binding: Binding::HttpJson };
        let request = Self::new(resource.operation, dialect, params);
        Self { id: Value::Null, resource: Some(resource), is_get, received, ..request }.respelt()
    }

    fn respelt(mut self) -> Result<Self, Error> {
        let mut is_respelt = fields::respell(&mut self.params)?;
        let params = self.params.as_object_mut().ok_or_else(|| Kind::InvalidParams.error("expected an object"))?;
        // The 0.3 proto's own name for the message.
        let alias = params.keys().find(|key| self.dialect.shape() == Shape::V03Proto && fields::spells(key, "request"));
        if let Some(message) = alias.cloned().and_then(|alias| params.remove(&alias)) {
            fields::insert_once(params, "message", message)?;
            is_respelt = true;
        }
        if let Some(message) = params.get_mut("message") {
            is_respelt |= fields::respell(message)?;
        }
        self.received.take_if(|_| is_respelt);
        Ok(self)
    }

    pub fn params(&self) -> &Value {
        &self.params
    }

    pub fn params_mut(&mut self) -> &mut Value {
        self.received = None;
        &mut self.params
    }

    pub fn tenant(&self) -> Result<Option<&str>, Error> {
        text(&self.params["tenant"], "tenant")
    }

    /// Every task that an agent could take the request to name, wherever it does so.
    pub fn named_tasks(&self) -> Result<BTreeSet<&str>, Error> {
        let mut places = Vec::new();
        fields::visit(&self.params, &mut |key, value| match value {
            Value::Array(items) if fields::spells(key, "referenceTaskIds") => places.extend(items),
            _ if fields::spells(key, "referenceTaskIds") || fields::spells(key, "taskId") => places.push(value),
            _ => {}
        });
        let is_about_task = !self.operation.sends() && self.operation != Operation::ListTasks;
        // In ProtoJSON, the `id` of a push config's request is the config's.
        if is_about_task && (!self.operation.is_about_push() || self.dialect.shape() == Shape::V03) {
            places.push(&self.params["id"]);
        }
        let mut tasks = BTreeSet::from_iter(self.resource.as_ref().and_then(|resource| resource.task.as_deref()));
        for place in places {
            tasks.extend(text(place, "a task's id")?);
        }
        // The 0.3 proto names things by their paths.
        let paths = [&self.params["name"], &self.params["parent"], &self.params["config"]["name"]];
        tasks.extend(paths.into_iter().filter_map(|path| path.as_str()?.strip_prefix("tasks/")?.split('/').next()));
        match tasks.len() {
            0 if is_about_task => Err(Kind::InvalidParams.error("the request names no task")),
            0..=MAX_TASKS_NAMED => Ok(tasks),
            _ => Err(Kind::InvalidParams.error(format_args!("the request names more than {MAX_TASKS_NAMED} tasks"))),
        }
    }

    /// Whether it is about push notifications, or asks for them beside its message.
    pub fn asks_for_push(&self) -> bool {
        let is_push = |key: &str| fields::folded(key).collect::<String>().contains("pushnotification");
        let owners = [&self.params, &self.params["configuration"]];
        let mut members = owners.into_iter().filter_map(Value::as_object).flatten();
        self.operation.is_about_push() || members.any(|(key, value)| !value.is_null() && is_push(key))
    }

    /// A read of a task, in this request's dialect and tenant.
    pub fn reading(&self, task: &str) -> Self {
        let mut read = Self::new(Operation::GetTask, self.dialect, json!({"historyLength": 0}));
        if self.resource.is_some() {
            let (version, task) = (self.dialect.version, Some(task.to_owned()));
            read.resource = Some(Resource { operation: read.operation, version, task, push_config: None });
            return read;
        }
        read.params["id"] = task.into();
        if let Some(tenant) = self.params.get("tenant") {
            read.params["tenant"] = tenant.clone();
        }
        read
    }

    /// A JSON-RPC request as HTTP+JSON. Push configs never need this.
    pub fn over_http_json(&self) -> Self {
        let mut params = self.params.as_object().cloned().unwrap_or_else(Map::new);
        params.remove("tenant");
        let task = params.remove("id").and_then(|id| id.as_str().map(str::to_owned));
        let dialect = Dialect { binding: Binding::HttpJson, ..self.dialect };
        let resource = Resource { operation: self.operation, version: dialect.version, task, push_config: None };
        Self { resource: Some(resource), ..Self::new(self.operation, dialect, params.into()) }
    }

    pub fn body(&self) -> Bytes {
        let rewritten = || json::to_bytes(&self.dialect.request(self.operation, &self.id, self.params.clone())).into();
        self.received.clone().unwrap_or_else(rewritten)
    }
}

/// The id to answer a JSON-RPC request with, even one that is refused.
pub fn id_of(call: &Value) -> Value {
    Some(&call["id"]).filter(|id| id.is_string() || id.is_number()).cloned().unwrap_or_default()
}
