//! Whole calls between guests, and what their ledgers say of them.

use std::collections::BTreeMap;

use ca2ad_evidence::{Collateral, Evidence, Policy};
use ca2ad_ledger::event::{AppraisedOffer, boot_report_data};
use ca2ad_profile::{
    offer::{self, Offer},
    text::from_b64u,
};
use ca2ad_tests::{facts, now};

use super::*;

#[tokio::test]
async fn snp_and_tdx_attest_each_other_and_never_claim_hardware() {
    let world = World::start_with("sev-snp", "tdx", |a, b| {
        for guest in [a, b] {
            let cedar = r#"permit(principal, action, resource) when { context.caller.assurance == "simulated" };"#;
            fs::write(guest.node.path("policy.cedar"), cedar).unwrap();
            guest.settings().as_object_mut().unwrap().remove("allow");
            guest.settings()["cedar"] = json!("policy.cedar");
            // With real evidence, these two would earn a Level 1 record.
            guest.node.config["attestation"]["measured"] = json!(true);
            guest.node.config["state_key"] = json!({"source": "none"});
        }
    });
    let World { a, b, .. } = &world.await;
    let measurement = format!("sha384:{}", hex::encode(ca2ad_sim::default_measurement()));
    for (caller, callee) in [(a, b), (b, a)] {
        let Exchange { appraised, prepared, admitted, finished } =
            call(&caller.agent, &callee.agent, task("search", SECRET), Some(b"done")).await;
        assert_eq!((appraised.assurance(), admitted.caller_assurance()), (Assurance::Simulated, Assurance::Simulated));
        assert_eq!(
            (appraised.platform.as_str(), &appraised.measurement),
            (callee.simulator().platform(), &measurement)
        );
        assert_eq!(admitted.payload.as_deref(), Some(SECRET));
        let accepted = finish_call_response::Outcome::Accepted(CallAccepted { reply: Some(b"done".into()) });
        assert_eq!((finished.outcome, finished.authenticated), (Some(accepted), true));

        assert_eq!(parse(&finished.record.unwrap().json)["caller_attestation"], "software-only");
        let append = AppendTraceRequest { call_id: admitted.call_id, trace: Some(facts()), ..Default::default() };
        for record in [prepared.trace_record, callee.agent.append_trace(append).await.unwrap().trace_record] {
            assert_eq!(parse(&record)["runtime"]["platform"], "software-only");
        }
    }
    for guest in [a, b] {
        let (status, agent) = (guest.node.status().await, guest.agent.description().await);
        assert_eq!((status.assurance(), agent.assurance()), (Assurance::Simulated, Assurance::Simulated));
        let made = status.guest.unwrap();
        assert_eq!((made.measured, &made.measurement, made.reports_made), (true, &measurement, guest.reports()));
        assert_eq!(guest.bodies("boot").await[0]["assurance"], "simulated");
        assert_eq!(guest.bodies("appraisal").await[0]["assurance"], "simulated");
        assert_eq!(guest.bodies("admission").await[0]["caller"]["assurance"], "simulated");
        let entries = guest.node.client("").entries(EntryFilter::default()).await;
        for text in entries.into_iter().map(|entry| entry.json).chain([agent.card_extensions]) {
            let text = String::from_utf8(text).unwrap();
            assert!(!text.contains("hardware"), "{text}");
        }
        assert_eq!(guest.simulator().entries(), [""; 0]);
    }
}

#[tokio::test]
async fn other_kinds_of_guest_attest_too() {
    for (a, b) in [
        ("sev-snp --product turin --privlevel-floor 2", "tdx --quote-version 5"),
        ("sev-snp --vlek", "sev-snp --product milan"),
    ] {
        let world = World::start(a, b).await;
        assert_eq!(world.call().await.admitted.caller_assurance(), Assurance::Simulated);
    }
}

