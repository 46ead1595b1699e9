//! Which headers cross the gateway on a plain request. On a cA2A call, none of the client's do.

use hyper::header::{CONNECTION, HeaderMap, HeaderName, HeaderValue};

use crate::attached;

/// These are about one connection, or about a body that we may rewrite.
const OF_ONE_HOP: &str = "connection keep-alive te trailer transfer-encoding upgrade http2-settings content-length \
    content-encoding proxy-authorization proxy-authenticate proxy-connection";
/// These could make the agent read another request than the one that we checked, or answer in a form that we cannot check.
const NOT_TO_AGENT: &str = "host expect content-type accept-encoding range if-range if-none-match if-modified-since \
    a2a-version x-http-method x-http-method-override x-method-override x-original-url x-rewrite-url forwarded x-real-ip";
/// These could give the agent's address away.
const NOT_TO_CLIENT: &str = "location content-location link alt-svc server date etag";

pub fn for_agent(headers: &HeaderMap) -> HeaderMap {
    // CGI and its heirs read an underscore or a dot as a hyphen.
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    end_to_end(headers, |name| {
        is_plain(name)
            && !lists(NOT_TO_AGENT, name)
            && !name.starts_with(attached::HEADER_PREFIX)
            && !name.starts_with("x-forwarded-")
    })
}

pub fn for_client(headers: &HeaderMap) -> HeaderMap {
    end_to_end(headers, |name| !lists(NOT_TO_CLIENT, name))
}

/// Adds the items of comma-separated headers, unless they are there already.
pub fn merge(headers: &mut HeaderMap, lines: &[(impl AsRef<str>, String)]) {
    for (name, line) in lines {
        let Ok(name) = HeaderName::try_from(name.as_ref()) else { continue };
        let mut merged: Vec<_> = items(headers, &name).collect();
        for item in line.split(',').map(str::trim) {
            if !merged.contains(&item) {
                merged.push(item);
            }
        }
        if let Ok(value) = HeaderValue::try_from(merged.join(", ")) {
            headers.insert(name, value);
        }
    }
}

/// The type without its parameters, in lower case.
pub fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get("content-type").and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn end_to_end(headers: &HeaderMap, may_cross: impl Fn(&str) -> bool) -> HeaderMap {
    let crossing = headers.iter().filter(|(name, _)| may_cross(name.as_str()) && !lists(OF_ONE_HOP, name.as_str()));
    let mut crossing: HeaderMap = crossing.map(|(name, value)| (name.clone(), value.clone())).collect();
    for name in items(headers, &CONNECTION) {
        crossing.remove(name);
    }
    crossing
}

fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}
