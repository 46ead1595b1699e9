//! The three ways that a card becomes the payload of its signature.

use std::io::{self, Write};

use ca2ad_profile::json;
use serde::Serialize;
use serde_json::{Serializer, Value, ser::Formatter};

use super::schema::{CARD, OLD_CARD, is_empty};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// As the 1.0 specification says.
    Text,
    /// As the Python SDK 1 does it: without unknown members or empty values.
    Sdk1,
    /// As the Python SDK 0.3 does it, which is not RFC 8785.
    Sdk03,
}

impl Form {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Sdk1 => "sdk-1",
            Self::Sdk03 => "sdk-0.3",
        }
    }

    /// The forms of the versions that the card is written for. The one that covers most comes first.
    pub(super) fn fitting(card: &Value) -> impl Iterator<Item = Self> {
        let marks = [(Self::Text, "supportedInterfaces"), (Self::Sdk1, "supportedInterfaces"), (Self::Sdk03, "url")];
        marks.into_iter().filter(|(_, member)| !card[member].is_null()).map(|(form, _)| form)
    }

    /// The distinct payloads of a card that has no `signatures`.
    pub fn payloads(card: &Value) -> Vec<(Self, Vec<u8>)> {
        let mut payloads: Vec<_> = Self::fitting(card).map(|form| (form, form.payload(card.clone()))).collect();
        payloads.dedup_by(|later, earlier| later.1 == earlier.1);
        payloads
    }

    fn payload(self, mut card: Value) -> Vec<u8> {
        let schema = if self == Self::Sdk03 { &OLD_CARD } else { &CARD };
        schema.normalise(&mut card, self == Self::Text);
        if self != Self::Text {
            prune(&mut card);
        }
        if self != Self::Sdk03 {
            return json::canonical_of(&card);
        }
        if let Some(members) = card.as_object_mut() {
            let defaults = [("protocolVersion", "0.3.0"), ("preferredTransport", "JSONRPC")];
            members.retain(|name, value| !defaults.iter().any(|(known, default)| name == known && value == default));
        }
        card.sort_all_objects();
        let mut text = Vec::new();
        card.serialize(&mut Serializer::with_formatter(&mut text, PythonFloats)).expect("a value can be written");
        json::to_ascii(&String::from_utf8_lossy(&text)).into_bytes()
    }
}

/// Removes every empty value, from the bottom up.
fn prune(value: &mut Value) {
    let keep = |inner: &mut Value| {
        prune(inner);
        !is_empty(inner)
    };
    match value {
        Value::Array(items) => items.retain_mut(keep),
        Value::Object(members) => members.retain(|_, member| keep(member)),
        _ => {}
    }
}

struct PythonFloats;

impl Formatter for PythonFloats {
    /// Rust's `Debug` turns to an exponent where Python's `repr` does, which gives it a sign and two digits.
    fn write_f64<W: Write + ?Sized>(&mut self, to: &mut W, n: f64) -> io::Result<()> {
        let text = format!("{n:?}");
        match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
            Some((digits, power)) => write!(to, "{digits}e{power:+03}"),
            None => to.write_all(text.as_bytes()),
        }
    }
}
