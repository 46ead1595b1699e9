//! 1.0's gRPC messages as the JSON that [`super::read`] checks. Fields that hold no part or metadata may be left out.

use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_profile::limits;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value};

use self::Type::*;
use super::{Kind, Result, fields::invalid};

#[derive(Clone, Copy)]
enum Type {
    Text,
    Bytes,
    Number,
    Double,
    Object(&'static [Field]),
    Repeated(&'static Type),
    /// `google.protobuf.Struct`.
    Struct,
    /// `google.protobuf.Value`.
    Any,
}

type Field = (u32, &'static str, Type);

#[rustfmt::skip]
mod fields {
    use super::{Type, Type::*};

    const TEXTS: Type = Repeated(&Text);
    const PARTS: Type = Repeated(&Object(&[
        (1, "text", Text), (2, "raw", Bytes), (3, "url", Text), (4, "data", Any), (5, "metadata", Struct),
    ]));
    pub const MESSAGE: Type = Object(&[
        (1, "messageId", Text), (2, "contextId", Text), (3, "taskId", Text), (4, "role", Number), (5, "parts", PARTS),
        (6, "metadata", Struct), (7, "extensions", TEXTS),
    ]);
    pub const ARTIFACT: Type = Object(&[
        (1, "artifactId", Text), (4, "parts", PARTS), (5, "metadata", Struct), (6, "extensions", TEXTS),
    ]);
    const STATUS: Type = Object(&[(1, "state", Number), (2, "message", MESSAGE)]);
    pub const TASK: Type = Object(&[
        (1, "id", Text), (2, "contextId", Text), (3, "status", STATUS), (4, "artifacts", Repeated(&ARTIFACT)),
        (5, "history", Repeated(&MESSAGE)), (6, "metadata", Struct),
    ]);
    pub const TASK_LIST: Type = Object(&[(1, "tasks", Repeated(&TASK))]);
    pub const SEND: Type = Object(&[(1, "tenant", Text), (2, "message", MESSAGE), (4, "metadata", Struct)]);
    pub const STREAM_ITEM: Type = Object(&[
        (1, "task", TASK), (2, "message", MESSAGE),
        (3, "statusUpdate", Object(&[(1, "taskId", Text), (3, "status", STATUS), (4, "metadata", Struct)])),
        (4, "artifactUpdate", Object(&[(1, "taskId", Text), (3, "artifact", ARTIFACT), (6, "metadata", Struct)])),
    ]);
    pub const ENTRIES: Type = Object(&[(1, "entries", Repeated(&Object(&[(1, "key", Text), (2, "value", Any)])))]);
    pub const VALUE: Type = Object(&[
        (1, "null", Number), (2, "value", Double), (3, "value", Text), (4, "bool", Number), (5, "value", Struct),
        (6, "list", Object(&[(1, "items", Repeated(&Any))])),
    ]);
}

/// A singular field or a key that comes twice is refused, as in JSON, since parsers merge such fields.
pub fn from_protobuf(bytes: &[u8], kind: Kind) -> Result<Value> {
    if bytes.len() > limits::MESSAGE_BYTES {
        return Err(invalid(format_args!("the message is over the limit of {} bytes", limits::MESSAGE_BYTES)));
    }
    let of = match kind {
        Kind::Message => fields::MESSAGE,
        Kind::SendParams => fields::SEND,
        Kind::Artifact => fields::ARTIFACT,
        Kind::Task => fields::TASK,
        Kind::TaskList => fields::TASK_LIST,
        Kind::StreamItem => fields::STREAM_ITEM,
    };
    Decoder { values: 0 }.value(of, Raw::Bytes(bytes), 0)
}

#[derive(Clone, Copy)]
enum Raw<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

struct Decoder {
    values: usize,
}

impl Decoder {
    fn value(&mut self, of: Type, raw: Raw<'_>, depth: usize) -> Result<Value> {
        self.values += 1;
        if depth > limits::JSON_DEPTH || self.values > 4 * limits::JSON_VALUES {
            return Err(invalid("the message is nested too deeply, or has too many values"));
        }
        let value = match (of, raw) {
            (Text, Raw::Bytes(bytes)) => str::from_utf8(bytes).ok().map(Value::from),
            (Bytes, Raw::Bytes(bytes)) => Some(STANDARD.encode(bytes).into()),
            (Number, Raw::Varint(number)) => Some(number.into()),
            (Double, Raw::Fixed(bytes)) => {
                bytes.try_into().ok().map(f64::from_le_bytes).filter(|number| number.is_finite()).map(Value::from)
            }
            (Object(fields), Raw::Bytes(bytes)) => Some(self.object(fields, bytes, depth)?),
            (Struct, _) => from_entries(self.value(fields::ENTRIES, raw, depth)?),
            (Any, _) => from_kinds(self.value(fields::VALUE, raw, depth + 1)?),
            _ => None,
        };
        value.ok_or_else(|| invalid("a field is of the wrong type, or holds two values"))
    }

    fn object(&mut self, fields: &[Field], mut bytes: &[u8], depth: usize) -> Result<Value> {
        let mut members = Map::new();
        while !bytes.is_empty() {
            let (number, raw) = next_field(&mut bytes).ok_or_else(|| invalid("the protobuf is malformed"))?;
            let Some(&(_, name, of)) = fields.iter().find(|field| field.0 == number) else { continue };
            if let Repeated(item) = of {
                let item = self.value(*item, raw, depth)?;
                if let Value::Array(items) = members.entry(name).or_insert(Value::Array(Vec::new())) {
                    items.push(item);
                }
            } else if members.insert(name.to_owned(), self.value(of, raw, depth)?).is_some() {
                return Err(invalid(format_args!("{name} is given twice")));
            }
        }
        Ok(Value::Object(members))
    }
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Raw<'a>)> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    let raw = match wire_type {
        WireType::Varint => Raw::Varint(decode_varint(bytes).ok()?),
        WireType::SixtyFourBit => Raw::Fixed(bytes.split_off(..8)?),
        WireType::ThirtyTwoBit => Raw::Fixed(bytes.split_off(..4)?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            Raw::Bytes(bytes.split_off(..length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, raw))
}

fn from_entries(mut decoded: Value) -> Option<Value> {
    let mut members = Map::new();
    for entry in decoded["entries"].as_array_mut().into_iter().flatten() {
        let key = entry["key"].as_str().unwrap_or_default().to_owned();
        members.insert(key, entry["value"].take()).is_none().then_some(())?;
    }
    Some(Value::Object(members))
}

fn from_kinds(mut decoded: Value) -> Option<Value> {
    let (kind, value) = decoded.as_object_mut().filter(|kinds| kinds.len() == 1)?.iter_mut().next()?;
    Some(match kind.as_str() {
        "null" => Value::Null,
        "bool" => Value::Bool(*value != 0),
        "list" => value.get_mut("items").map_or(Value::Array(Vec::new()), Value::take),
        _ => value.take(),
    })
}
