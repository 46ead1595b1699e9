//! A daemon with a large ledger, beside one with a tenth of it and beside the reference's start.

use std::{
    fmt,
    fs::{self, File},
    io,
    net::TcpStream,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ca2ad_api::v1::{EntryFilter, GetEntryRequest, get_entry_request::Selector};
use ca2ad_tests::{Client, Process, wait_for};
use serde::Serialize;
use tokio::time::sleep;

use crate::{
    caller::Caller,
    connection::{Address, Http, failed},
    figures::{Spread, table},
    filler::{self, Known},
    load,
    rows::{BUSY, Case, Row, Server},
    servers::{Daemon, SHIPPED_BACKLOG, Target, reference_command},
    targets::{Bound, Targets},
    usage,
};

const CATCHING_UP: Duration = Duration::from_secs(600);
const WORK: [Work; 4] = [Work::Call(Case::Usual), Work::Call(Case::NewChain), Work::FindHash, Work::FindCall];

#[derive(Serialize)]
pub struct Scale {
    entries: u64,
    costs: Vec<Cost>,
    /// The most that the large daemon held in any of its runs.
    peak_mib: f64,
    /// From starting the process to its first admitted call.
    reference_start_ms: Spread,
    after_stop: Restart,
    after_kill: Restart,
    /// The start that follows the ledger's writing, which finds the most to recover.
    first_start_ms: f64,
    /// From that start to its first look-up.
    first_look_up_ms: f64,
}

/// The daemon's CPU for one piece of work.
#[derive(Serialize)]
struct Cost {
    work: String,
    small_us: Spread,
    large_us: Spread,
    ratio: Spread,
}

#[derive(Serialize)]
struct Restart {
    ms: Spread,
    over_reference: Spread,
}

#[derive(Clone, Copy)]
enum Work {
    Call(Case),
    FindHash,
    FindCall,
}

struct Side {
    daemon: Daemon,
    known: Vec<Known>,
    looked_up: usize,
    peak_mib: f64,
}

pub async fn measure(disk: &Path, entries: u64, rounds: u16, calls: usize) -> Result<Scale> {
    eprintln!("writing a ledger of {entries} entries");
    let caller = Caller::new()?;
    let mut sides = [Side::new(disk, &caller, entries / 10).await?, Side::new(disk, &caller, entries).await?];
    sides[0].start(&caller).await?;
    let began = Instant::now();
    let first_start_ms = sides[1].start(&caller).await?;
    // On a busy machine the filler outruns the index, which then catches up.
    while let Err(cause) = sides[1].find(Work::FindHash, 1).await {
        ensure!(cause.to_string().contains("being rebuilt") && began.elapsed() < CATCHING_UP, cause);
        sleep(Duration::from_secs(1)).await;
    }
    let first_look_up_ms = milliseconds(began.elapsed());

    let mut costs = Vec::new();
    for work in WORK {
        let mut pairs = Vec::new();
        // The first turn warms up. Many short turns even out a noisy machine better than a few long ones.
        for turn in 0..=2 * usize::from(rounds) {
            let mut pair = [0.0; 2];
            for side in [turn % 2, 1 - turn % 2] {
                pair[side] = sides[side].cpu_us(&caller, work, calls / 4).await.with_context(|| work.to_string())?;
            }
            pairs.push(pair);
        }
        let spread = |figure: fn(&[f64; 2]) -> f64| Spread::of(pairs[1..].iter().map(figure));
        let (small_us, large_us, ratio) = (spread(|it| it[0]), spread(|it| it[1]), spread(|it| it[1] / it[0]));
        costs.push(Cost { work: work.to_string(), small_us, large_us, ratio });
    }

    let ([_, mut large], mut starts) = (sides, Vec::new());
    for _ in 0..rounds {
        // A kill leaves these for the start to read.
        large.cpu_us(&caller, Work::Call(Case::Usual), calls / 2).await?;
        large.note_peak()?;
        large.daemon.node.kill().await;
        let after_kill = large.start(&caller).await?;
        large.find(Work::FindCall, 1).await?;
        large.note_peak()?;
        large.daemon.node.stop().await;
        let reference = start_reference(&large.daemon, &caller).await?;
        starts.push([reference, large.start(&caller).await?, after_kill]);
    }
    let restart = |at: usize| Restart {
        ms: Spread::of(starts.iter().map(|it| it[at])),
        over_reference: Spread::of(starts.iter().map(|it| it[at] / it[0])),
    };
    Ok(Scale {
        entries,
        costs,
        peak_mib: large.peak_mib,
        reference_start_ms: restart(0).ms,
        after_stop: restart(1),
        after_kill: restart(2),
        first_start_ms,
        first_look_up_ms,
    })
}

impl Side {
    /// Its daemon is stopped.
    async fn new(disk: &Path, caller: &Caller, entries: u64) -> Result<Self> {
        let mut side =
            Self { daemon: Daemon::new(disk, caller.root())?, known: Vec::new(), looked_up: 0, peak_mib: 0.0 };
        side.start(caller).await?;
        side.daemon.node.stop().await;
        // The store blocks, which the runtime's own thread may not.
        let filled = thread::scope(|scope| scope.spawn(|| filler::fill(&side.daemon.node, entries)).join());
        side.known = filled.expect("the filler does not panic")?;
        Ok(side)
    }

    /// Milliseconds until a call has been admitted.
    async fn start(&mut self, caller: &Caller) -> Result<f64> {
        let began = Instant::now();
        self.daemon.node.start().await;
        load::warm_up(&self.daemon.target(Case::Usual), caller, busy(Server::Daemon, Case::Usual), 1).await?;
        Ok(milliseconds(began.elapsed()))
    }

    async fn cpu_us(&mut self, caller: &Caller, work: Work, count: usize) -> Result<f64> {
        if let Work::Call(case) = work {
            let target = self.daemon.target(case);
            return Ok(load::measure(&target, caller, busy(Server::Daemon, case), count, None).await?.cpu_us);
        }
        // A kernel may drop idle pages. The large ledger would then be read from the disk, and the small one not.
        read_all(Path::new(self.daemon.node.config["state_dir"].as_str().context("there is no state folder")?))?;
        let pid = [self.daemon.node.process().id()];
        let before = usage::settled_cpu(&pid).await?[0];
        self.find(work, count).await?;
        Ok(usage::microseconds_each(usage::settled_cpu(&pid).await?[0] - before, count))
    }

    /// Looks up entries from all over the ledger, one after another.
    async fn find(&mut self, work: Work, count: usize) -> Result<()> {
        let client: Client = self.daemon.node.client("");
        for wanted in self.known.iter().cycle().skip(self.looked_up).take(count) {
            let found = match work {
                Work::FindHash => {
                    let selector = Some(Selector::Hash(wanted.hash.to_string()));
                    let request = GetEntryRequest { selector, ..Default::default() };
                    Vec::from_iter(client.get_entry(request).await.map_err(failed)?.entry)
                }
                _ => client.entries(EntryFilter { call_id: wanted.call_id.to_string(), ..Default::default() }).await,
            };
            ensure!(found.iter().map(|entry| entry.index).eq([wanted.index]), "entry {} was not found", wanted.index);
        }
        self.looked_up += count;
        Ok(())
    }

    fn note_peak(&mut self) -> Result<()> {
        self.peak_mib = self.peak_mib.max(usage::peak_mib(self.daemon.node.process().id())?);
        Ok(())
    }
}

/// Milliseconds until a call has been admitted.
async fn start_reference(daemon: &Daemon, caller: &Caller) -> Result<f64> {
    let (mut command, address) = reference_command(&daemon.node, caller.root(), SHIPPED_BACKLOG, Case::Usual.callee())?;
    let (began, mut process) = (Instant::now(), Process::spawn(&mut command));
    wait_for("the reference to listen", async || {
        (TcpStream::connect(address).is_ok() || !process.is_running()).then_some(())
    })
    .await;
    let address = Address::Http(Http { address, overflows: false });
    let target = Target { address, pids: Vec::new(), node: None, backend: None };
    load::warm_up(&target, caller, busy(Server::Reference, Case::Usual), 1).await.with_context(|| process.stderr())?;
    Ok(milliseconds(began.elapsed()))
}

/// Brings a folder into the page cache.
fn read_all(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let read = match path.is_dir() {
            true => read_all(&path),
            false => File::open(&path).and_then(|mut file| io::copy(&mut file, &mut io::sink())).map(drop),
        };
        // The daemon renames its temporary files.
        read.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })?;
    }
    Ok(())
}

