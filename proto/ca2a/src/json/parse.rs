//! A bounded JSON reader that refuses duplicate keys, which `serde_json::Value` would merge.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map::Entry};

use crate::{
    Code, Result,
    error::ensure,
    limits,
    text::{pasted, quoted, without_bom},
};

/// Reads wire bytes. Every fault is `BAD_REQUEST`.
pub fn parse(bytes: &[u8], max_bytes: usize) -> Result<Value> {
    ensure!(bytes.len() <= max_bytes, BadRequest, "the JSON is {} bytes, over the limit of {max_bytes}", bytes.len());
    read(bytes).map_err(|cause| Code::BadRequest.error(format_args!("invalid JSON: {cause}")))
}

/// Reads a document that a person may have saved from an editor.
pub fn parse_file(bytes: &[u8]) -> Result<Value> {
    let limit = limits::MESSAGE_BYTES;
    ensure!(bytes.len() <= limit, BadRequest, "the document is over the limit of {limit} bytes");
    let text = str::from_utf8(without_bom(bytes)).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Code::BadRequest.error("the document is not UTF-8; save it as UTF-8"))?;
    ensure!(!text.trim().is_empty(), BadRequest, "invalid JSON: the document is empty");
    read(text.as_bytes()).map_err(|cause| {
        let line = text.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(cause.column().saturating_sub(1)..).unwrap_or_default();
        let is_comment = ["//", "/*", "#"].iter().any(|start| rest.starts_with(start));
        let hint = if is_comment { "; JSON has no comments".to_owned() } else { pasted(line) };
        Code::BadRequest.error(format_args!("invalid JSON: {cause}{hint}"))
    })
}

fn read(bytes: &[u8]) -> serde_json::Result<Value> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    Strict { depth: 0, values: &Cell::new(0) }.deserialize(&mut reader).and_then(|value| reader.end().map(|()| value))
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    values: &'a Cell<usize>,
}

impl Strict<'_> {
    fn inside(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> std::result::Result<Value, D::Error> {
        self.values.set(self.values.get() + 1);
        if self.depth > limits::JSON_DEPTH {
            return Err(de::Error::custom(format_args!("nested deeper than {}", limits::JSON_DEPTH)));
        }
        if self.values.get() > limits::JSON_VALUES {
            return Err(de::Error::custom(format_args!("more than {} values", limits::JSON_VALUES)));
        }
        from.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident $type:ty,)*) => {$(
        fn $visit<E>(self, scalar: $type) -> std::result::Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars! { visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str, }

    fn visit_unit<E>(self) -> std::result::Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> std::result::Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.inside())? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> std::result::Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            // serde_json gives these keys a meaning, so a value holding one would not read back.
            if key.starts_with("$serde_json::private::") {
                return Err(de::Error::custom(format_args!("reserved key {}", quoted(&key))));
            }
            match members.entry(key) {
                Entry::Vacant(member) => member.insert(access.next_value_seed(self.inside())?),
                Entry::Occupied(member) => {
                    return Err(de::Error::custom(format_args!("duplicate key {}", quoted(member.key()))));
                }
            };
        }
        Ok(Value::Object(members))
    }
}
