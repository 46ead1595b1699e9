//! Link records and TRACE records.

use std::{env, fs, process::Command};

use anyhow::{Context, Result, ensure};
use ca2ad_profile::{
    chain::{Chain, DEFAULT_MAX_DEPTH, Moment, Trust},
    crypto::PublicKey,
    json,
    link::LinkRecord,
    revocation::RevocationCheck,
    trace::{TracePath, TraceRecord},
};
use serde_json::{Value, json};

use crate::case::{Case, Outcome};

pub fn link_record(case: &Case) -> Result<Outcome> {
    let record = LinkRecord::from_value(case.value("record")?)?;
    Ok(Outcome::ok(json!({"hashed_hex": hex::encode(json::canonical_of(&record)), "record_hash": record.hash()})))
}

/// Runs the `ca2actl` that was built beside this program.
pub fn link_dag(case: &Case) -> Result<Outcome> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(env::current_exe()?.with_file_name("ca2actl"));
    command.current_dir(&folder).args(["verify-dag", "--structural-only", "--dag", "dag.json"]);
    fs::write(folder.path().join("dag.json"), json::to_bytes(case.value("records")?))?;
    if let Some(chain) = case.get::<Option<Value>>("chain")? {
        fs::write(folder.path().join("chain.json"), json::to_bytes(&chain))?;
        command.args(["--chain", "chain.json", "--at-time", &case.value("at_time")?.to_string()]);
        for root in case.get::<Vec<&str>>("trusted_roots")? {
            command.args(["--trusted-root-issuer", root]);
        }
    }
    let output = command.output().context("cannot run ca2actl")?;
    let printed: Value = serde_json::from_slice(&output.stdout).context("ca2actl printed no JSON")?;
    if output.status.success() {
        return Ok(Outcome::ok(json!({"cli_output": printed})));
    }
    ensure!(output.status.code() == Some(1) && printed["verified"] == false, "ca2actl ended with {}", output.status);
    Ok(Outcome::bare(printed["code"].as_str().context("ca2actl printed no code")?))
}

pub fn trace_record(case: &Case) -> Result<Outcome> {
    let record = TraceRecord::verify(case.get("record")?)?;
    let mut unsigned = case.inner("record")?.0;
    unsigned.remove("signature");
    let signed = json::canonical_of(&unsigned);
    let again = TraceRecord::sign(unsigned.into(), &case.signing_key("signer_seed")?);
    ensure!(again.as_ref() == Ok(&record), "signing again gives another record");
    Ok(Outcome::ok(
        json!({"signed_hex": hex::encode(signed), "record_hash": record.hash(), "anchor_leaf": record.anchor_leaf()}),
    ))
}

pub fn trace_dag(case: &Case) -> Result<Outcome> {
    let (records, keys): (Vec<Value>, Vec<PublicKey>) = (case.get("records")?, case.get("trusted_keys")?);
    let now = case.get("now")?;
    let path = TracePath::verify(&records, &keys, now, case.get("max_age_seconds")?)?;
    if let Some(chain) = case.get::<Option<Vec<Value>>>("chain")? {
        // These cases name no root, and take the chain as given.
        let chain = Chain::from_values(&chain)?;
        path.cross_check(&chain.verify(&Trust {
            roots: &[chain.root_key()],
            max_depth: DEFAULT_MAX_DEPTH,
            at: Moment::Audit(now),
            revocations: RevocationCheck::default(),
            cache: None,
        })?)?;
    }
    let hashes: Vec<_> = path.records().iter().map(TraceRecord::hash).collect();
    Ok(Outcome::ok(json!({"record_hashes": hashes})))
}
