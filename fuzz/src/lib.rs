//! Fuzz targets for ca2ad's parsers. `docs/fuzzing.md` describes them.
//!
//! A target is a family of [`Case`]s. The first byte of an input chooses the case, and the rest is what it reads.
//! A panic is a finding.

mod mutate;
mod signer;
mod targets;

// The gateway and the command line are programs, so their parsers are compiled here a second time. They name one
// another from the crate's root.
#[allow(dead_code)]
#[path = "../../client/gateway/src/attached.rs"]
mod attached;
#[allow(dead_code, unused_imports)]
#[path = "../../client/gateway/src/config/mod.rs"]
mod config;
#[allow(dead_code)]
#[path = "../../client/gateway/src/fields.rs"]
mod fields;
#[allow(dead_code)]
#[path = "../../client/gateway/src/headers.rs"]
mod headers;
#[path = "../../client/gateway/src/proxies.rs"]
mod proxies;
#[allow(dead_code)]
#[path = "../../client/gateway/src/query.rs"]
mod query;
#[allow(dead_code)]
#[path = "../../client/gateway/src/request.rs"]
mod request;
#[allow(dead_code)]
#[path = "../../client/cli/src/metrics/samples.rs"]
mod samples;
#[allow(dead_code)]
#[path = "../../client/cli/src/show.rs"]
mod show;
#[path = "../../client/cli/src/values.rs"]
mod values;

/// Stands in for the command line's module, which would bring the whole program with it.
mod failure {
    pub type Result<T> = std::result::Result<T, Failure>;

    pub struct Failure;

    impl Failure {
        pub fn new(_code: &str, message: impl ToString) -> Self {
            crate::assert_printable(&message.to_string());
            Self
        }
    }
}

use std::fmt::Display;

use ca2ad_profile::{json, limits};
pub use mutate::Mutator;
use serde_json::Value;
pub use targets::TARGETS;

const NOW: u64 = 1_800_000_000;

pub struct Target {
    pub name: &'static str,
    cases: &'static [&'static [Case]],
}

struct Case {
    letter: u8,
    /// `Some` if the input passed every check.
    read: fn(&[u8]) -> Option<()>,
    /// Inputs that pass.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Whether the input passed every check, signatures included.
    pub fn run(&self, input: &[u8]) -> bool {
        let Some((letter, body)) = input.split_first() else { return false };
        self.cases().find(|case| case.letter == *letter).and_then(|case| (case.read)(body)).is_some()
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let lettered =
            |case: &Case| (case.seeds)().into_iter().map(|body| [vec![case.letter], body].concat()).collect();
        self.cases().flat_map::<Vec<_>, _>(lettered).collect()
    }

    fn cases(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().copied().flatten()
    }
}

trait Printable<T> {
    /// As `ok`, for an error that is said to be safe to print.
    fn or_printable(self) -> Option<T>;
}

impl<T, E: Display> Printable<T> for Result<T, E> {
    #[track_caller]
    fn or_printable(self) -> Option<T> {
        if let Err(error) = &self {
            assert_printable(&error.to_string());
        }
        self.ok()
    }
}

#[track_caller]
fn assert_printable(message: &str) {
    assert!(!message.is_empty() && !message.contains(char::is_control), "not safe to print: {message:?}");
}

fn parse(bytes: &[u8]) -> Option<Value> {
    json::parse(bytes, limits::MESSAGE_BYTES).ok()
}

fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn json_seeds(values: impl IntoIterator<Item = Value>) -> Vec<Vec<u8>> {
    values.into_iter().map(|value| json::to_bytes(&value)).collect()
}

fn byte_seeds(seeds: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_ref().to_vec()).collect()
}

/// The bytes of a file in the repository.
macro_rules! committed {
    ($path:literal) => {
        include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/../", $path)).as_slice()
    };
}
use committed;
