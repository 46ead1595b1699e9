//! Honest calls, and what they leave in both ledgers.

use std::time::Duration;

use ca2ad_profile::{
    link::LinkPath,
    trace::{TracePath, TraceRecord},
};

use crate::support::*;

fn accepted(reply: Option<&[u8]>) -> Option<Outcome> {
    Some(Outcome::Accepted(CallAccepted { reply: reply.map(Vec::from) }))
}

#[tokio::test]
async fn a_sealed_call_and_its_reply_cross_under_every_binding() {
    let pair = Pair::start().await;
    for binding in [Binding::A2a, Binding::Reference, Binding::ReferenceAuthenticated] {
        let request = PrepareCallRequest { binding: binding.into(), ..search() };
        let Exchange { prepared, admitted, finished, .. } =
            call(&pair.planner, &pair.researcher, request, Some(b"answer")).await;
        assert_eq!(admitted.payload.as_deref(), Some(&b"question"[..]));
        assert_eq!(admitted.caller, pair.planner.key().await.to_string());
        assert_eq!(admitted.caller_assurance(), Assurance::Unspecified);
        assert_eq!((admitted.capability.as_str(), admitted.effective_scope), ("search", strings(&["search"])));
        assert_eq!(admitted.root, pair.root.public().to_string());
        assert_eq!(admitted.chain_digest, pair.chain.digest().to_string());
        assert_eq!(admitted.call_id, prepared.call_id);
        assert!(admitted.can_seal_reply && !admitted.has_unauthenticated_parts && admitted.onward_chain.is_none());
        assert_eq!(finished.outcome, accepted(Some(b"answer")));
        assert!(finished.authenticated);
        assert_eq!(finished.record, admitted.record);
    }
}

#[tokio::test]
async fn an_absent_payload_differs_from_an_empty_one() {
    let pair = Pair::start().await;
    for payload in [None, Some(vec![])] {
        let request = PrepareCallRequest { payload: payload.clone(), ..search() };
        let exchange = call(&pair.planner, &pair.researcher, request, payload.as_deref()).await;
        assert_eq!(exchange.admitted.payload, payload);
        assert_eq!(exchange.finished.outcome, accepted(payload.as_deref()));
    }
}

#[tokio::test]
async fn both_ledgers_hold_the_whole_call() {
    let pair = Pair::start().await;
    let request = PrepareCallRequest { record_id: "order-7".into(), ..search() };
    let started_ms = now() * 1000;
    let Exchange { appraised, prepared, admitted, finished } =
        call(&pair.planner, &pair.researcher, request, None).await;
    let researcher = pair.researcher.description().await;

    let entry = get_entry(&pair.researcher, admitted.entry_index).await.unwrap();
    let envelope = parse(&entry.json);
    assert_eq!(entry.json, ca2ad_profile::json::canonical(&envelope).unwrap());
    assert_eq!(entry.hash, Digest::of(&[&[0], &entry.json[..]].concat()).to_string());
    assert_eq!((&envelope["agent"], &envelope["time_ms"]), (&json!("researcher"), &json!(entry.time_ms)));
    assert!((started_ms..(now() + 2) * 1000).contains(&entry.time_ms));

    let admission = body_at(&pair.researcher, admitted.entry_index, "admission").await;
    let sent = body_at(&pair.planner, prepared.entry_index, "call").await;
    let sealed = parse(&prepared.message)["metadata"][format!("{PROFILE}/sealed_payload")].take();
    let sealed = ca2ad_profile::text::from_b64u(sealed.as_str().unwrap()).unwrap();
    for hop in [&admission, &sent] {
        let proven = &hop["proof"]["body"];
        let signed = ca2ad_profile::json::canonical(proven).unwrap();
        let signature = hop["proof"]["signature"].as_str().unwrap().parse().unwrap();
        assert!(pair.planner.key().await.verifies(&signed, &signature));
        assert_eq!(
            (&hop["call_id"], Digest::of(&signed).to_string()),
            (&json!(prepared.call_id), prepared.call_id.clone())
        );
        assert_eq!((&proven["requested_capability"], &proven["record_id"]), (&json!("search"), &json!("order-7")));
        assert_eq!(proven["audience"], researcher.channel_key);
        assert_eq!(proven["payload_sha256"], json!(Digest::of(&sealed).bare()));
        assert_eq!(
            (&hop["chain"], &hop["credential"]),
            (&json!(pair.chain.digest()), &json!(pair.chain.leaf().digest()))
        );
        assert_eq!(hop["trace"]["record"], parse(&prepared.trace_record));
    }
    assert_eq!(admission["link"]["hash"], admitted.record.unwrap().hash);
    assert_eq!(admission["policy_digest"], researcher.policy_digest);
    assert_eq!(admission["effective_scope"], json!(["search"]));

    let selector = Some(get_entry_request::Selector::Hash(sent["appraisal"].as_str().unwrap().into()));
    let appraisal = pair.planner.get_entry(GetEntryRequest { selector, ..default() }).await.unwrap().entry.unwrap();
    let appraisal = parse(&appraisal.json)["body"].take();
    assert_eq!((&appraisal["peer_name"], &appraisal["pinned"]), (&json!("researcher"), &json!(true)));
    assert_eq!(appraisal["assurance"], "software");
    assert_eq!(appraisal["offer"]["channel_public_key"], appraised.channel_key);

    let outcome = body_at(&pair.planner, finished.entry_index, "outcome").await;
    assert_eq!((&outcome["call_id"], &outcome["result"]), (&json!(prepared.call_id), &json!("accepted")));
    assert_eq!((&outcome["link"], &outcome["receipt"]), (&admission["link"], &parse(&finished.receipt)));
}

