//! Taking authority back.

use ca2ad_profile::revocation::Statement;
use revoke_request::Target;

use crate::support::*;

async fn delegating_pair() -> Pair {
    Pair::start_with(|caller, _| caller.config["agents"]["planner"]["delegation"] = free_delegation()).await
}

async fn revoke(agent: &Client, target: Target) -> Rpc<RevokeResponse> {
    agent.revoke(RevokeRequest { target: Some(target), ..default() }).await
}

fn leaf_of(chain: &Chain) -> Target {
    Target::Chain(chain.to_bytes().to_vec())
}

fn digest_of(chain: &Chain) -> Target {
    Target::CredentialDigest(chain.leaf().digest().to_string())
}

#[tokio::test]
async fn a_revocation_holds_on_its_own_node_at_once_and_on_another_once_imported() {
    let mut pair = delegating_pair().await;
    for target in [leaf_of, digest_of] {
        let key = SigningKey::generate();
        let chain = delegated(&pair.planner, delegation(key.public(), &["search"])).await;
        let holder = Holder { key, ..Holder::of(|_| chain.clone()) };
        let revoked = revoke(&pair.planner, target(&chain)).await.unwrap();
        assert_eq!(revoked.credential_digest, chain.leaf().digest().to_string());
        assert_eq!(
            bodies(&pair.planner, "revocation").await.pop().unwrap()["statements"],
            json!([parse(&revoked.statement)])
        );
        assert_eq!(code(verify(&pair.planner, &chain).await), "CREDENTIAL_REVOKED");
        revoke(&pair.planner, target(&chain)).await.expect("a retry is safe");

        admitted(&pair.researcher, &holder.request(&pair.researcher, b"question").await).await;
        assert_eq!(import(&pair.researcher, &parse(&revoked.statement)).await, Ok(1));
        assert_eq!(import(&pair.researcher, &parse(&revoked.statement)).await, Ok(0));
        assert_eq!(
            refused(&pair.researcher, &holder.request(&pair.researcher, b"question").await).await.code,
            "CREDENTIAL_REVOKED"
        );

        pair.callee.kill().await;
        pair.callee.start().await;
        pair.caller.restart().await;
        for agent in [&pair.planner, &pair.researcher] {
            assert_eq!(code(verify(agent, &chain).await), "CREDENTIAL_REVOKED");
            verify(agent, &pair.chain).await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_agent_revokes_an_onward_credential_by_digest_and_a_grandchild_by_chain() {
    let pair = delegating_pair().await;
    let request = PrepareCallRequest { onward: Some(Onward { scope: strings(&["search"]), ..default() }), ..search() };
    let onward = pair.planner.prepare(&pair.researcher, request).await.unwrap().onward_chain.unwrap();
    let onward = Chain::from_file(&onward.json).unwrap();
    revoke(&pair.planner, digest_of(&onward)).await.unwrap();
    assert_eq!(code(verify(&pair.planner, &onward).await), "CREDENTIAL_REVOKED");

    let middle = SigningKey::generate();
    let child = delegated(&pair.planner, delegation(middle.public(), &["search"])).await;
    let grandchild = child.delegate(&middle, terms(pair.root.public(), &["search"])).unwrap();
    revoke(&pair.planner, leaf_of(&grandchild)).await.unwrap();
    assert_eq!(code(verify(&pair.planner, &grandchild).await), "CREDENTIAL_REVOKED");
    verify(&pair.planner, &child).await.unwrap();
}

#[tokio::test]
async fn an_agent_signs_no_revocation_of_what_it_did_not_issue() {
    let pair = delegating_pair().await;
    let request = PrepareCallRequest { onward: Some(Onward { scope: strings(&["search"]), ..default() }), ..search() };
    let onward = call(&pair.planner, &pair.researcher, request, None).await.admitted.onward_chain.unwrap();
    let onward = Chain::from_file(&onward.json).unwrap();
    // Each agent's own entries hold these credentials, but do not show that it issued them.
    for (agent, chain) in [(&pair.planner, &pair.chain), (&pair.researcher, &onward)] {
        assert_eq!(code(revoke(agent, leaf_of(chain)).await), "INVALID_REVOCATION");
        assert_eq!(code(revoke(agent, digest_of(chain)).await), "NOT_FOUND");
    }
    assert_eq!(code(pair.planner.revoke(default()).await), "INVALID_ARGUMENT");
    assert_eq!(bodies(&pair.planner, "revocation").await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_rotated_agent_cannot_seem_to_revoke_what_its_old_key_issued() {
    let pair = delegating_pair().await;
    let chain = delegated(&pair.planner, delegation(pair.root.public(), &["search"])).await;
    pair.planner.rotate_identity(default()).await.unwrap();
    assert_eq!(code(revoke(&pair.planner, digest_of(&chain)).await), "NOT_FOUND");
    assert_eq!(code(revoke(&pair.planner, leaf_of(&chain)).await), "INVALID_REVOCATION");
}

#[tokio::test]
async fn an_imported_revocation_binds_every_agent_and_a_strangers_binds_none() {
    let root = Root::generate();
    let node = Node::serving(json!({"importer": {}, "verifier": {"trusted_roots": [root.public()]}})).await;
    let (importer, verifier) = (node.client("importer"), node.client("verifier"));
    let chain = root.issue(SigningKey::generate().public(), &["search"]);
    import(&importer, &Statement::sign(&SigningKey::generate(), chain.leaf().digest(), now())).await.unwrap();
    verify(&verifier, &chain).await.unwrap();
    // A date in the future does not put a revocation off.
    import(&importer, &Statement::sign(&root.key, chain.leaf().digest(), now() + 86_400)).await.unwrap();
    assert_eq!(code(verify(&verifier, &chain).await), "CREDENTIAL_REVOKED");
    assert!(node.status().await.now < now() + 60, "a peer's timestamp moved the clock");
}

#[tokio::test]
async fn a_revoked_agent_can_neither_call_nor_delegate() {
    let pair = delegating_pair().await;
    import(&pair.planner, &Statement::sign(&pair.root.key, pair.chain.leaf().digest(), now())).await.unwrap();
    for (authority, expected) in [(None, "NO_CHAIN"), (under(&pair.chain), "CREDENTIAL_REVOKED")] {
        let request = PrepareCallRequest { authority: authority.clone(), ..search() };
        assert_eq!(code(pair.planner.prepare(&pair.researcher, request).await), expected);
        let request = DelegateRequest { authority, ..delegation(pair.root.public(), &["search"]) };
        assert_eq!(code(pair.planner.delegate(request).await), expected);
    }
}

#[tokio::test]
async fn one_bad_statement_refuses_a_whole_snapshot() {
    let pair = Pair::start().await;
    let good = json!(Statement::sign(&pair.root.key, pair.chain.leaf().digest(), now()));
    let mut bad = good.clone();
    bad["revoked_digest"] = json!(Digest::of(b"another"));
    for snapshot in
        [json!({"as_of": now(), "revocations": [good, bad]}), json!({"as_of": now() + 3600, "revocations": [good]})]
    {
        assert_eq!(code(import(&pair.researcher, &snapshot).await), "INVALID_REVOCATION");
    }
    verify(&pair.researcher, &pair.chain).await.unwrap();
    assert_eq!(import(&pair.researcher, &json!({"as_of": now(), "revocations": [good, good]})).await, Ok(1));
    // A later snapshot that omits a statement does not undo it.
    import(&pair.researcher, &json!({"as_of": now() + 1, "revocations": []})).await.unwrap();
    assert_eq!(code(verify(&pair.researcher, &pair.chain).await), "CREDENTIAL_REVOKED");
}

#[tokio::test]
async fn a_staleness_limit_needs_a_recent_snapshot_that_the_agent_itself_imported() {
    let root = Root::generate();
    let strict = json!({"trusted_roots": [root.public()], "allow": ["search"], "max_revocation_staleness": "1h"});
    let mut node = Node::serving(json!({"strict": strict, "neighbour": {}})).await;
    let (strict, holder) = (node.client("strict"), Holder::under(&root));
    let assert_unknown = async || {
        assert_eq!(code(verify(&strict, &holder.chain).await), "REVOCATION_STATUS_UNKNOWN");
        assert_eq!(
            refused(&strict, &holder.request(&strict, b"question").await).await.code,
            "REVOCATION_STATUS_UNKNOWN"
        );
    };
    let snapshot = |age: u64| json!({"as_of": now() - age, "revocations": []});
    assert_unknown().await;
    import(&strict, &snapshot(3700)).await.unwrap();
    import(&strict, &Statement::sign(&root.key, Digest::of(b"another"), now())).await.unwrap();
    import(&node.client("neighbour"), &snapshot(0)).await.unwrap();
    assert_unknown().await;

    import(&strict, &snapshot(60)).await.unwrap();
    import(&strict, &snapshot(3700)).await.unwrap();
    verify(&strict, &holder.chain).await.unwrap();
    node.restart().await;
    admitted(&strict, &holder.request(&strict, b"question").await).await;
}

#[tokio::test]
async fn a_snapshot_too_large_for_one_entry_is_kept_whole() {
    let root = Root::generate();
    let mut node = Node::serving(json!({"one": {"trusted_roots": [root.public()]}})).await;
    let chains = [(); 2].map(|()| root.issue(root.public(), &["search"]));
    let filler = (0..6500u32).map(|number| Digest::of(&number.to_be_bytes()));
    let digests = [chains[0].leaf().digest()].into_iter().chain(filler).chain([chains[1].leaf().digest()]);
    let statements: Vec<_> = digests.map(|digest| Statement::sign(&root.key, digest, now())).collect();
    assert!(bytes(&statements).len() > ca2ad_ledger::entry::MAX_BYTES);
    assert_eq!(import(&node.client("one"), &json!({"as_of": now(), "revocations": statements})).await, Ok(6502));
    node.restart().await;
    for chain in &chains {
        assert_eq!(code(verify(&node.client("one"), chain).await), "CREDENTIAL_REVOKED");
    }
}
