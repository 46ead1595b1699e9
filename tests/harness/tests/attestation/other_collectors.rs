//! Code that we did not write takes the simulator for a guest.

use std::{path::Path, process::Command};

use ca2ad_sim::default_measurement;
use ca2ad_tests::{Process, Simulator};

use crate::support::{DATA, child_argument, passes, this_test_again};

#[tokio::test]
async fn the_reference_collects_from_it_and_accepts_the_evidence_under_its_roots_alone() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../python/reference_reads_simulator.py");
    let measurement = hex::encode(default_measurement());
    let (snp, tdx) = (Simulator::start("sev-snp").await, Simulator::start("tdx").await);
    for (simulator, other) in [(&snp, &tdx), (&tdx, &snp)] {
        let appraise = async |trusted: &Simulator| {
            let mut python = Command::new("python");
            Process::run(python.arg(&script).arg(simulator.file("")).arg(trusted.file("root.pem")).arg(&measurement))
                .await
        };
        let (accepted, refused) = (appraise(simulator).await, appraise(other).await);
        assert_eq!(accepted.stdout, format!("sha384:{measurement}\n"), "{}", accepted.stderr);
        assert!(refused.stderr.contains("does not match any trusted root"), "{}", refused.stderr);
        assert_eq!((simulator.counts().reports, simulator.entries().len()), (2, 0));
    }
}

#[tokio::test]
async fn the_configfs_tsm_crate_gets_a_quote_that_the_tdx_quote_crate_parses() {
    if child_argument().is_some() {
        // Parsing checks the quote's signature and the binding of its key.
        let quote = tdx_quote::Quote::from_bytes(&configfs_tsm::create_tdx_quote(DATA).unwrap()).unwrap();
        assert_eq!((quote.header.version, quote.report_input_data(), quote.mrtd()), (4, DATA, default_measurement()));
        assert!(quote.pck_cert_chain().unwrap().starts_with(b"-----BEGIN CERTIFICATE-----"));
        return;
    }
    let simulator = Simulator::start("tdx").await;
    let at_the_fixed_path = r#"
        mount -t tmpfs none /sys
        mkdir -p /sys/kernel/config/tsm/report
        mount --bind "$1" /sys/kernel/config/tsm/report"#;
    passes(this_test_again(at_the_fixed_path, &simulator.folder())).await;
    // That crate never removes its entry, which outlives it.
    assert_eq!((simulator.counts().reports, simulator.entries().len()), (1, 1));
}
