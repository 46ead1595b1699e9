//! Whether a process's memory stays flat.

use std::fs;

use anyhow::{Context, Result};

/// A ledger's tree and index grow with it, and an allocator keeps some of what was freed.
const ALLOWED_PART: f64 = 0.1;
const ALLOWED_MIB: f64 = 4.0;

/// Samples at even intervals of one run of a process, in MiB.
#[derive(Default)]
pub struct Series(Vec<f64>);

impl Series {
    /// Only anonymous memory, since the kernel takes the program's own pages back as it likes.
    pub fn sample(&mut self, pid: u32) -> Result<()> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        self.0.push(kib.with_context(|| format!("process {pid} has ended"))?.trim().parse::<f64>()? / 1024.0);
        Ok(())
    }

    /// Compares the medians of the second fifth and the last. The first is for caches to fill.
    pub fn judge(&self, name: &str) -> Option<String> {
        let median = |fifth: usize| {
            let mut samples = self.0[self.0.len() * fifth / 5..self.0.len() * (fifth + 1) / 5].to_vec();
            samples.sort_by(f64::total_cmp);
            samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
        };
        let medians = [0, 1, 2, 3, 4].map(median);
        let peak = self.0.iter().copied().fold(0.0, f64::max);
        println!("{name}: MiB in each fifth {medians:.1?}, peak {peak:.1}");
        let [_, early, _, _, late] = medians;
        let is_flat = late <= early * (1.0 + ALLOWED_PART) + ALLOWED_MIB;
        (!is_flat).then(|| format!("the memory of the {name} grew from {early:.1} to {late:.1} MiB"))
    }
}
