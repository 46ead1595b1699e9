//! An agent passes on no more than its config and its chain allow.

use crate::support::*;

/// The planner may give "search" and "delete" for ten minutes, to the researcher and to the key returned.
async fn bounded_pair() -> (Pair, PublicKey) {
    let (mut pair, listed) = (Pair::start().await, SigningKey::generate().public());
    let planner = &mut pair.caller.config["agents"]["planner"];
    planner["delegation"] = json!({"to": ["researcher", listed], "scope": ["search", "delete"], "max_lifetime": "10m"});
    planner["peers"]["unlisted"] = json!({"identity": pair.root.public()});
    planner["peers"]["unpinned"] = json!({});
    pair.caller.reload().await.unwrap();
    (pair, listed)
}

fn to_peer(name: &str) -> DelegateRequest {
    let subject = Some(delegate_request::Subject::PeerName(name.into()));
    DelegateRequest { subject, scope: strings(&["search"]), ..default() }
}

#[tokio::test]
async fn a_delegated_chain_verifies_elsewhere_and_is_recorded() {
    let (pair, _) = bounded_pair().await;
    let chain = delegated(&pair.planner, to_peer("researcher")).await;
    verify(&pair.researcher, &chain).await.unwrap();
    let child = chain.leaf().body();
    assert_eq!((child.subject, &child.scope), (pair.researcher.key().await, &strings(&["search"])));
    assert_mentions(&child.credential_id, &pair.chain.leaf().digest().bare().to_string());
    let entry = json!({"parent_chain": pair.chain.digest(), "credential_digest": chain.leaf().digest(), "credential": chain.leaf()});
    assert_eq!(bodies(&pair.planner, "delegation").await, [entry]);
    assert_ne!(delegated(&pair.planner, to_peer("researcher")).await, chain);
}

#[tokio::test]
async fn a_child_lasts_as_long_as_asked_but_never_outlasts_its_chain() {
    let (pair, listed) = bounded_pair().await;
    for (lifetime_seconds, expected) in [(0, 600), (600, 600), (60, 60)] {
        let before = now();
        let chain =
            delegated(&pair.planner, DelegateRequest { lifetime_seconds, ..delegation(listed, &["search"]) }).await;
        assert!((before..=now() + 1).contains(&(chain.leaf().body().not_after.unwrap() - expected)));
    }
    let not_after = Some(now() + 300);
    let brief = pair.root.issue_on(Terms { not_after, ..terms(pair.planner.key().await, &["search"]) });
    let chain =
        delegated(&pair.planner, DelegateRequest { authority: under(&brief), ..delegation(listed, &["search"]) }).await;
    assert_eq!(chain.leaf().body().not_after, not_after);
}

#[tokio::test]
async fn delegation_beyond_the_config_or_the_chain_is_refused_and_leaves_no_entry() {
    let (pair, listed) = bounded_pair().await;
    let before = checkpoint(&pair.caller).await.size;
    let good = delegation(listed, &["search"]);
    for (request, expected) in [
        (delegation(SigningKey::generate().public(), &["search"]), "DELEGATION_NOT_PERMITTED"),
        (to_peer("unlisted"), "DELEGATION_NOT_PERMITTED"),
        (to_peer("unpinned"), "UNKNOWN_PEER"),
        (to_peer("stranger"), "UNKNOWN_PEER"),
        (delegation(listed, &["search", "write"]), "DELEGATION_NOT_PERMITTED"),
        (DelegateRequest { lifetime_seconds: 601, ..good.clone() }, "DELEGATION_NOT_PERMITTED"),
        (DelegateRequest { lifetime_seconds: u64::MAX, ..good.clone() }, "DELEGATION_NOT_PERMITTED"),
        (delegation(listed, &["delete"]), "NO_CHAIN"),
        (DelegateRequest { authority: under(&pair.chain), ..delegation(listed, &["delete"]) }, "SCOPE_ESCALATION"),
        (DelegateRequest { subject: None, ..good.clone() }, "INVALID_ARGUMENT"),
        (delegation(listed, &[]), "INVALID_ARGUMENT"),
    ] {
        assert_eq!(code(pair.planner.delegate(request.clone()).await), expected, "{request:?}");
    }
    assert_eq!(checkpoint(&pair.caller).await.size, before);
    pair.planner.delegate(good).await.unwrap();
}

