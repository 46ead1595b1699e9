//! Strict JSON, canonical JSON and the spellings of bytes, against the libraries that they narrow or replace.

use ca2ad_profile::{
    crypto::Digest,
    json, limits,
    text::{from_b64u, quoted, to_b64u},
};
use serde_json::Value;

use crate::{Case, Printable, assert_printable, byte_seeds, items, text};

pub const CASES: &[Case] = &[
    Case { letter: b'j', read: document, seeds: document_seeds },
    Case { letter: b't', read: spelling, seeds: || byte_seeds(&["AQID".to_owned(), Digest::of(b"").to_string()]) },
];

fn document(bytes: &[u8]) -> Option<()> {
    let ours = json::parse(bytes, limits::MESSAGE_BYTES).or_printable();
    let theirs = serde_json::from_slice::<Value>(bytes).ok();
    let from_file = json::parse_file(bytes).or_printable();
    let Some(value) = ours else {
        if let Some(theirs) = theirs {
            let is_reserved = String::from_utf8_lossy(bytes).contains("serde_json");
            let has_duplicate = members(&theirs) < colons(bytes);
            assert!(has_duplicate || is_reserved || json::depth(&theirs) > limits::JSON_DEPTH, "refused for no reason");
        }
        return None;
    };
    assert_eq!((Some(&value), Some(&value)), (theirs.as_ref(), from_file.as_ref()));
    assert_eq!(members(&value), colons(bytes), "a duplicate key passed");
    assert!(json::depth(&value) <= limits::JSON_DEPTH + 1);

    let canonical = json::canonical_of(&value);
    assert_eq!(text(&canonical), text(&serde_json_canonicalizer::to_vec(&value).unwrap()));
    let again = json::parse(&canonical, usize::MAX).unwrap();
    assert_eq!(json::canonical_of(&again), canonical);
    if let Some(exact) = json::canonical(&value).or_printable() {
        assert_eq!((&again, &exact), (&value, &canonical));
    }

    let ascii = json::to_ascii(text(&json::to_bytes(&value)).unwrap());
    assert!(ascii.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    assert_eq!(json::parse(ascii.as_bytes(), usize::MAX).unwrap(), value);

    let mut restored = value;
    json::restore_integers(&mut restored);
    assert_eq!(json::canonical_of(&restored), canonical, "a number changed its value");
    Some(())
}

fn members(value: &Value) -> usize {
    let own = value.as_object().into_iter().flatten().map(|(_, member)| 1 + members(member));
    own.chain(items(value).iter().map(members)).sum()
}

/// Outside strings: one for each member that valid JSON has, duplicates included.
fn colons(bytes: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, bytes.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b':' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

fn document_seeds() -> Vec<Vec<u8>> {
    let deep = "[".repeat(limits::JSON_DEPTH) + &"]".repeat(limits::JSON_DEPTH);
    byte_seeds(&[
        r#"{"b": [1, -2, true, null, {"z": "", "a\"": {}, "a": []}], "a": "\u0000\n\u007f\u2028"}"#,
        r#"{"\ud83d\ude00": 1, "\ufb33": 2, "é": 3, "\\": 4, "\r": 5, "1": 6, "": 7, "a ": 8, "a": 9}"#,
        "[0.1, -0.0, 1e21, 1E-7, 9007199254740991, 9007199254740993, -9223372036854775808, 18446744073709551616]",
        &deep,
    ])
}

/// Signed formats have one spelling of each value.
fn spelling(bytes: &[u8]) -> Option<()> {
    let text = text(bytes)?;
    assert_printable(&quoted(text));
    let written = [from_b64u(text).map(|bytes| to_b64u(&bytes)), text.parse::<Digest>().ok().map(|it| it.to_string())];
    written.iter().flatten().map(|written| assert_eq!(written, text)).next()
}
