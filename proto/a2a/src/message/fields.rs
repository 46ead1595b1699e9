//! The members of one object, as the most lenient backend would find them.

use std::fmt::Display;

use serde_json::{Map, Value};

use super::Result;
use crate::{Fault, FaultKind};

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a Map<String, Value>);

pub(super) fn invalid(cause: impl Display) -> Fault {
    FaultKind::InvalidParams.because(cause)
}

/// Whether a parser may take `key` for the camelCase `name`. ProtoJSON reads snake_case, and Go ignores case.
fn spells(key: &str, name: &str) -> bool {
    let folded = key.chars().filter(|&c| c != '_').flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    folded.eq(name.chars().map(|c| c.to_ascii_lowercase()))
}

fn snake_case(name: &str) -> String {
    let letters = name.chars().flat_map(|c| [c.is_ascii_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
    letters.flatten().collect()
}

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value) -> Result<Self> {
        value.as_object().map(Self).ok_or_else(|| invalid("expected an object"))
    }

    /// The member in either spelling, even if it is null. Any other spelling is read by some backends only.
    pub fn present(self, name: &str) -> Result<Option<&'a Value>> {
        let mut found = self.0.iter().filter(|(key, _)| spells(key, name));
        match (found.next(), found.next()) {
            (None, _) => Ok(None),
            (Some((key, value)), None) if key == name || *key == snake_case(name) => Ok(Some(value)),
            (Some(_), None) => Err(invalid(format_args!("{name} is misspelt"))),
            (Some(_), Some(_)) => Err(invalid(format_args!("{name} is given twice, in two spellings"))),
        }
    }

    pub fn get(self, name: &str) -> Result<Option<&'a Value>> {
        Ok(self.present(name)?.filter(|value| !value.is_null()))
    }

    pub fn optional<T>(self, name: &str, read: impl FnOnce(&'a Value) -> Result<T>) -> Result<Option<T>> {
        self.get(name)?.map(read).transpose().map_err(|fault| fault.context(name))
    }

    pub fn required<T>(self, name: &str, read: impl FnOnce(&'a Value) -> Result<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| invalid(format_args!("{name} is missing")))
    }

    /// Reads every item of an optional list, and counts them.
    pub fn each<T>(self, name: &str, mut read: impl FnMut(&'a Value) -> Result<T>) -> Result<usize> {
        let items = self.optional(name, |value| value.as_array().ok_or_else(|| invalid("expected an array")))?;
        for (index, item) in items.into_iter().flatten().enumerate() {
            read(item).map_err(|fault| fault.context(format_args!("{name}[{index}]")))?;
        }
        Ok(items.map_or(0, Vec::len))
    }

    pub fn texts(self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| self.optional(name, text).map(drop))
    }

    /// The only one of `names` that is given.
    pub fn one_of(self, names: &[&'static str]) -> Result<(&'static str, &'a Value)> {
        let mut only = None;
        for &name in names {
            if let Some(value) = self.get(name)?
                && let Some((other, _)) = only.replace((name, value))
            {
                return Err(invalid(format_args!("both {other} and {name} are given")));
            }
        }
        only.ok_or_else(|| invalid(format_args!("expected one of {}", names.join(", "))))
    }
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| invalid("expected a string"))
}

pub(super) fn id(value: &Value) -> Result<&str> {
    Some(text(value)?).filter(|id| !id.is_empty()).ok_or_else(|| invalid("it is empty"))
}

/// A ProtoJSON enum, by name or by number. `names` are numbered from 1.
pub(super) fn proto_enum(value: &Value, prefix: &str, names: &[&str]) -> Result<()> {
    let name = value.as_str().and_then(|text| text.strip_prefix(prefix));
    let is_known = names.iter().zip(1..).any(|(known, n)| name == Some(known) || value.as_f64() == Some(f64::from(n)));
    is_known.then_some(()).ok_or_else(|| invalid(format_args!("expected {prefix} and one of {}", names.join(", "))))
}

pub(super) fn word(value: &Value, words: &[&str]) -> Result<()> {
    let is_known = value.as_str().is_some_and(|word| words.contains(&word));
    is_known.then_some(()).ok_or_else(|| invalid(format_args!("expected one of {}", words.join(", "))))
}
