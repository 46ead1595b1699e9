//! Runs the fuzz targets without libFuzzer.

use std::{fs, path::Path};

use ca2ad_fuzz::{Mutator, TARGETS};

#[test]
fn every_seed_passes_every_check() {
    let mut refused = Vec::new();
    for target in &TARGETS {
        let seeds = target.seeds().into_iter().filter(|seed| !target.run(seed));
        refused.extend(seeds.map(|seed| format!("{}: {:.200}", target.name, String::from_utf8_lossy(&seed))));
    }
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
fn the_committed_inputs_find_nothing() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    for target in &TARGETS {
        for file in fs::read_dir(corpus.join(target.name)).unwrap().map(Result::unwrap) {
            println!("{}", file.path().display());
            target.run(&fs::read(file.path()).unwrap());
        }
    }
}

#[test]
fn the_mutator_keeps_the_case_and_the_syntax() {
    let (mutator, input) = (Mutator { words: &["w".to_owned()], change_bytes: Vec::clear }, br#"x{"a":[1,"b",{}]}"#);
    let changed: Vec<_> = (0..200).filter_map(|seed| mutator.mutate(input, seed)).filter(|new| new != input).collect();
    assert!(changed.len() > 100);
    assert!(changed.iter().all(|new| new[0] == b'x' && serde_json::from_slice::<serde_json::Value>(&new[1..]).is_ok()));
}
