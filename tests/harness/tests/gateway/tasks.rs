//! Long tasks: who may name one, and every route by which one could leak.

use ca2ad_a2a::routes::Operation;
use ca2ad_client::Agent;
use serde_json::{Value, json};

use crate::{
    SECRET, assert_has, code,
    http::{JSON, V1},
    message, rpc, send, stream,
    world::World,
};

async fn begin(world: &World, caller: &Agent, more: Value) -> Value {
    world.sealed(caller, "search", send(SECRET, more)).await["result"]["task"].take()
}

/// Each way that JSON-RPC has to name a task.
fn naming(id: &Value) -> Vec<Value> {
    let by_id = ["GetTask", "CancelTask", "SubscribeToTask", "tasks/get", "tasks/cancel", "tasks/resubscribe"];
    let fields = [
        json!({"taskId": id}),
        json!({"task_id": id}),
        json!({"TAS\u{212a}ID": id}),
        json!({"reference_task_ids": [id]}),
    ];
    let old = json!({"message": {"messageId": "m", "role": "user", "parts": [{"text": "a"}], "taskId": id}});
    let sends = fields.into_iter().map(|more| send("a", more)).chain([rpc("message/send", old)]);
    by_id
        .map(|method| rpc(method, json!({"id": id})))
        .into_iter()
        .chain(sends)
        .chain([rpc("GetTask", json!({"ID": id}))])
        .collect()
}

#[track_caller]
fn assert_only_the_owner_was_asked(world: &World) {
    for seen in world.agent.take_seen() {
        assert!(seen.operation == Some(Operation::GetTask) && !seen.params["historyLength"].is_null(), "{seen:?}");
    }
}

#[tokio::test]
async fn only_the_subject_and_capability_that_began_a_task_may_name_it_even_after_a_restart() {
    let mut world = World::start().await;
    let task = begin(&world, &world.alice, json!({})).await;
    world.restart_gateway().await;
    world.agent.take_seen();
    let absent = world.plain(&rpc("GetTask", json!({"id": "absent"}))).await;
    assert_eq!(code(&absent), -32001);
    for request in naming(&task["id"]) {
        assert_eq!(world.sealed(&world.bob, "search", request.clone()).await, absent, "{request}");
        assert_eq!(world.sealed(&world.alice, "write", request.clone()).await, absent, "{request}");
        assert_eq!(world.plain(&request).await, absent, "{request}");
    }
    assert_only_the_owner_was_asked(&world);
    for request in naming(&task["id"]) {
        assert!(world.sealed(&world.alice, "search", request.clone()).await["result"].is_object(), "{request}");
    }
}

#[tokio::test]
async fn a_plain_request_cannot_name_a_sealed_task_by_path_or_push_config() {
    let world = World::start().await;
    let id = begin(&world, &world.alice, json!({})).await["id"].as_str().unwrap().to_owned();
    let own = world.plain(&send("mine", json!({}))).await["result"]["task"]["id"].as_str().unwrap().to_owned();
    world.agent.take_seen();

    let escaped: String = id.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let paths = [
        (format!("GET /rest/tasks/{id}"), json!({})),
        (format!("GET /rest/tasks/{escaped}"), json!({})),
        (format!("GET /rest/tasks/{own}?id={id}"), json!({})),
        (format!("GET /rest/tasks/{id}:subscribe"), json!({})),
        (format!("POST /rest/tasks/{id}:cancel"), json!({})),
        (format!("POST /rest/tasks/{own}:cancel"), json!({"id": id})),
        (format!("POST /rest/tasks/{id}/pushNotificationConfigs"), json!({"url": "https://hook.example"})),
        (format!("POST /rest/tasks/{own}/pushNotificationConfigs"), json!({"task_id": id})),
        (format!("GET /rest/tasks/{id}/pushNotificationConfigs"), json!({})),
        (format!("DELETE /rest/tasks/{id}/pushNotificationConfigs/c"), json!({})),
        (format!("GET /rest/v1/tasks/{id}"), json!({})),
        (format!("POST /rest/v1/tasks/{own}/pushNotificationConfigs"), json!({"parent": format!("tasks/{id}")})),
    ];
    for (line, body) in paths {
        let answer = world.http(&line, if line.contains("/v1/") { &[JSON] } else { &[JSON, V1] }, body).await;
        assert_eq!((answer.status, answer.reason().as_str()), (404, "TASK_NOT_FOUND"), "{line}");
    }
    let inline =
        json!({"message": message("a", json!({})), "configuration": {"taskPushNotificationConfig": {"taskId": id}}});
    let calls = [
        rpc("CreateTaskPushNotificationConfig", json!({"taskId": id})),
        rpc("tasks/pushNotificationConfig/set", json!({"taskId": id})),
        rpc("tasks/pushNotificationConfig/list", json!({"id": id, "taskId": own})),
        rpc("SendMessage", inline),
    ];
    for request in calls {
        assert_eq!(code(&world.plain(&request).await), -32001, "{request}");
    }
    assert_only_the_owner_was_asked(&world);

    let allowed = world.plain(&rpc("CreateTaskPushNotificationConfig", json!({"taskId": own, "id": "c"}))).await;
    assert!(allowed["result"].is_object(), "{allowed}");
    assert_eq!(code(&world.sealed(&world.alice, "search", rpc("GetTask", json!({"id": own}))).await), -32001);
}

