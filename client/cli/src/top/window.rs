//! What happened between two readings.

use std::time::Duration;

use serde::Serialize;

use crate::metrics::samples::{Labels, Sample, Samples};

const START: &str = "process_start_time_seconds";
pub const CLOCK: &str = "ca2ad_clock_timestamp_seconds";

pub struct Window<'a> {
    /// Absent if the window is the daemon's whole run.
    earlier: Option<&'a Samples>,
    pub now: &'a Samples,
    pub seconds: f64,
}

/// A histogram's observations in the window. The last three are absent if there were none.
#[derive(Serialize)]
pub struct Spread {
    pub per_second: f64,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
}

impl<'a> Window<'a> {
    /// `earlier` comes with its age, and counts only if it is of the same run.
    pub fn new(earlier: Option<(Duration, &'a Samples)>, now: &'a Samples) -> Self {
        match earlier.filter(|(_, earlier)| is_same_run(earlier, now)) {
            Some((age, earlier)) => Self { earlier: Some(earlier), now, seconds: age.as_secs_f64() },
            None => Self { earlier: None, now, seconds: uptime(now).max(1.0) },
        }
    }

    pub fn is_whole_run(&self) -> bool {
        self.earlier.is_none()
    }

    pub fn rate(&self, counter: &Sample) -> f64 {
        self.increase(counter) / self.seconds
    }

    pub fn spread(&self, histogram: &str, labels: &Labels) -> Spread {
        let increases = |suffix: &str| -> Vec<_> {
            let name = format!("{histogram}{suffix}");
            let is_wanted = |sample: &&Sample| labels.iter().all(|(name, value)| sample.label(name) == value);
            let bound = |sample: &Sample| sample.label("le").parse().unwrap_or(f64::INFINITY);
            self.now.named(&name).filter(is_wanted).map(|sample| (bound(sample), self.increase(sample))).collect()
        };
        let total = |suffix| increases(suffix).first().map_or(0.0, |&(_, increase)| increase);
        let (count, mut buckets) = (total("_count"), increases("_bucket"));
        buckets.sort_by(|one, other| one.0.total_cmp(&other.0));
        Spread {
            per_second: count / self.seconds,
            mean: (count > 0.0).then(|| total("_sum") / count),
            p50: quantile(0.5, &buckets),
            p99: quantile(0.99, &buckets),
        }
    }

    fn increase(&self, counter: &Sample) -> f64 {
        counter.value - self.earlier.and_then(|earlier| earlier.value_of(counter)).unwrap_or(0.0)
    }
}

pub fn uptime(samples: &Samples) -> f64 {
    samples.value(CLOCK).zip(samples.value(START)).map_or(0.0, |(now, start)| (now - start).max(0.0))
}

/// Two runs can start within one second, but then some counter has most likely fallen.
fn is_same_run(earlier: &Samples, now: &Samples) -> bool {
    let is_counter = |sample: &&Sample| ["_total", "_bucket"].iter().any(|suffix| sample.name.ends_with(suffix));
    let has_not_fallen = |sample: &Sample| now.value_of(sample).is_some_and(|value| value >= sample.value);
    earlier.value(START) == now.value(START) && earlier.all().filter(is_counter).all(has_not_fallen)
}

/// As PromQL's `histogram_quantile`: linear within a bucket, and at most the last finite bound.
fn quantile(share: f64, buckets: &[(f64, f64)]) -> Option<f64> {
    let rank = share * buckets.last().map(|&(_, count)| count).filter(|&count| count > 0.0)?;
    let at = buckets.iter().position(|&(_, count)| count >= rank)?;
    let ((low, below), (high, within)) = (at.checked_sub(1).map_or((0.0, 0.0), |before| buckets[before]), buckets[at]);
    Some(if high.is_finite() { low + (high - low) * (rank - below) / (within - below) } else { low })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(start: u64, [fast, slow, all]: [u64; 3]) -> Samples {
        let text = format!(
            "{START} {start}\n{CLOCK} 110\nh_count {all}\nh_sum {all}\n\
             h_bucket{{le=\"2.0\"}} {fast}\nh_bucket{{le=\"10.0\"}} {slow}\nh_bucket{{le=\"+Inf\"}} {all}\n"
        );
        Samples::parse(&text).unwrap()
    }

    fn spread(earlier: &Samples, now: &Samples) -> (f64, Option<f64>, Option<f64>) {
        let spread = Window::new(Some((Duration::from_secs(2), earlier)), now).spread("h", &Labels::new());
        (spread.per_second, spread.p50, spread.p99)
    }

    #[test]
    fn quantiles_are_of_the_window_alone() {
        let earlier = reading(100, [1000; 3]);
        assert_eq!(spread(&earlier, &reading(100, [1025, 1075, 1100])), (50.0, Some(6.0), Some(10.0)));
        assert_eq!(spread(&earlier, &earlier), (0.0, None, None));
    }

    #[test]
    fn after_a_restart_the_window_is_the_new_run() {
        let now = reading(100, [100; 3]);
        for earlier in [reading(90, [50; 3]), reading(100, [500; 3])] {
            assert_eq!(spread(&earlier, &now), (10.0, Some(1.0), Some(1.98)));
        }
    }
}
