//! `fleet heartbeat`: tells each node that asks what the outbox's latest documents are, and keeps them in the bucket.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use async_nats::Subscriber;
use ca2ad_admin::heartbeat::Request;
use ca2ad_fleet::{
    Error,
    broker::Broker,
    documents::{HEARTBEAT_SUBJECT, Outbox, Published},
};
use ca2ad_profile::crypto::SigningKey;
use ca2ad_service::notify;
use clap::Args;
use futures_util::StreamExt;

use super::{
    BrokerArgs,
    service::{Stop, Trouble},
};
use crate::{
    failure::{Failure, Result},
    files, root, show,
};

/// How far a heartbeat may lag behind the outbox.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const REPAIR_EVERY: Duration = Duration::from_secs(10);

/// Answer the nodes' requests for heartbeats and keep the broker's documents whole, until stopped
#[derive(Args)]
pub struct Heartbeat {
    /// The heartbeat key, which `admin new` makes. It is not the administrator's
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The folder of published documents
    #[arg(long, env = "CA2AD_OUTBOX", value_name = "DIR")]
    outbox: PathBuf,
    #[command(flatten)]
    broker: BrokerArgs,
}

impl Heartbeat {
    pub async fn run(self) -> Result<()> {
        let mut stop = Stop::on_signals()?;
        ca2ad_service::process::protect().map_err(|cause| Failure::new("INTERNAL", cause))?;
        let key = root::read_key(&self.key)?;
        read(&self.outbox)?;
        let broker = self.broker.connect_as_service().await?;
        let requests = broker.client.subscribe(HEARTBEAT_SUBJECT).await.map_err(Error::of_broker("subscribe"))?;
        tracing::info!(key = %key.public(), "answering requests for heartbeats");
        notify::ready("answering");
        tokio::select! {
            () = answer(requests, &broker, &self.outbox, &key) => Err(Failure::new("BROKER_ERROR", "the subscription ended")),
            () = keep_repairing(&broker, &self.outbox) => Ok(()),
            () = stop.asked() => Ok(()),
        }
    }
}

fn read(folder: &Path) -> Result<Outbox> {
    let outbox = Outbox::read(folder).and_then(|outbox| outbox.check_unbroken().map(|()| outbox));
    outbox.map_err(files::fault("use the outbox", folder))
}

async fn answer(mut requests: Subscriber, broker: &Broker, folder: &Path, key: &SigningKey) {
    let (mut outbox, mut looked) = (None::<Outbox>, None::<Instant>);
    let (mut trouble, mut skipped) = (Trouble::new("answering"), 0u64);
    while let Some(message) = requests.next().await {
        // Any other subject would have us write for a stranger, with our own permissions. The broker gives a request
        // from another account a reply subject of the second kind.
        let reply = message.reply.filter(|reply| reply.starts_with("_INBOX.") || reply.starts_with("_R_."));
        let Some((reply, request)) = reply.zip(Request::from_bytes(&message.payload).ok()) else {
            skipped += 1;
            if skipped.is_power_of_two() {
                tracing::warn!(skipped, "skipped a malformed request");
            }
            continue;
        };
        if looked.is_none_or(|at| at.elapsed() > LOOK_EVERY) {
            outbox = outbox.filter(Outbox::is_current).or_else(|| trouble.note(read(folder)));
            looked = Some(Instant::now());
        }
        if let Some(outbox) = &outbox {
            let heartbeat = request.answer(|target| outbox.last(target).map(Published::as_last), key);
            // The node asks again.
            broker.client.publish(reply, heartbeat.into()).await.ok();
        }
    }
}

async fn keep_repairing(broker: &Broker, folder: &Path) {
    let (mut trouble, mut last) = (Trouble::new("keeping the bucket whole"), None::<Outbox>);
    loop {
        let repaired = async {
            let outbox = last.take().filter(Outbox::is_current).map_or_else(|| read(folder), Ok)?;
            repair(broker, last.insert(outbox)).await
        };
        trouble.note(repaired.await);
        tokio::time::sleep(REPAIR_EVERY).await;
    }
}

async fn repair(broker: &Broker, outbox: &Outbox) -> Result<()> {
    for (target, series) in &outbox.series {
        if let values @ 1.. = broker.put_documents(series, series).await? {
            tracing::warn!(%target, values, "the bucket differed from the outbox, and is put right");
        }
    }
    let expired = outbox.series.values().flatten().find(|published| published.body().expires_at < show::now());
    expired.map_or(Ok(()), |expired| {
        let cause = "has expired, so a node that lacks it cannot catch up; publish one with --replace";
        Err(Failure::new("DOCUMENT_EXPIRED", format_args!("{} {cause}", files::name(&expired.path))))
    })
}
