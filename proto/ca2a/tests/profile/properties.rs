//! Seeded properties: nothing panics, what is written reads back, and no change goes unnoticed.

use ca2ad_profile::{
    chain::Chain,
    credential::{Credential, Terms},
    crypto::ChannelSecret,
    extension::data,
    inbound::Decision,
    json, limits,
    link::LinkPath,
    message::Binding,
    offer::Offer,
    revocation::{Snapshot, Statement},
    sealed,
    text::quoted,
    trace::TracePath,
    verdict::{Responder, Verdict},
};
use proptest::{
    collection::{btree_map, btree_set, vec},
    prelude::*,
    sample::Index,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use crate::fixture::*;

fn any_json() -> impl Strategy<Value = Value> {
    let limit = json::MAX_INT as i64;
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-limit..=limit).prop_map(Value::from),
        "(?s).{0,8}".prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map("(?s).{0,4}", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// The JSON pointer of every value in a document.
fn places(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        Value::Object(members) => members.iter().map(|(key, member)| (key.replace('/', "~1"), member)).collect(),
        _ => vec![],
    };
    let below = |(step, child): (String, &Value)| places(child).into_iter().map(move |rest| format!("/{step}{rest}"));
    children.into_iter().flat_map(below).chain([String::new()]).collect()
}

fn replaced(mut document: Value, place: Index, replacement: &Value) -> Value {
    let place = place.get(&places(&document)).clone();
    *document.pointer_mut(&place).unwrap() = replacement.clone();
    document
}

/// A request with every optional member.
fn full_request(world: &World) -> Vec<u8> {
    let onward = Credential::issue(&world.caller.key, Some(world.chain.leaf()), terms(&world.callee.key, &["read"]));
    world.call(Plan { mutual: true, onward: Some(&onward.unwrap()), ..EXTENDED }).bytes
}

fn is_admitted(world: &World, bytes: &[u8]) -> bool {
    matches!(world.callee.decide(bytes, Binding::A2a).0, Decision::Admitted(_))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_changed_byte_of_a_request_is_admitted(at: Index, flip in 1..128u8) {
        let world = World::new();
        let mut bytes = full_request(&world);
        *at.get_mut(&mut bytes) ^= flip;
        prop_assert!(!is_admitted(&world, &bytes));
    }

    #[test]
    fn no_replaced_value_of_a_request_is_admitted(place: Index, replacement in any_json()) {
        let world = World::new();
        let honest: Value = serde_json::from_slice(&full_request(&world)).unwrap();
        let changed = replaced(honest.clone(), place, &replacement);
        prop_assert_eq!(is_admitted(&world, &json::to_bytes(&changed)), changed == honest);
    }

    #[test]
    fn no_replaced_value_of_an_authenticated_verdict_is_believed(place: Index, replacement in any_json()) {
        let world = World::new();
        let call = world.call(Plan { binding: Binding::ReferenceAuthenticated, payload: None, ..BASIC });
        let (Decision::Admitted(admitted), responder) = world.callee.decide(&call.bytes, Binding::ReferenceAuthenticated) else {
            panic!("the call was not admitted")
        };
        let honest: Value = serde_json::from_slice(&responder.write(&Verdict::accepted(&admitted.hop))).unwrap();
        let changed = replaced(honest.clone(), place, &replacement);
        prop_assert_eq!(call.pending.read_answer(200, &json::to_bytes(&changed)).is_ok(), changed == honest);
    }

    #[test]
    fn a_damaged_document_is_refused_and_nothing_panics(place: Index, replacement in any_json()) {
        let world = World::new();
        let call = world.call(EXTENDED);
        let hop = world.callee.admits(&call.bytes).hop;
        let offer = world.callee.sign_offer(world.callee.unsigned_offer());
        let statement = Statement::sign(&world.root, world.chain.digest(), NOW);
        let readers: [(Value, &dyn Fn(Value) -> bool); 5] = [
            (json::to_value(&world.chain), &|chain| Chain::from_file(&json::to_bytes(&chain)).and_then(|chain| verify(&chain)).is_ok()),
            (json::to_value(&statement), &|statement| Snapshot::from_value(&json!({"as_of": 0, "revocations": [statement]})).is_ok()),
            (offer.to_value(), &|offer| appraise(&offer).is_ok()),
            (hop.record.to_wire(), &|record| LinkPath::verify(&[record]).is_ok()),
            (call.trace.value().clone(), &|record| TracePath::verify(&[record], &[world.caller.key.public()], NOW, None).is_ok()),
        ];
        for (honest, accepts) in readers {
            let changed = replaced(honest.clone(), place, &replacement);
            prop_assert_eq!(accepts(changed.clone()), changed == honest, "{}", changed);
        }
        // A plain verdict has members that nothing covers, but its record is the call's or it is refused.
        let verdict = serde_json::from_slice(&Responder::default().write(&Verdict::accepted(&hop))).unwrap();
        let answer = call.pending.read_answer(200, &json::to_bytes(&replaced(verdict, place, &replacement)));
        prop_assert!(answer.map_or(true, |answer| answer.record == Some(hop.record)));
    }

    #[test]
    fn arbitrary_bytes_are_refused_everywhere(first in prop::sample::select(&[1, 0xCB, b'{']), rest in vec(any::<u8>(), 0..100)) {
        let (bytes, key) = ([&[first], &rest[..]].concat(), ChannelSecret::generate());
        prop_assert!(sealed::open(&key, b"", &bytes).is_err() && data::open(&key, b"", &bytes).is_err());
        prop_assert!(Chain::from_file(&bytes).is_err() && Offer::from_bytes(&bytes).is_err());
    }

    #[test]
    fn canonical_json_reads_back_and_is_stable(value in any_json()) {
        let bytes = json::canonical(&value).unwrap();
        let read = json::parse(&bytes, limits::MESSAGE_BYTES).unwrap();
        prop_assert_eq!(json::canonical(&read).unwrap(), bytes);
        prop_assert_eq!(&read, &value);
        let ascii = json::to_ascii(&value.to_string());
        prop_assert!(ascii.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        prop_assert_eq!(json::parse(ascii.as_bytes(), limits::MESSAGE_BYTES).unwrap(), value);
    }

    #[test]
    fn any_scope_record_id_and_payload_reach_the_callee(
        scope in btree_set("(?s).{1,6}", 1..4), record_id in "(?s).{1,8}", payload in vec(any::<u8>(), 0..200), extension: bool,
    ) {
        let mut world = World::new();
        world.chain = Chain::issue(&world.root, Terms { scope: scope.clone(), ..terms(&world.caller.key, &[]) }).unwrap();
        world.callee.policy = ca2ad_profile::policy::Policy::allow_list(scope.clone());
        let plan = Plan { capability: scope.first().unwrap(), record_id: &record_id, payload: Some(&payload), extension, ..BASIC };
        let admitted = world.callee.admits(&world.call(plan).bytes);
        prop_assert_eq!((admitted.payload, admitted.hop.effective_scope, admitted.hop.record.record_id), (Some(payload), scope, record_id));
    }

    #[test]
    fn quoted_text_is_short_and_has_no_control_character(text in "(?s).{0,400}") {
        let shown = quoted(&text);
        prop_assert!(shown.len() <= 2100 && !shown.contains(char::is_control));
    }
}
