//! `fleet sync`: the service beside each daemon.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use ca2ad_api::v1::{ReadBatchRequest, ReadBatchResponse, ledger_service_client::LedgerServiceClient};
use ca2ad_fleet::{
    broker::Broker,
    publisher::{POSITION_VERSION, Position, Publisher, Reach},
};
use ca2ad_ledger::stream::MAX_BATCH_BYTES;
use ca2ad_profile::extension::identity::LogId;
use ca2ad_service::notify;
use clap::Args;
use tempfile::NamedTempFile;
use tonic::transport::Channel;

use super::{BrokerArgs, downlink, service::Stop};
use crate::{
    daemon::Daemon,
    failure::{Failure, Result},
    files,
};

/// How long entries gather, so that many share the cost of a message.
const GATHERING: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// How long a stop waits for the last entries to reach the broker.
const DRAIN: Duration = Duration::from_secs(20);
const POSITION_FILE: &str = "position.json";
const POSITION_BYTES: usize = 1 << 20;

/// Publish this node's ledger to the broker and relay the administrator's documents, until stopped
#[derive(Args)]
pub struct Sync {
    /// Where to note how far the broker has the ledger
    #[arg(long, env = "STATE_DIRECTORY", value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    broker: BrokerArgs,
}

struct Uplink<'a> {
    daemon: &'a Daemon,
    ledger: Option<LedgerServiceClient<Channel>>,
    broker: Broker,
    publisher: Publisher,
    state_dir: &'a Path,
    /// When the position first differed from its file.
    unsaved_since: Option<Instant>,
    /// The last failure, so that the log has it once.
    trouble: Option<String>,
}

impl Sync {
    pub async fn run(self, daemon: &Daemon) -> Result<()> {
        let mut stop = Stop::on_signals()?;
        let broker = self.broker.connect_as_service().await?;
        let mut uplink = Uplink::new(daemon, broker.clone(), &self.state_dir)?;
        notify::ready("starting");
        tokio::select! {
            () = uplink.run(false) => {}
            () = downlink::run(daemon, broker) => {}
            () = stop.asked() => {}
        }
        notify::stopping();
        let drained = tokio::time::timeout(DRAIN, uplink.run(true)).await;
        uplink.save()?;
        let cause = uplink.trouble.unwrap_or_else(|| "the ledger grew faster".to_owned());
        drained.map_err(|_| Failure::new("NOT_SYNCED", format_args!("the broker may lack the last entries: {cause}")))
    }
}

impl<'a> Uplink<'a> {
    fn new(daemon: &'a Daemon, broker: Broker, state_dir: &'a Path) -> Result<Self> {
        fs::create_dir_all(state_dir).map_err(files::fault("create", state_dir))?;
        let path = state_dir.join(POSITION_FILE);
        let saved = files::read(&path, POSITION_BYTES).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let saved = saved.filter(|position: &Position| position.version == POSITION_VERSION);
        if saved.is_none() && path.exists() {
            tracing::warn!(?path, "the position cannot be read, so the whole ledger is sent again");
        }
        // The daemon's first answer names its log.
        let publisher = Publisher::new(broker.clone(), saved.unwrap_or_else(|| Position::start(LogId([0; 16]))));
        let mut uplink =
            Self { daemon, ledger: None, broker, publisher, state_dir, unsaved_since: None, trouble: None };
        uplink.save().map(|()| uplink)
    }

    async fn run(&mut self, until_caught_up: bool) {
        loop {
            let pause = match self.step().await {
                Ok(is_caught_up) => {
                    if self.trouble.take().is_some() {
                        tracing::info!("publishing again");
                        notify::status("publishing");
                    }
                    match is_caught_up {
                        true if until_caught_up => return,
                        true => GATHERING,
                        false => continue,
                    }
                }
                Err(Failure { code, message }) => {
                    if self.trouble.as_ref() != Some(&message) {
                        tracing::warn!(code, "not publishing: {message}");
                        notify::status(format_args!("not publishing: {message}"));
                    }
                    self.trouble = Some(message);
                    RETRY
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Publishes at most one batch. Returns whether the broker then has all that the ledger had.
    async fn step(&mut self) -> Result<bool> {
        if self.unsaved_since.is_some_and(|since| since.elapsed() > SAVE_EVERY)
            && let Err(failure) = self.save()
        {
            tracing::warn!("{}", failure.message);
        }
        let reach = self.publisher.resume().await?;
        let read = self.read(reach.map_or(0, |reach| reach.size)).await?;
        let unexpected = |cause| Failure::new("UNEXPECTED_ANSWER", format_args!("in the daemon's answer, {cause}"));
        let log_id = read.log_id.parse().map_err(unexpected)?;
        if log_id != self.publisher.position().log_id {
            tracing::info!(%log_id, "publishing a log from its start");
            self.publisher = Publisher::new(self.broker.clone(), Position::start(log_id));
            return Ok(false);
        }
        if let Some(reach) = reach.filter(|reach| read.start_root != reach.root.to_string()) {
            tracing::warn!(size = reach.size, "the ledger no longer has entries that were published");
            self.publisher.step_back();
            return Ok(false);
        }
        if read.batch.is_empty() {
            return Ok(true);
        }
        let end = Reach { size: read.end_index, root: read.end_root.parse().map_err(unexpected)? };
        self.publisher.publish(read.batch.into(), end).await?;
        self.unsaved_since.get_or_insert_with(Instant::now);
        Ok(end.size >= read.size)
    }

    async fn read(&mut self, start_index: u64) -> Result<ReadBatchResponse> {
        let mut ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            None => self.daemon.ledger().await?.max_decoding_message_size(MAX_BATCH_BYTES),
        };
        let read = ledger.read_batch(ReadBatchRequest { start_index }).await.map_err(self.daemon.failure())?;
        self.ledger = Some(ledger);
        Ok(read.into_inner())
    }

    /// The file is not synced, since losing it costs only duplicates.
    fn save(&mut self) -> Result<()> {
        self.unsaved_since = None;
        let path = self.state_dir.join(POSITION_FILE);
        let write = || {
            let mut file = NamedTempFile::new_in(self.state_dir)?;
            file.write_all(&serde_json::to_vec(self.publisher.position())?)?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(files::fault("write", &path))
    }
}
