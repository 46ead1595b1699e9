//! What `call` prints: its steps on standard error and the reply on standard output, or one JSON object.

use std::fmt::Display;

use ca2ad_a2a::{errors::Error, routes::Binding, sealed::content_of};
use ca2ad_client::{Call, Evidence, Peer, Refusal};
use ca2ad_profile::{json, limits, text::quoted};
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    output::{self, Output},
    show::{DIM, GREEN, RED, clean, clean_lines, paint, short},
};

pub struct Report {
    out: Output,
    json: Value,
    /// Kept only for JSON, so that a long stream of text needs no memory.
    results: Vec<Value>,
}

impl Report {
    pub fn new(out: Output) -> Self {
        Self { out, json: json!({"card": null}), results: Vec::new() }
    }

    pub fn step(&self, name: &str, text: impl Display) {
        if !self.out.json {
            output::note(format_args!("{} {text}", paint(DIM, format_args!("{name:<10}"))));
        }
    }

    pub fn card(&mut self, card: &Value, is_verified: bool) {
        let standing = if is_verified {
            "signed by the peer's pinned key"
        } else {
            "not verified, since the config pins no key for it"
        };
        self.step("card", format_args!("{}, {standing}", quoted(card["name"].as_str().unwrap_or_default())));
        self.json["card"] = json!({"name": card["name"], "verified": is_verified});
    }

    pub fn appraised(&mut self, name: &str, peer: &Peer) {
        let identity = peer.identity.as_ref();
        let who = match identity {
            Some(identity) if identity.pinned => {
                format!("the pinned key {} signed the offer", short(&identity.identity_key))
            }
            Some(identity) => format!("the key {} signed the offer, and is not pinned", short(&identity.identity_key)),
            None => "the offer is unsigned, so it could be anyone's".to_owned(),
        };
        let running = peer.measurement.as_ref().map(|measurement| format!(" running {}", clean(measurement)));
        let (platform, running) = (clean(&peer.platform), running.unwrap_or_default());
        self.step(
            "appraisal",
            format_args!("{} has {} assurance ({platform}{running}); {who}", quoted(name), peer.assurance),
        );
        self.json["peer"] = json!({
            "name": name,
            "assurance": peer.assurance.to_string(),
            "platform": peer.platform,
            "measurement": peer.measurement,
            "identity": identity.map(|identity| &identity.identity_key),
            "pinned": identity.is_some_and(|identity| identity.pinned),
        });
    }

    pub fn prepared(&mut self, call: &Call, capability: &str) {
        let (id, entry) = (short(&call.call_id), call.entry_index);
        self.step(
            "prepare",
            format_args!("sealed the request, proved {}, and recorded call {id} as entry {entry}", quoted(capability)),
        );
        self.json["call_id"] = call.call_id.as_str().into();
    }

    pub fn accepted(&mut self, evidence: &Evidence) {
        self.verdict(paint(GREEN, "accepted"), evidence);
        self.json["accepted"] = true.into();
    }

    pub fn refused(&mut self, refusal: Refusal) -> Failure {
        self.verdict(paint(RED, "refused"), &refusal.evidence);
        let doubt = if refusal.evidence.authenticated { "" } else { " (not authenticated)" };
        Failure::new(&refusal.code, format_args!("the peer refused{doubt}: {}", refusal.message))
    }

    fn verdict(&mut self, word: String, evidence: &Evidence) {
        let standing =
            if evidence.authenticated { "authenticated" } else { "not authenticated: anyone on the path could say so" };
        self.step("verdict", format_args!("{word}, {standing}"));
        let receipt = if evidence.receipt.is_some() { "proves the decision is in the peer's ledger" } else { "none" };
        self.step("receipt", format_args!("{receipt}; the outcome is our entry {}", evidence.entry_index));
        self.json["authenticated"] = evidence.authenticated.into();
        evidence.alarm.iter().for_each(|alarm| crate::output::warn(crate::show::clean(alarm)));
        self.json["alarm"] = evidence.alarm.clone().into();
        self.json["receipt"] = evidence.receipt.as_deref().and_then(parse).into();
        self.json["record"] = evidence.record.as_ref().and_then(|record| parse(&record.json)).into();
        self.json["entry_index"] = evidence.entry_index.into();
    }

    /// One opened JSON-RPC response.
    pub fn reply(&mut self, reply: &[u8]) -> Result<()> {
        let mut response = parse(reply).filter(Value::is_object).unwrap_or_default();
        if let Some(error) = Error::read(Binding::JsonRpc, 200, &response) {
            let mut details = response["error"]["data"].as_array().into_iter().flatten();
            let ours = details.find(|detail| detail["domain"] == ca2ad_api::ERROR_DOMAIN).unwrap_or(&Value::Null);
            let code = ours["reason"].as_str().filter(|code| code.starts_with("AP2_")).unwrap_or(error.reason());
            // Only this frees what the payment reserved.
            let receipt = ours["metadata"]["receipt"].as_str().map(|jwt| format!("; its Error receipt is {jwt}"));
            let receipt = receipt.unwrap_or_default();
            return Err(Failure::new(code, format_args!("the agent answered {}: {error}{receipt}", error.code)));
        }
        let result = response.get_mut("result").map(Value::take);
        let result =
            result.ok_or_else(|| Failure::new("INVALID_AGENT_RESPONSE", "the reply is not a JSON-RPC response"))?;
        self.show(content_of(&result))?;
        if self.out.json {
            self.results.push(result);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.json["results"] = self.results.into();
        if self.out.json { self.out.print("", &self.json) } else { Ok(()) }
    }

    fn show(&self, content: &Value) -> Result<()> {
        let named = [("task", &content["id"]), ("task", &content["taskId"]), ("context", &content["contextId"])];
        let mut facts: Vec<_> =
            named.iter().filter_map(|(name, id)| Some(format!("{name} {}", clean(id.as_str()?)))).collect();
        let state = content["status"]["state"].as_str();
        facts.extend(
            state.map(|state| clean(&state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-"))),
        );
        self.step("reply", if facts.is_empty() { "a message".to_owned() } else { facts.join(", ") });

        let artifacts = content["artifacts"].as_array().into_iter().flatten();
        let holders =
            [content, &content["artifact"]].into_iter().chain(artifacts).chain([&content["status"]["message"]]);
        for part in holders.filter_map(|holder| holder["parts"].as_array()).flatten() {
            self.out.say(part["text"].as_str().map_or_else(|| json::to_ascii(&part.to_string()), clean_lines))?;
        }
        Ok(())
    }
}

fn parse(bytes: &[u8]) -> Option<Value> {
    json::parse(bytes, limits::MESSAGE_BYTES).ok()
}
