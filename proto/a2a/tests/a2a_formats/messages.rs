use ca2ad_a2a::{
    FaultKind, Shape, Version,
    message::{self, Kind, Part, SendRequest, from_protobuf},
    negotiation::{self, Declared},
};
use serde_json::{Value, json};

use crate::assert_mentions;

pub const SHAPES: [Shape; 3] = [Shape::V1, Shape::V03, Shape::V03Proto];

pub fn message_of(shape: Shape, parts: Value) -> Value {
    match shape {
        Shape::V1 => json!({"messageId": "m", "role": "ROLE_USER", "parts": parts}),
        Shape::V03 => json!({"kind": "message", "messageId": "m", "role": "user", "parts": parts}),
        Shape::V03Proto => json!({"messageId": "m", "role": "ROLE_USER", "content": parts}),
    }
}

pub fn data_part(shape: Shape, data: Value) -> Value {
    if shape == Shape::V03Proto { json!({"data": {"data": data}}) } else { json!({"data": data}) }
}

/// A task with the data parts `{"n": 1}` to `{"n": 3}`.
pub fn task(shape: Shape) -> Value {
    let parts = |n| json!([data_part(shape, json!({"n": n}))]);
    let state = if shape == Shape::V03 { json!("input-required") } else { json!(6) };
    json!({
        "kind": "task", "id": "t", "context_id": "c", "metadata": {"of": "task"},
        "status": {"state": state, "message": message_of(shape, parts(1))},
        "artifacts": [{"artifact_id": "a", "parts": parts(2), "metadata": {"of": "artifact"}}],
        "history": [message_of(shape, parts(3))],
    })
}

fn numbers(value: &Value, shape: Shape, kind: Kind) -> Vec<Value> {
    message::read(value, shape, kind).unwrap().data_parts().map(|data| data["n"].clone()).collect()
}

#[test]
fn parts_and_metadata_are_found_wherever_a_reply_has_them() {
    for shape in SHAPES {
        let task = task(shape);
        let item = |old: &str, new: &str, mut inner: Value| {
            inner["kind"] = json!(old);
            if shape == Shape::V03 { inner } else { json!({new: inner}) }
        };
        let status = item("status-update", "status_update", json!({"taskId": "t", "status": task["status"]}));
        let artifact =
            item("artifact-update", "artifactUpdate", json!({"taskId": "t", "artifact": task["artifacts"][0]}));
        assert_eq!(numbers(&item("task", "task", task.clone()), shape, Kind::StreamItem), [1, 2, 3]);
        assert_eq!(numbers(&status, shape, Kind::StreamItem), [1]);
        assert_eq!(numbers(&artifact, shape, Kind::StreamItem), [2]);
        assert_eq!(numbers(&json!({"tasks": [task, task]}), shape, Kind::TaskList), [1, 2, 3, 1, 2, 3]);
        let metadata = message::read(&task, shape, Kind::Task).unwrap().metadata;
        assert_eq!(json!(metadata), json!([{"of": "task"}, {"of": "artifact"}]));
    }
}

#[test]
fn a_part_that_two_readers_could_take_differently_is_refused() {
    let compat = json!({"data_part_compat": true});
    for (shape, part, cause) in [
        (Shape::V1, json!({"text": "a", "url": "b"}), "both text and url"),
        (Shape::V1, json!({"text": "a", "data": null}), "both text and data"),
        (Shape::V1, json!({"text": "a", "Data": {}}), "data is misspelt"),
        (Shape::V1, json!({"kind": "file", "file": {"uri": "b"}}), "expected one of text, raw, url, data"),
        (Shape::V03, json!({"kind": "text", "text": "a", "data": {}}), "both text and data"),
        (Shape::V03, json!({"kind": "text", "data": {}}), "kind: expected one of data"),
        (Shape::V03, json!({"file": {"bytes": "", "uri": "b"}}), "both bytes and uri"),
        (Shape::V03, json!({"data": [1]}), "expected an object"),
        (Shape::V03, json!({"data": {"value": {"n": 1}}, "metadata": compat}), "wraps an object"),
        (Shape::V03, json!({"data": {"value": 1, "n": 1}, "metadata": compat}), "beside other members"),
        (Shape::V03Proto, json!({"data": {"n": 1}}), "data is missing"),
    ] {
        let fault = message::read(&message_of(shape, json!([{"text": ""}, part])), shape, Kind::Message).unwrap_err();
        assert_mentions(&fault, "[1]: ");
        assert_mentions(fault, cause);
    }
    let wrapped = message_of(Shape::V03, json!([{"data": {"value": [1]}, "metadata": compat}]));
    assert_eq!(message::read(&wrapped, Shape::V03, Kind::Message).unwrap().parts, [Part::Data(&json!([1]))]);
}

