//! The audit of ledgers that rest on evidence.

use std::fs;

use ca2ad_tests::Auditor;
use serde_json::json;

use crate::World;

#[tokio::test]
async fn attested_and_resumed_calls_pass_under_the_auditors_own_measurements() {
    let mut world = World::start("sev-snp", "tdx").await;
    world.call().await;
    let resumed = world.call().await;
    assert!(resumed.appraised.resumed);
    world.a.node.restart().await;
    world.call().await;

    let mut auditor = Auditor::new(world.root.public());
    for (guest, name) in [(&world.a, "a"), (&world.b, "b")] {
        auditor.know(name, guest.agent.key().await);
        auditor.export(&guest.node, name, &[]);
        auditor.export(&guest.node, &format!("{name}-task"), &["--task", &resumed.prepared.call_id]);
        fs::copy(guest.simulator().file("policy.toml"), auditor.path(&format!("{name}.toml"))).unwrap();
    }
    (auditor.policy["assurance"], auditor.policy["evidence_policies"]) =
        (json!("simulated"), json!(["a.toml", "b.toml"]));
    let audited = auditor.audit(&["a", "b"]);
    audited.assert_finds(&[], &[]);
    assert_eq!(audited.0["assurance"], "simulated");
    auditor.audit(&["a-task", "b-task"]).assert_finds(&[], &["PARTIAL_BUNDLE"]);
    for (bundle, peer) in [("a", "callee"), ("b", "caller")] {
        assert!(auditor.audit(&[bundle]).hops().iter().all(|hop| hop[peer]["assurance"] == "simulated"), "{bundle}");
    }

    auditor.policy["assurance"] = json!("hardware");
    auditor.audit(&["a", "b"]).assert_finds(&[], &["LOW_ASSURANCE"]);

    auditor.policy["assurance"] = json!("simulated");
    let policy = fs::read_to_string(auditor.path("a.toml")).unwrap();
    let measurement = world.a.node.status().await.guest.unwrap().measurement;
    fs::write(auditor.path("a.toml"), policy.replace(&measurement["sha384:".len()..], &"1".repeat(96))).unwrap();
    let audited = auditor.audit(&["a", "b"]);
    audited.assert_finds(&[], &["LOW_ASSURANCE"]);
    assert!(audited.instance("LOW_ASSURANCE")["message"].as_str().unwrap().contains("the measurement check failed"));
}
