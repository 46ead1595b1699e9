//! A secret reaches one agent, for one run, and nothing else.

use std::{os::unix::fs::PermissionsExt, path::Path, time::Duration};

use ca2ad_client::Agent;
use ca2ad_tests::{DEADLINE, Process, uid};

use super::*;

const VALUE: &[u8] = b"sk-the-model-key\r\n\xff";

/// The verb `secret` is granted for these agents.
async fn granting(agents: &[&str]) -> World {
    let grants = agents.iter().map(|agent| json!({"uid": uid(), "agent": agent, "verbs": ["secret"]}));
    World::start_with(|node| node.config["grants"].as_array_mut().unwrap().extend(grants)).await
}

async fn deliver(world: &World, agent: &str, name: &str, value: &[u8]) -> Result<Value, Fault> {
    world.write("value", value);
    world.relay.admin(&format!("secret GUEST --unattested --agent {agent} --name {name} --file value")).await
}

async fn read(agent: &Client, name: &str) -> Result<Vec<u8>, Fault> {
    Ok(agent.get_secret(GetSecretRequest { name: name.into(), ..Default::default() }).await?.value)
}

fn all_bytes(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| all_bytes(&entry.unwrap().path())).collect(),
        Err(_) => fs::read(path).unwrap(),
    }
}

#[tokio::test]
async fn a_secret_is_one_agents() {
    let world = granting(&["one", "two"]).await;
    deliver(&world, "one", "model-key", b"an earlier value").await.unwrap();
    deliver(&world, "one", "model-key", VALUE).await.unwrap();
    assert_eq!(read(&world.one, "model-key").await.unwrap(), VALUE);
    assert_eq!(code(read(&world.two, "model-key").await), "NOT_FOUND");
    let status = world.relay.admin("status GUEST --unattested").await.unwrap();
    assert_eq!(status["administration"]["secrets"], json!([{"agent": "one", "name": "model-key"}]));
}

#[tokio::test]
async fn no_other_verb_reads_a_secret() {
    let world = granting(&["two"]).await;
    deliver(&world, "one", "model-key", VALUE).await.unwrap();
    assert_eq!(code(read(&world.one, "model-key").await), "NOT_GRANTED");
}

#[tokio::test]
async fn a_secret_is_recorded_by_name_is_never_stored_and_ends_with_the_run() {
    let mut world = granting(&["one"]).await;
    deliver(&world, "one", "model-key", VALUE).await.unwrap();
    let entry = world.one.entries(EntryFilter::default()).await.pop().unwrap();
    assert_eq!((entry.kind.as_str(), &parse(&entry.json)["body"]), ("secret", &json!({"name": "model-key"})));
    world.node.stop().await;
    let stored = String::from_utf8_lossy(&all_bytes(&world.node.path("state"))).into_owned();
    let seen = stored + &world.node.log() + &world.relay.process.stderr();
    assert!(seen.contains("model-key") && !seen.contains("sk-the"));
    world.node.start().await;
    assert_eq!(code(read(&world.one, "model-key").await), "NOT_FOUND");
}

#[tokio::test]
async fn a_secret_goes_with_its_agent() {
    let mut world = granting(&["one"]).await;
    deliver(&world, "one", "model-key", VALUE).await.unwrap();
    let config = world.node.config.clone();
    world.node.config["agents"].as_object_mut().unwrap().remove("one");
    world.node.config["grants"].as_array_mut().unwrap().retain(|grant| grant["agent"] != "one");
    world.node.reload().await.unwrap();
    world.node.config = config;
    world.node.reload().await.unwrap();
    assert_eq!(code(read(&world.one, "model-key").await), "NOT_FOUND");
}

#[tokio::test]
async fn secrets_have_limits() {
    let world = granting(&["one"]).await;
    assert_eq!(code(deliver(&world, "three", "key", VALUE).await), "NOT_FOUND");
    assert_eq!(code(deliver(&world, "one", "../key", VALUE).await), "USAGE");
    assert_eq!(code(deliver(&world, "one", "key", b"").await), "FILE_ERROR");
    assert_eq!(code(deliver(&world, "one", "key", &[0; 65_537]).await), "FILE_TOO_LARGE");
    for number in 0..64 {
        deliver(&world, "one", &format!("key-{number}"), VALUE).await.unwrap();
    }
    assert_eq!(code(deliver(&world, "one", "key-64", VALUE).await), "LIMIT_REACHED");
    deliver(&world, "one", "key-0", &[7; 65_536]).await.unwrap();
    assert_eq!(read(&world.one, "key-0").await.unwrap(), [7; 65_536]);
}

#[tokio::test]
async fn clients_wait_for_the_daemon_and_the_secret() {
    let mut world = granting(&["one"]).await;
    let agent = Agent::connect_to(world.node.socket()).await.unwrap().named("one");
    assert_eq!(agent.secret("key").await.unwrap_err().code(), "NOT_FOUND");
    assert_eq!(agent.wait_for_secret("key", Duration::from_millis(1)).await.unwrap_err().code(), "NOT_FOUND");
    assert_eq!(agent.named("two").wait_for_secret("key", DEADLINE * 2).await.unwrap_err().code(), "NOT_GRANTED");

    world.node.stop().await;
    let absent = Process::run(&mut world.node.ctl("secret key --agent one --out key.txt")).await;
    assert!(absent.stdout.contains("DAEMON_UNREACHABLE") && !world.node.path("key.txt").exists(), "{absent:?}");
    let mut command = Process::spawn(&mut world.node.ctl("secret key --agent one --wait 10m --out key.txt"));
    let waiting = tokio::spawn(async move { agent.wait_for_secret("key", DEADLINE).await });
    world.node.start().await;
    deliver(&world, "one", "key", VALUE).await.unwrap();

    assert_eq!(waiting.await.unwrap().unwrap(), VALUE);
    assert_eq!(command.exit().await.code, Some(0));
    let file = world.node.path("key.txt");
    assert_eq!(
        (fs::read(&file).unwrap(), fs::metadata(&file).unwrap().permissions().mode() & 0o777),
        (VALUE.to_vec(), 0o600)
    );
}
