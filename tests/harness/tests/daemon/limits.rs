//! Handles, connections and requests are bounded, and there is room again afterwards.

use tokio::task::JoinSet;

use crate::support::*;

async fn start_handshake(pair: &Pair) -> Rpc<StartHandshakeResponse> {
    pair.planner.start_handshake(StartHandshakeRequest { peer_name: "researcher".into(), ..default() }).await
}

#[tokio::test]
async fn a_caller_out_of_handles_is_overloaded_with_nothing_lost_until_it_releases_one() {
    let pair = Pair::start_with(|caller, _| caller.config["limits"] = json!({"handles": 1})).await;
    let (planner, researcher) = (&pair.planner, &pair.researcher);
    let handshake = start_handshake(&pair).await.unwrap().handshake;
    assert_eq!(code(start_handshake(&pair).await), "OVERLOADED");
    release(planner, &handshake).await;

    let call = planner.prepare(researcher, search()).await.unwrap().call;
    let peer = planner.appraise(researcher).await.unwrap().peer;
    let StartHandshakeResponse { handshake, nonce } = start_handshake(&pair).await.unwrap();
    let offer = researcher.offer(OfferRequest { nonce, ..default() }).await.unwrap().offer;
    let appraise = AppraiseOfferRequest { handshake, offer, ..default() };
    let prepare = PrepareCallRequest { peer, release_peer: true, ..search() };
    let before = checkpoint(&pair.caller).await.size;
    assert_eq!(code(planner.appraise_offer(appraise.clone()).await), "OVERLOADED");
    assert_eq!(code(planner.prepare_call(prepare.clone()).await), "OVERLOADED");
    assert_eq!(checkpoint(&pair.caller).await.size, before);

    release(planner, &call).await;
    admitted(researcher, &planner.prepare_call(prepare).await.unwrap().message).await;
    planner.appraise_offer(appraise).await.unwrap();
}

#[tokio::test]
async fn a_callee_out_of_handles_admits_the_same_request_after_a_release() {
    let pair = Pair::start_with(|_, callee| callee.config["limits"] = json!({"handles": 1})).await;
    // Refusals hold no handle.
    refused(&pair.researcher, b"{}").await;
    refused(&pair.researcher, &pair.planner.prepare(&pair.researcher, task("write", b"")).await.unwrap().message).await;
    let admission = admitted_search(&pair).await.1.admission;
    let message = pair.planner.prepare(&pair.researcher, search()).await.unwrap().message;
    assert_eq!(code(pair.researcher.decide(Binding::Reference, &message).await), "OVERLOADED");
    assert_eq!(bodies(&pair.researcher, "admission").await.len(), 1);
    release(&pair.researcher, &admission).await;
    admitted(&pair.researcher, &message).await;
}

#[tokio::test]
async fn an_agent_that_lost_its_handles_can_release_them_all() {
    let pair = Pair::start_with(|caller, _| caller.config["limits"] = json!({"handles": 1})).await;
    start_handshake(&pair).await.unwrap();
    pair.planner.release(default()).await.unwrap();
    assert_eq!(code(start_handshake(&pair).await), "OVERLOADED");
    pair.planner.release(ReleaseRequest { all: true, ..default() }).await.unwrap();
    start_handshake(&pair).await.unwrap();
}

#[tokio::test]
async fn one_agents_handles_leave_anothers_room() {
    let agent = json!({"peers": {"peer": {}}});
    let mut node = Node::new(json!({"greedy": agent, "modest": agent}));
    node.config["limits"] = json!({"handles": 1});
    node.start().await;
    let start = async |agent| {
        node.client(agent).start_handshake(StartHandshakeRequest { peer_name: "peer".into(), ..default() }).await
    };
    start("greedy").await.unwrap();
    assert_eq!(code(start("greedy").await), "OVERLOADED");
    start("modest").await.unwrap();
}

