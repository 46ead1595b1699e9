//! Two AGPL crates check the simulator. They must reach nothing that we ship.

use std::{collections::BTreeSet, fs, path::Path};

use toml::{Table, Value};

const AGPL: [&str; 2] = ["configfs-tsm", "tdx-quote"];

fn read(path: &str) -> Table {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap().parse().unwrap()
}

/// The lock file lists dependencies of every kind, for every feature and target.
fn dependents<'a>(lock: &'a Table, of: &str) -> BTreeSet<&'a str> {
    let names_it = |dependency: &Value| dependency.as_str().unwrap().split(' ').next() == Some(of);
    let depends =
        |package: &&Value| package.get("dependencies").is_some_and(|all| all.as_array().unwrap().iter().any(names_it));
    lock["package"]
        .as_array()
        .unwrap()
        .iter()
        .filter(depends)
        .map(|package| package["name"].as_str().unwrap())
        .collect()
}

#[test]
fn only_the_tests_of_this_unpublished_crate_depend_on_the_agpl_crates() {
    let (lock, manifest, this) = (read("../../Cargo.lock"), read("Cargo.toml"), env!("CARGO_PKG_NAME"));
    for name in AGPL {
        assert_eq!(dependents(&lock, name), [this].into(), "{name}");
        assert!(manifest["dependencies"].get(name).is_none(), "{name} must be a dev-dependency");
    }
    assert_eq!(dependents(&lock, this), [].into());
    assert_eq!(manifest["package"]["publish"], Value::Boolean(false));
}

#[test]
fn the_daemon_is_not_built_with_the_simulator() {
    let (lock, daemon) = (read("../../Cargo.lock"), read("../../daemon/Cargo.toml"));
    assert!(dependents(&lock, "ca2ad-sim").contains(env!("CARGO_PKG_NAME")));
    assert!(daemon["dependencies"].get("ca2ad-sim").is_none());
    for library in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../proto")).unwrap() {
        let manifest = library.unwrap().path().join("Cargo.toml");
        if manifest.exists() {
            assert!(read(manifest.to_str().unwrap())["dependencies"].get("ca2ad-sim").is_none(), "{manifest:?}");
        }
    }
}
