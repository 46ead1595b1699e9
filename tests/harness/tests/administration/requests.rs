//! Signed requests: status, export and rotation, and who may make them.

use ca2ad_admin::{
    CHALLENGE_PATH, REQUEST_PATH,
    request::{Exchange, Invitation},
};
use ca2ad_profile::{crypto::SigningKey, json::tagged};
use ca2ad_tests::{Auditor, call, task};
use prost::Message;

use super::*;

async fn invitation(world: &World) -> Invitation {
    Invitation::from_bytes(&post(&world.relay, CHALLENGE_PATH, "").await.1).unwrap()
}

fn rotation(invitation: Invitation, key: &SigningKey) -> (Vec<u8>, Exchange) {
    let ask = admin_request::Ask::RotateIdentity(RotateIdentityRequest { agent: "one".into() });
    invitation.answer(&AdminRequest { ask: Some(ask) }.encode_to_vec(), key).unwrap()
}

/// A refusal must leave the node as it was.
async fn send(world: &World, request: &[u8]) -> Result<Vec<u8>, Fault> {
    let before = world.state().await;
    match post(&world.relay, REQUEST_PATH, request.to_vec()).await {
        (200, reply) => Ok(reply),
        (status, answer) => {
            assert_eq!((status, world.state().await), (400, before));
            Err(fault(&answer))
        }
    }
}

#[tokio::test]
async fn status_shows_keys_serials_and_settings() {
    let (world, root) = (World::start().await, some_key());
    world.apply(trusting(3, root)).await.unwrap();
    let status = world.relay.admin("status GUEST --unattested").await.unwrap();
    assert_eq!(status["agents"][1]["identity_key"], json!(world.two.key().await));
    let setting = json!({"agent": "one", "peer": null, "key": "trusted_roots", "value": root, "target": "group:fleet", "serial": 3});
    let (key, serials) = (world.administrator.key.public(), json!({"group:fleet": 3}));
    assert_eq!(
        status["administration"],
        json!({"key": key, "groups": ["fleet"], "min_serial": 0, "serials": serials, "settings": [setting], "secrets": []})
    );
    assert_eq!(code(world.relay.admin("status GUEST").await), "USAGE");
    world.relay.admin(&format!("status GUEST --unattested --node {}", world.log_id().await)).await.unwrap();
    assert_eq!(
        code(world.relay.admin(&format!("status GUEST --unattested --node {}", "7".repeat(32))).await),
        "WRONG_TARGET"
    );
}

#[tokio::test]
async fn an_export_of_several_pages_is_the_local_one_and_passes_the_audit() {
    let world = World::start_with(|node| {
        demand_evidence(node);
        node.config["agents"]["one"]["peers"]["two"] = json!({"assurance": "software"});
    })
    .await;
    world.write("chain.json", world.root.issue(world.one.key().await, &["search"]).to_bytes());
    world.relay.send("--group fleet --serial 1 --chain chain.json").await.unwrap();
    call(&world.one, &world.two, task("search", b"tides"), None).await;
    let policy = format!("{}\n#{}", ca2ad_tests::Firmware::tdx().policy(), "-".repeat(1_000_000));
    for serial in 2..11 {
        let setting = Setting { agent: "one".into(), peer: None, change: Change::CallerEvidencePolicy(policy.clone()) };
        world.apply(Body { settings: vec![setting], ..body(serial) }).await.unwrap();
    }
    world.write("key.txt", "value");
    world.relay.admin("secret GUEST --unattested --agent one --name key --file key.txt").await.unwrap();

    let mut auditor = Auditor::new(world.root.public());
    let line = format!("export GUEST --unattested --out {}", auditor.path("remote").display());
    assert_eq!(world.relay.admin(&line).await.unwrap(), auditor.export(&world.node, "local", &[]));
    assert!(fs::read(auditor.path("remote")).unwrap() == fs::read(auditor.path("local")).unwrap());
    auditor.know("one", world.one.key().await);
    auditor.know("two", world.two.key().await);
    let audited = auditor.audit(&["remote"]);
    audited.assert_finds(&[], &[]);
    assert_eq!(audited.0["proved"]["administration_documents"], 10);
}

