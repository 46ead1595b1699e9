//! A new config in a running daemon.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn sighup_applies_and_records_a_good_config() {
    let mut pair = Pair::start().await;
    let (before, (prepared, admission)) = (pair.researcher.description().await, admitted_search(&pair).await);
    let unsent = pair.planner.prepare(&pair.researcher, search()).await.unwrap().message;
    pair.callee.config["agents"]["researcher"]["allow"] = json!(["write"]);
    pair.callee.write_config();
    pair.callee.signal(Signal::HUP);
    let entry = wait_for("the reload's entry", async || bodies(&pair.callee.client(""), "config").await.pop()).await;

    let after = pair.researcher.description().await;
    assert_eq!(entry["config_digest"], pair.callee.status().await.config_digest);
    assert_eq!(entry["agents"]["researcher"]["policy_digest"], after.policy_digest);
    assert_eq!((before.identity_key, before.channel_key), (after.identity_key, after.channel_key));
    assert_eq!(refused(&pair.researcher, &unsent).await.code, "SCOPE_NOT_PERMITTED");
    call(&pair.planner, &pair.researcher, task("write", b"change"), None).await;
    let verdict = reply(&pair.researcher, &admission.admission, b"answer").await.unwrap();
    pair.planner.finish(&prepared, Some(verdict)).await.expect("a task outlasts a reload");
}

#[tokio::test]
async fn a_bad_config_leaves_the_old_one_in_force() {
    let mut pair = Pair::start().await;
    let (good, before) = (pair.callee.config.clone(), pair.callee.status().await);
    pair.callee.config["agents"]["researcher"] = json!({"alow": []});
    pair.callee.write_config();
    pair.callee.signal(Signal::HUP);
    pair.callee.wait_for_log("alow").await;

    write_state_key(&pair.callee.path("new.key"));
    for (key, value, cause) in [
        ("limits", json!({"handels": 1}), "handels"),
        ("socket", json!("elsewhere.sock"), "restart"),
        ("state_dir", json!("elsewhere"), "restart"),
        ("state_key", json!({"source": "file", "path": "new.key"}), "rekey"),
    ] {
        pair.callee.config = good.clone();
        pair.callee.config["agents"]["researcher"]["allow"] = json!([]);
        pair.callee.config[key] = value;
        let fault = pair.callee.reload().await.unwrap_err();
        assert_eq!(fault.code, "CONFIG_ERROR");
        assert_mentions(&fault.message, cause);
    }
    fs::remove_file(pair.callee.config_file()).unwrap();
    assert_eq!(code(pair.researcher.reload(default()).await), "CONFIG_ERROR");

    let after = pair.callee.status().await;
    assert_eq!((after.config_digest, after.checkpoint), (before.config_digest, before.checkpoint));
    admitted_search(&pair).await;
}

#[tokio::test]
async fn only_a_reload_that_changes_something_ends_appraised_peers() {
    let mut pair = Pair::start().await;
    let peer = pair.planner.appraise(&pair.researcher).await.unwrap().peer;
    let before = pair.caller.status().await;
    assert_eq!(pair.caller.reload().await, Ok(ReloadResponse { config_digest: before.config_digest, changed: false }));
    assert_eq!(pair.caller.status().await.checkpoint, before.checkpoint);
    seal_to_peer(&pair.planner, &peer, b"data").await.unwrap();

    pair.caller.config["limits"] = json!({"drain": "5s"});
    assert!(pair.caller.reload().await.unwrap().changed);
    assert_eq!(code(seal_to_peer(&pair.planner, &peer, b"data").await), "UNKNOWN_HANDLE");
    assert_eq!(code(pair.planner.prepare_call(PrepareCallRequest { peer, ..search() }).await), "UNKNOWN_HANDLE");
}

