//! Whose a task is. The answer is in its context's id, which the agent stores, so the gateway stores nothing.

use ca2ad_a2a::errors::{Error, Kind};
use ca2ad_client::Admission;
use ca2ad_profile::{
    crypto::{Digest, random_id},
    json,
    text::to_b64u,
};
use serde_json::Value;

use crate::{attached, fields};

/// Begins the id of every context of a cA2A caller. Agents keep these ids, so the form never changes.
const RESERVED: &str = "ca2a1.";
/// With these, an id that we make has 36 characters, which is all that the SDK's database holds.
const TAG_BYTES: usize = 12;
const RANDOM_DIGITS: usize = 13;

pub enum Owner {
    /// One subject under one capability. Its contexts' ids begin with this.
    Caller(String),
    /// Everyone without cA2A.
    Plain,
}

impl Owner {
    pub fn of(admission: &Admission) -> Self {
        let digest = Digest::of(&json::tagged("ca2ad/context/v1", &[&admission.caller, &admission.capability]));
        Self::Caller(format!("{RESERVED}{}.", to_b64u(&digest.0[..TAG_BYTES])))
    }

    /// `object` is a task, or an update of one.
    pub fn owns(&self, object: &Value) -> bool {
        match self {
            Self::Caller(prefix) => context_of(object).is_some_and(|context| context.starts_with(prefix)),
            Self::Plain => !shows_sealed(object),
        }
    }

    /// The agent's name for a context that the sender names.
    pub fn context_for_agent(&self, context: &str) -> Result<String, Error> {
        match self {
            Self::Caller(prefix) => Ok(format!("{prefix}{context}")),
            Self::Plain if is_reserved(context) => {
                Err(Kind::InvalidParams.error(format_args!("a contextId may not begin with {RESERVED:?}")))
            }
            Self::Plain => Ok(context.to_owned()),
        }
    }

    /// `None` leaves it to the agent.
    pub fn new_context(&self) -> Option<String> {
        let Self::Caller(prefix) = self else { return None };
        Some(format!("{prefix}{}", &random_id()[..RANDOM_DIGITS]))
    }

    /// Gives the contexts in a result the names that the caller knows.
    pub fn restore_contexts(&self, result: &mut Value) {
        let Self::Caller(prefix) = self else { return };
        fields::visit_mut(result, &mut |key, value| {
            let context = value.as_str().and_then(|text| text.strip_prefix(prefix));
            if let Some(context) = context.filter(|_| fields::spells(key, "contextId")) {
                *value = context.into();
            }
        });
    }
}

pub fn context_of(object: &Value) -> Option<&str> {
    object["contextId"].as_str().or_else(|| object["context_id"].as_str())
}

/// Whether an error's text names a cA2A caller's context.
pub fn is_mentioned_in(text: &[u8]) -> bool {
    String::from_utf8_lossy(text).contains(RESERVED)
}

/// Whether anything in a value is in a cA2A caller's context, or came from such a caller.
fn shows_sealed(value: &Value) -> bool {
    let mut shows = fields::metadata_keys(value).contains(&attached::CALLER_KEY);
    fields::visit(value, &mut |key, member| {
        shows |= member.as_str().is_some_and(is_reserved) && fields::spells(key, "contextId");
    });
    shows
}

/// A database may ignore case when it compares ids.
fn is_reserved(context: &str) -> bool {
    let mut letters = context.trim_start().chars();
    RESERVED.chars().all(|reserved| letters.next().is_some_and(|letter| letter.eq_ignore_ascii_case(&reserved)))
}
