//! How a call ended.

use std::fmt;

use ca2ad_api::v1::{self, caller_service_client::CallerServiceClient as CallerClient, finish_call_response};

use crate::{
    Call, Chain, Error, LinkRecord, Result,
    agent::rpc,
    handle::{Handle, OnDrop},
};

/// The peer's answer to a call.
#[derive(Debug)]
#[must_use = "the peer may have refused"]
#[non_exhaustive]
pub enum Outcome {
    /// It admitted the task.
    Accepted(Accepted),
    /// It did not.
    Refused(Refusal),
}

/// A task that the peer admitted.
#[non_exhaustive]
pub struct Accepted {
    /// The opened reply, if the verdict carried one.
    pub reply: Option<Vec<u8>>,
    /// Opens the chunks that follow. Present if the task was [`streamed`](crate::Task::streamed) and the peer did not
    /// send its whole reply at once.
    pub stream: Option<ReplyStream>,
    /// What shows it.
    pub evidence: Box<Evidence>,
}

/// A task that the peer refused. Its `Display` escapes the peer's text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Refusal {
    /// The peer's code, such as `SCOPE_NOT_PERMITTED`.
    pub code: String,
    /// The peer's words.
    pub message: String,
    /// What shows it. Unless that is [`authenticated`](Evidence::authenticated), the peer may in fact have acted.
    pub evidence: Box<Evidence>,
}

/// What a caller has to show for a call.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Evidence {
    /// The name of the call in both ledgers.
    pub call_id: String,
    /// A MAC, a receipt or a sealed reply shows that the verdict is the peer's. If false, anyone on the path may have
    /// written it.
    pub authenticated: bool,
    /// The callee's link record, if it sent one.
    pub record: Option<LinkRecord>,
    /// The callee's verified receipt, if it gave one.
    pub receipt: Option<Vec<u8>>,
    /// Present if the receipt shows that the peer's ledger has forked or was rolled back.
    pub alarm: Option<String>,
    /// The caller's signed TRACE record of this hop.
    pub trace_record: Vec<u8>,
    /// The chain that was passed on to the callee, if any.
    pub onward_chain: Option<Chain>,
    /// Where the outcome stands in the caller's ledger.
    pub entry_index: u64,
}

/// Opens a streamed reply, chunk by chunk.
///
/// ```no_run
/// # async fn example(mut stream: ca2ad_client::ReplyStream, received: Vec<Vec<u8>>) -> ca2ad_client::Result<()> {
/// let mut reply = Vec::new();
/// for chunk in received {
///     reply.extend(stream.open(chunk).await?);
/// }
/// stream.end()?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct ReplyStream {
    handle: Handle,
}

impl Outcome {
    /// Turns a refusal into an error, for `?`.
    pub fn accepted(self) -> std::result::Result<Accepted, Refusal> {
        match self {
            Self::Accepted(accepted) => Ok(accepted),
            Self::Refused(refusal) => Err(refusal),
        }
    }

    pub(crate) fn read(call: &mut Call, answer: v1::FinishCallResponse) -> Result<Self> {
        let outcome = answer.outcome.ok_or_else(|| Error::missing("outcome"))?;
        let evidence = Box::new(Evidence {
            call_id: call.call_id.clone(),
            authenticated: answer.authenticated,
            record: answer.record.map(LinkRecord::read),
            receipt: Some(answer.receipt).filter(|receipt| !receipt.is_empty()),
            alarm: Some(answer.alarm).filter(|alarm| !alarm.is_empty()),
            trace_record: call.trace_record.clone(),
            onward_chain: call.onward_chain.clone(),
            entry_index: answer.entry_index,
        });
        call.handle.on_drop = OnDrop::Nothing;
        Ok(match outcome {
            finish_call_response::Outcome::Accepted(v1::CallAccepted { reply }) => {
                let stream = (call.streamed && reply.is_none())
                    .then(|| ReplyStream { handle: Handle::new(&call.handle.agent, call.handle.id.clone()) });
                Self::Accepted(Accepted { reply, stream, evidence })
            }
            finish_call_response::Outcome::Refused(v1::CallRefused { code, message }) => {
                Self::Refused(Refusal { code, message, evidence })
            }
        })
    }
}

impl ReplyStream {
    /// Opens the next chunk. One that is altered, repeated or out of order fails with `SEALED_CHANNEL_ERROR`.
    pub async fn open(&mut self, chunk: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        let (call, chunk) = (self.handle.id.clone(), chunk.into());
        let answer = rpc!(&self.handle.agent, CallerClient::open_chunk, OpenChunkRequest { call, chunk }).await?;
        if answer.last {
            self.handle.on_drop = OnDrop::Nothing;
        }
        Ok(answer.plaintext)
    }

    /// Whether the peer's last chunk has been opened.
    pub fn is_complete(&self) -> bool {
        self.handle.on_drop == OnDrop::Nothing
    }

    /// Call this when no more chunks come. Fails with `REPLY_TRUNCATED` unless the reply is whole.
    pub fn end(self) -> Result<()> {
        if self.is_complete() {
            return Ok(());
        }
        Err(Error::new("REPLY_TRUNCATED", "the streamed reply ended before its last chunk"))
    }
}

/// Leaves the reply out, so that it does not reach a log.
impl fmt::Debug for Accepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accepted").field("call_id", &self.evidence.call_id).finish_non_exhaustive()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the peer refused with {}: {:?}", self.code.escape_debug(), self.message)
    }
}

impl std::error::Error for Refusal {}
