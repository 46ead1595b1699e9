//! A2A: messages in JSON and protobuf, the gateway's reading of them, cards, headers, paths and event streams.

use ca2ad_a2a::{
    Shape, Version,
    card::{self, Form, PinnedKey, Template},
    errors::Error,
    message::{self, Kind, SendRequest},
    negotiation::{self, Declared},
    routes::{Binding, Dialect, Resource},
    sealed, sse,
};
use ca2ad_profile::{json, text::to_b64u};
use hyper::{
    Uri,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use prost::Message;
use prost_types::value::Kind as ProtoKind;
use serde_json::{Value, json};

use crate::{
    Case, Printable, attached, byte_seeds, committed, headers, json_seeds, parse, proxies::Proxies, query,
    request::Request, signer::KEYS, text,
};

pub const CASES: &[Case] = &[
    Case { letter: b'm', read: object, seeds: object_seeds },
    Case { letter: b'g', read: gateway_request, seeds: request_seeds },
    Case { letter: b'p', read: protobuf, seeds: protobuf_seeds },
    Case { letter: b'c', read: own_card, seeds: card_seeds },
    Case { letter: b'v', read: peer_card, seeds: peer_card_seeds },
    Case { letter: b'h', read: negotiate, seeds: || byte_seeds(&["A2A-Version:1.0.2\na2a-extensions:urn:a, urn:b"]) },
    Case { letter: b'f', read: forwarded_for, seeds: || byte_seeds(&["[2001:db8::1]:1, 192.0.2.9\n::ffff:10.0.0.2"]) },
    Case { letter: b'q', read: url_query, seeds: || byte_seeds(&["/?page_size=1&A2A-Version=1.0&a+b=%C3%A9&_method"]) },
    Case { letter: b'x', read: crossing, seeds: || byte_seeds(&["Connection:a, b\na:1\nc:2\ncontent-type:a/b; c"]) },
    Case { letter: b'r', read: route, seeds: route_seeds },
    Case {
        letter: b's',
        read: stream,
        seeds: || byte_seeds(&[": ping\r\n\r\nid: 1\rdata: {\ndata:}\n\ndata\n\ndata: 1"]),
    },
];

const SHAPES: [Shape; 3] = [Shape::V1, Shape::V03, Shape::V03Proto];
const KINDS: [Kind; 6] =
    [Kind::Message, Kind::SendParams, Kind::Artifact, Kind::Task, Kind::TaskList, Kind::StreamItem];

/// A request, a result or an error, as every version and binding would read it.
fn object(bytes: &[u8]) -> Option<()> {
    if let Some(Some(inner)) = sealed::unwrap(bytes).or_printable() {
        assert_eq!(sealed::unwrap(&sealed::wrap(inner.clone())), Ok(Some(inner)));
    }
    let value = parse(bytes)?;
    let _ = (sealed::verdict_of(&value), sealed::chunk_of(&value));
    let error = Error::read(Binding::JsonRpc, 200, &value).inspect(|error| {
        let (status, body) = error.write(Binding::JsonRpc, &json!(1));
        assert_eq!(Error::read(Binding::JsonRpc, status, &body).as_ref(), Some(error));
    });
    assert!(Error::read(Binding::HttpJson, 400, &value).is_some());
    for (_, line) in message::headers_for(&value, &["urn:a"]) {
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?} cannot be a header");
    }
    let sends = [Version::V1, Version::V03].map(|version| SendRequest::read(&value, version).or_printable().is_some());
    let read =
        |shape| KINDS.map(|kind| message::read(&value, shape, kind).or_printable().is_some() && kind != Kind::TaskList);
    (SHAPES.map(read).as_flattened().contains(&true) || sends.contains(&true) || error.is_some()).then_some(())
}

fn messages() -> [Value; 3] {
    [
        json!({
            "messageId": "m", "role": "ROLE_USER", "context_id": "c", "taskId": "t", "referenceTaskIds": ["r"],
            "extensions": ["urn:b"], "metadata": {"k": 1},
            "parts": [{"text": "a", "metadata": {}}, {"raw": "AA=="}, {"url": "https://a.example"}, {"data": {"d": 1}}],
        }),
        json!({
            "kind": "message", "messageId": "m", "role": "user",
            "parts": [{"kind": "text", "text": "a"}, {"kind": "file", "file": {"bytes": "AA=="}}, {"kind": "data", "data": {}}],
        }),
        json!({"messageId": "m", "role": 1, "content": [{"file": {"fileWithUri": "u"}}, {"data": {"data": {}}}]}),
    ]
}

