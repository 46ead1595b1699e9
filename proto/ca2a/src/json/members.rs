//! Typed reads from a JSON object, with errors that name the member.

use std::{collections::BTreeSet, fmt::Display, str::FromStr};

use serde_json::{Map, Value};

use crate::{
    Code, Error, Result, limits,
    text::{from_b64u, quoted},
};

#[derive(Clone, Copy)]
pub struct Members<'a> {
    map: &'a Map<String, Value>,
    what: &'a str,
    code: Code,
}

impl<'a> Members<'a> {
    /// Every fault gets `code`, and a message that starts with `what`.
    pub fn of(value: &'a Value, what: &'a str, code: Code) -> Result<Self> {
        let map = value.as_object().ok_or_else(|| code.error(format_args!("{what} is not an object")))?;
        Ok(Self { map, what, code })
    }

    /// Refuses members other than these.
    pub fn only(self, known: &[&str]) -> Result<Self> {
        match self.map.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(self.code.error(format_args!("{} has the unknown member {}", self.what, quoted(key)))),
            None => Ok(self),
        }
    }

    pub fn fault(self, key: &str, problem: impl Display) -> Error {
        self.code.error(format_args!("{}: {key} {problem}", self.what))
    }

    pub fn value(self, key: &str) -> Result<&'a Value> {
        self.map.get(key).ok_or_else(|| self.fault(key, "is missing"))
    }

    pub fn object(self, key: &'a str) -> Result<Self> {
        Self::of(self.value(key)?, key, self.code)
    }

    pub fn array(self, key: &str) -> Result<&'a [Value]> {
        self.value(key)?.as_array().map(Vec::as_slice).ok_or_else(|| self.fault(key, "is not an array"))
    }

    pub fn text(self, key: &str) -> Result<&'a str> {
        self.value(key)?.as_str().ok_or_else(|| self.fault(key, "is not a string"))
    }

    /// A short, non-empty string.
    pub fn name(self, key: &str) -> Result<String> {
        let text = self.text(key)?;
        if text.is_empty() || text.len() > limits::NAME_BYTES {
            return Err(self.fault(key, format_args!("must be 1 to {} bytes", limits::NAME_BYTES)));
        }
        Ok(text.to_owned())
    }

    /// Strings in any order and with any repeats.
    pub fn set(self, key: &str) -> Result<BTreeSet<String>> {
        let texts = self.array(key)?.iter().map(|item| item.as_str().map(str::to_owned));
        texts.collect::<Option<_>>().ok_or_else(|| self.fault(key, "holds something other than strings"))
    }

    pub fn parsed<T: FromStr<Err: Display>>(self, key: &str) -> Result<T> {
        self.text(key)?.parse().map_err(|cause| self.fault(key, format_args!("is malformed: {cause}")))
    }

    pub fn b64u(self, key: &str) -> Result<Vec<u8>> {
        from_b64u(self.text(key)?).ok_or_else(|| self.fault(key, "is not unpadded base64url"))
    }

    /// An integer from 0 up, written without a fraction or exponent.
    pub fn unsigned(self, key: &str) -> Result<u64> {
        self.value(key)?.as_u64().ok_or_else(|| self.fault(key, "is not an integer from 0 up, written in plain digits"))
    }

    pub fn boolean(self, key: &str) -> Result<bool> {
        self.value(key)?.as_bool().ok_or_else(|| self.fault(key, "is not a boolean"))
    }

    /// Reads a member that may be absent, but not null.
    pub fn optional<T>(self, key: &'a str, read: impl FnOnce(Self, &'a str) -> Result<T>) -> Result<Option<T>> {
        self.map.get(key).map(|_| read(self, key)).transpose()
    }

    /// Reads a member that may be null, but not absent.
    pub fn nullable<T>(self, key: &'a str, read: impl FnOnce(Self, &'a str) -> Result<T>) -> Result<Option<T>> {
        self.value(key)?;
        self.unless_null(key, read)
    }

    /// Reads a member that may be absent or null.
    pub fn unless_null<T>(self, key: &'a str, read: impl FnOnce(Self, &'a str) -> Result<T>) -> Result<Option<T>> {
        self.map.get(key).filter(|value| !value.is_null()).map(|_| read(self, key)).transpose()
    }
}
