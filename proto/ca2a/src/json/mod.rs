//! Strict JSON in, RFC 8785 out.

mod canonical;
mod members;
mod parse;

pub use canonical::canonical_of;
pub use members::Members;
pub use parse::{parse, parse_file};
use serde::Serialize;
use serde_json::Value;

use crate::{Code, Result, error::ensure};

/// The largest integer that every JSON reader holds exactly.
pub const MAX_INT: u64 = (1 << 53) - 1;

/// The canonical bytes of an outside value. The profile's RFC 8785 allows only safe integers.
pub fn canonical(value: &Value) -> Result<Vec<u8>> {
    ensure!(has_only_safe_integers(value), BadRequest, "a number is not an integer within ±(2^53-1)");
    Ok(canonical_of(value))
}

/// Compact JSON of one of our own types, for bytes that nothing hashes.
pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    // Most are this small, and growing to it would take four allocations.
    let mut bytes = Vec::with_capacity(1024);
    serde_json::to_writer(&mut bytes, value).expect("our types have string keys");
    bytes
}

/// One of our own types as a value.
pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("our types have string keys")
}

/// What is signed or hashed under a domain tag: the tag, a zero byte and the canonical value.
pub fn tagged(tag: &str, value: &impl Serialize) -> Vec<u8> {
    [tag.as_bytes(), b"\0", &canonical_of(value)].concat()
}

/// The items of a file that is either an array or an object with the array under `key`.
pub fn items<'a>(document: &'a Value, key: &str, code: Code) -> Result<&'a [Value]> {
    let items = document.get(key).unwrap_or(document).as_array();
    items.map(Vec::as_slice).ok_or_else(|| code.error(format_args!("expected an array or {{\"{key}\": [...]}}")))
}

/// Undoes a protobuf `Struct`, which turns every integer into a double.
pub fn restore_integers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= MAX_INT as f64);
            if let Some(whole) = whole {
                *number = (whole as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(members) => members.values_mut().for_each(restore_integers),
        _ => {}
    }
}

/// How many containers hold the deepest value.
pub fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(members) => members.values().map(depth).max(),
        _ => None,
    };
    deepest.map_or(0, |inner| inner + 1)
}

/// The same JSON with every character from U+007F up escaped, as Python writes it.
pub fn to_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    ascii
}

fn has_only_safe_integers(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i64().is_some_and(|n| n.unsigned_abs() <= MAX_INT),
        Value::Array(items) => items.iter().all(has_only_safe_integers),
        Value::Object(members) => members.values().all(has_only_safe_integers),
        _ => true,
    }
}
