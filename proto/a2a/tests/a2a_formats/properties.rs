use ca2ad_a2a::{
    card::Template,
    message::{self, Kind},
    negotiation::{Declared, negotiate},
};
use ca2ad_profile::json;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{
    cards::{key, sample, signed, verify},
    messages::{SHAPES, data_part, message_of, task},
};

fn values() -> impl Strategy<Value = Value> {
    let text = prop::sample::select(vec!["", "a", "é\u{1f600}", "text", "data", "type", "http", "0.3", "security"]);
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<i16>().prop_map(|n| Value::from(f64::from(n) / 4.0)),
        text.clone().prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 16, 4, move |inner| {
        let members = prop::collection::vec((text.clone(), inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![members, prop::collection::vec(inner, 0..3).prop_map(Value::from)]
    })
}

fn places(value: &Value, place: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(n, item)| places(item, format!("{place}/{n}"), found))
        }
        Value::Object(members) => members.iter().for_each(|(key, item)| places(item, format!("{place}/{key}"), found)),
        _ => {}
    }
    found.push(place);
}

/// The document with one of its values replaced.
fn changed(mut document: Value, which: Index, value: Value) -> Value {
    let mut found = Vec::new();
    places(&document, String::new(), &mut found);
    *document.pointer_mut(which.get::<String>(&found)).unwrap() = value;
    document
}

fn secured() -> Value {
    let mut card = sample(&["1.0", "0.3"]);
    card["securitySchemes"] = json!({"s": {"oauth2SecurityScheme": {"flows": {"password": {"tokenUrl": "t"}}}}});
    card["securityRequirements"] = json!([{"schemes": {"s": {"list": ["read"]}}}]);
    signed(&card)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_shape_gives_the_same_data_parts(data in prop::collection::vec(values(), 1..4)) {
        let data: Vec<_> = data.into_iter().map(|value| json!({"value": value})).collect();
        for shape in SHAPES {
            let message = message_of(shape, data.iter().map(|one| data_part(shape, one.clone())).collect());
            prop_assert!(message::read(&message, shape, Kind::Message).unwrap().data_parts().eq(&data));
        }
    }

    #[test]
    fn a_changed_task_is_refused_or_keeps_its_required_members(shape in 0..3usize, which: Index, value in values()) {
        let task = changed(task(SHAPES[shape]), which, value);
        if message::read(&task, SHAPES[shape], Kind::Task).is_ok() {
            prop_assert!(task["id"].is_string() && !task["status"]["state"].is_null(), "{task}");
        }
    }

    #[test]
    fn any_protobuf_is_an_object_or_refused(bytes in prop::collection::vec(prop::sample::select(vec![0, 1, 2, 4, 8, 10, 17, 18, 26, 34, 42, 50, 255]), 0..24)) {
        prop_assert!(message::from_protobuf(&bytes, Kind::StreamItem).ok().is_none_or(|value| value.is_object()));
    }

    #[test]
    fn a_changed_card_never_verifies_to_a_payload_that_was_not_signed(which: Index, value in values()) {
        let mut card = secured();
        if let Ok(verified) = verify(&changed(card.clone(), which, value)) {
            card.as_object_mut().unwrap().remove("signatures");
            let payloads = ca2ad_a2a::card::Form::payloads(&card);
            prop_assert!(payloads.iter().any(|(_, payload)| *payload == verified.payload));
            prop_assert_eq!(verified.terms.identity, Some(key().public()));
        }
    }

    #[test]
    fn a_card_file_is_refused_or_signs_to_one_that_verifies_whole(which: Index, value in values()) {
        let file = changed(secured(), which, value);
        if Template::from_file(&json::to_bytes(&file)).is_ok() {
            prop_assert_eq!(verify(&signed(&file)).unwrap().unsigned_members, [""; 0]);
        }
    }

    /// For each of four extensions: declared, required, asked for under the new name, and under the old.
    #[test]
    fn negotiation_follows_a_simple_model(is_v1: bool, flags: [[bool; 4]; 4]) {
        let uris = |has: &dyn Fn([bool; 4]) -> bool| -> Vec<_> {
            (0..4).filter(|&n| has(flags[n])).map(|n| format!("urn:{n}")).collect()
        };
        let declared: Vec<_> =
            (0..4).filter(|&n| flags[n][0]).map(|n| Declared { uri: format!("urn:{n}"), required: flags[n][1] }).collect();
        let mut headers = vec![("x-a2a-extensions", uris(&|flag| flag[3]).join(" ,"))];
        headers.extend(uris(&|flag| flag[2]).into_iter().map(|uri| ("A2A-EXTENSIONS", uri)));
        headers.extend(is_v1.then(|| ("A2A-Version", "1.0".to_owned())));
        let asked = |flag: [bool; 4]| flag[2] || (flag[3] && !is_v1);
        let echo = [("A2A-Extensions", uris(&|flag| flag[0] && flag[2])), ("X-A2A-Extensions", uris(&|flag| flag[0] && flag[3] && !is_v1))];
        let echo = echo.into_iter().filter(|(_, uris)| !uris.is_empty()).map(|(name, uris)| (name, uris.join(", ")));
        let is_met = uris(&|flag| flag[0] && flag[1] && !asked(flag)).is_empty();
        let expected = if is_met { Ok((uris(&|flag| flag[0] && asked(flag)), echo.collect())) } else { Err(-32008) };
        let found = negotiate(&headers, &declared);
        prop_assert_eq!(found.map(|found| (found.activated, found.echo)).map_err(|fault| fault.kind.code()), expected);
    }
}
