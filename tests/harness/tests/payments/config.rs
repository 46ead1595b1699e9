//! The payments table, and the key that it brings.

use ca2ad_api::v1::{EntryFilter, RotateIdentityRequest};

use crate::market::*;

#[tokio::test]
async fn a_payments_table_brings_a_key_that_lasts_until_rotation_and_is_in_boot_entries() {
    let mut node = Node::serving(json!({"shop": {}})).await;
    assert_eq!(failure(connect(&node, "shop").await.describe_payments().await), "CONFIG_ERROR");
    node.config["agents"]["shop"]["payments"] = json!({"id": "shop", "roles": ["merchant"]});
    node.reload().await.unwrap();
    let key = key_of(&connect(&node, "shop").await).await;
    node.kill().await;
    node.start().await;
    let (client, shop) = (node.client("shop"), connect(&node, "shop").await);
    assert_eq!(key_of(&shop).await, key);

    let boots = node.client("").entries(EntryFilter { kinds: vec!["boot".into()], ..Default::default() }).await;
    let listed = |at: usize| {
        serde_json::from_slice::<Value>(&boots[at].json).unwrap()["body"]["agents"]["shop"]["payment"].take()
    };
    assert_eq!([listed(0), listed(1)], [Value::Null, json!({"key": key, "custody": "operator_visible"})]);
    let declared: Value = serde_json::from_slice(&client.description().await.card_extensions).unwrap();
    assert_eq!(
        [&declared[2]["uri"], &declared[2]["required"], &declared[2]["params"]],
        [&json!(URI), &json!(true), &json!({"roles": ["merchant"]})]
    );

    client.rotate_identity(RotateIdentityRequest::default()).await.unwrap();
    assert_ne!(key_of(&shop).await, key);
}

#[tokio::test]
async fn a_faulty_payments_table_is_named() {
    let mut node = Node::serving(json!({"shop": {}})).await;
    let jwk = new_key().public().to_jwk();
    let with = |name: &str, value: &str| {
        let mut changed = jwk.clone();
        changed[name] = json!(value);
        json!([changed.to_string()])
    };
    let verifier = json!({"audience": "wallet", "key": jwk.to_string()});
    for (key, value, cause) in [
        ("roles", json!([]), "roles is empty"),
        ("roles", json!(["buyer"]), "unknown variant"),
        ("uri", json!("https://example.com/ap2"), "AP2's URIs are"),
        ("accepts", json!({"IntentMandate": ["shopper"]}), "is not one of"),
        ("relays_to", json!(["shop"]), "own audience"),
        ("user_keys", json!(["abc"]), "expected a JWK"),
        ("user_keys", with("d", "AA"), "private key"),
        ("user_keys", with("x", jwk["y"].as_str().unwrap()), "not a point"),
        ("user_certificate_roots", json!(["abc"]), "not a certificate"),
        ("verifiers", json!({"a": verifier, "b": verifier}), "the same audience"),
        ("peers", json!({"ghost": {}}), "no peer 'ghost'"),
    ] {
        node.config["agents"]["shop"]["payments"] = json!({"id": "shop", "roles": ["merchant"]});
        node.config["agents"]["shop"]["payments"][key] = value;
        let fault = node.reload().await.unwrap_err();
        assert!(fault.message.contains(cause), "{cause}: {fault:?}");
    }
}
