//! Flag values as people type or paste them.

use std::time::{Duration, UNIX_EPOCH};

use ca2ad_profile::{
    crypto::{BareDigest, Digest, PublicKey},
    extension::identity::LogId,
    limits,
};

use crate::show::{self, LAST_TIME};

type Parsed<T> = Result<T, String>;

/// Drops the space, line end or byte order mark that a paste or `$(cat FILE)` brings along.
pub fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

pub fn hex32(text: &str) -> Parsed<BareDigest> {
    trimmed(text).to_ascii_lowercase().parse().map_err(|_| "expected 64 hex digits".to_owned())
}

pub fn key(text: &str) -> Parsed<PublicKey> {
    hex32(text).map(|bytes| PublicKey(bytes.0))
}

/// With or without its prefix.
pub fn digest(text: &str) -> Parsed<Digest> {
    let text = trimmed(text).to_ascii_lowercase();
    let bare = hex32(text.strip_prefix("sha256:").unwrap_or(&text));
    bare.map(|bytes| Digest(bytes.0))
        .map_err(|_| "expected all 64 hex digits, as `chains` and `ledger show` print them".to_owned())
}

/// With or without its prefix.
pub fn log_id(text: &str) -> Parsed<LogId> {
    let text = trimmed(text).to_ascii_lowercase();
    let bare = text.strip_prefix("urn:ca2ad:log:").unwrap_or(&text);
    bare.parse().map_err(|_| "expected the log_id that `status` prints, or its 32 hex digits".to_owned())
}

/// Of an agent, a peer, a group or a secret.
pub fn name(text: &str) -> Parsed<String> {
    let name = trimmed(text);
    if ca2ad_admin::is_name(name) { Ok(name.to_owned()) } else { Err(ca2ad_admin::NAME_RULE.to_owned()) }
}

pub fn capability(text: &str) -> Parsed<String> {
    match trimmed(text) {
        name if (1..=limits::NAME_BYTES).contains(&name.len()) => Ok(name.to_owned()),
        _ => Err(format!("a capability has 1 to {} bytes; write a list as read,write", limits::NAME_BYTES)),
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let text = trimmed(text);
    // The library reads 15M as 15 months, which is seldom what was meant.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M is ambiguous; write m for minutes, or months".to_owned());
    }
    let duration = humantime::parse_duration(text).map_err(|cause| format!("{cause}; write it as 90s, 15m or 30d"))?;
    match duration.as_secs() {
        1..=LAST_TIME => Ok(duration),
        0 => Err("it must be at least one second".to_owned()),
        _ => Err("it is too long".to_owned()),
    }
}

/// Unix seconds, a UTC date, or a UTC time.
pub fn time(text: &str) -> Parsed<u64> {
    let text = trimmed(text);
    if let Ok(seconds) = text.parse() {
        return match seconds {
            1..100_000_000 => Err("it looks like a year or a date; write a date as 2030-01-31".to_owned()),
            ..=LAST_TIME => Ok(seconds),
            _ => Err("it is past the year 9999; give seconds, not milliseconds".to_owned()),
        };
    }
    let time = humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).or_else(|_| humantime::parse_rfc3339(text));
    let since_epoch = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch
        .map(|elapsed| elapsed.as_secs())
        .ok_or_else(|| "expected a UTC time as 2030-01-31T12:00:00Z, a date as 2030-01-31, or Unix seconds".to_owned())
}

/// As [`time`], or a duration before now.
pub fn past_time(text: &str) -> Parsed<u64> {
    time(text).or_else(|cause| match duration(trimmed(text).trim_end_matches(" ago")) {
        Ok(ago) => Ok(show::now().saturating_sub(ago.as_secs())),
        Err(_) => Err(format!("{cause}; or how long ago, as 15m")),
    })
}
