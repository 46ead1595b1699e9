//! A2A's messages, headers and cards, without a daemon.

mod cards;
mod messages;
mod properties;

#[track_caller]
fn assert_mentions(found: impl ToString, wanted: &str) {
    let found = found.to_string();
    assert!(found.contains(wanted), "{wanted:?} is not in {found:?}");
}
