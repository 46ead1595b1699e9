//! What needs a mounted simulator. `tests/attestation` runs these as root.

mod collector;
mod command;
mod folder;
mod operator;
mod other_collectors;
mod support;
