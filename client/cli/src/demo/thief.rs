//! Someone on the path, who sees every byte and holds none of the agents' keys.

use ca2ad_client::Agent;
use ca2ad_profile::{
    crypto::{SigningKey, random_id},
    holder::Commitment,
    json, limits,
    message::{Binding, Request},
    offer::Offer,
    text::from_b64u,
};
use serde_json::{Value, json};

use super::failed;
use crate::failure::Result;

/// A new request under the chain of an overheard one. All of it is right but the key that signs the proof.
pub async fn forge(overheard: &[u8], callee: &Agent) -> Result<Vec<u8>> {
    let stolen = Request::extract(&mut json::parse(overheard, limits::MESSAGE_BYTES)?, Binding::A2a)?;
    let stolen = stolen.ok_or_else(|| failed("the overheard request has no chain"))?;
    let offer = Offer::from_bytes(&callee.offer(&random_id()).await?)?;
    let challenge = offer.challenge.ok_or_else(|| failed("the database's offer has no challenge"))?;
    let record_id = random_id();
    let commitment = Commitment {
        audience: offer.channel_key,
        leaf: stolen.chain.leaf(),
        requested_capability: &stolen.requested_capability,
        record_id: &record_id,
        parent_record_hash: stolen.parent_record_hash.as_deref(),
        sealed_payload: None,
        caller_channel_key: None,
    };
    let (proof, _) = commitment.sign(&SigningKey::generate(), &challenge);
    let request =
        Request { record_id, holder_proof: Some(proof.to_wire()), sealed_payload: None, attachment: None, ..stolen };
    let mut message = json!({});
    request.attach_to(&mut message, Binding::A2a)?;
    Ok(json::to_bytes(&message))
}

/// Whether any string of a message holds the text, plainly or in base64.
pub fn can_read(message: &[u8], text: &str) -> Result<bool> {
    Ok(holds(&json::parse(message, limits::MESSAGE_BYTES)?, text))
}

fn holds(value: &Value, text: &str) -> bool {
    match value {
        Value::String(string) => {
            string.contains(text)
                || from_b64u(string).is_some_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
        }
        Value::Array(items) => items.iter().any(|item| holds(item, text)),
        Value::Object(members) => members.values().any(|member| holds(member, text)),
        _ => false,
    }
}