#[tokio::test]
async fn each_kind_of_handle_lasts_its_configured_time_and_then_leaves_room() {
    let mut pair = Pair::start().await;
    pair.callee.config["limits"] = json!({"task_lifetime": "1s", "handles": 1});
    pair.callee.reload().await.unwrap();
    pair.caller.config["limits"] = json!({"task_lifetime": "1s"});
    pair.caller.reload().await.unwrap();
    let (prepared, admission) = admitted_search(&pair).await;
    pair.caller.config["limits"] = json!({"peer_lifetime": "1s"});
    pair.caller.reload().await.unwrap();
    let peer = pair.planner.appraise(&pair.researcher).await.unwrap().peer;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(code(seal_to_peer(&pair.planner, &peer, b"data").await), "UNKNOWN_HANDLE");
    assert_eq!(code(pair.planner.finish(&prepared, admission.verdict).await), "UNKNOWN_HANDLE");
    assert_eq!(code(reply(&pair.researcher, &admission.admission, b"late").await), "UNKNOWN_HANDLE");
    let holder = Holder::under(&pair.root);
    let admit =
        async || pair.researcher.decide(Binding::Reference, &holder.request(&pair.researcher, b"").await).await.ok();
    assert!(matches!(wait_for("room for an admission", admit).await, Decision::Admitted(_)));

    pair.caller.config["limits"] = json!({"challenge_lifetime": "1s"});
    pair.caller.reload().await.unwrap();
    let handshake = start_handshake(&pair).await.unwrap().handshake;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(
        code(pair.planner.appraise_offer(AppraiseOfferRequest { handshake, ..default() }).await),
        "UNKNOWN_HANDLE"
    );
}

#[tokio::test]
async fn a_handle_serves_only_as_its_own_kind_and_only_in_its_run() {
    let mut pair = Pair::start().await;
    let (prepared, admission) = admitted_search(&pair).await;
    let peer = pair.planner.appraise(&pair.researcher).await.unwrap().peer;
    for handle in [start_handshake(&pair).await.unwrap().handshake, prepared.call.clone()] {
        assert_eq!(code(seal_to_peer(&pair.planner, &handle, b"data").await), "UNKNOWN_HANDLE");
    }
    pair.caller.restart().await;
    pair.callee.restart().await;
    // New handles must not bring old ones back to life.
    call(&pair.planner, &pair.researcher, search(), None).await;
    assert_eq!(code(seal_to_peer(&pair.planner, &peer, b"data").await), "UNKNOWN_HANDLE");
    assert_eq!(code(pair.planner.finish(&prepared, admission.verdict).await), "UNKNOWN_HANDLE");
    assert_eq!(code(reply(&pair.researcher, &admission.admission, b"late").await), "UNKNOWN_HANDLE");
}

#[tokio::test]
async fn connections_over_the_limit_are_closed_until_one_leaves() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["limits"] = json!({"connections": 2});
    node.start().await;
    let connect = async || {
        let client = Client::new(&node.socket());
        client.status(default()).await.ok().map(|_| client)
    };
    let (first, second) = (wait_for("a first connection", connect).await, wait_for("a second", connect).await);
    assert!(connect().await.is_none());
    first.description().await;
    drop(second);
    wait_for("room for a connection", connect).await;
}

#[tokio::test]
async fn requests_over_the_rate_are_overloaded_on_any_connection_until_it_drops() {
    let mut node = Node::new(json!({"one": {}}));
    node.config["limits"] = json!({"requests_per_second": 2});
    node.start().await;
    let mut burst = JoinSet::new();
    for _ in 0..100 {
        let client = Client::new(&node.socket());
        burst.spawn(async move { client.status(default()).await.err().map(|fault| (fault.code, fault.grpc)) });
    }
    let refusals: Vec<_> = burst.join_all().await.into_iter().flatten().collect();
    assert!((1..=98).contains(&refusals.len()), "{} were refused", refusals.len());
    assert!(refusals.iter().all(|refusal| *refusal == ("OVERLOADED".into(), tonic::Code::ResourceExhausted)));
    wait_for("the rate to drop", async || node.client("").status(default()).await.ok()).await;
}

#[tokio::test]
async fn uids_without_a_grant_share_32_connections() {
    let mut node = Node::new(json!({}));
    node.config["grants"] = json!([]);
    node.start().await;
    let connect = async || {
        let client = Client::new(&node.socket());
        (client.status(default()).await.unwrap_err().code == "NOT_GRANTED").then_some(client)
    };
    let mut open = Vec::new();
    for _ in 0..32 {
        open.push(wait_for("room for a connection", connect).await);
    }
    assert!(connect().await.is_none());
}

#[tokio::test]
async fn an_agent_installs_at_most_256_chains() {
    let (root, node) = (Root::generate(), Node::serving(json!({"one": {}})).await);
    let agent = node.client("one");
    let key = agent.key().await;
    let chains: Vec<_> = (0..257).map(|_| root.issue(key, &["search"])).collect();
    for chain in &chains[1..] {
        agent.install(chain).await.unwrap();
    }
    assert_eq!(code(agent.install(&chains[0]).await), "LIMIT_REACHED");
    agent
        .uninstall_chain(UninstallChainRequest { chain_digest: chains[1].digest().to_string(), ..default() })
        .await
        .unwrap();
    agent.install(&chains[0]).await.unwrap();
}
