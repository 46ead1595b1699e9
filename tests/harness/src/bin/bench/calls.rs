//! The rounds of calls, and what they come to.

use std::{fmt, path::Path};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    Options,
    caller::Caller,
    figures::{Spread, cell, table},
    load::{self, Sample},
    primitives::{self, Primitives},
    rows::{BUSY, Case, Row, Server},
    servers::Servers,
    usage,
};

pub struct Calls {
    calls: u16,
    rows: Vec<Row>,
    rounds: Vec<Round>,
    at_start: Memory,
    after_load: Memory,
}

struct Round {
    samples: Vec<Sample>,
    primitives: Primitives,
}

/// Resident, in MiB.
#[derive(Serialize)]
struct Memory {
    ca2ad: f64,
    reference: f64,
}

/// One row over the rounds. A ratio says how many times better than the reference it was in the same round.
#[derive(Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub row: Row,
    /// The older name of a server and a case.
    subject: Option<&'static str>,
    pub cpu_us: Spread,
    gateway_cpu_us: Spread,
    /// The rest of `cpu_us`.
    daemon_cpu_us: Option<Spread>,
    generator_cpu_us: Spread,
    pub calls_per_second: Spread,
    pub p99_ms: Spread,
    pub cpu_ratio: Option<Spread>,
    pub rate_ratio: Option<Spread>,
    pub p99_ratio: Option<Spread>,
    pub shipped_rate_ratio: Option<Spread>,
    pub shipped_p99_ratio: Option<Spread>,
    pub primitives_us: Option<Spread>,
    /// `cpu_us` over `primitives_us`, so lower is better.
    pub over_primitives: Option<Spread>,
}

pub async fn measure(options: &Options, disk: &Path, rows: Vec<Row>) -> Result<Calls> {
    let (caller, calls) = (Caller::new()?, usize::from(options.calls));
    let mut servers = Servers::start(disk, caller.root(), options.reference_backlog, &rows).await?;
    let at_start = resident(&mut servers).await?;
    for &row in rows.iter().filter(|row| row.clients == rows[rows.len() - 1].clients) {
        let warmed = load::warm_up(&servers.target(row), &caller, row, row.share_of(calls).div_ceil(10)).await;
        warmed.with_context(|| format!("warming up: {row}"))?;
    }

    let (mut rounds, mut order) = (Vec::new(), rows.clone());
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        let mut samples = Vec::new();
        for &row in &order {
            let (target, calls) = (servers.target(row), row.share_of(calls));
            let sample = load::measure(&target, &caller, row, calls, options.perf.as_deref()).await;
            samples.push(sample.with_context(|| row.to_string())?);
        }
        rounds.push(Round { samples, primitives: primitives::measure(&caller, calls.min(2000) / 5)? });
        // So that a drift in the machine's speed favours neither of two neighbours.
        order.reverse();
    }
    Ok(Calls { calls: options.calls, rows, rounds, at_start, after_load: resident(&mut servers).await? })
}

async fn resident(servers: &mut Servers) -> Result<Memory> {
    let pids = [Server::Daemon, Server::Reference]
        .map(|server| servers.target(Row { server, case: Case::Usual, clients: 1 }).pids[0]);
    usage::settled_cpu(&pids).await?;
    Ok(Memory { ca2ad: usage::resident_mib(pids[0])?, reference: usage::resident_mib(pids[1])? })
}

