//! What `call` asks the agent.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use ca2ad_a2a::{
    Version,
    routes::{Dialect, Operation},
    sealed,
};
use ca2ad_ap2::binding::DataKey;
use ca2ad_profile::{json, limits, text::without_bom};
use clap::{ArgGroup, Args, builder::NonEmptyStringValueParser};
use serde_json::{Map, Value, json};

use crate::{
    failure::{Failure, Result},
    files,
};

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["text", "file", "get", "cancel", "subscribe"])))]
#[command(group(ArgGroup::new("of_a_message").multiple(true).conflicts_with_all(["get", "cancel", "subscribe"])))]
pub struct Request {
    /// The message
    text: Option<String>,
    /// Send this file as the message, or standard input for -
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Add a data part with the JSON object in this file, such as an AP2 mandate under its key
    #[arg(long, value_name = "FILE", group = "of_a_message")]
    data: Vec<PathBuf>,
    /// Print the agent's events as they come
    #[arg(long, group = "of_a_message")]
    stream: bool,
    /// Name this skill in the message's metadata
    #[arg(long, value_name = "NAME", group = "of_a_message", value_parser = NonEmptyStringValueParser::new())]
    skill: Option<String>,
    /// The metadata key for --skill
    #[arg(long, value_name = "KEY", default_value = "skill")]
    skill_key: String,
    /// Continue this task
    #[arg(long, value_name = "ID", group = "of_a_message", value_parser = NonEmptyStringValueParser::new())]
    task: Option<String>,
    /// Send the message in this context
    #[arg(long, value_name = "ID", group = "of_a_message", value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// Read this task, and send no message
    #[arg(long, value_name = "ID")]
    get: Option<String>,
    /// Cancel this task
    #[arg(long, value_name = "ID")]
    cancel: Option<String>,
    /// Follow this task's events
    #[arg(long, value_name = "ID")]
    subscribe: Option<String>,
}

/// What a message's parts hold.
pub struct Content {
    pub body: Vec<u8>,
    data: Vec<Map<String, Value>>,
}

impl Content {
    pub fn has_mandates(&self) -> bool {
        self.data.iter().flat_map(Map::keys).any(|key| DataKey::is_resembled_by(key))
    }
}

impl Request {
    pub fn content(&self) -> Result<Content> {
        let typed = || Ok(self.text.clone().unwrap_or_default().into());
        let body = self.file.as_deref().map_or_else(typed, |path| files::read(path, limits::PAYLOAD_BYTES))?;
        Ok(Content { body, data: self.data.iter().map(|path| read_data(path)).collect::<Result<_>>()? })
    }

    pub fn streams(&self) -> bool {
        self.stream || self.subscribe.is_some()
    }

    /// Whether the content says all of it, so that a peer needs no A2A to understand it.
    pub fn is_bare_content(&self) -> bool {
        [&self.skill, &self.task, &self.context, &self.get, &self.cancel, &self.subscribe]
            .iter()
            .all(|flag| flag.is_none())
            && self.data.is_empty()
    }

    pub fn inner(&self, version: Version, tenant: Option<&str>, content: &Content) -> Value {
        let dialect = Dialect::json_rpc(version);
        let (operation, mut params) = match (&self.get, &self.cancel, &self.subscribe) {
            (Some(id), ..) => (Operation::GetTask, json!({"id": id})),
            (_, Some(id), _) => (Operation::CancelTask, json!({"id": id})),
            (.., Some(id)) => (Operation::Subscribe, json!({"id": id})),
            _ => (send(self.stream), json!({"message": self.message(dialect, content)})),
        };
        if let Some(tenant) = tenant {
            params["tenant"] = tenant.into();
        }
        dialect.request(operation, &1.into(), params)
    }

    fn message(&self, dialect: Dialect, content: &Content) -> Value {
        let mut message = sealed::user_message(dialect, &content.body);
        if let Some(parts) = message["parts"].as_array_mut() {
            parts.extend(content.data.iter().map(|data| match dialect.version {
                Version::V1 => json!({"data": data}),
                Version::V03 => json!({"kind": "data", "data": data}),
            }));
        }
        for (name, id) in [("taskId", &self.task), ("contextId", &self.context)] {
            if let Some(id) = id {
                message[name] = id.as_str().into();
            }
        }
        if let Some(skill) = &self.skill {
            message["metadata"][&self.skill_key] = skill.as_str().into();
        }
        message
    }
}

fn read_data(path: &Path) -> Result<Map<String, Value>> {
    let fault = |cause: &dyn Display| Failure::new("FILE_ERROR", cause).context(files::name(path));
    match json::parse(without_bom(&files::read_document(path)?), limits::PAYLOAD_BYTES) {
        Ok(Value::Object(members)) => Ok(members),
        Ok(_) => Err(fault(&"it is not a JSON object")),
        Err(cause) => Err(fault(&cause)),
    }
}

pub fn send(streams: bool) -> Operation {
    if streams { Operation::Stream } else { Operation::Send }
}
