//! The tables and the JSON.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{CLIENTS, caller::Subject, load::Sample};

pub struct Report {
    pub calls: u16,
    /// In the order of their rounds.
    pub samples: Vec<Sample>,
    pub at_start: Memory,
    pub after_load: Memory,
}

/// Resident, in MiB.
#[derive(Serialize)]
pub struct Memory {
    pub ca2ad: f64,
    pub reference: f64,
}

/// One subject at one load. A ratio says how many times better than the reference it was in the same round.
#[derive(Serialize)]
struct Row {
    subject: Subject,
    clients: usize,
    cpu_us: Spread,
    generator_cpu_us: Spread,
    calls_per_second: Spread,
    p99_ms: Spread,
    cpu_ratio: Spread,
    rate_ratio: Spread,
    p99_ratio: Spread,
}

/// Over the rounds.
#[derive(Serialize)]
pub struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Report {
    pub fn to_json(&self) -> Value {
        let busiest = self.row(Subject::SameFormat, CLIENTS[CLIENTS.len() - 1]);
        json!({
            "cpu_ratio": self.least_cpu_ratio(Subject::SameFormat),
            "rate_ratio": busiest.rate_ratio.median,
            "p99_ratio": busiest.p99_ratio.median,
            "new_chain_cpu_ratio": self.least_cpu_ratio(Subject::NewChain),
            "extension_cpu_ratio": self.least_cpu_ratio(Subject::Extension),
            "idle_mib": self.at_start,
            "idle_after_load_mib": self.after_load,
            "calls": self.calls,
            "rounds": self.rounds(),
            "rows": self.rows(),
        })
    }

    fn least_cpu_ratio(&self, subject: Subject) -> f64 {
        CLIENTS.map(|clients| self.row(subject, clients).cpu_ratio.median).into_iter().fold(f64::INFINITY, f64::min)
    }

    fn rounds(&self) -> usize {
        self.samples.len() / (CLIENTS.len() * Subject::ALL.len())
    }

    fn rows(&self) -> Vec<Row> {
        CLIENTS.into_iter().flat_map(|clients| Subject::ALL.map(|subject| self.row(subject, clients))).collect()
    }

    fn row(&self, subject: Subject, clients: usize) -> Row {
        let rounds = |of| self.samples.iter().filter(move |sample| (sample.subject, sample.clients) == (of, clients));
        let spread = |figure: fn(&Sample, &Sample) -> f64| {
            Spread::of(rounds(subject).zip(rounds(Subject::Reference)).map(|(own, reference)| figure(own, reference)))
        };
        Row {
            subject,
            clients,
            cpu_us: spread(|own, _| own.cpu_us),
            generator_cpu_us: spread(|own, _| own.generator_cpu_us),
            calls_per_second: spread(|own, _| own.calls_per_second),
            p99_ms: spread(|own, _| own.p99_ms),
            cpu_ratio: spread(|own, reference| reference.cpu_us / own.cpu_us),
            rate_ratio: spread(|own, reference| own.calls_per_second / reference.calls_per_second),
            p99_ratio: spread(|own, reference| reference.p99_ms / own.p99_ms),
        }
    }
}

/// Markdown, for docs/benchmark.md.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        writeln!(f, "Median (least–most) of {} rounds of {} calls.\n", self.rounds(), self.calls)?;

        let figures = rows.iter().map(|row| {
            row.cells([
                row.cpu_us.text(0),
                row.calls_per_second.text(0),
                row.p99_ms.text(1),
                row.generator_cpu_us.text(0),
            ])
        });
        table(f, &["Server", "Clients", "CPU µs a call", "Calls a second", "p99 ms", "Generator's CPU µs"], figures)?;

        let ours = rows.iter().filter(|row| row.subject != Subject::Reference);
        let ratios = ours.map(|row| row.cells([&row.cpu_ratio, &row.rate_ratio, &row.p99_ratio].map(|it| it.text(1))));
        table(f, &["Times better", "Clients", "CPU", "Rate", "p99"], ratios)?;

        let memory = [("after start", &self.at_start), ("after the load", &self.after_load)]
            .map(|(when, mib)| vec![when.to_owned(), format!("{:.1}", mib.ca2ad), format!("{:.1}", mib.reference)]);
        table(f, &["Idle, resident MiB", "ca2ad", "reference"], memory.into_iter())
    }
}

pub fn table(f: &mut fmt::Formatter<'_>, head: &[&str], body: impl Iterator<Item = Vec<String>>) -> fmt::Result {
    let mut lines = vec![head.iter().map(ToString::to_string).collect()];
    lines.extend(body);
    let widths: Vec<_> = (0..head.len())
        .map(|column| lines.iter().map(|line| line[column].chars().count()).fold(0, usize::max))
        .collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for line in lines {
        line.iter().zip(&widths).try_for_each(|(cell, &width)| write!(f, "| {cell:width$} "))?;
        writeln!(f, "|")?;
    }
    writeln!(f)
}

impl Row {
    fn cells(&self, figures: impl IntoIterator<Item = String>) -> Vec<String> {
        [self.subject.to_string(), self.clients.to_string()].into_iter().chain(figures).collect()
    }
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = values.collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Self { median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), min: sorted[0], max: sorted[last] }
    }

    pub fn text(&self, decimals: usize) -> String {
        let Self { median, min, max } = self;
        format!("{median:.decimals$} ({min:.decimals$}–{max:.decimals$})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_pair_the_rounds_and_the_headline_takes_the_worse_load() {
        let mut samples = Vec::new();
        for (slowdown, ours) in [(1.0, 100.0), (3.0, 200.0), (2.0, 400.0)] {
            for clients in CLIENTS {
                samples.extend(Subject::ALL.map(|subject| {
                    let cost = slowdown
                        * match subject {
                            Subject::Reference => 2000.0,
                            Subject::SameFormat if clients == 1 => 2.0 * ours,
                            Subject::SameFormat => ours,
                            Subject::NewChain => 500.0,
                            Subject::Extension => 1000.0,
                        };
                    let (calls_per_second, p99_ms) = (6000.0 / cost, cost * cost);
                    Sample { subject, clients, cpu_us: cost, generator_cpu_us: 0.0, calls_per_second, p99_ms }
                }));
            }
        }
        let [at_start, after_load] = [(); 2].map(|()| Memory { ca2ad: 1.0, reference: 2.0 });
        let found = Report { calls: 100, samples, at_start, after_load }.to_json();
        let names = ["cpu_ratio", "rate_ratio", "p99_ratio", "new_chain_cpu_ratio", "extension_cpu_ratio", "rounds"];
        assert_eq!(names.map(|name| found[name].as_f64()), [5.0, 10.0, 100.0, 4.0, 2.0, 3.0].map(Some));
    }
}
