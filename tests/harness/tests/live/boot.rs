//! A guest that cannot attest says so, and is never taken for software.

use ca2ad_tests::code;

use super::*;

#[tokio::test]
async fn a_daemon_that_cannot_attest_does_not_start() {
    let mut guest = Guest::new("a", "tdx").await;
    let sound = guest.node.config["attestation"].clone();
    let cases = [
        (json!({"provider": "tdx", "tsm_dir": "missing"}), "missing"),
        (json!({"provider": "sev-snp", "tsm_dir": sound["tsm_dir"]}), "tdx_guest"),
        (json!({"provider": "tdx", "tsm_dir": sound["tsm_dir"], "event_log": "no-log"}), "no-log"),
    ];
    for (attestation, cause) in cases {
        guest.node.config["attestation"] = attestation;
        let exit = guest.node.try_start().await.unwrap_err();
        assert!(exit.code == Some(1) && exit.stderr.contains(cause), "{exit:?}");
    }
    guest.node.config["attestation"] = sound;
    for fault in ["EIO", "empty", "wrong-data"] {
        guest.simulator().set_faults(&format!("--fail {fault}:always"));
        assert_eq!(guest.node.try_start().await.unwrap_err().code, Some(1));
    }

    guest.simulator().set_faults("");
    guest.node.start().await;
    let boots = guest.bodies("boot").await;
    assert_eq!(Vec::from_iter(boots.iter().map(|boot| &boot["assurance"])), ["simulated"]);
    guest.node.config["attestation"] = json!({"provider": "software"});
    assert_eq!(code(guest.node.reload().await), "CONFIG_ERROR");
}

#[tokio::test]
async fn failing_reports_are_errors_until_they_work_again() {
    let world = World::start("tdx", "tdx").await;
    let (a, b) = (&world.a, &world.b);
    let warnings = b.node.status().await.warnings;
    b.simulator().set_faults("--fail EIO:always");
    assert_eq!(code(a.agent.appraise(&b.agent).await), "ATTESTATION_UNAVAILABLE");
    let status = b.node.status().await;
    assert_eq!((status.warnings.len(), status.guest.unwrap().reports_failed), (warnings.len() + 1, 1));
    b.simulator().set_faults("");
    let peer = a.agent.appraise(&b.agent).await.unwrap().peer;
    assert_eq!(b.node.status().await.warnings, warnings);

    a.simulator().set_faults("--fail EIO:always");
    let request = PrepareCallRequest { peer: peer.clone(), ..task("search", SECRET) };
    assert_eq!(code(a.agent.prepare_call(request).await), "ATTESTATION_UNAVAILABLE");
    assert_eq!(a.bodies("call").await.len(), 0);
    a.simulator().set_faults("");
    // The offer's own challenge is still unused.
    admitted(world.send_with(&peer, String::new()).await.1);
}

#[tokio::test]
async fn an_empty_certificate_table_is_mended_without_a_restart_and_for_good() {
    let (root, mut a, mut b) =
        (Root::generate(), Guest::new("a", SOFTWARE).await, Guest::new("b", "sev-snp --empty-auxblob").await);
    a.expect(&b, &root);
    tokio::join!(a.node.start(), b.node.start());
    let fault = a.agent.appraise(&b.agent).await.unwrap_err();
    assert!(fault.message.contains("the collateral_missing check"), "{fault:?}");
    let status = b.node.status().await;
    assert_eq!(status.assurance(), Assurance::Simulated);
    assert!(matches!(&status.warnings[..], [warning] if warning.contains("ca2actl collateral fetch")), "{status:?}");

    // Only the root that its own evidence leads to needs no policy.
    let foreign = AddCollateralRequest { collateral: ca2ad_tests::Firmware::tdx().collateral() };
    assert_eq!(code(b.agent.add_collateral(foreign).await), "INVALID_COLLATERAL");
    b.fetch_for(b.simulator()).await;
    for _ in 0..2 {
        let appraised = a.agent.appraise(&b.agent).await.unwrap();
        assert_eq!((appraised.assurance(), appraised.resumed), (Assurance::Simulated, false));
        assert_eq!(b.node.status().await.warnings, [""; 0]);
        b.node.restart().await;
    }
}
