//! The names of A2A's fields, in every spelling that some agent's parser would take.

use std::mem;

use ca2ad_a2a::errors::{Error, Kind};
use serde_json::{Map, Value};

/// What the gateway reads or writes in an envelope, its parameters and their message.
#[rustfmt::skip]
const READ: [&str; 20] = [
    "jsonrpc", "id", "method", "params", "tenant", "message", "configuration", "metadata", "contextId", "taskId",
    "referenceTaskIds", "name", "parent", "config", "pageSize", "pageToken", "historyLength", "status",
    "statusTimestampAfter", "includeArtifacts",
];

/// ProtoJSON also reads snake_case, and Go ignores case, even that of the Kelvin sign.
pub fn folded(key: &str) -> impl Iterator<Item = char> {
    // Unicode's tables are slow, and nearly every key is ASCII.
    let (ascii, rest) = key.split_at(key.bytes().position(|byte| !byte.is_ascii()).unwrap_or(key.len()));
    let rest = rest.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    ascii.bytes().map(|byte| char::from(byte.to_ascii_lowercase())).chain(rest).filter(|&c| c != '_')
}

pub fn spells(key: &str, name: &str) -> bool {
    key == name || folded(key).eq(name.chars().map(|c| c.to_ascii_lowercase()))
}

/// The camelCase name that `key` is a spelling of, if the gateway reads that field.
pub fn known(key: &str) -> Option<&'static str> {
    let key: String = folded(key).collect();
    READ.into_iter().find(|name| name.eq_ignore_ascii_case(&key))
}

/// Gives the fields that we read their one name, so that the agent reads what we checked. Says whether any had another.
pub fn respell(value: &mut Value) -> Result<bool, Error> {
    let Value::Object(members) = value else { return Ok(false) };
    let is_misspelt = members.keys().any(|key| known(key).is_some_and(|name| name != key));
    if is_misspelt {
        for (key, member) in mem::take(members) {
            insert_once(members, known(&key).unwrap_or(&key), member)?;
        }
    }
    Ok(is_misspelt)
}

pub fn insert_once(members: &mut Map<String, Value>, name: &str, value: Value) -> Result<(), Error> {
    match members.insert(name.to_owned(), value) {
        Some(_) => Err(Kind::InvalidParams.error(format_args!("{name} is given twice"))),
        None => Ok(()),
    }
}

/// A string field. As in ProtoJSON, null and the empty string say nothing.
pub fn text<'a>(value: &'a Value, name: &str) -> Result<Option<&'a str>, Error> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
        _ => Err(Kind::InvalidParams.error(format_args!("{name} is not a string"))),
    }
}

/// Visits each member of A2A's own objects, at any depth. What is inside `data` and `metadata` is the users'.
pub fn visit<'a>(value: &'a Value, visitor: &mut impl FnMut(&str, &'a Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| visit(item, visitor)),
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            visitor(key, member);
            if !is_opaque(key) {
                visit(member, visitor);
            }
        }),
        _ => {}
    }
}

pub fn visit_mut(value: &mut Value, visitor: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit_mut(item, visitor)),
        Value::Object(members) => members.iter_mut().for_each(|(key, member)| {
            visitor(key, member);
            if !is_opaque(key) {
                visit_mut(member, visitor);
            }
        }),
        _ => {}
    }
}

/// Every key of all the metadata in a value.
pub fn metadata_keys(value: &Value) -> Vec<&str> {
    let mut keys = Vec::new();
    visit(value, &mut |name, member| {
        let metadata = member.as_object().filter(|_| spells(name, "metadata"));
        keys.extend(metadata.into_iter().flat_map(Map::keys).map(String::as_str));
    });
    keys
}

fn is_opaque(key: &str) -> bool {
    key == "data" || spells(key, "metadata")
}
