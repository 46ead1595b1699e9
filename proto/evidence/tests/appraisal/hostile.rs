//! A peer's collateral is judged together with ours, and must not displace or hide any of it.

use ca2ad_evidence::{Check, Collateral, appraise};
use ca2ad_sim::{DAY, Key, snp, tdx};

use crate::fixture::{Guest, NOW, guest};

/// Items are held in the order of their digests, so several rounds put a rival on both sides of the good one.
const ROUNDS: u64 = 8;

#[test]
fn forged_amd_items_with_the_right_names_and_keys_hide_nothing() {
    let forger = Key::rsa2048();
    let mut presented = snp::Guest::sound().present();
    for round in 1..=ROUNDS {
        let forged = guest(|g: &mut snp::Guest| {
            for certificate in [&mut g.ark, &mut g.ask, &mut g.vek] {
                (certificate.signer, certificate.not_after) = (forger.clone(), certificate.not_after + round);
            }
            (g.crl.signer, g.crl.this_update, g.crl.revoked) = (forger.clone(), NOW - round, vec![g.ask.serial]);
        });
        let other_chip = guest(|g: &mut snp::Guest| g.endorsement.hardware_id = Some(vec![round as u8; 64]));
        let expired = guest(|g: &mut snp::Guest| g.vek.not_after = NOW - round);
        let early = guest(|g: &mut snp::Guest| (g.vek.not_before, g.vek.not_after) = (NOW + DAY, 2 * NOW + round));
        for rival in [forged, other_chip, expired, early] {
            presented = presented.with(&rival.present());
        }
    }
    assert_eq!(presented.appraise().unwrap().valid_until(), NOW + 29 * DAY);
}

#[test]
fn forged_intel_items_with_higher_numbers_hide_nothing() {
    let mut presented = tdx::Guest::sound().present();
    for _ in 0..ROUNDS {
        let mut forged = tdx::Guest::with_keys(&tdx::Keys::generate(), NOW + 9);
        (forged.tcb_info.evaluation_number, forged.qe_identity.evaluation_number) = (99, 99);
        (forged.root_crl.revoked, forged.pck_crl.revoked) = (vec![2, 4], vec![3]);
        forged.set_status("Revoked");
        let wrongly_signed = guest(|g: &mut tdx::Guest| g.tcb_info.signer = Key::p256());
        presented = presented.with(&forged.present()).with(&wrongly_signed.present());
    }
    assert_eq!(presented.refusal(), None);
}

#[test]
fn a_listed_test_root_has_no_say_about_a_quote_under_another_root() {
    let ours = guest(tdx::Guest::set_old_tcb).present();
    let mut kinder = tdx::Guest::with_keys(&tdx::Keys::generate(), NOW);
    (kinder.tcb_info.evaluation_number, kinder.tcb_info.levels[1].status) = (99, "UpToDate".into());
    let kinder = kinder.present();
    let policy = format!(
        "test_roots = ['{}', '{}']\ntdx.images = [{{ mrtd = '{}' }}]",
        ours.root,
        kinder.root,
        hex::encode(ca2ad_sim::default_measurement())
    );
    let policy = ca2ad_evidence::Policy::from_file(policy.as_bytes()).unwrap();
    let both = ours.with(&kinder);
    assert_eq!(
        appraise(&both.evidence(), &both.collateral(), &policy, &[0; 64], NOW).unwrap_err().check,
        Check::TcbStatus
    );
}

#[test]
fn an_older_kinder_tcb_info_never_wins() {
    let kinder = tdx::Guest::sound().present();
    let stricter = |change: fn(&mut tdx::TcbInfo)| {
        let mut guest = guest(|g: &mut tdx::Guest| g.set_status("OutOfDate"));
        change(&mut guest.tcb_info);
        kinder.clone().with(&guest.present()).refusal()
    };
    assert_eq!(stricter(|info| info.issue_date += 1), Some(Check::TcbStatus));
    // Intel goes on issuing one evaluation after it has published the next.
    assert_eq!(
        stricter(|info| (info.evaluation_number, info.issue_date) = (21, NOW - 9 * DAY)),
        Some(Check::TcbStatus)
    );
    assert_eq!(
        stricter(|info| (info.evaluation_number, info.next_update) = (21, NOW - 1)),
        Some(Check::CollateralValidity)
    );
    assert_eq!(stricter(|info| (info.evaluation_number, info.issue_date) = (19, NOW)), None);
    assert_eq!(stricter(|info| info.issue_date = NOW + 1), None);
}

