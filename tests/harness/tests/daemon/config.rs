//! The config file, as `check-config` and a start read it.

use std::{fs, process::Command};

use crate::support::*;

async fn check_config(node: &Node) -> Exit {
    Process::run(Command::new(ca2ad()).arg("check-config").arg(node.config_file())).await
}

/// Has every table of the config.
fn full_node() -> Node {
    let peer = json!({"identity": Root::generate().public(), "assurance": "software"});
    let mut node =
        Node::new(json!({"one": {"allow": ["search"], "delegation": free_delegation(), "peers": {"two": peer}}}));
    node.config["limits"] = json!({"handles": 5});
    node
}

#[tokio::test]
async fn a_good_config_passes_and_nothing_is_started() {
    let node = full_node();
    node.write_config();
    let before = files_under(&node.path(""));
    let exit = check_config(&node).await;
    assert_eq!((exit.code, exit.stderr.as_str()), (Some(0), ""));
    assert_eq!(files_under(&node.path("")), before);
}

#[tokio::test]
async fn the_manuals_example_passes() {
    let manual = include_str!("../../../../docs/config.md");
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let node = Node::new(json!({}));
    fs::write(node.config_file(), example.replace("/etc/ca2ad/", "")).unwrap();
    let exit = check_config(&node).await;
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);
}

#[tokio::test]
async fn a_misspelt_key_in_any_table_is_named_and_stops_the_start() {
    let agent_tables = ["/agents/one", "/agents/one/delegation", "/agents/one/peers/two"];
    for table in ["", "/state_key", "/attestation", "/limits", "/grants/0"].into_iter().chain(agent_tables) {
        let mut node = full_node();
        node.config.pointer_mut(table).unwrap()["requier_extension"] = json!(true);
        assert_mentions(&failed_start(&mut node).await, "requier_extension");
        assert!(!node.path("state").exists());
        let exit = check_config(&node).await;
        assert_eq!(exit.code, Some(1), "{table}");
        assert_mentions(&exit.stderr, "requier_extension");
    }
}

#[tokio::test]
async fn a_bad_value_is_refused_with_its_cause() {
    let node = &mut full_node();
    let good = node.config.clone();
    fs::write(node.path("good.cedar"), "permit (principal, action, resource);").unwrap();
    fs::write(node.path("broken.cedar"), "permit (principal, action").unwrap();
    fs::write(node.path("nosy.cedar"), "permit (principal, action, resource) when { context.caller.salary > 1 };")
        .unwrap();
    let grant = |grant: Value| json!([grant]);
    for (place, value, cause) in [
        ("/attestation/provider", json!("hardware"), "hardware"),
        ("/state_key", json!({"source": "file"}), "path"),
        ("/limits", json!({"peer_lifetime": "15M"}), "ambiguous"),
        ("/agents/one", json!({"trusted_roots": ["abc"]}), "abc"),
        ("/agents/one", json!({"trusted_roots": [format!("01{}", "00".repeat(31))]}), "0100"),
        ("/agents/one", json!({"require_caller_attestation": "software"}), "software"),
        ("/agents/one", json!({"trace_subject": "https://example.org"}), "trace_subject"),
        ("/agents/one", json!({"allow": ["search"], "cedar": "good.cedar"}), "cedar"),
        ("/agents/one", json!({"cedar": "absent.cedar"}), "absent.cedar"),
        ("/agents/one", json!({"cedar": "policies\new.cedar"}), r"policies\new.cedar"),
        ("/agents/one", json!({"cedar": "broken.cedar"}), "broken.cedar"),
        ("/agents/one", json!({"cedar": "nosy.cedar"}), "salary"),
        ("/agents", json!({"one": {}, "two words": {}}), "two words"),
        ("/agents", (0..1001).map(|number| (number.to_string(), json!({}))).collect(), "1000 agents"),
        ("/agents/one", json!({"max_depth": 64}), "max_depth"),
        ("/agents/one/peers/two", json!({"config_digests": []}), "config_digests"),
        ("/agents/one/delegation/to", json!(["stranger"]), "stranger"),
        ("/agents/one/delegation", json!({"to": ["*"], "scope": ["search"]}), "max_lifetime"),
        ("/agents/one/peers/two/assurance", json!("none"), "none"),
        ("/limits", json!({"drain": "soon"}), "soon"),
        ("/limits", json!({"handles": 0}), "handles"),
        ("/limits", json!({"task_lifetime": "500000000000y"}), "task_lifetime"),
        ("/grants", grant(json!({"uid": 1, "agent": "one", "verbs": ["sign"]})), "sign"),
        ("/grants", grant(json!({"uid": 1, "agent": "stranger", "verbs": ["seal"]})), "stranger"),
        ("/grants", grant(json!({"uid": 1, "verbs": ["seal"]})), "agent"),
        ("/grants", grant(json!({"uid": 1, "agent": "one", "verbs": ["admin"]})), "admin"),
        ("/grants", grant(json!({"verbs": ["admin"]})), "uid"),
        ("/grants", grant(json!({"uid": 1, "user": "root", "verbs": ["admin"]})), "user"),
        ("/grants", grant(json!({"user": "no-such-user", "verbs": ["admin"]})), "no-such-user"),
    ] {
        node.config = good.clone();
        *node.config.pointer_mut(place).unwrap() = value.clone();
        node.write_config();
        let exit = check_config(node).await;
        assert_eq!(exit.code, Some(1), "{place} = {value}");
        assert_mentions(&exit.stderr, cause);
    }
    for required in ["state_key", "attestation"] {
        node.config = good.clone();
        remove(&mut node.config, required);
        assert_mentions(&failed_start(node).await, required);
    }
}

