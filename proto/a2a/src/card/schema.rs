//! The members of a card in 1.0's proto and in 0.3's model, which decide what each form signs.

use ca2ad_profile::text::quoted;
use serde_json::Value;

use self::{Presence::*, Type::*};
use super::{Result, malformed};

pub(super) enum Type {
    Text,
    Flag,
    /// An object of any JSON.
    Free,
    List(&'static Type),
    Map(&'static Type),
    Object(&'static [Member]),
    /// An object with one of these members.
    OneOf(&'static [Member]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Required,
    /// Being set to its default differs from being absent.
    Tracked,
    Plain,
}

pub(super) type Member = (&'static str, Presence, Type);

const TEXTS: Type = List(&Text);
const SCOPES: Type = Map(&Text);
const PROVIDER: Type = Object(&[("url", Required, Text), ("organization", Required, Text)]);
const REQUIREMENTS: Type = List(&Object(&[("schemes", Plain, Map(&Object(&[("list", Plain, TEXTS)])))]));
const DESCRIPTION: Member = ("description", Plain, Text);
const REFRESH_URL: Member = ("refreshUrl", Plain, Text);

#[rustfmt::skip]
pub(super) const CARD: Type = Object(&[
    ("name", Required, Text), ("description", Required, Text), ("version", Required, Text),
    ("supportedInterfaces", Required, List(&Object(&[
        ("url", Required, Text), ("protocolBinding", Required, Text), ("protocolVersion", Required, Text),
        ("tenant", Plain, Text),
    ]))),
    ("provider", Tracked, PROVIDER), ("documentationUrl", Tracked, Text), ("iconUrl", Tracked, Text),
    ("capabilities", Required, Object(&[
        ("streaming", Tracked, Flag), ("pushNotifications", Tracked, Flag), ("extendedAgentCard", Tracked, Flag),
        ("extensions", Plain, List(&Object(&[
            ("uri", Plain, Text), DESCRIPTION, ("required", Plain, Flag), ("params", Tracked, Free),
        ]))),
    ])),
    ("securitySchemes", Plain, Map(&SCHEME)), ("securityRequirements", Plain, REQUIREMENTS),
    ("defaultInputModes", Required, TEXTS), ("defaultOutputModes", Required, TEXTS),
    ("skills", Required, List(&Object(&[
        ("id", Required, Text), ("name", Required, Text), ("description", Required, Text), ("tags", Required, TEXTS),
        ("examples", Plain, TEXTS), ("inputModes", Plain, TEXTS), ("outputModes", Plain, TEXTS),
        ("securityRequirements", Plain, REQUIREMENTS),
    ]))),
]);

#[rustfmt::skip]
const SCHEME: Type = OneOf(&[
    ("apiKeySecurityScheme", Tracked, Object(&[DESCRIPTION, ("location", Required, Text), ("name", Required, Text)])),
    ("httpAuthSecurityScheme", Tracked, Object(&[DESCRIPTION, ("scheme", Required, Text), ("bearerFormat", Plain, Text)])),
    ("oauth2SecurityScheme", Tracked, Object(&[DESCRIPTION, ("flows", Required, FLOWS), ("oauth2MetadataUrl", Plain, Text)])),
    ("openIdConnectSecurityScheme", Tracked, Object(&[DESCRIPTION, ("openIdConnectUrl", Required, Text)])),
    ("mtlsSecurityScheme", Tracked, Object(&[DESCRIPTION])),
]);

#[rustfmt::skip]
const FLOWS: Type = OneOf(&[
    ("authorizationCode", Tracked, Object(&[
        ("authorizationUrl", Required, Text), ("tokenUrl", Required, Text), REFRESH_URL, ("scopes", Required, SCOPES),
        ("pkceRequired", Plain, Flag),
    ])),
    ("clientCredentials", Tracked, Object(&[("tokenUrl", Required, Text), REFRESH_URL, ("scopes", Required, SCOPES)])),
    ("implicit", Tracked, Object(&[("authorizationUrl", Plain, Text), REFRESH_URL, ("scopes", Plain, SCOPES)])),
    ("password", Tracked, Object(&[("tokenUrl", Plain, Text), REFRESH_URL, ("scopes", Plain, SCOPES)])),
    ("deviceCode", Tracked, Object(&[
        ("deviceAuthorizationUrl", Required, Text), ("tokenUrl", Required, Text), REFRESH_URL,
        ("scopes", Required, SCOPES),
    ])),
]);

const fn old(name: &'static str, of: Type) -> Member {
    (name, Tracked, of)
}

const OLD_SECURITY: Member = old("security", List(&Map(&TEXTS)));
const OLD_FLOW: Type =
    Object(&[old("authorizationUrl", Text), old("tokenUrl", Text), old("refreshUrl", Text), old("scopes", SCOPES)]);

/// Without a scheme's `type`, which SDK 0.3 does not sign.
#[rustfmt::skip]
pub(super) const OLD_CARD: Type = Object(&[
    old("name", Text), old("description", Text), old("version", Text), old("provider", PROVIDER),
    old("url", Text), old("protocolVersion", Text), old("preferredTransport", Text),
    old("additionalInterfaces", List(&Object(&[old("url", Text), old("transport", Text)]))),
    old("documentationUrl", Text), old("iconUrl", Text), old("supportsAuthenticatedExtendedCard", Flag),
    old("capabilities", Object(&[
        old("streaming", Flag), old("pushNotifications", Flag), old("stateTransitionHistory", Flag),
        old("extensions", List(&Object(&[old("uri", Text), DESCRIPTION, old("required", Flag), old("params", Free)]))),
    ])),
    old("securitySchemes", Map(&Object(&[
        DESCRIPTION, old("in", Text), old("name", Text), old("scheme", Text), old("bearerFormat", Text),
        old("oauth2MetadataUrl", Text), old("openIdConnectUrl", Text),
        old("flows", Object(&[
            old("authorizationCode", OLD_FLOW), old("clientCredentials", OLD_FLOW), old("implicit", OLD_FLOW),
            old("password", OLD_FLOW),
        ])),
    ]))),
    OLD_SECURITY, old("defaultInputModes", TEXTS), old("defaultOutputModes", TEXTS),
    old("skills", List(&Object(&[
        old("id", Text), old("name", Text), DESCRIPTION, old("tags", TEXTS), old("examples", TEXTS),
        old("inputModes", TEXTS), old("outputModes", TEXTS), OLD_SECURITY,
    ]))),
]);

impl Type {
    /// Drops nulls and plain members at their default, and unknown members unless `keep_unknown`.
    pub fn normalise(&self, value: &mut Value, keep_unknown: bool) {
        match (self, value) {
            (List(item), Value::Array(items)) => items.iter_mut().for_each(|one| item.normalise(one, keep_unknown)),
            (Map(item), Value::Object(items)) => items.values_mut().for_each(|one| item.normalise(one, keep_unknown)),
            (Object(known) | OneOf(known), Value::Object(members)) => members.retain(|name, member| {
                let Some((_, presence, of)) = known.iter().find(|(known, ..)| known == name) else {
                    return keep_unknown;
                };
                of.normalise(member, keep_unknown);
                !(member.is_null() || (*presence == Plain && (*member == false || is_empty(member))))
            }),
            _ => {}
        }
    }

    /// Holds a normalised value to this type. `place` names it.
    pub fn check(&self, value: &Value, place: &str) -> Result<()> {
        let expected = match (self, value) {
            (Text, Value::String(_)) | (Flag, Value::Bool(_)) | (Free, Value::Object(_)) => return Ok(()),
            (List(item), Value::Array(items)) => {
                return items.iter().enumerate().try_for_each(|(n, one)| item.check(one, &format!("{place}[{n}]")));
            }
            (Map(item), Value::Object(items)) => {
                return items.iter().try_for_each(|(key, one)| item.check(one, &format!("{place}[{}]", quoted(key))));
            }
            (OneOf(known), Value::Object(members)) if members.len() != 1 => {
                let names: Vec<_> = known.iter().map(|(name, ..)| *name).collect();
                &format!("an object with exactly one of {}", names.join(", "))
            }
            (Object(known) | OneOf(known), Value::Object(members)) => {
                if let Some(name) = members.keys().find(|name| !known.iter().any(|(known, ..)| known == name)) {
                    return Err(malformed(format_args!("{place} has {}, which A2A does not define", quoted(name))));
                }
                return known.iter().try_for_each(|(name, presence, of)| match members.get(*name) {
                    Some(member) => of.check(member, &format!("{place}.{name}")),
                    None if *presence == Required => Err(malformed(format_args!("{place}.{name} is missing"))),
                    None => Ok(()),
                });
            }
            (Text, _) => "a string",
            (Flag, _) => "true or false",
            (List(_), _) => "an array",
            _ => "an object",
        };
        Err(malformed(format_args!("{place} must be {expected}")))
    }
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
