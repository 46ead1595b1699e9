//! Many quiet nodes: each log gets a message with one entry.

use std::{fs, path::Path};

use anyhow::Result;
use ca2ad_fleet::broker::subject;
use ca2ad_tests::{Brokers, Process, Scribe, wait_for};
use serde::Serialize;

use crate::usage::{self, microseconds_each};

const ENTRY: [u8; 1700] = [b'x'; 1700];
/// How many messages are on their way at once.
const AT_ONCE: usize = 16;

/// For each message.
#[derive(Clone, Copy, Serialize)]
pub struct Messages {
    pub logs: usize,
    pub brokers_us: f64,
    /// With saving the log's state and cosigning it.
    pub witness_us: f64,
}

/// The stream must have nothing that the witness has yet to read.
pub async fn measure(brokers: &Brokers, witness: &Process, state: &Path, logs: usize) -> Result<Messages> {
    let publisher = brokers.connect("intruder").await;
    let mut scribes: Vec<_> = (0..logs).map(|_| Scribe::new("one", &[])).collect();
    let cpu =
        || anyhow::Ok([brokers.pids().into_iter().map(usage::cpu).sum::<Result<_>>()?, usage::cpu(witness.id())?]);
    let mut used = [0.0; 2];
    // The first pass starts the logs, and the second counts.
    for first in [0, 2] {
        scribes.iter_mut().for_each(|scribe| _ = scribe.append_bytes(ENTRY.into()));
        let batches: Vec<_> = scribes.iter().map(|it| (subject("node-1", it.log_id), it.batch(first))).collect();
        let before = cpu()?;
        for some in batches.chunks(AT_ONCE) {
            let mut sent = Vec::new();
            for (subject, batch) in some.iter().cloned() {
                sent.push(publisher.jetstream.publish(subject, batch.into()).await?);
            }
            for acknowledgement in sent {
                acknowledgement.await?;
            }
        }
        for scribe in &scribes {
            let (file, checkpoint) = (state.join(format!("cosigned/{}.note", scribe.log_id)), scribe.checkpoint());
            let cosigned = async || fs::read_to_string(&file).ok().filter(|note| note.starts_with(checkpoint.note()));
            wait_for("the witness", cosigned).await;
        }
        let after = cpu()?;
        used = [0, 1].map(|at| microseconds_each(after[at] - before[at], logs));
    }
    Ok(Messages { logs, brokers_us: used[0], witness_us: used[1] })
}
