//! The daemon's collector against everything that the kernel's interface can do.

use std::{fs, path::Path, time::Duration};

use ca2ad::tsm::{Cause, Counts, DEFAULT_FOLDER, Lane, Reports, Settings, TsmError};
use ca2ad_tests::{Process, Signal, Simulator, temp_dir, wait_for};

use crate::support::{DATA, OWNER, child_argument, open, passes, report, settings, this_test_again};

const NONE: [&str; 0] = [];
const ATTEMPTS: u64 = 4;

#[track_caller]
fn assert_fault<T>(result: Result<T, TsmError>, cause: Cause, says: &str) {
    match result.err() {
        Some(TsmError::Fault(fault)) => assert!(fault.cause == cause && fault.message.contains(says), "{fault:?}"),
        other => panic!("expected {cause:?} saying {says:?}, got {other:?}"),
    }
}

#[tokio::test]
async fn opening_makes_no_report_and_a_request_makes_one() {
    for (arguments, at, has_table) in [
        ("sev-snp", 0x50, true),
        ("sev-snp --empty-auxblob", 0x50, false),
        ("tdx", 568, false),
        ("tdx --quote-version 5", 574, false),
    ] {
        let simulator = Simulator::start(arguments).await;
        let reports = open(&simulator).unwrap();
        assert_eq!((simulator.counts().requests, simulator.entries().len()), (0, 0));
        let report = report(&reports).await.unwrap();
        assert_eq!(report.evidence[at..at + 64], DATA, "{arguments}");
        assert_eq!(!report.certificate_table.is_empty(), has_table, "{arguments}");
        assert_eq!((simulator.counts().requests, simulator.entries().len()), (1, 0));
        assert_eq!(reports.counts(), Counts { made: 1, refused: 0, failed: 0 });
    }
}

#[tokio::test]
async fn under_an_svsm_the_report_is_of_the_floors_level() {
    let simulator = Simulator::start("sev-snp --privlevel-floor 2").await;
    assert_eq!(report(&open(&simulator).unwrap()).await.unwrap().evidence[0x30], 2);
}

#[tokio::test]
async fn a_transient_error_is_retried_and_named_if_it_lasts() {
    for (platform, error, cause, says) in [
        ("tdx", "EBUSY", Cause::Busy, "EBUSY"),
        ("tdx", "EAGAIN", Cause::Busy, "EAGAIN"),
        ("tdx", "EINTR", Cause::Interrupted, "signal"),
        ("tdx", "EIO", Cause::QuoteFailed, "quoting service"),
        ("tdx", "ETIMEDOUT", Cause::QuoteFailed, "30 s"),
        ("tdx", "empty", Cause::Empty, "quoting service"),
        ("tdx", "conflict", Cause::Raced, "another process"),
        ("sev-snp", "EBUSY", Cause::Busy, "EBUSY"),
        ("sev-snp", "empty", Cause::Empty, "empty report"),
        ("sev-snp", "conflict", Cause::Raced, "another process"),
    ] {
        let simulator = Simulator::start(&format!("{platform} --fail {error}:2")).await;
        let reports = open(&simulator).unwrap();
        report(&reports).await.unwrap();
        assert_eq!((simulator.counts().requests, reports.trouble()), (3, None), "{platform} {error}");

        // One more attempt would work, and must not be made.
        simulator.set_faults(&format!("--fail {error}:{ATTEMPTS}"));
        assert_fault(report(&reports).await, cause, says);
        assert!(reports.trouble().unwrap().contains(says));
        assert_eq!((simulator.counts().requests, simulator.entries().len()), (3 + ATTEMPTS, 0));
    }
}

