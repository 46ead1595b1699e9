//! One SD-JWT of RFC 9901: a JWT and the disclosures that its holder shows.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use ca2ad_profile::text::quoted;
use serde_json::{Map, Value};

use crate::{
    Reason, Result, demand,
    jwt::{self, Jwt, hash},
    limits,
};

/// Payload, `delegate_payload`, content, `constraints`.
const DEPTH_OF_CONSTRAINTS: usize = 3;

#[derive(Debug)]
pub struct Segment<'a> {
    /// With its final `~`.
    pub text: &'a str,
    pub jwt: Jwt<'a>,
    disclosures: Vec<&'a str>,
}

/// A payload with the shown values in place of their digests.
#[derive(Debug)]
pub struct Expanded {
    pub claims: Value,
    pub withholds_constraint: bool,
    /// A holder could make it look as if it never expires.
    pub can_withhold_expiry: bool,
    /// The digests of the shown elements of `delegate_payload`.
    pub(crate) contents: Vec<String>,
}

impl<'a> Segment<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        jwt::check_length(text)?;
        let body = text.strip_suffix('~').ok_or_else(|| Reason::Malformed.because("an SD-JWT ends in '~'"))?;
        let mut parts = body.split('~');
        let jwt = Jwt::parse(parts.next().unwrap_or_default())?;
        let disclosures: Vec<_> = parts.take(limits::DISCLOSURES + 1).collect();
        demand!(disclosures.len() <= limits::DISCLOSURES, Limit, "over {} disclosures", limits::DISCLOSURES);
        Ok(Self { text, jwt, disclosures })
    }

    /// Each digest is followed at most once, so the result is no larger than the segment.
    pub fn expand(&self) -> Result<Expanded> {
        let algorithm = self.jwt.payload.get("_sd_alg");
        demand!(algorithm.is_none_or(|name| name == "sha-256"), Algorithm, "_sd_alg is not sha-256");
        let mut expander = Expander {
            unused: HashMap::with_capacity(self.disclosures.len()),
            seen: HashSet::new(),
            found: Expanded {
                claims: Value::Null,
                withholds_constraint: false,
                can_withhold_expiry: false,
                contents: Vec::new(),
            },
        };
        for &text in &self.disclosures {
            demand!(expander.unused.insert(hash(text), text).is_none(), Disclosure, "a disclosure is repeated");
        }
        let mut claims = self.jwt.payload.clone();
        expander.expand(&mut claims, "", 0)?;
        demand!(expander.unused.is_empty(), Disclosure, "a disclosure matches no signed digest");
        Ok(Expanded { claims, ..expander.found })
    }
}

struct Expander<'a> {
    unused: HashMap<String, &'a str>,
    seen: HashSet<String>,
    found: Expanded,
}

impl Expander<'_> {
    fn expand(&mut self, value: &mut Value, name: &str, depth: usize) -> Result<()> {
        demand!(depth <= limits::DEPTH, Limit, "the claims are nested deeper than {}", limits::DEPTH);
        match value {
            Value::Object(members) => self.expand_object(members, depth),
            Value::Array(items) => self.expand_array(items, name, depth),
            _ => Ok(()),
        }
    }

    fn expand_object(&mut self, members: &mut Map<String, Value>, depth: usize) -> Result<()> {
        let digests = match members.remove("_sd") {
            None => Vec::new(),
            Some(Value::Array(digests)) => digests,
            Some(_) => return Err(Reason::Disclosure.because("_sd is not an array")),
        };
        for digest in &digests {
            let Some(disclosure) = self.take(digest)? else { continue };
            let Ok([Value::String(_), Value::String(name), value]) = <[Value; 3]>::try_from(disclosure) else {
                return Err(Reason::Disclosure.because("a property's disclosure is not [salt, name, value]"));
            };
            demand!(
                !["_sd", "...", "delegate_payload"].contains(&name.as_str()) && !members.contains_key(&name),
                Disclosure,
                "a disclosure names {}, which is reserved or already there",
                quoted(&name)
            );
            self.found.can_withhold_expiry |= name == "exp";
            members.insert(name, value);
        }
        members.iter_mut().try_for_each(|(name, value)| self.expand(value, name, depth + 1))
    }

    fn expand_array(&mut self, items: &mut Vec<Value>, name: &str, depth: usize) -> Result<()> {
        for mut item in mem::take(items) {
            if let Some(digest) = item.as_object().filter(|item| item.len() == 1).and_then(|item| item.get("...")) {
                let Some(disclosure) = self.take(digest)? else {
                    self.found.withholds_constraint |= (name, depth) == ("constraints", DEPTH_OF_CONSTRAINTS);
                    continue;
                };
                if (name, depth) == ("delegate_payload", 1) {
                    self.found.contents.extend(digest.as_str().map(str::to_owned));
                }
                let Ok([Value::String(_), value]) = <[Value; 2]>::try_from(disclosure) else {
                    return Err(Reason::Disclosure.because("an element's disclosure is not [salt, value]"));
                };
                item = value;
            }
            self.expand(&mut item, "", depth + 1)?;
            items.push(item);
        }
        Ok(())
    }

    /// `None` for a decoy or a withheld value.
    fn take(&mut self, digest: &Value) -> Result<Option<Vec<Value>>> {
        let digest = digest.as_str().ok_or_else(|| Reason::Disclosure.because("a digest is not a string"))?;
        demand!(self.seen.insert(digest.to_owned()), Disclosure, "the digest {} is repeated", quoted(digest));
        match self.unused.remove(digest).map(|text| jwt::decode("a disclosure", text)).transpose()? {
            None => Ok(None),
            Some(Value::Array(parts)) => Ok(Some(parts)),
            Some(_) => Err(Reason::Disclosure.because("a disclosure is not an array")),
        }
    }
}
