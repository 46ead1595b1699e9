//! A2A's messages, negotiation and cards, against results of the official SDKs.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use ca2ad_a2a::{
    Fault, FaultKind, Version,
    card::{self, Form, PinnedKey, Problem},
    message::{self, Kind},
    negotiation::Declared,
};
use ca2ad_profile::{crypto::Digest, json, limits, text::to_b64u};
use serde_json::{Value, json};

use crate::{case::Case, suite};

type Judge = fn(&Case) -> Result<Value>;

const FILES: [(&str, Judge); 3] = [("messages", read_message), ("negotiation", negotiate), ("cards", verify_card)];

pub fn run(vectors: &Path) -> usize {
    suite::run_files(vectors, "a2a", &FILES.map(|(name, _)| name), |file, case| {
        let (_, judge) = FILES.iter().find(|(name, _)| *name == file).context("the file is unknown")?;
        compare(case, &judge(case)?)
    })
}

/// Whatever the case expects must be among our findings. Numbers compare by value.
fn compare(case: &Case, ours: &Value) -> Result<()> {
    for (key, expected) in case.inner("expected")?.0.iter().filter(|(key, _)| *key != "why") {
        let as_set =
            |list: &Value| list.as_array().map(|items| BTreeSet::from_iter(items.iter().map(Value::to_string)));
        let is_same = match key.as_str() {
            "unsigned" => as_set(expected) == as_set(&ours[key]),
            _ => json::canonical_of(expected) == json::canonical_of(&ours[key]),
        };
        ensure!(is_same, "{key:?}: expected {expected}, but we give {} ({})", ours[key], ours["why"]);
    }
    let unsigned = ours["unsigned"].as_array().filter(|members| !members.is_empty());
    ensure!(unsigned.is_none() || case.value("expected")?.get("unsigned").is_some(), "we find {unsigned:?} unsigned");
    Ok(())
}

fn read_message(case: &Case) -> Result<Value> {
    let input = case.inner("input")?;
    let version = Version::parse(input.get("version")?).context("the version is unknown")?;
    let kind = match input.get("type")? {
        "Message" => Kind::Message,
        "SendMessageRequest" => Kind::SendParams,
        "Artifact" => Kind::Artifact,
        "Task" => Kind::Task,
        "StreamResponse" | "SendMessageResponse" => Kind::StreamItem,
        other => bail!("the type {other:?} is unknown"),
    };
    let parse =
        |bytes: &[u8]| json::parse(bytes, limits::MESSAGE_BYTES).map_err(|cause| FaultKind::Parse.because(cause));
    let (body, shape) = match input.get("encoding")? {
        "json" => (parse(&json::to_bytes(input.value("body")?)), version.rpc_shape()),
        "json_text" => (parse(input.get::<&str>("body")?.as_bytes()), version.rpc_shape()),
        "protojson" => (parse(&json::to_bytes(input.value("body")?)), version.rest_shape()),
        "protobuf_base64" if version == Version::V1 => {
            (message::from_protobuf(&STANDARD.decode(input.get::<&str>("body")?)?, kind), version.rest_shape())
        }
        other => bail!("the encoding {other:?} is unknown for {version}"),
    };
    let found = body.and_then(|body| {
        let contents = message::read(&body, shape, kind)?;
        let cart = contents.data_parts().find_map(|data| data.get("ap2.mandates.CartMandate"));
        Ok(json!({
            "verdict": "accept",
            "reason": "ok",
            "data_parts": Vec::from_iter(contents.data_parts()),
            "metadata": contents.metadata.first(),
            "cart_hash": cart.map(|cart| to_b64u(&Digest::of(&json::canonical_of(&cart["contents"])).0)),
        }))
    });
    Ok(found.unwrap_or_else(rejected))
}

fn negotiate(case: &Case) -> Result<Value> {
    let input = case.inner("input")?;
    let offered: Vec<_> = input.get::<Vec<&str>>("versions")?.into_iter().map(Version::parse).collect();
    ensure!(offered.contains(&Some(Version::V1)) && offered.contains(&Some(Version::V03)), "we always offer both");
    let declared: Vec<_> = input.get::<Vec<Value>>("declared")?.iter().map(Declared::of_entry).collect();
    let headers: Vec<(String, String)> = input.get("headers")?;
    Ok(match message::check_send(&headers, &declared, &json::to_bytes(input.value("body")?), None) {
        (_, Some(fault)) => rejected(fault),
        (negotiated, None) => {
            json!({"verdict": "accept", "reason": "ok", "activated": negotiated.context("no result")?.activated})
        }
    })
}

fn rejected(fault: Fault) -> Value {
    let reason = match fault.kind {
        FaultKind::ExtensionSupportRequired => "extension_required",
        FaultKind::VersionNotSupported => "version",
        _ => "malformed",
    };
    json!({
        "verdict": "reject",
        "reason": reason,
        "why": fault.message,
        "jsonrpc_code": fault.kind.code(),
        "http_status": fault.kind.http_status(),
        "error_info_reason": fault.kind.reason(),
    })
}

fn verify_card(case: &Case) -> Result<Value> {
    let keys = PinnedKey::from_file(&json::to_bytes(case.inner("keys")?.value("card")?))?;
    let mut card = case.inner("input")?.value("card")?.clone();
    let error = match card::verify(&json::to_bytes(&card), &keys) {
        Ok(verified) => {
            card.as_object_mut().and_then(|members| members.remove("signatures"));
            let differs = Form::payloads(&card).iter().any(|(form, _)| *form == Form::Sdk1);
            return Ok(json!({
                "verdict": "accept",
                "reason": "ok",
                "form": if verified.form == Form::Text && !differs { "any" } else { verified.form.name() },
                "signed_payload": String::from_utf8(verified.payload)?,
                "unsigned": verified.unsigned_members,
            }));
        }
        Err(error) => error,
    };
    let reason = match error.problem {
        Problem::Malformed => "malformed",
        Problem::NoSignature => "no_signature",
        Problem::Algorithm => "algorithm",
        Problem::UntrustedKey => "untrusted_key",
        Problem::BadSignature => "bad_signature",
    };
    Ok(json!({"verdict": "reject", "reason": reason, "why": error.message}))
}
