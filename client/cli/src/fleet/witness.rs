//! `fleet witness`: follows every ledger on the broker, and cosigns what it has checked.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use ca2ad_fleet::{
    reader::batches::{Batches, Place, Step, Whole},
    witness::{Verdict, Witness},
};
use ca2ad_ledger::cosignature::WitnessKey;
use ca2ad_profile::{
    crypto::{PublicKey, SigningKey},
    extension::identity::LogId,
};
use ca2ad_service::notify;
use clap::Args;

use super::{
    BrokerArgs,
    service::{Stop, Trouble},
};
use crate::{
    failure::{Failure, Result},
    files, show, values,
};

const IDLE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(500);
const COSIGN_EVERY: Duration = Duration::from_secs(1);
/// How far the saved place trails, so that a restart does not begin between a batch's parts and their list.
const PLACE_LAG: Duration = Duration::from_secs(600);

/// Check that every ledger on the broker only grows, and cosign its checkpoints, until stopped
#[derive(Args)]
pub struct WitnessArgs {
    /// The name in its cosignatures, such as witness.example/one
    #[arg(long, env = "CA2AD_WITNESS_NAME", value_name = "NAME", value_parser = name)]
    name: String,
    /// Its key, its memory, and what it writes: verifier-key, cosigned/ and alarms/
    #[arg(long, env = "STATE_DIRECTORY", value_name = "DIR")]
    state_dir: PathBuf,
    /// Follow a run for which this identity signs, though its log never listed it; may be repeated
    #[arg(long, value_name = "KEY", value_parser = values::key)]
    trust_identity: Vec<PublicKey>,
    #[command(flatten)]
    broker: BrokerArgs,
}

struct Follower {
    witness: Witness,
    batches: Batches,
    /// The first index and the sequence of each batch that came before its turn.
    early: BTreeMap<LogId, BTreeSet<(u64, u64)>>,
    /// The sequences of those whose turn has come, by first index.
    due: BTreeSet<(u64, u64)>,
    skipped: Skipped,
    /// The place to save next, and when it was reached.
    next_place: Option<(Place, Instant)>,
    status: String,
}

#[derive(Default)]
struct Skipped {
    malformed: u64,
    forged: u64,
    unvouched: u64,
}

impl WitnessArgs {
    pub async fn run(self) -> Result<()> {
        let mut stop = Stop::on_signals()?;
        let broker = self.broker.connect_as_service().await?;
        let fault = files::fault("keep the witness's state in", &self.state_dir);
        ca2ad_service::process::protect().map_err(|cause| Failure::new("INTERNAL", cause))?;
        let witness = Witness::open(&self.state_dir, &self.name, self.trust_identity).map_err(&fault)?;
        tracing::info!(key = %witness.key, "witnessing");
        witness.alarms().for_each(|log| tracing::error!(%log, "an earlier alarm stands"));
        let batches = Batches::new(broker, None, witness.place);
        let (early, due, skipped, next_place, status) = Default::default();
        let mut follower = Follower { witness, batches, early, due, skipped, next_place, status };
        notify::ready("starting");
        tokio::select! {
            failed = follower.run() => failed.map_err(&fault)?,
            () = stop.asked() => {}
        }
        follower.cosign().map_err(fault)
    }
}

impl Follower {
    /// Ends only if the disk fails.
    async fn run(&mut self) -> io::Result<()> {
        let (mut trouble, mut cosign_at) = (Trouble::new("reading the stream"), Instant::now());
        loop {
            match trouble.note(self.next().await.map_err(Failure::from)) {
                Some(Step::Whole(whole)) => self.take(&whole)?,
                Some(Step::Piece) => {}
                Some(Step::End) => tokio::time::sleep(IDLE).await,
                None => tokio::time::sleep(RETRY).await,
            }
            if Instant::now() >= cosign_at {
                // With many logs a round is slow, and reading must still get half of the time.
                let began = Instant::now();
                self.cosign()?;
                cosign_at = Instant::now() + COSIGN_EVERY.max(began.elapsed());
            }
        }
    }

    async fn next(&mut self) -> ca2ad_fleet::Result<Step> {
        let Some(&(_, sequence)) = self.due.first() else { return self.batches.step().await };
        let whole = self.batches.at(sequence).await?;
        self.due.pop_first();
        Ok(whole.map_or(Step::Piece, Step::Whole))
    }

    fn take(&mut self, whole: &Whole) -> io::Result<()> {
        let Ok((batch, node)) = whole.decode() else {
            self.skipped.malformed += 1;
            return Ok(());
        };
        let log = batch.log_id;
        match self.witness.take(&batch)? {
            Verdict::Known | Verdict::Taken => {}
            Verdict::Early => _ = self.early.entry(log).or_default().insert((batch.before.size(), whole.sequence)),
            Verdict::Forged => self.skipped.forged += 1,
            Verdict::Unvouched => {
                self.skipped.unvouched += 1;
                tracing::warn!(%log, node, "no identity of the log vouches for a new run, so that run is not followed");
            }
            Verdict::NoRoom => tracing::warn!(%log, node, "the witness has its limit of logs, and follows no more"),
            Verdict::Conflict => _ = self.early.remove(&log),
        }
        if let Some(early) = self.early.get_mut(&log) {
            self.due.extend(early.extract_if(..(self.witness.size(log) + 1, 0), |_| true));
        }
        Ok(())
    }

    fn cosign(&mut self) -> io::Result<()> {
        self.witness.cosign(show::now)?;
        let waiting = self.early.values().map(BTreeSet::len).sum::<usize>() + self.due.len() + self.batches.waiting();
        // What waits, or may yet be trusted, is only in the stream, so a restart must read it again.
        if waiting == 0 && self.skipped.unvouched == 0 {
            if let Some((place, _)) = self.next_place.take_if(|(_, reached)| reached.elapsed() > PLACE_LAG) {
                self.witness.save_place(place)?;
            }
            self.next_place = self.next_place.or(self.batches.place().zip(Some(Instant::now())));
        }
        let Skipped { malformed, forged, unvouched } = self.skipped;
        let (logs, alarms) =
            (show::count(self.witness.logs(), "log"), show::count(self.witness.alarms().count(), "alarm"));
        let status = format!(
            "{logs}, {alarms}; skipped {malformed} malformed, {forged} forged, {unvouched} unvouched, {waiting} early"
        );
        if status != self.status {
            tracing::info!("{status}");
            notify::status(&status);
            self.status = status;
        }
        Ok(())
    }
}

fn name(text: &str) -> std::result::Result<String, &'static str> {
    let name = values::trimmed(text);
    WitnessKey::new(name, SigningKey::generate().public()).map(|_| name.to_owned())
}
