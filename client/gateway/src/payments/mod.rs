//! AP2, for an agent whose daemon has payments. The gateway only notices what could be a mandate, and the daemon judges
//! it. So a message with no such part costs no question.

mod carts;
mod replies;

use std::collections::HashSet;

use ca2ad_a2a::{
    errors::{Error, Kind},
    message,
    negotiation::VERSION_HEADER,
};
use ca2ad_ap2::binding::DataKey;
use ca2ad_client::{
    Agent,
    payments::{Checked, Mandate, MandateStatus, Refusal, Request},
};
use ca2ad_profile::{json, limits};
pub use carts::SignedCarts;
pub use replies::check_reply;
use serde_json::{Value, json};

use crate::{
    attached,
    exchange::{Exchange, Sender},
    gateway::{Gateway, daemon_failed, refused_by_daemon},
};

/// The daemon's acceptance is final, so nothing may refuse the request after this.
pub async fn check_request(exchange: &mut Exchange) -> Result<(), Error> {
    let Exchange { gateway, request, sender, .. } = &*exchange;
    if request.asks_for_push() && daemon_with_payments(gateway).await?.is_some() {
        return Err(Kind::PushNotSupported.error("a push notification could carry a mandate that nothing checked"));
    }
    if !request.operation.sends() {
        return Ok(());
    }
    let contents = message::read(request.params(), request.dialect.shape(), message::Kind::SendParams)?;
    let parts: Vec<_> = contents.data_parts().filter(|data| mandate_key(data).is_some()).collect();
    if parts.is_empty() {
        return Ok(());
    }
    let Some(daemon) = daemon_with_payments(gateway).await? else { return Ok(()) };
    let headers = a2a_headers(exchange);
    // The message alone, since members beside it could pass for another envelope.
    let alone = || json::to_bytes(&json!({"message": request.params()["message"]}));
    let question = match sender {
        Sender::Caller(admission) => {
            Request::new(admission.payload.clone().unwrap_or_default(), headers).admission(admission)
        }
        Sender::Plain(Some(peer)) => Request::new(alone(), headers).client_certificate(&peer.certificate),
        Sender::Plain(None) => Request::new(alone(), headers),
    };
    let checked = daemon.check_request(question).await.map_err(daemon_failed)?.map_err(refused)?;
    // The daemon read a sealed payload as it came, and the agent gets it respelt.
    if !are_the_same(&parts, &checked.mandates) {
        return Err(Kind::InvalidParams.error("a request with mandates must spell its fields as A2A does"));
    }
    exchange.request.params_mut()["message"]["metadata"][attached::MANDATES_KEY] = told(checked);
    Ok(())
}

fn are_the_same(parts: &[&Value], mandates: &[Mandate]) -> bool {
    let part_of =
        |mandate: &Mandate| json!({&mandate.data_key: json::parse(&mandate.body, limits::MESSAGE_BYTES).ok()});
    let checked: HashSet<_> = mandates.iter().map(|mandate| json::canonical_of(&part_of(mandate))).collect();
    checked == parts.iter().map(json::canonical_of).collect()
}

/// Asked each time, so that a reload of the daemon counts at once.
async fn daemon_with_payments(gateway: &Gateway) -> Result<Option<&Agent>, Error> {
    let daemon = gateway.daemon().await?;
    match daemon.describe_payments().await {
        Ok(_) => Ok(Some(daemon)),
        Err(error) if error.code() == "CONFIG_ERROR" => Ok(None),
        Err(error) => Err(daemon_failed(error)),
    }
}

/// The first key of a data part that an agent could take for a mandate's.
fn mandate_key(data: &Value) -> Option<&str> {
    data.as_object()?.keys().map(String::as_str).find(|key| DataKey::is_resembled_by(key))
}

/// As the agent gets them. Those of a sealed call hold its inner version, and what its outer request activated.
fn a2a_headers(exchange: &Exchange) -> Vec<(&str, &[u8])> {
    let passed = exchange.passed.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    passed.chain([(VERSION_HEADER, exchange.request.dialect.version.name().as_bytes())]).collect()
}

fn refused(Refusal { code, a2a_error, receipts, .. }: Refusal) -> Error {
    let receipt = |key: DataKey| receipts.iter().find(|(name, _)| name == key.name()).map(|(_, receipt)| receipt);
    let metadata = match (receipt(DataKey::PaymentSdJwt), receipt(DataKey::CheckoutSdJwt)) {
        (Some(payment), Some(checkout)) => json!({"receipt": payment, "checkout_receipt": checkout}),
        (Some(only), None) | (None, Some(only)) => json!({"receipt": only}),
        (None, None) => json!({}),
    };
    refused_by_daemon(a2a_error).with_info(ca2ad_api::ERROR_DOMAIN, &code, metadata)
}

fn told(checked: Checked) -> Value {
    let mandates: Vec<_> = checked.mandates.into_iter().map(told_of).collect();
    json!({"peer_name": checked.peer_name, "covered": checked.covered, "mandates": mandates})
}

/// Amounts are text, since a protobuf `Struct` would make them floats.
fn told_of(mandate: Mandate) -> Value {
    let status = match mandate.status {
        MandateStatus::Accepted => "accepted",
        MandateStatus::Verified => "verified",
        _ => "unsigned",
    };
    let amount =
        mandate.amount.map(|money| json!({"minor_units": money.minor_units.to_string(), "currency": money.currency}));
    let mut told = json!({"data_key": mandate.data_key, "status": status, "id": mandate.id, "amount": amount});
    if mandate.content != mandate.body {
        told["content"] = json::parse(&mandate.content, limits::MESSAGE_BYTES).unwrap_or_default();
    }
    told
}
