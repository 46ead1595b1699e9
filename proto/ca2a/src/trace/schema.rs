//! The shape of a TRACE v0.2 record, as a table.

use serde_json::Value;

use self::{Need::*, Shape::*};
use crate::{
    json::MAX_INT,
    offer::SOFTWARE_PLATFORM,
    text::{from_hex, quoted},
};

pub(super) const PROFILE: &str = "tag:agentrust-io.com,2026:trace-v0.2";

enum Shape {
    Text,
    Matching(fn(&str) -> bool, &'static str),
    OneOf(&'static [&'static str]),
    Integer(i64, i64),
    ArrayOf(&'static Shape),
    Object(&'static [(&'static str, Need, Shape)]),
    /// An object that may have any member but a private key's.
    PublicJwk,
}

#[derive(PartialEq)]
enum Need {
    Required,
    Optional,
}

const MAX: i64 = MAX_INT as i64;
const TIME: Shape = Integer(1_700_000_000, MAX);
const NAME: Shape = Matching(|text| !text.is_empty(), "a non-empty string");
const DIGEST: Shape = Matching(is_digest, "a sha256: or sha384: digest");
const URI: Shape = Matching(|text| fluent_uri::Uri::parse(text).is_ok(), "an absolute URI");
const DEPTH: Shape = OneOf(&["surface", "builder", "transitive"]);
const PLATFORM: Shape = OneOf(&[
    "amd-sev-snp",
    "intel-tdx",
    "azure-cvm-sev-snp",
    "tpm2",
    "nvidia-h100",
    "nvidia-blackwell",
    "aws-nitro",
    "arm-cca",
    "google-confidential-space",
    SOFTWARE_PLATFORM,
]);

#[rustfmt::skip]
const RECORD: Shape = Object(&[
    ("eat_profile", Required, OneOf(&[PROFILE])),
    ("iat", Required, TIME),
    ("subject", Required, Matching(is_subject, "a spiffe:// or did: URI")),
    ("model", Required, Object(&[
        ("provider", Required, Text),
        ("model_id", Required, Text),
        ("version", Optional, Text),
        ("weights_digest", Optional, DIGEST),
        ("aibom_uri", Optional, URI),
    ])),
    ("runtime", Required, Object(&[
        ("platform", Required, PLATFORM),
        ("measurement", Required, DIGEST),
        ("nonce", Optional, Text),
        ("firmware_version", Optional, Text),
        ("rim_uri", Optional, URI),
    ])),
    ("policy", Required, Object(&[
        ("bundle_hash", Required, DIGEST),
        ("enforcement_mode", Required, OneOf(&["enforce", "advisory", "silent", "declared"])),
        ("version", Optional, Text),
        ("policy_uri", Optional, URI),
    ])),
    ("data_class", Required, Text),
    ("build_provenance", Required, Object(&[
        ("slsa_level", Required, Integer(0, 3)),
        ("digest", Required, DIGEST),
        ("builder", Optional, Text),
        ("provenance_uri", Optional, URI),
        ("provenance_depth", Optional, DEPTH),
    ])),
    ("appraisal", Required, Object(&[
        ("status", Required, OneOf(&["affirming", "warning", "contraindicated", "none"])),
        ("verifier", Required, URI),
        ("policy_ref", Optional, URI),
        ("timestamp", Optional, Integer(-MAX, MAX)),
        ("provenance_depth_verified", Optional, DEPTH),
        ("method", Optional, OneOf(&["re-execution"])),
        ("re_execution", Optional, Object(&[
            ("outcome", Required, OneOf(&["reproduced", "diverged", "not-attempted"])),
            ("observed_digest", Optional, DIGEST),
            ("reason", Optional, NAME),
            ("verifier_code_identity", Optional, DIGEST),
        ])),
    ])),
    ("cnf", Required, Object(&[("jwk", Required, PublicJwk)])),
    ("signature", Optional, Text),
    ("delegation", Optional, Object(&[
        ("parent_record_hash", Required, DIGEST),
        ("credential_id", Required, NAME),
    ])),
    ("transparency", Optional, URI),
    ("tool_transcript", Optional, Object(&[
        ("hash", Required, DIGEST),
        ("call_count", Optional, Integer(0, MAX)),
        ("transcript_uri", Optional, URI),
    ])),
    ("references", Optional, ArrayOf(&Object(&[
        ("rel", Required, NAME),
        ("id", Required, NAME),
        ("resolver", Required, NAME),
        ("digest", Optional, DIGEST),
        ("retention", Optional, Matching(is_duration, "an ISO 8601 duration")),
    ]))),
    ("origin", Optional, Object(&[
        ("kind", Required, OneOf(&["self", "third-party-control-plane", "log-import"])),
        ("producer", Required, NAME),
        ("source_event_id", Optional, NAME),
        ("ingested_at", Optional, TIME),
    ])),
    ("reproducibility", Optional, Object(&[
        ("function", Required, NAME),
        ("code_identity", Required, DIGEST),
        ("code_resolver", Optional, NAME),
        ("input_closure", Required, ArrayOf(&Object(&[
            ("id", Required, NAME),
            ("digest", Required, DIGEST),
            ("resolver", Required, NAME),
        ]))),
        ("transcript_digest", Required, DIGEST),
    ])),
]);

