//! A frame as text, 80 columns wide. What needs an operator comes first, since a terminal may cut the rest.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anstream::{AutoStream, ColorChoice, adapter::strip_str};
use indicatif::HumanBytes;

use super::frame::{Count, Frame, Ledger, Reports};
use crate::{
    failure::{Failure, Result},
    metrics::samples::Labels,
    show::{self, BOLD, DIM, GREEN, RED, YELLOW, clean, paint},
};

/// The width of what a table's row is about.
const SUBJECT: usize = 58;

pub fn text(frame: &Frame) -> String {
    let mut lines = summary(frame);
    lines.extend(counts("REFUSED FOR A LIMIT", &frame.limit_refusals, &["limit", "agent"]));
    lines.extend(counts("DECISIONS", &frame.decisions, &["agent", "outcome", "code"]));
    lines.extend(counts("CALLS MADE", &frame.calls, &["agent", "outcome"]));
    lines.extend(counts("ERRORS", &frame.failures, &["rpc", "code"]));
    lines.extend(latencies(frame));
    lines.join("\n")
}

/// Draws over the last frame, cut to the terminal's size.
pub fn redraw(text: &str, rows: usize, columns: usize) -> Result<()> {
    const HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let is_plain = AutoStream::choice(&io::stdout()) == ColorChoice::Never;
    let text = if is_plain { strip_str(text).to_string() } else { text.to_owned() };
    // The cursor rests on the last row.
    let (mut lines, room) = (text.lines().collect::<Vec<_>>(), rows.saturating_sub(1).max(1));
    let more = format!("({} more lines)", (lines.len() + 1).saturating_sub(room));
    if lines.len() > room {
        lines.truncate(room - 1);
        lines.push(&more);
    }
    let fit = |line: &&str| format!("{CLEAR_LINE}{}\n", console::truncate_str(line, columns, ""));
    let screen = format!("{HOME}{}{CLEAR_BELOW}", lines.iter().map(fit).collect::<String>());
    let mut stdout = io::stdout();
    stdout.write_all(screen.as_bytes()).and_then(|()| stdout.flush()).map_err(Failure::of_stdout)
}

fn summary(frame: &Frame) -> Vec<String> {
    let Frame { now, ledger, .. } = frame;
    let name = paint(BOLD, format_args!("ca2ad {}", clean(&frame.version)));
    let window =
        if frame.since_start { "since the start".to_owned() } else { format!("last {:.1} s", frame.window_seconds) };
    let mut lines = vec![format!("{name}  {}  {}  {}", clean(&frame.assurance), show::time(*now), paint(DIM, window))];
    let mut row =
        |label: &str, value: &dyn Display| lines.push(format!("{} {value}", paint(DIM, format_args!("{label:<10}"))));

    for fork in &frame.forks {
        let [agent, peer, fault] = ["agent", "peer", "fault"].map(|name| label(&fork.labels, name));
        let ago = show::span(now.saturating_sub(fork.at));
        row("alarm", &paint(RED, format_args!("{agent} saw a {fault} of {peer}'s log {ago} ago")));
    }
    if frame.warnings > 0 {
        row("warnings", &paint(YELLOW, format_args!("{}; ca2actl status has them", frame.warnings)));
    }
    let (up, cpu, memory) = (show::span(frame.uptime_seconds), frame.cpu_cores * 100.0, bytes(frame.memory_bytes));
    row("process", &format_args!("up {up}, {cpu:.0}% of a core, {memory}"));
    let (entries, size, free) =
        (show::count(ledger.entries, "entry"), bytes(ledger.size_bytes), bytes(ledger.free_bytes));
    row("ledger", &format_args!("{}, {entries}, {size}, {free} free", health(ledger.healthy)));
    row("syncs", &syncs(ledger));
    frame.reports.iter().for_each(|made| row("reports", &reports(made)));
    frame.collateral_expires_at.iter().for_each(|&at| row("collateral", &expiry(at, *now)));
    if let Some(first) = frame.chain_expiries.iter().min_by_key(|chain| chain.at) {
        row("chains", &format_args!("{}, of {}", expiry(first.at, *now), label(&first.labels, "agent")));
    }
    lines
}

