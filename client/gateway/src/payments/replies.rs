//! Mandates on their way out. One that may not leave is withheld and the rest goes on, since a task keeps its old carts,
//! and an error in their place would hide an order that was paid.

use ca2ad_a2a::errors::Error;
use ca2ad_ap2::binding::DataKey;
use ca2ad_client::Agent;
use ca2ad_profile::json;
use serde_json::{Value, json};

use super::{a2a_headers, daemon_with_payments, mandate_key};
use crate::{
    backend::Reply,
    calls,
    exchange::{Exchange, Sender},
    fields,
    gateway::daemon_failed,
};

const WITHHELD_KEY: &str = "urn:ca2ad:a2a:v1/withheld";
/// What the daemon says of a cart with no signature, or with a placeholder for one.
const UNSIGNED: [&str; 2] = ["AP2_MISSING_AUTHORIZATION", "AP2_MALFORMED"];

struct Part<'a> {
    data: &'a mut Value,
    is_history: bool,
}

pub async fn check_reply(exchange: &Exchange, reply: &mut Reply) -> Result<(), Error> {
    let mut parts = Vec::new();
    reply.outcome.iter_mut().for_each(|result| find_parts(result, false, &mut parts));
    if parts.is_empty() {
        return Ok(());
    }
    let Some(daemon) = daemon_with_payments(&exchange.gateway).await? else { return Ok(()) };
    reply.received = None;
    for Part { data, is_history } in parts {
        let Err((code, message)) = judge(exchange, daemon, data, is_history).await? else { continue };
        if !is_history {
            tracing::warn!(call = calls::current(), code, "a mandate in the agent's reply was withheld");
        }
        *data = json!({WITHHELD_KEY: {"data_key": mandate_key(data), "code": code, "message": message}});
    }
    Ok(())
}

/// Signs an unsigned cart if it may. The inner error is the code and the cause of a refusal.
async fn judge(
    exchange: &Exchange,
    daemon: &Agent,
    data: &mut Value,
    is_history: bool,
) -> Result<Result<(), (String, String)>, Error> {
    let check = |data: &Value| daemon.check_reply_part(json::to_bytes(data), a2a_headers(exchange));
    let mut verdict = check(data).await.map_err(daemon_failed)?;
    let (gateway, key) = (&exchange.gateway, DataKey::Cart.name());
    let audiences = &gateway.config.sign_carts_for;
    let is_unsigned = verdict.as_ref().is_err_and(|refusal| UNSIGNED.contains(&&*refusal.code));
    if is_unsigned && !audiences.is_empty() && is_peer(&exchange.sender) && data[key].is_object() {
        // A history holds the callers' words too, so nothing new is signed there.
        let signer = (!is_history).then_some((daemon, &audiences[..]));
        match gateway.carts.signed(&data[key]["contents"], signer).await {
            Ok(Some(cart)) => {
                data[key] = cart;
                verdict = check(data).await.map_err(daemon_failed)?;
            }
            Ok(None) => {}
            Err(error) if error.code().starts_with("AP2_") => {
                return Ok(Err((error.code().to_owned(), error.to_string())));
            }
            Err(error) => return Err(daemon_failed(error)),
        }
    }
    Ok(verdict.map_err(|refusal| (refusal.code, refusal.message)))
}

/// A stranger could not pay, and must not fill the ledger with offers.
fn is_peer(sender: &Sender) -> bool {
    match sender {
        Sender::Caller(admission) => admission.peer_name.is_some(),
        Sender::Plain(peer) => peer.is_some(),
    }
}

/// In any shape and spelling, and whether or not the reply is valid A2A.
fn find_parts<'a>(value: &'a mut Value, is_history: bool, found: &mut Vec<Part<'a>>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| find_parts(item, is_history, found)),
        Value::Object(members) => {
            for (key, member) in members {
                if fields::spells(key, "data") {
                    // The 0.3 proto has one `data` inside another.
                    let data = if mandate_key(member).is_some() { Some(member) } else { member.get_mut("data") };
                    found.extend(data.filter(|data| mandate_key(data).is_some()).map(|data| Part { data, is_history }));
                } else if !fields::spells(key, "metadata") {
                    find_parts(member, is_history || fields::spells(key, "history"), found);
                }
            }
        }
        _ => {}
    }
}
