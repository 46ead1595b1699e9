//! Changes a JSON input one value at a time. Most changes to its bytes would only break its syntax.

use ca2ad_profile::json;
use fastrand::Rng;
use serde_json::{Value, json};

pub struct Mutator<'a> {
    /// Names and values that the parsers look for.
    pub words: &'a [String],
    /// libFuzzer's own mutation, which knows what the code compared.
    pub change_bytes: fn(&mut Vec<u8>),
}

impl Mutator<'_> {
    /// `None` leaves the input to libFuzzer.
    pub fn mutate(&self, input: &[u8], seed: u64) -> Option<Vec<u8>> {
        let rng = &mut Rng::with_seed(seed);
        let (letter, body) = input.split_first().filter(|_| rng.u8(..5) > 0)?;
        let mut document = crate::parse(body).filter(|value| value.is_object() || value.is_array())?;
        let other = any_value(&mut document, rng).clone();
        self.change(any_value(&mut document, rng), other, rng);
        Some([vec![*letter], json::to_bytes(&document)].concat())
    }

    fn change(&self, value: &mut Value, other: Value, rng: &mut Rng) {
        let word = rng.choice(self.words).cloned().unwrap_or_default();
        let new = match rng.u8(..3) {
            0 => other,
            1 => rng.choice(self.words).cloned().into(),
            _ => edge_value(rng),
        };
        match (rng.u8(..4), value) {
            (1.., Value::String(text)) => {
                let mut bytes = text.clone().into_bytes();
                (self.change_bytes)(&mut bytes);
                *text = String::from_utf8_lossy(&bytes).into_owned();
            }
            (1, Value::Number(number)) => {
                *number = number.as_u64().unwrap_or_default().wrapping_add_signed(rng.i64(-2..=2)).into();
            }
            (2, Value::Number(number)) => *number = (rng.u64(..) >> rng.u8(..64)).into(),
            (1, Value::Array(items)) if !items.is_empty() => drop(items.remove(rng.usize(..items.len()))),
            (2, Value::Array(items)) => items.extend(rng.choice(items.iter()).cloned()),
            (3, Value::Array(items)) => items.insert(rng.usize(..=items.len()), new),
            (1, Value::Object(members)) => drop(members.insert(word, new)),
            (2.., Value::Object(members)) if !members.is_empty() => {
                let name = members.keys().nth(rng.usize(..members.len())).cloned().unwrap_or_default();
                let moved = members.remove(&name).filter(|_| rng.bool());
                members.extend(moved.map(|moved| (word, moved)));
            }
            (_, value) => *value = new,
        }
    }
}

fn edge_value(rng: &mut Rng) -> Value {
    let most = json::MAX_INT;
    let edges = json!([
        null,
        true,
        false,
        "",
        "\u{0}\n\u{1b}\u{85}",
        "\u{212a}\u{fffd}\u{1f600}",
        [],
        {},
        [[]],
        [{}],
        0,
        1,
        -1,
        1.0,
        -0.0,
        0.5,
        1e300,
        u32::MAX,
        most,
        most + 1,
        i64::MIN,
        i64::MAX,
        u64::MAX,
        crate::NOW
    ]);
    rng.choice(crate::items(&edges)).cloned().unwrap_or_default()
}

/// Each is as likely as any other.
fn any_value<'a>(mut value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let mut skipped = rng.usize(..count(value));
    while skipped > 0 {
        skipped -= 1;
        let holds_it = |child: &&mut Value| skipped.checked_sub(count(child)).map(|rest| skipped = rest).is_none();
        let child = match value {
            Value::Array(items) => items.iter_mut().find(holds_it),
            other => other.as_object_mut().and_then(|members| members.values_mut().find(holds_it)),
        };
        value = child.expect("the counts add up");
    }
    value
}

fn count(value: &Value) -> usize {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    1 + crate::items(value).iter().chain(members).map(count).sum::<usize>()
}
