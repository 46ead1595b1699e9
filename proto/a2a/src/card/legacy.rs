//! Between a card's 1.0 members and the 0.3 members that say the same.

use serde_json::{Map, Value, json};

use super::{Result, malformed};
use crate::Version;

/// 0.3's `type`, and the member that wraps such a scheme in 1.0.
const SCHEMES: [(&str, &str); 5] = [
    ("apiKey", "apiKeySecurityScheme"),
    ("http", "httpAuthSecurityScheme"),
    ("oauth2", "oauth2SecurityScheme"),
    ("openIdConnect", "openIdConnectSecurityScheme"),
    ("mutualTLS", "mtlsSecurityScheme"),
];

/// Makes a 1.0 card of one in either version or both. It may be ill-typed, before and after.
pub(super) fn upgrade(card: &mut Map<String, Value>) -> Result<()> {
    let [url, transport, version, others, extended] =
        ["url", "preferredTransport", "protocolVersion", "additionalInterfaces", "supportsAuthenticatedExtendedCard"]
            .map(|name| card.remove(name).filter(|value| !value.is_null()));
    let interfaces = card.entry("supportedInterfaces").or_insert(Value::Null);
    if interfaces.is_null() {
        let version = version.unwrap_or(json!("0.3.0"));
        let first = json!({"url": url, "transport": transport.unwrap_or(json!("JSONRPC"))});
        let others = items(others.as_ref()).filter(|other| **other != first);
        let renamed =
            |old: &Value| json!({"url": old["url"], "protocolBinding": old["transport"], "protocolVersion": version});
        *interfaces = [&first].into_iter().chain(others).map(renamed).collect();
    } else if url.is_some_and(|url| !items(Some(interfaces)).any(|interface| interface["url"] == url)) {
        return Err(malformed("url is not among supportedInterfaces; correct it or leave it out"));
    }
    if let Some(Value::Object(capabilities)) = card.get_mut("capabilities") {
        capabilities.remove("stateTransitionHistory");
        if extended == Some(json!(true)) {
            capabilities.entry("extendedAgentCard").or_insert(json!(true));
        }
    }
    for scheme in schemes(card) {
        let Some(kind) = scheme.remove("type") else { continue };
        let known = SCHEMES.iter().find(|(old, _)| kind == *old);
        let (_, wrapper) = known.ok_or_else(|| malformed("a security scheme has a type that A2A does not define"))?;
        let mut flat = std::mem::take(scheme);
        rename(&mut flat, "in", "location");
        let wrapped = flat.remove(*wrapper).unwrap_or(Value::Object(flat));
        scheme.insert((*wrapper).to_owned(), wrapped);
    }
    for_each_secured(card, |owner| {
        let Some(old) = owner.remove("security") else { return };
        let wrap = |requirement: &Value| match requirement.as_object() {
            Some(old) => {
                let lists = old.iter().map(|(name, scopes)| (name, json!({"list": scopes})));
                json!({"schemes": Value::from_iter(lists)})
            }
            None => requirement.clone(),
        };
        let new = old.as_array().map_or(old.clone(), |requirements| requirements.iter().map(wrap).collect());
        owner.entry("securityRequirements").or_insert(new);
    });
    Ok(())
}

/// Adds 0.3's members to a valid 1.0 card, if it has an interface of that version.
pub(super) fn add_old_members(card: &mut Map<String, Value>) {
    let is_old = |interface: &&Value| version_of(interface) == Some(Version::V03);
    let interfaces: Vec<_> = items(card.get("supportedInterfaces")).filter(is_old).cloned().collect();
    let Some(first) = interfaces.first() else { return };
    for (old, new) in
        [("url", "url"), ("preferredTransport", "protocolBinding"), ("protocolVersion", "protocolVersion")]
    {
        card.insert(old.to_owned(), first[new].clone());
    }
    if interfaces.len() > 1 {
        let renamed = |new: &Value| json!({"url": new["url"], "transport": new["protocolBinding"]});
        card.insert("additionalInterfaces".to_owned(), interfaces.iter().map(renamed).collect());
    }
    if card.get("capabilities").is_some_and(|capabilities| capabilities["extendedAgentCard"] == true) {
        card.insert("supportsAuthenticatedExtendedCard".to_owned(), json!(true));
    }
    for scheme in schemes(card) {
        for (kind, wrapper) in SCHEMES {
            let Some(Value::Object(mut flat)) = scheme.get(wrapper).cloned() else { continue };
            rename(&mut flat, "location", "in");
            for flow in flat.get_mut("flows").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
                flow.as_object_mut().map(|flow| flow.entry("scopes").or_insert(json!({})));
            }
            scheme.extend(flat);
            scheme.insert("type".to_owned(), json!(kind));
        }
    }
    for_each_secured(card, |owner| {
        let Some(requirements) = owner.get("securityRequirements") else { return };
        let unwrap = |requirement: &Value| -> Value {
            let schemes = requirement["schemes"].as_object().into_iter().flatten();
            schemes.map(|(name, scopes)| (name, scopes.get("list").cloned().unwrap_or(json!([])))).collect()
        };
        owner.insert("security".to_owned(), items(Some(requirements)).map(unwrap).collect());
    });
}

pub(super) fn version_of(interface: &Value) -> Option<Version> {
    interface["protocolVersion"].as_str().and_then(Version::parse)
}

pub(super) fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
    list.and_then(Value::as_array).into_iter().flatten()
}

fn schemes(card: &mut Map<String, Value>) -> impl Iterator<Item = &mut Map<String, Value>> {
    let schemes = card.get_mut("securitySchemes").and_then(Value::as_object_mut);
    schemes.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut)
}

/// The card and each of its skills.
fn for_each_secured(card: &mut Map<String, Value>, change: impl Fn(&mut Map<String, Value>)) {
    change(card);
    let skills = card.get_mut("skills").and_then(Value::as_array_mut);
    skills.into_iter().flatten().filter_map(Value::as_object_mut).for_each(change);
}

fn rename(members: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = members.remove(from) {
        members.insert(to.to_owned(), value);
    }
}
