//! Reading, checking, choosing and pruning collateral.

use ca2ad_evidence::{Check, Collateral, Digest};
use ca2ad_sim::{
    DAY, Key, YEAR,
    snp::{self, VCEK_GUID, certificate_table},
    tdx,
    x509::pem,
};

use crate::fixture::{Guest, NOW, Presented, guest};

fn read(bytes: impl AsRef<[u8]>) -> Collateral {
    Collateral::from_file(bytes.as_ref()).unwrap()
}

fn names(collateral: &Collateral) -> Vec<String> {
    collateral.items().into_iter().map(|item| item.name).collect()
}

fn from_windows(text: &str) -> String {
    format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))
}

#[test]
fn amds_items_read_the_same_in_every_form() {
    let presented = snp::Guest::sound().present();
    let (all, [vek, ask, ark, crl]) = (presented.collateral(), &presented.files[..]) else { unreachable!() };
    let bundle = [vek, ask, ark].map(|der| pem("CERTIFICATE", der)).join("subject=a comment\n") + &pem("X509 CRL", crl);
    assert_eq!(read(&bundle), all);
    assert_eq!(read(from_windows(&bundle)), all);
    assert_eq!(read(from_windows(&hex::encode_upper(crl))), read(crl));
    assert_eq!(Collateral::from_bytes(&all.to_bytes()).unwrap(), all);
    assert_eq!(read(from_windows(str::from_utf8(&all.to_bytes()).unwrap())), all);
    let vcek =
        "AMD Genoa VCEK for chip 8182838485868788 at TCB { boot_loader = 12, tee = 1, snp = 28, microcode = 88 }";
    assert_eq!(names(&all), ["AMD Genoa CRL", vcek, "ARK-Genoa certificate", "SEV-Genoa certificate"]);
}

