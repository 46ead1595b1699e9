//! Which documents apply, and that each applies whole or not at all.

use ca2ad_profile::{
    credential::Terms,
    crypto::Digest,
    json::tagged,
    revocation::{Snapshot, Statement},
};
use ca2ad_tests::{Firmware, terms};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

/// Signs whatever `change` leaves.
fn edited(world: &World, body: Body, change: impl FnOnce(&mut Value)) -> Value {
    let mut document = body.sign(&world.administrator.key);
    document.as_object_mut().unwrap().remove("signature");
    change(&mut document);
    document["signature"] = to_value(&world.administrator.key.sign(&tagged("ca2ad/administration/v1", &document)));
    document
}

#[tokio::test]
async fn one_document_carries_every_kind_of_part_and_all_outlast_a_restart() {
    let mut world = World::start_with(|node| {
        demand_evidence(node);
        node.config["agents"]["two"]["max_revocation_staleness"] = json!("1h");
    })
    .await;
    let (new_root, firmware) = (Root::generate(), Firmware::tdx());
    let (revoked, kept) = (world.root.issue(some_key(), &["search"]), world.root.issue(some_key(), &["search"]));
    assert_eq!(code(verify(&world.two, &kept).await), "REVOCATION_STATUS_UNKNOWN");
    let revocations = vec![Statement::sign(&world.root.key, revoked.leaf().digest(), now())];
    world.write("revocations.json", to_value(&Snapshot { as_of: now(), revocations }).to_string());
    world.write("one.json", world.root.issue(world.one.key().await, &["search"]).to_bytes());
    world.write("two.json", world.root.issue(world.two.key().await, &["search"]).to_bytes());
    world.write("policy.toml", firmware.policy());
    world.write("collateral.json", firmware.collateral());

    let flags = format!(
        "--node {} --serial 7 --roots one={} --caller-policy one=policy.toml --revocations revocations.json \
         --collateral collateral.json --chain one.json --chain two.json --reset-clock",
        world.node.status().await.log_id,
        new_root.public()
    );
    let applied = world.relay.send(&flags).await.unwrap();
    let entries = world.node.client("").entries(EntryFilter::default()).await;
    let kinds: Vec<_> = entries.iter().map(|entry| format!("{} {}", entry.kind, entry.agent)).collect();
    let expected = ["boot ", "clock ", "revocation ", "collateral ", "install one", "install two", "administration "];
    assert_eq!((kinds, &applied["entry_index"]), (expected.map(String::from).to_vec(), &json!(6)));
    assert_eq!(
        parse(&entries[6].json)["body"]["document"],
        parse(&fs::read(world.node.path("document.json")).unwrap())
    );
    assert_eq!(entries[1].time_ms, entries[6].time_ms);

    for next in ["from the log", "from a snapshot", "the end"] {
        verify(&world.one, &new_root.issue(some_key(), &["search"])).await.unwrap();
        assert_eq!(code(verify(&world.one, &kept).await), "UNTRUSTED_DELEGATION_ROOT");
        verify(&world.two, &kept).await.unwrap();
        assert_eq!(code(verify(&world.two, &revoked).await), "CREDENTIAL_REVOKED");
        let status = world.node.status().await;
        assert!(status.agents.iter().all(|agent| agent.chains.len() == 1) && !status.collateral.is_empty());
        assert_eq!(status.administration.unwrap().settings.len(), 2);
        refused(world.deliver(&parse(&entries[6].json)["body"]["document"]).await, "DOCUMENT_REPLAYED", "serial 7");
        match next {
            "from the log" => world.node.kill().await,
            "from a snapshot" => world.node.stop().await,
            _ => break,
        }
        world.node.start().await;
    }
}

#[tokio::test]
async fn a_document_of_another_key_is_refused() {
    let world = World::start().await;
    let mut forged = trusting(1, some_key()).sign(&Administrator::generate().key);
    refused(world.deliver(&forged).await, "WRONG_KEY", "its signer is");
    forged["signer"] = json!(world.administrator.key.public());
    refused(world.deliver(&forged).await, "WRONG_KEY", "signature does not verify");
}

