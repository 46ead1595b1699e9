//! libFuzzer on the target that `FUZZ_TARGET` names, with the folder `FUZZ_DIR` as `tests/fuzz` prepares it.

#![no_main]

use std::{env, fs, path::PathBuf, sync::LazyLock};

use ca2ad_fuzz::{Mutator, TARGETS, Target};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});
static DIR: LazyLock<PathBuf> = LazyLock::new(|| env::var_os("FUZZ_DIR").expect("FUZZ_DIR names a folder").into());
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    fs::read_to_string(DIR.join("words")).unwrap().lines().map(|line| line.trim_matches('"').to_owned()).collect()
});

fuzz_target!(
    init: for (number, seed) in TARGET.seeds().iter().enumerate() {
        if !TARGET.run(seed) {
            eprintln!("WARNING: seed {number} does not pass, so its case stops short");
        }
        fs::write(DIR.join(format!("corpus/seed-{number}")), seed).unwrap();
    },
    |input: &[u8]| {
        TARGET.run(input);
    }
);

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match (Mutator { words: &WORDS, change_bytes }).mutate(&data[..size], seed.into()) {
        Some(input) if input.len() <= max_size => {
            data[..input.len()].copy_from_slice(&input);
            input.len()
        }
        _ => fuzzer_mutate(data, size, max_size),
    }
});

fn change_bytes(bytes: &mut Vec<u8>) {
    let (size, room) = (bytes.len(), bytes.len() + 32);
    bytes.resize(room, 0);
    let size = fuzzer_mutate(bytes, size, room);
    bytes.truncate(size);
}
