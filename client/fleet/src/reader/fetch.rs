//! Stored messages, by their sequence.
//!
//! A consumer would hand us a stranger's headers as part of the protocol, and the client drops its connection at one
//! that is malformed. This way they stay inside JSON, and the broker keeps no state for us.

use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::{ErrorCode, response::Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Error, Result,
    broker::{Broker, STREAM},
};

const ELECTION: Duration = Duration::from_secs(20);

pub struct Stored {
    pub sequence: u64,
    pub subject: String,
    /// The broker's word.
    pub time: Option<SystemTime>,
    pub bytes: Vec<u8>,
}

#[derive(Deserialize)]
struct Answer {
    message: Raw,
}

#[derive(Deserialize)]
struct Raw {
    seq: u64,
    subject: String,
    time: String,
    #[serde(default)]
    data: String,
}

impl Broker {
    pub(super) async fn last_sequence(&self) -> Result<u64> {
        let ask = async || self.jetstream.get_stream(STREAM).await.map_err(Error::of_broker("find the stream"));
        Ok(patiently(ask).await?.cached_info().state.last_sequence)
    }

    /// The first message from `sequence` on whose subject passes the filter.
    pub(super) async fn fetch(&self, filter: &str, sequence: u64) -> Result<Option<Stored>> {
        let action = "read the stream";
        let request = json!({"seq": sequence, "next_by_subj": filter});
        let answer = self.jetstream.request(format!("STREAM.MSG.GET.{STREAM}"), &request).await;
        match answer.map_err(Error::of_broker(action))? {
            Response::Ok(Answer { message }) if (sequence..u64::MAX >> 1).contains(&message.seq) => Ok(Some(Stored {
                sequence: message.seq,
                subject: message.subject,
                time: humantime::parse_rfc3339(&message.time).ok(),
                bytes: BASE64_STANDARD.decode(message.data).map_err(Error::of_broker(action))?,
            })),
            Response::Ok(_) => Err(Error::of_broker(action)("the broker sent a message out of turn")),
            Response::Err { error } if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => Ok(None),
            Response::Err { error } => Err(Error::of_broker(action)(error)),
        }
    }
}

/// Tries again for as long as a cluster may take to elect a leader.
pub async fn patiently<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < ELECTION => tokio::time::sleep(Duration::from_millis(250)).await,
            result => return result,
        }
    }
}
