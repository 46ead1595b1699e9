//! The query of a request's URL.

use ca2ad_a2a::{
    errors::{Error, Kind},
    negotiation::VERSION_HEADER,
    routes,
};
use hyper::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::fields;

/// The names and values of a query, decoded as a form's. Bytes that are not UTF-8 make it `None`.
pub fn pairs(uri: &Uri) -> Option<Vec<(String, String)>> {
    let decode = |text: &str| Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into_owned());
    let fields = uri.query().unwrap_or_default().split('&').filter(|field| !field.is_empty());
    let halves = fields.map(|field| field.split_once('=').unwrap_or((field, "")));
    halves.map(|(name, value)| Some((decode(name)?, decode(value)?))).collect()
}

/// Returns A2A's parameters and the other fields. The version becomes a header.
pub fn split(uri: &Uri, headers: &mut HeaderMap) -> Result<(Value, Vec<String>), Error> {
    let (mut params, mut others) = (Map::new(), Vec::new());
    for (name, value) in pairs(uri).ok_or_else(|| Kind::InvalidParams.error("the query is not UTF-8"))? {
        if name.eq_ignore_ascii_case(VERSION_HEADER) {
            let value = value.try_into().map_err(|_| Kind::VersionNotSupported.error("the version is not text"))?;
            headers.append("a2a-version", value);
        } else if let Some(known) = fields::known(&name) {
            fields::insert_once(&mut params, known, value.into())?;
        } else if name.starts_with(char::is_alphanumeric) && !name.contains(['.', '[']) {
            // Frameworks read the names that we drop as `_method`, or as a path into the parameters.
            others.push(format!("{}={}", routes::encode(&name), routes::encode(&value)));
        }
    }
    Ok((params.into(), others))
}
