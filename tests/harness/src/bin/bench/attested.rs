//! Whole, mutually attested calls between two daemons whose reports take a second, beside the same calls in software.

use std::{
    fmt, fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ca2ad_api::v1::{AddCollateralRequest, Assurance, OfferRequest, PrepareCallRequest, ReleaseRequest};
use ca2ad_profile::crypto::random_id;
use ca2ad_tests::{Client, Node, Pair, Simulator, call, task};
use serde::Serialize;
use serde_json::json;
use tokio::task::JoinSet;

use crate::figures::{Spread, table};

const CLIENTS: usize = 64;
const STRANGERS: usize = 16;
/// Long enough that the limit's burst is small beside it.
const LEAST_FLOOD: Duration = Duration::from_secs(10);
/// The reports that the daemon may make at once, beyond its one a second.
const BURST: u64 = 4;

#[derive(Serialize)]
pub struct Attested {
    calls: usize,
    first_call_ms: f64,
    software_calls_per_second: Spread,
    calls_per_second: Spread,
    /// Attested over software, in the same round.
    rate_share: Spread,
    /// After boot, over all rounds.
    caller_reports: u64,
    callee_reports: u64,
    flood: Flood,
}

#[derive(Serialize)]
struct Flood {
    seconds: f64,
    handshakes: usize,
    reports: u64,
    calls_per_second: f64,
}

pub async fn measure(disk: &Path, rounds: u16, calls: usize) -> Result<Attested> {
    let state = tempfile::Builder::new().prefix("bench-").tempdir_in(disk)?;
    let guests = [Simulator::start("sev-snp --delay 1s").await, Simulator::start("tdx --delay 1s").await];
    let software = start(&state.path().join("software"), None).await?;
    let attested = start(&state.path().join("attested"), Some(&guests)).await?;
    let reports = || guests.each_ref().map(|guest| guest.counts().requests);
    let at_boot = reports();

    rate(&software, Assurance::Software, 1).await;
    let first_call_ms = 1e3 / rate(&attested, Assurance::Simulated, 1).await;
    let mut rates = Vec::new();
    for round in 0..rounds {
        let mut pair = [0.0; 2];
        for side in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
            let (nodes, assurance) = [(&software, Assurance::Software), (&attested, Assurance::Simulated)][side];
            pair[side] = rate(nodes, assurance, calls).await;
        }
        rates.push(pair);
    }
    let [caller_reports, callee_reports] = [0, 1].map(|side| reports()[side] - at_boot[side]);
    ensure!(caller_reports.max(callee_reports) <= 2, "the calls took {caller_reports} and {callee_reports} reports");

    Ok(Attested {
        calls: calls * usize::from(rounds) + 1,
        first_call_ms,
        software_calls_per_second: Spread::of(rates.iter().map(|[software, _]| *software)),
        calls_per_second: Spread::of(rates.iter().map(|[_, attested]| *attested)),
        rate_share: Spread::of(rates.iter().map(|[software, attested]| attested / software)),
        caller_reports,
        callee_reports,
        flood: flood(&attested, &guests[1], calls).await?,
    })
}

/// `guests` are the caller's and the callee's.
async fn start(state: &Path, guests: Option<&[Simulator; 2]>) -> Result<Pair> {
    let mut pair = Pair::start_with(|caller, callee| {
        for (side, node) in [caller, callee].into_iter().enumerate() {
            node.config["state_dir"] = json!(state.join(side.to_string()));
            if let Some(guest) = guests.map(|guests| &guests[side]) {
                let (provider, folder) = (guest.platform(), guest.folder());
                node.config["attestation"] = json!({"provider": provider, "tsm_dir": folder, "report_interval": "1s"});
            }
        }
    })
    .await;
    let peer = &mut pair.caller.config["agents"]["planner"]["peers"]["researcher"];
    let agent = &mut pair.callee.config["agents"]["researcher"];
    (peer["mutual"], agent["require_caller_attestation"]) = (json!(true), json!("any"));
    if let Some([caller, callee]) = guests {
        (peer["assurance"], peer["evidence_policy"]) = (json!("simulated"), json!(callee.file("policy.toml")));
        agent["require_caller_attestation"] = json!("simulated");
        agent["caller_evidence_policy"] = json!(caller.file("policy.toml"));
    }
    for (side, node) in [&pair.caller, &pair.callee].into_iter().enumerate() {
        node.reload().await.expect("the config loads");
        for file in guests.map(|guests| guests[side].collateral()).unwrap_or_default() {
            add_collateral(node, fs::read(file)?).await;
        }
    }
    Ok(pair)
}

