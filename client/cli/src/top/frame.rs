//! All that one screen shows. `--json` prints this.

use serde::Serialize;

use super::window::{self, Spread, Window};
use crate::metrics::samples::Labels;

#[derive(Serialize)]
pub struct Frame {
    pub version: String,
    pub assurance: String,
    /// The daemon's.
    pub now: u64,
    pub uptime_seconds: u64,
    /// What rates and quantiles are over.
    pub window_seconds: f64,
    pub since_start: bool,
    pub cpu_cores: f64,
    pub memory_bytes: Option<u64>,
    pub warnings: u64,
    pub decisions: Vec<Count>,
    pub calls: Vec<Count>,
    pub rpcs: Vec<Rpc>,
    pub failures: Vec<Count>,
    pub limit_refusals: Vec<Count>,
    pub ledger: Ledger,
    /// Absent in software mode.
    pub reports: Option<Reports>,
    pub chain_expiries: Vec<Moment>,
    pub collateral_expires_at: Option<u64>,
    pub forks: Vec<Moment>,
}

#[derive(Serialize)]
pub struct Count {
    #[serde(flatten)]
    pub labels: Labels,
    pub per_second: f64,
    /// In this run.
    pub total: u64,
}

#[derive(Serialize)]
pub struct Rpc {
    pub rpc: String,
    pub total: u64,
    pub seconds: Spread,
}

#[derive(Serialize)]
pub struct Ledger {
    pub healthy: bool,
    pub entries: u64,
    pub size_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub queued_bytes: u64,
    pub sync_seconds: Spread,
    pub entries_per_sync: Option<f64>,
}

#[derive(Serialize)]
pub struct Reports {
    pub healthy: bool,
    pub queued: u64,
    pub ended: Vec<Count>,
}

#[derive(Serialize)]
pub struct Moment {
    #[serde(flatten)]
    pub labels: Labels,
    pub at: u64,
}

impl Frame {
    pub fn of(window: &Window) -> Self {
        let now = window.now;
        let known = |name| now.value(name).map(|value| value as u64);
        let whole = |name| known(name).unwrap_or(0);
        let info = |label| now.named("ca2ad_info").map(|info| info.label(label)).collect();
        let counts = |name| -> Vec<Count> {
            let counters = now.named(name);
            counters
                .map(|one| Count { labels: one.labels.clone(), per_second: window.rate(one), total: one.value as u64 })
                .collect()
        };
        let moments =
            |name| now.named(name).map(|one| Moment { labels: one.labels.clone(), at: one.value as u64 }).collect();
        let rpcs = now.named("ca2ad_rpc_duration_seconds_count").map(|count| Rpc {
            rpc: count.label("rpc").to_owned(),
            total: count.value as u64,
            seconds: window.spread("ca2ad_rpc_duration_seconds", &count.labels),
        });
        Self {
            version: info("version"),
            assurance: info("assurance"),
            now: whole(window::CLOCK),
            uptime_seconds: window::uptime(now) as u64,
            window_seconds: window.seconds,
            since_start: window.is_whole_run(),
            cpu_cores: now.named("process_cpu_seconds_total").map(|cpu| window.rate(cpu)).sum(),
            memory_bytes: known("process_resident_memory_bytes"),
            warnings: whole("ca2ad_warnings"),
            decisions: counts("ca2ad_decisions_total"),
            calls: counts("ca2ad_calls_total"),
            rpcs: rpcs.collect(),
            failures: counts("ca2ad_rpc_failures_total"),
            limit_refusals: counts("ca2ad_limit_refusals_total").into_iter().filter(|count| count.total > 0).collect(),
            ledger: Ledger {
                healthy: whole("ca2ad_ledger_healthy") == 1,
                entries: whole("ca2ad_ledger_entries"),
                size_bytes: known("ca2ad_ledger_size_bytes"),
                free_bytes: known("ca2ad_ledger_free_bytes"),
                queued_bytes: whole("ca2ad_ledger_queued_bytes"),
                sync_seconds: window.spread("ca2ad_ledger_sync_duration_seconds", &Labels::new()),
                entries_per_sync: window.spread("ca2ad_ledger_group_entries", &Labels::new()).mean,
            },
            reports: known("ca2ad_reports_healthy").map(|healthy| Reports {
                healthy: healthy == 1,
                queued: whole("ca2ad_reports_queued"),
                ended: counts("ca2ad_reports_total"),
            }),
            chain_expiries: moments("ca2ad_chain_expiry_timestamp_seconds"),
            collateral_expires_at: known("ca2ad_collateral_expiry_timestamp_seconds"),
            forks: moments("ca2ad_fork_timestamp_seconds"),
        }
    }
}