impl Calls {
    /// `None` if the row was not measured.
    pub fn figures(&self, row: Row) -> Option<Figures> {
        let own =
            |figure: fn(&Sample) -> f64| Spread::of_any(self.rounds.iter().filter_map(|it| it.of(row)).map(figure));
        let against = |server, ratio: fn(&Sample, &Sample) -> f64| {
            let baseline = Row { server, ..row.baseline() };
            Spread::of_any(self.rounds.iter().filter_map(|round| Some(ratio(round.of(row)?, round.of(baseline)?))))
        };
        let rate = |server| against(server, |own, theirs| own.calls_per_second / theirs.calls_per_second);
        let p99 = |server| against(server, |own, theirs| theirs.p99_ms / own.p99_ms);
        let floors = || self.rounds.iter().filter_map(|round| round.of(row).zip(round.primitives_us(row)));
        Some(Figures {
            row,
            subject: match (row.server, row.case) {
                (Server::Reference, Case::Usual) => Some("reference"),
                (Server::Daemon, Case::Usual) => Some("same_format"),
                (Server::Daemon, Case::NewChain) => Some("new_chain"),
                (Server::Daemon, Case::Extension) => Some("extension"),
                _ => None,
            },
            cpu_us: own(|it| it.cpu_us)?,
            gateway_cpu_us: own(|it| it.gateway_cpu_us)?,
            daemon_cpu_us: own(|it| it.cpu_us - it.gateway_cpu_us).filter(|_| row.server.is_ours()),
            generator_cpu_us: own(|it| it.generator_cpu_us)?,
            calls_per_second: own(|it| it.calls_per_second)?,
            p99_ms: own(|it| it.p99_ms)?,
            cpu_ratio: against(Server::Reference, |own, theirs| theirs.cpu_us / own.cpu_us),
            rate_ratio: rate(Server::Reference),
            p99_ratio: p99(Server::Reference),
            shipped_rate_ratio: rate(Server::ShippedReference),
            shipped_p99_ratio: p99(Server::ShippedReference),
            primitives_us: Spread::of_any(floors().map(|(_, floor)| floor)),
            over_primitives: Spread::of_any(floors().map(|(own, floor)| own.cpu_us / floor)),
        })
    }

    pub fn all(&self) -> Vec<Figures> {
        self.rows.iter().filter_map(|&row| self.figures(row)).collect()
    }