fn object_seeds() -> Vec<Vec<u8>> {
    let [new, old, proto] = messages();
    let artifact = json!({"artifactId": "a", "parts": [{"text": "a"}]});
    let status = json!({"state": "TASK_STATE_WORKING", "message": new});
    let outer = sealed::Outer::new(Dialect::json_rpc(Version::V03));
    json_seeds([
        json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": old}}),
        json!({"request": proto, "configuration": {}}),
        json!({"task": {"id": "t", "status": status, "artifacts": [artifact], "history": []}}),
        json!({"artifactUpdate": {"taskId": "t", "artifact": artifact}}),
        json!({"error": {"code": -32001, "message": "gone", "details": [{"reason": "TASK_NOT_FOUND"}]}}),
        outer.refused(403, b"{}", "CODE", "cause"),
        outer.chunk(b"chunk", true),
    ])
}

/// What the gateway sends on must read as what it checked.
fn gateway_request(bytes: &[u8]) -> Option<()> {
    let call = parse(bytes)?;
    if let Ok(request) = Request::of_http_json(Resource::parse("POST", "/v1/message:send")?, false, call.clone(), None)
    {
        request.named_tasks().or_printable();
    }
    let request = Request::of_json_rpc(call, Some(bytes.to_vec().into())).or_printable()?;
    let sent = Request::of_json_rpc(parse(&request.body()).unwrap(), None).unwrap();
    assert_eq!((sent.operation, sent.params(), &sent.id), (request.operation, request.params(), &request.id));
    assert_eq!((sent.asks_for_push(), sent.tenant()), (request.asks_for_push(), request.tenant()));
    let mut stripped = request.params().clone();
    attached::strip(&mut stripped);
    assert!(!attached::has_reserved_keys(&stripped) && !attached::has_call_keys(&stripped));
    for task in request.named_tasks().or_printable()? {
        request.reading(task).over_http_json().resource.as_ref().map(assert_path_reads_back);
    }
    Some(())
}

fn request_seeds() -> Vec<Vec<u8>> {
    let call = |method, params| json!({"jsonrpc": "2.0", "id": "1", "method": method, "params": params});
    json_seeds([
        call(
            "SendMessage",
            json!({"Tenant": "t", "message": messages()[0], "configuration": {"pushNotificationConfig": {}}}),
        ),
        call("tasks/pushNotificationConfig/get", json!({"id": "t", "name": "tasks/u/configs/c"})),
    ])
}

/// The fields of A2A's `Message` that hold free values, for prost to decode.
#[derive(Clone, PartialEq, Message)]
struct ProtoMessage {
    #[prost(string, tag = "1")]
    message_id: String,
    #[prost(int32, tag = "4")]
    role: i32,
    #[prost(message, repeated, tag = "5")]
    parts: Vec<ProtoPart>,
    #[prost(message, optional, tag = "6")]
    metadata: Option<prost_types::Struct>,
}

#[derive(Clone, PartialEq, Message)]
struct ProtoPart {
    #[prost(message, optional, tag = "4")]
    data: Option<prost_types::Value>,
}

/// What we take for a message's data and metadata must be what prost does.
fn protobuf(bytes: &[u8]) -> Option<()> {
    let read = |kind| {
        let value = message::from_protobuf(bytes, kind).or_printable()?;
        message::read(&value, Shape::V1, kind).or_printable()?;
        Some(value)
    };
    let [Some(ours), ..] = KINDS.map(read) else { return read(Kind::StreamItem).map(drop) };
    // Such a message reaches no agent, whatever we made of it.
    let theirs = ProtoMessage::decode(bytes).ok()?;
    assert_eq!(ours["messageId"], theirs.message_id);
    assert_eq!(ours["metadata"], from_proto(theirs.metadata.map(ProtoKind::StructValue)));
    let data = theirs.parts.into_iter().map(|part| from_proto(part.data.and_then(|data| data.kind)));
    assert!(data.eq(crate::items(&ours["parts"]).iter().map(|part| part["data"].clone())));
    Some(())
}