#[tokio::test]
async fn a_state_key_that_is_given_as_the_config_is_not_shown() {
    let node = full_node();
    let key = fs::read_to_string(node.path("state.key")).unwrap();
    fs::write(node.config_file(), &key).unwrap();
    let exit = check_config(&node).await;
    assert_eq!((exit.code, exit.stderr.contains(&key[..16])), (Some(1), false), "{}", exit.stderr);
}

#[tokio::test]
async fn a_pin_that_anyone_could_meet_gets_a_warning() {
    let digest = format!("sha256:{}", "00".repeat(32));
    let node = Node::new(json!({"one": {"peers": {"two": {"assurance": "software", "config_digests": [digest]}}}}));
    node.write_config();
    assert_mentions(&check_config(&node).await.stderr, "anyone can claim one");
}

#[tokio::test]
async fn a_cedar_policy_that_permits_nothing_gets_a_warning() {
    let node = Node::new(json!({"one": {"cedar": "policy.cedar"}}));
    node.write_config();
    for (policy, warns) in [("", true), ("// permit", true), ("permit (principal, action, resource);", false)] {
        fs::write(node.path("policy.cedar"), policy).unwrap();
        let exit = check_config(&node).await;
        assert_eq!((exit.code, exit.stderr.contains("has no permit")), (Some(0), warns), "{policy}");
    }
}

#[tokio::test]
async fn a_file_that_is_not_a_config_is_named() {
    let node = Node::new(json!({}));
    let deep = format!("a = {}", "[".repeat(100_000));
    for content in [None, Some(&b"socket = "[..]), Some(b"\xff\xfes\0"), Some(deep.as_bytes())] {
        if let Some(content) = content {
            fs::write(node.config_file(), content).unwrap();
        }
        let exit = check_config(&node).await;
        assert_eq!(exit.code, Some(1));
        assert_mentions(&exit.stderr, "ca2ad.toml");
        assert!(exit.stderr.len() < 4096, "{} bytes of error", exit.stderr.len());
    }
}

#[tokio::test]
async fn a_config_over_the_limit_is_refused_and_not_read_in_part() {
    let node = full_node();
    node.write_config();
    let good = fs::read_to_string(node.config_file()).unwrap();
    fs::write(node.config_file(), good + &"# A comment.\n".repeat(100_000)).unwrap();
    let exit = check_config(&node).await;
    assert_eq!(exit.code, Some(1));
    assert_mentions(&exit.stderr, "limit");
}

#[tokio::test]
async fn files_saved_on_windows_with_upper_case_keys_work() {
    let root = Root::generate();
    let node = Node::new(
        json!({"one": {"trusted_roots": [root.public().to_string().to_uppercase()], "cedar": "policy.cedar"}}),
    );
    node.write_config();
    fs::write(node.path("policy.cedar"), "// Anything.\npermit (principal, action, resource);\n").unwrap();
    fs::write(node.path("state.key"), format!("{}\n", "AB".repeat(32))).unwrap();
    for name in ["ca2ad.toml", "policy.cedar", "state.key"] {
        let text = fs::read_to_string(node.path(name)).unwrap();
        fs::write(node.path(name), format!("\u{feff}{text}\n").replace('\n', "\r\n")).unwrap();
    }
    let mut daemon = Process::spawn(&mut node.command());
    daemon.listening(&node.socket()).await.unwrap();
    let agent = node.client("one");
    admitted(&agent, &Holder::under(&root).request(&agent, b"question").await).await;
}
