//! Other people's verifiers accept what the library signs, under its roots and no others.

use ca2ad_sim::{
    Key,
    snp::{self, Endorser, Product, Tcb},
    tdx,
};
use dcap_qvl::{
    QuoteCollateralV3,
    verify::{QuoteVerifier, VerifiedReport},
};
use sev::{
    certs::snp::{Chain, Verifiable},
    firmware::guest::AttestationReport,
    parser::ByteParser,
};

const NOW: u64 = 1_800_000_000;

fn verify_snp(guest: &snp::Guest) -> std::io::Result<AttestationReport> {
    let evidence = guest.sign();
    let report = AttestationReport::from_bytes(&evidence.report)?;
    (&Chain::from_der(&evidence.ark, &evidence.ask, &evidence.vek)?, &report).verify().map(|()| report)
}

fn verify_tdx(guest: &tdx::Guest) -> Result<VerifiedReport, String> {
    let evidence = guest.sign();
    let collateral: QuoteCollateralV3 = serde_json::from_str(&evidence.collateral.json()).unwrap();
    assert!(QuoteVerifier::new_prod().verify(&evidence.quote, &collateral, NOW).is_err());
    QuoteVerifier::new(evidence.root).verify(&evidence.quote, &collateral, NOW).map_err(|error| format!("{error:#}"))
}

#[test]
fn the_sev_crate_verifies_each_product_and_reads_the_fields_back() {
    for product in Product::ALL {
        for endorser in [Endorser::Vcek, Endorser::Vlek] {
            let mut guest = snp::Guest::new(product, endorser, NOW);
            guest.report.report_data = [9; 64];
            let report = verify_snp(&guest).unwrap();
            let (found, Tcb { boot_loader, tee, snp, microcode, .. }) = (report.reported_tcb, Tcb::current(product));
            assert_eq!((found.bootloader, found.tee, found.snp, found.microcode), (boot_loader, tee, snp, microcode));
            assert_eq!((report.report_data, report.measurement), ([9; 64], ca2ad_sim::default_measurement()));
            assert_eq!((report.current.major, report.current.minor), (1, 58));

            guest.report_signer = Key::p384();
            assert!(verify_snp(&guest).is_err());
        }
    }
}

#[test]
fn a_root_keeps_its_bytes_whatever_the_time() {
    let ark = |now| snp::Guest::new(Product::Milan, Endorser::Vcek, now).sign().ark;
    assert_eq!(ark(NOW), ark(NOW + 1));
    assert_eq!(tdx::Guest::new(NOW).sign().root, tdx::Guest::new(NOW + 1).sign().root);
}

#[test]
fn dcap_qvl_verifies_each_version_and_body_type() {
    for (version, body_type) in [(4, 2), (5, 2), (5, 3), (5, 4)] {
        let mut guest = tdx::Guest::new(NOW);
        (guest.quote.version, guest.quote.body_type, guest.quote.padding) = (version, body_type, 70);
        guest.quote.body.report_data = [9; 64];
        let verified = verify_tdx(&guest).unwrap();
        let body = verified.report.as_td10().unwrap();
        assert_eq!((&*verified.status, body.report_data), ("UpToDate", [9; 64]));
        assert_eq!([body.rt_mr0, body.rt_mr1, body.rt_mr2, body.rt_mr3], guest.event_log.replay());
    }
}

#[test]
fn dcap_qvl_finds_each_status() {
    for status in tdx::STATUSES {
        let mut guest = tdx::Guest::new(NOW);
        guest.set_status(status);
        match verify_tdx(&guest) {
            Ok(verified) => assert_eq!(verified.status, status),
            Err(error) => assert!(status == "Revoked" && error.contains(status), "{status}: {error}"),
        }
    }
    let mut guest = tdx::Guest::new(NOW);
    guest.set_old_tcb();
    assert_eq!(verify_tdx(&guest).unwrap().status, "OutOfDate");
}

#[test]
fn dcap_qvl_honours_both_crls() {
    let (mut pck, mut authority) = (tdx::Guest::new(NOW), tdx::Guest::new(NOW));
    pck.pck_crl.revoked.push(pck.pck.serial);
    authority.root_crl.revoked.push(authority.pck_ca.serial);
    for guest in [pck, authority] {
        let error = verify_tdx(&guest).unwrap_err();
        assert!(error.contains("Revoked"), "{error}");
    }
}