#[tokio::test]
async fn a_document_that_was_altered_is_refused() {
    let world = World::start().await;
    let genuine = trusting(1, some_key()).sign(&world.administrator.key);
    for (pointer, value) in
        [("/serial", json!(2)), ("/expires_at", json!(now() + 9999)), ("/settings/0/value/0", json!(some_key()))]
    {
        let mut altered = genuine.clone();
        *altered.pointer_mut(pointer).unwrap() = value;
        refused(world.deliver(&altered).await, "WRONG_KEY", "signature does not verify");
    }
    world.deliver(&genuine).await.unwrap();
}

#[tokio::test]
async fn a_document_for_another_node_is_refused() {
    let world = World::start().await;
    let to = |log_id| Body { target: Target::Node(log_id), ..trusting(1, some_key()) };
    refused(world.apply(to(LogId([7; 16]))).await, "WRONG_TARGET", "the node 0707");
    world.apply(to(world.log_id().await)).await.unwrap();
}

#[tokio::test]
async fn a_document_for_another_group_is_refused() {
    let world = World::start().await;
    let foreign = Body { target: Target::Group("others".into()), ..trusting(1, some_key()) };
    refused(world.apply(foreign).await, "WRONG_TARGET", "the group others");
}

#[tokio::test]
async fn an_expired_document_is_refused_even_if_it_resets_the_clock() {
    let world = World::start().await;
    for reset_clock in [false, true] {
        let expired = Body { issued_at: now() - 100, expires_at: now() - 10, reset_clock, ..trusting(1, some_key()) };
        refused(world.apply(expired).await, "DOCUMENT_EXPIRED", "s before the node's time");
    }
}

#[tokio::test]
async fn a_document_from_the_future_is_refused() {
    let world = World::start().await;
    let signed_in = |seconds| Body { issued_at: now() + seconds, ..trusting(1, some_key()) };
    refused(world.apply(signed_in(3000)).await, "DOCUMENT_EARLY", "s after the node's time");
    world.apply(signed_in(200)).await.unwrap();
}

#[tokio::test]
async fn a_document_applies_once_however_many_carry_it() {
    let world = World::start().await;
    let document = trusting(5, some_key()).sign(&world.administrator.key).to_string();
    let answers = futures_util::future::join_all((0..8).map(|_| post(&world.relay, DOCUMENT_PATH, document.clone())));
    let refusals = answers.await.into_iter().filter(|(status, _)| *status != 200);
    assert_eq!(refusals.map(|(_, answer)| fault(&answer).code).collect::<Vec<_>>(), ["DOCUMENT_REPLAYED"; 7]);
}

#[tokio::test]
async fn an_older_document_is_refused_and_each_target_has_its_own_serials() {
    let (world, root) = (World::start().await, some_key());
    world.apply(trusting(5, root)).await.unwrap();
    for serial in [4, 5] {
        refused(world.apply(trusting(serial, some_key())).await, "DOCUMENT_SUPERSEDED", "not above 5");
    }
    world.apply(Body { target: Target::Node(world.log_id().await), ..body(1) }).await.unwrap();
    assert_eq!(world.roots_of_one().await, [root]);
}

#[tokio::test]
async fn a_document_below_the_least_serial_is_refused() {
    let world = World::start_with(|node| node.config["administrator"]["min_serial"] = json!(10)).await;
    refused(world.apply(body(9)).await, "DOCUMENT_SUPERSEDED", "min_serial");
    world.apply(body(10)).await.unwrap();
}

#[tokio::test]
async fn a_document_can_demand_the_one_before_it() {
    let world = World::start().await;
    refused(world.relay.send("--group fleet --serial 2 --after 1").await, "DOCUMENT_SKIPS", "follow serial 1");
    world.relay.send("--group fleet --serial 1 --after 0").await.unwrap();
    world.relay.send("--group fleet --serial 2 --after 1").await.unwrap();
}

