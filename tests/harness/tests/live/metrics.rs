//! The example alerts and the manual speak of metrics that a daemon really serves. Only a guest has all of them.

use std::{collections::BTreeSet, process::Command};

use ca2ad_profile::crypto::random_id;
use ca2ad_tests::{now, terms, wait_for};

use super::*;

const ALERTS: &str = include_str!("../../../../packaging/prometheus/alerts.yml");
const MANUAL: &str = include_str!("../../../../docs/monitoring.md");

/// Each metric that a text names, with the labels that it asks for.
fn selectors(text: &str) -> Vec<(&str, Vec<&str>)> {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let starts = text.match_indices("ca2ad_").chain(text.match_indices("process_"));
    let selector = |(start, _): (usize, _)| {
        let rest = &text[start..];
        let (name, rest) = rest.split_at(rest.find(|character| !is_in_name(character)).unwrap());
        let labels = rest.strip_prefix('{').map(|labels| labels.split_once('}').unwrap().0.split(',').collect());
        (name, labels.unwrap_or_default())
    };
    starts.map(selector).collect()
}

async fn metrics(guest: &Guest) -> String {
    guest.agent.get_metrics(GetMetricsRequest {}).await.unwrap().text
}

async fn copy_disk(guest: &mut Guest, from: &str, to: &str) {
    guest.node.stop().await;
    let (from, to) = (guest.node.path(from), guest.node.path(to));
    fs::remove_dir_all(&to).ok();
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    guest.node.start().await;
}

#[tokio::test]
async fn every_metric_that_an_alert_or_the_manual_names_is_served_and_no_other() {
    let mut world = World::start("tdx", "tdx").await;
    copy_disk(&mut world.b, "state", "old").await;
    for _ in 0..3 {
        world.call().await;
    }
    copy_disk(&mut world.b, "old", "state").await;
    assert_ne!(world.call().await.finished.alarm, "");

    // The fork's time outlasts a restart, which leaves a burst of reports and no more.
    world.a.node.config["attestation"]["report_interval"] = json!("1h");
    world.a.node.restart().await;
    let (a, b) = (&world.a.agent, &world.b.agent);
    let lost = a.prepare(b, task("search", SECRET)).await.unwrap();
    a.finish(&lost, None).await.unwrap_err();
    let mut expiring = terms(a.key().await, &["search"]);
    expiring.not_after = Some(now() + 1000);
    a.install(&world.root.issue_on(expiring)).await.unwrap();
    b.install(&world.root.issue(b.key().await, &["write"])).await.unwrap();
    let unserved = b.prepare(a, task("write", SECRET)).await.unwrap();
    refused(a.decide(Binding::Reference, &unserved.message).await.unwrap(), "SCOPE_NOT_PERMITTED", "");
    let crowded_out = wait_for("the reports to run out", async || world.a.offer(&random_id()).await.err()).await;
    assert_eq!(crowded_out.code, "OVERLOADED");

    let served = metrics(&world.a).await;
    let samples = selectors(&served);
    for (name, labels) in selectors(ALERTS) {
        let fits = |line: &str| {
            line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{']))
                && labels.iter().all(|label| line.contains(label))
        };
        assert!(served.lines().any(fits), "nothing is served for {name} {labels:?}:\n{served}");
    }
    let families: BTreeSet<_> =
        served.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(families, selectors(MANUAL).into_iter().map(|(name, _)| name).collect());

    let fork = ("ca2ad_fork_timestamp_seconds", vec![r#"agent="a""#, r#"peer="b""#, r#"fault="rollback""#]);
    assert!(samples.contains(&fork), "{served}");
    let status = world.a.node.status().await;
    let (guest, expiry) = (status.guest.unwrap(), status.collateral.iter().map(|item| item.expires_at).min().unwrap());
    for line in [
        format!("ca2ad_reports_total{{outcome=\"made\"}} {}", guest.reports_made),
        "ca2ad_reports_total{outcome=\"overloaded\"} 1".to_owned(),
        format!("ca2ad_collateral_expiry_timestamp_seconds {expiry}.0"),
    ] {
        assert!(served.lines().any(|found| found == line), "{line} is not in:\n{served}");
    }
    let frame = world.a.node.ctl_ok("top --count 1").await;
    assert_eq!((&frame["forks"][0]["peer"], &frame["collateral_expires_at"]), (&json!("b"), &json!(expiry)));
    assert_eq!((&frame["reports"]["healthy"], &frame["reports"]["queued"]), (&json!(true), &json!(0)));
}
