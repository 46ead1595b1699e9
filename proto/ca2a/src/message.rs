//! cA2A's place in an A2A message (P-1, P-3).

use serde_json::{Map, Value, json};

use crate::{
    Code, Error, Result,
    chain::Chain,
    credential::Credential,
    crypto::{BareDigest, Digest},
    error::ensure,
    extension::{
        self,
        task::{self, Attachment},
    },
    holder::HolderProof,
    json::{self, Members},
    limits,
    offer::Offer,
    possession::Possession,
    sealed,
    text::to_b64u,
};

pub const URI: &str = "https://agentrust-io.com/extensions/ca2a/v0.1";

/// Where any A2A binding keeps metadata.
const METADATA_PLACES: [&str; 4] = ["/metadata", "/message/metadata", "/params/metadata", "/params/message/metadata"];
/// The same for a 0.3 send request that uses its proto's name for the message.
const PROTO_PLACES: [&str; 2] = ["/metadata", "/request/metadata"];

/// How a request travels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    A2a,
    Reference,
    ReferenceAuthenticated,
}

impl Binding {
    /// The largest request. The envelope's format has a limit of its own.
    pub fn max_bytes(self) -> usize {
        match self {
            Self::A2a | Self::Reference => limits::MESSAGE_BYTES,
            Self::ReferenceAuthenticated => limits::REFERENCE_BODY_BYTES,
        }
    }
}

/// A well-formed cA2A request, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Request {
    pub chain: Chain,
    pub requested_capability: String,
    pub record_id: String,
    pub parent_record_hash: Option<String>,
    pub sealed_payload: Option<Vec<u8>>,
    pub caller_offer: Option<Offer>,
    pub caller_possession: Option<Possession>,
    pub holder_proof: Option<HolderProof>,
    pub attachment: Option<Attachment>,
}

impl Request {
    /// Takes the cA2A keys out of a message. `None` means that it has none, and is plain A2A.
    pub fn extract(message: &mut Value, binding: Binding) -> Result<Option<Self>> {
        ensure!(message.is_object(), BadRequest, "the message is not a JSON object");
        let read = metadata_places(message, binding);
        let (mut profile, mut ours) = (Map::new(), Map::new());
        for place in METADATA_PLACES.into_iter().chain(read.iter().copied()) {
            let Some(Value::Object(metadata)) = message.pointer_mut(place) else { continue };
            let found = take_keys(metadata, URI, &mut profile) + take_keys(metadata, extension::URI, &mut ours);
            ensure!(
                found == 0 || read.contains(&place),
                Transport,
                "cA2A keys are at {place}, where this binding does not read them"
            );
        }
        if profile.is_empty() && ours.is_empty() {
            ensure!(!hides_keys(message), Transport, "cA2A keys are misspelt, or in metadata that no binding reads");
            return Ok(None);
        }
        let (mut profile, mut ours) = (Value::Object(profile), Value::Object(ours));
        if binding == Binding::A2a {
            json::restore_integers(&mut profile);
            json::restore_integers(&mut ours);
        }
        Self::read(&profile, ours).map(Some)
    }

    /// Reads the keys in the reference's order, since the first fault decides the code.
    fn read(profile: &Value, ours: Value) -> Result<Self> {
        let keys = Members::of(profile, "cA2A metadata", Code::Transport)?;
        Ok(Self {
            chain: Chain::from_values(keys.array("delegation_chain")?).map_err(malformed("delegation_chain"))?,
            requested_capability: keys.name("requested_capability")?,
            record_id: keys.name("record_id")?,
            parent_record_hash: keys.nullable("parent_record_hash", read_parent_hash)?,
            sealed_payload: keys.unless_null("sealed_payload", read_box)?,
            caller_offer: keys.unless_null("caller_offer", |keys, key| Offer::from_value(keys.value(key)?))?,
            caller_possession: keys
                .unless_null("caller_possession", |keys, key| Possession::from_value(keys.value(key)?))?,
            holder_proof: keys.unless_null("holder_proof", |keys, key| HolderProof::from_value(keys.value(key)?))?,
            attachment: read_attachment(ours)?,
        })
    }

