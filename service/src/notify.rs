//! What a service tells systemd. A status is the line that `systemctl status` shows.

use std::{fmt::Display, time::Duration};

use sd_notify::NotifyState;

/// systemd drops a message of over 4096 bytes, with the `READY=1` in it.
const MAX_STATUS_CHARACTERS: usize = 900;
/// So that one late ping is not fatal.
const PINGS_PER_TIMEOUT: u32 = 4;

/// The start or a reload is over.
pub fn ready(status: impl Display) {
    send_with_status(&[NotifyState::Ready], status);
}

/// [`ready`] must follow, even if the reload fails.
pub fn reloading() {
    let mut states = vec![NotifyState::Reloading];
    states.extend(NotifyState::monotonic_usec_now());
    send_with_status(&states, "reloading");
}

pub fn stopping() {
    send_with_status(&[NotifyState::Stopping], "draining");
}

pub fn status(status: impl Display) {
    send_with_status(&[], status);
}

/// Leaves the reason for an exit where `systemctl status` finds it.
pub fn failed(cause: &anyhow::Error) {
    status(format_args!("not serving: {cause:#}"));
}

/// How often to [`ping`]. Absent if there is no watchdog.
pub fn watchdog_period() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|timeout| timeout / PINGS_PER_TIMEOUT).filter(|period| !period.is_zero())
}

pub fn ping() {
    send(&[NotifyState::Watchdog]);
}

fn send_with_status(states: &[NotifyState], status: impl Display) {
    // After a line break, the rest would be read as another assignment.
    let printable = |character: char| if character.is_control() { ' ' } else { character };
    let line: String = status.to_string().chars().take(MAX_STATUS_CHARACTERS).map(printable).collect();
    send(&[states, &[NotifyState::Status(&line)]].concat());
}

fn send(states: &[NotifyState]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::warn!(%cause, "cannot write to NOTIFY_SOCKET");
    }
}
