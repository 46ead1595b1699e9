//! The cA2A profile, against results of the reference.

mod authority;
mod channel;
mod messages;
mod provenance;

use crate::suite::{Kind, Suite};

#[rustfmt::skip]
pub const SUITE: Suite = Suite {
    folder: "ca2a",
    kinds: &[
        Kind { name: "keys", run: authority::key, inputs: &["type", "private"] },
        Kind { name: "canonical", run: authority::canonical, inputs: &["input_json"] },
        Kind { name: "credentials", run: authority::credential, inputs: &["issuer_seed", "credential"] },
        Kind { name: "chains", run: authority::chain, inputs: &["chain", "trusted_roots", "at_time", "max_depth"] },
        Kind { name: "revocation", run: authority::revocation,
            inputs: &["chain", "trusted_roots", "at_time", "now", "max_depth", "snapshot", "max_staleness"] },
        Kind { name: "challenges", run: authority::challenge, inputs: &["secret", "challenge", "now"] },
        Kind { name: "holder_proofs", run: authority::holder_proof,
            inputs: &["leaf", "request", "proof", "challenge_secret", "now", "holder_seed"] },
        Kind { name: "cedar", run: authority::cedar, inputs: &["policy", "scope"] },
        Kind { name: "bindings", run: channel::binding, inputs: &["platform", "role", "public_key", "nonce"] },
        Kind { name: "offers", run: channel::offer, inputs: &["offer", "expected_nonce", "role", "require_hardware"] },
        Kind { name: "possession", run: channel::possession,
            inputs: &["transcript", "possession", "callee_private", "caller_private"] },
        Kind { name: "sealed", run: channel::sealed_box,
            inputs: &["sealed_hex", "recipient_private", "aad_hex", "ephemeral_private"] },
        Kind { name: "response_envelopes", run: messages::envelope, inputs: &["envelope", "callee_private"] },
        Kind { name: "response_mac", run: messages::response_mac,
            inputs: &["envelope", "request_sha256", "http_status", "response_json", "callee_private", "recipient_private"] },
        Kind { name: "a2a_messages", run: messages::message, inputs: &["message"] },
        Kind { name: "inbound", run: messages::inbound, inputs: &["node", "message"] },
        Kind { name: "link_records", run: provenance::link_record, inputs: &["record"] },
        Kind { name: "link_dags", run: provenance::link_dag, inputs: &["records", "chain", "trusted_roots", "at_time"] },
        Kind { name: "trace_records", run: provenance::trace_record, inputs: &["record", "signer_seed"] },
        Kind { name: "trace_dags", run: provenance::trace_dag,
            inputs: &["records", "trusted_keys", "chain", "now", "max_age_seconds"] },
    ],
    // docs/conformance.md explains these, and the quirks that are not here.
    refused_quirks: &[
        ("small_order_issuer_needs_no_private_key", "INVALID_CREDENTIAL"),
        ("leaf_subject_is_not_a_curve_point", "INVALID_CREDENTIAL"),
        ("small_order_subject", "HOLDER_PROOF_INVALID"),
        ("live_snapshot_dated_far_ahead", "REVOCATION_STATUS_UNKNOWN"),
        ("expiry_respelled", "ATTESTATION_FAILED"),
        ("signature_upper_case_with_spaces", "HOLDER_PROOF_INVALID"),
        ("key_is_a_number", "TRANSPORT_ERROR"),
        ("leaf_scope_and_assurance_rewritten", "PROVENANCE_LINK_BROKEN"),
        ("wrong_record_hash_member", "PROVENANCE_LINK_BROKEN"),
        ("unknown_decision_counts_as_allow", "PROVENANCE_LINK_BROKEN"),
        ("continues_past_contraindicated", "PROVENANCE_LINK_BROKEN"),
        ("child_dated_before_parent", "PROVENANCE_LINK_BROKEN"),
        ("rest_body_is_not_searched", "TRANSPORT_ERROR"),
        ("params_hide_top_level_metadata", "TRANSPORT_ERROR"),
        ("only_an_unknown_namespaced_key", "TRANSPORT_ERROR"),
        ("payload_spare_bits_set", "TRANSPORT_ERROR"),
        ("parent_hash_is_free_text", "TRANSPORT_ERROR"),
        ("offer_and_proof_answer_different_challenges", "ATTESTATION_FAILED"),
        ("syntax_error_denies_all", "CONFIG_ERROR"),
        ("failing_forbid_is_skipped", "CONFIG_ERROR"),
    ],
};