fn from_proto(kind: Option<ProtoKind>) -> Value {
    match kind {
        None | Some(ProtoKind::NullValue(_)) => Value::Null,
        Some(ProtoKind::NumberValue(number)) => number.into(),
        Some(ProtoKind::StringValue(text)) => text.into(),
        Some(ProtoKind::BoolValue(flag)) => flag.into(),
        Some(ProtoKind::StructValue(of)) => of.fields.into_iter().map(|(key, it)| (key, from_proto(it.kind))).collect(),
        Some(ProtoKind::ListValue(list)) => list.values.into_iter().map(|item| from_proto(item.kind)).collect(),
    }
}

fn protobuf_seeds() -> Vec<Vec<u8>> {
    let list = prost_types::Value::from(vec![1.5.into(), true.into(), "a".into(), ProtoKind::NullValue(0).into()]);
    let metadata = Some(prost_types::Struct { fields: [("k".to_owned(), list.clone())].into() });
    let parts = vec![ProtoPart { data: Some(list) }];
    let message = ProtoMessage { message_id: "m".to_owned(), role: 1, parts, metadata }.encode_to_vec();
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let status = [vec![1 << 3, 2], field(2, &message)].concat();
    vec![field(1, &[field(1, b"t"), field(3, &status)].concat()), message]
}

/// A card that we sign must verify, and must be a template again.
fn own_card(bytes: &[u8]) -> Option<()> {
    let served = Template::from_file(bytes).or_printable()?.sign(&[], &KEYS[0]);
    let verified = card::verify(&served, &[KEYS[0].public().into()]).unwrap();
    assert_eq!(verified.form, Form::Text);
    Template::from_file(&served).unwrap();
    Some(())
}

fn card_seeds() -> Vec<Vec<u8>> {
    let flows = json!({"clientCredentials": {"tokenUrl": "https://a.example", "scopes": {"read": "Read"}}});
    let old = json!({
        "name": "n", "description": "d", "version": "1", "url": "https://a.example", "protocolVersion": "0.3.0",
        "additionalInterfaces": [{"url": "https://a.example/v1", "transport": "HTTP+JSON"}],
        "capabilities": {"extensions": [{"uri": "urn:a", "required": true, "params": {"x": 1e-7, "y": [], "z": "é"}}]},
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "k"}, "o": {"type": "oauth2", "flows": flows}},
        "security": [{"key": [], "o": ["read"]}], "supportsAuthenticatedExtendedCard": true,
        "defaultInputModes": [], "defaultOutputModes": [], "skills": [],
    });
    vec![committed!("examples/tutorial/planner.json").to_vec(), json::to_bytes(&old)]
}

/// A key file, and a card that is signed under a header.
fn peer_card(bytes: &[u8]) -> Option<()> {
    let input = parse(bytes)?;
    let keys = PinnedKey::from_file(&json::to_bytes(&input["keys"])).or_printable()?;
    let mut card = Value::Object(input["card"].as_object()?.clone());
    let (_, payload) = Form::payloads(&card).pop()?;
    let protected = to_b64u(&json::to_bytes(&input["header"]));
    let signature = to_b64u(&KEYS[0].sign(format!("{protected}.{}", to_b64u(&payload)).as_bytes()).0);
    if card["signatures"].is_null() {
        card["signatures"] = json!([{"protected": protected, "signature": signature}]);
    }
    let verified = card::verify(&json::to_bytes(&card), &keys).or_printable()?;
    assert_eq!(verified.payload, payload);
    Some(())
}

fn peer_card_seeds() -> Vec<Vec<u8>> {
    let keys = json!({"keys": [
        {"kty": "OKP", "crv": "Ed25519", "x": to_b64u(&KEYS[0].public().0), "kid": "k", "use": "sig"},
        {"kty": "RSA", "n": to_b64u(&[0xff; 256]), "e": "AQAB", "alg": "PS256"},
        super::ap2::KEY.public().to_jwk(),
    ]});
    let terms = json!({"identity": KEYS[0].public(), "measurements": [{"platform": "tdx", "measurement": "m"}]});
    json_seeds(card_seeds().iter().map(|card| {
        let mut card = parse(card).unwrap();
        card["capabilities"]["extensions"] = json!([{"uri": "urn:ca2ad:a2a:v1", "params": terms}]);
        json!({"keys": keys, "header": {"alg": "EdDSA", "kid": "k"}, "card": card})
    }))
}

