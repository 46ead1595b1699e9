//! Fixed keys, and signatures on whatever the fuzzer made, so that it reaches the checks behind them.

use std::sync::LazyLock;

use ca2ad_profile::{
    crypto::{ChannelSecret, PublicKey, SecretKey, SigningKey},
    extension::identity::LogId,
    json,
    text::to_b64u,
};
use serde_json::Value;

pub const LOG: LogId = LogId([0xab; 16]);

pub static KEYS: LazyLock<[SigningKey; 4]> = LazyLock::new(|| [1, 2, 3, 4].map(|n| SigningKey::from_seed(&secret(n))));
pub static CHANNELS: LazyLock<[ChannelSecret; 2]> = LazyLock::new(|| [5, 6].map(|n| ChannelSecret::new(secret(n))));

pub fn secret(byte: u8) -> SecretKey {
    SecretKey::from_slice(&[byte; 32]).unwrap()
}

pub fn key_of(public: PublicKey) -> Option<&'static SigningKey> {
    KEYS.iter().find(|key| key.public() == public)
}

/// Fills each empty `signature` of a credential, a revocation, a TRACE record or what an administrator signs.
pub fn sign_all(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sign_all),
        Value::Object(members) => members.values_mut().for_each(sign_all),
        _ => {}
    }
    if value["signature"] != "" {
        return;
    }
    let mut body = value.clone();
    body.as_object_mut().unwrap().remove("signature");
    for key in KEYS.iter() {
        let name = json::to_value(&key.public());
        if body["issuer"] == name || body["revoker"] == name {
            value["signature"] = json::to_value(&key.sign(&json::canonical_of(&body)));
        } else if body["signer"] == name {
            let tag = match (&body["sealed"], &body["latest"]) {
                (Value::Null, Value::Null) => "ca2ad/administration/v1",
                (Value::Null, _) => "ca2ad/heartbeat/v1",
                _ => "ca2ad/admin-request/v1",
            };
            value["signature"] = json::to_value(&key.sign(&json::tagged(tag, &body)));
        } else if body["cnf"]["jwk"]["x"] == to_b64u(&key.public().0) {
            value["signature"] = to_b64u(&key.sign(&json::canonical_of(&body)).0).into();
        }
    }
}

/// The input as JSON, after [`sign_all`].
pub fn signed(bytes: &[u8]) -> Option<Value> {
    let mut value = crate::parse(bytes)?;
    sign_all(&mut value);
    Some(value)
}
