//! The daemon and the gateway as services. The tests play systemd's part, over its real protocols.

mod daemon;
mod gateway;
mod manager;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
