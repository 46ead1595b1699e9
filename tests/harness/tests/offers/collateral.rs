//! What AddCollateral takes, and what it then does to appraisals.

use ca2ad_sim::{DAY, Key};
use ca2ad_tests::{AGENT_VERBS, code, now, uid};

use super::*;

#[tokio::test]
async fn forged_expired_and_foreign_collateral_is_refused_whole() {
    for honest in both_platforms() {
        let judge = Judge::of(&honest).await;
        let forged = changed(&honest, |snp| snp.crl.signer = Key::rsa2048(), |tdx| tdx.tcb_info.signer = Key::p256());
        let past = now() - DAY / 2;
        let expired = changed(&honest, |snp| snp.crl.next_update = Some(past), |tdx| tdx.tcb_info.next_update = past);
        let foreign = changed(&honest, |snp| snp.ark.serial += 1, |tdx| tdx.root.serial += 1);
        let cases = [
            (forged.collateral(), "collateral_signature"),
            (expired.collateral(), "collateral_validity"),
            (foreign.collateral(), "root"),
            (b"not collateral".to_vec(), "collateral_format"),
        ];
        for (collateral, check) in cases {
            let fault = judge.add(collateral).await.unwrap_err();
            assert_eq!(fault.code, "INVALID_COLLATERAL");
            assert!(fault.message.contains(&format!("the {check} check")), "{fault:?}");
        }
        assert_eq!(judge.node.status().await.collateral, []);

        let collateral = honest.collateral();
        assert!(judge.add(collateral.clone()).await.unwrap().changed);
        assert!(!judge.add(collateral).await.unwrap().changed);
    }
}

#[tokio::test]
async fn what_we_hold_beats_what_the_peer_sends_and_survives_a_restart() {
    for honest in both_platforms() {
        let (mut judge, peer) = (Judge::of(&honest).await, Mimic::new(honest.clone()));
        for role in ROLES {
            assert_eq!(judge.hear_evidence(role, &peer).await, Ok(false));
        }
        let newer = changed(
            &honest,
            // Older than the peer's, which must not undo it.
            |snp| (snp.crl.revoked, snp.crl.this_update) = (vec![snp.ask.serial], now() - 2 * DAY),
            |tdx| {
                tdx.set_status("OutOfDate");
                tdx.tcb_info.evaluation_number += 1;
                tdx.qe_identity.evaluation_number += 1;
            },
        );
        let held = judge.add(newer.collateral()).await.unwrap().collateral;
        let cause = if matches!(honest, Firmware::Snp(_)) { "the revocation check" } else { "the tcb_status check" };
        for _ in 0..2 {
            for role in ROLES {
                assert_refused(judge.hear_evidence(role, &peer).await, cause);
            }
            judge.node.restart().await;
            assert_eq!(judge.node.status().await.collateral, held);
        }
    }
}

#[tokio::test]
async fn collateral_needs_its_own_verb_which_allows_nothing_else() {
    let honest = Firmware::tdx();
    let agents_only = json!([{"uid": uid(), "agent": "judge", "verbs": AGENT_VERBS}]);
    let mut judge = Judge::with(&honest, |config| config["grants"] = agents_only).await;
    assert_eq!(code(judge.add(honest.collateral()).await), "NOT_GRANTED");
    assert_eq!(code(judge.agent.get_evidence(GetEvidenceRequest {}).await), "NOT_GRANTED");

    judge.node.config["grants"] = json!([{"uid": uid(), "verbs": ["collateral"]}]);
    judge.node.restart().await;
    let collateral = honest.collateral();
    assert!(judge.add(collateral.clone()).await.unwrap().changed);
    let held = GetEvidenceResponse { collateral, ..Default::default() };
    assert_eq!(judge.agent.get_evidence(GetEvidenceRequest {}).await, Ok(held));
    assert_eq!(code(judge.node.reload().await), "NOT_GRANTED");
    assert_eq!(code(judge.agent.describe(DescribeRequest::default()).await), "NOT_GRANTED");
}