#[tokio::test]
async fn a_guest_that_is_debuggable_out_of_date_or_another_image_is_refused_in_both_roles() {
    let other_image = format!("tdx --measurement {}", "ab".repeat(48));
    let cases = [
        ("sev-snp --debug", "debug"),
        ("sev-snp --old-tcb", "tcb_floor"),
        ("tdx --debug", "debug"),
        ("tdx --old-tcb", "tcb_status"),
        (&other_image, "measurement"),
    ];
    for (guest, check) in cases {
        let world = World::start_with(guest, SOFTWARE, |a, _| {
            let policy = a.simulator().file("policy.toml");
            let usual = hex::encode(ca2ad_sim::default_measurement());
            fs::write(&policy, fs::read_to_string(&policy).unwrap().replace(&"ab".repeat(48), &usual)).unwrap();
        });
        let (world, cause) = (world.await, format!("the {check} check failed"));
        let fault = world.b.agent.appraise(&world.a.agent).await.unwrap_err();
        assert!(fault.code == "ATTESTATION_FAILED" && fault.message.contains(&cause), "{fault:?}");
        let peer = world.a.agent.appraise(&world.b.agent).await.unwrap().peer;
        refused(world.send(&peer).await.1, "ATTESTATION_FAILED", &cause);
    }
}

#[tokio::test]
async fn entries_hold_enough_to_appraise_again_and_each_document_once() {
    for (a, b) in [("sev-snp", "tdx"), ("tdx", "sev-snp")] {
        let world = World::start(a, b).await;
        world.call().await;
        let stored = [world.a.bodies("document").await, world.b.bodies("document").await];
        assert!(world.call().await.appraised.resumed);
        let sides = [(&world.a, "appraisal", &world.b), (&world.b, "admission", &world.a)];
        for ((judge, kind, judged), stored) in sides.into_iter().zip(stored) {
            assert_eq!(judge.bodies("document").await, stored);
            let entries = judge.bodies(kind).await;
            assert_eq!(entries.len(), 2);
            for entry in entries {
                let entry: AppraisedOffer =
                    serde_json::from_value(entry.get("caller").unwrap_or(&entry).clone()).unwrap();
                let evidence = entry.evidence.unwrap();
                let content =
                    |digest| &stored.iter().find(|document| document["digest"] == json!(digest)).unwrap()["content"];
                let members = evidence.members.iter().map(|(name, digest)| (name.clone(), content(digest).clone()));
                let offer = Offer { nonce: evidence.nonce.clone(), ..Offer::from_value(&entry.offer).unwrap() };
                let report_data = offer.report_data(offer.signer()).unwrap();
                assert_eq!(appraise(judged, &members.collect(), report_data), Ok(entry.assurance));
            }
        }
    }
}

#[tokio::test]
async fn the_boot_entrys_evidence_binds_its_body() {
    let mut world = World::start("sev-snp", "tdx").await;
    for guest in [&mut world.a, &mut world.b] {
        // This run starts with the collateral that the first was given.
        guest.node.restart().await;
        let boot = guest.bodies("boot").await.pop().unwrap();
        let members = &boot["evidence"]["members"];
        assert_eq!(boot["evidence"]["platform"], guest.simulator().platform());
        assert_eq!(appraise(guest, members, boot_report_data(boot.clone())), Ok(offer::Assurance::Simulated));
        for name in ["version", "log_id", "log_key", "state_key", "config_digest", "agents", "inherited"] {
            let mut altered = boot.clone();
            *altered.get_mut(name).unwrap() = json!("altered");
            assert_eq!(appraise(guest, members, boot_report_data(altered)), Err(ca2ad_evidence::Check::ReportData));
        }
    }
}

/// With nothing but the members and the simulator's policy.
fn appraise(guest: &Guest, members: &Value, report_data: [u8; 64]) -> Result<offer::Assurance, ca2ad_evidence::Check> {
    let members: BTreeMap<_, _> = (members.as_object().unwrap().iter())
        .map(|(name, text)| (name.as_str(), from_b64u(text.as_str().unwrap()).unwrap()))
        .collect();
    let platform = guest.simulator().platform().parse().unwrap();
    let event_log = members.get(offer::EVENT_LOG).map(Vec::as_slice);
    assert_eq!(event_log.is_some(), platform == ca2ad_evidence::Platform::Tdx);
    let evidence = Evidence { platform, raw: &members[offer::RAW_EVIDENCE], event_log };
    let collateral = Collateral::from_peer(&members[offer::COLLATERAL]).unwrap();
    let policy = Policy::from_file(&fs::read(guest.simulator().file("policy.toml")).unwrap()).unwrap();
    let appraisal = ca2ad_evidence::appraise(&evidence, &collateral, &policy, &report_data, now());
    appraisal.map(|appraisal| appraisal.assurance()).map_err(|refusal| refusal.check)
}