fn busy(server: Server, case: Case) -> Row {
    Row { server, case, clients: BUSY }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Scale {
    pub fn judge(&self, targets: &mut Targets) {
        let entries = self.entries;
        for Cost { work, ratio, .. } in &self.costs {
            targets.add(
                format_args!("{work}: CPU at {entries} entries over that at a tenth"),
                Bound::AtMost(1.2),
                *ratio,
            );
        }
        targets.add("Peak MiB at that size", Bound::AtMost(200.0), Spread::of([self.peak_mib]));
        targets.add(
            "A restart at that size over the reference's start",
            Bound::AtMost(1.0),
            self.after_stop.over_reference,
        );
        targets.add("The same after a kill", Bound::AtMost(1.0), self.after_kill.over_reference);
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Call(Case::Usual) => "A call",
            Self::Call(_) => "A call with a new chain",
            Self::FindHash => "A look-up by hash",
            Self::FindCall => "A look-up by call id",
        })
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = [self.entries / 10, self.entries].map(|entries| format!("At {entries} entries"));
        let costs = self.costs.iter().map(|it| vec![it.work.clone(), it.small_us.text(0), it.large_us.text(0)]);
        table(f, &["Daemon's CPU, µs", &sizes[0], &sizes[1]], costs)?;
        let starts = [
            ("The reference", self.reference_start_ms.text(0)),
            ("The daemon, after a stop", self.after_stop.ms.text(0)),
            ("After a kill", self.after_kill.ms.text(0)),
            ("After the run that wrote the ledger", format!("{:.0}", self.first_start_ms)),
            ("The same, to the first look-up", format!("{:.0}", self.first_look_up_ms)),
        ];
        table(f, &["From a start to the first call", "ms"], starts.map(|(name, ms)| vec![name.to_owned(), ms]))
    }
}