#[test]
fn a_member_has_two_spellings_and_may_use_only_one() {
    let valid = json!({"message_id": "m", "role": 1.0, "parts": [{"text": "a", "media_type": "text/plain"}]});
    assert_eq!(message::read(&valid, Shape::V1, Kind::Message).unwrap().parts, [Part::Text("a")]);
    for (name, value, cause) in [
        ("messageId", json!("n"), "messageId is given twice"),
        ("part\u{17f}", json!([{"data": {}}]), "parts is given twice"),
        ("content", json!([{"text": "b"}]), "have parts, not content"),
        ("role", json!(0), "role: expected ROLE_"),
        ("metadata", json!([]), "metadata: expected an object"),
    ] {
        let mut message = valid.clone();
        message[name] = value;
        assert_mentions(message::read(&message, Shape::V1, Kind::Message).unwrap_err(), cause);
    }
}

#[test]
fn a_send_is_read_in_every_wrapping_and_only_under_its_own_version() {
    let [new, old, proto] = SHAPES.map(|shape| message_of(shape, json!([{"text": "a"}])));
    let call = |method, message| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}});
    for (body, shape) in [
        (call("SendStreamingMessage", &new), Shape::V1),
        (call("message/send", &old), Shape::V03),
        (json!({"message": new}), Shape::V1),
        (json!({"message": proto}), Shape::V03Proto),
        (json!({"request": proto}), Shape::V03Proto),
        (old.clone(), Shape::V03),
    ] {
        assert_eq!(SendRequest::read(&body, shape.version()).unwrap().shape, shape, "{body}");
        let other = if shape == Shape::V1 { Version::V03 } else { Version::V1 };
        assert!(SendRequest::read(&body, other).is_err(), "{body}");
        assert_eq!(negotiation::version(&message::headers_for(&body, &[])), Ok(shape.version()));
    }
    let kind = |body| SendRequest::read(&body, Version::V03).unwrap_err().kind;
    assert_eq!(kind(call("tasks/get", &old)), FaultKind::MethodNotFound);
    assert_eq!(kind(json!({"message": proto, "request": proto})), FaultKind::InvalidParams);
    assert_eq!(kind(json!({"method": "message/send", "params": {"message": old}})), FaultKind::InvalidRequest);
}

#[test]
fn only_major_and_minor_of_one_version_count() {
    let version =
        |values: &[&str]| negotiation::version(&Vec::from_iter(values.iter().map(|v| ("a2a-version", v)))).ok();
    assert_eq!([version(&[]), version(&[""]), version(&["0.3.0"])], [Some(Version::V03); 3]);
    assert_eq!(version(&[" 1.0.1", "1.0"]), Some(Version::V1));
    assert_eq!([version(&["1.0", "0.3"]), version(&["1.01"]), version(&["1.1"]), version(&["0.30"])], [None; 4]);
    let long = [("A2A-Extensions", "x".repeat(negotiation::MAX_HEADER_BYTES + 1))];
    assert_mentions(negotiation::negotiate(&long, &[] as &[Declared]).unwrap_err(), "over the limit");
}

#[test]
fn protobuf_that_a_parser_would_merge_or_that_nests_too_deeply_is_refused() {
    let field = |number: u32, bytes: Vec<u8>| {
        let mut encoded = Vec::new();
        prost::encoding::bytes::encode(number, &bytes, &mut encoded);
        encoded
    };
    let message = |part| [field(1, b"m".into()), vec![4 << 3, 1], field(5, part)].concat();
    let text = field(1, b"a".into());
    let decoded = from_protobuf(&message(text.clone()), Kind::Message).unwrap();
    assert_eq!(message::read(&decoded, Shape::V1, Kind::Message).unwrap().parts, [Part::Text("a")]);
    assert_mentions(from_protobuf(&message(text.repeat(2)), Kind::Message).unwrap_err(), "text is given twice");
    let nested = (0..1000).fold(vec![1 << 3, 0], |inner, _| field(6, field(1, inner)));
    assert_mentions(from_protobuf(&message(field(4, nested)), Kind::Message).unwrap_err(), "nested too deeply");
}