#[tokio::test]
async fn a_chain_is_stored_once_even_across_a_restart() {
    let mut pair = Pair::start().await;
    admitted_search(&pair).await;
    admitted_search(&pair).await;
    pair.callee.restart().await;
    admitted_search(&pair).await;
    let documents = bodies(&pair.researcher, "document").await;
    assert_eq!(documents, [json!({"type": "chain", "digest": pair.chain.digest(), "content": pair.chain})]);
}

#[tokio::test]
async fn a_hops_trace_record_is_the_callers_and_claims_no_hardware() {
    let subject = "spiffe://example.org/planner";
    let pair = Pair::start_with(|caller, _| caller.config["agents"]["planner"]["trace_subject"] = json!(subject)).await;
    let transcript_hash = Digest::of(b"transcript").to_string();
    let trace = TraceFacts { model_version: "2".into(), transcript_hash, tool_call_count: Some(3), ..facts() };
    let request = PrepareCallRequest { trace: Some(trace.clone()), ..search() };
    let record = parse(&pair.planner.prepare(&pair.researcher, request).await.unwrap().trace_record);
    assert_eq!(TraceRecord::verify(record.clone()).unwrap().signer(), pair.planner.key().await);
    assert_eq!((&record["subject"], &record["data_class"]), (&json!(subject), &json!("confidential")));
    assert_eq!(record["model"], json!({"provider": "example", "model_id": "example-1", "version": "2"}));
    assert_eq!(record["tool_transcript"], json!({"hash": trace.transcript_hash, "call_count": 3}));
    assert_eq!(record["policy"]["bundle_hash"], pair.planner.description().await.policy_digest);
    assert_eq!(
        (&record["runtime"]["platform"], &record["appraisal"]["status"]),
        (&json!("software-only"), &json!("none"))
    );
}

#[tokio::test]
async fn a_mutual_call_shows_the_callers_assurance() {
    let mut pair = Pair::start().await;
    pair.caller.config["agents"]["planner"]["peers"]["researcher"]["mutual"] = json!(true);
    pair.caller.reload().await.unwrap();
    let admitted = call(&pair.planner, &pair.researcher, search(), None).await.admitted;
    assert_eq!(admitted.caller_assurance(), Assurance::Software);
    let caller = body_at(&pair.researcher, admitted.entry_index, "admission").await["caller"].take();
    assert_eq!(caller["assurance"], "software");
    assert_eq!(caller["offer"][EXTENSION]["identity"], admitted.caller);
    assert_ne!(caller["offer"]["channel_public_key"], pair.planner.description().await.channel_key);
    assert_eq!(parse(&admitted.record.unwrap().json)["caller_attestation"], "software-only");
}

