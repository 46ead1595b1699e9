//! `ca2ad-sim` as its users run it: its switches, its files, its start and its end.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use ca2ad_evidence::{Assurance, Check, Collateral, Evidence, Platform, Policy, appraise};
use ca2ad_tests::{Exit, Process, Signal, Simulator, ca2ad_sim, now, temp_dir, wait_for};

use crate::support::{DATA, in_namespace, open, report};

fn policy(simulator: &Simulator) -> Policy {
    Policy::from_file(&fs::read(simulator.file("policy.toml")).unwrap()).unwrap()
}

/// Appraises a new report with nothing but the simulator's files.
async fn verdict(simulator: &Simulator, policy: &Policy) -> Result<Assurance, Check> {
    let report = report(&open(simulator).unwrap()).await.unwrap();
    let mut collateral = Collateral::from_certificate_table(&report.certificate_table).unwrap();
    for file in simulator.collateral() {
        collateral.merge(Collateral::from_file(&fs::read(file).unwrap()).unwrap());
    }
    let platform = if simulator.platform() == "tdx" { Platform::Tdx } else { Platform::SevSnp };
    let event_log = fs::read(simulator.file("event-log.bin")).ok();
    let evidence = Evidence { platform, raw: &report.evidence, event_log: event_log.as_deref() };
    appraise(&evidence, &collateral, policy, &DATA, now()).map(|it| it.assurance()).map_err(|refusal| refusal.check)
}

fn is_mounted(folder: &Path) -> bool {
    fs::read_to_string("/proc/self/mounts").unwrap().contains(&format!(" {} ", folder.display()))
}

async fn run(dir: &Path, arguments: &str) -> Exit {
    Process::run(Command::new(ca2ad_sim()).args(arguments.split(' ')).arg("--dir").arg(dir)).await
}

#[track_caller]
fn assert_refused(exit: Exit, code: i32, says: &str) {
    assert!(exit.code == Some(code) && exit.stderr.contains(says), "expected {says:?}: {exit:#?}");
}

#[tokio::test]
async fn its_policy_admits_each_kind_of_sound_guest_as_simulated() {
    let value = "AB".repeat(48);
    for arguments in [
        "sev-snp",
        "sev-snp --product milan --vlek",
        "sev-snp --product Milan --empty-auxblob",
        "sev-snp --product turin --privlevel-floor 1",
        &format!("sev-snp --measurement {value}"),
        "tdx",
        "tdx --quote-version 5",
        &format!("tdx --measurement {value} --rtmr 1={value} --rtmr 3={value}"),
    ] {
        let simulator = Simulator::start(arguments).await;
        assert_eq!(verdict(&simulator, &policy(&simulator)).await, Ok(Assurance::Simulated), "{arguments}");
        assert_eq!(
            simulator.file("event-log.bin").exists(),
            arguments.starts_with("tdx") && !arguments.contains("rtmr")
        );
    }
}

#[tokio::test]
async fn each_switch_that_spoils_a_guest_is_refused_by_its_own_check() {
    let value = "ab".repeat(48);
    for (platform, switch, check) in [
        ("sev-snp", "--debug", Check::Debug),
        ("sev-snp", "--old-tcb", Check::TcbFloor),
        ("sev-snp", &format!("--measurement {value}"), Check::Measurement),
        ("tdx", "--debug", Check::Debug),
        ("tdx", "--old-tcb", Check::TcbStatus),
        ("tdx", &format!("--measurement {value}"), Check::Measurement),
        ("tdx", &format!("--rtmr 2={value}"), Check::Rtmr),
    ] {
        let mut simulator = Simulator::start(platform).await;
        let before = policy(&simulator);
        simulator.restart(&format!("{platform} {switch}")).await;
        assert_eq!(verdict(&simulator, &before).await, Err(check), "{platform} {switch}");
        assert_eq!(policy(&simulator) == before, !switch.contains(&value), "{platform} {switch}");
    }
}

