//! `ca2a-gateway` and `ca2actl call`, between real daemons and an agent that records what reaches it.

mod agent;
mod calls;
mod command;
mod config;
mod formats;
mod http;
mod input;
mod limits;
mod logs;
#[expect(dead_code, unused_imports, reason = "only its mandates are needed here")]
#[path = "../payments/market.rs"]
mod market;
mod payments;
mod plain;
mod reference;
mod sources;
mod tasks;
mod tls;
mod world;

use ca2ad_a2a::{Version, routes::Dialect, sealed};
use serde_json::{Value, json};

const SECRET: &str = "the tide turns at 06:12";
const CALLER_KEY: &str = "urn:ca2ad:a2a:v1/caller";

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

/// A 1.0 message, with more members.
fn message(text: &str, more: Value) -> Value {
    let mut message = sealed::user_message(Dialect::json_rpc(Version::V1), text.as_bytes());
    message.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    message
}

fn send(text: &str, more: Value) -> Value {
    rpc("SendMessage", json!({"message": message(text, more)}))
}

fn stream(text: &str) -> Value {
    rpc("SendStreamingMessage", json!({"message": message(text, json!({}))}))
}

/// The JSON-RPC code of a response that must be an error.
#[track_caller]
fn code(response: &Value) -> i64 {
    response["error"]["code"].as_i64().unwrap_or_else(|| panic!("not an error: {response}"))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