/// A header on each line.
fn negotiate(bytes: &[u8]) -> Option<()> {
    let headers: Vec<_> = text(bytes)?.lines().filter_map(|line| line.split_once(':')).collect();
    let declared =
        [("urn:a", true), ("urn:b", false)].map(|(uri, required)| Declared { uri: uri.to_owned(), required });
    let agreed = negotiation::negotiate(&headers, &declared).or_printable()?;
    let again = negotiation::request_headers(agreed.version, agreed.activated.iter().map(String::as_str));
    let again = negotiation::negotiate(&again, &declared).unwrap();
    assert_eq!((again.version, again.activated), (agreed.version, agreed.activated));
    Some(())
}

/// `X-Forwarded-For` lines from a proxy. What a client put before them must not change whose request it is.
fn forwarded_for(bytes: &[u8]) -> Option<()> {
    let proxies = Proxies(vec!["10.0.0.0/8".parse().unwrap()]);
    let source = |lines: &[u8]| {
        let mut headers = HeaderMap::new();
        for line in lines.split(|byte| *byte == b'\n') {
            headers.append("x-forwarded-for", HeaderValue::from_bytes(line).ok()?);
        }
        proxies.sender([10, 0, 0, 1].into(), &headers)
    };
    let found = source(bytes)?;
    assert_eq!(source(&[b"198.51.100.1,", bytes].concat()), Some(found));
    Some(())
}

/// The fields that go on to the agent unchecked must hold nothing that the gateway reads.
fn url_query(bytes: &[u8]) -> Option<()> {
    let (_, others) = query::split(&Uri::try_from(bytes).ok()?, &mut HeaderMap::new()).or_printable()?;
    let (passed, mut headers) = (format!("/?{}", others.join("&")), HeaderMap::new());
    assert_eq!(query::split(&passed.parse().ok()?, &mut headers).unwrap(), (json!({}), others));
    assert!(headers.is_empty());
    Some(())
}

/// A header on each line. None that crosses to the agent may pass for the gateway's own.
fn crossing(bytes: &[u8]) -> Option<()> {
    let mut sent = HeaderMap::new();
    for (name, value) in text(bytes)?.lines().filter_map(|line| line.split_once(':')) {
        sent.append(HeaderName::try_from(name).ok()?, value.parse().ok()?);
    }
    assert!(!headers::media_type(&sent).contains(';'));
    let mut crossed = headers::for_agent(&sent);
    assert!(crossed.keys().all(|name| !name.as_str().replace(['_', '.'], "-").starts_with(attached::HEADER_PREFIX)));
    headers::merge(&mut crossed, &[("a2a-extensions", "urn:a".to_owned())]);
    assert_eq!(crossed.get_all("a2a-extensions").iter().count(), 1);
    Some(())
}

/// A method, a space and a path.
fn route(bytes: &[u8]) -> Option<()> {
    let (method, path) = text(bytes)?.split_once(' ')?;
    assert_path_reads_back(&Resource::parse(method, path)?).expect("a path that was read cannot be written");
    Some(())
}

fn assert_path_reads_back(resource: &Resource) -> Option<()> {
    let (method, path) = resource.write()?;
    assert_eq!(Resource::parse(method, &path).as_ref(), Some(resource));
    Some(())
}

fn route_seeds() -> Vec<Vec<u8>> {
    byte_seeds(&[
        "POST /message:stream",
        "GET /v1/card",
        "POST /v1/tasks/a%3Ab:cancel",
        "GET /tasks/%C3%A9:subscribe",
        "DELETE /tasks/a/pushNotificationConfigs/b",
    ])
}

/// The events must not depend on where the network cut the bytes.
fn stream(bytes: &[u8]) -> Option<()> {
    let decode = |bytes: &[u8], piece: usize| -> Vec<_> {
        let mut decoder = sse::Decoder::new(usize::MAX);
        bytes.chunks(piece).flat_map(|piece| decoder.feed(piece).unwrap()).collect()
    };
    let items = decode(bytes, usize::MAX);
    assert_eq!((&decode(bytes, 1), &decode(bytes, 3)), (&items, &items));
    sse::Decoder::new(16).feed(bytes).or_printable();
    for item in &items {
        let sse::Item::Data(data) = item else { continue };
        let on_one_line = data.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }).collect();
        assert_eq!(decode(&sse::event(data), usize::MAX), [sse::Item::Data(on_one_line)]);
    }
    (!items.is_empty()).then_some(())
}
