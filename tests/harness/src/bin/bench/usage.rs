//! What the kernel says that a process has used.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

/// `USER_HZ` is 100 on every architecture that Rust supports.
const TICK: Duration = Duration::from_millis(10);
/// Longer than the period of any background work in either server.
const QUIET: Duration = Duration::from_millis(1100);

/// User and system time of all threads, those that have ended included.
pub fn cpu(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The second field is the command in brackets. utime and stime are the 14th and 15th.
    let (_, from_third) = stat.rsplit_once(')').context("stat has no command")?;
    let ticks: Result<u32, _> = from_third.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum();
    Ok(TICK * ticks?)
}

/// [`cpu`] once it has stopped rising, so that work put off until after the answers is counted.
pub async fn settled_cpu(pid: u32) -> Result<Duration> {
    for _ in 0..120 {
        let before = cpu(pid)?;
        sleep(QUIET).await;
        if cpu(pid)? == before {
            return Ok(before);
        }
    }
    bail!("process {pid} is still busy two minutes after its last request")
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