#[test]
fn the_replies_of_intels_service_read_the_same_as_a_bundle() {
    let mut guest = tdx::Guest::sound();
    let bundle = guest.collateral();
    let mut pieces = Collateral::default();
    for piece in [
        format!(r#"{{"tcbInfo":{},"signature":"{}"}}"#, bundle.tcb_info, bundle.tcb_info_signature),
        format!(r#"{{"signature":"{}","enclaveIdentity": {} }}"#, bundle.qe_identity_signature, bundle.qe_identity),
        bundle.tcb_info_issuer_chain.clone() + &bundle.pck_crl_issuer_chain,
        bundle.root_ca_crl.clone(),
        bundle.pck_crl.clone(),
    ] {
        pieces.merge(read(piece));
    }
    assert_eq!(pieces, read(from_windows(&bundle.json())));
    assert!(names(&pieces).contains(&"Intel TCB info for FMSPC ca2ad0000000".to_owned()));
    guest.tcb_info.next_update = NOW + 7;
    assert_eq!(guest.present().collateral().items().iter().map(|item| item.expires_at).min(), Some(NOW + 7));
}

#[test]
fn collateral_of_version_1_keeps_opening() {
    let body = r#"{\"id\":\"TD_QE\",\"version\":2,\"issueDate\":\"2026-01-01T00:00:00Z\",\"nextUpdate\":\"2026-01-31T00:00:00Z\",\"tcbEvaluationDataNumber\":20}"#;
    let root = snp::Guest::sound().ark.der();
    let stored = format!(
        r#"{{"certificates":["{}"],"crls":[],"documents":[{{"body":"{body}","signature":"{}"}}],"version":1}}"#,
        ca2ad_profile::text::to_b64u(&root),
        "ab".repeat(64),
    );
    let collateral = Collateral::from_bytes(stored.as_bytes()).unwrap();
    assert_eq!(names(&collateral), ["ARK-Genoa certificate", "Intel QE identity"]);
    assert_eq!(collateral.to_bytes(), stored.as_bytes());
}

#[test]
fn a_file_that_is_not_collateral_is_refused_with_the_cause() {
    let chain = tdx::Guest::sound().pck_chain();
    let utf16: Vec<u8> = chain.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut relabelled = snp::Guest::sound().ark.der();
    let outer_salt = relabelled.len() - 512 - 6;
    relabelled[outer_salt] ^= 1;
    let huge = guest(|g: &mut tdx::Guest| g.pck_crl.revoked = (0..13_000).collect()).pck_crl.der();
    let files: [(&[u8], &str); 9] = [
        (b" \n", "nothing"),
        (&utf16, "UTF-8"),
        (&chain.as_bytes()[..chain.len() - 40], "no END line"),
        (b"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n", "PRIVATE KEY"),
        (br#"{"version": 2}"#, "version 2"),
        (br#"{"version": 1, "certificates": [], "crls": [], "documents": [], "more": 1}"#, "more"),
        (br#"{"tcb_info": "{}"}"#, "missing field"),
        (&relabelled, "neither"),
        (&pem("X509 CRL", &huge).into_bytes(), "at most 262144 bytes"),
    ];
    for (file, cause) in files {
        let refusal = Collateral::from_file(file).unwrap_err();
        assert!(refusal.check == Check::CollateralFormat && refusal.to_string().contains(cause), "{cause}: {refusal}");
    }
}

#[test]
fn a_certificate_table_may_hold_der_pem_and_unknown_entries_within_its_bounds() {
    let signed = snp::Guest::sound().sign();
    let table = Collateral::from_certificate_table;
    assert_eq!(table(&signed.certificate_table).unwrap().len(), 3);
    assert_eq!(read(&signed.certificate_table).len(), 3);
    assert!(table(&[]).unwrap().is_empty() && table(&[0; 4096]).unwrap().is_empty());
    let as_pem = pem("CERTIFICATE", &signed.vek);
    let mixed = certificate_table(&[([7; 16], b"not a certificate"), (VCEK_GUID, as_pem.as_bytes())]);
    assert_eq!(table(&mixed), Ok(read(&signed.vek)));

    let sound = certificate_table(&[(VCEK_GUID, &signed.vek)]);
    let patched = |at: usize, number: u32| [&sound[..at], &number.to_le_bytes(), &sound[at + 4..]].concat();
    let endless = certificate_table(&[([7; 16], &b"x"[..]); 17]);
    for faulty in [patched(16, 49), patched(16, u32::MAX), patched(20, u32::MAX), vec![1; 23], endless] {
        assert_eq!(table(&faulty).unwrap_err().check, Check::CollateralFormat);
    }
}

#[test]
fn only_current_items_under_a_trusted_root_are_fit_to_keep() {
    let nothing = Collateral::default();
    let fault =
        |presented: Presented| presented.collateral().check(&nothing, &[presented.root], NOW).err().map(|r| r.check);
    let amd = |change: fn(&mut snp::Guest)| fault(guest(change).present());
    let intel = |change: fn(&mut tdx::Guest)| fault(guest(change).present());
    assert_eq!((amd(|_| ()), intel(|_| ())), (None, None));
    assert_eq!(amd(|g| g.vek.signer = g.ark.key.clone()), Some(Check::CertificateChain));
    assert_eq!(amd(|g| g.vek.not_after = NOW - 1), Some(Check::CertificateValidity));
    assert_eq!(amd(|g| g.crl.signer = g.ask.key.clone()), Some(Check::CollateralSignature));
    assert_eq!(amd(|g| g.crl.next_update = Some(NOW - 1)), Some(Check::CollateralValidity));
    assert_eq!(intel(|g| g.tcb_info.signer = g.pck.key.clone()), Some(Check::CollateralSignature));
    assert_eq!(intel(|g| g.qe_identity.next_update = NOW - 1), Some(Check::CollateralValidity));

    for presented in [snp::Guest::sound().present(), tdx::Guest::sound().present()] {
        let unlisted = presented.collateral().check(&nothing, &[Digest::of(b"another")], NOW);
        assert_eq!(unlisted.unwrap_err().check, Check::Root);
    }
    let presented = snp::Guest::sound().present();
    for file in [&presented.files[0], &presented.files[3]] {
        assert!(read(file).check(&nothing, &[presented.root], NOW).is_err());
        assert!(read(file).check(&presented.collateral(), &[], NOW).is_err());
        assert_eq!(read(file).check(&presented.collateral(), &[presented.root], NOW), Ok(()));
    }
}

#[test]
fn an_offer_carries_only_the_newest_items_for_its_own_evidence() {
    let (amd, intel) = (snp::Guest::sound().present(), tdx::Guest::sound().present());
    let older = [
        snp::Guest::new(snp::Product::Genoa, snp::Endorser::Vcek, NOW - DAY).present(),
        snp::Guest::new(snp::Product::Turin, snp::Endorser::Vcek, NOW).present(),
        tdx::Guest::new(NOW - DAY).present(),
        tdx::Guest::with_keys(&tdx::Keys::generate(), NOW + DAY).present(),
    ];
    let held = older.iter().fold(amd.clone().with(&intel), Presented::with).collateral();
    assert_eq!(held.for_evidence(&amd.evidence()), amd.collateral());
    assert_eq!(held.for_evidence(&intel.evidence()), intel.collateral());
    assert!(amd.collateral().for_evidence(&intel.evidence()).is_empty());

    let bare = read(&amd.files[0]);
    assert_eq!((bare.for_evidence(&amd.evidence()), bare.chain_pem(&amd.evidence())), (bare.clone(), None));
}

#[test]
fn pruning_drops_what_is_superseded_or_expired_and_nothing_that_still_decides() {
    fn pruned(first: &Presented, second: &Presented, at: u64) -> Collateral {
        let mut both = first.clone().with(second).collateral();
        both.prune(at);
        both
    }
    let count = |collateral: &Collateral, name: &str| names(collateral).iter().filter(|one| one.contains(name)).count();
    let (amd, intel) = (snp::Guest::sound().present(), tdx::Guest::sound().present());
    let older_amd = snp::Guest::new(snp::Product::Genoa, snp::Endorser::Vcek, NOW - DAY);
    assert_eq!(pruned(&amd, &older_amd.present(), NOW), amd.collateral());
    assert_eq!(pruned(&intel, &tdx::Guest::new(NOW - DAY).present(), NOW), intel.collateral());
    assert_eq!(pruned(&intel, &intel, NOW + 40 * DAY), intel.collateral());
    assert_eq!(count(&pruned(&amd, &amd, NOW + 8 * YEAR), "VCEK"), 0);
    assert_eq!(count(&pruned(&intel, &tdx::Guest::new(NOW + 9 * DAY).present(), NOW), "TCB info"), 2);

    let other_chip = guest(|g: &mut snp::Guest| (g.vek.key, g.vek.not_after) = (Key::p384(), NOW + DAY));
    assert_eq!(count(&pruned(&amd, &other_chip.present(), NOW), "VCEK"), 2);
    let mut revoking = older_amd;
    revoking.crl.revoked = vec![7];
    assert_eq!(count(&pruned(&amd, &revoking.present(), NOW), "CRL"), 2);

    let mut higher = tdx::Guest::new(NOW - 40 * DAY);
    higher.tcb_info.evaluation_number += 1;
    let kept = pruned(&intel, &higher.present(), NOW).items();
    let kept: Vec<_> = kept.iter().filter(|item| item.name.contains("TCB info")).map(|item| item.expires_at).collect();
    assert_eq!(kept, [higher.tcb_info.next_update]);

    let mut namesake = tdx::Guest::with_keys(&tdx::Keys::generate(), NOW + 1);
    namesake.tcb_info.evaluation_number = 99;
    assert_eq!(pruned(&intel, &namesake.present(), NOW).len(), 2 * intel.collateral().len());
}