#[tokio::test]
async fn an_a2a_request_keeps_its_parts_and_they_are_reported_as_unauthenticated() {
    let pair = Pair::start().await;
    let message = json!({"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "hello"}], "metadata": {"own": 1}});
    let rpc = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    for (outer, place) in [(message.clone(), ""), (json!({"message": message}), "/message"), (rpc, "/params/message")] {
        let request = PrepareCallRequest { binding: Binding::A2a.into(), message: bytes(&outer), ..search() };
        let exchange = call(&pair.planner, &pair.researcher, request, None).await;
        assert!(exchange.admitted.has_unauthenticated_parts);
        let sent = parse(&exchange.prepared.message).pointer(place).unwrap().clone();
        assert_eq!((&sent["parts"], &sent["metadata"]["own"]), (&message["parts"], &json!(1)));
        assert_eq!(sent["extensions"], json!([PROFILE, EXTENSION]));
    }
}

#[tokio::test]
async fn only_the_a2a_binding_reads_a_whole_number_written_as_a_double() {
    let pair = Pair::start().await;
    let message = String::from_utf8(pair.planner.prepare(&pair.researcher, search()).await.unwrap().message).unwrap();
    assert_mentions(&message, r#""depth":0"#);
    let message = message.replace(r#""depth":0"#, r#""depth":0.0"#);
    assert_eq!(refused(&pair.researcher, message.as_bytes()).await.code, "TRANSPORT_ERROR");
    assert!(matches!(pair.researcher.decide(Binding::A2a, message.as_bytes()).await, Ok(Decision::Admitted(_))));
}

#[tokio::test]
async fn a_message_without_ca2a_keys_is_plain_only_under_the_a2a_binding() {
    let node = Node::serving(json!({"one": {}})).await;
    let (agent, message) = (node.client("one"), br#"{"parts": [{"text": "hello"}], "metadata": {"own": 1}}"#);
    assert_eq!(agent.decide(Binding::A2a, message).await, Ok(Decision::Plain(PlainA2a {})));
    assert_eq!(refused(&agent, message).await.code, "TRANSPORT_ERROR");
    assert_eq!(code(agent.decide(Binding::Unspecified, message).await), "INVALID_ARGUMENT");
    assert_eq!(agent.entries(default()).await, []);
}

#[tokio::test]
async fn later_calls_to_an_appraised_peer_need_a_new_challenge() {
    let pair = Pair::start().await;
    let peer = call(&pair.planner, &pair.researcher, search(), None).await.appraised.peer;
    let again = PrepareCallRequest { peer, ..search() };
    assert_eq!(code(pair.planner.prepare_call(again.clone()).await), "CHALLENGE_USED");

    let challenge = pair.researcher.issue_challenge(default()).await.unwrap().challenge;
    let last = PrepareCallRequest { challenge, release_peer: true, ..again };
    admitted(&pair.researcher, &pair.planner.prepare_call(last.clone()).await.unwrap().message).await;
    assert_eq!(code(pair.planner.prepare_call(last).await), "UNKNOWN_HANDLE");
}

#[tokio::test]
async fn a_call_that_cannot_be_prepared_records_nothing_and_costs_no_challenge() {
    let pair = Pair::start().await;
    let good = PrepareCallRequest { peer: pair.planner.appraise(&pair.researcher).await.unwrap().peer, ..search() };
    let before = checkpoint(&pair.caller).await.size;
    let unnamed_model = Some(TraceFacts { model_id: String::new(), ..facts() });
    for (request, expected) in [
        (PrepareCallRequest { binding: 0, ..good.clone() }, "INVALID_ARGUMENT"),
        (PrepareCallRequest { binding: 99, ..good.clone() }, "INVALID_ARGUMENT"),
        (PrepareCallRequest { trace: None, ..good.clone() }, "INVALID_ARGUMENT"),
        (PrepareCallRequest { trace: unnamed_model, ..good.clone() }, "TRACE_RECORD_INVALID"),
        (PrepareCallRequest { capability: "delete".into(), ..good.clone() }, "NO_CHAIN"),
        (PrepareCallRequest { admission: "stale".into(), ..good.clone() }, "UNKNOWN_HANDLE"),
        (PrepareCallRequest { record_id: "x".repeat(1025), ..good.clone() }, "INVALID_ARGUMENT"),
        (PrepareCallRequest { message: b"[]".into(), ..good.clone() }, "INVALID_ARGUMENT"),
    ] {
        assert_eq!(code(pair.planner.prepare_call(request.clone()).await), expected, "{request:?}");
    }
    assert_eq!(checkpoint(&pair.caller).await.size, before);
    admitted(&pair.researcher, &pair.planner.prepare_call(good).await.unwrap().message).await;
}

#[tokio::test]
async fn a_challenge_expires() {
    let pair = Pair::start_with(|_, callee| callee.config["limits"] = json!({"challenge_lifetime": "1s"})).await;
    let prepared = pair.planner.prepare(&pair.researcher, search()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(2100)).await;
    let refused = refused(&pair.researcher, &prepared.message).await;
    assert_eq!(refused.code, "HOLDER_PROOF_INVALID");
    assert_mentions(&refused.message, "expired");
}

#[tokio::test]
async fn three_hops_pass_narrowing_authority_on_and_keep_both_lineages() {
    let root = Root::generate();
    let names = ["planner", "researcher", "analyst", "database"];
    let mut nodes = Vec::new();
    for name in names {
        let agent = json!({"trusted_roots": [root.public()], "allow": ["search"], "delegation": free_delegation()});
        nodes.push(Node::serving(json!({name: agent})).await);
    }
    let agents: Vec<_> = nodes.iter().zip(names).map(|(node, name)| node.client(name)).collect();
    for (hop, node) in nodes.iter_mut().enumerate().take(3) {
        node.pin(names[hop], &agents[hop + 1]).await;
    }
    agents[0].install(&root.issue(agents[0].key().await, &["search", "write", "delete"])).await.unwrap();
    // The admission's onward chain must win over an installed one that fits and lasts longer.
    agents[1].install(&root.issue(agents[1].key().await, &["search", "write"])).await.unwrap();

    let mut hops: Vec<Exchange> = Vec::new();
    for (hop, scope) in [Some(&["search", "write"][..]), Some(&["search"]), None].into_iter().enumerate() {
        let admission = hops.last().map(|last| last.admitted.admission.clone()).unwrap_or_default();
        let onward = scope.map(|scope| Onward { scope: strings(scope), lifetime_seconds: 600 });
        let request = PrepareCallRequest { admission, onward, ..search() };
        let exchange = call(&agents[hop], &agents[hop + 1], request, None).await;
        assert_eq!(exchange.admitted.onward_chain, exchange.prepared.onward_chain);
        let sent = body_at(&agents[hop], exchange.prepared.entry_index, "call").await;
        assert_eq!(sent["continues"], json!(hops.last().map(|last| &last.admitted.call_id)));
        hops.push(exchange);
    }

    let chain = Chain::from_file(&hops[1].admitted.onward_chain.as_ref().unwrap().json).unwrap();
    assert_eq!(hops[2].admitted.chain_digest, chain.digest().to_string());
    assert_eq!(chain.credentials().iter().map(|hop| hop.body().scope.len()).collect::<Vec<_>>(), [3, 2, 1]);
    assert!(chain.expires_at().unwrap() <= now() + 601);
    let trust = ca2ad_profile::chain::Trust {
        roots: &[root.public()],
        max_depth: 8,
        at: ca2ad_profile::chain::Moment::Live(now() + 1),
        revocations: default(),
        cache: None,
    };
    let chain = chain.verify(&trust).unwrap();
    let links: Vec<_> = hops.iter().map(|hop| parse(&hop.admitted.record.as_ref().unwrap().json)).collect();
    LinkPath::verify(&links).unwrap().cross_check(&chain).unwrap();
    let traces: Vec<_> = hops.iter().map(|hop| parse(&hop.prepared.trace_record)).collect();
    let signers: Vec<_> = chain.credentials().iter().map(|credential| credential.body().subject).collect();
    TracePath::verify(&traces, &signers, now(), None).unwrap().cross_check(&chain).unwrap();

    let children = EntryFilter { parent_record_hash: hops[1].admitted.record.clone().unwrap().hash, ..default() };
    assert_eq!(agents[3].entries(children).await[0].index, hops[2].admitted.entry_index);
}