#[tokio::test]
async fn a_sealed_task_gets_no_push_config() {
    let world = World::start().await;
    let id = begin(&world, &world.alice, json!({})).await["id"].clone();
    world.agent.take_seen();
    let inline =
        ["taskPushNotificationConfig", "task_push_notification_config", "PushNotificationConfig"].map(|name| {
            rpc(
                "SendMessage",
                json!({"message": message("a", json!({})), "configuration": {name: {"url": "https://hook.example"}}}),
            )
        });
    let apart = ["CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"]
        .map(|method| rpc(method, json!({"taskId": id})));
    for request in inline.into_iter().chain(apart) {
        assert_eq!(code(&world.sealed(&world.alice, "search", request).await), -32003);
    }
    assert!(world.agent.take_seen().is_empty());
}

#[tokio::test]
async fn contexts_are_kept_apart_and_keep_their_names() {
    let world = World::start().await;
    let mut agents_names = Vec::new();
    for caller in [&world.alice, &world.bob, &world.alice] {
        let task = begin(&world, caller, json!({"context_id": "trip"})).await;
        assert_eq!([&task["contextId"], &task["history"][0]["contextId"]], ["trip"; 2]);
        agents_names.push(world.agent.last_seen().params["message"]["contextId"].clone());
    }
    let alices = &agents_names[0];
    assert!(*alices != agents_names[1] && *alices == agents_names[2]);

    begin(&world, &world.bob, json!({"contextId": alices})).await;
    assert_ne!(world.agent.last_seen().params["message"]["contextId"], *alices);
    let shouted = alices.as_str().unwrap().to_uppercase();
    let plain = [
        send("a", json!({"contextId": alices})),
        send("a", json!({"Context_Id": shouted})),
        rpc("ListTasks", json!({"contextId": alices})),
    ];
    for request in plain {
        assert_eq!(code(&world.plain(&request).await), -32602);
    }
    assert!(world.agent.take_seen().is_empty());

    // The SDK's database holds 36 characters, and a later turn need not name the context.
    let first = begin(&world, &world.alice, json!({})).await;
    assert_eq!(world.agent.last_seen().params["message"]["contextId"].as_str().unwrap().len(), 36);
    let second = begin(&world, &world.alice, json!({"taskId": first["id"]})).await;
    assert_eq!((&second["id"], &second["contextId"]), (&first["id"], &first["contextId"]));
}

#[tokio::test]
async fn a_list_counts_and_pages_only_its_owners_tasks() {
    let world = World::start().await;
    let alices = begin(&world, &world.alice, json!({"contextId": "trip"})).await;
    for number in 0..120 {
        world.agent.store(json!({"id": format!("plain-{number}"), "contextId": "open"}));
    }
    begin(&world, &world.bob, json!({"contextId": "trip"})).await;

    let (mut ids, mut token) = (Vec::new(), String::new());
    for expected in [50, 50, 20] {
        let page = world.http(&format!("GET /rest/tasks?page_token={token}"), &[V1], "").await.json();
        let tasks = page["tasks"].as_array().unwrap();
        assert_eq!((tasks.len(), &page["totalSize"]), (expected, &json!(120)));
        ids.extend(tasks.iter().map(|task| task["id"].as_str().unwrap().to_owned()));
        token = page["nextPageToken"].as_str().unwrap().to_owned();
    }
    assert_eq!((ids, token), ((0..120).rev().map(|number| format!("plain-{number}")).collect(), String::new()));

    for params in
        [json!({"includeArtifacts": true}), json!({"contextId": "trip", "pageSize": 1, "includeArtifacts": true})]
    {
        let page = world.sealed(&world.alice, "search", rpc("ListTasks", params)).await["result"].take();
        assert_eq!(
            (&page["tasks"], &page["totalSize"], &page["nextPageToken"]),
            (&json!([alices]), &json!(1), &json!(""))
        );
    }
    for params in [json!({"pageSize": 0}), json!({"pageSize": 101}), json!({"pageToken": "100"})] {
        assert_eq!(code(&world.plain(&rpc("ListTasks", params)).await), -32602);
    }
}

#[tokio::test]
async fn large_tasks_spoil_only_their_owners_list() {
    let world = World::start().await;
    let alices = begin(&world, &world.alice, json!({})).await;
    for number in 0..3 {
        let history = [message(&"x".repeat(6 << 20), json!({}))];
        world.agent.store(json!({"id": format!("plain-{number}"), "contextId": "open", "history": history}));
    }
    let page = world.sealed(&world.alice, "search", rpc("ListTasks", json!({}))).await["result"].take();
    assert_eq!((&page["tasks"][0]["history"], page["tasks"][0].get("artifacts")), (&alices["history"], None));
    assert_has(&world.plain(&rpc("ListTasks", json!({}))).await.to_string(), "lower pageSize or historyLength");
    assert_eq!(world.plain(&rpc("ListTasks", json!({"historyLength": 0}))).await["result"]["totalSize"], 3);
}

#[tokio::test]
async fn an_agent_that_shows_a_sealed_task_to_a_plain_request_is_not_heard() {
    let world = World::start().await;
    begin(&world, &world.alice, json!({})).await;
    for request in [send("gossip", json!({})), stream("gossip")] {
        let answer = world.plain(&request).await;
        assert!(code(&answer) == -32006 && !answer.to_string().contains("06:12"));
    }
}

#[tokio::test]
async fn an_agent_that_drops_the_context_fails_closed() {
    let world = World::start().await;
    let reply = world.sealed(&world.alice, "search", send("forget", json!({}))).await;
    assert_eq!(code(&reply), -32006);
    assert_has(&world.gateway.stderr(), "did not keep a message's contextId");
    for request in [rpc("ListTasks", json!({})), rpc("GetTask", json!({"id": "any"}))] {
        assert_eq!(code(&world.plain(&request).await), -32004);
    }
}