#[tokio::test]
async fn a_signed_document_has_one_spelling_and_a_known_version() {
    let world = World::start().await;
    let setting = |more: Value| json!([more]);
    let twice = to_value(&trusting(1, some_key()).settings[0]);
    let cases = [
        ("version", json!(2), "UNKNOWN_VERSION", "version 2"),
        ("grants", json!([1]), "INVALID_DOCUMENT", "unknown field"),
        ("reset_clock", json!(false), "INVALID_DOCUMENT", "not left out"),
        ("serial", json!(0), "INVALID_DOCUMENT", "at least 1"),
        ("serial", json!(1u64 << 53), "INVALID_DOCUMENT", "2^53"),
        ("target", json!("fleet"), "INVALID_DOCUMENT", "a target is"),
        ("settings", json!([twice, twice]), "INVALID_DOCUMENT", "twice"),
        ("settings", setting(json!({"agent": "one", "key": "allow", "value": []})), "INVALID_DOCUMENT", "malformed"),
        (
            "settings",
            setting(json!({"agent": "o\n", "key": "trusted_roots", "value": []})),
            "INVALID_DOCUMENT",
            "a name is",
        ),
        (
            "settings",
            setting(json!({"agent": "one", "key": "identity", "value": some_key()})),
            "INVALID_DOCUMENT",
            "name a peer",
        ),
        (
            "settings",
            setting(json!({"agent": "one", "key": "trusted_roots", "value": ["00".repeat(32)]})),
            "INVALID_DOCUMENT",
            "not a usable",
        ),
    ];
    for (member, value, code, cause) in cases {
        refused(world.deliver(&edited(&world, body(1), |document| document[member] = value)).await, code, cause);
    }
    for garbage in [json!([]), json!("text"), json!({"version": 1})] {
        assert_eq!(code(world.deliver(&garbage).await), "INVALID_DOCUMENT");
    }
    refused(world.deliver(&json!(vec![json!({"": []}); 10_000])).await, "INVALID_DOCUMENT", "opening brackets");
    world.deliver(&edited(&world, body(1), |_| {})).await.unwrap();
}

#[tokio::test]
async fn one_bad_part_refuses_the_whole_document() {
    let world = World::start().await;
    let (one, victim) = (world.one.key().await, world.root.issue(some_key(), &["search"]));
    let revoke = |chain: &Chain| to_value(&Statement::sign(&world.root.key, chain.leaf().digest(), now()));
    let (good, doomed) = (world.root.issue(one, &["search"]), world.root.issue(one, &["write"]));
    let whole = Body {
        revocations: vec![revoke(&victim), revoke(&doomed)],
        chains: vec![to_value(&good)],
        reset_clock: true,
        ..trusting(1, some_key())
    };
    let with_chain = |chain: Value| Body { chains: vec![to_value(&good), chain], ..whole.clone() };
    let expired = world.root.issue_on(Terms { not_after: Some(now() - 10), ..terms(one, &["search"]) });
    let mut widened = to_value(&good);
    widened[0]["scope"] = json!(["everything"]);
    let mut forged = revoke(&victim);
    forged["revoked_digest"] = json!(Digest::of(b"another"));
    let stranger = Setting { agent: "three".into(), peer: None, change: Change::TrustedRoots(Vec::new()) };
    let cases = [
        (with_chain(to_value(&expired)), "CREDENTIAL_EXPIRED", "chain 2"),
        (with_chain(widened), "INVALID_CREDENTIAL", "chain 2"),
        (with_chain(to_value(&doomed)), "CREDENTIAL_REVOKED", "chain 2"),
        (
            with_chain(to_value(&world.root.issue(some_key(), &["search"]))),
            "INVALID_DOCUMENT",
            "no agent has the identity",
        ),
        (Body { revocations: vec![revoke(&victim), forged], ..whole.clone() }, "INVALID_REVOCATION", "revocation 2"),
        (Body { revocations_as_of: Some(now() + 3000), ..whole.clone() }, "INVALID_REVOCATION", "ahead"),
        (
            Body { collateral: Some(parse(&Firmware::tdx().collateral())), ..whole.clone() },
            "INVALID_COLLATERAL",
            "collateral: ",
        ),
        (
            Body { settings: vec![whole.settings[0].clone(), stranger], ..whole.clone() },
            "INVALID_DOCUMENT",
            "no such agent",
        ),
    ];
    for (body, code, cause) in cases {
        refused(world.apply(body).await, code, cause);
        verify(&world.two, &victim).await.unwrap();
    }
    world.apply(whole).await.unwrap();
    assert_eq!(code(verify(&world.two, &victim).await), "CREDENTIAL_REVOKED");
}