    /// The profile's keys, without their URI.
    pub fn profile_keys(&self) -> Map<String, Value> {
        let keys = [
            ("delegation_chain", Some(json::to_value(&self.chain))),
            ("requested_capability", Some(json!(self.requested_capability))),
            ("record_id", Some(json!(self.record_id))),
            ("parent_record_hash", Some(json!(self.parent_record_hash))),
            ("sealed_payload", self.sealed_payload.as_deref().map(|sealed| to_b64u(sealed).into())),
            ("caller_offer", self.caller_offer.as_ref().map(Offer::to_value)),
            ("caller_possession", self.caller_possession.as_ref().map(json::to_value)),
            ("holder_proof", self.holder_proof.as_ref().map(json::to_value)),
        ];
        keys.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    /// Adds the keys to the innermost metadata of a message that has none of them.
    pub fn attach_to(&self, message: &mut Value, binding: Binding) -> Result<()> {
        ensure!(message.is_object(), BadRequest, "the message is not a JSON object");
        ensure!(matches!(Self::extract(message, binding), Ok(None)), BadRequest, "the message already has cA2A keys");
        let places = metadata_places(message, binding);
        let mut owners = places.iter().rev().filter_map(|place| place.strip_suffix("/metadata"));
        let innermost = owners.find(|owner| message.pointer(owner).is_some_and(Value::is_object));
        let Some(owner) = innermost.and_then(|owner| message.pointer_mut(owner)) else {
            return Err(Code::BadRequest.error("the message has no place for metadata"));
        };
        ensure!(
            owner["metadata"].is_null() || owner["metadata"].is_object(),
            BadRequest,
            "the message's metadata is not an object"
        );
        if owner.get("parts").is_some() || (binding == Binding::A2a && owner["content"].is_array()) {
            let uris = [Some(URI), self.attachment.as_ref().map(|_| extension::URI)];
            list_extensions(&mut owner["extensions"], uris.into_iter().flatten())?;
        }
        let metadata = &mut owner["metadata"];
        for (name, value) in self.profile_keys() {
            metadata[format!("{URI}/{name}")] = value;
        }
        if let Some(attachment) = &self.attachment {
            metadata[format!("{}/trace_record", extension::URI)] = attachment.trace_record.clone();
            if let Some(onward) = &attachment.onward_credential {
                metadata[format!("{}/onward_credential", extension::URI)] = json::to_value(onward);
            }
            if let Some(size) = attachment.held_size {
                metadata[format!("{}/held_size", extension::URI)] = size.into();
            }
        }
        Ok(())
    }
}

/// Whether a message has A2A parts, in the shape of any version. No proof covers them.
pub fn has_parts(message: &Value) -> bool {
    let holders =
        [message, &message["message"], &message["request"], &message["params"], &message["params"]["message"]];
    holders
        .iter()
        .flat_map(|holder| [&holder["parts"], &holder["content"]])
        .any(|parts| !parts.is_null() && !parts.as_array().is_some_and(Vec::is_empty))
}

/// The places that count for this message, outermost first. An inner key overrides an outer one.
fn metadata_places(message: &Value, binding: Binding) -> &'static [&'static str] {
    match binding {
        _ if message["params"].is_object() => &METADATA_PLACES[2..],
        Binding::A2a if message["message"].is_null() && message["request"]["content"].is_array() => &PROTO_PLACES,
        Binding::A2a => &METADATA_PLACES[..2],
        Binding::Reference | Binding::ReferenceAuthenticated => &METADATA_PLACES[..1],
    }
}

/// Whether any metadata, in any case, has what a backend could take for a cA2A key. A part's data is only content.
fn hides_keys(value: &Value) -> bool {
    let is_ours = |key: &String| {
        [URI, extension::URI].iter().any(|uri| {
            let halves = key.trim_start().split_at_checked(uri.len());
            halves.is_some_and(|(start, rest)| start.eq_ignore_ascii_case(uri) && rest.starts_with('/'))
        })
    };
    match value {
        Value::Array(items) => items.iter().any(hides_keys),
        Value::Object(members) => members.iter().any(|(name, member)| match member {
            Value::Object(metadata) if name.eq_ignore_ascii_case("metadata") => metadata.keys().any(is_ours),
            _ => name != "data" && hides_keys(member),
        }),
        _ => false,
    }
}

/// Moves the keys under `uri` to `taken`, and counts them.
fn take_keys(metadata: &mut Map<String, Value>, uri: &str, taken: &mut Map<String, Value>) -> usize {
    let before = metadata.len();
    metadata.retain(|key, value| {
        let name = key.strip_prefix(uri).and_then(|rest| rest.strip_prefix('/'));
        name.map(|name| taken.insert(name.to_owned(), value.take())).is_none()
    });
    before - metadata.len()
}

fn read_parent_hash(keys: Members<'_>, key: &str) -> Result<String> {
    let text = keys.text(key)?;
    if text.parse::<BareDigest>().is_err() && text.parse::<Digest>().is_err() {
        return Err(keys.fault(key, "is not a SHA-256 hash in lower-case hex"));
    }
    Ok(text.to_owned())
}

fn read_box(keys: Members<'_>, key: &str) -> Result<Vec<u8>> {
    let sealed = keys.b64u(key)?;
    let overhead = if sealed.first() == Some(&task::FIRST_BYTE) { task::OVERHEAD } else { sealed::OVERHEAD };
    if sealed.len() > limits::PAYLOAD_BYTES + overhead {
        return Err(keys.fault(key, format_args!("holds more than the limit of {} bytes", limits::PAYLOAD_BYTES)));
    }
    Ok(sealed)
}

fn read_attachment(mut ours: Value) -> Result<Option<Attachment>> {
    if ours.as_object().is_some_and(Map::is_empty) {
        return Ok(None);
    }
    let keys = Members::of(&ours, extension::URI, Code::Transport)?;
    keys.object("trace_record")?;
    let onward_credential = keys
        .optional("onward_credential", |keys, key| Credential::from_value(keys.value(key)?).map_err(malformed(key)))?;
    let held_size = keys.optional("held_size", Members::unsigned)?;
    Ok(Some(Attachment { trace_record: ours["trace_record"].take(), onward_credential, held_size }))
}

fn list_extensions<'a>(extensions: &mut Value, uris: impl Iterator<Item = &'a str>) -> Result<()> {
    if extensions.is_null() {
        *extensions = json!([]);
    }
    let listed =
        extensions.as_array_mut().ok_or_else(|| Code::BadRequest.error("the message's extensions are not an array"))?;
    for uri in uris {
        if !listed.iter().any(|known| known == uri) {
            listed.push(uri.into());
        }
    }
    Ok(())
}

fn malformed(key: &str) -> impl Fn(Error) -> Error {
    move |error| error.recode(Code::Transport).context(key)
}
