//! RFC 8785 as a `serde_json` formatter, whose string escapes are already the canonical ones.
//!
//! `serde_json_canonicalizer` builds a map for every object, and took a quarter of a call's instructions. This
//! sorts members where they were written. That library still writes every unusual number, and the tests hold us to it.

use std::{
    cell::{Cell, RefCell},
    cmp::Ordering,
    io::{self, Write},
};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

use super::MAX_INT;

/// A larger buffer is not kept.
const SCRATCH_BYTES: usize = 16 << 10;

thread_local! {
    /// A call writes a dozen values, and this memory is already in the CPU's cache.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The canonical bytes of one of our own types, whose numbers are safe integers already.
pub fn canonical_of(value: &impl Serialize) -> Vec<u8> {
    let text = RefCell::new(SCRATCH.take());
    let sorter = Sorter { text: &text, members: Vec::with_capacity(32), objects: Vec::new() };
    value.serialize(&mut Serializer::with_formatter(Output(&text), sorter)).expect("our types have string keys");
    let mut text = text.into_inner();
    if text.capacity() > SCRATCH_BYTES {
        return text;
    }
    let bytes = text.clone();
    text.clear();
    SCRATCH.set(text);
    bytes
}

/// Shared with the formatter, which must rewrite what has been written.
struct Output<'a>(&'a RefCell<Vec<u8>>);

struct Sorter<'a> {
    text: &'a RefCell<Vec<u8>>,
    /// Of every open object, outermost first.
    members: Vec<Member>,
    /// Where each open object's members start in `members`.
    objects: Vec<usize>,
}

/// Positions in the text.
struct Member {
    start: usize,
    key_end: usize,
    end: usize,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Formatter for Sorter<'_> {
    fn begin_object<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.objects.push(self.members.len());
        to.write_all(b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, to: &mut W, first: bool) -> io::Result<()> {
        CompactFormatter.begin_object_key(to, first)?;
        let start = self.text.borrow().len();
        self.members.push(Member { start, key_end: start, end: start });
        Ok(())
    }

    fn end_object_key<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.members.last_mut().expect("a key has begun").key_end = self.text.borrow().len();
        Ok(())
    }

    fn end_object_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.members.last_mut().expect("a key has begun").end = self.text.borrow().len();
        Ok(())
    }

    fn end_object<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        let first = self.objects.pop().expect("an object has begun");
        sort(&mut self.text.borrow_mut(), &mut self.members[first..]);
        self.members.truncate(first);
        to.write_all(b"}")
    }

    fn write_u64<W: Write + ?Sized>(&mut self, to: &mut W, n: u64) -> io::Result<()> {
        if n <= MAX_INT { CompactFormatter.write_u64(to, n) } else { self.write_f64(to, n as f64) }
    }

    fn write_i64<W: Write + ?Sized>(&mut self, to: &mut W, n: i64) -> io::Result<()> {
        if n.unsigned_abs() <= MAX_INT { CompactFormatter.write_i64(to, n) } else { self.write_f64(to, n as f64) }
    }

    fn write_f64<W: Write + ?Sized>(&mut self, to: &mut W, n: f64) -> io::Result<()> {
        to.write_all(&serde_json_canonicalizer::to_vec(&n)?)
    }
}

/// `members` lie side by side at the end of `text`.
fn sort(text: &mut Vec<u8>, members: &mut [Member]) {
    let order = |a: &Member, b: &Member| key_order(&text[a.start..a.key_end], &text[b.start..b.key_end]);
    if members.is_sorted_by(|a, b| order(a, b).is_le()) {
        return;
    }
    let base = members[0].start;
    members.sort_unstable_by(order);
    let written = base..text.len();
    for member in &*members {
        text.extend_from_within(member.start..member.end);
        text.push(b',');
    }
    text.pop();
    text.drain(written);
}

/// By UTF-16 unit. The keys are as written, in quotes.
fn key_order(a: &[u8], b: &[u8]) -> Ordering {
    // UTF-8 sorts the same way until a character is escaped or needs two units.
    let is_plain = |byte: u8| byte != b'\\' && byte < 0xF0;
    let mut pairs = a[1..a.len() - 1].iter().zip(&b[1..b.len() - 1]);
    match pairs.find(|&(&x, &y)| x != y || !is_plain(x)) {
        None => return a.len().cmp(&b.len()),
        Some((&x, &y)) if is_plain(x) && is_plain(y) => return x.cmp(&y),
        Some(_) => {}
    }
    let decoded = |key| serde_json::from_slice::<String>(key).expect("serde_json reads the keys that it writes");
    decoded(a).encode_utf16().cmp(decoded(b).encode_utf16())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        // Characters on each side of every boundary that escaping or the two orders have.
        let alphabet = "\0\n\x1f !\"/\\]a\x7f\u{e9}\u{2028}\u{d7ff}\u{ff5e}\u{1f600}".chars().collect::<Vec<_>>();
        let text = prop::collection::vec(prop::sample::select(alphabet), 0..4).prop_map(String::from_iter);
        let scalar = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i32>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            text.clone().prop_map(Value::from),
        ];
        scalar.prop_recursive(4, 64, 8, move |inner| {
            let members = prop::collection::vec((text.clone(), inner.clone()), 0..8).prop_map(Value::from_iter);
            prop_oneof![members, prop::collection::vec(inner, 0..4).prop_map(Value::from)]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_value_is_written_as_the_library_writes_it(value in values()) {
            prop_assert_eq!(String::from_utf8(canonical_of(&value)), String::from_utf8(serde_json_canonicalizer::to_vec(&value).unwrap()));
        }
    }
}
