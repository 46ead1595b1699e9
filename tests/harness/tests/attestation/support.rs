//! What the tests of the simulator and the collector share.

use std::{env, path::Path, process::Command, thread, time::Duration};

use ca2ad::tsm::{Lane, Provider, Report, Reports, Settings, TsmError};
use ca2ad_tests::Simulator;

pub const OWNER: &str = "0123456789abcdef0123456789abcdef";
pub const DATA: [u8; 64] = [0x5a; 64];

/// Set in a test's second process.
const ROLE: &str = "CA2AD_TEST_CHILD";

pub fn settings(folder: &Path, platform: &str) -> Settings {
    let provider = if platform == "tdx" { Provider::TdxGuest } else { Provider::SevGuest };
    Settings { folder: folder.into(), provider, owner: OWNER.into(), interval: Duration::ZERO }
}

pub fn open(simulator: &Simulator) -> Result<Reports, TsmError> {
    Reports::open(settings(&simulator.folder(), simulator.platform()))
}

pub async fn report(reports: &Reports) -> Result<Report, TsmError> {
    reports.request(Lane::Own, DATA)?.report().await
}

/// What [`this_test_again`] passed, if this is that process.
pub fn child_argument() -> Option<String> {
    env::var(ROLE).ok()
}

/// Runs the calling test in a second process, in a mount namespace of its own where the shell has run `setup`.
/// `argument` is `$1` there.
pub fn this_test_again(setup: &str, argument: &Path) -> Command {
    let mut command = in_namespace(setup, argument);
    command.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]).env(ROLE, argument);
    command
}

/// Add the program and its arguments.
pub fn in_namespace(setup: &str, argument: &Path) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", &format!("{setup}\nshift; exec \"$@\""), "sh"]).arg(argument);
    command
}

/// Fails unless the second process ran its one test, and that passed.
pub async fn passes(mut command: Command) {
    let exit = ca2ad_tests::Process::run(&mut command).await;
    assert!(exit.code == Some(0) && exit.stdout.contains(" 1 passed"), "{exit:#?}");
}
