//! Offers, and what rests on their keys.

use anyhow::{Context, Result, ensure};
use ca2ad_profile::{
    json,
    offer::{self, Assurance, Expected, NoVerifier, Offer},
    possession::{Possession, Transcript},
    sealed,
};
use serde_json::{Value, json};

use crate::case::{Case, Outcome};

pub fn binding(case: &Case) -> Result<Outcome> {
    let role = case.get::<&str>("role")?.parse()?;
    let data = offer::report_data(case.get("platform")?, role, case.get("public_key")?, case.get("nonce")?)?;
    Ok(Outcome::ok(json!({"report_data_hex": hex::encode(data)})))
}

pub fn offer(case: &Case) -> Result<Outcome> {
    let expected = Expected {
        role: case.get::<&str>("role")?.parse()?,
        nonce: case.get("expected_nonce")?,
        at_least: if case.get("require_hardware")? { Assurance::Hardware } else { Assurance::Software },
        verifier: &NoVerifier,
    };
    let appraised = Offer::from_bytes(&json::to_bytes(case.value("offer")?))?.appraise(&expected)?;
    let assurance = if appraised.assurance() == Assurance::Hardware { "hardware" } else { "none" };
    Ok(Outcome::ok(json!({"assurance": assurance})))
}

pub fn possession(case: &Case) -> Result<Outcome> {
    let transcript: Transcript = case.get("transcript")?;
    let possession = case.get::<Option<Value>>("possession")?.as_ref().map(Possession::from_value).transpose()?;
    transcript.verify(possession.as_ref(), &case.channel_secret("callee_private")?)?;
    let again = transcript.prove(&case.channel_secret("caller_private")?).ok();
    ensure!(again == possession, "proving again gives another MAC");
    Ok(Outcome::bare(Outcome::OK))
}

pub fn sealed_box(case: &Case) -> Result<Outcome> {
    let (recipient, aad) = (case.channel_secret("recipient_private")?, case.hex("aad_hex")?);
    let bytes = case.hex("sealed_hex")?;
    let (_, plaintext) = sealed::open(&recipient, &aad, &bytes)?;
    let nonce = *bytes[33..].first_chunk().context("the box has no nonce")?;
    let again = sealed::seal(&recipient.public(), &case.channel_secret("ephemeral_private")?, nonce, &aad, &plaintext);
    ensure!(again == Ok(bytes), "sealing again gives another box");
    Ok(Outcome::ok(json!({"plaintext_hex": hex::encode(plaintext)})))
}