#[tokio::test]
async fn an_agent_without_a_delegation_table_delegates_nothing() {
    let pair = Pair::start().await;
    assert_eq!(code(pair.planner.delegate(to_peer("researcher")).await), "DELEGATION_NOT_PERMITTED");
    let request = PrepareCallRequest { onward: Some(Onward { scope: strings(&["search"]), ..default() }), ..search() };
    assert_eq!(code(pair.planner.prepare(&pair.researcher, request).await), "DELEGATION_NOT_PERMITTED");
}

#[tokio::test]
async fn an_onward_credential_has_the_same_bounds() {
    let (mut pair, listed) = bounded_pair().await;
    let onward = |scope, lifetime_seconds| PrepareCallRequest {
        onward: Some(Onward { scope: strings(&[scope]), lifetime_seconds }),
        ..search()
    };
    for request in [onward("write", 0), onward("search", 601)] {
        assert_eq!(code(pair.planner.prepare(&pair.researcher, request).await), "DELEGATION_NOT_PERMITTED");
    }
    let beyond_chain = PrepareCallRequest { authority: under(&pair.chain), ..onward("delete", 0) };
    assert_eq!(code(pair.planner.prepare(&pair.researcher, beyond_chain).await), "SCOPE_ESCALATION");
    pair.planner.prepare(&pair.researcher, onward("search", 0)).await.unwrap();

    pair.caller.config["agents"]["planner"]["delegation"]["to"] = json!([listed]);
    pair.caller.reload().await.unwrap();
    assert_eq!(code(pair.planner.prepare(&pair.researcher, onward("search", 0)).await), "DELEGATION_NOT_PERMITTED");
}

#[tokio::test]
async fn a_callee_extends_the_chain_that_came_with_its_admission() {
    let (mut pair, listed) = bounded_pair().await;
    pair.callee.config["agents"]["researcher"]["delegation"] = free_delegation();
    pair.callee.reload().await.unwrap();
    let request = PrepareCallRequest { onward: Some(Onward { scope: strings(&["search"]), ..default() }), ..search() };
    let admission = call(&pair.planner, &pair.researcher, request, None).await.admitted.admission;
    assert_eq!(code(pair.researcher.delegate(delegation(listed, &["search"])).await), "NO_CHAIN");
    let extend = |scope| DelegateRequest { admission: admission.clone(), ..delegation(listed, &[scope]) };
    assert_eq!(code(pair.researcher.delegate(extend("write")).await), "SCOPE_ESCALATION");
    let chain = delegated(&pair.researcher, extend("search")).await;
    assert_eq!((chain.credentials().len(), chain.root_key()), (3, pair.root.public()));

    let revocation = ca2ad_profile::revocation::Statement::sign(&pair.root.key, pair.chain.leaf().digest(), now());
    import(&pair.researcher, &revocation).await.unwrap();
    assert_eq!(code(pair.researcher.delegate(extend("search")).await), "CREDENTIAL_REVOKED");
}

#[tokio::test]
async fn even_anyone_does_not_include_a_key_that_anyone_can_sign_under() {
    let pair = Pair::start_with(|caller, _| caller.config["agents"]["planner"]["delegation"] = free_delegation()).await;
    let mut neutral_point = PublicKey([0; 32]);
    neutral_point.0[0] = 1;
    assert_eq!(code(pair.planner.delegate(delegation(neutral_point, &["search"])).await), "INVALID_CREDENTIAL");
}
