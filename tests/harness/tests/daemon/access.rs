//! Grants decide what a uid may do, and agents are kept apart.

use std::collections::BTreeMap;

use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::*;

/// Whether each RPC got past its grant, with the verbs that should let it. The requests are empty or
/// unusable, so none changes anything.
async fn try_everything(agent: &Client) -> BTreeMap<&'static str, (&'static [&'static str], bool)> {
    let mut tried = BTreeMap::new();
    macro_rules! attempt {
        ($verbs:expr; $($method:ident)+) => {
            $(attempt!($verbs; $method, default());)+
        };
        ($verbs:expr; $method:ident, $request:expr) => {
            let allowed = agent.$method($request).await.err().is_none_or(|fault| fault.code != "NOT_GRANTED");
            tried.insert(stringify!($method), (&$verbs[..], allowed));
        };
    }
    attempt!(AGENT_VERBS; describe release get_card verify_card find_peer);
    attempt!(["verify"]; verify_chain);
    attempt!(["install"]; install_chain uninstall_chain);
    attempt!(["delegate"]; delegate);
    attempt!(["revoke"]; revoke import_revocations);
    attempt!(["offer"]; offer issue_challenge);
    attempt!(["admit"]; negotiate admit reply seal_chunk);
    attempt!(["call"]; start_handshake appraise_offer prepare_call finish_call open_chunk);
    attempt!(["seal"]; seal);
    attempt!(["open"]; open);
    attempt!(["append"]; append_trace);
    attempt!(AGENT_VERBS; describe_payments list_budgets);
    attempt!(["check-mandates"]; check_send check_request check_reply check_reply_part);
    attempt!(["sign-mandates"]; sign_cart sign_checkout close_mandates settle sign_receipt);
    attempt!(["read", "read-ledger"]; get_entry list_entries follow_entries prove_inclusion prove_consistency);
    attempt!(["read-ledger"]; export);
    attempt!(["collateral", "admin"]; get_evidence add_collateral);
    attempt!(["metrics", "admin"]; get_metrics);
    attempt!(["admin"]; reload rekey reset_clock seal_segment archive_segment);
    attempt!(["admin"]; rotate_identity, RotateIdentityRequest { agent: "other".into() });
    tried
}

/// Replaces the grants by SIGHUP, which needs none. Status must still be allowed afterwards.
async fn regrant(node: &mut Node, grants: Value) {
    let before = node.status().await.config_digest;
    node.config["grants"] = grants;
    node.write_config();
    node.signal(Signal::HUP);
    wait_for("the new grants", async || (node.status().await.config_digest != before).then_some(())).await;
}

fn grant(agent: &str, verbs: &[&str]) -> Value {
    json!({"uid": uid(), "agent": agent, "verbs": verbs})
}

#[tokio::test]
async fn each_verb_allows_its_own_calls_and_no_others() {
    let mut node = Node::serving(json!({"one": {}, "other": {}})).await;
    for verb in AGENT_VERBS.into_iter().chain(["read-ledger", "collateral", "metrics", "admin"]) {
        let only =
            if AGENT_VERBS.contains(&verb) { grant("one", &[verb]) } else { json!({"uid": uid(), "verbs": [verb]}) };
        // What the uid may do for another agent, and what another uid may do, must not count.
        let stranger = json!({"uid": uid() + 1, "agent": "one", "verbs": AGENT_VERBS});
        regrant(&mut node, json!([only, grant("other", &AGENT_VERBS), stranger])).await;
        for (method, (verbs, allowed)) in try_everything(&node.client("one")).await {
            assert_eq!(allowed, verbs.contains(&verb), "{method} with only the verb {verb}");
        }
    }
}

#[tokio::test]
async fn a_uid_without_a_grant_is_refused_everything() {
    let mut node = Node::new(json!({"one": {}, "other": {}}));
    node.config["grants"].as_array_mut().unwrap().iter_mut().for_each(|grant| grant["uid"] = json!(uid() + 1));
    node.start().await;
    for agent in ["one", "", "unknown"] {
        for (method, (_, allowed)) in try_everything(&node.client(agent)).await {
            assert!(!allowed, "{method} as {agent:?}");
        }
    }
    let client = node.client("");
    assert_eq!(code(client.status(default()).await), "NOT_GRANTED");
    assert_eq!(code(HealthClient::new(client.channel()).check(HealthCheckRequest::default()).await), "NOT_GRANTED");
    assert_eq!(code(crate::lifecycle::reflected_services(&client).await), "NOT_GRANTED");
}

