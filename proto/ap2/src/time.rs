//! Instants, and the claims that bound a token's life.

use ca2ad_profile::{json::Members, limits::CLOCK_SKEW, text::quoted};
use chrono::{DateTime, SecondsFormat, Utc};

use crate::{Reason, Result, demand};

pub type Instant = DateTime<Utc>;

/// RFC 3339.
pub fn parse(field: &str, text: &str) -> Result<Instant> {
    DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()).map_err(|cause| {
        Reason::Schema
            .because(format_args!("{field} is {}, not an RFC 3339 time with an offset: {cause}", quoted(text)))
    })
}

pub fn format(seconds: u64) -> String {
    at(seconds).to_rfc3339_opts(SecondsFormat::Secs, true)
}

pub fn at(seconds: u64) -> Instant {
    i64::try_from(seconds).ok().and_then(|seconds| DateTime::from_timestamp(seconds, 0)).unwrap_or(Instant::MAX_UTC)
}

pub fn seconds(time: Instant) -> u64 {
    u64::try_from(time.timestamp()).unwrap_or(0)
}

pub(crate) fn read(members: Members, key: &'static str) -> Result<Option<Instant>> {
    members.unless_null(key, Members::text)?.map(|text| parse(key, text)).transpose()
}

pub fn check_expiry(field: &str, expiry: u64, now: u64) -> Result<()> {
    demand!(now <= expiry.saturating_add(CLOCK_SKEW), Expired, "{field} passed at {}", format(expiry));
    Ok(())
}

/// Checks whichever of `exp`, `nbf` and `iat` are there, and returns `exp`.
pub(crate) fn check_claims(claims: Members, now: u64) -> Result<Option<u64>> {
    for key in ["nbf", "iat"] {
        let start = claims.unless_null(key, numeric_date)?.unwrap_or(0);
        demand!(start <= now.saturating_add(CLOCK_SKEW), NotYetValid, "{key} is {}, in the future", format(start));
    }
    let expiry = claims.unless_null("exp", numeric_date)?;
    expiry.map(|expiry| check_expiry("exp", expiry, now)).transpose()?;
    Ok(expiry)
}

/// Clamped to the years that can be written.
pub(crate) fn numeric_date(claims: Members, key: &str) -> ca2ad_profile::Result<u64> {
    const END_OF_9999: u64 = 253_402_300_799;
    let seconds = claims.value(key)?.as_f64().ok_or_else(|| claims.fault(key, "is not a number of seconds"))?;
    Ok((seconds as u64).min(END_OF_9999))
}
