//! An entry in a line.

use ca2ad_admin::document::Document;
use ca2ad_ledger::{
    entry::Entry,
    event::{CallResult, ClockChange, Decision, DocumentType, Event},
};
use serde_json::Value;

use crate::show::{clean, count, list, short, time};

/// Safe to print.
pub fn of(entry: &ca2ad_client::Entry) -> String {
    match Entry::from_bytes(&entry.json) {
        Ok(entry) => of_event(&entry.event),
        Err(_) => "(this ca2actl cannot read it; try --json)".to_owned(),
    }
}

/// Safe to print.
pub fn of_event(event: &Event) -> String {
    clean(&describe(event))
}

fn describe(event: &Event) -> String {
    match event {
        Event::Boot(boot) => {
            let torn = boot.set_aside_bytes.map(|bytes| format!(", set aside a torn tail of {}", count(bytes, "byte")));
            let agents = count(boot.agents.len(), "agent");
            format!("ca2ad {}, {} assurance, {agents}{}", boot.version, boot.assurance, torn.unwrap_or_default())
        }
        Event::Config(config) => format!("config {}", short(config.config_digest)),
        Event::Rekey(rekey) => {
            format!("state key: {}", ca2ad_profile::json::to_value(&rekey.state_key).as_str().unwrap_or_default())
        }
        Event::Rotation(rotation) => {
            format!("identity {} replaces {}", short(rotation.keys.identity), short(rotation.previous_identity))
        }
        Event::Clock(clock) => {
            let (mark, wall) = (time(clock.mark_ms / 1000), time(clock.wall_ms / 1000));
            match clock.change {
                ClockChange::StepBack => format!("the wall clock went back from {mark} to {wall}"),
                ClockChange::Reset => format!("reset from {mark} to {wall}"),
            }
        }
        Event::Collateral(_) => "certificates, CRLs and TCB documents".to_owned(),
        Event::Document(document) if document.r#type == DocumentType::Evidence => {
            format!("evidence {}", short(document.digest))
        }
        Event::Document(document) => format!("chain {}: {}", short(document.digest), leaf_grant(&document.content)),
        Event::Install(install) => format!("chain {}: {}", short(install.chain_digest), leaf_grant(&install.chain)),
        Event::Uninstall(uninstall) => format!("chain {}", short(uninstall.chain_digest)),
        Event::Delegation(delegation) => {
            format!("credential {}: {}", short(delegation.credential_digest), grant(&delegation.credential))
        }
        Event::Revocation(revocation) => match revocation.statements.as_slice() {
            [only] => format!("credential {}", short(text(&only["revoked_digest"]))),
            statements => count(statements.len(), "statement"),
        },
        Event::Appraisal(appraisal) => {
            let pinned = if appraisal.pinned { "pinned" } else { "not pinned" };
            format!("{}: {} assurance, {pinned}", appraisal.peer_name, appraisal.appraised.assurance)
        }
        Event::Call(call) => {
            let capability = cut(&call.hop.proof.body.requested_capability);
            format!("call {}: {capability} to {}", short(call.hop.call_id), call.peer_name)
        }
        Event::Outcome(outcome) => {
            let doubt = if outcome.authenticated { "" } else { " (unauthenticated)" };
            let result = match outcome.result {
                CallResult::Accepted => format!("accepted{doubt}"),
                CallResult::Refused => format!("refused{doubt}, {}", cut(outcome.code.as_deref().unwrap_or_default())),
                CallResult::Unknown => "unknown, so the peer may have acted".to_owned(),
            };
            format!("call {}: {result}", short(outcome.call_id))
        }
        Event::Admission(decision) => request(decision),
        Event::Refusal(decision) => format!("{}, {}", request(decision), decision.code.as_deref().unwrap_or_default()),
        Event::Administration(applied) => document(&applied.document),
        Event::Secret(secret) => format!("{} was delivered", cut(&secret.name)),
        Event::Alarm(alarm) => alarm.to_string(),
        Event::Archive(archive) => format!("{} from {} on", count(archive.entries, "entry"), archive.first),
        Event::Payment(payment) => crate::payments::summary(payment),
        Event::Trace(appended) => format!("call {}: record {}", short(appended.call_id), short(appended.trace.hash)),
    }
}

fn document(signed: &Value) -> String {
    match text(&signed["signer"]).parse().ok().and_then(|signer| Document::verify(signed, signer).ok()) {
        Some(document) => {
            let body = document.body();
            format!("serial {} for {}: {}", body.serial, body.target, list(crate::administration::describe(body)))
        }
        None => "(this ca2actl cannot verify it; try --json)".to_owned(),
    }
}

fn request(decision: &Decision) -> String {
    let body = &decision.hop.proof.body;
    format!("call {}: {} from {}", short(decision.hop.call_id), cut(&body.requested_capability), short(body.subject))
}

fn leaf_grant(chain: &Value) -> String {
    chain.as_array().and_then(|credentials| credentials.last()).map(grant).unwrap_or_default()
}

fn grant(credential: &Value) -> String {
    let scope = list(credential["scope"].as_array().into_iter().flatten().map(text));
    format!("{} to {}", cut(&scope), short(text(&credential["subject"])))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Keeps a peer's text from filling the screen.
fn cut(text: &str) -> String {
    const SHOWN: usize = 48;
    text.char_indices().nth(SHOWN).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}
