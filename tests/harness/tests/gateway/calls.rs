//! Sealed calls.

use ca2ad_a2a::{
    Version,
    message::{self, Kind},
    routes::Dialect,
    sealed,
};
use serde_json::{Value, json};

use crate::{
    CALLER_KEY, SECRET, assert_has, code,
    http::{JSON, V1},
    message, rpc, send, stream,
    world::{AGENTS_EXTENSION, DIALECTS, World, outer, results, send_line, task},
};

#[tokio::test]
async fn a_call_in_any_dialect_reaches_the_agent_under_its_callers_name_and_shows_nothing_outside() {
    let world = World::start().await;
    let subject = world.alice.describe().await.unwrap().identity_key;
    for dialect in DIALECTS {
        for (inner, count) in [(send(SECRET, json!({})), 1), (stream(SECRET), 3)] {
            let called = world.call(&world.alice, "search", dialect, inner).await;
            assert!(!called.outer.text.contains("06:12"), "{dialect:?}");
            for result in results(&called.outer, dialect) {
                message::read(&result, dialect.shape(), Kind::StreamItem).expect("the outer result is valid A2A");
            }
            let echo = ca2ad_a2a::negotiation::extensions_header(dialect.version);
            assert_has(called.outer.headers[echo].to_str().unwrap(), "urn:ca2ad:a2a:v1");
            let replies = called.outcome.unwrap();
            assert_eq!((replies.len(), &replies[0]["id"]), (count, &json!(7)));
            assert_eq!(replies[0]["result"]["task"]["artifacts"][0]["parts"][0]["text"], format!("re: {SECRET}"));

            let seen = world.agent.last_seen();
            let caller = &seen.params["message"]["metadata"][CALLER_KEY];
            assert_eq!((&caller["subject"], &caller["capability"]), (&json!(subject), &json!("search")));
            assert_eq!(*caller, serde_json::from_slice::<Value>(seen.headers["ca2a-caller"].as_bytes()).unwrap());
            assert!(!replies[0].to_string().contains(caller["admission"].as_str().unwrap()));
        }
    }
    assert!(!world.gateway.stderr().contains("06:12"));
}

