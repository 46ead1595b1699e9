//! Bad input gets a code that names its cause, and the daemon keeps serving.

use std::{io::Write, os::unix::net::UnixStream};

use proptest::{prelude::*, sample::Index, strategy::ValueTree, test_runner::TestRunner};

use crate::support::*;

/// Documents that no call accepts, each with a word that its error must have.
fn bad_json() -> Vec<(Vec<u8>, &'static str)> {
    vec![
        (vec![], "JSON"),
        (br#"{"metadata": "#.into(), "JSON"),
        (br#"{} {}"#.into(), "JSON"),
        (b"{\"a\": 01}".into(), "JSON"),
        (br#"{"a": "\ud800"}"#.into(), "JSON"),
        (br#"{"twice": 1, "twice": 2}"#.into(), "twice"),
        (b"[".repeat(100_000), "deep"),
        (format!("[{}0]", "0,".repeat(250_000)).into(), "values"),
        (vec![b' '; 7 << 20], "limit"),
    ]
}

#[track_caller]
fn assert_fault<T: std::fmt::Debug>(result: Rpc<T>, code: &str, cause: &str) {
    let fault = result.unwrap_err();
    assert_eq!(fault.code, code, "{}", fault.message);
    assert_mentions(&fault.message, cause);
}

#[tokio::test]
async fn bad_json_from_a_caller_is_a_refusal_under_every_binding() {
    let pair = Pair::start().await;
    for binding in [Binding::A2a, Binding::Reference, Binding::ReferenceAuthenticated] {
        for (message, cause) in bad_json() {
            let refused = refused_under(binding, &pair.researcher, &message).await;
            assert_eq!((refused.code.as_str(), refused.verdict.unwrap().http_status), ("BAD_REQUEST", 400));
            assert_mentions(&refused.message, cause);
        }
    }
    assert_eq!(pair.researcher.entries(default()).await, []);
    admitted_search(&pair).await;
}

#[tokio::test]
async fn bad_json_in_any_other_document_fails_with_that_documents_code() {
    let pair = Pair::start().await;
    let agent = &pair.planner;
    for (bad, cause) in bad_json() {
        let chain = || bad.clone();
        assert_fault(
            agent.verify_chain(VerifyChainRequest { chain: chain(), ..default() }).await,
            "INVALID_CREDENTIAL",
            cause,
        );
        assert_fault(
            agent.install_chain(InstallChainRequest { chain: chain(), ..default() }).await,
            "INVALID_CREDENTIAL",
            cause,
        );
        let revoke = RevokeRequest { target: Some(revoke_request::Target::Chain(chain())), ..default() };
        assert_fault(agent.revoke(revoke).await, "INVALID_CREDENTIAL", cause);
        let import = ImportRevocationsRequest { revocations: bad.clone(), ..default() };
        assert_fault(agent.import_revocations(import).await, "INVALID_REVOCATION", cause);

        let start = StartHandshakeRequest { peer_name: "researcher".into(), ..default() };
        let handshake = agent.start_handshake(start).await.unwrap().handshake;
        let appraise = AppraiseOfferRequest { handshake, offer: bad.clone(), ..default() };
        assert_fault(agent.appraise_offer(appraise).await, "TRANSPORT_ERROR", cause);
        if !bad.is_empty() {
            let request = PrepareCallRequest { message: bad.clone(), ..search() };
            assert_fault(agent.prepare(&pair.researcher, request).await, "INVALID_ARGUMENT", cause);
        }
        let prepared = agent.prepare(&pair.researcher, search()).await.unwrap();
        let verdict = Some(Verdict { http_status: 200, body: bad });
        assert_fault(agent.finish(&prepared, verdict).await, "RESPONSE_AUTHENTICATION_FAILED", cause);
    }
    call(agent, &pair.researcher, search(), Some(b"answer")).await;
}

#[tokio::test]
async fn the_largest_payload_crosses_and_one_byte_more_is_refused() {
    let pair = Pair::start().await;
    let (largest, larger) = (vec![7; 4 << 20], vec![7; (4 << 20) + 1]);
    let exchange = call(&pair.planner, &pair.researcher, task("search", &largest), Some(&largest)).await;
    assert!(exchange.admitted.payload() == largest);
    assert!(exchange.finished.outcome == Some(Outcome::Accepted(CallAccepted { reply: Some(largest) })));

    let (callee, admission) = (&pair.researcher, admitted_search(&pair).await.1.admission);
    assert_fault(pair.planner.prepare(callee, task("search", &larger)).await, "INVALID_ARGUMENT", "limit");
    assert_fault(reply(callee, &admission, &larger).await, "INVALID_ARGUMENT", "bytes");
    let chunk = SealChunkRequest { admission, plaintext: larger.clone(), ..default() };
    assert_fault(callee.seal_chunk(chunk).await, "INVALID_ARGUMENT", "limit");
    let context = vec![0; (64 << 10) + 1];
    assert_fault(callee.seal(SealRequest { context: context.clone(), ..default() }).await, "INVALID_ARGUMENT", "limit");
    assert_fault(callee.open(OpenRequest { context, ..default() }).await, "INVALID_ARGUMENT", "limit");
    assert_fault(callee.seal(SealRequest { plaintext: larger, ..default() }).await, "INVALID_ARGUMENT", "limit");
}

#[tokio::test]
async fn a_grpc_message_over_the_limit_fails_with_a_code() {
    let node = Node::serving(json!({"one": {}})).await;
    let agent = node.client("one");
    assert_fault(agent.decide(Binding::A2a, &vec![b' '; (8 << 20) + 1]).await, "INVALID_ARGUMENT", "limit");
    agent.description().await;
}

#[tokio::test]
async fn a_huge_name_is_not_echoed_back_whole() {
    let pair = Pair::start().await;
    let (agent, huge) = (&pair.planner, "x".repeat(1 << 20));
    let filter = Some(EntryFilter { kinds: vec![huge.clone()], ..default() });
    for fault in [
        agent.named(&huge).describe(default()).await.unwrap_err(),
        agent.named(&huge).rotate_identity(default()).await.unwrap_err(),
        agent.start_handshake(StartHandshakeRequest { peer_name: huge.clone(), ..default() }).await.unwrap_err(),
        agent.prepare(&pair.researcher, task(&huge, b"")).await.unwrap_err(),
        agent.delegate(delegation(pair.root.public(), &[&huge])).await.unwrap_err(),
        agent.uninstall_chain(UninstallChainRequest { chain_digest: huge.clone(), ..default() }).await.unwrap_err(),
        agent.list_entries(ListEntriesRequest { filter, page_token: huge.clone(), ..default() }).await.unwrap_err(),
        reply(agent, &huge, b"").await.unwrap_err(),
    ] {
        assert!(!fault.code.is_empty() && fault.message.len() < 1024, "{} {:.200}", fault.code, fault.message);
    }
}

#[tokio::test]
async fn bytes_that_are_not_grpc_cost_only_their_own_connection() {
    let node = Node::serving(json!({"one": {}})).await;
    let after_preface = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &[0xff; 1000]].concat();
    let mut open = Vec::new();
    for garbage in [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &after_preface] {
        let mut stream = UnixStream::connect(node.socket()).unwrap();
        stream.write_all(garbage).unwrap();
        open.push(stream);
    }
    Client::new(&node.socket()).description().await;
}

/// A JSON pointer to every value in a document.
fn places(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(members) => members.iter().map(|(key, value)| (key.replace('/', "~1"), value)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, value)| (index.to_string(), value)).collect(),
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|(name, child)| places(child, &format!("{at}/{name}")))
        .chain([at.to_owned()])
        .collect()
}

#[tokio::test]
async fn no_change_to_any_value_of_a_request_is_admitted_or_breaks_the_daemon() {
    let mut pair = Pair::start().await;
    pair.caller.config["agents"]["planner"]["delegation"] = free_delegation();
    crate::pins::demand(&mut pair, json!({"assurance": "software", "mutual": true})).await;
    let request = PrepareCallRequest { onward: Some(Onward { scope: strings(&["search"]), ..default() }), ..search() };
    let replacement = prop_oneof![
        Just(Value::Null),
        Just(json!([])),
        Just(json!({})),
        any::<i64>().prop_map(Value::from),
        ".{0,20}".prop_map(Value::from),
        "[0-9a-f]{64}".prop_map(Value::from),
    ];
    let (changes, mut runner) = ((any::<Index>(), replacement), TestRunner::deterministic());
    for _ in 0..150 {
        let (place, replacement) = changes.new_tree(&mut runner).unwrap().current();
        let mut message = parse(&pair.planner.prepare(&pair.researcher, request.clone()).await.unwrap().message);
        let place = place.get(&places(&message, "")).clone();
        if std::mem::replace(message.pointer_mut(&place).unwrap(), replacement.clone()) != replacement {
            let decision = pair.researcher.decide(Binding::Reference, &bytes(&message)).await;
            assert!(matches!(decision, Ok(Decision::Refused(_))), "{place} = {replacement}: {decision:?}");
        }
    }
    call(&pair.planner, &pair.researcher, request, None).await;
}
