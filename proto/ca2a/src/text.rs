//! Bytes as text, in the one spelling that signed formats allow, and outside text made safe to print.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

/// Unpadded URL-safe base64.
pub fn to_b64u(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// Refuses padding, spare bits and the empty string.
pub fn from_b64u(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok().filter(|bytes| !bytes.is_empty())
}

/// Exactly `N` bytes of lower-case hex.
pub fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    // The library also reads upper case, and a `0x` before the digits.
    let is_lower_case = || text.bytes().fold(true, |all, byte| all & !byte.is_ascii_uppercase());
    (text.len() == 2 * N && is_lower_case()).then(|| const_hex::decode_to_array(text).ok())?
}

/// Outside text for a message or a log: in quotes, with control characters escaped, and cut short.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 200;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("'{}...'", text[..end].escape_debug()),
        None => format!("'{}'", text.escape_debug()),
    }
}

/// A file's bytes without the byte order mark that some editors add.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// A parser's complaint about this offset of a file, safe to print. It leaves out the line, which may hold a key.
#[doc(hidden)]
pub fn fault_at(text: &str, offset: usize, message: &str) -> String {
    let number = text.get(..offset).unwrap_or_default().matches('\n').count();
    let message = if message.contains(char::is_control) { quoted(message) } else { message.to_owned() };
    format!("line {}: {message}{}", number + 1, pasted(text.lines().nth(number).unwrap_or_default()))
}

/// The end of a message about this line, if it has what a paste brings along and an editor may not show.
#[doc(hidden)]
pub fn pasted(line: &str) -> String {
    let is_hidden = |c: char| !c.is_ascii_graphic() && c != '\t' && c.escape_debug().len() > 1;
    match line.chars().find(|&c| is_hidden(c) || ('\u{2018}'..='\u{201f}').contains(&c)) {
        _ if line.trim_start().starts_with("```") => "; the line is a Markdown fence".to_owned(),
        Some(c) if is_hidden(c) => format!("; the line has the invisible character U+{:04X}", u32::from(c)),
        Some(_) => "; the line has a curly quote".to_owned(),
        None => String::new(),
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}, found {found}")]
pub struct Misspelt {
    pub(crate) expected: &'static str,
    pub(crate) found: String,
}

/// Defines a fixed-size value that is written as a prefix and lower-case hex.
macro_rules! hex_value {
    ($(#[$doc:meta])* $name:ident, $length:literal, $prefix:literal, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $length]);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str($prefix)?;
                f.write_str(const_hex::Buffer::<$length>::new().format(&self.0))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::text::Misspelt;

            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                let bytes = text.strip_prefix($prefix).and_then($crate::text::from_hex);
                bytes.map(Self).ok_or_else(|| $crate::text::Misspelt {
                    expected: $expected,
                    found: $crate::text::quoted(text),
                })
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                let mut buffer = const_hex::Buffer::<$length>::new();
                match ($prefix, &*buffer.format(&self.0)) {
                    ("", digits) => to.serialize_str(digits),
                    (prefix, digits) => to.serialize_str(&[prefix, digits].concat()),
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use hex_value;
