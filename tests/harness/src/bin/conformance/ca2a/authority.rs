//! Who may do what: keys, credentials, chains, proofs and policy.

use anyhow::{Result, bail, ensure};
use ca2ad_profile::{
    chain::{Chain, Moment, SignatureCache, Trust, VerifiedChain},
    challenge::Challenges,
    credential::{Credential, Terms},
    crypto::{Digest, PublicKey, SigningKey},
    holder::{Commitment, HolderProof},
    json, limits,
    policy::Policy,
    revocation::{RevocationCheck, Snapshot},
};
use serde_json::{Value, json};

use crate::case::{Case, Outcome};

pub fn key(case: &Case) -> Result<Outcome> {
    let public = match case.get("type")? {
        "ed25519" => case.signing_key("private")?.public().to_string(),
        "x25519" => case.channel_secret("private")?.public().to_string(),
        other => bail!("the key type {other:?} is unknown"),
    };
    Ok(Outcome::ok(json!({"public": public})))
}

pub fn canonical(case: &Case) -> Result<Outcome> {
    let text: &str = case.get("input_json")?;
    Ok(match json::parse(text.as_bytes(), limits::MESSAGE_BYTES).and_then(|value| json::canonical(&value)) {
        Ok(bytes) => Outcome::ok(json!({"canonical_hex": hex::encode(bytes)})),
        Err(_) => Outcome::bare("REJECT"),
    })
}

pub fn credential(case: &Case) -> Result<Outcome> {
    let credential = Credential::from_value(case.value("credential")?)?;
    let signature = case.signing_key("issuer_seed")?.sign(credential.signed_bytes());
    ensure!(signature == credential.signature(), "signing again gives another signature");
    Ok(Outcome::ok(json!({"signed_hex": hex::encode(credential.signed_bytes()), "digest": credential.digest()})))
}

pub fn chain(case: &Case) -> Result<Outcome> {
    verify_chain(case, Moment::Audit(case.get("at_time")?), RevocationCheck::default())?;
    Ok(Outcome::bare(Outcome::OK))
}

pub fn revocation(case: &Case) -> Result<Outcome> {
    let snapshot = case.get::<Option<Value>>("snapshot")?.as_ref().map(Snapshot::from_value).transpose()?;
    let known = snapshot.as_ref().map(Snapshot::to_set);
    let check = RevocationCheck {
        is_cut_off: false,
        known: known.as_ref(),
        as_of: snapshot.map(|snapshot| snapshot.as_of),
        max_staleness: case.get("max_staleness")?,
    };
    let at = case.get::<Option<u64>>("at_time")?.map_or(Moment::Live(case.get("now")?), Moment::Audit);
    verify_chain(case, at, check)?;
    Ok(Outcome::ok(json!({"revocation": check.status()})))
}

/// Twice, since the daemon remembers good signatures and must decide the same when it does.
fn verify_chain(case: &Case, at: Moment, revocations: RevocationCheck<'_>) -> Result<VerifiedChain> {
    let chain = Chain::from_file(&json::to_bytes(case.value("chain")?))?;
    let roots: Vec<PublicKey> = case.get("trusted_roots")?;
    let cache = SignatureCache::default();
    let trust = Trust { roots: &roots, max_depth: case.get("max_depth")?, at, revocations, cache: Some(&cache) };
    let (first, second) = (chain.verify(&trust), chain.verify(&trust));
    ensure!(first.as_ref().err() == second.as_ref().err(), "the signature cache changes the verdict");
    Ok(first?)
}

pub fn challenge(case: &Case) -> Result<Outcome> {
    Challenges::new(case.secret("secret")?).check(case.get("challenge")?, case.get("now")?)?;
    Ok(Outcome::bare(Outcome::OK))
}

pub fn holder_proof(case: &Case) -> Result<Outcome> {
    let request = case.inner("request")?;
    let sealed = request.get::<Option<&str>>("sealed_payload_hex")?.map(hex::decode).transpose()?;
    let commitment = Commitment {
        audience: request.get("audience")?,
        leaf: &Credential::from_value(case.value("leaf")?)?,
        requested_capability: request.get("requested_capability")?,
        record_id: request.get("record_id")?,
        parent_record_hash: request.get("parent_record_hash")?,
        sealed_payload: sealed.as_deref(),
        caller_channel_key: request.get("caller_channel_key")?,
    };
    let wire = HolderProof::from_value(case.value("proof")?)?;
    let challenges = Challenges::new(case.secret("challenge_secret")?);
    let (proof, call_id) = commitment.verify(&wire, &challenges, case.get("now")?)?;
    let again = commitment.sign(&case.signing_key("holder_seed")?, &wire.challenge);
    ensure!(again.0.to_wire() == wire, "signing again gives another proof");
    let signed = json::canonical_of(&proof.body);
    ensure!(call_id == Digest::of(&signed) && call_id == again.1, "the call id is not the signed body's digest");
    Ok(Outcome::ok(json!({"signed_hex": hex::encode(signed)})))
}

pub fn cedar(case: &Case) -> Result<Outcome> {
    let key = SigningKey::generate();
    let terms = Terms { subject: key.public(), scope: case.get("scope")?, not_before: None, not_after: None };
    let scope = Policy::cedar(case.get("policy")?)?.effective_scope(&Chain::issue(&key, terms)?, None);
    Ok(Outcome::ok(json!({"effective_scope": scope})))
}