#[tokio::test]
async fn simulators_that_start_together_in_one_folder_share_roots_that_no_other_folder_has() {
    let dir = temp_dir();
    let start = |name| Process::spawn(Command::new(ca2ad_sim()).args(["tdx", "--name", name, "--dir"]).arg(dir.path()));
    let mut both = [start("a"), start("b")];
    wait_for("both", async || both.iter().all(|it| it.stdout().starts_with("ready: ")).then_some(())).await;
    assert_refused(run(dir.path(), "tdx --name a").await, 1, "its own --name");
    for process in &mut both {
        process.signal(Signal::TERM);
        process.exit().await;
    }
    let [a, b] = ["a", "b"].map(|name| fs::read(dir.path().join(name).join("policy.toml")).unwrap());
    assert_eq!(a, b);
    let elsewhere = Simulator::start_in(temp_dir(), "tdx").await;
    assert_eq!(verdict(&elsewhere, &Policy::from_file(&a).unwrap()).await, Err(Check::Root));

    fs::remove_file(dir.path().join("roots-v1/intel-root.key")).unwrap();
    assert_refused(run(dir.path(), "tdx").await, 1, "intel-root.der is damaged or has lost its key");
}

#[tokio::test]
async fn a_signal_unmounts_it_even_while_a_file_is_open() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let mut simulator = Simulator::start("tdx").await;
        let _open = fs::File::open(simulator.folder()).unwrap();
        assert!(is_mounted(&simulator.folder()));
        assert_eq!(simulator.stop(signal).await.code, Some(0));
        assert!(!is_mounted(&simulator.folder()));
    }
}

#[tokio::test]
async fn it_unmounts_when_its_parent_dies() {
    let dir = temp_dir();
    let mount = dir.path().join("elsewhere");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" tdx --dir "$1" --mount "$2" & wait"#]).arg(ca2ad_sim()).arg(dir.path()).arg(&mount);
    let mut parent = Process::spawn(&mut shell);
    wait_for("the mount", async || parent.stdout().starts_with("ready").then_some(())).await;
    assert!(is_mounted(&mount));
    parent.signal(Signal::KILL);
    wait_for("the unmount", async || (!is_mounted(&mount)).then_some(())).await;
}

#[tokio::test]
async fn a_mount_that_a_kill_left_is_explained() {
    let mut simulator = Simulator::start("tdx").await;
    let folder = simulator.folder();
    simulator.stop(Signal::KILL).await;
    let (again, collector) =
        (run(folder.ancestors().nth(2).unwrap(), "tdx --name guest").await, open(&simulator).err());
    assert!(Command::new("umount").arg(&folder).stdin(Stdio::null()).status().unwrap().success());
    assert_refused(again, 1, "run `umount`");
    assert!(collector.unwrap().to_string().contains("has ended"));
}

#[tokio::test]
async fn a_missing_fuse_device_and_a_missing_fusermount_are_explained() {
    let dir = temp_dir();
    let mut no_device = in_namespace("mount -t tmpfs none /dev", dir.path());
    no_device.arg(ca2ad_sim()).args(["tdx", "--dir"]).arg(dir.path());
    assert_refused(Process::run(&mut no_device).await, 1, "there is no /dev/fuse");

    let mut no_rights = Command::new("setpriv");
    no_rights.args(["--bounding-set", "-sys_admin"]).arg(ca2ad_sim()).args(["tdx", "--dir"]).arg(dir.path());
    no_rights.env("FUSERMOUNT_PATH", dir.path().join("absent"));
    assert_refused(Process::run(&mut no_rights).await, 1, "fusermount3 from the fuse3 package");
}

#[tokio::test]
async fn bad_usage_is_named() {
    let dir = temp_dir();
    for (arguments, says) in [
        ("tdx --measurement abc", "96 hex digits"),
        ("tdx --rtmr 4=00", "0, 1, 2 or 3"),
        ("tdx --quote-version 3", "4..=5"),
        ("tdx --vlek", "--vlek"),
        ("tdx --name ../x", "letters"),
        ("tdx --fail EWHAT", "no such error"),
        ("tdx --fail EIO:every-0", "from 1"),
        ("sev-snp --delay 100years", "at most 1h"),
    ] {
        assert_refused(run(dir.path(), arguments).await, 2, says);
    }
    assert_refused(run(dir.path(), &format!("tdx --mount {}", dir.path().display())).await, 1, "not empty");
    let faults = Process::run(Command::new(ca2ad_sim()).arg("faults").arg(dir.path().join("tdx"))).await;
    assert_refused(faults, 1, "no simulator is running");
}