#[test]
fn a_revoked_signers_documents_do_not_count() {
    let mut ours = guest(|g: &mut tdx::Guest| g.root_crl.revoked = vec![9]).present();
    let stolen = guest(|g: &mut tdx::Guest| {
        (g.tcb_signer.serial, g.tcb_signer.key) = (9, Key::p256());
        (g.tcb_info.signer, g.tcb_info.evaluation_number) = (g.tcb_signer.key.clone(), 99);
        g.set_status("Revoked");
    });
    ours = ours.with(&stolen.present());
    assert_eq!(ours.refusal(), None);

    let mut pruned = ours.collateral();
    pruned.prune(NOW);
    ours.files = vec![pruned.to_bytes()];
    assert_eq!(ours.refusal(), None);
}

#[test]
fn a_revocation_holds_whether_its_list_is_older_or_newer_than_a_clean_one() {
    for issued in [NOW - 99 * DAY, NOW - 2 * DAY, NOW, NOW + DAY] {
        let amd = guest(|g: &mut snp::Guest| {
            (g.crl.this_update, g.crl.next_update, g.crl.revoked) =
                (issued, Some(issued + 30 * DAY), vec![g.ask.serial]);
        });
        assert_eq!(snp::Guest::sound().present().with(&amd.present()).refusal(), Some(Check::Revocation));
        let intel =
            guest(|g: &mut tdx::Guest| (g.pck_crl.this_update, g.pck_crl.revoked) = (issued, vec![g.pck.serial]));
        assert_eq!(tdx::Guest::sound().present().with(&intel.present()).refusal(), Some(Check::Revocation));
    }
}

#[test]
fn a_revoked_ask_does_not_hide_the_one_issued_in_its_place() {
    for serial in 1..=ROUNDS {
        let current = guest(|g: &mut snp::Guest| g.crl.revoked = vec![serial]).present();
        let revoked = guest(|g: &mut snp::Guest| g.ask.serial = serial).present();
        let mut both = current.with(&revoked);
        assert_eq!(both.refusal(), None);
        both.files = vec![both.collateral().for_evidence(&both.evidence()).to_bytes(), both.files[3].clone()];
        assert_eq!(both.refusal(), None);
    }
}

#[test]
fn a_peer_may_send_only_a_few_items() {
    let leaves = |count| -> String {
        let guest = tdx::Guest::sound();
        (0..count).map(|serial| guest.root.child(serial, tdx::name("leaf"), &guest.pck.key).pem()).collect()
    };
    for (count, is_allowed) in [(16, true), (17, false)] {
        let chain = leaves(count);
        let json = Collateral::from_file(chain.as_bytes()).unwrap().to_bytes();
        for form in [chain.as_bytes(), &json] {
            assert_eq!(Collateral::from_peer(form).map(|set| set.len() as u64).ok(), is_allowed.then_some(count));
        }
    }
    for form in [leaves(1).into_bytes(), Collateral::default().to_bytes()] {
        let refusal = Collateral::from_peer(&[form, vec![b' '; 384 << 10]].concat()).unwrap_err();
        assert!(refusal.expected.contains("at most 393216 bytes"), "{refusal}");
    }
}

#[test]
fn a_certificates_names_cannot_act_on_a_terminal() {
    let mut guest = tdx::Guest::sound();
    guest.root.subject = tdx::name(&format!("\u{1b}[2J\n\u{202e}{}", "x".repeat(2000)));
    let mut presented = guest.present();
    presented.root.0[0] ^= 1;
    let names = presented.collateral().items().into_iter().map(|item| item.name);
    for text in names.chain([presented.appraise().unwrap_err().to_string()]) {
        assert!(text.len() < 1000 && text.chars().all(|c| matches!(c, ' '..='~')), "{text:?}");
    }
}
