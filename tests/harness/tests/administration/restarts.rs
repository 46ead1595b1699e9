//! What stored documents come to under a later config, and in a log that the host has edited.

use ca2ad::store::{Folder, Opening, Store};
use ca2ad_ledger::event::{self, Event};
use ca2ad_profile::{crypto::SigningKey, revocation::Statement};

use super::*;

/// As a host can, where no state key vouches for the log.
async fn append_as_host(world: &mut World, documents: &[Value]) {
    world.node.stop().await;
    let folder = Folder::lock(&world.node.path("state")).unwrap();
    let log_id = folder.log_id().unwrap().unwrap();
    let opening = Opening { log_id, log_key: SigningKey::generate(), mac_keys: Vec::new(), anchor: None };
    let (store, _) = Store::open(folder, opening).unwrap();
    let entry = |document: &Value| (None, Event::Administration(event::Administration { document: document.clone() }));
    store.submit_together(now() * 1000, documents.iter().map(entry).collect()).unwrap().durable().await.unwrap();
    drop(store);
    world.node.start().await;
}

async fn without_state_key() -> World {
    World::start_with(|node| node.config["state_key"] = json!({"source": "none"})).await
}

#[tokio::test]
async fn a_host_cannot_invent_a_setting_or_block_the_next_one() {
    let (mut world, [first, second]) = (without_state_key().await, [some_key(), some_key()]);
    world.apply(trusting(1, first)).await.unwrap();
    let own = trusting(8, some_key()).sign(&SigningKey::generate());
    let mut forged = trusting(9, some_key()).sign(&SigningKey::generate());
    forged["signer"] = json!(world.administrator.key.public());
    append_as_host(&mut world, &[own, forged, json!("garbage")]).await;

    assert_eq!(world.roots_of_one().await, [first]);
    let warnings = world.warnings().await;
    assert!(warnings.contains("serial 8 does not count: its signer is"), "{warnings}");
    assert!(warnings.contains("serial 9 does not count: its signature does not verify"), "{warnings}");
    world.apply(trusting(2, second)).await.unwrap();
    assert_eq!(world.roots_of_one().await, [second]);
}

#[tokio::test]
async fn a_host_cannot_bring_in_another_targets_document_or_put_an_older_one_last() {
    let (mut world, root) = (without_state_key().await, some_key());
    world.apply(trusting(5, root)).await.unwrap();
    let foreign = Body { target: Target::Node(LogId([7; 16])), issued_at: now() + 9, ..trusting(6, some_key()) };
    let older = Body { issued_at: now() + 9, ..trusting(4, some_key()) };
    let documents = [foreign, older].map(|body| body.sign(&world.administrator.key));
    append_as_host(&mut world, &documents).await;
    assert_eq!(world.roots_of_one().await, [root]);
    assert!(world.warnings().await.contains("serial 6 does not count: it is for the node"));
}

#[tokio::test]
async fn a_host_cannot_keep_a_document_and_drop_its_revocations() {
    let mut world = without_state_key().await;
    let chain = world.root.issue(some_key(), &["search"]);
    let revocations = vec![to_value(&Statement::sign(&world.root.key, chain.leaf().digest(), now()))];
    let document = Body { revocations, ..body(1) }.sign(&world.administrator.key);
    append_as_host(&mut world, &[document]).await;
    assert_eq!(code(verify(&world.one, &chain).await), "CREDENTIAL_REVOKED");
}

#[tokio::test]
async fn a_setting_outlasts_later_documents_and_reloads_until_the_least_serial_passes_it() {
    let (mut world, root) = (World::start().await, some_key());
    world.apply(trusting(1, some_key())).await.unwrap();
    world.apply(trusting(2, root)).await.unwrap();
    world.apply(body(3)).await.unwrap();
    world.apply(body(4)).await.unwrap();
    world.node.config["administrator"]["min_serial"] = json!(2);
    world.node.reload().await.unwrap();
    assert_eq!(world.roots_of_one().await, [root]);

    world.node.config["administrator"]["min_serial"] = json!(3);
    world.node.restart().await;
    assert_eq!((world.roots_of_one().await, world.warnings().await), (vec![world.root.public()], String::new()));
    refused(world.apply(body(3)).await, "DOCUMENT_SUPERSEDED", "not above 4");
}

#[tokio::test]
async fn a_new_administrator_ends_the_old_ones_settings_and_serials() {
    let mut world = World::start().await;
    world.apply(trusting(100, some_key())).await.unwrap();
    let old = std::mem::replace(&mut world.administrator, Administrator::generate());
    world.administrator.pin(&mut world.node);
    world.node.reload().await.unwrap();
    assert_eq!(world.roots_of_one().await, [world.root.public()]);
    assert!(world.warnings().await.contains("serial 100 does not count"));
    assert_eq!(code(world.deliver(&body(101).sign(&old.key)).await), "WRONG_KEY");
    world.apply(body(1)).await.unwrap();
}