#[tokio::test]
async fn a_refused_call_is_a_rejected_task_and_never_reaches_the_agent() {
    let world = World::start().await;
    for dialect in DIALECTS {
        for inner in [send(SECRET, json!({})), stream(SECRET)] {
            // The daemon's policy allows "admin", and the route does not.
            let called = world.call(&world.alice, "admin", dialect, inner).await;
            assert_has(&called.outer.text.to_lowercase(), "rejected\"");
            let refusal = called.outcome.unwrap_err();
            assert_eq!(refusal.code, "SCOPE_NOT_PERMITTED");
            assert!(refusal.evidence.receipt.is_some());
        }
    }
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn keys_are_enforced_without_the_extensions_header_and_a_replay_is_refused() {
    let world = World::start().await;
    let call = world.prepare(&world.alice, outer("search", DIALECTS[0], false).payload(SECRET)).await;
    let request = str::from_utf8(&call.request).unwrap();
    world.http("POST /", &[JSON, V1], request).await;
    assert!(world.agent.last_seen().headers.contains_key("ca2a-caller"));
    assert_has(&world.http("POST /", &[JSON, V1], request).await.text, "HOLDER_PROOF_INVALID");
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn nothing_from_outside_the_seal_goes_out_under_the_callers_name() {
    let world = World::start().await;
    let clear = send("FORGED", json!({"taskId": "FORGED", "contextId": "FORGED", "metadata": {"note": "FORGED"}}));
    let headers = [("Authorization", "FORGED"), ("Ca2a-Caller", "FORGED"), ("A2A-Extensions", "urn:FORGED")];
    let headers = [&headers[..], &[("A2A-Extensions", AGENTS_EXTENSION)]].concat();
    let inner = send(SECRET, json!({"metadata": {"urn:ca2ad:a2a:v1/peer": "FORGED", CALLER_KEY: "FORGED"}}));
    for payload in [Some(sealed::wrap(inner)), Some(SECRET.into()), None] {
        let task = task("search").message(clear.to_string());
        let call =
            world.prepare(&world.alice, payload.into_iter().fold(task, |task, payload| task.payload(payload))).await;
        world.carry(call, DIALECTS[0], "POST /?key=FORGED", &headers).await.outcome.unwrap();
        let seen = world.agent.last_seen();
        assert!(!format!("{seen:?}").contains("FORGED"), "{seen:?}");
        assert_eq!(seen.headers["a2a-extensions"], AGENTS_EXTENSION);
    }
}

#[tokio::test]
async fn other_payloads_become_one_part_in_the_agents_version() {
    let world = World::start_with(|setup| {
        setup.config["backend"] = "unix:agent.sock".into();
        setup.config["routes"][0]["versions"] = json!(["0.3"]);
    })
    .await;
    let dialect = Dialect::json_rpc(Version::V03);
    let parts = [
        (&b"{\"a\": 1}"[..], json!({"kind": "text", "text": "{\"a\": 1}"})),
        (b"\xff", json!({"kind": "file", "file": {"bytes": "/w=="}})),
    ];
    for (payload, part) in parts {
        let call = world.prepare(&world.alice, outer("search", dialect, false).payload(payload)).await;
        assert!(world.carry(call, dialect, "POST /", &[]).await.outcome.unwrap()[0]["result"]["id"].is_string());
        assert_eq!(world.agent.last_seen().params["message"]["parts"], json!([part]));
    }
    assert_eq!(code(&world.sealed(&world.alice, "search", send(SECRET, json!({}))).await), -32009);
}

#[tokio::test]
async fn every_failure_after_admission_is_sealed_and_kept_from_the_log() {
    let world = World::start().await;
    let failing = format!("fail: {SECRET}");
    let cases = [
        (send(&failing, json!({})), -32004),
        (stream(&failing), -32004),
        (rpc(SECRET, json!({})), -32601),
        (send(SECRET, json!({"parts": [{"text": SECRET, "data": {}}]})), -32602),
        (send("huge", json!({})), -32006),
        (stream("huge"), -32006),
        (stream("cut"), -32006),
    ];
    for (inner, expected) in cases {
        let called = world.call(&world.alice, "search", DIALECTS[0], inner).await;
        assert!(!called.outer.text.contains("06:12") && !called.outer.text.contains("error"), "{}", called.outer.text);
        assert_eq!(code(called.outcome.unwrap().last().unwrap()), expected);
    }
    assert!(!world.gateway.stderr().contains("06:12"));
}

#[tokio::test]
async fn an_inner_request_that_cannot_be_carried_out_as_it_is_never_reaches_the_agent() {
    let world = World::start().await;
    let repeated = br#"{"urn:ca2ad:a2a:v1/request": {"method": "GetTask", "method": "CancelTask"}}"#;
    let cases = [
        (sealed::wrap(stream("a")), false, -32600),
        (sealed::wrap(send("a", json!({}))), true, -32600),
        (repeated.into(), false, -32700),
    ];
    for (payload, streams, expected) in cases {
        let call = world.prepare(&world.alice, outer("search", DIALECTS[0], streams).payload(payload)).await;
        assert_eq!(code(&world.carry(call, DIALECTS[0], "POST /", &[]).await.outcome.unwrap()[0]), expected);
    }
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn a_skill_needs_its_own_capability_wherever_it_is_named() {
    let world = World::start_with(|setup| {
        setup.config["routes"][0]["capabilities"] = json!(["search"]);
        setup.config["routes"][0]["skills"] = json!({"erase": "admin", "read": "docs", "summarise": "docs"});
    })
    .await;
    let naming = |in_request: Value, in_message: Value| {
        rpc("SendMessage", json!({"message": message("a", json!({"metadata": in_message})), "metadata": in_request}))
    };
    let skill = |name: &str| json!({"skill": name});
    let refused = [
        ("search", naming(json!({}), skill("erase"))),
        ("search", naming(skill("erase"), json!({}))),
        ("search", send("a", json!({"parts": [{"text": "a", "metadata": skill("erase")}]}))),
        ("search", send("a", json!({"Metadata": skill("erase")}))),
        ("search", naming(skill("erase"), json!({"skill": null}))),
        ("search", naming(json!({}), json!({"skill": ["erase"]}))),
        ("search", naming(json!({}), skill("Erase"))),
        ("search", naming(json!({}), json!({"Skill": "erase"}))),
        ("docs", naming(skill("read"), json!({"S\u{212a}ILL": "erase"}))),
        ("docs", naming(skill("erase"), skill("read"))),
        ("docs", naming(json!({}), json!({}))),
    ];
    for (capability, inner) in refused {
        assert_eq!(code(&world.sealed(&world.alice, capability, inner.clone()).await), -32602, "{inner}");
    }
    assert!(world.agent.take_seen().is_empty());

    for (capability, named, told) in [
        ("docs", skill("read"), json!("read")),
        ("admin", json!({}), json!("erase")),
        ("search", json!({}), json!(null)),
    ] {
        world.sealed(&world.alice, capability, naming(named, json!({}))).await;
        let params = world.agent.last_seen().params;
        let metadata = &params["message"]["metadata"];
        assert_eq!([&params["metadata"]["skill"], &metadata["skill"], &metadata[CALLER_KEY]["skill"]], [&told; 3]);
    }
}

#[tokio::test]
async fn a_route_without_skills_passes_none_of_anothers() {
    let world = World::start_with(|setup| {
        let other = json!({"jsonrpc": "/admin", "skills": {"erase": "admin"}});
        setup.config["routes"].as_array_mut().unwrap().push(other);
    })
    .await;
    let erase = send("a", json!({"metadata": {"skill": "erase"}}));
    assert_eq!(code(&world.sealed(&world.alice, "search", erase).await), -32602);
    assert!(world.agent.take_seen().is_empty());
    assert!(world.sealed(&world.alice, "search", send("a", json!({}))).await["result"].is_object());
}

#[tokio::test]
async fn a_tenant_needs_its_own_capability_and_an_agent_may_serve_only_http_json() {
    let world = World::start_with(|setup| {
        let tenant = json!({"http_json": "/rest", "tenant": "acme", "capabilities": ["admin"]});
        setup.config["routes"].as_array_mut().unwrap().push(tenant);
    })
    .await;
    let at_acme = async |capability, inner: Value, streams| {
        let call =
            world.prepare(&world.alice, outer(capability, DIALECTS[1], streams).payload(sealed::wrap(inner))).await;
        world
            .carry(call, DIALECTS[1], &send_line(DIALECTS[1], streams).replace("/rest", "/rest/acme"), &[])
            .await
            .outcome
    };
    assert_eq!(at_acme("search", send("a", json!({})), false).await.unwrap_err().code, "SCOPE_NOT_PERMITTED");
    let crossing = rpc("SendMessage", json!({"tenant": "acme", "message": message("a", json!({}))}));
    assert_eq!(code(&world.sealed(&world.alice, "search", crossing.clone()).await), -32602);
    assert_eq!(code(&at_acme("admin", rpc("tasks/get", json!({"id": "t"})), false).await.unwrap()[0]), -32009);
    assert!(world.agent.take_seen().is_empty());

    let id = at_acme("admin", crossing, false).await.unwrap()[0]["result"]["task"]["id"].clone();
    assert_eq!(world.agent.last_seen().target, "/rest/acme/message:send");
    let read = at_acme("admin", rpc("GetTask", json!({"id": id, "historyLength": 1})), false).await.unwrap();
    assert_eq!((&read[0]["id"], &read[0]["result"]["id"]), (&json!(7), &id));
    assert_eq!(world.agent.last_seen().target, format!("/rest/acme/tasks/{}?historyLength=1", id.as_str().unwrap()));
    assert_eq!(at_acme("admin", stream("a"), true).await.unwrap().len(), 3);
    assert_eq!(code(&at_acme("admin", send("fail", json!({})), false).await.unwrap()[0]), -32004);
}

#[tokio::test]
async fn with_the_daemon_down_everything_is_refused_until_it_is_back() {
    let mut world = World::start().await;
    let call = world.prepare(&world.alice, outer("search", DIALECTS[0], false).payload(SECRET)).await;
    world.callee.kill().await;
    for is_restarted in [false, true] {
        if is_restarted {
            world.restart_gateway().await;
        }
        let requests = [
            ("POST /", String::from_utf8(call.request.clone()).unwrap()),
            ("POST /", send("a", json!({})).to_string()),
            ("GET /rest/tasks", String::new()),
            ("GET /.well-known/agent-card.json", String::new()),
            ("GET /.well-known/ca2a/channel?nonce=a", String::new()),
            ("POST /ca2a/task", "{}".to_owned()),
        ];
        for (line, body) in requests {
            let answer = world.http(line, &[JSON, V1], body).await;
            assert!(answer.status == 503 && !answer.text.contains(".sock"), "{line}: {answer:?}");
        }
    }
    assert!(world.agent.take_seen().is_empty());
    world.callee.start().await;
    assert!(world.sealed(&world.alice, "search", send("a", json!({}))).await["result"].is_object());
}
