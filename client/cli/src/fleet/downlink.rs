//! The sync service's other half: documents and heartbeats, from the broker to the daemon, which verifies them all.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    iter,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use async_nats::{Message, Subscriber};
use ca2ad_admin::{document::Target, heartbeat};
use ca2ad_api::v1::{
    ApplyDocumentRequest, DescribeDocumentsRequest, DescribeDocumentsResponse, SubmitHeartbeatRequest,
    administration_service_client::AdministrationServiceClient,
};
use ca2ad_fleet::{
    Error,
    broker::Broker,
    documents::{HEARTBEAT_SUBJECT, Index, index_subject},
};
use futures_util::{FutureExt, StreamExt, future::select_all};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use super::service::Trouble;
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
};

/// How often the daemon is asked what it has and wants.
const TICK: Duration = Duration::from_millis(500);
/// The same, if it takes no documents from us.
const IDLE_TICK: Duration = Duration::from_secs(5);
/// How often an index is read unprompted, in case its announcement was lost.
const POLL: Duration = Duration::from_secs(10);
/// The same, after a failure that may pass, or an announcement, which may have been forged.
const RETRY: Duration = Duration::from_secs(1);
/// Bounds what a flood of announcements costs.
const REST: Duration = Duration::from_millis(20);
const MAX_DRAINED: usize = 1 << 16;

/// Never ends. A slow document must not hold up a heartbeat, nor a lost heartbeat a revocation.
pub async fn run(daemon: &Daemon, broker: Broker) {
    let serials = RefCell::default();
    let relay = || Relay { daemon, client: None, serials: &serials };
    tokio::join!(follow_documents(relay(), &broker), fetch_heartbeats(relay(), &broker));
}

struct Relay<'a> {
    daemon: &'a Daemon,
    client: Option<AdministrationServiceClient<Channel>>,
    /// From the daemon's last answer to either task, so that one poll serves both.
    serials: &'a RefCell<BTreeMap<String, u64>>,
}

/// One target's documents.
struct Feed {
    announcements: Subscriber,
    announced: Option<Vec<u8>>,
    /// The node's last serial and the number of our connection, as they were when the index was read.
    seen: Option<(u64, u64)>,
    due: Instant,
    skipped: u64,
    trouble: Trouble,
}

async fn follow_documents(mut relay: Relay<'_>, broker: &Broker) {
    let (mut feeds, mut trouble) = (BTreeMap::new(), Trouble::new("relaying documents"));
    loop {
        let tick = tick_after(&mut trouble, catch_up(&mut relay, broker, &mut feeds).await);
        if feeds.is_empty() {
            sleep(tick).await;
            continue;
        }
        sleep(REST).await;
        let announcements = feeds.values_mut().map(|feed: &mut Feed| feed.announcements.next());
        if let Ok((Some(message), number)) =
            timeout(tick, select_all(announcements)).await.map(|(first, number, _)| (first, number))
            && let Some(feed) = feeds.values_mut().nth(number)
        {
            feed.hear(message);
        }
    }
}

async fn catch_up(relay: &mut Relay<'_>, broker: &Broker, feeds: &mut BTreeMap<Target, Feed>) -> Result<()> {
    let known = relay.serials.borrow().clone();
    let is_resting = |(target, feed): (&Target, &Feed)| {
        known.get(&target.to_string()).is_some_and(|serial| feed.is_resting(broker, *serial))
    };
    if !feeds.is_empty() && feeds.len() == known.len() && feeds.iter().all(is_resting) {
        return Ok(());
    }
    let serials = relay.describe().await?.serials;
    feeds.retain(|target, _| serials.contains_key(&target.to_string()));
    for (target, serial) in serials {
        let target = Target::try_from(target).map_err(|cause| Failure::new("UNEXPECTED_ANSWER", cause))?;
        if !feeds.contains_key(&target) {
            feeds.insert(target.clone(), Feed::new(broker, &target).await?);
        }
        if let Some(feed) = feeds.get_mut(&target) {
            feed.update(relay, broker, &target, serial).await;
        }
    }
    Ok(())
}

impl Feed {
    async fn new(broker: &Broker, target: &Target) -> Result<Self> {
        let announcements =
            broker.client.subscribe(index_subject(target)).await.map_err(Error::of_broker("subscribe"))?;
        let trouble = Trouble::new(format!("up to date with {target}"));
        Ok(Self { announcements, announced: None, seen: None, due: Instant::now(), skipped: 0, trouble })
    }

    /// An announcement can outrun the write that it is part of, so its own index is used.
    fn hear(&mut self, first: Message) {
        let latest = iter::from_fn(|| self.announcements.next().now_or_never().flatten()).take(MAX_DRAINED).last();
        (self.announced, self.due) = (Some(latest.unwrap_or(first).payload.into()), Instant::now());
    }