#[tokio::test]
async fn any_other_error_fails_its_request_alone_without_a_retry() {
    for (platform, error, cause, says) in [
        ("sev-snp", "EINVAL", Cause::Rejected, "signing key"),
        ("sev-snp", "ENXIO", Cause::Rejected, "status"),
        ("sev-snp", "EFBIG", Cause::TooLarge, "EFBIG"),
        ("sev-snp", "wrong-data", Cause::WrongData, "data that we asked for"),
        ("sev-snp", "EACCES", Cause::Denied, "run as root"),
        ("tdx", "EINVAL", Cause::Rejected, "EINVAL"),
        ("tdx", "ENXIO", Cause::NoProvider, "modprobe tdx_guest"),
        ("tdx", "no-provider", Cause::NoProvider, "modprobe tdx_guest"),
        ("tdx", "oversize", Cause::TooLarge, "262144 bytes"),
        ("tdx", "wrong-data", Cause::WrongData, "data that we asked for"),
        ("tdx --quote-version 5", "wrong-data", Cause::WrongData, "data that we asked for"),
    ] {
        let simulator = Simulator::start(platform).await;
        let reports = open(&simulator).unwrap();
        simulator.set_faults(&format!("--fail {error}"));
        assert_fault(report(&reports).await, cause, says);
        assert_eq!(simulator.entries(), NONE);
        report(&reports).await.unwrap();
    }
}

#[tokio::test]
async fn once_the_snp_message_key_is_lost_the_kernel_is_never_asked_again() {
    for (error, requests) in [("ETIMEDOUT", 1), ("ENOTTY", 1), ("EIO", 2)] {
        let simulator = Simulator::start(&format!("sev-snp --fail {error}")).await;
        let reports = open(&simulator).unwrap();
        if error == "EIO" {
            assert_fault(report(&reports).await, Cause::RequestFailed, "VMPCK");
        }
        assert_fault(report(&reports).await, Cause::KeyLost, "rebooted");
        simulator.set_faults("");
        assert_fault(report(&reports).await, Cause::KeyLost, "rebooted");
        assert!(reports.trouble().unwrap().contains("rebooted"));
        assert_eq!((simulator.counts().requests, simulator.entries().len()), (requests, 0));
    }
}

#[tokio::test]
async fn a_throttled_snp_guest_slows_down_and_keeps_its_key() {
    let simulator = Simulator::start("sev-snp --throttle 1s").await;
    let reports = open(&simulator).unwrap();
    for _ in 0..5 {
        report(&reports).await.unwrap();
    }
    let counts = simulator.counts();
    assert!(counts.throttled > 0 && !counts.key_lost, "{counts:?}");
}

#[tokio::test]
async fn a_kernel_that_holds_a_report_holds_neither_the_asker_nor_the_closer() {
    let simulator = Simulator::start("tdx --delay 1h").await;
    let reports = open(&simulator).unwrap();
    assert_eq!(report(&reports).await, Err(TsmError::NoAnswer));
    reports.close();
    assert_eq!(report(&reports).await, Err(TsmError::Closed));
}

#[tokio::test]
async fn closing_waits_until_the_entry_in_use_is_gone() {
    let simulator = Simulator::start("tdx --delay 500ms").await;
    let reports = open(&simulator).unwrap();
    let _in_hand = reports.request(Lane::Own, DATA).unwrap();
    wait_for("the report to start", async || (simulator.counts().requests == 1).then_some(())).await;
    reports.close();
    assert_eq!((reports.counts().made, simulator.entries().len()), (1, 0));
}

#[tokio::test]
async fn opening_names_a_wrong_provider_a_missing_one_a_lack_of_rights_and_a_dead_simulator() {
    let mut simulator = Simulator::start("tdx").await;
    let as_snp = Reports::open(settings(&simulator.folder(), "sev-snp"));
    assert_fault(as_snp, Cause::WrongProvider, "'tdx_guest', not sev_guest");
    for (error, cause, says) in [("no-provider", Cause::NoProvider, "modprobe"), ("EACCES", Cause::Denied, "root")] {
        simulator.set_faults(&format!("--fail {error}"));
        assert_fault(open(&simulator), cause, says);
    }
    assert_eq!((simulator.counts().requests, simulator.entries().len()), (0, 0));
    let reports = open(&simulator).unwrap();
    simulator.stop(Signal::TERM).await;
    assert_fault(report(&reports).await, Cause::NotTsm, "start the simulator");
}