#[tokio::test]
async fn the_config_digest_covers_the_file_and_every_policy() {
    let mut node = Node::new(json!({"listed": {"allow": ["b", "a"]}, "ruled": {"cedar": "policy.cedar"}}));
    for (run, policy) in
        ["permit (principal, action, resource);", "forbid (principal, action, resource);"].iter().enumerate()
    {
        fs::write(node.path("policy.cedar"), policy).unwrap();
        match run {
            0 => node.start().await,
            _ => assert!(node.reload().await.unwrap().changed),
        }
        let described = json!({
            "file": Digest::of(&fs::read(node.config_file()).unwrap()),
            "policies": {"listed": Digest::of(br#"["a","b"]"#), "ruled": Digest::of(policy.as_bytes())},
        });
        let expected = Digest::of(&ca2ad_profile::json::canonical(&described).unwrap());
        assert_eq!(node.status().await.config_digest, expected.to_string());
    }
}

#[tokio::test]
async fn a_grant_taken_away_ends_on_an_open_connection_and_stream() {
    let mut node = Node::serving(json!({"kept": {}, "losing": {}})).await;
    node.config["grants"][0]["verbs"] = json!(["admin"]);
    node.reload().await.unwrap();
    let (kept, losing) = (node.client("kept"), node.client("losing"));
    let mut kept_stream = kept.follow_entries(default()).await.unwrap();
    let mut losing_stream = losing.follow_entries(default()).await.unwrap();
    losing.seal(default()).await.unwrap();

    node.config["grants"][2]["verbs"] = json!(["install"]);
    node.reload().await.unwrap();
    assert_eq!(code(losing.seal(default()).await), "NOT_GRANTED");
    assert_eq!(code(next(&mut losing_stream).await), "NOT_GRANTED");
    kept.install(&Root::generate().issue(kept.key().await, &["search"])).await.unwrap();
    assert_eq!(next(&mut kept_stream).await.unwrap().unwrap().entry.unwrap().kind, "install");
}

#[tokio::test]
async fn a_reload_never_changes_whose_entries_a_follower_gets() {
    let mut node = Node::serving(json!({"one": {}, "other": {}})).await;
    let (unnamed, one) = (node.client(""), node.client("one"));
    let mut whole_ledger = unnamed.follow_entries(default()).await.unwrap();
    node.config["grants"][0]["verbs"] = json!(["admin"]);
    let grant_for_other = node.config["grants"].as_array_mut().unwrap().pop().unwrap();
    node.reload().await.unwrap();
    assert_eq!(ending(&mut whole_ledger).await, "NOT_GRANTED");

    let mut only_agent = unnamed.follow_entries(default()).await.unwrap();
    node.config["grants"].as_array_mut().unwrap().push(grant_for_other);
    node.reload().await.unwrap();
    one.install(&Root::generate().issue(one.key().await, &["search"])).await.unwrap();
    assert_eq!(next(&mut only_agent).await.unwrap().unwrap().entry.unwrap().agent, "one");
}

#[tokio::test]
async fn a_reader_that_dawdles_does_not_outlast_its_grant() {
    let (root, mut node) = (Root::generate(), Node::serving(json!({"one": {}})).await);
    let agent = node.client("one");
    let scope = (0..60).map(|number| format!("{number:01000}")).collect();
    let large = Terms { scope, ..terms(agent.key().await, &[]) };
    // More than a page, and far more than the connection buffers.
    for _ in 0..80 {
        agent.install(&root.issue_on(large.clone())).await.unwrap();
    }
    let endpoint = tonic::transport::Endpoint::from_shared(format!("unix://{}", node.socket().display())).unwrap();
    let channel = endpoint.initial_stream_window_size(1 << 16).connect_lazy();
    let mut ledger = ledger_service_client::LedgerServiceClient::new(channel);
    let follow = FollowEntriesRequest { start_index: Some(0), ..default() };
    let mut followed = ledger.follow_entries(follow).await.unwrap().into_inner();
    let mut exported = ledger.export(ExportRequest::default()).await.unwrap().into_inner();
    next(&mut followed).await.unwrap();
    next(&mut exported).await.unwrap();

    node.config["grants"] = json!([{"uid": uid(), "verbs": ["admin"]}]);
    node.reload().await.unwrap();
    assert_eq!(ending(&mut exported).await, "NOT_GRANTED");
    while let Ok(item) = next(&mut followed).await {
        assert!(item.unwrap().entry.unwrap().index < 40, "the follower got more than was already on its way");
    }
}

#[tokio::test]
async fn an_agent_keeps_its_identity_and_chains_while_its_name_is_out_of_the_config() {
    let mut node = Node::serving(json!({})).await;
    let (without, with) = (node.config.clone(), Node::new(json!({"late": {}})).config);
    node.config = with.clone();
    node.reload().await.unwrap();
    let agent = node.client("late");
    let key = agent.key().await;
    node.kill().await;
    node.start().await;
    assert_eq!(agent.key().await, key);
    agent.install(&Root::generate().issue(key, &["search"])).await.unwrap();

    node.config = without;
    node.reload().await.unwrap();
    assert_eq!(code(agent.describe(default()).await), "NOT_GRANTED");
    let index = agent.entries(default()).await[0].index;
    assert_eq!(agent.prove_inclusion(ProveInclusionRequest { index, ..default() }).await.unwrap().receipt, b"");
    node.restart().await;
    node.config = with;
    node.reload().await.unwrap();
    assert_eq!((agent.key().await, agent.description().await.chains.len()), (key, 1));
}
