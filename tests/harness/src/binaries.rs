//! The programs under test. Cargo builds a binary only for its own package's tests, so we ask for them.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The daemon, built from the current sources.
pub fn ca2ad() -> PathBuf {
    built("ca2ad")
}

/// The command line, built from the current sources.
pub fn ca2actl() -> PathBuf {
    built("ca2actl")
}

/// The gateway, built from the current sources.
pub fn ca2a_gateway() -> PathBuf {
    built("ca2a-gateway")
}

/// The simulator, built from the current sources.
pub fn ca2ad_sim() -> PathBuf {
    built("ca2ad-sim")
}

fn built(name: &str) -> PathBuf {
    static FOLDER: LazyLock<Result<PathBuf, String>> = LazyLock::new(build);
    FOLDER.as_ref().unwrap_or_else(|errors| panic!("cannot build {name}:\n{errors}")).join(name)
}

fn build() -> Result<PathBuf, String> {
    // The benchmark measures the binaries that ship, and not ones with the tests' features.
    if let Some(folder) = env::var_os("CA2AD_BUILT") {
        return Ok(folder.into());
    }
    let this = env::current_exe().expect("the test knows its own path");
    let folder = this.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).expect("it is in a folder");
    let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    // `--examples` brings in the dev-dependencies' features, as `cargo test` did, so no dependency is built again.
    cargo.args(["build", "--workspace", "--bin", "ca2ad", "--bin", "ca2actl", "--bin", "ca2ad-sim", "--examples"]);
    cargo.args(["--bin", "ca2a-gateway"]);
    cargo.arg("--profile").arg(profile).arg("--target-dir").arg(folder.parent().expect("it is in a target folder"));
    // Some build scripts run again when these change, and the outer cargo had none of them.
    let set_for_tests = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(set_for_tests)) {
        cargo.env_remove(name);
    }
    let output = cargo.output().map_err(|cause| cause.to_string())?;
    if output.status.success() { Ok(folder.to_owned()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}
