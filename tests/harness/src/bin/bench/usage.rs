//! What the kernel says that a process has used.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use nix::{time::clock_getcpuclockid, unistd::Pid};
use tokio::time::sleep;

/// A process is idle once it takes less than [`IDLE_CPU`] in this time. What a server puts off, it starts sooner.
const QUIET: Duration = Duration::from_millis(60);
const IDLE_CPU: Duration = Duration::from_micros(500);

/// User and system time of all threads, those that have ended included, to the nanosecond.
pub fn cpu(pid: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(pid.try_into()?))?.now()?.into())
}

/// [`cpu`] of each once it has stopped rising, so that work put off until after the answers is counted.
pub async fn settled_cpu(pids: &[u32]) -> Result<Vec<Duration>> {
    let each = || pids.iter().copied().map(cpu).collect::<Result<Vec<_>>>();
    for _ in 0..2000 {
        let before = each()?;
        sleep(QUIET).await;
        let after = each()?;
        if before.iter().zip(&after).all(|(before, after)| *after < *before + IDLE_CPU) {
            return Ok(after);
        }
    }
    bail!("one of the processes {pids:?} is still busy two minutes after its last request")
}

pub fn microseconds_each(time: Duration, count: usize) -> f64 {
    time.as_secs_f64() * 1e6 / count as f64
}

pub fn resident_mib(pid: u32) -> Result<f64> {
    mib(pid, "VmRSS:")
}

pub fn peak_mib(pid: u32) -> Result<f64> {
    mib(pid, "VmHWM:")
}

fn mib(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.with_context(|| format!("status has no {field}"))?.trim().parse::<f64>()? / 1024.0)
}

pub fn is_in_memory(folder: &Path) -> Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    let found = rustix::fs::statfs(folder).with_context(|| format!("cannot use {}", folder.display()))?;
    Ok(matches!(found.f_type as u32, TMPFS | RAMFS))
}