#[tokio::test]
async fn a_uid_with_one_agent_need_not_name_it_and_sees_no_other() {
    let mut node = Node::serving(json!({"one": {}, "other": {}})).await;
    let unnamed = node.client("");
    assert_eq!(code(unnamed.describe(default()).await), "INVALID_ARGUMENT");
    let status = node.status().await;
    assert_eq!(status.agents.len(), 2);
    assert!(status.checkpoint.is_some());

    regrant(&mut node, json!([grant("one", &["seal"]), grant("one", &["open"])])).await;
    let mut description = unnamed.description().await;
    description.verbs.sort();
    assert_eq!((description.name.as_str(), description.verbs), ("one", strings(&["open", "seal"])));
    let status = node.status().await;
    assert_eq!(status.agents.iter().map(|agent| &agent.name).collect::<Vec<_>>(), ["one"]);
    assert_eq!(status.checkpoint, None);
    for agent in ["other", "unknown"] {
        assert_eq!(code(node.client(agent).describe(default()).await), "NOT_GRANTED");
    }
}

#[tokio::test]
async fn a_grant_can_name_a_user() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["grants"] = json!([{"user": "root", "agent": "one", "verbs": ["seal"]}]);
    node.start().await;
    assert_eq!(node.client("one").seal(default()).await.is_ok(), uid() == 0);
}

#[tokio::test]
async fn status_warns_a_uid_only_of_its_own_agents() {
    let mut node = Node::serving(json!({"one": {}, "other": {}})).await;
    let other = node.client("other");
    let ending_soon = Terms { not_after: Some(now() + 3600), ..terms(other.key().await, &["search"]) };
    other.install(&Root::generate().issue_on(ending_soon)).await.unwrap();
    assert_eq!(node.status().await.warnings.len(), 1);
    regrant(&mut node, json!([grant("one", &["seal"])])).await;
    assert_eq!(node.status().await.warnings, [""; 0]);
}

/// Each node of the pair also has `neighbour`, configured like its own agent, under the same uid.
async fn pair_with_neighbours() -> Pair {
    let mut pair = Pair::start().await;
    for (node, agent) in [(&mut pair.caller, "planner"), (&mut pair.callee, "researcher")] {
        node.config["agents"][agent]["delegation"] = free_delegation();
        node.config["agents"]["neighbour"] = node.config["agents"][agent].clone();
        regrant(node, json!([grant(agent, &AGENT_VERBS), grant("neighbour", &AGENT_VERBS)])).await;
    }
    pair
}

#[tokio::test]
async fn an_agent_cannot_use_or_release_a_neighbours_caller_handles() {
    let pair = pair_with_neighbours().await;
    let (planner, neighbour) = (&pair.planner, pair.caller.client("neighbour"));
    neighbour.install(&pair.root.issue(neighbour.key().await, &["search"])).await.unwrap();

    let started =
        planner.start_handshake(StartHandshakeRequest { peer_name: "researcher".into(), ..default() }).await.unwrap();
    let offer = pair.researcher.offer(OfferRequest { nonce: started.nonce, ..default() }).await.unwrap().offer;
    let appraise = AppraiseOfferRequest { handshake: started.handshake, offer, ..default() };
    release(&neighbour, &appraise.handshake).await;
    assert_eq!(code(neighbour.appraise_offer(appraise.clone()).await), "UNKNOWN_HANDLE");
    let peer = planner.appraise_offer(appraise).await.unwrap().peer;

    release(&neighbour, &peer).await;
    assert_eq!(code(seal_to_peer(&neighbour, &peer, b"x").await), "UNKNOWN_HANDLE");
    let prepare = PrepareCallRequest { peer, ..search() };
    assert_eq!(code(neighbour.prepare_call(prepare.clone()).await), "UNKNOWN_HANDLE");
    let prepared = planner.prepare_call(prepare).await.unwrap();

    let admission = admitted(&pair.researcher, &prepared.message).await.admission;
    let verdict = Some(reply(&pair.researcher, &admission, b"answer").await.unwrap());
    release(&neighbour, &prepared.call).await;
    assert_eq!(code(neighbour.finish(&prepared, verdict.clone()).await), "UNKNOWN_HANDLE");
    let chunk = OpenChunkRequest { call: prepared.call.clone(), chunk: vec![0; 64], ..default() };
    assert_eq!(code(neighbour.open_chunk(chunk).await), "UNKNOWN_HANDLE");
    planner.finish(&prepared, verdict).await.unwrap();
}

