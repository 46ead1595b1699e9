//! One agent's p99 alone and while another agent of the same daemon floods it, in alternating rounds.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail, ensure};
use ca2ad_api::v1::{Binding, OfferRequest, ReleaseRequest, admit_response::Decision};
use ca2ad_tests::{Client, Node, Root};
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    holder::Holder,
    world::{failed, state_on_disk},
};

const TARGET: f64 = 3.0;
const CALLS: usize = 200;
const PAUSE: Duration = Duration::from_millis(10);
const FLOODERS: usize = 64;

#[derive(Default)]
struct Flood {
    stop: AtomicBool,
    admitted: AtomicU64,
}

/// Returns the failure, if the target is missed.
pub async fn measure(rounds: u32) -> Result<Option<String>> {
    let root = Root::generate();
    let agent = json!({"trusted_roots": [root.public()], "allow": ["search"]});
    let mut node = Node::new(json!({"modest": agent, "greedy": agent}));
    let _state = state_on_disk(&mut node)?;
    node.config["limits"] = json!({"challenge_lifetime": "10m"});
    node.start().await;
    let holder = Arc::new(Holder::under(&root).delegate()?.delegate()?);
    let modest = node.client("modest");

    let (mut alone, mut flooded, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    let (mut rate_alone, mut rate_shared) = (0.0, 0.0);
    for _ in 0..rounds {
        let mut requests = Vec::new();
        for _ in 0..2 * CALLS {
            requests.push(holder.request(&offer(&modest).await?, "search", Some(&[7; 1024]))?);
        }
        // The last flood's indexing is not part of being alone.
        sleep(Duration::from_secs(1)).await;
        let mut first = time_calls(&modest, &requests[..CALLS]).await?;

        let flood = Arc::new(Flood::default());
        let flooding = thread::spawn({
            let (flood, holder, socket) = (flood.clone(), holder.clone(), node.socket());
            move || flood.run(holder, socket)
        });
        // By then the daemon counts the modest agent as gone.
        sleep(Duration::from_millis(1100)).await;
        rate_alone += flood.rate_during(sleep(Duration::from_secs(1))).await.0;
        let (rate, second) = flood.rate_during(time_calls(&modest, &requests[CALLS..])).await;
        flood.stop.store(true, Ordering::Relaxed);
        flooding.join().map_err(|_| anyhow!("the flood panicked"))??;
        ensure!(rate > 0.0, "the flood stood still");
        rate_shared += rate;
        let mut second = second?;
        ratios.push(percentile(&mut second, 99) / percentile(&mut first, 99));
        alone.extend(first);
        flooded.extend(second);
    }
    for (name, times) in [("alone", &mut alone), ("beside the flood", &mut flooded)] {
        println!("{name}: median {:.2} ms, p99 {:.2} ms", percentile(times, 50), percentile(times, 99));
    }
    let [rate_alone, rate_shared] = [rate_alone, rate_shared].map(|sum| sum / f64::from(rounds));
    println!("the flood: {rate_alone:.0} calls a second alone, {rate_shared:.0} beside the modest agent");
    let ratio = percentile(&mut flooded, 99) / percentile(&mut alone, 99);
    let (least, most) = (percentile(&mut ratios, 1), percentile(&mut ratios, 100));
    println!("p99 ratio: {ratio:.2} over {} calls each; single rounds from {least:.2} to {most:.2}", alone.len());
    Ok((ratio > TARGET).then(|| format!("the p99 grew {ratio:.2} times beside the flood, and the target is {TARGET}")))
}

/// In milliseconds. The caller's cryptography was done before.
async fn time_calls(agent: &Client, requests: &[Vec<u8>]) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for request in requests {
        sleep(PAUSE).await;
        let start = Instant::now();
        offer(agent).await?;
        admit(agent, request).await?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(times)
}

async fn offer(agent: &Client) -> Result<Vec<u8>> {
    Ok(agent.offer(OfferRequest { nonce: "nonce".into(), ..Default::default() }).await.map_err(failed)?.offer)
}

async fn admit(agent: &Client, request: &[u8]) -> Result<()> {
    match agent.decide(Binding::Reference, request).await.map_err(failed)? {
        Decision::Admitted(admitted) => {
            let release = ReleaseRequest { handles: vec![admitted.admission], ..Default::default() };
            agent.release(release).await.map(drop).map_err(failed)
        }
        other => bail!("not admitted: {other:?}"),
    }
}

impl Flood {
    /// Good calls, since those take the CPU and the disk both. Each client starts one as soon as its last has ended.
    #[tokio::main(flavor = "current_thread")]
    async fn run(self: Arc<Self>, holder: Arc<Holder>, socket: PathBuf) -> Result<()> {
        let client = |_| {
            let (flood, holder, agent) = (self.clone(), holder.clone(), Client::new(&socket).named("greedy"));
            async move {
                while !flood.stop.load(Ordering::Relaxed) {
                    admit(&agent, &holder.request(&offer(&agent).await?, "search", None)?).await?;
                    flood.admitted.fetch_add(1, Ordering::Relaxed);
                }
                anyhow::Ok(())
            }
        };
        (0..FLOODERS).map(client).collect::<JoinSet<_>>().join_all().await.into_iter().collect()
    }

    async fn rate_during<T>(&self, work: impl Future<Output = T>) -> (f64, T) {
        let (before, start) = (self.admitted.load(Ordering::Relaxed), Instant::now());
        let result = work.await;
        ((self.admitted.load(Ordering::Relaxed) - before) as f64 / start.elapsed().as_secs_f64(), result)
    }
}

fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}
