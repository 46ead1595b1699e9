//! The envelope that documents, requests and heartbeats share: `version`, `signer` and `signature` beside a body's own members.

use ca2ad_profile::{
    crypto::{PublicKey, Signature, SigningKey},
    json,
    text::{quoted, without_bom},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Cause, Refusal, Result, refusal::ensure};

/// A new optional member needs no new version, because a node refuses a member that it does not know.
pub const VERSION: u64 = 1;

/// A stranger's text is parsed before its signature fails, and an object takes a hundred times its size in memory.
const MAX_BRACKETS: usize = 20_000;

#[derive(Deserialize)]
struct Envelope {
    signer: PublicKey,
    signature: Signature,
}

pub fn sign(tag: &str, body: &impl Serialize, key: &SigningKey) -> Value {
    let mut signed = json::to_value(body);
    signed["version"] = VERSION.into();
    signed["signer"] = json::to_value(&key.public());
    signed["signature"] = json::to_value(&key.sign(&json::tagged(tag, &signed)));
    signed
}

pub fn parse(bytes: &[u8], max_bytes: usize) -> Result<Value> {
    let brackets = bytes.iter().filter(|byte| matches!(byte, b'{' | b'[')).count();
    ensure!(brackets <= MAX_BRACKETS, Invalid, "it has more than {MAX_BRACKETS} opening brackets and braces");
    json::parse(without_bom(bytes), max_bytes).map_err(|error| Cause::Invalid.because(error.message))
}

/// Reads the body only once the pinned key's signature has verified.
pub fn verify<T: Serialize + DeserializeOwned>(tag: &str, signed: &Value, pinned: PublicKey) -> Result<T> {
    check_version(signed)?;
    let Envelope { signer, signature } = Envelope::deserialize(signed).map_err(malformed)?;
    ensure!(signer == pinned, WrongKey, "its signer is {signer}, and the administrator is {pinned}");
    let mut rest = signed.clone();
    remove(&mut rest, &["signature"]);
    json::canonical(&rest).map_err(|error| Cause::Invalid.because(error.message))?;
    ensure!(pinned.verifies(&json::tagged(tag, &rest), &signature), WrongKey, "its signature does not verify");

    remove(&mut rest, &["version", "signer"]);
    let body = T::deserialize(&rest).map_err(malformed)?;
    ensure!(json::to_value(&body) == rest, Invalid, "a member is unknown, or is null, false or empty and not left out");
    Ok(body)
}

pub fn check_version(value: &Value) -> Result<()> {
    let version = value["version"].as_u64().ok_or_else(|| Cause::Invalid.because("it has no version"))?;
    ensure!(version == VERSION, UnknownVersion, "it has version {version}, and this release reads version {VERSION}");
    Ok(())
}

pub fn malformed(cause: serde_json::Error) -> Refusal {
    Cause::Invalid.because(format_args!("it is malformed: {}", quoted(&cause.to_string())))
}

fn remove(object: &mut Value, names: &[&str]) {
    if let Some(members) = object.as_object_mut() {
        members.retain(|name, _| !names.contains(&name.as_str()));
    }
}