#[tokio::test]
async fn a_new_chain_takes_the_place_of_one_that_the_same_document_revokes() {
    let world = World::start().await;
    let one = world.one.key().await;
    let chains: Vec<_> = (0..257).map(|_| world.root.issue(one, &["search"])).collect();
    let installing = |serial, chains: &[Chain]| Body { chains: chains.iter().map(to_value).collect(), ..body(serial) };
    refused(world.apply(installing(1, &chains)).await, "LIMIT_REACHED", "chain 257");
    world.apply(installing(1, &chains[..256])).await.unwrap();
    let revocations = vec![to_value(&Statement::sign(&world.root.key, chains[0].leaf().digest(), now()))];
    world.apply(Body { revocations, ..installing(2, &chains[255..]) }).await.unwrap();
    let held = world.one.description().await.chains;
    assert!(held.len() == 256 && held.iter().all(|chain| chain.problem.is_empty()));
}

#[tokio::test]
async fn a_node_that_pins_no_key_takes_nothing() {
    let world = World::start_with(|node| drop(node.config.as_object_mut().unwrap().remove("administrator"))).await;
    assert_eq!(code(world.apply(body(1)).await), "NO_ADMINISTRATOR");
    assert_eq!(code(world.relay.admin("status GUEST --unattested").await), "NO_ADMINISTRATOR");
}

#[tokio::test]
async fn signing_refuses_bad_flags_and_takes_files_as_an_editor_saved_them() {
    let world = World::start_with(demand_evidence).await;
    for flags in [
        "--serial 1",
        "--group a/b",
        "--node 12",
        "--group g --roots one",
        "--group g --peer-identity one=00",
        "--group g --serial 2 --after 2",
    ] {
        assert_eq!(code(world.relay.send(flags).await), "USAGE", "{flags}");
    }
    refused(world.relay.send("--group fleet --roots one= --roots one=").await, "INVALID_DOCUMENT", "twice");

    let from_windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    world.write("policy.toml", from_windows(&Firmware::tdx().policy()));
    let (root, node) = (some_key().to_string(), world.log_id().await.to_string().to_uppercase());
    let flags = format!("--node {node} --roots one={} --caller-policy one=policy.toml", root.to_uppercase());
    world.relay.admin(&format!("sign --key admin.key --out signed.json {flags}")).await.unwrap();
    world.write("saved.json", from_windows(&fs::read_to_string(world.node.path("signed.json")).unwrap()));
    world.relay.admin("apply GUEST --unattested saved.json").await.unwrap();
    assert_eq!(world.one.description().await.trusted_roots, [root]);
    assert_eq!(code(world.relay.admin("apply GUEST --unattested signed.json").await), "DOCUMENT_REPLAYED");
}

#[tokio::test]
async fn a_document_that_cannot_be_recorded_changes_nothing_and_can_be_sent_again() {
    let (mut world, root) = (World::start().await, some_key());
    let victim = world.root.issue(some_key(), &["search"]);
    let revocations = vec![to_value(&Statement::sign(&world.root.key, victim.leaf().digest(), now()))];
    let chains = vec![to_value(&world.root.issue(world.one.key().await, &["search"]))];
    let document = Body { revocations, chains, ..trusting(1, root) }.sign(&world.administrator.key);
    let daemon = Pid::from_raw(world.node.process().id() as i32);
    let limit_files = |current| prlimit(daemon, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();

    let before = world.state().await;
    limit_files(Some(1));
    let (status, answer) = post(&world.relay, DOCUMENT_PATH, document.to_string()).await;
    assert_eq!((status, fault(&answer).code.as_str()), (503, "LEDGER_UNAVAILABLE"));
    assert!(!fault(&answer).message.contains('/'));
    assert_eq!(StatusResponse { warnings: Vec::new(), ..world.state().await }, before);
    verify(&world.two, &victim).await.unwrap();

    limit_files(None);
    world.deliver(&document).await.unwrap();
    assert_eq!(world.roots_of_one().await, [root]);
}

/// Another implementation signed it from the manual's description. Never make it anew.
#[tokio::test]
async fn a_version_1_document_applies() {
    let document = parse(include_bytes!("../../fixtures/administration-v1/document.json"));
    let mut world = World::start_with(|node| {
        demand_evidence(node);
        node.config["administrator"]["key"] = document["signer"].clone();
        node.config["agents"]["one"]["peers"]["two"] = json!({});
    })
    .await;
    world.deliver(&document).await.unwrap();
    world.node.restart().await;
    assert_eq!(json!(world.roots_of_one().await), document["settings"][0]["value"]);
    assert_eq!(world.node.status().await.administration.unwrap().settings.len(), 5);
}
