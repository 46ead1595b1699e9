//! Which version and extensions a request asks for, and the headers that say so (P-2).

use std::collections::BTreeSet;

use ca2ad_profile::text::quoted;
use serde_json::Value;

use crate::{Fault, FaultKind, Version};

pub const VERSION_HEADER: &str = "A2A-Version";
pub const EXTENSIONS_HEADER: &str = "A2A-Extensions";
/// The name in 0.3. It counts for nothing in a 1.0 request.
pub const OLD_EXTENSIONS_HEADER: &str = "X-A2A-Extensions";
/// The values of those three headers together.
pub const MAX_HEADER_BYTES: usize = 64 << 10;

pub type Header = (&'static str, String);

/// An entry of a card's `capabilities.extensions`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declared {
    pub uri: String,
    pub required: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Negotiated {
    pub version: Version,
    /// Both requested and declared, in the order of the declarations.
    pub activated: Vec<String>,
    /// For the response: the active URIs, under each name that asked for them.
    pub echo: Vec<Header>,
}

impl Declared {
    pub fn of_entry(entry: &Value) -> Self {
        Self { uri: entry["uri"].as_str().unwrap_or_default().to_owned(), required: entry["required"] == true }
    }
}

pub fn negotiate(headers: &[(impl AsRef<str>, impl AsRef<str>)], declared: &[Declared]) -> Result<Negotiated, Fault> {
    let all = [VERSION_HEADER, EXTENSIONS_HEADER, OLD_EXTENSIONS_HEADER];
    if all.iter().flat_map(|name| lines(headers, name)).map(str::len).sum::<usize>() > MAX_HEADER_BYTES {
        let cause = format!("the A2A headers are over the limit of {MAX_HEADER_BYTES} bytes");
        return Err(FaultKind::InvalidRequest.because(cause));
    }
    let version = version(headers)?;
    let names = if version == Version::V1 { &all[1..2] } else { &all[1..] };
    let requested: Vec<(_, BTreeSet<_>)> = names.iter().map(|&name| (name, items(headers, name).collect())).collect();
    let is_requested = |extension: &Declared| requested.iter().any(|(_, uris)| uris.contains(extension.uri.as_str()));
    if let Some(missing) = declared.iter().find(|extension| extension.required && !is_requested(extension)) {
        return Err(FaultKind::ExtensionSupportRequired.because(format_args!(
            "the agent requires the extension {}; list it in the header {}",
            quoted(&missing.uri),
            extensions_header(version)
        )));
    }
    let activated: Vec<_> =
        declared.iter().filter(|extension| is_requested(extension)).map(|extension| extension.uri.clone()).collect();
    let echo = requested.iter().filter_map(|(name, uris)| {
        listing(name, activated.iter().map(String::as_str).filter(|uri| uris.contains(uri)))
    });
    Ok(Negotiated { version, echo: echo.collect(), activated })
}

/// A request that names no version is 0.3.
pub fn version(headers: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Version, Fault> {
    let refuse = |cause: String| FaultKind::VersionNotSupported.because(cause);
    let mut named = None;
    for text in items(headers, VERSION_HEADER) {
        let version = Version::parse(text)
            .ok_or_else(|| refuse(format!("A2A {} is not offered; use 1.0 or 0.3", quoted(text))))?;
        if named.replace(version).is_some_and(|other| other != version) {
            return Err(refuse(format!("the request names two versions in {VERSION_HEADER}")));
        }
    }
    Ok(named.unwrap_or(Version::V03))
}

/// What a caller sends to activate `uris`. One that a header cannot hold is left out.
pub fn request_headers<'a>(version: Version, uris: impl IntoIterator<Item = &'a str>) -> Vec<Header> {
    let extensions = listing(extensions_header(version), uris.into_iter().filter(|uri| fits_header(uri)));
    [(VERSION_HEADER, version.to_string())].into_iter().chain(extensions).collect()
}

/// Whether a URI can be an item of a comma-separated header.
pub fn fits_header(uri: &str) -> bool {
    !uri.is_empty() && uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
}

pub fn extensions_header(version: Version) -> &'static str {
    match version {
        Version::V03 => OLD_EXTENSIONS_HEADER,
        Version::V1 => EXTENSIONS_HEADER,
    }
}

fn listing<'a>(name: &'static str, uris: impl Iterator<Item = &'a str>) -> Option<Header> {
    let uris: Vec<_> = uris.collect();
    (!uris.is_empty()).then(|| (name, uris.join(", ")))
}

fn lines<'a>(headers: &'a [(impl AsRef<str>, impl AsRef<str>)], name: &'a str) -> impl Iterator<Item = &'a str> {
    headers.iter().filter(move |(found, _)| found.as_ref().eq_ignore_ascii_case(name)).map(|(_, value)| value.as_ref())
}

fn items<'a>(headers: &'a [(impl AsRef<str>, impl AsRef<str>)], name: &'a str) -> impl Iterator<Item = &'a str> {
    lines(headers, name).flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}