fn syncs(ledger: &Ledger) -> String {
    let (spread, queued) = (&ledger.sync_seconds, HumanBytes(ledger.queued_bytes));
    let Some(group) = ledger.entries_per_sync else { return format!("none, {queued} queued") };
    let (p50, p99) = (duration(spread.p50), duration(spread.p99));
    format!("{:.1}/s of {group:.1} entries, p50 {p50}, p99 {p99}, {queued} queued", spread.per_second)
}

fn reports(reports: &Reports) -> String {
    let rate = |count: &Count| format!(", {:.1}/s {}", count.per_second, label(&count.labels, "outcome"));
    let rates: String = reports.ended.iter().map(rate).collect();
    format!("{}, {} queued{rates}", health(reports.healthy), reports.queued)
}

fn expiry(at: u64, now: u64) -> String {
    let when = show::when(at, now);
    if at < now { paint(RED, format_args!("one expired {when}")) } else { format!("the first expires {when}") }
}

/// The busiest first.
fn counts(title: &str, counts: &[Count], labels: &[&str]) -> Vec<String> {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by(|one, other| other.per_second.total_cmp(&one.per_second));
    let width = |name: &&str| counts.iter().map(|count| label(&count.labels, name).len()).max().unwrap_or(0);
    let widths: Vec<_> = labels.iter().map(width).collect();
    let row = |count: &Count| {
        let cell = |(name, width): (&&str, &usize)| format!("{:<width$}  ", label(&count.labels, name));
        let subject: String = labels.iter().zip(&widths).map(cell).collect();
        let subject = subject.trim_end();
        format!("{subject:<SUBJECT$} {:>9.1} {:>11}", count.per_second, count.total)
    };
    table(format!("{title:<SUBJECT$} {:>9} {:>11}", "A SECOND", "TOTAL"), counts.into_iter().map(row).collect())
}

/// Of the RPCs that were served in the window, the busiest first.
fn latencies(frame: &Frame) -> Vec<String> {
    const NAME: usize = SUBJECT - 20;
    let mut rpcs: Vec<_> = frame.rpcs.iter().filter(|rpc| rpc.seconds.per_second > 0.0).collect();
    rpcs.sort_by(|one, other| other.seconds.per_second.total_cmp(&one.seconds.per_second));
    let rows = rpcs.into_iter().map(|rpc| {
        let (name, p50, p99) = (clean(&rpc.rpc), duration(rpc.seconds.p50), duration(rpc.seconds.p99));
        format!("{name:<NAME$} {p50:>9} {p99:>9} {:>9.1} {:>11}", rpc.seconds.per_second, rpc.total)
    });
    table(format!("{:<NAME$} {:>9} {:>9} {:>9} {:>11}", "RPCS", "P50", "P99", "A SECOND", "TOTAL"), rows.collect())
}

fn table(heading: String, rows: Vec<String>) -> Vec<String> {
    if rows.is_empty() { rows } else { [vec![String::new(), paint(BOLD, heading)], rows].concat() }
}

fn label(labels: &Labels, name: &str) -> String {
    labels.get(name).map(|value| clean(value)).unwrap_or_default()
}

fn health(is_healthy: bool) -> String {
    if is_healthy { paint(GREEN, "healthy") } else { paint(RED, "FAILING") }
}

fn bytes(amount: Option<u64>) -> String {
    amount.map_or_else(|| "unknown".to_owned(), |amount| HumanBytes(amount).to_string())
}

fn duration(seconds: Option<f64>) -> String {
    match seconds {
        None => "-".to_owned(),
        Some(seconds @ ..0.001) => format!("{:.0} µs", seconds * 1e6),
        Some(seconds @ ..1.0) => format!("{:.1} ms", seconds * 1e3),
        Some(seconds) => format!("{seconds:.1} s"),
    }
}
