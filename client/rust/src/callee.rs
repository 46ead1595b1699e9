//! The side that receives a task.

use std::{fmt, sync::Arc};

use ca2ad_api::v1::{self, admit_response, callee_service_client::CalleeServiceClient as CalleeClient};

use crate::{
    A2aError, Agent, Assurance, Binding, Chain, Error, Incoming, LinkRecord, Negotiated, Result, Ruling, Verdict,
    agent::rpc, handle::Handle,
};

/// What the daemon made of a request. Act only on `Admitted`.
#[derive(Debug)]
#[must_use = "the request may have been refused"]
#[non_exhaustive]
pub enum Decision {
    /// Every check passed, and the entry is on disk.
    Admitted(Box<Admission>),
    /// A check failed. Send the verdict.
    Refused(Box<Refused>),
    /// An A2A message with no cA2A in it. Nothing is known about its sender.
    Plain,
}

/// A task that the agent may carry out. Keep it for as long as you reply or make onward calls.
#[non_exhaustive]
pub struct Admission {
    /// The opened payload, if one was sealed. It is the only content that the caller's proof covers.
    pub payload: Option<Vec<u8>>,
    /// The message also has A2A parts, which anyone on the path may have changed.
    pub has_unauthenticated_parts: bool,
    /// The key that the caller proved it holds.
    pub caller: String,
    /// What stands behind that key.
    pub caller_assurance: Assurance,
    /// What the caller asked to do.
    pub capability: String,
    /// What both the caller's chain and this agent's policy allow.
    pub effective_scope: Vec<String>,
    /// The name of the call in both ledgers.
    pub call_id: String,
    /// The root key of the caller's chain.
    pub root: String,
    /// Names the caller's chain.
    pub chain_digest: String,
    /// The caller's chain extended to this agent, if the caller passed authority on.
    pub onward_chain: Option<Chain>,
    /// The record of this decision.
    pub record: LinkRecord,
    /// Where it stands in the ledger.
    pub entry_index: u64,
    /// Send this, unless you send the verdict of [`reply`](Self::reply) in its place.
    pub verdict: Verdict,
    /// The caller uses ca2ad's extension, so a reply can be sealed to it.
    pub can_seal_reply: bool,
    /// The peer of the config whose pinned identity is the caller.
    pub peer_name: Option<String>,
    pub(crate) handle: Arc<Handle>,
}

/// A request that failed a check.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Refused {
    /// The profile's code, such as `SCOPE_NOT_PERMITTED`.
    pub code: String,
    /// The cause, for people.
    pub message: String,
    /// Send this.
    pub verdict: Verdict,
    /// The name of the call in both ledgers. Like the next two, it is `None` when the caller did not prove that it
    /// holds its chain, since such a request earns no entry.
    pub call_id: Option<String>,
    /// The record of this decision.
    pub record: Option<LinkRecord>,
    /// Where it stands in the ledger.
    pub entry_index: Option<u64>,
    /// The request is not acceptable A2A, so send this in place of the verdict. Only after [`Incoming::headers`].
    pub a2a_error: Option<A2aError>,
}

impl Agent {
    /// Answers a caller's nonce with the agent's attested key and a challenge: the body for
    /// `GET /.well-known/ca2a/channel`. The nonce must have 1 to 256 characters.
    pub async fn offer(&self, nonce: &str) -> Result<Vec<u8>> {
        Ok(rpc!(self, CalleeClient::offer, OfferRequest { nonce: nonce.to_owned() }).await?.offer)
    }

    /// A fresh challenge, for a caller that has already appraised this agent.
    pub async fn issue_challenge(&self) -> Result<String> {
        Ok(rpc!(self, CalleeClient::issue_challenge, IssueChallengeRequest {}).await?.challenge)
    }

    /// Checks a request as it was received: its chain, its proof, the policy and its sealed payload. A request is
    /// admitted at most once. Whatever is the caller's fault is a [`Decision::Refused`], not an error, except that
    /// a request of over 8 MiB cannot reach the daemon and fails with `INVALID_ARGUMENT`.
    pub async fn admit(&self, binding: Binding, request: impl Into<Vec<u8>>) -> Result<Decision> {
        Ok(self.admit_incoming(Incoming::new(binding, request)).await?.decision)
    }

