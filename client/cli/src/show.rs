//! Values as people read them.

use std::{
    fmt::{Display, Write},
    time::{Duration, UNIX_EPOCH},
};

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// The end of the year 9999, past which RFC 3339 has no spelling.
pub const LAST_TIME: u64 = 253_402_300_799;

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Outside text on one line, with whatever is not printable escaped.
pub fn clean(text: &str) -> String {
    const PLAIN: [char; 3] = ['"', '\'', '\\'];
    let mut cleaned = String::with_capacity(text.len());
    for piece in text.split_inclusive(PLAIN) {
        let rest = piece.strip_suffix(PLAIN).unwrap_or(piece);
        cleaned.extend(rest.escape_debug());
        cleaned.push_str(&piece[rest.len()..]);
    }
    cleaned
}

/// As [`clean`], for text that may have lines.
pub fn clean_lines(text: &str) -> String {
    text.lines().map(clean).collect::<Vec<_>>().join("\n")
}

pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| clean(item.as_ref())).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

/// Enough of a key or a digest to tell it from its neighbours.
pub fn short(hex: impl Display) -> String {
    clean(&hex.to_string().trim_start_matches("sha256:").chars().take(12).collect::<String>())
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match (number.try_into().unwrap_or(u64::MAX), noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (number, Some(stem)) => format!("{number} {stem}ies"),
        (number, None) => format!("{number} {noun}s"),
    }
}

/// In UTC, as the flags take it.
pub fn time(seconds: u64) -> String {
    if seconds > LAST_TIME {
        return "after the year 9999".to_owned();
    }
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

/// Rounded to one unit.
pub fn span(seconds: u64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    let number = seconds.saturating_add(length / 2) / length;
    format!("{number} {unit}{}", if number == 1 { "" } else { "s" })
}

/// A time and how far off it is.
pub fn when(seconds: u64, now: u64) -> String {
    match seconds.checked_sub(now) {
        Some(ahead @ 1..) => format!("{} (in {})", time(seconds), span(ahead)),
        _ => format!("{} ({} ago)", time(seconds), span(now - seconds)),
    }
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}

/// A heading, and labelled values in a column under it.
pub struct Block(String);

impl Block {
    pub fn new(heading: impl Display) -> Self {
        Self(paint(BOLD, heading))
    }

    pub fn row(&mut self, label: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.0, "\n  {} {value}", paint(DIM, format_args!("{label:<11}")));
        self
    }

    /// One value a line, labelled once.
    pub fn rows(&mut self, label: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        let mut values = values.into_iter();
        self.row(label, values.next().map_or_else(|| "none".to_owned(), |first| first.to_string()));
        values.fold(self, |block, value| block.row("", value))
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
