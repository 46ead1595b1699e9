//! libFuzzer on the target that `FUZZ_TARGET` names, with the folder `FUZZ_DIR` as `tests/fuzz` prepares it.
//!
//! A panic does not end the run, so one run shows every place that panics. Each gets a pair of files in `findings`.

#![no_main]

use std::{
    env, fs, mem, panic,
    path::PathBuf,
    sync::{LazyLock, Mutex},
};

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
/// The place and message of each panic that the current input has caused, on any thread.
static PANICS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

fuzz_target!(init: start(), |input: &[u8]| run(input));

// It keeps the first byte, so a run stays with the case of its corpus.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match (Mutator { words: &WORDS, change_bytes }).mutate(&data[..size], seed.into()) {
        Some(input) if input.len() <= max_size => {
            data[..input.len()].copy_from_slice(&input);
            input.len()
        }
        _ => {
            let letter = data[0];
            let size = fuzzer_mutate(data, size, max_size);
            data[0] = letter;
            size
        }
    }
});

fn start() {
    for (number, seed) in TARGET.seeds().iter().enumerate() {
        let case = DIR.join("corpus").join(char::from(seed[0]).to_string());
        fs::create_dir_all(&case).unwrap();
        fs::write(case.join(format!("seed-{number}")), seed).unwrap();
    }
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        PANICS.lock().unwrap().push((place.replace(|c: char| !c.is_alphanumeric(), "-"), panic.to_string()));
    }));
}

fn run(input: &[u8]) {
    panic::catch_unwind(|| TARGET.run(input)).ok();
    let panics = mem::take(&mut *PANICS.lock().unwrap());
    for (place, message) in panics {
        let file = DIR.join("findings").join(place);
        if !fs::metadata(&file).is_ok_and(|shortest| shortest.len() <= input.len() as u64) {
            fs::write(&file, input).unwrap();
            fs::write(file.with_extension("txt"), message + "\n").unwrap();
        }
    }
}

fn change_bytes(bytes: &mut Vec<u8>) {
    let (size, room) = (bytes.len(), bytes.len() + 32);
    bytes.resize(room, 0);
    let size = fuzzer_mutate(bytes, size, room);
    bytes.truncate(size);
}