/// A fault reads as a path and a problem, such as `.model.provider is missing`.
pub(super) fn check(record: &Value) -> Result<(), String> {
    RECORD.check(record)?;
    let (appraisal, origin) = (&record["appraisal"], &record["origin"]);
    let rerun = &appraisal["re_execution"];
    let broken_rule = if appraisal["method"].is_null() != rerun.is_null() {
        ".appraisal needs both method and re_execution, or neither"
    } else if rerun["outcome"] == "diverged" && rerun["observed_digest"].is_null() {
        ".appraisal.re_execution diverged and has no observed_digest"
    } else if rerun["outcome"] == "not-attempted" && rerun["reason"].is_null() {
        ".appraisal.re_execution was not attempted and gives no reason"
    } else if !origin.is_null() && origin["kind"] != "self" && record["runtime"]["platform"] != SOFTWARE_PLATFORM {
        ".origin is another party, so the platform must be software-only"
    } else {
        return Ok(());
    };
    Err(broken_rule.to_owned())
}

impl Shape {
    fn check(&self, value: &Value) -> Result<(), String> {
        match (self, value) {
            (Text, Value::String(_)) => Ok(()),
            (Matching(fits, _), Value::String(text)) if fits(text) => Ok(()),
            (OneOf(words), Value::String(text)) if words.contains(&text.as_str()) => Ok(()),
            (Integer(least, most), _) if value.as_i64().is_some_and(|n| (*least..=*most).contains(&n)) => Ok(()),
            (ArrayOf(shape), Value::Array(items)) => items
                .iter()
                .enumerate()
                .try_for_each(|(at, item)| shape.check(item).map_err(|fault| format!("[{at}]{fault}"))),
            (Object(known), Value::Object(members)) => {
                if let Some(key) = members.keys().find(|key| known.iter().all(|(name, ..)| name != key)) {
                    return Err(format!(" has the unknown member {}", quoted(key)));
                }
                known.iter().try_for_each(|(name, need, shape)| match members.get(*name) {
                    Some(member) => shape.check(member).map_err(|fault| format!(".{name}{fault}")),
                    None if *need == Required => Err(format!(".{name} is missing")),
                    None => Ok(()),
                })
            }
            (PublicJwk, Value::Object(members)) if members.iter().all(|(key, member)| fits_public_jwk(key, member)) => {
                Ok(())
            }
            _ => Err(format!(" must be {}", self.expected())),
        }
    }

    fn expected(&self) -> String {
        match self {
            Text => "a string".to_owned(),
            Matching(_, description) => (*description).to_owned(),
            OneOf(words) => format!("one of {}", words.join(", ")),
            Integer(least, most) => format!("an integer from {least} to {most}"),
            ArrayOf(_) => "an array".to_owned(),
            Object(_) => "an object".to_owned(),
            PublicJwk => "a public JWK".to_owned(),
        }
    }
}

fn fits_public_jwk(key: &str, member: &Value) -> bool {
    match key {
        "d" | "p" | "q" | "dp" | "dq" | "qi" | "k" => false,
        "kty" | "crv" | "x" | "y" | "n" | "e" | "kid" => member.is_string(),
        _ => true,
    }
}

/// Whether the text may be a record's `subject`.
pub fn is_subject(text: &str) -> bool {
    let is_method = |method: &str| method.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    let parts = match text.strip_prefix("spiffe://") {
        Some(rest) => rest.split_once('/'),
        None => text.strip_prefix("did:").and_then(|rest| rest.split_once(':')).filter(|(method, _)| is_method(method)),
    };
    parts.is_some_and(|(head, tail)| !head.is_empty() && !tail.is_empty())
        && !text.contains(['\n', '\r', '\u{2028}', '\u{2029}'])
}

fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").and_then(from_hex::<32>).is_some()
        || text.strip_prefix("sha384:").and_then(from_hex::<48>).is_some()
}

/// Whole weeks, or whole date and time units in order.
fn is_duration(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('P') else { return false };
    match rest.split_once('T') {
        Some((date, time)) => (date.is_empty() || has_units(date, "YMD")) && has_units(time, "HMS"),
        None => has_units(rest, "YMD") || has_units(rest, "W"),
    }
}

fn has_units(text: &str, units: &str) -> bool {
    let mut rest = text;
    for unit in units.chars() {
        let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if let Some(tail) = after_digits.strip_prefix(unit).filter(|_| after_digits.len() < rest.len()) {
            rest = tail;
        }
    }
    !text.is_empty() && rest.is_empty()
}
