//! What a node's administrator signs: values in, decisions out. `docs/administration.md` states the formats.
//!
//! This crate is internal to ca2ad and has no stable interface. The formats are stable.

#![doc(hidden)]

pub mod document;
pub mod heartbeat;
mod refusal;
pub mod request;
pub mod setting;
mod signed;

pub use refusal::{Cause, Refusal, Result};

/// The gateway's paths.
pub const DOCUMENT_PATH: &str = "/ca2ad/admin/document";
pub const CHALLENGE_PATH: &str = "/ca2ad/admin/challenge";
pub const REQUEST_PATH: &str = "/ca2ad/admin/request";
pub const PATHS: [&str; 3] = [DOCUMENT_PATH, CHALLENGE_PATH, REQUEST_PATH];

pub const MAX_SECRET_BYTES: usize = 64 << 10;

/// What [`is_name`] demands, for messages.
pub const NAME_RULE: &str = "a name is 1 to 64 letters, digits, '-', '_' or '.'";

/// Of an agent, a peer, a group or a secret. Such a name is safe to print.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
