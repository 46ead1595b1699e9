//! What `call` asks the agent.

use std::path::PathBuf;

use ca2ad_a2a::{
    Version,
    routes::{Dialect, Operation},
    sealed,
};
use ca2ad_profile::limits;
use clap::{ArgGroup, Args, builder::NonEmptyStringValueParser};
use serde_json::{Value, json};

use crate::{failure::Result, files};

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["text", "file", "get", "cancel", "subscribe"])))]
#[command(group(ArgGroup::new("of_a_message").multiple(true).conflicts_with_all(["get", "cancel", "subscribe"])))]
pub struct Request {
    /// The message
    text: Option<String>,
    /// Send this file as the message, or standard input for -
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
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

impl Request {
    pub fn content(&self) -> Result<Vec<u8>> {
        let typed = || Ok(self.text.clone().unwrap_or_default().into());
        self.file.as_deref().map_or_else(typed, |path| files::read(path, limits::PAYLOAD_BYTES))
    }

    pub fn streams(&self) -> bool {
        self.stream || self.subscribe.is_some()
    }

    /// Whether the content says all of it, so that a peer needs no A2A to understand it.
    pub fn is_bare_content(&self) -> bool {
        [&self.skill, &self.task, &self.context, &self.get, &self.cancel, &self.subscribe]
            .iter()
            .all(|flag| flag.is_none())
    }

    pub fn inner(&self, version: Version, tenant: Option<&str>, content: &[u8]) -> Value {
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

    fn message(&self, dialect: Dialect, content: &[u8]) -> Value {
        let mut message = sealed::user_message(dialect, content);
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

pub fn send(streams: bool) -> Operation {
    if streams { Operation::Stream } else { Operation::Send }
}