    /// Like [`admit`](Self::admit), for a request with its A2A headers or a route's capabilities.
    pub async fn admit_incoming(&self, incoming: Incoming) -> Result<Ruling> {
        let Incoming { binding, message, a2a, capabilities } = incoming;
        let admit =
            rpc!(self, CalleeClient::admit, AdmitRequest { binding: binding.number(), message, a2a, capabilities });
        let answer = admit.await?;
        let decision = match answer.decision.ok_or_else(|| Error::missing("decision"))? {
            admit_response::Decision::Admitted(admitted) => Decision::Admitted(Admission::read(self, admitted)?.into()),
            admit_response::Decision::Refused(refused) => Decision::Refused(Refused::read(refused)?.into()),
            admit_response::Decision::Plain(_) => Decision::Plain,
        };
        Ok(Ruling { decision, negotiated: answer.negotiated.map(Negotiated::read) })
    }
}

impl Admission {
    /// The daemon's name for this admission, with which another process can continue it while this value lives.
    pub fn handle(&self) -> &str {
        &self.handle.id
    }

    /// Seals the whole reply, once, and returns the verdict that carries it. Fails with `EXTENSION_REQUIRED` unless
    /// [`can_seal_reply`](Self::can_seal_reply).
    pub async fn reply(&self, plaintext: impl Into<Vec<u8>>) -> Result<Verdict> {
        let Handle { agent, id, .. } = &*self.handle;
        let (admission, plaintext) = (id.clone(), plaintext.into());
        let reply = rpc!(agent, CalleeClient::reply, ReplyRequest { admission, plaintext, release: false });
        Verdict::required(reply.await?.verdict)
    }

    /// Seals the next piece of a streamed reply. Send [`verdict`](Self::verdict) first, then every chunk in order.
    pub async fn seal_chunk(&self, plaintext: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        self.seal(plaintext.into(), false).await
    }

    /// Seals the last piece, which may be empty. Without it the caller reads the reply as cut short.
    pub async fn seal_last_chunk(&self, plaintext: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
        self.seal(plaintext.into(), true).await
    }

    async fn seal(&self, plaintext: Vec<u8>, last: bool) -> Result<Vec<u8>> {
        let Handle { agent, id, .. } = &*self.handle;
        let seal = rpc!(agent, CalleeClient::seal_chunk, SealChunkRequest { admission: id.clone(), plaintext, last });
        Ok(seal.await?.chunk)
    }

    fn read(agent: &Agent, admitted: v1::Admitted) -> Result<Self> {
        Ok(Self {
            caller_assurance: Assurance::read(admitted.caller_assurance()),
            handle: Arc::new(Handle::new(agent, admitted.admission)),
            payload: admitted.payload,
            has_unauthenticated_parts: admitted.has_unauthenticated_parts,
            caller: admitted.caller,
            capability: admitted.capability,
            effective_scope: admitted.effective_scope,
            call_id: admitted.call_id,
            root: admitted.root,
            chain_digest: admitted.chain_digest,
            onward_chain: admitted.onward_chain.map(Chain::read),
            record: admitted.record.map(LinkRecord::read).ok_or_else(|| Error::missing("link record"))?,
            entry_index: admitted.entry_index,
            verdict: Verdict::required(admitted.verdict)?,
            can_seal_reply: admitted.can_seal_reply,
            peer_name: Some(admitted.peer_name).filter(|name| !name.is_empty()),
        })
    }
}

/// Leaves the payload out, so that it does not reach a log.
impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission")
            .field("call_id", &self.call_id)
            .field("caller", &self.caller)
            .field("capability", &self.capability)
            .finish_non_exhaustive()
    }
}

impl Refused {
    fn read(refused: v1::Refused) -> Result<Self> {
        let recorded = refused.recorded;
        Ok(Self {
            a2a_error: refused.a2a_error.map(A2aError::read),
            code: refused.code,
            message: refused.message,
            verdict: Verdict::required(refused.verdict)?,
            call_id: recorded.as_ref().map(|recorded| recorded.call_id.clone()),
            entry_index: recorded.as_ref().map(|recorded| recorded.entry_index),
            record: recorded.and_then(|recorded| recorded.record).map(LinkRecord::read),
        })
    }
}
