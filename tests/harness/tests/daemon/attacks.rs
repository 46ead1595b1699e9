//! Four attacks that the reference's formats cannot stop, and that fail between two ca2ad nodes.

use ca2ad_profile::{revocation::Statement, text::from_b64u};

use crate::{refusals::recorded_refusal, support::*};

/// A chain in which `issuer` has signed one credential again, with the same id, after an edit.
fn resigned(chain: &Chain, hop: usize, issuer: &SigningKey, edit: impl FnOnce(&mut Value)) -> Chain {
    let mut credentials = json!(chain);
    let credential = &mut credentials[hop];
    remove(credential, "signature");
    credential["issuer"] = json!(issuer.public());
    edit(credential);
    credential["signature"] = json!(issuer.sign(&ca2ad_profile::json::canonical(credential).unwrap()));
    Chain::from_values(credentials.as_array().unwrap()).unwrap()
}

fn without_leaf(chain: &Chain) -> Chain {
    Chain::from_values(json!(chain).as_array().unwrap().split_last().unwrap().1).unwrap()
}

/// A third node, whose agent may delegate.
async fn manager() -> (Node, Client) {
    let node = Node::serving(json!({"manager": {"delegation": free_delegation()}})).await;
    let manager = node.client("manager");
    (node, manager)
}

/// Neither the planner's own daemon nor the callee takes the forged chain in place of the honest one.
async fn assert_child_fits_no_other_parent(pair: &Pair, honest_request: &[u8], forged: &Chain) {
    verify(&pair.researcher, &without_leaf(forged)).await.expect("the other parent is good in itself");
    let request = PrepareCallRequest { authority: under(forged), ..search() };
    assert_eq!(code(pair.planner.prepare(&pair.researcher, request).await), "BROKEN_DELEGATION_LINK");
    let swapped = with_key(honest_request, "delegation_chain", json!(forged));
    assert_eq!(refused(&pair.researcher, &swapped).await.code, "BROKEN_DELEGATION_LINK");
}

#[tokio::test]
async fn a_box_lifted_into_another_callers_request_does_not_open() {
    let pair = Pair::start().await;
    let (callee, thief) = (&pair.researcher, Holder::under(&pair.root));
    // The original is held back, so no memory of opened boxes can be what stops the copies.
    let original = pair.planner.prepare(callee, search()).await.unwrap();
    let lifted = from_b64u(parse(&original.message)["metadata"][format!("{PROFILE}/sealed_payload")].as_str().unwrap());

    let offer = Holder::fetch_offer(callee).await;
    let own_record = thief.bind(&offer).record().value().clone();
    recorded_refusal(callee, &thief.carrying(&offer, lifted.clone(), Some(own_record)), "SEALED_CHANNEL_ERROR").await;
    let with_lifted_record =
        thief.carrying(&Holder::fetch_offer(callee).await, lifted.clone(), Some(parse(&original.trace_record)));
    recorded_refusal(callee, &with_lifted_record, "TRACE_RECORD_INVALID").await;
    let as_reference_box = thief.carrying(&Holder::fetch_offer(callee).await, lifted, None);
    recorded_refusal(callee, &as_reference_box, "SEALED_CHANNEL_ERROR").await;

    let offer = Holder::fetch_offer(callee).await;
    let bound = thief.bind(&offer);
    let own_box = bound.seal(&offer.channel_key, Some(b"own")).unwrap().0;
    let honest = thief.carrying(&offer, Some(own_box), Some(bound.record().value().clone()));
    assert_eq!(admitted(callee, &honest).await.payload.unwrap(), b"own");
    assert_eq!(admitted(callee, &original.message).await.payload.unwrap(), b"question");
}

#[tokio::test]
async fn a_child_moved_under_another_root_with_the_same_id_is_refused() {
    let other_root = Root::generate();
    let pair = Pair::start_with(|_, callee| {
        callee.config["agents"]["researcher"]["trusted_roots"].as_array_mut().unwrap().push(json!(other_root.public()));
    })
    .await;
    let (_node, manager) = manager().await;
    manager.install(&pair.root.issue(manager.key().await, &["search"])).await.unwrap();
    let chain = delegated(&manager, delegation(pair.planner.key().await, &["search"])).await;
    let request = PrepareCallRequest { authority: under(&chain), ..search() };
    let honest = pair.planner.prepare(&pair.researcher, request).await.unwrap().message;

    assert_child_fits_no_other_parent(&pair, &honest, &resigned(&chain, 0, &other_root.key, |_| {})).await;
    admitted(&pair.researcher, &honest).await;
}

#[tokio::test]
async fn reissuing_a_revoked_parent_does_not_revive_its_child() {
    let pair = Pair::start().await;
    let ((_node, manager), middle) = (manager().await, SigningKey::generate());
    let parent =
        pair.root.issue(middle.public(), &["search"]).delegate(&middle, terms(manager.key().await, &["search"]));
    let parent = parent.unwrap();
    manager.install(&parent).await.unwrap();
    let chain = delegated(&manager, delegation(pair.planner.key().await, &["search"])).await;
    let request = PrepareCallRequest { authority: under(&chain), ..search() };
    call(&pair.planner, &pair.researcher, request.clone(), None).await;

    import(&pair.researcher, &Statement::sign(&pair.root.key, parent.leaf().digest(), now())).await.unwrap();
    let revoked = pair.planner.prepare(&pair.researcher, request).await.unwrap().message;
    assert_eq!(refused(&pair.researcher, &revoked).await.code, "CREDENTIAL_REVOKED");
    let reissued = resigned(&chain, 1, &middle, |parent| parent["not_after"] = json!(now() + 86_400));
    assert_child_fits_no_other_parent(&pair, &revoked, &reissued).await;
}

#[tokio::test]
async fn a_proof_does_not_fit_another_grant_with_the_same_id_and_subject() {
    let pair = Pair::start().await;
    let callee = &pair.researcher;
    let twin = resigned(&pair.chain, 0, &pair.root.key, |grant| grant["scope"] = json!(["delete", "search"]));
    for payload in [Some(b"question".to_vec()), None] {
        let swapped = async || {
            let request = PrepareCallRequest { payload: payload.clone(), ..search() };
            with_key(&pair.planner.prepare(callee, request).await.unwrap().message, "delegation_chain", json!(twin))
        };
        recorded_refusal(callee, &swapped().await, "TRACE_RECORD_INVALID").await;
        let stripped = edited(&swapped().await, |message| {
            remove(&mut message["metadata"], &format!("{EXTENSION}/trace_record"));
        });
        recorded_refusal(callee, &stripped, "SEALED_CHANNEL_ERROR").await;
    }
    let honest = call(&pair.planner, callee, PrepareCallRequest { authority: under(&twin), ..search() }, None).await;
    assert_eq!(honest.admitted.chain_digest, twin.digest().to_string());
}
