//! Describing an agent, and verifying, installing and choosing its chains.

use crate::support::*;

#[tokio::test]
async fn an_agent_describes_its_keys_roots_policy_and_card() {
    let pair = Pair::start().await;
    let researcher = pair.researcher.description().await;
    assert_eq!((researcher.name.as_str(), researcher.assurance()), ("researcher", Assurance::Software));
    assert_eq!(researcher.identity_custody(), KeyCustody::OperatorVisible);
    assert_eq!(researcher.trusted_roots, [pair.root.public().to_string()]);
    assert_eq!(researcher.policy_digest, Digest::of(br#"["search"]"#).to_string());
    let card = parse(&researcher.card_extensions);
    assert_eq!(card.as_array().unwrap().iter().map(|entry| &entry["uri"]).collect::<Vec<_>>(), [PROFILE, EXTENSION]);
    assert_eq!(pair.callee.status().await.agents, [researcher]);
}

#[tokio::test]
async fn verifying_a_chain_gives_its_members_and_records_nothing() {
    let pair = Pair::start().await;
    let leaf = pair.chain.leaf().body();
    let credential = Credential {
        id: leaf.credential_id.clone(),
        digest: pair.chain.leaf().digest().to_string(),
        issuer: pair.root.public().to_string(),
        subject: pair.planner.key().await.to_string(),
        scope: strings(&["search", "write"]),
        not_before: None,
        not_after: leaf.not_after,
    };
    let as_saved = format!("\u{feff}{:#}\n", json!({"chain": pair.chain})).replace('\n', "\r\n");
    for chain in [pair.chain.to_bytes().to_vec(), as_saved.into_bytes()] {
        let verified =
            pair.researcher.verify_chain(VerifyChainRequest { chain, ..default() }).await.unwrap().chain.unwrap();
        assert_eq!((parse(&verified.json), verified.digest), (json!(pair.chain), pair.chain.digest().to_string()));
        assert_eq!((verified.credentials, verified.expires_at), (vec![credential.clone()], leaf.not_after));
    }
    assert_eq!(pair.researcher.entries(default()).await, []);
}

#[tokio::test]
async fn verifying_holds_a_chain_to_the_agents_own_roots_and_depth_and_to_the_time() {
    let (root, holder) = (Root::generate(), SigningKey::generate());
    let node = Node::serving(json!({"shallow": {"trusted_roots": [root.public()], "max_depth": 1}, "wary": {}})).await;
    let (shallow, key) = (node.client("shallow"), holder.public());
    let deeper = |chain: &Chain| chain.delegate(&holder, terms(key, &["search"])).unwrap();
    let two = deeper(&root.issue(key, &["search"]));
    verify(&shallow, &two).await.unwrap();
    assert_eq!(code(verify(&node.client("wary"), &two).await), "UNTRUSTED_DELEGATION_ROOT");
    assert_eq!(code(verify(&shallow, &deeper(&two)).await), "DELEGATION_DEPTH_EXCEEDED");

    let brief = root.issue_on(Terms { not_after: Some(now() + 1), ..terms(key, &["search"]) });
    let expired = wait_for("the chain to expire", async || verify(&shallow, &brief).await.err()).await;
    assert_eq!(expired.code, "CREDENTIAL_EXPIRED");
}

async fn installed(agent: &Client) -> Vec<(String, String)> {
    let chains = agent.description().await.chains;
    chains.into_iter().map(|installed| (installed.chain.unwrap().digest, installed.problem)).collect()
}

#[tokio::test]
async fn installing_and_uninstalling_are_recorded_and_outlast_a_restart() {
    let mut node = Node::serving(json!({"one": {}})).await;
    let agent = node.client("one");
    let chain = Root::generate().issue(agent.key().await, &["search"]);
    let digest = chain.digest().to_string();
    for _retry in 0..2 {
        assert_eq!(agent.install(&chain).await.unwrap().chain.unwrap().digest, digest);
    }
    assert_eq!(bodies(&agent, "install").await[0], json!({"chain_digest": digest, "chain": chain}));
    node.restart().await;
    assert_eq!(installed(&agent).await, [(digest.clone(), String::new())]);

    let uninstall = UninstallChainRequest { chain_digest: digest.clone(), ..default() };
    agent.uninstall_chain(uninstall.clone()).await.unwrap();
    assert_eq!(bodies(&agent, "uninstall").await, [json!({"chain_digest": digest})]);
    node.restart().await;
    assert_eq!(installed(&agent).await, []);
    assert_eq!(code(agent.uninstall_chain(uninstall).await), "NO_CHAIN");
}

#[tokio::test]
async fn only_a_genuine_unexpired_chain_to_the_agent_installs() {
    let (root, node) = (Root::generate(), Node::serving(json!({"one": {}})).await);
    let agent = node.client("one");
    let own = terms(agent.key().await, &["search"]);
    let forged = edited(root.issue_on(own.clone()).to_bytes(), |chain| chain[0]["scope"] = json!(["write"]));
    for (chain, expected) in [
        (root.issue(root.public(), &["search"]), "INVALID_CREDENTIAL"),
        (Chain::from_file(&forged).unwrap(), "INVALID_CREDENTIAL"),
        (root.issue_on(Terms { not_after: Some(now() - 10), ..own.clone() }), "CREDENTIAL_EXPIRED"),
    ] {
        assert_eq!(code(agent.install(&chain).await), expected);
    }
    assert_eq!(agent.entries(default()).await, []);

    let future = root.issue_on(Terms { not_before: Some(now() + 3600), ..own });
    agent.install(&future).await.unwrap();
    assert_eq!(installed(&agent).await, [(future.digest().to_string(), "CREDENTIAL_NOT_YET_VALID".into())]);
}

#[tokio::test]
async fn installing_drops_chains_that_can_never_be_used_again() {
    let (root, node) = (Root::generate(), Node::serving(json!({"one": {}})).await);
    let agent = node.client("one");
    let (dead, live) = (root.issue(agent.key().await, &["search"]), root.issue(agent.key().await, &["search"]));
    agent.install(&dead).await.unwrap();
    import(&agent, &ca2ad_profile::revocation::Statement::sign(&root.key, dead.leaf().digest(), now())).await.unwrap();
    assert_eq!(installed(&agent).await, [(dead.digest().to_string(), "CREDENTIAL_REVOKED".into())]);
    assert_eq!(code(agent.install(&dead).await), "CREDENTIAL_REVOKED");
    agent.install(&live).await.unwrap();
    assert_eq!(installed(&agent).await, [(live.digest().to_string(), String::new())]);
}

#[tokio::test]
async fn a_call_takes_the_usable_chain_that_fits_and_lasts_longest_unless_it_names_one() {
    let pair = Pair::start().await;
    let key = pair.planner.key().await;
    let days = |count: u64| Some(now() + count * 86_400);
    let longest = pair.root.issue_on(Terms { not_after: days(30), ..terms(key, &["search"]) });
    let unfitting = pair.root.issue_on(Terms { not_after: None, ..terms(key, &["write"]) });
    let future = pair.root.issue_on(Terms { not_before: days(1), not_after: None, ..terms(key, &["search"]) });
    for chain in [&longest, &unfitting, &future] {
        pair.planner.install(chain).await.unwrap();
    }
    assert_eq!(admitted_search(&pair).await.1.chain_digest, longest.digest().to_string());

    let named = async |chain: &Chain| {
        let source = Some(authority::Source::InstalledChain(chain.digest().to_string()));
        pair.planner
            .prepare(&pair.researcher, PrepareCallRequest { authority: Some(Authority { source }), ..search() })
            .await
    };
    let admitted = admitted(&pair.researcher, &named(&pair.chain).await.unwrap().message).await;
    assert_eq!(admitted.chain_digest, pair.chain.digest().to_string());
    assert_eq!(refused(&pair.researcher, &named(&unfitting).await.unwrap().message).await.code, "SCOPE_NOT_PERMITTED");
    assert_eq!(code(named(&future).await), "CREDENTIAL_NOT_YET_VALID");
    assert_eq!(code(named(&pair.root.issue(key, &["search"])).await), "NO_CHAIN");
}

#[tokio::test]
async fn status_warns_as_early_as_configured_before_a_chain_expires() {
    let mut pair = Pair::start().await;
    assert_eq!(pair.caller.status().await.warnings, [""; 0]);
    pair.caller.config["limits"] = json!({"expiry_warning": "8d"});
    pair.caller.reload().await.unwrap();
    assert_mentions(&pair.caller.status().await.warnings.concat(), "planner");
}
