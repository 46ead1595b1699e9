//! P-1 and P-3: cA2A's place in a message, and the JSON that carries it.

use ca2ad_profile::{
    Code, extension,
    inbound::Decision,
    json,
    message::{self, Binding, Request},
};
use serde_json::{Value, json};

use crate::fixture::*;

fn key(name: &str) -> String {
    format!("{}/{name}", message::URI)
}

fn sent(world: &World, plan: Plan<'_>) -> Value {
    serde_json::from_slice(&world.call(plan).bytes).unwrap()
}

/// What a protobuf `Struct` does to a value.
fn as_doubles(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) => items.iter().map(as_doubles).collect(),
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), as_doubles(member))).collect(),
        other => other.clone(),
    }
}

#[test]
fn a_call_adds_only_metadata_and_extension_uris_to_its_message() {
    let world = World::new();
    let inner =
        json!({"messageId": "m", "parts": [{"text": "hello"}], "extensions": ["urn:other"], "metadata": {"n": 1.5}});
    let rpc = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": inner}});
    for (original, place) in [(inner.clone(), ""), (json!({"message": inner}), "/message"), (rpc, "/params/message")] {
        let mut message = sent(&world, Plan { message: Some(original.clone()), ..EXTENDED });
        world.callee.admits(&json::to_bytes(&message));
        Request::extract(&mut message, Binding::A2a).unwrap().unwrap();
        let listed = &mut message.pointer_mut(place).unwrap()["extensions"];
        assert_eq!(*listed, json!(["urn:other", message::URI, extension::URI]));
        *listed = json!(["urn:other"]);
        assert_eq!(message, original);
    }
}

#[test]
fn a_message_that_cannot_take_the_keys_is_refused() {
    let world = World::new();
    for (message, cause) in [
        (json!([]), "not a JSON object"),
        (json!({"metadata": 7}), "metadata is not an object"),
        (json!({"parts": [], "extensions": "all"}), "not an array"),
        (sent(&world, BASIC), "already has"),
    ] {
        let call = Plan { message: Some(message), ..BASIC }.call(&world.caller, &world.chain, &world.callee);
        assert_refused(call, Code::BadRequest, cause);
    }
}

#[test]
fn a_message_without_ca2a_keys_is_plain_a2a() {
    let callee = World::new().callee;
    let bytes = br#"{"parts": [{"text": "hello"}], "metadata": {"urn:other/key": 1}}"#;
    assert!(matches!(callee.decide(bytes, Binding::A2a).0, Decision::Plain));
    assert!(
        matches!(callee.decide(bytes, Binding::Reference).0, Decision::Rejected(error) if error.code == Code::Transport)
    );
    callee.rejects(b"[]", Code::BadRequest);
}

#[test]
fn one_ca2a_key_anywhere_makes_a_message_ca2a() {
    let callee = World::new().callee;
    for key in [key("record_id"), key("unknown"), format!("{}/unknown", extension::URI)] {
        let holder = json!({"metadata": {key: null}});
        let places =
            [json!({"message": holder}), json!({"params": holder}), json!({"params": {"message": holder}}), holder];
        for message in places {
            callee.rejects(&json::to_bytes(&message), Code::Transport);
        }
    }
}

#[test]
fn keys_where_the_binding_does_not_read_them_are_refused() {
    let good = sent(&World::new(), BASIC);
    for (mut message, binding) in
        [(with(good.clone(), json!({"params": {}})), Binding::A2a), (json!({"message": good}), Binding::Reference)]
    {
        assert_refused(Request::extract(&mut message, binding), Code::Transport, "does not read them");
    }
}

#[test]
fn incomplete_or_misspelt_metadata_is_refused() {
    let world = World::new();
    let good = sent(&world, EXTENDED);
    let trace_record = format!("{}/trace_record", extension::URI);
    for (key, value) in [
        (key("delegation_chain"), json!([])),
        (key("requested_capability"), json!("")),
        (key("parent_record_hash"), json!("any text")),
        (key("sealed_payload"), json!("AB")),
        (key("sealed_payload"), json!("AA==")),
        (key("caller_offer"), json!({"channel_public_key": 7})),
        (trace_record, json!(null)),
        (format!("{}/onward_credential", extension::URI), json!(null)),
    ] {
        let mut message = good.clone();
        message["metadata"][key] = value;
        world.callee.rejects(&json::to_bytes(&message), Code::Transport);
    }
    for name in ["delegation_chain", "requested_capability", "record_id", "parent_record_hash"] {
        let mut message = good.clone();
        message["metadata"].as_object_mut().unwrap().remove(&key(name));
        assert!(world.callee.rejects(&json::to_bytes(&message), Code::Transport).message.contains(name));
    }
}

#[test]
fn integers_that_crossed_a_protobuf_struct_are_read_only_from_a2a() {
    let world = World::new();
    let bytes = json::to_bytes(&as_doubles(&sent(&world, EXTENDED)));
    assert!(
        matches!(world.callee.decide(&bytes, Binding::Reference).0, Decision::Rejected(error) if error.code == Code::Transport)
    );
    world.callee.admits(&bytes);
}

#[test]
fn json_that_readers_could_take_differently_is_refused() {
    for (bytes, cause) in [
        (&br#"{"a": 1, "\u0061": 2}"#[..], "duplicate key 'a'"),
        (br#"{"$serde_json::private::RawValue": "1"}"#, "reserved key"),
        (br#""\ud800""#, "invalid JSON"),
        (b"{} {}", "trailing"),
        (b"\xef\xbb\xbf{}", "invalid JSON"),
        (b"{\0}\0", "invalid JSON"),
    ] {
        assert_refused(json::parse(bytes, 100), Code::BadRequest, cause);
    }
}

#[test]
fn a_saved_file_may_have_a_byte_order_mark_and_must_be_utf8() {
    assert_eq!(json::parse_file(b"\xef\xbb\xbf\r\n[1]\r\n\r\n"), Ok(json!([1])));
    for utf16 in [&b"\xff\xfe[\0]\0"[..], b"[\0]\0"] {
        assert_refused(json::parse_file(utf16), Code::BadRequest, "save it as UTF-8");
    }
    for (pasted, cause) in [
        (" \n", "the document is empty"),
        ("```json\n{}\n```", "the line is a Markdown fence"),
        ("{\n  \"a\": 1 // one\n}", "JSON has no comments"),
        ("{\n\u{a0}\"a\": 1}", "the invisible character U+00A0"),
        ("{“a”: 1}", "a curly quote"),
    ] {
        assert_refused(json::parse_file(pasted.as_bytes()), Code::BadRequest, cause);
    }
}

#[test]
fn canonical_json_orders_keys_by_utf16_and_has_only_safe_integers() {
    let value = json!({"\u{ff5e}": [json::MAX_INT, -1], "\u{1f600}": "\u{1f}\n\u{7f}/"});
    let expected = "{\"\u{1f600}\":\"\\u001f\\n\u{7f}/\",\"\u{ff5e}\":[9007199254740991,-1]}";
    assert_eq!(json::canonical(&value).unwrap(), expected.as_bytes());
    for number in [json!(1.0), json!(json::MAX_INT + 1)] {
        assert_refused(json::canonical(&json!({"a": [number]})), Code::BadRequest, "integer");
    }
}