async fn add_collateral(node: &Node, collateral: Vec<u8>) {
    node.client("").add_collateral(AddCollateralRequest { collateral }).await.expect("the collateral is taken");
}

/// Calls a second. Each is a handshake, a sealed task, a sealed reply and the four entries that go with them.
async fn rate(pair: &Pair, assurance: Assurance, calls: usize) -> f64 {
    let (started, start) = (Arc::new(AtomicUsize::new(0)), Instant::now());
    let mut clients = JoinSet::new();
    for _ in 0..CLIENTS {
        let (caller, callee, started) = (pair.planner.clone(), pair.researcher.clone(), started.clone());
        clients.spawn(async move {
            while started.fetch_add(1, Ordering::Relaxed) < calls {
                let request = PrepareCallRequest { release_peer: true, ..task("search", &[7; 1024]) };
                let done = call(&caller, &callee, request, Some(b"found")).await;
                assert_eq!((done.appraised.assurance(), done.admitted.caller_assurance()), (assurance, assurance));
                assert_eq!(
                    (done.admitted.payload.as_deref(), done.finished.authenticated),
                    (Some(&[7; 1024][..]), true)
                );
                let release = ReleaseRequest { handles: vec![done.admitted.admission], ..Default::default() };
                callee.release(release).await.expect("the admission is released");
            }
        });
    }
    clients.join_all().await;
    calls as f64 / start.elapsed().as_secs_f64()
}

async fn flood(pair: &Pair, guest: &Simulator, calls: usize) -> Result<Flood> {
    let (stop, before, start) = (Arc::new(AtomicBool::new(false)), guest.counts().requests, Instant::now());
    let mut strangers = JoinSet::new();
    for _ in 0..STRANGERS {
        let (callee, stop) = (Client::new(&pair.callee.socket()).named("researcher"), stop.clone());
        strangers.spawn(async move {
            let mut handshakes = 0;
            while !stop.load(Ordering::Relaxed) {
                if let Err(fault) = callee.offer(OfferRequest { nonce: random_id(), ..Default::default() }).await {
                    assert_eq!(fault.code, "OVERLOADED", "{}", fault.message);
                }
                handshakes += 1;
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            handshakes
        });
    }
    let mut made = 0;
    while start.elapsed() < LEAST_FLOOD {
        rate(pair, Assurance::Simulated, calls).await;
        made += calls;
    }
    let (reports, seconds) = (guest.counts().requests - before, start.elapsed().as_secs_f64());
    stop.store(true, Ordering::Relaxed);
    let handshakes = strangers.join_all().await.into_iter().sum();
    ensure!(reports <= seconds as u64 + BURST, "strangers got {reports} reports in {seconds:.1} s");
    Ok(Flood { seconds, handshakes, reports, calls_per_second: made as f64 / seconds })
}

impl fmt::Display for Attested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Flood { seconds, handshakes, reports, calls_per_second } = self.flood;
        let rows = [
            ("Software, calls a second", self.software_calls_per_second.text(0)),
            ("Attested, calls a second", self.calls_per_second.text(0)),
            ("Attested over software", self.rate_share.text(2)),
            ("The first attested call", format!("{:.0} ms", self.first_call_ms)),
            (
                "Reports after boot",
                format!(
                    "{} by the caller and {} by the callee, for {} calls",
                    self.caller_reports, self.callee_reports, self.calls
                ),
            ),
            ("Strangers' flood", format!("{handshakes} handshakes in {seconds:.1} s cost {reports} reports")),
            ("Attested during the flood, calls a second", format!("{calls_per_second:.0}")),
        ];
        table(
            f,
            &["Mutual calls, on simulators", ""],
            rows.into_iter().map(|(name, figure)| vec![name.to_owned(), figure]),
        )
    }
}