#[tokio::test]
async fn on_azure_the_missing_folder_is_explained_as_a_guest_that_is_not_supported_yet() {
    if child_argument().is_some() {
        return assert_fault(
            Reports::open(settings(DEFAULT_FOLDER.as_ref(), "tdx")),
            Cause::Azure,
            "not supported yet",
        );
    }
    let sys = temp_dir();
    fs::create_dir_all(sys.path().join("class/dmi/id")).unwrap();
    fs::write(sys.path().join("class/dmi/id/chassis_asset_tag"), "7783-7084-3265-9085-8269-3286-77\n").unwrap();
    passes(this_test_again(r#"mount --bind "$1" /sys"#, sys.path())).await;
}

#[tokio::test]
async fn what_a_kill_left_is_removed_at_the_next_open_and_nobody_elses_entry_is() {
    if let Some(folder) = child_argument() {
        report(&Reports::open(settings(Path::new(&folder), "tdx")).unwrap()).await.unwrap();
        return;
    }
    let simulator = Simulator::start("tdx --delay 3s").await;
    let others = ["ca2a-1-00".to_owned(), format!("ca2ad-{OWNER}"), format!("ca2ad-{}-1-1", "f".repeat(32))];
    others.iter().for_each(|name| fs::create_dir(simulator.folder().join(name)).unwrap());

    let mut victim = Process::spawn(&mut this_test_again("", &simulator.folder()));
    wait_for("the report to start", async || (simulator.counts().requests == 1).then_some(())).await;
    victim.signal(Signal::KILL);
    assert_eq!(victim.exit().await.code, None);
    assert_eq!(simulator.entries().len(), others.len() + 1);

    open(&simulator).unwrap();
    assert_eq!(simulator.entries(), others);
}

#[tokio::test]
async fn no_second_entry_is_made_while_one_cannot_be_removed() {
    let simulator = Simulator::start("tdx").await;
    let reports = open(&simulator).unwrap();
    simulator.set_faults("--fail stuck-entry:always");
    report(&reports).await.unwrap();
    assert_fault(report(&reports).await, Cause::Other, "busy");
    assert_eq!(simulator.entries().len(), 1);
    simulator.set_faults("");
    reports.close();
    assert_eq!(simulator.entries(), NONE);
}

#[tokio::test]
async fn a_flood_of_strangers_is_refused_without_reaching_the_kernel() {
    let simulator = Simulator::start("sev-snp").await;
    let paced = Settings { interval: Duration::from_secs(3600), ..settings(&simulator.folder(), "sev-snp") };
    let reports = Reports::open(paced).unwrap();
    for _ in 0..1000 {
        if let Ok(pending) = reports.request(Lane::Stranger, DATA) {
            pending.report().await.unwrap();
        }
    }
    report(&reports).await.unwrap();
    assert_eq!(reports.counts(), Counts { made: 3, refused: 998, failed: 0 });
    assert_eq!(simulator.counts().requests, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_ten_thousand_reports_with_faults_no_entry_is_left() {
    const FAULTS: &str = "--fail EBUSY:every-211 --fail EINTR:every-223 --fail empty:every-227 \
        --fail conflict:every-229 --fail EINVAL:every-233 --fail EFBIG:every-239 --fail wrong-data:every-241 \
        --fail oversize:every-251 --fail ENXIO:every-257 --fail EACCES:every-263 --fail stuck-entry:every-269";
    let run = async |arguments: String| {
        let simulator = Simulator::start(&arguments).await;
        let reports = open(&simulator).unwrap();
        while reports.counts().made < 5000 {
            // The collector checks that each report holds this.
            let data = [reports.counts().made as u8; 64];
            let _ = reports.request(Lane::Own, data).unwrap().report().await;
            assert!(reports.counts().failed < 500, "{:?}", reports.trouble());
        }
        reports.close();
        assert!(reports.counts().failed > 100);
        assert_eq!(simulator.entries(), NONE);
    };
    tokio::join!(
        run(format!("sev-snp {FAULTS}")),
        run(format!("tdx {FAULTS} --fail EIO:every-271 --fail ETIMEDOUT:every-277"))
    );
}
