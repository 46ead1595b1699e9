//! `docs/conformance.md` stays true to the repository.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// Every Rust and Python test under `path`, as `file::test`.
fn tests_under(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| tests_under(&entry.unwrap().path())).collect();
    }
    let source = || fs::read_to_string(path).unwrap();
    let names: Vec<String> = match path.extension().and_then(|extension| extension.to_str()) {
        Some("rs") => {
            let source = source().replace("#[tokio::test", "#[test");
            source.split("#[test").skip(1).filter_map(|test| Some(first_word(test.split_once("fn ")?.1))).collect()
        }
        Some("py") => source().split("\ndef test_").skip(1).map(|test| format!("test_{}", first_word(test))).collect(),
        _ => vec![],
    };
    names.iter().map(|name| format!("{}::{name}", path.file_stem().unwrap().display())).collect()
}

fn first_word(text: &str) -> String {
    text.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
}

#[test]
fn every_cited_test_exists() {
    let folders = ["client", "daemon", "proto", "tests"];
    let tests: HashSet<_> = folders.iter().flat_map(|folder| tests_under(&repository().join(folder))).collect();
    let page = read("docs/conformance.md");
    let cited: Vec<_> = page.split('`').skip(1).step_by(2).filter(|code| code.contains("::")).collect();
    let missing: Vec<_> = cited.iter().filter(|name| !tests.contains(**name)).collect();
    assert!(!cited.is_empty() && missing.is_empty(), "no such test: {missing:?}");
}

#[test]
fn every_requirement_and_reference_id_has_one_row() {
    let groups = [
        ("DELEG", 9),
        ("HOLD", 6),
        ("POLICY", 3),
        ("ATTEST", 5),
        ("SEAL", 3),
        ("PROV", 3),
        ("PIPE", 3),
        ("ACTION", 13),
    ];
    let ids = groups.iter().flat_map(|&(group, count)| (1..=count).map(move |number| format!("{group}-{number:03}")));
    let requirements = (1..=9).map(|number| format!("P-{number}"));
    let page = read("docs/conformance.md");
    let (_, tables) = page.split_once("## The profile").unwrap();
    for id in ids.chain(requirements).chain(["ACTION-016", "P-4a"].map(str::to_owned)) {
        assert_eq!(tables.matches(&format!("\n| {id} |")).count(), 1, "{id}");
    }
}

#[test]
fn every_quirk_that_the_runner_refuses_is_explained() {
    let (page, runner) = (read("docs/conformance.md"), read("tests/harness/src/bin/conformance/ca2a/mod.rs"));
    let quirks: Vec<_> = runner.split_once("refused_quirks:").unwrap().1.split("(\"").skip(1).map(first_word).collect();
    let unexplained: Vec<_> = quirks.iter().filter(|quirk| !page.contains(&format!("`{quirk}`"))).collect();
    assert!(!quirks.is_empty() && unexplained.is_empty(), "{unexplained:?}");
}
