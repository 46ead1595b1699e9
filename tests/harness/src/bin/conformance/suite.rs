//! Reads a group's files and holds our outcomes to them.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use crate::case::{Case, Outcome};

/// Its cases have the shape of the file that their `kind` names.
const QUIRKS: &str = "quirks";

pub struct Suite {
    pub folder: &'static str,
    pub kinds: &'static [Kind],
    /// The quirks that we refuse: each one's name, and our code for it.
    pub refused_quirks: &'static [(&'static str, &'static str)],
}

/// One file of cases.
pub struct Kind {
    pub name: &'static str,
    /// Any other member of a case is an output, and is compared.
    pub inputs: &'static [&'static str],
    /// An error of the profile is a verdict. Any other error fails the case.
    pub run: fn(&Case) -> Result<Outcome>,
}

impl Suite {
    pub fn run(&self, vectors: &Path) -> usize {
        let files: Vec<_> = self.kinds.iter().map(|kind| kind.name).chain([QUIRKS]).collect();
        run_files(vectors, self.folder, &files, |file, case| self.check(file, case))
    }

    fn check(&self, file: &str, case: &Case) -> Result<()> {
        let name: &str = case.get("name")?;
        let kind = if file == QUIRKS { case.get("kind")? } else { file };
        let kind = self.kinds.iter().find(|known| known.name == kind).context("the kind is unknown")?;
        let (outcome, reason) = match (kind.run)(case) {
            Ok(outcome) => (outcome, String::new()),
            Err(error) => {
                let refusal: ca2ad_profile::Error = error.downcast()?;
                (Outcome::bare(refusal.code.name()), format!(" ({refusal})"))
            }
        };
        let Outcome { verdict, outputs } = outcome;
        if let Some((_, code)) = self.refused_quirks.iter().find(|(quirk, _)| file == QUIRKS && *quirk == name) {
            ensure!(verdict == *code, "declared as refused with {code}, but we say {verdict}{reason}");
            return Ok(());
        }
        let expected = if case.0.contains_key("expect") { case.get("expect")? } else { Outcome::OK };
        ensure!(verdict == expected, "expected {expected:?}, but we say {verdict}{reason}");

        let is_output = |key: &&String| !["name", "kind", "expect"].iter().chain(kind.inputs).any(|input| input == key);
        let ours = outputs.as_object().context("our outputs are not an object")?;
        for key in case.0.keys().filter(is_output).chain(ours.keys()).collect::<BTreeSet<_>>() {
            let [theirs, ours] = [case.0.get(key), ours.get(key)];
            let show = |value: Option<&Value>| value.map_or_else(|| "nothing".to_owned(), Value::to_string);
            ensure!(theirs == ours, "{key:?}: expected {}, but we give {}", show(theirs), show(ours));
        }
        Ok(())
    }
}

/// Prints a line for each file and each failure, and counts the failures.
pub fn run_files(vectors: &Path, group: &str, files: &[&str], check: impl Fn(&str, &Case) -> Result<()>) -> usize {
    let folder = vectors.join(group);
    let mut passed = 0;
    let mut failed = usize::from(!report(group, refuse_unknown_files(&folder, files)));
    for file in files {
        let place = format!("{group}/{file}");
        let cases = match read_cases(&folder.join(format!("{file}.json"))) {
            Ok(cases) => cases,
            Err(error) => {
                failed += usize::from(!report(&place, Err(error)));
                continue;
            }
        };
        let passes = |case: &&Case| {
            let name = case.value("name").map(Value::to_string).unwrap_or_default();
            report(&format!("{place} {name}"), check(file, case))
        };
        let good = cases.iter().filter(passes).count();
        println!("{place}: {good} of {}", cases.len());
        passed += good;
        failed += cases.len() - good;
    }
    println!("{group}: {passed} passed, {failed} failed");
    failed
}

fn report(place: &str, result: Result<()>) -> bool {
    result.inspect_err(|error| println!("FAIL {place}: {error:#}")).is_ok()
}

fn refuse_unknown_files(folder: &Path, files: &[&str]) -> Result<()> {
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}; set CA2AD_TEST_DATA"))? {
        let name = entry?.file_name();
        let is_known = name == "README.md" || files.iter().any(|file| name == format!("{file}.json").as_str());
        ensure!(is_known, "nothing runs the file {name:?}");
    }
    Ok(())
}

fn read_cases(path: &Path) -> Result<Vec<Case>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let cases: Vec<Map<String, Value>> = serde_json::from_slice(&bytes).context("not an array of cases")?;
    ensure!(!cases.is_empty(), "the file has no cases");
    Ok(cases.into_iter().map(Case).collect())
}
