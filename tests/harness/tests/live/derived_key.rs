//! The state key that an SEV-SNP chip derives. The example `ca2ad-with-chip` stands in for the ioctl.

use ca2ad_tests::{ca2ad, code};

use super::*;

async fn on_chip(simulator: &str) -> Guest {
    let mut guest = Guest::new("a", simulator).await;
    guest.node.program = Some(ca2ad().with_file_name("examples/ca2ad-with-chip"));
    guest.node.env.insert("CHIP", guest.node.path("").display().to_string());
    guest.node.config["state_key"] = json!({"source": "sev-snp"});
    guest.node.config["attestation"]["measured"] = json!(true);
    derives(&guest, 1);
    guest
}

fn derives(guest: &Guest, key: u8) {
    fs::write(guest.node.path("secret"), [key; 32]).unwrap();
}

async fn rekey(guest: &mut Guest, state_key: Value) -> ca2ad_tests::Rpc<RekeyResponse> {
    guest.node.config["state_key"] = state_key;
    guest.node.write_config();
    guest.agent.rekey(RekeyRequest {}).await
}

async fn inherited_is_authenticated(guest: &Guest) -> Value {
    guest.bodies("boot").await.pop().unwrap()["inherited"]["authenticated"].take()
}

#[tokio::test]
async fn the_key_is_bound_to_the_measurement_policy_and_tcb_and_keeps_identities() {
    let mut guest = on_chip("sev-snp --privlevel-floor 1").await;
    guest.node.start().await;
    let report = guest.agent.get_evidence(GetEvidenceRequest {}).await.unwrap().evidence;
    let committed_tcb = u64::from_le_bytes(report[0x1e0..0x1e8].try_into().unwrap());
    // GUEST_FIELD_SELECT: bit 0 is the policy, 3 the measurement and 5 the TCB.
    let expected = json!({"root_key": 0, "fields": 0b10_1001, "vmpl": 1, "tcb": committed_tcb});
    assert_eq!(parse(&fs::read(guest.node.path("request")).unwrap()), expected);

    let before = guest.agent.description().await;
    assert_eq!(before.identity_custody(), KeyCustody::OperatorVisible, "a simulated chip keeps nothing private");
    guest.node.restart().await;
    assert_eq!(guest.agent.description().await.identity_key, before.identity_key);
    assert_eq!(guest.node.status().await.state_key, "sev-snp");
    assert_eq!(inherited_is_authenticated(&guest).await, true);
}

#[tokio::test]
async fn another_key_stops_the_start_unless_the_config_says_to_rotate() {
    let mut guest = on_chip("sev-snp").await;
    guest.node.start().await;
    let (identity, log_id) = (guest.agent.key().await, guest.node.status().await.log_id);
    guest.node.stop().await;
    let old_file = fs::read(guest.node.path("state/keys.json")).unwrap();

    derives(&guest, 2);
    assert!(guest.node.try_start().await.unwrap_err().stderr.contains("the state key does not open it"));
    assert_eq!(fs::read(guest.node.path("state/keys.json")).unwrap(), old_file);

    guest.node.config["state_key"]["on_change"] = json!("rotate");
    guest.node.start().await;
    let rotated = guest.agent.key().await;
    assert_ne!(rotated, identity);
    assert_eq!(guest.node.status().await.log_id, log_id);
    assert_eq!(inherited_is_authenticated(&guest).await, false);
    let files = fs::read_dir(guest.node.path("state")).unwrap().map(|entry| entry.unwrap().path());
    let kept = files.filter(|path| path.extension().is_some_and(|extension| extension == "old"));
    assert_eq!(Vec::from_iter(kept.map(|path| fs::read(path).unwrap())), [old_file]);

    guest.node.restart().await;
    assert_eq!(guest.agent.key().await, rotated);
    assert_eq!(inherited_is_authenticated(&guest).await, true);
}

#[tokio::test]
async fn keys_move_from_the_derived_key_to_a_file_and_back() {
    let mut guest = on_chip("sev-snp").await;
    guest.node.start().await;
    let identity = guest.agent.key().await;
    for (state_key, chip) in [(json!({"source": "file", "path": "state.key"}), 2), (json!({"source": "sev-snp"}), 3)] {
        derives(&guest, chip);
        let rekeyed = rekey(&mut guest, state_key.clone()).await.unwrap();
        assert_eq!((json!(rekeyed.state_key), rekeyed.rotated_agents), (state_key["source"].clone(), vec![]));
        guest.node.restart().await;
        let agent = guest.agent.description().await;
        assert_eq!((agent.identity_custody(), agent.identity_key), (KeyCustody::OperatorVisible, identity.to_string()));
    }
    guest.node.stop().await;
    derives(&guest, 1);
    assert!(guest.node.try_start().await.unwrap_err().stderr.contains("the state key does not open it"));
}

#[tokio::test]
async fn a_failing_device_is_an_error_and_never_a_reason_to_rotate() {
    let mut guest = on_chip("sev-snp").await;
    guest.node.config["state_key"]["on_change"] = json!("rotate");
    guest.node.start().await;
    let identity = guest.agent.key().await;
    fs::remove_file(guest.node.path("secret")).unwrap();
    assert_eq!(code(guest.agent.rekey(RekeyRequest {}).await), "ATTESTATION_UNAVAILABLE");
    guest.node.stop().await;
    assert!(guest.node.try_start().await.unwrap_err().stderr.contains("cannot derive the state key"));

    derives(&guest, 1);
    guest.node.start().await;
    assert_eq!(guest.agent.key().await, identity);
}

#[tokio::test]
async fn a_tdx_guest_derives_no_key() {
    let mut guest = on_chip("tdx").await;
    assert!(guest.node.try_start().await.unwrap_err().stderr.contains("needs the attestation provider"));
    guest.node.config["state_key"] = json!({"source": "none"});
    guest.node.start().await;
    guest.node.config["attestation"] = json!({"provider": "sev-snp"});
    assert_eq!(code(rekey(&mut guest, json!({"source": "sev-snp"})).await), "ATTESTATION_UNAVAILABLE");
    assert!(!guest.node.path("request").exists());
}