    pub fn to_json(&self) -> Map<String, Value> {
        let all = self.all();
        let medians = |case, figure: fn(&Figures) -> Option<Spread>| {
            let of_daemon = all.iter().filter(move |it| (it.row.server, it.row.case) == (Server::Daemon, case));
            of_daemon.filter_map(move |it| Some((it.row.clients, figure(it)?.median)))
        };
        let least = |case| medians(case, |it| it.cpu_ratio).map(|(_, ratio)| ratio).reduce(f64::min);
        let by_clients = |case, figure| Value::from_iter(medians(case, figure).map(|(n, it)| (n.to_string(), it)));
        let busy = self.figures(Row { server: Server::Gateway, case: Case::Usual, clients: BUSY });
        let busy = |figure: fn(&Figures) -> Option<Spread>| Some(figure(busy.as_ref()?)?.median);
        let members = [
            ("cpu_ratio", json!(least(Case::Usual))),
            ("rate_ratio", json!(busy(|it| it.rate_ratio))),
            ("p99_ratio", json!(busy(|it| it.p99_ratio))),
            ("shipped_rate_ratio", json!(busy(|it| it.shipped_rate_ratio))),
            ("shipped_p99_ratio", json!(busy(|it| it.shipped_p99_ratio))),
            ("new_chain_cpu_ratio", json!(least(Case::NewChain))),
            ("extension_cpu_ratio", json!(least(Case::Extension))),
            ("cpu_ratio_by_clients", by_clients(Case::Usual, |it| it.cpu_ratio)),
            ("new_chain_cpu_ratio_by_clients", by_clients(Case::NewChain, |it| it.cpu_ratio)),
            ("over_primitives_by_clients", by_clients(Case::Usual, |it| it.over_primitives)),
            ("idle_mib", json!(self.at_start)),
            ("idle_after_load_mib", json!(self.after_load)),
            ("calls", json!(self.calls)),
            ("rounds", json!(self.rounds.len())),
            ("rows", json!(all)),
        ];
        members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

impl Round {
    fn of(&self, row: Row) -> Option<&Sample> {
        self.samples.iter().find(|sample| sample.row == row)
    }

    fn primitives_us(&self, row: Row) -> Option<f64> {
        match (row.server, row.case) {
            (Server::Daemon, Case::Usual) => Some(self.primitives.repeated_chain_us),
            (Server::Daemon, Case::NewChain) => Some(self.primitives.new_chain_us),
            _ => None,
        }
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.all();
        writeln!(f, "Median (least–most) of {} rounds. CPU is in µs a call.\n", self.rounds.len())?;

        let by_case = all.iter().filter(|it| it.row.server == Server::Daemon).map(|it| {
            let reference = self.figures(it.row.baseline()).map(|it| it.cpu_us);
            let cpu = [cell(reference, 0), it.cpu_us.text(0), cell(it.cpu_ratio, 1), cell(it.primitives_us, 0)];
            it.cells(it.row.case, cpu.into_iter().chain([it.calls_per_second.text(0)]))
        });
        let head = ["Call", "Clients", "Reference's CPU", "Daemon's CPU", "Times less", "Primitives", "Calls a second"];
        table(f, &head, by_case)?;

        let over_http =
            all.iter().filter(|it| it.row.case == Case::Usual && it.row.server != Server::Daemon).map(|it| {
                let cpu = match it.daemon_cpu_us {
                    Some(daemon) => format!("{} and {}", it.gateway_cpu_us.text(0), daemon.text(0)),
                    None => it.cpu_us.text(0),
                };
                it.cells(
                    it.row.server,
                    [it.calls_per_second.text(0), it.p99_ms.text(1), cpu, it.generator_cpu_us.text(0)],
                )
            });
        table(f, &["Over HTTP", "Clients", "Calls a second", "p99 ms", "CPU", "Generator's CPU"], over_http)?;

        let Self { at_start, after_load, .. } = self;
        writeln!(
            f,
            "Idle, the daemon holds {:.0} MiB after its start and {:.0} MiB after all these calls. The reference holds {:.0} and {:.0}.\n",
            at_start.ca2ad, after_load.ca2ad, at_start.reference, after_load.reference
        )
    }
}

impl Figures {
    fn cells(&self, name: impl ToString, figures: impl IntoIterator<Item = String>) -> Vec<String> {
        [name.to_string(), self.row.clients.to_string()].into_iter().chain(figures).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_pair_the_rounds_take_the_worse_load_and_rate_the_gateway() {
        let rows = Row::all(&[1, BUSY]);
        let round = |(slowdown, ours): (f64, f64)| {
            let sample = |&row: &Row| {
                let cost = match (row.server, row.case) {
                    (Server::Reference, _) => 2000.0,
                    (Server::ShippedReference, _) => 4000.0,
                    (Server::Gateway, _) => 250.0,
                    (_, Case::Usual) if row.clients == 1 => 2.0 * ours,
                    (_, Case::Usual) => ours,
                    (_, Case::NewChain) => 500.0,
                    _ => 1000.0,
                };
                let cpu_us = slowdown * cost;
                let (calls_per_second, p99_ms) = (6000.0 / cpu_us, cpu_us * cpu_us);
                Sample { row, cpu_us, gateway_cpu_us: 0.0, generator_cpu_us: 0.0, calls_per_second, p99_ms }
            };
            let primitives = Primitives { repeated_chain_us: slowdown * 100.0, new_chain_us: 1.0 };
            Round { samples: rows.iter().map(sample).collect(), primitives }
        };
        let rounds = [(1.0, 100.0), (3.0, 200.0), (2.0, 400.0)].map(round).into();
        let [at_start, after_load] = [(); 2].map(|()| Memory { ca2ad: 1.0, reference: 2.0 });
        let found = Calls { calls: 100, rows, rounds, at_start, after_load }.to_json();
        let names =
            ["cpu_ratio", "rate_ratio", "p99_ratio", "shipped_p99_ratio", "new_chain_cpu_ratio", "extension_cpu_ratio"];
        assert_eq!(names.map(|name| found[name].as_f64()), [5.0, 8.0, 64.0, 256.0, 4.0, 2.0].map(Some));
        assert_eq!(found["cpu_ratio_by_clients"], json!({"1": 5.0, "64": 10.0}));
        assert_eq!(found["over_primitives_by_clients"], json!({"1": 4.0, "64": 2.0}));
    }
}