    /// A restored disk lowers the serial, and a new connection may have missed an announcement.
    fn is_resting(&self, broker: &Broker, serial: u64) -> bool {
        self.seen == Some((serial, connections(broker))) && Instant::now() < self.due
    }

    async fn update(&mut self, relay: &mut Relay<'_>, broker: &Broker, target: &Target, mut serial: u64) {
        if self.is_resting(broker, serial) {
            return;
        }
        let connection = connections(broker);
        let announced = self.announced.take();
        let was_announced = announced.is_some();
        let applied = apply_all(relay, broker, target, announced, &mut serial).await;
        let is_passing =
            |code: &str| ["BROKER_ERROR", "DAEMON_UNREACHABLE", "OVERLOADED", "LEDGER_UNAVAILABLE"].contains(&code);
        let pause = if was_announced || applied.as_ref().is_err_and(|failure| is_passing(&failure.code)) {
            RETRY
        } else {
            POLL
        };
        (self.seen, self.due) = (Some((serial, connection)), Instant::now() + pause);
        match applied {
            Err(Failure { code, message }) if !is_passing(&code) => {
                self.skipped += 1;
                tracing::warn!(%target, code, skipped = self.skipped, "skipped what the bucket has: {message}");
            }
            applied => _ = self.trouble.note(applied),
        }
    }
}

fn connections(broker: &Broker) -> u64 {
    broker.client.statistics().connects.load(Ordering::Relaxed)
}

async fn apply_all(
    relay: &mut Relay<'_>,
    broker: &Broker,
    target: &Target,
    announced: Option<Vec<u8>>,
    serial: &mut u64,
) -> Result<()> {
    let index = if announced.is_some() { announced } else { broker.index(target).await? };
    let Some(index) = index else { return Ok(()) };
    let index = Index::from_bytes(&index).ok_or_else(|| Failure::new("INVALID_DOCUMENT", "its index is malformed"))?;
    while *serial < index.last {
        let missing =
            |what| Failure::new("DOCUMENT_MISSING", format_args!("{what} the document after serial {serial}"));
        let document = broker.document(target, index.next_after(*serial)).await?.ok_or_else(|| missing("it lacks"))?;
        let applied = relay.client().await?.apply_document(ApplyDocumentRequest { document }).await;
        applied.map_err(relay.daemon.failure())?;
        let now = relay.describe().await?.serials.get(&target.to_string()).copied().filter(|now| now > serial);
        *serial = now.ok_or_else(|| missing("another target's takes the place of"))?;
        tracing::info!(%target, serial, "relayed a document");
    }
    Ok(())
}

async fn fetch_heartbeats(mut relay: Relay<'_>, broker: &Broker) {
    let (mut trouble, mut refused) = (Trouble::new("relaying heartbeats"), 0u64);
    loop {
        let beat = async {
            // The other task says why the daemon does not answer.
            let Ok(DescribeDocumentsResponse { heartbeat_request, .. }) = relay.describe().await else {
                return Ok(RETRY);
            };
            if heartbeat_request.is_empty() {
                return Ok(TICK);
            }
            let answer = broker.client.request(HEARTBEAT_SUBJECT, heartbeat_request.into()).await;
            let answer = answer.map_err(Error::of_broker("get a heartbeat"))?.payload;
            let heartbeat = answer[..answer.len().min(heartbeat::MAX_BYTES + 1)].to_vec();
            let submitted = relay.client().await?.submit_heartbeat(SubmitHeartbeatRequest { heartbeat }).await;
            refused += u64::from(submitted.is_err());
            if submitted.is_err() && refused.is_power_of_two() {
                tracing::warn!(refused, "the daemon refused a heartbeat");
            }
            submitted.map(|_| TICK).map_err(relay.daemon.failure())
        };
        sleep(trouble.note(beat.await).unwrap_or(TICK)).await;
    }
}

/// A node with no administrator, or that does not grant us `relay`, only publishes.
fn tick_after(trouble: &mut Trouble, result: Result<()>) -> Duration {
    let is_unwanted =
        result.as_ref().is_err_and(|failure| ["NO_ADMINISTRATOR", "NOT_GRANTED"].contains(&&*failure.code));
    trouble.note(result);
    if is_unwanted { IDLE_TICK } else { TICK }
}

impl Relay<'_> {
    /// The channel connects again by itself after the daemon restarts.
    async fn client(&mut self) -> Result<AdministrationServiceClient<Channel>> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        Ok(self.client.insert(AdministrationServiceClient::new(self.daemon.channel().await?)).clone())
    }

    async fn describe(&mut self) -> Result<DescribeDocumentsResponse> {
        let described = self.client().await?.describe_documents(DescribeDocumentsRequest {}).await;
        let described = described.map(tonic::Response::into_inner).map_err(self.daemon.failure());
        self.serials.replace(described.iter().flat_map(|described| described.serials.clone()).collect());
        described
    }
}
