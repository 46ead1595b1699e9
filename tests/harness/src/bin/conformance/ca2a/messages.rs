//! Whole requests and verdicts, at the reference's two endpoints.

use anyhow::{Context, Result, bail, ensure};
use ca2ad_profile::{
    Code,
    chain::{DEFAULT_MAX_DEPTH, Moment, SignatureCache, Trust},
    challenge::Challenges,
    crypto::{BareDigest, PublicKey, SigningKey},
    inbound::{Callee, Decision},
    json, limits,
    link::LinkRecord,
    message::{Binding, Request},
    offer::NoVerifier,
    policy::Policy,
    response::ResponseKey,
    revocation::RevocationCheck,
    sealed::OpenedBoxes,
    verdict::Verdict,
};
use serde_json::{Value, json};

use crate::case::{Case, Outcome};

pub fn message(case: &Case) -> Result<Outcome> {
    let mut message = json::parse(&json::to_bytes(case.value("message")?), limits::MESSAGE_BYTES)?;
    Ok(match Request::extract(&mut message, Binding::Reference)? {
        Some(request) => Outcome::ok(json!({"parsed": request.profile_keys()})),
        None => Outcome::bare("NOT_CA2A"),
    })
}

pub fn inbound(case: &Case) -> Result<Outcome> {
    let (decision, status, mut body) = serve(&case.inner("node")?, case.value("message")?, Binding::Reference)?;
    if let Decision::Admitted(admitted) = decision {
        let plaintext = admitted.payload.map(hex::encode);
        return Ok(Outcome::ok(json!({"http_status": status, "body": body, "plaintext_hex": plaintext})));
    }
    let code = body["error"]["code"].as_str().context("our refusal has no code")?.to_owned();
    ensure!(body["error"]["message"].is_string(), "our refusal has no message");
    for free_text in ["message", "detail"] {
        body["error"][free_text] = case.value("body")?["error"][free_text].clone();
    }
    // We send the denial record in the body, where the reference drops it.
    let record = body.as_object_mut().and_then(|body| body.remove("record"));
    let mut record = record.map(|wire| LinkRecord::from_value(&wire).ok().context("our record is bad")).transpose()?;
    if code == Code::SealedChannel.name() {
        ensure!(record.take().is_some_and(|record| record.is_denial()), "we do not record a box that fails to open");
    }
    // With the reference's wording of the reason, our record must have the reference's hash.
    if let (Some(record), Some(theirs)) = (&mut record, case.0.get("denial_record")) {
        record.denial_reason = theirs["denial_reason"].as_str().map(str::to_owned);
    }
    let record = record.as_ref().map(LinkRecord::to_wire);
    Ok(Outcome { verdict: code, outputs: json!({"http_status": status, "body": body, "denial_record": record}) })
}

pub fn envelope(case: &Case) -> Result<Outcome> {
    let (envelope, private) = (case.value("envelope")?, case.value("callee_private")?);
    let node = Case(serde_json::from_value(json!({
        "channel_private": private, "challenge_secret": private, "trusted_roots": [], "local_policy": [],
        "require_caller_attestation": "none", "max_depth": DEFAULT_MAX_DEPTH, "now": 0,
    }))?);
    let (_, status, reply) = serve(&node, envelope, Binding::ReferenceAuthenticated)?;
    let unwrapped = ResponseKey::unwrap(envelope.clone(), &case.channel_secret("callee_private")?);
    match &unwrapped {
        Ok((key, _)) => ensure!(key.verify(status, &json::to_bytes(&reply)).is_ok(), "our verdict has no good MAC"),
        Err(_) => ensure!(status == 400 && reply.get("mac").is_none(), "a bad envelope does not get a plain 400"),
    }
    Ok(Outcome::ok(json!({"request_sha256": unwrapped?.0.request_sha256()})))
}

pub fn response_mac(case: &Case) -> Result<Outcome> {
    let envelope = case.inner("envelope")?;
    let (key, bytes) = ResponseKey::wrap(
        envelope.get("request")?,
        &envelope.get("peer")?,
        &case.channel_secret("recipient_private")?,
        envelope.get::<BareDigest>("session")?.0,
    )
    .ok()
    .context("we cannot write the envelope")?;
    ensure!(serde_json::from_slice::<Value>(&bytes)? == *case.value("envelope")?, "we write another envelope");
    ensure!(key.request_sha256() == case.get("request_sha256")?, "we hash the envelope differently");

    let (status, reply): (u16, &str) = (case.get("http_status")?, case.get("response_json")?);
    let body = key.verify(status, reply.as_bytes())?;
    let callee = ResponseKey::unwrap(case.get("envelope")?, &case.channel_secret("callee_private")?);
    let again = callee.ok().and_then(|(key, _)| serde_json::from_slice(&key.authenticate(status, &body)).ok());
    ensure!(again == Some(serde_json::from_str::<Value>(reply)?), "as the callee we write another reply");
    Ok(Outcome::ok(json!({"body": body})))
}

/// What a fresh callee decides, and the status and body that it sends.
fn serve(node: &Case, request: &Value, binding: Binding) -> Result<(Decision, u16, Value)> {
    let (roots, now): (Vec<PublicKey>, u64) = (node.get("trusted_roots")?, node.get("now")?);
    let callee = Callee {
        capabilities: &[],
        identity: SigningKey::generate().public(),
        channel: &node.channel_secret("channel_private")?,
        trust: Trust {
            roots: &roots,
            max_depth: node.get("max_depth")?,
            at: Moment::Live(now),
            revocations: RevocationCheck::default(),
            cache: Some(&SignatureCache::default()),
        },
        challenges: &Challenges::new(node.secret("challenge_secret")?),
        challenge_time: now,
        opened_boxes: &OpenedBoxes::default(),
        policy: &Policy::allow_list(node.get("local_policy")?),
        require_attestation: node.get("require_caller_attestation")?,
        require_extension: false,
        verifier: &NoVerifier,
    };
    let (decision, responder) = callee.decide(&json::to_bytes(request), binding);
    let verdict = match &decision {
        Decision::Admitted(admitted) => Verdict::accepted(&admitted.hop),
        Decision::Denied(denial) => Verdict::refused(&denial.error, Some(&denial.hop.record)),
        Decision::Rejected(error) => Verdict::refused(error, None),
        Decision::Plain => bail!("the reference's endpoint let plain A2A through"),
    };
    Ok((decision, verdict.http_status(), serde_json::from_slice(&responder.write(&verdict))?))
}
