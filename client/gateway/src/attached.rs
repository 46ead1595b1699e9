//! What the gateway tells the agent about a sender, which nobody else may say.

use ca2ad_client::Admission;
use ca2ad_profile::{extension, json, message};
use hyper::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use crate::{fields, request::Request};

pub const HEADER_PREFIX: &str = "ca2a-";
pub const CALLER_KEY: &str = "urn:ca2ad:a2a:v1/caller";
pub const MANDATES_KEY: &str = "urn:ca2ad:a2a:v1/mandates";
const PEER_KEY: &str = "urn:ca2ad:a2a:v1/peer";

/// The holder of a TLS client certificate that the daemon's config names.
pub struct Peer {
    pub name: String,
    pub certificate: String,
}

pub fn attach_caller(request: &mut Request, headers: &mut HeaderMap, admission: &Admission, skill: Option<&str>) {
    let mut caller = json!({
        "subject": admission.caller,
        "capability": admission.capability,
        "effective_scope": admission.effective_scope,
        "assurance": admission.caller_assurance.to_string(),
        "root": admission.root,
        "call_id": admission.call_id,
        "admission": admission.handle(),
    });
    for (name, value) in [("skill", skill), ("peer_name", admission.peer_name.as_deref())] {
        if let Some(value) = value {
            caller[name] = value.into();
        }
    }
    attach(request, headers, "ca2a-caller", CALLER_KEY, caller);
}

pub fn attach_peer(request: &mut Request, headers: &mut HeaderMap, Peer { name, certificate }: &Peer) {
    attach(request, headers, "ca2a-peer", PEER_KEY, json!({"name": name, "certificate": certificate}));
}

fn attach(request: &mut Request, headers: &mut HeaderMap, header: &'static str, key: &str, value: Value) {
    let text = HeaderValue::try_from(json::to_ascii(&serde_json::to_string(&value).expect("a value is JSON")))
        .expect("escaped JSON is printable ASCII");
    headers.insert(header, text);
    if request.operation.sends() {
        request.params_mut()["message"]["metadata"][key] = value;
    }
}

/// Whether a send is meant as a cA2A call. What we attach is no sign of that, since an agent's history repeats it.
pub fn has_call_keys(params: &Value) -> bool {
    fields::metadata_keys(params)
        .into_iter()
        .any(|key| is_reserved(key) && ![CALLER_KEY, PEER_KEY, MANDATES_KEY].contains(&key))
}

pub fn has_reserved_keys(value: &Value) -> bool {
    fields::metadata_keys(value).into_iter().any(is_reserved)
}

/// Removes every key under either URI from all the metadata in a value.
pub fn strip(value: &mut Value) {
    fields::visit_mut(value, &mut |name, member| {
        if let Some(metadata) = member.as_object_mut().filter(|_| fields::spells(name, "metadata")) {
            metadata.retain(|key, _| !is_reserved(key));
        }
    });
}

/// Removes what the agent was told of a sender's mandates, and says whether there was any.
pub fn strip_mandates(value: &mut Value) -> bool {
    let mut was_there = false;
    fields::visit_mut(value, &mut |name, member| {
        if let Some(metadata) = member.as_object_mut().filter(|_| fields::spells(name, "metadata")) {
            was_there |= metadata.remove(MANDATES_KEY).is_some();
        }
    });
    was_there
}

fn is_reserved(key: &str) -> bool {
    [message::URI, extension::URI].iter().any(|uri| {
        let mut letters = fields::folded(key.trim_start());
        uri.chars().all(|letter| letters.next() == Some(letter)) && letters.next().is_none_or(|next| next == '/')
    })
}