#[tokio::test]
async fn a_rotation_needs_consent_and_gives_the_new_key() {
    let world = World::start().await;
    let before = world.one.key().await;
    refused(world.relay.admin("rotate GUEST --unattested one").await, "USAGE", "--yes");
    let rotated = world.relay.admin("rotate GUEST --unattested one --yes").await.unwrap();
    assert_eq!(
        (&rotated["previous_identity_key"], &rotated["identity_key"]),
        (&json!(before), &json!(world.one.key().await))
    );
    assert_ne!(world.one.key().await, before);
}

#[tokio::test]
async fn a_request_of_another_key_is_refused_and_uses_up_no_challenge() {
    let world = World::start().await;
    let invitation = invitation(&world).await;
    let mut forged = parse(&rotation(invitation.clone(), &SigningKey::generate()).0);
    assert_eq!(code(send(&world, forged.to_string().as_bytes()).await), "WRONG_KEY");
    forged["signer"] = json!(world.administrator.key.public());
    assert_eq!(code(send(&world, forged.to_string().as_bytes()).await), "WRONG_KEY");
    send(&world, &rotation(invitation, &world.administrator.key).0).await.unwrap();
}

#[tokio::test]
async fn a_signature_on_a_document_is_none_on_a_request() {
    let world = World::start().await;
    let mut request = parse(&rotation(invitation(&world).await, &world.administrator.key).0);
    request.as_object_mut().unwrap().remove("signature");
    request["signature"] = to_value(&world.administrator.key.sign(&tagged("ca2ad/administration/v1", &request)));
    assert_eq!(code(send(&world, request.to_string().as_bytes()).await), "WRONG_KEY");
}

#[tokio::test]
async fn a_request_is_good_once_and_only_its_sender_can_read_the_reply() {
    let world = World::start().await;
    let (request, exchange) = rotation(invitation(&world).await, &world.administrator.key);
    let sealed = send(&world, &request).await.unwrap();
    let key = world.one.key().await.to_string();
    assert!(String::from_utf8_lossy(&exchange.open_reply(&sealed).unwrap()).contains(&key));
    assert!(!String::from_utf8_lossy(&sealed).contains(&key));
    refused(send(&world, &request).await, "REQUEST_REPLAYED", "already used");
}

#[tokio::test]
async fn a_request_ends_with_its_run() {
    let mut world = World::start().await;
    let (request, _) = rotation(invitation(&world).await, &world.administrator.key);
    world.node.restart().await;
    refused(send(&world, &request).await, "REQUEST_REPLAYED", "another run");
}

#[tokio::test]
async fn a_request_ends_with_its_challenge() {
    let world = World::start_with(|node| node.config["limits"]["challenge_lifetime"] = json!("1ms")).await;
    let invitation = invitation(&world).await;
    let expiry = ca2ad_profile::challenge::stated_expiry(&invitation.challenge).unwrap();
    ca2ad_tests::wait_for("the challenge to expire", async || (now() > expiry).then_some(())).await;
    refused(send(&world, &rotation(invitation, &world.administrator.key).0).await, "REQUEST_REPLAYED", "expired");
}

#[tokio::test]
async fn a_node_does_not_answer_under_another_log_id() {
    let world = World::start().await;
    let renamed = Invitation { log_id: LogId([7; 16]), ..invitation(&world).await };
    assert_eq!(code(send(&world, &rotation(renamed, &world.administrator.key).0).await), "WRONG_TARGET");
}

#[tokio::test]
async fn people_can_read_the_settings_in_the_status_and_the_ledger() {
    let world = World::start().await;
    world.apply(Body { reset_clock: true, ..trusting(3, some_key()) }).await.unwrap();
    let expected = [
        (&["status"][..], "3 for group:fleet\n  settings    trusted_roots of one: "),
        (&["ledger", "list"], "serial 3 for group:fleet: trusted_roots of one, a reset of the clock"),
    ];
    for (verb, text) in expected {
        let mut command = std::process::Command::new(ca2ad_tests::ca2actl());
        command.args(verb).env("CA2AD_SOCKET", world.node.socket()).env_remove("CLICOLOR_FORCE");
        let exit = ca2ad_tests::Process::run(&mut command).await;
        assert!(exit.stdout.contains(text), "{exit:?}");
    }
}
