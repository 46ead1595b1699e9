//! One answer to a scrape, in Prometheus's text format.

use std::{fmt, fs, sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::{Metric, Registry},
};
use rustix::time::{ClockId, clock_gettime};

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Default)]
pub struct Exposition(Registry);

impl Exposition {
    /// A counter's name gets `_total`.
    pub(super) fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.0.register(name, help, metric);
    }

    /// What is unknown or does not apply is left out, since 0 would be read as a value.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<u64>>) {
        if let Some(value) = value.into() {
            self.add(name, help, ConstGauge::new(value as f64));
        }
    }

    pub fn gauges<const N: usize>(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels<N>, u64)>) {
        let family = Family::<Labels<N>, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in all {
            family.get_or_create(&labels).set(value as f64);
        }
        self.add(name, help, family);
    }

    pub fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels<N>, u64)>,
    ) {
        let family = Family::<Labels<N>, Counter>::default();
        for (labels, value) in all {
            family.get_or_create(&labels).inc_by(value);
        }
        self.add(name, help, family);
    }

    /// Under the names that every Prometheus client gives them. An image has no other way to show them.
    pub fn process(&mut self, started_at: u64) {
        let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        self.add("process_cpu_seconds", "User and system time", ConstCounter::new(cpu.as_secs_f64()));
        self.gauge("process_resident_memory_bytes", "Resident memory", resident_bytes());
        self.gauge("process_start_time_seconds", "When this run began", started_at);
    }
}

impl fmt::Display for Exposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        prometheus_text::encode(f, &self.0)
    }
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    kib.trim().parse::<u64>().ok()?.checked_mul(1024)
}