#[tokio::test]
async fn an_agent_cannot_use_a_neighbours_requests_admissions_or_chains() {
    let pair = pair_with_neighbours().await;
    let neighbour = pair.callee.client("neighbour");
    let prepared = pair.planner.prepare(&pair.researcher, search()).await.unwrap();
    assert_eq!(refused(&neighbour, &prepared.message).await.code, "HOLDER_PROOF_INVALID");
    let admission = admitted(&pair.researcher, &prepared.message).await.admission;

    release(&neighbour, &admission).await;
    assert_eq!(code(reply(&neighbour, &admission, b"forged").await), "UNKNOWN_HANDLE");
    let chunk = SealChunkRequest { admission: admission.clone(), ..default() };
    assert_eq!(code(neighbour.seal_chunk(chunk).await), "UNKNOWN_HANDLE");
    let extend = DelegateRequest { admission: admission.clone(), ..delegation(pair.root.public(), &["search"]) };
    assert_eq!(code(neighbour.delegate(extend).await), "UNKNOWN_HANDLE");
    let append = AppendTraceRequest { call_id: prepared.call_id, trace: Some(facts()), ..default() };
    assert_eq!(code(neighbour.append_trace(append).await), "NOT_FOUND");
    reply(&pair.researcher, &admission, b"answer").await.unwrap();

    let neighbour = pair.caller.client("neighbour");
    let installed =
        Some(Authority { source: Some(authority::Source::InstalledChain(pair.chain.digest().to_string())) });
    for (authority, expected) in
        [(None, "NO_CHAIN"), (installed, "NO_CHAIN"), (under(&pair.chain), "INVALID_CREDENTIAL")]
    {
        let request = PrepareCallRequest { authority: authority.clone(), ..search() };
        assert_eq!(code(neighbour.prepare(&pair.researcher, request).await), expected);
        let request = DelegateRequest { authority, ..delegation(pair.root.public(), &["search"]) };
        assert_eq!(code(neighbour.delegate(request).await), expected);
    }
    let uninstall = UninstallChainRequest { chain_digest: pair.chain.digest().to_string(), ..default() };
    assert_eq!(code(neighbour.uninstall_chain(uninstall).await), "NO_CHAIN");
}

#[tokio::test]
async fn an_agent_reads_neither_a_neighbours_entries_nor_the_nodes() {
    let pair = pair_with_neighbours().await;
    let neighbour = pair.callee.client("neighbour");
    let mut followed =
        neighbour.follow_entries(FollowEntriesRequest { start_index: Some(0), ..default() }).await.unwrap();
    let (_, admission) = admitted_search(&pair).await;
    let entry = get_entry(&pair.researcher, admission.entry_index).await.unwrap();

    for index in [0, entry.index] {
        assert_eq!(code(get_entry(&neighbour, index).await), "NOT_FOUND");
        assert_eq!(code(neighbour.prove_inclusion(ProveInclusionRequest { index, ..default() }).await), "NOT_FOUND");
    }
    let by_hash = GetEntryRequest { selector: Some(get_entry_request::Selector::Hash(entry.hash)), ..default() };
    assert_eq!(code(neighbour.get_entry(by_hash).await), "NOT_FOUND");
    assert_eq!(neighbour.entries(default()).await, []);
    assert_eq!(neighbour.entries(EntryFilter { call_id: admission.call_id, ..default() }).await, []);
    assert_eq!(code(pair.callee.client("").list_entries(default()).await), "INVALID_ARGUMENT");

    neighbour.install(&pair.root.issue(neighbour.key().await, &["search"])).await.unwrap();
    let first = next(&mut followed).await.unwrap().unwrap().entry.unwrap();
    assert_eq!((first.agent.as_str(), first.kind.as_str()), ("neighbour", "install"));
}

#[tokio::test]
async fn an_onward_credential_needs_the_verb_delegate() {
    let mut pair = pair_with_neighbours().await;
    let request = PrepareCallRequest { onward: Some(Onward { scope: strings(&["search"]), ..default() }), ..search() };
    pair.planner.prepare(&pair.researcher, request.clone()).await.unwrap();
    regrant(&mut pair.caller, json!([grant("planner", &["call"])])).await;
    assert_eq!(code(pair.planner.prepare(&pair.researcher, request).await), "NOT_GRANTED");
    pair.planner.prepare(&pair.researcher, search()).await.unwrap();
}

#[tokio::test]
async fn a_grant_releases_only_the_kinds_of_handle_that_it_can_make() {
    let mut pair = Pair::start().await;
    let (prepared, admission) = admitted_search(&pair).await;
    for (node, agent, handle, other_role) in [
        (&mut pair.callee, "researcher", &admission.admission, "call"),
        (&mut pair.caller, "planner", &prepared.call, "admit"),
    ] {
        regrant(node, json!([grant(agent, &["offer", "read", other_role])])).await;
        release(&node.client(agent), handle).await;
        regrant(node, json!([grant(agent, &AGENT_VERBS)])).await;
    }
    let verdict = reply(&pair.researcher, &admission.admission, b"answer").await.unwrap();
    pair.planner.finish(&prepared, Some(verdict)).await.unwrap();
}
